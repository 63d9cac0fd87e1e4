"""The entry point: gathers the commands, and turns each expected error into one message."""

import os
import sqlite3
import sys

import typer

from ..ledger.errors import Refusal
from ..recipes.errors import RecipeError
from . import operate, read, recover, share, train, use
from .output import complain

app = typer.Typer(
    help="Elver keeps improving a model while its GPU is idle, and can prove what it did.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (train, operate, share, read, use, recover):
    app.add_typer(group.app)


def main() -> None:
    try:
        app(train.spread_file_lists(sys.argv[1:]), prog_name="elver")
    except (Refusal, RecipeError) as error:
        complain(str(error))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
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
