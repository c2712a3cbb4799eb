"""Loads one HDF5 episode: its columns now, and its pictures when they are read."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from robodata.episode import ACTION, STATE, Episode, EpisodeRef, FrameSource
from robodata.errors import DataError, Problem, WarningText, Within
from robodata.readers.hdf5.access import file_at, open_file, row_reader, text_of
from robodata.readers.layout.arrays import WHOLE, Part
from robodata.readers.layout.guesses import replaced_bytes
from robodata.readers.layout.images import Range, Ranges, Window, to_bytes
from robodata.readers.layout.records import CameraArray, Column, Layout
from robodata.readers.layout.values import clock_notices, join_columns
from robodata.video.frames import ArrayFrames, EncodedFrames, OneByOne, Opener, Swapped
from robodata.video.geometry import Turned

_NEVER_WRITTEN = "were never written, as when a recording is cut short"


@dataclass(frozen=True)
class Detail:
    """What the loader needs to know of an episode."""

    layout: Layout
    group: str = ""
    part: Part = WHOLE
    window: tuple[int, int] | None = None  # in nanoseconds, of a recording that is split at gaps


@dataclass(frozen=True)
class Loader:
    """Colours and orientation are put right episode by episode, since one folder may mix files of both kinds."""

    root: Path
    swap: bool  # false if --color decides
    turn: bool  # false if --orient decides
    fps: Fraction | None = None
    ranges: Ranges = field(default_factory=Ranges)

    def __call__(self, ref: EpisodeRef) -> Episode:
        layout, part = ref.detail.layout, ref.detail.part
        with open_file(self.root / ref.file) as file:
            group = file[ref.detail.group or "/"]
            read = part.reader(row_reader(group))
            column = functools.cache(lambda key: read(key, 0, ref.length))
            columns = {c.feature: _feature_values(c, column) for c in layout.columns}
            texts = [text_of(item) for item in column(layout.task).ravel()] if layout.task else []
            notices = clock_notices(layout.clocks, column, self.fps)
            keys = [(c.feature, key) for c in layout.columns for key in c.keys]
            blank = [(feature, key) for feature, key in keys if not _is_written(group[part.locate(key)[0]])]
        cameras = {pictures.feature: self._frames(ref, pictures) for pictures in layout.cameras}
        tasks = [text or ref.task or "" for text in texts] if len(texts) == ref.length else []
        faults, blank_notices = _unwritten(blank)
        written = () if ref.task_from == "user" else tasks or [ref.task or ""]
        notices += [*blank_notices, *replaced_bytes(columns, written)]
        return Episode(ref.length, columns, cameras, np.array(tasks, object), tuple(notices), faults)

    def opener(self, ref: EpisodeRef, pictures: CameraArray, scale: Range | None = None) -> tuple[Opener, str]:
        """Return what opens the episode's rows of a camera's dataset, and that dataset's path in the file."""
        stored, start = ref.detail.part.locate(pictures.key)
        key = f"{ref.detail.group}/{stored}".lstrip("/")
        return functools.partial(open_images, self.root / ref.file, key, pictures.form, start, ref.length, scale), key

    def _frames(self, ref: EpisodeRef, pictures: CameraArray) -> FrameSource:
        scale = (pictures.range or self.ranges.of(ref.file, pictures.key)) if pictures.floats else None
        opener, key = self.opener(ref, pictures, scale)
        where = Within(self.root / ref.file, key)
        frames: FrameSource
        if pictures.form == "files":
            frames = EncodedFrames(opener, ref.length, where)
        else:
            frames = ArrayFrames(opener, ref.length, where, bool(pictures.depth_unit), pictures.form == "planes")
        if pictures.upside_down and self.turn:
            frames = Turned(frames)
        return Swapped(frames) if pictures.bgr and self.swap and not pictures.depth_unit else frames


def _unwritten(blank: list[tuple[str, str]]) -> tuple[tuple[Problem, ...], list[str]]:
    """A recorder may leave a flag or a reward unwritten on purpose, but not what the robot did."""
    faults = tuple(
        Problem("", f"some rows of {key} {_NEVER_WRITTEN}", f"pass --drop {feature}", feature)
        for feature, key in blank
        if feature in (STATE, ACTION)
    )
    notices: list[str] = [
        WarningText(f"some rows of {key} were never written, and hold HDF5's fill value")
        for feature, key in blank
        if feature not in (STATE, ACTION)
    ]
    return faults, notices


def _feature_values(column: Column, values_of: Callable[[str], np.ndarray]) -> np.ndarray:
    if column.entry.numeric:
        return join_columns(column.keys, {key: values_of(key) for key in column.keys})
    texts = [item.decode(errors="replace") for item in values_of(column.keys[0]).ravel()]
    return np.array(texts, object).reshape(-1, 1)


@contextmanager
def open_images(path: Path, key: str, form: str, start: int, length: int, scale: Range | None) -> Iterator[Any]:
    with open_file(path) as file:
        dataset = file[key]
        if not _is_written(dataset):
            raise DataError.at(Within(path, key), f"some images {_NEVER_WRITTEN}")
        if form == "files":
            yield _Files(dataset, start)
        elif _is_gzip_by_picture(dataset):
            yield OneByOne(lambda row: to_bytes(_inflated(dataset, start + row), scale))
        else:
            yield Window(dataset, start, length, scale)


def _is_written(dataset: h5py.Dataset) -> bool:
    """HDF5 reads storage that was never written as zeros, which would pass for black pictures or a still robot."""
    if dataset.chunks is None:
        return dataset.id.get_storage_size() > 0
    needed = math.prod(-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks))
    return dataset.id.get_num_chunks() >= needed


def _is_gzip_by_picture(dataset: h5py.Dataset) -> bool:
    only_gzip = dataset.compression == "gzip" and dataset.id.get_create_plist().get_nfilters() == 1
    plain_numbers = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    return only_gzip and plain_numbers and dataset.chunks == (1, *dataset.shape[1:])


def _inflated(dataset: h5py.Dataset, row: int) -> np.ndarray:
    """A picture that is one gzip chunk. libdeflate unpacks it in under half the time that HDF5 takes."""
    import deflate

    shape = dataset.shape[1:]
    try:
        is_raw, data = dataset.id.read_direct_chunk((row, *(0 for _ in shape)))
        data = data if is_raw else deflate.zlib_decompress(data, math.prod(shape) * dataset.dtype.itemsize)
        return np.frombuffer(data, dataset.dtype).reshape(shape)
    except (deflate.DeflateError, RuntimeError, ValueError):
        raise OSError("its compressed data are damaged") from None


@dataclass(frozen=True)
class _Files:
    dataset: h5py.Dataset
    start: int

    def __getitem__(self, row: int) -> bytes:
        return file_at(self.dataset, self.start + row)
