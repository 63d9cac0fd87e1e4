"""The commands for sharing a machine."""

from pathlib import Path
from typing import Annotated

import typer

from .options import AsJson, RunFolder, open_run
from .output import print_json, print_table, say

app = typer.Typer()


@app.command("exec", context_settings={"allow_interspersed_args": False})
def execute(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", show_default=False)],
    run: Annotated[
        Path | None, typer.Option(metavar="RUN", description="Ask for this run's devices.")
    ] = None,
    device: Annotated[
        list[str] | None, typer.Option(description="Ask only for cpu, or a GPU's index or UUID.")
    ] = None,
    lease_dir: Annotated[
        Path | None, typer.Option(description="The lease folder, if not the run's or the default.")
    ] = None,
) -> None:
    """Take the devices back, run COMMAND once they are free, and keep rounds off them meanwhile."""
    from .exec_command import become

    become(command, run, device or (), lease_dir)


@app.command()
def doctor(
    folder: Annotated[Path | None, typer.Argument(metavar="[RUN]", description="Check this run too.")] = None,
    lease_dir: Annotated[
        Path | None, typer.Option(description="Without RUN: the lease folder to check.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check the driver, torch, leases, disk and config, and say why a run is not training."""
    from dataclasses import asdict

    from ..ledger.names import DEFAULT_LEASE_DIR
    from ..trainer.commands.doctor import examine_run, why_not_training
    from ..trainer.commands.machine_checks import examine_machine

    if folder and lease_dir:
        raise typer.BadParameter("a run's lease folder is the one in its config", param_hint="--lease-dir")
    if folder:
        with open_run(folder) as run:
            findings = examine_run(run)
    else:
        findings = examine_machine(Path(lease_dir or DEFAULT_LEASE_DIR).absolute())
    why = why_not_training(findings)
    if as_json:
        print_json(
            {"findings": [asdict(found) for found in findings], "why_not_training": why and asdict(why)}
        )
    else:
        print_table((found.verdict, found.topic, found.detail) for found in findings)
        say()
        if why:
            say(f"Why it is not training: {why.detail}" if folder else f"Problem: {why.detail}")
        else:
            say("Nothing stands in the way of training.")
        for found in findings:
            if found.advice:
                say(f"What to do ({found.topic}): {found.advice}")
    raise typer.Exit(any(found.verdict == "problem" for found in findings))


@app.command()
def service(folder: RunFolder) -> None:
    """Print a systemd user unit that keeps the run's controller alive."""
    from ..trainer.commands.service import service_unit

    with open_run(folder) as run:
        print(service_unit(run.root), end="")
