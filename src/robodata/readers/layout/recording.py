"""One episode as a reader presents it to the layout engine: named arrays, and cameras that are stored some other way.

A reader of a fixed layout writes one function that opens an episode as a `Recording`. `recordings.list_recordings`
calls it to list the episode, and `Loader` calls it again in a worker.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from robodata.episode import Episode, EpisodeRef, FrameSource
from robodata.errors import DataError, Problem, WarningText
from robodata.formats.subtasks import LANGUAGE, Span, subtask_column
from robodata.readers.layout.arrays import Array
from robodata.readers.layout.images import Window
from robodata.readers.layout.records import CameraArray, Column, Known, Layout
from robodata.readers.layout.values import clock_notices, join_columns
from robodata.video.frames import Swapped, pick


@dataclass(frozen=True)
class Footage:
    """One camera of one episode."""

    frames: FrameSource
    size: tuple[int, int]  # (width, height)
    depth_type: np.dtype | None = None  # of its pixels, if it holds depth
    is_video: bool = False
    codec: str | None = None  # of a video whose packets can be copied
    files: tuple[Path, ...] = ()  # where it lies outside the episode's file: a video, or a folder of images

    @property
    def array(self) -> Array:
        shape = (len(self.frames), *self.size[::-1])
        return Array((*shape, 3), np.dtype(np.uint8)) if self.depth_type is None else Array(shape, self.depth_type)


@dataclass
class Recording:
    known: Known = field(default_factory=Known)
    columns: dict[str, Any] = field(default_factory=dict)  # by key: arrays, or what has their shape, dtype and slices
    openers: dict[str, Callable[[], Footage]] = field(default_factory=dict)  # of the cameras, by key
    cameras: dict[str, Footage] = field(default_factory=dict)  # by key, once `open_cameras` has run
    broken: dict[str, Problem] = field(default_factory=dict)  # why the others cannot be opened
    match_rows: Callable[[Recording], None] | None = None  # runs after that, and may call `keep_rows`
    left_out: dict[str, str] = field(default_factory=dict)  # other things that it holds, each with "as ..." why
    task: str | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    subtasks: list[Span] | None = None  # None if the source has no labels at all
    fps: Fraction | None = None
    robot: str | None = None
    files: list[Path] = field(default_factory=list)  # that it reads, besides the episode's own and the cameras'
    notices: list[str] = field(default_factory=list)  # said once for the source
    episode_notices: list[str] = field(default_factory=list)  # said with the episodes that they concern

    @property
    def arrays(self) -> dict[str, Array]:
        columns = {key: Array(tuple(values.shape), values.dtype) for key, values in self.columns.items()}
        return columns | {key: footage.array for key, footage in self.cameras.items()}

    def read(self, key: str, start: int, stop: int) -> np.ndarray:
        values = self.columns[key]
        return values[start:stop] if values.shape else values[...].reshape(1)

    def keep_rows(self, rows: int) -> None:
        """End the episode early: cut every column and camera that has a row more than this."""
        self.columns = {k: Window(v, 0, rows) if v.shape[:1] == (rows + 1,) else v for k, v in self.columns.items()}
        for key, footage in self.cameras.items():
            if len(footage.frames) == rows + 1:
                self.cameras[key] = replace(footage, frames=pick(footage.frames, np.arange(rows)))

    def add_camera(self, camera: CameraArray, open_footage: Callable[[], Footage]) -> None:
        self.known = replace(self.known, cameras=(*self.known.cameras, camera))
        self.openers[camera.key] = open_footage

    def open_cameras(self) -> None:
        """Open them for listing. One that cannot be opened is a fault of its feature alone."""
        for key, open_footage in self.openers.items():
            try:
                self.cameras[key] = open_footage()
            except DataError as error:
                self.broken[key] = error.problems[0]
        if self.match_rows:
            self.match_rows(self)


# Takes an episode's file and the reader's own note of where the rest lies. It is sent to workers, so it must pickle.
Open = Callable[[Path, Any], AbstractContextManager[Recording]]


@dataclass(frozen=True)
class Detail:
    layout: Layout
    place: Any
    files: tuple[tuple[Path, str], ...] = ()  # other files and folders, each with the camera that needs it, if one does
    videos: Mapping[str, FrameSource] = field(
        default_factory=dict
    )  # by key; so that one that is dropped stays unopened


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
    fps: Fraction | None  # as the user reads it
    own_fps: Fraction | None  # as the schema states it

    def __call__(self, ref: EpisodeRef) -> Episode:
        layout: Layout = ref.detail.layout
        with self.open(self.root / ref.file, ref.detail.place) as recording:
            episode = read_columns(layout, ref, lambda key: recording.read(key, 0, ref.length), self.fps)
            frames = {camera: _frames(recording, ref, camera.key) for camera in layout.cameras}
        columns, notices = dict(episode.columns), [*recording.episode_notices, *episode.notices]
        if self.own_fps and recording.subtasks is not None:
            columns[LANGUAGE] = subtask_column(recording.subtasks, ref.length, self.own_fps)
            if any(start >= ref.length for start, _, _ in recording.subtasks):
                notices.append(WarningText("subtasks that start after the last frame are left out"))
        return replace(episode, columns=columns, cameras=in_rgb(frames, self.swap), notices=tuple(notices))

    def files_of(self, ref: EpisodeRef, without: Collection[str]) -> Iterator[Path]:
        """Yield the files to download ahead of an episode, unless they belong to the cameras in `without`."""
        yield self.root / ref.file
        needed = (path for path, camera in (ref.detail.files if ref.detail else ()) if camera not in without)
        for path in dict.fromkeys(needed):
            yield from sorted(path.iterdir()) if path.is_dir() else [path]


def _frames(recording: Recording, ref: EpisodeRef, key: str) -> FrameSource:
    frames = ref.detail.videos.get(key) or recording.openers[key]().frames
    return pick(frames, np.arange(ref.length)) if len(frames) > ref.length else frames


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
