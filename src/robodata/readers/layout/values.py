"""Checks of an episode's values against what its file declares: padded actions, deltas and timestamps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction

import numpy as np

from robodata.episode import Feature
from robodata.errors import WarningText
from robodata.readers.layout.arrays import Arrays, Read
from robodata.readers.timestamps import is_timestamp_name, timing_notices

PADDED = "where the last action is all NaN, its frame is left out, as no action follows the final observation"

_ROWS_COMPARED = 500
_MAX_WIDTH = 10_000
_COLUMNS_COMPARED = 3  # a position, or the first joints: these lead both the state and the action
_NEAR, _FAR = 0.25, 0.75  # the distance from action to state, as a share of the state's size
_LEAST_ROWS = 10  # for a correlation to mean anything
_CORRELATED = 0.9

Clock = tuple[str, str, int | None]  # its name, its key and, if it is part of a vector, its column


def _side_by_side(keys: Sequence[str], read: Read, start: int, stop: int) -> np.ndarray:
    return np.hstack([read(key, start, stop).reshape(stop - start, -1) for key in keys])


def _are_readable(keys: Sequence[str], arrays: Arrays, length: int) -> bool:
    parts = [arrays[key] for key in keys]
    return bool(parts) and all(a.is_number and a.rows >= length and 0 < a.width <= _MAX_WIDTH for a in parts)


def ends_with_padding(action: Sequence[str], arrays: Arrays, read: Read, length: int) -> bool:
    """Whether the last row of the action's arrays, and not the one before it, is all NaN."""
    floats = [key for key in action if arrays[key].dtype.kind == "f"]
    if length < 2 or not _are_readable(floats, arrays, length):
        return False
    before, last = np.isnan(_side_by_side(floats, read, length - 2, length)).all(axis=1)
    return bool(last and not before)


def contradicts_delta(
    delta: bool, action: Sequence[str], state: Sequence[str], arrays: Arrays, read: Read, length: int
) -> bool:
    """Whether actions that are declared changes stay near the state, or declared targets follow its steps."""
    if length < 2 or action == state or not all(_are_readable(keys, arrays, length) for keys in (action, state)):
        return False
    rows = min(length, _ROWS_COMPARED)
    actions, states = (_side_by_side(keys[:_COLUMNS_COMPARED], read, 0, rows) for keys in (action, state))
    columns = min(actions.shape[1], states.shape[1], _COLUMNS_COMPARED)
    actions, states = actions[:, :columns].astype(float), states[:, :columns].astype(float)
    with np.errstate(all="ignore"):
        distance = np.linalg.norm(actions - states) / np.linalg.norm(states)
        if delta:
            return bool(0 < distance < _NEAR)  # a plain copy of the state says nothing of what was commanded
        steps = np.diff(states, axis=0)
        similarity = np.vdot(actions[:-1], steps) / (np.linalg.norm(actions[:-1]) * np.linalg.norm(steps))
    return bool(rows >= _LEAST_ROWS and distance > _FAR and similarity > _CORRELATED)


def delta_notice(declared: bool, by_user: bool) -> str:
    """Return the notice for a contradiction. What the user declares stands."""
    if declared:
        found = "are declared to be changes, but stay near the state, as absolute targets do"
    else:
        found = "are declared to be targets, but follow the state's steps, as changes do"
    if by_user:
        return WarningText(f"the actions {found}; check `delta` in the --map file")
    kind = "targets" if declared else "changes"
    return WarningText(
        f"the actions of some files {found}. They are recorded as {kind}; `delta` in a --map file overrides that"
    )


def find_clocks(arrays: Arrays, length: int, vectors: Iterable[tuple[Sequence[str], Feature]]) -> tuple[Clock, ...]:
    """Return the timestamps among an episode's arrays, and among the named columns of its features."""
    clocks: list[Clock] = [
        (key, key, None)
        for key, array in arrays.items()
        if array.shape
        and array.rows - length in (0, 1)
        and array.width in (1, 2)
        and array.dtype.kind in "iufmM"
        and is_timestamp_name(key)
    ]
    for keys, feature in vectors:
        if len(keys) == 1 and feature.names and len(feature.shape) == 1 and feature.shape[0] > 1:
            named = [(at, name) for at, name in enumerate(feature.names) if is_timestamp_name(name)]
            clocks += [(f"{name} in {keys[0]}", keys[0], at) for at, name in named]
    return tuple(clocks)


def clock_notices(
    clocks: Iterable[Clock], column: Callable[[str], np.ndarray], fps: Fraction | None, can_synchronise: bool = True
) -> list[str]:
    """Return the notices of the first clock that has any. The others mostly show the same."""
    for name, key, at in clocks:
        times = column(key)
        option = key if at is None and can_synchronise else None
        if notices := timing_notices(name, times if at is None else times[:, at], fps, option):
            return notices
    return []


def join_columns(keys: Sequence[str], values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the arrays side by side, with at least two axes."""
    parts = [values[key] for key in keys]
    if len(parts) == 1:
        return parts[0] if parts[0].ndim > 1 else parts[0][:, None]
    rows = min(map(len, parts))  # parts of unequal length were reported when listed, so their feature is dropped
    return np.hstack([part[:rows].reshape(rows, int(np.prod(part.shape[1:]))) for part in parts])
