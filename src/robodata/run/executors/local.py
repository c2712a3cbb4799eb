"""The local executor: a pool of worker subprocesses."""

from __future__ import annotations

import os
import queue
import tempfile
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robodata.machine import usable_cores
from robodata.options import Run
from robodata.parallel import receive, send, start_python
from robodata.run.executors import Task
from robodata.run.executors.crashes import BEFORE_EPISODES, WorkerCrash, exit_cause, next_try
from robodata.run.progress import Progress
from robodata.run.resources import worker_count

if TYPE_CHECKING:
    from robodata.writers import Sizing

_START_SECONDS = 0.3  # about what a worker takes to start; less work than this does not pay for another
_COPY_HERE_SECONDS = 2.0  # less copying than this is done sooner without workers
_POLL_SECONDS = 0.1  # Windows delivers Ctrl-C only between waits
_LOG_BYTES = 1 << 20

_Message = tuple[Any, ...]  # its kind (progress, done, error or crash), then its details


class _Worker:
    """One process, and a thread that passes its messages on."""

    def __init__(self, messages: queue.Queue[tuple[_Worker, _Message]]) -> None:
        self.task: Task | None = None
        self.where = BEFORE_EPISODES
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = start_python("robodata.run.executors.worker", "main", stderr=self._log)
        self._outbox: queue.Queue[bytes | None] = queue.Queue()
        threading.Thread(target=self._serve, args=(messages,), daemon=True).start()

    def give(self, task: Task) -> None:
        self.task, self.where = task, BEFORE_EPISODES
        self._outbox.put(task.pickled())

    def _serve(self, messages: queue.Queue[tuple[_Worker, _Message]]) -> None:
        assert self._process.stdin and self._process.stdout
        try:
            with self._process.stdin as requests, self._process.stdout as answers:
                while (task := self._outbox.get()) is not None:
                    send(requests, task)
                    while (message := receive(answers))[0] == "progress":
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


def _run_here(task: Task, progress: Progress) -> None:
    task.run(lambda _, frames: progress.update(task.number, frames))
    progress.finish(task.number, task.frames)


class LocalExecutor:
    """Starts workers as the work turns out to need them."""

    def __init__(self, run: Run, logs: Path) -> None:
        self._run, self._logs = run, logs
        self._workers: list[_Worker] = []
        self._most_workers = 0
        self._messages: queue.Queue[tuple[_Worker, _Message]] = queue.Queue()

    def __enter__(self) -> LocalExecutor:
        return self

    def warm_up(self) -> None:
        if usable_cores() > 1:  # the worker loads its libraries while the driver plans
            self._workers.append(_Worker(self._messages))

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._stop(self._workers)

    def most_workers(self, sizing: Sizing) -> int:
        self._most_workers = self._most_workers or worker_count(self._run, sizing)
        return self._most_workers

    def run(self, tasks: Sequence[Task], progress: Progress) -> int:
        if not tasks:
            return 0
        is_short = len(tasks) == 1 or sum(task.seconds for task in tasks) < _COPY_HERE_SECONDS
        if is_short and all(task.only_copies for task in tasks):
            for task in tasks:
                _run_here(task, progress)
            return 1
        try:
            return self._run_all(tasks, self.most_workers(tasks[0].sizing), progress)
        except BaseException:
            self.close()
            raise

    def _run_all(self, tasks: Sequence[Task], most_workers: int, progress: Progress) -> int:
        waiting, crashes = deque(tasks), defaultdict[int, list[WorkerCrash]](list)
        is_small = sum(task.seconds for task in tasks) < 2 * _START_SECONDS
        alone_until = time.monotonic() + (_START_SECONDS if is_small else 0)
        used, left = 0, len(tasks)
        while left:
            self._hand_out(waiting, min(left, most_workers if time.monotonic() >= alone_until else 1))
            used = max(used, len(self._workers))
            try:
                worker, (kind, *details) = self._messages.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            task = worker.task
            if task is None:
                if worker in self._workers:  # it died while idle
                    self._stop([worker])
            elif kind == "progress":
                worker.where = details[0]
                progress.update(task.number, details[1])
            elif kind == "done":
                progress.finish(task.number, task.frames)
                worker.task, left = None, left - 1
            elif kind == "error":
                raise details[0]
            else:
                crashes[task.number].append(self._crash(worker, task, details[0]))
                waiting.appendleft(next_try(task, crashes[task.number]))
        return used

    def _hand_out(self, waiting: deque[Task], workers: int) -> None:
        """Have at least this many workers, and give each idle one a task."""
        while len(self._workers) < workers:
            self._workers.append(_Worker(self._messages))
        for worker in self._workers:
            if worker.task is None and waiting:
                worker.give(waiting.popleft())

    def _crash(self, worker: _Worker, task: Task, cause: str) -> WorkerCrash:
        (output,) = self._stop([worker])
        return WorkerCrash.logged(worker.where, cause, task.number, output, self._logs)

    def _stop(self, workers: list[_Worker]) -> list[bytes]:
        """Kill these workers, and return what each printed."""
        for worker in workers:
            worker.task = None
            worker.kill()
        self._workers = [worker for worker in self._workers if worker not in workers]
        return [worker.reap() for worker in workers]
