"""One progress bar for the whole run."""

from __future__ import annotations

import sys
import threading


class ProgressBar:
    """Counts frames over all units. It draws only on a terminal."""

    def __init__(self, frames: int) -> None:
        self._done: dict[int, int] = {}
        self._lock = threading.Lock()
        self._bar = None
        if sys.stderr is not None and sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(total=frames, unit=" frames", smoothing=0.05, leave=False, dynamic_ncols=True)

    def update(self, unit: int, frames: float) -> None:
        with self._lock:
            if self._bar is not None:
                self._bar.update(int(frames) - self._done.get(unit, 0))
            self._done[unit] = int(frames)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
