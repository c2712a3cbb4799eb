"""Information-Standardized Trajectory Resampling: frames evenly spaced in distance plus acceleration."""

from __future__ import annotations

import math

import numpy as np

_BLOCK = 48  # frames whose step costs are computed in one array operation
_ROUNDING = 1e-9


def isr_path(
    points: np.ndarray,
    times: np.ndarray | None,
    d: float,
    lambda_dist: float = 1.0,
    lambda_acc: float = 0.01,
    free_first_segment: bool = False,
) -> np.ndarray:
    """The chain from the first frame to the last whose steps' information is nearest to `d`, by least squares.

    The information of a step is `lambda_dist` times its chord plus `lambda_acc` times the accelerations within it.
    The optimum is exact, and among equal totals the earliest predecessor wins.
    """
    points = np.asarray(points, np.float64)
    _check(points, times, d, lambda_dist, lambda_acc)
    n = len(points)
    if n <= 2:
        return np.arange(n)
    effort = _summed_acceleration(points, times)
    chords = np.linalg.norm(np.diff(points, axis=0), axis=1)
    single_steps = (lambda_dist * chords + lambda_acc * np.diff(effort) - d) ** 2
    paused = (points[1:] == points[:-1]).all(axis=1) & (effort[1:] == effort[:-1])
    axes = np.ascontiguousarray(points.T)
    totals, before = np.zeros(n), [0] * n
    for start in range(1, n, _BLOCK):
        stop = min(start + _BLOCK, n)
        # No total in the block exceeds that of walking it frame by frame. A predecessor whose acceleration term
        # alone costs more than that can never win.
        ceiling = (totals[start - 1] + single_steps[start - 1 : stop - 1].sum()) * (1 + _ROUNDING)
        least = np.maximum(lambda_acc * (effort[start] - effort[:start]) - d, 0) ** 2
        possible = totals[:start] + least <= ceiling
        # Within a pause every frame has the same step costs, so only one that lowers the total can win.
        possible[1:] &= ~paused[: start - 1] | (totals[1:start] < totals[: start - 1])
        possible[0] |= free_first_segment
        others = np.append(np.flatnonzero(possible), np.arange(start, stop))

        chord = np.zeros((stop - start, len(others)))
        for axis in axes:
            gap = axis[start:stop, None] - axis[others]
            chord += gap * gap
        np.sqrt(chord, out=chord)
        costs = (lambda_dist * chord + lambda_acc * (effort[start:stop, None] - effort[others]) - d) ** 2
        if free_first_segment:
            costs[chord[:, 0] <= d, 0] = 0
        reached, earlier = totals[others], len(others) - len(costs)
        for column, row in enumerate(costs, earlier):
            candidates = row[:column] + reached[:column]
            best = candidates.argmin()
            reached[column], before[others[column]] = candidates[best], int(others[best])
        totals[start:stop] = reached[earlier:]
    path = [n - 1]
    while path[-1]:
        path.append(before[path[-1]])
    return np.array(path[::-1])


def _check(points: np.ndarray, times: np.ndarray | None, d: float, lambda_dist: float, lambda_acc: float) -> None:
    if points.ndim != 2 or not np.isfinite(points).all():
        raise ValueError("the points must be finite, and of shape (frames, dimensions)")
    if times is not None and (np.shape(times) != (len(points),) or not (np.diff(times) >= 0).all()):
        raise ValueError("there must be one time for each point, and none may lie before the one before it")
    if not (0 < d < math.inf and lambda_dist >= 0 and lambda_acc >= 0):
        raise ValueError("d must be above 0, and no weight below 0")


def _summed_acceleration(points: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """For each of three or more frames, the sum of the sizes of the accelerations at all frames before it."""
    steps = np.ones(len(points) - 1) if times is None else np.maximum(np.diff(np.asarray(times, np.float64)), 1e-9)
    velocity = np.diff(points, axis=0) / steps[:, None]
    sizes = np.linalg.norm(np.diff(velocity, axis=0) / (0.5 * (steps[:-1] + steps[1:]))[:, None], axis=1)
    return np.cumsum(np.concatenate([[0], sizes[:1], sizes]))


def gripper_frames(gripper: np.ndarray, threshold: float = 0.05, max_gap: int | None = 20) -> np.ndarray:
    """Both frames of each change of a 0..1 gripper, and those between two changes at most `max_gap` apart."""
    events = np.flatnonzero(np.abs(np.diff(np.asarray(gripper, np.float64))) > threshold)
    marked = np.union1d(events, events + 1)
    if max_gap is None:
        return marked
    gaps = np.diff(marked)
    bridges = [np.arange(marked[at], marked[at + 1]) for at in np.flatnonzero((gaps > 1) & (gaps <= max_gap))]
    return np.unique(np.concatenate([marked, *bridges]))
