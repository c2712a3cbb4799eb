"""Frame sources over arrays and picture files, and those that wrap another source.

PyAV is imported only when pictures are read, so that a job which just copies packets starts without it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from robodata.episode import FrameSource
from robodata.errors import DataError, Within
from robodata.video.decode import VideoClip

if TYPE_CHECKING:
    from av import VideoFrame

Indices = Sequence[int] | np.ndarray
Opener = Callable[[], AbstractContextManager[Any]]

_BATCH_BYTES = 2 << 20
_MAX_BATCH_BYTES = 64 << 20


@dataclass(frozen=True)
class _InMemory:
    items: Any

    def __call__(self) -> AbstractContextManager[Any]:
        return nullcontext(self.items)


def in_memory(items: Any) -> Opener:
    """The opener of an array or list that is already loaded."""
    return _InMemory(items)


def layers(source: FrameSource) -> list[FrameSource]:
    """A source and those that it wraps, ending with the one that reads the stored frames."""
    found = [source]
    while hasattr(source, "source"):
        source = source.source
        found.append(source)
    return found


def held_bytes(source: FrameSource) -> int:
    """The memory that a source occupies before it is read: none, unless its pictures were loaded with the episode."""
    opener = getattr(layers(source)[-1], "open", None)
    if not isinstance(opener, _InMemory):
        return 0
    items = opener.items
    return items.nbytes if isinstance(items, np.ndarray) and items.dtype != object else sum(map(len, items))


@dataclass(frozen=True)
class ArrayFrames:
    """Pictures in a sliceable array of shape (T, H, W[, C]), such as an HDF5 dataset, which `open` provides."""

    open: Opener
    length: int
    where: str | Within
    depth: bool = False
    channels_first: bool = False  # the shape is (T, C, H, W)

    def __len__(self) -> int:
        return self.length

    def read(self, indices: Indices) -> Iterator[VideoFrame]:
        from robodata.video.color import from_array

        start, stop, at_fault = 0, 0, (0, 0)
        wanted = np.asarray(indices, np.int64)
        try:
            with self.open() as array:
                for index in wanted.tolist():
                    if not start <= index < stop:
                        start, stop = index, _batch_end(array, wanted, index)
                        at_fault = (start, min(stop, self.length) - 1)
                        batch = array[start:stop]
                    at_fault = (index, index)
                    picture = np.asarray(batch[index - start])
                    picture = np.moveaxis(picture, 0, -1) if self.channels_first else picture
                    yield from_array(_depth(picture) if self.depth else _colour(picture))
        except (OSError, ValueError) as error:
            first, last = at_fault
            which = f"image {first}" if first == last else f"one of the images {first} to {last}"
            raise DataError.at(self.where, f"{which} cannot be read: {error}") from None


@dataclass(frozen=True)
class OneByOne:
    """The array, for `ArrayFrames`, of pictures that are each unpacked on their own and gain nothing from batches."""

    picture: Callable[[int], np.ndarray]

    def __getitem__(self, rows: slice) -> list[np.ndarray]:
        return [self.picture(row) for row in range(rows.start, rows.stop)]


def _batch_end(array: Any, wanted: np.ndarray, index: int) -> int:
    """Where a read from `index` should end: with its storage chunk if that spans frames, else with its run."""
    if isinstance(array, OneByOne):
        return index + 1
    frame_bytes = max(1, int(np.prod(array.shape[1:])) * array.dtype.itemsize)
    chunk = (getattr(array, "chunks", None) or (1,))[0]
    if chunk > 1:
        return min((index // chunk + 1) * chunk, index + max(1, _MAX_BATCH_BYTES // frame_bytes))
    ahead = wanted[np.searchsorted(wanted, index) :][: max(1, _BATCH_BYTES // frame_bytes)]
    gaps = np.flatnonzero(np.diff(ahead) > 1)
    return int(ahead[gaps[0] if len(gaps) else -1]) + 1


def _exactly(values: np.ndarray, dtype: type[np.unsignedinteger[Any]]) -> np.ndarray:
    if values.dtype == dtype:
        return values
    with np.errstate(invalid="ignore"):
        narrow = values.astype(dtype)
    if not np.array_equal(narrow, values):
        raise ValueError(f"its {values.dtype} values are not whole numbers from 0 to {np.iinfo(dtype).max}")
    return narrow


def _colour(picture: np.ndarray) -> np.ndarray:
    picture = _exactly(picture, np.uint8).reshape(*picture.shape[:2], -1)
    return picture[..., :3] if picture.shape[2] >= 3 else picture[..., 0]


def _depth(picture: np.ndarray) -> np.ndarray:
    picture = picture.reshape(picture.shape[:2])
    return picture.astype(np.float32) if picture.dtype.kind == "f" else _exactly(picture, np.uint16)


@dataclass(frozen=True)
class EncodedFrames:
    """One JPEG or PNG file a frame, in a sequence that `open` provides. Writers of image columns copy the files."""

    open: Opener
    length: int
    where: str | Within
    stats: Mapping[str, Any] | None = field(default=None, compare=False)  # as stored by the source, unchecked
    rows: np.ndarray | None = field(default=None, compare=False)  # the item of each frame, if not its own number

    def __len__(self) -> int:
        return self.length

    def files(self, indices: Indices) -> Iterator[bytes]:
        row = 0
        try:
            with self.open() as items:
                for row in np.asarray(indices if self.rows is None else self.rows[indices]).tolist():
                    yield bytes(items[row])
        except OSError as error:
            raise DataError.at(self.where, f"image {row} cannot be read: {error}") from None

    def read(self, indices: Indices) -> Iterator[VideoFrame]:
        from robodata.video.stills import StillDecoder

        decode = StillDecoder()
        for index, data in zip(indices, self.files(indices)):
            try:
                yield decode(data)
            except ValueError as error:
                raise DataError.at(self.where, f"image {index} cannot be decoded: {error}") from None


@dataclass(frozen=True)
class Swapped:
    """Another source with red and blue exchanged."""

    source: FrameSource

    def __len__(self) -> int:
        return len(self.source)

    def read(self, indices: Indices) -> Iterator[VideoFrame]:
        import av

        from robodata.video.color import Converter

        converter = Converter()
        for picture in self.source.read(indices):
            yield av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(converter.array(picture)), format="bgr24")


@dataclass(frozen=True)
class _Picked:
    source: FrameSource
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, indices: Indices) -> Iterator[VideoFrame]:
        return self.source.read(self.rows[indices])


def picked_rows(source: FrameSource) -> tuple[FrameSource, np.ndarray]:
    """Undo `pick`: return the source from which the frames were picked, and their numbers there."""
    if not isinstance(source, _Picked):
        return source, np.arange(len(source))
    inner, rows = picked_rows(source.source)
    return inner, rows[source.rows]


def pick(source: FrameSource, rows: np.ndarray) -> FrameSource:
    """The given frames of a source, in a form that can still be copied without decoding wherever that is possible."""
    unbroken = len(rows) > 0 and bool((np.diff(rows) == 1).all())
    if unbroken and len(rows) == len(source):
        return source
    if unbroken and isinstance(source, VideoClip):
        return VideoClip(source.path, source.first + int(rows[0]), len(rows))
    if isinstance(source, EncodedFrames):
        return replace(source, length=len(rows), stats=None, rows=rows if source.rows is None else source.rows[rows])
    return _Picked(source, rows)
