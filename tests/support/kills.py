"""Real processes that run the controller and its commands, and die of SIGKILL.

They are forked, so that a kill costs milliseconds. No log may be open in the parent at that moment.
"""

import gc
import os
import signal
import time
import traceback
from contextlib import contextmanager
from itertools import count

from elver.ledger.log import Log
from elver.trainer.commands.verify import verify
from elver.trainer.data import database
from elver.trainer.files import disk
from support.faulty_disk import PRIMITIVES
from support.simulation import Simulation


def _fork(work):
    pid = os.fork()
    if pid:
        return pid
    try:
        gc.disable()  # a collection would copy the parent's whole heap
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _was_killed(pid):
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL), f"the process failed by itself, with status {status}"
    return status != 0


def _at_every_durable_operation(point):
    def around(operation):
        def wrapped(*arguments):
            point()
            result = operation(*arguments)
            point()
            return result

        return wrapped

    def before_commit(writing):
        @contextmanager
        def committing(connection):
            with writing(connection):
                yield
                point()

        return committing

    for name in PRIMITIVES:
        setattr(disk, name, around(getattr(disk, name)))
    # The head is written straight after the commit, so these are the three moments around the two.
    Log.writing, os.pwrite = before_commit(Log.writing), around(os.pwrite)
    database.writing = before_commit(database.writing)


def kill_at(root, action, number):
    """Kill `action` at point `number`; each durable operation has one before and one after it.

    Returns False if the action finished first.
    """
    points = count()

    def point():
        if next(points) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    def work():
        _at_every_durable_operation(point)
        action(Simulation(root))

    return _was_killed(_fork(work))


def kill_after(root, action, seconds):
    """Kill `action`, which must never finish, from outside."""
    ready, begun = os.pipe()

    def work():
        simulation = Simulation(root)
        os.write(begun, b".")
        action(simulation)

    pid = _fork(work)
    try:
        os.close(begun)
        os.read(ready, 1)
        time.sleep(seconds)
    finally:
        os.close(ready)
        os.kill(pid, signal.SIGKILL)
    assert _was_killed(pid)


def check_recovery(root):
    """The run goes on by itself from a kill. Returns the phase that the kill left it in."""
    with Simulation(root) as simulation:
        oracle = simulation.oracle
        phase = oracle.phase
        oracle.check_files()
        assert verify(simulation.run).problems == []
        simulation.make_progress()
        assert verify(simulation.run).problems == []
        assert not list(root.glob("*/.trash")), "pruning left its trash behind"
    return phase
