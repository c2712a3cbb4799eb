"""Reaches one record of a TFRecord or ArrayRecord shard, and checks it. Raises `ValueError` with the cause."""

from __future__ import annotations

import functools
import io
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c

from robodata.errors import count, require
from robodata.mirrored import open_bytes, whole

MAX_RECORD_BYTES = 2 << 30  # protobuf's own limit, so TFDS cannot have written more
FRAMING_BYTES = 16

_HEADER = struct.Struct("<QI")
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Record:
    """Bytes `start` to `end` of a file. A TFRecord's stay on disk, so an episode's length costs no memory."""

    open: Callable[[], BinaryIO]
    start: int
    end: int
    last: bool = True  # nothing follows it in its shard


def read_record(path: Path, container: str, number: int) -> Record:
    return _tfrecord(path, number) if container == "tfrecord" else _array_record(path, number)


def masked_crc(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


@functools.lru_cache(maxsize=64)
def _known_offsets(path: Path, stamp: tuple[int, int]) -> dict[int, int]:
    """Where records start, as far as this process has been through the shard."""
    return {0: 0}


def locate(path: Path, number: int) -> tuple[int, int]:
    """Where a TFRecord starts and ends. A shard has no index, so the headers before it are followed, once."""
    stamp = _stamp(path)
    offsets = _known_offsets(path, stamp)
    if number + 1 not in offsets:
        with open_bytes(path, buffering=0) as file:
            for at in range(len(offsets) - 1, number + 1):
                if offsets[at] == stamp[0]:
                    raise ValueError(f"the shard is truncated: it ends after {count(at, 'record')}")
                try:
                    offsets[at + 1] = offsets[at] + FRAMING_BYTES + _payload_bytes(file, offsets[at], stamp[0])
                except ValueError as error:
                    raise (
                        error if at == number else ValueError(f"it cannot be reached; at record {at}, {error}")
                    ) from None
    return offsets[number], offsets[number + 1]


def _payload_bytes(file: BinaryIO, offset: int, size: int) -> int:
    file.seek(offset)
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        raise ValueError("the shard is truncated within the record's header")
    length, crc = _HEADER.unpack(header)
    if crc != masked_crc(google_crc32c.value(header[:8])):
        if header == b"version http":
            raise ValueError("the shard is a Git LFS pointer (run `git lfs pull`)")
        guess = "the shard is damaged" if offset else "the shard is damaged, compressed or no TFRecord file"
        raise ValueError(f"the record's length has a bad CRC (byte {offset:,}): {guess}")
    if length > MAX_RECORD_BYTES:
        raise ValueError(f"the record claims {length:,} bytes, over the limit of {MAX_RECORD_BYTES >> 30} GiB")
    if (lacking := offset + FRAMING_BYTES + length - size) > 0:
        raise ValueError(f"the shard is truncated: the record lacks its last {count(lacking, 'byte')}")
    return length


def _tfrecord(path: Path, number: int) -> Record:
    first, following = locate(path, number)
    start, end, crc = first + _HEADER.size, following - 4, 0
    with open_bytes(path) as file:
        file.seek(start)
        for at in range(start, end, _BLOCK_BYTES):
            crc = google_crc32c.extend(crc, file.read(min(_BLOCK_BYTES, end - at)))
        if file.read(4) != masked_crc(crc).to_bytes(4, "little"):
            raise ValueError("the record has a bad CRC: the shard is damaged")
        return Record(functools.partial(open_bytes, path), start, end, last=not file.read(1))


@functools.lru_cache(maxsize=1)
def _array_reader(path: Path, stamp: tuple[int, int]) -> Any:
    module = require("array_record.python.array_record_module", "arrayrecord", "reading ArrayRecord shards")
    reader = module.ArrayRecordReader(str(whole(path)), "readahead_buffer_size:0,max_parallelism:0")
    if not reader.ok():
        raise ValueError("the shard is truncated, damaged or no ArrayRecord file")
    return reader


def _array_record(path: Path, number: int) -> Record:
    try:
        reader = _array_reader(path, _stamp(path))
        if number >= (total := reader.num_records()):
            raise ValueError(f"the shard ends after {count(total, 'record')}")
        data = reader.read([number])[0]
    except RuntimeError as error:
        _array_reader.cache_clear()  # a reader that has failed stays so
        raise ValueError(f"the shard is damaged ({error!s:.200})") from None
    return Record(functools.partial(io.BytesIO, data), 0, len(data), last=number + 1 == total)
