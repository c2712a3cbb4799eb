"""Loads one HDF5 episode: its columns now, and its pictures when they are read."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from robodata.episode import ACTION, STATE, Episode, EpisodeRef, FrameSource
from robodata.errors import DataError, Problem
from robodata.readers.guesses import replaced_bytes
from robodata.readers.hdf5.access import file_at, open_file, text_of
from robodata.readers.hdf5.layout import Column, Layout, Pictures
from robodata.video.frames import ArrayFrames, EncodedFrames, OneByOne, Swapped, Turned

_NEVER_WRITTEN = "were never written, as when a recording is cut short"


@dataclass(frozen=True)
class Loader:
    """Colours and orientation are put right episode by episode, since one folder may mix files of both kinds."""

    root: Path
    swap: bool  # false if --color decides
    turn: bool  # false if --orient decides

    def __call__(self, ref: EpisodeRef) -> Episode:
        layout: Layout = ref.detail
        with open_file(self.root / ref.file) as file:
            group = file[ref.key or "/"]
            columns = {column.feature: _read_column(group, column, ref.length) for column in layout.columns}
            texts = read_texts(group[layout.task], ref.length) if layout.task else []
            blank = [(c.feature, key) for c in layout.columns for key in c.keys if not _is_written(group[key])]
        cameras = {pictures.feature: self._frames(ref, pictures) for pictures in layout.cameras}
        tasks = [text or ref.task or "" for text in texts] if len(texts) == ref.length else []
        # A recorder may leave a flag or a reward unwritten on purpose, but not what the robot did.
        faults = tuple(
            Problem("", f"some rows of {key} {_NEVER_WRITTEN}", f"pass --drop {feature}", feature)
            for feature, key in blank
            if feature in (STATE, ACTION)
        )
        notices = tuple(
            f"some rows of {key} were never written, and hold HDF5's fill value"
            for feature, key in blank
            if feature not in (STATE, ACTION)
        )
        written = () if ref.task_from == "user" else tasks or [ref.task or ""]
        notices += tuple(replaced_bytes(columns, written))
        return Episode(ref.length, columns, cameras, np.array(tasks, object), notices, faults)

    def _frames(self, ref: EpisodeRef, pictures: Pictures) -> FrameSource:
        path, key = self.root / ref.file, f"{ref.key}/{pictures.key}".lstrip("/")
        opener, where = functools.partial(_opened, path, key, pictures.form), f"{path} ({key})"
        frames: FrameSource
        if pictures.form == "files":
            frames = EncodedFrames(opener, ref.length, where)
        else:
            frames = ArrayFrames(opener, ref.length, where, bool(pictures.depth_unit), pictures.form == "planes")
        if pictures.upside_down and self.turn:
            frames = Turned(frames)
        return Swapped(frames) if pictures.bgr and self.swap and not pictures.depth_unit else frames


def read_texts(dataset: h5py.Dataset, length: int) -> list[str | None]:
    """A dataset of one text, or of one for each frame."""
    return [text_of(item) for item in (np.ravel(dataset[:length]) if dataset.shape else [dataset[()]])]


def _read_column(group: h5py.Group, column: Column, length: int) -> np.ndarray:
    datasets = [group[key] for key in column.keys]
    if not column.entry.numeric:
        return datasets[0].asstr("utf-8", "replace")[:length].reshape(-1, 1)
    parts = [dataset[:length] for dataset in datasets]
    if len(parts) == 1:
        return parts[0] if parts[0].ndim > 1 else parts[0][:, None]
    rows = min(map(len, parts))  # parts of unequal length were reported when listed, so their feature is dropped
    return np.concatenate([part[:rows].reshape(rows, math.prod(part.shape[1:])) for part in parts], axis=1)


@contextmanager
def _opened(path: Path, key: str, form: str) -> Iterator[Any]:
    with open_file(path) as file:
        dataset = file[key]
        if not _is_written(dataset):
            raise DataError.at(f"{path} ({key})", f"some pictures {_NEVER_WRITTEN}")
        if form == "files":
            yield _Files(dataset)
        else:
            yield OneByOne(functools.partial(_inflated, dataset)) if _is_gzip_by_picture(dataset) else dataset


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

    def __getitem__(self, row: int) -> bytes:
        return file_at(self.dataset, row)
