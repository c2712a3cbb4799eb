"""Runs a job's work units in the test's own process, which saves starting an interpreter for each job."""

import pickle
from unittest import mock


def _run(self, tasks, most_workers, logs, progress):
    from robodata.run.work import run_task

    for task in tasks:
        run_task(pickle.loads(task.pickled()), lambda where, frames: None)
        progress.finish(task.unit)
    return 1


def inline_workers():
    return mock.patch.multiple("robodata.run.executors.local.Pool", start_one=lambda self: None, run=_run)
