"""Finds episodes whose last row has no action, as recorders write after the final observation."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from robodata.episode import ACTION, Feature
from robodata.errors import DataError
from robodata.readers.lerobot import samples
from robodata.readers.lerobot.tables import Found

_FILES_PROBED = 64
_ROWS_PROBED = 500_000


def padded_episodes(found: Mapping[int, Found]) -> set[int]:
    """Return the episodes in whose last row, and not the one before it, every action value is NaN or empty.

    Listing must stay quick, so all of a large dataset is read only if a sample of it has such an episode.
    """
    usable = {number: episode for number, episode in found.items() if episode.length > 1 and not episode.faults}
    sample = _sample(usable)
    padded = set(_padded(list(sample.items())))
    rest = [(number, episode) for number, episode in usable.items() if number not in sample] if padded else []
    return padded.union(_padded(rest))


def _sample(episodes: Mapping[int, Found]) -> dict[int, Found]:
    """Return the first episodes of data files from all over the dataset: every episode, if it is small."""
    files = list(dict.fromkeys(episode.file for episode in episodes.values()))
    chosen = set(files[:: max(math.ceil(len(files) / _FILES_PROBED), 1)])
    sample = {number: episode for number, episode in episodes.items() if episode.file in chosen}
    if sum(episode.length for episode in sample.values()) <= _ROWS_PROBED:
        return sample
    return {number: episode for number, episode in sample.items() if episode.start < _ROWS_PROBED / len(chosen)}


def _padded(episodes: Sequence[tuple[int, Found]]) -> Iterator[int]:
    for table, group in itertools.groupby(episodes, lambda item: item[1].table):
        in_file = list(group)
        ends = {episode.start + episode.length - 1: number for number, episode in in_file}
        rows = sorted({*ends, *(end - 1 for end in ends)})
        try:
            blank = [_blank_rows(samples.batches(table, key, 1024), rows) for key in _action_columns(in_file[0][1])]
        except DataError:  # reported when the episode is loaded
            continue
        everywhere = set.intersection(*blank) if blank else set()
        yield from (number for end, number in ends.items() if end in everywhere and end - 1 not in everywhere)


def _action_columns(episode: Found) -> list[str]:
    if episode.layout is None:
        return []
    entries, parts = episode.layout.entries, episode.layout.storage.parts
    keys = [ACTION] if ACTION in entries else [key for key in entries if key.startswith((f"{ACTION}.", "actions"))]
    numeric = [key for key in keys if isinstance(entry := entries[key], Feature) and entry.numeric]
    return [column for key in numeric for column in parts.get(key, [key])]


def _blank_rows(batches: Iterator[pa.Array], rows: Sequence[int]) -> set[int]:
    """Those of the rising `rows` that hold no number."""
    blank, first, batch = set(), 0, next(batches, ())
    for row in rows:
        while len(batch) and row >= first + len(batch):
            first, batch = first + len(batch), next(batches, ())
        if len(batch) and _is_blank(batch[row - first].as_py()):
            blank.add(row)
    return blank


def _is_blank(value: object) -> bool:
    return all(map(_is_blank, value)) if isinstance(value, list) else value is None or value != value
