"""A run fed from a team's own SQLite table of CoNLL-U sentences.

    elver init RUN --dev dev.conllu --set data=own_database.py:Treebank

The table is in `treebank.db` beside this file. A row without `conllu` is unreviewed, and a row with
`urgency` is a priority case until it has an `outcome`.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

from elver.trainer.data import Case, DataStatus, Export, ExportedFile, Receipt

SCHEMA = """
CREATE TABLE sentences (id TEXT PRIMARY KEY, text TEXT NOT NULL, conllu TEXT, urgency INTEGER, outcome TEXT);
CREATE TABLE generation AS SELECT '' AS token;
CREATE TRIGGER added AFTER INSERT ON sentences WHEN NEW.conllu IS NOT NULL
    BEGIN UPDATE generation SET token = hex(randomblob(16)); END;
CREATE TRIGGER edited AFTER UPDATE ON sentences WHEN NEW.conllu IS NOT OLD.conllu
    BEGIN UPDATE generation SET token = hex(randomblob(16)); END;
CREATE TRIGGER deleted AFTER DELETE ON sentences
    BEGIN UPDATE generation SET token = hex(randomblob(16)); END;
"""


class Treebank:
    def __init__(self, path: Path | None = None) -> None:
        self.path = (path or Path(__file__).with_name("treebank.db")).absolute()

    def _connect(self) -> closing[sqlite3.Connection]:
        # With mode=rw, a database that is gone is an error and not an empty one.
        return closing(sqlite3.connect(f"{self.path.as_uri()}?mode=rw", uri=True, isolation_level=None))

    def status(self) -> DataStatus:
        with self._connect() as database:
            return DataStatus(generation=database.execute("SELECT token FROM generation").fetchone()[0])

    def export(self, folder: Path, case: str | None) -> Export:
        with self._connect() as database:
            database.execute("BEGIN")  # the generation and the rows are of one moment
            (generation,) = database.execute("SELECT token FROM generation").fetchone()
            query = "SELECT id, conllu FROM sentences WHERE conllu IS NOT NULL ORDER BY id"
            rows = database.execute(query).fetchall()
        files = []
        for name, urgent in (("sentences.conllu", False), ("urgent.conllu", True)):
            if trees := [tree.strip() + "\n\n" for key, tree in rows if (key == case) == urgent]:
                (folder / name).write_text("".join(trees), encoding="utf-8")
                files.append(ExportedFile(name=name, urgent=urgent))
        return Export(generation=generation, files=tuple(files))

    def priority(self) -> Case | None:
        with self._connect() as database:
            row = database.execute(
                """SELECT id, conllu IS NOT NULL AS reviewed FROM sentences
                   WHERE urgency IS NOT NULL AND outcome IS NULL ORDER BY reviewed DESC, urgency DESC, id"""
            ).fetchone()
        return Case(id=row[0], reviewed=bool(row[1])) if row else None

    def acknowledge(self, receipt: Receipt) -> None:
        with self._connect() as database:
            database.execute(
                "UPDATE sentences SET outcome = ? WHERE id = ? AND outcome IS NULL",
                (receipt.outcome, receipt.case),
            )
