"""What `inspect` shows of each topic: from the indexes, and three messages for the offset of its stamps."""

from __future__ import annotations

import statistics
from typing import Any, cast

import numpy as np

from robodata.episode import Source
from robodata.errors import DataError, some
from robodata.readers.ros.bag import NS, Bag, Topic, open_bag
from robodata.readers.ros.fields import FieldError, field_names, get, numbers_at, stamp_of
from robodata.readers.ros.images import is_image
from robodata.readers.ros.load import Loader
from robodata.readers.ros.series import DEFAULT_FIELDS, short_type
from robodata.readers.ros.tf import is_tf
from robodata.readers.streams.tracks import measured_rate


def describe_topics(source: Source) -> dict[str, dict[str, Any]]:
    """Return JSON by topic, over all bags. `stamp_offset` is the stamp minus the log time, in seconds."""
    seen: dict[str, list[dict[str, Any]]] = {}
    for recording in dict.fromkeys(ref.detail.recording for ref in source.episodes):
        try:
            bag = open_bag(recording, cast(Loader, source.load).definitions)
        except DataError:  # it is listed among the errors
            continue
        for name, topic in bag.topics.items():
            seen.setdefault(name, []).append(_in_one_bag(bag, topic))
    return {name: _over_bags(seen[name]) for name in sorted(seen)}


def _in_one_bag(bag: Bag, topic: Topic) -> dict[str, Any]:
    times = np.sort(topic.log_ns)
    found = {
        "type": topic.type,
        "count": len(topic),
        "rate": measured_rate(times) if len(times) > 1 else None,
        "largest_gap": int(np.diff(times).max()) / NS if len(times) > 1 else None,
        "stamp_offset": None,
        "holds": "",
    }
    try:
        messages = {
            row: bag.message(topic, row) for row in ({0, len(topic) // 2, len(topic) - 1} if len(topic) else ())
        }
    except DataError as error:
        return {**found, "holds": f"cannot be decoded: {error.problems[0].cause}"}
    stamps = {row: stamp_of(next(iter(get(message, "transforms", ())), message)) for row, message in messages.items()}
    if offsets := [(stamp - int(topic.log_ns[row])) / NS for row, stamp in stamps.items() if stamp]:
        found["stamp_offset"] = statistics.median(offsets)
    return {**found, "holds": _contents(topic, messages[0]) if messages else ""}


def _contents(topic: Topic, message: Any) -> str:
    """Return what a key can choose from a message, in words."""
    if is_image(topic.type):
        return "images"
    if is_tf(topic.type):
        return f"frames {some((get(item, 'child_frame_id') for item in get(message, 'transforms', [message])), 40)}"
    path = DEFAULT_FIELDS.get(short_type(topic.type), ())
    try:
        numbers = numbers_at(message, ("points", ("0",), "positions") if "points" in path else path)
    except FieldError:
        numbers = None
    if numbers and numbers.are_joints:
        return f"joints {some(numbers.names, 40)}"
    return f"fields {some((name for name in field_names(message) if name not in ('header', 'stamp')), 12)}"


def _over_bags(found: list[dict[str, Any]]) -> dict[str, Any]:
    def known(name: str) -> list[Any]:
        return [one[name] for one in found if one[name] is not None]

    return {
        **max(found, key=lambda one: one["count"]),
        "count": sum(known("count")),
        "rate": statistics.median(known("rate")) if known("rate") else None,
        "largest_gap": max(known("largest_gap"), default=None),
        "stamp_offset": statistics.median(known("stamp_offset")) if known("stamp_offset") else None,
    }
