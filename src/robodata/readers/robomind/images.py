"""RoboMIND's cameras. A row holds an image file, or else bare pixels, whose size follows from their number."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import h5py
import numpy as np

from robodata.errors import DataError, Within
from robodata.readers.hdf5 import access
from robodata.readers.hdf5.datasets import dataset_footage
from robodata.readers.layout.recording import Footage
from robodata.video.frames import Indices

if TYPE_CHECKING:
    from av import VideoFrame

_BARE_SIZES = ((720, 1280), (480, 640))
_FILE_STARTS = (b"\xff\xd8\xff", b"\x89PNG")
_MOST_METRES = 100  # depth in floats that stays below this is in metres


def camera_footage(path: Path, dataset: h5py.Dataset, is_depth: bool) -> Footage:
    if dataset.ndim not in (1, 2):
        return dataset_footage(path, dataset, is_depth)
    frames = _Rows(path, dataset.name.lstrip("/"), len(dataset), is_depth)
    first = dataset[0]
    if (pixels := _bare_pixels(first, is_depth)) is not None:
        return Footage(frames, pixels.shape[1::-1], pixels.dtype if is_depth else None)
    encoded = dataset_footage(path, dataset)
    return Footage(frames, encoded.size, encoded.depth_type)


def is_in_metres(dataset: h5py.Dataset) -> bool:
    first = np.asarray(dataset[0] if dataset.shape else dataset[()])
    return first.dtype.kind == "f" and bool(first[np.isfinite(first)].max(initial=0) < _MOST_METRES)


def _bare_pixels(row: np.ndarray | bytes, is_depth: bool) -> np.ndarray | None:
    values = row if isinstance(row, np.ndarray) else np.frombuffer(row, np.uint8)
    if values[:4].tobytes().startswith(_FILE_STARTS):
        return None
    if is_depth and values.dtype == np.uint8:
        values = values[: len(values) // 2 * 2].view("<u2")
    shapes = (size if is_depth else (*size, 3) for size in _BARE_SIZES)
    return next((values.reshape(shape) for shape in shapes if np.prod(shape) == values.size), None)


@dataclass(frozen=True)
class _Rows:
    """A frame source. Bare colours are in the order in which OpenCV decodes the files of the same camera."""

    path: Path
    key: str
    length: int
    is_depth: bool

    def __len__(self) -> int:
        return self.length

    def read(self, indices: Indices) -> Iterator[VideoFrame]:
        from robodata.video.color import from_array
        from robodata.video.stills import StillDecoder

        decode = StillDecoder()
        with access.open_file(self.path) as file:
            dataset = file[self.key]
            for index in np.asarray(indices).tolist():
                try:
                    row = dataset[index]
                    if (pixels := _bare_pixels(row, self.is_depth)) is None:
                        yield decode(bytes(row).rstrip(b"\0"))
                    elif self.is_depth:
                        yield from_array(pixels.astype(np.float32 if pixels.dtype.kind == "f" else np.uint16))
                    else:
                        yield from_array(np.ascontiguousarray(pixels[..., ::-1]))
                except (OSError, ValueError) as error:
                    where = Within(self.path, self.key)
                    raise DataError.at(where, f"image {index} cannot be decoded: {error}") from None
