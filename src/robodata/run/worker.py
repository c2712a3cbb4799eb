"""The worker process: takes tasks from its driver on standard input and answers on standard output."""

from __future__ import annotations

import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from typing import Any

from robodata.errors import RobodataError
from robodata.run.work import Task, run_task

_REPORT_SECONDS = 0.1


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver decides what Ctrl-C means
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints goes to the log
    tasks: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_listen, args=(tasks,), daemon=True).start()
    last = ("", 0.0)

    def send(*message: Any) -> None:
        pickle.dump(message, channel)
        channel.flush()

    def observe(where: str, frames: float) -> None:
        nonlocal last
        if where != last[0] or time.monotonic() - last[1] > _REPORT_SECONDS:
            last = (where, time.monotonic())
            send("progress", where, frames)

    while True:
        try:
            task: Task = pickle.loads(tasks.get())
            run_task(task, observe)
        except (RobodataError, OSError) as error:
            send("error", error)
        except Exception as error:
            traceback.print_exc()
            send("crash", f"{type(error).__name__}: {error}")
        else:
            send("done")


def _listen(tasks: queue.Queue[bytes]) -> None:
    """The pipe closes when the driver ends, however it ends, and the worker ends with it."""
    try:
        while True:
            tasks.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)
