"""The page's marks, as rows of the edits file. The file is the only store, and may be edited by hand meanwhile."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robodata.errors import DataError, UsageError
from robodata.formats.edits import Edit, read_edits, write_edits
from robodata.formats.sheets import one_line
from robodata.plan.edits import EpisodeNames, match_edits
from robodata.plan.parts import UNKNOWN_LENGTH, Part, resolve_edits
from robodata.view.library import Library

# A dropped episode has one row. This column, which --edits does not use, holds its parts until it is kept again.
_PARTS_IF_KEPT = "parts_if_kept"
_PART_TYPES = {"start": int, "end": int | None, "task": str | None, "success": bool | None, "split": str | None}
_SUBTASK_TYPES = {"start": int, "end": int | None, "text": str}


@dataclass(frozen=True)
class Marks:
    """What is marked in one episode. An end of `UNKNOWN_LENGTH`, or null in JSON, is the episode's own."""

    drop: bool | None  # None until someone has decided
    parts: Sequence[Part]  # those that are kept, or would be if the episode were not dropped
    subtasks: Sequence[Part]  # with their text as the task

    def to_json(self) -> dict[str, Any]:
        def span(part: Part) -> dict[str, Any]:
            return {"start": part.start, "end": None if part.end == UNKNOWN_LENGTH else part.end}

        parts = [{**vars(part), **span(part)} for part in self.parts]
        return {"drop": self.drop, "parts": parts, "subtasks": [{**span(s), "text": s.task} for s in self.subtasks]}

    @property
    def version(self) -> str:
        """A name for these marks, by which the page says what it has changed. It is empty if nothing is marked."""
        marks = self.to_json()
        return "" if marks == _UNMARKED.to_json() else hashlib.sha256(json.dumps(marks).encode()).hexdigest()[:16]

    @classmethod
    def from_json(cls, body: bytes) -> Marks:
        try:
            data = json.loads(body)
            parts = [_part(**_checked(part, _PART_TYPES)) for part in data["parts"]]
            subtasks = [_checked(subtask, _SUBTASK_TYPES) for subtask in data["subtasks"]]
            if not parts:
                raise ValueError("there is no part")
            drop = _checked(data, {"drop": bool | None})["drop"]
            return cls(drop, parts, [_part(s["start"], s["end"], s["text"]) for s in subtasks if one_line(s["text"])])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"the marks are malformed: {error}") from None

    def rows(self, episode: int | str) -> list[Edit]:
        rows = [Edit(episode, *_cells(part), part.task, part.success, part.split, self.drop) for part in self.parts]
        if self.drop and any(row.has_span for row in rows):
            first, *others = self.to_json()["parts"]  # the labels of the first stay in the row's own cells
            parts = [{"start": first["start"], "end": first["end"]}, *others]
            cell = [{name: value for name, value in part.items() if value is not None} for part in parts]
            rows = [
                replace(rows[0], start=None, end=None, other={_PARTS_IF_KEPT: json.dumps(cell, ensure_ascii=False)})
            ]
        return rows + [Edit(episode, *_cells(subtask), subtask=subtask.task) for subtask in self.subtasks]


_UNMARKED = Marks(None, [Part(0, UNKNOWN_LENGTH)], [])


def _checked(data: dict[str, Any], types: dict[str, Any]) -> dict[str, Any]:
    for name, kind in types.items():
        if not isinstance(data.get(name), kind):
            raise TypeError(f"{name} is {data.get(name)!r}")
    return {name: data.get(name) for name in types}


def _part(start: int, end: int | None, task: str | None, success: bool | None = None, split: str | None = None) -> Part:
    return Part(start, UNKNOWN_LENGTH if end is None else end, one_line(task or "") or None, success, split)


def _cells(part: Part) -> tuple[int | None, int | None]:
    """Return a row's start and end, which are both empty for the whole episode."""
    end = None if part.end == UNKNOWN_LENGTH else part.end
    return None if part.start == 0 and end is None else part.start, end


class MarkFile:
    def __init__(self, path: Path, library: Library) -> None:
        self._path, self._library, self._lock = path, library, threading.Lock()
        self._rows: dict[int, list[Edit]] = {}  # by episode
        self._version: object = None  # of the file that they were read from
        self._names: EpisodeNames | None = None

    def read(self) -> dict[int, Marks]:
        """Raises `DataError` for a file that `--edits` would refuse."""
        with self._lock:
            return {number: self._marks(number, rows) for number, rows in self._current_rows().items()}

    def save(self, number: int, marks: Marks, known_version: str | None = None) -> Marks:
        """Replace one episode's rows, and return its marks as the file now has them.

        Raises `UsageError` if that would overwrite marks other than those of `known_version`.
        """
        self._library.entry(number)
        with self._lock:
            self._names = self._names or EpisodeNames(self._library.sources)
            all_rows, name = dict(self._current_rows()), self._names.name_of(number)
            old_rows = all_rows.get(number, [])
            rows = _with_notes(marks.rows(name), old_rows)
            is_plain = len(marks.parts) == 1 and rows[0] == Edit(name)  # such a row would say nothing
            all_rows[number] = rows = rows[1:] if is_plain else rows
            saved = self._marks(number, rows)
            # The same marks arrive twice if the answer to the first request was lost.
            if known_version is not None and self._marks(number, old_rows).version not in (
                known_version,
                saved.version,
            ):
                raise UsageError(f"episode {number} was changed in {self._path} or in another tab; reload the page")
            write_edits(self._path, (row for own in sorted(all_rows) for row in all_rows[own]))
            self._rows, self._version = all_rows, self._file_version()
            return saved

    def _file_version(self) -> object:
        if not self._path.exists():
            return None
        status = self._path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def _current_rows(self) -> dict[int, list[Edit]]:
        if (version := self._file_version()) != self._version:
            rows = read_edits(self._path, []) if version else []
            self._rows, self._version = match_edits(rows, self._library.sources, self._path), version
        return self._rows

    def _marks(self, number: int, rows: Sequence[Edit]) -> Marks:
        length = self._length(number) if any(row.has_span for row in rows) else UNKNOWN_LENGTH
        edited = resolve_edits(rows, length, self._library.entry(number).source.schema.fps, self._path)

        def open_ended(part: Part) -> Part:
            return replace(part, end=UNKNOWN_LENGTH) if part.end == length else part

        subtasks = [open_ended(Part(*subtask)) for subtask in edited.subtasks]
        if not edited.parts:
            row = next(row for row in rows if row.drop)
            return Marks(True, self._marks(number, self._rows_if_kept(row)).parts, subtasks)
        is_kept = any(row.drop is False for row in rows)
        return Marks(False if is_kept else None, [*map(open_ended, edited.parts)], subtasks)

    def _rows_if_kept(self, row: Edit) -> list[Edit]:
        """Return the rows that stood in the place of one that drops an episode."""
        try:
            cell = json.loads(row.other.get(_PARTS_IF_KEPT, '[{"start": 0}]'))
            first, *others = (_part(**_checked(part, _PART_TYPES)) for part in cell)
            if any(part.start < 0 for part in (first, *others)):
                raise ValueError("a start is negative")
        except (ValueError, TypeError, AttributeError, RecursionError):
            cause = f"{_PARTS_IF_KEPT} is not a list of parts"
            raise DataError.at(f"{self._path}, line {row.line}", cause, "empty that cell") from None
        first = replace(first, task=row.task, success=row.success, split=row.split)
        return [replace(own, line=row.line) for own in Marks(None, [first, *others], []).rows(row.episode)]

    def _length(self, number: int) -> int:
        ref = self._library.entry(number).ref
        try:
            return ref.length if ref.exact and ref.length else self._library.episode(number).length
        except DataError:
            return UNKNOWN_LENGTH


def _with_notes(rows: list[Edit], old_rows: Sequence[Edit]) -> list[Edit]:
    """Carry over the user's own columns: to the row with the same start and subtask, or else to the first."""
    for old in old_rows:
        same = (at for at, row in enumerate(rows) if (row.start or 0, row.subtask) == (old.start or 0, old.subtask))
        at = next(same, 0)
        notes = dict(rows[at].other)
        for column, text in (item for item in old.other.items() if item[0] != _PARTS_IF_KEPT):
            notes[column] = f"{notes[column]}; {text}" if notes.get(column, text) != text else text
        rows[at] = replace(rows[at], other=notes)
    return rows
