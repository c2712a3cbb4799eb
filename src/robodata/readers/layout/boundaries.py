"""Finds where episodes begin and end in arrays that hold them end to end."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from robodata.errors import DataError, WarningText, some
from robodata.readers.layout.arrays import MAX_COLUMN_BYTES, MAX_EPISODES, Array, Arrays, Read

EPISODE_WORD = "(?:episode|ep|trajectory|traj|demonstration|demo|rollout|trial)"
_INDEX = "(_(idxs?|index|indices|ids?))?"
_MAX_ROWS = 200_000_000
_END_FLAGS = ("terminals", "terminal", "terminated", "terminations", "dones", "done", "dones_float")
_TIME_LIMIT_FLAGS = ("timeouts", "timeout", "truncated", "truncations")
_COUNTER = re.compile(rf"({EPISODE_WORD}_)?(frame|step|time_?step)s?(_(idxs?|index|ids?|num|number|count))?")
_SHORTEST_BY_FLAGS = 5  # a done flag that is set more often than this is flickering


class _Mismatch(Exception):
    """An array does not describe the rows. The message continues a sentence that starts with its key."""


@dataclass(frozen=True)
class Boundaries:
    edges: np.ndarray  # the first row of each episode, and then the number of rows
    keys: tuple[str, ...] = ()  # the arrays that say so
    used: tuple[str, ...] = ()  # those of them that say nothing else
    ids: tuple[str, ...] = ()  # those that name the episode in each row
    notices: tuple[str, ...] = ()


def _is_flags(values: np.ndarray, rows: int) -> bool:
    return values.shape == (rows,) and bool(((values == 0) | (values == 1)).all())


def _edges(inner: np.ndarray, rows: int) -> np.ndarray:
    return np.unique(np.concatenate([[0], inner, [rows]])).astype(np.int64)


def _whole_numbers(values: np.ndarray, rows: int) -> np.ndarray:
    if values.dtype.kind == "b":
        raise _Mismatch(f"has {len(values):,} flags")
    if values.dtype.kind not in "iuf" or values.ndim != 1 or not (values == np.rint(values)).all():
        raise _Mismatch("holds neither one flag a row nor a list of whole numbers")
    if values.min() < 0 or values.max() > rows:
        raise _Mismatch(f"holds {values.min() if values.min() < 0 else values.max()}")
    return values.astype(np.int64)


def _rising(edges: np.ndarray, rows: int) -> np.ndarray:
    if len(stalls := np.flatnonzero(np.diff(edges) <= 0)):
        raise _Mismatch(f"makes episode {stalls[0]} run from row {edges[stalls[0]]} to {edges[stalls[0] + 1]}")
    if edges[0] != 0 or edges[-1] != rows:
        raise _Mismatch(f"covers the rows from {edges[0]:,} up to {edges[-1]:,}")
    return edges


def _from_starts(values: np.ndarray, rows: int) -> np.ndarray:
    if _is_flags(values, rows):
        return _edges(np.flatnonzero(values), rows)
    starts = _whole_numbers(values, rows)
    return _rising(starts if starts[-1] == rows else np.append(starts, rows), rows)


def _from_ends(values: np.ndarray, rows: int) -> np.ndarray:
    if _is_flags(values, rows):
        return _edges(np.flatnonzero(values) + 1, rows)
    ends = _whole_numbers(values, rows)
    if ends[-1] == rows - 1:
        raise _Mismatch(f"ends at {ends[-1]:,} (if it holds each episode's last row, add 1 to it)")
    return _rising(ends if ends[0] == 0 else np.append(0, ends), rows)


def _from_lengths(values: np.ndarray, rows: int) -> np.ndarray:
    return _rising(np.append(0, np.cumsum(_whole_numbers(values, rows))), rows)


def _from_ids(values: np.ndarray, rows: int) -> np.ndarray:
    edges = _edges(np.flatnonzero(values[1:] != values[:-1]) + 1, rows)
    if len(np.unique(values[edges[:-1]])) < len(edges) - 1:
        raise _Mismatch("returns to an episode that it has left, so the episodes are interleaved")
    return edges


def _from_bare_ids(values: np.ndarray, rows: int) -> np.ndarray:
    """An array called just `episode` or `trajectory` may be data, so it must look like numbers of episodes."""
    edges = _from_ids(values, rows)
    if len(edges) - 1 > max(rows / 2, 1):
        raise _Mismatch("changes in most rows")
    return edges


def _from_indices(values: np.ndarray, rows: int) -> np.ndarray:
    """The rows at which to cut, as `numpy.split` takes them; or a start and an end for each episode."""
    if values.shape[1:] == (2,):
        if values[-1, 1] == rows - 1:  # each range names its last row, as in CALVIN
            values = values + np.array([0, 1])
        if (values[1:, 0] != values[:-1, 1]).any():
            raise _Mismatch("holds ranges that do not follow one another")
        return _rising(_whole_numbers(np.append(values[:, 0], values[-1, 1]), rows), rows)
    cuts = _whole_numbers(values, rows)
    if len(cuts) > 1 and (np.diff(cuts) == 1).any():
        raise _Mismatch("lists neighbouring rows")
    return _from_starts(cuts if cuts[0] == 0 else np.append(0, cuts), rows)


@dataclass(frozen=True)
class _Marker:
    name: str  # a pattern for the last part of a key
    edges: Callable[[np.ndarray, int], np.ndarray]
    certain: bool = True  # false if the name has other uses, so that a mismatch is no error

    @property
    def holds_ids(self) -> bool:
        return self.edges in (_from_ids, _from_bare_ids)

    def takes(self, array: Array, is_per_row: bool) -> bool:
        """Whether an array of this name has a form that could mark episodes."""
        if self.holds_ids:
            return is_per_row and array.width == 1 and array.dtype.kind != "b"
        if not self.certain:
            return array.dtype.kind in "iu" and not is_per_row
        return array.is_number and (self.edges in (_from_starts, _from_ends) or not is_per_row)


_MARKERS = (
    _Marker(f"{EPISODE_WORD}_(start|begin|offset)s?{_INDEX}|is_first|new_episode", _from_starts),
    _Marker(f"{EPISODE_WORD}_ends?{_INDEX}|is_last", _from_ends),
    _Marker(f"{EPISODE_WORD}_(lengths?|lens?)", _from_lengths),
    _Marker(f"{EPISODE_WORD}_(idxs?|index|indices|ids?|num|number)", _from_ids),
    _Marker(f"{EPISODE_WORD}_(indices|bounds|boundaries|ranges|splits|start_end{_INDEX})", _from_indices),
    _Marker("episode_data_index_from", _from_starts),  # as in LeRobot 1
    _Marker("episode_data_index_to", _from_ends),
    _Marker(f"{EPISODE_WORD}s?", _from_bare_ids, certain=False),
    _Marker("indices|split_indices|boundaries|offsets", _from_indices, certain=False),
    _Marker("starts|start_(idxs?|indices)", _from_starts, certain=False),
    _Marker("ends|end_(idxs?|indices)", _from_ends, certain=False),
    _Marker("lengths|lens|(path|seq)_(lengths|lens)", _from_lengths, certain=False),
)


def _last_part(key: str) -> str:
    return re.split(r"[/.]", key.lower())[-1]


def _is_per_row(array: Array, rows: int) -> bool:
    """Whether an array has a row for each frame. Like any observation, it may have one more."""
    return array.rows == rows or (array.rows == rows + 1 and rows > 2)


def _marker_of(key: str, array: Array, rows: int) -> _Marker | None:
    name = _last_part(re.sub("(?<=episode_data_index)[/.]", "_", key))
    if not array.rows or not array.is_column or array.width > 2:
        return None
    is_short_floats = array.dtype.kind == "f" and not _is_per_row(array, rows)
    if (array.rows == 1 or (is_short_floats and name.endswith(("start", "end")))) and not name.endswith("s"):
        return None  # such as episode_length, or the pose trajectory_start: a fact about one episode
    return next((m for m in _MARKERS if re.fullmatch(m.name, name) and m.takes(array, _is_per_row(array, rows))), None)


def _values(key: str, arrays: Arrays, read: Read) -> np.ndarray:
    array = arrays[key]
    if array.rows > _MAX_ROWS or array.rows * array.row_bytes > MAX_COLUMN_BYTES:
        limit = f"{_MAX_ROWS:,} rows and {MAX_COLUMN_BYTES >> 30} GiB"
        raise DataError.at("", f"{key} holds {array}, over the limit of {limit} for episode boundaries")
    values = read(key, 0, array.rows)
    return values.reshape(-1) if array.width == 1 else values


def find_boundaries(arrays: Arrays, read: Read, leading: str, mapped: Collection[str], may_guess: bool) -> Boundaries:
    """Return the episodes' rows. `leading` is the key whose rows they must cover. Keys in `mapped` are plain data.

    With `may_guess`, frame counters, done flags and arrays with vague names such as `indices` also count.
    """
    rows = arrays[leading].rows
    keys = [key for key in arrays if key not in mapped]
    markers = {key: marker for key in keys if (marker := _marker_of(key, arrays[key], rows))}
    markers = {key: marker for key, marker in markers.items() if marker.certain or may_guess}
    found = _with_uses(_by_markers(markers, arrays, read, leading), markers, arrays)
    if not found.keys and may_guess:
        guessed = _by_counter(keys, arrays, read, rows) or _by_flags(_done_flags(keys, arrays, read, rows), rows)
        found = replace(guessed, notices=found.notices + guessed.notices)
    if len(found.edges) - 1 > MAX_EPISODES:
        raise DataError.at("", f"{found.keys[0]} marks more than the limit of {MAX_EPISODES:,} episodes in a file")
    return found


def _by_markers(markers: dict[str, _Marker], arrays: Arrays, read: Read, leading: str) -> Boundaries:
    rows = arrays[leading].rows
    edges = np.array([0, rows])
    agreeing: list[str] = []
    notices: list[str] = []
    for key, marker in sorted(markers.items(), key=lambda item: _MARKERS.index(item[1])):
        values = _values(key, arrays, read)
        if _is_per_row(arrays[key], rows):
            values = values[:rows]
            if not marker.holds_ids and (values == values[0]).all() and values[0] > 1:
                continue  # one number repeated in each row, such as the time at which the episode started
        if agreeing and marker.edges is _from_ends and np.array_equal(values, edges[1:] - 1):
            agreeing.append(key)  # it holds each episode's last row, not the one after
            continue
        try:
            own = marker.edges(values, rows)
        except _Mismatch as mismatch:
            if marker.certain:
                raise misfit(f"{key} {mismatch}, and {leading} has {rows:,} rows") from None
            notices.append(WarningText(f"episodes are not cut at {key}, as it does not fit the rows of {leading}"))
            continue
        if not agreeing or np.array_equal(own, edges):
            edges = own
            agreeing.append(key)
            notices += _unmarked_rows(key, marker, values, len(edges) - 1)
        elif marker.certain:
            raise misfit(f"{agreeing[0]} and {key} disagree")
    return Boundaries(edges, tuple(agreeing), notices=tuple(notices))


def misfit(cause: str) -> DataError:
    return DataError.at("", f"the episodes' boundaries do not fit the arrays: {cause}")


def _unmarked_rows(key: str, marker: _Marker, values: np.ndarray, episodes: int) -> list[str]:
    """Return a notice if flags leave rows before the first start or after the last end."""
    if len(values) > episodes > 1 and marker.edges is _from_starts and values.sum() == episodes - 1 and not values[0]:
        return [f"the rows before the first mark in {key} are written as an episode, which may lack its start"]
    if len(values) > episodes > 1 and marker.edges is _from_ends and not values[-1]:
        return [_unfinished(key)]
    return []


def _unfinished(keys: str) -> str:
    return f"the rows after the last mark in {keys} are written as an episode, which may be unfinished"


def _with_uses(found: Boundaries, markers: dict[str, _Marker], arrays: Arrays) -> Boundaries:
    """Say which of the marking arrays are used up. In a file of one episode, a column such as is_first stays."""
    if len(found.edges) == 2:
        rows = int(found.edges[-1])
        used = (key for key in found.keys if not _is_per_row(arrays[key], rows) or key.endswith(("starts", "ends")))
        return replace(found, used=tuple(used))
    ids = tuple(key for key in found.keys if markers[key].holds_ids)
    return replace(found, used=tuple(key for key in found.keys if key not in ids), ids=ids)


def _by_counter(keys: list[str], arrays: Arrays, read: Read, rows: int) -> Boundaries | None:
    """Cut where a count of frames, which otherwise rises by one, returns to its first value."""
    for key in (key for key in keys if _COUNTER.fullmatch(_last_part(key))):
        array = arrays[key]
        if not array.is_number or array.dtype.kind == "b" or (array.rows, array.width) != (rows, 1):
            continue
        values = _values(key, arrays, read).astype(np.float64)
        restarts = np.flatnonzero(np.diff(values) != 1) + 1
        if not len(restarts) or values[0] not in (0, 1) or (values[restarts] != values[0]).any():
            continue
        edges = _edges(restarts, rows)
        overflows = array.dtype.kind == "u" and values.max() == np.iinfo(array.dtype).max
        if np.median(np.diff(edges)) >= _SHORTEST_BY_FLAGS and not overflows:
            return Boundaries(edges, (key,))
    return None


def _done_flags(keys: list[str], arrays: Arrays, read: Read, rows: int) -> dict[str, np.ndarray]:
    flags = {}
    for key in (key for key in keys if _last_part(key) in (*_END_FLAGS, *_TIME_LIMIT_FLAGS)):
        array = arrays[key]
        if array.is_number and array.rows == rows and array.width == 1:
            values = _values(key, arrays, read)
            if _is_flags(values, rows):
                flags[key] = values != 0
    return flags


def _by_flags(flags: dict[str, np.ndarray], rows: int) -> Boundaries:
    """Cut after each done flag, as in D4RL, unless the flags may only say that a goal is reached for the moment."""
    whole = np.array([0, rows])
    ends = np.logical_or.reduce(list(flags.values())) if flags else np.zeros(0, bool)
    if not (ends[:-1] & ~ends[1:]).any():  # never set, or set until the end
        return Boundaries(whole)
    edges = _edges(np.flatnonzero(ends) + 1, rows)
    lengths = np.diff(edges) if ends[-1] else np.diff(edges)[:-1]
    has_time_limit = len(flags) > 1 and any(_last_part(key) in ("timeouts", "timeout") for key in flags)
    is_certain = lengths.min() > 1 if has_time_limit else ends[-1] and lengths.min() >= _SHORTEST_BY_FLAGS
    marked = tuple(key for key, values in flags.items() if values.any())
    if not is_certain:
        notice = WarningText(
            f"{some(marked)} is set before the last row of a file, but does not clearly end episodes, so the file is "
            "written as one; if it holds several, add an array `episode_ends` with the row after each"
        )
        return Boundaries(whole, notices=(notice,))
    return Boundaries(edges, marked, notices=() if ends[-1] else (_unfinished(some(marked)),))
