"""Statistics of numeric features. Each figure has the feature's shape: it is taken over the frames alone."""

from __future__ import annotations

import math
import tempfile
from pathlib import Path

import numpy as np

from robodata.stats import QUANTILES

# Quantiles are exact up to this many frames. Beyond it they are those of a uniform random sample of this
# size, whose rank is off by under 0.0004 except once in 10,000 (the Dvoretzky-Kiefer-Wolfowitz bound).
EXACT_FRAMES = 1 << 25
_MEMORY_BYTES = 32 << 20
_LEVELS = np.array(list(QUANTILES.values()))


def _rows(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1)


def episode_stats(values: np.ndarray, lengths: np.ndarray) -> dict[str, np.ndarray]:
    """The statistics of each episode in `values`, which holds them end to end, as arrays of (episodes, *shape)."""
    rows = _rows(values).astype(np.float64)
    starts = np.cumsum(lengths) - lengths
    mean = np.add.reduceat(rows, starts) / lengths[:, None]
    variance = np.add.reduceat((rows - np.repeat(mean, lengths, axis=0)) ** 2, starts) / lengths[:, None]
    quantiles = np.empty((len(_LEVELS), *mean.shape))
    # Episodes of about the same length are padded to one array and sorted together.
    magnitudes = np.log2(lengths).astype(int)
    for magnitude in np.unique(magnitudes):
        group = np.flatnonzero(magnitudes == magnitude)
        steps = np.arange(lengths[group].max())
        padded = rows.T[:, np.minimum(starts[group, None] + steps, len(rows) - 1)]
        padded[:, steps >= lengths[group, None]] = np.inf
        padded.sort()
        rank = _LEVELS[:, None] * (lengths[group] - 1)
        low, high = (padded[:, np.arange(len(group)), side(rank).astype(int)] for side in (np.floor, np.ceil))
        quantiles[:, group] = (low + (high - low) * (rank % 1)).transpose(1, 2, 0)
    figures = {
        "min": np.minimum.reduceat(rows, starts),
        "max": np.maximum.reduceat(rows, starts),
        "mean": mean,
        "std": np.sqrt(variance),
        **dict(zip(QUANTILES, quantiles)),
    }
    shaped = {name: figure.reshape(-1, *values.shape[1:]) for name, figure in figures.items()}
    return {**shaped, "count": lengths[:, None].astype(np.int64)}


class DatasetStats:
    """The statistics of one feature over all `frames` of a dataset. Values wait in a file under `scratch`."""

    def __init__(self, shape: tuple[int, ...], frames: int, scratch: Path | None = None) -> None:
        self._shape, self._width = shape, math.prod(shape)
        self._unseen = frames
        self._to_keep = min(self._unseen, EXACT_FRAMES)
        self._random = np.random.default_rng(0)
        folder = None if scratch is None else str(scratch)
        self._spool = tempfile.SpooledTemporaryFile(_MEMORY_BYTES // 8, dir=folder)  # noqa: SIM115 (see result)
        self._blocks: list[int] = []  # rows in each block of the spool, which is stored column by column
        self._dtype: np.dtype = np.dtype(np.float64)
        self._count = 0
        self._mean, self._squares = np.zeros(self._width), np.zeros(self._width)
        self._min, self._max = np.full(self._width, np.inf), np.full(self._width, -np.inf)

    def add(self, values: np.ndarray) -> None:
        columns = np.ascontiguousarray(_rows(values).T)
        size = columns.shape[1]
        mean = columns.mean(axis=1, dtype=np.float64)
        shift, total = mean - self._mean, self._count + size
        self._squares += ((columns - mean[:, None]) ** 2).sum(axis=1) + shift**2 * (self._count * size / total)
        self._mean += shift * (size / total)
        self._count = total
        self._min, self._max = np.minimum(self._min, columns.min(axis=1)), np.maximum(self._max, columns.max(axis=1))

        if self._to_keep < self._unseen:
            kept = self._random.binomial(size, self._to_keep / self._unseen)
            columns = columns[:, self._random.choice(size, kept, replace=False)]
        self._unseen -= size
        self._to_keep = max(0, self._to_keep - columns.shape[1])
        self._dtype = np.dtype(np.uint8) if columns.dtype == bool else columns.dtype
        self._spool.write(columns.tobytes())
        self._blocks.append(columns.shape[1])

    def result(self) -> dict[str, np.ndarray]:
        """Call once, after the last `add`."""
        rows = sum(self._blocks)
        rank = _LEVELS * (rows - 1)
        below, above = np.floor(rank).astype(int), np.ceil(rank).astype(int)
        together = max(1, _MEMORY_BYTES // (rows * self._dtype.itemsize))
        quantiles = np.empty((self._width, len(_LEVELS)))
        with self._spool:
            columns = np.empty((min(together, self._width), rows), self._dtype)
            for first in range(0, self._width, together):
                part = columns[: self._width - first]
                self._load(first, part)
                part.sort()
                low, high = part[:, below].astype(np.float64), part[:, above].astype(np.float64)
                quantiles[first : first + together] = low + (high - low) * (rank % 1)
        figures = {
            "min": self._min,
            "max": self._max,
            "mean": self._mean,
            "std": np.sqrt(self._squares / self._count),
            **dict(zip(QUANTILES, quantiles.T)),
        }
        shaped = {name: figure.reshape(self._shape) for name, figure in figures.items()}
        return {**shaped, "count": np.array([self._count])}

    def _load(self, first: int, into: np.ndarray) -> None:
        done, item = 0, self._dtype.itemsize
        for size in self._blocks:
            self._spool.seek((done * self._width + first * size) * item)
            block = np.frombuffer(self._spool.read(len(into) * size * item), self._dtype)
            into[:, done : done + size] = block.reshape(len(into), size)
            done += size
