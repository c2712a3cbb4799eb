"""The ranges of frames in which a camera is encoded. Each gets an encoder of its own, so any worker can do it.

They depend on the episode's length and the encoding alone, so the video is the same whichever worker did which.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from robodata.errors import RobodataError
from robodata.video.encode import Encoding, encode
from robodata.video.mp4 import Track, read_track
from robodata.video.splice import Span, splice
from robodata.writers.files import created

if TYPE_CHECKING:
    from av import VideoFrame

_RANGE_SECONDS = 0.25  # starting an encoder takes a few milliseconds
_LEAST_FRAMES = 24


def frame_ranges(length: int, encoding: Encoding) -> list[range]:
    """Divide an episode evenly. Each range starts where a keyframe is due anyway, so the video does not grow."""
    if encoding.gop is None or not encoding.restarts_freely:
        return [range(length)]
    wanted = max(_LEAST_FRAMES, _RANGE_SECONDS / encoding.seconds_per_frame)
    number = max(1, round(length / wanted))
    step = encoding.gop * max(1, math.ceil(length / number / encoding.gop))
    return [range(start, min(start + step, length)) for start in range(0, length, step)]


@dataclass(frozen=True)
class RangeFile:
    """The video of one range. One that was encoded for another worker has its sampled pixels beside it."""

    path: Path
    frames: range

    def write(self, images: Iterable[VideoFrame], encoding: Encoding) -> None:
        """Encode as many of the images as the range has frames."""
        self._samples_path.unlink(missing_ok=True)  # an earlier try's, which must not vouch for an unfinished video
        encode(itertools.islice(images, len(self.frames)), encoding, created(self.path))

    def hand_over(self, samples: list[np.ndarray]) -> None:
        """Mark the video as finished, by giving it the pixels from which statistics are made."""
        unfinished = self.path.with_suffix(".partial.npz")
        np.savez(unfinished, *samples)
        unfinished.replace(self._samples_path)

    @property
    def is_handed_over(self) -> bool:
        return self._samples_path.exists()

    def samples(self) -> list[np.ndarray]:
        with np.load(self._samples_path) as arrays:
            return list(arrays.values())

    @property
    def _samples_path(self) -> Path:
        return self.path.with_suffix(".npz")


def joined(files: list[RangeFile], encoding: Encoding, path: Path) -> Track:
    """Join the ranges' videos into one file, by copying their packets."""
    spans = [Span(read_track(file.path), 0, len(file.frames)) for file in files]
    if len({span.track.signature for span in spans}) > 1:
        raise RobodataError(f"{encoding.encoder} wrote parts of one episode differently; do all workers have one PyAV?")
    splice(spans, encoding.fps, created(path))
    return read_track(path)
