"""Reads JSON, JSON Lines, Parquet and NumPy files as tables. Nested keys are joined with dots."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from robodata.errors import DataError
from robodata.formats.columns import values_of
from robodata.formats.text import read_text
from robodata.mirrored import whole
from robodata.readers.folder.cells import BadCell, parse_column, stacked
from robodata.readers.folder.table import Table, is_clock_name
from robodata.readers.jsonfiles import MAX_JSON_LINES_BYTES, MAX_NESTING, read_json

Facts = dict[str, Any]  # what a file says of the whole episode


def read_json_tables(path: Path, name: str, notices: list[str], describes: bool) -> tuple[list[Table], Facts]:
    """Lists of one length make a table. In a file that `describes` the episode, only those with times do."""
    content = read_json(path, notices, MAX_JSON_LINES_BYTES)
    if isinstance(content, list):
        return [_table(path, name, _columns_of(content))], {}
    if not isinstance(content, dict):
        return [], {}
    if _is_split_frame(content):
        content = dict(zip(map(str, content["columns"]), map(list, zip(*content["data"]))))
    facts = dict(_flattened(content))
    by_length: dict[int, list[str]] = {}
    for key, value in facts.items():
        if isinstance(value, list) and value:
            by_length.setdefault(len(value), []).append(key)
    tables = []
    for length, keys in by_length.items():
        columns = {column: cells for key in keys for column, cells in _columns_of(facts[key], key).items()}
        table = _table(path, name, columns)
        is_long = not describes and 2 * length >= max(by_length) > 1 and table.data_columns()
        if is_long or any(map(is_clock_name, columns)):
            tables.append(table)
            facts = {key: value for key, value in facts.items() if key not in keys}
    return tables, facts


def _is_split_frame(content: dict[str, Any]) -> bool:
    """Whether it is a table as pandas writes it with orient="split"."""
    names, rows = content.get("columns"), content.get("data")
    if not (content.keys() <= {"columns", "data", "index"} and isinstance(names, list) and isinstance(rows, list)):
        return False
    return all(isinstance(row, list) and len(row) == len(names) for row in rows)


def read_json_lines(path: Path, name: str, notices: list[str]) -> Table:
    lines, records = [], []
    for number, line in enumerate(read_text(path, notices).split("\n"), 1):
        if line.strip():
            try:
                records.append(json.loads(line))
            except (ValueError, RecursionError) as error:
                raise DataError.at(path, f"line {number} is not valid JSON: {error}") from None
            lines.append(number)
    return _table(path, name, _columns_of(records), lines)


def read_parquet(path: Path, name: str) -> Table:
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(whole(path)) as file:
            stored = file.read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise DataError.at(path, f"cannot be read as Parquet: {error}") from None
    while any(pa.types.is_struct(kind) for kind in stored.schema.types):
        stored = stored.flatten()
    table = Table(path, name, stored.num_rows)
    for column, values in zip(stored.column_names, stored.columns):
        table.add(column, partial(_from_arrow, values.combine_chunks()))
    return table


def read_npy(path: Path, name: str) -> Table:
    try:
        values = np.atleast_1d(np.load(path, allow_pickle=False))
    except (ValueError, EOFError) as error:
        raise DataError.at(path, f"cannot be read as a NumPy array: {error}") from None
    return Table(path, name, len(values), columns={"0": values})


def _flattened(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict) and len(value) > 1 and list(value) == list(map(str, range(len(value)))):
            value = list(value.values())  # pandas writes a column so
        if isinstance(value, dict) and prefix.count(".") < MAX_NESTING:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _columns_of(rows: list[Any], key: str = "") -> dict[str, list[Any]]:
    """Return the columns of a list of records, or the one column of a list of values."""
    if not all(isinstance(row, dict) for row in rows):
        return {key or "0": rows}
    records = [dict(_flattened(row, f"{key}." if key else "")) for row in rows]
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


def _table(path: Path, name: str, columns: Mapping[str, list[Any]], lines: Sequence[int] = ()) -> Table:
    table = Table(path, name, max(map(len, columns.values()), default=0), lines)
    for column, cells in columns.items():
        table.add(column, partial(_from_python, cells))
    return table


def _from_python(cells: list[Any]) -> np.ndarray:
    if any(isinstance(cell, str) for cell in cells):
        return parse_column(["" if cell is None else str(cell) for cell in cells], ".")
    try:
        if (values := np.array(cells)).dtype.kind in "biuf":
            return values
    except ValueError:  # the rows differ in size
        pass
    vectors: list[np.ndarray | None] = []
    for row, cell in enumerate(cells):
        try:
            vectors.append(None if cell is None or cell == [] else np.array(cell, np.float64))
        except (ValueError, TypeError, OverflowError):
            raise BadCell(row, f"{cell!r:.40} is not a number or a list of numbers") from None
    return stacked(vectors)


def _from_arrow(column: pa.Array) -> np.ndarray:
    kind = inner = column.type
    if pa.types.is_temporal(kind) and not pa.types.is_time(kind):
        return column.to_numpy(zero_copy_only=False)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return values_of(column)
    while hasattr(inner, "value_type"):
        inner = inner.value_type
    values = _from_python(column.to_pylist())
    return values.astype(np.float32) if pa.types.is_float32(inner) else values
