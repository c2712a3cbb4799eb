"""Reads a dataset's numbers once, in the order in which they are stored, so that any step is then cheap to reach.

Training visits episodes at random, which parquet's large row groups make slow. So states and actions are copied to an
unnamed temporary file and mapped into memory, where workers share them.
"""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import IO

import numpy as np

from robodata.episode import Episode, EpisodeRef, FrameSource, Source
from robodata.errors import DataError, Problem, Report, UsageError, count, log, log_notice, reworded, some
from robodata.mirrored import download_tree
from robodata.stats.numeric import DatasetStats
from robodata.train.choose import INSTRUCTION, choose_cameras, choose_columns, choose_episodes, choose_source
from robodata.train.normalize import Statistics, fit, shared_columns
from robodata.train.rows import MappedRows
from robodata.train.settings import Settings
from robodata.transforms.features import conformed, keep_as
from robodata.video.decode import VideoClip

_SKIP = 'pass on_error="skip" to leave such episodes out'
_OTHER = "choose another with camera=, wrist_camera=, state_key= or action_key="
_NUMBERS = ("state", "action")


@dataclass(frozen=True, slots=True)
class Entry:
    """An episode that gives samples."""

    ref: EpisodeRef  # with the true length
    start: int  # its first row in the catalog
    clips: tuple[VideoClip, ...] | None  # None if its pictures are reached only through the reader


@dataclass(frozen=True)
class Catalog:
    source: Source
    cameras: Sequence[str]  # the main one first
    entries: Sequence[Entry]
    rows: MappedRows  # a record a step: `state` and `action` as stored, and `text`, a number in `texts`
    texts: Sequence[str]
    statistics: Statistics
    broken: Sequence[int]  # the numbers of the chosen episodes that were left out

    def pictures(self, entry: Entry) -> Sequence[FrameSource]:
        if entry.clips is not None:
            return entry.clips
        episode = self.source.read(entry.ref)
        if episode.length != entry.ref.length:
            raise DataError.at(episode.where, "the episode has changed since the dataset was opened")
        return [episode.cameras[key] for key in self.cameras]


def with_training_remedy(problems: Sequence[Problem]) -> list[Problem]:
    """Return the problems with training's own remedy, in place of those that name a command-line flag."""
    return [
        replace(p, remedy=f"{p.remedy}, or {_SKIP}" if p.remedy and "--" not in p.remedy else _SKIP) for p in problems
    ]


def build_catalog(settings: Settings) -> Catalog:
    source = choose_source(settings)
    download_tree(source.root)  # training reads at random, so a cache would fetch each file again and again
    headline = f"cannot train on {source.name}"
    columns, cameras = _usable_features(source, settings, headline)
    for notice in source.notices:
        log_notice(reworded(notice, f"{source.name}: {notice}"))
    chosen = choose_episodes(source, settings)
    if settings.split is None and len(splits := dict.fromkeys(ref.split for ref in chosen)) > 1:
        log.warning(f"{source.name}: the splits {', '.join(splits)} are all used; split= chooses among them")

    with tempfile.TemporaryFile() as file:
        survey = _Survey(source, settings, columns, cameras, file)
        survey.run({ref.number for ref in chosen})
        faults = [fault for faults in survey.broken.values() for fault in faults]
        if faults and settings.on_error == "raise":
            raise DataError(headline, with_training_remedy(list(dict.fromkeys(faults))))
        for number, (first, *_) in survey.broken.items():
            log.warning(f"episode {number} is skipped: {first}")
        if not survey.entries:
            raise DataError(f"{headline}: no sound episode of at least 2 steps is left")
        file.flush()
        rows = MappedRows(os.dup(file.fileno()), survey.record)
    narrowed = conformed(keep_as(source, {key: key for key in cameras}))
    texts, statistics = list(survey.texts), survey.statistics()
    return Catalog(
        replace(narrowed, episodes=()), cameras, survey.entries, rows, texts, statistics, list(survey.broken)
    )


def _usable_features(source: Source, settings: Settings, headline: str) -> tuple[list[str], list[str]]:
    """Return the columns and cameras to train on, or raise if the source as a whole cannot give them."""
    if whole := [fault for fault in source.faults if fault.feature is None]:
        raise DataError(headline, whole)
    if not source.schema.features and (faults := [fault for ref in source.episodes for fault in ref.faults]):
        raise DataError(headline, faults)
    columns, cameras = choose_columns(source.schema, settings), choose_cameras(source.schema, settings)
    if faults := _faults_of(source.faults, [*columns, *cameras]):
        raise DataError(headline, [replace(fault, remedy=_OTHER) for fault in faults])
    if source.schema.fps is None and not settings.full_sequence:
        raise UsageError(
            f"{source.name} does not store its frame rate, which sets the number of steps drawn from an episode. "
            "Pass describe=robodata.Describe(src_fps=N), or full_sequence=True"
        )
    return columns, cameras


def _faults_of(faults: Sequence[Problem], keys: Collection[str]) -> list[Problem]:
    return [fault for fault in faults if fault.feature is None or fault.feature in keys]


@dataclass
class _Survey:
    """One pass over the chosen episodes, and over the others too where statistics are to be computed."""

    source: Source
    settings: Settings
    columns: list[str]  # the state and the action first
    cameras: list[str]
    file: IO[bytes]
    entries: list[Entry] = field(default_factory=list)
    texts: dict[str, int] = field(default_factory=dict)
    broken: dict[int, Sequence[Problem]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        features = [self.source.schema.features[key] for key in self.columns[:2]]
        widths = [math.prod(feature.shape) for feature in features]
        kinds = [np.result_type(feature.dtype, np.float32) for feature in features]
        self.record = np.dtype([*zip(_NUMBERS, kinds, [(width,) for width in widths]), ("text", np.int32)])
        self._shared = shared_columns(features[0], features[1], self.settings.share_statistics)
        self._totals: dict[str, DatasetStats] = {}
        self._wordless: list[int] = []
        if (given := self.settings.statistics) is not None:
            for key, width, scale in zip(self.columns, widths, (given.state, given.action)):
                if scale.low is not None and len(scale.low) != width:
                    raise UsageError(f"statistics has {len(scale.low)} dimensions for {key}, which has {width}")
        elif self.settings.normalization != "none":
            frames = sum(ref.length for ref in self.source.episodes)
            self._totals = {name: DatasetStats((width,), frames) for name, width in zip(_NUMBERS, widths)}

    def run(self, chosen: Collection[int]) -> None:
        # Cameras are not checked with the numbers: a missing video must not change the statistics.
        used = [*self.columns, *self.cameras]
        numbers = conformed(keep_as(self.source, {key: key for key in self.columns}))
        whole = conformed(keep_as(self.source, {key: key for key in used}))
        report, short, uncounted = Report(), [], []
        for ref in self.source.episodes:
            episode = None
            if ref.number in chosen:
                episode, faults = _read(whole, ref, used)
                if episode is None:
                    self.broken[ref.number] = faults
            counts_only = episode is None
            if counts_only and self._totals:
                episode, _ = _read(numbers, ref, self.columns)
                if episode is None and ref.number not in chosen:
                    uncounted.append(ref.number)
            if episode is None:
                continue
            rows = self._rows(episode)
            for name, total in self._totals.items():
                total.add(rows[name])
            if counts_only:
                continue
            for notice in episode.notices:
                report.notice(reworded(notice, f"{self.source.name}: {notice}"))
            if episode.length < 2:
                short.append(ref.number)
            else:
                self._keep(episode, rows)
        if short:
            log.warning(f"{self.source.name}: {count(len(short), 'episode')} under 2 steps passed over: {some(short)}")
        if wordless := self._wordless:
            log.warning(
                f"{self.source.name}: the instruction is empty in {count(len(wordless), 'episode')}: {some(wordless)}. "
                "Leave them out with episodes=, or label them with describe=robodata.Describe(tasks=FILE)"
            )
        if uncounted:
            log.warning(f"{self.source.name}: the statistics leave out the unreadable episode {some(uncounted)}")

    def statistics(self) -> Statistics:
        if not self._totals:
            return self.settings.statistics or Statistics()
        state, action = (total.result() for total in self._totals.values())
        return fit(state, action, self.settings.normalization, self._shared)

    def _rows(self, episode: Episode) -> np.ndarray:
        rows = np.empty(episode.length, self.record)
        for name, key in zip(_NUMBERS, self.columns):
            rows[name] = episode.columns[key].reshape(episode.length, -1)
        return rows

    def _keep(self, episode: Episode, rows: np.ndarray) -> None:
        stated = episode.columns[INSTRUCTION].reshape(-1)[0] if INSTRUCTION in episode.columns else None
        if isinstance(stated, bytes):
            stated = stated.decode(errors="replace")
        texts = [stated] if isinstance(stated, str) and episode.ref.task_from != "user" else episode.tasks
        if not str(texts[0]).strip():
            self._wordless.append(episode.ref.number)
        rows["text"] = [self.texts.setdefault(str(text), len(self.texts)) for text in texts]
        sources = [episode.cameras[key] for key in self.cameras]
        clips = tuple(replace(source, stats=None) for source in sources if isinstance(source, VideoClip))
        ref = replace(episode.ref, length=episode.length)
        start = self.file.tell() // self.record.itemsize
        self.entries.append(Entry(ref, start, clips if len(clips) == len(sources) else None))
        self.file.write(rows.tobytes())


def _read(source: Source, ref: EpisodeRef, keys: Collection[str]) -> tuple[Episode | None, Sequence[Problem]]:
    """The episode, or what is wrong with it."""
    if faults := _faults_of(ref.faults, keys):
        return None, faults
    try:
        return source.read(ref), ()
    except DataError as error:
        return None, error.problems or [Problem(source.where(ref), error.headline)]
