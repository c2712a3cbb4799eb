"""Runs a job's tasks in the test's own process, which saves starting an interpreter for each job."""

import contextlib
import pickle
from unittest import mock


class InlineExecutor(contextlib.AbstractContextManager):
    def __exit__(self, *error):
        pass

    def close(self):
        pass

    def run(self, tasks, progress):
        for task in tasks:
            pickle.loads(task.pickled()).run(lambda where, frames: None)
            progress.finish(task.number, task.frames)
        return 1


def inline_workers():
    return mock.patch("robodata.run.driver.open_executor", lambda run, logs: InlineExecutor())
