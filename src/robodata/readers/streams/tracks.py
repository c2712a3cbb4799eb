"""One stream of a recording, and what its times and the options say about how to sample it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from robodata.episode import ACTION, CAMERA_PREFIX, Feature, FrameSource
from robodata.errors import DataError, Problem, UsageError
from robodata.readers.streams.options import NS, Method, SyncOptions

# The default max_age: this many of the stream's usual steps, but no less than a busy computer may stall for.
_STEPS_IN_MAX_AGE = 3
_LEAST_MAX_AGE_NS = NS // 5
_SLOW_COMMAND_NS = NS // 4
_MANY_PAUSES = 3
_ROUNDINGS_NS = (1_000_000, 100_000)
_FLOAT_ROUNDING_NS = 10_000


@dataclass(frozen=True)
class Track:
    """A stream's times and, once it is loaded, its samples. The tracks of one feature are joined side by side."""

    feature: str  # the output's feature or camera
    name: str  # what the source calls it, such as a topic or a file
    times_ns: np.ndarray  # int64
    values: np.ndarray | FrameSource | None = None  # one row or image for each time; not needed for listing
    camera: bool = False
    columns: Feature | None = None  # the names and rotations of this track's own columns
    on_change: bool | None = None  # whether a sample stays valid until the next; None judges an action by its times

    @property
    def names(self) -> tuple[str, ...]:
        """What the options may call it, the most particular first."""
        return names_of(self.feature, self.name)

    @property
    def label(self) -> str:
        """How messages name it."""
        return self.feature if self.name == self.feature else f"{self.name} ({self.feature})"

    def option(self, key: str, value: str = "") -> str:
        """Return the flag that sets an option for this track alone."""
        return "--src-option " + shlex.quote(f"{key}={self.name}:{value}" if value else f"{key}={self.name}")

    def error(self, where: str, cause: str, remedy: str = "") -> DataError:
        return DataError("", [Problem(where, f"{self.label} {cause}", remedy, self.feature)])


def names_of(feature: str, name: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys([name, feature, feature.removeprefix(CAMERA_PREFIX).removeprefix("observation.")]))


@dataclass(frozen=True)
class Sampling:
    """How one track is put on the grid. Its times are corrected for latency."""

    track: Track
    method: Method
    max_age_ns: int | None
    on_change: bool = False  # it has no gaps, and its last sample does not end the episode
    assumed: bool = False  # `on_change` was judged from its times
    rounding_ns: int = 0  # a sample that is stamped this little after a tick was taken at the tick


def samplings_of(tracks: Sequence[Track], options: SyncOptions, where: str) -> list[Sampling]:
    """A stream that is left out neither shortens the episode nor sets its rate, and its gaps do not count."""
    return [_sampling_of(track, options, where) for track in tracks if track.feature not in options.ignore]


def _sampling_of(track: Track, options: SyncOptions, where: str) -> Sampling:
    check_times(track, where)
    times = track.times_ns.astype(np.int64) - options.latency_ns(track.names)
    steps, max_age = np.diff(times), options.max_age_ns(track.names)
    stated = bool(track.on_change) or any(name in options.on_change for name in track.names)
    is_command = track.on_change is None and track.feature.split(".")[0] == ACTION
    assumed = not stated and is_command and max_age is None and _is_sporadic(steps)
    track = replace(track, times_ns=times)
    method, is_own = options.method(track.names)
    if method == "linear" and track.camera:
        if is_own:
            raise UsageError(f"{track.label} is a camera, and images are not interpolated; use nearest or hold for it")
        method = "nearest"
    if stated or assumed:
        return Sampling(track, method if is_own else "hold", None, True, assumed)
    return Sampling(
        track, method, default_max_age(steps) if max_age is None else max_age, rounding_ns=rounding_of(steps)
    )


def check_times(track: Track, where: str) -> None:
    times = track.times_ns
    if len(times) and (times.dtype.kind not in "iu" or times.ndim != 1):
        raise track.error(where, f"has times of {times.dtype}, not whole nanoseconds")
    if not len(times):
        raise track.error(where, "has no samples")
    if track.values is not None and len(times) != len(track.values):
        raise track.error(where, f"has {len(track.values):,} samples, but {len(times):,} times")
    if len(falls := np.flatnonzero(times[1:] < times[:-1])):
        at = falls[0]
        when, jump = (times[at] - times[0]) / NS, (times[at] - times[at + 1]) / NS
        raise track.error(where, f"has a clock that goes backwards after sample {at}, at {when:,.3f} s, by {jump:g} s")


def default_max_age(steps: np.ndarray) -> int:
    """Samples that arrive in bursts have a tiny median step, so the usual step is taken from among the longer ones."""
    usual = int(np.sort(steps)[(len(steps) - 1) * 3 // 4]) if len(steps) else 0
    return max(_LEAST_MAX_AGE_NS, _STEPS_IN_MAX_AGE * usual)


def measured_rate(times_ns: np.ndarray) -> float | None:
    """Return samples a second, not counting gaps. Dropped frames do not lower the rate of a steady stream."""
    steps = np.diff(times_ns)
    steps = steps[steps <= default_max_age(steps)]
    if not steps.any():
        return None
    median = np.median(steps)
    if median and np.mean(np.abs(steps - median) < 0.1 * median) > 0.6:
        return float(NS * np.rint(steps / median).sum() / steps.sum())
    return float(NS / steps.mean())


def _is_sporadic(steps: np.ndarray) -> bool:
    """Whether a command's times are those of one that is sent only on change, not of a steady one with a gap or two."""
    if len(steps) < 2:
        return not len(steps) or bool(steps[0] > _SLOW_COMMAND_NS)
    median = np.median(steps)
    if median > _SLOW_COMMAND_NS:
        return len(steps) < 5 or bool(np.mean(np.abs(steps - median) > 0.25 * median) > 0.25)
    pauses = int((steps > max(_LEAST_MAX_AGE_NS, _STEPS_IN_MAX_AGE * median)).sum())
    return pauses >= _MANY_PAUSES or 5 * pauses >= len(steps)


def rounding_of(steps: np.ndarray) -> int:
    """Return the precision of times that are evenly spaced but for rounding, such as 0.033, 0.067, 0.100; else 0."""
    median = np.median(steps) if len(steps) else 0
    if not median:
        return 0
    # Seconds that were stored as floats miss their last decimal place by up to a microsecond.
    fitting = (unit for unit in _ROUNDINGS_NS if ((steps + 1000) % unit <= 2000).all() and unit < 0.07 * median)
    precision = next(fitting, _FLOAT_ROUNDING_NS)
    elapsed, periods = np.cumsum(steps), np.cumsum(np.rint(steps / median))
    error = np.abs(elapsed - periods * (elapsed[-1] / periods[-1])).max()
    if error <= _FLOAT_ROUNDING_NS:
        return _FLOAT_ROUNDING_NS
    return precision if error <= precision else 0
