"""Rebuilds, in memory, the footer of a data file whose recording crashed.

lerobot keeps one parquet file open for a whole sitting and appends a row group for each episode, so a crash leaves
every saved episode on disk but none readable. The pages describe themselves, and `info.json` gives the columns.
"""

from __future__ import annotations

import io
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robodata.formats.lerobot import IMAGE_TYPE
from robodata.mirrored import whole
from robodata.readers.lerobot import thrift
from robodata.readers.lerobot.features import declared_feature
from robodata.readers.lerobot.thrift import BINARY, I32, I64, LIST, STRUCT

# Numbers from the parquet specification.
_DICTIONARY_PAGE, _SNAPPY = 2, 1
_HEADER_FIELD = {0: 5, 2: 7, 3: 8}  # by page type: the field that holds its own header
_PHYSICAL = ("BOOLEAN", "INT32", "INT64", "INT96", "FLOAT", "DOUBLE", "BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY")


@dataclass(frozen=True)
class _Page:
    start: int
    end: int
    plain_size: int
    values: int
    is_dictionary: bool


@dataclass(frozen=True)
class _Leaf:
    path: list[bytes]
    physical: int
    width: int  # values a row

    @property
    def has_dictionary(self) -> bool:
        return _PHYSICAL[self.physical] != "BOOLEAN"


def rebuilt_footer(path: Path, declared: Mapping[str, Mapping[str, Any]]) -> bytes | None:
    """A footer for the file's whole episodes, or None if it has none or is not laid out as lerobot records."""
    try:
        template, leaves = _template(declared)
        groups = list(_row_groups(list(_pages(path)), leaves))
        template[3] = I64, sum(group[3][1] for group in groups)
        template[4] = LIST, (STRUCT, groups)
        encoded = thrift.encode(template)
        footer = b"PAR1" + encoded + len(encoded).to_bytes(4, "little") + b"PAR1"
        return footer if groups and _holds_episodes(path, footer) else None
    except (ValueError, TypeError, KeyError, OSError, pa.ArrowException):
        return None


def _template(declared: Mapping[str, Mapping[str, Any]]) -> tuple[thrift.Struct, list[_Leaf]]:
    """The footer of an empty file with the declared columns, and their leaves."""
    fields, widths = [], []
    for key, entry in declared.items():
        if entry.get("dtype") == "image":
            fields.append((key, IMAGE_TYPE))
            widths += [(key, 1), (key, 1)]
        elif entry.get("dtype") != "video":
            feature = declared_feature(entry)
            kind = pa.string() if feature.dtype == "string" else pa.from_numpy_dtype(np.dtype(feature.dtype))
            for _ in feature.shape if feature.shape != (1,) else ():
                kind = pa.list_(kind)
            fields.append((key, kind))
            widths.append((key, math.prod(feature.shape)))
    empty = io.BytesIO()
    pq.ParquetWriter(empty, pa.schema(fields), store_schema=False).close()
    columns = pq.read_metadata(io.BytesIO(empty.getvalue())).schema
    leaves = []
    for column, (key, width) in zip(map(columns.column, range(len(columns))), widths):
        path = [key, *filter(None, column.path.removeprefix(key).split("."))]
        leaves.append(_Leaf([part.encode() for part in path], _PHYSICAL.index(column.physical_type), width))
    return thrift.read(io.BytesIO(empty.getvalue()[4:])), leaves


def _pages(path: Path) -> Iterator[_Page]:
    """The whole pages, up to whatever first is not one."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = len(file.read(4))
        while True:
            try:
                header = {number: value for number, (_, value) in thrift.read(file).items()}
                body = file.tell()
                values = header[_HEADER_FIELD[header[1]]][1][1]
                page = _Page(start, body + header[3], body - start + header[2], values, header[1] == _DICTIONARY_PAGE)
            except (ValueError, KeyError, TypeError):
                return
            if not body <= page.end <= size:
                return
            yield page
            start = file.seek(page.end)


def _row_groups(pages: list[_Page], leaves: list[_Leaf]) -> Iterator[thrift.Struct]:
    # Each chunk but a boolean's opens with a dictionary. So frame_index can be found, and it gives the number of rows.
    opening = [at for at, page in enumerate(pages) if page.is_dictionary]
    with_dictionary = [leaf.path for leaf in leaves if leaf.has_dictionary]
    at = 0
    for counter in range(with_dictionary.index([b"frame_index"]), len(opening) - 1, len(with_dictionary)):
        rows = sum(page.values for page in pages[opening[counter] + 1 : opening[counter + 1]])
        chunks, first_of_group = [], at
        for leaf in leaves:
            first, values = at, 0
            at += leaf.has_dictionary
            while at < len(pages) and values < rows * leaf.width and not pages[at].is_dictionary:
                values, at = values + pages[at].values, at + 1
            if not 0 < values == rows * leaf.width or pages[first].is_dictionary != leaf.has_dictionary:
                return
            chunks.append(_chunk(pages[first:at], leaf, values))
        size = sum(page.plain_size for page in pages[first_of_group:at])
        yield {1: (LIST, (STRUCT, chunks)), 2: (I64, size), 3: (I64, rows)}


def _chunk(pages: list[_Page], leaf: _Leaf, values: int) -> thrift.Struct:
    described: thrift.Struct = {
        1: (I32, leaf.physical),
        2: (LIST, (I32, [0])),
        3: (LIST, (BINARY, leaf.path)),
        4: (I32, _SNAPPY),
        5: (I64, values),
        6: (I64, sum(page.plain_size for page in pages)),
        7: (I64, pages[-1].end - pages[0].start),
        9: (I64, pages[leaf.has_dictionary].start),
    }
    if leaf.has_dictionary:
        described[11] = I64, pages[0].start
    return {2: (I64, 0), 3: (STRUCT, described)}


def _holds_episodes(path: Path, footer: bytes) -> bool:
    """Whether the columns were matched rightly: each row group must be one episode, with its frames counted from 0."""
    with pq.ParquetFile(whole(path), metadata=pq.read_metadata(io.BytesIO(footer))) as file:
        for group in range(file.num_row_groups):
            columns = file.read_row_group(group, ["frame_index", "episode_index"], use_threads=False).to_pydict()
            frames = columns["frame_index"]
            if frames != list(range(len(frames))) or len(set(columns["episode_index"])) != 1:
                return False
    return True
