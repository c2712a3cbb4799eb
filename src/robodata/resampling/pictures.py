"""A camera's pictures at the positions of a keep-plan."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from robodata.episode import FrameSource
from robodata.resampling.values import nearest
from robodata.video.frames import Indices, pick

if TYPE_CHECKING:
    from av import VideoFrame
    from av.video.plane import VideoPlane

SNAP = 0.02  # a position this little past a frame shows that frame alone
_BYTE_FORMATS = {"rgb24", "bgr24", "gray", *(f"yuv{j}{n}p" for j in ("", "j") for n in (420, 422, 444))}


def pictures_at(source: FrameSource, positions: np.ndarray, blend: bool) -> FrameSource:
    if blend and (positions % 1 >= SNAP).any():
        return Blended(source, positions)
    return pick(source, nearest(positions))


@dataclass(frozen=True)
class Blended:
    """Pictures at fractional positions of another source. Each source picture is read once."""

    source: FrameSource
    positions: np.ndarray

    def __len__(self) -> int:
        return len(self.positions)

    def read(self, indices: Indices) -> Iterator[VideoFrame]:
        positions = self.positions[np.asarray(indices, np.int64)]
        before, weights = positions.astype(np.int64), positions % 1
        after = before + (weights >= SNAP)
        needed = np.union1d(before, after)
        pictures = zip(needed.tolist(), self.source.read(needed))
        held: dict[int, VideoFrame] = {}
        for first, second, weight in zip(before.tolist(), after.tolist(), weights.tolist()):
            held = {frame: picture for frame, picture in held.items() if frame >= first}
            while second not in held:
                if (item := next(pictures, None)) is None:
                    return
                held[item[0]] = item[1]
            yield held[first] if first == second else blend(held[first], held[second], weight)


def blend(a: VideoFrame, b: VideoFrame, weight: float) -> VideoFrame:
    """(1 - weight) a + weight b, plane by plane, so that a video's pictures stay in YUV."""
    import av

    from robodata.video.color import Converter

    forms = {(p.format.name, p.width, p.height, p.colorspace, p.color_range) for p in (a, b)}
    if len(forms) > 1 or a.format.name not in _BYTE_FORMATS:
        a, b = (Converter().rgb(picture, (a.width, a.height)) for picture in (a, b))
    result = av.VideoFrame(a.width, a.height, a.format.name)
    result.colorspace, result.color_range = a.colorspace, a.color_range
    share, depth = round(256 * weight), 3 if a.format.is_rgb else 1
    for out, first, second in zip(result.planes, a.planes, b.planes):
        mixed = np.multiply(_bytes(first, depth), 256 - share, dtype=np.uint16)
        mixed += np.multiply(_bytes(second, depth), share, dtype=np.uint16)
        mixed += 128
        _bytes(out, depth)[:] = mixed >> 8
    return result


def _bytes(plane: VideoPlane, depth: int) -> np.ndarray:
    rows = np.frombuffer(plane, np.uint8).reshape(plane.height, plane.line_size)  # type: ignore[call-overload]
    return rows[:, : plane.width * depth]
