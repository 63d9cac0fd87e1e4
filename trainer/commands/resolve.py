"""Shows an operator what is known about an uncertain or failed round, and records their decision."""

from dataclasses import dataclass
from typing import Literal

from ...ledger import events as ev
from ...ledger.errors import Refusal
from ...projections.queries import find_round
from ...projections.retention import round_folder
from ...projections.standing import operator_needed
from ...projections.state import State
from ..files import disk
from ..files.install import staged_path
from ..run import Run, operator
from ..settle import Evidence, allowed_choices, gather, only_history, settle

Decision = ev.Choice | Literal["release"]

_EFFECTS: dict[Decision, str] = {
    "finish": "install the staged candidate, which passed the gates",
    "installed": "record that the candidate was installed; the live file is not touched",
    "abandon": "record that nothing was installed; the live file is not touched",
    "release": "let retention prune the round's folder in its turn",
}


@dataclass(frozen=True)
class Case:
    subject: str
    known: list[str]
    histories: list[str]
    choices: dict[Decision, str]


def examine(run: Run, index: int | None) -> Case:
    """`index` may be left out for whatever is unresolved, which may be a fit or a rollback."""
    state = run.state()
    attempt = state.attempt
    if attempt and index in (None, attempt.round):
        if state.phase != "uncertain":
            raise Refusal(
                f"{attempt.name} is under way, or has not been examined since a crash; "
                "`elver run RUN --once` settles it, or says that it needs your decision"
            )
        if attempt.is_imported:
            source = state.imported.source if state.imported else "Mova Eel"
            return Case(
                attempt.name,
                [f"it was imported from {source}", str(attempt.uncertainty)],
                [
                    "it ended before any install",
                    "it installed weights in Mova Eel's model folder, and no receipt was written",
                ],
                {"abandon": "close the round with its ending unknown; no file is touched"},
            )
        evidence = gather(run, state)
        choices: dict[Decision, str] = {
            choice: _EFFECTS[choice] + _sequel(choice, evidence) for choice in allowed_choices(evidence)
        }
        return Case(attempt.name, _known(run, state, evidence), _histories(evidence), choices)
    if index is not None and index in state.holdings.failed_rounds:
        summary = find_round(run.history, index)
        known = [
            f"it failed ({summary.reason}): {summary.detail}",
            f"its evidence is in {run.root / round_folder(index)}",
        ]
        return Case(f"round {index}", known, ["nothing was installed"], {"release": _EFFECTS["release"]})
    failed = ", ".join(map(str, state.holdings.failed_rounds))
    if index is None:
        subject = "nothing is unresolved"
    elif attempt and state.phase == "uncertain":
        subject = f"it is not round {index} that needs a decision: {operator_needed(state)}"
    elif 0 <= index < state.pace.next_round:
        subject = f"round {index} needs no decision"
    else:
        subject = f"there is no round {index}"
    raise Refusal(subject + (f"; failed rounds that can be released: {failed}" if failed else ""))


def resolve(run: Run, index: int | None, decision: str, note: str = "") -> State:
    with run.turn():
        choices = examine(run, index).choices
        chosen: Decision | None = next((choice for choice in choices if choice == decision), None)
        if chosen is None:
            raise Refusal(f"the evidence does not allow {decision!r}; choose {' or '.join(choices)}")
        if chosen == "release":
            assert index is not None
            state = run.append(ev.FolderReleased(round=index, user=operator(), note=note))
        else:
            state = settle(run, run.append(ev.Resolved(choice=chosen, user=operator(), note=note)))
    run.write_status()
    return state


def _sequel(choice: ev.Choice, evidence: Evidence) -> str:
    """What follows where the live file is not the one that the choice leaves in the log."""
    if evidence.live == "missing":
        return ", so `elver rollback RUN` must then restore it"
    if evidence.live == ("the candidate" if choice == "installed" else "the parent"):
        return ""
    return ", and the controller then scores it and goes on from it"


def _known(run: Run, state: State, evidence: Evidence) -> list[str]:
    intent, model = state.open_attempt.intent, run.model_path(state)
    known = [f"the log's last installed weights are {state.installed.sha256[:12]}"]
    if intent:
        sha256, score = intent.weights.sha256, f"{intent.weights.scores[0]:.{state.recipe.metric.decimals}f}"
        known.append(f"the candidate {sha256[:12]} scored {score} and was to be installed")
        known.append(f"{staged_path(run, state)} is {evidence.staged}")
    else:
        known.append("no install was intended")
    live = disk.sha256_if_present(model)
    known.append(f"{model} holds {evidence.live} ({live[:12]})" if live else f"{model} is missing")
    return known


def _histories(evidence: Evidence) -> list[str]:
    match only_history(evidence):
        case "abandon":
            return ["it ended before any install"]
        case "finish":
            return ["it ended after staging the candidate and before the rename"]
        case "installed":
            return ["it ended after the rename and before that was logged"]
        case None:
            pass
    if not evidence.intended:
        return [
            "it installed nothing, and someone else replaced or removed the live file",
            "it installed weights, and the log has lost those events",
        ]
    if evidence.live == "the parent":
        return [
            "the candidate was installed, and someone put the parent back",
            "the rename never happened, and someone removed or damaged the staged file",
        ]
    return [
        "the candidate was installed, and someone then changed the live or the staged file",
        "the rename never happened, and someone else changed the live file",
    ]
