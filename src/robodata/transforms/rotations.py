"""Converts orientations among Euler angles, rotation vectors, quaternions and 6D. Each row is one orientation.

Between the forms they are unit quaternions in the order w, x, y, z.
"""

from __future__ import annotations

import itertools
import math
import re
from dataclasses import dataclass

import numpy as np

from robodata.errors import UsageError, unknown
from robodata.transforms.interpolation import norm, unit

_IDENTITY = (1.0, 0.0, 0.0, 0.0)
_GIMBAL_LOCK = 1e-7  # radians from a pitch of 90 degrees
_TOLERANCE = 0.1  # by which a quaternion's length may differ from 1
_AXES = ["".join(axes) for letters in ("xyz", "XYZ") for axes in itertools.permutations(letters)]
_NAMES = {
    "rotvec": ("rx", "ry", "rz"),
    "quat_xyzw": ("qx", "qy", "qz", "qw"),
    "quat_wxyz": ("qw", "qx", "qy", "qz"),
    "6d_rows": ("r11", "r12", "r13", "r21", "r22", "r23"),
    "6d_columns": ("r11", "r21", "r31", "r12", "r22", "r32"),
}
_AMBIGUOUS = {"quat": "quat_xyzw or quat_wxyz", "quaternion": "quat_xyzw or quat_wxyz", "6d": "6d_rows or 6d_columns"}


@dataclass(frozen=True)
class Form:
    """How an orientation is written."""

    kind: str  # "euler", or a key of `_NAMES`
    axes: str = "xyz"  # of Euler angles, in SciPy's spelling: small letters are fixed axes, and capitals turn along
    degrees: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        angles = {"x": "roll", "y": "pitch", "z": "yaw"}
        return tuple(angles[axis] for axis in self.axes.lower()) if self.kind == "euler" else _NAMES[self.kind]

    @property
    def declared(self) -> str | None:
        """Its name as the form of a `Rotation`, which has none for 6D or other axes."""
        if self.kind == "euler":
            return ("euler_deg" if self.degrees else "euler_rad") if self.axes == "xyz" else None
        return {"rotvec": "axis_angle", "quat_xyzw": "quat_xyzw", "quat_wxyz": "quat_wxyz"}.get(self.kind)

    def __str__(self) -> str:
        return f"euler_{self.axes}_{'deg' if self.degrees else 'rad'}" if self.kind == "euler" else self.kind


def is_form(text: str) -> bool:
    return text.lower() in (*_NAMES, *_AMBIGUOUS, "axis_angle") or bool(_euler(text))


def _euler(text: str) -> re.Match[str] | None:
    return re.fullmatch(r"euler(?:_([xyz]{3}))?(?:_(deg|rad))?", text, re.IGNORECASE)


def parse_form(text: str) -> Form:
    """Also takes the forms of a `Rotation`."""
    name = text.lower()
    if name in _AMBIGUOUS:
        raise UsageError(f"{text} is written in two ways, so say which: {_AMBIGUOUS[name]}")
    if euler := _euler(text):
        if (axes := euler[1] or "xyz") not in _AXES:
            raise UsageError(f"{text} needs three different axes: xyz for fixed ones, XYZ for those that turn along")
        return Form("euler", axes, name.endswith("deg"))
    if name not in (*_NAMES, "axis_angle"):
        raise unknown("form of rotation", text, ["euler", "euler_deg", *_NAMES])
    return Form("rotvec" if name == "axis_angle" else name)


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The turn `b`, followed by the turn `a` about the fixed axes."""
    scalar = a[:, :1] * b[:, :1] - (a[:, 1:] * b[:, 1:]).sum(axis=1, keepdims=True)
    return np.hstack([scalar, a[:, :1] * b[:, 1:] + b[:, :1] * a[:, 1:] + np.cross(a[:, 1:], b[:, 1:])])


def inverse(quaternions: np.ndarray) -> np.ndarray:
    return quaternions * [1, -1, -1, -1]


def running_product(turns: np.ndarray) -> np.ndarray:
    """Each turn after all those before it, in log2(n) array operations."""
    total, reach = turns.copy(), 1
    while reach < len(total):
        total[reach:] = product(total[reach:], total[:-reach])
        reach *= 2
    return total


def check_rotations(values: np.ndarray, form: Form) -> None:
    """Raise `ValueError` for values that are no rotations, as when the wrong columns are named."""
    if form.kind.startswith("quat"):
        lengths = norm(values)[:, 0]
        if len(wrong := np.flatnonzero((np.abs(lengths - 1) > _TOLERANCE) & (lengths != 0))):
            raise ValueError(f"the quaternion at frame {wrong[0]} has the length {lengths[wrong[0]]:.3g}, not 1")
    elif form.kind.startswith("6d"):
        areas = norm(np.cross(unit(values[:, :3]), unit(values[:, 3:])))[:, 0]
        if len(wrong := np.flatnonzero(areas < 1e-3)):
            raise ValueError(f"the two vectors of the 6D rotation at frame {wrong[0]} are zero or parallel")


def to_quaternions(values: np.ndarray, form: Form) -> np.ndarray:
    if form.kind.startswith("quat"):
        values = np.roll(values, 1, axis=1) if form.kind == "quat_xyzw" else values
        return np.where(norm(values) == 0, _IDENTITY, unit(values))  # some recorders write no turn as zeros
    if form.kind == "rotvec":
        return np.hstack([np.cos(norm(values) / 2), values * np.sinc(norm(values) / (2 * math.pi)) / 2])
    if form.kind == "euler":
        angles, axes = np.deg2rad(values) if form.degrees else values, np.eye(3)[_axis_numbers(form)]
        turns = [to_quaternions(angles[:, at, None] * axes[at], Form("rotvec")) for at in range(3)]
        first, second, third = turns if form.axes.islower() else turns[::-1]
        return product(third, product(second, first))
    rows = _of_rows(values)
    return rows if form.kind == "6d_rows" else inverse(rows)


def from_quaternions(quaternions: np.ndarray, form: Form) -> np.ndarray:
    """A quaternion gets a w of at least 0, and a rotation vector a length of at most pi."""
    quaternions = np.where(quaternions[:, :1] < 0, -quaternions, quaternions)
    if form.kind.startswith("quat"):
        return np.roll(quaternions, -1, axis=1) if form.kind == "quat_xyzw" else quaternions
    if form.kind == "rotvec":
        return unit(quaternions[:, 1:]) * 2 * np.arctan2(norm(quaternions[:, 1:]), quaternions[:, :1])
    if form.kind == "euler":
        return np.rad2deg(_to_euler(quaternions, form)) if form.degrees else _to_euler(quaternions, form)
    w, x, y, z = (quaternions if form.kind == "6d_rows" else inverse(quaternions)).T
    first = [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)]
    second = [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)]
    return np.column_stack([*first, *second])


def _axis_numbers(form: Form) -> list[int]:
    return ["xyz".index(axis) for axis in form.axes.lower()]


def _of_rows(values: np.ndarray) -> np.ndarray:
    """From the first two rows of a matrix, which are made orthonormal first."""
    first = unit(values[:, :3])
    second = unit(values[:, 3:] - (first * values[:, 3:]).sum(axis=1, keepdims=True) * first)
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = first.T, second.T, np.cross(first, second).T
    # Each row is the quaternion times four times one of its components. The largest component gives the best digits.
    multiples = np.array(
        [
            [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
            [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
            [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
            [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
        ]
    )
    return unit(multiples[np.diagonal(multiples).argmax(axis=1), :, np.arange(len(values))])


def _to_euler(quaternions: np.ndarray, form: Form) -> np.ndarray:
    """The method of Bernardes and Viollet (2022), which stays exact in gimbal lock. The third angle is 0 there."""
    is_fixed = form.axes.islower()
    i, j, k = _axis_numbers(form) if is_fixed else _axis_numbers(form)[::-1]
    sign = (i - j) * (j - k) * (k - i) // 2
    w, along_i, along_j, along_k = quaternions[:, [0, i + 1, j + 1, k + 1]].T
    a, b, c, d = w - along_j, along_i + sign * along_k, w + along_j, sign * along_k - along_i
    middle = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b))
    half_sum, half_difference = np.arctan2(b, a), np.arctan2(d, c)
    other = -1 if is_fixed else 1  # in gimbal lock, only one of the two is defined
    half_difference = np.where(middle < _GIMBAL_LOCK, other * half_sum, half_difference)
    half_sum = np.where(middle > math.pi - _GIMBAL_LOCK, other * half_difference, half_sum)
    angles = np.column_stack([half_sum - half_difference, middle - math.pi / 2, sign * (half_sum + half_difference)])
    angles -= 2 * math.pi * np.round(angles / (2 * math.pi))
    return angles if is_fixed else angles[:, ::-1]
