"""A table of any file format, as columns of equal length."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from robodata.errors import DataError
from robodata.readers.folder.cells import BadCell
from robodata.readers.streams.clocks import unit_named
from robodata.readers.timestamps import is_timestamp_name

_COUNTER = re.compile(
    r"(.*\.)?((frame|step|row|sample|episode)([-_ ]?(index|idx|id|number|num|no))?|index|idx|id|seq|i|n|)"
    r"|unnamed: \d+|__index_level_\d+__",
    re.IGNORECASE,
)


@dataclass(eq=False)
class Table:
    path: Path
    name: str  # within its episode
    rows: int
    lines: Sequence[int] = ()  # of each row, in a text file
    columns: dict[str, np.ndarray] = field(default_factory=dict)  # numbers with NaN where empty, dates, or text
    errors: dict[str, str] = field(default_factory=dict)  # why a column cannot be read; it counts only if that is used

    def add(self, name: str, parse: Callable[[], np.ndarray]) -> None:
        if name in self.columns:
            self.errors[name] = f"has two columns called {name}"
            return
        try:
            self.columns[name] = parse()
        except BadCell as error:
            self.columns[name] = np.full(self.rows, np.nan)
            self.errors[name] = f"{self.place(error.row)}, column {name}: {error}"

    def values(self, name: str) -> np.ndarray:
        if name in self.errors:
            raise DataError.at(self.path, self.errors[name])
        return self.columns[name]

    def place(self, row: int) -> str:
        return f"line {self.lines[row]}" if self.lines else f"row {row}"

    def key(self, column: str) -> str:
        """Return what --map calls a column."""
        return f"{self.name}:{column}"

    def is_row_number(self, name: str) -> bool:
        values = self.columns[name]
        return (
            bool(_COUNTER.fullmatch(name)) and values.dtype.kind in "iu" and bool((np.diff(values, axis=0) == 1).all())
        )

    def is_clock(self, name: str) -> bool:
        """Whether a column is named like times, or rises under a heading such as `Zeit (ms)`."""
        values, unit = self.columns[name], re.search(r"[(\[](\w+)[)\]]$", name)
        if unit and unit_named(unit[1]) and values.dtype.kind in "iuf" and values.ndim == 1 and len(values) > 3:
            return is_clock_name(name) or bool((values[1:] > values[:-1]).all())
        return is_clock_name(name) or values.dtype.kind == "M"

    def data_columns(self) -> list[str]:
        """Return the columns of numbers that are neither times nor row numbers."""
        numeric = (name for name, values in self.columns.items() if values.dtype.kind in "biuf")
        return [name for name in numeric if not self.is_clock(name) and not _COUNTER.fullmatch(name)]


def is_clock_name(name: str) -> bool:
    """Whether a column is named like times: `t`, `Time (s)`, `%time`, `header.stamp.sec` or `timeMs`."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if words and unit_named(words[-1]):
        if len(words) == 1:
            return len(words[0]) > 2
        words.pop()
    last = re.split(r"[./]", name)[-1].lower()
    return is_timestamp_name("_".join(words)) or last in ("t", "ts", "time") or words in (["datetime"], ["elapsed"])
