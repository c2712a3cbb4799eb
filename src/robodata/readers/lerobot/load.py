"""Loads one episode of a LeRobot dataset."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from robodata.episode import Episode, EpisodeRef, Feature, FrameSource
from robodata.errors import DataError, Within
from robodata.readers.lerobot.layout import Storage
from robodata.readers.lerobot.meta import PICTURE_STATS
from robodata.readers.lerobot.rows import Rows, TableFile, picture_files
from robodata.readers.timestamps import timing_notices
from robodata.video.decode import VideoClip
from robodata.video.frames import EncodedFrames

NO_STORAGE = Storage()

_NUMBER, _TEXT = Feature("float64"), Feature("string")
_TOLERANCE = 1e-4  # lerobot's, in seconds


@dataclass(frozen=True, slots=True)
class Place:
    """Where an episode lies: its first row, and each camera's file and first frame."""

    table: TableFile
    start: int
    videos: Mapping[str, tuple[Path, int]]
    stats: Mapping[str, np.ndarray]
    only_task: str | None  # from the episode table, for rows whose own is not in the task table
    task_column: str | None
    storage: Storage
    listed_tasks: tuple[str, ...]  # all that the episode table gives


@dataclass(frozen=True)
class Loader:
    root: Path
    features: Mapping[str, Feature]
    images: tuple[str, ...]
    tasks: Mapping[int, str]
    fps: float | None
    given_fps: float | None = None  # from --src-fps

    def __call__(self, ref: EpisodeRef) -> Episode:
        place: Place = ref.detail
        footer = place.table.footer()
        if place.start + ref.length > footer.starts[-1]:
            raise DataError.at(place.table.path, "the file has changed since it was listed")
        rows = Rows(place.table, footer, place.start, place.start + ref.length, self.images)
        notices = [*_check_order(rows, ref), *self._check_times(rows)]
        tasks = np.empty(0, object)
        if place.task_column and ref.task_from != "user":
            tasks = column_texts(rows, place.task_column, self.tasks, place.only_task)
            notices += self._check_tasks(rows, tasks, place.listed_tasks)
        names = dict.fromkeys(key for key in self.features if key in footer.columns or key in place.storage.parts)
        columns = _Columns(self, rows, names, place.storage)
        return Episode(ref.length, columns, self._cameras(ref, rows), tasks, tuple(notices))

    def files_of(self, ref: EpisodeRef, without: Collection[str]) -> list[Path]:
        """Return the files to download ahead, if the dataset is remote."""
        place: Place = ref.detail
        return [place.table.path, *(path for key, (path, _) in place.videos.items() if key not in without)]

    def _cameras(self, ref: EpisodeRef, rows: Rows) -> dict[str, FrameSource]:
        place: Place = ref.detail

        def stats(key: str) -> dict[str, np.ndarray] | None:
            return dict(zip(PICTURE_STATS, place.stats[key])) if key in place.stats else None

        cameras: dict[str, FrameSource] = {}
        for key, (path, first) in place.videos.items():
            cameras[key] = VideoClip(path, first, ref.length, stats(key))
        for key in (key for key in self.images if key in rows.footer.columns):
            where = Within(f"{place.table.path} ({ref.key})", key)
            if arrays := place.storage.arrays.get(key):
                cameras[key] = arrays.frames(place.table, key, place.start, ref.length, where)
            else:
                opener = functools.partial(picture_files, self.root, place.table, key, place.start)
                cameras[key] = EncodedFrames(opener, ref.length, where, stats(key))
        return cameras

    def _check_tasks(self, rows: Rows, tasks: np.ndarray, listed: tuple[str, ...]) -> list[str]:
        """Return a notice if the episode table gives a task that no frame has, in its task or an annotation."""
        unused = set(listed).difference(tasks.tolist())
        for key, feature in self.features.items() if unused else ():
            if feature.dtype == "task" and key in rows.footer.columns:
                with contextlib.suppress(DataError):  # reported if the column is kept
                    unused.difference_update(_looked_up(rows, key, feature, self.tasks).ravel().tolist())
        return ["the episode table gives a task that no frame has; the frames' own are kept"] if unused else []

    def _check_times(self, rows: Rows) -> list[str]:
        """Return notices if the stored timestamps are not those that the frame rate gives."""
        if "timestamp" not in rows.footer.columns or not (fps := self.fps or self.given_fps):
            return []
        try:
            times = rows.values("timestamp", _NUMBER)[:, 0]
        except DataError:
            times = np.empty(0, object)
        if times.dtype.kind not in "iuf":
            return ["timestamp does not hold one number a row, so the timing of the rows is not checked"]
        error = np.abs(times - np.arange(len(times)) / fps).max()
        if error <= _TOLERANCE + 1e-7 * len(times) / fps:
            return []
        off_grid = "timestamps are off the frame-rate grid; with one image a row, the rows are timed evenly"
        return [off_grid, *timing_notices("timestamp", times, self.given_fps or fps)]


def _check_order(rows: Rows, ref: EpisodeRef) -> list[str]:
    if "frame_index" not in rows.footer.columns:
        return []
    frames = rows.values("frame_index", _NUMBER)[:, 0]
    if (frames[1:] < frames[:-1]).any():
        raise DataError.at(f"{rows.table.path} ({ref.key})", "its rows are not in the order of frame_index")
    if (frames[1:] > frames[:-1] + 1).any():
        return ["frame_index skips numbers, so frames may be missing; the rows are numbered anew"]
    return []


def column_texts(rows: Rows, key: str, tasks: Mapping[int, str], fallback: str | None = None) -> np.ndarray:
    """Each frame's task, from a column of texts or of numbers in the task table."""
    kind = rows.footer.columns[key].kind
    stored = getattr(kind, "value_type", kind)
    if pa.types.is_integer(stored) or pa.types.is_floating(stored) or key == "task_index":
        return _looked_up(rows, key, _NUMBER, tasks, fallback)[:, 0]
    return rows.values(key, _TEXT)[:, 0]


def _looked_up(
    rows: Rows, key: str, feature: Feature, tasks: Mapping[int, str], fallback: str | None = None
) -> np.ndarray:
    numbers = rows.values(key, feature)
    distinct = set(numbers.reshape(-1).tolist())
    texts = np.empty(numbers.shape, object)
    for number in distinct:
        if (text := tasks.get(number, fallback if len(distinct) == 1 else None)) is None:
            remedy = "pass --task TEXT" if key == "task_index" else f"pass --drop {key}"
            shown = f"{number:g}" if isinstance(number, float) else number
            raise DataError.at(rows.table.path, f"{key} {shown} is not in the task table", remedy)
        texts[numbers == number] = text
    return texts


@dataclass(frozen=True)
class _Columns(Mapping[str, np.ndarray]):
    """Converts a column only when it is asked for, so that a faulty one can be dropped."""

    loader: Loader
    rows: Rows
    names: Collection[str]
    storage: Storage

    def __getitem__(self, key: str) -> np.ndarray:
        if key not in self.names:
            raise KeyError(key)
        feature = self.loader.features[key]
        if key in self.storage.parts:
            parts = [self.rows.values(name, part, is_part=True) for name, part in self.storage.parts[key].items()]
            joined = np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)
            return joined.reshape(len(joined), *feature.shape)
        if feature.dtype == "task":
            return _looked_up(self.rows, key, feature, self.loader.tasks)
        return self.rows.values(key, feature)

    def __contains__(self, key: object) -> bool:
        return key in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)
