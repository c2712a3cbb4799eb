"""Brings a picture to the size that is encoded."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from av import VideoFrame

    from robodata.video.color import Converter

SIDE = 256
LONGEST_SIDE = 1024
_ONE = 2048  # the fixed-point unit of OpenCV's weights


@dataclass(frozen=True)
class Framing:
    """Sizes are (width, height)."""

    size: tuple[int, int] | None  # to which every picture is scaled first
    crop: bool

    def first_size(self, width: int, height: int) -> tuple[int, int]:
        longest = max(width, height, LONGEST_SIDE)
        return self.size or (max(1, LONGEST_SIDE * width // longest), max(1, LONGEST_SIDE * height // longest))

    def final_size(self, width: int, height: int) -> tuple[int, int]:
        return (SIDE, SIDE) if self.crop else self.first_size(width, height)

    def pixels(self, picture: VideoFrame, converter: Converter) -> np.ndarray:
        array = converter.array(picture, self.first_size(picture.width, picture.height))
        return centre_square(array) if self.crop else array


def centre_square(picture: np.ndarray) -> np.ndarray:
    """Scale the shorter side to 256 and crop the centre.

    HMA's models were trained on OpenCV's bilinear scaling, which does not smooth as FFmpeg's and Pillow's do. This is
    its integer arithmetic, done for the pixels inside the crop only.
    """
    height, width = picture.shape[:2]
    shorter = min(height, width)
    if shorter == SIDE:
        top, left = (height - SIDE) // 2, (width - SIDE) // 2
        return picture[top : top + SIDE, left : left + SIDE]
    rows, down = _taps(height, SIDE * height // shorter, False)
    columns, across = _taps(width, SIDE * width // shorter, True)
    # Rows of interleaved channels, which NumPy gathers several times faster than pixels.
    lines, weights = picture.reshape(height, -1), np.repeat(across, 3, axis=1)
    left_of, right_of = (3 * columns[..., None] + np.arange(3)).reshape(2, -1)
    total = np.full((SIDE, 3 * SIDE), 2, np.int32)
    for chosen, weight in zip(rows, down):
        part = lines[chosen]
        mixed = part.take(left_of, axis=1) * weights[0] + part.take(right_of, axis=1) * weights[1]
        total += (mixed >> 4) * weight[:, None] >> 16
    return (total >> 2).astype(np.uint8).reshape(SIDE, SIDE, 3)


@functools.lru_cache(maxsize=16)
def _taps(length: int, scaled: int, horizontal: bool) -> tuple[np.ndarray, np.ndarray]:
    """For the central pixels of a scaled axis: their two source pixels and the weights of those, each (2, 256)."""
    centres = ((np.arange(SIDE) + (scaled - SIDE) // 2 + 0.5) * (1 / (scaled / length)) - 0.5).astype(np.float32)
    if horizontal:  # OpenCV holds the position at a side's edge, but only the row at the top and bottom
        centres = centres.clip(0, length - 1)
    before = np.floor(centres)
    share = centres - before
    pixels = (before.astype(np.intp) + np.arange(2)[:, None]).clip(0, length - 1)
    return pixels, np.rint(np.stack([1 - share, share]) * _ONE).astype(np.int32)
