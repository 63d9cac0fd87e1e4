"""Finding events by their kind, in SQL."""

from collections.abc import Sequence

# Four events in five. An index of them would cost each append a page, and save a query nothing: they
# are on every page of the table.
_ROUTINE = ("observed", "observed_again", "round_reserved", "worker_started", "prune_intended", "pruned")
INDEX = "events_kind"


def _not_routine(column: str) -> str:
    # For NOT IN, SQLite would build a temporary table at each insert.
    return " AND ".join(f"{column} != '{kind}'" for kind in _ROUTINE)


CREATE_INDEX = f"CREATE INDEX {INDEX} ON events (kind) WHERE {_not_routine('kind')}"


def kind_among(kinds: Sequence[str], table: str = "events") -> str:
    """A condition that uses the index where it can: SQLite does only if a query repeats the index's own."""
    listed = ", ".join("'" + kind.replace("'", "''") + "'" for kind in kinds)
    column = f"{table}.kind"
    condition = f"{column} IN ({listed})"
    return f"{condition} AND {_not_routine(column)}" if set(kinds).isdisjoint(_ROUTINE) else condition
