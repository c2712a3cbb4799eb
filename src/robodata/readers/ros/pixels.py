"""Decodes the pixel formats that are ROS's own: raw images and compressedDepth. Errors are `ValueError`s."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from robodata.readers.ros.fields import get

DEPTH_HEADER = 12

# The number type and channels of each encoding.
RAW: dict[str, tuple[str, int]] = {
    **dict.fromkeys(("rgb8", "bgr8", "8uc3"), ("u1", 3)),
    **dict.fromkeys(("rgba8", "bgra8", "8uc4"), ("u1", 4)),
    **dict.fromkeys(("rgb16", "bgr16"), ("u2", 3)),
    **dict.fromkeys(("mono8", "8uc1", "bayer_rggb8", "bayer_bggr8", "bayer_gbrg8", "bayer_grbg8"), ("u1", 1)),
    **dict.fromkeys(("yuv422", "uyvy", "yuv422_yuy2", "yuyv"), ("u1", 2)),
    **dict.fromkeys(("mono16", "16uc1"), ("u2", 1)),
    "32fc1": ("f4", 1),
}


def raw_array(message: Any, data: bytes, encoding: str) -> np.ndarray:
    """Return a raw image as (height, width, channels), without the padding of its rows."""
    code, channels = RAW[encoding]
    dtype = np.dtype((">" if get(message, "is_bigendian") else "<") + code)
    width, height = get(message, "width"), get(message, "height")
    row_bytes = width * channels * dtype.itemsize
    step = get(message, "step") or row_bytes
    if step < row_bytes or len(data) != height * step:
        raise ValueError(f"{len(data):,} bytes in rows of {step:,} are not {width}x{height} pixels of {encoding}")
    rows = np.frombuffer(data, np.uint8).reshape(height, step)[:, :row_bytes]
    return np.ascontiguousarray(rows).view(dtype).astype(code, copy=False).reshape(height, width, channels)


def to_rgb(pixels: np.ndarray, encoding: str) -> np.ndarray:
    """Convert a Bayer mosaic, or YUV with two bytes a pixel."""
    import av

    from robodata.video.color import Converter

    if encoding.startswith("bayer"):
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels[..., 0]), encoding)
    else:
        luma_first = pixels[..., ::-1] if encoding in ("yuv422", "uyvy") else pixels
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(luma_first), "yuyv422")
    return Converter().array(frame)


def metres_from_inverse(values: np.ndarray, header: bytes) -> np.ndarray:
    """compressedDepth stores 32FC1 as quantised inverse depth, with 0 for no reading."""
    _, scale, offset = struct.unpack_from("<iff", header)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(values == 0, 0, scale / (values.astype(np.float32) - offset)).astype(np.float32)


def rvl_size(data: bytes) -> tuple[int, int]:
    if len(data) < 8:
        raise ValueError("the RVL image is truncated")
    return struct.unpack_from("<II", data)


def decode_rvl(data: bytes) -> np.ndarray:
    """Runs of zeros and of differences, as numbers of three bits a nibble; the fourth bit says that more follow."""
    width, height = rvl_size(data)
    words = np.frombuffer(data, "<u4", (len(data) - 8) // 4, 8)
    nibbles = (words[:, None] >> np.arange(28, -1, -4, dtype=np.uint32) & 15).ravel().astype(np.int64)
    starts = np.flatnonzero(np.append(True, nibbles[:-1] < 8))[: len(nibbles)]
    shifts = 3 * (np.arange(len(nibbles)) - np.repeat(starts, np.diff(np.append(starts, len(nibbles)))))
    numbers = np.add.reduceat((nibbles & 7) << np.minimum(shifts, 40), starts)
    differences, is_set = np.zeros(width * height, np.int64), np.zeros(width * height, bool)
    pixel = at = 0
    while pixel < width * height:
        if at + 2 > len(numbers):
            raise ValueError("the RVL image is truncated")
        zeros, count = numbers[at : at + 2].tolist()
        run, pixel = numbers[at + 2 : at + 2 + count], pixel + zeros
        if len(run) < count or pixel + count > width * height:
            raise ValueError("the RVL image is broken")
        differences[pixel : pixel + count], is_set[pixel : pixel + count] = (run >> 1) ^ -(run & 1), True
        pixel, at = pixel + count, at + 2 + count
    return (np.cumsum(differences) * is_set).astype(np.uint16).reshape(height, width)
