"""Reads rows of a Zarr array. Chunks ignore the borders of episodes, so the last ones decoded are kept for the next."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from robodata.errors import DataError, Within
from robodata.readers.zarr.codecs import decode
from robodata.readers.zarr.metadata import Shards, Spec
from robodata.readers.zarr.store import Store

_SLAB_BYTES = 96 << 20  # of rows that are put together from several chunks
_CACHE_BYTES = 192 << 20
_ABSENT = 2**64 - 1  # in a shard's index

Chunk = tuple[int, ...]  # its place in the grid


@dataclass(frozen=True)
class _Slab:
    """Whole rows of an array, from one chunk along the first axis."""

    version: Hashable
    values: np.ndarray
    missing: tuple[str, ...]  # the files of the chunks that are absent, whose values are the fill value


class _Cache:
    """The last slab of each array, within a budget."""

    def __init__(self) -> None:
        self._slabs: dict[Hashable, _Slab] = {}
        self._lock = threading.Lock()

    def get(self, array: Hashable, version: Hashable, make: Callable[[], _Slab]) -> _Slab:
        with self._lock:
            slab = self._slabs.pop(array, None)
        if slab is None or slab.version != version:
            del slab  # so that two are never held at once
            slab = make()
        with self._lock:
            self._slabs[array] = slab
            while len(self._slabs) > 1 and sum(held.values.nbytes for held in self._slabs.values()) > _CACHE_BYTES:
                del self._slabs[next(iter(self._slabs))]
        return slab


_CACHE = _Cache()


@dataclass(frozen=True)
class Reader:
    store: Store
    spec: Spec
    on_missing: Callable[[str], None] = lambda file: None  # is told of each absent chunk, and may raise

    def rows(self, start: int, stop: int) -> np.ndarray:
        """Return rows as `Read` does. The result may be a view of cached values, and is read-only."""
        if cause := self.spec.unreadable:
            raise DataError.at(Within(self.store.path, self.spec.name), cause)
        if not self.spec.shape:
            return self._slab(0, 1).reshape(1)
        stop = min(stop, self.spec.shape[0])
        if start >= stop or 0 in self.spec.shape:
            return np.empty((max(stop - start, 0), *self.spec.shape[1:]), self.spec.array.dtype)
        parts = [self._slab(a, b)[max(start - a, 0) : stop - a] for a, b in self._slab_bounds(start, stop)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _slab_bounds(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """A slab is a chunk's rows, or fewer if chunks also divide each row and those rows would be too large."""
        spec, size = self.spec, self.spec.chunks[0]
        is_divided = any(chunk < side for chunk, side in zip(spec.chunks[1:], spec.shape[1:]))
        most = min(size, max(1, _SLAB_BYTES // spec.array.row_bytes)) if is_divided else size
        while start < stop:
            chunk_start = start - start % size
            first = start - (start - chunk_start) % most
            start = min(first + most, chunk_start + size, spec.shape[0])
            yield first, start

    def _slab(self, start: int, stop: int) -> np.ndarray:
        chunks = list(chunks_of(self.spec, start, stop))
        files = dict.fromkeys(map(self.spec.file_of, chunks))
        version = start, stop, self.spec.shape, self.spec.dtype, tuple(map(self.store.version, files))
        slab = _CACHE.get((self.store.path, self.spec.name), version, lambda: self._join(version, chunks, start, stop))
        for file in slab.missing:
            self.on_missing(file)
        return slab.values

    def _join(self, version: Hashable, chunks: list[Chunk], start: int, stop: int) -> _Slab:
        spec, missing = self.spec, []
        shape = (stop - start, *spec.shape[1:]) if spec.shape else ()
        values = None if len(chunks) == 1 else np.empty(shape, spec.array.dtype)
        for chunk in chunks:
            if (own := self._decoded(chunk)) is None:
                missing.append(spec.file_of(chunk))
                own = np.broadcast_to(_fill_value(spec), spec.chunks)
            corner = [at * size for at, size in zip(chunk, spec.chunks)]
            if shape:
                own = own[start - corner[0] : stop - corner[0]]
                own = own[(slice(None), *(slice(side - at) for side, at in zip(shape[1:], corner[1:])))]
            if values is None:
                values = own.astype(spec.array.dtype, copy=False)
            else:
                values[(slice(None), *(slice(at, at + n) for at, n in zip(corner[1:], own.shape[1:])))] = own
        assert values is not None
        values.flags.writeable = False
        return _Slab(version, values, tuple(missing))

    def _decoded(self, chunk: Chunk) -> np.ndarray | None:
        spec, file = self.spec, self.spec.file_of(chunk)
        try:
            data = self._from_shard(file, chunk, spec.shards) if spec.shards else self.store.read(file)
            return None if data is None else _as_chunk(decode(data, spec.codecs), spec)
        except (OSError, ValueError, OverflowError) as error:
            raise DataError.at(Within(self.store.path, file), f"the chunk is damaged: {error}") from None

    def _from_shard(self, file: str, chunk: Chunk, shards: Shards) -> bytes | None:
        index = self.store.read(file, -shards.index_bytes if shards.index_at_end else 0, shards.index_bytes)
        if index is None:
            return None
        index = decode(index, [{"id": "crc32c"}] * shards.has_checksum)
        entries = np.frombuffer(index, "<u8").reshape(*shards.grid, 2)
        offset, size = entries[tuple(at % side for at, side in zip(chunk, shards.grid))].tolist()
        return None if offset == _ABSENT else self.store.read(file, offset, size)


def chunks_of(spec: Spec, start: int, stop: int) -> Iterator[Chunk]:
    """Return the chunks that hold some rows."""
    if 0 in spec.shape:
        return iter(())
    along = [range(-(-side // size)) for side, size in zip(spec.shape, spec.chunks)]
    if along:
        along[0] = along[0][start // spec.chunks[0] : -(-stop // spec.chunks[0])]
    return itertools.product(*along)


def _as_chunk(data: bytes | np.ndarray, spec: Spec) -> np.ndarray:
    if spec.dtype.hasobject:
        values = np.asarray(data, spec.dtype)
    else:
        values = np.frombuffer(np.ascontiguousarray(data) if isinstance(data, np.ndarray) else data, spec.dtype)
    if values.size != math.prod(spec.chunks):
        raise ValueError(f"it holds {values.size:,} values, not {math.prod(spec.chunks):,}")
    if not spec.axes:
        return values.reshape(spec.chunks)
    return values.reshape([spec.chunks[axis] for axis in spec.axes]).transpose(np.argsort(spec.axes).tolist())


def _fill_value(spec: Spec) -> np.ndarray:
    """Zarr writes NaN and the infinities as the words that NumPy parses."""
    if not spec.array.is_number:
        return np.array("", spec.dtype)
    try:
        return np.array(spec.fill or 0, spec.dtype)
    except (ValueError, TypeError, OverflowError):
        return np.zeros((), spec.dtype)
