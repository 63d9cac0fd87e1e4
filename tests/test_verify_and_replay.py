"""Damage to a run is found and named; derived data is rebuilt."""

import json

import pytest

from elver.ledger import events as ev
from elver.ledger.errors import CorruptLog
from elver.trainer.commands.serve import serve
from support.desk import asked, command, crash_in_round, done, refused
from support.world import weights_bytes


@pytest.fixture
def world(make_world):
    world = make_world(plan="restart")
    world.play(81, 70, 82)
    return world


def sql(world, script):
    unguard = "DROP TRIGGER IF EXISTS events_no_update; DROP TRIGGER IF EXISTS events_no_delete;"
    world.run.history.log.connection.executescript(unguard + script)


def seq_of(world, kind):
    return next(record.seq for record in world.run.history.log.records() if record.event.kind == kind)


def problems(world):
    answer = command(world, "verify", "--json")
    report = json.loads(answer.out)
    assert answer.code == 1 and not report["ok"]
    return report["first_bad_seq"], " ".join(report["problems"])


def assert_corrupt_at(world, seq, problem):
    found, text = problems(world)
    assert found == seq and problem in text and "restore a backup" in text
    assert f"sequence number {seq}:" in command(world, "verify").out
    for flags in ([], ["--rebuild"]):
        answer = command(world, "replay", "--json", *flags)
        assert (
            answer.code == 1 and json.loads(answer.out).items() >= {"verdict": "corrupt", "seq": seq}.items()
        )
    head = world.run.history.log.head()
    with pytest.raises(CorruptLog):
        serve(world.controller, once=True)
    assert world.run.history.log.head() == head


def test_a_sound_run_verifies(world):
    head = world.run.history.log.head()
    assert done(world, "verify") == f"ok: {head.seq} events; the last has the hash {head.hash}\n"


@pytest.mark.parametrize(
    "change", ["payload = replace(payload, '70.0', '90.0')", "at = at + 1", "kind = 'held'"]
)
def test_r15_an_edited_event_is_named_and_nothing_is_reserved_after_it(world, change):
    seq = seq_of(world, "rejected")
    sql(world, f"UPDATE events SET {change} WHERE seq >= {seq}")
    assert_corrupt_at(world, seq, "does not match its hash")


def test_r15_a_missing_event_is_named(world):
    sql(world, "DELETE FROM events WHERE seq = 5")
    assert_corrupt_at(world, 5, "missing")


def test_r15_an_illegal_order_is_named_although_its_chain_is_valid(world):
    log, ending = world.run.history.log, world.events("installed")[-1]
    with log.writing():
        again = log.append(log.head(), world.clock.now(), ending)
        log.append(log.head(), world.clock.now(), ev.Resumed(user="someone"))
    assert_corrupt_at(world, again.seq, "installed cannot happen while the run is settled")


def test_r15_a_log_cut_short_is_noticed_by_the_head_outside_it(world):
    seq = seq_of(world, "rejected")
    sql(world, f"DELETE FROM events WHERE seq > {seq}")
    assert_corrupt_at(world, seq + 1, "cut short")
    assert "cut short" in refused(world, "backup", world.root.with_name("copy"))


def test_pause_still_holds_a_run_whose_log_is_corrupt(world):
    sql(world, "DELETE FROM events WHERE seq > 5")
    assert "PAUSE is in place and is obeyed" in refused(world, "pause")
    assert (world.root / "PAUSE").exists()


@pytest.mark.parametrize(
    "damage",
    [
        "DROP TABLE state; DROP TABLE rounds",
        "DELETE FROM rounds WHERE outcome = 'rejected'",
        "UPDATE rounds SET score_after = 99 WHERE outcome = 'rejected'",
        "UPDATE state SET state = json_set(state, '$.pace.reject_streak', 2)",
        "UPDATE state SET state = json_set(state, '$.seq', 3)",
        "UPDATE state SET state = 'junk'",
    ],
)
def test_lost_stale_or_edited_projections_are_found_and_rebuilt(world, damage):
    before = [asked(world, name) for name in ("replay", "rounds", "status")]
    sql(world, damage)
    seq, text = problems(world)
    assert seq and "--rebuild" in text
    assert asked(world, "replay") == before[0]
    done(world, "replay", "--rebuild")
    done(world, "verify")
    assert [asked(world, name) for name in ("replay", "rounds", "status")] == before


def test_an_edited_summary_is_traced_to_the_event_that_wrote_it(world):
    sql(world, 'UPDATE rounds SET seed = 0 WHERE "index" > 0')
    assert problems(world)[0] == seq_of(world, "rejected")


def test_a_controller_does_not_trust_an_edited_state(world):
    sql(world, "UPDATE state SET state = json_set(state, '$.pace.reject_streak', 2)")
    assert world.start().state.pace.reject_streak == 0


def test_replaced_or_missing_live_weights_and_a_wrong_identity_fail_verification(world):
    world.model.write_bytes(weights_bytes(90))
    assert f"the log installed {world.state.installed.sha256[:12]}" in problems(world)[1]
    world.model.unlink()
    assert "is missing; `elver rollback RUN`" in problems(world)[1]
    done(world, "rollback")
    (world.root / "identity.json").write_text("{}")
    assert "identity.json" in problems(world)[1]
    done(world.start(), "verify")


@pytest.mark.parametrize("when", ["training", "before", "after"])
def test_an_open_round_is_reported_but_is_no_damage(world, when):
    crash_in_round(world, when)
    assert "open: round 3" in done(world, "verify")


def test_replay_gives_the_state_at_any_settled_point(world):
    then = asked(world, "replay", "--at", seq_of(world, "rejected"))
    assert (then["verdict"], then["next_round"], then["reject_streak"], then["score"]) == (
        "settled",
        2,
        1,
        81,
    )
    assert asked(world, "replay")["state"] == world.state.model_dump(mode="json")
    assert "round 0 intended to install" in refused(
        world, "replay", "--at", seq_of(world, "install_intended")
    )
    for seq in (0, -1, 10**30):
        assert "the log runs from 1 to" in refused(world, "replay", f"--at={seq}")
