"""The local executor: a pool of worker subprocesses, each served by one thread of the driver."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from robodata.errors import RobodataError
from robodata.run.progress import ProgressBar
from robodata.run.work import Task

# A fresh interpreter rather than multiprocessing, which would import the caller's main module again.
_START = "import sys; sys.path[:] = sys.argv[1:]; from robodata.run.worker import main; main()"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class _Worker:
    def __init__(self, log: Path) -> None:
        self._log = log
        with log.open("ab") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env={**_ONE_THREAD, **os.environ},
            )

    def run(self, task: Task, bar: ProgressBar) -> None:
        assert self._process.stdin and self._process.stdout
        where = "its first episode"
        try:
            pickle.dump(pickle.dumps(task), self._process.stdin)
            self._process.stdin.flush()
            while (message := pickle.load(self._process.stdout))[0] == "progress":
                where = message[1]
                bar.update(task.unit.number, message[2])
        except (EOFError, OSError, pickle.UnpicklingError):
            message = ("crash", f"it ended with status {self._process.wait()}")
        if message[0] == "error":
            raise message[1]
        if message[0] == "crash":
            raise RobodataError(f"a worker failed on {where}: {message[1]}\nIts log is {self._log}")
        bar.update(task.unit.number, task.unit.frames)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        for pipe in (self._process.stdin, self._process.stdout):
            with contextlib.suppress(OSError):
                assert pipe
                pipe.close()


def run_locally(tasks: Sequence[Task], workers: int, logs: Path, bar: ProgressBar) -> None:
    """Do all tasks, the longest first so that the workers finish together. The first failure stops the rest."""
    waiting = deque(sorted(tasks, key=lambda task: -task.unit.seconds))
    outcomes: queue.Queue[BaseException | None] = queue.Queue()

    def serve(worker: _Worker) -> None:
        try:
            while True:
                try:
                    task = waiting.popleft()
                except IndexError:
                    break
                worker.run(task, bar)
            outcomes.put(None)
        except BaseException as error:
            outcomes.put(error)
        finally:
            worker.close()

    logs.mkdir(parents=True, exist_ok=True)
    pool: list[_Worker] = []
    try:
        for number in range(min(workers, len(tasks))):
            pool.append(_Worker(logs / f"worker-{number}.log"))
            threading.Thread(target=serve, args=(pool[-1],), daemon=True).start()
        for _ in pool:
            if error := outcomes.get():
                raise error
    finally:
        for worker in pool:
            worker.stop()
