"""The `--src-option` keys of every format whose streams have their own times."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, cast, get_args

from robodata.errors import UsageError, unknown
from robodata.options import MAX_FPS, MIN_FPS, flag

Method = Literal["hold", "nearest", "linear"]

NS = 1_000_000_000
_MAX_SECONDS = 4e9  # of a latency or an age: enough to undo a clock that started in 1970, and within int64


@dataclass(frozen=True)
class SyncOptions:
    """A reader's `Options` inherits these. `sync`, `latency` and `max_age` take VALUE, or NAME:VALUE for one stream."""

    fps: float | None = flag("Frame rate of the grid, for commands that have no --fps.", "FPS", None)
    sync: tuple[str, ...] = flag(
        "How a frame gets its value: hold (the default), nearest or linear.", "[NAME:]METHOD", ()
    )
    latency: tuple[str, ...] = flag("The times of this stream are late by this much.", "NAME:SECONDS", ())
    max_age: tuple[str, ...] = flag("A sample that is older than this counts as a gap.", "[NAME:]SECONDS", ())
    on_change: tuple[str, ...] = flag("This stream is sent only when its value changes.", "NAME", ())
    gap: Literal["error", "split", "hold"] = flag(
        "What to do at a gap: fail, start a new episode, or hold the last value.", None, "error"
    )
    ignore: tuple[str, ...] = flag("Set by --drop and --cameras; use those instead.", "FEATURE", ())

    def __post_init__(self) -> None:
        if self.fps is not None and not MIN_FPS <= self.fps <= MAX_FPS:
            raise UsageError(f"the option fps must be from {MIN_FPS} to {MAX_FPS:,}, not {self.fps:g}")
        for _, value in pairs(self.sync):
            if value not in get_args(Method):
                raise unknown("sync value", value, get_args(Method))
        for name, value in pairs(self.latency):
            _nanoseconds("latency", value)
            if not name:
                raise UsageError(f"the option latency names the stream that is late, as in latency=top:{value}")
        for _, value in pairs(self.max_age):
            if _nanoseconds("max_age", value) < 0:
                raise UsageError(f"the option max_age must be at least 0, not {value}")

    def method(self, names: Sequence[str]) -> tuple[Method, bool]:
        """Return the method of the stream that has these names, and whether it was given for that stream alone."""
        is_own = any(name in names for name, _ in pairs(self.sync))
        return cast(Method, value_for(self.sync, names) or "hold"), is_own

    def latency_ns(self, names: Sequence[str]) -> int:
        return _nanoseconds("latency", value_for(self.latency, names) or "0")

    def max_age_ns(self, names: Sequence[str]) -> int | None:
        value = value_for(self.max_age, names)
        return None if value is None else _nanoseconds("max_age", value)

    def check_names(self, known: Collection[str]) -> None:
        """Refuse a setting for a stream that the source does not have."""
        settings = pairs((*self.sync, *self.latency, *self.max_age))
        for name in (*(name for name, _ in settings if name), *self.on_change):
            if name not in known:
                raise unknown("stream in --src-option", name, known)


def pairs(items: Sequence[str]) -> list[tuple[str, str]]:
    """Split each NAME:VALUE. The name is empty for a value that is meant for all streams."""
    return [(name.strip(), value.strip()) for name, _, value in (item.rpartition(":") for item in items)]


def value_for(items: Sequence[str], names: Sequence[str]) -> str | None:
    values = dict(pairs(items))
    return next((values[name] for name in (*names, "") if name in values), None)


def _nanoseconds(option: str, text: str) -> int:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not abs(seconds) <= _MAX_SECONDS:
        raise UsageError(f"the option {option} takes seconds, as in {option}=top:0.05, not {text!r}")
    return round(seconds * NS)
