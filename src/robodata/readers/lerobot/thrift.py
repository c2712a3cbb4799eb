"""The part of Thrift's compact protocol that parquet's page headers and footers use.

A struct is a dict from field number to (type, value); a list is (element type, items).
"""

from __future__ import annotations

from typing import Any, BinaryIO

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT = range(1, 13)
Struct = dict[int, tuple[int, Any]]
_MAX_DEPTH, _MAX_ITEMS = 8, 1 << 24


def _take(file: BinaryIO, size: int) -> bytes:
    if size > _MAX_ITEMS or len(data := file.read(size)) < size:
        raise ValueError("the data ends early")
    return data


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        value |= ((byte := _take(file, 1)[0]) & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a number is too long")


def read(file: BinaryIO, kind: int = STRUCT, depth: int = 0) -> Any:
    """Raises `ValueError` for anything that is not well formed."""
    if kind in (I16, I32, I64):
        value = _read_varint(file)
        return (value >> 1) ^ -(value & 1)
    if kind in (BYTE, DOUBLE, BINARY):
        return _take(file, {BYTE: 1, DOUBLE: 8}.get(kind) or _read_varint(file))
    if kind == LIST and depth < _MAX_DEPTH:
        size, element = divmod(_take(file, 1)[0], 16)
        return element, [read(file, element, depth + 1) for _ in range(size if size < 15 else _read_varint(file))]
    if kind != STRUCT or depth >= _MAX_DEPTH:
        raise ValueError(f"unexpected type {kind}")
    fields: Struct = {}
    number = 0
    while head := _take(file, 1)[0]:
        step, kind = divmod(head, 16)
        number = number + step if step else read(file, I16)
        fields[number] = kind, None if kind in (TRUE, FALSE) else read(file, kind, depth + 1)
    return fields


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def encode(value: Any, kind: int = STRUCT) -> bytes:
    if kind in (I16, I32, I64):
        return _varint((value << 1) ^ (value >> 63))
    if kind == BINARY:
        return _varint(len(value)) + value
    if kind == LIST:
        element, items = value
        size = bytes([len(items) << 4 | element]) if len(items) < 15 else bytes([0xF0 | element]) + _varint(len(items))
        return size + b"".join(encode(item, element) for item in items)
    if kind == STRUCT:
        fields = (bytes([own]) + encode(number, I16) + encode(item, own) for number, (own, item) in value.items())
        return b"".join(fields) + b"\0"
    return value or b""
