"""The commands that question the log."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from .options import ENDINGS, LARGEST, AsJson, RunFolder, moment, open_audit
from .output import print_csv, print_json, print_json_rows

if TYPE_CHECKING:
    from ..trainer.audit import Audit

app = typer.Typer()

OUTCOMES = (*ENDINGS, "open", "uncertain")
_TIME = "2027-01-31, '2027-01-31 14:00', or 2h for that long ago"

AsCsv = Annotated[bool, typer.Option("--csv", description="Print CSV.")]
Last = Annotated[int | None, typer.Option(ge=0, le=LARGEST, metavar="N", description="Only the newest N.")]
Since = Annotated[str | None, typer.Option(metavar="TIME", description=f"From this time on: {_TIME}.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", description="Before this time.")]


def _chosen(given: list[str] | None, known: Iterable[str], option: str) -> list[str]:
    """Options can be repeated, or hold several names with commas between."""
    names, known = [name for text in given or () for name in text.split(",")], list(known)
    if unknown := [name for name in names if name not in known]:
        raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(known)}", param_hint=option)
    return names


def _one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise typer.BadParameter("give --json or --csv, not both")


@app.command()
def rounds(
    folder: RunFolder,
    outcome: Annotated[
        list[str] | None, typer.Option(metavar="NAME", description=f"{', '.join(OUTCOMES)}.")
    ] = None,
    evidence: Annotated[
        list[str] | None, typer.Option(metavar="CLASS", description="The evidence class.")
    ] = None,
    since: Since = None,
    until: Until = None,
    generation: Annotated[
        str | None, typer.Option(metavar="HASH", description="The start of the data generation's hash.")
    ] = None,
    device: Annotated[
        list[str] | None, typer.Option(metavar="NAME", description="cpu, or a GPU's UUID.")
    ] = None,
    case: Annotated[list[str] | None, typer.Option(metavar="ID", description="The priority case.")] = None,
    last: Last = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
) -> None:
    """List the rounds, oldest first. Repeat a filter to allow several values."""
    from ..projections.rounds import Evidence
    from ..trainer.audit import RoundFilter
    from .audit_view import ROUND_COLUMNS, print_round_rows

    _one_format(as_json, as_csv)
    wanted = RoundFilter(
        outcomes=_chosen(outcome, OUTCOMES, "--outcome"),
        evidence=_chosen(evidence, get_args(Evidence), "--evidence"),
        since_unix=moment(since, "--since"),
        until_unix=moment(until, "--until"),
        generation=generation,
        devices=device or (),
        cases=case or (),
        last=last,
    )
    with open_audit(folder) as audit:
        if as_json or as_csv:
            with audit.round_table(wanted) as table:
                (print_json_rows if as_json else print_csv)(*table)
        else:
            with audit.round_table(wanted, ROUND_COLUMNS) as table:
                print_round_rows(table.rows, _places(audit))


def _places(audit: "Audit") -> int:
    return audit.history.state().recipe.metric.decimals


@app.command()
def show(
    folder: RunFolder,
    index: Annotated[int, typer.Argument(metavar="INDEX", description="The round.", show_default=False)],
    as_json: AsJson = False,
) -> None:
    """Tell one round's story: its admission, plan, data, gates and files."""
    from .story_view import print_story

    with open_audit(folder) as audit:
        story = audit.story(index)
    print_json(story.model_dump(mode="json")) if as_json else print_story(story)


@app.command()
def lineage(
    folder: RunFolder,
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[INDEX|HASH]", description="A round, or the start of a hash; by default what is live."
        ),
    ] = None,
    last: Last = None,
    as_json: AsJson = False,
) -> None:
    """Follow weights back to the start, with the data behind each step."""
    from ..trainer.audit import Step
    from .audit_view import print_lineage

    with open_audit(folder) as audit:
        steps = audit.lineage(name, last)
        print_json_rows(Step._fields, steps) if as_json else print_lineage(steps, _places(audit))


@app.command()
def events(
    folder: RunFolder,
    kind: Annotated[
        list[str] | None, typer.Option(metavar="NAME", description="Only events of this kind.")
    ] = None,
    index: Annotated[
        int | None,
        typer.Option("--round", metavar="INDEX", description="From this round's reservation to its end."),
    ] = None,
    after: Annotated[
        int, typer.Option(ge=0, le=LARGEST, metavar="SEQ", description="Only events after this one.")
    ] = 0,
    since: Since = None,
    until: Until = None,
    last: Last = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", description="Go on printing new events.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the log, checking its chain on the way. With --json, one event on each line."""
    from ..ledger.records import event_types
    from ..trainer.audit import EventFilter
    from .audit_view import event_json, event_line

    if follow and until:
        raise typer.BadParameter("give --follow or --until, not both")
    wanted = EventFilter(
        kinds=_chosen(kind, event_types(), "--kind"),
        round=index,
        after_seq=after,
        since_unix=moment(since, "--since"),
        until_unix=moment(until, "--until"),
        last=last,
    )
    with open_audit(folder) as audit:
        for record in audit.events(wanted, follow=follow):
            print((event_json if as_json else event_line)(record), flush=follow)


@app.command()
def sql(
    folder: RunFolder,
    query: Annotated[
        str | None,
        typer.Argument(metavar="[QUERY]", description="Without one, the views and their columns are listed."),
    ] = None,
    param: Annotated[
        list[str] | None, typer.Option(metavar="NAME=TEXT", description="The value of the placeholder :NAME.")
    ] = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
) -> None:
    """Run a read-only SQL query on the log and its views."""
    from .audit_view import print_query_rows, storable

    _one_format(as_json, as_csv)
    parameters = _parameters(param or ())
    with open_audit(folder) as audit:
        if query is None:
            views = audit.views()
            listing = [(name, ", ".join(columns)) for name, columns in views.items()]
            if as_json:
                print_json(views)
            else:
                (print_csv if as_csv else print_query_rows)(("view", "columns"), listing)
            return
        with audit.sql_table(query, parameters) as (columns, rows):
            printer = print_json_rows if as_json else print_csv if as_csv else print_query_rows
            printer(columns, (list(map(storable, row)) for row in rows))


def _parameters(assignments: Sequence[str]) -> dict[str, object]:
    if not all("=" in assignment for assignment in assignments):
        raise typer.BadParameter("write it as NAME=TEXT", param_hint="--param")
    return {name: text for name, _, text in (assignment.partition("=") for assignment in assignments)}
