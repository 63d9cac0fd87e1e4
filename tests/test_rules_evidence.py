"""What a log proves, and the identity that every status carries."""

import hashlib
import json
import tomllib

import pytest
from pydantic import ValidationError

from elver.ledger.errors import Refusal
from elver.projections.rounds import evidence_class
from elver.trainer.commands.serve import serve
from elver.trainer.config import config_sha256
from elver.trainer.controller import Blocked
from elver.trainer.decide import Train
from elver.trainer.files import locks
from elver.trainer.worker import messages as msg
from support.desk import asked, crash_in_round, done, edit_config, outcomes, read_json, refused, step


@pytest.mark.parametrize(("when", "lacks"), [("training", "how it ended"), ("after", "the rename happened")])
def test_r15_an_open_log_names_the_evidence_it_lacks_and_takes_no_reservation(make_world, when, lacks):
    world = make_world()
    crash_in_round(world, when)
    assert lacks in refused(world, "replay")
    (open_round,) = world.events("round_reserved")
    with pytest.raises(Refusal, match="nothing was recorded"):
        world.run.append(open_round.but(round=1, experiment=open_round.experiment.but(seed=43)))


def test_r15_an_uncertain_round_refuses_new_work(make_world):
    world = make_world(recovery="manual")
    crash_in_round(world)
    with pytest.raises(Refusal, match="round 0 is unresolved"):
        serve(world.start().controller, once=True)
    assert (outcomes(world), len(world.worker.trainings)) == (["uncertain"], 1)


def test_r15_a_recorded_terminal_advances_the_counter_without_a_rerun(make_world):
    world = make_world()
    world.play(81)
    world.run.history.log.connection.executescript("DROP TABLE state; DROP TABLE rounds")
    (world.root / "status.json").unlink()
    step(world.start())
    assert [job.experiment.seed for job in world.worker.trainings] == [42, 43]


def test_r17_each_outcome_has_its_class_of_evidence(make_world):
    classes = [summary.evidence for summary in make_world().play(81, 70, 81.01, msg.LeaseTaken())]
    assert classes == ["installation", "candidate_rejected", "candidate_held", "no_training"]


@pytest.mark.parametrize(("score", "own_hash"), [(81, "installed_sha256"), (70, "candidate_sha256")])
def test_r17_without_any_one_hash_the_lineage_is_incomplete(make_world, score, own_hash):
    world = make_world()
    (summary,) = world.play(score)
    for name in ("generation_sha256", "actual_parent_sha256", own_hash):
        assert evidence_class(summary.but(**{name: None})) == "incomplete"
    (ending,) = world.events(summary.outcome)
    for name in ("generation_sha256", "actual_parent_sha256", "candidate_sha256"):
        with pytest.raises(ValidationError, match=name):
            type(ending).model_validate(ending.model_dump(exclude={"trial": {name}}))


def test_r17_a_deferred_round_at_a_streak_of_nine_is_no_tenth_rejection(make_world):
    world = make_world(plan="restart")
    last = world.play(*[70] * 9, msg.LeaseTaken())[-1]
    assert (last.outcome, last.evidence, asked(world, "status")["reject_streak"]) == (
        "deferred",
        "no_training",
        9,
    )
    assert last.proposed_parent_sha256 and last.actual_parent_sha256 is None


@pytest.mark.parametrize("folder", ["", "leases"])
def test_r18_a_paused_run_emits_the_kind_and_the_hash_in_its_identity_file(make_world, folder):
    world = make_world()
    (world.root / folder).mkdir(exist_ok=True)
    (world.root / folder / "PAUSE").touch()
    serve(world.controller, once=True)
    identity = read_json(world.root / "identity.json")["config_sha256"]
    for status in (read_json(world.root / "status.json"), asked(world, "status")):
        assert (status["kind"], status["config_sha256"], status["state"]) == ("mova_eel", identity, "paused")


def test_r18_another_config_emits_another_identity(make_world):
    first, same, other = (asked(make_world(seed=seed), "status")["config_sha256"] for seed in (1, 1, 2))
    assert first == same != other


def test_r18_the_digest_of_a_fixed_config_is_fixed():
    digest = "7c7294c642657722e4a76df5378dcf5054d33db35b3de1102ba3d60975e04bf8"
    assert config_sha256({"run_root": "/r", "model_dir": "/m"}) == digest


def test_r18_the_identity_covers_what_was_set_and_not_comments_layout_or_defaults(make_world):
    world = make_world()
    path = world.root / "elver.toml"
    settings = tomllib.loads(path.read_text())
    path.write_text("# mine\n" + "".join(f"{k}  =  {json.dumps(v)}\n" for k, v in reversed(settings.items())))
    assert isinstance(step(world.start()), Train) and "seed" not in settings
    compact = json.dumps(settings, sort_keys=True, separators=(",", ":")).encode()
    assert asked(world, "status")["config_sha256"] == hashlib.sha256(compact).hexdigest()
    assert done(world, "reconfigure") == "No setting has changed.\n"


def test_r18_a_config_changed_behind_the_runs_back_is_refused(make_world):
    world = make_world()
    edit_config(world.root, fraction=0.2)
    before = world.events()
    with pytest.raises(Refusal, match="elver reconfigure"):
        serve(world.controller, once=True)
    assert world.events() == before
    assert isinstance(step(world), Blocked) and outcomes(world) == []


def test_the_heartbeat_stays_fresh_through_a_long_wait_and_a_long_round(make_world):
    world = make_world()
    world.probe.verdict = "busy"
    for _ in range(3):
        world.clock.sleep(100)
        world.controller.step()
        assert read_json(world.root / "status.json")["heartbeat_unix"] == int(world.clock.now())
    world.probe.verdict, run = "idle", world.worker.run

    def take_long(job, watch, *rest):
        watch()
        world.clock.sleep(500)
        watch()
        status = read_json(world.root / "status.json")
        assert status["heartbeat_unix"] == int(world.clock.now())
        assert (status["state"] == "round_active") == isinstance(job, msg.Train)
        return run(job, watch, *rest)

    world.worker.run = take_long
    assert world.play(81)[0].outcome == "installed"


def test_status_says_when_the_controller_has_died(make_world):
    world = make_world()
    crash_in_round(world)
    with locks.holding(world.run.controller_lock):
        assert asked(world, "status")["detail"] == "round 0 is open"
    assert "round 0 is open; no controller is running" in done(world, "status")
