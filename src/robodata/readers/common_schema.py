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
    tables = {id(entries): entries for _, entries in readable}  # readers share one table among equal episodes
    votes = _votes(tables, Counter(id(entries) for _, entries in readable))
    usual = {key: _usual(counts) for key, counts in votes.items()}
    # Skipping the episodes that lack what only a few have would throw most of the dataset away.
    rare = {key for key, counts in votes.items() if 2 * counts.total() < len(readable)}
    unusual = {identity: _unusual_keys(own, usual, rare) for identity, own in tables.items()}

    def with_departures(ref: EpisodeRef, own: Entries) -> EpisodeRef:
        found = [f for key in unusual[id(own)] for f in _departures(where(ref), key, own.get(key), usual[key])]
        return replace(ref, faults=(*ref.faults, *found)) if found else ref

    episodes = [ref if own is None else with_departures(ref, own) for ref, own in listed]
    features = {key: entry for key, entry in usual.items() if isinstance(entry, Feature)}
    cameras = {key: entry for key, entry in usual.items() if isinstance(entry, Camera)}
    return Schema(features, cameras), episodes, tuple(_rare_fault(key, readable, where) for key in sorted(rare))


def _votes(tables: Mapping[int, Entries], episodes: Counter[int]) -> dict[str, Counter[Feature | Camera]]:
    """Count, for each key, the episodes that have each form of it."""
    votes: dict[str, Counter[Feature | Camera]] = {}
    for identity, number in episodes.items():
        for key, entry in tables[identity].items():
            votes.setdefault(key, Counter())[entry] += number
    return votes


def _unusual_keys(own: Entries, usual: Entries, rare: set[str]) -> list[str]:
    return [key for key in usual if own.get(key) != usual[key] and (key in own or key not in rare)]


def _rare_fault(
    key: str, readable: Sequence[tuple[EpisodeRef, Entries]], where: Callable[[EpisodeRef], str]
) -> Problem:
    holders = [ref for ref, entries in readable if key in entries]
    cause = f"has {key}, which is in only {len(holders):,} of {count(len(readable), 'episode')}"
    places = frozenset((ref.file, ref.key) for ref in holders)
    return Problem(where(holders[0]), cause, f"pass --drop {key} or --common-features", key, "absent", places)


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
