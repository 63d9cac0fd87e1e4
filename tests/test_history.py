"""The projections are derived: losing them changes nothing, and a start replays only the newest events."""

import sqlite3
import time
from contextlib import closing

import pytest
from generated_log import generate_run
from pydantic import ValidationError

from elver.ledger import events as ev
from elver.ledger import records
from elver.ledger.errors import CorruptLog, Refusal
from elver.ledger.records import event_types
from elver.projections.fold import evolve, fold
from elver.projections.history import RECENT_STRIDE, VERIFIED_STRIDE
from elver.projections.standing import outlasts, standing_of, stored_standing
from elver.projections.state import State
from elver.trainer.reading.vitals import read_status
from elver.trainer.run import Run

LOSSES = [
    "DELETE FROM state; DELETE FROM rounds",
    "DELETE FROM state",
    "DELETE FROM rounds",
    'DELETE FROM rounds WHERE "index" = 1',
    "DROP TABLE state; DROP TABLE rounds",
    "DROP TABLE state",
    "DROP TABLE rounds",
    "DROP VIEW summaries; ALTER TABLE rounds DROP COLUMN seed",
    "ALTER TABLE state DROP COLUMN hash",
    "UPDATE state SET state = '{}'",
    "UPDATE state SET standing = '{}'",
    "UPDATE state SET state = CAST(x'ff' AS TEXT), hash = NULL",
]


def execute(world, script):
    with closing(sqlite3.connect(world.root / "ledger.db")) as connection:
        connection.executescript(script)


def damage_event(world, seq):
    execute(world, f"DROP TRIGGER IF EXISTS events_no_update; UPDATE events SET at = 0 WHERE seq = {seq}")


def fill_to(world, seq):
    filler = ev.MarkerSet(marker="PAUSE", user="test", note="")
    while missing := seq - world.state.seq:
        world.run.append(*[filler] * min(missing, 333))


@pytest.fixture
def world(make_world):
    world = make_world()
    world.play(81.0, 70.0, 82.0)
    return world


@pytest.mark.parametrize("loss", LOSSES)
def test_deleting_the_projections_and_replaying_gives_the_same_state(world, loss):
    state, rounds = world.state, world.run.history.rounds()
    assert [summary.outcome for summary in rounds] == ["installed", "rejected", "installed"]
    execute(world, loss)
    with Run(world.root) as run:
        assert (run.state(), run.history.rounds()) == (state, rounds)
        assert run.history.audit()[1]
        assert run.history.rebuild() == state
        assert run.history.audit() == (state, [])
        assert run.history.rounds() == rounds


@pytest.mark.parametrize("loss", LOSSES)
def test_a_running_controller_outlives_its_projections(world, loss):
    rounds = world.run.history.rounds()
    execute(world, loss)
    assert world.run.history.rounds() == rounds
    (summary,) = world.play(83.0)
    assert (summary.index, summary.seed, summary.outcome) == (3, 45, "installed")
    assert world.run.history.rounds() == [*rounds, summary]
    assert world.state == fold(world.run.history.log.records())


def test_a_start_mends_a_stored_state_that_differs_from_the_log(world):
    execute(world, "UPDATE state SET state = json_set(state, '$.floor', 99)")
    assert world.run.history.audit()[1][0] == (
        1,
        "the state stored at sequence number 1 differs from a replay",
    )
    assert world.start().state.floor == 0
    assert world.run.history.audit()[1] == []


def test_events_and_projections_change_together_or_not_at_all(world):
    before = world.state
    with pytest.raises(Refusal, match="nothing was recorded"):
        world.run.append(ev.FloorMoved(floor=50), ev.Pruned())
    assert world.run.history.audit() == (before, [])


@pytest.fixture
def replayed(monkeypatch):
    """The sequence numbers that are read from the log."""
    numbers, row_hash = [], records.row_hash

    def counting(previous, seq, *fields):
        numbers.append(seq)
        return row_hash(previous, seq, *fields)

    monkeypatch.setattr(records, "row_hash", counting)
    return numbers


def test_a_start_replays_only_the_tail_and_status_replays_nothing(world, replayed):
    for length, point in ((1999, 0), (2000, 1000), (2999, 1000), (3100, 2000)):
        fill_to(world, length)
        replayed.clear()
        assert read_status(world.root).seq == length
        assert replayed == []
        with Run(world.root) as run:
            assert run.state().seq == length
            assert len(replayed) < RECENT_STRIDE
            replayed.clear()
            assert run.history.verified_state() == world.state
        assert sorted(set(replayed)) == list(range(point + 1, length + 1))

    state = world.run.history.rebuild()
    replayed.clear()
    assert world.run.history.verified_state() == state
    assert replayed == list(range(2001, 3101))


def test_a_start_finds_damage_in_the_tail_and_an_audit_finds_it_anywhere(world):
    fill_to(world, 2100)
    damage_event(world, 500)
    assert world.run.history.verified_state().seq == 2100
    with pytest.raises(CorruptLog, match="sequence number 500:"):
        world.run.history.audit()
    damage_event(world, 1500)
    with pytest.raises(CorruptLog):
        world.start()


def test_the_verified_point_never_moves_past_damage(world):
    fill_to(world, 2 * VERIFIED_STRIDE - 1)
    damage_event(world, 500)
    with pytest.raises(CorruptLog, match="sequence number 500:"):
        fill_to(world, 2 * VERIFIED_STRIDE)


@pytest.mark.parametrize("change", ["hash = 'other'", "state = json_set(state, '$.phase', 'pruning')"])
def test_a_damaged_verified_point_does_not_condemn_a_sound_log(world, change):
    fill_to(world, 2100)
    world.play(83.0)
    state = world.state
    execute(world, f"UPDATE state SET {change} WHERE name = 'verified'")
    assert world.run.history.verified_state() == state


def test_a_refused_append_leaves_no_trace_in_the_next(world):
    with pytest.raises(Refusal):
        world.run.append(ev.FloorMoved(floor=50), ev.PausedUntil(until=1, user="test", note=""), ev.Pruned())
    after = world.run.append(ev.ObservedAgain(count=1))
    assert (after.floor, after.pace.paused_until) == (0, None)


def test_an_append_goes_on_from_what_someone_else_appended(world):
    with Run(world.root, world.clock) as other:
        other.append(ev.FloorMoved(floor=50))
    assert world.run.history.append(ev.ObservedAgain(count=1)).floor == 50


def test_a_start_restores_the_views(world):
    execute(world, "DROP VIEW summaries")
    assert world.start().run.history.log.connection.execute("SELECT count(*) FROM summaries").fetchone() == (
        3,
    )


def test_a_summary_of_a_round_that_never_was_is_found(world):
    execute(world, "INSERT INTO rounds (outcome) VALUES ('installed')")
    assert world.run.history.audit()[1] and len(world.run.history.rounds()) == 3


def test_the_fold_is_pure_and_gives_the_same_state_in_one_go_or_event_by_event(tmp_path):
    with Run(generate_run(tmp_path / "run", rounds=120)) as run:
        records, stored = list(run.history.log.records()), run.state()
        assert {found.outcome for found in run.history.rounds()} >= {
            "installed",
            "held",
            "rejected",
            "preempted",
        }
        assert run.history.audit() == (stored, []) and stored.at < time.time()
    states, texts = [], []
    for record in records:
        states.append(evolve(states[-1] if states else None, record))
        texts.append(states[-1].model_dump_json())
    assert states[-1] == fold(records) == fold(records[500:], states[499]) == stored
    # Each is as it was when it was made, and is a valid value.
    assert [State.model_validate_json(text) for text in texts] == states
    with pytest.raises(ValidationError, match="frozen"):
        states[-1].pace.next_round = 0
    unseen = set()
    for before, record, after in zip(states, records[1:], states[1:], strict=False):
        if outlasts(record.event.kind, record.at, before.at):
            unseen.add(record.event.kind)
            assert standing_of(after) == standing_of(before)._replace(seq=record.seq, at=record.at)
    assert unseen == {kind for kind in event_types() if outlasts(kind, 0, 0)}


@pytest.mark.parametrize("seconds", [1, -0.5])
def test_the_standing_is_right_after_events_that_it_does_not_show(world, seconds):
    history, again = world.run.history, ev.ObservedAgain(count=1)
    for events in ([again], [ev.FloorMoved(floor=50), again], [again], [again]):
        world.clock.unix += seconds
        state = history.append(*events)
        assert stored_standing(history.log) == standing_of(state)


@pytest.mark.parametrize(
    ("event", "seconds"), [(ev.FloorMoved(floor=50), 1), (ev.ObservedAgain(count=1), -1)]
)
def test_a_standing_that_missed_a_change_is_not_used(world, event, seconds):
    log, at = world.run.history.log, world.state.at + seconds
    with log.writing():
        log.append(log.head(), at, event)
    assert stored_standing(log) is None


def test_an_altered_summary_of_an_open_round_is_found(make_world):
    world = make_world()

    def alter_and_audit(job):
        world.run.history.log.connection.execute("UPDATE rounds SET outcome = 'installed'")
        problems.extend(world.run.history.audit()[1])
        return 81

    problems = []
    world.play(alter_and_audit)
    assert ["summary of round 0" in problem for _, problem in problems] == [True]
