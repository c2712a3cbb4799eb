"""Frame sources that crop, scale, pad or turn another source's images. Video stays in YUV wherever its sizes allow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from robodata.episode import FrameSource
from robodata.errors import DataError, Within

if TYPE_CHECKING:
    from av import VideoFrame
    from av.video.plane import VideoPlane

    from robodata.video.color import Converter

Indices = Sequence[int] | np.ndarray
Size = tuple[int, int]  # width and height
# Takes one plane of an image, the pixels across one of its samples, and its level of black.
PlaneEdit = Callable[[np.ndarray, int, int], np.ndarray]

_FULL_RANGE = 2  # FFmpeg's number


def _edited(image: VideoFrame, edit: PlaneEdit, lengths: Sequence[int], converter: Converter) -> VideoFrame:
    """Apply an edit to each plane. Colour at half the resolution needs all `lengths` even; else it is done in RGB."""
    import av

    from robodata.video.color import from_array, is_depth

    name = image.format.name
    if is_depth(image):
        return av.VideoFrame.from_ndarray(np.ascontiguousarray(edit(image.to_ndarray(), 1, 0)), name)
    if name not in ("yuv420p", "yuvj420p") or any(length % 2 for length in (image.width, image.height, *lengths)):
        return from_array(edit(converter.array(image), 1, 0))
    black = 0 if "j" in name or image.color_range == _FULL_RANGE else 16
    planes = [edit(_samples(plane), *how) for plane, how in zip(image.planes, ((1, black), (2, 128), (2, 128)))]
    result = av.VideoFrame(planes[0].shape[1], planes[0].shape[0], name)
    result.colorspace, result.color_range = image.colorspace, image.color_range
    for plane, samples in zip(result.planes, planes):
        _samples(plane)[:] = samples
    return result


def _samples(plane: VideoPlane) -> np.ndarray:
    rows = np.frombuffer(plane, np.uint8).reshape(plane.height, plane.line_size)  # type: ignore[call-overload]
    return rows[:, : plane.width]


def _scaled(image: VideoFrame, size: Size, converter: Converter) -> VideoFrame:
    import av

    from robodata.video.color import is_depth

    if is_depth(image):
        return av.VideoFrame.from_ndarray(np.ascontiguousarray(converter.array(image, size)), image.format.name)
    stays_yuv = image.format.name.startswith("yuv") and not (size[0] % 2 or size[1] % 2)
    return converter.yuv(image, size=size) if stays_yuv else converter.rgb(image, size)


@dataclass(frozen=True)
class _EachImage:
    source: FrameSource

    def __len__(self) -> int:
        return len(self.source)

    def read(self, indices: Indices) -> Iterator[VideoFrame]:
        from robodata.video.color import Converter

        converter = Converter()
        return (self._change(image, converter) for image in self.source.read(indices))

    def _change(self, image: VideoFrame, converter: Converter) -> VideoFrame:
        raise NotImplementedError


@dataclass(frozen=True)
class Turned(_EachImage):
    """Another source transposed, then flipped top to bottom, then mirrored left to right; each only if it is set."""

    mirror: bool = False
    flip: bool = True
    transpose: bool = False

    def _change(self, image: VideoFrame, converter: Converter) -> VideoFrame:
        def turn(plane: np.ndarray, step: int, black: int) -> np.ndarray:
            plane = plane.swapaxes(0, 1) if self.transpose else plane
            return plane[:: -1 if self.flip else 1, :: -1 if self.mirror else 1]

        return _edited(image, turn, (), converter)


@dataclass(frozen=True)
class Cropped(_EachImage):
    box: tuple[int, int, int, int]  # left, top, width and height
    whole: Size  # that each image must have
    where: str | Within

    def _change(self, image: VideoFrame, converter: Converter) -> VideoFrame:
        if (image.width, image.height) != self.whole:
            sizes = "{}x{}, but the crop is for {}x{}".format(image.width, image.height, *self.whole)
            raise DataError.at(self.where, f"an image is {sizes}")

        def crop(plane: np.ndarray, step: int, black: int) -> np.ndarray:
            left, top, width, height = (length // step for length in self.box)
            return plane[top : top + height, left : left + width]

        return _edited(image, crop, self.box, converter)


@dataclass(frozen=True)
class Resized(_EachImage):
    size: Size

    def _change(self, image: VideoFrame, converter: Converter) -> VideoFrame:
        return _scaled(image, self.size, converter)


@dataclass(frozen=True)
class Letterboxed(_EachImage):
    """Scaled to fit into `size` with its proportions kept, and centred on black. Both round down, as in openpi."""

    size: Size

    def _change(self, image: VideoFrame, converter: Converter) -> VideoFrame:
        width, height = self.size
        inner = (
            max(1, min(width, image.width * height // image.height)),
            max(1, min(height, image.height * width // image.width)),
        )
        left, top = (width - inner[0]) // 2, (height - inner[1]) // 2

        def pad(plane: np.ndarray, step: int, black: int) -> np.ndarray:
            padded = np.full((height // step, width // step, *plane.shape[2:]), black, plane.dtype)
            padded[top // step :, left // step :][: plane.shape[0], : plane.shape[1]] = plane
            return padded

        return _edited(_scaled(image, inner, converter), pad, (width, height, left, top), converter)
