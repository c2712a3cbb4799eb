"""What the three containers share: the index of a file's messages, and the cache of decompressed chunks."""

from __future__ import annotations

import os
import weakref
from array import array
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from robodata.errors import DataError

MCAP_MAGIC, ROS1_MAGIC, SQLITE_MAGIC = b"\x89MCAP0\r\n", b"#ROSBAG V2.0\n", b"SQLite format 3\0"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MAX_CHUNK_BYTES = 1 << 30
CACHE_BYTES = 48 << 20

Payload = bytes | memoryview


@dataclass(frozen=True)
class Channel:
    """How one publisher's messages are encoded."""

    topic: str
    type: str
    encoding: str  # "ros1", "cdr", "protobuf" or "json"
    schema_encoding: str = ""  # "ros1msg", "ros2msg", "ros2idl", "protobuf"; empty if the file has no definition
    schema: bytes = b""


class Container:
    """An open file. A message's place is a chunk and an offset, whose meaning is the subclass's own."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self.path, self.file = path, file
        self.size = file.seek(0, os.SEEK_END)
        self.channels: dict[int, Channel] = {}
        self.metadata: dict[str, str] = {}
        self.attachments: list[str] = []
        self.cut_short = False
        self._entries: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))
        weakref.finalize(self, file.close)

    def add(self, channel: int, log_ns: int, chunk: int, offset: int) -> None:
        self._entries[channel].extend((log_ns, chunk, offset))

    def add_many(self, channel: int, log_ns: np.ndarray, chunk: int, offsets: np.ndarray) -> None:
        rows = np.empty((len(offsets), 3), np.int64)
        rows[:, 0], rows[:, 1], rows[:, 2] = log_ns, chunk, offsets
        self._entries[channel].frombytes(rows.tobytes())

    def take_index(self, channel: int) -> np.ndarray:
        """Hand over a channel's rows of log time, chunk and offset."""
        return np.frombuffer(self._entries.pop(channel, b""), np.int64).reshape(-1, 3)

    def read_at(self, position: int, size: int) -> bytes:
        self.file.seek(position)
        return self.file.read(min(size, self.size))

    def message(self, chunk: int, offset: int) -> Payload:
        raise NotImplementedError

    def cached_chunk(self, position: int, unpack: Callable[[int], bytes]) -> memoryview:
        """Return the records of the chunk at a position, unpacking it unless that was done lately."""
        key = (self, position)
        if (records := CHUNKS.get(key)) is None:
            try:
                records = CHUNKS.put(key, memoryview(unpack(position)))
            except (DataError, MemoryError):
                raise
            except Exception as error:  # each decompressor has errors of its own
                raise DataError.at(self.path, f"the chunk at byte {position:,} is damaged: {error}") from None
        return records


class _ChunkCache:
    """The chunks that this process used last. The cameras of a short episode find all of theirs here."""

    def __init__(self) -> None:
        self._chunks: OrderedDict[tuple[Container, int], memoryview] = OrderedDict()
        self._bytes = 0

    def get(self, key: tuple[Container, int]) -> memoryview | None:
        if (records := self._chunks.get(key)) is not None:
            self._chunks.move_to_end(key)
        return records

    def put(self, key: tuple[Container, int], records: memoryview) -> memoryview:
        self._chunks[key] = records
        self._bytes += len(records)
        while self._bytes > CACHE_BYTES and len(self._chunks) > 1:
            self._bytes -= len(self._chunks.popitem(last=False)[1])
        return records

    def clear(self) -> None:
        self._chunks.clear()
        self._bytes = 0


CHUNKS = _ChunkCache()
