"""Lists and loads HDF5 episodes, given a function that says what one file holds."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import h5py
import numpy as np

from robodata.episode import Camera, Episode, EpisodeRef, Feature, Rotation, Source
from robodata.errors import DataError, Problem
from robodata.readers.agree import Entries, agree
from robodata.readers.files import episode_numbers, root_of, walk
from robodata.video.frames import ArrayFrames

SUFFIXES = (".hdf5", ".h5", ".hdf")
_FILES_SNIFFED = 20


@dataclass(frozen=True)
class Column:
    """A feature made of these datasets, side by side."""

    feature: str
    keys: tuple[str, ...]
    names: tuple[str, ...] | None = None  # used if the width matches
    delta: bool | None = None
    rotations: tuple[Rotation, ...] = ()


@dataclass(frozen=True)
class Pictures:
    """A camera and its dataset."""

    feature: str
    key: str
    bgr: bool = False
    depth_unit: Literal["m", "mm"] | None = None


@dataclass(frozen=True)
class Layout:
    """Which of a group's datasets become which features."""

    columns: tuple[Column, ...]
    cameras: tuple[Pictures, ...]
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Array:
    shape: tuple[int, ...]
    dtype: np.dtype


@dataclass(frozen=True)
class Found:
    """One episode of a file."""

    arrays: Mapping[str, Array]
    layout: Layout
    group: str = ""
    task: str | None = None
    task_from: Literal["source", "folder"] = "source"
    split: str = "train"


Survey = Callable[[h5py.File, Path], Iterable[Found]]


def open_file(path: Path) -> h5py.File:
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        raise DataError.at(path, _why_unreadable(path, error)) from None


def _why_unreadable(path: Path, error: OSError) -> str:
    try:
        with path.open("rb") as file:
            start = file.read(24)
    except OSError as cause:
        return f"cannot be read: {cause.strerror}"
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not an HDF5 file (run `git lfs pull`)"
    if not start.startswith(b"\x89HDF"):
        return "is not an HDF5 file" if start else "the file is empty"
    return "the HDF5 file is truncated" if "truncated" in str(error) else f"the HDF5 file is damaged: {error}"


def sniff(path: Path, test: Callable[[h5py.File], bool]) -> bool:
    """Whether the first readable HDF5 files under `path` include one that passes the test."""
    for file in itertools.islice(walk(path, SUFFIXES), _FILES_SNIFFED):
        try:
            with open_file(file) as handle:
                if test(handle):
                    return True
        except (DataError, OSError, KeyError, RuntimeError):
            continue
    return False


def arrays_of(group: h5py.Group) -> dict[str, Array]:
    """Every dataset under a group, by its path. Links and storage that lead to other files are not followed."""
    arrays = {}

    def note(key: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset):
            if item.external or item.is_virtual:
                raise DataError.at(group.file.filename, f"{key} is stored in another file, which is not read")
            arrays[key] = Array(item.shape or (), item.dtype)

    group.visititems(note)
    return arrays


def scan(path: Path, survey: Survey) -> Source:
    """List the episodes of every HDF5 file under `path`. A file that cannot be listed counts as one faulty episode."""
    files, root = list(walk(path, SUFFIXES)), root_of(path)
    if not files:
        raise DataError.at(path, "holds no HDF5 files (.hdf5 or .h5)")
    source = Source(root, agree([], str)[0], (), functools.partial(load, root))
    listed: list[tuple[EpisodeRef, Entries | None]] = []
    layouts: dict[Layout, Layout] = {}  # most episodes share theirs, and so does the memory
    schemas: dict[tuple[object, ...], Entries] = {}
    for file in files:
        blank = EpisodeRef(0, file.relative_to(root).as_posix(), 0)
        try:
            with open_file(file) as handle:
                episodes = list(survey(handle, file))
        except (DataError, OSError, KeyError, RuntimeError) as error:
            faults = error.problems if isinstance(error, DataError) else [Problem("", f"is damaged: {error}")]
            listed.append((replace(blank, faults=tuple(replace(f, where=source.where(blank)) for f in faults)), None))
            continue
        for found in episodes:
            ref = replace(blank, key=found.group, task=found.task, task_from=found.task_from, split=found.split)
            entries, length, faults = _measure(found, source.where(ref))
            ref = replace(
                ref, length=length, faults=tuple(faults), detail=layouts.setdefault(found.layout, found.layout)
            )
            listed.append((ref, schemas.setdefault(tuple(entries.items()), entries)))
    schema, refs, whole = agree(listed, source.where)
    numbers = episode_numbers([f"{ref.file}/{ref.key}" if ref.key else ref.file for ref in refs])
    refs = [replace(ref, number=number) for ref, number in zip(refs, numbers)]
    notices = tuple(dict.fromkeys(notice for layout in layouts for notice in layout.notices))
    return replace(source, schema=schema, episodes=refs, faults=whole, notices=notices)


def _measure(found: Found, where: str) -> tuple[Entries, int, list[Problem]]:
    """An episode's features, its length, and the faults that its shapes show."""
    arrays, layout = found.arrays, found.layout
    entries: dict[str, Feature | Camera] = {}
    keys: dict[str, tuple[str, ...]] = {}
    faults = []

    def fault(feature: str, cause: str) -> None:
        faults.append(Problem(where, cause, f"pass --drop {feature}", feature))

    for column in layout.columns:
        keys[column.feature] = column.keys
        entries[column.feature] = _feature(column, [arrays[key] for key in column.keys])
    for pictures in layout.cameras:
        shape = arrays[pictures.key].shape
        channels = (1,) if pictures.depth_unit else (1, 3, 4)
        if len(shape) < 3 or 0 in shape[1:] or shape[3:] not in ((), *((size,) for size in channels)):
            fault(pictures.feature, f"{pictures.key} has shape {shape}, not (frames, height, width, channels)")
            continue
        keys[pictures.feature] = (pictures.key,)
        entries[pictures.feature] = Camera(shape[2], shape[1], bgr=pictures.bgr, depth_unit=pictures.depth_unit)

    lengths = {key: arrays[key].shape[0] for used in keys.values() for key in used}
    length = Counter(lengths.values()).most_common(1)[0][0] if lengths else 0
    usual = next((key for key, rows in lengths.items() if rows == length), "")
    for feature, used in keys.items():
        for key in used:
            if lengths[key] != length:
                fault(feature, f"{key} has {lengths[key]} frames, but {usual} has {length}")
    if not length:
        faults.append(Problem(where, "the episode has no frames"))
    return entries, length, faults


def _feature(column: Column, parts: list[Array]) -> Feature:
    shape = (parts[0].shape[1:] or (1,)) if len(parts) == 1 else (sum(int(np.prod(p.shape[1:])) for p in parts),)
    if parts[0].dtype.kind in "SO":
        return Feature("string", shape)
    known = column.names is None or (len(column.names),) == shape
    dtype = np.result_type(*(part.dtype for part in parts)).name
    return Feature(dtype, shape, column.names if known else None, column.delta, column.rotations if known else ())


def is_column(array: Array) -> bool:
    """Whether a dataset can be a per-frame feature."""
    is_text = h5py.check_string_dtype(array.dtype) is not None
    return bool(array.shape) and 0 not in array.shape[1:] and (array.dtype.kind in "biuf" or is_text)


def load(root: Path, ref: EpisodeRef) -> Episode:
    layout: Layout = ref.detail
    path = root / ref.file
    with open_file(path) as file:
        group = file[ref.key or "/"]
        columns = {column.feature: _read_column(group, column, ref.length) for column in layout.columns}
    cameras = {}
    for pictures in layout.cameras:
        key = f"{ref.key}/{pictures.key}".lstrip("/")
        opener = functools.partial(_dataset, path, key)
        cameras[pictures.feature] = ArrayFrames(opener, ref.length, f"{path} ({key})", bool(pictures.depth_unit))
    return Episode(ref.length, columns, cameras)


def _read_column(group: h5py.Group, column: Column, length: int) -> np.ndarray:
    datasets = [group[key] for key in column.keys]
    parts = [(d.asstr("utf-8", "replace") if d.dtype.kind in "SO" else d)[:length] for d in datasets]
    if len(parts) == 1:
        return parts[0] if parts[0].ndim > 1 else parts[0][:, None]
    rows = min(map(len, parts))  # parts of unequal length were reported when listed, so their feature is dropped
    return np.concatenate([part[:rows].reshape(rows, int(np.prod(part.shape[1:]))) for part in parts], axis=1)


@contextmanager
def _dataset(path: Path, key: str) -> Iterator[h5py.Dataset]:
    with open_file(path) as file:
        yield file[key]
