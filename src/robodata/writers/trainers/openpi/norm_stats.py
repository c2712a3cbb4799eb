"""The statistics that openpi normalises with: of each frame's state, and of each frame's chunk of actions.

A chunk is the next `horizon` actions, with an episode's last action repeated past its end. In the delta columns, the
frame's state is subtracted from the whole chunk. Chunks are never held together, so memory stays level.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

_LEVELS = 1 << 16  # between a column's least and greatest value. Quantiles are rounded to these; openpi has 5,000.
_BLOCK_VALUES = 1 << 16  # small enough for the processor's cache


@dataclass(frozen=True)
class Rows:
    """Whole episodes, end to end."""

    state: np.ndarray
    action: np.ndarray
    lengths: np.ndarray


# The feature and column that some values belong to, the values, and how often each counts (None for once).
_Samples = tuple[tuple[str, int], np.ndarray, np.ndarray | None]


class _Column:
    """Takes the same values twice: for their range and mean, and then for their spread and quantiles."""

    def __init__(self) -> None:
        self._count, self._sum, self._squares = 0.0, 0.0, 0.0
        self._low, self._high = np.inf, -np.inf
        self._histogram = np.zeros(_LEVELS + 1)

    def measure(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        self._count += len(values) if weights is None else weights.sum()
        self._sum += (values if weights is None else values * weights).sum()
        self._low, self._high = min(self._low, values.min()), max(self._high, values.max())

    def distribute(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        centred = values - self._sum / self._count
        self._squares += np.einsum("i,i", centred, centred if weights is None else centred * weights)
        step = (self._high - self._low) / _LEVELS or 1
        levels = ((values - (self._low - step / 2)) / step).astype(np.intp)
        self._histogram += np.bincount(levels.clip(0, _LEVELS, out=levels), weights, _LEVELS + 1)

    def figures(self) -> dict[str, float]:
        levels = np.searchsorted(np.cumsum(self._histogram), np.array([0.01, 0.99]) * self._count)
        q01, q99 = self._low + levels / _LEVELS * (self._high - self._low)
        return {"mean": self._sum / self._count, "std": np.sqrt(self._squares / self._count), "q01": q01, "q99": q99}


def norm_stats(
    read: Callable[[], Iterable[Rows]], horizon: int, delta: Sequence[int]
) -> dict[str, dict[str, list[float]]]:
    """Return the mean, std, q01 and q99 of `state` and of `actions`. `read` gives all rows, and is called twice."""
    columns: dict[tuple[str, int], _Column] = {}
    for take in (_Column.measure, _Column.distribute):
        for rows in read():
            for key, values, weights in _samples(rows, horizon, delta):
                if key not in columns:
                    columns[key] = _Column()
                take(columns[key], values, weights)
    stats: dict[str, dict[str, list[float]]] = {"state": {}, "actions": {}}
    for feature, at in sorted(columns):
        for name, value in columns[feature, at].figures().items():
            stats[feature].setdefault(name, []).append(float(value))
    return stats


def _samples(rows: Rows, horizon: int, delta: Sequence[int]) -> Iterator[_Samples]:
    state, action = (np.ascontiguousarray(values.T, np.float64) for values in (rows.state, rows.action))
    yield from ((("state", at), values, None) for at, values in enumerate(state))
    ends = np.cumsum(rows.lengths)
    uses = _uses_of_each_action(rows.lengths, horizon)
    yield from ((("actions", at), values, uses) for at, values in enumerate(action) if at not in delta)
    last, block = np.repeat(ends - 1, rows.lengths), max(1, _BLOCK_VALUES // horizon)
    for start in range(0, len(last) if delta else 0, block):
        frames = np.arange(start, min(start + block, len(last)))[:, None]
        chunks = np.minimum(frames + np.arange(horizon), last[frames])
        yield from ((("actions", at), (action[at][chunks] - state[at][frames]).ravel(), None) for at in delta)


def _uses_of_each_action(lengths: np.ndarray, horizon: int) -> np.ndarray:
    """Return how often each row occurs in the chunks. An episode's last row fills all the places that are left."""
    ends = np.cumsum(lengths)
    frames = np.arange(ends[-1]) - np.repeat(ends - lengths, lengths)
    uses = np.minimum(frames + 1, horizon).astype(np.float64)
    uses[ends - 1] += lengths * horizon - np.add.reduceat(uses, ends - lengths)
    return uses
