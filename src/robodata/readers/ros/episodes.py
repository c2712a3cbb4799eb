"""Divides a bag into episodes: at silences, or by a marker topic. All times here are log times."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from robodata.errors import DataError
from robodata.readers.ros.bag import NS, Bag, Topic
from robodata.readers.ros.fields import FieldError, field_names, get, value_at
from robodata.readers.ros.keys import Key, parse_key, with_nearest
from robodata.readers.ros.options import Options

_MARGIN_NS = 2 * NS  # around a marked episode, for messages that were stamped within it and logged later
_REPUBLISHED_NS = NS // 2  # a marker that repeats faster than this states a condition, and is no event
_START_WORDS = {"start", "started", "begin", "record", "recording"}
_STOP_WORDS = {"stop", "stopped", "end", "ended", "done", "finish", "finished", "idle", "not", "success", "failure"}
_STOP_WORDS |= {"fail", "failed", "abort", "aborted", "cancel", "discard", "save", "pause", "paused"}


@dataclass(frozen=True)
class Stretch:
    """The part of a bag that holds one episode."""

    start: int
    end: int
    marked: bool = False  # the streams run on beyond it, and the episode is cut to these times
    marker: Any = None  # the text or number that started it
    end_marker: str | None = None

    def rows(self, topic: Topic) -> np.ndarray:
        margin = _MARGIN_NS if self.marked else 0
        is_within = (topic.log_ns >= self.start - margin) & (topic.log_ns <= self.end + margin)
        if self.marked and len(earlier := np.flatnonzero(topic.log_ns < self.start - margin)):
            is_within[earlier[-1]] = True  # a command that is sent only on change is still in force
        return np.flatnonzero(is_within)


def stretches(bag: Bag, topics: Sequence[str], options: Options) -> tuple[list[Stretch], str]:
    """Return the episodes of a bag whose features come from these topics, and a notice on how they were found."""
    times = [bag.topics[name].log_ns for name in topics]
    start, end = min(int(own.min()) for own in times), max(int(own.max()) for own in times)
    if options.marker:
        return _by_marker(bag, parse_key(options.marker, bag.topics), end)
    if options.episode_gap is None:
        return [Stretch(start, end)], ""
    merged = np.sort(np.concatenate(times))
    gaps = np.flatnonzero(np.diff(merged) > options.episode_gap * NS)
    return list(map(Stretch, [start, *merged[gaps + 1].tolist()], [*merged[gaps].tolist(), end])), ""


def single_values(bag: Bag, key: Key) -> list[tuple[int, Any]]:
    """Return each message's log time and its text, number or truth value: None if it has none, or several."""
    topic, found = bag.topics[key.topic], []
    for _, row, message in bag.messages({topic.name: np.arange(len(topic))}):
        try:
            value = value_at(message, key.path)
        except FieldError as error:
            raise bag.error(topic, row, f"the message {error}") from None
        own = [name for name in field_names(value) if name not in ("header", "stamp", "timestamp")]
        value = get(value, own[0]) if len(own) == 1 and not own[0].startswith("structure_needs") else value
        value = value.item() if isinstance(value, np.generic) else value
        found.append((int(topic.log_ns[row]), value if isinstance(value, (str, int, float)) else None))
    return sorted(found, key=lambda pair: pair[0])


def _by_marker(bag: Bag, key: Key, end: int) -> tuple[list[Stretch], str]:
    if not len(topic := bag.topics.get(key.topic, ())):
        cause = "has no messages on" if key.topic in bag.topics else "has no topic"
        others = [name for name in bag.topics if name != key.topic]
        raise DataError.at(bag.path, f"{cause} {with_nearest(key.topic, others)}, which the option marker names")
    if isinstance(topic, Topic) and topic.jump is not None:
        raise bag.error(topic, topic.jump - 1, "the recorder's clock jumps backwards")
    events, rule = _events(single_values(bag, key))
    found = []
    for (time, starts, value), (until, goes_on, last) in zip(events, [*events[1:], (end + 1, True, None)]):
        if starts and time < min(until, end):
            marker = None if isinstance(value, bool) or value != value else value
            found.append(
                Stretch(time, until - 1, True, marker, last if isinstance(last, str) and not goes_on else None)
            )
    if not found:
        raise DataError.at(bag.path, f"{key} never starts an episode")
    return found, f"an episode {rule.format(key)}; time outside episodes is left out"


def _events(markers: list[tuple[int, Any]]) -> tuple[list[tuple[int, bool, Any]], str]:
    """Return the time and value of each marker that counts and whether it starts an episode, and the rule in words."""
    switches = [_switch(value) for _, value in markers]
    if False in switches and (True in switches or isinstance(markers[0][1], bool)):
        known = [(time, switch, value) for (time, value), switch in zip(markers, switches) if switch is not None]
        return [
            next(run) for _, run in groupby(known, lambda event: event[1])
        ], "runs from each start on {} to its stop"
    events = [(time, True, value) for time, value in markers]
    steps = np.diff([time for time, _ in markers])
    if len({value for _, value in markers}) == 1 and (not len(steps) or np.median(steps) > _REPUBLISHED_NS):
        return events, "starts at each message on {}"
    return [next(run) for _, run in groupby(events, lambda event: event[2])], "starts at each new value of {}"


def _switch(value: Any) -> bool | None:
    """Return whether a marker says start or stop. None if it says neither, as a sentence of task text does."""
    if not isinstance(value, str):
        return value if isinstance(value, bool) else None
    words = re.findall(r"[a-z]+", value.lower())
    if len(words) > 2:
        return None
    return False if _STOP_WORDS.intersection(words) else True if _START_WORDS.intersection(words) else None
