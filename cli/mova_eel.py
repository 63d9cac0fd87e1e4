"""The commands that read Mova Eel's files."""

from pathlib import Path
from typing import Annotated

import typer

from ..ledger.errors import Refusal
from .options import AsJson, RunFolder, open_run
from .output import aside, hint, print_json, print_table, say

app = typer.Typer()

NOTES_SHOWN = 10


@app.command()
def inspect(
    receipt: Annotated[
        Path, typer.Argument(metavar="RECEIPT.json", description="A round's summary, or a trainer's receipt.")
    ],
    as_json: AsJson = False,
) -> None:
    """Say what one of Mova Eel's receipts proves."""
    from ..trainer.commands.receipts import inspect

    found = inspect(receipt)
    if as_json:
        print_json(found.facts | found.model_dump(exclude={"facts"}))
        return
    known = [(name, value) for name, value in found.facts.items() if value is not None]
    malformed = [("ignored", f"{', '.join(found.ignored)}: malformed")] if found.ignored else []
    print_table([("evidence", f"{found.evidence}: {found.meaning}"), *known, *malformed])


@app.command("import")
def import_history(
    source: Annotated[
        Path,
        typer.Argument(metavar="OLD_RUN_ROOT", description="The folder that holds eel/. It is only read."),
    ],
    folder: RunFolder,
    as_json: AsJson = False,
) -> None:
    """Add Mova Eel's rounds to a run made by `init`, which then goes on from its counter."""
    from ..trainer.commands.importing import import_run

    if not (folder / "ledger.db").exists():
        raise Refusal(
            f"{folder} is not a run yet, and Mova Eel's files hold no data or weights to make one from; "
            f"first run {hint('init', folder, '--train', 'FILE', '--dev', 'FILE')}, and then import again"
        )
    with open_run(folder) as run:
        report = import_run(source, run)
    if as_json:
        print_json(report.model_dump())
        return
    for note in report.notes[:NOTES_SHOWN]:
        aside(f"note: {note}")
    if more := report.notes[NOTES_SHOWN:]:
        aside(f"note: there are {len(more):,} more, which --json lists")
    say(f"Imported from {report.source}." if report.added else f"No new rounds in {report.source}.")
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(report.outcomes.items()))
    counts = [
        ("rounds added", report.added, f" ({outcomes})"),
        ("with incomplete lineage", report.incomplete, ""),
        ("imported before", report.already_imported, ""),
        ("without any record", report.missing, ""),
    ]
    rows = [(name, f"{count:,}{more}") for name, count, more in counts if count]
    print_table([*rows, ("next round", report.next_round), ("reject streak", report.reject_streak)])
    if (index := report.open_round) is not None:
        say(f"Round {index} is uncertain, so the run is paused; see {hint('resolve', folder, index)}.")
