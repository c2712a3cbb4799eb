"""Writes one camera of one episode: copied where no pixel changes, otherwise streamed through an encoder."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from robodata.episode import Camera, Episode
from robodata.errors import DataError
from robodata.stats.pictures import PictureStats, sample_pixels, sample_rows
from robodata.video.decode import VideoClip
from robodata.video.encode import encode
from robodata.video.frames import EncodedFrames
from robodata.video.mp4 import read_track
from robodata.video.splice import Span, covering_span
from robodata.writers import Progress
from robodata.writers.lerobot.settings import Settings

if TYPE_CHECKING:
    from av import VideoFrame

_FREE_LEAD_IN = 300  # frames; a longer lead-in is copied only for an episode at least as long


@dataclass(frozen=True)
class CameraTake:
    """One camera of one episode, on its way into the output."""

    settings: Settings
    episode: Episode
    key: str
    progress: Progress

    @property
    def camera(self) -> Camera:
        return self.settings.schema.cameras[self.key]

    @property
    def size(self) -> tuple[int, int]:
        return self.camera.width, self.camera.height

    def as_video(self, scratch: Path) -> tuple[Span, int, PictureStats]:
        """The packets that hold the episode, the frame at which it starts in their track, and its statistics."""
        frames, encoding = self.episode.cameras[self.key], self.settings.encodings[self.key]
        if self.settings.may_copy and isinstance(frames, VideoClip):
            track = frames.track
            fits = (track.codec, track.size) == (self.camera.codec, self.size)
            span = covering_span(track, frames.first, len(frames)) if fits else None
            if span and frames.first - span.start <= max(len(frames), _FREE_LEAD_IN):
                return span, frames.first, self._stats_of_copy(frames)
        samples: list[np.ndarray] = []
        encode(self._pictures(np.arange(len(frames)), samples), encoding, scratch)
        return Span(read_track(scratch), 0, len(frames)), 0, PictureStats.of_pixels(samples, len(frames))

    def as_images(self, out: BinaryIO) -> tuple[np.ndarray, PictureStats]:
        """Append one picture file a frame. Returns their sizes in bytes, and their statistics."""
        from robodata.video.color import Converter
        from robodata.video.stills import encode_still

        frames, rows = self.episode.cameras[self.key], np.arange(self.episode.length)
        samples: list[np.ndarray] = []
        if isinstance(frames, EncodedFrames) and not self.settings.may_scale:
            stats = PictureStats.of_stored(frames.stats, len(frames), bool(self.camera.depth_unit))
            if stats is None:
                for _ in self._pictures(rows, samples):  # a file that does not decode must not be passed on
                    pass
            sizes = [out.write(data) for data in frames.files(rows)]
        else:
            converter, stats = Converter(), None
            pictures = self._pictures(rows, samples)
            sizes = [out.write(encode_still(converter.array(picture, self.size))) for picture in pictures]
        return np.array(sizes, np.int64), stats or PictureStats.of_pixels(samples, len(frames))

    def _stats_of_copy(self, clip: VideoClip) -> PictureStats:
        if stored := PictureStats.of_stored(clip.stats, len(clip), bool(self.camera.depth_unit)):
            return stored
        samples: list[np.ndarray] = []
        for _ in self._pictures(sample_rows(len(clip)), samples):
            pass
        return PictureStats.of_pixels(samples, len(clip))

    def _pictures(self, rows: np.ndarray, samples: list[np.ndarray]) -> Iterator[VideoFrame]:
        """The given frames, checked and counted, with the pixels of some of them added to `samples`."""
        from robodata.video.color import Converter

        converter, sampled = Converter(), set(sample_rows(self.episode.length).tolist())
        pictures = self.episode.cameras[self.key].read(rows)
        done = 0
        for row, picture in zip(rows.tolist(), pictures):
            if (picture.width, picture.height) != self.size and not self.settings.may_scale:
                size = "{}x{}".format(*self.size)
                cause = f"picture {row} of {self.key} is {picture.width}x{picture.height}, not {size}"
                raise DataError.at(self.episode.where, cause, f"pass --size {size}")
            if row in sampled:
                samples.append(sample_pixels(converter.array(picture)))
            yield picture
            done += 1
            self.progress(done / len(rows))
        if done < len(rows):
            raise DataError.at(self.episode.where, f"{self.key} ends after {done} of {len(rows)} pictures")
