"""`elver priority`: the queue of urgent cases."""

from pathlib import Path
from typing import Annotated

import typer

from .options import AsJson, RunFolder, StoredNote, open_run
from .output import hint, print_json, print_table, say

app = typer.Typer(description="Put urgent cases before ordinary training.", no_args_is_help=True)

CaseId = Annotated[str, typer.Argument(metavar="CASE", description="The case's id.", show_default=False)]


@app.command("add")
def admit(
    folder: RunFolder,
    text: Annotated[
        str, typer.Argument(metavar="TEXT", description="What went wrong. It is never trained on.")
    ],
    case: Annotated[
        str | None, typer.Option("--id", description="An id of your own, such as a ticket's.")
    ] = None,
    urgency: Annotated[int, typer.Option(description="Higher goes first.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Admit an urgent case. Ordinary training waits until it is reviewed or cancelled."""
    from ..trainer.data.cases import admit

    with open_run(folder) as run:
        case = admit(run, text, case=case, urgency=urgency)
    if as_json:
        return print_json({"id": case})
    attaching, cancelling = (
        hint("priority", "attach", folder, case, "FILE"),
        hint("priority", "cancel", folder, case),
    )
    say(f"Admitted {case}. Ordinary training waits for {attaching},")
    say(f"or for {cancelling}.")


@app.command("attach")
def attach(
    folder: RunFolder,
    case: CaseId,
    file: Annotated[Path, typer.Argument(metavar="FILE", description="The reviewed annotation.")],
    note: StoredNote = "",
) -> None:
    """Give a case its reviewed annotation, which the next round trains on first."""
    from ..trainer.data.cases import attach
    from .added_view import print_added

    with open_run(folder) as run:
        print_added(attach(run, case, file, note))
    say(f"{case} is reviewed, and goes before ordinary training.")


@app.command("cancel")
def cancel(folder: RunFolder, case: CaseId) -> None:
    """Take a case off the queue, and retract its annotation."""
    from ..trainer.data.cases import cancel

    with open_run(folder) as run:
        retracted = cancel(run, case)
    say(f"Cancelled {case}{', and retracted its annotation' if retracted else ''}.")


@app.command("list")
def list_cases(
    folder: RunFolder,
    everything: Annotated[bool, typer.Option("--all", description="Also done and cancelled cases.")] = False,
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
