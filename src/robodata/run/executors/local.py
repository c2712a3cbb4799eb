"""The local executor: a pool of worker subprocesses."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from robodata.run.executors.crashes import BEFORE_EPISODES, WorkerCrash, exit_cause
from robodata.run.progress import Progress
from robodata.run.work import RETRIES, Task

# A fresh interpreter rather than multiprocessing, which would import the caller's main module again.
# The driver decides what Ctrl-C means.
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    "from robodata.run.executors.worker import main; main()"
)
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_START_SECONDS = 0.3  # about what a worker takes to start; less work than this does not pay for another
_POLL_SECONDS = 0.1  # Windows delivers Ctrl-C only between waits
_LOG_BYTES = 1 << 20


class _Worker:
    """One process, and a thread that passes its messages on."""

    def __init__(self, messages: queue.Queue[tuple[_Worker, tuple[Any, ...]]]) -> None:
        self.task: Task | None = None
        self.where = BEFORE_EPISODES
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**ONE_THREAD, **os.environ},
        )
        self._outbox: queue.Queue[bytes | None] = queue.Queue()
        threading.Thread(target=self._serve, args=(messages,), daemon=True).start()

    def give(self, task: Task) -> None:
        self.task, self.where = task, BEFORE_EPISODES
        self._outbox.put(task.pickled())

    def _serve(self, messages: queue.Queue[tuple[_Worker, tuple[Any, ...]]]) -> None:
        assert self._process.stdin and self._process.stdout
        try:
            with self._process.stdin as ask, self._process.stdout as answers:
                while (task := self._outbox.get()) is not None:
                    pickle.dump(task, ask)
                    ask.flush()
                    while (message := pickle.load(answers))[0] == "progress":
                        messages.put((self, message))
                    messages.put((self, message))
        except Exception:  # a broken pipe, or a message cut short
            messages.put((self, ("crash", exit_cause(self._process.wait()))))

    def kill(self) -> None:
        self._process.kill()
        self._outbox.put(None)

    def reap(self) -> bytes:
        """Wait for the killed process. Returns the end of what it printed."""
        self._process.wait()
        with self._log as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
            return log.read()


class Pool(contextlib.AbstractContextManager["Pool"]):
    """Workers, started as the work turns out to need them. None is left when the `with` block ends."""

    def __init__(self) -> None:
        self._workers: list[_Worker] = []
        self._messages: queue.Queue[tuple[_Worker, tuple[Any, ...]]] = queue.Queue()

    def __exit__(self, *_: object) -> None:
        self._stop(self._workers)

    def start_one(self) -> None:
        """Called before planning, this lets the first worker load its libraries meanwhile."""
        self._workers.append(_Worker(self._messages))

    def run(self, tasks: Sequence[Task], most_workers: int, logs: Path, progress: Progress) -> int:
        """Do all tasks, in their order. The first failure stops the rest. Returns the number of workers used."""
        waiting, crashes = deque(tasks), Counter[int]()
        small = sum(task.unit.seconds for task in tasks) < 2 * _START_SECONDS
        alone_until = time.monotonic() + (_START_SECONDS if small else 0)
        used, left = 0, len(tasks)
        try:
            while left:
                wanted = min(left, most_workers if time.monotonic() >= alone_until else 1)
                while len(self._workers) < wanted:
                    self.start_one()
                used = max(used, len(self._workers))
                for worker in self._workers:
                    if worker.task is None and waiting:
                        worker.give(waiting.popleft())
                try:
                    worker, (kind, *details) = self._messages.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    continue
                if (task := worker.task) is None:
                    continue
                if kind == "progress":
                    worker.where = details[0]
                    progress.update(task.unit.number, details[1])
                elif kind == "done":
                    progress.finish(task.unit)
                    worker.task, left = None, left - 1
                elif kind == "error":
                    raise details[0]
                else:
                    crash = WorkerCrash.logged(
                        worker.where, details[0], task.unit.number, self._stop([worker])[0], logs
                    )
                    crashes[task.unit.number] += 1
                    if crashes[task.unit.number] > RETRIES:
                        raise crash.error()
                    crash.report()
                    waiting.appendleft(task)
        finally:
            self._stop(self._workers)
        return used

    def _stop(self, workers: list[_Worker]) -> list[bytes]:
        for worker in workers:
            worker.task = None
            worker.kill()
        self._workers = [worker for worker in self._workers if worker not in workers]
        return [worker.reap() for worker in workers]
