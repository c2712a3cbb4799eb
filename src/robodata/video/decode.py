"""Decodes chosen frames of an MP4 file by number. Nothing is looked up by time, so nothing can shift."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from robodata.errors import DataError
from robodata.video.member import for_ffmpeg
from robodata.video.mp4 import Track, read_track
from robodata.video.parameters import missing_parameters
from robodata.video.pool import DecoderPool

if TYPE_CHECKING:
    from io import BufferedReader

    from av import Packet, VideoCodecContext, VideoFrame

_DECODERS: DecoderPool[VideoCodecContext] = DecoderPool(8)


@dataclass(frozen=True)
class VideoClip:
    """A frame source: `length` frames of a file, from frame `first` on. Writers copy its packets where they can."""

    path: Path
    first: int
    length: int
    stats: Mapping[str, Any] | None = field(default=None, compare=False)  # as stored by the source, unchecked

    def __len__(self) -> int:
        return self.length

    @property
    def track(self) -> Track:
        track = read_track(self.path)
        if self.first < 0 or self.first + self.length > len(track):
            needed = f"frames {self.first} to {self.first + self.length - 1}"
            raise DataError.at(self.path, f"the video has {len(track)} frames, but the episode needs {needed}")
        return track

    def read(self, indices: Sequence[int] | np.ndarray) -> Iterator[VideoFrame]:
        return decode(self.track, np.asarray(indices, np.int64) + self.first)


def excerpt(clip: VideoClip) -> Track:
    """Just the part of a file's index that `decode` needs for a clip, with frames counted from the clip's first."""
    track, shown = clip.track, slice(clip.first, clip.first + clip.length)
    runs = _sample_runs(track, np.arange(shown.start, shown.stop))
    start, stop = runs[0][0], runs[-1][1]
    return replace(
        track,
        offsets=track.offsets[start:stop].copy(),
        sizes=track.sizes[start:stop].copy(),
        keyframes=track.keyframes[slice(*np.searchsorted(track.keyframes, (start, stop)))] - start,
        frame_of=track.frame_of[start:stop] - clip.first,
        sample_of=track.sample_of[shown] - start,
        times=track.times[shown].copy(),
        hidden=(0, 0),
    )


def decode(track: Track, frames: np.ndarray) -> Iterator[VideoFrame]:
    """Yield the given frames, whose numbers never fall, decoding only the packets that they depend on."""
    import av

    wanted, done = frames.tolist(), 0
    if not wanted:
        return
    try:
        with _DECODERS.borrow(_decoder_key(track), lambda: _open_decoder(track)) as decoder:
            pictures = _pictures(track, decoder, _sample_runs(track, frames))
            for picture in pictures:
                number = picture.pts  # a consumer may restamp the picture before its repeat is due
                if number == wanted[-1]:
                    # One that is shown later can be its damaged reference, and a consumer may ask for no more.
                    deque(pictures, maxlen=0)
                while done < len(wanted) and wanted[done] == number:
                    yield picture
                    done += 1
    except av.FFmpegError as error:
        frame = wanted[min(done, len(wanted) - 1)]
        raise DataError.at(track.path, f"frame {frame} cannot be decoded: {error.strerror}") from None
    except OSError as error:
        raise DataError.at(track.path, f"cannot be read: {error.strerror}") from None
    if done < len(wanted):
        raise DataError.at(track.path, f"frame {wanted[done]} cannot be decoded")


def _decoder_key(track: Track) -> Hashable:
    """Equal for tracks that can share a decoder.

    An AV1 or VP9 keyframe replaces all of a decoder's state. In other codecs, parameter sets that one file carries
    among its packets would outlive a flush and be applied to the next file.
    """
    return track.signature if track.codec in ("av1", "vp9") else (track.signature, track.path, track.version)


def _open_decoder(track: Track) -> VideoCodecContext:
    """The decoder outlives the container, so no file stays open."""
    import av

    with av.open(for_ffmpeg(track.path)) as container:
        decoder = container.streams.video[0].codec_context
    if decoder is None:
        raise DataError.at(track.path, f"PyAV has no decoder for {track.codec}", "re-encode it with ffmpeg")
    decoder.thread_count = 1
    decoder.open()
    return decoder


def _sample_runs(track: Track, frames: np.ndarray) -> list[tuple[int, int]]:
    """The ranges of samples to decode: from the keyframe that each frame depends on, to the frame's own sample."""
    keys = track.keyframes
    # By display order, so that a picture which leads its keyframe in an open GOP starts from the keyframe before.
    starts = keys[np.maximum(np.searchsorted(track.frame_of[keys], frames, "right") - 1, 0)]
    stops = np.maximum.accumulate(track.sample_of[frames] + 1)
    gaps = np.flatnonzero(starts[1:] > stops[:-1])
    return list(zip(starts[np.append(0, gaps + 1)].tolist(), stops[np.append(gaps, -1)].tolist()))


def _pictures(track: Track, decoder: VideoCodecContext, runs: list[tuple[int, int]]) -> Iterator[VideoFrame]:
    with track.path.open("rb") as file:
        for start, stop in runs:
            decoder.flush_buffers()
            for packet in _packets(track, file, start, stop):
                for picture in decoder.decode(packet):
                    # H.264's decoder paints over damage and only flags it. What leads an open GOP is never wanted.
                    if picture.is_corrupt and picture.pts >= track.frame_of[start]:
                        raise DataError.at(track.path, f"frame {picture.pts} is damaged")
                    yield picture


def _packets(track: Track, file: BufferedReader, start: int, stop: int) -> Iterator[Packet | None]:
    """Those of a run of samples, and then the None that drains a decoder."""
    import av

    missing = missing_parameters(track)
    rows = (column[start:stop].tolist() for column in (track.offsets, track.sizes, track.frame_of))
    for offset, size, frame in zip(*rows):
        packet = av.Packet(size)
        file.seek(offset)
        if file.readinto(packet) < size:  # type: ignore[arg-type]
            raise DataError.at(track.path, "the file has been cut short since it was opened")
        if offset in missing:
            position, sets = missing[offset]
            data = bytes(packet)
            packet = av.Packet(size + len(sets))
            packet.update(data[:position] + sets + data[position:])
        packet.pts = frame
        yield packet
    yield None
