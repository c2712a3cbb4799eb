"""Divides a job's episodes into work units. The division depends on the sources and options, never on the workers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from robodata.episode import EpisodeRef, Source
from robodata.writers import Writer

_WANTED_UNITS = 256  # enough to keep a large machine evenly loaded
_LEAST_SECONDS = 0.25  # below this, a unit's own overhead shows
_MOST_EPISODES = 1000


@dataclass(frozen=True)
class Unit:
    """A run of consecutive episodes, each with the position of its source."""

    number: int
    episodes: tuple[tuple[int, EpisodeRef], ...]
    seconds: float  # a rough estimate of the work, for scheduling
    fills_files: bool  # its files are final; otherwise finalize packs them with those of its neighbours

    @property
    def frames(self) -> int:
        return sum(ref.length for _, ref in self.episodes)


def divide(sources: Sequence[Source], writer: Writer) -> list[Unit]:
    """Divide the episodes into units. They keep their order, except that each split is brought together."""
    episodes = [(at, ref) for at, source in enumerate(sources) for ref in source.episodes]
    splits = list(dict.fromkeys(ref.split for _, ref in episodes))
    episodes.sort(key=lambda item: splits.index(item[1].split))

    frames = sum(ref.length for _, ref in episodes)
    sizing = writer.sizing()
    share = frames / _WANTED_UNITS
    if fills_files := 0 < sizing.file_frames <= (math.inf if sizing.copies else 2 * share):
        limit = float(sizing.file_frames)
    else:
        limit = max(share, _LEAST_SECONDS / sizing.seconds_per_frame)

    runs: list[list[tuple[int, EpisodeRef]]] = []
    held = 0
    for item in episodes:
        if not runs or held + item[1].length > limit or (len(runs[-1]) == _MOST_EPISODES and not fills_files):
            runs.append([])
            held = 0
        runs[-1].append(item)
        held += item[1].length
    return [
        Unit(number, tuple(run), sum(ref.length for _, ref in run) * sizing.seconds_per_frame, fills_files)
        for number, run in enumerate(runs)
    ]
