"""Side tables that give the numbers in a column their meaning, as `meta/subtasks.parquet` does for `subtask_index`."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from robodata.episode import Feature, Source
from robodata.mirrored import whole

# By column: the stem of its table's file, and the name of the text column if the file gives it none.
_KNOWN = {"subtask_index": ("subtasks", "subtask"), "task_index_high_level": ("tasks_high_level", "task")}
_INDEX = re.compile(r"(^|[._])(index|idx)($|[._])")
_POSITION = re.compile(r"frame|episode|step|time|chunk|file|^source\.")
_UNNAMED_INDEX = "__index_level_0__"
_MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class LabelTable:
    name: str  # its path within the dataset
    number_column: str
    text_column: str | None  # the one that pandas takes as the index
    rows: Mapping[int, Mapping[str, Any]]  # the other cells of each number


def is_label_index(key: str, feature: Feature) -> bool:
    """Whether a column's name and type suggest that it holds rows of a table, rather than positions or measurements."""
    return feature.dtype.startswith(("int", "uint")) and bool(_INDEX.search(key)) and not _POSITION.search(key)


def find_table(source: Source, key: str) -> LabelTable | None:
    """The side table that a feature indexes: a known one, or else one with a column of the feature's name."""
    feature, stored_key = source.schema.features[key], source.source_keys.get(key, key)
    if not feature.dtype.startswith(("int", "uint")):
        return None
    if not is_label_index(stored_key, feature) and not stored_key.endswith("_id"):
        return None
    stem, text_name = _KNOWN.get(stored_key, (None, "text"))
    for name, path in source.side_files.items():
        file = PurePosixPath(name)
        if file.suffix not in (".parquet", ".jsonl"):
            continue
        rows, text_column = _read_rows(path, text_name)
        numbered_by = (stored_key, "task_index") if file.stem == stem else (stored_key,)
        column = next((column for column in numbered_by if rows and column in rows[0]), None)
        if column is None and file.stem == stem:
            column, rows = stored_key, [{**row, stored_key: at} for at, row in enumerate(rows)]
        if column and (by_number := _by_number(rows, column)):
            return LabelTable(name, column, text_column, by_number)
    return None


def _read_rows(path: Path, text_name: str) -> tuple[list[dict[str, Any]], str | None]:
    """A table's rows and its text column. No rows if it cannot be read."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            return [], None
        if path.suffix == ".jsonl":
            rows = [dict(json.loads(line)) for line in path.read_bytes().splitlines() if line.strip()]
            return rows, text_name if rows and text_name in rows[0] else None
        with pq.ParquetFile(whole(path)) as file:
            table = file.read(use_threads=False)
        index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    except (OSError, ValueError, TypeError, RecursionError, pa.ArrowException):
        return [], None
    if _UNNAMED_INDEX in table.schema.names and text_name in table.schema.names:
        table = table.drop_columns([_UNNAMED_INDEX])
    table = table.rename_columns([text_name if name == _UNNAMED_INDEX else name for name in table.schema.names])
    return table.to_pylist(), next((name for name in (*index, text_name) if name in table.schema.names), None)


def _by_number(rows: Sequence[Mapping[str, Any]], column: str) -> dict[int, dict[str, Any]]:
    """Empty unless the rows are labels: one for each number, and about no single episode."""
    if any(not isinstance(row.get(column), int) or "episode_index" in row for row in rows):
        return {}
    labels = {row[column]: {name: v for name, v in row.items() if name != column and v is not None} for row in rows}
    return dict(sorted(labels.items())) if len(labels) == len(rows) and any(labels.values()) else {}


def table_bytes(table: LabelTable) -> bytes:
    """The file's content. Raises `ValueError` if its cells do not fit the file's format."""
    rows = [{table.number_column: number, **cells} for number, cells in table.rows.items()]
    if table.name.endswith(".jsonl"):
        return "".join(json.dumps(row, default=str) + "\n" for row in rows).encode()
    try:
        names = dict.fromkeys(name for row in rows for name in row)
        content = pa.table({name: [row.get(name) for row in rows] for name in names})
        if table.text_column in names:
            content = indexed_by_text(content, table.number_column, str(table.text_column))
        sink = pa.BufferOutputStream()
        pq.write_table(content, sink)
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(str(error)) from None
    return bytes(sink.getvalue())


def indexed_by_text(table: pa.Table, number_column: str, text_column: str) -> pa.Table:
    """lerobot finds a label by its row and takes the text from the pandas index, so pandas' metadata must say so."""
    columns = [(number_column, "int64", "int64"), (text_column, "unicode", "object")]
    pandas = {
        "index_columns": [text_column],
        "column_indexes": [],
        "columns": [
            {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
            for name, kind, dtype in columns
        ],
        "pandas_version": "2.0.0",
    }
    return table.replace_schema_metadata({"pandas": json.dumps(pandas)})
