"""A feature as a list of columns, so that names and rotations follow when columns are picked, joined or replaced."""

from __future__ import annotations

import fnmatch
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from robodata.episode import Feature, Rotation
from robodata.errors import UsageError, count, unknown
from robodata.transforms.interpolation import rotations_of

GRIPPER = re.compile(r"grip|jaw|claw|finger", re.IGNORECASE)

# The parts of each form of `Rotation`, in their order.
PARTS: dict[Any, tuple[str, ...]] = {
    **{kind: tuple(f"{kind}.{axis}" for axis in "xyz") for kind in ("euler_deg", "euler_rad", "axis_angle")},
    **{f"quat_{axes}": tuple(f"quat.{axis}" for axis in axes) for axes in ("xyzw", "wxyz")},
}


@dataclass(frozen=True)
class Column:
    name: str | None = None
    part: str = ""  # of a rotation, from `PARTS`


def columns_of(feature: Feature) -> list[Column]:
    """The columns of a feature. One of several dimensions is counted row by row."""
    width = math.prod(feature.shape)
    names = feature.names if feature.names and len(feature.names) == width else (None,) * width
    parts = [""] * width
    for rotation in rotations_of(feature):
        parts[rotation.start : rotation.start + len(PARTS[rotation.form])] = PARTS[rotation.form]
    return [Column(name, part) for name, part in zip(names, parts)]


def rotations_in(columns: Sequence[Column]) -> tuple[Rotation, ...]:
    """The rotations whose parts are all there, side by side and in order."""
    parts = tuple(column.part for column in columns)
    found: list[Rotation] = []
    start = 0
    while start < len(parts):
        form = next((form for form, own in PARTS.items() if parts[start : start + len(own)] == own), None)
        found += [Rotation(start, form)] if form else []
        start += len(PARTS[form]) if form else 1
    return tuple(found)


def with_columns(feature: Feature, columns: Sequence[Column]) -> Feature:
    """The feature with other columns. It keeps its shape if their number is the same, and else becomes a vector."""
    old = columns_of(feature)
    feature = replace(feature, rotations=rotations_in(columns))
    if [column.name for column in columns] == [column.name for column in old]:
        return feature
    names = _unique([column.name or f"column_{at}" for at, column in enumerate(columns)])
    return replace(
        feature,
        shape=feature.shape if len(columns) == len(old) else (len(columns),),
        names=names if any(column.name for column in columns) else None,
        info={key: value for key, value in feature.info.items() if key != "names"},
    )


def _unique(names: Sequence[str]) -> tuple[str, ...]:
    seen, result = Counter[str](), []
    for name in names:
        seen[name] += 1
        result.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return tuple(result)


def find_columns(items: Sequence[str], columns: Sequence[Column]) -> list[int]:
    """The places of the columns that numbers, ranges and names stand for; all of them if there are no items."""
    return [at for item in items for at in _places(item, columns)] if items else list(range(len(columns)))


def _places(item: str, columns: Sequence[Column]) -> list[int]:
    width, names = len(columns), [column.name for column in columns]
    outside = f"there {'is' if width == 1 else 'are'} {count(width, 'column')}, numbered from 0"
    if re.fullmatch(r"-?\d{1,9}", item, re.ASCII):
        if not -width <= int(item) < width:
            raise UsageError(f"column {item} does not exist: {outside}")
        return [int(item) % width]
    if span := re.fullmatch(r"(-?\d{1,9})?\s*:\s*(-?\d{1,9})?", item, re.ASCII):
        start, end = int(span[1] or 0), int(span[2] or width)
        if max(abs(start), abs(end)) > width or not range(width)[start:end]:
            raise UsageError(f"the range {item} is empty or too long: {outside}, and a range leaves out its end")
        return list(range(width)[start:end])
    if item in names:
        return [names.index(item)]
    if matches := [at for at, name in enumerate(names) if name and fnmatch.fnmatchcase(name, item)]:
        return matches
    if not any(names) or re.fullmatch(r"[\d\s.-]+", item):
        raise UsageError(f"{item!r} names no column. Use a number or a range such as 0:3: {outside}")
    raise unknown("column", item, filter(None, names))
