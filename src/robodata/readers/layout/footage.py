"""Opens a camera that is stored as an MP4 file, or as one image file a frame."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from robodata.errors import DataError
from robodata.readers.layout.recording import Footage
from robodata.video.decode import VideoClip
from robodata.video.frames import EncodedFrames
from robodata.video.mp4 import Track, read_track
from robodata.video.sources import file_frames


def video_footage(path: Path) -> tuple[Footage, Track]:
    """Return the frames that a player shows, and the file's index."""
    track = read_track(path)
    return Footage(VideoClip(path, track.shown.start, len(track.shown)), track.size), track


def image_footage(paths: Sequence[Path]) -> Footage:
    frames = file_frames(paths)
    assert isinstance(frames, EncodedFrames)
    return encoded_footage(frames)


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
