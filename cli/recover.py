"""The commands that check a run and mend it."""

import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from ..ledger.errors import CorruptLog, Refusal
from .options import AsJson, Note, RunFolder, open_run
from .output import figure, print_json, print_table, say
from .read import moment

app = typer.Typer()

WeightsName = Annotated[
    str | None, typer.Argument(metavar="[INDEX|HASH]", help="A round that installed, or the start of a hash.")
]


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
            metavar="SEQ|TIME", help="Stop after this event, or at a time like 2027-01-31 or 2h (ago)."
        ),
    ] = None,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="First derive the stored projections again.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show the state that the log adds up to, or refuse and say what is uncertain."""
    from ..projections.replay import Corrupt, Open, replay
    from ..projections.search import seq_at

    seq = int(at) if at and re.fullmatch(r"-?[0-9]{1,100}", at) else None
    unix = moment(at, "--at") if seq is None else None

    with open_run(folder) as run:
        if rebuild:
            run.require_writable()
            with suppress(CorruptLog):  # the replay below reports it
                run.history.rebuild()
                run.write_status()
        result = replay(run.history.log, seq if unix is None else seq_at(run.history.log, unix))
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
        int | None, typer.Argument(metavar="[INDEX]", help="By default, whatever is unresolved.")
    ] = None,
    decision: Annotated[
        str | None, typer.Option("--as", metavar="CHOICE", help="abandon, finish, installed or release.")
    ] = None,
    note: Note = "",
    as_json: AsJson = False,
) -> None:
    """Show what is known about an uncertain or failed round, and record your decision."""
    from dataclasses import asdict

    from ..projections.status import operator_needed
    from ..trainer.commands.resolve import examine, resolve

    with open_run(folder) as run:
        case = examine(run, index)
        if as_json:
            print_json(asdict(case))
        else:
            choices = [f"--as {choice}: {effect}" for choice, effect in case.choices.items()]
            sections = {
                f"Known about {case.subject}": case.known,
                "Possible histories": case.histories,
                "Choices": choices,
            }
            for title, lines in sections.items():
                say(f"{title}:")
                for line in lines:
                    say(f"  {line}")
            if decision is None and sys.stdin.isatty():
                decision = typer.prompt(
                    "Your choice, or Enter to decide later", default="", show_default=False
                )
        if decision:
            state = resolve(run, index, decision, note)
            if not as_json:
                idle = "" if run.status().controller_alive else f"`elver run {folder}` goes on."
                need = operator_needed(state)
                say(f"Recorded {decision!r}. " + (f"The run is still paused: {need}" if need else idle))
        elif not as_json:
            say("Nothing was recorded. To decide, run this again with one of the choices.")


@app.command()
def rollback(
    folder: RunFolder,
    to: Annotated[
        str | None, typer.Option(metavar="INDEX|HASH", help="Whose weights; by default the previous ones.")
    ] = None,
) -> None:
    """Install earlier weights, and pause the run until `resume`."""
    from ..trainer.commands.weights import displaced_file, rollback
    from ..trainer.worker.client import Worker

    with open_run(folder) as run, Worker(run.worker_lock) as worker:
        state = rollback(run, worker, to)
        kept = displaced_file(run)
    metric = state.recipe.metric
    score = f"dev {metric.name} {figure(state.installed.scores[0], metric.decimals)}"
    say(f"Rolled back to {state.installed.sha256[:12]}, {score}.")
    if kept:
        say(f"The file that was live is kept as {kept}.")
    if state.policy.floor_rises:
        say(f"The floor is now {figure(state.floor, metric.decimals)}.")
    say(f"The run is paused; `elver resume {folder}` goes on.")


@app.command()
def pin(folder: RunFolder, name: WeightsName = None) -> None:
    """Keep weights for rollback, whatever retention does. By default, the installed ones."""
    from ..trainer.commands.weights import pin

    with open_run(folder) as run:
        say(f"Pinned {pin(run, name)[:12]}.")


@app.command()
def unpin(folder: RunFolder, name: WeightsName = None) -> None:
    """Let retention take pinned weights again."""
    from ..trainer.commands.weights import pin

    with open_run(folder) as run:
        say(f"Unpinned {pin(run, name, pinned=False)[:12]}.")


@app.command()
def backup(
    folder: RunFolder, target: Annotated[Path, typer.Argument(metavar="TARGET", help="A new folder.")]
) -> None:
    """Make a consistent copy of a run, even while its controller runs."""
    from ..trainer.commands.backup import backup, outside_files

    with open_run(folder) as run:
        backup(run, target)
        say(f"Copied the run to {target}, which is itself a run folder.")
        for path in outside_files(run):
            say(f"Not copied: {path} is outside the run folder, and the copy would use it too.")


@app.command()
def prune(
    folder: RunFolder,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete what retention has released, and say what stays and why."""
    from dataclasses import asdict

    from ..trainer.commands.prune import prune_now, retention_plan

    with open_run(folder) as run:
        plan = retention_plan(run) if dry_run else prune_now(run)
    if as_json:
        print_json([asdict(held) for held in plan])
        return
    went = "would go" if dry_run else "deleted"
    rows = ((went if held.goes else "stays", held.path, _size(held.bytes), held.why) for held in plan)
    print_table([("fate", "path", "size", "why"), *rows])
    gone, kept = (_size(sum(held.bytes for held in plan if held.goes == goes)) for goes in (True, False))
    say(f"{gone} {went}; {kept} stays." + (" Nothing was changed." if dry_run else ""))


def _size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)


def _fact(key: str, value: object, places: int) -> object:
    from .views import when

    if key.endswith("_unix") and isinstance(value, int | float):
        return when(value or None)
    return figure(value, places) if isinstance(value, float) else "-" if value is None else value
