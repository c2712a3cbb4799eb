"""Finds, from times alone, the time in which all of a recording's streams exist, and the gaps within it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from robodata.errors import DataError, Problem
from robodata.readers.streams.options import NS, SyncOptions
from robodata.readers.streams.tracks import Sampling, Track, measured_rate, samplings_of

Window = tuple[int, int]  # the first and the last nanosecond

MAX_FRAMES = 2_000_000  # of an episode
_NOTED_LOSS_NS = NS  # streams start and stop a little apart in any recording
_GAP_REMEDY = "pass --src-option gap=split to start a new episode after it, or gap=hold to repeat the last value"


@dataclass(frozen=True)
class Span:
    """One episode of a recording. It is small and pickles, so that it can be part of an `EpisodeRef.detail`."""

    window: Window
    length: int  # in frames
    part: int | None = None  # its number, if the recording is split at gaps
    faults: tuple[Problem, ...] = ()  # for `EpisodeRef.faults`

    @property
    def key(self) -> str:
        """For `EpisodeRef.key`."""
        return "" if self.part is None else f"part {self.part}"


@dataclass(frozen=True)
class Gap:
    """Two samples of a stream that are too far apart."""

    between: Window  # their times
    stale: Window  # the ticks that would use a sample older than max_age
    label: str
    problem: Problem


@dataclass(frozen=True)
class Coverage:
    """What listing keeps of one recording's times. It does not depend on the rate of the grid."""

    where: str
    window: Window
    gaps: tuple[Gap, ...]
    on_gap: str
    rates: Mapping[tuple[str, bool], float] = field(default_factory=dict)  # by stream, and whether that is a camera
    names: tuple[str, ...] = ()  # all that options may call the streams
    notices: tuple[str, ...] = ()  # for `Episode.notices`

    def gaps_hit(self, fps: Fraction) -> list[Gap]:
        """Return the gaps in which a tick of the grid falls."""
        start, end = self.window

        def ticks_until(time: int) -> int:
            return frames_in((start, min(time, end)), fps)

        return [gap for gap in self.gaps if ticks_until(gap.stale[1]) > ticks_until(gap.stale[0] - 1)]

    def faults(self, fps: Fraction) -> tuple[Problem, ...]:
        """Return why the whole window cannot be one episode: its length, or the first gap of each stream."""
        if (length := frames_in(self.window, fps)) > MAX_FRAMES:
            seconds = (self.window[1] - self.window[0]) / NS
            cause = f"lasts {seconds:,.0f} s, which makes {length:,} frames; the limit is {MAX_FRAMES:,} an episode"
            return (Problem(self.where, cause, "check the unit of its times, or lower --fps"),)
        if self.on_gap == "hold":
            return ()
        return tuple({gap.label: gap.problem for gap in reversed(self.gaps_hit(fps))}.values())[::-1]

    def spans(self, fps: Fraction) -> list[Span]:
        """Return the recording's episodes: one, unless it is split at gaps."""
        if self.on_gap == "split" and self.gaps and (windows := self._between_gaps()):
            return [Span(window, frames_in(window, fps), part) for part, window in enumerate(windows)]
        return [Span(self.window, min(frames_in(self.window, fps), MAX_FRAMES), None, self.faults(fps))]

    def _between_gaps(self) -> list[Window]:
        start, end = self.window
        windows = []
        for before, after in sorted(gap.between for gap in self.gaps):
            windows.append((start, min(before, end)))
            start = max(start, after)
        return [(first, last) for first, last in (*windows, (start, end)) if first <= last]


def frames_in(window: Window, fps: Fraction) -> int:
    return max(0, (window[1] - window[0] + Fraction(1, 2)) * fps // NS + 1)


def cover(tracks: Sequence[Track], options: SyncOptions, where: str, within: Window | None = None) -> Coverage:
    """Survey one recording, or the part of it `within` two times. Raises `DataError` if its times are unusable."""
    coverage = coverage_of(samplings_of(tracks, options, where), options, where, within)
    return replace(coverage, names=tuple(name for track in tracks for name in track.names))


def coverage_of(samplings: Sequence[Sampling], options: SyncOptions, where: str, within: Window | None) -> Coverage:
    if not samplings:
        raise DataError.at(where, "has no streams")
    window, notices = _shared_time(samplings, where, within)
    origin = min(int(sampling.track.times_ns[0]) for sampling in samplings)
    gaps = [gap for sampling in samplings for gap in _gaps(sampling, window, origin, where)]
    steady = [sampling.track for sampling in samplings if not sampling.on_change]
    rates = {(track.name, track.camera): rate for track in steady if (rate := measured_rate(track.times_ns))}
    notices += (
        f"{sampling.track.label} seems to be sent only when it changes, so each value is held until the next; "
        f"{sampling.track.option('max_age', 'SECONDS')} sets a limit"
        for sampling in samplings
        if sampling.assumed
    )
    return Coverage(where, window, tuple(gaps), options.gap, rates, notices=tuple(dict.fromkeys(notices)))


def _shared_time(samplings: Sequence[Sampling], where: str, within: Window | None) -> tuple[Window, list[str]]:
    """Return the time in which all streams exist, and notices if one of them cuts much off the others."""
    steady = [sampling for sampling in samplings if not sampling.on_change]
    starts = {sampling.track.label: int(sampling.track.times_ns[0]) for sampling in samplings}
    ends = {s.track.label: int(s.track.times_ns[-1]) + s.rounding_ns for s in steady or samplings}
    latest = max(samplings, key=lambda sampling: sampling.track.times_ns[0]).track
    start = int(latest.times_ns[0])
    earliest = (min if steady else max)(ends, key=ends.__getitem__)
    end = ends[earliest]
    if end < start:
        cause = f"{earliest} ends {(start - end) / NS:,.3f} s before {latest.label} starts"
        remedy = f"if their clocks differ, give the offset with {latest.option('latency', 'SECONDS')}"
        raise DataError.at(where, cause, remedy)
    first = min((starts[sampling.track.label] for sampling in steady), default=start)
    last = max(ends.values())
    if within:
        first, last = max(first, within[0]), min(last, within[1])
        start, end = max(start, within[0]), min(end, within[1])
        if end < start:
            raise DataError.at(where, "lies outside the time in which all streams exist")
    losses = (("first", start - first, f"{latest.label} starts late"), ("last", last - end, f"{earliest} ends early"))
    noted = min(_NOTED_LOSS_NS, max(end - start, NS // 4))
    notices = [f"the {side} {ns / NS:,.1f} s are left out, as {why}" for side, ns, why in losses if ns > noted]
    return (start, end), notices


def _gaps(sampling: Sampling, window: Window, origin: int, where: str) -> list[Gap]:
    """Return the stream's gaps that reach into the window. Messages count time from `origin`."""
    track, limit, times = sampling.track, sampling.max_age_ns, sampling.track.times_ns
    if limit is None:
        return []
    gaps = []
    for at in np.flatnonzero(np.diff(times) > limit + 1).tolist():
        before, after = int(times[at]), int(times[at + 1])
        first = before + limit + 1
        last = after - 1 - (limit if sampling.method == "nearest" else sampling.rounding_ns)
        if max(first, window[0]) <= min(last, window[1]):
            cause = (
                f"{track.label} has no sample for {(after - before) / NS:,.3f} s, from {(before - origin) / NS:,.3f} s "
                f"into the recording; max_age is {limit / NS:.3g} s"
            )
            remedy = _GAP_REMEDY
            if not track.camera:
                remedy += f"; if it is sent only when it changes, {track.option('on_change')}"
            gaps.append(Gap((before, after), (first, last), track.label, Problem(where, cause, remedy)))
    return gaps
