"""Selectors that space frames evenly, in time or along the path."""

from __future__ import annotations

from fractions import Fraction

import numpy as np


def paced_length(length: int, step: Fraction) -> int:
    return int((length - 1) / step) + 1


def paced(length: int, step: Fraction) -> np.ndarray:
    """The positions 0, step, 2 step and so on, as far as the last frame. Those that are whole are exactly so."""
    steps = np.arange(paced_length(length, step), dtype=np.float64)
    return np.minimum(steps * step.numerator / step.denominator, length - 1)


def by_arc_length(points: np.ndarray, d: float) -> np.ndarray:
    """The first frame at or past each multiple of `d` along the path, and the last frame."""
    travelled = np.cumsum(np.linalg.norm(np.diff(points, axis=0, prepend=points[:1]), axis=1))
    marks = np.floor(travelled / d)
    marks += (marks + 1) * d <= travelled  # the division may round either way
    marks -= marks * d > travelled
    return np.union1d(np.flatnonzero(np.diff(marks, prepend=-1) > 0), [len(points) - 1])
