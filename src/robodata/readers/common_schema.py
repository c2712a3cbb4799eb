"""Finds one schema for episodes that each describe themselves, and marks those that depart from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from robodata.episode import Camera, EpisodeRef, Feature, Schema
from robodata.errors import Problem, count

Entries = Mapping[str, Feature | Camera]


def common_schema(
    listed: Sequence[tuple[EpisodeRef, Entries | None]], where: Callable[[EpisodeRef], str]
) -> tuple[Schema, list[EpisodeRef], tuple[Problem, ...]]:
    """The schema that most episodes have, the episodes with their departures as faults, and faults of the whole.

    An episode that could not be read has None for its entries. Number types that differ are widened.
    """
    readable = [(ref, entries) for ref, entries in listed if entries is not None]
    votes: dict[str, Counter[Feature | Camera]] = {}
    distinct = {id(entries): entries for _, entries in readable}  # readers share one table among equal episodes
    for identity, number in Counter(id(entries) for _, entries in readable).items():
        for key, entry in distinct[identity].items():
            votes.setdefault(key, Counter())[entry] += number
    usual = {key: _usual(counts) for key, counts in votes.items()}

    # Skipping the episodes that lack what only a few have would throw most of the dataset away.
    rare = {key for key, counts in votes.items() if 2 * counts.total() < len(readable)}
    faults = []
    for key in sorted(rare):
        holders = [ref for ref, entries in readable if key in entries]
        cause = f"has {key}, which is in only {len(holders):,} of {count(len(readable), 'episode')}"
        remedy = f"pass --drop {key} or --common-features"
        places = frozenset((ref.file, ref.key) for ref in holders)
        faults.append(Problem(where(holders[0]), cause, remedy, key, "absent", places))

    unusual = {
        identity: [(k, own.get(k)) for k in usual if own.get(k) != usual[k] and (k in own or k not in rare)]
        for identity, own in distinct.items()
    }
    episodes = []
    for ref, own in listed:
        found = [f for key, entry in unusual.get(id(own), ()) for f in _departures(where(ref), key, entry, usual[key])]
        episodes.append(replace(ref, faults=(*ref.faults, *found)) if found else ref)
    features = {key: entry for key, entry in usual.items() if isinstance(entry, Feature)}
    cameras = {key: entry for key, entry in usual.items() if isinstance(entry, Camera)}
    return Schema(features, cameras), episodes, tuple(faults)


def _alike(a: Feature | Camera, b: Feature | Camera) -> bool:
    """The same but for the type of number."""
    return isinstance(a, Feature) and isinstance(b, Feature) and a.numeric and b.numeric and a.shape == b.shape


def _usual(counts: Counter[Feature | Camera]) -> Feature | Camera:
    entry = counts.most_common(1)[0][0]
    dtypes = [other.dtype for other in counts if isinstance(other, Feature) and _alike(entry, other)]
    return replace(entry, dtype=np.result_type(*dtypes).name) if isinstance(entry, Feature) and dtypes else entry


def _departures(where: str, key: str, own: Feature | Camera | None, usual: Feature | Camera) -> list[Problem]:
    if own is None:
        remedy = f"pass --drop {key} or --common-features"
        return [Problem(where, f"has no {key}, which other episodes have", remedy, key, "absent")]
    cause = f"{key} is {own}, but {usual} in other episodes"
    if isinstance(own, Camera) and isinstance(usual, Camera):
        if replace(own, width=usual.width, height=usual.height) == usual:
            return [Problem(where, cause, f"pass --size {usual.width}x{usual.height}", key, "size")]
    elif _alike(own, usual):
        return []
    return [Problem(where, cause, f"pass --drop {key}", key)]
