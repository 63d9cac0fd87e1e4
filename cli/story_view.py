"""One round's story as text."""

from collections.abc import Iterator

from ..ledger.values import Metric
from ..projections.aftermath import Acknowledgement, Approval
from ..trainer.reading.gate_numbers import GateNumbers
from ..trainer.reading.story import Story
from .audit_view import when
from .output import figure, print_table, say, short

Lines = Iterator[tuple[str, str]]

_EVIDENCE = {
    "no_training": "nothing was trained",
    "candidate_held": "the data, the actual parent and the candidate are on record",
    "candidate_rejected": "the data, the actual parent and the candidate are on record",
    "installation": "the data, the actual parent and the installed weights are on record",
    "incomplete": "the record does not prove that anything was trained or installed",
}
_GATES = {
    "first_dev_loss": "tolerance",
    "later_dev_loss": "no loss",
    "below_floor": "floor",
    "unproven": "proven gain",
}


def print_story(story: Story) -> None:
    reason = f" ({story.reason})" if story.reason else ""
    say(f"Round {story.index}: {story.outcome}{reason}" + (f": {story.detail}" if story.detail else ""))
    say()
    print_table([*_admission(story), *_training(story), *_afterwards(story)])
    if story.gates and story.metric:
        say()
        header = ("gate", "dev set", f"{story.metric.name} before", "after", "gain", "needs", "verdict")
        print_table([header, *(_gate_row(gate, story.metric) for gate in story.gates)])
    say()
    fates = (
        (file.path, file.fate + (f" {when(file.unix)}" if file.unix else ""), file.why)
        for file in story.files
    )
    print_table([("file", "fate", "why"), *fates])


def _listed(*parts: object) -> str:
    return ", ".join(str(part) for part in parts if part) or "not recorded"


def _counted(template: str, value: object) -> str | None:
    return None if value is None else template.format(value)


def _admission(story: Story) -> Lines:
    if story.imported:
        yield "imported", "from Mova Eel's files, which record no reading, scores or gates"
    yield "evidence", f"{story.evidence}: {_EVIDENCE[story.evidence]}"
    yield "reserved", _listed(story.reserved_unix and when(story.reserved_unix))
    if reading := story.reading:
        used = reading.used_bytes and f"{reading.used_bytes / 2**20:,.0f} MiB in use"
        idle = reading.idle_seconds and f"idle for {reading.idle_seconds:,.1f} s"
        load = _counted("utilisation {:.0f}%", reading.utilization)
        said = f" ({reading.detail})" if reading.detail else ""
        yield "admitted by", _listed(f"{reading.device} {reading.verdict}", load, used, idle) + said
    plan = _listed(
        story.plan,
        _counted("seed {}", story.seed),
        _counted("fraction {:g}", story.fraction),
        _counted("epochs {}", story.epochs),
        _counted("rate {:.3g}", story.rate),
        _counted("at most {:g} s", story.experiment and story.experiment.seconds),
    )
    yield "plan", plan
    yield "config", short(story.config_sha256)
    if story.job_id:
        queued = _counted("queued for {:,.1f} s", story.queue_seconds) or "not seen to start"
        yield "Slurm job", _listed(story.job_id, queued, story.node and f"ran on {story.node}")


def _training(story: Story) -> Lines:
    trial, data = story.trial, story.data
    if story.generation_sha256 or data:
        counts = data and _listed(
            f"{data.examples:,} examples",
            data.left_out and f"{data.left_out:,} left out as dev or held-out text",
            data.too_long and f"{data.too_long:,} too long",
            data.silver_refused and f"{data.silver_refused:,} silver trees refused",
            data.export and f"exported as {data.export.generation}",
        )
        generation = story.generation_sha256 or (data and data.generation_sha256) or None
        yield "data", _listed(f"generation {short(generation)}", counts)
    actual = trial.actual_parent_sha256 if trial else story.actual_parent_sha256
    yield "parent", f"proposed {short(story.proposed_parent_sha256)}, actual {short(actual)}"
    if trial:
        effort = trial.effort
        work = _listed(
            f"{effort.steps:,} steps over {effort.examples:,} examples on {trial.device}",
            f"loss {figure(effort.loss)}",
            f"lease held for {effort.leased_seconds:,.1f} s",
            trial.resumed_state_sha256 and f"from working state {short(trial.resumed_state_sha256)}",
        )
        yield "training", work
    if trial and trial.extension:
        yield "spec extended", trial.extension
    if candidate := trial.candidate_sha256 if trial else story.candidate_sha256:
        yield "candidate", short(candidate)
    if story.installed_sha256:
        places = story.metric.decimals if story.metric else 2
        heldout = story.heldout_score is not None and f"held-out {figure(story.heldout_score, places)}"
        yield "installed", _listed(short(story.installed_sha256), heldout)


def _afterwards(story: Story) -> Lines:
    for resolution in story.resolutions:
        yield "resolved", f"as {resolution.choice} by {resolution.user}{_note(resolution.note)}"
    if story.outcome not in ("open", "uncertain"):
        ended = _listed(
            story.ended_unix and when(story.ended_unix),
            _counted("after {:,.1f} s", story.wall_seconds),
            _counted("reject streak {}", story.reject_streak),
        )
        yield "ended", ended
    if story.priority_case:
        yield "priority case", _listed(story.priority_case, *_acknowledged(story.acknowledgement))
    if story.approval:
        yield "approval", _approved(story.approval)
    yield "events", f"{story.first_seq} to {story.last_seq or 'the end of the log'}"


def _note(note: str | None) -> str:
    return f": {note}" if note else ""


def _acknowledged(acknowledgement: Acknowledgement | None) -> list[str]:
    if acknowledgement is None:
        return []
    unix, failures = acknowledgement.unix, acknowledgement.failures
    done = "not acknowledged yet" if unix is None else f"acknowledged {when(unix)}"
    return [done, f"failed tries: {len(failures)} ({failures[-1]})"] if failures else [done]


def _approved(approval: Approval) -> str:
    if approval.decision == "waiting":
        return "waits for `elver approve RUN`"
    if approval.decision == "lapsed":
        return "no decision, and none is awaited"
    unfinished = ", but not installed" if approval.decision == "approved" and not approval.installed else ""
    return f"{approval.decision} by {approval.user} {when(approval.unix)}{unfinished}{_note(approval.note)}"


def _gate_row(gate: GateNumbers, metric: Metric) -> tuple[str, ...]:
    places = metric.decimals
    if gate.gate == "below_floor":
        needs = f"score {'>=' if metric.higher_is_better else '<='} {figure(gate.limit, places)}"
    else:
        needs = f"gain {'>' if gate.gate == 'unproven' else '>='} {gate.limit:+.{places}f}"
    scores = (figure(gate.before, places), figure(gate.after, places), f"{gate.gain:+.{places}f}")
    return _GATES[gate.gate], gate.dev_set, *scores, needs, gate.verdict.replace("_", " ")
