"""Writes one camera of one episode: copied where no pixel changes, otherwise streamed through an encoder."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from robodata.episode import Camera, Episode, FrameSource
from robodata.errors import DataError, WarningText
from robodata.formats.lerobot import depth_of_codes
from robodata.stats.pictures import PictureStats, sample_pixels, sample_rows
from robodata.video.decode import VideoClip, decode
from robodata.video.display import with_display_tags
from robodata.video.encode import Encoding, checked
from robodata.video.frames import EncodedFrames, layers
from robodata.video.geometry import Turned
from robodata.video.mp4 import Track, read_track
from robodata.video.parameters import missing_parameters
from robodata.video.splice import Span, covering_span, leading_frames
from robodata.writers import Progress
from robodata.writers.lerobot.depth import codes_of
from robodata.writers.lerobot.ranges import RangeFile, frame_ranges, joined
from robodata.writers.lerobot.settings import Settings

if TYPE_CHECKING:
    from av import VideoFrame

_FREE_LEAD_IN = 300  # frames; a longer lead-in is copied only for an episode at least as long
_SAMPLED_OF_COPY = 8  # frames decoded for the statistics of an episode whose source has none
_checked = functools.cache(checked)


@dataclass(frozen=True)
class CameraTake:
    """One camera of one episode, on its way into the output."""

    settings: Settings
    episode: Episode
    key: str
    progress: Progress
    notice: Callable[[str], None]

    @property
    def camera(self) -> Camera:
        return self.settings.schema.cameras[self.key]

    @property
    def size(self) -> tuple[int, int]:
        return self.camera.width, self.camera.height

    def as_video(self, scratch: Path, ahead: Path | None) -> tuple[Span, int, PictureStats]:
        """Return the packets that hold the episode, the frame at which it starts in their track, and its statistics.

        Ranges that `encode_ahead` left in the folder `ahead` are not encoded again.
        """
        frames = self.episode.cameras[self.key]
        if isinstance(frames, VideoClip) and (span := self._copyable(frames)):
            self._note_copy(span)
            return span, frames.first, self._stats_of_copy(frames, span.track)
        track, samples = self._encoded(scratch, ahead)
        *wrappers, stored = layers(frames)
        if isinstance(stored, VideoClip):
            turned = any(isinstance(wrapper, Turned) for wrapper in wrappers)
            track = with_display_tags(track, stored.track, rotation=not turned)
        self._note_orientation_tag(stored)
        return Span(track, 0, len(frames)), 0, PictureStats.of_pixels(samples, len(frames))

    def encode_ahead(self, numbers: Collection[int], folder: Path) -> None:
        """Encode these of the camera's ranges into a folder, unless the camera will be copied."""
        frames = self.episode.cameras[self.key]
        if not (isinstance(frames, VideoClip) and self._copyable(frames)):
            files = [file for number, file in enumerate(self._range_files(folder)) if number in numbers]
            for file, samples in self._encode(files):
                file.hand_over(samples)

    def _encoded(self, path: Path, ahead: Path | None) -> tuple[Track, list[np.ndarray]]:
        """Encode the episode into one file. Returns its track, and the sampled pixels."""
        own = self._range_files(path.with_suffix(""))
        others = [file for file in self._range_files(ahead) if file.is_handed_over] if ahead else []
        samples = {file.frames: file.samples() for file in others}
        missing = [file for file in own if file.frames not in samples]
        samples.update((file.frames, pixels) for file, pixels in self._encode(missing))
        files = sorted([*others, *missing], key=lambda file: file.frames.start)
        if len(own) == len(missing) == 1:
            return read_track(own[0].path), samples[own[0].frames]
        track = joined(files, self._encoding(), path)
        for file in missing:
            file.path.unlink()
        return track, [pixels for file in files for pixels in samples[file.frames]]

    def _range_files(self, folder: Path) -> list[RangeFile]:
        camera = list(self.settings.encodings).index(self.key)
        ranges = frame_ranges(self.episode.length, self.settings.encodings[self.key])
        return [RangeFile(folder / f"{camera}-{frames.start}.mp4", frames) for frames in ranges]

    def _encoding(self) -> Encoding:
        encoding = self.settings.encodings[self.key]
        # Planning expected a copy, and so may not have tried the encoder.
        is_untried = isinstance(self.episode.cameras[self.key], VideoClip) and self.settings.may_copy
        return _checked(encoding) if is_untried else encoding

    def _encode(self, files: list[RangeFile]) -> Iterator[tuple[RangeFile, list[np.ndarray]]]:
        """Write the files in one pass over the source, and yield each with its sampled pixels."""
        rows = np.array([row for file in files for row in file.frames], np.int64)
        samples: list[np.ndarray] = []
        images = self._pictures(rows, samples, sample_rows(self.episode.length))
        for file in files:
            file.write(images, self._encoding())
            yield file, samples.copy()
            samples.clear()

    def _note_copy(self, span: Span) -> None:
        """Say what lerobot may read wrongly in a copied video."""
        depth = bool(self.camera.depth_unit)
        if not depth and (colours := _unusual_colours(span.track, span.start)):
            self.notice(
                WarningText(
                    f"{self.key} is copied as {colours} video, whose colours lerobot's pyav and torchcodec decoders "
                    "may read differently (an encoder setting, such as --gop 2, re-encodes it to BT.601)"
                )
            )
        # lerobot reads depth with pyav alone, whose seek allows for one leading frame.
        if leading_frames(span) > (1 if depth else 0):
            remedy = "pass --images to store it as images" if depth else "pass --gop 2 to re-encode it"
            self.notice(
                WarningText(
                    f"{self.key} is copied with open GOPs, in which lerobot's decoders can miss frames when they seek, "
                    f"as in the source; {remedy}"
                )
            )
        if missing_parameters(span.track):
            self.notice(
                f"{self.key} has keyframes that rely on codec parameters from elsewhere in their file; each is given "
                "those that apply when the file is played from its start"
            )

    def _note_orientation_tag(self, stored: FrameSource) -> None:
        if isinstance(stored, EncodedFrames):
            from robodata.video.stills import has_orientation_tag

            if any(map(has_orientation_tag, stored.files([0]))):
                self.notice(
                    WarningText(
                        f"the images of {self.key} have an EXIF orientation, which is not applied: they are written "
                        "as their pixels are stored, without the tag"
                    )
                )

    def _copyable(self, clip: VideoClip) -> Span | None:
        if not (self.settings.may_copy or self.camera.depth_unit):
            return None
        track = clip.track
        if (track.codec, track.size) != (self.camera.codec, self.size):
            return None
        span = covering_span(track, clip.first, len(clip))
        if span is None:
            why = "no keyframe before the episode lets a decoder start afresh"
        elif self.settings.v21 and len(span) > len(clip):
            why = "the episode is cut between keyframes, and a v2.1 video must hold exactly its frames"
        elif clip.first - span.start > max(len(clip), _FREE_LEAD_IN):
            why = "the episode starts far behind its keyframe"
        else:
            return span
        self.notice(f"{self.key} is re-encoded, because {why}")
        return None

    def as_images(self, out: BinaryIO) -> tuple[np.ndarray, PictureStats]:
        """Append one picture file a frame. Returns their sizes in bytes, and their statistics."""
        frames, rows = self.episode.cameras[self.key], np.arange(self.episode.length)
        samples: list[np.ndarray] = []
        if isinstance(frames, EncodedFrames) and not (self.settings.may_scale and self._needs_scaling(frames)):
            stats = PictureStats.of_stored(frames.stats, len(frames), bool(self.camera.depth_unit))
            if stats is None:
                for _ in self._pictures(rows, samples):  # a file that does not decode must not be passed on
                    pass
            sizes = [out.write(data) for data in frames.files(rows)]
        else:
            from robodata.video.color import Converter
            from robodata.video.stills import encode_still

            self._note_orientation_tag(layers(frames)[-1])
            converter, stats = Converter(), None
            pictures = self._pictures(rows, samples)
            sizes = [out.write(encode_still(converter.array(picture, self.size))) for picture in pictures]
        return np.array(sizes, np.int64), stats or PictureStats.of_pixels(samples, len(frames))

    def _needs_scaling(self, frames: EncodedFrames) -> bool:
        from robodata.video.stills import still_size

        try:
            return any(still_size(data) != self.size for data in frames.files(np.arange(len(frames))))
        except ValueError:  # decoding names the picture that is at fault
            return True

    def _stats_of_copy(self, clip: VideoClip, track: Track) -> PictureStats:
        if stored := PictureStats.of_stored(clip.stats, len(clip), bool(self.camera.depth_unit)):
            return stored
        # Decoding is all the work that a copy has, and a keyframe needs no other frame decoded.
        rows = np.sort(track.frame_of[track.keyframes]) - clip.first
        rows = rows[(rows >= 0) & (rows < len(clip))]
        rows = rows if len(rows) >= _SAMPLED_OF_COPY // 2 else np.arange(len(clip))
        middles = (2 * np.arange(_SAMPLED_OF_COPY) + 1) * len(rows) // (2 * _SAMPLED_OF_COPY)
        samples: list[np.ndarray] = []
        for _ in self._pictures(np.unique(rows[middles]), samples):
            pass
        return PictureStats.of_pixels(samples, len(clip))

    def _pictures(
        self, rows: np.ndarray, samples: list[np.ndarray], sampled_rows: np.ndarray | None = None
    ) -> Iterator[VideoFrame]:
        """Yield the given frames, checked and counted. The pixels of some, or of `sampled_rows`, go into `samples`."""
        from robodata.video.color import Converter

        converter = Converter()
        sampled = set((rows[sample_rows(len(rows))] if sampled_rows is None else sampled_rows).tolist())
        unit = self.camera.depth_unit if self.key in self.settings.encodings else None
        depths = depth_of_codes(self.camera, unit) if unit else None
        pictures = self.episode.cameras[self.key].read(rows)
        done = 0
        for row, picture in zip(rows.tolist(), pictures):
            if (picture.width, picture.height) != self.size and not self.settings.may_scale:
                size = "{}x{}".format(*self.size)
                cause = f"image {row} of {self.key} is {picture.width}x{picture.height}, not {size}"
                raise DataError.at(self.episode.where, cause, f"pass --size {size}")
            if row in sampled and depths is not None:
                samples.append(depths[sample_pixels(codes_of(picture, self.key, self.episode.where))])
            elif row in sampled:
                samples.append(sample_pixels(converter.array(picture)))
            yield picture
            done += 1
            self.progress(done / len(rows))
        if done < len(rows):
            raise DataError.at(self.episode.where, f"{self.key} ends after {done} of {len(rows)} images")


_COLOURS: dict[tuple[object, ...], str] = {}  # by signature


def _unusual_colours(track: Track, keyframe: int) -> str:
    """How a video departs from limited-range BT.601. That is coded in its stream, so one picture is decoded."""
    if track.signature not in _COLOURS:
        from robodata.video.color import LIMITED, is_bt601

        picture = next(decode(track, np.array([keyframe])))
        found = ["full-range"] if picture.color_range > LIMITED else []
        if not is_bt601(picture.colorspace):
            found.append("BT.709" if picture.colorspace == 1 else "non-BT.601")
        _COLOURS[track.signature] = " ".join(found)
    return _COLOURS[track.signature]
