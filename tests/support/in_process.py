"""The command's entry point inside the test's process, which saves loading torch for each call."""

import io
from contextlib import redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest

from elver.cli.main import main


class _Stream(io.TextIOWrapper):
    def __init__(self, terminal, errors):
        super().__init__(io.BytesIO(), encoding="utf-8", errors=errors, write_through=True)
        self._terminal = terminal

    def isatty(self):
        return self._terminal


def call(*arguments, status=0, terminal=False):
    out, err = _Stream(terminal, "strict"), _Stream(terminal, "backslashreplace")
    argv = ["elver", *map(str, arguments)]
    with (
        patch("sys.argv", argv),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as end,
    ):
        main()
    texts = (stream.buffer.getvalue().decode() for stream in (out, err))
    result = CompletedProcess(argv, end.value.code or 0, *texts)
    assert result.returncode == status, result.stderr
    return result


def refusal(*arguments):
    """The one line with which the command refuses."""
    result = call(*arguments, status=1)
    assert result.stdout == "" and result.stderr.startswith("elver: ") and result.stderr.count("\n") == 1
    return result.stderr
