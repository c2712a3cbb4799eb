"""Loads a source's episode for a check, which has no plan to refuse it first."""

from __future__ import annotations

import threading
from dataclasses import replace

from robodata.episode import Episode, EpisodeRef, Source
from robodata.errors import DataError


def read_within_limits(source: Source, ref: EpisodeRef) -> Episode:
    """Raises `DataError` without loading an episode that its reader refuses as a whole, as it does one past a limit."""
    if refusals := [fault for fault in ref.faults if fault.feature is None and not fault.kind]:
        raise DataError("", refusals)
    try:
        return source.read(ref)
    except MemoryError:
        raise DataError.at(source.where(ref), "does not fit into memory") from None


class Loader:
    """Reads episodes for several threads. Readers may keep files open between episodes, so one reads at a time."""

    def __init__(self, source: Source) -> None:
        self.source, self._lock = source, threading.Lock()

    def __call__(self, ref: EpisodeRef) -> Episode:
        with self._lock:
            return read_within_limits(self.source, ref)

    def locked_source(self) -> Source:
        """Return the source with this loader as its reader, for code that calls `Source.read` itself."""
        return replace(self.source, load=self, steps=())

    def cameras(self, episode: Episode) -> list[str]:
        """Return the cameras that have images to show."""
        return [key for key in self.source.schema.cameras if len(episode.cameras.get(key, ()))]
