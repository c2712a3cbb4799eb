"""Names and types the columns that the episodes' fields take in the episode table."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from robodata.errors import Report, some

_RESERVED = ("episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index", "stats")
_RESERVED_PREFIXES = ("data/", "videos/", "stats/", "meta/episodes/", "__index_level_")
_PREFIX = "source."
_EXACT_IN_FLOAT = 1 << 53
_MAX_NESTING = 8

# The type of a JSON value: None if unknown, a name from `_SCALARS`, [item type] or {key: type}.
Kind = Any
_MIXED = "mixed"
_SCALARS = {"bool": pa.bool_(), "int": pa.int64(), "long": pa.int64(), "float": pa.float64(), "text": pa.string()}
_PROMOTED = {frozenset(("int", "long")): "long", frozenset(("int", "float")): "float"}


def column_names(fields: Mapping[str, Any]) -> dict[str, str]:
    """The column of each field: its own name, unless lerobot uses that."""
    names = {}
    for name in fields:
        column = _encodable(name)
        if name in _RESERVED or name.startswith(_RESERVED_PREFIXES):
            column = _PREFIX + column
            while column in fields:
                column = _PREFIX + column
        names[name] = column
    return names


class FieldColumns:
    """Learns the fields of all episodes, so that every file of the table gets the same columns.

    The plan cannot tell them: some readers know an episode's fields only once it is loaded.
    """

    def __init__(self) -> None:
        self._kinds: dict[str, Kind] = {}
        self._renamed: dict[str, str] = {}

    def add(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Take note of one episode's fields, and return them by column."""
        row = {}
        for name, column in column_names(fields).items():
            if column != name:
                self._renamed[_encodable(name)] = column
            if fields[name] is not None:
                row[column] = fields[name]
                self._kinds[column] = _common_kind(self._kinds.get(column), _kind_of(fields[name]))
        return row

    def columns(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, pa.ChunkedArray]:
        """Rows from `add` as Arrow columns, null where an episode lacks the field. Call it after the last `add`."""
        if not self._kinds:
            return {}
        import pyarrow.json  # unlike `pa.array`, it does not import pandas

        schema = pa.schema({column: _arrow_type(kind) for column, kind in self._kinds.items()})
        cells = ({name: _as_text(v) if self._kinds[name] == _MIXED else v for name, v in row.items()} for row in rows)
        lines = "".join(json.dumps(row) + "\n" for row in cells).encode()
        table = pyarrow.json.read_json(
            io.BytesIO(lines),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema),
        )
        return {column: table[column] for column in schema.names}

    def note_changes(self, report: Report, typed: bool) -> None:
        """`typed` is false for JSON Lines, which holds any mix of values."""
        if self._renamed:
            pairs = some(f"{name} as {column}" for name, column in self._renamed.items())
            report.notice(f"lerobot's episode table uses the names of some episode fields, which are written: {pairs}")
        if typed and (mixed := [column for column, kind in self._kinds.items() if kind == _MIXED]):
            report.notice(f"these episode fields have no one type, and are written as JSON text: {some(mixed)}")


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _as_text(value: Any) -> str:
    return _encodable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _kind_of(value: Any, depth: int = 0) -> Kind:
    if not isinstance(value, (list, dict)):
        return _scalar_kind(value)
    if depth == _MAX_NESTING or value == {}:  # parquet has no empty struct
        return _MIXED
    if isinstance(value, dict):
        members = {key: _kind_of(item, depth + 1) for key, item in value.items()}
        return _MIXED if _MIXED in members.values() or any(key != _encodable(key) for key in value) else members
    kind = None
    for item in value:
        kind = _common_kind(kind, _kind_of(item, depth + 1))
    return _MIXED if kind == _MIXED else [kind]


def _scalar_kind(value: Any) -> Kind:
    if value is None:
        return None
    if isinstance(value, bool):
        return "bool"
    if isinstance(value, int):
        return "int" if abs(value) <= _EXACT_IN_FLOAT else "long" if abs(value) < 1 << 63 else _MIXED
    if isinstance(value, float):
        return "float"
    return "text" if value == _encodable(value) else _MIXED


def _common_kind(one: Kind, other: Kind) -> Kind:
    """The type that holds the values of both without changing any."""
    if one is None or other is None or one == other:
        return other if one is None else one
    if isinstance(one, list) and isinstance(other, list):
        item = _common_kind(one[0], other[0])
        return _MIXED if item == _MIXED else [item]
    if isinstance(one, dict) and isinstance(other, dict):
        members = {key: _common_kind(one.get(key), other.get(key)) for key in {**one, **other}}
        return _MIXED if _MIXED in members.values() else members
    if isinstance(one, str) and isinstance(other, str):
        return _PROMOTED.get(frozenset((one, other)), _MIXED)
    return _MIXED


def _arrow_type(kind: Kind) -> pa.DataType:
    if isinstance(kind, list):
        return pa.list_(_arrow_type(kind[0]))
    if isinstance(kind, dict):
        return pa.struct({key: _arrow_type(member) for key, member in kind.items()})
    return _SCALARS.get(kind, pa.string())
