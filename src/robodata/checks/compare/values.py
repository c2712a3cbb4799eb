"""Compares all of an episode but its images with its source: rate, values, tasks and fields."""

from __future__ import annotations

import functools
import math
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from robodata.checks.compare.edits import LANGUAGE, changes_language, label_differences, language_difference
from robodata.checks.compare.expected import (
    Bounds,
    expected_number,
    expected_rate,
    expected_tasks,
    expected_values,
    is_from_function,
    source_name,
)
from robodata.checks.compare.fields import agrees, expected_fields, stored_fields
from robodata.checks.compare.lineage import Hop
from robodata.checks.structure.dataset import Dataset
from robodata.episode import Episode, Source
from robodata.errors import count, some
from robodata.formats.label_tables import LabelTable, find_table
from robodata.formats.lerobot import INDEX_FEATURES, INFO

_NAMES_SHOWN = 20


class Difference(NamedTuple):
    code: str
    cause: str
    file: str
    feature: str | None = None


class ValueCheck:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._absent_fields: dict[str, dict[str, None]] = {}  # by the name of the source that has them
        self._tables: dict[tuple[str, str], tuple[LabelTable, LabelTable] | None] = {}  # by source and column

    @functools.cached_property
    def _rows(self) -> Sequence[Mapping[str, Any]]:
        return self._dataset.fields or stored_fields(self._dataset.info)

    @functools.cached_property
    def _field_names(self) -> set[str]:
        return {name for row in self._rows for name in row}

    def compare(
        self,
        source: Source,
        episode: Episode,
        hops: Sequence[Hop],
        row: int,
        stored: Mapping[str, np.ndarray],
        file: str,
    ) -> Iterator[Difference]:
        """`row` is the episode's place in the episode table, and `stored` its columns, which lie in `file`."""
        fps, expected = self._dataset.info.fps, expected_rate(source.schema, hops)
        if expected and not math.isclose(fps, expected, rel_tol=1e-4):
            yield Difference("rate-differs", f"fps is {fps:g}, but {source.name} gives {expected:g}", INFO)
        if not any(hop.link.resample.get("trajs") for hop in hops):
            columns = expected_values(episode, source.schema, hops, stored)
            for key, values in stored.items():
                if key == LANGUAGE and changes_language(hops) and not is_from_function(key, hops):
                    if cause := language_difference(values, fps, episode, float(source.schema.fps or fps), hops):
                        yield Difference("value-differs", cause, file, key)
                elif key not in INDEX_FEATURES and not is_from_function(key, hops):
                    yield from self._column(key, values, columns.get(key), len(hops), episode.where, file)
                    yield from self._labels(key, source, episode, hops)
        if not is_from_function("task", hops):
            yield from self._tasks(source, episode, hops, stored, file)
        if any(hop.edit for hop in hops):
            episodes = self._dataset.episodes
            for name, cause in label_differences(self._dataset.info, int(episodes.numbers[row]), self._rows[row], hops):
                yield Difference("field-differs", cause, INFO if name == "split" else episodes.file, name)
        if episode.ref.fields:
            yield from self._fields(source, episode, hops, row)

    def _column(
        self, key: str, values: np.ndarray, bounds: Bounds | None, hops: int, where: str, file: str
    ) -> Iterator[Difference]:
        if bounds is None or bounds.low.shape != values.shape:
            yield Difference("value-differs", f"{where} has no {key} of this shape", file, key)
            return
        # A merge may give columns the names of another source, but never the same names in another order.
        names = self._dataset.info.names(key)
        if names != bounds.names and sorted(names) == sorted(bounds.names):
            at = next(at for at, name in enumerate(names) if name != bounds.names[at])
            cause = f"{key}[{at}] is named {names[at]}, but is {bounds.names[at]} in {where}"
            yield Difference("names-differ", cause, INFO, key)
        if bounds.low.dtype == object and values.dtype != object:  # a text that is stored as a task number
            values = _texts(self._dataset.tasks or {}, values)
        if len(wrong := np.argwhere(bounds.outside(values, hops))):
            frame, column = wrong[0]
            value, low, high = (array[frame, column] for array in (values, bounds.low, bounds.high))
            right = f"{low}" if low == high else f"{low} to {high}"
            cause = f"at frame {frame}, {key}[{column}] is {value!s}, but {where} gives {right}"
            yield Difference("value-differs", f"{cause} ({count(len(wrong), 'value')} in all)", file, key)

    def _labels(self, key: str, source: Source, episode: Episode, hops: Sequence[Hop]) -> Iterator[Difference]:
        """A column such as subtask_index must give the same texts in the dataset's table as in the source's."""
        name = source_name(key, hops)
        if name not in source.schema.features or not (tables := self._label_tables(source, name)):
            return
        theirs, ours = tables
        for old in np.unique(episode.columns[name]).tolist():
            new = expected_number(key, old, hops)
            expected, stored = _label(theirs, old), _label(ours, new)
            if old >= 0 and expected and stored != expected:
                cause = f"{key} {new} stands for {stored!r}, but {episode.where} gives {expected!r}"
                yield Difference("value-differs", cause, ours.name, key)
                return

    def _label_tables(self, source: Source, key: str) -> tuple[LabelTable, LabelTable] | None:
        """The table that a column of the source indexes, and the dataset's table of the same name."""
        if (source.name, key) not in self._tables:
            theirs, root = find_table(source, key), self._dataset.info.root
            ours = theirs and find_table(replace(source, side_files={theirs.name: root / theirs.name}), key)
            self._tables[source.name, key] = (theirs, ours) if theirs and ours else None
        return self._tables[source.name, key]

    def _tasks(
        self, source: Source, episode: Episode, hops: Sequence[Hop], stored: Mapping[str, np.ndarray], file: str
    ) -> Iterator[Difference]:
        tasks, given = self._dataset.tasks, any(hop.task is not None for hop in hops)
        renamed = source.root.resolve().name != hops[-1].link.folder.name
        if tasks is None or "task_index" not in stored or (episode.ref.task_from == "folder" and renamed and not given):
            return
        texts, expected = _texts(tasks, stored["task_index"])[:, 0], expected_tasks(episode.tasks, hops)
        if len(wrong := np.flatnonzero(texts != expected)):
            frame = wrong[0]
            cause = f"at frame {frame}, the task is {texts[frame]!r}, but {episode.where} gives {expected[frame]!r}"
            yield Difference("task-differs", cause, file)

    def _fields(self, source: Source, episode: Episode, hops: Sequence[Hop], row: int) -> Iterator[Difference]:
        """A field that the dataset lacks is no error, as it may have been left out on purpose: `left_out` names it."""
        expected = expected_fields(episode.ref.fields, source.schema, hops)
        for name, original in episode.ref.fields.items():
            renamed = f"source.{name}" in self._field_names and f"source.{name}" not in episode.ref.fields
            column = f"source.{name}" if renamed else name  # where lerobot has a column of that name
            value = self._rows[row].get(column)
            if original is None:
                continue
            if value is None or name not in expected or (not renamed and name in ("length", "tasks", "episode_index")):
                self._absent_fields.setdefault(source.name, {})[name] = None
            elif not agrees(value, expected[name]):
                cause = f"{column} is {reprlib.repr(value)}, but {episode.where} gives {reprlib.repr(expected[name])}"
                yield Difference("field-differs", cause, self._dataset.episodes.file, name)

    def left_out(self, episodes: int, sources: Sequence[tuple[Source, Sequence[Hop]]]) -> str:
        """What would be lost with the sources, whether or not it was left out on purpose."""
        keys: dict[str, None] = {}
        unread: dict[str, dict[str, None]] = {}
        for source, hops in sources:
            kept = {source_name(key, hops) for key in self._dataset.info.dtypes}
            keys.update((key, None) for key in source.schema.entries if key not in kept)
            by_kind = {"episode field": [*self._absent_fields.get(source.name, ())], **source.inventory.names()}
            for kind, names in by_kind.items():
                unread.setdefault(kind, {}).update(dict.fromkeys(names))
        parts = [count(episodes, "episode") if episodes > 0 else "", some(keys, _NAMES_SHOWN)]
        parts += (_named(kind, list(names)) for kind, names in unread.items() if names)
        return "; ".join(filter(None, parts))


def _label(table: LabelTable, number: int) -> str:
    """The texts in a row of a label table."""
    return ", ".join(cell for _, cell in sorted(table.rows.get(number, {}).items()) if isinstance(cell, str))


def _named(kind: str, names: Sequence[str]) -> str:
    plural = "entries" if kind == "entry" else f"{kind}s"
    return f"the {kind if len(names) == 1 else plural} {some(names, _NAMES_SHOWN)}"


def _texts(tasks: Mapping[int, str], numbers: np.ndarray) -> np.ndarray:
    unique, places = np.unique(numbers, return_inverse=True)
    return np.array([tasks.get(number) for number in unique.tolist()], object)[places].reshape(numbers.shape)
