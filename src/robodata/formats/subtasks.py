"""Subtasks as lerobot stores them: in a list of timed rows, which the column `language_persistent` repeats each frame.

A row has no end. It holds until the next one of its style, so a row with empty text marks a gap between subtasks.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from robodata.episode import Episode, Feature

LANGUAGE = "language_persistent"
_ROW_TYPE = pa.struct(
    [
        pa.field("role", pa.string(), nullable=False),
        ("content", pa.string()),
        ("style", pa.string()),
        pa.field("timestamp", pa.float32(), nullable=False),
        ("camera", pa.string()),
        ("tool_calls", pa.list_(pa.json_())),
    ]
)
LANGUAGE_FEATURE = Feature("language", arrow_type=pa.list_(_ROW_TYPE))

_STYLE = "subtask"
_ROUNDING = 0.01  # of a frame: what a time may have lost as a float32

Row = Mapping[str, Any]
Span = tuple[int, int, str]  # the first frame, the frame after the last, and the text


def subtask_column(
    spans: Iterable[Span], length: int, fps: Fraction | float, over: np.ndarray | None = None
) -> np.ndarray:
    """Return the column of an episode with these subtasks. `over` is an earlier column, which holds elsewhere."""
    rate = Fraction(fps)
    earlier: Sequence[Row] = (over[0, 0] if over is not None and len(over) else None) or ()
    subtasks = sorted((row for row in earlier if row.get("style") == _STYLE), key=lambda row: row["timestamp"])
    starts = {_frame_of(row, rate): row for row in subtasks}
    for start, end, text in sorted(spans):
        if start >= min(end, length):
            continue
        resumed = starts.get(max((frame for frame in starts if frame <= end), default=-1), _subtask(""))
        starts = {frame: row for frame, row in starts.items() if not start <= frame < end}
        starts.update({start: _subtask(text), end: resumed})
    rows = [row for row in earlier if row.get("style") != _STYLE]
    rows += (_starting_at(starts[frame], frame, rate) for frame in sorted(starts) if frame < length)
    column = np.empty((length, 1), object)
    column.fill(sorted(rows, key=lambda row: row["timestamp"]))
    return column


def retimed(column: np.ndarray, frames: np.ndarray, fps: Fraction, new_fps: Fraction) -> np.ndarray:
    """Return the column for the given source frames, with each row starting at the first of them that it held for."""
    return _each_list(column[frames], lambda rows: _retimed_rows(rows, frames, fps, new_fps))


def at_rate(episode: Episode, fps: Fraction, new_fps: Fraction) -> Episode:
    """Return the episode with its rows starting at the same frames, when those are counted at another rate."""
    if LANGUAGE not in episode.columns:
        return episode
    column = episode.columns[LANGUAGE]
    changed = {LANGUAGE: retimed(column, np.arange(len(column)), fps, new_fps)}
    return replace(episode, columns=ChainMap(changed, episode.columns))  # type: ignore[arg-type]


def _each_list(column: np.ndarray, change: Callable[[Sequence[Row]], list[Row]]) -> np.ndarray:
    """Equal neighbours are changed once. lerobot gives all of an episode's frames one list."""
    result = np.empty(column.shape, object)
    before, after = None, None
    for at, rows in enumerate(column[:, 0]):
        if rows is not before and rows != before:
            before, after = rows, None if rows is None else change(rows)
        result[at, 0] = after
    return result


def _retimed_rows(rows: Sequence[Row], frames: np.ndarray, fps: Fraction, new_fps: Fraction) -> list[Row]:
    """Rows are left out if they start after the last frame, or if a later one takes over before any frame is kept."""
    starts = np.searchsorted(frames, [_frame_of(row, fps) for row in rows]).tolist()
    slots = [(start, row.get("style"), row.get("role"), row.get("camera")) for start, row in zip(starts, rows)]
    latest: dict[tuple[Any, ...], float] = {}
    for slot, row in zip(slots, rows):
        latest[slot] = max(latest.get(slot, -math.inf), row["timestamp"])
    return [
        _starting_at(row, start, new_fps)
        for row, start, slot in zip(rows, starts, slots)
        if start < len(frames) and row["timestamp"] == latest[slot] and not (start == 0 and _is_gap(row))
    ]


def _subtask(text: str) -> Row:
    return {"role": "assistant", "content": text, "style": _STYLE, "timestamp": 0, "camera": None, "tool_calls": None}


def _is_gap(row: Row) -> bool:
    return row.get("style") == _STYLE and row.get("content") == ""


def _frame_of(row: Row, fps: Fraction) -> int:
    """The first frame for which a row holds."""
    return max(0, math.ceil(row["timestamp"] * fps - _ROUNDING))


def _starting_at(row: Row, frame: int, fps: Fraction) -> Row:
    """lerobot compares this time with the frame's `timestamp`, so it must be the same float32."""
    return {**row, "timestamp": float(np.float32(frame * fps.denominator / fps.numerator))}
