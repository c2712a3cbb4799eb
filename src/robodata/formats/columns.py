"""Moves plain values into and out of Arrow through its buffers.

`pa.array` and `to_numpy` import pandas wherever it is installed, which takes each process longer than a small job does.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa


def _dtype(kind: pa.DataType) -> np.dtype:
    family = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    return np.dtype(f"{family}{kind.byte_width}")


def _bits(flags: np.ndarray | Sequence[bool]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.asarray(flags, bool), bitorder="little"))


def array_of_numbers(values: np.ndarray) -> pa.Array:
    """A flat array of numbers or booleans. It may share their memory."""
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    data = _bits(values) if values.dtype == bool else pa.py_buffer(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])


def array_of(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Python values, any of which may be None, as numbers, `string`, `large_binary` or lists of those."""
    present = [value is not None for value in values]
    valid = None if all(present) else _bits(present)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        numbers = np.array([0 if value is None else value for value in values], _dtype(kind))
        return pa.Array.from_buffers(kind, len(values), [valid, pa.py_buffer(numbers)])
    if pa.types.is_string(kind):
        parts = [(value.decode() if isinstance(value, bytes) else value or "").encode() for value in values]
    else:
        parts = [b"" if value is None else value for value in values]
    offsets = np.cumsum([0, *map(len, parts)], dtype=np.int64)
    if not pa.types.is_large_binary(kind):
        if offsets[-1] > np.iinfo(np.int32).max:
            raise pa.ArrowCapacityError(f"too much for one array of {kind}")
        offsets = offsets.astype(np.int32)
    buffers = [valid, pa.py_buffer(offsets)]
    if pa.types.is_list(kind):
        items = array_of([item for part in parts for item in part], kind.value_type)
        return pa.Array.from_buffers(kind, len(values), buffers, children=[items])
    return pa.Array.from_buffers(kind, len(values), [*buffers, pa.py_buffer(b"".join(parts))])


def table_of(rows: Sequence[Mapping[str, Any]], schema: pa.Schema) -> pa.Table:
    """What `pa.Table.from_pylist` gives."""
    return pa.Table.from_arrays([array_of([row.get(f.name) for row in rows], f.type) for f in schema], schema=schema)


def values_of(column: pa.Array) -> np.ndarray:
    """A flat column in NumPy, not to be written to. Empty cells are NaN among numbers, and otherwise None."""
    kind = column.type
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        return np.fromiter(column.to_pylist(), object, len(column))
    if column.null_count or not len(column):
        return column.to_numpy(zero_copy_only=False)
    data, end = column.buffers()[1], column.offset + len(column)
    if pa.types.is_boolean(kind):
        return np.unpackbits(np.frombuffer(data, np.uint8), count=end, bitorder="little")[column.offset :].view(bool)
    return np.frombuffer(data, _dtype(kind), end)[column.offset :]
