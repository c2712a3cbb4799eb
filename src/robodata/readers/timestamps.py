"""Compares recorded timestamps with the frame rate. Frames are always written evenly spaced, so a mismatch is said."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from robodata.errors import WarningText, some

_NAME = re.compile(
    r"(.*[_-])?(time_?stamps?|stamps?)([_-].*)?"
    r"|((wall|sim|unix|epoch|ros|sys|system|elapsed|frame|capture|real|robot|obs|host|device|recv)_?)?"
    r"(times?|ts|t)([_-](s|secs?|seconds|ms|us|ns|millis|micros|nanos))?"
)
_SECONDS_PER_UNIT = (1.0, 1e-3, 1e-6, 1e-9)
_GAP_STEPS = 1.5  # a longer step is nearer to two frames than to one
_RATE_TOLERANCE = 0.05
_PLACES_SHOWN = 3


class GapWarning(WarningText):
    """A warning of gaps in time, which also says where they are."""

    clock: str  # the name of the timestamps or stream
    gaps: Sequence[tuple[int, float]]  # the frame at which each shows, and its seconds

    @classmethod
    def of(cls, text: str, clock: str, gaps: Sequence[tuple[int, float]]) -> GapWarning:
        warning = cls(text)
        warning.clock, warning.gaps = clock, gaps
        return warning


def is_timestamp_name(key: str) -> bool:
    """Whether a dataset or column is named like a clock: `timestamp`, `obs/time_ns`, `timestamps/wrist`."""
    *folders, last = re.split(r"[/.]", key.lower())
    return bool(_NAME.fullmatch(last)) or any(folder in ("timestamp", "timestamps") for folder in folders)


def timing_notices(name: str, times: np.ndarray, fps: Fraction | float | None, key: str | None = None) -> list[str]:
    """Return notices for `Episode.notices` if one episode's times go backwards, have gaps or run at another rate.

    `times` has one value a frame, in seconds, ms, us or ns: the unit that comes nearest to `fps` is assumed. Two
    integer columns are seconds and nanoseconds. Jitter, and a clock that was never set, give no notice. `key` is what
    `--src-option time=` calls the clock, if the format can be synchronised by it.
    """
    clock = _clock(np.asarray(times))
    if clock is None or not fps:
        return []
    steps, resolution = clock
    if not np.isfinite(steps).all():
        return [WarningText(f"{name} is not a number in some frames, so their timing is not checked")]
    forward = steps[steps >= 0]
    usual = float(np.median(forward) or forward.mean()) if len(forward) else 0.0
    notices: list[str] = []
    if len(backwards := np.flatnonzero(steps < 0)):
        notices.append(
            WarningText(
                f"{name} goes backwards at frame {some(backwards + 1, _PLACES_SHOWN)}; the stored order is kept"
            )
        )
    if not usual:
        return notices

    is_counter = usual == resolution == 1  # of frames, so it has no unit
    expected = 1 / float(fps)
    unit = expected if is_counter else min(_SECONDS_PER_UNIT, key=lambda u: abs(math.log(usual * u / expected)))
    can_synchronise = key and not is_counter and not len(backwards)
    remedy = f"; --src-option {shlex.quote(f'time={key}')} places the frames by their times" if can_synchronise else ""
    is_gap = _gaps(steps, usual, 0 if is_counter else resolution)
    if is_gap.any():
        gaps = [(at + 1, float(steps[at] * unit)) for at in np.flatnonzero(is_gap).tolist()]
        places = some((f"{seconds:.2g} s before frame {frame}" for frame, seconds in gaps), _PLACES_SHOWN)
        text = f"{name} has gaps ({places}); the frames are written evenly spaced{remedy}"
        notices.append(GapWarning.of(text, name, gaps))
    steady = steps[~is_gap & (steps >= 0)] * unit
    if not is_counter and _is_other_rate(steady, expected, resolution * unit):
        notices.append(
            WarningText(
                f"{name} shows about {float(f'{1 / steady.mean():.2g}'):g} frames a second, but the episode is read as "
                f"{float(fps):g} fps; if {name} is right, pass --src-fps N{remedy}"
            )
        )
    return notices


def _clock(times: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Return the steps between frames and the smallest step that the values can show; None if they are no clock."""
    if times.dtype.kind in "mM":
        times = times.astype(f"{times.dtype.kind}8[ns]").astype(np.int64)
    if times.dtype.kind not in "iuf" or times.ndim == 0 or len(times) < 2:
        return None
    if times.shape[1:] == (2,) and times.dtype.kind in "iu" and (times[:, 1] < 10**9).all():
        times = times[:, 0].astype(np.int64) * 10**9 + times[:, 1].astype(np.int64)
    if times.size != len(times):
        return None
    times = times.ravel()
    if times.dtype.kind != "f":
        return np.diff(times.astype(np.int64)).astype(np.float64), 1.0  # floats would round nanoseconds since 1970
    if not np.isfinite(times).any():
        return None
    with np.errstate(invalid="ignore", over="ignore"):
        resolution = float(np.spacing(np.abs(times).max()))
        is_whole = bool((times == np.rint(times)).all())
        return np.diff(times.astype(np.float64)), max(resolution, float(is_whole))


def _gaps(steps: np.ndarray, usual: float, resolution: float) -> np.ndarray:
    """Mark the steps in which frames are missing. A late frame is no gap if its neighbours make up the time."""
    jitter = float(np.median(np.abs(steps - usual)))
    is_long = steps > max(_GAP_STEPS * usual, usual + 5 * jitter, usual + 1.01 * resolution)
    saved = np.pad(np.where(steps >= 0, np.maximum(usual - steps, 0), 0), 2)
    saved_nearby = saved[:-4] + saved[1:-3] + saved[3:-1] + saved[4:]
    return is_long & (steps - saved_nearby > _GAP_STEPS * usual)


def _is_other_rate(steps: np.ndarray, expected: float, resolution: float) -> bool:
    """Whether the steps, in seconds, differ from the expected one by more than jitter and rounding explain."""
    if not steps.any():
        return False
    noise = (2 * float(steps.std()) + resolution) / len(steps)
    return abs(float(steps.mean()) - expected) > _RATE_TOLERANCE * expected + noise
