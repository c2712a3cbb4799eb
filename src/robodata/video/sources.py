"""The frame sources that most readers need: an array, image files, or an MP4 file."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from robodata.episode import FrameSource
from robodata.video.decode import VideoClip
from robodata.video.frames import ArrayFrames, EncodedFrames, in_memory


def array_frames(array: Any, name: str, *, depth: bool = False) -> FrameSource:
    """Images in a sliceable array of (T, H, W[, C]), which may be a memory map. Messages call it `name`."""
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
