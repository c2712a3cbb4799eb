"""Shows how far a run is: as one bar on a terminal, and as a timed line now and then in a batch job's log."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from robodata.errors import UsageError, count, log

if TYPE_CHECKING:
    from robodata.plan.units import Unit

_INTERVAL = "ROBODATA_LOG_SECONDS"
_DRAW_SECONDS = 0.1
_BAR = "{desc}{percentage:3.0f}% |{bar}| {n:,}/{total:,} frames [{elapsed}<{remaining}, {rate_noinv_fmt}]"


class Progress(contextlib.AbstractContextManager["Progress"]):
    """Counts frames over `units`, of which those in `done` were finished by an earlier run.

    A thread does the showing, so that a stall is seen as one.
    """

    def __init__(self, units: Sequence[Unit], done: set[int], label: str = "") -> None:
        self._label = f"{label}: " if label else ""
        self._units, self._total = len(units), sum(unit.frames for unit in units)
        self._units_done = len(done)
        self._before = self._frames = sum(unit.frames for unit in units if unit.number in done)
        self._partial: dict[int, int] = {}  # frames done, by task
        self._unit_of: Mapping[int, int] = {}
        self._ahead = Counter[int]()  # frames done by other tasks, by unit
        self._started, self._stop = time.monotonic(), threading.Event()
        self._bar: Any = None
        self._terminal = _on_terminal()
        interval = _DRAW_SECONDS if self._terminal else _interval()
        self._thread = threading.Thread(target=self._show, args=(interval,), daemon=True)
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        if self._bar is not None:
            log.removeFilter(self._above_bar)
            self._bar.close()

    def count_as_units(self, unit_of: Mapping[int, int]) -> None:
        """Count the frames of these tasks toward the units whose work they do ahead."""
        self._unit_of = unit_of

    def update(self, task: int, frames: float) -> None:
        if self._terminal and self._bar is None:  # no sooner, since an executor may print as it starts
            self._open_bar()
        own = max(0, int(frames) - self._ahead[task])
        gain, self._partial[task] = own - self._partial.get(task, 0), own
        self._frames += gain
        if task in self._unit_of:
            self._ahead[self._unit_of[task]] += gain

    def finish(self, task: int, frames: int) -> None:
        self.update(task, frames)
        self._units_done += task not in self._unit_of

    def _open_bar(self) -> None:
        from tqdm import tqdm

        # A terminal that reports no size, as some containers' do, would otherwise get an empty line.
        size: dict[str, Any] = {"dynamic_ncols": True} if _has_size() else {"ncols": 80, "nrows": 24}
        self._bar = tqdm(
            total=self._total,
            initial=self._before,
            desc=self._label,
            unit=" frames",
            bar_format=_BAR,
            smoothing=0,
            leave=False,
            **size,
        )
        log.addFilter(self._above_bar)

    def _above_bar(self, record: logging.LogRecord) -> bool:
        """A logging filter that hides the bar while the record is logged, whatever the handler."""
        with self._bar.external_write_mode(sys.stderr):
            log.callHandlers(record)
        return False

    def _show(self, interval: float) -> None:
        while not self._stop.wait(interval):
            if not self._terminal:
                batch_line(self._line())
            elif self._bar is not None:
                self._bar.n = self._frames
                self._bar.refresh()

    def _line(self) -> str:
        rate = (self._frames - self._before) / (time.monotonic() - self._started)
        left = f", about {timedelta(seconds=round((self._total - self._frames) / rate))} left" if rate > 0 else ""
        return (
            f"{self._label}{100 * self._frames // max(1, self._total)}%, {self._frames:,} of {self._total:,} frames, "
            f"{self._units_done:,} of {count(self._units, 'unit')}, {rate:,.0f} frames/s{left}"
        )


@contextlib.contextmanager
def stage(name: str) -> Iterator[None]:
    """Show the name of a step that has no measure of progress, once it has taken a few seconds."""
    terminal, stop, started = _on_terminal(), threading.Event(), time.monotonic()
    interval = _interval()

    def show() -> None:
        if not terminal:
            while not stop.wait(interval):
                batch_line(f"{name}, {timedelta(seconds=round(time.monotonic() - started))} so far")
        elif not stop.wait(3):
            _print(f"{name}...")

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def batch_line(text: str) -> None:
    """Print a line with the time, unless stderr is a terminal."""
    if not _on_terminal():
        _print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}")


def _print(line: str) -> None:
    if _wanted():
        with contextlib.suppress(OSError, ValueError):  # a log that cannot be written does not end the work
            sys.stderr.write(f"{line}\n")
            sys.stderr.flush()


def _wanted() -> bool:
    """Progress is hidden along with the notes, as by --quiet."""
    return sys.stderr is not None and log.isEnabledFor(logging.INFO)


def _on_terminal() -> bool:
    return _wanted() and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def _has_size() -> bool:
    try:
        return min(os.get_terminal_size(sys.stderr.fileno())) > 0
    except (OSError, ValueError):
        return False


def _interval() -> float:
    text = os.environ.get(_INTERVAL) or "30"
    with contextlib.suppress(ValueError):
        if float(text) > 0:
            return min(float(text), threading.TIMEOUT_MAX)
    raise UsageError(f"{_INTERVAL} must be a number of seconds above 0, not {text!r}")
