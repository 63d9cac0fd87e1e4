"""R8 and R20: generations, the threshold and priority work, with the real store in the scripted world."""

import pytest

from elver.ledger.errors import Refusal
from elver.trainer.commands.markers import resume
from elver.trainer.data import Case, Export, ExportedFile, Receipt, cases
from elver.trainer.data.store import AnnotationStore
from elver.trainer.decide import Train
from elver.trainer.files import disk
from support.annotations import DEV, TRAIN, TREE_RUN, add, asked, elver, labels, refused, tree, write
from support.desk import Crash, failure, outcomes, round_folders, step
from support.world import select

FISH = "fish swim upstream"


class Watched(AnnotationStore):
    """Notes each call. An entry of `instead` takes a method's place."""

    def __init__(self, root):
        super().__init__(root)
        self.calls, self.instead = [], {}

    def __getattribute__(self, name):
        method = super().__getattribute__(name)
        if name not in ("status", "export", "priority", "acknowledge"):
            return method
        return lambda *arguments: self.calls.append(name) or self.instead.get(name, method)(*arguments)


@pytest.fixture
def make(make_world):
    def make(**settings):
        world = make_world(**TREE_RUN, **settings)
        world.data = Watched(world.root)
        return world.start()

    return make


def admit(world, *options):
    return asked(world, "priority add", "the parser fails on fish", *options)["id"]


def reviewed(world, text=FISH, *options):
    elver(world, "priority attach", case := admit(world, *options), write(world, tree(text)))
    return case


def raising(error):
    def method(*arguments):
        raise error

    return method


def test_r8_a_generation_follows_the_supervision_only(make):
    world = make()
    file = world.root / "train.conllu"
    (first,) = world.play(81)
    file.write_text(tree(TRAIN[1], comment="checked") + tree(TRAIN[0], id="another id"))
    (commented,) = world.play(82)
    assert commented.generation_sha256 == first.generation_sha256 and not world.events("data_changed")
    add(world, tree(TRAIN[0], "obj"))
    (relabelled,) = world.play(83)
    assert relabelled.generation_sha256 != first.generation_sha256 and len(world.events("data_changed")) == 1


def test_r8_an_unchanged_generation_is_never_exported_or_copied_again(make, monkeypatch):
    world = make()
    add(world, tree(FISH))
    world.play(81)
    copies = []
    for name in ("copy", "link"):
        real = getattr(disk, name)
        monkeypatch.setattr(disk, name, lambda a, b, real=real: copies.append(b) or real(a, b))
    world.play(82)
    world.start().play(83)
    assert world.data.calls.count("export") == 1
    assert copies and not [path for path in copies if "snapshots" in path.parts]


def test_r8_a_round_trains_on_its_snapshot_whatever_is_added_meanwhile(make):
    world = make()
    add(world, tree(FISH))
    first, second = world.play(lambda job: add(world, tree(FISH, "obj")) and 81, 82)
    selections = [select(job.dataset) for job in world.worker.trainings]
    assert [dict(labels(selection.examples))[FISH] for selection in selections] == ["dep", "obj"]
    assert [s.generation_sha256 for s in selections] == [first.generation_sha256, second.generation_sha256]


def test_r8_the_exported_generation_counts_and_not_the_polled_one(make):
    world = make()
    add(world, tree(FISH))
    store = AnnotationStore(world.root)
    world.data.instead["export"] = lambda *arguments: add(world, tree("just in")) and store.export(*arguments)
    world.play(81, 82)
    assert [started.examples for started in world.events("worker_started")] == [4, 4]
    assert world.state.data.export.generation == store.status().generation


@pytest.mark.parametrize("name", ["missing.conllu", "link.conllu"])
def test_r8_an_export_must_hold_the_plain_files_that_it_names(make, name):
    def export(folder, case):
        (folder / "link.conllu").symlink_to(world.root / "train.conllu")
        return Export(generation="1", files=(ExportedFile(name=name),))

    world = make()
    world.data.instead["export"] = export
    assert f"names {name}, but wrote no such plain file" in step(world).detail and not outcomes(world)


def test_old_exports_are_pruned_and_added_files_never(make):
    world = make(keep_rounds=1)
    for number in range(5):
        add(world, tree(f"sentence number {number}"))
        world.play(81 + number)
    assert sum(path.is_dir() for path in (world.root / "snapshots").iterdir()) == 2
    assert len(list((world.root / "annotations").iterdir())) == 5
    assert world.events("worker_started")[-1].examples == 7


def test_snapshots_of_mere_comments_do_not_pile_up_while_the_device_is_busy(make):
    world = make()
    world.play(81)
    logged, file = set((world.root / "snapshots").iterdir()), world.root / "train.conllu"
    world.probe.verdict = "busy"
    for number in range(4):
        file.write_text(f"# remark {number}\n" + file.read_text())
        step(world)
    assert len(now := set((world.root / "snapshots").iterdir())) == len(logged) + 1 and logged < now
    world.probe.verdict = "idle"
    assert world.play(82)[0].outcome == "installed"


def test_added_data_wakes_a_run_that_has_backed_off(make):
    world = make(patience=1, backoff_seconds=10_000)
    world.play(80, 80)
    world.clock.sleep(60)
    assert not isinstance(world.controller.step(), Train)
    add(world, tree(TRAIN[0], comment="no news"))
    assert not isinstance(world.controller.step(), Train)
    add(world, tree(FISH))
    world.controller.step()
    world.clock.sleep(world.state.policy.cooldown_seconds)
    assert isinstance(world.controller.step(), Train)


def test_below_the_threshold_no_device_time_is_spent(make):
    world = make(min_new_examples=2)
    step(world)
    add(world, tree(FISH), tree(DEV), tree(TRAIN[1]))
    step(world)
    assert outcomes(world) == ["below_threshold"] * 2 and not world.worker.trainings
    assert world.run.history.rounds()[-1].evidence == "no_training"
    assert asked(world, "data status")["new_examples"] == 1
    add(world, tree(TRAIN[0], "obj"))
    world.start().play(70, 81)
    step(world)
    assert outcomes(world)[2:] == ["rejected", "installed", "below_threshold"]


def test_r20_a_case_awaiting_review_defers_keeps_the_streak_and_leaves_the_data_alone(make):
    world = make()
    world.play(70, 70)
    case = admit(world)
    add(world, tree(FISH))
    world.data.calls.clear()
    jobs = len(world.worker.jobs)
    step(world)
    step(world.start())
    assert outcomes(world)[2:] == ["deferred"] * 2 and world.state.pace.reject_streak == 2
    assert set(world.data.calls) == {"priority"} and len(world.worker.jobs) == jobs
    last = world.run.history.rounds()[-1]
    assert (last.evidence, last.priority_case, last.generation_sha256) == ("no_training", case, None)
    elver(world, "priority cancel", case)
    assert world.play(81)[0].priority_case is None and world.events("worker_started")[-1].examples == 3


def test_r20_reviewed_work_needs_no_proven_gain_and_no_threshold(make):
    world = make(min_new_examples=100)
    case = reviewed(world)
    (summary,) = world.play(79.8)
    assert (summary.outcome, summary.priority_case) == ("installed", case)
    selection = select(world.worker.trainings[0].dataset)
    assert labels(selection.examples[position] for position in selection.urgent) == [(FISH, "dep")]
    (done,) = asked(world, "priority list", "--all")
    assert (done["state"], done["round"], done["candidate_sha256"]) == ("done", 0, summary.candidate_sha256)


@pytest.mark.parametrize(("score", "reason"), [(79.0, "first_dev_loss"), (79.6, "below_floor")])
def test_r20_reviewed_work_meets_the_same_gates_and_is_trained_once(make, score, reason):
    world = make(floor=79.7 if reason == "below_floor" else 0)
    case = reviewed(world)
    urgent, ordinary = world.play(score, 79.9)
    assert (urgent.outcome, urgent.reason, urgent.priority_case) == ("rejected", reason, case)
    assert (ordinary.priority_case, ordinary.generation_sha256) == (None, urgent.generation_sha256)
    assert ordinary.outcome != "installed" and not select(world.worker.trainings[-1].dataset).urgent
    assert asked(world, "priority list", "--all")[0]["outcome"] == "rejected"


def test_r20_a_case_stays_queued_until_a_round_reaches_the_gates(make):
    world = make()
    case = reviewed(world)
    assert [summary.priority_case for summary in world.play(failure("diverged"), 81, 82)] == [
        case,
        case,
        None,
    ]


@pytest.mark.parametrize("fault", [raising(OSError("the database is away")), lambda receipt: None])
def test_r20_a_failed_acknowledgement_keeps_the_evidence_pauses_and_never_retrains(make, fault):
    world = make(keep_rounds=1)
    case = reviewed(world)
    world.data.instead["acknowledge"] = fault
    (summary,) = world.play(81)
    for _ in range(2):
        world.data.calls.clear()
        assert "acknowledgement failed" in step(world.start()).detail and not world.data.calls
        assert world.run.status().needs_operator and round_folders(world) == [0]
        assert world.state.installed.sha256 == summary.installed_sha256
        resume(world.run)
        step(world)
    assert len(world.worker.trainings) == 1 and len(world.events("acknowledgement_failed")) == 3
    del world.data.instead["acknowledge"]
    resume(world.run)
    assert world.play(82)[0].priority_case is None
    assert [event.receipt.case for event in world.events("acknowledged")] == [case]


def test_r20_an_acknowledgement_that_a_crash_kept_from_the_log_is_repeated(make):
    def acknowledge_and_die(receipt):
        AnnotationStore(world.root).acknowledge(receipt)
        del world.data.instead["acknowledge"]
        raise Crash

    world = make()
    reviewed(world)
    world.data.instead["acknowledge"] = acknowledge_and_die
    with pytest.raises(Crash):
        world.play(81)
    assert world.start().play(82)[0].priority_case is None and world.data.calls.count("acknowledge") == 2


@pytest.mark.parametrize("marker", ["PAUSE", "leases/PAUSE", "STOP"])
def test_r5_a_paused_run_never_touches_the_data(make, marker):
    world = make()
    reviewed(world)
    (world.root / "leases").mkdir(exist_ok=True)
    (world.root / marker).touch()
    step(world.start())
    assert not world.data.calls and not outcomes(world) and not world.worker.jobs


def test_r20_the_queue_is_ranked_by_review_then_urgency_then_age(make):
    world = make()
    old, urgent, young = admit(world), admit(world, "--urgency", "5"), admit(world, "--id", "TICKET-7")
    ready = reviewed(world, FISH, "--urgency=-1")
    assert [case["id"] for case in asked(world, "priority list")] == [ready, urgent, old, young]
    assert world.play(81)[0].priority_case == ready
    assert world.data.priority() == Case(id=urgent, reviewed=False)


def test_r20_an_annotation_that_is_all_leak_is_refused(make):
    world = make()
    case = admit(world)
    assert "1 of its examples also occur" in refused(world, "priority attach", case, write(world, tree(DEV)))
    assert asked(world, "priority list")[0]["state"] == "awaiting_review"


def test_an_annotation_is_replaced_by_the_next_and_retracted_with_its_case(make):
    def added():
        return [example["text"] for example in asked(world, "data list") if example["kind"] == "gold"]

    world = make()
    case = reviewed(world, "the wrong file")
    elver(world, "priority attach", case, write(world, tree(FISH)))
    assert added() == [FISH]
    elver(world, "data retract", "--file", "2")
    assert world.data.priority() == Case(id=case, reviewed=False)
    elver(world, "priority attach", case, write(world, tree(FISH)))
    assert "retracted its annotation" in elver(world, "priority cancel", case) and added() == []


def test_a_case_cancelled_during_its_round_stays_cancelled(make):
    world = make()
    case = reviewed(world)
    world.play(lambda job: elver(world, "priority cancel", case) and 81, 82)
    (closed,) = asked(world, "priority list", "--all")
    assert (closed["state"], closed["outcome"]) == ("cancelled", "installed")


def test_the_first_receipt_stands_and_an_id_is_never_used_twice(make):
    world = make()
    case = reviewed(world)
    world.play(81)
    world.data.acknowledge(Receipt(case=case, round=9, outcome="rejected", candidate_sha256="0" * 64))
    assert asked(world, "priority list", "--all")[0]["outcome"] == "installed"
    assert "already" in refused(world, "priority add", "again", "--id", case)
    assert "is done" in refused(world, "priority cancel", case)
    assert "is done" in refused(world, "priority attach", case, write(world, tree(FISH)))
    assert "no case 'other'" in refused(world, "priority cancel", "other")
    assert [admit(world, "--id", "case-3"), admit(world)] == ["case-3", "case-4"]


@pytest.mark.parametrize(
    "arguments",
    [{"text": " "}, {"text": "x" * 10_001}, {"case": ""}, {"case": "x" * 201}, {"urgency": 2**63}],
)
def test_a_case_past_a_limit_is_refused(make, arguments):
    with pytest.raises(Refusal):
        cases.admit(make().run, **({"text": "fine"} | arguments))


def test_r20_an_annotation_replaced_during_its_round_gets_a_round_of_its_own(make):
    world = make()
    case = reviewed(world, "the wrong file")
    rounds = world.play(
        lambda job: elver(world, "priority attach", case, write(world, tree(FISH))) and 81, 82, 83
    )
    assert [summary.priority_case for summary in rounds] == [case, case, None]
    assert asked(world, "priority list", "--all")[0]["round"] == 1


def test_news_stays_new_until_an_installed_round_has_learned_it(make):
    world = make(min_new_examples=1)
    add(world, tree(FISH))

    def cut_short(job):
        result = world.worker._train(job, world.state.installed, 81)
        return result.but(trial=result.trial.but(news_left=1))

    world.play(cut_short, 82)
    step(world)
    assert outcomes(world) == ["installed", "installed", "below_threshold"]
