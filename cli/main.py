"""The entry point: gathers the commands."""

import sys

import typer

from . import data, legacy, operate, read, recipe, recover, share, status, train, use
from .errors import run_and_exit

app = typer.Typer(
    help="Elver keeps improving a model while its GPU is idle, and can prove what it did.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (train, operate, data, share, status, read, use, recipe, recover, legacy):
    app.add_typer(group.app)


def main() -> None:
    run_and_exit(lambda: app(train.spread_file_lists(sys.argv[1:]), prog_name="elver"))


if __name__ == "__main__":
    main()
