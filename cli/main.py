"""The entry point: gathers the commands, and turns each expected error into one message."""

import io
import os
import sqlite3
import sys

import typer

from ..ledger.errors import Refusal
from ..recipes.errors import RecipeError
from . import data, legacy, operate, read, recover, share, status, train, use
from .output import complain

app = typer.Typer(
    help="Elver keeps improving a model while its GPU is idle, and can prove what it did.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (train, operate, data, share, status, read, use, recover, legacy):
    app.add_typer(group.app)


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


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _require_text(sys.argv[1:])
        try:
            app(train.spread_file_lists(sys.argv[1:]), prog_name="elver")
        finally:
            _flush()
    except (Refusal, RecipeError) as error:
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
    sys.exit(1)


if __name__ == "__main__":
    main()
