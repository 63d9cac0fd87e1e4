"""Places attempts on Slurm, whose allocation stands in for the idle probe and the lease.

An attempt is submitted at most once, by the process that reserved it. Whoever comes later only looks.
"""

from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from ...ledger import events as ev
from ...ledger.errors import Refusal
from ...ledger.values import Reading
from ...projections.retention import STATE_FILE, attempt_folder
from ...projections.state import State
from ..files import disk, inputs
from ..files.storage import Storage, measure
from ..placement import OnProgress, Perform, Rejoin, Trainable
from ..run import Run
from ..worker import messages as msg
from ..worker.client import Interrupted, Watch, Worker
from . import exchange, scheduler
from .endings import meaning
from .follow import Follower
from .scheduler import NoAnswer
from .shared import SharedFolder

# An answer older than this no longer shows that Slurm is there.
FRESH_SECONDS = 5


def require_submitit() -> None:
    if not find_spec("submitit"):
        raise Refusal('placement "slurm" needs submitit; install Elver with its `slurm` extra')


class SlurmPlacement:
    def __init__(self, run: Run, worker: Worker) -> None:
        self._run, self._worker, self._hashes = run, worker, inputs.Hashes()
        self._last: tuple[Reading, float] | None = None
        self._has_evidence = self._was_turned_away = False

    def _shared(self, state: State) -> SharedFolder:
        return SharedFolder(self._run, state, self._hashes)

    def read(self, state: State) -> Reading:
        clock, policy = self._run.clock, state.policy
        if not self._last or clock.elapsed() >= self._last[1] or self._last[0].device != policy.device:
            reading = self._read(state)
            lasts = FRESH_SECONDS if reading.verdict == "idle" else policy.slurm_poll_seconds
            self._last = reading, clock.elapsed() + min(lasts, policy.slurm_poll_seconds)
        return self._last[0]

    def _read(self, state: State) -> Reading:
        require_submitit()
        shared, unknown = self._shared(state), Reading(device=self.fit_device(state), verdict="unknown")
        try:
            shared.make()
            strays = [job for job in scheduler.jobs_named(f"{shared.name}-") if not job.ended]
        except NoAnswer as silence:
            return unknown.but(cause=NoAnswer.cause, detail=str(silence))
        except OSError as error:
            return unknown.but(cause="slurm_folder", detail=f"cannot write in slurm_folder: {error}")
        # Slurm can take a submission long after its sender has died and its round was closed.
        for job in strays:
            scheduler.cancel(job.id)
            return unknown.but(
                verdict="busy", cause="job", detail=f"job {job.id} of an earlier round is ending"
            )
        # A limit on submissions can last for weeks, and each try would spend a round.
        if self._was_turned_away and (objection := scheduler.objection(state.policy)):
            return unknown.but(verdict="busy", cause="job", detail=f"Slurm takes no job now ({objection})")
        self._was_turned_away = False
        return unknown.but(verdict="idle", detail="Slurm answers, and has no job of this run")

    def withdraw(self) -> None:
        self._worker.release()  # it only read the data, and a login node is shared

    def storage(self, state: State) -> Storage:
        local, folder = measure(self._run.root, self._run.model_path(state)), self._shared(state).root.parent
        folder = folder if folder.is_dir() else folder.parent  # it is made only for the first job
        shared = {folder: disk.free_bytes(folder)} if folder.is_dir() else {}
        return replace(local, free_bytes=local.free_bytes | shared)

    def fit_device(self, state: State) -> str:
        return state.policy.devices[0]

    @contextmanager
    def hosting(self, state: State, reservation: Trainable) -> Generator[Perform]:
        fit = isinstance(reservation, ev.FitReserved)
        if fit and (reading := self.read(state)).verdict != "idle":
            raise Refusal(f"{reading.detail}; nothing was submitted")
        self._last = None
        self.withdraw()
        folder = self._shared(state).job_folder(reservation)

        def perform(job: msg.Train, watch: Watch, on_progress: OnProgress) -> msg.Result:
            from .submit import submit  # submitit is an extra

            job_id = doubt = None
            try:
                self._shared(state).send(job, folder, watch)
                job_id = submit(state.policy, folder, fit=fit)
            except NoAnswer as error:
                doubt = error
            except Refusal as refusal:
                return msg.Failure(reason="bad_input", detail=str(refusal))
            if result := self._finish(Follower(self._run, folder, on_progress), reservation, watch, job_id):
                return result
            self._was_turned_away = True
            raise Interrupted("scheduler", f"Slurm did not take the job: {doubt}")

        yield perform
        self._clear(folder)

    @contextmanager
    def rejoining(self, state: State, watch: Watch) -> Generator[Rejoin | None]:
        reservation = state.open_attempt.reservation
        assert isinstance(reservation, Trainable)
        folder = self._shared(state).job_folder(reservation)
        follower = Follower(self._run, folder, lambda progress: None)
        try:
            follower.ask()
        except NoAnswer:
            follower.heed(watch)  # a withdrawal reaches the job without Slurm
            raise
        # A job's folder is made before the job is submitted.
        possible = self._run.state().open_attempt.job_id or exchange.is_there(folder)
        yield (lambda watch: self._finish(follower, reservation, watch)) if possible else None
        self._clear(folder)

    def _finish(
        self, follower: Follower, reservation: Trainable, watch: Watch, new_id: str | None = None
    ) -> msg.Result | None:
        try:
            if new_id:
                self._run.append(ev.JobSubmitted(job_id=new_id))
            ended = follower.follow(watch)
        except OSError as error:
            if follower.is_gone:
                self._has_evidence = True
                raise
            # As an OSError, it would end the attempt under a live job.
            raise NoAnswer(f"the job cannot be followed: {error}") from None
        result = meaning(ended, self._run.root / attempt_folder(reservation) / exchange.LOG_FILE)
        self._has_evidence = isinstance(result, msg.Failure)
        if isinstance(result, Interrupted):
            raise result
        return result

    def _clear(self, folder: Path) -> None:
        """Not reached after an error, since the attempt is then still open and needs the folder."""
        if self._has_evidence:  # it may hold the only copy of a result, so it stays until the next `send`
            self._has_evidence = False
            return
        state = self._run.state()
        wanted = {state.installed.sha256: self._run.model_path(state).name}
        if working := state.learning.working:
            wanted[working.sha256] = STATE_FILE
        self._shared(state).clear(folder, wanted)
