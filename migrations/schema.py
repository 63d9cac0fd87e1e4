"""The schema, as sqlite-utils migrations. A migration never rewrites events."""

from sqlite_utils import Database, Migrations

migrations = Migrations("elver")

# `INSERT OR REPLACE` passes update and delete triggers, so inserts have a guard of their own.
_GUARDS = (
    """CREATE TRIGGER events_no_update BEFORE UPDATE ON events
       BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END""",
    """CREATE TRIGGER events_no_delete BEFORE DELETE ON events
       BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END""",
    """CREATE TRIGGER events_no_gap BEFORE INSERT ON events
       WHEN NEW.seq IS NOT (SELECT coalesce(max(seq), 0) + 1 FROM events)
       BEGIN SELECT RAISE(ABORT, 'an event must take the next sequence number'); END""",
)


@migrations()
def m001_events(db: Database) -> None:
    columns = {"seq": int, "at": float, "kind": str, "version": int, "payload": str, "hash": str}
    db.table("events").create(columns, pk="seq", not_null=set(columns), strict=True)
    for guard in _GUARDS:
        db.execute(guard)
    db.execute("PRAGMA user_version = 1")
