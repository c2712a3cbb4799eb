"""Turns what a record says of its whole episode into the episode's fields."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from robodata.episode import SUCCESS
from robodata.readers.rlds import values
from robodata.readers.rlds.columns import why_no_column
from robodata.readers.rlds.example import Example
from robodata.readers.rlds.features import Leaf

MAX_FIELD_VALUES = 64
MAX_FIELD_CHARACTERS = 4096

_GROUP = "episode_metadata/"
_SUCCESS_NAMES = (SUCCESS, "is_success", "successful", "is_successful", "episode_success", "task_success")


def field_leaves(leaves: Sequence[Leaf]) -> dict[str, Leaf]:
    """Return the small leaves of the episode by field name, which leaves out `episode_metadata/` if that is clear."""
    keys = {leaf.key for leaf in leaves}
    named = {}
    for leaf in leaves:
        if not leaf.per_step and not why_no_column(leaf) and leaf.size <= MAX_FIELD_VALUES:
            short = leaf.key.removeprefix(_GROUP)
            named[(leaf.key if short in keys else short).replace("/", ".")] = leaf
    return named


def read_fields(leaves: Mapping[str, Leaf], example: Example, notices: list[str]) -> dict[str, Any]:
    fields = {}
    for name, leaf in leaves.items():
        if leaf.optional and not values.is_stored(leaf, example):
            continue
        try:
            fields[name] = _json_value(leaf, example)
        except ValueError:
            notices.append(f"{leaf.key} is too long, not finite or not a {leaf}, so it is left out of the fields")
    return _with_success(fields)


def outcome_in_path(fields: Mapping[str, Any]) -> dict[str, bool]:
    """The success mark of a dataset that files its episodes under success/ and failure/."""
    folders = {"success", "failure"}.intersection(str(fields.get("file_path")).split("/"))
    return {SUCCESS: "success" in folders} if len(folders) == 1 else {}


def _json_value(leaf: Leaf, example: Example) -> Any:
    held = values.column(leaf, example, steps=1)[0]
    if held.dtype.kind == "f" and not np.isfinite(held).all():
        raise ValueError("JSON has no NaN or infinity")
    if leaf.dtype == "string" and sum(map(len, held.flat)) > MAX_FIELD_CHARACTERS:
        raise ValueError("the text is too long")
    return held.tolist() if leaf.full_shape else held.item()


def _with_success(fields: dict[str, Any]) -> dict[str, Any]:
    """Give a success mark its shared name and type. A `success` that is no yes or no is kept under another name."""
    marks = (_as_mark(fields.get(name)) for name in _SUCCESS_NAMES)
    mark = next((mark for mark in marks if mark is not None), None)
    if SUCCESS in fields and _as_mark(fields[SUCCESS]) is None:
        fields[f"{SUCCESS}_source"] = fields.pop(SUCCESS)
    return fields if mark is None else {**fields, SUCCESS: mark}


def _as_mark(value: Any) -> bool | None:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower())
    return bool(value) if value in (0, 1) else None
