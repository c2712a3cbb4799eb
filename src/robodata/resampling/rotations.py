"""Composes small turns, in each of the forms that an orientation can have."""

from __future__ import annotations

import math

import numpy as np

from robodata.transforms.interpolation import PERIODS, norm, slerp, unit


def composed(turns: np.ndarray, bounds: np.ndarray, form: str) -> np.ndarray:
    """The one turn that equals those from each bound to the next. A bound may fall within a turn.

    Turns are about the fixed axes, so a later one multiplies from the left.
    """
    total = np.concatenate([[[1.0, 0, 0, 0]], _to_quaternion(turns, form)])
    reach = 1
    while reach < len(total):  # a running product in log2(n) array operations
        total[reach:] = _product(total[reach:], total[:-reach])
        reach *= 2
    whole = np.minimum(bounds.astype(np.int64), len(turns) - 1)
    at = slerp(total[whole], total[whole + 1], (bounds - whole)[:, None])
    return _from_quaternion(_product(at[1:], at[:-1] * [1, -1, -1, -1]), form)


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    scalar = a[:, :1] * b[:, :1] - (a[:, 1:] * b[:, 1:]).sum(axis=1, keepdims=True)
    return np.hstack([scalar, a[:, :1] * b[:, 1:] + b[:, :1] * a[:, 1:] + np.cross(a[:, 1:], b[:, 1:])])


def _to_quaternion(values: np.ndarray, form: str) -> np.ndarray:
    """As w, x, y, z."""
    if form.startswith("quat"):
        values = np.roll(values, 1, axis=1) if form == "quat_xyzw" else values
        return np.where(norm(values) > 0, unit(values), [1.0, 0, 0, 0])  # some recorders write no turn as zeros
    if form == "axis_angle":
        return np.hstack([np.cos(norm(values) / 2), values * np.sinc(norm(values) / (2 * math.pi)) / 2])
    x, y, z = (_to_quaternion(values * axis * 2 * math.pi / PERIODS[form], "axis_angle") for axis in np.eye(3))
    return _product(z, _product(y, x))


def _from_quaternion(quaternions: np.ndarray, form: str) -> np.ndarray:
    quaternions = np.where(quaternions[:, :1] < 0, -quaternions, quaternions)
    if form.startswith("quat"):
        return np.roll(quaternions, -1, axis=1) if form == "quat_xyzw" else quaternions
    if form == "axis_angle":
        return unit(quaternions[:, 1:]) * 2 * np.arctan2(norm(quaternions[:, 1:]), quaternions[:, :1])
    w, x, y, z = quaternions.T
    roll = np.arctan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))
    pitch = np.arcsin(np.clip(2 * (w * y - z * x), -1, 1))
    yaw = np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
    return np.column_stack([roll, pitch, yaw]) * PERIODS[form] / (2 * math.pi)
