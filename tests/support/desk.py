"""What an operator does to a scripted world: commands, edits to the config, and looks at its files."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

import pytest
import tomlkit

from elver.cli.main import main
from elver.trainer.files import disk
from elver.trainer.worker import messages as msg
from elver.trainer.worker.client import Worker


class Answer(NamedTuple):
    code: int
    out: str
    err: str


def command(world, name, *arguments):
    """`elver NAME RUN ARGUMENTS` in this process, with the world's clock and worker."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["elver", name, str(world.root), *map(str, arguments)]),
        mock.patch.object(sys, "stdin", io.StringIO()),
        mock.patch("elver.trainer.run.Clock", lambda: world.clock),
        mock.patch.object(Worker, "run", lambda self, *job: world.worker.run(*job)),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return Answer(ended.value.code, out.getvalue(), err.getvalue())


def done(world, *arguments):
    answer = command(world, *arguments)
    assert answer.code == 0, answer
    return answer.out


def asked(world, *arguments):
    return json.loads(done(world, *arguments, "--json"))


def refused(world, *arguments):
    """The one-line message of a command that must fail and log nothing."""
    head = world.run.history.log.head()
    answer = command(world, *arguments)
    assert answer.code == 1 and answer.err.count("\n") == 1, answer
    assert world.run.history.log.head() == head
    return answer.err


def edit_config(root, **settings):
    document = tomlkit.parse((root / "elver.toml").read_text())
    document.update(settings)
    (root / "elver.toml").write_text(tomlkit.dumps(document))


def read_json(path):
    return json.loads(path.read_text())


def step(world):
    """One step, once the cooldown is over."""
    world.wait_out_cooldown()
    return world.controller.step()


def outcomes(world):
    return [summary.outcome for summary in world.run.history.rounds()]


def round_folders(world):
    return sorted(int(path.name.removeprefix("round-")) for path in (world.root / "rounds").glob("round-*"))


def failure(reason="crashed"):
    return msg.Failure(reason=reason, detail=f"scripted {reason}")


class Crash(BaseException):
    """Stands for the death of the controller: nothing catches it."""


def crash_in_round(world, when="training"):
    """Leave a round open: while "training", or "before" or "after" the rename that installs it."""
    rename, model = disk.rename, world.model

    def dying_rename(source, target):
        if target != model or when == "after":
            rename(source, target)
        if target == model:
            raise Crash

    if when == "training":
        world.worker.script.append(Crash())
    with mock.patch.object(disk, "rename", dying_rename), pytest.raises(Crash):
        step(world)
