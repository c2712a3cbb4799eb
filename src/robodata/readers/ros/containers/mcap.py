"""MCAP files, with or without chunks, message indexes and a summary."""

from __future__ import annotations

import io
import struct
from pathlib import Path
from typing import IO

import numpy as np
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.stream_reader import get_chunk_data_stream

from robodata.errors import DataError
from robodata.readers.ros.containers.index import MAX_CHUNK_BYTES, MCAP_MAGIC, Channel, Container, Payload

_RECORD = struct.Struct("<BQ")  # opcode, length
_MESSAGE = struct.Struct("<HIQQ")  # channel, sequence, log time, publish time
_NO_CHUNK = -1  # the offset of such a message counts from the start of the file


def _stream(body: Payload) -> ReadDataStream:
    return ReadDataStream(io.BytesIO(body))


class Mcap(Container):
    def __init__(self, path: Path, file: IO[bytes]) -> None:
        super().__init__(path, file)
        self._schemas: dict[int, records.Schema] = {}
        self._channels: dict[int, records.Channel] = {}
        self._chunks: list[int] = []
        self._indexed: dict[int, list[tuple[int, bytes]]] = {}  # the message indexes that follow each chunk
        self.cut_short = not self._walk()
        self._index_chunks()
        for number, channel in self._channels.items():
            schema = self._schemas.get(channel.schema_id) or records.Schema(id=0, data=b"", encoding="", name="")
            self.channels[number] = Channel(
                channel.topic, schema.name, channel.message_encoding, schema.encoding, schema.data
            )

    def _walk(self) -> bool:
        """Go through the records outside chunks. Return whether they lead to the footer."""
        position = len(MCAP_MAGIC)
        while position + _RECORD.size <= self.size:
            opcode, length = _RECORD.unpack(self.read_at(position, _RECORD.size))
            if not opcode or position + _RECORD.size + length > self.size:
                return False
            if opcode == Opcode.FOOTER:
                return True
            self._take_record(opcode, position, length)
            position += _RECORD.size + length
        return False

    def _take_record(self, opcode: int, position: int, length: int) -> None:
        if opcode == Opcode.CHUNK:
            self._chunks.append(position)
        elif opcode == Opcode.MESSAGE_INDEX and self._chunks:
            body = self.file.read(length)
            self._indexed.setdefault(self._chunks[-1], []).append((int.from_bytes(body[:2], "little"), body[6:]))
        elif opcode == Opcode.MESSAGE:
            channel, _, log_ns, _ = _MESSAGE.unpack(self.file.read(_MESSAGE.size))
            self.add(channel, log_ns, _NO_CHUNK, position)
        elif opcode in (Opcode.SCHEMA, Opcode.CHANNEL):
            self._define(opcode, self.file.read(length))
        elif opcode == Opcode.METADATA:
            self.metadata.update(records.Metadata.read(_stream(self.file.read(length))).metadata)
        elif opcode == Opcode.ATTACHMENT_INDEX:
            self.attachments.append(records.AttachmentIndex.read(_stream(self.file.read(length))).name)

    def _define(self, opcode: int, body: Payload) -> None:
        if opcode == Opcode.SCHEMA:
            schema = records.Schema.read(_stream(body))
            self._schemas[schema.id] = schema
        else:
            channel = records.Channel.read(_stream(body))
            self._channels[channel.id] = channel

    def _is_defined(self, channel: int) -> bool:
        found = self._channels.get(channel)
        return found is not None and (not found.schema_id or found.schema_id in self._schemas)

    def _index_chunks(self) -> None:
        """Use each chunk's message indexes. Look inside only where they, or a channel's definition, are missing."""
        scanned = 0  # definitions may lie in any earlier chunk
        for number, chunk in enumerate(self._chunks):
            indexes = self._indexed.pop(chunk, [])
            if not indexes or (self.cut_short and chunk == self._chunks[-1]):
                self._scan_chunk(chunk, add_messages=True)
                continue
            for channel, entries in indexes:
                pairs = np.frombuffer(entries, "<i8", len(entries) // 16 * 2).reshape(-1, 2)
                self.add_many(channel, pairs[:, 0], chunk, pairs[:, 1])
                if len(pairs) and not self._is_defined(channel):
                    self._scan_chunk(chunk, add_messages=False)
                while len(pairs) and not self._is_defined(channel) and scanned < number:
                    self._scan_chunk(self._chunks[scanned], add_messages=False)
                    scanned += 1

    def _scan_chunk(self, chunk: int, add_messages: bool) -> None:
        data, offset = self.cached_chunk(chunk, self._unpack), 0
        while offset < len(data):
            opcode, length = _RECORD.unpack_from(data, offset)
            body = offset + _RECORD.size
            if opcode == Opcode.MESSAGE and add_messages:
                channel, _, log_ns, _ = _MESSAGE.unpack_from(data, body)
                self.add(channel, log_ns, chunk, offset)
            elif opcode in (Opcode.SCHEMA, Opcode.CHANNEL):
                self._define(opcode, data[body : body + length])
            offset = body + length

    def _unpack(self, position: int) -> bytes:
        self.file.seek(position + _RECORD.size)
        chunk = records.Chunk.read(ReadDataStream(self.file))
        if chunk.compression not in ("", "zstd", "lz4"):
            raise DataError.at(self.path, f"is compressed with {chunk.compression!r}; only zstd and lz4 are read")
        if chunk.uncompressed_size > MAX_CHUNK_BYTES:
            raise DataError.at(self.path, f"has a chunk over the limit of {MAX_CHUNK_BYTES >> 20:,} MiB")
        stream, length = get_chunk_data_stream(chunk, validate_crc=True)
        return stream.read(length)

    def message(self, chunk: int, offset: int) -> Payload:
        if chunk == _NO_CHUNK:
            _, length = _RECORD.unpack(self.read_at(offset, _RECORD.size))
            return memoryview(self.file.read(length))[_MESSAGE.size :]
        data = self.cached_chunk(chunk, self._unpack)
        opcode, length = _RECORD.unpack_from(data, offset)
        if opcode != Opcode.MESSAGE:
            raise DataError.at(self.path, f"the index of the chunk at byte {chunk:,} is damaged")
        body = offset + _RECORD.size
        return data[body + _MESSAGE.size : body + length]
