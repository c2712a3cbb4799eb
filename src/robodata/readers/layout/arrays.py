"""Describes stored arrays without their values, says where an episode's rows lie, and holds the size limits."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from robodata.episode import as_rate
from robodata.errors import DataError
from robodata.options import MAX_FPS, MIN_FPS

MAX_FRAMES = 10_000_000  # of one episode
MAX_EPISODES = 1_000_000  # of one file
MAX_COLUMN_BYTES = 2 << 30  # of one array of one episode, which is loaded whole
MAX_EPISODE_BYTES = 8 << 30  # of all its columns


@dataclass(frozen=True)
class Still:
    """The first image of an array that holds one JPEG or PNG file a row."""

    width: int
    height: int
    is_16_bit: bool = False


@dataclass(frozen=True)
class Array:
    shape: tuple[int, ...]
    dtype: np.dtype
    still: Still | None = None

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 0

    @property
    def width(self) -> int:
        """The number of values in a row."""
        return math.prod(self.shape[1:])

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize

    @property
    def is_single(self) -> bool:
        return math.prod(self.shape) == 1

    @property
    def is_number(self) -> bool:
        return self.dtype.kind in "biuf" and self.dtype.itemsize <= 8 and not self.still

    @property
    def holds_strings(self) -> bool:
        # HDF5's strings of variable length are objects, and are marked in the type's metadata.
        metadata: Mapping[str, Any] = self.dtype.metadata or {}
        is_variable = any(metadata.get("vlen") is kind for kind in (str, bytes))
        return (self.dtype.kind in "SU" or is_variable) and not self.still

    @property
    def is_text(self) -> bool:
        return self.holds_strings and self.width == 1

    @property
    def is_column(self) -> bool:
        """Whether it can be a per-frame feature."""
        return bool(self.shape) and self.width > 0 and (self.is_number or self.is_text)

    def with_rows(self, rows: int) -> Array:
        return Array((rows, *self.shape[1:]), self.dtype, self.still)

    def __str__(self) -> str:
        if self.still:
            return f"{self.rows} image files of {self.still.width}x{self.still.height}"
        return f"{self.shape} {'text' if self.is_text else self.dtype.name}"


Arrays = Mapping[str, Array]
# Returns the rows from `start` to `stop` of the array under a key. An array without axes has one row.
Read = Callable[[str, int, int], np.ndarray]


@dataclass(frozen=True)
class Part:
    """Where one episode lies among the arrays of a file. By default it is all of them."""

    name: str = ""
    start: int = 0
    starts: Mapping[str, int] = field(default_factory=dict)  # of the arrays that do not begin at `start`
    keys: Mapping[str, str] = field(default_factory=dict)  # the stored key, where the episode uses another

    def locate(self, key: str) -> tuple[str, int]:
        """Return the stored key and the first row of one of the episode's arrays."""
        return self.keys.get(key, key), self.starts.get(key, self.start)

    def reader(self, read: Read) -> Read:
        """Turn a reader of the file into one that takes the episode's own keys and row numbers."""

        def read_part(key: str, start: int, stop: int) -> np.ndarray:
            stored, first = self.locate(key)
            return read(stored, first + start, first + stop)

        return read_part


WHOLE = Part()


def require_rows(key: str, shape: tuple[int, ...]) -> None:
    """Refuse a scalar where the format has a row for each frame."""
    if not shape:
        raise DataError.at("", f"{key} holds a single value, not a row for each frame")


def size_errors(columns: Arrays, length: int) -> list[str]:
    """Return the limits that an episode with these columns is over."""
    sizes = {key: length * array.row_bytes for key, array in columns.items()}
    errors = [
        f"{key} holds {columns[key]}, over the limit of {MAX_COLUMN_BYTES >> 30} GiB for a column"
        for key, size in sizes.items()
        if size > MAX_COLUMN_BYTES
    ]
    if not errors and sum(sizes.values()) > MAX_EPISODE_BYTES:
        errors.append(f"its columns are over the limit of {MAX_EPISODE_BYTES >> 30} GiB for an episode")
    if length > MAX_FRAMES:
        errors.append(f"has {length:,} frames, over the limit of {MAX_FRAMES:,} for an episode")
    return errors


def number_of(value: Any) -> float | None:
    """Return a stored number, or text that spells one, as a float."""
    try:
        return float(np.asarray(value).item())
    except (TypeError, ValueError, OverflowError):
        return None


def rate_of(value: Any) -> Fraction | None:
    """Return a stored number or text as a frame rate, if it can be one."""
    number = number_of(value)
    if number is None or not MIN_FPS <= number <= MAX_FPS:
        return None
    return as_rate(round(number, 5))  # float32 holds 29.97 as 29.9699993


def rate_error(value: Any) -> str | None:
    """Return the error if a stored frame rate is a number outside the limits."""
    number = number_of(value)
    if number is None or rate_of(number):
        return None
    return f"its fps is {number:g}, outside the limits of {MIN_FPS} to {MAX_FPS:,}"
