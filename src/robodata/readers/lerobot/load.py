"""Loads one episode of a LeRobot dataset."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robodata.episode import Episode, EpisodeRef, Feature, FrameSource
from robodata.errors import DataError
from robodata.readers.lerobot.meta import PICTURE_STATS
from robodata.readers.lerobot.rows import Rows, TableFile, picture_files
from robodata.video.decode import VideoClip
from robodata.video.frames import EncodedFrames

_NUMBER = Feature("float64")
_TOLERANCE = 1e-4  # lerobot's, in seconds


@dataclass(frozen=True, slots=True)
class Place:
    """Where an episode lies: its first row, and each camera's file and first frame."""

    table: TableFile
    start: int
    videos: Mapping[str, tuple[Path, int]]
    stats: Mapping[str, np.ndarray]
    only_task: str | None  # from the episode table, for rows whose own is not in the task table


@dataclass(frozen=True)
class Loader:
    root: Path
    features: Mapping[str, Feature]
    images: tuple[str, ...]
    tasks: Mapping[int, str]
    fps: float | None

    def __call__(self, ref: EpisodeRef) -> Episode:
        place: Place = ref.detail
        footer = place.table.footer()
        if place.start + ref.length > footer.starts[-1]:
            raise DataError.at(place.table.path, "the file has changed since it was listed")
        rows = Rows(place.table, footer, place.start, place.start + ref.length, self.images)

        def stats(key: str) -> dict[str, np.ndarray] | None:
            return dict(zip(PICTURE_STATS, place.stats[key])) if key in place.stats else None

        cameras: dict[str, FrameSource] = {}
        for key, (path, first) in place.videos.items():
            cameras[key] = VideoClip(path, first, ref.length, stats(key))
        for key in (key for key in self.images if key in footer.names):
            opener = functools.partial(picture_files, self.root, place.table, key, place.start)
            cameras[key] = EncodedFrames(opener, ref.length, f"{place.table.path} ({ref.key}, {key})", stats(key))

        tasks = np.empty(0, object)
        if "task_index" in footer.names and ref.task_from != "user":
            tasks = self.texts(rows, "task_index", _NUMBER, place.only_task)[:, 0]
        columns = _Columns(self, rows, [key for key in self.features if key in footer.names])
        return Episode(ref.length, columns, cameras, tasks, self._check_order(rows, ref))

    def texts(self, rows: Rows, key: str, feature: Feature, fallback: str | None = None) -> np.ndarray:
        numbers = rows.values(key, feature)
        distinct = set(numbers.reshape(-1).tolist())
        texts = np.empty(numbers.shape, object)
        for number in distinct:
            if (text := self.tasks.get(number, fallback if len(distinct) == 1 else None)) is None:
                remedy = "pass --task TEXT" if key == "task_index" else f"pass --drop {key}"
                raise DataError.at(rows.table.path, f"{key} {number:g} is not in the task table", remedy)
            texts[numbers == number] = text
        return texts

    def _check_order(self, rows: Rows, ref: EpisodeRef) -> tuple[str, ...]:
        if "frame_index" in rows.footer.names:
            frames = rows.values("frame_index", _NUMBER)
            if (frames[1:] < frames[:-1]).any():
                raise DataError.at(f"{rows.table.path} ({ref.key})", "its rows are not in the order of frame_index")
        if "timestamp" in rows.footer.names and self.fps:
            error = np.abs(rows.values("timestamp", _NUMBER)[:, 0] - np.arange(ref.length) / self.fps).max()
            if not error <= _TOLERANCE + 1e-7 * ref.length / self.fps:
                return ("timestamps are off the frame-rate grid; with one picture a row, the rows are timed evenly",)
        return ()


@dataclass(frozen=True)
class _Columns(Mapping[str, np.ndarray]):
    """Converts a column only when it is asked for, so that a faulty one can be dropped."""

    loader: Loader
    rows: Rows
    names: list[str]

    def __getitem__(self, key: str) -> np.ndarray:
        if key not in self.names:
            raise KeyError(key)
        feature = self.loader.features[key]
        return self.loader.texts(self.rows, key, feature) if feature.dtype == "task" else self.rows.values(key, feature)

    def __contains__(self, key: object) -> bool:
        return key in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)
