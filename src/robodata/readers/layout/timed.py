"""Synchronises the arrays of HDF5 and npz files by the clocks that `--src-option time=KEY` names."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from robodata.episode import Episode, EpisodeRef, Feature, Source
from robodata.errors import DataError, some, unknown
from robodata.format_options import parse_options
from robodata.options import Describe
from robodata.readers.layout.mapping import TASK, find_key
from robodata.readers.layout.records import Column, Layout
from robodata.readers.streams import Coverage, Grid, Track, cover, grid_for
from robodata.readers.streams.clocks import ClockOptions, nanoseconds, stored_clock, units_of
from robodata.readers.streams.options import pairs
from robodata.readers.streams.tracks import names_of
from robodata.video.frames import pick

Load = Callable[[EpisodeRef], Episode]  # takes a ref whose detail has a `layout` and a `window`


def clock_keys(describe: Describe) -> tuple[str, ...]:
    return parse_options(describe.src_option, ClockOptions).time if describe.src_option else ()


def on_clocks(source: Source, describe: Describe) -> Source:
    """Return the source with its episodes on one grid, if the options name any clock. Their layouts have `rows`."""
    options = parse_options(describe.src_option, ClockOptions)
    if not options.time:
        return source
    _check_keys(source, options)
    arrays, notices = _TimedArrays(source.load, options), dict[str, None]()
    listed: list[tuple[EpisodeRef, Coverage | None]] = []
    for ref in source.episodes:
        coverage = None
        if ref.detail and all(fault.feature for fault in ref.faults):
            try:
                tracks, notice = arrays.tracks(ref, source.where(ref))
                coverage, notices[notice] = cover(tracks, options, source.where(ref)), None
            except DataError as error:
                ref = replace(ref, faults=(*ref.faults, *error.problems))
        listed.append((ref, coverage))
    coverages = [coverage for _, coverage in listed if coverage]
    if not coverages:
        return replace(source, episodes=[ref for ref, _ in listed])
    grid = grid_for(coverages, options, str(source.root))
    refs = [part for ref, coverage in listed for part in (_parts(ref, coverage, grid) if coverage else [ref])]
    if len(refs) > len(listed):
        refs = [replace(ref, number=number) for number, ref in enumerate(refs)]
    return replace(
        source,
        schema=replace(source.schema, fps=grid.fps),
        episodes=refs,
        load=_OnGrid(arrays, grid, str(source.root)),
        notices=(*source.notices, *notices, *grid.notices),
        record={**source.record, **grid.record},
    )


def _check_keys(source: Source, options: ClockOptions) -> None:
    layouts = {ref.detail.layout for ref in source.episodes if ref.detail}
    known = dict.fromkeys(key for layout in layouts for key, _ in layout.rows)
    names = [n for layout in layouts for feature, key in _streams(layout) for n in names_of(feature, key)]
    for name, key in pairs(options.time) if layouts else ():
        if find_key(key, known) is None:
            raise unknown("time key", key, known)
        if name and name not in names:
            raise unknown("stream in --src-option time", name, dict.fromkeys(names))


def _parts(ref: EpisodeRef, coverage: Coverage, grid: Grid) -> list[EpisodeRef]:
    return [
        replace(
            ref,
            length=span.length,
            key=f"{ref.key} {span.key}".strip(),
            faults=(*ref.faults, *span.faults),
            detail=replace(ref.detail, window=None if span.part is None else span.window),
        )
        for span in coverage.spans(grid.fps)
    ]


def _streams(layout: Layout) -> list[tuple[str, str]]:
    """Return the feature and the key of each array that the layout uses."""
    streams = [(column.feature, key) for column in layout.columns for key in column.keys]
    streams += [(camera.feature, camera.key) for camera in layout.cameras]
    return [*streams, (TASK, layout.task)] if layout.task else streams


@dataclass(frozen=True)
class _TimedArrays:
    """Reads each array at its own length, through the format's loader."""

    load: Load
    options: ClockOptions

    def tracks(self, ref: EpisodeRef, where: str) -> tuple[list[Track], str]:
        """Return an episode's tracks without their samples, and the notice that names their clocks."""
        layout: Layout = ref.detail.layout
        rows = dict(layout.rows)
        streams = [(feature, key) for feature, key in _streams(layout) if feature not in self.options.ignore]
        clock_keys = [self._clock_key(feature, key, rows, layout.spare_rows, where) for feature, key in streams]
        clocks = {key: stored_clock(key, self._column(ref, key, rows[key]), where) for key in dict.fromkeys(clock_keys)}
        units = units_of(list(clocks.values()), self.options, where)
        times = {key: nanoseconds(clock, units[clock], where) for key, clock in clocks.items()}
        cameras = {camera.feature for camera in layout.cameras}
        tracks = [
            Track(feature, key, times[clock][: rows[key]], camera=feature in cameras, on_change=feature == TASK or None)
            for (feature, key), clock in zip(streams, clock_keys)
        ]
        return tracks, f"times are read from {', '.join(f'{clock.name} ({unit})' for clock, unit in units.items())}"

    def _clock_key(self, feature: str, key: str, rows: Mapping[str, int], spare: int, where: str) -> str:
        """Return the clock that is given for an array, or else the one with as many rows that is named most alike."""
        given = [(name, find_key(clock, rows)) for name, clock in pairs(self.options.time)]
        own = [clock for name, clock in given if clock and name in names_of(feature, key)]
        if not own and any(clock == key for _, clock in given):
            return key
        offered = own[-1:] or list(dict.fromkeys(clock for name, clock in given if clock and not name))
        best = _best_clocks(key, offered, rows, spare)
        if len(best) == 1:
            return best[0]
        counts = some(f"{clock} has {rows[clock]:,}" for clock in offered) or "no clock is given for it"
        cause = f"{key} may go by any of {some(best)}" if best else f"{key} has {rows[key]:,} rows, but {counts}"
        raise DataError.at(where, cause, f"name its clock with --src-option {shlex.quote(f'time={key}:KEY')}")

    def _column(self, ref: EpisodeRef, key: str, length: int) -> np.ndarray:
        layout = Layout((Column(key, (key,), Feature("float64")),), ())
        return self._read(ref, layout, length).columns[key]

    def _read(self, ref: EpisodeRef, layout: Layout, length: int) -> Episode:
        return self.load(replace(ref, length=length, detail=replace(ref.detail, layout=layout)))

    def filled(self, ref: EpisodeRef, track: Track) -> tuple[Track, Episode]:
        """Return the track with its samples, and the loader's episode for its notices and faults."""
        layout: Layout = ref.detail.layout
        columns = [replace(c, keys=(track.name,)) for c in layout.columns if c.feature == track.feature]
        cameras = tuple(camera for camera in layout.cameras if camera.feature == track.feature)
        task = layout.task if track.feature == TASK else None
        own = Layout(tuple(columns), cameras, task, skip_first=layout.skip_first)
        length = min(len(track.times_ns), dict(layout.rows)[track.name] - (track.name in layout.skip_first))
        episode, track = self._read(ref, own, length), replace(track, times_ns=track.times_ns[:length])
        if track.camera:
            return replace(track, values=pick(episode.cameras[track.feature], np.arange(length))), episode
        return replace(track, values=episode.tasks if task else episode.columns[track.feature]), episode


def _best_clocks(key: str, offered: Sequence[str], rows: Mapping[str, int], spare: int) -> list[str]:
    """An array may differ from its clock by the `spare` row that follows the last action."""
    fitting = [clock for clock in offered if rows[clock] == rows[key]]
    fitting = fitting or [clock for clock in offered if abs(rows[clock] - rows[key]) <= spare]
    likeness = {clock: _likeness(key, clock) for clock in fitting}
    return [clock for clock in fitting if likeness[clock] == max(likeness.values())]


def _likeness(key: str, clock: str) -> tuple[bool, int]:
    """timestamps/top goes with images/top, and arm/time with arm/qpos."""
    return key.rpartition("/")[2] in clock, len(set(key.split("/")[:-1]) & set(clock.split("/")))


def _with_columns(tracks: Sequence[Track], layout: Layout) -> list[Track]:
    """Give each track the names and rotations of its own part of its feature."""
    entries, starts, result = {column.feature: column.entry for column in layout.columns}, dict[str, int](), []
    for track in tracks:
        if isinstance(track.values, np.ndarray) and (entry := entries.get(track.feature)):
            start, width = starts.get(track.feature, 0), track.values[0].size
            starts[track.feature] = start + width
            rotations = (replace(r, start=r.start - start) for r in entry.rotations if 0 <= r.start - start < width)
            names = entry.names and entry.names[start : start + width]
            track = replace(track, columns=replace(entry, shape=(width,), names=names, rotations=tuple(rotations)))
        result.append(track)
    return result


@dataclass(frozen=True)
class _OnGrid:
    arrays: _TimedArrays
    grid: Grid
    root: str

    def __call__(self, ref: EpisodeRef) -> Episode:
        where = f"{self.root}{os.sep}{ref.file}"
        tracks, parts = zip(*(self.arrays.filled(ref, track) for track in self.arrays.tracks(ref, where)[0]))
        episode = self.grid.episode(_with_columns(tracks, ref.detail.layout), where, ref.detail.window)
        columns = dict(episode.columns)
        tasks = columns.pop(TASK, episode.tasks)
        notices = dict.fromkeys(notice for part in (*parts, episode) for notice in part.notices)
        faults = tuple(fault for part in parts for fault in part.faults)
        return replace(episode, columns=columns, tasks=tasks, notices=tuple(notices), faults=faults)
