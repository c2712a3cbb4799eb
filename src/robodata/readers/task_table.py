"""Reads the JSON or CSV file of `--tasks`."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from robodata.errors import DataError, short_path, some
from robodata.formats.sheets import TITLE_ROWS, Cells, csv_rows, heading_key, one_line
from robodata.formats.text import read_text

MAX_BYTES = 64 << 20

# What a number in a key column means: a folder's or file's name, an episode number, or whichever fits.
NumberMeans = Literal["name", "number", "either"]

_KEY_HEADINGS: dict[str, NumberMeans] = {
    "folder": "name",
    "file": "name",
    "path": "name",
    "dataset": "name",
    "source": "name",
    "episode_index": "number",
    "episode": "either",
    "name": "either",
    "key": "either",
    "old": "either",
}
_TASK_HEADINGS = ("task", "tasks", "text", "instruction", "language_instruction", "label", "description", "new")
_TASK_NUMBER_HEADINGS = ("task_index", "task_id")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Key:
    text: str
    number_means: NumberMeans = "either"


@dataclass(frozen=True)
class Row:
    """A task for the episodes that fit all of the keys."""

    keys: tuple[Key, ...]
    task: str

    def __str__(self) -> str:
        return " + ".join(key.text for key in self.keys)


def task_key(text: str) -> str:
    """Normalise a name for comparison: macOS stores accents decomposed, and Windows users type backslashes."""
    return unicodedata.normalize("NFC", text).strip().replace("\\", "/").removeprefix("./").rstrip("/")


def read_rows(path: Path, notices: list[str]) -> list[Row]:
    """Return the distinct rows of a table. Whatever in the file is not used goes into `notices`."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise DataError.at(path, f"is over the limit of {MAX_BYTES >> 20} MiB for a table of tasks")
    text = read_text(path, notices)
    suffix, start = path.suffix.lower(), text.lstrip()[:1]
    if "\0" in text[:4]:
        raise DataError.at(path, "is not plain text, or is UTF-16 without a byte-order mark", "save it as UTF-8")
    is_json = suffix == ".json" or start == "{" or (start == "[" and suffix not in (".csv", ".tsv"))
    rows: dict[tuple[Key, ...], Row] = {}
    for keys, task in _json_entries(text, path) if is_json else _csv_entries(text, path, notices):
        row = Row(keys, one_line(task) if isinstance(task, str) else "")
        if not row.task:
            raise DataError.at(path, f"{str(row)!r} has no task text")
        if _SURROGATE.search(str(row) + row.task):
            raise DataError.at(path, f"{str(row)!a} holds half of a Unicode surrogate pair, which is not text")
        if (earlier := rows.setdefault(keys, row)) != row:
            raise DataError.at(path, f"{str(row)!r} has two tasks: {earlier.task!r} and {row.task!r}")
    if not rows:
        raise DataError.at(path, "holds no tasks")
    return list(rows.values())


def by_key(rows: list[Row]) -> dict[str, str]:
    """The task of each row that has one key."""
    return {row.keys[0].text: row.task for row in rows if len(row.keys) == 1}


def read_task_table(path: Path) -> dict[str, str]:
    return by_key(read_rows(path, []))


def _json_entries(text: str, path: Path) -> Iterator[tuple[tuple[Key, ...], object]]:
    try:
        pairs = json.loads(text, object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        raise DataError.at(path, f"is not valid JSON: {error}") from None
    if not isinstance(pairs, tuple):
        raise DataError.at(path, "must hold one JSON object", 'write it as {"folder or file": "task text", ...}')
    for key, task in pairs:
        yield (Key(task_key(key)),), task


@dataclass(frozen=True)
class _Columns:
    """Where a CSV file keeps its keys and its task."""

    keys: dict[int, NumberMeans]
    task: int
    width: int


def _csv_entries(text: str, path: Path, notices: list[str]) -> Iterator[tuple[tuple[Key, ...], object]]:
    rows = csv_rows(text, path, notices)
    heading_at = _find_heading(rows)
    if heading_at is None:
        columns = _Columns({0: "either"}, 1, 2)
    else:
        columns = _columns(rows[heading_at], path, notices)
        if above := [line for line, cells in rows[:heading_at] if len(cells) > 1]:
            notices.append(f"{short_path(str(path))}: the rows above the heading are not used: line {some(above)}")
        rows = rows[heading_at + 1 :]
    for line, cells in rows:
        padded = cells + [""] * (columns.width - len(cells))
        keys = tuple(Key(task_key(padded[at]), means) for at, means in columns.keys.items() if padded[at])
        if not keys or not columns.task < len(cells) <= columns.width:
            remedy = "each line needs a folder or file and its task; quote a task that holds the separator"
            raise DataError.at(f"{path}, line {line}", f"expected {columns.width} values, found {cells}", remedy)
        yield keys, cells[columns.task]


def _find_heading(rows: list[Cells]) -> int | None:
    """The position of the row that names a task column and, unless it is the first of its width, a key column."""
    for at, (_, cells) in enumerate(rows[:TITLE_ROWS]):
        headings = set(map(heading_key, cells))
        is_first = all(len(above) == 1 for _, above in rows[:at])
        if len(cells) > 1 and headings & set(_TASK_HEADINGS) and (is_first or headings & set(_KEY_HEADINGS)):
            return at
    return None


def _columns(heading_row: Cells, path: Path, notices: list[str]) -> _Columns:
    line, cells = heading_row
    headings = [heading_key(cell) for cell in cells]
    tasks = [at for at, heading in enumerate(headings) if heading == "task"]
    tasks = tasks or [at for at, heading in enumerate(headings) if heading in _TASK_HEADINGS]
    if len(tasks) > 1:
        cause = f"the columns {' and '.join(repr(cells[at]) for at in tasks)} could each hold the task"
        raise DataError.at(f"{path}, line {line}", cause, "give the heading `task` to one column only")
    keys = {at: _KEY_HEADINGS[heading] for at, heading in enumerate(headings) if heading in _KEY_HEADINGS}
    keys = keys or {int(tasks[0] == 0): "either"}
    if headings[first := min(keys)] in _TASK_NUMBER_HEADINGS:
        cause = f"the column {cells[first]!r} numbers tasks, and no column names the episodes"
        remedy = "list the old task texts under the heading `old`, or episode numbers under `episode_index`"
        raise DataError.at(f"{path}, line {line}", cause, remedy)
    if unused := [repr(cell) for at, cell in enumerate(cells) if at not in (*keys, *tasks)]:
        used = ", ".join(repr(cells[at]) for at in (*keys, *tasks))
        notices.append(f"{short_path(str(path))}: only the columns {used} are used, not {some(unused)}")
    return _Columns(keys, tasks[0], len(cells))
