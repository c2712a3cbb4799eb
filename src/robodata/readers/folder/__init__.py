"""Folders of CSV, Parquet or JSON logs beside videos or images. Each folder is one episode.

`discovery` groups the files, `contents` reads them, `choice` picks the features, `times` and `alignment` relate rows to
frames, and `readers/streams` puts them on one grid.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from pathlib import PurePosixPath as Name
from typing import Any

import numpy as np

from robodata.episode import Episode, EpisodeRef, Schema, Source, as_rate
from robodata.errors import DataError, Problem, UsageError
from robodata.format_options import parse_options
from robodata.formats.provenance import RECORD
from robodata.options import Describe
from robodata.readers.common_schema import common_schema
from robodata.readers.files import episode_numbers, walk
from robodata.readers.folder.alignment import STEADY_SECONDS
from robodata.readers.folder.discovery import SUFFIXES, EpisodeFiles, find_episodes, looks_like_recordings
from robodata.readers.folder.listing import Listed, Listing
from robodata.readers.folder.options import Options
from robodata.readers.folder.recording import Orders, Recording, paired_episode
from robodata.readers.layout.mapping import TASK, KeyMap, read_map
from robodata.readers.streams import Grid, grid_for
from robodata.readers.streams.coverage import Window
from robodata.readers.timestamps import timing_notices

__all__ = ["Options", "detect", "scan"]

_FILES_SNIFFED = 20_000


def detect(path: Path) -> bool:
    """What is left of a LeRobot dataset, or one of robodata's exports, is not taken for raw recordings."""
    if not path.is_dir() or (path / RECORD).exists():
        return False
    files = list(itertools.islice(_files(path), _FILES_SNIFFED))
    return not any(file.match("data/chunk-*/*") for file in files) and looks_like_recordings(files)


def scan(path: Path, describe: Describe) -> Source:
    options, keymap = parse_options(describe.src_option, Options), read_map(describe.map)
    if options.fps is None and keymap.fps:
        options = replace(options, fps=float(keymap.fps))
    episodes = _episodes(path, describe, options)
    listing = Listing(path, keymap, options)
    for files, number in zip(episodes, episode_numbers([files.id for files in episodes])):
        listing.add(files, number)
    listing.check_map()
    keys = listing.usual_keys()
    role_problems = listing.role_problems(keys)
    grid = _grid(listing)
    fps = grid.fps if grid else listing.paired_rate(describe.src_fps is not None)

    read_at = as_rate(describe.src_fps) if describe.src_fps else fps
    source = Source(path, Schema({}, {}), (), _Loader(path, keymap, options, grid, read_at))
    listed = [(ref, item.entries) for item in listing.items for ref in _refs(item, grid)]
    schema, refs, faults = common_schema(listed, source.where)
    if len(refs) > len(episodes):
        refs = [replace(ref, number=number) for number, ref in enumerate(refs)]
    robots = Counter(item.robot for item in listing.items if item.robot)
    record: dict[str, Any] = {"mapping": listing.mapping(keys)}
    return replace(
        source,
        schema=replace(schema, fps=fps, robot=keymap.robot or max(robots, key=robots.__getitem__, default=None)),
        episodes=refs,
        faults=(*role_problems, *faults),
        notices=(*keymap.notices, *listing.notices, *(grid.notices if grid else ())),
        files=[*keymap.files, *listing.files],
        record={**record, **grid.record} if grid else record,
        inventory=listing.inventory,
    )


def _files(path: Path) -> Iterator[Name]:
    return (Name(*file.parts[len(path.parts) :]) for file in walk(path, SUFFIXES))


def _episodes(path: Path, describe: Describe, options: Options) -> list[EpisodeFiles]:
    if not path.is_dir():
        raise DataError.at(path, "is a file; give the folder that holds it")
    task_table = Path(describe.tasks).resolve() if describe.tasks else None
    files = [
        f for f in _files(path) if not (task_table and f.name == task_table.name and (path / f).samefile(task_table))
    ]
    folders = None
    if options.folders:
        if Name(options.folders).is_absolute() or not Name(options.folders).parts:
            raise UsageError("the option folders takes a pattern within the source, such as '*/take_*'")
        depth = len(Name(options.folders).parts)
        folders = {Name(*file.parts[:depth]) for file in files if len(file.parts) > depth}
        folders = {folder for folder in folders if folder.match(options.folders)}
    if not (episodes := find_episodes(files, folders)):
        raise DataError.at(path, f"holds no folder {options.folders or 'of tables, videos or images'}")
    return episodes


def _grid(listing: Listing) -> Grid | None:
    """Return the grid if any episode has times. One without them is then a fault."""
    coverages = [item.coverage for item in listing.items if item.coverage]
    if not coverages:
        return None
    for item in listing.items:
        if item.is_paired:
            item.fault(Problem(item.where, "has no times, which other episodes have"))
    return grid_for(coverages, listing.options, str(listing.root))


@dataclass(frozen=True)
class _Detail:
    files: EpisodeFiles
    orders: Orders
    window: Window | None = None

    @property
    def identifying_files(self) -> tuple[str, ...]:
        """All of the episode's files: its main one may hold only a task, and be the same in every episode."""
        return tuple(map(str, self.files.files))


def _refs(item: Listed, grid: Grid | None) -> Iterator[EpisodeRef]:
    ref = replace(item.ref, detail=_Detail(item.files, item.keys))
    if grid is None or item.coverage is None:
        yield ref
        return
    for span in item.coverage.spans(grid.fps):
        yield replace(
            ref,
            length=span.length,
            key=span.key,
            id=f"{ref.id}#{span.key}" if span.key else ref.id,
            faults=(*ref.faults, *span.faults),
            detail=replace(ref.detail, window=None if span.part is None else span.window),
        )


@dataclass(frozen=True)
class _Loader:
    root: Path
    keymap: KeyMap
    options: Options
    grid: Grid | None
    fps: Fraction | None

    def __call__(self, ref: EpisodeRef) -> Episode:
        recording = Recording.read(self.root, ref.detail.files, self.keymap, self.options)
        recording.reorder(ref.detail.orders)
        alignment = recording.align()
        tracks = recording.tracks(alignment)
        notices = alignment.episode_notices
        if self.grid:
            episode = self.grid.episode(tracks, str(self.root / ref.file), ref.detail.window)
        else:
            episode = paired_episode(tracks)
            for series in alignment.cameras.values():
                seconds = series.footage.seconds if series.footage else None
                if seconds is not None and len(seconds) > 2 and np.ptp(np.diff(seconds)) > STEADY_SECONDS:
                    notices += timing_notices(series.name, seconds, self.fps)
        columns = dict(episode.columns)
        tasks = columns.pop(TASK, episode.tasks)
        notices = list(dict.fromkeys([*episode.notices, *notices]))
        return replace(episode, columns=columns, tasks=tasks, notices=tuple(notices), faults=tuple(recording.problems))
