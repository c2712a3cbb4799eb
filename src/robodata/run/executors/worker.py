"""The worker process: takes tasks from its driver on standard input and answers on standard output."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib
import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from typing import Any, BinaryIO

from robodata.errors import RobodataError
from robodata.run.work import portable, run_task

_REPORT_SECONDS = 0.1


def main() -> None:
    orders, channel = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # on Windows, a pending read of stdin blocks the loading of libraries
    os.dup2(2, 1)  # whatever a library prints goes to the log
    faulthandler.enable()
    _end_with_driver()
    tasks: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=_listen, args=(orders, tasks), daemon=True).start()
    gc.disable()
    importlib.import_module("robodata.writers.lerobot")  # most of what any task needs, while the driver is planning
    gc.freeze()
    gc.enable()
    last = ("", 0.0)

    def send(*message: Any) -> None:
        channel.write(pickle.dumps(message))
        channel.flush()

    def observe(where: str, frames: float) -> None:
        nonlocal last
        if where != last[0] or time.monotonic() - last[1] > _REPORT_SECONDS:
            last = (where, time.monotonic())
            send("progress", where, frames)

    while True:
        try:
            run_task(pickle.loads(tasks.get()), observe)
        except RobodataError as error:
            send("error", error)
        except OSError as error:
            send("error", portable(error))
        except Exception as error:
            traceback.print_exc()
            send("crash", f"{type(error).__name__}: {error}")
        else:
            send("done")


def _end_with_driver() -> None:
    """Have Linux end this process with its parent, even in a library call that lets no other thread run."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, AttributeError, OSError):
            import ctypes

            set_parent_death_signal = 1
            ctypes.CDLL(None).prctl(set_parent_death_signal, ctypes.c_ulong(signal.SIGKILL))


def _listen(orders: BinaryIO, tasks: queue.Queue[bytes]) -> None:
    """The pipe closes when the driver ends, however it ends, and the worker ends with it."""
    try:
        while True:
            tasks.put(pickle.load(orders))
    finally:
        os._exit(0)
