"""The operations of `--transform` on values. Each takes the chosen columns as a matrix with one row a frame.

An entry of `OPERATIONS` checks a call's arguments against the columns while the job is planned. It returns the function
that workers run, and the columns that this gives.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from robodata.episode import Feature
from robodata.errors import UsageError, count, some
from robodata.transforms import rotations
from robodata.transforms.columns import GRIPPER, PARTS, Column, columns_of, find_columns, rotations_in
from robodata.transforms.rotations import Form
from robodata.transforms.syntax import Call, parse_selection, split

MAX_COLUMNS = 65_536  # that pad may give
_MAX_SHIFT = 1_000_000


@dataclass(frozen=True)
class Input:
    """Some columns of a feature."""

    key: str
    places: tuple[int, ...]


@dataclass(frozen=True)
class Operand:
    """What an operation is applied to."""

    columns: Sequence[Column]
    places: Sequence[int]  # of the chosen columns in their feature
    width: int  # of that feature
    find: Callable[[str], tuple[str, Feature]]  # another numeric feature, with its key, by the name that was typed
    warn: Callable[[str], None]


@dataclass(frozen=True)
class Operation:
    compute: Callable[..., np.ndarray]  # takes the values, and those of each input; raises `ValueError` for bad ones
    columns: Sequence[Column]  # of the result
    settings: Mapping[str, Any] = field(default_factory=dict)  # for the provenance
    inputs: tuple[Input, ...] = ()
    only_moves: bool = False  # it does no arithmetic, so whole numbers stay whole


def _as_plain_numbers(columns: Sequence[Column]) -> list[Column]:
    """After arithmetic, columns are no longer known to form a rotation."""
    return [Column(column.name) for column in columns]


def _change_unit(call: Call, operand: Operand) -> Operation:
    call.expect(call.name, 0)
    old, new = ("euler_deg", "euler_rad") if call.name == "deg2rad" else ("euler_rad", "euler_deg")
    grippers = [column.name for column in operand.columns if GRIPPER.search(column.name or "")]
    if grippers and len(operand.columns) == operand.width > len(grippers):
        operand.warn(f"it also converts {some(grippers)}, which is seldom an angle; [COLUMNS] after the key skips that")
    if any(column.part.startswith((new, "quat")) for column in operand.columns):
        operand.warn(f"some of these columns are known not to be in {'degrees' if old == 'euler_deg' else 'radians'}")
    columns = [Column(c.name, c.part.replace(old, new) if c.part.startswith(old) else "") for c in operand.columns]
    return Operation(np.deg2rad if call.name == "deg2rad" else np.rad2deg, columns)


def _scale_or_offset(call: Call, operand: Operand) -> Operation:
    width = len(operand.columns)
    numbers = call.numbers(f"{call.name}(N), or with one number for each of the {count(width, 'column')}", 1, width)
    function: Callable[..., np.ndarray] = np.multiply if call.name == "scale" else np.add
    compute = partial(function, np.array(numbers))
    return Operation(compute, _as_plain_numbers(operand.columns), {"by": numbers})


def _clip(call: Call, operand: Operand) -> Operation:
    low, high = call.numbers("clip(LOW,HIGH)", 2)
    if low > high:
        raise UsageError(f"clip takes the lower limit first, as in clip({high:g},{low:g})")
    columns = [Column(c.name) if c.part.startswith("quat") else c for c in operand.columns]
    return Operation(partial(np.clip, a_min=low, a_max=high), columns, {"low": low, "high": high})


def _invert(call: Call, operand: Operand) -> Operation:
    low, high = call.numbers("invert or invert(LOW,HIGH)", 0, 2) or (0.0, 1.0)
    return Operation(partial(np.subtract, low + high), _as_plain_numbers(operand.columns), {"low": low, "high": high})


def _threshold(call: Call, operand: Operand) -> Operation:
    at, *levels = call.numbers("threshold(AT) or threshold(AT,BELOW,ABOVE)", 1, 3)
    below, above = levels or (0.0, 1.0)
    settings: dict[str, Any] = {"at": at, "below": below, "above": above}
    return Operation(partial(_two_levels, **settings), _as_plain_numbers(operand.columns), settings)


def _two_levels(values: np.ndarray, at: float, below: float, above: float) -> np.ndarray:
    # Trainers work in float32, and a 0.1 that was stored so is not above a threshold of 0.1.
    is_above = values.astype(np.float32) > np.float32(at)
    return np.where(np.isnan(values), values, np.where(is_above, above, below))


def _select(call: Call, operand: Operand) -> Operation:
    places = find_columns(call.arguments, operand.columns)
    columns = [operand.columns[at] for at in places]
    return Operation(partial(np.take, indices=places, axis=1), columns, {"columns": places}, only_moves=True)


def _names(call: Call, operand: Operand) -> Operation:
    width = len(operand.columns)
    call.expect(f"with one name for each of the {count(width, 'column')}, or with none to remove them", 0, width)
    if len(set(call.arguments)) < len(call.arguments):
        raise UsageError("two columns would have the same name")
    columns = [replace(column, name=name) for column, name in zip_longest(operand.columns, call.arguments)]
    return Operation(np.asarray, columns, only_moves=True)


def _pad(call: Call, operand: Operand) -> Operation:
    (width,), own = call.whole_numbers("pad(WIDTH)", 1), len(operand.columns)
    if not own <= width <= MAX_COLUMNS:
        raise UsageError(f"pad takes the new width, from the present {own} up to {MAX_COLUMNS:,}; not {width}")
    is_named = any(column.name for column in operand.columns)
    columns = [*operand.columns, *(Column(f"pad_{at}" if is_named else None) for at in range(own, width))]
    return Operation(partial(np.pad, pad_width=((0, 0), (0, width - own))), columns, {"width": width}, only_moves=True)


def _shift(call: Call, operand: Operand) -> Operation:
    drop = call.arguments[-1:] == ("drop",)
    (rows,) = Call(call.name, call.arguments[:-1] if drop else call.arguments).whole_numbers("shift(ROWS[,drop])", 1)
    if abs(rows) > _MAX_SHIFT:
        raise UsageError(f"shift moves values by at most {_MAX_SHIFT:,} rows")
    return Operation(partial(_shifted, rows=rows), operand.columns, {"rows": rows, "drop": drop}, only_moves=True)


def _shifted(values: np.ndarray, rows: int) -> np.ndarray:
    return values[np.clip(np.arange(len(values)) + rows, 0, len(values) - 1)]


def _from(call: Call, operand: Operand) -> Operation:
    call.expect("from(KEY) or from(KEY+KEY)", 1)
    inputs, parts = [], []
    for selection in map(parse_selection, split(call.arguments[0], "+")):
        key, feature = operand.find(selection.key)
        places = find_columns(selection.columns, own := columns_of(feature))
        inputs.append(Input(key, tuple(places)))
        parts.append([own[at] for at in places])
    return Operation(_joined, _joined_columns(inputs, parts), inputs=tuple(inputs), only_moves=True)


def _joined(_: np.ndarray, *parts: np.ndarray) -> np.ndarray:
    return np.hstack(parts)


def _joined_columns(inputs: Sequence[Input], parts: Sequence[Sequence[Column]]) -> list[Column]:
    """Where several features are joined, their keys name the columns that have no name, or the name of another."""
    names = [column.name for part in parts for column in part]
    if len({own.key for own in inputs}) == 1:
        return [column for part in parts for column in part]
    columns = []
    for own, part in zip(inputs, parts):
        stem = own.key.removeprefix("observation.")
        for at, column in zip(own.places, part):
            if column.name is None:
                column = replace(column, name=stem if own.places == (0,) else f"{stem}_{at}")
            elif names.count(column.name) > 1:
                column = replace(column, name=f"{stem}.{column.name}")
            columns.append(column)
    return columns


def _form_of(text: str, operand: Operand) -> Form:
    """The form in which the user says that the columns are."""
    form = rotations.parse_form(text)
    if len(form.names) != len(operand.columns):
        have = count(len(operand.columns), "column")
        raise UsageError(f"{text} has {len(form.names)} columns, but is applied to {have}; name them, as in KEY[3:6]")
    for known in rotations_in(operand.columns):
        if known.form != form.declared:
            operand.warn(f"the source gives these columns as {known.form}, but they are read as {text}")
    return form


def _rotation(call: Call, operand: Operand) -> Operation:
    call.expect("rotation(FROM,TO), as in rotation(quat_xyzw,euler)", 2)
    old, new = _form_of(call.arguments[0], operand), rotations.parse_form(call.arguments[1])
    old_names = [column.name or "" for column in operand.columns]
    shared = os.path.commonprefix(old_names)  # noqa: RUF071 (names, not paths)
    stem = re.sub(r"[^\W_]*$", "", shared)  # eef_ of eef_qx, eef_qy and the rest
    parts = PARTS.get(new.declared, ("",) * len(new.names))
    columns = [Column(stem + name if all(old_names) else None, part) for name, part in zip(new.names, parts)]
    return Operation(partial(_converted, old=old, new=new), columns, {"from": str(old), "to": str(new)})


def _quaternions(values: np.ndarray, form: Form) -> np.ndarray:
    rotations.check_rotations(values, form)
    return rotations.to_quaternions(values, form)


def _converted(values: np.ndarray, old: Form, new: Form) -> np.ndarray:
    quaternions = _quaternions(values, old)
    if old.kind.startswith("quat") and new.kind.startswith("quat"):  # only the order changes, and never the sign
        return values[:, [old.names.index(name) for name in new.names]]
    return rotations.from_quaternions(quaternions, new)


def _delta_or_absolute(call: Call, operand: Operand) -> Operation:
    """Both take a feature to count from, a form of rotation, both or neither."""
    arguments = list(call.arguments)
    form = _form_of(arguments.pop(), operand) if arguments and rotations.is_form(arguments[-1]) else None
    if len(arguments) > 1:
        raise UsageError(f"{call.name} takes a KEY, a form of rotation such as rotvec, or both in that order")
    if form is None:
        _check_plain_difference(call, operand)
    if call.name == "absolute" and not arguments:
        operand.warn("each episode's sum starts at 0; absolute(KEY) adds the changes to a state instead")
    inputs = tuple(_reference(text, operand) for text in arguments)
    compute = partial(_delta if call.name == "delta" else _absolute, form=form)
    columns = operand.columns
    if form and form.declared:
        columns = [Column(column.name, part) for column, part in zip(columns, PARTS[form.declared])]
    return Operation(compute, columns, {"form": str(form) if form else None}, inputs)


def _check_plain_difference(call: Call, operand: Operand) -> None:
    for known in rotations_in(operand.columns):
        span = f"{known.start}:{known.start + len(PARTS[known.form])}"
        how = f"give them their own transform with the form as its last argument, as in {call.name}({known.form})"
        if known.form.startswith("quat"):
            raise UsageError(f"{span} of the chosen columns are a quaternion, which cannot be added up; {how}")
        operand.warn(
            f"{span} of the chosen columns are a rotation, and are treated as plain numbers, which jump where an "
            f"angle wraps. To compose them as turns, {how}"
        )


def _reference(text: str, operand: Operand) -> Input:
    """The columns of another feature that go with the chosen ones: those named, of the same names, or in that place."""
    selection = parse_selection(text)
    key, feature = operand.find(selection.key)
    theirs, width = columns_of(feature), len(operand.columns)
    places, names = find_columns(selection.columns, theirs), [column.name for column in theirs]
    if not selection.columns and all(column.name and column.name in names for column in operand.columns):
        places = [names.index(column.name) for column in operand.columns]
    elif not selection.columns and len(places) == operand.width != width:
        places = list(operand.places)
    if len(places) != width:
        raise UsageError(f"{text} has {count(len(places), 'column')}, but {width} are needed; name them in [COLUMNS]")
    return Input(key, tuple(places))


def _delta(values: np.ndarray, reference: np.ndarray | None = None, *, form: Form | None) -> np.ndarray:
    reference = _shifted(values, -1) if reference is None else reference.astype(np.float64)
    if form is None:
        return values - reference
    turns = rotations.product(_quaternions(values, form), rotations.inverse(_quaternions(reference, form)))
    return rotations.from_quaternions(turns, form)


def _absolute(values: np.ndarray, reference: np.ndarray | None = None, *, form: Form | None) -> np.ndarray:
    if form is None:
        return np.cumsum(values, axis=0) if reference is None else values + reference
    turns = _quaternions(values, form)
    if reference is None:
        return rotations.from_quaternions(rotations.running_product(turns), form)
    return rotations.from_quaternions(rotations.product(turns, _quaternions(reference.astype(np.float64), form)), form)


def doubt_of(name: str, settings: Mapping[str, Any], values: np.ndarray) -> str:
    """Why an operation may not suit an episode's values; empty if it does."""
    if name == "deg2rad" and values.shape[1] > 2 and 0 < np.abs(values).max() <= 2 * math.pi:
        return "every value is within 2 pi, so they may be radians already"
    if name == "rad2deg" and np.abs(values).max() > 8 * math.pi:
        return "some values are over 8 pi, so they may be degrees already"
    if name == "invert":
        low, high = sorted((settings["low"], settings["high"]))
        if values.min() < low - (high - low) / 2 or values.max() > high + (high - low) / 2:
            return f"the values lie far outside {low:g} to {high:g}; invert(LOW,HIGH) states their range"
    return ""


OPERATIONS: dict[str, Callable[[Call, Operand], Operation]] = {
    "deg2rad": _change_unit,
    "rad2deg": _change_unit,
    "scale": _scale_or_offset,
    "offset": _scale_or_offset,
    "clip": _clip,
    "invert": _invert,
    "threshold": _threshold,
    "select": _select,
    "names": _names,
    "pad": _pad,
    "shift": _shift,
    "delta": _delta_or_absolute,
    "absolute": _delta_or_absolute,
    "rotation": _rotation,
    "from": _from,
}
