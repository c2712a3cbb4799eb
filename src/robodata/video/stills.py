"""Decodes and encodes single pictures: JPEG, PNG, and TIFF for floating-point depth."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager

import av
import numpy as np
from PIL import Image

from robodata.video.color import from_array

MAX_PIXELS = 8192 * 8192
_HEADER_BYTES = 1 << 12
_EXIF_ORIENTATION = 0x0112
_JPEG_START, _JPEG_SCAN, _JPEG_END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"


class StillDecoder:
    """Decodes a stream of picture files. A JPEG stays in YUV, so that it reaches an encoder without a detour."""

    def __init__(self) -> None:
        self._jpeg = av.CodecContext.create("mjpeg", "r")
        self._jpeg.thread_count = 1
        self._jpeg.options = {"err_detect": "explode", "max_pixels": str(MAX_PIXELS)}

    def __call__(self, data: bytes) -> av.VideoFrame:
        """Raises `ValueError`, with the cause, for a file that is not a whole picture."""
        if not data.startswith(_JPEG_START):
            return from_array(_decode_with_pillow(data))
        end = data.rfind(_JPEG_END)
        if end < 0 or data.find(_JPEG_SCAN, end) > 0:  # the last scan has no end mark
            raise ValueError("the JPEG is truncated")
        packet = av.Packet(end + 2)
        packet.update(data[: end + 2])
        try:
            pictures = self._jpeg.decode(packet)
        except av.FFmpegError as error:
            raise ValueError(f"the JPEG is broken ({error.strerror})") from None
        if not pictures:
            raise ValueError("the JPEG holds no image")
        return pictures[0]


def _open(data: bytes) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF"))
    except (OSError, Image.DecompressionBombError):
        raise ValueError("it is not an image file of a known kind") from None
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"an image of {image.width}x{image.height} is over the limit of {MAX_PIXELS:,} pixels")
    return image


@contextmanager
def _decoding(image: Image.Image) -> Iterator[None]:
    try:
        yield
    except (OSError, SyntaxError) as error:
        raise ValueError(f"the {image.format} is broken ({error})") from None


def _decode_with_pillow(data: bytes) -> np.ndarray:
    image = _open(data)
    with _decoding(image):
        if image.mode.startswith("I"):
            return np.asarray(image).astype(np.uint16)
        return np.asarray(image if image.mode in ("F", "RGB") else image.convert("RGB"))


def decode_rgba(data: bytes) -> np.ndarray:
    """The (H, W, 4) bytes of a picture with an alpha channel, exactly as stored."""
    image = _open(data)
    if image.mode != "RGBA":
        raise ValueError(f"the {image.format} has {image.mode} pixels, not RGBA")
    with _decoding(image):
        return np.asarray(image)


def still_size(data: bytes) -> tuple[int, int]:
    """(width, height), from the header alone."""
    return _open(data).size


def has_orientation_tag(data: bytes) -> bool:
    """Whether an image file's EXIF data asks for it to be turned or mirrored. Decoding here ignores that."""
    if b"Exif" not in data[:_HEADER_BYTES] and b"eXIf" not in data[:_HEADER_BYTES]:
        return False
    try:
        return _open(data).getexif().get(_EXIF_ORIENTATION) in range(2, 9)
    except (ValueError, OSError, SyntaxError):  # decoding reports a broken file
        return False


def encode_still(array: np.ndarray) -> bytes:
    """A lossless file of an array from `Converter.array`."""
    buffer = io.BytesIO()
    if array.dtype == np.float32:
        Image.fromarray(array).save(buffer, "TIFF", compression="tiff_adobe_deflate")
    else:
        Image.fromarray(array).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
