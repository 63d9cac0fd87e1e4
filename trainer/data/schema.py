"""The annotation store's schema, as sqlite-utils migrations. `database.FORMAT` is the last one's number."""

from sqlite_utils import Database, Migrations

migrations = Migrations("elver-annotations")

_FIRST_SCHEMA = (
    # `generation` changes with all that an export shows; `basis` is what `examples` was read with.
    "CREATE TABLE store (generation TEXT NOT NULL, basis TEXT NOT NULL) STRICT",
    "INSERT INTO store VALUES ('', '')",
    # Added files count up from 1. The config's training files are only cached, and count down from -1.
    """CREATE TABLE files (
           number INTEGER PRIMARY KEY, name TEXT NOT NULL, stored TEXT NOT NULL, witnesses TEXT,
           case_id TEXT, user TEXT, note TEXT, added_unix REAL, retracted_unix REAL
       ) STRICT""",
    # Authority is positive for added gold, 0 for the config's files and negative for silver.
    """CREATE TABLE examples (
           file INTEGER NOT NULL, position INTEGER NOT NULL, authority INTEGER NOT NULL,
           key INTEGER NOT NULL, fingerprint INTEGER NOT NULL, id TEXT, input TEXT NOT NULL,
           caption TEXT NOT NULL, excluded TEXT, PRIMARY KEY (file, position)
       ) STRICT""",
    "CREATE INDEX examples_key ON examples (key, authority)",
    "CREATE INDEX examples_id ON examples (id)",
    # An input is out of all files up to a number: retracted, or corrected to another input `by_file`.
    """CREATE TABLE removals (
           key INTEGER NOT NULL, up_to INTEGER NOT NULL, silver_only INTEGER NOT NULL, by_file INTEGER,
           user TEXT, note TEXT, at_unix REAL
       ) STRICT""",
    "CREATE INDEX removals_key ON removals (key)",
    """CREATE TABLE cases (
           number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, text TEXT NOT NULL, urgency INTEGER NOT NULL,
           state TEXT NOT NULL, user TEXT NOT NULL, added_unix REAL NOT NULL,
           round INTEGER, outcome TEXT, candidate_sha256 TEXT
       ) STRICT""",
    "CREATE INDEX cases_state ON cases (state)",
    """CREATE VIEW offered AS
       SELECT *, (
           SELECT max(iif(by_file IS NULL, 'retracted', 'replaced')) FROM removals
           WHERE removals.key = examples.key AND up_to >= file AND (authority < 0 OR NOT silver_only)
       ) AS removal FROM examples""",
    # Of the files that offer an input, the one with the most authority has the say.
    """CREATE VIEW standing AS
       SELECT *, coalesce(removal, (
           SELECT 'replaced' FROM offered AS other
           WHERE other.key = offered.key AND other.authority > offered.authority AND other.removal IS NULL
       ), excluded, 'active') AS state FROM offered""",
)


@migrations()
def m001_annotations(db: Database) -> None:
    for statement in _FIRST_SCHEMA:
        db.execute(statement)
    db.execute("PRAGMA user_version = 1")
