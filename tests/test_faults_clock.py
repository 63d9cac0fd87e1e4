"""The wall clock jumps; waits keep their length."""

import pytest

from elver.trainer.decide import Train, Wait
from support.desk import done

YEAR = 365 * 86_400
either_way = pytest.mark.parametrize("jump", [YEAR, -YEAR])


def assert_waits(world, seconds):
    world.clock.sleep(seconds - 0.5)
    assert isinstance(world.controller.step(), Wait)
    world.clock.sleep(1)
    assert isinstance(world.controller.step(), Train)
    done(world, "verify")


@either_way
def test_a_jump_during_a_cooldown_neither_shortens_nor_stretches_it(make_world, jump):
    world = make_world()
    world.play(81)
    world.clock.unix += jump
    assert_waits(world, 5)
    assert [round(event.seconds) for event in world.events("clock_jumped")] == [jump]


@either_way
def test_a_jump_during_a_round_leaves_its_cooldown_and_its_length_alone(make_world, jump):
    world = make_world()

    def train(job):
        world.clock.sleep(20)
        world.clock.unix += jump
        return 81

    (summary,) = world.play(train)
    assert_waits(world, 5)
    assert summary.wall_seconds == pytest.approx(20)


@either_way
def test_a_timed_pause_keeps_its_length(make_world, jump):
    world = make_world()
    done(world, "pause", "--for", "1h")
    world.clock.unix += jump
    assert_waits(world, 3600)


@pytest.mark.parametrize("restart", [True, False])
@pytest.mark.parametrize("commands", [[], ["pause", "resume"]])
def test_a_jump_back_is_counted_once_whoever_meets_it_first(make_world, restart, commands):
    world = make_world()
    world.play(81)
    world.clock.unix -= YEAR
    for name in commands:
        done(world, name)
    assert_waits(world.start() if restart else world, 5)


def test_a_jump_forward_between_starts_is_taken_for_time_passing(make_world):
    world = make_world()
    world.play(81)
    world.clock.unix += YEAR
    assert isinstance(world.start().controller.step(), Train) and not world.events("clock_jumped")
