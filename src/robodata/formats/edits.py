"""The CSV file of `--edits`: its rows, and how it is read and written. `plan/edits.py` applies the rows."""

from __future__ import annotations

import csv
import difflib
import os
import re
import shutil
import unicodedata
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from robodata.errors import DataError, Problem, short_path, some
from robodata.formats.sheets import TITLE_ROWS, Cells, csv_rows, escaped, heading_key, one_line, unescaped
from robodata.formats.text import read_text

COLUMNS = ("episode", "start", "end", "task", "success", "split", "drop", "subtask")
MAX_BYTES = 64 << 20

_ALIASES = {"episode_index": "episode", "episode_id": "episode"}
_WHOLE_NUMBER = re.compile(r"(\d{1,18})(?:[.,]0{1,2})?", re.ASCII)  # pandas saves a column that has a gap as 3.0
_SECONDS = re.compile(r"(\d{1,9}(?:[.,]\d{0,20})?|[.,]\d{1,20})\s*(?:s|secs?|seconds?)", re.ASCII | re.IGNORECASE)
_SPLIT_NAME = re.compile(r"\w([\w.-]*\w)?")
_YES, _NO = ("true", "yes", "y", "1", "1.0"), ("false", "no", "n", "0", "0.0")


@dataclass(frozen=True)
class Seconds:
    """A time since the start of an episode."""

    value: float

    def __str__(self) -> str:
        return f"{Decimal(repr(float(self.value))).normalize():f}s"


@dataclass(frozen=True)
class Edit:
    """One row. None stands for an empty cell, which changes nothing."""

    episode: int | str  # a number, or an id
    start: int | Seconds | None = None  # an int is a frame of the source episode
    end: int | Seconds | None = None  # exclusive
    task: str | None = None
    success: bool | None = None
    split: str | None = None
    drop: bool | None = None  # false changes nothing, but says that someone has looked at the episode
    subtask: str | None = None
    other: Mapping[str, str] = field(default_factory=dict, hash=False)  # the user's own columns, such as notes
    line: int = field(default=0, compare=False)  # in the file that it was read from

    @property
    def has_span(self) -> bool:
        return self.start is not None or self.end is not None


def read_edits(path: Path, notices: list[str]) -> list[Edit]:
    """Return the rows of a file. Raises `DataError` with every bad cell and its line."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise DataError.at(path, f"is over the limit of {MAX_BYTES >> 20} MiB for a table of edits")
    text = read_text(path, notices)
    if "\0" in text:
        raise DataError.at(path, "is not plain text", "save it as CSV in UTF-8")
    rows = csv_rows(text, path, notices)
    heading_at = _find_heading(rows, path)
    names = _column_names(rows[heading_at], path, notices)
    edits, problems = [], []
    for line, cells in rows[heading_at + 1 :]:
        if cells == rows[heading_at][1]:  # of files that were joined
            continue
        try:
            edits.append(_parse_row(names, cells, line))
        except ValueError as error:
            problems.append(Problem(f"{path}, line {line}", *error.args))
    if problems:
        raise DataError("", problems)
    return edits


def write_edits(path: Path, edits: Iterable[Edit]) -> None:
    """Replace the file in one step. Raises `DataError`, and writes nothing, if a row could not be read back."""
    edits = list(edits)
    names = [*COLUMNS, *dict.fromkeys(name for edit in edits for name in edit.other)]
    rows = [[_cell(edit, name) for name in names] for edit in edits]
    target = path.resolve()  # a link stays a link
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        for line, cells in enumerate(rows, 2):
            _check_row(names, cells, path, line)
        with draft.open("x", encoding="utf-8-sig", newline="") as file:  # Excel needs the mark to read UTF-8
            csv.writer(file).writerows([map(escaped, names), *rows])
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except (OSError, UnicodeError) as error:
        raise DataError.at(path, f"cannot be written: {getattr(error, 'strerror', error)}") from None
    finally:
        draft.unlink(missing_ok=True)


def _check_row(names: list[str], cells: list[str], path: Path, line: int) -> None:
    try:
        _parse_row(names, cells, line)
    except ValueError as error:
        raise DataError.at(f"{path}, line {line}", *error.args) from None


def _cell(edit: Edit, name: str) -> str:
    value = getattr(edit, name) if name in COLUMNS else edit.other.get(name)
    if value is None:
        return ""
    if isinstance(value, str):
        return escaped(value.strip() if name == "episode" else one_line(value))
    return str(value).lower()


def _column_of(cell: str) -> str:
    key = heading_key(cell)
    return _ALIASES.get(key, key)


def _find_heading(rows: list[Cells], path: Path) -> int:
    """Return the position of the heading. A title may stand above it, but no row of edits."""
    for at, (_, cells) in enumerate(rows[:TITLE_ROWS]):
        if "episode" in map(_column_of, cells):
            return at
        if len(cells) > 1 and _WHOLE_NUMBER.fullmatch(cells[0]):
            break
    remedy = f"start it with a line such as {','.join(COLUMNS)}"
    raise DataError.at(path, "has no heading with the column `episode`", remedy)


def _column_names(heading: Cells, path: Path, notices: list[str]) -> list[str]:
    """Return the name of each column: one of `COLUMNS`, or else the heading as it was typed."""
    line, cells = heading
    where = f"{path}, line {line}"
    names = [_column_of(cell) if _column_of(cell) in COLUMNS else unescaped(one_line(cell)) for cell in cells]
    if twice := [name for name in dict.fromkeys(names) if name and names.count(name) > 1]:
        raise DataError.at(where, f"two columns are headed {twice[0]!r}")
    absent = [column for column in COLUMNS if column not in names]
    unused = [name for name in names if name and name not in COLUMNS]
    for name in unused:
        if meant := _misspelt(heading_key(name), absent):
            remedy = f"head it `{meant}`, or give it an unlike name if it is not an edit"
            raise DataError.at(where, f"the column {name!r} is unknown", remedy)
    if len(absent) == len(COLUMNS) - 1:
        raise DataError.at(where, f"no column holds an edit: {', '.join(absent)}")
    if unused:
        notices.append(f"{short_path(str(path))}: these columns are not edits, and are not used: {some(unused)}")
    return names


def _misspelt(name: str, columns: list[str]) -> str | None:
    """Return the column that a heading such as `sucess`, `start_frame` or `is_success` was meant to be."""
    words = re.split(r"[\W_]+", name)
    near = [column for column in columns if column in words] or difflib.get_close_matches(name, columns, 1, 0.72)
    return near[0] if near else None


def _parse_row(names: list[str], cells: list[str], line: int) -> Edit:
    """Raises `ValueError` with the cause, and perhaps a remedy."""
    if len(cells) > len(names):
        remedy = "put quotes around a text that holds the separator"
        raise ValueError(f"has {len(cells)} cells, but the heading has {len(names)}", remedy)
    filled = {name: cell for name, cell in zip(names, cells) if name and cell}
    if "episode" not in filled:
        raise ValueError("names no episode")
    values = {name: _PARSERS[name](name, cell) for name, cell in filled.items() if name in COLUMNS}
    other = {name: _text(name, cell) for name, cell in filled.items() if name not in COLUMNS}
    edit = Edit(**values, other=other, line=line)
    if edit.subtask and edit.has_span and (edit.drop or edit.success is not None):
        remedy = "give the episode's success, or the span to drop, a row of its own"
        raise ValueError("a subtask cannot be dropped or marked as a success", remedy)
    return edit


def _episode(name: str, cell: str) -> int | str:
    """A number with leading zeros may be a folder's name, so it stays text."""
    number = _WHOLE_NUMBER.fullmatch(cell)
    return int(number[1]) if number and str(int(number[1])) == number[1] else unescaped(cell)


def _position(name: str, cell: str) -> int | Seconds:
    if frame := _WHOLE_NUMBER.fullmatch(cell):
        return int(frame[1])
    if seconds := _SECONDS.fullmatch(cell):
        return Seconds(float(seconds[1].replace(",", ".")))
    raise ValueError(f"{name} is {cell!r}", "write a frame number such as 75, or seconds such as 2.5s")


def _text(name: str, cell: str) -> str:
    return unescaped(one_line(cell))


def _split(name: str, cell: str) -> str:
    if not _SPLIT_NAME.fullmatch(text := unicodedata.normalize("NFKC", _text(name, cell))):
        raise ValueError(f"{name} is {cell!r}", "write one word, such as train or val")
    return text.lower() if text.lower() in ("train", "val", "test") else text  # spreadsheets add a capital


def _truth(yes: tuple[str, ...], no: tuple[str, ...]) -> Callable[[str, str], bool]:
    def parse(name: str, cell: str) -> bool:
        if cell.lower() not in (*yes, *no):
            raise ValueError(f"{name} is {cell!r}", "write true or false, or leave the cell empty")
        return cell.lower() in yes

    return parse


_PARSERS: dict[str, Callable[[str, str], Any]] = {
    "episode": _episode,
    "start": _position,
    "end": _position,
    "task": _text,
    "success": _truth((*_YES, "success", "successful"), (*_NO, "failure", "failed", "fail")),
    "split": _split,
    "drop": _truth((*_YES, "x", "drop"), (*_NO, "keep")),
    "subtask": _text,
}
