"""How a worker's crash is reported, on any executor."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robodata.errors import RobodataError, log
from robodata.run import disk
from robodata.run.executors import RETRIES, Task

BEFORE_EPISODES = "its first episode"


@dataclass(frozen=True)
class WorkerCrash:
    where: str  # the episode in hand
    cause: str
    log: Path

    @classmethod
    def logged(cls, where: str, cause: str, unit: int, output: bytes, logs: Path) -> WorkerCrash:
        """Keeps what the worker printed."""
        crash = cls(where, cause, logs / f"unit-{unit}-{disk.unique()}.log")
        with contextlib.suppress(OSError):  # a full disk must not hide the crash
            logs.mkdir(exist_ok=True)
            crash.log.write_bytes(output + f"\ndied on {where}: {cause}\n".encode(errors="backslashreplace"))
        return crash

    def report(self) -> None:
        log.info(
            f"a worker died on {self.where}: {self.cause}. Its unit is tried once more; "
            f"its log is {self.log} until the output is finished"
        )

    def report_skip(self, task: Task) -> None:
        outcome = "those frames are left to its unit" if task.works_ahead else "that episode is skipped"
        log.info(f"a worker died on {self.where} again, so {outcome}; its log is {self.log}")

    def error(self) -> RobodataError:
        return RobodataError(
            f"a worker died on {self.where}, at the second try of its unit: {self.cause}\n"
            f"  its log is {self.log}\n"
            "      if memory ran out, lower --workers; "
            "if the episode is at fault, pass --on-error skip or leave it out with --exclude"
        )


def next_try(task: Task, crashes: Sequence[WorkerCrash]) -> Task:
    """Report the last of a task's crashes so far, and return what to run next. Raises if the run must end.

    Where episodes may be skipped, each has its own retries. Otherwise the task as a whole has.
    """
    last = crashes[-1]
    without = task.skipping(last.where, last.cause)
    counted = [crash for crash in crashes if crash.where == last.where or not without]
    if len(counted) <= RETRIES:
        last.report()
        return task
    if without is None:
        raise last.error()
    last.report_skip(task)
    return without


def exit_cause(status: int) -> str:
    try:
        return f"it was ended by {signal.Signals(-status).name}"
    except ValueError:
        return f"it ended with status {status}"
