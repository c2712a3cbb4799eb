"""A column's values at the positions of a keep-plan."""

from __future__ import annotations

import math
import re

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from robodata.episode import Feature
from robodata.resampling import rotations
from robodata.resampling.commands import carry_commands, command_columns, drops_switch
from robodata.resampling.roles import column_names, is_action, named_grippers, rotations_of

_START_FLAG = re.compile(r"(^|[._/])(is_)?first$")
_END_FLAG = re.compile(r"(^|[._/])(is_)?(last|dones?|terminals?|terminated?|truncated|success|rewards?)(_episode)?$")
_DISCOUNT = re.compile(r"(^|[._/])discounts?$")  # 0 marks the last frame
_FEW_FRAMES = 3  # in so short an episode, having just two values says nothing about a column
_WRAP = 0.75  # of a full turn: an angle that jumps by more in one frame has wrapped


def nearest(positions: np.ndarray) -> np.ndarray:
    return np.floor(positions + 0.5).astype(np.int64)


def values_at(
    key: str,
    feature: Feature,
    values: np.ndarray,
    positions: np.ndarray,
    grippers: tuple[int, ...] = (),
    lost: list[str] | None = None,
) -> np.ndarray:
    """Whole positions take their frame's values unchanged. At the others, only what is continuous is interpolated.

    The names of the columns that lose a command or a flag are added to `lost`.
    """
    taken = nearest(positions)
    if not feature.numeric or not values.size:
        return values[taken]
    flat = values.reshape(len(values), -1)
    result = flat[taken]
    if values.dtype.kind == "f" and (fractional := positions % 1 != 0).any():
        result[fractional] = _interpolated(key, feature, flat.astype(np.float64), positions[fractional], grippers)
    losing = carry_commands(key, feature, flat, result, positions, taken, grippers)
    if flat.shape[1] == 1 and not named_grippers(key, feature):
        _carry_flag(key, flat, result)
    if lost is not None:
        if is_action(key):  # a switch of unknown meaning is not moved
            others = set(range(flat.shape[1])) - set(command_columns(key, feature, grippers))
            losing += [at for at in sorted(others) if drops_switch(flat[:, at], taken)]
        lost += _labels(key, feature, losing)
    return result.reshape(-1, *values.shape[1:])


def _labels(key: str, feature: Feature, columns: list[int]) -> list[str]:
    names = column_names(key, feature) if columns else ()
    return [names[at] if names[at].startswith(key) else f"{key}[{names[at]}]" for at in dict.fromkeys(columns)]


def _interpolated(
    key: str, feature: Feature, values: np.ndarray, positions: np.ndarray, grippers: tuple[int, ...]
) -> np.ndarray:
    before, weight = positions.astype(np.int64), (positions % 1)[:, None]
    a, b = values[before], values[before + 1]
    switches = _switches(key, values, (*grippers, *named_grippers(key, feature)))
    held = switches | _wraps(values, a, b)
    result = np.where(held, np.where(weight < 0.5, a, b), a + weight * (b - a))
    known: list[tuple[int, str]] = [(r.start, r.form) for r in rotations_of(key, feature)]
    for start, form in known or _unit_quaternions(values, switches):
        span = slice(start, start + rotations.width(form))
        result[:, span] = rotations.between(a[:, span], b[:, span], weight, form)
    return result


def _switches(key: str, values: np.ndarray, grippers: tuple[int, ...]) -> np.ndarray:
    """Which columns are commands or flags that happen to be stored as floats."""
    two_valued = ((values == values.min(axis=0)) | (values == values.max(axis=0))).all(axis=0)
    is_gripper = np.isin(np.arange(values.shape[1]), grippers)
    telling = len(values) > _FEW_FRAMES or bool(_END_FLAG.search(key) or _START_FLAG.search(key))
    return (two_valued & (is_gripper | telling)) | (is_gripper & np.isin(values, (-1, 0, 1)).all(axis=0))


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


def _unit_quaternions(values: np.ndarray, switches: np.ndarray) -> list[tuple[int, str]]:
    """Runs of four columns whose norm is 1 in every frame."""
    if values.shape[1] < 4:
        return []
    errors = np.abs(sliding_window_view(values**2, 4, axis=1).sum(axis=2) - 1).max(axis=0)
    starts: list[int] = []
    for start in sorted(np.flatnonzero(errors < 2e-3).tolist(), key=errors.__getitem__):
        if all(abs(start - other) >= 4 for other in starts) and not switches[start : start + 4].all():
            starts.append(start)
    return [(start, "quat_xyzw") for start in starts]  # the order makes no difference to interpolation


def _carry_flag(key: str, values: np.ndarray, result: np.ndarray) -> None:
    """A mark of the episode's first or last frame goes to the result's first or last, and to no other."""
    marked, is_flag = np.flatnonzero(values).tolist(), values.dtype == bool
    starts, ends = bool(_START_FLAG.search(key)), bool(_END_FLAG.search(key))
    if marked == [len(values) - 1] and (ends or (is_flag and not starts and len(values) > 1)):
        result[:-1], result[-1] = 0, values[-1]
    elif marked == [0] and starts:
        result[1:], result[0] = 0, values[0]
    elif ends and np.isin(values, (0, 1)).all() and values[-1].all():
        result[-1] = values[-1]
    elif _DISCOUNT.search(key) and len(values) > 1 and marked == list(range(len(values) - 1)):
        result[:-1], result[-1] = np.where(result[:-1] == 0, values[-2], result[:-1]), 0


def summed(
    key: str,
    feature: Feature,
    values: np.ndarray,
    positions: np.ndarray,
    grippers: tuple[int, ...],
    lost: list[str] | None = None,
) -> np.ndarray:
    """Delta actions, each covering the way from its position to the next; the last covers what remains.

    The `grippers` are not added up, but take the last command on that way.
    """
    flat = values.reshape(len(values), -1).astype(np.float64)
    bounds = np.append(positions, len(values)).astype(np.float64)
    whole = np.minimum(bounds.astype(np.int64), len(values) - 1)
    reached = (np.cumsum(flat, axis=0) - flat)[whole] + (bounds - whole)[:, None] * flat[whole]
    result = np.diff(reached, axis=0)
    for rotation in rotations_of(key, feature):
        span = slice(rotation.start, rotation.start + rotations.width(rotation.form))
        result[:, span] = rotations.composed(flat[:, span], bounds, rotation.form)
    last = np.maximum(np.ceil(bounds[1:]).astype(np.int64) - 1, whole[:-1])
    result[:, list(grippers)] = flat[last][:, list(grippers)]
    single = (np.diff(bounds) == 1) & (bounds[:-1] % 1 == 0)
    result[single] = flat[whole[:-1][single]]
    losing = carry_commands(key, feature, flat, result, positions, last, grippers)
    if lost is not None:
        lost += _labels(key, feature, losing)
    return result.reshape(-1, *values.shape[1:]).astype(values.dtype)
