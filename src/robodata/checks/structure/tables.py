"""Checks the data files against the metadata: columns, row ranges, indices, timestamps, tasks and values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robodata.checks.findings import Findings
from robodata.checks.structure.dataset import MALFORMED, Dataset, Info, by_file, cause_of
from robodata.checks.structure.statistics import StatisticsCheck
from robodata.errors import some
from robodata.formats.lerobot import IMAGE_TYPE, INDEX_FEATURES, INFO, from_arrow
from robodata.readers.lerobot.meta import open_parquet

TOLERANCE = 1e-4  # seconds, as in lerobot


@dataclass(frozen=True)
class Rows:
    """Where an episode's rows really are."""

    file: str
    start: int
    stop: int


def check_tables(dataset: Dataset, found: Findings) -> dict[int, Rows]:
    """Returns the place of each whole episode, by its row in the episode table."""
    info, episodes = dataset.info, dataset.episodes
    named = by_file(episodes.data_files)
    # lerobot joins every file that it finds, in the order of their names, and counts rows through them all.
    present = {path.relative_to(info.root).as_posix() for path in info.root.glob("data/*/*.parquet")}
    files = sorted({*named, *present}) if info.packed else list(named)
    for key in INDEX_FEATURES:
        if key not in info.dtypes:
            found.add("column-missing", f"{key} is not among the features", INFO, feature=key)
    statistics = StatisticsCheck(dataset, found)
    row_of = {number: row for row, number in enumerate(episodes.numbers.tolist())}
    places: dict[int, Rows] = {}
    offset: int | None = 0
    for file in files:
        rows = named.get(file, np.empty(0, np.int64))
        if len(rows) and (offset is None or not info.packed):
            offset = int(episodes.starts[rows[0]])
        try:
            with open_parquet(info.root / file) as parquet:
                size, columns = parquet.metadata.num_rows, _columns(info, parquet, file, found)
        except MALFORMED as error:
            found.add("data-unreadable", cause_of(error), file, episodes.numbers[rows])
            offset = None
            continue
        table = _Table(dataset, found, file, columns, size)
        runs, bounds = table.runs(rows, row_of)
        places.update(table.check_places(rows, runs, bounds, offset))
        if size:
            table.check_rows(runs, bounds, offset)
            statistics.add(columns, runs, bounds)
        offset = None if offset is None else offset + size
    if len(places) == len(episodes.numbers):
        statistics.finish()
    return places


def _leaf(kind: pa.DataType) -> tuple[pa.DataType, int]:
    """The type of a column's values, and how many lists deep they lie."""
    kind, depth = getattr(kind, "storage_type", kind), 0
    while hasattr(kind, "value_type") and not pa.types.is_dictionary(kind):
        kind, depth = kind.value_type, depth + 1
    return kind, depth


def values_of(column: pa.ChunkedArray, shape: tuple[int, ...]) -> np.ndarray:
    array = column.combine_chunks()
    return from_arrow(getattr(array, "storage", array), shape)


def _columns(info: Info, parquet: pq.ParquetFile, file: str, found: Findings) -> dict[str, np.ndarray]:
    """The numeric columns that have their declared shape. A column's fault is reported for its first file alone."""

    def fault(code: str, key: str, cause: str) -> None:
        if not found.has(code, key):
            found.add(code, cause, file, feature=key)

    types = {field.name: field.type for field in parquet.schema_arrow}
    for problem in _unlike_declared(info, types):
        fault(*problem)
    table, columns = parquet.read([key for key in info.numeric if key in types]), {}
    for key, column in zip(table.column_names, table.columns):
        shape, declared = info.shapes[key], info.dtypes[key]
        try:
            values = _numbers(column, shape)
        except ValueError as error:
            fault("column-type", key, f"{key} is declared as {declared} {list(shape)}, but {error}")
            continue
        if mismatch := _number_mismatch(key, types[key], declared, shape):
            fault(*mismatch)
        columns[key] = values.astype(np.float64) if values.dtype == object else values  # nulls become NaN
    return columns


def _unlike_declared(info: Info, types: Mapping[str, pa.DataType]) -> Iterator[tuple[str, str, str]]:
    """The code, key and cause for each column that is undeclared or absent, or is not the image or text declared."""
    for key in types:
        if key not in info.dtypes:
            yield "column-undeclared", key, f"{key} is not in info.json, and lerobot fails on such a column"
    for key, dtype in info.dtypes.items():
        if key not in types:
            if dtype != "video":
                yield "column-missing", key, f"{key} is declared, but the file has no such column"
        elif dtype == "image" and {f.name for f in _fields(types[key])} != {f.name for f in IMAGE_TYPE}:
            yield "column-type", key, f"{key} is {types[key]}, not a struct of bytes and path"
        elif dtype == "string" and info.shapes[key] == (1,) and pa.types.is_nested(types[key]):
            yield "column-type", key, f"{key} is declared as one string, but is {types[key]}"
        elif info.packed and dtype == "video":
            yield "column-undeclared", key, f"{key} is declared as a video, and lerobot fails on a column of that name"


def _numbers(column: pa.ChunkedArray, shape: tuple[int, ...]) -> np.ndarray:
    leaf = _leaf(column.type)[0]
    if not (pa.types.is_integer(leaf) or pa.types.is_floating(leaf) or pa.types.is_boolean(leaf)):
        raise ValueError(f"it holds {leaf}")
    return values_of(column, shape)


def _number_mismatch(key: str, kind: pa.DataType, declared: str, shape: tuple[int, ...]) -> tuple[str, str, str] | None:
    leaf, depth = _leaf(kind)
    stored = f"float{leaf.bit_width}" if pa.types.is_floating(leaf) else str(leaf)
    if depth != (0 if shape in ((1,), ()) else len(shape)):
        return "column-type", key, f"{key} has shape {list(shape)}, but is stored as {kind}"
    if stored == declared:
        return None
    lossy = "float" in stored and "float" not in declared
    return "column-type" if lossy else "column-precision", key, f"{key} is declared {declared}, but is {stored}"


def _fields(kind: pa.DataType) -> list[pa.Field]:
    return list(kind) if pa.types.is_struct(kind) else []


@dataclass(frozen=True)
class _Table:
    """One data file. A *run* is a stretch of rows of one episode, named by its row in the episode table, or -1."""

    dataset: Dataset
    found: Findings
    file: str
    columns: Mapping[str, np.ndarray]
    size: int

    def scalar(self, key: str) -> np.ndarray | None:
        values = self.columns.get(key)
        return values.reshape(-1) if values is not None and values.size == self.size else None

    def runs(self, named: np.ndarray, row_of: Mapping[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """The runs, and the rows between which they lie."""
        numbers = self.scalar("episode_index")
        if not self.size:
            return np.empty(0, np.int64), np.zeros(1, np.int64)
        if not self.dataset.info.packed:
            return named[:1], np.array([0, self.size])
        if numbers is None:
            lengths = self.dataset.episodes.lengths[named]
            if lengths.sum() == self.size and (lengths > 0).all():
                return named, np.append(0, np.cumsum(lengths))
            return np.array([-1]), np.array([0, self.size])
        starts = np.flatnonzero(np.append(True, numbers[1:] != numbers[:-1]))
        return np.array([row_of.get(number, -1) for number in numbers[starts].tolist()]), np.append(starts, self.size)

    def check_places(
        self, named: np.ndarray, runs: np.ndarray, bounds: np.ndarray, offset: int | None
    ) -> dict[int, Rows]:
        episodes, add, file = self.dataset.episodes, self.found.add, self.file
        if (runs < 0).any():
            stray = int(np.diff(bounds)[runs < 0].sum())
            add("data-stray", f"{stray:,} of its rows belong to no episode of the episode table", file)
        if not self.size and len(named):
            add("row-range", "the file has no rows", file, episodes.numbers[named])
        elif len(absent := np.setdiff1d(named, runs)):
            add(
                "data-file-index",
                "the episode table names this file, which lacks the episode",
                file,
                episodes.numbers[absent],
            )
        places = {}
        for row, start, stop in zip(runs.tolist(), bounds.tolist(), bounds[1:].tolist()):
            if row < 0:
                continue
            number, length, first, last = (
                c[row] for c in (episodes.numbers, episodes.lengths, episodes.starts, episodes.stops)
            )
            if episodes.data_files[row] != file:
                add(
                    "data-file-index",
                    f"its rows are here, but the episode table names {episodes.data_files[row]}",
                    file,
                    [number],
                )
            if stop - start != length:
                add(
                    "row-range",
                    f"it has {stop - start} rows in a run, but its length is given as {length}",
                    file,
                    [number],
                )
                continue
            if offset is not None and (first, last) != (offset + start, offset + stop):
                cause = (
                    f"its rows are {offset + start} to {offset + stop}, but the episode table says {first} to {last}"
                )
                add("row-range", cause, file, [number])
            places[row] = Rows(file, start, stop)
        return places

    def check_rows(self, runs: np.ndarray, bounds: np.ndarray, offset: int | None) -> None:
        episodes, lengths = self.dataset.episodes, np.diff(bounds)
        run_of = np.repeat(runs, lengths)
        frame = np.arange(self.size) - np.repeat(bounds[:-1], lengths)

        def flag(code: str, key: str, bad: np.ndarray, cause: Callable[[int], str]) -> None:
            if len(rows := np.flatnonzero(bad & (run_of >= 0))):
                numbers = episodes.numbers[np.unique(run_of[rows])]
                self.found.add(code, f"at frame {frame[rows[0]]}, {cause(int(rows[0]))}", self.file, numbers, key)

        def expect(code: str, key: str, expected: np.ndarray, slack: np.ndarray | float = 0) -> None:
            if (values := self.scalar(key)) is not None:
                bad = ~(np.abs(values - expected) <= slack)
                flag(code, key, bad, lambda row: f"{key} is {values[row]:.10g}, not {expected[row]:.10g}")

        if not len(episodes.numbers):
            return
        expect("index-wrong", "frame_index", frame)
        expect("index-wrong", "episode_index", episodes.numbers[run_of])
        if offset is not None:
            expect("index-wrong", "index", offset + np.arange(self.size))
        grid = frame / self.dataset.info.fps
        expect("timestamp-off-grid", "timestamp", grid, np.maximum(TOLERANCE, grid * 2.0**-24))  # float32's rounding
        for key, values in self.columns.items():
            if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
                bad = ~finite.reshape(self.size, -1).all(axis=1)
                flag("value-not-finite", key, bad, lambda _: f"{key} holds NaN, infinity or null")  # noqa: B023

        tasks, numbers = self.dataset.tasks, self.scalar("task_index")
        if tasks is None or numbers is None:
            return
        changes = np.flatnonzero(np.append(True, numbers[1:] != numbers[:-1]) | (frame == 0))
        listed = {run: set(episodes.tasks[run]) for run in runs.tolist() if run >= 0}
        for row, run, number in zip(changes.tolist(), run_of[changes].tolist(), numbers[changes].tolist()):
            # lerobot needs no list of an episode's tasks, and some datasets have none.
            if run < 0 or (number in tasks and (not listed[run] or tasks[number] in listed[run])):
                continue
            code, cause = "task-unknown", f"task_index is {number}, which the task table lacks"
            if number in tasks:
                code, cause = (
                    "task-mismatch",
                    f"the task is {tasks[number]!r}, but the episode lists {some(map(repr, episodes.tasks[run][:6]))}",
                )
            self.found.add(code, f"at frame {frame[row]}, {cause}", self.file, [episodes.numbers[run]])
