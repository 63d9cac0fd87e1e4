"""The commands that use the installed model."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from .options import AsJson, RunFolder, exit_quickly, open_run
from .output import figure, plain, print_json, print_table, say, short

app = typer.Typer()

File = Annotated[
    Path, typer.Argument(metavar="FILE", description="A data file, or - for standard input.", allow_dash=True)
]
OnGpu = Annotated[bool, typer.Option("--gpu", description="Use the run's GPU instead of the CPU.")]


def _source(file: Path) -> Path:
    return Path("/dev/stdin") if str(file) == "-" else file


@app.command()
def parse(folder: RunFolder, file: File, on_gpu: OnGpu = False) -> None:
    """Print FILE with predicted UPOS, XPOS, HEAD and DEPREL. Everything else is kept."""
    exit_quickly()
    with open_run(folder) as run:
        from ..trainer.commands.evaluate import chosen_device
        from ..trainer.commands.predict import parse

        sentences = parse(run, _source(file), chosen_device(run, on_gpu))
    if sys.stdout.isatty():
        sentences = (plain(sentence, keep="\t\n") for sentence in sentences)
    sys.stdout.buffer.writelines(sentence.encode() for sentence in sentences)
    sys.stdout.buffer.flush()


@app.command("eval")
def evaluate(folder: RunFolder, file: File, on_gpu: OnGpu = False, as_json: AsJson = False) -> None:
    """Score the installed model on FILE."""
    exit_quickly()
    with open_run(folder) as run:
        from ..trainer.commands.evaluate import evaluate

        result = evaluate(run, _source(file), on_gpu=on_gpu)
        places = run.state().recipe.metric.decimals
    if as_json:
        print_json(result)
    else:
        print_table(
            (key, figure(value, places) if isinstance(value, float) else value)
            for key, value in result.items()
        )


@app.command()
def export(
    folder: RunFolder,
    target: Annotated[
        Path, typer.Argument(metavar="FOLDER", description="A new folder.", show_default=False)
    ],
) -> None:
    """Write the installed model in a form that needs no Elver; for Hugging Face, for from_pretrained."""
    from ..trainer.commands.export import export

    say(f"Exported {short(export(folder, target))} to {target}.")
