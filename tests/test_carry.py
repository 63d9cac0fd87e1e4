"""The `carry` plan: what survives a round, what resets it, the gate of proven gain, and the plateau."""

import numpy as np
import pytest

from elver.recipes.counts import paired_noise
from elver.trainer.commands.markers import resume
from elver.trainer.commands.reconfigure import reconfigure
from elver.trainer.commands.rollback import rollback
from elver.trainer.decide import Train, Wait
from elver.trainer.worker import messages as msg
from elver.trainer.worker.client import Interrupted
from support.world import weights_bytes

DIVERGED = msg.Failure(reason="diverged", detail="the loss is NaN")
PREEMPTED = Interrupted("busy", "someone came")


def outcomes(summaries):
    return [summary.outcome for summary in summaries]


def resumed_rounds(world):
    return [job.resume and job.resume.path.parent.name for job in world.worker.trainings]


def test_carry_is_the_default_and_a_harmless_but_unproven_candidate_is_held(make_world):
    world = make_world()
    before = world.model.read_bytes()
    assert outcomes(world.play(80.1, 79.9)) == ["held", "held"]
    assert world.model.read_bytes() == before
    assert outcomes(world.play(80.2)) == ["installed"]


def test_a_gain_on_any_dev_set_installs_but_more_sets_need_more_proof(make_world):
    world = make_world(scores=(80.0, 70.0))
    assert outcomes(world.play((80.0, 70.18), (79.9, 70.2))) == ["held", "installed"]


def test_working_state_survives_held_rejected_and_preempted_rounds_and_a_restart(make_world):
    world = make_world()
    world.play(80.0, 70.0, PREEMPTED)
    world.start().play(81.0)
    assert resumed_rounds(world) == [None, "round-00000000", "round-00000001", "round-00000001"]
    last = world.run.history.rounds()[-1]
    assert last.resumed_state_sha256 == world.events("rejected")[0].working.sha256


def test_only_the_newest_working_state_is_kept_and_retention_never_takes_it(make_world):
    world = make_world(keep_rounds=1)
    world.play(81.0, 82.0, PREEMPTED, PREEMPTED, PREEMPTED)
    assert [path.parent.name for path in world.root.glob("rounds/*/state.safetensors")] == ["round-00000001"]


@pytest.mark.parametrize("cause", ["divergence", "rollback", "outside weights"])
def test_working_state_starts_again_from_the_installed_weights(make_world, cause):
    world = make_world()
    world.play(81.0, 82.0)
    if cause == "divergence":
        world.play(DIVERGED)
    elif cause == "rollback":
        rollback(world.run, world.worker)
        resume(world.run)
    else:
        world.model.write_bytes(weights_bytes(85.0))
    world.play(90.0)
    assert resumed_rounds(world)[-1] is None


def test_r13_divergence_lowers_the_rate_and_pauses_only_on_the_third_in_a_row(make_world):
    world = make_world()
    rates = [summary.rate for summary in world.play(DIVERGED, DIVERGED)]
    assert rates[1] < rates[0] and not world.state.pace.pause
    world.play(DIVERGED)
    assert world.run.status().state == "paused"


def test_the_rate_rises_after_a_proven_opening_and_halves_as_scores_stall(make_world):
    rates = [summary.rate for summary in make_world().play(81.0, 82.0, 82.0, 82.0, 82.0, 82.0, 82.0)]
    assert rates == pytest.approx([1.5e-3, 3e-3, 3e-3, 3e-3, 1.5e-3, 1.5e-3, 7.5e-4])


def test_the_rate_does_not_rise_for_a_model_that_gains_nothing(make_world):
    assert max(summary.rate for summary in make_world().play(80.0, 80.0, 80.0)) == 1.5e-3


@pytest.mark.parametrize(("batches", "opening"), [(1, 20), (100, 11), (100_000, 5)])
def test_the_opening_is_short_where_the_data_makes_steps_enough(make_world, batches, opening):
    world = make_world()
    world.worker.batches = batches
    world.play(81.0, 82.0)
    assert [job.experiment.epochs for job in world.worker.trainings] == [opening, 20]


def test_slices_may_be_long_and_shorten_after_a_preemption(make_world):
    world = make_world(slice_seconds=600)
    world.play(81.0, 82.0, PREEMPTED, PREEMPTED, 83.0, 84.0)
    assert [job.experiment.seconds for job in world.worker.trainings] == [300, 600, 600, 300, 150, 300]


def test_a_plateau_backs_off_ever_further_and_says_so(make_world):
    world = make_world(patience=2)
    rests = []
    for _ in range(6):
        world.play(80.0)
        rests.append(round(world.state.pace.cooldown_until - world.clock.now()))
    assert rests == [5, 5, 60, 120, 240, 480]
    status = world.run.status()
    assert status.state == "backing_off" and "plateau" in status.detail
    assert isinstance(world.controller.step(), Wait)


def test_small_gains_that_add_up_are_no_plateau(make_world):
    world = make_world(patience=2)
    world.play(*(80 + 0.03 * step for step in range(8)))
    assert world.state.installed.scores[0] > 80 and not world.state.on_plateau


@pytest.mark.parametrize("news", ["data", "config"])
def test_news_wakes_a_run_that_has_backed_off(make_world, news):
    world = make_world(patience=1, backoff_seconds=86_400)
    world.play(80.0, 80.0)
    world.clock.sleep(60)
    assert isinstance(world.controller.step(), Wait)
    if news == "data":
        (world.root / "train.txt").write_text("more annotations")
    else:
        world.run.config_path.write_text(world.run.config_path.read_text() + "fraction = 0.2\n")
        reconfigure(world.run, world.worker)
    world.controller.step()
    world.clock.sleep(5.1)
    assert isinstance(world.controller.step(), Train)
    assert resumed_rounds(world)[-1] == "round-00000001"


def test_restart_never_backs_off_and_keeps_no_state(make_world):
    world = make_world(plan="restart", patience=1)
    assert outcomes(world.play(80.0, 79.9, 79.8)) == ["installed"] * 3
    assert world.state.pace.cooldown_until - world.clock.now() == pytest.approx(5)
    assert resumed_rounds(world) == [None] * 3


def test_the_paired_noise_is_what_a_bootstrap_over_sentences_finds():
    random = np.random.default_rng(0)
    words = random.integers(1, 40, 500)
    before, after = (np.stack([words, random.binomial(words, p)], 1).astype(float) for p in (0.8, 0.85))
    draws = random.integers(0, 500, (4000, 500))
    changes = 100 * (after[draws, 1] - before[draws, 1]).sum(1) / words[draws].sum(1)
    assert paired_noise(before, after, 100) == pytest.approx(changes.std(), rel=0.05)


def test_one_lucky_example_is_never_proof():
    before, after = np.array([[10.0, 5.0]]), np.array([[10.0, 10.0]])
    assert paired_noise(before, after, 100) >= 50


def test_two_dev_sets_that_trade_places_are_a_plateau(make_world):
    world = make_world(scores=(80.0, 80.0), patience=3)
    world.play(*[(80.1, 79.9), (79.9, 80.1)] * 3)
    assert world.state.on_plateau


def test_a_state_that_collapses_with_a_finite_loss_is_reset_but_one_that_recovers_is_not(make_world):
    world = make_world()
    world.play(81.0, 20.0, 20.0, 82.0)
    assert resumed_rounds(world)[-2:] == ["round-00000001", None]
    recovering = make_world()
    recovering.play(70.0, 72.0, 74.0, 76.0)
    assert None not in resumed_rounds(recovering)[1:]
