"""Transforms of an episode's images."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from robodata.episode import Episode, Schema
from robodata.video.frames import Swapped, Turned


@dataclass(frozen=True)
class SwapRedAndBlue:
    """Turns the BGR images of these cameras into RGB."""

    cameras: tuple[str, ...]

    def schema(self, schema: Schema) -> Schema:
        return schema

    def __call__(self, episode: Episode) -> Episode:
        cameras = {key: Swapped(frames) if key in self.cameras else frames for key, frames in episode.cameras.items()}
        return replace(episode, cameras=cameras)

    def record(self) -> dict[str, Any]:
        return {"kind": "swap_red_and_blue", "cameras": list(self.cameras)}


@dataclass(frozen=True)
class TurnUpright:
    """Flips every camera top to bottom, or with `rotate` turns it by 180 degrees."""

    rotate: bool

    def schema(self, schema: Schema) -> Schema:
        return schema

    def __call__(self, episode: Episode) -> Episode:
        cameras = {key: Turned(frames, mirror=self.rotate) for key, frames in episode.cameras.items()}
        return replace(episode, cameras=cameras)

    def record(self) -> dict[str, Any]:
        return {"kind": "turn_upright", "rotate": self.rotate}
