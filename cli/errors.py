"""Turns each expected error into one message and exit status 1."""

import io
import os
import sqlite3
import sys
from collections.abc import Callable
from typing import NoReturn

from ..ledger.errors import Refusal
from .output import complain


def run_and_exit(command: Callable[[], int | None]) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _require_text(sys.argv[1:])
        try:
            sys.exit(command())
        finally:
            _flush()
    except Refusal as error:
        complain(str(error))
    except BrokenPipeError:
        pass  # the reader has seen enough, as with `| head`
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except sqlite3.Error as error:
        complain(
            f"the run's ledger.db cannot be used: {error}. "
            "Free some space if the disk is full; restore a backup if the file is damaged"
        )
    except Exception as error:
        from ..recipes.errors import RecipeError  # its package takes a while to load

        if not isinstance(error, RecipeError):
            raise
        complain(str(error))
    sys.exit(1)


def _require_text(arguments: list[str]) -> None:
    """Names and notes go into the config and the log, which hold UTF-8. These commands store none."""
    if arguments and arguments[0] not in ("exec", "parse", "eval"):
        for argument in arguments:
            try:
                argument.encode()
            except UnicodeEncodeError:
                raise Refusal(f"the argument {argument} is not UTF-8 text; rename or retype it") from None


def _flush() -> None:
    """Left to the interpreter's exit, a closed pipe or a full disk would print an exception."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
