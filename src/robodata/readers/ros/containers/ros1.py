"""ROS 1 bags, with or without the index that a recorder writes when it ends."""

from __future__ import annotations

import io
import struct
from pathlib import Path
from typing import IO, BinaryIO, cast

import numpy as np
from rosbags.rosbag1.reader import Header, ReaderError, RecordType, decompressors, read_uint32

from robodata.errors import DataError
from robodata.readers.ros.containers.index import MAX_CHUNK_BYTES, ROS1_MAGIC, Channel, Container, Payload

_LENGTH = struct.Struct("<I")


class Ros1Bag(Container):
    def __init__(self, path: Path, file: IO[bytes]) -> None:
        super().__init__(path, file)
        self._indexed: dict[int, list[tuple[int, bytes]]] = {}  # each chunk, with the indexes that follow it
        header, length = self._record_at(len(ROS1_MAGIC))
        if header.get("encryptor"):
            raise DataError.at(path, "is encrypted", "decrypt it with rosbag decrypt")
        summaries = self._walk(file.tell() + length)
        self.cut_short = not header.get_uint64("index_pos") or summaries < header.get_uint32("chunk_count")
        self._index_chunks()

    def _record_at(self, position: int) -> tuple[Header, int]:
        """Return a record's header and the length of its data, at which the file then stands."""
        file = cast(BinaryIO, self.file)
        if position + int.from_bytes(self.read_at(position, 4), "little") > self.size:
            raise ReaderError("a record runs past the end of the file")
        file.seek(position)
        return Header.read(file), read_uint32(file)

    def _walk(self, position: int) -> int:
        """Go through the whole records outside chunks. Return how many chunks the closing index lists."""
        chunk, summaries = 0, 0
        while position < self.size:
            try:
                header, length = self._record_at(position)
                kind = header.get_uint8("op")
            except (ReaderError, UnicodeDecodeError):
                break
            end = self.file.tell() + length
            if end > self.size or (kind == RecordType.CHUNK and not length):  # a chunk's length is written last
                break
            if kind == RecordType.CHUNK:
                chunk = position
                self._indexed[chunk] = []
            elif kind == RecordType.IDXDATA:
                self._indexed[chunk].append((header.get_uint32("conn"), self.file.read(length)))
            elif kind == RecordType.CONNECTION:
                self._define(header, self.file.read(length))
            summaries += kind == RecordType.CHUNK_INFO
            position = end
        return summaries

    def _define(self, header: Header, data: Payload) -> None:
        details = Header.read(io.BytesIO(_LENGTH.pack(len(data)) + data))
        self.channels[header.get_uint32("conn")] = Channel(
            header.get_string("topic"), details.get_string("type"), "ros1", "ros1msg", details["message_definition"]
        )

    def _index_chunks(self) -> None:
        """Use each chunk's indexes. Look inside only where they, or a connection's definition, are missing."""
        first, last = min(self._indexed, default=0), max(self._indexed, default=0)
        for chunk in list(self._indexed):
            indexes = self._indexed.pop(chunk)
            if not indexes or (self.cut_short and chunk == last):
                self._scan_chunk(chunk, add_messages=True)
                continue
            if self.cut_short and (chunk == first or any(channel not in self.channels for channel, _ in indexes)):
                self._scan_chunk(chunk, add_messages=False)  # the first chunk may define what later ones use
            for channel, entries in indexes:
                seconds, nanoseconds, offsets = np.frombuffer(entries, "<u4").reshape(-1, 3).astype(np.int64).T
                self.add_many(channel, seconds * 10**9 + nanoseconds, chunk, offsets)

    def _scan_chunk(self, chunk: int, add_messages: bool) -> None:
        data = self.cached_chunk(chunk, self._unpack)
        stream = io.BytesIO(data)
        while (offset := stream.tell()) < len(data):
            header = Header.read(stream)
            body = stream.read(read_uint32(stream))
            if header.get_uint8("op") == RecordType.CONNECTION:
                self._define(header, body)
            elif add_messages:
                self.add(header.get_uint32("conn"), header.get_time("time"), chunk, offset)

    def _unpack(self, position: int) -> bytes:
        header, length = self._record_at(position)
        if (compression := header.get_string("compression")) not in decompressors:
            raise DataError.at(self.path, f"is compressed with {compression!r}; only bz2 and lz4 are read")
        if header.get_uint32("size") > MAX_CHUNK_BYTES:
            raise DataError.at(self.path, f"has a chunk over the limit of {MAX_CHUNK_BYTES >> 20:,} MiB")
        return decompressors[compression](self.file.read(length))

    def message(self, chunk: int, offset: int) -> Payload:
        data = self.cached_chunk(chunk, self._unpack)
        while True:  # an index may point at the connection record before a first message
            header_end = offset + 4 + _LENGTH.unpack_from(data, offset)[0]
            end = header_end + 4 + _LENGTH.unpack_from(data, header_end)[0]
            if b"\x04\x00\x00\x00op=\x02" in bytes(data[offset:header_end]):
                return data[header_end + 4 : end]
            offset = end
