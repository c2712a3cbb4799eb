"""Opens an HDF5 file of a fixed layout as a `Recording`, for the readers of single datasets."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path

import h5py
import numpy as np

from robodata.errors import DataError, Within
from robodata.readers.hdf5 import access
from robodata.readers.hdf5.load import open_images
from robodata.readers.layout import naming
from robodata.readers.layout.arrays import MAX_FRAMES, Array, require_rows
from robodata.readers.layout.footage import encoded_footage
from robodata.readers.layout.recording import Footage
from robodata.video.frames import ArrayFrames, EncodedFrames

_FILES_TRIED = 5


def any_file_has(files: Iterable[Path], fits: Callable[[h5py.File], bool]) -> bool:
    """Whether one of the first files has a layout."""
    for path in itertools.islice(files, _FILES_TRIED):
        try:
            with access.open_file(path) as file:
                if fits(file):
                    return True
        except (DataError, *access.DAMAGE):
            continue
    return False


def has_all(file: h5py.File, *keys: str) -> bool:
    return all(access.member(file, key) is not None for key in keys)


def datasets_of(file: h5py.File, skip: tuple[str, ...] = ()) -> dict[str, h5py.Dataset]:
    """Return the datasets by their paths, without the empty ones, which stand for what was not recorded."""
    arrays = access.contents_of(file, skip).arrays
    if key := next((key for key, array in arrays.items() if array.rows > MAX_FRAMES), None):
        raise DataError.at("", f"{key} has {arrays[key].rows:,} rows, over the limit of {MAX_FRAMES:,} for an episode")
    return {key: file[key] for key, array in arrays.items() if 0 not in array.shape}


def dataset_footage(path: Path, dataset: h5py.Dataset, is_depth: bool = False) -> Footage:
    """Return a camera that is stored as one image file a row, or as an array of pixels."""
    require_rows(key := dataset.name.lstrip("/"), dataset.shape)
    rows = len(dataset)
    if dataset.ndim in (1, 2):
        opener = functools.partial(open_images, path, key, "files", 0, rows, None)
        return encoded_footage(EncodedFrames(opener, rows, Within(path, key)))
    array = Array(dataset.shape, dataset.dtype)
    if (size := naming.geometry(array)) is None:
        raise DataError.at(Within(path, key), f"holds {array}, not images")
    opener = functools.partial(open_images, path, key, "array", 0, rows, None)
    frames = ArrayFrames(opener, rows, Within(path, key), is_depth)
    return Footage(frames, size[:2], np.dtype(dataset.dtype) if is_depth else None)
