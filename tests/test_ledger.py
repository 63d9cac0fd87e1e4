"""The log is durable, append-only and chained, whoever writes to it."""

import hashlib
import math
import sqlite3
import subprocess
import sys
from contextlib import closing
from unittest.mock import patch

import pytest
from pydantic import ValidationError

from elver.ledger import events as ev
from elver.ledger.chain import GENESIS
from elver.ledger.errors import CorruptLog, Refusal
from elver.ledger.log import FORMAT, Log
from elver.ledger.records import decode, encode, event_types, read_back, row_hash
from elver.ledger.values import Reading, Trial, Weights
from support.world import EFFORT

DIGEST = "a" * 64
WEIGHTS = Weights(sha256=DIGEST, scores=(80.0,))
TRIAL = Trial(
    generation_sha256=DIGEST,
    actual_parent_sha256=DIGEST,
    candidate_sha256=DIGEST,
    resumed_state_sha256=None,
    device="cpu",
    before=(80.0,),
    after=(81.0,),
    noise=(0.1,),
    effort=EFFORT,
)


@pytest.fixture
def log(tmp_path):
    """Three events."""
    with closing(Log(tmp_path / "ledger.db", create=True)) as log:
        for count in (1, 2, 3):
            with log.writing():
                log.append(log.head(), 1000.25 + count, ev.ObservedAgain(count=count))
        yield log


@pytest.fixture
def raw(log):
    with closing(sqlite3.connect(log.path, isolation_level=None)) as connection:
        yield connection


def test_every_connection_syncs_each_commit_to_a_write_ahead_log(log):
    with closing(Log(log.path)) as reopened:
        for connection in (log.connection, reopened.connection):
            assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
            assert connection.execute("PRAGMA synchronous").fetchone() == (2,)  # FULL


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE events SET payload = '{}' WHERE seq = 2",
        "UPDATE OR REPLACE events SET seq = 1 WHERE seq = 3",
        "DELETE FROM events WHERE seq = 3",
        "DELETE FROM events",
        "INSERT OR REPLACE INTO events VALUES (2, 0, 'resumed', 1, '{}', '')",
        "INSERT OR REPLACE INTO events VALUES (3, 0, 'resumed', 1, '{}', '')",
        "INSERT INTO events VALUES (3, 0, 'resumed', 1, '{}', '') ON CONFLICT DO UPDATE SET at = 0",
        "INSERT INTO events VALUES (5, 0, 'resumed', 1, '{}', '')",
        "INSERT INTO events VALUES (0, 0, 'resumed', 1, '{}', '')",
    ],
)
def test_a_raw_connection_cannot_change_delete_or_skip_events(log, raw, statement):
    before = list(log.records())
    with pytest.raises(sqlite3.IntegrityError, match=r"append-only|next sequence number"):
        raw.execute(statement)
    assert list(log.records()) == before


@pytest.mark.parametrize(
    "change",
    [
        "at = at + 0.000001",
        "kind = 'resumed'",
        "version = 2",
        "payload = payload || ' '",
        "hash = upper(hash)",
    ],
)
def test_a_change_to_any_field_is_found_at_its_sequence_number(log, raw, change):
    raw.executescript(f"DROP TRIGGER events_no_update; UPDATE events SET {change} WHERE seq = 2")
    with pytest.raises(CorruptLog, match="sequence number 2: the event does not match its hash"):
        list(log.records())


def test_the_hash_covers_the_sequence_number_and_the_previous_hash():
    row = encode(GENESIS, 1.0, ev.Resumed(user=None))
    assert decode(GENESIS, [row]) == ([(1, 1.0, ev.Resumed(user=None), row[-1])], None)
    for previous, moved in ((GENESIS._replace(hash=DIGEST), row), (GENESIS._replace(seq=1), (2, *row[1:]))):
        records, problem = decode(previous, [moved])
        assert records == [] and "does not match its hash" in str(problem)


@pytest.mark.parametrize(("seq", "problem"), [(1, "missing"), (2, "missing"), (3, "cut short")])
def test_a_removed_event_is_found_even_at_the_end(log, raw, seq, problem):
    raw.executescript(f"DROP TRIGGER events_no_delete; DELETE FROM events WHERE seq = {seq}")
    with pytest.raises(CorruptLog, match=problem) as caught, log.reading():
        list(log.records())
    assert caught.value.seq == seq


def test_text_after_the_recorded_head_does_not_hide_a_cut(log, raw):
    with log.path.with_suffix(".head").open("a") as file:
        file.write("left by an editor\n")
    raw.executescript("DROP TRIGGER events_no_delete; DELETE FROM events WHERE seq = 3")
    for transaction in (log.reading, log.writing):
        with pytest.raises(CorruptLog, match="cut short"), transaction():
            pass


def test_a_failed_transaction_leaves_no_event(log):
    with pytest.raises(KeyboardInterrupt), log.writing():
        log.append(log.head(), 1.0, ev.Resumed(user=None))
        raise KeyboardInterrupt
    with log.reading():
        assert log.head().seq == 3


def test_a_reader_keeps_its_view_and_does_not_hold_up_a_writer(log):
    with closing(Log(log.path)) as reader, reader.reading():
        with log.writing():
            log.append(log.head(), 1.0, ev.Resumed(user=None))
        assert (reader.head().seq, log.head().seq) == (3, 4)


def test_a_log_opened_while_it_could_not_be_written_follows_later_writes(log):
    log.close()
    with patch("os.access", return_value=False):
        reader, writer = Log(log.path), Log(log.path)
        with pytest.raises(Refusal, match="cannot be written"), writer.writing():
            pass
    with closing(reader), closing(writer):
        with writer.writing():
            writer.append(writer.head(), 1.0, ev.Resumed(user=None))
        with reader.reading():
            assert reader.head().seq == 4


def test_a_newer_format_or_event_asks_for_an_upgrade(log, raw):
    fields = (4, 1.0, "invented_later", 1, "{}")
    raw.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", (*fields, row_hash(log.head().hash, *fields)))
    with pytest.raises(Refusal, match=r"event 4 .* newer release"):
        list(log.records())
    raw.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(Refusal, match="newer release"):
        Log(log.path)


@pytest.mark.parametrize("number", [math.nan, math.inf, -math.inf])
def test_numbers_that_are_not_finite_make_no_event(number):
    for make in (
        lambda: ev.FloorMoved(floor=number),
        lambda: Weights(sha256=DIGEST, scores=(1.0, number)),
        lambda: Reading(device="cpu", verdict="idle", utilization=number),
    ):
        with pytest.raises(ValidationError, match="finite"):
            make()


@pytest.mark.parametrize("number", [math.nan, math.inf])
def test_numbers_that_are_not_finite_are_not_stored_even_if_they_skipped_validation(make_world, number):
    world = make_world()
    before = world.state
    with pytest.raises(Refusal, match=r"nothing was recorded.*heldout.*finite"):
        world.run.append(ev.WeightsAdopted(weights=WEIGHTS).but(weights=WEIGHTS.but(heldout=number)))
    world.clock.unix = number
    with pytest.raises(Refusal, match="nothing was recorded"):
        world.run.history.append(ev.Resumed(user=None))
    assert world.state == before


EVIDENCE = {
    "installed": {"trial": TRIAL, "weights": WEIGHTS},
    "rejected": {"trial": TRIAL, "reason": "first_dev_loss", "detail": "", "progress": False},
    "held": {"trial": TRIAL, "reason": "unproven", "detail": "", "progress": False},
    "rolled_back": {"weights": WEIGHTS},
    "deferred": {"reason": "lease_lost", "detail": ""},
    "below_threshold": {"reason": "too_little_new_data", "detail": ""},
    "failed": {"reason": "crashed", "detail": ""},
    "preempted": {"reason": "busy", "detail": ""},
    "abandoned": {"reason": "controller_lost", "detail": ""},
}


@pytest.mark.parametrize("kind", EVIDENCE)
def test_r17_each_outcome_requires_its_own_evidence_and_takes_no_other(kind):
    outcome, fields = event_types()[kind], {"round": 0, "wall_seconds": 1} | EVIDENCE[kind]
    assert read_back(encode(GENESIS, 1.0, outcome(**fields))).event == outcome(**fields)
    for missing in fields:
        with pytest.raises(ValidationError, match=missing):
            outcome(**{name: value for name, value in fields.items() if name != missing})
    if "trial" not in fields:
        with pytest.raises(ValidationError, match="trial"):
            outcome(**fields, trial=TRIAL)


@pytest.mark.parametrize("field", ["generation_sha256", "actual_parent_sha256", "candidate_sha256"])
@pytest.mark.parametrize("value", [None, "", "a" * 63, "A" * 64, DIGEST + "\n"])
def test_r17_a_trial_needs_whole_digests(field, value):
    with pytest.raises(ValidationError, match=field):
        Trial.model_validate(TRIAL.model_dump() | {field: value})


WRITER = """
import sys, time
from pathlib import Path
from elver.ledger.events import MarkerSet
from elver.ledger.log import Log
from elver.projections.history import History

history = History(Log(Path(sys.argv[1])), time.time)
print(flush=True)
sys.stdin.read()
for note in range(0, 60, 2):
    history.append(*(MarkerSet(marker="PAUSE", user=sys.argv[2], note=str(note + n)) for n in (0, 1)))
    time.sleep(0.003)
"""


def test_writers_in_several_processes_lose_nothing_and_split_no_transaction(make_world):
    world = make_world()
    writers = [
        subprocess.Popen(
            [sys.executable, "-P", "-c", WRITER, world.root / "ledger.db", user],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for user in "abc"
    ]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    for writer in writers:
        with writer:
            assert writer.wait(120) == 0

    written = world.events("marker_set")
    for user in "abc":
        assert [int(event.note) for event in written if event.user == user] == list(range(60))
    assert [event.user for event in written[::2]] == [event.user for event in written[1::2]]
    assert world.run.history.audit() == (world.state, [])


@pytest.mark.parametrize("seq", [1, 3, 128, 255, 300])
@pytest.mark.parametrize("damage", ["at = 0", "payload = CAST(x'ff' AS TEXT)", "hash = CAST(x'ff' AS TEXT)"])
def test_every_event_before_the_damage_is_read_wherever_it_falls_in_a_batch(log, raw, damage, seq):
    with log.writing():
        for count in range(4, 301):
            log.append(log.head(), 1.0, ev.ObservedAgain(count=count))
    raw.executescript(f"DROP TRIGGER events_no_update; UPDATE events SET {damage} WHERE seq = {seq}")
    counts = []
    with pytest.raises(CorruptLog) as caught:
        counts.extend(record.event.count for record in log.records())
    assert (caught.value.seq, counts) == (seq, list(range(1, seq)))


def test_a_writer_notices_a_log_that_was_cut_since_its_own_last_append(log, raw):
    raw.executescript("DROP TRIGGER events_no_delete; DELETE FROM events WHERE seq = 3")
    with pytest.raises(CorruptLog, match="cut short"), log.writing():
        pass


@pytest.mark.parametrize("at", [0.0, 1e-7, 5e-5, -1.5, 1_800_000_000.0, 1_800_000_000.1234567, 1e16, 1e22])
def test_the_hash_is_the_documented_one_for_any_time(at):
    row = encode(GENESIS, at, ev.Resumed(user=None))
    lines = ["0" * 64, "1", repr(at), "resumed", "1", '{"user":null}']
    assert row[-1] == hashlib.sha256("\n".join(lines).encode()).hexdigest()
    assert decode(GENESIS, [row])[1] is None
