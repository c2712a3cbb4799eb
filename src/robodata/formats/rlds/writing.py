"""Encodes `tf.train.Example` records and frames them as a TFRecord file, without holding a record in memory."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import BinaryIO

import google_crc32c
import numpy as np

from robodata.formats.rlds.example import FLOATS, INTEGERS, list_message
from robodata.formats.rlds.records import masked_crc


def field_header(number: int, size: int) -> bytes:
    """Return what precedes `size` bytes in a field of a protobuf message: its tag, and the size as a varint."""
    header = bytearray([number << 3 | 2])
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size])


def bytes_item(value: bytes) -> bytes:
    """Return one item of a BytesList, which is its items end to end."""
    return field_header(1, len(value)) + value


def number_list(values: np.ndarray) -> tuple[int, bytes]:
    """Return the kind and the bytes of the FloatList or Int64List of these values."""
    if values.dtype.kind == "f":
        return FLOATS, bytes_item(values.astype("<f4").tobytes())
    return INTEGERS, list_message(INTEGERS)(value=values.astype(np.int64).ravel().tolist()).SerializeToString()


def entry_header(key: str, kind: int, size: int) -> bytes:
    """Return what precedes a list of `size` bytes in the entry of an Example's features."""
    feature = field_header(kind, size)
    entry = bytes_item(key.encode()) + field_header(2, len(feature) + size) + feature
    return field_header(1, len(entry) + size) + entry


def write_record(file: BinaryIO, entries: Iterable[bytes], size: int) -> int:
    """Append an Example whose entries come in pieces of `size` bytes in all. Return the size of the Example."""
    header = field_header(1, size)
    length = struct.pack("<Q", len(header) + size)
    file.write(length + struct.pack("<I", masked_crc(google_crc32c.value(length))) + header)
    crc = google_crc32c.value(header)
    for piece in entries:
        crc = google_crc32c.extend(crc, piece)
        file.write(piece)
    file.write(struct.pack("<I", masked_crc(crc)))
    return len(header) + size
