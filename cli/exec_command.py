"""The body of `elver exec`. Whatever this module imports, the user's command waits for."""

import os
import signal
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NoReturn

from ..ledger.errors import Refusal
from ..trainer.foreground import claim, execute

# As in a shell.
CANNOT_EXECUTE, NOT_FOUND = 126, 127


def become(
    command: Sequence[str], run: Path | str | None, devices: Sequence[str], lease_dir: Path | str | None
) -> NoReturn:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C while waiting is no Python error
    # Checked first, so that a typing mistake ends nobody's round.
    places = [""] if "/" in command[0] else os.get_exec_path()
    found = [path for place in places if os.path.isfile(path := os.path.join(place, command[0]))]
    if not found:
        _fail(f"{command[0]}: command not found", NOT_FOUND)
    if not any(os.access(path, os.X_OK) for path in found):
        _fail(f"{command[0]}: cannot be executed", CANNOT_EXECUTE)
    try:
        with claim(run, devices=devices, lease_dir=lease_dir, on_wait=_notice) as held:
            try:
                execute(command, held)
            except OSError as error:
                _fail(f"{command[0]}: cannot be executed: {error.strerror}", CANNOT_EXECUTE)
    except Refusal as refusal:
        _fail(str(refusal), 1)
    except OSError as error:
        _fail(f"cannot ask for the device: {error}; `elver doctor` checks the lease folder", 1)


@cache
def _notice(path: Path) -> None:
    _tell(f"waiting for {path}")


def _tell(text: str) -> None:
    from .output import complain

    complain(text)


def _fail(text: str, status: int) -> NoReturn:
    _tell(text)
    sys.exit(status)
