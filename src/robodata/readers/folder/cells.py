"""Turns a column of text cells into numbers, as programs and spreadsheets of any country write them."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_TRUTH = {"true": True, "false": False}
_NUMBER = re.compile(r"[-+]?([.,]?\d[\d.,]*([eE][-+]?\d+)?|inf|infinity)", re.IGNORECASE)
_SPACED = re.compile(r"[-+]?\d{1,3}([ '’]\d{3})+([.,]\d+)?")  # noqa: RUF001
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_OTHER = {".": ",", ",": "."}


class BadCell(ValueError):
    """A cell of a column of numbers that is not one."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_plain(cell)))


def is_missing(cell: str) -> bool:
    return _plain(cell).lower() in _MISSING


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark if the cells show just one. 1,234 shows none, as its comma may group thousands."""
    marks = set()
    for cell in filter(_NUMBER.fullmatch, map(_plain, cells)):
        if found := re.findall(r"[.,]", cell):
            if not _GROUPED[found[-1]].fullmatch(cell):
                marks.add(found[-1])
            elif len(found) > 1:
                marks.add(_OTHER[found[-1]])
    return marks.pop() if len(marks) == 1 else None


def parse_column(cells: Sequence[str], table_mark: str | None) -> np.ndarray:
    """Return integers, floats with NaN for empty cells, booleans, vectors or text. Raises `BadCell`."""
    for dtype in (np.int64, np.float64)[: 1 if table_mark == "," else 2]:
        try:
            return np.array(cells, dtype)
        except (ValueError, OverflowError):
            continue
    plain = [_plain(cell) for cell in cells]
    filled = [cell for cell in plain if cell.lower() not in _MISSING]
    if filled and all(cell.lower() in _TRUTH for cell in filled):
        return np.array([_TRUTH.get(cell.lower(), np.nan) for cell in plain])
    if filled and all(cell[0] in "[(" for cell in filled) and (vectors := _vectors(plain)) is not None:
        return vectors
    if 2 * sum(map(is_number, filled)) < len(filled):
        return np.array([cell.strip() for cell in cells], object)
    return _numbers(plain, table_mark)


def _numbers(cells: Sequence[str], table_mark: str | None) -> np.ndarray:
    mark = decimal_mark(cells)
    texts = [_with_point(row, cell, mark, table_mark) for row, cell in enumerate(cells)]
    return np.array(texts, np.int64 if all(re.fullmatch(r"[-+]?\d{1,19}", text) for text in texts) else np.float64)


def _plain(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").strip()
    return re.sub(r"[ '’]", "", cell) if _SPACED.fullmatch(cell) else cell  # noqa: RUF001


def _with_point(row: int, cell: str, column_mark: str | None, table_mark: str | None) -> str:
    """Return a number as Python writes it."""
    if cell.lower() in _MISSING:
        return "nan"
    mark = decimal_mark([cell]) or column_mark or table_mark
    is_unclear = ("," in cell and not mark) or ("." in cell and mark == "," and not column_mark and "," not in cell)
    if is_unclear and is_number(cell):
        raise BadCell(row, f"{cell!r} may have decimals or thousands; save the numbers without grouping")
    whole, _, fraction = cell.partition(mark or ".")
    grouping = _OTHER[mark or "."]
    text = whole.replace(grouping, "") if _GROUPED[grouping].fullmatch(whole) else whole
    text += f".{fraction}" if fraction else ""
    try:
        float(text)
    except ValueError:
        raise BadCell(row, f"{cell[:40]!r} is not a number") from None
    return text


def _vectors(cells: Sequence[str]) -> np.ndarray | None:
    """Read cells such as [0.1, 0.2], or [0.1 0.2] as NumPy prints them. None if they are other text."""
    try:
        rows = [json.loads(cell) if "[[" in cell else re.findall(r"[^\s,\[\]()]+", cell) for cell in cells]
        vectors = [np.array(row, np.float64) for row in rows]
    except (ValueError, TypeError, RecursionError):
        return None
    return stacked([vector if vector.size else None for vector in vectors])


def stacked(vectors: Sequence[np.ndarray | None]) -> np.ndarray:
    """Return the vectors as rows, with NaN for those that are absent. Raises `BadCell` where the size changes."""
    shape = next((vector.shape for vector in vectors if vector is not None), ())
    for row, vector in enumerate(vectors):
        if vector is not None and vector.shape != shape:
            raise BadCell(row, f"has {vector.size} values, but {int(np.prod(shape))} in earlier rows")
    return np.array([np.full(shape, np.nan) if vector is None else vector for vector in vectors])
