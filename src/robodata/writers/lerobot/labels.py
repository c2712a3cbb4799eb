"""Merges the sources' label tables, such as `meta/subtasks.parquet`, and renumbers the columns that index them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from robodata.episode import Episode, Source
from robodata.errors import DataError, Problem, Report, count, some
from robodata.formats.label_tables import LabelTable, find_table, is_label_index, table_bytes
from robodata.transforms.features import conformed, drop_remedy


@dataclass
class LabelFiles:
    """What becomes of the label tables, by their path in the dataset."""

    carried: dict[str, Path | bytes] = field(default_factory=dict)
    left_out: set[str] = field(default_factory=set)  # and said to be


def merge_labels(sources: list[Source], report: Report) -> tuple[list[Source], LabelFiles]:
    files = LabelFiles()
    for key in sources[0].schema.features:
        found = [find_table(source, key) for source in sources]
        tables = [table for table in found if table]
        if not tables:
            _note_missing_table(key, sources, report)
        elif len(tables) < len(sources):
            lacking = some((source.name for source, table in zip(sources, found) if not table), 3)
            _leave_out(key, tables, f"{tables[0].name} is missing or unreadable in {lacking}", files, report)
        elif all(table.rows == tables[0].rows for table in tables):
            files.carried.update({table.name: source.side_files[table.name] for source, table in zip(sources, tables)})
        else:
            sources = _merged(key, sources, tables, files, report)
    return sources, files


def _note_missing_table(key: str, sources: Sequence[Source], report: Report) -> None:
    if not is_label_index(key, sources[0].schema.features[key]):
        return
    if key.endswith("_task_index") and any(source.format == "lerobot" for source in sources):
        report.warn(f"{key} keeps its numbers: if they are rows of a source's task table, they do not fit the new one")
    elif len(sources) > 1:
        report.warn(f"{key} keeps its numbers, as no table of them was found; they may differ in meaning by source")


def _leave_out(key: str, tables: Sequence[LabelTable], reason: str, files: LabelFiles, report: Report) -> None:
    names = dict.fromkeys(table.name for table in tables)
    files.left_out.update(names)
    report.warn(
        f"{key} keeps each source's own numbers, which may differ in meaning, and {some(names)} is not carried over: "
        f"{reason}"
    )


def _merged(
    key: str, sources: list[Source], tables: Sequence[LabelTable], files: LabelFiles, report: Report
) -> list[Source]:
    """Give equal labels one number, in the order in which the sources list them."""
    numbers: dict[str, int] = {}
    rows: dict[int, Mapping[str, Any]] = {}
    mappings = []
    for table in tables:
        mapping = {}
        for old, cells in table.rows.items():
            if old >= 0:  # a negative number marks a frame without a label
                mapping[old] = numbers.setdefault(json.dumps(cells, sort_keys=True, default=str), len(numbers))
                rows[mapping[old]] = cells
        mappings.append(mapping)
    layouts = {table.name: table for table in reversed(tables)}
    try:
        files.carried.update({name: table_bytes(replace(table, rows=rows)) for name, table in layouts.items()})
    except ValueError:
        _leave_out(key, tables, "the tables' columns differ in type", files, report)
        return sources
    report.notice(f"{key} is renumbered to fit the merged {some(layouts)} ({count(len(rows), 'row')})")
    return [_renumbered(*parts, key, len(rows)) for parts in zip(sources, tables, mappings)]


def _renumbered(source: Source, table: LabelTable, mapping: Mapping[int, int], key: str, labels: int) -> Source:
    features = source.schema.features
    if labels - 1 > np.iinfo(features[key].dtype).max:
        source = conformed(source, {**features, key: replace(features[key], dtype="int64")})
    renumbered = {**source.record.get("renumbered", {}), key: [list(pair) for pair in mapping.items()]}
    step = _Renumber(key, mapping, table.name, drop_remedy(source, key))
    return source.then(step, record={**source.record, "renumbered": renumbered})


@dataclass(frozen=True)
class _Renumber:
    key: str
    mapping: Mapping[int, int]
    table: str
    remedy: str

    def __call__(self, episode: Episode) -> Episode:
        values = episode.columns[self.key]
        distinct, places = np.unique(values, return_inverse=True)
        if unlisted := [number for number in distinct.tolist() if number >= 0 and number not in self.mapping]:
            cause = f"{self.key} {unlisted[0]} is not in {self.table}, so it cannot be renumbered"
            raise DataError("", [Problem(episode.where, cause, self.remedy, self.key)])
        new = np.array([self.mapping.get(number, number) for number in distinct.tolist()], values.dtype)
        return replace(episode, columns={**episode.columns, self.key: new[places].reshape(values.shape)})
