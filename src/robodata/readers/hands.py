"""What the readers of human video share: hand positions as state and action, and episodes cut from long videos."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from robodata.episode import ACTION, HUMAN, STATE, Camera, Episode, EpisodeRef, Feature, FrameSource, Source
from robodata.errors import DataError, Problem, WarningText
from robodata.inventory import Inventory
from robodata.readers.common_schema import Entries, common_schema
from robodata.video.decode import VideoClip
from robodata.video.display import display_notices
from robodata.video.frames import pick
from robodata.video.mp4 import read_track

if TYPE_CHECKING:
    from av import VideoFrame

TASK = "human hand motion"
MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)  # from JSON of another form
_NAMES = ("left_x", "left_y", "right_x", "right_y")


@dataclass(frozen=True)
class Steps:
    """An episode's labels: each step's frame, and its hands and the next ones in pixels, each (steps, 4)."""

    frames: np.ndarray
    hands: np.ndarray
    next_hands: np.ndarray


def plain_name(name: object) -> str:
    """A name from an annotation file that is to be part of a path."""
    if not isinstance(name, str) or name in ("", ".", "..") or any(mark in name for mark in "/\\:\0"):
        raise ValueError(f"{name!r} is not a file name")
    return name


def malformed(error: Exception) -> str:
    return f"its labels are not in the expected form: {'no ' if isinstance(error, KeyError) else ''}{error}"


class Listing:
    """Gathers episodes video by video. They are numbered in that order."""

    def __init__(self, root: Path, camera: str) -> None:
        self._root, self._camera = root, camera
        self._listed: list[tuple[EpisodeRef, Entries | None]] = []
        self._entries: dict[tuple[int, int], Entries] = {}
        self._notices: dict[str, None] = {}
        self.inventory = Inventory()

    def add(self, file: str, key: str, frames: np.ndarray, detail: object, fields: Mapping[str, Any]) -> None:
        try:
            clip = _whole_video(self._root / file)
        except DataError as error:
            self.add_faulty(file, key, error.problems)
            return
        self._notices.update(dict.fromkeys(display_notices(self._camera, clip.track)))
        others = [f"the {name} in {self._camera}" for name in clip.track.other_tracks]
        self.inventory.account("track", others, reasons=dict.fromkeys(others, "as only a video's frames are kept"))
        if len(outside := frames[(frames < 0) | (frames >= len(clip))]):
            cause = f"frame {outside[0]} (counted from 0) is labelled, but the video has {len(clip)} frames"
            self.add_faulty(file, key, [Problem(f"{self._root / file} ({key})", cause)])
            return
        if (size := clip.track.size) not in self._entries:
            state = Feature("float32", (4,), _NAMES)
            self._entries[size] = {STATE: state, ACTION: replace(state, delta=False), self._camera: Camera(*size)}
        ref = EpisodeRef(len(self._listed), file, len(frames), key, task=TASK, detail=detail, fields=fields)
        self._listed.append((ref, self._entries[size]))

    def add_faulty(self, file: str, key: str, faults: Sequence[Problem]) -> None:
        self._listed.append((EpisodeRef(len(self._listed), file, 0, key, faults=tuple(faults)), None))

    def source(
        self, load: Callable[[EpisodeRef], Episode], fps: int, files: Sequence[Path], notices: Sequence[str]
    ) -> Source:
        if not self._listed:
            raise DataError(f"{self._root} holds no usable episode", [Problem("", notice) for notice in notices])
        source = Source(self._root, common_schema([], str)[0], (), load, files=files, inventory=self.inventory)
        schema, refs, faults = common_schema(self._listed, source.where)
        notices = (
            *notices,
            *self._notices,
            f"the task of every episode is {TASK!r}, unless --task or --tasks gives another",
        )
        schema = replace(schema, fps=Fraction(fps), robot=HUMAN)
        return replace(source, schema=schema, episodes=refs, faults=faults, notices=notices)


def _whole_video(path: Path) -> VideoClip:
    """Labels count the frames that a player shows, so not those that an edit list hides."""
    track = read_track(path)
    return VideoClip(path, track.shown.start, len(track.shown))


def episode(video: Path, camera: str, steps: Steps) -> Episode:
    clip = _whole_video(video)
    scale = np.tile(clip.track.size, 2)
    columns = {STATE: (steps.hands / scale).astype(np.float32), ACTION: (steps.next_hands / scale).astype(np.float32)}
    frames = steps.frames.astype(np.int64)
    if (np.diff(frames) >= 0).all():
        return Episode(len(frames), columns, {camera: pick(clip, frames)})
    notice = WarningText("some labelled frames are listed before earlier ones, and that order is kept")
    return Episode(len(frames), columns, {camera: _AsListed(clip, frames)}, notices=(notice,))


@dataclass(frozen=True)
class _AsListed:
    """Frames of a source in any order."""

    source: FrameSource
    frames: np.ndarray

    def __len__(self) -> int:
        return len(self.frames)

    def read(self, indices: Sequence[int] | np.ndarray) -> Iterator[VideoFrame]:
        frames = self.frames[np.asarray(indices, np.int64)]
        for rising in np.split(frames, np.flatnonzero(np.diff(frames) < 0) + 1):
            yield from self.source.read(rising)
