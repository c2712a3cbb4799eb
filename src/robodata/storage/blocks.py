"""Reads parts of remote files, such as their headers, and keeps the latest in memory."""

from __future__ import annotations

import io
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from robodata.storage.remote import Remote, RemoteFile, read_range

BLOCK_BYTES = 32 << 10
_BLOCKS_KEPT = 2048
_LONGEST_READ_AHEAD = 4 << 20


class Blocks:
    """The blocks that were read last. Listing opens a file several times, and reads the same headers each time."""

    def __init__(self, pool: Executor, stop: threading.Event) -> None:
        self._pool, self._stop = pool, stop
        self._kept: dict[tuple[Remote, RemoteFile, int], Future[bytes]] = {}
        self._lock = threading.Lock()

    def read(self, remote: Remote, file: RemoteFile, start: int, end: int) -> bytes:
        """Return a range that starts where a block does."""
        if end - start > BLOCK_BYTES:
            return read_range(remote, file, start, end, self._stop)
        with self._lock:
            ahead = self._kept.get((remote, file, start))
        if ahead and not ahead.cancel() and not ahead.exception():
            return ahead.result()
        block = Future[bytes]()
        block.set_result(self._block(remote, file, start))
        self._keep((remote, file, start), block)
        return block.result()

    def read_ends_ahead(self, remote: Remote, file: RemoteFile) -> None:
        """Start to read a file's first and last block, where formats have their headers and indexes."""
        for start in {0, max(file.size - 1, 0) // BLOCK_BYTES * BLOCK_BYTES}:
            if (remote, file, start) not in self._kept and not self._stop.is_set():
                self._keep((remote, file, start), self._pool.submit(self._block, remote, file, start))

    def _block(self, remote: Remote, file: RemoteFile, start: int) -> bytes:
        return read_range(remote, file, start, min(start + BLOCK_BYTES, file.size), self._stop)

    def _keep(self, key: tuple[Remote, RemoteFile, int], block: Future[bytes]) -> None:
        with self._lock:
            self._kept[key] = block
            if len(self._kept) > _BLOCKS_KEPT:
                del self._kept[next(iter(self._kept))]


class PartialFile(io.RawIOBase):
    """A file that asks for whole blocks as they are read, and for more at a time while it is read in order."""

    def __init__(self, name: str, size: int, read: Callable[[int, int], bytes]) -> None:
        self.name, self._size, self._read = name, size, read
        self._position = 0
        self._start, self._data = 0, b""  # the range that was asked for last
        self._in_order = 0  # bytes that were asked for without a jump

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(22, "Invalid argument")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        """Fill the buffer, unless the file ends first. h5py and Arrow count on that."""
        view, filled = memoryview(buffer).cast("B"), 0
        while (wanted := min(len(view) - filled, self._size - self._position)) > 0:
            if not 0 <= self._position - self._start < len(self._data):
                self._fetch(wanted)
            piece = memoryview(self._data)[self._position - self._start :][:wanted]
            view[filled : filled + len(piece)] = piece
            filled, self._position = filled + len(piece), self._position + len(piece)
        return filled

    def readall(self) -> bytes:
        return self.read(max(self._size - self._position, 0)) or b""

    def _fetch(self, wanted: int) -> None:
        start = self._position // BLOCK_BYTES * BLOCK_BYTES
        self._in_order = self._in_order + len(self._data) if start == self._start + len(self._data) else 0
        length = min(max(self._position + wanted - start, self._in_order // 2), _LONGEST_READ_AHEAD)
        blocks = (length + BLOCK_BYTES - 1) // BLOCK_BYTES
        self._start, self._data = start, self._read(start, min(start + blocks * BLOCK_BYTES, self._size))
