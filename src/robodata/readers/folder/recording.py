"""One episode's files, read and laid out as features. Listing and loading both go through this."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from robodata.episode import ACTION, STATE, Camera, Episode, Feature, FrameSource
from robodata.errors import DataError, Problem, UsageError
from robodata.readers.folder.alignment import Alignment, align
from robodata.readers.folder.cameras import Footage, open_camera
from robodata.readers.folder.choice import Choice, Column, choose, find_columns
from robodata.readers.folder.contents import TASK_NAMES, Contents, read_contents
from robodata.readers.folder.discovery import EpisodeFiles
from robodata.readers.folder.options import Options
from robodata.readers.folder.table import Table
from robodata.readers.folder.times import ClockFinder, named_clocks
from robodata.readers.layout import naming
from robodata.readers.layout.mapping import TASK, KeyMap
from robodata.readers.streams import Track
from robodata.video.frames import pick

Orders = Mapping[str, tuple[str, ...]]  # the keys of each feature's columns, in the order in which they are written


@dataclass
class Recording:
    contents: Contents
    choice: Choice
    finder: ClockFinder
    options: Options
    task_column: Column | None
    footage: dict[str, Footage] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)  # of cameras that cannot be opened

    @classmethod
    def read(cls, root: Path, files: EpisodeFiles, keymap: KeyMap, options: Options) -> Recording:
        contents = read_contents(root, files)
        if contents.problems:
            raise DataError("", contents.problems)
        clocks = named_clocks(options.time, contents)
        choice, finder = choose(contents, keymap, clocks), ClockFinder(contents, clocks)
        recording = cls(contents, choice, finder, options, _task_column(contents, keymap))
        for feature, camera in choice.cameras.items():
            try:
                recording.footage[feature] = open_camera(camera)
            except DataError as error:
                recording.problems += (replace(problem, feature=feature) for problem in error.problems)
        return recording

    def keys(self, feature: str) -> tuple[str, ...]:
        return tuple(table.key(name) for table, name in self.choice.columns(feature))

    def reorder(self, orders: Orders) -> None:
        """Match columns by name, since a pattern finds them in each file's own order."""
        for feature, keys in orders.items():
            if feature in self.choice.features and self.keys(feature) != keys:
                columns = dict(zip(self.keys(feature), self.choice.columns(feature)))
                if sorted(columns) == sorted(keys):
                    self.choice.features[feature] = [[columns[key] for key in keys]]

    def entries(self) -> dict[str, Feature | Camera]:
        features = {feature: self._feature(feature) for feature in self.choice.features}
        return {**features, **{feature: self._camera(feature) for feature in self.footage}}

    def _camera(self, feature: str) -> Camera:
        camera, mapped = self.footage[feature].camera, self.choice.details.get(feature)
        return (
            replace(camera, bgr=bool(mapped.bgr), depth_unit=mapped.depth_unit or camera.depth_unit)
            if mapped
            else camera
        )

    def _feature(self, feature: str) -> Feature:
        columns, mapped = self.choice.columns(feature), self.choice.details.get(feature)
        arrays = [table.columns[name] for table, name in columns]
        if texts := [table.key(name) for table, name in columns if table.columns[name].dtype.kind not in "biuf"]:
            if len(columns) > 1 or feature in (STATE, ACTION) or arrays[0].dtype != object:
                raise DataError.at(self.contents.where, f"{texts[0]} does not hold numbers, which {feature} needs")
            return Feature("string")
        shape = arrays[0].shape[1:] if len(arrays) == 1 else (sum(math.prod(a.shape[1:]) for a in arrays),)
        dtype = "float32" if feature in (STATE, ACTION) else np.result_type(*arrays).name
        names = (mapped and mapped.names) or _column_names(columns)
        if names and (len(names),) != (shape or (1,)):
            raise UsageError(f"--map {feature}: {len(names)} names are given for {math.prod(shape)} columns")
        return Feature(dtype, shape or (1,), names, mapped.delta if mapped else None)

    def _kept(self) -> list[str]:
        return [feature for feature in self.choice.features if feature not in self.options.ignore]

    def align(self) -> Alignment:
        tables = dict.fromkeys(table for feature in self._kept() for table, _ in self.choice.columns(feature))
        if self.task_column and self.task() is None:
            tables[self.task_column[0]] = None
        cameras = {feature: own for feature, own in self.footage.items() if feature not in self.options.ignore}
        if not tables and not cameras:
            raise DataError.at(self.contents.where, "has no camera, and no column that is named or mapped as a feature")
        return align(list(tables), cameras, self.finder, self.options, self.contents.where)

    def task(self) -> str | None:
        """Return the text of the task column, if it is the same in all the rows that have one."""
        texts = set(self.task_column[0].columns[self.task_column[1]]) - {""} if self.task_column else set()
        return texts.pop() if len(texts) == 1 else None

    def tracks(self, alignment: Alignment) -> list[Track]:
        """Return the streams. Without times, each row's number stands for its time."""
        tracks = [track for feature in self._kept() for track in self._column_tracks(feature, alignment)]
        if self.task_column and self.task() is None:
            table, name = self.task_column
            times, texts = _times(alignment, table), table.columns[name]
            tracks.append(Track(TASK, table.key(name), times, _filled(texts)[: len(times)], on_change=True))
        for feature, series in alignment.cameras.items():
            assert series.footage
            rows = np.arange(series.count)
            times = rows if series.times_ns is None else series.times_ns
            tracks.append(Track(feature, series.name, times, pick(series.footage.frames, rows), camera=True))
        return tracks

    def _column_tracks(self, feature: str, alignment: Alignment) -> Iterator[Track]:
        """Yield one track for each run of a feature's columns that have values in the same rows of one table."""
        entry, start = self._feature(feature), 0
        runs: list[tuple[Table, np.ndarray, list[np.ndarray]]] = []
        for part in self.choice.features[feature]:
            for table, names in _by_table(part):
                values, present = _present_values(table, names, alignment)
                if runs and runs[-1][0] is table and np.array_equal(runs[-1][1], present):
                    runs[-1][2].append(values)
                else:
                    runs.append((table, present, [values]))
        for table, present, arrays in runs:
            values = np.hstack(arrays)[present]
            width = values.shape[1]
            own = replace(entry, shape=(width,), names=entry.names and entry.names[start : start + width])
            start += width
            values = values.reshape(-1, *entry.shape) if len(runs) == 1 else values
            is_shared = sum(run[0] is table for run in runs) > 1
            name = table.key(own.names[0]) if is_shared and own.names else table.name
            yield Track(feature, name, _times(alignment, table)[present], values, columns=own)


def paired_episode(tracks: list[Track]) -> Episode:
    """Return the episode of tracks that all have one sample a frame."""
    parts: dict[str, list[np.ndarray]] = {}
    cameras: dict[str, FrameSource] = {}
    for track in tracks:
        if isinstance(track.values, np.ndarray):
            parts.setdefault(track.feature, []).append(track.values)
        elif track.values is not None:
            cameras[track.feature] = track.values
    return Episode(len(tracks[0].times_ns), {feature: np.hstack(own) for feature, own in parts.items()}, cameras)


def _times(alignment: Alignment, table: Table) -> np.ndarray:
    series = alignment.tables[table]
    return np.arange(series.count) if series.times_ns is None else series.times_ns


def _by_table(columns: list[Column]) -> list[tuple[Table, list[str]]]:
    runs: list[tuple[Table, list[str]]] = []
    for table, name in columns:
        if not runs or runs[-1][0] is not table:
            runs.append((table, []))
        runs[-1][1].append(name)
    return runs


def _present_values(table: Table, names: list[str], alignment: Alignment) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns side by side, and which rows hold them. With times, a row may be another sensor's."""
    count = alignment.tables[table].count
    arrays = [table.values(name)[:count].reshape(count, -1) for name in names]
    empty = np.column_stack([np.isnan(a).any(axis=1) if a.dtype.kind == "f" else np.zeros(count, bool) for a in arrays])
    values = np.hstack(arrays)
    present = np.ones(count, bool)
    if alignment.is_timed and empty.any():
        present = ~np.isnan(values).all(axis=1)
        notice = f"rows of {table.name} that are empty in {names[0]} are not taken as its samples"
        alignment.episode_notices.append(notice)
    if len(holes := np.argwhere(empty & present[:, None])):
        row, column = holes[0].tolist()
        raise DataError.at(table.path, f"{table.place(row)} has no number in {names[column]}")
    return values, present


def _column_names(columns: list[Column]) -> tuple[str, ...] | None:
    """A lone vector has no names. Columns of the same name in several tables are named after those too."""
    arrays = [table.columns[name] for table, name in columns]
    if len(columns) == 1 and arrays[0].ndim > 1:
        return None
    stems = [name for _, name in columns]
    if len(set(stems)) < len(stems):
        stems = [f"{table.name.rpartition('.')[0].replace('/', '_')}_{name}" for table, name in columns]
    return tuple(name for stem, a in zip(stems, arrays) for name in naming.numbered(stem, math.prod(a.shape[1:])))


def _task_column(contents: Contents, keymap: KeyMap) -> Column | None:
    if keymap.task:
        found = find_columns(keymap.task, contents)
    else:
        columns = [(table, name) for table in contents.tables for name in table.columns]
        found = [(t, name) for usual in TASK_NAMES for t, name in columns if name.lower().split(".")[-1] == usual]
    return next(((t, name) for t, name in found if t.columns[name].dtype == object and any(t.columns[name])), None)


def _filled(texts: np.ndarray) -> np.ndarray:
    """A task that is written only where it changes holds for the rows that follow."""
    written = np.flatnonzero(texts != "")
    return texts[written[np.maximum(np.searchsorted(written, np.arange(len(texts)), "right") - 1, 0)]]
