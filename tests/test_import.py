"""Mova Eel's files, generated here, are read for what they prove, and a run goes on from them."""

import json
import os
import shutil

import pytest

from elver.ledger import events as ev
from elver.ledger.errors import Refusal
from elver.trainer.commands.importing import import_run
from elver.trainer.decide import Wait
from support.desk import asked, command, crash_in_round, done, edit_config, refused, round_folders, step
from support.in_process import call, refusal

PROPOSED, ACTUAL, CANDIDATE, GENERATION, CONFIG = (digit * 64 for digit in "abcde")
LINEAGE = {"trainer_generation": GENERATION, "actual_parent_weights_sha256": ACTUAL}
REJECTED = {"outcome": "rejected", "candidate_weights_sha256": CANDIDATE, **LINEAGE}
INSTALLED = {"outcome": "installed", "installed_weights_sha256": CANDIDATE, **LINEAGE}
ROUND_1709 = {"outcome": "deferred", "reject_streak": 9, "proposed_parent_weights_sha256": PROPOSED}


class OldRoot:
    def __init__(self, root):
        self.root, self.base_seed = root, 42
        self.put("identity.json", {"owner": "peta-eel-v1", "config_sha256": CONFIG})

    def put(self, name, document):
        path = self.root / "eel" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(document if isinstance(document, str) else json.dumps(document))
        return path

    def plan(self, index):
        experiment = {"seed": self.base_seed + index, "gp_sample": 0.15, "epochs": 1, "lr": 3e-5}
        return {"round": index, "experiment": experiment}

    def summary(self, index, fields):
        return self.put(f"receipts/{index:08}.json", self.plan(index) | fields)

    def reserve(self, index, **files):
        facts = {
            "proposed_parent_weights_sha256": PROPOSED,
            "config_sha256": CONFIG,
            "reserved_unix": 1600000000,
        }
        files = {"owner": {"owner": "peta-eel-v1"}, "reservation": self.plan(index) | facts} | files
        for name, document in files.items():
            self.put(f"rounds/round-{index:08}/{name}.json", document)

    def counter(self, next_round, streak=0, until=0):
        fields = {"last_round": next_round - 1, "yield_until_unix": until, "reject_streak": streak}
        self.put("counter.json", {"next_round": next_round, **fields})

    def contents(self):
        paths = self.root.rglob("*")
        return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


@pytest.fixture
def old(tmp_path):
    return OldRoot(tmp_path / "old")


@pytest.fixture
def world(make_world):
    return make_world(plan="restart", keep_rounds=1)


def imported(world, old):
    return import_run(old.root, world.run)


def history(world):
    return [(found.index, found.outcome, found.evidence) for found in world.run.history.rounds()]


def unchanged_after_refusal(world, old, message):
    before = world.state
    with pytest.raises(Refusal, match=message):
        imported(world, old)
    assert world.state == before


@pytest.mark.parametrize(
    ("receipt", "evidence"),
    [
        (ROUND_1709, "no_training"),
        ({"outcome": "below_threshold"}, "no_training"),
        (REJECTED, "candidate_rejected"),
        (INSTALLED, "installation"),
        (
            INSTALLED | dict.fromkeys(LINEAGE) | {"generation": GENERATION, "old_weights_sha256": ACTUAL},
            "installation",
        ),
        (
            REJECTED | {"actual_parent_weights_sha256": None, "proposed_parent_weights_sha256": ACTUAL},
            "incomplete",
        ),
        (REJECTED | {"outcome": "installed"}, "incomplete"),
        *(
            (INSTALLED | {"trainer_generation": odd}, "incomplete")
            for odd in ("D" * 64, "d" * 63, GENERATION + "\n", 7)
        ),
        *(
            (REJECTED | INSTALLED | {"outcome": odd}, "incomplete")
            for odd in ("failed", "held", None, ["installed"])
        ),
        (LINEAGE | {"status": "installed", "installed_weights_sha256": CANDIDATE}, "incomplete"),
        ({}, "incomplete"),
    ],
)
def test_r17_inspect_says_what_a_receipt_proves(old, receipt, evidence):
    assert (
        json.loads(call("inspect", old.put("receipt.json", receipt), "--json").stdout)["evidence"] == evidence
    )


def test_inspect_names_what_is_missing_or_malformed_and_shows_text_as_text(old):
    odd = {
        "trainer_generation": "short",
        "wall_seconds": float("nan"),
        "round": True,
        "reason_kind": "\x1b[2J\ud800",
    }
    path = old.put("receipt.json", REJECTED | odd)
    found = json.loads(call("inspect", path, "--json").stdout)
    assert (found["missing"], found["round"]) == (["generation_sha256"], None)
    assert found["ignored"] == ["round", "wall_seconds", "trainer_generation"]
    shown = call("inspect", path).stdout
    assert "lacks the evidence: generation_sha256" in shown and r"\x1b[2J\ud800" in shown


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{", "not valid JSON"),
        ("[" * 10**5, "not valid JSON"),
        ("[]", "not a JSON object"),
        (" " * 2**21, "limit"),
    ],
    ids=["cut", "deep", "list", "large"],
)
def test_inspect_refuses_what_is_no_receipt(old, text, problem):
    assert problem in refusal("inspect", old.put("receipt.json", text))
    assert "cannot be read" in refusal("inspect", old.root / "absent.json")


def test_a_run_goes_on_from_an_imported_history_and_its_gaps_stay(world, old):
    old.summary(3, {"outcome": "installed", "experiment": None})
    old.summary(1700, INSTALLED)
    old.reserve(1700)
    old.reserve(1701, failure={"error": "out of memory"})
    old.reserve(1702)
    old.summary(1708, REJECTED | {"reason_kind": "absolute_anchor_gate", "ewt_las_floor": 84.94})
    old.summary(1709, ROUND_1709)
    old.counter(1710, streak=9, until=world.clock.now() + 20)
    before, weights = old.contents(), world.state.installed

    report = imported(world, old)
    assert (report.added, report.incomplete, report.missing, report.open_round) == (6, 3, 1704, None)
    expected = [
        (3, "installed", "incomplete"),
        (1700, "installed", "installation"),
        (1701, "failed", "incomplete"),
        (1702, "uncertain", "incomplete"),
        (1708, "rejected", "candidate_rejected"),
        (1709, "deferred", "no_training"),
    ]
    assert history(world) == expected
    bare, full, *_, deferred = world.run.history.rounds()
    assert (bare.seed, bare.reserved_unix, full.seed, full.reserved_unix) == (None, None, 1742, 1600000000)
    assert (deferred.proposed_parent_sha256, deferred.actual_parent_sha256) == (PROPOSED, None)
    assert (world.state.pace.reject_streak, world.state.installed) == (9, weights)
    assert world.state.pace.cooldown_until == world.clock.now() + 20

    own = world.play(70, 81, 82)
    assert [(found.index, found.seed, found.reject_streak) for found in own] == [
        (1710, 1752, 10),
        (1711, 1753, 0),
        (1712, 1754, 0),
    ]
    assert round_folders(world) == [1712]
    assert old.contents() == before
    assert world.run.history.audit() == (world.state, [])
    assert world.run.history.rebuild() == world.state and history(world)[:6] == expected
    assert [found["imported"] for found in asked(world, "rounds")] == [True] * 6 + [False] * 3


def test_a_summary_lost_among_the_gaps_is_noticed(world, old):
    for index in (2, 5, 9):
        old.summary(index, REJECTED)
    imported(world, old)
    world.run.history.log.connection.execute('DELETE FROM rounds WHERE "index" = 5')
    assert [found.index for found in world.run.history.rounds(3)] == [5, 9]
    assert "round 5" in world.run.history.audit()[1][0][1]


def test_importing_twice_adds_nothing_even_from_a_new_place_or_after_own_rounds(world, old):
    old.summary(0, REJECTED)
    old.counter(1, streak=1)
    imported(world, old)
    old.root = old.root.rename(old.root.with_name("moved"))
    for _ in range(2):
        before = world.state
        report = import_run(old.root / "eel", world.run)
        assert (report.added, report.already_imported, world.state) == (0, 1, before)
        world.play(70)


@pytest.mark.parametrize("counted", [8, 9])
def test_an_open_round_arrives_as_uncertain_and_its_index_is_not_used_again(world, old, counted):
    old.summary(7, REJECTED)
    old.reserve(8, receipt='{"outcome": "insta')
    old.counter(counted, streak=2)
    assert imported(world, old).open_round == 8
    assert history(world)[-1] == (8, "uncertain", "incomplete")
    waiting = step(world.start())
    assert isinstance(waiting, Wait) and "`elver resolve RUN 8`" in waiting.detail
    assert "not valid JSON" in waiting.detail and not world.worker.trainings
    before = world.state
    assert (imported(world, old).added, world.state) == (0, before)

    assert "does not allow" in refused(world, "resolve", 8, "--as", "installed")
    assert "no install was intended" not in done(world, "resolve", 8, "--as", "abandon")
    closed = world.run.history.rounds(8)[0]
    assert (closed.outcome, closed.evidence, closed.wall_seconds) == ("abandoned", "incomplete", None)
    assert imported(world, old).added == 0
    (own,) = world.play(70)
    assert (own.index, own.seed, own.reject_streak) == (9, 51, 3)
    assert world.run.history.audit()[1] == []


def test_a_later_import_brings_the_open_rounds_ending_and_what_followed(world, old):
    old.reserve(0)
    imported(world, old)
    old.summary(0, REJECTED)
    old.summary(1, REJECTED)
    old.counter(2, streak=2)
    assert imported(world, old).added == 2
    assert history(world) == [(index, "rejected", "candidate_rejected") for index in (0, 1)]
    assert (world.state.phase, world.play(70)[0].reject_streak) == ("settled", 3)
    assert world.run.history.audit()[1] == []


def test_a_counter_that_fell_behind_catches_up_with_the_receipts(world, old):
    old.counter(5, streak=4, until=1e12)
    old.summary(4, REJECTED)
    old.reserve(5, receipt={"outcome": "rejected", "generation": GENERATION, "old_weights_sha256": ACTUAL})
    old.summary(6, {"outcome": "deferred"})
    imported(world, old)
    pace = world.state.pace
    assert (pace.next_round, pace.reject_streak, pace.cooldown_until) == (7, 5, world.clock.now() + 30)
    assert world.run.history.rounds(5)[0].actual_parent_sha256 == ACTUAL


def test_r6_no_old_seed_is_used_again_even_of_rounds_without_a_record(world, old):
    old.base_seed = 1000
    old.summary(2, REJECTED)
    old.counter(10)
    unchanged_after_refusal(world, old, "set seed = 1000 in")
    edit_config(world.root, seed=1000)
    done(world, "reconfigure")
    imported(world, old)
    edit_config(world.root, seed=999)
    assert "at least 1000" in refused(world, "reconfigure")
    edit_config(world.root, seed=1000)
    assert [(found.index, found.seed) for found in world.play(81)] == [(10, 1010)]


def test_a_run_with_rounds_of_its_own_takes_only_later_ones(world, old):
    world.play(81, 82)
    clash = old.summary(1, REJECTED)
    old.summary(5, REJECTED)
    unchanged_after_refusal(world, old, "a round 1 of its own")
    clash.unlink()
    imported(world, old)
    old.summary(3, REJECTED)
    assert imported(world, old).notes == ["round 3 stays missing, because the log has gone past it"]
    world.play(83)
    assert [index for index, _, _ in history(world)] == [0, 1, 5, 6]


def test_damaged_and_foreign_files_prove_nothing_but_their_indices_are_spent(world, old, tmp_path):
    old.put("receipts/00000000.json", "junk")
    old.summary(1, INSTALLED | {"round": 7})
    os.mkfifo(old.root / "eel/receipts/00000002.json")
    old.summary(3, REJECTED | {"reject_streak": 10**30, "priority_diagnostic_id": 17})
    old.reserve(4, owner={"owner": "someone else"}, receipt=INSTALLED)
    (old.root / "eel/rounds/round-00000005").symlink_to(tmp_path)
    old.put("receipts/notes.txt", "not a receipt")
    report = imported(world, old)
    assert [outcome for _, outcome, _ in history(world)] == ["uncertain"] * 3 + ["rejected"]
    assert (len(report.notes), report.next_round, report.reject_streak) == (5, 6, 1)
    assert world.run.history.rounds(3)[0].priority_case == "17"


@pytest.mark.parametrize(
    ("name", "document", "message"),
    [
        ("counter.json", "{", "counter.json is not valid JSON; restore it"),
        ("counter.json", {"next_round": -1}, "not a round's index"),
        ("counter.json", {"next_round": 2**62}, "past the limit"),
        ("identity.json", {"owner": "other"}, "belongs to 'other'"),
        ("identity.json", {"config_sha256": ACTUAL}, "another identity"),
    ],
)
def test_a_source_that_cannot_be_trusted_adds_nothing(world, old, name, document, message):
    old.summary(0, REJECTED)
    imported(world, old)
    old.summary(1, REJECTED)
    old.put(name, document)
    unchanged_after_refusal(world, old, message)


def test_an_import_does_not_step_over_the_runs_own_open_round(world, old):
    old.summary(5, REJECTED)
    crash_in_round(world)
    unchanged_after_refusal(world, old, "unfinished work")
    world.run.append(ev.FoundUncertain(detail="a test"))
    with pytest.raises(Refusal, match="would step over round 0"):
        world.run.append(ev.RoundImported(round=0, outcome="installed"))


def test_the_log_refuses_an_imported_index_that_was_used(world):
    world.play(81)
    with pytest.raises(Refusal, match="names round 0, but the next is 1"):
        world.run.append(ev.OpenRoundImported(round=0))


def test_the_command_says_what_came_and_what_to_do_next(world, old, tmp_path):
    old.summary(1709, ROUND_1709)
    old.reserve(1710)
    assert "first run `elver init" in refusal("import", old.root, tmp_path / "new")
    assert not (tmp_path / "new").exists()
    assert "not a run root of Mova Eel's" in refusal("import", tmp_path, world.root)
    inside = shutil.copytree(world.root, old.root / "eel" / "run")
    assert "never changes" in refusal("import", old.root, inside)
    said = call("import", old.root, world.root).stdout
    assert "2 (1 deferred, 1 uncertain)" in said and f"`elver resolve {world.root} 1710`" in said
    assert "No new rounds" in call("import", old.root, world.root).stdout
    assert json.loads(call("import", old.root, world.root, "--json").stdout)["reject_streak"] == 9


@pytest.mark.parametrize("reader", ["status", "rounds", "show 3", "show 4", "lineage", "events", "verify"])
def test_every_reader_copes_with_rounds_of_which_almost_nothing_is_known(world, old, reader):
    old.put("receipts/00000003.json", {"outcome": "installed"})
    old.put("rounds/round-00000004/owner.json", {})
    imported(world, old)
    for flags in ([], ["--json"]):
        answer = command(world, *reader.split(), *flags)
        assert answer.code == 0 and answer.out and "None" not in answer.out
