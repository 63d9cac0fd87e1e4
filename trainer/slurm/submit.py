"""Writes and submits a job's script, with submitit.

Its runner on the node is left out. That one ignores SIGTERM and requeues the job when it is signalled,
and it needs a pickle that is put in place only after sbatch has answered, so a crash would lose the job.
"""

import re
import shlex
from pathlib import Path

from submitit import SlurmExecutor
from submitit.core.utils import FailedJobError, FailedSubmissionError

from ...ledger.errors import Refusal
from ...ledger.policy import Policy
from .exchange import LOG_FILE
from .scheduler import NoAnswer, guarded
from .settings import sbatch_options

# Slurm may have taken the job all the same, or will take one later.
_PASSING = re.compile(
    r"^$|timed out|unable to contact|zero bytes|temporarily|try again|communication|connect|submit.?job"
    r"|unexpected message|message (send|receive)|standby mode",
    re.I,
)


class _Executor(SlurmExecutor):
    def _make_submission_command(self, submission_file_path: Path) -> list[str]:
        # On the command line, these overrule anything in the script.
        own = ("--no-requeue", f"--job-name={self.folder.name}", f"--chdir={self.folder}")
        return guarded("sbatch", *own, str(submission_file_path))

    def submit_module(self, module: str, *arguments: object) -> str:
        words = shlex.join(["-P", "-m", module, *map(str, arguments)])
        return self._submit_command(f"exec {self.python} {words}").job_id


def submit(policy: Policy, folder: Path, *, fit: bool) -> str:
    """The job is named after its folder. Raises `NoAnswer` unless Slurm has clearly taken or refused it."""
    try:
        executor = _Executor(folder, python=policy.slurm_python)
    except RuntimeError as error:
        raise Refusal(str(error)) from None
    executor.update_parameters(
        job_name=folder.name,
        time=None,
        wckey=None,
        signal_delay_s=0,
        use_srun=False,
        stderr_to_stdout=True,
        setup=["set -e", *policy.slurm_setup],
        additional_parameters={"output": folder / LOG_FILE, **sbatch_options(policy, fit=fit)},
    )
    try:
        return executor.submit_module(f"{__package__}.node", folder, policy.slurm_file_seconds)
    except FailedJobError as error:
        complaint = " ".join(str(error).split())[-500:]
        if _PASSING.search(complaint):
            raise NoAnswer(complaint or "sbatch did not answer") from None
        raise Refusal(
            f"Slurm refused the job ({complaint}); check the slurm_ settings with `elver doctor RUN`"
        ) from None
    except (FailedSubmissionError, OSError) as error:  # either can come after the job was taken
        raise NoAnswer(str(error)) from None
