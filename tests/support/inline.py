"""Runs a job's tasks in the test's own process, which saves starting an interpreter for each job."""

import contextlib
import os
import pickle
from unittest import mock


class InlineExecutor(contextlib.AbstractContextManager):
    def __exit__(self, *error):
        drop_real_time_priority()

    def close(self):
        pass

    def warm_up(self):
        pass

    def most_workers(self, sizing):
        return 4  # so that a job is divided as it would be for them

    def run(self, tasks, progress):
        for task in tasks:
            pickle.loads(task.pickled()).run(lambda where, frames: None)
            progress.finish(task.number, task.frames)
        return 1


def inline_workers():
    return mock.patch("robodata.run.driver.open_executor", lambda run, logs: InlineExecutor())


def drop_real_time_priority():
    """Under root, SVT-AV1 makes the thread that opens it real-time. Every later child would inherit that."""
    if hasattr(os, "sched_setscheduler") and os.sched_getscheduler(0) == os.SCHED_FIFO:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
