"""Loads one episode of a replay buffer: its columns now, and its images when they are read."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from robodata.episode import ACTION, STATE, Episode, EpisodeRef, FrameSource
from robodata.errors import DataError, WarningText, Within
from robodata.readers.layout.arrays import Part
from robodata.readers.layout.images import Range, Ranges, to_bytes
from robodata.readers.layout.recording import in_rgb, read_columns
from robodata.readers.layout.records import CameraArray, Layout
from robodata.readers.zarr import videos
from robodata.readers.zarr.chunks import Reader, chunks_of
from robodata.readers.zarr.metadata import Spec
from robodata.readers.zarr.store import open_store
from robodata.video.frames import ArrayFrames, OneByOne, Opener

_FILL = "if the writer left it out for holding only zeros, as zarr 3 does, pass --src-option missing_chunks=fill"


@dataclass(frozen=True)
class Buffer:
    """What the episodes of one store share."""

    path: Path
    specs: Mapping[str, Spec]
    video_fps: Fraction | None = None  # the rate at which rows are taken from videos


@dataclass(frozen=True)
class Detail:
    layout: Layout
    buffer: Buffer
    part: Part
    number: int  # within its store


@dataclass(frozen=True)
class Loader:
    swap: bool  # false if --color decides
    fill: bool  # whether an absent chunk of the state, the action or a camera holds the fill value
    fps: Fraction | None
    ranges: Ranges = field(default_factory=Ranges)

    def __call__(self, ref: EpisodeRef) -> Episode:
        detail: Detail = ref.detail
        layout, store = detail.layout, open_store(detail.buffer.path)
        essential = () if self.fill else (*layout.keys_of(STATE), *layout.keys_of(ACTION))
        notices: dict[str, None] = {}

        def read(key: str) -> np.ndarray:
            def on_missing(file: str) -> None:
                if key in essential:
                    raise missing_chunk(store.path, file)
                notices[WarningText(f"chunks of {key} are absent, and are read as its fill value")] = None

            stored, start = detail.part.locate(key)
            return Reader(store, detail.buffer.specs[stored], on_missing).rows(start, start + ref.length).copy()

        episode = read_columns(layout, ref, read, self.fps)
        cameras = in_rgb({camera: self._frames(ref, camera, notices) for camera in layout.cameras}, self.swap)
        return replace(episode, cameras=cameras, notices=(*episode.notices, *notices))

    def files_of(self, ref: EpisodeRef, without: Collection[str]) -> Iterator[Path]:
        """Yield the files to download ahead of an episode, unless they belong to the cameras in `without`."""
        if (detail := ref.detail) is None:
            return
        path, layout = detail.buffer.path, detail.layout
        keys = [key for column in layout.columns for key in column.keys]
        for key in dict.fromkeys([*keys, *(camera.key for camera in layout.cameras if camera.feature not in without)]):
            stored, start = detail.part.locate(key)
            if (spec := detail.buffer.specs.get(stored)) is None:
                yield videos.video_of(path.with_name("videos"), detail.number, key)
            elif path.is_dir():
                files = dict.fromkeys(map(spec.file_of, chunks_of(spec, start, start + ref.length)))
                yield from filter(Path.exists, (path / file for file in files))
            else:
                yield path

    def _frames(self, ref: EpisodeRef, camera: CameraArray, notices: dict[str, None]) -> FrameSource:
        buffer: Buffer = ref.detail.buffer
        stored, _ = ref.detail.part.locate(camera.key)
        if stored in buffer.specs:
            scale = (camera.range or self.ranges.of(ref.file, camera.key)) if camera.floats else None
            opener, where = self.opener(ref, camera, scale), Within(buffer.path, stored)
            return ArrayFrames(opener, ref.length, where, bool(camera.depth_unit), camera.form == "planes")
        assert buffer.video_fps
        path = videos.video_of(buffer.path.with_name("videos"), ref.detail.number, camera.key)
        footage, repeats = videos.at_rows(path, ref.length, buffer.video_fps)
        if repeats:
            notices[WarningText(f"the video of {camera.key} ends before the rows, so its last image repeats")] = None
        return footage.frames

    def opener(self, ref: EpisodeRef, camera: CameraArray, scale: Range | None = None) -> Opener:
        buffer: Buffer = ref.detail.buffer
        stored, start = ref.detail.part.locate(camera.key)
        return functools.partial(_images, buffer.path, buffer.specs[stored], start, scale, self.fill)


def missing_chunk(path: Path, file: str) -> DataError:
    return DataError.at(Within(path, file), f"the chunk is missing; {_FILL}")


@contextmanager
def _images(path: Path, spec: Spec, start: int, scale: Range | None, fill: bool) -> Iterator[OneByOne]:
    def on_missing(file: str) -> None:
        if not fill:
            raise missing_chunk(path, file)

    reader = Reader(open_store(path), spec, on_missing)
    yield OneByOne(lambda row: to_bytes(reader.rows(start + row, start + row + 1)[0], scale))
