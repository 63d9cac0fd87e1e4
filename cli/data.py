"""The commands that manage annotations and the priority queue."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import AsJson, RunFolder, open_run
from .output import print_json, print_table, say

if TYPE_CHECKING:
    from ..trainer.data.adding import Added

app = typer.Typer()
data = typer.Typer(help="Add, list and retract annotations.", no_args_is_help=True)
priority = typer.Typer(help="Put urgent cases before ordinary training.", no_args_is_help=True)
app.add_typer(data, name="data")
app.add_typer(priority, name="priority")

REPORT_LINES = 10

CaseId = Annotated[str, typer.Argument(metavar="CASE", help="The case's id.", show_default=False)]
StoredNote = Annotated[str, typer.Option(help="A remark to keep with it.", show_default=False)]


@data.command("add")
def add(
    folder: RunFolder,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="New or corrected examples.")],
    silver: Annotated[bool, typer.Option("--silver", help="A teacher made them, not a person.")] = False,
    witness: Annotated[
        list[str] | None, typer.Option(metavar="NAME=FILE", help="A witness's parses; one for each witness.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
    note: StoredNote = "",
    as_json: AsJson = False,
) -> None:
    """Add examples, also while the controller runs. If one file is bad, none is added."""
    from ..trainer.data.adding import add

    if witness and not silver:
        raise typer.BadParameter("it goes with --silver; gold needs no witnesses", param_hint="--witness")
    witnesses = _witnesses(witness or []) if silver else None
    with open_run(folder) as run:
        added = add(run, files, witnesses=witnesses, note=note, dry_run=dry_run)
    if as_json:
        return print_json([result.model_dump() for result in added])
    for result in added:
        _print_added(result)
    if dry_run:
        say("This was a dry run; nothing was added.")
    elif not any(result.number for result in added):
        say("Nothing was added; the training data is as it was.")


def _witnesses(assignments: list[str]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for assignment in assignments:
        name, _, path = assignment.partition("=")
        if not (name and path) or name in found:
            raise typer.BadParameter("give NAME=FILE, once for each witness", param_hint="--witness")
        found[name] = Path(path).expanduser()
    return found


def _print_added(added: "Added") -> None:
    unusual = {
        "silver confirmed": added.confirmed,
        "left to their gold versions": added.kept_gold,
        "left out as leaks (in a dev or held-out set)": added.left_out,
        "left out as too long": added.too_long,
        "refused by agreement": len(added.refusals),
        "words corrected by the witnesses": len(added.edits),
    }
    counts = {"new": added.new, "corrected": added.corrected, "unchanged": added.unchanged}
    counts |= {label: count for label, count in unusual.items() if count}
    kept = f" (added as file {added.number})" if added.number else ""
    say(f"{added.name}: {', '.join(f'{count:,} {label}' for label, count in counts.items())}{kept}")
    for label, lines in (("edited", added.edits), ("refused", added.refusals)):
        for line in lines[:REPORT_LINES]:
            say(f"  {label}: {line}")
        if len(lines) > REPORT_LINES:
            say(f"  and {len(lines) - REPORT_LINES:,} more {label}; --json lists all")


@data.command("list")
def list_examples(
    folder: RunFolder,
    file: Annotated[
        int | None, typer.Option(metavar="NUMBER", ge=1, le=2**62, help="Only those of this added file.")
    ] = None,
    example_id: Annotated[str | None, typer.Option("--id", help="Only those with this id.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also replaced and retracted ones.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the examples, with those of the config's training files."""
    from ..trainer.data.listing import examples

    with open_run(folder) as run:
        found = list(examples(run, everything=everything, file=file, example_id=example_id))
    if as_json:
        return print_json([example._asdict() for example in found])
    if not found:
        return say("No such examples.")
    rows = ((e.key, e.id or "-", e.state, e.kind, e.file or "-", e.text) for e in found)
    print_table([("key", "id", "state", "kind", "file", "text"), *rows])


@data.command("status")
def data_status(folder: RunFolder, as_json: AsJson = False) -> None:
    """Count what is trained on and what is left out, file by file."""
    from ..trainer.data.listing import overview

    with open_run(folder) as run:
        found = overview(run)
    if as_json:
        return print_json(found.model_dump())
    say(f"{found.examples:,} examples to train on, generation {found.generation_sha256[:12]}")
    threshold = f"; a round needs {found.min_new_examples:,}" if found.min_new_examples else ""
    say(f"{found.new_examples:,} new or relabelled since the last install{threshold}")
    say()
    rows: list[tuple[str, ...]] = [
        ("file", "kind", "examples", "leaks", "too long", "replaced", "retracted", "name")
    ]
    for file in found.files:
        counts = (file.examples, file.left_out, file.too_long, file.replaced, file.retracted)
        cells = ["-"] * 4 + ["all"] if file.retracted_unix else [f"{count:,}" for count in counts]
        name = file.name + (f" (case {file.case})" if file.case else "")
        rows.append((str(file.number or "-"), file.kind, *cells, name))
    print_table(rows)


@data.command("retract")
def retract(
    folder: RunFolder,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Ids or keys, as `data list` shows them.")
    ] = None,
    examples: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="All examples with the inputs in this file.")
    ] = None,
    file: Annotated[
        list[str] | None, typer.Option(metavar="NUMBER|PATH", help="Undo the add of this file.")
    ] = None,
    note: StoredNote = "",
) -> None:
    """Take examples out of the training data. Installed weights keep what they have learned."""
    from ..trainer.data.retracting import retract, retract_files

    if bool(file) == bool(ids or examples):
        raise typer.BadParameter("give ids or --examples, or else --file")
    with open_run(folder) as run:
        if not file:
            count = retract(run, ids or [], examples or [], note)
            return say(f"Retracted {count:,} example{'s' * (count != 1)}.")
        for gone in retract_files(run, file):
            say(f"Retracted file {gone.number}, {gone.name}. What it corrected counts again.")


@priority.command("add")
def admit(
    folder: RunFolder,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What went wrong. It is never trained on.")],
    case: Annotated[str | None, typer.Option("--id", help="An id of your own, such as a ticket's.")] = None,
    urgency: Annotated[int, typer.Option(help="Higher goes first.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Admit an urgent case. Ordinary training waits until it is reviewed or cancelled."""
    from ..trainer.data.cases import admit

    with open_run(folder) as run:
        case = admit(run, text, case=case, urgency=urgency)
    if as_json:
        return print_json({"id": case})
    which = shlex.join([str(folder), case])
    say(f"Admitted {case}. Ordinary training waits for `elver priority attach {which} FILE`,")
    say(f"or for `elver priority cancel {which}`.")


@priority.command("attach")
def attach(
    folder: RunFolder,
    case: CaseId,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The reviewed annotation.")],
    note: StoredNote = "",
) -> None:
    """Give a case its reviewed annotation, which the next round trains on first."""
    from ..trainer.data.cases import attach

    with open_run(folder) as run:
        _print_added(attach(run, case, file, note))
    say(f"{case} is reviewed, and goes before ordinary training.")


@priority.command("cancel")
def cancel(folder: RunFolder, case: CaseId) -> None:
    """Take a case off the queue, and retract its annotation."""
    from ..trainer.data.cases import cancel

    with open_run(folder) as run:
        retracted = cancel(run, case)
    say(f"Cancelled {case}{', and retracted its annotation' if retracted else ''}.")


@priority.command("list")
def list_cases(
    folder: RunFolder,
    everything: Annotated[bool, typer.Option("--all", help="Also done and cancelled cases.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the cases in the order of their turns."""
    from ..trainer.data.cases import queue

    with open_run(folder) as run:
        cases = queue(run, everything=everything)
    if as_json:
        return print_json([case.model_dump() for case in cases])
    if not cases:
        return say("No case is open.")
    rows: list[tuple[object, ...]] = [("case", "state", "urgency", "file", "outcome", "text")]
    for case in cases:
        outcome = f"{case.outcome} in round {case.round}" if case.outcome else "-"
        rows.append((case.id, case.state, case.urgency, case.file or "-", outcome, case.text))
    print_table(rows)
