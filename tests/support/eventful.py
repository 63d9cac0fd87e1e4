"""One scripted run in which a little of everything has happened, for the tests that question a log."""

import time
from unittest import mock

from elver.trainer.commands.fit import fit
from elver.trainer.worker.client import Worker
from support.desk import done, edit_config, failure, step
from support.world import ScriptedClock, World, create_scripted_run

DAY = 86_400


def fit_to(world, score):
    world.worker.script.append(score)
    with mock.patch.object(Worker, "run", lambda self, *job: world.worker.run(*job)):
        return fit(world.run)


def keep_busy(world, minutes):
    world.wait_out_cooldown()
    world.probe.verdict = "busy"
    for _ in range(minutes):
        world.controller.step()
        world.clock.sleep(60)
    world.probe.verdict = "idle"


def eventful_world(root):
    """It begins ten days ago. Rounds 0 and 1 are from then, 2 to 4 are two days old, the rest an hour."""
    world = World(root, ScriptedClock(unix=time.time() - 10 * DAY))
    create_scripted_run(root, world.clock, scores=(80.0, 60.0), keep_rounds=3, floor=79.0, floor_rises=True)
    world.start()
    fit_to(world, (81.0, 60.0))
    world.play((82.0, 61.0), (70.0, 61.0))
    world.clock.sleep(8 * DAY)
    world.play((83.0, 60.5), (82.05, 61.0))
    keep_busy(world, 30)
    (root / "train.txt").write_text("one\ntwo\nthree")
    world.play((85.0, 62.0))
    world.clock.sleep(2 * DAY - 7200)
    world.play((86.0, 62.0))
    done(world, "rollback")
    done(world, "resume")
    world.play(failure())
    done(world, "resume")
    done(world, "pause", "--note", "=driver update")
    done(world, "resume")
    edit_config(root, fraction=0.2)
    done(world, "reconfigure")
    world.worker.script.append((87.0, 63.0))
    step(world)
    return world
