"""Loads a source's episode for a check, which has no plan to refuse it first."""

from __future__ import annotations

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
