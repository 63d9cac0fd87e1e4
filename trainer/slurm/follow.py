"""Follows an attempt's job until it is provably gone, and brings back what it left.

It starts from the log and the job's name alone, so it is the same after a submission and after a crash.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...ledger import events as ev
from ...projections.retention import attempt_folder
from ..files import disk
from ..placement import OnProgress, Trainable
from ..run import Run
from ..worker import messages as msg
from ..worker.client import Interrupted, Watch
from . import exchange, scheduler
from .exchange import Report, Started, Withdrawal
from .scheduler import Listed, NoAnswer
from .shared import fetch

WATCH_SECONDS = 0.25
LOOK_SECONDS = 1
# How long an operator is kept waiting for the working state of a job that has gone.
HURRIED_FILE_SECONDS = 3
# How long a controller that was told to exit waits for its job to go.
EXIT_SECONDS = 60


@dataclass(frozen=True)
class Ended:
    """What is known of a job that is gone. Slurm forgets it after some minutes."""

    id: str | None
    listed: Listed | None
    report: Report | None
    missing: tuple[str, ...]
    withdrawal: Withdrawal | None


class Follower:
    def __init__(self, run: Run, folder: Path, on_progress: OnProgress) -> None:
        self._run, self._folder, self._on_progress = run, folder, on_progress
        state = run.state()
        reservation = state.open_attempt.reservation
        assert isinstance(reservation, Trainable)
        self._policy, self._target = state.policy, run.root / attempt_folder(reservation)
        self._listed: Listed | None = None
        self._started: Started | None = None
        self._report: Report | None = None
        self._withdrawal = exchange.read(Withdrawal, folder / exchange.WITHDRAWN_FILE)
        self._fetched: set[str] = set()
        self._gone_at: float | None = None
        self._exit_at = float("inf")
        self._interval = LOOK_SECONDS if self._withdrawal else self._policy.slurm_poll_seconds
        self._ask_at, self._look_at = self._now() + self._interval, self._now()

    @property
    def is_gone(self) -> bool:
        return self._gone_at is not None

    def _now(self) -> float:
        return self._run.clock.elapsed()

    def follow(self, watch: Watch) -> Ended:
        """Waits out Slurm's silence. Only a stop makes it raise `NoAnswer`, with the attempt left open."""
        while True:
            self.heed(watch)
            if self._now() >= self._ask_at:
                try:
                    self.ask()
                except NoAnswer as silence:
                    if self._exit_at < float("inf"):
                        raise
                    self._observe("unknown", str(silence))
            if self._now() >= self._look_at:
                self._look()
                if ended := self._ended():
                    return ended
            if self._now() > self._exit_at:
                raise NoAnswer("Slurm has not yet ended the cancelled job")
            self._run.clock.sleep(WATCH_SECONDS)

    def ask(self) -> None:
        attempt = self._run.state().open_attempt
        gone_at, self._gone_at = self._gone_at, None
        try:
            jobs = [job for job in scheduler.jobs_named(self._folder.name) if job.name == self._folder.name]
        finally:
            self._ask_at = self._now() + self._interval
            self._interval = min(self._interval * 2, self._policy.slurm_poll_seconds)
        self._observe("clear", "Slurm answers again")
        alive = [job for job in jobs if not job.ended]
        if listed := next((job for job in jobs if attempt.job_id in (None, job.id)), None):
            self._listed = listed
            self._record(listed.id, listed.node, listed.queue_seconds)
            # A suspended job keeps its GPU's memory, and a site may requeue even what asks not to be.
            if listed.state == "SUSPENDED" or (listed.state == "PENDING" and attempt.job_started):
                self._withdraw(
                    "scheduler", f"Slurm suspended or requeued job {listed.id}, so it was cancelled"
                )
            # Where several partitions are named, the reason is that of one of them.
            if listed.over_a_limit and "," not in (self._policy.slurm_partition or ""):
                advice = "ask for less with slurm_minutes or the other slurm_ settings"
                self._withdraw(None, f"job {listed.id} could never start ({listed.reason}); {advice}")
        if not alive:
            self._gone_at = self._now() if gone_at is None else gone_at
            self._look_at = self._now()
        elif self._withdrawal:
            for job in alive:
                if job.state != "COMPLETING":
                    scheduler.cancel(job.id)

    def _ask_soon(self) -> None:
        """News is expected, so ask at once, and then ever more slowly."""
        self._ask_at, self._interval = self._now(), LOOK_SECONDS

    def heed(self, watch: Watch) -> None:
        try:
            watch()
        except Interrupted as stop:
            if stop.reason in ("signal", "stop"):
                self._exit_at = min(self._exit_at, self._now() + EXIT_SECONDS)
            self._withdraw(stop.reason, stop.detail)

    def _withdraw(self, reason: ev.PreemptionReason | None, detail: str) -> None:
        if not self._withdrawal:
            self._withdrawal = Withdrawal(reason=reason, detail=detail)
            with suppress(OSError):
                exchange.write(self._folder / exchange.WITHDRAWN_FILE, self._withdrawal)
            self._ask_soon()

    def _look(self) -> None:
        folder, self._look_at = self._folder, self._now() + LOOK_SECONDS
        if not self._started and (started := exchange.read(Started, folder / exchange.STARTED_FILE)):
            self._started = started
            if not self._run.state().open_attempt.job_started:
                self._ask_at = self._now()  # Slurm knows best how long it waited
        if not self._report and (report := exchange.read(Report, folder / exchange.REPORT_FILE)):
            self._report = report
            self._ask_soon()
        if self._run.state().open_attempt.round is None:
            progress = exchange.read(msg.Progress, folder / exchange.PROGRESS_FILE)
            self._on_progress(progress or msg.Progress(stage="loading" if self._started else "waiting"))

    def _record(self, job_id: str, node: str, queue_seconds: float | None) -> None:
        attempt = self._run.state().open_attempt
        if not attempt.job_id:
            self._run.append(ev.JobSubmitted(job_id=job_id))
        if queue_seconds is not None and not attempt.job_started:
            self._run.append(ev.JobStarted(queue_seconds=queue_seconds, node=node))

    def _observe(self, condition: ev.Condition, detail: str) -> None:
        last = self._run.state().observation
        if (last is not None and last.condition == "unknown") != (condition == "unknown"):
            self._run.append(ev.Observed(condition=condition, cause=NoAnswer.cause, detail=detail))

    def _ended(self) -> Ended | None:
        if self._gone_at is None:
            return None
        if started := self._started:
            waited = max(0, started.unix - self._run.state().open_attempt.at)
            self._record(started.job_id, started.node, waited)
        files = self._report.files if self._report else {}
        for name in files.keys() - self._fetched:
            if fetch(self._folder, name, files[name], self._target):
                self._fetched.add(name)
        missing = tuple(sorted(files.keys() - self._fetched))
        if (missing or not self._report) and self._now() - self._gone_at < self._patience():
            return None
        with suppress(OSError):
            disk.copy(self._folder / exchange.LOG_FILE, self._target / exchange.LOG_FILE)
        listed = self._listed if self._listed and self._listed.ended else None
        return Ended(self._run.state().open_attempt.job_id, listed, self._report, missing, self._withdrawal)

    def _patience(self) -> float:
        """How long to wait for late files, or for a job whose submission may still be under way."""
        listed = self._listed
        if listed and listed.ended and (not listed.node or listed.state in ("NODE_FAIL", "BOOT_FAIL")):
            return 0
        late = self._policy.slurm_file_seconds
        return min(late, HURRIED_FILE_SECONDS) if self._withdrawal else late
