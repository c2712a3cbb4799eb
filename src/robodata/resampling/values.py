"""A column's values at the positions of a keep-plan."""

from __future__ import annotations

import re

import numpy as np

from robodata.episode import Feature
from robodata.resampling import rotations
from robodata.resampling.commands import carry_commands, command_columns, drops_switch
from robodata.transforms import interpolation
from robodata.transforms.interpolation import interpolate, rotations_of
from robodata.transforms.roles import column_names, is_action, named_grippers

_START_FLAG = re.compile(r"(^|[._/])(is_)?first$")
_END_FLAG = re.compile(r"(^|[._/])(is_)?(last|dones?|terminals?|terminated?|truncated|success|rewards?)(_episode)?$")
_DISCOUNT = re.compile(r"(^|[._/])discounts?$")  # 0 marks the last frame
_FEW_FRAMES = 3  # in so short an episode, having just two values says nothing about a column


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
    before = positions.astype(np.int64)
    switches = _switches(key, values, (*grippers, *named_grippers(key, feature)))
    return interpolate(values, before, before + 1, positions % 1, rotations_of(feature), switches)


def _switches(key: str, values: np.ndarray, grippers: tuple[int, ...]) -> np.ndarray:
    """Which columns are commands or flags that happen to be stored as floats."""
    two_valued = ((values == values.min(axis=0)) | (values == values.max(axis=0))).all(axis=0)
    is_gripper = np.isin(np.arange(values.shape[1]), grippers)
    telling = len(values) > _FEW_FRAMES or bool(_END_FLAG.search(key) or _START_FLAG.search(key))
    return (two_valued & (is_gripper | telling)) | (is_gripper & np.isin(values, (-1, 0, 1)).all(axis=0))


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
    for rotation in rotations_of(feature):
        span = slice(rotation.start, rotation.start + interpolation.width(rotation.form))
        result[:, span] = rotations.composed(flat[:, span], bounds, rotation.form)
    last = np.maximum(np.ceil(bounds[1:]).astype(np.int64) - 1, whole[:-1])
    result[:, list(grippers)] = flat[last][:, list(grippers)]
    single = (np.diff(bounds) == 1) & (bounds[:-1] % 1 == 0)
    result[single] = flat[whole[:-1][single]]
    losing = carry_commands(key, feature, flat, result, positions, last, grippers)
    if lost is not None:
        lost += _labels(key, feature, losing)
    return result.reshape(-1, *values.shape[1:]).astype(values.dtype)
