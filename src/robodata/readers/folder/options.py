"""The `--src-option` keys of folders of logs and cameras."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from robodata.readers.streams.clocks import ClockOptions


@dataclass(frozen=True)
class Options(ClockOptions):
    # For what has no times of its own. "trim" pairs rows and frames from the start, and leaves out what remains of the
    # longer. "start" times a video by its own clock, from the first row of the logs.
    pair: Literal["exact", "trim", "start"] = "exact"
    folders: str | None = None  # a pattern for the episodes' folders, such as */day_*
