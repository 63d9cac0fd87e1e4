"""`show` and `lineage` tell what happened, also where it was unusual."""

import json

import pytest

from elver.ledger import events as ev
from elver.trainer.commands.importing import import_run
from elver.trainer.data import Case, DataStatus, Export
from elver.trainer.worker import messages as msg
from support.desk import asked, crash_in_round, done, edit_config, failure, refused, step
from support.eventful import fit_to
from support.world import weights_bytes


def verdicts(world, index):
    return [(gate["gate"], gate["verdict"]) for gate in asked(world, "show", index)["gates"]]


def fates(world, index):
    return {
        file["path"].rpartition("/")[2][:5]: file["fate"] for file in asked(world, "show", index)["files"]
    }


def trail(world, *name):
    return [(found["how"], found["round"], found["score"]) for found in asked(world, "lineage", *name)]


def test_a_story_has_the_summary_the_reading_the_plan_and_the_data(make_world):
    world = make_world()
    (summary,) = world.play(81.0)
    story, (reserved,) = asked(world, "show", 0), world.events("round_reserved")
    assert story.items() >= summary.model_dump().items()
    assert story["reading"] == reserved.reading.model_dump() and story["data"]["examples"] == 1
    assert story["experiment"] == reserved.experiment.model_dump()
    text = done(world, "show", 0)
    assert text.startswith("Round 0: installed") and "cpu is idle" in text and "seed 42" in text


@pytest.mark.parametrize(
    ("plan", "scores", "expected"),
    [
        ("carry", (79.0, 60.0), "stopped not_reached not_reached not_reached not_reached"),
        ("carry", (79.6, 60.0), "passed passed stopped not_reached not_reached"),
        ("carry", (80.1, 60.1), "passed passed passed stopped stopped"),
        ("carry", (80.0, 61.0), "passed passed passed not_needed passed"),
        ("restart", (79.9, 60.0), "passed passed passed"),
    ],
)
def test_each_gate_has_its_verdict(make_world, plan, scores, expected):
    world = make_world(scores=(80.0, 60.0), floor=79.8, plan=plan)
    world.play(scores)
    assert [verdict for _, verdict in verdicts(world, 0)] == expected.split()


def test_a_story_keeps_the_floor_of_its_time(make_world):
    world = make_world(floor=70, floor_rises=True, plan="restart")
    world.play(82.0, 83.0)
    edit_config(world.root, floor=82.9)
    done(world, "reconfigure")
    world.play(84.0)
    assert [asked(world, "show", index)["gates"][1]["limit"] for index in range(3)] == [70, 81.5, 82.9]


def test_a_story_follows_the_files(make_world):
    world = make_world(keep_rounds=1)
    world.play(81.0, failure())
    assert fates(world, 0).keys() >= {"round", "state"} and set(fates(world, 0).values()) == {"kept"}
    done(world, "resume")
    world.play(82.0, 83.0)
    assert list(fates(world, 0).values()) == ["pruned"] * 3
    assert "evidence of a failure" in done(world, "show", 1)
    done(world, "resolve", 1, "--as", "release")
    world.play(84.0)
    assert fates(world, 1) == {"round": "pruned"} and "released it" in done(world, "show", 1)
    (world.root / "rounds/round-00000004/state.safetensors").unlink()
    assert fates(world, 4)["state"] == "absent"


def test_an_uncertain_round_shows_its_candidate_and_then_its_resolution(make_world):
    world = make_world(recovery="manual")
    crash_in_round(world, "before")
    step(world.start())
    story = asked(world, "show", 0)
    assert (story["outcome"], story["evidence"], story["trial"]["after"]) == ("uncertain", "incomplete", [81])
    assert "to the end of the log" in done(world, "show", 0)
    done(world, "resolve", 0, "--as", "abandon", "--note", "not sure")
    assert "as abandon by" in done(world, "show", 0) and ": not sure" in done(world, "show", 0)
    assert "records no weights" in refused(world, "lineage", 0)


def test_a_story_names_its_job_and_its_extension(make_world):
    world = make_world()

    def as_a_job(job):
        world.run.append(ev.JobSubmitted(job_id="4711"), ev.JobStarted(queue_seconds=12.5, node="gpu03"))
        world.worker.script.append(80.0)
        trained = world.worker.run(job, lambda: None)
        return trained.but(trial=trained.trial.but(extension="2 new relations"))

    world.play(as_a_job)
    text = done(world, "show", 0)
    assert "4711, queued for 12.5 s, ran on gpu03" in text and "2 new relations" in text
    assert verdicts(world, 0)[-1] == ("unproven", "not_needed")
    assert "spec extended: 2 new relations" in done(world, "lineage")


class Queue:
    """One reviewed case, whose acknowledgement fails once."""

    def __init__(self):
        self.tries = 0

    def status(self):
        return DataStatus(generation="1")

    def export(self, folder, case):
        return Export(generation="1")

    def priority(self):
        return Case(id="bug 7", reviewed=True) if self.tries < 2 else None

    def acknowledge(self, receipt):
        self.tries += 1
        if self.tries == 1:
            raise ConnectionError("the tracker is down")


def test_a_priority_case_is_followed_to_its_acknowledgement(make_world):
    world = make_world()
    world.data = Queue()
    world.start()
    world.play(81.0)
    step(world)
    assert "not acknowledged yet" in done(world, "show", 0) and "tracker is down" in done(world, "show", 0)
    assert asked(world, "sql", "SELECT acknowledged_utc AS utc FROM cases") == [{"utc": None}]
    done(world, "resume")
    world.play(82.0)
    assert (
        asked(world, "show", 0)["acknowledgement"]["unix"] and not asked(world, "show", 1)["acknowledgement"]
    )
    assert asked(world, "sql", "SELECT round FROM cases WHERE acknowledged_utc") == [{"round": 0}]
    assert [found["index"] for found in asked(world, "rounds", "--case", "bug 7")] == [0]
    assert [found["priority_case"] for found in asked(world, "lineage")] == [None, "bug 7", None]


def test_approvals_are_told_and_lead_to_the_round_or_fit_that_was_approved(make_world):
    world = make_world(approval=True)
    world.play(81.0, 82.0)
    assert asked(world, "show", 0)["approval"]["decision"] == "waiting"
    done(world, "approve", "--note", "looks good")
    world.play(83.0)
    done(world, "approve", "--decline")
    fit_to(world, 84.0)
    waiting = world.state.awaiting_approval.trial.candidate_sha256
    assert trail(world, waiting)[0] == ("candidate", None, 84)
    world.play(85.0)
    done(world, "approve")
    approvals = [asked(world, "show", index)["approval"] for index in range(3)]
    assert [found["decision"] for found in approvals] == ["approved", "lapsed", "declined"]
    assert approvals[0]["installed"] and ": looks good" in done(world, "show", 0)
    assert trail(world) == [("approval", None, 84), ("approval", 0, 81), ("init", None, 80)]
    assert trail(world, 0) == trail(world)[1:] and asked(world, "lineage")[0]["fit"] == 0
    assert [found["origin"] for found in asked(world, "weights")] == ["init", "round 0", "fit"]


def test_lineage_leaves_out_what_was_rolled_away_unless_it_is_named(make_world):
    world = make_world()
    _, undone, rejected = world.play(81.0, 82.0, 70.0)
    done(world, "rollback")
    start = [("round", 0, 81), ("init", None, 80)]
    assert trail(world) == [("rollback", None, 81), *start]
    assert trail(world, undone.installed_sha256[:8]) == trail(world, 1) == [("round", 1, 82), *start]
    assert trail(world, rejected.candidate_sha256) == [("candidate", 2, 70), ("round", 1, 82), *start]
    assert trail(world, "--last", 1) == [("rollback", None, 81)]
    assert not any(found["gap"] for found in asked(world, "lineage"))
    assert "knows no weights" in refused(world, "lineage", "deadbeef")
    assert "at least 8 digits" in refused(world, "lineage", "abc")


def test_weights_from_outside_are_a_gap_unless_the_run_made_them(make_world):
    world = make_world()
    world.play(81.0)
    first = world.model.read_bytes()
    world.model.write_bytes(weights_bytes(90.0))
    world.play(91.0)
    steps = asked(world, "lineage")
    assert [(found["how"], bool(found["gap"])) for found in steps] == [
        *[("round", False), ("adoption", True), ("round", False), ("init", False)]
    ]
    world.model.write_bytes(first)
    world.play(msg.LeaseTaken())
    assert trail(world) == [("adoption", None, 81), ("round", 0, 81), ("init", None, 80)]
    assert "GAP" not in done(world, "lineage")


def test_imported_rounds_are_told_as_far_as_their_files_go(make_world, tmp_path):
    world, eel = make_world(plan="restart"), tmp_path / "old" / "eel"
    a, b, c, data = (digit * 64 for digit in "abcd")

    def install(parent, weights):
        hashes = {"actual_parent_weights_sha256": parent, "installed_weights_sha256": weights}
        return {"outcome": "installed", "trainer_generation": data, **hashes}

    receipts = {
        3: install(None, a),
        7: install(b, c),
        8: install(c, world.state.installed.sha256),
        9: {"outcome": "deferred", "reject_streak": 9, "proposed_parent_weights_sha256": a},
    }
    (eel / "receipts").mkdir(parents=True)
    (eel / "identity.json").write_text(json.dumps({"owner": "peta-eel-v1", "config_sha256": a}))
    for index, receipt in receipts.items():
        (eel / "receipts" / f"{index:08}.json").write_text(json.dumps({"round": index, **receipt}))
    import_run(eel.parent, world.run)
    world.play(81.0)

    steps = [(found["round"], found["gap"]) for found in asked(world, "lineage")]
    assert steps == [
        *[(10, None), (None, None), (8, None)],
        (7, "the imported history records no install of bbbbbbbbbbbb"),
        (3, "the imported history ends here"),
    ]
    assert trail(world, c[:8]) == trail(world, 7) == [("imported", 7, None), ("imported", 3, None)]
    assert "GAP" in done(world, "lineage")
    assert [found["evidence"] for found in asked(world, "rounds", "--last", 9)][:2] == [
        "incomplete",
        "installation",
    ]
    assert done(world, "rounds").splitlines()[1].split()[:4] == ["3", "-", "installed", "-"]
    text = done(world, "show", 9)
    assert (
        "nothing was trained" in text and "reject streak 9" in text and f"{eel}/rounds/round-00000009" in text
    )
    assert asked(world, "show", 9)["gates"] == []
    assert "has no record of it" in refused(world, "show", 5)
