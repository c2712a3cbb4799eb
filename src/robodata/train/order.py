"""Decides which steps an epoch holds, which process reads them, and in what order. Nothing here reads a file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

import numpy as np

from robodata.train.windows import Draft

Item = TypeVar("Item")

_SECONDS_A_SAMPLE = 5
_FIRST_EPISODES = 64  # opened before the first sample; the buffer fills on from there
_RUNS_WAITING = 256  # enough to part neighbouring steps by several batches


def sample_counts(lengths: np.ndarray, fps: Fraction | None) -> np.ndarray:
    """The samples that each episode gives: all its steps, or with `fps` one for every five seconds."""
    if fps is None:
        return lengths
    return np.clip(lengths * fps.denominator // (_SECONDS_A_SAMPLE * fps.numerator), 1, lengths)


def draw_steps(length: int, samples: int, seed: Sequence[int]) -> np.ndarray:
    if samples == length:
        return np.arange(length)
    return np.sort(np.random.default_rng(seed).choice(length, samples, replace=False))


@dataclass(frozen=True)
class Share:
    """Positions `start` to `stop` among the samples of episodes that are laid end to end in `order`."""

    order: np.ndarray
    edges: np.ndarray  # the position at which each episode starts, and the end
    start: int
    stop: int

    @classmethod
    def of(cls, order: np.ndarray, counts: np.ndarray) -> Share:
        edges = np.append(0, np.cumsum(counts[order]))
        return cls(order, edges, 0, int(edges[-1]))

    def __len__(self) -> int:
        return self.stop - self.start

    def part(self, number: int, parts: int, whole_episodes: bool) -> Share:
        """One of `parts` that do not overlap and are as even as can be."""
        cuts = self.start + np.array([number, number + 1]) * len(self) // parts
        if whole_episodes:
            cuts = self.edges[np.abs(self.edges - cuts[:, None]).argmin(axis=1)]
        return Share(self.order, self.edges, int(cuts[0]), int(cuts[1]))

    def first(self, samples: int) -> Share:
        return Share(self.order, self.edges, self.start, self.start + samples)

    def pieces(self) -> Iterator[tuple[int, slice]]:
        """Each episode in the share, and which of its samples."""
        if len(self):
            for at in range(
                np.searchsorted(self.edges, self.start, "right") - 1, np.searchsorted(self.edges, self.stop)
            ):
                edge = int(self.edges[at])
                yield int(self.order[at]), slice(max(self.start - edge, 0), self.stop - edge)


@dataclass(frozen=True, eq=False)
class Work:
    """An episode's runs of steps, the function that decodes one, and the memory that it holds meanwhile."""

    runs: Sequence[np.ndarray]
    read: Callable[[np.ndarray], Sequence[Draft]]
    nbytes: int


class ShuffleBuffer:
    """Mixes up to `size` steps of many episodes, in at most `limit` bytes.

    Steps wait as numbers, and a random run of them is decoded when it is due. The samples of the latest runs then wait
    a little longer, so that neighbouring steps seldom share a batch. Episodes take up to half of the bytes, and
    decoded samples the rest. One episode and one run are held whatever the limits are.
    """

    def __init__(self, size: int, limit: int, random: np.random.Generator) -> None:
        self._size, self._limit, self._random = size, limit, random
        self._runs: list[tuple[Work, np.ndarray]] = []
        self._runs_left: Counter[Work] = Counter()
        self._drafts: list[Draft] = []
        self._users: Counter[int] = Counter()  # of each waiting picture
        self._steps = self._episode_bytes = self._draft_bytes = 0

    def mix(self, episodes: Iterable[Work]) -> Iterator[Draft]:
        waiting = iter(episodes)
        self._admit(waiting, _FIRST_EPISODES)
        longest = 1
        while self._runs:
            work, steps = self._draw(self._runs)
            for draft in work.read(steps):
                self._drafts.append(draft)
                self._count(draft, 1)
            self._steps -= len(steps)
            self._runs_left[work] -= 1
            if not self._runs_left[work]:
                del self._runs_left[work]
                self._episode_bytes -= work.nbytes
            self._admit(waiting, 2)
            longest = max(longest, len(steps))
            most = min(self._size - 1, _RUNS_WAITING * (longest - 1)) if self._runs else 0
            while self._drafts and (len(self._drafts) > most or self._episode_bytes + self._draft_bytes > self._limit):
                draft = self._draw(self._drafts)
                self._count(draft, -1)
                yield draft

    def _admit(self, waiting: Iterator[Work], most: int) -> None:
        for _ in range(most):
            full = self._steps >= self._size or self._episode_bytes >= self._limit / 2
            if (self._runs and full) or (work := next(waiting, None)) is None:
                return
            self._runs += ((work, steps) for steps in work.runs)
            self._runs_left[work] = len(work.runs)
            self._steps += sum(map(len, work.runs))
            self._episode_bytes += work.nbytes

    def _draw(self, items: list[Item]) -> Item:
        at = self._random.integers(len(items))
        items[at], items[-1] = items[-1], items[at]
        return items.pop()

    def _count(self, draft: Draft, change: int) -> None:
        """A picture that several samples share counts once, for as long as any of them waits."""
        self._draft_bytes += change * draft.own_bytes
        for picture in (picture for frames in draft.pictures.values() for picture in frames):
            users = self._users.pop(id(picture), 0)
            if users + change:
                self._users[id(picture)] = users + change
            if not users or not users + change:
                self._draft_bytes += change * picture.nbytes
