"""Values between two samples. Rotations go the short way, and switches and angles that wrap are never averaged."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from robodata.episode import Feature, Rotation

PERIODS = {"euler_deg": 360.0, "euler_rad": 2 * math.pi}
_WRAP = 0.75  # of a full turn: an angle that jumps by more in one step has wrapped


def interpolate(
    values: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    weight: np.ndarray,
    rotations: Sequence[Rotation],
    switches: np.ndarray,
) -> np.ndarray:
    """Return rows that lie `weight` of the way from the rows `before` to the rows `after` of a float64 matrix.

    The columns marked in `switches`, and angles at the step where they wrap, take the nearer row. Without `rotations`,
    any four columns of unit length count as a quaternion.
    """
    a, b, weight = values[before], values[after], weight[:, None]
    stepped = switches | _wraps(values, a, b)
    result = np.where(stepped, np.where(weight < 0.5, a, b), a + weight * (b - a))
    for rotation in rotations or _unit_quaternions(values, switches):
        span = slice(rotation.start, rotation.start + width(rotation.form))
        result[:, span] = between(a[:, span], b[:, span], weight, rotation.form)
    return result


def rotations_of(feature: Feature) -> tuple[Rotation, ...]:
    """Return the rotations that the reader knows of, or else the quaternions that the column names spell out."""
    if feature.rotations:
        return feature.rotations
    has_names = feature.names is not None and len(feature.names) == math.prod(feature.shape)
    names = [name.lower() for name in feature.names or ()] if has_names else []
    found = []
    for start in range(len(names) - 3):
        four = names[start : start + 4]
        if len({name[:-1] for name in four}) == 1 and re.search(r"q|ori|rot", four[0]):
            order = "".join(name[-1:] for name in four)
            if order in ("xyzw", "wxyz"):
                found.append(Rotation(start, "quat_xyzw" if order == "xyzw" else "quat_wxyz"))
    return tuple(found)


def width(form: str) -> int:
    return 4 if form.startswith("quat") else 3


def between(a: np.ndarray, b: np.ndarray, weight: np.ndarray, form: str) -> np.ndarray:
    """The orientations that lie the short way from `a` to `b`. `weight` has shape (rows, 1)."""
    # Setting out from the nearer of the two keeps its spelling of the orientation.
    near, far = np.where(weight < 0.5, a, b), np.where(weight < 0.5, b, a)
    weight = np.minimum(weight, 1 - weight)
    if form.startswith("quat"):
        return slerp(near, far, weight)
    if form == "axis_angle":
        other_way = far * (1 - 2 * math.pi / np.maximum(norm(far), 1e-12))
        far = np.where((norm(other_way - near) < norm(far - near)) & (norm(far) > 1e-12), other_way, far)
        return near + weight * (far - near)
    period = PERIODS[form]
    turns = np.round((far - near) / period)
    value = near + weight * (far - near - turns * period)
    low = np.where(np.minimum(a, b) < 0, -period / 2, 0)
    return np.where(turns != 0, (value - low) % period + low, value)


def slerp(a: np.ndarray, b: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Unit quaternions, in either order of components."""
    a, b = unit(a), unit(b)
    cosine = (a * b).sum(axis=1, keepdims=True)
    turn = np.arccos(np.minimum(np.abs(cosine), 1)) / math.pi
    b = np.where(cosine < 0, -b, b)
    return unit((1 - weight) * np.sinc((1 - weight) * turn) * a + weight * np.sinc(weight * turn) * b)


def norm(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=1, keepdims=True)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(norm(vectors), 1e-12)


def _wraps(values: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Where a column of unknown meaning behaves like an angle that wraps between `a` and `b`."""
    wraps = np.zeros(a.shape, bool)
    low, high = values.min(axis=0), values.max(axis=0)
    for period in (2 * math.pi, 360.0):
        edge = 1.001 * period
        one_turn = (np.maximum(-low, high) <= edge / 2) | ((low >= 0) & (high <= edge))
        wraps |= one_turn & (np.abs(b - a) > _WRAP * period)
    if values.shape[1] >= 3:  # at half a turn, a rotation vector turns into its opposite
        before, after = sliding_window_view(a, 3, axis=1), sliding_window_view(b, 3, axis=1)
        flips = (np.abs(np.linalg.norm(before, axis=2) - math.pi) < 0.3) & (
            np.linalg.norm(before + after, axis=2) < 0.5
        )
        for offset in range(3):
            wraps[:, offset : offset + flips.shape[1]] |= flips
    return wraps


def _unit_quaternions(values: np.ndarray, switches: np.ndarray) -> list[Rotation]:
    """Runs of four columns whose norm is 1 in every frame."""
    if values.shape[1] < 4:
        return []
    errors = np.abs(sliding_window_view(values**2, 4, axis=1).sum(axis=2) - 1).max(axis=0)
    starts: list[int] = []
    for start in sorted(np.flatnonzero(errors < 2e-3).tolist(), key=errors.__getitem__):
        if all(abs(start - other) >= 4 for other in starts) and not switches[start : start + 4].all():
            starts.append(start)
    return [Rotation(start, "quat_xyzw") for start in starts]  # the order makes no difference to interpolation
