"""Real runs on either placement."""

import psutil

from elver.trainer.commands.reconfigure import reconfigure
from elver.trainer.config import check_settings, read_config, render
from elver.trainer.run import Run
from elver.trainer.worker import messages as msg
from elver.trainer.worker.client import Worker


class PreparingHere(Worker):
    """Reads data in the test's process, which has torch loaded already. Training jobs are the real ones."""

    def run(self, job, watch, on_progress=lambda progress: None):
        from elver.trainer.worker import jobs

        if isinstance(job, msg.Prepare):
            return jobs.outcome(lambda: jobs.prepare(job))
        return super().run(job, watch, on_progress)


def slurm_settings(shared):
    return {
        "placement": "slurm",
        "slurm_folder": str(shared),
        "slurm_poll_seconds": 1,
        "slurm_file_seconds": 5,
    }


def configure(root, **settings):
    path = root / "elver.toml"
    path.write_text(render(check_settings(read_config(path).settings | settings)))
    with Run(root) as run, PreparingHere(run.worker_lock) as worker:
        reconfigure(run, worker)


def job_processes(shared):
    """The job that works in the folder `shared`, and all below it, once it has started its worker."""
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        is_job = "elver.trainer.slurm.node" in words and any(word.startswith(str(shared)) for word in words)
        if is_job and (below := process.children(recursive=True)):
            return [process, *below]
    return []
