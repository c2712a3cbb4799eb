"""What an MP4 says about showing its frames: rotation, mirroring, the shape of a pixel, and HDR.

robodata always works on the pixels as they are stored. Only LeRobot video can keep these tags.
"""

from __future__ import annotations

import math
import struct
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from robodata.errors import WarningText

if TYPE_CHECKING:
    from robodata.video.mp4 import Track

IDENTITY = struct.pack(">9i", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
_COLUMN_UNITS = np.array([1 << 16, 1 << 16, 1 << 30])  # the fixed-point 1 of each column of a display matrix
_HDR_TRANSFERS = {16: "HDR (PQ)", 18: "HDR (HLG)"}
_WIDE_PRIMARIES = {9: "BT.2020", 11: "DCI-P3", 12: "Display P3"}


def combined_matrix(of_track: bytes, of_movie: bytes) -> bytes:
    """The one display matrix that does what a track's and its movie's do together."""
    if of_movie == IDENTITY or not any(of_movie):
        return of_track
    first, second = (np.frombuffer(matrix, ">i4").reshape(3, 3) / _COLUMN_UNITS for matrix in (of_track, of_movie))
    return np.clip((first @ second * _COLUMN_UNITS).round(), -(2**31), 2**31 - 1).astype(">i4").tobytes()


def orientation(track: Track) -> str:
    """How a player turns the frames, in words. Empty if it shows them as stored."""
    a, b, _, c, d = struct.unpack_from(">5i", track.matrix)
    mirrored = a * d < b * c
    if mirrored:
        a, b = -a, -b
    degrees = round(math.degrees(math.atan2(b, a))) % 360
    if mirrored and degrees == 180:
        return "flipped top to bottom"
    steps = ["mirrored"] if mirrored else []
    if degrees:
        steps.append("rotated by 180 degrees" if degrees == 180 else f"rotated by {degrees} degrees clockwise")
    return " and ".join(steps)


def pixel_aspect(track: Track) -> Fraction:
    """The width of a pixel over its height."""
    box = track.config.get(b"pasp", b"")
    width, height = int.from_bytes(box[:4], "big"), int.from_bytes(box[4:8], "big")
    return Fraction(width, height) if width and height else Fraction(1)


def display_notices(key: str, track: Track) -> list[str]:
    """What a reader should say of a camera whose video is not shown as it is stored."""
    notices: list[str] = []
    if turned := orientation(track):
        notices.append(
            WarningText(
                f"{key} is tagged to be shown {turned}. Its pixels are read as stored: LeRobot video keeps the tag, "
                "unless --orient turns them, and images and exports lose it. lerobot's pyav decoder ignores the tag, "
                "while its torchcodec decoder rotates by it"
            )
        )
    if (aspect := pixel_aspect(track)) != 1:
        notices.append(
            f"{key} is tagged with a pixel aspect ratio of {aspect.numerator}:{aspect.denominator}. Its pixels are "
            "read as stored, as lerobot reads them: only LeRobot video of the same size keeps the tag"
        )
    if colours := _wide_colours(track):
        notices.append(
            WarningText(
                f"{key} is {colours} video. Unless it is copied, it becomes 8-bit with no tone mapping, as in "
                "lerobot's decoders, and loses that tag"
            )
        )
    return notices


def _wide_colours(track: Track) -> str:
    """What the `colr` box states, where ordinary video cannot stand for it."""
    box = track.config.get(b"colr", b"")
    if box[:4] not in (b"nclx", b"nclc") or len(box) < 8:
        return ""
    primaries, transfer = struct.unpack_from(">HH", box, 4)
    return _HDR_TRANSFERS.get(transfer) or _WIDE_PRIMARIES.get(primaries, "")


def with_display_tags(encoded: Track, source: Track, rotation: bool) -> Track:
    """The track of a re-encoded video with its source's tags, for `splice` to write."""
    entry = encoded.entry
    if encoded.size == source.size and pixel_aspect(source) != 1 and b"pasp" not in encoded.config:
        entry += struct.pack(">I4s8s", 16, b"pasp", source.config[b"pasp"])
    return replace(encoded, entry=entry, matrix=source.matrix if rotation and orientation(source) else encoded.matrix)
