"""Matches declared vectors with the columns that hold their parts, where the names leave no doubt."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from robodata.episode import ACTION, STATE, Camera, Feature
from robodata.errors import Problem, some
from robodata.readers.lerobot.features import declared_shape, flat_names
from robodata.readers.lerobot.meta import plain_name

Declared = Mapping[str, Mapping[str, Any]]


class PartFinder:
    """Finds the parts of vectors among one table's numeric columns."""

    def __init__(self, stored: Mapping[str, Feature], members: Mapping[str, list[str]], declared: Declared) -> None:
        self._stored, self._members, self._declared = stored, members, declared
        self._by_name: dict[str, list[str]] = {}
        for column in stored:
            self._by_name.setdefault(plain_name(column), []).append(column)

    def parts(self, key: str) -> list[str]:
        """Return the columns that make up a declared feature, in order. Empty if there is doubt."""
        width = math.prod(declared_shape(self._declared[key]))
        for names in self._spellings(key, width):
            matches = [self._by_name.get(plain_name(name), []) for name in names]
            if all(len(match) == 1 for match in matches):
                columns = list(dict.fromkeys(match[0] for match in matches))
                if columns and len(columns) == len(names) and self._width(columns) == width:
                    return columns
        return []

    def _width(self, columns: Sequence[str]) -> int:
        return sum(math.prod(self._stored[column].shape) for column in columns)

    def _spellings(self, key: str, width: int) -> Iterator[list[str]]:
        """Yield lists of column names that would spell the vector out, the surest first."""
        stated = self._declared[key].get("names")
        names = _texts(stated)
        yield from _named_parts(key, stated)
        if width <= len(self._stored):
            yield from self._numbered_parts(key, width)
        if names and not self._is_shared(key, names):
            yield names
        if key in self._members and not names:
            yield self._members[key]
        if not any(other != key and plain_name(other) == plain_name(key) for other in self._declared):
            yield [key]  # with other separators, or in another case

    def _numbered_parts(self, key: str, width: int) -> Iterator[list[str]]:
        """Columns numbered from 0 or from 1, unless there are more of them than the declared width."""
        for first, stem in itertools.product((0, 1), (f"{key}.", key)):
            outside = [f"{stem}{first + width}", *([f"{stem}0"] if first else [])]
            if not any(plain_name(name) in self._by_name for name in outside):
                yield [f"{stem}{number}" for number in range(first, first + width)]

    def _is_shared(self, key: str, names: Sequence[str]) -> bool:
        """Whether a column of one of these bare names could as well belong to another feature."""
        others = (entry for other, entry in self._declared.items() if other != key and other not in self._stored)
        return any(not set(names).isdisjoint(_texts(entry.get("names"))) for entry in others)


def _named_parts(key: str, stated: Any) -> Iterator[list[str]]:
    """Columns called after the declared names, or after their groups, as in {"arm": [...], "gripper": [...]}."""
    if names := _texts(stated):
        yield [f"{key}.{name}" for name in names]
    if isinstance(stated, dict) and not any(isinstance(group, int) for group in stated.values()):
        yield [f"{key}.{group}.{name}" for group, members in stated.items() for name in _texts(members)]
        yield [f"{key}.{group}" for group in stated]


def _texts(names: Any) -> list[str]:
    flat = flat_names(names)
    return flat if all(isinstance(name, str) for name in flat) else []


def joined_dtype(parts: Sequence[Feature]) -> str:
    """The type that holds every part's values exactly."""
    return np.result_type(*{part.dtype for part in parts}).name


def declared_parts(key: str, feature: Feature, absent: Declared) -> list[str]:
    """The declared features, such as `action.x`, that add up to an undeclared column such as `action`."""
    parts = [name for name in absent if plain_name(name).startswith(f"{plain_name(key)}_")]
    widths = [math.prod(declared_shape(absent[name])) for name in parts]
    return parts if feature.numeric and feature.shape == (sum(widths),) else []


def named_after(key: str, feature: Feature, parts: Declared) -> Feature:
    """Return a vector with the names of the declared features that it holds, if each of its values has one."""
    names: list[str] = []
    for name, entry in parts.items():
        short = name[len(key) + 1 :]
        is_scalar = math.prod(declared_shape(entry)) == 1
        names += [short] if is_scalar else [f"{short}.{own}" for own in _texts(entry.get("names"))]
    return replace(feature, names=tuple(names)) if feature.shape == (len(names),) else feature


def unmatched_vectors(where: str, declared: Declared, stored: Mapping[str, Feature | Camera]) -> dict[str, Problem]:
    """Return an error for a declared action or state that is in no table, while other columns may hold it."""
    problems = {}
    for key in (key for key in (STATE, ACTION) if key in declared and key not in stored):
        if candidates := [name for name, entry in stored.items() if _may_hold(key, name, entry, declared)]:
            cause = f"{key} is declared but is in no table; it may be in {some(candidates, 12)}"
            remedy = (
                f"list its columns in order as the `names` of {key} in meta/info.json; "
                f"or, if one column holds all of it, pass --drop {key} --rename COLUMN={key}"
            )
            problems[key] = Problem(where, cause, remedy, key)
    return problems


def _may_hold(key: str, column: str, entry: Feature | Camera, declared: Declared) -> bool:
    if not (isinstance(entry, Feature) and entry.numeric):
        return False
    if column in declared:
        return plain_name(column).startswith(f"{plain_name(key)}_")
    names = [plain_name(name) for name in _texts(declared[key].get("names"))]
    is_named_alike = key.rpartition(".")[2] in column.lower() or any(name in plain_name(column) for name in names)
    return is_named_alike or entry.shape == declared_shape(declared[key])
