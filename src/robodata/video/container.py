"""Reads video files that are not MP4, such as MKV and AVI, through FFmpeg. Their frames are always re-encoded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from robodata.errors import DataError
from robodata.mirrored import whole

if TYPE_CHECKING:
    from av import VideoFrame
    from av.container import InputContainer

_FORMATS = "matroska,webm,avi,mov,mp4"  # FFmpeg would also follow a playlist that is named like a video


@dataclass(frozen=True, eq=False)
class ContainerVideo:
    """A frame source. Frames are counted as they are decoded, and one that the decoder skips is an error."""

    path: Path
    size: tuple[int, int]  # (width, height)
    stamps: np.ndarray  # by frame, in units of `time_base`
    time_base: float  # seconds
    has_display_times: bool  # AVI stamps packets in decoding order only
    other_tracks: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.stamps)

    @property
    def times(self) -> np.ndarray:
        """Seconds, by frame."""
        return self.stamps * self.time_base

    def read(self, indices: Sequence[int] | np.ndarray) -> Iterator[VideoFrame]:
        wanted = np.asarray(indices, np.int64)
        if not len(wanted):
            return
        repeats = np.bincount(wanted)
        frames = self._decoded()
        for number, frame in enumerate(frames):
            is_last = number == len(repeats) - 1
            if is_last and not self.has_display_times:
                for _ in frames:  # only the count shows that a frame was skipped
                    pass
            yield from [frame] * repeats[number]
            if is_last:
                return

    def _decoded(self) -> Iterator[VideoFrame]:
        count = 0
        with _opened(self.path) as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_count = 1
            for packet in container.demux(stream):
                if not packet.size and packet.dts is not None:  # AVI's mark for a frame that was not recorded
                    continue
                for frame in packet.decode():
                    is_misplaced = count >= len(self) or (self.has_display_times and frame.pts != self.stamps[count])
                    if frame.is_corrupt or is_misplaced:
                        raise DataError.at(self.path, f"frame {count} is damaged")
                    yield frame
                    count += 1
        if count < len(self):
            raise DataError.at(self.path, f"only {count:,} of its {len(self):,} frames can be decoded")


def index_video(path: Path) -> ContainerVideo:
    """List a file's frames from its packets, without decoding them."""
    with _opened(path) as container:
        stream = container.streams.video[0]
        packets = [(packet.pts, packet.dts) for packet in container.demux(stream) if packet.size]
        has_display_times = container.format.name != "avi" and all(pts is not None for pts, _ in packets)
        stamps = [pts if has_display_times else dts for pts, dts in packets]
        if not stamps or None in stamps or stream.time_base is None:
            raise DataError.at(path, "has frames without times" if stamps else "holds no frames")
        others = tuple("sound" if s.type == "audio" else s.type for s in container.streams if s.index != stream.index)
        size = stream.codec_context.width, stream.codec_context.height
        time_base = float(stream.time_base)
        return ContainerVideo(path, size, np.sort(np.array(stamps)), time_base, has_display_times, others)


@contextmanager
def _opened(path: Path) -> Iterator[InputContainer]:
    import av

    try:
        with av.open(str(whole(path)), container_options={"format_whitelist": _FORMATS}) as file:
            if not file.streams.video or file.streams.video[0].codec_context is None:
                raise DataError.at(path, "holds no video that PyAV can decode")
            yield file
    except av.FFmpegError as error:
        raise DataError.at(path, f"cannot be read as a video: {error.strerror}") from None
    except UnicodeDecodeError:  # from PyAV 15
        raise DataError.at(path, "has tags that are not UTF-8", "upgrade PyAV, or remove them with ffmpeg") from None
