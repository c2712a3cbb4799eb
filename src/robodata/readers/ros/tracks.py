"""Reads a bag's features in one pass, and turns them into the synchroniser's tracks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from robodata.episode import ACTION, STATE, Feature, Rotation
from robodata.errors import DataError, some
from robodata.readers.ros.bag import NS, Bag
from robodata.readers.ros.choose import Wanted
from robodata.readers.ros.clocks import Clock, choose_clock
from robodata.readers.ros.episodes import Stretch
from robodata.readers.ros.images import ImageCollector, ImageForm
from robodata.readers.ros.options import Options
from robodata.readers.ros.series import Columns, NumberCollector, Series
from robodata.readers.ros.tf import PoseCollector, is_tf
from robodata.readers.streams import Track
from robodata.readers.streams.tracks import samplings_of

Part = tuple[str, int]  # a feature, and the position of one of its keys
Window = tuple[int, int]


@dataclass(frozen=True)
class TopicTrack(Track):
    joints: tuple[str, ...] = ()  # set if only some of the topic's messages hold them

    @property
    def names(self) -> tuple[str, ...]:
        return (*super().names, self.name.lstrip("/"))

    @property
    def label(self) -> str:
        return f"{self.name} ({some(self.joints, 3)})" if self.joints else super().label


@dataclass
class Reading:
    """What some of a bag's messages hold."""

    columns: dict[Part, Columns] = field(default_factory=dict)  # all that were seen
    series: list[tuple[Wanted, Series]] = field(default_factory=list)


@dataclass(frozen=True)
class Timed:
    tracks: list[Track]
    window: Window | None
    clock: Clock
    notices: tuple[str, ...]


def read_features(
    bag: Bag,
    wanted: Sequence[Wanted],
    forms: Mapping[str, ImageForm],
    rows: Mapping[str, np.ndarray],
    order: Mapping[Part, tuple[str, ...]],
    ignore: Sequence[str] = (),
) -> Reading:
    """Read these rows of each topic. `order` gives the columns of the parts for which they are already decided.

    Features in `ignore` were dropped by the user. They yield no series, and so have no say in the clock.
    """
    collectors = {(one.name, at): _collector(bag, one, at, forms) for one in wanted for at in range(len(one.keys))}
    listeners: dict[str, list[Any]] = {}
    for one in wanted:
        for at, key in enumerate(one.keys):
            if not len(rows[key.topic]):
                raise DataError.at(bag.path, f"{key.topic} has no messages in this episode")
            listeners.setdefault(key.topic, []).append(collectors[one.name, at].add)
    for topic, row, message in bag.messages({topic: rows[topic] for topic in listeners}):
        for add in listeners[topic]:
            add(row, message)
    reading = Reading()
    for one in wanted:
        for part in ((one.name, at) for at in range(len(one.keys))):
            collector = collectors.pop(part)
            names: tuple[str, ...] = ()
            if not one.is_camera:
                reading.columns[part] = collector.columns()
                names = order.get(part, reading.columns[part].names)
            reading.series += [(one, series) for series in collector.series(names) if one.name not in ignore]
    return reading


def _collector(bag: Bag, wanted: Wanted, at: int, forms: Mapping[str, ImageForm]) -> Any:
    key = wanted.keys[at]
    if wanted.is_camera:
        return ImageCollector(bag, bag.topics[key.topic], forms[wanted.name])
    if is_tf(bag.topics[key.topic].type):
        return PoseCollector(bag, key)
    return NumberCollector(bag, key, single_precision=wanted.name in (STATE, ACTION))


def quaternions(names: Sequence[str]) -> tuple[Rotation, ...]:
    """Find the runs of columns that are named as a quaternion's four fields."""
    starts = (at for at, name in enumerate(names) if name == "x" or name.endswith(".x"))
    whole = (at for at in starts if list(names[at : at + 4]) == [names[at][:-1] + axis for axis in "xyzw"])
    return tuple(Rotation(at, "quat_xyzw") for at in whole)


def timed(bag: Bag, reading: Reading, stretch: Stretch, options: Options) -> Timed:
    """Put all series on one clock. The reading must hold every message of the stretch."""
    for _, series in reading.series:
        if not len(series.rows):
            raise DataError.at(bag.path, f"{series.topic} has no image that can be decoded in this episode")
    clock = choose_clock(bag, [series for _, series in reading.series], options.clock)
    window = window_of(stretch, clock)
    is_snapshot = all(len(series.rows) == 1 for _, series in reading.series)
    tracks, notices = [], []
    for wanted, series in reading.series:
        series, times = _in_time_order(series, clock.times(series))
        if series.due_ns is not None:
            notices.append(f"{series.topic} holds planned paths, whose points count from when they are due")
        track = track_of(wanted, series, times)
        track = replace(track, on_change=True) if is_snapshot or series.due_ns is not None else track
        tracks.append(without_pauses_around(track, window, options, str(bag.path)) if window else track)
    topic_ends = _topic_ends(bag, reading, stretch, clock)
    tracks = list(_checked_for_vanishing(bag, tracks, topic_ends, window, options))
    return Timed(tracks, window, clock, tuple(notices))


def window_of(stretch: Stretch, clock: Clock) -> Window | None:
    if not stretch.marked:
        return None
    start, end = clock.from_log(np.array([stretch.start, stretch.end])).tolist()
    return start, end


def track_of(wanted: Wanted, series: Series, times: np.ndarray) -> Track:
    if wanted.is_camera:
        return TopicTrack(wanted.name, series.topic, times, series.values, camera=True)
    names = series.names
    columns = Feature(series.values.dtype.name, (len(names),), names, wanted.mapped.delta, quaternions(names))
    joints = tuple(map(str, wanted.keys)) if series.partial and columns.rotations else names if series.partial else ()
    return TopicTrack(wanted.name, series.topic, times, series.values, columns=columns, joints=joints)


def _in_time_order(series: Series, times: np.ndarray) -> tuple[Series, np.ndarray]:
    """A later path replaces the points of an earlier one that are not yet due."""
    if series.due_ns is None:
        return series, times
    due = times + series.due_ns
    next_message = np.searchsorted(series.rows, series.rows, "right")
    kept = np.flatnonzero(due < np.append(times, np.iinfo(np.int64).max)[next_message])
    return series.take(kept), due[kept]


def without_pauses_around(track: Track, window: Window, options: Options, where: str) -> Track:
    """Drop the samples beyond a pause that reaches out of the window: a recorder may pause between episodes."""
    from robodata.video.frames import pick

    (sampling,) = samplings_of([track], options, where)
    if sampling.max_age_ns is None:
        return track
    times = sampling.track.times_ns
    pauses = np.flatnonzero(np.diff(times) > sampling.max_age_ns) + 1
    first = max((at for at in pauses if times[at - 1] < window[0]), default=0)
    stop = min((at for at in pauses if times[at] > window[1] and at > first), default=len(times))
    kept, values = np.arange(first, stop), track.values
    if values is not None:
        values = values[first:stop] if isinstance(values, np.ndarray) else pick(values, kept)
    return replace(track, times_ns=track.times_ns[kept], values=values)


def _topic_ends(bag: Bag, reading: Reading, stretch: Stretch, clock: Clock) -> dict[str, int]:
    """Return the time of the last message of each topic whose messages do not all hold the same columns."""
    ends: dict[str, int] = {}
    for _, series in reading.series:
        if series.partial and series.due_ns is None:
            topic = bag.topics[series.topic]
            silence = int(topic.log_ns[stretch.rows(topic)[-1]] - series.log_ns[-1])
            ends[series.topic] = max(ends.get(series.topic, 0), int(clock.times(series)[-1]) + silence)
    return ends


def _checked_for_vanishing(
    bag: Bag, tracks: list[Track], topic_ends: dict[str, int], window: Window | None, options: Options
) -> Iterator[Track]:
    """A joint that stops while its topic goes on is a gap, and must not just end the episode early."""
    for track in tracks:
        if isinstance(track, TopicTrack) and track.joints and track.name in topic_ends:
            limit = samplings_of([track], options, str(bag.path))[0].max_age_ns
            end = min(topic_ends[track.name], window[1]) if window else topic_ends[track.name]
            silence = end - int(track.times_ns[-1])
            if limit is not None and silence > limit and options.gap == "hold":
                track = replace(track, on_change=True)
            elif limit is not None and silence > limit and options.gap == "error":
                cause = f"{some(track.joints)} vanishes from {track.name} for the last {silence / NS:,.3f} s"
                remedy = "pass --src-option gap=split to end the episode there, or gap=hold to repeat the last value"
                raise DataError.at(bag.path, cause, remedy)
        yield track
