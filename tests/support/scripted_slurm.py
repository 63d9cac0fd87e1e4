"""Slurm's three commands and its node, scripted, for what a real cluster cannot be made to do on cue."""

from collections import deque
from dataclasses import replace

from elver.trainer.files import disk
from elver.trainer.slurm import exchange, scheduler, submit
from elver.trainer.slurm.scheduler import Listed, NoAnswer


class ScriptedSlurm:
    """A job waits `queue_seconds`, and the world's worker then does it, unless `ends_as` is set."""

    def __init__(self, world, monkeypatch):
        self.world, self.jobs, self.folders, self.orders = world, {}, {}, []
        self.questions, self.answers, self.queue_seconds, self.ends_as = 0, True, 5, None
        self.after_submitting = self.after_running = lambda folder: None
        self.objection = None
        self._timers, sleep = deque(), world.clock.sleep

        def sleep_and_act(seconds):
            sleep(seconds)
            for timer in [timer for timer in self._timers if timer[0] <= world.clock.elapsed()]:
                self._timers.remove(timer)
                timer[1]()

        world.worker.release = lambda: None
        monkeypatch.setattr(world.clock, "sleep", sleep_and_act)
        monkeypatch.setattr(scheduler, "jobs_named", self._jobs_named)
        monkeypatch.setattr(scheduler, "cancel", self._cancel)
        monkeypatch.setattr(scheduler, "objection", lambda policy: self.objection)
        monkeypatch.setattr(submit, "submit", self._submit)

    def after(self, seconds, act):
        self._timers.append((self.world.clock.elapsed() + seconds, act))

    def set(self, job, **facts):
        self.jobs[job] = replace(self.jobs[job], **facts)

    def _jobs_named(self, prefix):
        self.questions += 1
        if not self.answers:
            raise NoAnswer("Slurm does not answer (scripted)")
        return [job for job in self.jobs.values() if job.name.startswith(prefix)]

    def _cancel(self, job):
        if self.answers:
            self.set(job, state="CANCELLED")

    def _submit(self, policy, folder, fit):
        job = str(100 + len(self.folders))
        self.jobs[job], self.folders[job] = Listed(job, "PENDING", "Priority", "", None, folder.name), folder
        self.after(self.queue_seconds, lambda: self._run(job, folder))
        self.after_submitting(folder)
        return job

    def _run(self, job, folder):
        if job not in self.jobs or self.jobs[job].ended:
            return
        self.set(job, state=self.ends_as or "COMPLETED", node="node", queue_seconds=self.queue_seconds)
        started = exchange.Started(job_id=job, node="node", unix=self.world.clock.now())
        exchange.write(folder / exchange.STARTED_FILE, started)
        if self.ends_as:
            return
        self.orders.append(order := exchange.read(exchange.Order, folder / exchange.ORDER_FILE))
        assert all(exchange.has_arrived(path, sha256) for path, sha256 in order.needs.items())
        order.job.folder.mkdir()
        result = self.world.worker.run(order.job, lambda: None)
        files = {path.name: disk.sha256(path) for path in order.job.folder.iterdir()}
        exchange.write(folder / exchange.REPORT_FILE, exchange.Report(result=result, files=files))
        self.after_running(folder)
