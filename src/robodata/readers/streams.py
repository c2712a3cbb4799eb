"""Puts streams that were recorded at their own times onto one grid of frames."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Literal

import numpy as np

from robodata.episode import Episode, FrameSource
from robodata.errors import DataError, Problem

if TYPE_CHECKING:
    from av import VideoFrame

_NS = 1_000_000_000


@dataclass(frozen=True)
class Stream:
    """Samples with their times. `method` says which value a tick of the grid gets.

    "hold" takes the last sample at or before the tick, which is what a policy sees live. "nearest" takes the closer of
    the two around it, and "linear" interpolates between them, which only floats allow.
    """

    times_ns: np.ndarray  # int64, never falling
    values: np.ndarray | FrameSource  # one row or image for each time
    method: Literal["hold", "nearest", "linear"] = "hold"


def synchronize(streams: Mapping[str, Stream], fps: Fraction, max_age_ns: int | None) -> Episode:
    """Return the episode that covers the time in which all streams exist. Keys become features and cameras.

    Raises `DataError` where a tick would use a sample that lies more than `max_age_ns` from it.
    """
    for key, stream in streams.items():
        _check(key, stream)
    ticks = _ticks(streams, fps)
    columns: dict[str, np.ndarray] = {}
    cameras: dict[str, FrameSource] = {}
    for key, stream in streams.items():
        before, after = _samples_used(stream, ticks)
        if max_age_ns is not None:
            _check_age(
                key, np.maximum(abs(ticks - stream.times_ns[before]), stream.times_ns[after] - ticks), fps, max_age_ns
            )
        if not isinstance(stream.values, np.ndarray):
            cameras[key] = _Picked(stream.values, before)
        elif stream.method == "linear":
            columns[key] = _interpolated(stream.times_ns, stream.values, ticks, before, after)
        else:
            columns[key] = stream.values[before]
    return Episode(len(ticks), columns, cameras)


def _error(key: str, cause: str) -> DataError:
    return DataError("", [Problem("", f"{key} {cause}", feature=key)])


def _check(key: str, stream: Stream) -> None:
    times = stream.times_ns
    if not len(times):
        raise _error(key, "has no samples")
    if len(times) != len(stream.values):
        raise _error(key, f"has {len(stream.values):,} samples, but {len(times):,} times")
    if len(falls := np.flatnonzero(np.diff(times) < 0)):
        raise _error(key, f"has a clock that goes backwards after sample {falls[0]}")
    if stream.method == "linear" and not (isinstance(stream.values, np.ndarray) and stream.values.dtype.kind == "f"):
        raise _error(key, "does not hold floats, so it cannot be interpolated")


def _ticks(streams: Mapping[str, Stream], fps: Fraction) -> np.ndarray:
    """The grid's times, to the nearest nanosecond. Each is computed from its frame number, so no error builds up."""
    latest_start = max(streams, key=lambda key: streams[key].times_ns[0])
    earliest_end = min(streams, key=lambda key: streams[key].times_ns[-1])
    start, end = int(streams[latest_start].times_ns[0]), int(streams[earliest_end].times_ns[-1])
    if end < start:
        raise _error(earliest_end, f"ends {(start - end) / _NS:,.3f} s before {latest_start} starts")
    period = _NS / fps
    frames = int((end - start + Fraction(1, 2)) / period) + 1
    return np.minimum(start + np.rint(np.arange(frames) * float(period)).astype(np.int64), end)


def _samples_used(stream: Stream, ticks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each tick, the first and the last sample that its value is made from."""
    times = stream.times_ns
    before = np.searchsorted(times, ticks, "right") - 1
    if stream.method == "hold":
        return before, before
    after = np.where(times[before] == ticks, before, before + 1)
    if stream.method == "linear":
        return before, after
    nearest = np.where(times[after] - ticks < ticks - times[before], after, before)
    return nearest, nearest


def _check_age(key: str, ages_ns: np.ndarray, fps: Fraction, max_age_ns: int) -> None:
    if len(stale := np.flatnonzero(ages_ns > max_age_ns)):
        raise _error(key, f"has no sample within {max_age_ns / _NS:g} s of the frame at {stale[0] / float(fps):.3f} s")


def _interpolated(
    times: np.ndarray, values: np.ndarray, ticks: np.ndarray, before: np.ndarray, after: np.ndarray
) -> np.ndarray:
    share = (ticks - times[before]) / np.maximum(times[after] - times[before], 1)
    share = share.reshape(-1, *[1] * (values.ndim - 1))
    return (values[before] + share * (values[after] - values[before])).astype(values.dtype)


@dataclass(frozen=True)
class _Picked:
    """The images of a stream that the ticks use."""

    images: FrameSource
    samples: np.ndarray

    def __len__(self) -> int:
        return len(self.samples)

    def read(self, indices: Sequence[int] | np.ndarray) -> Iterator[VideoFrame]:
        return self.images.read(self.samples[np.asarray(indices, np.int64)])
