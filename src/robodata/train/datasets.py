"""The iterable and the map-style dataset."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from robodata.errors import DataError, Problem, UsageError, count, log
from robodata.train.catalog import build_catalog, with_training_remedy
from robodata.train.normalize import Statistics
from robodata.train.order import Share, ShuffleBuffer, Work, draw_steps, sample_counts
from robodata.train.pictures import Decoding
from robodata.train.settings import Settings, check_whole
from robodata.train.windows import Draft, OpenEpisode, Sample

_STEPS, _EPISODES, _MIXING = range(3)  # keep the random streams apart
_RUN_BYTES = 200  # of the Python objects that stand for a waiting run


class _Windows(Settings):
    """What both datasets do. An episode's *place* is its position in the catalog."""

    statistics: Statistics

    def __post_init__(self) -> None:
        super().__post_init__()
        self._decoding = Decoding.choose(self.decoder, self.device)
        self._catalog = catalog = build_catalog(self)
        self.statistics = catalog.statistics
        lengths = np.array([entry.ref.length for entry in catalog.entries], np.int64)
        self._counts = sample_counts(lengths, None if self.full_sequence else catalog.source.schema.fps)
        # In shared memory, so that persistent workers see a new epoch and the main process sees what they skip.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()
        self._failed = torch.zeros(len(lengths), dtype=torch.bool).share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epoch.share_memory_()
        self._failed.share_memory_()

    def __repr__(self) -> str:
        sizes = f"{count(len(self._counts), 'episode')}, {count(int(self._counts.sum()), 'sample')} an epoch"
        return f"<{type(self).__name__} of {self.path}: {', '.join([sizes, *self.cameras])}>"

    @property
    def cameras(self) -> tuple[str, ...]:
        """The cameras in use: the main one, and then the wrist camera."""
        return tuple(self._catalog.cameras)

    @property
    def skipped(self) -> list[int]:
        """The numbers of the broken episodes met so far by this rank and its workers."""
        failed = (self._catalog.entries[place].ref.number for place in np.flatnonzero(self._failed).tolist())
        return sorted([*self._catalog.broken, *failed])

    def set_epoch(self, epoch: int) -> None:
        """Call before each epoch, on every rank, for a new order and a new draw of steps."""
        check_whole("epoch", epoch, 0)
        self._epoch.fill_(epoch)

    def _steps(self, place: int, epoch: int) -> np.ndarray:
        ref = self._catalog.entries[place].ref
        return draw_steps(ref.length, int(self._counts[place]), (self.seed, epoch, _STEPS, ref.number))

    def _open(self, place: int) -> OpenEpisode:
        return OpenEpisode(self._catalog, self._catalog.entries[place], self, self._decoding)

    def _fail(self, place: int, error: DataError) -> None:
        """Raise for a broken episode, or with `on_error="skip"` log and count it."""
        ref = self._catalog.entries[place].ref
        problems = error.problems or [Problem(self._catalog.source.where(ref), error.headline)]
        if self.on_error == "raise":
            raise DataError(f"episode {ref.number} of {self.path} is broken", with_training_remedy(problems)) from None
        if not self._failed[place]:
            self._failed[place] = True
            log.warning(f"episode {ref.number} is skipped: {problems[0]}")

    def _all_broken(self) -> DataError:
        return DataError(f"cannot train on {self.path}: every episode is broken")


@dataclass(eq=False, repr=False, kw_only=True)
class WindowDataset(_Windows, IterableDataset):
    """Samples of an episode's recent past and near future, shuffled, and split across ranks and DataLoader workers.

    docs/training.md describes the samples and every argument.
    """

    shuffle: bool = True
    buffer_size: int = 30_000
    equal_ranks: bool = False
    rank: int | None = None
    world_size: int | None = None

    def __post_init__(self) -> None:
        check_whole("buffer_size", self.buffer_size, 1)
        if self.rank is not None or self.world_size is not None:
            check_whole("rank", self.rank, 0)
            check_whole("world_size", self.world_size, (self.rank or 0) + 1)
        self._inherited_rank = (0, 1)
        super().__post_init__()

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is in no process group.
        return {**vars(self), "_inherited_rank": self._rank()}

    def __len__(self) -> int:
        """The samples that this rank yields in this epoch, if no episode turns out to be broken."""
        return len(self._rank_share(int(self._epoch)))

    def __iter__(self) -> Iterator[Sample]:
        worker, epoch = get_worker_info(), int(self._epoch)
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        share = self._rank_share(epoch)
        if not share and not number:
            log.warning(
                f"rank {self._rank()[0]} has no sample in epoch {epoch}, as there are too few episodes to go round. "
                "equal_ranks=True divides episodes"
            )
        share = share.part(number, workers, whole_episodes=not self.equal_ranks)
        failed: set[int] = set()
        works = self._works(share.pieces(), epoch, failed)
        if self.shuffle:
            random = np.random.default_rng((self.seed, epoch, _MIXING, self._rank()[0], number))
            drafts = ShuffleBuffer(self.buffer_size, self.buffer_bytes, random).mix(works)
        else:
            drafts = _in_order(works)
        if self.equal_ranks:
            drafts = itertools.islice(itertools.chain(drafts, self._replacements(share, epoch, failed)), len(share))
        return map(Draft.finish, drafts)

    def _rank(self) -> tuple[int, int]:
        if self.rank is not None and self.world_size is not None:
            return self.rank, self.world_size
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self._inherited_rank

    def _rank_share(self, epoch: int) -> Share:
        (rank, ranks), order = self._rank(), np.arange(len(self._counts))
        if self.shuffle:
            np.random.default_rng((self.seed, epoch, _EPISODES)).shuffle(order)
        whole = Share.of(order, self._counts)
        if self.equal_ranks and len(whole) < ranks:
            raise UsageError(f"an epoch has {count(len(whole), 'sample')}, too few for {ranks} equal ranks")
        if self.equal_ranks:
            whole = whole.first(len(whole) // ranks * ranks)
        return whole.part(rank, ranks, whole_episodes=not self.equal_ranks)

    def _works(self, pieces: Iterable[tuple[int, slice]], epoch: int, failed: set[int]) -> Iterator[Work]:
        def read(place: int, episode: OpenEpisode, steps: np.ndarray) -> list[Draft]:
            try:
                return [] if place in failed else episode.drafts(steps)
            except DataError as error:
                self._fail(place, error)
                failed.add(place)
                return []

        for place, samples in pieces:
            try:
                episode = self._open(place)
            except DataError as error:
                self._fail(place, error)
                failed.add(place)
            else:
                runs = episode.runs(self._steps(place, epoch)[samples])
                yield Work(runs, functools.partial(read, place, episode), episode.nbytes + _RUN_BYTES * len(runs))

    def _replacements(self, share: Share, epoch: int, failed: set[int]) -> Iterator[Draft]:
        """Yield replacements for the samples of skipped episodes, by repeating this process's share from its start."""
        order = np.roll(share.order, 1 - np.searchsorted(share.edges, share.start, "right")).tolist()
        while len(failed) < len(order):
            yield from _in_order(self._works(((p, slice(None)) for p in order if p not in failed), epoch, failed))
        raise self._all_broken()


def _in_order(works: Iterable[Work]) -> Iterator[Draft]:
    return (draft for work in works for steps in work.runs for draft in work.read(steps))


class IndexedWindowDataset(_Windows, Dataset):
    """The same samples by index, in the order of episodes and steps. Shuffling and splitting are a sampler's job."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._edges = np.append(0, np.cumsum(self._counts))
        self._recent: dict[int, OpenEpisode] = {}
        self._recent_bytes = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_recent": {}, "_recent_bytes": 0}

    def __len__(self) -> int:
        return int(self._edges[-1])

    def __getitem__(self, index: int) -> Sample:
        """With `on_error="skip"`, a sample that cannot be read is replaced by one of the next sound episode."""
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no sample {index}: the dataset has {len(self):,}")
        index = operator.index(index) % len(self)
        first, episodes = int(np.searchsorted(self._edges, index, "right")) - 1, len(self._counts)
        for place in (place % episodes for place in range(first, first + episodes)):
            steps = self._steps(place, int(self._epoch))
            try:
                return self._episode(place).drafts(steps[[(index - self._edges[first]) % len(steps)]])[0].finish()
            except DataError as error:
                self._fail(place, error)
        raise self._all_broken()

    def _episode(self, place: int) -> OpenEpisode:
        if (episode := self._recent.pop(place, None)) is None:
            episode = self._open(place)
            self._recent_bytes += episode.nbytes
        while self._recent and self._recent_bytes > self.buffer_bytes:
            self._recent_bytes -= self._recent.pop(next(iter(self._recent))).nbytes
        self._recent[place] = episode
        return episode
