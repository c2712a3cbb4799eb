"""The worker process: takes tasks from its driver on standard input and answers on standard output."""

from __future__ import annotations

import faulthandler
import gc
import importlib
import os
import pickle
import queue
import threading
import time
import traceback
from typing import BinaryIO

from robodata.errors import RobodataError
from robodata.parallel import end_with_parent, parent_pipes, receive, send
from robodata.run.executors import portable

_REPORT_SECONDS = 0.1


def main() -> None:
    requests, answers = parent_pipes()
    faulthandler.enable()
    end_with_parent()
    tasks: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_listen, args=(requests, tasks), daemon=True).start()
    gc.disable()
    importlib.import_module("robodata.writers.lerobot")  # most of what any task needs, while the driver is planning
    gc.freeze()
    gc.enable()
    last = ("", 0.0)

    def observe(where: str, frames: float) -> None:
        nonlocal last
        if where != last[0] or time.monotonic() - last[1] > _REPORT_SECONDS:
            last = (where, time.monotonic())
            send(answers, ("progress", where, frames))

    while True:
        try:
            pickle.loads(tasks.get()).run(observe)
        except RobodataError as error:
            send(answers, ("error", error))
        except OSError as error:
            send(answers, ("error", portable(error)))
        except Exception as error:
            traceback.print_exc()
            send(answers, ("crash", f"{type(error).__name__}: {error}"))
        else:
            send(answers, ("done",))


def _listen(requests: BinaryIO, tasks: queue.Queue[bytes]) -> None:
    """Queue the driver's tasks. When the pipe closes, the driver has ended, and so does the worker."""
    try:
        while True:
            tasks.put(receive(requests))
    finally:
        os._exit(0)
