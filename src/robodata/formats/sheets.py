"""Small CSV tables that people type or edit in a spreadsheet."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from pathlib import Path

from robodata.errors import DataError, WarningText, short_path

TITLE_ROWS = 10  # the heading is looked for this far down
_SEPARATORS = "\t;,"  # on a tie the first wins, since a task may hold commas
# Text that a spreadsheet would take for a formula, a number, a date or a truth value, or `csv_rows` for a comment.
_NOT_TAKEN_AS_TEXT = re.compile(r"'*(?:[=+\-@#].*|sep=.*|\d[\d\We]*|\.\d+|true|false)", re.IGNORECASE | re.DOTALL)

Cells = tuple[int, list[str]]  # a line number, and the cells of the row that starts there


def csv_rows(text: str, path: Path, notices: list[str]) -> list[Cells]:
    """Split the text at the separator that divides the most lines."""
    lines = [line.rstrip(" \n") + "\n" for line in io.StringIO(text, newline=None)]
    separator = max(_SEPARATORS, key=lambda mark: sum(mark in line.strip() for line in lines if not _is_comment(line)))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[Cells] = []
    line = 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not _is_comment(lines[line - 1]):
                rows.append((line, cells))
            if any(separator in cell.partition("\n")[2] for cell in cells):
                notices.append(
                    WarningText(
                        f"{short_path(str(path))}: lines {line} to {reader.line_num} are read as one row, "
                        "because a quote is open across them"
                    )
                )
            line = reader.line_num + 1
    except csv.Error as error:
        remedy = 'close the quote; inside a quoted text, write a quote as ""'
        raise DataError.at(f"{path}, line {line}", f"a quoted text is not closed properly ({error})", remedy) from None
    return rows


def _is_comment(line: str) -> bool:
    """Excel's `sep=` line, or a comment. A folder may be called #1, so a row of two values needs a space after #."""
    is_one_value = not any(mark in line for mark in _SEPARATORS)
    return line.startswith(("sep=", "# ")) or (line.startswith("#") and is_one_value)


def heading_key(cell: str) -> str:
    return "_".join(cell.lower().split())


def one_line(text: str) -> str:
    """Normalise a cell, so that texts that look alike are equal."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())


def escaped(text: str) -> str:
    """Return a cell that a spreadsheet keeps as text: with an apostrophe in front, where that is needed."""
    return f"'{text}" if _NOT_TAKEN_AS_TEXT.fullmatch(text) else text


def unescaped(cell: str) -> str:
    """The inverse of `escaped`."""
    return cell.removeprefix("'") if _NOT_TAKEN_AS_TEXT.fullmatch(cell) else cell
