"""Reads the keys of a `tf.train.Example` one at a time. Raises `ValueError` with the cause.

Parsing a whole record would hold an episode's pictures in memory twice over. So only the headers of the keys and of the
pictures are followed here; protobuf decodes the lists.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from robodata.formats.rlds.records import Record

BYTES, FLOATS, INTEGERS = 1, 2, 3  # the field of a Feature that holds each kind of list
KINDS = {BYTES: "bytes", FLOATS: "floats", INTEGERS: "integers"}
MAX_KEYS = 10_000
MAX_ITEMS = 1_000_000  # of a list of bytes
MAX_ITEM_BYTES = 512 << 20

_MAX_KEY_BYTES = 4096
_MAX_UNPACKED_BYTES = 32 << 20
_BLOCK_BYTES = 1 << 18
_DELIMITED = 2
_FIXED_BYTES = {1: 8, 5: 4}


class Field(NamedTuple):
    number: int
    start: int
    end: int
    delimited: bool = True


@functools.cache
def list_message(kind: int) -> Any:
    """TensorFlow's BytesList, FloatList or Int64List, in a pool of its own so that it cannot clash with theirs."""
    field = descriptor_pb2.FieldDescriptorProto
    of = {BYTES: field.TYPE_BYTES, FLOATS: field.TYPE_FLOAT, INTEGERS: field.TYPE_INT64}[kind]
    file = descriptor_pb2.FileDescriptorProto(name="list.proto", syntax="proto3")
    file.message_type.add(name="List").field.add(name="value", number=1, type=of, label=field.LABEL_REPEATED)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("List"))


def _malformed(at: int) -> ValueError:
    return ValueError(f"the record is not a tf.train.Example (byte {at:,})")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A number and the position after it. Raises `IndexError` if it does not end."""
    value = 0
    for step in range(10):
        value |= (data[at + step] & 0x7F) << 7 * step
        if data[at + step] < 0x80:
            return value, at + step + 1
    raise IndexError


def _fields(file: BinaryIO, within: Field, most: int) -> Iterator[Field]:
    """The fields of a message, found without reading what they hold."""
    at = within.start
    for _ in range(most + 1):
        if at == within.end:
            return
        file.seek(at)
        head = file.read(20)
        try:
            tag, used = _varint(head, 0)
            if tag & 7 == _DELIMITED:
                size, used = _varint(head, used)
            else:
                size = _FIXED_BYTES[tag & 7] if tag & 7 else _varint(head, used)[1] - used
        except LookupError:
            raise _malformed(at) from None
        if at + used + size > within.end or tag < 8:
            raise _malformed(at)
        yield Field(tag >> 3, at + used, at + used + size, tag & 7 == _DELIMITED)
        at += used + size
    raise ValueError(f"a list in the record is over the limit of {most:,} entries")


def _parts(file: BinaryIO, within: Field, numbers: Sequence[int], most: int = 16) -> list[Field]:
    return [field for field in _fields(file, within, most) if field.delimited and field.number in numbers]


def _read(file: BinaryIO, field: Field, most: int) -> bytes:
    if field.end - field.start > most:
        raise ValueError(f"a value of {field.end - field.start:,} bytes is over the limit of {most:,}")
    file.seek(field.start)
    return file.read(field.end - field.start)


def _decoded(kind: int, data: bytes, at: int) -> np.ndarray:
    try:
        values = list_message(kind).FromString(data).value
    except DecodeError:
        raise _malformed(at) from None
    return np.asarray(values, np.float32 if kind == FLOATS else np.int64)


class Example:
    def __init__(self, record: Record) -> None:
        self._open = record.open
        self._lists: dict[str, Field] = {}
        self._items: dict[str, list[Field]] = {}
        with self._open() as file:
            for features in _parts(file, Field(0, record.start, record.end), [1]):
                for entry in _parts(file, features, [1], MAX_KEYS):
                    parts = {part.number: part for part in _parts(file, entry, [1, 2])}
                    key = _read(file, parts.get(1, Field(1, 0, 0)), _MAX_KEY_BYTES).decode(errors="replace")
                    lists = _parts(file, parts.get(2, Field(2, 0, 0)), list(KINDS))
                    self._lists[key] = lists[-1] if lists else Field(0, 0, 0)

    def __contains__(self, key: str) -> bool:
        return key in self._lists

    def __iter__(self) -> Iterator[str]:
        return iter(self._lists)

    def is_empty(self, key: str) -> bool:
        return self._lists[key].end == self._lists[key].start

    def _list(self, key: str, kind: int) -> Field:
        if key not in self._lists:
            raise ValueError(f"the record has no {key}")
        found = self._lists[key]
        if found.number != kind and found.end > found.start:
            raise ValueError(f"{key} holds {KINDS[found.number]}, not {KINDS[kind]}")
        return found

    def count(self, key: str, kind: int) -> int:
        """How many values a key has, in bounded memory."""
        if kind == BYTES:
            return len(self._item_fields(key))
        with self._open() as file:
            packed = _packed(file, self._list(key, kind))
            if packed and kind == FLOATS and (packed.end - packed.start) % 4 == 0:
                return (packed.end - packed.start) // 4
        return sum(map(len, self.blocks(key, kind)))

    def blocks(self, key: str, kind: int) -> Iterator[np.ndarray]:
        """A list of numbers as float32 or int64, a bounded part at a time."""
        found = self._list(key, kind)
        with self._open() as file:
            if (packed := _packed(file, found)) is None:
                yield _decoded(kind, _read(file, found, _MAX_UNPACKED_BYTES), found.start)
                return
            at = packed.start
            while at < packed.end:
                block = _read(file, Field(1, at, min(at + _BLOCK_BYTES, packed.end)), _BLOCK_BYTES)
                # A block ends with a whole number. An integer's last byte is the one without the top bit.
                block = block[: len(block) // 4 * 4] if kind == FLOATS else block.rstrip(bytes(range(0x80, 0x100)))
                if not block:
                    raise _malformed(at)
                if kind == FLOATS:
                    yield np.frombuffer(block, "<f4")
                else:  # a packed list is framed as a list of one bytes value is
                    yield _decoded(kind, list_message(BYTES)(value=[block]).SerializeToString(), at)
                at += len(block)

    def _item_fields(self, key: str) -> list[Field]:
        if key not in self._items:
            with self._open() as file:
                self._items[key] = _parts(file, self._list(key, BYTES), [1], MAX_ITEMS)
        return self._items[key]

    def total_bytes(self, key: str) -> int:
        found = self._list(key, BYTES)
        return found.end - found.start

    @contextmanager
    def items(self, key: str) -> Iterator[Callable[[int], bytes]]:
        """A function that reads one value of a list of bytes."""
        fields = self._item_fields(key)
        with self._open() as file:
            yield lambda number: _read(file, fields[number], MAX_ITEM_BYTES)


def _packed(file: BinaryIO, numbers: Field) -> Field | None:
    """The values of a list of numbers, if they are in one run as TensorFlow writes them."""
    first = next(_fields(file, numbers, 1), None)
    return first if first and first.delimited and (first.number, first.end) == (1, numbers.end) else None
