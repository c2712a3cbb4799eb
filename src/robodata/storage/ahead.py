"""Guesses which files will be opened next, so that they can be downloaded before they are waited for."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

_LEAST_EPISODES_AHEAD = 32
_RUN_OF_MISSES = 6  # fewer are a reader's look at each camera's first image, not a walk through the files
_MOST_NEIGHBOURS = 24


class Schedule:
    """A job's episodes in the order of their work units, and the one that each worker has in hand."""

    def __init__(self, units: Iterable[Sequence[str]] = (), files: Mapping[str, Sequence[str]] | None = None) -> None:
        self._units, self._files = list(units), files or {}
        self._places = {key: (u, at) for u, unit in enumerate(self._units) for at, key in enumerate(unit)}
        # Of several units that start with the same episode, one stands for all.
        self._waiting = dict.fromkeys(self._places[unit[0]][0] for unit in self._units)
        self._in_hand: dict[Hashable, str] = {}

    def start(self, worker: Hashable, episode: str | None) -> None:
        """Note what a worker does now: an episode, or None if it has ended."""
        self._in_hand.pop(worker, None)
        if episode in self._places:
            self._in_hand[worker] = episode
            self._waiting.pop(self._places[episode][0], None)

    def files_in_hand(self) -> dict[str, None]:
        return dict.fromkeys(path for key in self._in_hand.values() for path in self._files.get(key, ()))

    def upcoming_files(self) -> Iterator[str]:
        """Yield the files of the next episodes, those that are needed soonest first."""
        workers = max(len(self._in_hand), 2)
        most = max(_LEAST_EPISODES_AHEAD, 3 * workers)
        places = (self._places[key] for key in self._in_hand.values())
        started = [self._units[u][at + 1 : at + 1 + most] for u, at in places]
        waiting = [self._units[u][:most] for u in itertools.islice(self._waiting, most)]
        # A worker that is in the last episode of its unit goes on to a waiting unit.
        taken = workers - sum(map(bool, started))
        in_turn = itertools.chain.from_iterable(itertools.zip_longest(*started, *waiting[:taken]))
        episodes = itertools.chain(filter(None, in_turn), *waiting[taken:])
        return (path for key in itertools.islice(episodes, most) for path in self._files.get(key, ()))


class Neighbours:
    """Notices a reader that goes through a row of files, such as a folder of images or each episode's table."""

    def __init__(self) -> None:
        self._rows: dict[tuple[str, str], list[str]] = {}
        self._places: dict[tuple[str, str], dict[str, int]] = {}  # of the rows that are sorted
        self._opened: Counter[tuple[str, str]] = Counter()

    def add(self, path: str) -> None:
        for row in _rows_of(path):
            self._rows.setdefault(row, []).append(path)
            self._places.pop(row, None)

    def forget(self) -> None:
        self._opened.clear()

    def after(self, path: str, across_folders: bool) -> list[str]:
        """Note that a file is opened, and return those that will probably follow it."""
        following: list[str] = []
        for row in _rows_of(path)[: 1 + across_folders]:
            self._opened[row] += 1
            if (opened := self._opened[row]) >= _RUN_OF_MISSES:
                if row not in self._places:
                    self._rows[row].sort(key=_numbers_padded)
                    self._places[row] = {name: at for at, name in enumerate(self._rows[row])}
                at = self._places[row][path] + 1
                following += self._rows[row][at : at + min(opened, _MOST_NEIGHBOURS)]
        return following


def _rows_of(path: str) -> list[tuple[str, str]]:
    """A file's two rows: those of its kind in its folder, and those of its name in any folder."""
    folder, name = os.path.split(path)
    return [(folder, re.sub(r"\d+", "", name)), ("", name)]


def _numbers_padded(path: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path)
