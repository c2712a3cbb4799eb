"""A worker's part of a Robometer dataset: the clips, under names that finalize replaces."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from robodata.episode import SUCCESS, Episode
from robodata.errors import WarningText
from robodata.video.encode import Encoding, encode
from robodata.writers import Progress
from robodata.writers.exports import pictures_of

if TYPE_CHECKING:
    from av import VideoFrame

SHORTEST_EDGE = 240
_TOO_SHORT = 5  # Robometer's training drops clips of this many frames or fewer


def picked_frames(length: int, most: int) -> np.ndarray:
    """Evenly spaced frames from the first to the last. Integer arithmetic would pick others than Robometer does."""
    if most == -1 or length <= most:
        return np.arange(length)
    return np.unique(np.linspace(0, length - 1, most, dtype=np.int64))


def clip_size(width: int, height: int) -> tuple[int, int]:
    scale = SHORTEST_EDGE / min(width, height)
    width, height = int(width * scale), int(height * scale)
    return width + width % 2, height + height % 2


def clip_file(folder: Path, episode: int, camera: int) -> Path:
    return folder / f"clip-{episode}-{camera}.mp4"


@dataclass(frozen=True)
class Clips:
    """How clips are made."""

    cameras: tuple[str, ...]
    max_frames: int
    encoding: Encoding
    fixed_size: bool  # all clips have the encoding's size, instead of one that follows their own pictures


class RobometerUnit:
    def __init__(self, clips: Clips, folder: Path) -> None:
        self._clips, self._folder = clips, folder
        self._rows: list[tuple[str, str]] = []

    def add(self, episode: Episode, progress: Progress) -> Episode:
        rows = picked_frames(episode.length, self._clips.max_frames)
        files = [clip_file(self._folder, len(self._rows), at) for at in range(len(self._clips.cameras))]
        done = itertools.count(1)

        def counted(key: str) -> Iterator[VideoFrame]:
            for picture in pictures_of(episode, key, rows):
                yield picture
                progress(next(done) / len(rows) / len(files))

        try:
            for key, file in zip(self._clips.cameras, files):
                self._encode(counted(key), file)
        except BaseException:
            for file in files:
                file.unlink(missing_ok=True)
            raise
        tasks = [task for task in dict.fromkeys(episode.tasks) if task.strip()]
        quality = "failure" if episode.ref.fields.get(SUCCESS) is False else "successful"
        self._rows.append(("; ".join(tasks), quality))
        notices = {
            WarningText("the task is empty, which --task or --tasks fixes"): not tasks,
            "the task changes midway, so the row holds all its texts, joined by semicolons": len(tasks) > 1,
            WarningText(f"Robometer's training drops clips of {_TOO_SHORT} frames or fewer"): len(rows) <= _TOO_SHORT,
        }
        episode = replace(episode, notices=(*episode.notices, *(text for text, holds in notices.items() if holds)))
        if len(rows) == episode.length:
            return episode
        return replace(episode, length=len(rows), positions=episode.source_positions(rows))

    def _encode(self, pictures: Iterator[VideoFrame], file: Path) -> None:
        first, encoding = next(pictures), self._clips.encoding
        if not self._clips.fixed_size:
            width, height = clip_size(first.width, first.height)
            encoding = replace(encoding, width=width, height=height)
        encode(itertools.chain([first], pictures), encoding, file)

    def close(self) -> list[tuple[str, str]]:
        """The task and the quality label of each episode."""
        return self._rows
