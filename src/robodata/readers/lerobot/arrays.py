"""Reads an image column whose cells are arrays of numbers rather than image files."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from robodata.errors import Within
from robodata.formats.lerobot import from_arrow
from robodata.readers.layout.images import Range
from robodata.readers.lerobot.rows import TableFile, column_cursor
from robodata.video.frames import ArrayFrames, OneByOne

_ROUNDING = 0.5  # how far, in levels of 255, a float may lie outside the range


@dataclass(frozen=True)
class ArrayImages:
    """How the images of one column are stored."""

    shape: tuple[int, ...]
    channels_first: bool
    depth: bool
    scale: Range  # the values of black and white, if they are floats

    def frames(self, table: TableFile, key: str, start: int, length: int, where: Within) -> ArrayFrames:
        opener = functools.partial(self._open, table, key, start)
        return ArrayFrames(opener, length, where, self.depth, self.channels_first)

    @contextmanager
    def _open(self, table: TableFile, key: str, start: int) -> Iterator[OneByOne]:
        with column_cursor(table, key) as cursor:
            yield OneByOne(lambda row: self._levels(from_arrow(cursor.row(start + row), self.shape)[0]))

    def _levels(self, image: np.ndarray) -> np.ndarray:
        if self.depth or image.dtype.kind != "f":
            return image
        low, high = self.scale
        levels = (image.astype(np.float32) - low) * (255 / (high - low))
        if not ((levels > -_ROUNDING) & (levels < 255 + _ROUNDING)).all():
            raise ValueError(f"its values are not all from {low:g} to {high:g}")
        return np.rint(levels).astype(np.uint8)
