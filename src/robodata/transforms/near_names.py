"""Finds the existing key that a new one may be a slip for."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

_LEAST_SIMILARITY = 0.75


def near_name(name: str, known: Iterable[str]) -> str | None:
    """Only the words that differ are compared, since keys share long beginnings such as observation.images."""
    similarities = {key: _similarity(_words(name), _words(key)) for key in known}
    nearest = max(similarities, key=similarities.__getitem__, default=None)
    return nearest if nearest and similarities[nearest] >= _LEAST_SIMILARITY else None


def _words(key: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", key.lower())


def _similarity(words: list[str], others: list[str]) -> float:
    if "".join(words) == "".join(others):
        return 1
    if others[:1] in (["observation"], ["next"]) and words in (others[1:], ["obs", *others[1:]]):
        return 1
    for _ in range(2):  # from each end
        while words and others and words[0] == others[0]:
            words, others = words[1:], others[1:]
        words, others = words[::-1], others[::-1]
    own, other = "".join(words), "".join(others)
    if re.findall(r"\d+", own) != re.findall(r"\d+", other):  # cam_1 and cam_2 are meant to differ
        return 0
    if len(own) > 2 and sorted(own) == sorted(other):
        return 0.9
    return difflib.SequenceMatcher(None, own, other).ratio()
