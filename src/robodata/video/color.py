"""Converts pictures between pixel formats and sizes, with the same colours on every supported PyAV."""

from __future__ import annotations

from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

# FFmpeg's numbers for colour matrices and ranges.
BT601, LIMITED, _FULL = 6, 1, 2
# All others are read as BT.601. PyAV 15 has no name for BT.2020, but takes the scaler's number.
_MATRICES: dict[int, Any] = {1: "ITU709", 4: "FCC", 7: "SMPTE240M", 9: 9, 10: 9}
_DEPTH_FORMATS = ("gray12le", "gray16le", "gray16be", "grayf32le")
# Newer PyAV starts a thread pool for each conversion unless told not to.
_ONE_THREAD: dict[str, Any] = {"threads": 1} if "threads" in (VideoReformatter.reformat.__doc__ or "") else {}


def is_depth(picture: av.VideoFrame) -> bool:
    return picture.format.name in _DEPTH_FORMATS


def is_bt601(colorspace: int) -> bool:
    return colorspace not in _MATRICES


def from_array(array: np.ndarray) -> av.VideoFrame:
    """Wrap (H, W, 3) uint8 as RGB, (H, W) uint8 as grey, and (H, W) uint16 or float32 as depth."""
    array = np.ascontiguousarray(array)
    if array.ndim == 3:
        return av.VideoFrame.from_numpy_buffer(array, format="rgb24")
    name = {"uint8": "gray", "uint16": "gray16le", "float32": "grayf32le"}[array.dtype.name]
    return av.VideoFrame.from_ndarray(array, format=name)


def _is_even_and_unscaled(picture: av.VideoFrame, size: tuple[int, int] | None) -> bool:
    return size in (None, (picture.width, picture.height)) and not (picture.width % 2 or picture.height % 2)


class Converter:
    """Converts a stream of pictures. It keeps FFmpeg's scalers between calls, so use one for each stream."""

    def __init__(self) -> None:
        self._to_rgb = VideoReformatter()
        self._to_planes = VideoReformatter()
        self._to_yuv = VideoReformatter()

    def rgb(self, picture: av.VideoFrame, size: tuple[int, int] | None = None) -> av.VideoFrame:
        return self._reformat(self._to_rgb, picture, "rgb24", size, _FULL)

    def rgbx(self, picture: av.VideoFrame, size: tuple[int, int] | None = None) -> av.VideoFrame:
        """The picture with four bytes a pixel, as Pillow holds it. Pillow can then use it without a copy."""
        return self._reformat(self._to_rgb, picture, "rgb0", size, _FULL)

    def yuv(
        self, picture: av.VideoFrame, pix_fmt: str = "yuv420p", size: tuple[int, int] | None = None
    ) -> av.VideoFrame:
        """The picture in limited-range BT.601, the one form on which lerobot's two decoders agree."""
        name = picture.format.name
        # FFmpeg's shortcut from bgr24 to yuv420p rounds down, which darkens the picture. The fastest way around it is
        # through nv12, which holds the same samples in another order.
        if name == "bgr24" and pix_fmt == "yuv420p" and _is_even_and_unscaled(picture, size):
            picture = self._reformat(self._to_planes, picture, "nv12", None, LIMITED)
        # PyAV 15 changes the range of a YUV picture only if its format says that it is full.
        elif name == "bgr24" or (name.startswith("yuv") and "j" not in name and picture.color_range == _FULL):
            picture = self.rgb(picture)
        # Halving the colour of an RGB row of odd width takes in a pixel from beyond its end.
        if picture.width % 2 and picture.format.is_rgb:
            picture = self._reformat(self._to_planes, picture, "yuv444p", None, LIMITED)
        return self._reformat(self._to_yuv, picture, pix_fmt, size, _FULL if "j" in pix_fmt else LIMITED)

    def array(self, picture: av.VideoFrame, size: tuple[int, int] | None = None) -> np.ndarray:
        """Colour as (H, W, 3) uint8 RGB. Depth as (H, W) in its stored numbers, scaled without mixing values."""
        if not is_depth(picture):
            return self.rgb(picture, size).to_ndarray()
        values = picture.to_ndarray()
        if size is None or size == (picture.width, picture.height):
            return values
        rows = ((np.arange(size[1]) + 0.5) * picture.height / size[1]).astype(int)
        columns = ((np.arange(size[0]) + 0.5) * picture.width / size[0]).astype(int)
        return values[rows[:, None], columns]

    @staticmethod
    def _reformat(
        scaler: VideoReformatter, picture: av.VideoFrame, pix_fmt: str, size: tuple[int, int] | None, to_range: int
    ) -> av.VideoFrame:
        name = picture.format.name
        width, height = size or (picture.width, picture.height)
        is_yuv = name.startswith(("yuv", "nv"))
        from_range = LIMITED if is_yuv and "j" not in name and picture.color_range != _FULL else _FULL
        matrix = _MATRICES.get(picture.colorspace, "ITU601") if is_yuv else "ITU601"
        if (name, picture.width, picture.height, matrix, from_range) == (pix_fmt, width, height, "ITU601", to_range):
            return picture
        result = scaler.reformat(
            picture,
            width,
            height,
            pix_fmt,
            src_colorspace=matrix,
            dst_colorspace="ITU601",
            src_color_range="JPEG" if from_range == _FULL else "MPEG",
            # RGB is always full, but PyAV 15 overlooks the source's range when the two are named alike.
            dst_color_range="UNSPECIFIED" if "rgb" in pix_fmt else "JPEG" if to_range == _FULL else "MPEG",
            interpolation="AREA" if width * height <= picture.width * picture.height else "BICUBIC",
            **_ONE_THREAD,
        )
        result.colorspace, result.color_range = BT601, to_range
        return result
