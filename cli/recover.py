"""The commands that check a run and mend it."""

import re
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from ..ledger.errors import CorruptLog, Refusal
from .options import AsJson, Note, RunFolder, moment, open_run
from .output import figure, hint, print_json, print_table, say

if TYPE_CHECKING:
    from ..trainer.commands.resolve import Case

app = typer.Typer()


@app.command()
def verify(folder: RunFolder, as_json: AsJson = False) -> None:
    """Check the chain, the order of events, the projections and the live weights."""
    from ..trainer.commands.verify import verify

    with open_run(folder) as run:
        result = verify(run)
    if as_json:
        print_json(result.model_dump())
    elif result.ok:
        say(f"ok: {result.events:,} events; the last has the hash {result.head_sha256}")
    else:
        for problem in result.problems:
            say(f"problem: {problem}")
    if result.open and not as_json:
        say(f"open: {result.open}")
    raise typer.Exit(0 if result.ok else 1)


@app.command()
def replay(
    folder: RunFolder,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="SEQ|TIME", description="Stop after this event, or at a time like 2027-01-31 or 2h (ago)."
        ),
    ] = None,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", description="First derive the stored projections again.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show the state that the log adds up to, or refuse and say what is uncertain."""
    from ..projections.replay import Corrupt, Open
    from ..trainer.commands.replay import replay_run

    seq = int(at) if at and re.fullmatch(r"-?[0-9]{1,100}", at) else None
    unix = moment(at, "--at") if seq is None else None

    with open_run(folder) as run:
        result = replay_run(run, seq=seq, unix=unix, rebuild=rebuild)
    if isinstance(result, Corrupt):
        if as_json:
            print_json({"verdict": "corrupt", "seq": result.seq, "problem": result.problem})
        raise CorruptLog(result.seq, result.problem)
    state = result.state
    if isinstance(result, Open):
        if as_json:
            print_json({"verdict": "open", "seq": state.seq, "lacks": result.lacks})
        raise Refusal(f"the log is open at sequence number {state.seq}: {result.lacks}")
    facts = {
        "verdict": "settled",
        "seq": state.seq,
        "at_unix": state.at,
        "config_sha256": state.config_sha256,
        "installed_sha256": state.installed.sha256,
        "score": state.installed.scores[0],
        "floor": state.floor,
        "next_round": state.pace.next_round,
        "reject_streak": state.pace.reject_streak,
        "cooldown_until_unix": state.pace.cooldown_until,
        "paused": state.pace.pause.detail if state.pace.pause else None,
    }
    if as_json:
        print_json(facts | {"state": state.model_dump(mode="json")})
    else:
        print_table(
            (key.removesuffix("_unix"), _fact(key, value, state.recipe.metric.decimals))
            for key, value in facts.items()
        )


@app.command()
def resolve(
    folder: RunFolder,
    index: Annotated[
        int | None, typer.Argument(metavar="[INDEX]", description="By default, whatever is unresolved.")
    ] = None,
    decision: Annotated[
        str | None,
        typer.Option("--as", metavar="CHOICE", description="abandon, finish, installed or release."),
    ] = None,
    note: Note = "",
    as_json: AsJson = False,
) -> None:
    """Show what is known about an uncertain or failed round, and record your decision."""
    from dataclasses import asdict

    from ..projections.standing import operator_needed
    from ..trainer.commands.resolve import examine, resolve

    with open_run(folder) as run:
        case = examine(run, index)
        if as_json:
            print_json(asdict(case))
        else:
            _print_case(case)
            if decision is None and sys.stdin.isatty():
                decision = typer.prompt(
                    "Your choice, or Enter to decide later", default="", show_default=False
                )
        if decision:
            state = resolve(run, index, decision, note)
            if not as_json:
                idle = "" if run.status().controller_alive else f"{hint('run', folder)} goes on."
                need = operator_needed(state)
                say(f"Recorded {decision!r}. " + (f"The run is still paused: {need}" if need else idle))
        elif not as_json:
            say("Nothing was recorded. To decide, run this again with one of the choices.")


def _fact(key: str, value: object, places: int) -> object:
    from .audit_view import when

    if key.endswith("_unix") and isinstance(value, int | float):
        return when(value or None)
    return figure(value, places) if isinstance(value, float) else "-" if value is None else value


def _print_case(case: "Case") -> None:
    sections = {
        f"Known about {case.subject}": case.known,
        "Possible histories": case.histories,
        "Choices": [f"--as {choice}: {effect}" for choice, effect in case.choices.items()],
    }
    for title, lines in sections.items():
        say(f"{title}:")
        for line in lines:
            say(f"  {line}")
