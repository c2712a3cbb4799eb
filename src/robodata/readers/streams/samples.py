"""Takes a stream's values at the ticks of a grid."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from robodata.episode import FrameSource, StreamUse
from robodata.readers.streams.options import NS
from robodata.readers.streams.tracks import Sampling
from robodata.transforms.interpolation import interpolate, rotations_of
from robodata.video.frames import pick


@dataclass(frozen=True)
class Picks:
    """For each tick, the first and the last sample that its value is made from, and how far it lies between them."""

    before: np.ndarray
    after: np.ndarray
    weight: np.ndarray


def picks_at(sampling: Sampling, ticks: np.ndarray) -> Picks:
    """Within a gap, every method holds the last value."""
    times, limit = sampling.track.times_ns, sampling.max_age_ns
    before = np.searchsorted(times, ticks + sampling.rounding_ns, "right") - 1
    if sampling.method == "hold":
        return Picks(before, before, np.zeros(len(ticks)))
    is_on_tick = times[before] >= ticks - sampling.rounding_ns
    after = np.where(is_on_tick, before, np.minimum(before + 1, len(times) - 1))
    step = times[after] - times[before]
    if sampling.method == "nearest":
        is_next = times[after] - ticks < ticks - times[before]
        if limit is not None:
            is_next &= step <= 2 * limit + 1
        nearest = np.where(is_next, after, before)
        return Picks(nearest, nearest, np.zeros(len(ticks)))
    if limit is not None:
        after = np.where(step > limit + 1, before, after)
    return Picks(before, after, np.where(after > before, (ticks - times[before]) / np.maximum(step, 1), 0))


def values_at(sampling: Sampling, picks: Picks) -> np.ndarray | FrameSource:
    values = sampling.track.values
    assert values is not None
    if not isinstance(values, np.ndarray):
        return pick(values, picks.before)
    result = values[picks.before]
    between = picks.after > picks.before
    if values.dtype.kind != "f" or not between.any():
        return result
    matrix = values.reshape(len(values), -1).astype(np.float64)
    before, discrete = picks.before[between], _discrete_columns(matrix)
    rotations = rotations_of(sampling.track.columns) if sampling.track.columns else ()
    with np.errstate(invalid="ignore"):
        mixed = interpolate(matrix, before, picks.after[between], picks.weight[between], rotations, discrete)
    # A switch changes when its sample says so, and not half a step earlier. Rotations are not switches.
    nearer = np.where(picks.weight[between] < 0.5, before, picks.after[between])
    mixed = np.where(discrete & (mixed == matrix[nearer]), matrix[before], mixed)
    result[between] = mixed.reshape(-1, *values.shape[1:])
    return result


def _discrete_columns(matrix: np.ndarray) -> np.ndarray:
    """Mark the flags, modes and open-or-closed commands that happen to be stored as floats."""
    is_two_valued = ((matrix == matrix.min(axis=0)) | (matrix == matrix.max(axis=0))).all(axis=0)
    is_whole = (matrix == np.rint(matrix)).all(axis=0)
    mostly_stays = (np.diff(matrix, axis=0) == 0).mean(axis=0) >= 0.5
    return (is_two_valued & (len(matrix) > 3)) | (is_whole & mostly_stays)


def ages_at(sampling: Sampling, picks: Picks, ticks: np.ndarray) -> np.ndarray:
    """Return the seconds between each tick and its sample. An interpolated value is as old as the nearer of its two."""
    times = sampling.track.times_ns
    return np.minimum(np.abs(ticks - times[picks.before]), np.abs(times[picks.after] - ticks)) / NS


def use_of(sampling: Sampling, picks: Picks, ages: np.ndarray) -> StreamUse:
    track = sampling.track
    is_repeat = (np.diff(picks.before) == 0) & (picks.after[1:] == picks.before[1:]) & (picks.weight[:-1] == 0)
    used = np.union1d(picks.before, picks.after)
    return StreamUse(
        feature=track.feature,
        stream=track.name,
        method=sampling.method,
        frames=len(ages),
        median_age=float(np.median(ages)),
        worst_age=float(ages.max()),
        repeated=int(is_repeat.sum()),
        unused=int(used[-1] - used[0] + 1 - len(used)),
    )
