"""Turns what a file says of a whole episode (attributes and single values) into `EpisodeRef.fields`."""

from __future__ import annotations

import functools
import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from robodata.inventory import Inventory, Kind
from robodata.readers.layout.arrays import Arrays, Read

MAX_FIELDS = 200
MAX_FIELD_LENGTH = 4096  # characters of JSON
# Counts of frames, which the output states itself, and which would be wrong once frames are dropped.
COUNTS = ("num_samples", "elapsed_steps", "total", "num_demos")

OTHER_SUCCESS = "source.success"  # for a `success` that is no yes or no, such as a score

_SUCCESS = re.compile(r"(.*[/.])?(is_)?((episode|task)_)?(success(es|ful)?|succeeded)", re.IGNORECASE)
_TRUTH = {
    **dict.fromkeys(("true", "1", "1.0", "yes", "success", "successful", "succeeded"), True),
    **dict.fromkeys(("false", "0", "0.0", "no", "failure", "fail", "failed"), False),
}
_UNFIT = f"as an episode's field holds finite numbers or text, of at most {MAX_FIELD_LENGTH:,} characters"
_TOO_MANY = f"as an episode has at most {MAX_FIELDS} fields"
_MAX_NESTING = 16
UNREAD = object()  # stands for a value that is too large or too odd to read


def stored_values(keys: Iterable[str], arrays: Arrays, read: Read) -> dict[str, Any]:
    """Read arrays that have one row for the whole episode."""
    values = {}
    for key in keys:
        array = arrays[key]
        is_readable = (array.is_number or array.holds_strings) and 0 < array.row_bytes <= 8 * MAX_FIELD_LENGTH
        values[key] = read(key, 0, 1)[0] if is_readable else UNREAD
    return values


def episode_fields(values: Mapping[str, Any], kind: Kind, inventory: Inventory) -> dict[str, Any]:
    """Return the values as JSON, with a success mark as the bool `success`. The inventory gets what does not fit."""
    fields: dict[str, Any] = {}
    reasons = {}
    for name, value in values.items():
        if name in COUNTS:
            continue
        try:
            plain = _plain(value, 0)
            if len(json.dumps(plain, ensure_ascii=False)) > MAX_FIELD_LENGTH:
                raise ValueError(name)
        except ValueError:
            reasons[name] = _UNFIT
            continue
        mark = success_mark(name, plain)
        if mark is not None and (name == "success" or not ("success" in values or "success" in fields)):
            fields["success"] = mark
        elif len(fields) >= MAX_FIELDS:
            reasons[name] = _TOO_MANY
        elif plain is not None:
            fields[OTHER_SUCCESS if name == "success" else name] = plain
    inventory.account(kind, reasons, reasons=reasons)
    return fields


def success_mark(name: str, value: Any) -> bool | None:
    """Return whether the episode succeeded, if a field of this name and value says so."""
    if not _is_success_name(name):
        return None
    return _TRUTH.get(str(value[0] if isinstance(value, list) and len(value) == 1 else value).strip().lower())


@functools.lru_cache(maxsize=1024)
def _is_success_name(name: str) -> bool:
    return name != OTHER_SUCCESS and bool(_SUCCESS.fullmatch(name))


def _plain(value: Any, depth: int) -> Any:
    """Return a value as JSON would hold it, or raise ValueError."""
    if isinstance(value, (np.ndarray, np.generic)):
        if value.size > MAX_FIELD_LENGTH or value.dtype.kind not in "biufSUO":
            raise ValueError(value.dtype)
        value = value.item() if value.size == 1 else value.tolist()
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")  # how h5py hands over bytes that are not UTF-8
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list) and depth < _MAX_NESTING:
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, dict) and depth < _MAX_NESTING:
        return {name: _plain(item, depth + 1) for name, item in value.items()}
    raise ValueError(type(value))
