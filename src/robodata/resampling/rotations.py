"""Orientations in their several forms: in-between values, and the composition of small turns."""

from __future__ import annotations

import math

import numpy as np

PERIODS = {"euler_deg": 360.0, "euler_rad": 2 * math.pi}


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
        other_way = far * (1 - 2 * math.pi / np.maximum(_norm(far), 1e-12))
        far = np.where((_norm(other_way - near) < _norm(far - near)) & (_norm(far) > 1e-12), other_way, far)
        return near + weight * (far - near)
    period = PERIODS[form]
    turns = np.round((far - near) / period)
    value = near + weight * (far - near - turns * period)
    low = np.where(np.minimum(a, b) < 0, -period / 2, 0)
    return np.where(turns != 0, (value - low) % period + low, value)


def slerp(a: np.ndarray, b: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Unit quaternions, in either order of components."""
    a, b = _unit(a), _unit(b)
    cosine = (a * b).sum(axis=1, keepdims=True)
    turn = np.arccos(np.minimum(np.abs(cosine), 1)) / math.pi
    b = np.where(cosine < 0, -b, b)
    return _unit((1 - weight) * np.sinc((1 - weight) * turn) * a + weight * np.sinc(weight * turn) * b)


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


def _norm(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=1, keepdims=True)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(_norm(vectors), 1e-12)


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    scalar = a[:, :1] * b[:, :1] - (a[:, 1:] * b[:, 1:]).sum(axis=1, keepdims=True)
    return np.hstack([scalar, a[:, :1] * b[:, 1:] + b[:, :1] * a[:, 1:] + np.cross(a[:, 1:], b[:, 1:])])


def _to_quaternion(values: np.ndarray, form: str) -> np.ndarray:
    """As w, x, y, z."""
    if form.startswith("quat"):
        values = np.roll(values, 1, axis=1) if form == "quat_xyzw" else values
        return np.where(_norm(values) > 0, _unit(values), [1.0, 0, 0, 0])  # some recorders write no turn as zeros
    if form == "axis_angle":
        return np.hstack([np.cos(_norm(values) / 2), values * np.sinc(_norm(values) / (2 * math.pi)) / 2])
    x, y, z = (_to_quaternion(values * axis * 2 * math.pi / PERIODS[form], "axis_angle") for axis in np.eye(3))
    return _product(z, _product(y, x))


def _from_quaternion(quaternions: np.ndarray, form: str) -> np.ndarray:
    quaternions = np.where(quaternions[:, :1] < 0, -quaternions, quaternions)
    if form.startswith("quat"):
        return np.roll(quaternions, -1, axis=1) if form == "quat_xyzw" else quaternions
    if form == "axis_angle":
        return _unit(quaternions[:, 1:]) * 2 * np.arctan2(_norm(quaternions[:, 1:]), quaternions[:, :1])
    w, x, y, z = quaternions.T
    roll = np.arctan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))
    pitch = np.arcsin(np.clip(2 * (w * y - z * x), -1, 1))
    yaw = np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
    return np.column_stack([roll, pitch, yaw]) * PERIODS[form] / (2 * math.pi)
