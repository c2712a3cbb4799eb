"""Turns the further columns of an episode table into `EpisodeRef.fields`."""

from __future__ import annotations

import datetime
import decimal
import functools
import json
import math
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from robodata.inventory import Inventory
from robodata.readers.layout.fields import OTHER_SUCCESS, success_mark

MAX_FIELD_BYTES = 1 << 20  # of one value of one episode, as JSON
NO_FIELDS: Mapping[str, Any] = {}

_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":"), check_circular=False).encode
_decode = functools.lru_cache(maxsize=4)(json.loads)


class PackedFields(Mapping[str, Any]):
    """Fields held as JSON text, which takes a fraction of the memory of Python's lists and dicts."""

    __slots__ = ("_text",)

    def __init__(self, text: str) -> None:
        self._text = text

    def __getitem__(self, name: str) -> Any:
        return _decode(self._text)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_decode(self._text))

    def __len__(self) -> int:
        return len(_decode(self._text))

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[type[PackedFields], tuple[str]]:
        return PackedFields, (self._text,)


def episode_fields(cells: Mapping[str, Any], inventory: Inventory) -> Mapping[str, Any]:
    """Return the cells as JSON values. An empty cell, or pandas' NaN in its place, is no field."""
    fields = {name: value for name, value in cells.items() if value is not None and value == value}
    if not fields:
        return NO_FIELDS
    _set_success(fields)
    try:
        if len(text := _encode(fields)) <= MAX_FIELD_BYTES:
            return PackedFields(text)
    except (TypeError, ValueError):
        pass  # some value needs converting
    return PackedFields(_encode(dict(_storable(fields, inventory))))


def _set_success(fields: dict[str, Any]) -> None:
    """Make `success` a bool. A value of that name that is no yes or no, such as a score, gets another name."""
    if isinstance(fields.get("success"), bool):
        return
    if "success" in fields and success_mark("success", fields["success"]) is None:
        fields[OTHER_SUCCESS] = fields.pop("success")
    # A name such as subtask/success is about a part of the episode.
    names = ["success"] if "success" in fields else [name for name in fields if str(name).isidentifier()]
    marks = (success_mark(name, fields[name]) for name in names)
    if (mark := next((mark for mark in marks if mark is not None), None)) is not None:
        fields["success"] = mark


def _storable(fields: Mapping[str, Any], inventory: Inventory) -> Iterator[tuple[str, Any]]:
    for name, cell in fields.items():
        try:
            value = _json_value(cell)
        except (TypeError, ValueError):
            reason = "as the episode table holds values there that are not finite numbers or text"
        else:
            if len(_encode(value)) <= MAX_FIELD_BYTES:
                yield name, value
                continue
            reason = f"as the episode table holds values there of over {MAX_FIELD_BYTES >> 20} MiB"
        inventory.account("column", [name], reasons={name: reason})


def _json_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(name): _json_value(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_json_value(item) for item in value]
    if isinstance(value, (float, decimal.Decimal)):
        if math.isinf(value):
            raise ValueError("JSON has no infinity")
        return None if math.isnan(value) else float(value)
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, (datetime.date, datetime.time, uuid.UUID)):
        return str(value)
    if value is None or isinstance(value, (int, str)):
        return value
    raise TypeError(f"{type(value)} is no JSON value")
