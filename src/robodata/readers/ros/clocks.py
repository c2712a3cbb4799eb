"""Chooses between the publishers' header stamps and the recorder's log time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robodata.errors import DataError, WarningText, some
from robodata.readers.ros.bag import NS, Bag
from robodata.readers.ros.series import Series

# Stamps are on the recorder's clock if their messages are usually logged between these two times after them.
_EARLIEST_NS, _LATEST_NS = -NS // 20, NS
_USUAL_DELAY_NS = NS // 4  # by which one topic, such as a camera's, may be logged later than another
_USE_LOG = "pass --src-option clock=log"


@dataclass(frozen=True)
class Clock:
    """`stamped` are the topics that go by their stamps. All others go by log time."""

    stamped: tuple[str, ...]
    notice: str
    reference: Series | None = None  # relates log time to the stamps, if those are not on the recorder's clock

    def times(self, series: Series) -> np.ndarray:
        return series.stamp_ns if series.topic in self.stamped else series.log_ns

    def from_log(self, log_ns: np.ndarray) -> np.ndarray:
        """Return log times, such as those of markers, on this clock."""
        return log_ns if self.reference is None else log_ns - offsets_at(self.reference, log_ns)


def offsets_at(series: Series, log_ns: np.ndarray) -> np.ndarray:
    """Return log time minus stamp at these log times, from the samples around them."""
    offsets, origin = series.log_ns - series.stamp_ns, series.log_ns[0]
    return offsets[0] + np.rint(np.interp(log_ns - origin, series.log_ns - origin, offsets - offsets[0])).astype(int)


def span_text(ns: float) -> str:
    seconds = abs(ns) / NS
    if seconds >= 86_400:
        return f"{seconds / 86_400:,.1f} days"
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def choose_clock(bag: Bag, series: Sequence[Series], asked: str) -> Clock:
    clock = Clock((), "") if asked == "log" else _by_stamps(bag, series, insist=asked == "header")
    for topic in (bag.topics[one.topic] for one in series if one.topic not in clock.stamped):
        if topic.jump is not None:
            step = span_text(topic.log_ns[topic.jump - 1] - topic.log_ns[topic.jump])
            raise bag.error(topic, topic.jump - 1, f"the recorder's clock jumps backwards by {step}")
    return clock


def _by_stamps(bag: Bag, series: Sequence[Series], insist: bool) -> Clock:
    unstamped = sorted({one.topic for one in series if not one.stamp_ns.any()})
    stamped = [one for one in series if one.topic not in unstamped]
    if not stamped:
        return _log_time(bag, "no topic has header stamps", insist)
    if flaw := next(filter(None, (_flaw(bag, one) for one in stamped)), None):
        return _log_time(bag, flaw, insist)
    topics = tuple(sorted({one.topic for one in stamped}))
    elsewhere = [one for one in stamped if not _EARLIEST_NS <= _usual_offset(one) <= _LATEST_NS]
    if not elsewhere:
        but = f"; log time for {some(unstamped)}, without stamps" if unstamped else ""
        said = f"times are header stamps, as they agree with the recorder's clock{but}"
        if not insist and (doubt := _doubt(stamped)):
            return Clock(topics, WarningText(said + doubt))
        return Clock(topics, said if unstamped or not insist else "")
    if unstamped:
        return _log_time(bag, f"{unstamped[0]} has no stamps, and {_offset_text(elsewhere[0])}", insist)
    return Clock(topics, "", stamped[0]) if insist else _by_other_clock(bag, stamped, elsewhere)


def _doubt(stamped: Sequence[Series]) -> str:
    """Times alone cannot tell a long delay from a publisher's clock that is a little behind."""
    least = min(map(_usual_offset, stamped))
    late = sorted({one.topic for one in stamped if _usual_offset(one) - least > _USUAL_DELAY_NS})
    if not late:
        return ""
    return (
        f". The stamps of {some(late)} are over {span_text(_USUAL_DELAY_NS)} older than the others' when logged, which "
        f"is taken for a delay; if their clock is behind instead, {_USE_LOG}"
    )


def _by_other_clock(bag: Bag, stamped: Sequence[Series], elsewhere: Sequence[Series]) -> Clock:
    """Use stamps that are not the recorder's only if all are on one clock, such as a simulation's."""
    topics = tuple(sorted({one.topic for one in stamped}))
    if len(elsewhere) < len(stamped):
        return _log_time(bag, f"the stamps are on several clocks: {_offset_text(elsewhere[0])}")
    if other := next((one for one in stamped if _apart(one, stamped[0]) > _LATEST_NS), None):
        apart = span_text(_apart(other, stamped[0]))
        return _log_time(bag, f"the stamps of {other.topic} and {stamped[0].topic} are {apart} apart")
    return Clock(topics, "times are header stamps, as they share one clock, though not the recorder's", stamped[0])


def _log_time(bag: Bag, reason: str, insist: bool = False) -> Clock:
    if insist:
        raise DataError.at(bag.path, f"header stamps cannot be used, as {reason}", _USE_LOG)
    return Clock((), f"times are log times, as {reason}")


def _flaw(bag: Bag, series: Series) -> str | None:
    """Return why stamps are no record of time. A simulation's first stamps may be zero."""
    stamps, steps = series.stamp_ns, np.diff(series.stamp_ns)
    if not stamps.all() and (stamps[-1] > 10**8 * NS or not stamps[np.flatnonzero(stamps)[0] :].all()):
        return f"some stamps of {series.topic} are zero"
    if len(falls := np.flatnonzero(steps < 0)):
        when = bag.seconds(int(series.log_ns[falls[0] + 1]))
        return f"the stamps of {series.topic} jump backwards by {span_text(steps[falls[0]])} at {when}"
    is_new_message = np.diff(series.rows) > 0
    if is_new_message.sum() > 1 and np.mean(steps[is_new_message] == 0) > 0.9:
        return f"the stamps of {series.topic} do not advance"
    return None


def _usual_offset(series: Series) -> float:
    return float(np.median(series.log_ns - series.stamp_ns))


def _offset_text(series: Series) -> str:
    offset = _usual_offset(series)
    return (
        f"{series.topic} is stamped {span_text(offset)} {'behind' if offset > 0 else 'ahead of'} the recorder's clock"
    )


def _apart(one: Series, other: Series) -> float:
    """Compare at equal log times, as a simulation's clock runs at its own speed."""
    return abs(float(np.median(one.log_ns - one.stamp_ns - offsets_at(other, one.log_ns))))
