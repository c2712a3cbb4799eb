"""Works out what an episode must hold from its source and its hops. It shares no code with the resampler.

A value that was only kept or moved has one right answer. So has a plain value between two frames. Where the
resampler may do better than a straight line (a switch, a wrapping angle, a rotation), the answer is a range.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from robodata.checks.lineage import Hop
from robodata.episode import ACTION, STATE, Episode, Feature, Schema
from robodata.readers.tasks import task_key

Mixture = dict[int, float]  # the weight of each source frame in one picture

_SNAP = 0.02  # a position this little past a frame shows that frame alone


@dataclass(frozen=True)
class Bounds:
    """The least and the most that each value of a feature may be, as (frames, values)."""

    low: np.ndarray
    high: np.ndarray
    rotations: tuple[tuple[int, ...], ...] = ()  # the columns of each
    computed: bool = False  # by arithmetic, whose rounding must be allowed for

    def at(self, rows: np.ndarray) -> Bounds:
        return replace(self, low=self.low[rows], high=self.high[rows])

    def outside(self, stored: np.ndarray, hops: int) -> np.ndarray:
        """Which stored values are wrong."""
        low, high = self.low, self.high
        if object in (low.dtype, stored.dtype):
            return np.asarray(stored != low)
        if self.computed:
            size = np.maximum(np.abs(low), np.abs(high))
            slack = 1e-6 * np.where(np.isfinite(size), size, 0).max(axis=0) + 1e-9
            return ~((low - slack <= stored) & (stored <= high + slack))
        # A merge may narrow float64 to float32, in the last hop or in one before it.
        kinds = [stored.dtype, np.dtype(np.float32)][: min(hops, 2)] if stored.dtype.kind == "f" else []
        inside = (low <= stored) & (stored <= high)
        for kind in kinds:
            inside |= (low.astype(kind) <= stored) & (stored <= high.astype(kind))
        return ~inside


def nearest(positions: np.ndarray) -> np.ndarray:
    return (positions + 0.5).astype(np.int64)


def source_name(key: str, hops: Sequence[Hop]) -> str:
    for hop in hops:
        key = hop.link.source["source_keys"].get(key, key)
    return key


def expected_tasks(texts: np.ndarray, hops: Sequence[Hop]) -> np.ndarray:
    """`hops` run from the dataset back to the source, here as everywhere."""
    for hop in reversed(hops):
        texts = texts[np.minimum(nearest(hop.positions), len(texts) - 1)]
        if hop.task is not None:
            texts = np.full(hop.length, hop.task, object)
        elif table := hop.link.run.get("task_table"):
            new = {text: table.get(task_key(text), text) for text in set(texts)}
            texts = np.array([new[text] for text in texts], object)
    return texts


def mixture_of(frame: int, hops: Sequence[Hop], blends: bool) -> Mixture:
    """The source frames that make up one picture."""
    mixture = {frame: 1.0}
    for hop in hops:
        if hop.frames is None:
            continue
        earlier: Mixture = {}
        for at, weight in mixture.items():
            position = float(hop.frames[min(at, hop.length - 1)])
            before, share = int(position), position % 1
            share = (share if share >= _SNAP else 0) if blends else int(share + 0.5)
            for source, part in ((before, 1 - share), (before + 1, share)):
                if part:
                    earlier[source] = earlier.get(source, 0) + weight * part
        mixture = earlier
    return mixture


def expected_values(episode: Episode, schema: Schema, hops: Sequence[Hop]) -> dict[str, Bounds]:
    """By the dataset's own names. Empty if some hop took its values from trajectory files instead of its source."""
    if any(hop.link.resample.get("trajs") for hop in hops):
        return {}
    columns = {
        key: _exactly(values, schema.features[key]) for key, values in episode.columns.items() if key in schema.features
    }
    for hop in reversed(hops):
        source, resample = hop.link.source, hop.link.resample
        renamed = {new: columns[old] for new, old in source["source_keys"].items() if old in columns}
        columns = {**{key: c for key, c in columns.items() if key not in source["source_keys"].values()}, **renamed}
        for key, order in source.get("column_order", {}).items():
            if key in columns:
                columns[key] = _reordered(columns[key], order)
        sums: Mapping[str, Sequence[int]] = resample.get("sums") or {}
        if hop.frames is not None or sums:
            columns = {
                key: _summed(bounds, hop.positions, sums[key]) if key in sums else _resampled(bounds, hop.positions)
                for key, bounds in columns.items()
            }
        if resample.get("actions") == "next-state" and STATE in columns:
            columns[ACTION] = columns[STATE].at(np.minimum(np.arange(hop.length) + 1, hop.length - 1))
    return columns


def _exactly(values: np.ndarray, feature: Feature) -> Bounds:
    flat = values.reshape(len(values), -1)
    flat = flat.astype(object) if flat.dtype.kind in "US" else flat
    spans = (range(r.start, r.start + (4 if r.form.startswith("quat") else 3)) for r in feature.rotations)
    return Bounds(flat, flat, tuple(map(tuple, spans)))


def _reordered(bounds: Bounds, order: list[int]) -> Bounds:
    rotations = tuple(tuple(order.index(column) for column in columns) for columns in bounds.rotations)
    return Bounds(bounds.low[:, order], bounds.high[:, order], rotations, bounds.computed)


def _rotations(bounds: Bounds) -> list[list[int]]:
    """The columns of each declared rotation, and of each run of four that has the length of a quaternion."""
    found = [list(columns) for columns in bounds.rotations]
    if bounds.low.shape[1] >= 4:
        squares = sliding_window_view(bounds.low.astype(np.float64) ** 2, 4, axis=1).sum(axis=2)
        found += [list(range(at, at + 4)) for at in np.flatnonzero((np.abs(squares - 1) < 0.01).all(axis=0))]
    return found


def _resampled(bounds: Bounds, positions: np.ndarray) -> Bounds:
    result = bounds.at(nearest(positions))
    if bounds.low.dtype.kind == "f" and (between := positions % 1 != 0).any():
        low, high = result.low.astype(np.float64), result.high.astype(np.float64)
        low[between], high[between] = _between(bounds, positions[between])
        result = replace(bounds, low=low, high=high, computed=True)
    if bounds.low.shape[1] == 1 and bounds.low.dtype != object:
        _allow_flag(bounds, result)
    return result


def _between(bounds: Bounds, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows, weight = positions.astype(np.int64), (positions % 1)[:, None]
    values = bounds.low.astype(np.float64)
    (low_a, high_a), (low_b, high_b) = ((values[at], bounds.high[at].astype(np.float64)) for at in (rows, rows + 1))
    least, most = np.minimum(low_a, low_b), np.maximum(high_a, high_b)
    with np.errstate(invalid="ignore"):
        is_switch = (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0) <= 2
        loose = is_switch | _wraps(values, low_a, low_b) | (high_a > low_a) | (high_b > low_b)
        line = low_a + weight * (low_b - low_a)
    low, high = np.where(loose, least, line), np.where(loose, most, line)
    for columns in _rotations(bounds):  # an arc stays this close to its ends
        reach = np.linalg.norm((most - least)[:, columns], axis=1, keepdims=True) + 0.005
        low[:, columns], high[:, columns] = least[:, columns] - reach, most[:, columns] + reach
    return low, high


def _wraps(values: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Where an angle may have wrapped between `a` and `b`, or a rotation vector have turned into its opposite."""
    wraps = np.abs(b - a) > np.maximum(np.ptp(values, axis=0) / 2, 1.4 * np.pi)
    for first in range(a.shape[1] - 2):
        three = slice(first, first + 3)
        half_turn = np.abs(np.linalg.norm(a[:, three], axis=1) - np.pi) < 0.4
        wraps[half_turn & (np.linalg.norm((a + b)[:, three], axis=1) < 0.6), three] = True
    return wraps


def _allow_flag(source: Bounds, result: Bounds) -> None:
    """A mark of the first or last frame, such as `next.done`, may move to the first or last frame that is kept."""
    marked = np.flatnonzero((source.low != 0) | (source.high != 0)).tolist()
    alone = marked in ([0], [len(source.low) - 1])
    if alone:
        zero = np.zeros_like(result.low)
        result.low[:], result.high[:] = np.minimum(result.low, zero), np.maximum(result.high, zero)
    if alone or ((source.low >= 0) & (source.high <= 1) & (source.low % 1 == 0)).all():
        for end in (0, -1):
            result.low[end] = np.minimum(result.low[end], source.low[end])
            result.high[end] = np.maximum(result.high[end], source.high[end])


def _summed(bounds: Bounds, positions: np.ndarray, grippers: Sequence[int]) -> Bounds:
    """Each kept action covers those up to the next; a gripper takes its last command. Turns are not checked."""
    edges = np.append(positions, len(bounds.low))
    last = np.maximum(np.ceil(edges[1:]) - 1, np.floor(edges[:-1])).astype(np.int64)
    sides = []
    for values, unbounded in ((bounds.low, -np.inf), (bounds.high, np.inf)):
        known = np.isfinite(values).all(axis=0)
        running = np.cumsum(np.insert(np.where(known, values, 0).astype(np.float64), 0, 0, axis=0), axis=0)
        side = np.diff([np.interp(edges, np.arange(len(running)), column) for column in running.T]).T
        side[:, list(grippers)] = values[last][:, list(grippers)]
        side[:, [*np.flatnonzero(~known), *(column for columns in _rotations(bounds) for column in columns)]] = (
            unbounded
        )
        sides.append(side)
    return Bounds(sides[0], sides[1], bounds.rotations, computed=True)
