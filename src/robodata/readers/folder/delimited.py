"""Reads CSV and its kin as programs and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from robodata.errors import LFS_POINTER, DataError
from robodata.formats.text import read_text
from robodata.readers.folder.cells import decimal_mark, is_missing, is_number, parse_column
from robodata.readers.folder.table import Table, is_clock_name

_DELIMITERS = "\t;|, "  # a comma is tried late, as it may be the decimal mark
_ROWS_SNIFFED = 50

Row = tuple[int, list[str]]  # its line, and its cells


def read_delimited(path: Path, name: str, notices: list[str]) -> Table:
    text = read_text(path, notices).lstrip("\ufeff").rstrip("\x1a")
    if text.startswith(LFS_POINTER.decode()):
        raise DataError.at(path, "is a Git LFS pointer", "run `git lfs pull` in the dataset")
    try:
        delimiter = _delimiter(text)
        rows = list(_rows(text, delimiter))
    except csv.Error as error:
        raise DataError.at(path, f"is not a table: {error}") from None
    if not rows:
        notices.append(f"{name} is empty in some episodes")
    header, body = _header_and_body(rows)
    if skipped := [cells for _, cells in rows[: len(rows) - len(body)] if cells is not header]:
        notices.append(f"{name}: what stands above the rows is left out, apart from the heading: {skipped[0][0]!r:.60}")
    body = [(line, cells) for line, cells in body if cells != header and not cells[0].startswith("# ")]
    return _table(path, name, _names(header, body, path), body, _decimal_mark(body, delimiter))


def _table(path: Path, name: str, names: list[str], body: list[Row], mark: str | None) -> Table:
    """Rows may end early, as spreadsheets leave out empty cells at the end."""
    table = Table(path, name, len(body), [line for line, _ in body])
    columns = itertools.zip_longest(*(cells for _, cells in body), fillvalue="")
    for column, cells in zip(names, itertools.chain(columns, itertools.repeat(("",) * len(body)))):
        if column or any(cells):
            table.add(column or f"Unnamed: {len(table.columns)}", partial(parse_column, cells, mark))
    return table


def _decimal_mark(body: list[Row], delimiter: str) -> str | None:
    """Return the mark that a sample of the rows shows. Between semicolons, a comma that may be either is decimal."""
    sample = [cell for _, cells in body[:: 1 + len(body) // _ROWS_SNIFFED] for cell in cells]
    has_commas = delimiter == ";" and any("," in cell and is_number(cell) for cell in sample)
    return decimal_mark(sample) or ("," if has_commas else None)


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if delimiter == " ":
            cells = [cell for at, cell in enumerate(cells) if cell and (at, cell) != (0, "#")]
        if "".join(cells).strip() and not (reader.line_num == 1 and cells[0].lower().startswith("sep=")):
            yield reader.line_num, cells


def _delimiter(text: str) -> str:
    """Return the first delimiter that splits most lines, unless the table is one column of times."""
    lines = [line for line in text[: 1 << 18].splitlines() if line.strip()][:_ROWS_SNIFFED]
    names_one_clock = any(is_clock_name(line) and not re.search(r"[\t;|,]", line) for line in lines[:3])
    if names_one_clock and len(lines) > 3 and all(is_number(line.strip('"')) for line in lines[3:]):
        return ";"
    for delimiter in _DELIMITERS:
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        split = [len(cells) > 1 for cells in rows[len(rows) // 2 :]]
        if 2 * sum(split) > len(split):
            return delimiter
    return ","


def _header_and_body(rows: list[Row]) -> tuple[list[str] | None, list[Row]]:
    """The heading is the fullest of the first rows that hold no number. A title has fewer cells."""
    first = [cells for _, cells in rows[:_ROWS_SNIFFED]]
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in first]
    usual = sorted(filled)[len(filled) // 2] if filled else 0
    wide = [at for at in range(len(first)) if 2 * filled[at] > usual]
    headings = [at for at in wide if _is_text(first[at])]
    if headings:
        at = max(headings, key=lambda at: (filled[at], any(map(is_clock_name, first[at])), -at))
        has_units = at + 1 in headings and at + 2 in wide and at + 2 not in headings
        return first[at], rows[at + 1 + has_units :]
    if len(wide) > 1 and _is_numbered_heading(first[wide[0]], first[wide[1]]):
        return first[wide[0]], rows[wide[0] + 1 :]
    start = next((at for at, cells in enumerate(first) if any(map(is_number, cells))), 0)
    return None, rows[start:]


def _is_text(cells: list[str]) -> bool:
    """A row of NaN is data, though it holds no number."""
    return not any(map(is_number, cells)) and not all(map(is_missing, cells))


def _is_numbered_heading(cells: list[str], below: list[str]) -> bool:
    """Whether a row that holds numbers is a heading, as in `time,0,1,2`."""
    numbers = [cell for cell in cells if is_number(cell)]
    counts_up = numbers in ([str(n) for n in range(start, start + len(numbers))] for start in (0, 1))
    has_name = any(cell.strip() and not is_number(cell) and is_number(under) for cell, under in zip(cells, below))
    return has_name or (counts_up and len(numbers) > 1 and not all(cell.isdigit() for cell in below))


def _names(header: list[str] | None, body: list[Row], path: Path) -> list[str]:
    """Return the columns' names. Without a heading they are numbered from 0."""
    if header is None:
        return [str(at) for at in range(max((len(cells) for _, cells in body), default=0))]
    for line, cells in body:
        if len(cells) > len(header) and "".join(cells[len(header) :]).strip():
            cause = f"line {line} has {len(cells)} cells, but the heading has {len(header)}"
            raise DataError.at(path, cause, "if its numbers have decimal commas, save it with semicolons")
    return [" ".join(cell.lstrip("#%\ufeff").split()) for cell in header]
