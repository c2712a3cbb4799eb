"""Opens a camera that is stored as an MP4 file, or as one image file a frame."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from robodata.errors import DataError
from robodata.readers.layout.recording import Footage
from robodata.video.decode import VideoClip
from robodata.video.frames import EncodedFrames
from robodata.video.mp4 import Track, read_track
from robodata.video.sources import file_frames

_AV1_PIXEL_BITS, _AV1_420 = 0x7C, 0x0C  # the flags of bit depth, monochrome and subsampling
_H264_PROFILES = (66, 77, 88, 100)  # Baseline, Main, Extended and High
_HEVC_MAIN = 1


def video_footage(path: Path) -> tuple[Footage, Track]:
    """Return the frames that a player shows, and the file's index."""
    track = read_track(path)
    clip = VideoClip(path, track.shown.start, len(track.shown))
    codec = track.codec if _can_be_copied(track) else None
    return Footage(clip, track.size, is_video=True, codec=codec, files=(path,)), track


def _can_be_copied(track: Track) -> bool:
    """Whether its header says that it is video such as lerobot writes: AV1, H.264 or HEVC in 8-bit 4:2:0."""
    av1, h264, hevc = (track.config.get(box, b"").ljust(3, b"\0") for box in (b"av1C", b"avcC", b"hvcC"))
    return av1[2] & _AV1_PIXEL_BITS == _AV1_420 or h264[1] in _H264_PROFILES or hevc[1] & 0x1F == _HEVC_MAIN


def image_footage(paths: Sequence[Path]) -> Footage:
    frames = file_frames(paths)
    assert isinstance(frames, EncodedFrames)
    return replace(encoded_footage(frames), files=(paths[0].parent,))


def encoded_footage(frames: EncodedFrames) -> Footage:
    """Take the size from the first image. A 16-bit grey PNG is depth."""
    from robodata.video.stills import still_size

    (data,) = frames.files([0])
    try:
        size = still_size(data)
    except ValueError as error:
        raise DataError.at(frames.where, f"image 0 cannot be decoded: {error}") from None
    is_depth = data.startswith(b"\x89PNG") and data[24:26] == b"\x10\x00"
    return Footage(frames, size, np.dtype(np.uint16) if is_depth else None)
