"""`elver data`: adding, listing and retracting annotations."""

from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from .options import LARGEST, AsJson, RunFolder, StoredNote, open_run
from .output import print_json, print_json_rows, print_table, say, short

app = typer.Typer(description="Add, list and retract annotations.", no_args_is_help=True)


@app.command("add")
def add(
    folder: RunFolder,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", description="New or corrected examples.")],
    silver: Annotated[
        bool, typer.Option("--silver", description="A teacher made them, not a person.")
    ] = False,
    witness: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE", description="A witness's parses; one for each witness."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", description="Only say what would change.")] = False,
    note: StoredNote = "",
    as_json: AsJson = False,
) -> None:
    """Add examples, also while the controller runs. If one file is bad, none is added."""
    from ..trainer.data.adding import add
    from .added_view import print_added

    if witness and not silver:
        raise typer.BadParameter("it goes with --silver; gold needs no witnesses", param_hint="--witness")
    witnesses = _witnesses(witness or []) if silver else None
    with open_run(folder) as run:
        added = add(run, files, witnesses=witnesses, note=note, dry_run=dry_run)
    if as_json:
        return print_json([result.model_dump() for result in added])
    for result in added:
        print_added(result)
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


@app.command("list")
def list_examples(
    folder: RunFolder,
    file: Annotated[
        int | None,
        typer.Option(metavar="NUMBER", ge=1, le=LARGEST, description="Only those of this added file."),
    ] = None,
    example_id: Annotated[str | None, typer.Option("--id", description="Only those with this id.")] = None,
    everything: Annotated[
        bool, typer.Option("--all", description="Also replaced and retracted ones.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the examples, with those of the config's training files."""
    from ..trainer.data.listing import Listed, examples

    with open_run(folder) as run:
        found = examples(run, everything=everything, file=file, example_id=example_id)
        if as_json:
            return print_json_rows(Listed._fields, found)
        rows = ((e.key, e.id or "-", e.state, e.kind, e.file or "-", e.text) for e in found)
        if (first := next(rows, None)) is None:
            return say("No such examples.")
        print_table(chain([("key", "id", "state", "kind", "file", "text"), first], rows))


@app.command("status")
def data_status(folder: RunFolder, as_json: AsJson = False) -> None:
    """Count what is trained on and what is left out, file by file."""
    from ..trainer.data.listing import overview

    with open_run(folder) as run:
        found = overview(run)
    if as_json:
        return print_json(found.model_dump())
    say(f"{found.examples:,} examples to train on, generation {short(found.generation_sha256)}")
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


@app.command("retract")
def retract(
    folder: RunFolder,
    ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ID]...", description="Ids or keys, as `data list` shows them."),
    ] = None,
    examples: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", description="All examples with the inputs in this file."),
    ] = None,
    file: Annotated[
        list[str] | None, typer.Option(metavar="NUMBER|PATH", description="Undo the add of this file.")
    ] = None,
    note: StoredNote = "",
) -> None:
    """Take examples out of the training data. Nothing is erased, and the weights keep what they learned."""
    from ..trainer.data.retracting import retract, retract_files

    if bool(file) == bool(ids or examples):
        raise typer.BadParameter("give ids or --examples, or else --file")
    if file and note:
        raise typer.BadParameter("it is kept only with ids or --examples", param_hint="--note")
    with open_run(folder) as run:
        if file:
            for gone in retract_files(run, file):
                say(f"Retracted file {gone.number}, {gone.name}. What it corrected counts again.")
        else:
            count = retract(run, ids or [], examples or [], note)
            say(f"Retracted {count:,} example{'s' * (count != 1)}.")
    say("Nothing is erased: the run's files still hold the text, and the weights keep what they learned.")
