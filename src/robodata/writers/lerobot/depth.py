"""Turns depth into plain values of one unit, for an image column."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from robodata.episode import Camera, Episode, FrameSource, Source
from robodata.errors import DataError
from robodata.formats.lerobot import UNITS_A_METRE, depth_of_codes
from robodata.video.encode import DEPTH_PIX_FMT

if TYPE_CHECKING:
    from av import VideoFrame


def as_plain_depth(source: Source, key: str, unit: str) -> Source:
    """The source with a depth camera's pictures as depths in `unit`. Those that already are stay untouched."""
    camera = source.schema.cameras[key]
    if camera.stored != "video" and camera.depth_unit == unit:
        return source
    return source.then(_ToDepth(key, camera, unit))


def codes_of(picture: VideoFrame, key: str, where: str) -> np.ndarray:
    """The 12-bit codes in a picture of a depth video."""
    if picture.format.name != DEPTH_PIX_FMT:
        cause = f"{key} is marked as depth, but its video is {picture.format.name} and not {DEPTH_PIX_FMT}"
        raise DataError.at(where, cause, f"pass --drop {key}")
    return picture.to_ndarray()


@dataclass(frozen=True)
class _ToDepth:
    key: str
    camera: Camera
    unit: str

    def __call__(self, episode: Episode) -> Episode:
        frames = _Depths(episode.cameras[self.key], self, episode.where)
        return replace(episode, cameras={**episode.cameras, self.key: frames})


@dataclass(frozen=True)
class _Depths:
    source: FrameSource
    step: _ToDepth
    where: str

    def __len__(self) -> int:
        return len(self.source)

    def read(self, indices: Sequence[int] | np.ndarray) -> Iterator[VideoFrame]:
        from robodata.video.color import from_array

        camera, unit = self.step.camera, self.step.unit
        assert camera.depth_unit
        if camera.stored == "video":
            depths = depth_of_codes(camera, unit)
            return (from_array(depths[codes_of(p, self.step.key, self.where)]) for p in self.source.read(indices))
        factor = UNITS_A_METRE[unit] / UNITS_A_METRE[camera.depth_unit]
        return (from_array((p.to_ndarray() * factor).astype(np.float32)) for p in self.source.read(indices))
