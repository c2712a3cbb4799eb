"""Pauses automatic garbage collection while h5py reads a remote file.

h5py holds its global lock while it waits for the threads that download, and freeing an h5py object takes the same
lock. A collection that starts in one of those threads would therefore hang the process.
"""

from __future__ import annotations

import gc
import threading
import time
from typing import Any


class _Pause:
    """A context manager that several threads can be in at once. Collection resumes when the last one leaves."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._entered = 0
        self._was_enabled = self._is_collecting = False
        gc.callbacks.append(self._note_phase)

    def _note_phase(self, phase: str, info: dict[str, Any]) -> None:
        self._is_collecting = phase == "start"

    def __enter__(self) -> None:
        with self._lock:
            self._entered += 1
            if self._entered == 1:
                self._was_enabled = gc.isenabled()
                gc.disable()
        while self._is_collecting:  # another thread had begun already
            time.sleep(0.001)

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._entered -= 1
            if not self._entered and self._was_enabled:
                gc.enable()


GC_PAUSE = _Pause()
