"""Reads the first values of a data file's columns, for what their types do not tell."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from robodata.errors import DataError
from robodata.readers.lerobot.rows import TableFile

_ROWS_COMPARED = 64
_LISTS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)


def batches(table: TableFile, key: str, size: int) -> Iterator[pa.Array]:
    """Yield one column, `size` rows at a time."""
    column = table.footer().columns[key]
    try:
        with table.open() as file:
            for batch in file.iter_batches(size, columns=[column.parent], use_threads=False):
                yield _stored(column.of(batch))
    except (pa.ArrowException, OSError) as error:
        raise DataError.at(table.path, f"{key} cannot be read: {error}") from None


def first_value(table: TableFile, key: str, row: int = 0) -> Any:
    """The value in one row of a column of text or files. Text that is not UTF-8 comes as bytes."""
    for batch in batches(table, key, 1 if row == 0 else 4096):
        if row < len(batch):
            try:
                return batch[row].as_py()
            except UnicodeDecodeError as error:
                return error.object
        row -= len(batch)
    return None


def is_empty(table: TableFile, key: str) -> bool:
    """Whether no row of a column holds a value."""
    return not any(map(_holds_values, batches(table, key, _ROWS_COMPARED * 16)))


def row_shape(table: TableFile, key: str, declared_size: int | None) -> tuple[int, ...] | None:
    """The shape of a column's rows: one that fits the declared size, or else the commonest. None if it is empty."""
    kind = table.footer().columns[key].kind
    if pa.types.is_fixed_size_list(kind) and not pa.types.is_nested(kind.value_type):
        return (kind.list_size,) if kind.list_size else None
    first = next(_shapes(table, key, 1), None)
    if first and 0 < math.prod(first) == declared_size:
        return first
    if not (first and math.prod(first)) and is_empty(table, key):
        return None
    filled = (shape for shape in _shapes(table, key, 8) if math.prod(shape))
    shapes = Counter(itertools.islice(filled, _ROWS_COMPARED))
    fitting = [shape for shape in shapes if math.prod(shape) == declared_size]
    return next(iter(fitting or [shape for shape, _ in shapes.most_common(1)]), None)


def numbers(batch: pa.Array) -> np.ndarray:
    """All numbers in some rows, flat."""
    return _leaves(batch).to_numpy(zero_copy_only=False)


def _shapes(table: TableFile, key: str, size: int) -> Iterator[tuple[int, ...]]:
    return (_shape(batch[row : row + 1]) for batch in batches(table, key, size) for row in range(len(batch)))


def _shape(first: pa.Array) -> tuple[int, ...]:
    """The shape of the first row of an array."""
    if not isinstance(first, _LISTS):
        return ()
    values = first[0].values if len(first) else None
    return (0,) if values is None else (len(values), *_shape(_stored(values)))


def _stored(array: pa.Array) -> pa.Array:
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def _leaves(array: pa.Array) -> pa.Array:
    while isinstance(array, _LISTS):
        array = _stored(array.flatten())
    return array


def _holds_values(batch: pa.Array) -> bool:
    leaves = _leaves(batch)
    return bool(leaves.null_count < len(leaves))
