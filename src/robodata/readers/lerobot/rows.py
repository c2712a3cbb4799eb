"""Reads an episode's rows and picture files from parquet, in memory that does not grow with the dataset."""

from __future__ import annotations

import bisect
import functools
import itertools
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robodata.episode import ACTION, STATE, Feature
from robodata.errors import DataError, Within
from robodata.formats.lerobot import INDEX_FEATURES, from_arrow
from robodata.readers.lerobot.meta import inside, open_parquet

_BLOCK_ROWS = 2048  # small row groups are read together, so that short episodes share the cost
_BLOCK_BYTES = 8 << 20
_PIECE_BYTES = 2 << 20
_PICTURES_A_BATCH = 8

LANGUAGE_COLUMNS = ("language_persistent", "language_events")


@dataclass(frozen=True)
class TableFile:
    """A data file. `rebuilt` is the footer of one whose own is missing."""

    path: Path
    rebuilt: bytes | None = None

    def open(self) -> pq.ParquetFile:
        return open_parquet(self.path, self.footer().metadata)

    def footer(self) -> Footer:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            raise DataError.at(self.path, "the file is missing") from None
        return _footer(self, status.st_size, status.st_mtime_ns)


@dataclass(frozen=True)
class Column:
    """A column of a file, or a member of a struct column."""

    parent: str  # the column of the file
    members: tuple[int, ...]  # the way down from it
    kind: pa.DataType

    def of(self, rows: pa.Table | pa.RecordBatch) -> Any:
        values = rows.column(self.parent)
        for member in self.members:
            values = values.flatten()[member]
        return values


def is_image_file(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0)


def _flattened(name: str, column: Column) -> Iterator[tuple[str, Column]]:
    """Yield a struct's members as columns called `struct.member`, and any other column as it is."""
    kind = column.kind
    if not pa.types.is_struct(kind) or is_image_file(kind) or name in LANGUAGE_COLUMNS:
        yield name, column
        return
    for at, member in enumerate(kind):
        yield from _flattened(f"{name}.{member.name}", Column(column.parent, (*column.members, at), member.type))


def _columns(schema: pa.Schema, path: Path) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for parent, kind in zip(schema.names, schema.types):
        for name, column in _flattened(parent, Column(parent, (), kind)):
            if columns.setdefault(name, column) is not column:
                raise DataError.at(path, f"has two columns called {name}")
    return columns


@dataclass(frozen=True, eq=False)
class Footer:
    metadata: pq.FileMetaData
    schema: pa.Schema
    columns: Mapping[str, Column]
    starts: list[int]  # the first row of each row group, and the end
    blocks: list[int]  # the first row group of each block, and the end


@functools.lru_cache(maxsize=16)
def _footer(table: TableFile, _size: int, _modified: int) -> Footer:
    rebuilt = None if table.rebuilt is None else pq.read_metadata(pa.BufferReader(table.rebuilt))
    with open_parquet(table.path, rebuilt) as file:
        metadata, schema = file.metadata, file.schema_arrow
    starts, blocks, held = [0], [0], 0
    for number, group in enumerate(map(metadata.row_group, range(metadata.num_row_groups)), 1):
        starts.append(starts[-1] + group.num_rows)
        held += group.total_byte_size
        if starts[-1] - starts[blocks[-1]] >= _BLOCK_ROWS or held >= _BLOCK_BYTES or number == metadata.num_row_groups:
            blocks.append(number)
            held = 0
    return Footer(metadata, schema, _columns(schema, table.path), starts, blocks)


class _Piece:
    """Some rows of a file. Each column is converted once, when first asked for."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self._arrays: dict[tuple[object, ...], np.ndarray | None] = {}

    def values(self, column: Column, feature: Feature, start: int, stop: int) -> np.ndarray:
        if (name := (column.parent, column.members, feature.shape)) not in self._arrays:
            try:
                self._arrays[name] = _to_numpy(column.of(self._table), feature)
            except ValueError:  # the faulty row may be another episode's
                self._arrays[name] = None
        whole = self._arrays[name]
        return _to_numpy(column.of(self._table)[start:stop], feature) if whole is None else whole[start:stop].copy()


class _Block:
    """Some row groups, in pieces of which one is in memory.

    Parquet cannot seek within a row group, and pyarrow puts a million rows in one. Its pieces wait in a temporary file.
    """

    def __init__(self, pieces: Iterator[pa.Table]) -> None:
        table = next(pieces, pa.table({}))
        self._starts, self._offsets = [0, len(table)], [0]
        self._held, self._lock = (0, _Piece(table)), threading.Lock()
        if (second := next(pieces, None)) is None:
            return
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self._starts = [0]
        for piece in itertools.chain((table, second), pieces):
            with pa.ipc.new_stream(self._spool, piece.schema) as stream:
                stream.write_table(piece)
            self._starts.append(self._starts[-1] + len(piece))
            self._offsets.append(self._spool.tell())

    def values(self, column: Column, feature: Feature, start: int, stop: int) -> np.ndarray:
        """The rows from `start` to `stop`, or to the end of their piece."""
        if start >= self._starts[-1]:
            raise OSError("it holds fewer rows than its footer states")
        number = bisect.bisect_right(self._starts, start) - 1
        with self._lock:
            if self._held[0] != number:
                self._spool.seek(self._offsets[number])
                data = self._spool.read(self._offsets[number + 1] - self._offsets[number])
                self._held = number, _Piece(pa.ipc.open_stream(data).read_all())
            piece = self._held[1]
        return piece.values(column, feature, start - self._starts[number], stop - self._starts[number])


@functools.lru_cache(maxsize=4)
def _block(table: TableFile, footer: Footer, number: int, without: tuple[str, ...], _process: int) -> _Block:
    groups = list(range(footer.blocks[number], footer.blocks[number + 1]))
    names = [name for name in footer.schema.names if name not in without]
    rows = footer.starts[groups[-1] + 1] - footer.starts[groups[0]]
    with table.open() as file:
        size = max(1, _PIECE_BYTES // _row_bytes(footer, groups, without)) if rows > _BLOCK_ROWS else rows
        if rows <= 4 * size:
            return _Block(iter([file.read_row_groups(groups, names, use_threads=False)]))
        batches = file.iter_batches(size, groups, names, use_threads=False)
        return _Block(pa.Table.from_batches([batch]) for batch in batches)


def _row_bytes(footer: Footer, groups: list[int], without: tuple[str, ...]) -> int:
    """About what a row takes in memory. The stated sizes do not tell, as they are those of encoded pages."""
    group = max(map(footer.metadata.row_group, groups), key=lambda group: group.num_rows)
    images = tuple(f"{name}." for name in without)
    columns = map(group.column, range(group.num_columns))
    values = sum(column.num_values for column in columns if not column.path_in_schema.startswith(images))
    return 8 * max(1, values // group.num_rows)


def _to_numpy(chunks: pa.ChunkedArray, feature: Feature) -> np.ndarray:
    if feature.dtype == "language":
        return np.fromiter(chunks.to_pylist(), object, len(chunks))[:, None]
    column = chunks.chunk(0) if chunks.num_chunks == 1 else pa.concat_arrays(chunks.chunks)
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.null_count and feature.dtype != "string":
        raise ValueError("some of its rows are empty")
    values = from_arrow(column, feature.shape)
    if feature.dtype == "string":
        texts = [text.decode() if isinstance(text, bytes) else text for text in values.reshape(-1)]
        return np.array(texts, object).reshape(values.shape)
    if values.dtype == object:
        raise ValueError("some of its values are empty")
    return values


@dataclass(frozen=True)
class Rows:
    """Rows `start` to `stop` of a data file."""

    table: TableFile
    footer: Footer
    start: int
    stop: int
    pictures: tuple[str, ...]  # the image columns, which are not read with the rest

    def values(self, key: str, feature: Feature, is_part: bool = False) -> np.ndarray:
        """One column's values. `is_part` says that they belong to a feature of another name."""
        footer, parts, row = self.footer, [], self.start
        try:
            while row < self.stop:
                number = bisect.bisect_right(footer.blocks, bisect.bisect_right(footer.starts, row) - 1) - 1
                first = footer.starts[footer.blocks[number]]
                block = _block(self.table, footer, number, self.pictures, os.getpid())
                parts.append(block.values(footer.columns[key], feature, row - first, self.stop - first))
                row += len(parts[-1])
        except (pa.ArrowException, OSError) as error:
            raise DataError.at(self.table.path, f"the parquet file is damaged: {error}") from None
        except ValueError as error:
            where = Within(self.table.path, f"rows {self.start} to {self.stop - 1}")
            cause = "it holds bytes that are not UTF-8 text" if isinstance(error, UnicodeDecodeError) else error
            # Without its actions or states a dataset is of no use, so only leaving the episode out is offered.
            is_optional = key not in (ACTION, STATE, *INDEX_FEATURES) and not is_part
            remedy = f"pass --drop {key}" if is_optional else ""
            raise DataError.at(where, f"{key} cannot be read: {cause}", remedy) from None
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


class _Cursor:
    """Walks one image column. Going forward is cheap; going back starts again from the row group."""

    def __init__(self, table: TableFile, key: str) -> None:
        footer = table.footer()
        self._table, self._column, self._starts = table, footer.columns[key], footer.starts
        self._batches: Iterator[pa.RecordBatch] | None = None
        self._batch: Any = []
        self._first = 0  # the row at which the batch in hand starts

    def row(self, row: int) -> pa.Array:
        """One cell, as an array of one row."""
        try:
            self._advance(row)
        except (pa.ArrowException, StopIteration) as error:
            raise OSError(f"the parquet file is damaged: {error}") from None
        cell = self._batch[row - self._first : row - self._first + 1]
        return cell.storage if isinstance(cell, pa.ExtensionArray) else cell

    def _advance(self, row: int) -> None:
        group = bisect.bisect_right(self._starts, row) - 1
        if self._batches is None or row < self._first or self._first + len(self._batch) <= self._starts[group] <= row:
            self._batches = self._table.open().iter_batches(_PICTURES_A_BATCH, [group], [self._column.parent], False)
            self._batch, self._first = [], self._starts[group]
        while row >= self._first + len(self._batch):
            self._first += len(self._batch)
            self._batch = self._column.of(next(self._batches))


@dataclass(frozen=True)
class _PictureFiles:
    cursor: _Cursor
    root: Path
    start: int

    def __getitem__(self, index: int) -> bytes:
        cell = self.cursor.row(self.start + index)[0].as_py()
        if isinstance(cell, str):
            cell = {"path": cell}
        if isinstance(cell, Mapping):
            if cell.get("bytes") is None and cell.get("path"):
                return (self.root / inside(cell["path"], self.root)).read_bytes()
            cell = cell.get("bytes")
        return cell or b""


# A row group can hold many episodes, so the next one goes on from where the last stopped.
_idle_cursors: dict[str, tuple[tuple[int, Footer], _Cursor]] = {}


@contextmanager
def picture_files(root: Path, table: TableFile, key: str, start: int) -> Iterator[_PictureFiles]:
    """The picture files of an image column, counted from row `start`."""
    with column_cursor(table, key) as cursor:
        yield _PictureFiles(cursor, root, start)


@contextmanager
def column_cursor(table: TableFile, key: str) -> Iterator[_Cursor]:
    owner = (os.getpid(), table.footer())
    held, cursor = _idle_cursors.pop(key, (None, None))
    if cursor is None or held != owner:
        cursor = _Cursor(table, key)
    try:
        yield cursor
    except GeneratorExit:  # the reader had all that it wanted
        _idle_cursors[key] = (owner, cursor)
        raise
    _idle_cursors[key] = (owner, cursor)
