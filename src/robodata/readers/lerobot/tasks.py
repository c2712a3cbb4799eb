"""Reads a LeRobot dataset's task table, in the forms that lerobot and other tools give it."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from robodata.errors import DataError, WarningText, some
from robodata.formats.text import read_text
from robodata.inventory import Inventory
from robodata.readers.jsonfiles import read_json, read_json_lines
from robodata.readers.lerobot import meta

_TEXT_COLUMNS = ("task", "__index_level_0__", *meta.TASK_KEYS)
_NUMBER_COLUMNS = ("task_index", "task_id", "index", "id")

Row = Mapping[str, Any]


def read_tasks(paths: Sequence[Path], notices: list[str], inventory: Inventory) -> dict[int, str]:
    """Return the task texts by their `task_index`, which need not be their row."""
    if not paths:
        notices.append(WarningText("there is no task table"))
        return {}
    path, rows = paths[0], [row for path in paths for row in _rows(path, notices)]
    columns = dict.fromkeys(name for row in rows for name, value in row.items() if value is not None)
    text_column = _text_column(rows, path)
    number_column = next((name for name in _NUMBER_COLUMNS if name in columns), None)
    unused = [name for name in columns if name not in (text_column, number_column, "__index_level_0__")]
    inventory.account("column", (f"{name} of meta/{path.name}" for name in unused))

    tasks: dict[int, str] = {}
    for at, row in enumerate(rows):
        number = meta.whole_number(row.get(number_column)) if number_column else at
        text = _text(row.get(text_column))
        if number is None or text is None:
            notices.append(WarningText(f"rows of meta/{path.name} that lack a task's number or text are ignored"))
        elif tasks.setdefault(number, text) != text:
            raise DataError.at(path, f"task {number} is both {tasks[number]!r} and {text!r}", "correct the file")
    return tasks


def _text(cell: Any) -> str | None:
    value = cell[0] if isinstance(cell, list) and len(cell) == 1 else cell
    return value if isinstance(value, str) else None


def _text_column(rows: Sequence[Row], path: Path) -> str:
    with_text = dict.fromkeys(name for row in rows for name, value in row.items() if _text(value) is not None)
    candidates = [name for name in with_text if name not in _NUMBER_COLUMNS]
    if known := next((name for name in _TEXT_COLUMNS if name in candidates), None):
        return known
    if len(candidates) > 1:
        cause = f"has no `task` column, and the text could be in any of {some(candidates)}"
        raise DataError.at(path, cause, "rename the right one to `task`")
    return candidates[0] if candidates else "task"


def _rows(path: Path, notices: list[str]) -> list[Row]:
    if path.suffix == ".jsonl":
        return list(read_json_lines(path, notices))
    if path.suffix == ".json":
        return _json_rows(read_json(path, notices))
    if path.suffix == ".csv":
        try:
            return list(csv.DictReader(io.StringIO(read_text(path, notices), newline=""), strict=True))
        except csv.Error as error:
            raise DataError.at(path, f"is not valid CSV: {error}") from None
    return list(meta.rows_of(meta.read_columns(path), path))


def _json_rows(value: Any) -> list[Row]:
    """The rows of a list of objects or texts, or of an object that maps numbers to texts or texts to numbers."""
    if isinstance(value, dict) and isinstance(value.get("tasks"), (dict, list)):
        value = value["tasks"]
    if isinstance(value, dict) and "task" not in value:
        pairs = ((item, key) if meta.is_number(item) else (key, item) for key, item in value.items())
        return [{"task_index": number, **_as_row(item)} for number, item in pairs]
    return [_as_row(item) for item in (value if isinstance(value, list) else [value])]


def _as_row(item: Any) -> Row:
    return item if isinstance(item, dict) else {"task": item}
