"""The grid of frames: chooses its rate, and makes an episode of the streams on it."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from robodata.episode import Episode, FrameSource, StreamUse, as_rate, rate_number
from robodata.errors import DataError, WarningText
from robodata.options import MAX_FPS, MIN_FPS
from robodata.readers.streams.coverage import Coverage, Window, coverage_of, frames_in
from robodata.readers.streams.options import NS, Method, SyncOptions
from robodata.readers.streams.samples import ages_at, picks_at, use_of, values_at
from robodata.readers.streams.tracks import Sampling, Track, check_times, rounding_of, samplings_of
from robodata.readers.timestamps import GapWarning

_NEAR_WHOLE = 0.03  # a measured rate that is this close to a whole number is taken to be that


@dataclass(frozen=True)
class Grid:
    """A source's rate and options. It pickles, so that it can be part of `Source.load`."""

    fps: Fraction
    options: SyncOptions
    notices: tuple[str, ...] = ()  # for `Source.notices`

    @property
    def record(self) -> dict[str, Any]:
        """For `Source.record`. It marks the source as synchronised, and lets a check reopen it on the same grid."""
        return {"grid_fps": rate_number(self.fps)}

    def episode(self, tracks: Sequence[Track], where: str, within: Window | None = None) -> Episode:
        """Return the episode that covers the time in which all tracks exist, or the part of that `within` two times."""
        samplings = samplings_of(tracks, self.options, where)
        coverage = coverage_of(samplings, self.options, where, within)
        if faults := coverage.faults(self.fps):
            raise DataError("", faults)
        episode = _sampled(samplings, _ticks(coverage.window, self.fps))
        notices = _held_gaps(coverage, self.fps)
        notices += filter(None, map(_delta_notice, (sampling.track for sampling in samplings), episode.streams))
        return replace(episode, notices=(*coverage.notices, *notices))


def grid_for(coverages: Sequence[Coverage], options: SyncOptions, where: str) -> Grid:
    """Return the grid for all of a source's recordings: at `--fps`, or else at the rate of the slowest camera."""
    if coverages:
        options.check_names(dict.fromkeys(name for coverage in coverages for name in coverage.names))
    notices: list[str] = []
    if options.gap == "split" and (split := sum(bool(coverage.gaps) for coverage in coverages)):
        notices.append(
            WarningText(f"{split:,} of {len(coverages):,} recordings are split at gaps, whose time is left out")
        )
    if options.fps is not None:
        return Grid(as_rate(options.fps), options, tuple(notices))
    measured: dict[tuple[str, bool], list[float]] = {}
    for coverage in coverages:
        for stream, rate in coverage.rates.items():
            measured.setdefault(stream, []).append(rate)
    if not measured:
        raise DataError.at(where, "has no stream whose rate can be measured", "pass --fps N")
    rates = {stream: statistics.median(values) for stream, values in measured.items()}
    name, is_camera = slowest = min(rates, key=lambda stream: (not stream[1], rates[stream]))
    rate = rates[slowest]
    if not MIN_FPS <= rate <= MAX_FPS:
        raise DataError.at(where, f"{name} has {rate:.3g} samples a second", "check the unit of its times")
    fps = as_rate(round(rate) if abs(rate - round(rate)) <= _NEAR_WHOLE * rate else float(f"{rate:.3g}"))
    notices.append(
        f"synchronised at {rate_number(fps)} fps, as the slowest {'camera' if is_camera else 'stream'}, {name}, "
        f"measures {rate:.4g} a second; --fps sets another rate"
    )
    return Grid(fps, options, tuple(notices))


def _ticks(window: Window, fps: Fraction) -> np.ndarray:
    """The grid's times, to the nearest nanosecond. Each is computed from its frame number, so no error builds up."""
    offsets = np.rint(np.arange(frames_in(window, fps)) * float(NS / fps)).astype(np.int64)
    return np.minimum(window[0] + offsets, window[1])


def _sampled(samplings: Sequence[Sampling], ticks: np.ndarray) -> Episode:
    parts: dict[str, list[np.ndarray]] = {}
    cameras: dict[str, FrameSource] = {}
    uses, ages = [], {}
    for sampling in samplings:
        picks = picks_at(sampling, ticks)
        values = values_at(sampling, picks)
        if isinstance(values, np.ndarray):
            parts.setdefault(sampling.track.feature, []).append(values)
        else:
            cameras[sampling.track.feature] = values
        own_ages = ages[sampling.track.feature, sampling.track.name] = ages_at(sampling, picks, ticks)
        uses.append(use_of(sampling, picks, own_ages))
    columns = {
        feature: arrays[0] if len(arrays) == 1 else np.hstack([array.reshape(len(ticks), -1) for array in arrays])
        for feature, arrays in parts.items()
    }
    return Episode(len(ticks), columns, cameras, streams=tuple(uses), stream_ages=ages)


def _held_gaps(coverage: Coverage, fps: Fraction) -> list[str]:
    """Return a warning for each stream whose last value is held through gaps."""
    by_stream: dict[str, list[tuple[int, float]]] = {}
    for gap in coverage.gaps_hit(fps):
        before, after = gap.between
        first_frame = frames_in((coverage.window[0], before), fps)
        by_stream.setdefault(gap.label, []).append((first_frame, (after - before) / NS))
    return [
        GapWarning.of(f"{label} has gaps, in which its last value is held", label, gaps)
        for label, gaps in by_stream.items()
    ]


def _delta_notice(track: Track, use: StreamUse) -> str | None:
    if track.columns and track.columns.delta and (use.repeated or use.unused):
        return WarningText(
            f"{track.label} holds deltas, and some are repeated or unused, so they no longer add up to the motion"
        )
    return None


@dataclass(frozen=True)
class Stream:
    """Samples with their times. `method` says which value a tick of the grid gets.

    "hold" takes the last sample at or before the tick, which is what a policy sees live. "nearest" takes the closer of
    the two around it, and "linear" interpolates between them, which only floats allow.
    """

    times_ns: np.ndarray  # int64, never falling
    values: np.ndarray | FrameSource  # one row or image for each time
    method: Method = "hold"


def synchronize(streams: Mapping[str, Stream], fps: Fraction, max_age_ns: int | None) -> Episode:
    """Return the episode that covers the time in which all streams exist. Keys become features and cameras.

    Raises `DataError` where a tick would use a sample that lies more than `max_age_ns` from it.
    """
    samplings = []
    for key, stream in streams.items():
        track = Track(key, key, np.asarray(stream.times_ns), stream.values)
        check_times(track, "")
        track = replace(track, times_ns=track.times_ns.astype(np.int64))
        if stream.method == "linear" and not (
            isinstance(stream.values, np.ndarray) and stream.values.dtype.kind == "f"
        ):
            raise track.error("", "does not hold floats, so it cannot be interpolated")
        samplings.append(Sampling(track, stream.method, None, rounding_ns=rounding_of(np.diff(track.times_ns))))
    coverage = coverage_of(samplings, SyncOptions(), "", None)
    if faults := coverage.faults(fps):
        raise DataError("", faults)
    ticks = _ticks(coverage.window, fps)
    for sampling in samplings:
        picks, times = picks_at(sampling, ticks), sampling.track.times_ns
        ages = np.maximum(abs(ticks - times[picks.before]), times[picks.after] - ticks)
        if max_age_ns is not None and len(stale := np.flatnonzero(ages > max_age_ns + sampling.rounding_ns)):
            cause = f"has no sample within {max_age_ns / NS:g} s of the frame at {stale[0] / float(fps):.3f} s"
            raise sampling.track.error("", cause)
    return replace(_sampled(samplings, ticks), notices=coverage.notices)
