"""What a reader or writer in another package may import, besides `robodata.DataError` and `robodata.Describe`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from robodata.episode import Camera, Episode, EpisodeRef, Feature, FrameSource, Schema, Source, Transform
from robodata.errors import Report
from robodata.format_options import parse_options
from robodata.options import Job
from robodata.readers.streams import Stream, synchronize
from robodata.video.decode import VideoClip
from robodata.video.frames import ArrayFrames, EncodedFrames, in_memory
from robodata.writers import Needs, Progress, Sizing, UnitWriter, Writer, Written

__all__ = [
    "Camera",
    "Episode",
    "EpisodeRef",
    "Feature",
    "Job",
    "Needs",
    "Progress",
    "Report",
    "Schema",
    "Sizing",
    "Source",
    "Stream",
    "Transform",
    "UnitWriter",
    "Writer",
    "Written",
    "array_frames",
    "file_frames",
    "parse_options",
    "synchronize",
    "video_frames",
]


def array_frames(array: Any, name: str, *, depth: bool = False) -> FrameSource:
    """Pictures in a sliceable array of (T, H, W[, C]), which may be a memory map. Messages call it `name`."""
    return ArrayFrames(in_memory(array), len(array), name, depth)


def file_frames(paths: Sequence[Path]) -> FrameSource:
    """One JPEG or PNG file a frame."""
    return EncodedFrames(partial(nullcontext, _Files(tuple(paths))), len(paths), str(paths[0].parent) if paths else "")


def video_frames(path: Path, length: int, first: int = 0) -> FrameSource:
    """`length` frames of an MP4 file, from frame `first` on."""
    return VideoClip(path, first, length)


@dataclass(frozen=True)
class _Files:
    paths: tuple[Path, ...]

    def __getitem__(self, row: int) -> bytes:
        return self.paths[row].read_bytes()
