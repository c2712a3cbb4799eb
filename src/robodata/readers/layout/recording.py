"""One episode as a reader presents it to the layout engine: named arrays, and cameras that are stored some other way.

A reader of a fixed layout writes one function that opens an episode as a `Recording`. `recordings.list_recordings`
calls it to list the episode, and `Loader` calls it again in a worker.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from robodata.episode import Episode, EpisodeRef, FrameSource
from robodata.errors import DataError, Problem
from robodata.readers.layout.arrays import Array
from robodata.readers.layout.records import CameraArray, Column, Known, Layout
from robodata.readers.layout.values import clock_notices, join_columns
from robodata.video.frames import Swapped


@dataclass(frozen=True)
class Footage:
    """One camera of one episode."""

    frames: FrameSource
    size: tuple[int, int]  # (width, height)
    depth_type: np.dtype | None = None  # of its pixels, if it holds depth

    @property
    def array(self) -> Array:
        shape = (len(self.frames), *self.size[::-1])
        return Array((*shape, 3), np.dtype(np.uint8)) if self.depth_type is None else Array(shape, self.depth_type)


@dataclass
class Recording:
    known: Known = field(default_factory=Known)
    columns: dict[str, Any] = field(default_factory=dict)  # by key: arrays, or what has their shape, dtype and slices
    cameras: dict[str, Footage] = field(default_factory=dict)  # by key
    broken: dict[str, Problem] = field(default_factory=dict)  # why a camera of `known` cannot be read, by its key
    left_out: dict[str, str] = field(default_factory=dict)  # other things that it holds, each with "as ..." why
    task: str | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    fps: Fraction | None = None
    robot: str | None = None
    files: list[Path] = field(default_factory=list)  # files and folders that it reads, besides the episode's own
    notices: list[str] = field(default_factory=list)  # said once for the source
    episode_notices: list[str] = field(default_factory=list)  # said with the episodes that they concern

    @property
    def arrays(self) -> dict[str, Array]:
        columns = {key: Array(tuple(values.shape), values.dtype) for key, values in self.columns.items()}
        return columns | {key: footage.array for key, footage in self.cameras.items()}

    def read(self, key: str, start: int, stop: int) -> np.ndarray:
        values = self.columns[key]
        return values[start:stop] if values.shape else values[...].reshape(1)

    def add_camera(self, camera: CameraArray, open_footage: Callable[[], Footage]) -> None:
        """Add a camera that the format knows. If it cannot be opened, that is a fault of its feature alone."""
        self.known = replace(self.known, cameras=(*self.known.cameras, camera))
        try:
            self.cameras[camera.key] = open_footage()
        except DataError as error:
            self.broken[camera.key] = error.problems[0]


# Takes an episode's file and the reader's own note of where the rest lies. It is sent to workers, so it must pickle.
Open = Callable[[Path, Any], AbstractContextManager[Recording]]


@dataclass(frozen=True)
class Detail:
    layout: Layout
    place: Any


def plain(read: Callable[[Path, Any], Recording]) -> Open:
    """Return the opener of a format whose recordings keep no file open."""
    return functools.partial(_held, read)


@contextmanager
def _held(read: Callable[[Path, Any], Recording], path: Path, place: Any) -> Iterator[Recording]:
    yield read(path, place)


@dataclass(frozen=True)
class Loader:
    root: Path
    open: Open
    swap: bool  # false if --color decides
    fps: Fraction | None

    def __call__(self, ref: EpisodeRef) -> Episode:
        layout: Layout = ref.detail.layout
        with self.open(self.root / ref.file, ref.detail.place) as recording:
            episode = read_columns(layout, ref, lambda key: recording.read(key, 0, ref.length), self.fps)
        if lost := [recording.broken[camera.key] for camera in layout.cameras if camera.key in recording.broken]:
            raise DataError("", lost)  # since it was listed
        frames = {camera: recording.cameras[camera.key].frames for camera in layout.cameras}
        notices = (*recording.episode_notices, *episode.notices)
        return replace(episode, cameras=in_rgb(frames, self.swap), notices=notices)


def in_rgb(frames: Mapping[CameraArray, FrameSource], swap: bool) -> dict[str, FrameSource]:
    return {c.feature: Swapped(own) if swap and c.bgr and not c.depth_unit else own for c, own in frames.items()}


def read_columns(layout: Layout, ref: EpisodeRef, read: Callable[[str], np.ndarray], fps: Fraction | None) -> Episode:
    """Return an episode without its cameras. An array that cannot be read is a fault of its features alone."""
    values_of = functools.cache(read)
    columns, faults = {}, []
    for column in layout.columns:
        try:
            columns[column.feature] = _feature_values(column, values_of)
        except DataError as error:
            drop = f"pass --drop {column.feature}"
            faults += [replace(p, remedy=p.remedy or drop, feature=column.feature) for p in error.problems]
    texts = _texts(values_of(layout.task)) if layout.task else []
    tasks = [text.strip() or ref.task or "" for text in texts] if len(texts) == ref.length else []
    notices = [] if faults else clock_notices(layout.clocks, values_of, fps, can_synchronise=False)
    return Episode(ref.length, columns, {}, np.array(tasks, object), tuple(notices), tuple(faults))


def _feature_values(column: Column, values_of: Callable[[str], np.ndarray]) -> np.ndarray:
    if column.entry.numeric:
        return join_columns(column.keys, {key: values_of(key) for key in column.keys})
    return np.array(_texts(values_of(column.keys[0])), object).reshape(-1, 1)


def _texts(values: np.ndarray) -> list[str]:
    return [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in values.ravel()]
