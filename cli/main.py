"""The entry point: gathers the commands."""

import sys

import typer

from . import (
    audit,
    create,
    data,
    model,
    mova_eel,
    operate,
    priority,
    recover,
    share,
    status,
    storage,
    train,
    weights,
)
from .errors import run_and_exit

app = typer.Typer(
    description="Elver keeps improving a model while its GPU is idle, and can prove what it did.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in (create, train, operate, share, model, status, audit, recover, weights, storage, mova_eel):
    app.add_typer(group.app)
app.add_typer(data.app, name="data")
app.add_typer(priority.app, name="priority")


def main() -> None:
    run_and_exit(lambda: app(create.spread_file_lists(sys.argv[1:]), prog_name="elver"))


if __name__ == "__main__":
    main()
