"""Works out what the rows of an edits file make of one episode: the parts that are kept, and its subtasks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

from robodata.errors import DataError, Problem
from robodata.formats.edits import Edit, Seconds
from robodata.formats.subtasks import Span

UNKNOWN_LENGTH = 10**18  # of an episode that cannot be measured: no row lies past its end
_LABELS = ("task", "success", "split")


@dataclass(frozen=True)
class Part:
    """Frames of a source episode that become one episode. A label of None stays as the source has it."""

    start: int
    end: int
    task: str | None = None
    success: bool | None = None
    split: str | None = None


@dataclass(frozen=True)
class EditedEpisode:
    parts: tuple[Part, ...]  # in the order of their frames; none if the episode is dropped
    subtasks: tuple[Span, ...] = ()  # in frames of the source episode


@dataclass(frozen=True)
class _Row:
    """A row with its span in frames."""

    edit: Edit
    start: int
    end: int

    def overlaps(self, other: _Row | Part) -> bool:
        return self.start < other.end and other.start < self.end


def resolve_edits(edits: Sequence[Edit], length: int, fps: Fraction | None, path: str | Path) -> EditedEpisode:
    """Return what one episode's rows make of it. Raises `DataError` with the line of each row that does not fit."""
    resolver = _Resolver(length, fps, path)
    episode = resolver.resolve(edits)
    if resolver.problems:
        raise DataError("", resolver.problems)
    return episode


class _Resolver:
    def __init__(self, length: int, fps: Fraction | None, path: str | Path) -> None:
        self._length, self._fps, self._path = length, fps, path
        self.problems: list[Problem] = []

    def resolve(self, edits: Sequence[Edit]) -> EditedEpisode:
        rows = sorted(filter(None, map(self._in_frames, edits)), key=lambda row: (row.start, row.edit.line))
        subtasks = [row for row in rows if row.edit.subtask and not row.edit.drop]
        self._refuse_overlaps(subtasks)
        parts = self._parts([row for row in rows if row.edit.drop or not row.edit.subtask])
        if self.problems:
            return EditedEpisode(())
        labelled = tuple(self._with_labels(part, subtasks) for part in parts)
        return EditedEpisode(labelled, tuple((row.start, row.end, row.edit.subtask or "") for row in subtasks))

    def _parts(self, rows: Sequence[_Row]) -> list[Part]:
        dropped, kept = [row for row in rows if row.edit.drop], [row for row in rows if not row.edit.drop]
        # A row without a span only labels, so spans may be dropped from under it.
        only_labels = len(kept) == 1 and not kept[0].edit.has_span and all(row.edit.has_span for row in dropped)
        self._refuse_overlaps(dropped if only_labels else rows)
        parts = [Part(row.start, row.end, row.edit.task, row.edit.success, row.edit.split) for row in kept]
        if only_labels or not kept:
            return _without(parts[0] if parts else Part(0, self._length), dropped)
        return parts

    def _refuse(self, edit: Edit, cause: str, remedy: str = "") -> None:
        self.problems.append(Problem(f"{self._path}, line {edit.line}", cause, remedy))

    def _in_frames(self, edit: Edit) -> _Row | None:
        if not edit.has_span:
            return _Row(edit, 0, self._length)
        if self._fps is None and any(isinstance(position, Seconds) for position in (edit.start, edit.end)):
            self._refuse(edit, "gives seconds, but the source's frame rate is unknown", "pass --src-fps N")
            return None
        start, end = self._frame(edit.start, 0), self._frame(edit.end, self._length)
        if start >= self._length or end > self._length:
            name, position = ("start", edit.start) if start >= self._length else ("end", edit.end)
            seconds = f" ({float(self._length / self._fps):.6g}s)" if self._fps else ""
            self._refuse(edit, f"{name} {position} lies past the end: the episode has {self._length} frames{seconds}")
        elif start >= end:
            remedy = "the end is the first frame that is not included"
            self._refuse(edit, f"there is no frame from start {edit.start or 0} to end {edit.end}", remedy)
        else:
            return _Row(edit, start, end)
        return None

    def _frame(self, position: int | Seconds | None, default: int) -> int:
        if isinstance(position, Seconds):
            return math.floor(position.value * float(self._fps or 1) + 0.5)
        return default if position is None else position

    def _refuse_overlaps(self, rows: Sequence[_Row]) -> None:
        ordered = sorted(rows, key=lambda row: (row.start, row.edit.line))
        earlier = None  # the row that reaches furthest so far
        for previous, row in itertools.pairwise(ordered):
            earlier = previous if earlier is None or previous.end > earlier.end else earlier
            if row.overlaps(earlier) or not (row.edit.has_span or earlier.edit.has_span):
                first, second = sorted((earlier.edit, row.edit), key=lambda edit: edit.line)
                has_spans = first.has_span and second.has_span
                remedy = "" if has_spans else "a row without start and end covers the whole episode; join the rows"
                self._refuse(second, f"overlaps line {first.line}, at frame {row.start}", remedy)

    def _with_labels(self, part: Part, subtasks: Sequence[_Row]) -> Part:
        """A label that stands in a subtask's row, as when a column is filled down, goes to the parts under it."""
        for row, name in itertools.product(subtasks, _LABELS):
            given, held = getattr(row.edit, name), getattr(part, name)
            if given is None or not row.overlaps(part):
                continue
            if held not in (None, given):
                remedy = "a subtask's row cuts nothing; to split the episode, add rows without a subtask"
                self._refuse(row.edit, f"gives the {name} {given!r} to an episode that has {held!r}", remedy)
            part = replace(part, **{name: given})
        return part


def _without(whole: Part, dropped: Sequence[_Row]) -> list[Part]:
    """Return the pieces that remain between the dropped spans, which are in order."""
    if not dropped:
        return [whole]
    starts, ends = [whole.start, *(row.end for row in dropped)], [*(row.start for row in dropped), whole.end]
    return [replace(whole, start=start, end=end) for start, end in zip(starts, ends) if start < end]
