"""The `--src-option` keys of folders of logs and cameras."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from robodata.options import flag
from robodata.readers.streams.clocks import ClockOptions


@dataclass(frozen=True)
class Options(ClockOptions):
    pair: Literal["exact", "trim", "start"] = flag(
        "For files without times. exact needs equal counts of rows and frames; trim cuts the longer; "
        "start times a video by its own clock, from the first row of the logs.",
        None,
        "exact",
    )
    folders: str | None = flag("Pattern of the episodes' folders, such as */day_*.", "PATTERN", None)
