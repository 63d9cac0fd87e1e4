"""The real fork server, which also tallies training in the run folder.

Each job adds a line to the file `tally`: a `.` for every step taken, and an `S` for every state saved.
"""

import os

from elver.trainer.worker import server, torch_jobs, train

train_job, take_steps, save_working = torch_jobs.train_job, train.train, train.save_working


def tallied_job(job, report):
    tally = os.open(job.folder.parents[1] / "tally", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(tally, b"\n")

    def counted(steps):
        for step in steps:
            os.write(tally, b".")
            yield step

    def save(*arguments):
        save_working(*arguments)
        os.write(tally, b"S")

    def take_counted_steps(spec, state, steps, *rest, **options):
        return take_steps(spec, state, counted(steps), *rest, **options)

    train.train, train.save_working = take_counted_steps, save
    return train_job(job, report)


torch_jobs.train_job = tallied_job
server.serve()
