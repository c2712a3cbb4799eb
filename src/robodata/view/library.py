"""The datasets that are being viewed, with their episodes by number."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from robodata.checks.loading import Loader
from robodata.episode import Episode, EpisodeRef, Source
from robodata.errors import RobodataError

_EPISODES_HELD = 6  # the one on screen, its neighbours, and those of a second tab


class NotFound(RobodataError):
    """A request names an episode, camera or feature that does not exist."""


@dataclass(frozen=True)
class Entry:
    """One listed episode."""

    source_at: int  # the position of its source
    source: Source
    ref: EpisodeRef


class Library:
    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.loaders = [Loader(source) for source in sources]
        self.entries = {
            source.number_of(ref): Entry(at, source, ref)
            for at, source in enumerate(sources)
            for ref in source.episodes
        }
        self.episode = functools.lru_cache(_EPISODES_HELD)(self._load)

    def entry(self, number: int) -> Entry:
        if number not in self.entries:
            raise NotFound(f"there is no episode {number}")
        return self.entries[number]

    def _load(self, number: int) -> Episode:
        entry = self.entry(number)
        return self.loaders[entry.source_at](entry.ref)
