"""Reads the ranges of columns that options give."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable


def parse_range(text: str) -> range | None:
    """Return the columns of START-END or START:END, where END is exclusive, or of one number. None if it is neither."""
    if not (match := re.fullmatch(r"\s*([0-9]{1,9})\s*(?:[-:\N{EN DASH}]\s*([0-9]{1,9})\s*)?", text)):
        return None
    start = int(match[1])
    return range(start, int(match[2]) if match[2] else start + 1) or None


def runs_of(columns: Iterable[int]) -> list[range]:
    """Return rising columns as ranges."""
    runs = ([column for _, column in run] for _, run in itertools.groupby(enumerate(columns), lambda p: p[1] - p[0]))
    return [range(run[0], run[-1] + 1) for run in runs]


def spell_ranges(columns: Iterable[int]) -> str:
    return ",".join(f"{run.start}-{run.stop}" for run in runs_of(columns))
