"""What is decided about a LeRobot output before any of it is written."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from robodata.episode import Feature, Schema
from robodata.formats.lerobot import INDEX_FEATURES, MAX_VIDEO_SECONDS
from robodata.video.encode import Encoding

MB = 1 << 20


@dataclass(frozen=True)
class Settings:
    schema: Schema  # each camera is stored as "image" or "video"
    fps: Fraction
    encodings: Mapping[str, Encoding]  # of the video cameras
    may_copy: bool  # no encoder setting was given, so packets that fit are kept
    may_scale: bool  # --size was given
    video_file_mb: float
    data_file_mb: float
    v21: bool  # one file an episode, which must start with the episode's first frame and end with its last
    pools_matrices: bool = True  # false when adding to a v3 dataset that has statistics of each element

    @property
    def image_keys(self) -> list[str]:
        return [key for key in self.schema.cameras if key not in self.encodings]

    @property
    def features_with_stats(self) -> dict[str, Feature]:
        features = {**self.schema.features, **INDEX_FEATURES}
        return {key: feature for key, feature in features.items() if feature.numeric or feature.dtype == "task"}

    def stats_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """In v3, lerobot pools a matrix over all axes but the last, and cannot extend statistics of another shape."""
        return shape if self.v21 or not self.pools_matrices else shape[-1:]

    @property
    def max_video_frames(self) -> int:
        return max(1, int(MAX_VIDEO_SECONDS * self.fps))
