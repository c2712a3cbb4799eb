"""Follows the recorded operations of `--transform` on values. It shares no code with `transforms/`.

Each value is a range, since an earlier run may have blended it. Rotations are worked out as matrices.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Record = Mapping[str, Any]

_ROUNDING = 4 * float(np.finfo(np.float32).eps)  # as a share of a column's largest value
_NEAR_LOCK = 0.05  # the cosine of a pitch at which roll and yaw can no longer be told apart


@dataclass(frozen=True)
class Span:
    """The least and the most of each value, as (frames, columns), and by how much rounding may pass each column's."""

    low: np.ndarray
    high: np.ndarray
    error: np.ndarray

    def columns(self, places: Sequence[int]) -> Span:
        return Span(self.low[:, places], self.high[:, places], self.error[list(places)])

    def rows(self, offset: int) -> Span:
        """Each row replaced by the one `offset` later, or else by the nearest that exists."""
        rows = np.clip(np.arange(len(self.low)) + offset, 0, len(self.low) - 1)
        return Span(self.low[rows], self.high[rows], self.error)

    def rising(self, function: Callable[[np.ndarray], np.ndarray], slope: Any = 1) -> Span:
        return Span(function(self.low.astype(float)), function(self.high.astype(float)), self.error * slope)

    def linear(self, factor: Any, offset: Any = 0) -> Span:
        ends = [np.where(np.equal(factor, 0), 0, end.astype(float)) * factor + offset for end in (self.low, self.high)]
        return Span(np.minimum(*ends), np.maximum(*ends), self.error * np.abs(factor))

    def plus(self, other: Span) -> Span:
        return Span(self.low.astype(float) + other.low, self.high.astype(float) + other.high, self.error + other.error)


def largest(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The largest finite size in each column."""
    size = np.maximum(np.abs(low.astype(float)), np.abs(high.astype(float)))
    return np.where(np.isfinite(size), size, 0).max(axis=0)


def _beside(spans: Sequence[Span]) -> Span:
    return Span(*(np.hstack([getattr(span, name) for span in spans]) for name in ("low", "high", "error")))


def keys_read(step: Record) -> list[str]:
    """The features that a recorded transform of values reads."""
    is_built = step["operations"][0]["name"] == "from" and step["columns"] is None
    others = [key for operation in step["operations"] for key, _ in operation["inputs"]]
    return others if is_built else [step["key"], *others]


def follow(step: Record, features: Mapping[str, Span]) -> Span:
    """What a recorded transform makes of its feature, given those that it reads."""
    whole, places = features[keys_read(step)[0]], step["columns"]
    span = whole if places is None else whole.columns(places)
    for operation in step["operations"]:
        inputs = [features[key].columns(columns) for key, columns in operation["inputs"]]
        if operation["name"] in _MOVES:
            span = _MOVES[operation["name"]](span, operation, inputs)
        else:
            span = _ARITHMETIC[operation["name"]](span, operation, inputs)
            span = Span(span.low, span.high, span.error + _ROUNDING * largest(span.low, span.high))
    if places is not None:
        span = _beside([whole, span]).columns(_layout(len(whole.error), places, len(span.error)))
    kind = step["dtype"] if np.dtype(step["dtype"]).kind == "f" else span.low.dtype
    return Span(span.low.astype(kind), span.high.astype(kind), span.error)


def _layout(width: int, places: Sequence[int], new_width: int) -> list[int]:
    """Which of the old columns, followed by the new ones, each column of the result is."""
    new = list(range(width, width + new_width))
    if new_width == len(places):
        return [new[places.index(at)] if at in places else at for at in range(width)]
    return [column for at in range(width) for column in (new if at == min(places) else [] if at in places else [at])]


def _padded(span: Span, width: int) -> Span:
    zeros = np.zeros((len(span.low), width - len(span.error)), span.low.dtype)
    return _beside([span, Span(zeros, zeros, np.zeros(zeros.shape[1]))])


def _threshold(span: Span, operation: Record, inputs: Sequence[Span]) -> Span:
    """The comparison is one of float32 numbers."""
    ends = [
        np.where(end.astype(np.float32) > np.float32(operation["at"]), operation["above"], operation["below"])
        for end in (span.low - span.error, span.high + span.error)
    ]
    return Span(np.minimum(*ends), np.maximum(*ends), np.zeros_like(span.error))


def _delta(span: Span, operation: Record, inputs: Sequence[Span]) -> Span:
    start = inputs[0] if inputs else span.rows(-1)
    if (form := operation["form"]) is None:
        return span.plus(start.linear(-1))
    turns = _matrices(span, form) @ _matrices(start, form).swapaxes(1, 2)
    return _written(turns, form, _angle_error(span, form) + _angle_error(start, form))


def _absolute(span: Span, operation: Record, inputs: Sequence[Span]) -> Span:
    frames = len(span.low)
    if (form := operation["form"]) is None:
        return span.plus(inputs[0]) if inputs else span.rising(np.add.accumulate, frames)
    turns, error = _matrices(span, form), _angle_error(span, form)
    if inputs:
        return _written(turns @ _matrices(inputs[0], form), form, error + _angle_error(inputs[0], form))
    for frame in range(1, frames):
        turns[frame] = turns[frame] @ turns[frame - 1]
    return _written(turns, form, error * frames)


def _rotation(span: Span, operation: Record, inputs: Sequence[Span]) -> Span:
    old, new = operation["from"], operation["to"]
    if old.startswith("quat") and new.startswith("quat"):
        return span.columns([old[-4:].index(letter) for letter in new[-4:]])
    return _written(_matrices(span, old), new, _angle_error(span, old))


_Rule = Callable[[Span, Record, Sequence[Span]], Span]
_MOVES: dict[str, _Rule] = {
    "select": lambda span, operation, _: span.columns(operation["columns"]),
    "names": lambda span, *_: span,
    "pad": lambda span, operation, _: _padded(span, operation["width"]),
    "shift": lambda span, operation, _: span.rows(operation["rows"]),
    "from": lambda span, operation, inputs: _beside(inputs),
}
_ARITHMETIC: dict[str, _Rule] = {
    "deg2rad": lambda span, *_: span.linear(np.pi / 180),
    "rad2deg": lambda span, *_: span.linear(180 / np.pi),
    "scale": lambda span, operation, _: span.linear(np.array(operation["by"])),
    "offset": lambda span, operation, _: span.linear(1, np.array(operation["by"])),
    "invert": lambda span, operation, _: span.linear(-1, operation["low"] + operation["high"]),
    "clip": lambda span, operation, _: span.rising(lambda values: values.clip(operation["low"], operation["high"])),
    "threshold": _threshold,
    "delta": _delta,
    "absolute": _absolute,
    "rotation": _rotation,
}


def _angle_error(span: Span, form: str) -> float:
    """By how many radians rounding may have turned the rotations."""
    return 4 * float(span.error.max()) * (np.pi / 180 if form.endswith("deg") else 1) + 1e-7


def _matrices(span: Span, form: str) -> np.ndarray:
    """NaN for a frame whose values are known only as a range."""
    values = np.where((span.low == span.high).all(axis=1, keepdims=True), span.low.astype(float), np.nan)
    if form.startswith("6d"):
        first = _unit(values[:, :3])
        third = _unit(np.cross(first, values[:, 3:]))
        return np.stack([first, np.cross(third, first), third], axis=1 if form == "6d_rows" else 2)
    if form.startswith("quat"):
        w, axis = values[:, form[-4:].index("w")], values[:, [form[-4:].index(letter) for letter in "xyz"]]
        return _about(_unit(axis) * 2 * np.arctan2(np.linalg.norm(axis, axis=1), w)[:, None])
    if form == "rotvec":
        return _about(values)
    _, axes, unit = form.split("_")
    matrices = np.eye(3)
    for letter, angles in zip(axes, values.T * (np.pi / 180 if unit == "deg" else 1)):
        turn = _about(np.outer(angles, np.eye(3)["xyz".index(letter.lower())]))
        matrices = turn @ matrices if letter.islower() else matrices @ turn
    return matrices


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)


def _about(vectors: np.ndarray) -> np.ndarray:
    """Rodrigues' formula: the matrices of rotation vectors."""
    angles = np.linalg.norm(vectors, axis=1)[:, None, None]
    cross = np.cross(np.eye(3), _unit(vectors)[:, None])
    return np.eye(3) + np.sin(angles) * cross + (1 - np.cos(angles)) * cross @ cross


def _written(matrices: np.ndarray, form: str, error: float) -> Span:
    """The rotations in a form. Where a hair's breadth decides between two spellings, both are allowed."""
    unknown = np.isnan(matrices).any(axis=(1, 2))
    matrices = np.where(unknown[:, None, None], np.eye(3), matrices)
    if form.startswith("6d"):
        low = high = (matrices if form == "6d_rows" else matrices.swapaxes(1, 2))[:, :2].reshape(-1, 6)
    elif form.startswith("euler"):
        error /= _NEAR_LOCK
        low, high = _euler_angles(matrices, form.split("_")[1], error)
    else:
        low, high = _quaternion_or_vector(matrices, form, error)
    low, high = np.where(unknown[:, None], -np.inf, low), np.where(unknown[:, None], np.inf, high)
    return Span(low, high, np.full(low.shape[1], 2 * error)).linear(180 / np.pi if form.endswith("deg") else 1)


def _euler_angles(matrices: np.ndarray, axes: str, error: float) -> tuple[np.ndarray, np.ndarray]:
    i, j, k = ("xyz".index(axis) for axis in (axes if axes.islower() else axes[::-1].lower()))
    sign = 1 if (j - i) % 3 == 1 else -1
    cosine = np.hypot(matrices[:, i, i], matrices[:, j, i])
    angles = np.column_stack(
        [
            np.arctan2(sign * matrices[:, k, j], matrices[:, k, k]),
            np.arctan2(-sign * matrices[:, k, i], cosine),
            np.arctan2(sign * matrices[:, j, i], matrices[:, i, i]),
        ][:: 1 if axes.islower() else -1]
    )
    is_open = np.abs(angles) > np.pi - error
    is_open[:, ::2] |= (cosine < _NEAR_LOCK)[:, None]
    return np.where(is_open, -np.pi, angles), np.where(is_open, np.pi, angles)


def _quaternion_or_vector(matrices: np.ndarray, form: str, error: float) -> tuple[np.ndarray, np.ndarray]:
    axes = np.linalg.svd(matrices - np.eye(3))[2][:, -1]  # the direction that a rotation leaves alone
    skew = (matrices - matrices.swapaxes(1, 2))[:, [2, 0, 1], [1, 2, 0]]
    angles = np.arctan2((skew * axes).sum(axis=1), np.trace(matrices, axis1=1, axis2=2) - 1)[:, None]
    values = axes * angles
    if form.startswith("quat"):
        values = np.hstack([np.cos(angles / 2), axes * np.sin(angles / 2)])[:, ["wxyz".index(c) for c in form[-4:]]]
    is_half_turn = np.abs(angles) > np.pi - error
    return np.where(is_half_turn, -np.abs(values), values), np.where(is_half_turn, np.abs(values), values)
