"""Says what is usual among episodes, in ways that a few bad ones do not change."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


def spread(length: int, most: int) -> list[int]:
    """Up to `most` evenly spaced frames, with both ends."""
    return np.unique(np.linspace(0, length - 1, min(length, most)).round().astype(np.int64)).tolist()


def usual_high(values: Sequence[float] | Sequence[np.ndarray]) -> np.ndarray:
    """Return a value that four fifths of the episodes stay within. Of two or more, it is never the largest."""
    return np.quantile(values, 0.8, axis=0, method="lower")


def centre_and_scatter(values: Sequence[float] | np.ndarray) -> tuple[float, float]:
    """Return the median, and the standard deviation as the median absolute deviation estimates it."""
    median = float(np.median(values))
    return median, 1.4826 * float(np.median(np.abs(np.subtract(values, median))))


def runs_of(marks: np.ndarray) -> list[tuple[int, int]]:
    """Return the start and stop of each run of true values."""
    edges = np.flatnonzero(np.diff(marks, prepend=False, append=False))
    return list(zip(edges[::2].tolist(), edges[1::2].tolist()))
