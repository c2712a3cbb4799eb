"""Information-Standardized Trajectory Resampling: frames evenly spaced in distance plus acceleration."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

LOOK_BACK = 8192  # frames at which a step may start, besides the first. A pause counts as one.
MOST_STARTS = 2048  # of those, the most that are tried when bounds rule out no more
_BLOCK = 48  # frames whose step costs are computed in one array operation
_GROUP = 12  # frames that share one bound on their distance from a start
_FEW_STARTS = 128  # trying so few is faster than bounding their distances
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
    Within the limits of `LOOK_BACK` and `MOST_STARTS` the optimum is exact, and among equal totals the earliest
    predecessor wins.
    """
    return isr_search(points, times, d, lambda_dist, lambda_acc, free_first_segment)[0]


def isr_search(
    points: np.ndarray,
    times: np.ndarray | None,
    d: float,
    lambda_dist: float = 1.0,
    lambda_acc: float = 0.01,
    free_first_segment: bool = False,
) -> tuple[np.ndarray, bool]:
    """`isr_path`, and whether no limit was reached. The time is linear in the number of frames."""
    points = np.asarray(points, np.float64)
    _check(points, times, d, lambda_dist, lambda_acc)
    n = len(points)
    if n <= 2:
        return np.arange(n), True
    effort = _summed_acceleration(points, times)
    steps = _Steps(np.ascontiguousarray(points.T), effort, d, lambda_dist, lambda_acc)
    chords = np.linalg.norm(np.diff(points, axis=0), axis=1)
    single_steps = (lambda_dist * chords + lambda_acc * np.diff(effort) - d) ** 2
    paused = (points[1:] == points[:-1]).all(axis=1) & (effort[1:] == effort[:-1])
    totals, before, exact = np.zeros(n), [0] * n, True
    recent, newest_forgotten = np.empty(0, np.int64), 0
    for start in range(1, n, _BLOCK):
        block = np.arange(start, min(start + _BLOCK, n))
        # No total in the block exceeds that of walking it frame by frame, so a start that costs more cannot win.
        ceiling = (totals[start - 1] + single_steps[block - 1].sum()) * (1 + _ROUNDING)
        starts, complete = _possible_starts(steps, totals, recent, block, ceiling)
        exact &= complete and not (newest_forgotten and steps.least_by_effort(newest_forgotten, start) <= ceiling)

        others = np.concatenate([[0], starts, block])
        costs = steps.costs(others, block, free_first_segment)
        reached, earlier = totals[others], len(others) - len(block)
        for column, row in enumerate(costs, earlier):
            candidates = row[:column] + reached[:column]
            best = candidates.argmin()
            reached[column], before[others[column]] = candidates[best], int(others[best])
        totals[block] = reached[earlier:]

        # Within a pause every frame has the same step costs, so only one that lowers the total can win.
        recent = np.append(recent, block[~paused[block - 1] | (totals[block] < totals[block - 1])])
        if len(recent) > LOOK_BACK:
            recent, newest_forgotten = recent[-LOOK_BACK:], int(recent[-LOOK_BACK - 1])
    path = [n - 1]
    while path[-1]:
        path.append(before[path[-1]])
    return np.array(path[::-1]), exact


@dataclass(frozen=True)
class _Steps:
    """The costs of steps between the frames of one episode, and bounds on them from below."""

    axes: np.ndarray  # (dimensions, frames)
    effort: np.ndarray
    d: float
    lambda_dist: float
    lambda_acc: float

    def chords(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Of shape (ends, starts)."""
        squares = np.zeros((len(ends), len(starts)))
        gap = np.empty_like(squares)
        for axis in self.axes:
            np.subtract(axis[ends, None], axis[starts], out=gap)
            squares += np.square(gap, out=gap)
        return np.sqrt(squares, out=squares)

    def costs(self, starts: np.ndarray, ends: np.ndarray, first_is_free: bool) -> np.ndarray:
        chords = self.chords(starts, ends)
        efforts = self.effort[ends, None] - self.effort[starts]
        costs = (self.lambda_dist * chords + self.lambda_acc * efforts - self.d) ** 2
        if first_is_free:
            costs[chords[:, 0] <= self.d, 0] = 0
        return costs

    def least_by_effort(self, starts: np.ndarray | int, end: int) -> np.ndarray:
        """For a step to `end` or any later frame."""
        return np.maximum(self.lambda_acc * (self.effort[end] - self.effort[starts]) - self.d, 0) ** 2

    def least_by_distance(self, starts: np.ndarray, block: np.ndarray) -> np.ndarray:
        """For a step to any frame of the block, from the triangle inequality."""
        centres = block[min(_GROUP // 2, len(block) - 1) :: _GROUP]
        radius = self.chords(centres, block).min(axis=1).max()
        nearest = np.maximum(self.chords(starts, centres).min(axis=0) * (1 - _ROUNDING) - radius, 0)
        efforts = self.effort[block[0]] - self.effort[starts]
        return np.maximum(self.lambda_dist * nearest + self.lambda_acc * efforts - self.d, 0) ** 2


def _possible_starts(
    steps: _Steps, totals: np.ndarray, recent: np.ndarray, block: np.ndarray, ceiling: float
) -> tuple[np.ndarray, bool]:
    """The frames among `recent` from which a step into the block might win, and whether these are all of them."""
    starts = recent[totals[recent] + steps.least_by_effort(recent, block[0]) <= ceiling]
    if len(starts) <= _FEW_STARTS:
        return starts, True
    least = totals[starts] + steps.least_by_distance(starts, block)
    starts, least = starts[least <= ceiling], least[least <= ceiling]
    if len(starts) <= MOST_STARTS:
        return starts, True
    half = MOST_STARTS // 2  # the latest frames, and the most promising of the others
    promising = np.sort(np.argpartition(least[:-half], half)[:half])
    return np.append(starts[promising], starts[-half:]), False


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
