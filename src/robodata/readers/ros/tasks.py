"""Finds an episode's task text in a topic or in the bag's metadata."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import groupby

from robodata.errors import DataError, WarningText
from robodata.readers.ros.bag import NS, Bag
from robodata.readers.ros.episodes import Stretch, single_values
from robodata.readers.ros.keys import parse_key, with_nearest
from robodata.readers.ros.series import short_type

Texts = tuple[tuple[int, str], ...]  # each with the log time from which it holds

_TASK_NAME = re.compile(
    r"(.*[/.])?((current_|single_)?task(_description|_text|_name)?|(language_)?instruction|(operator_)?prompt)", re.I
)
_METADATA = "metadata."
_NEAR_NS = NS // 2  # a text that is sent this close to the start of an episode belongs to it


@dataclass(frozen=True)
class TaskSource:
    texts: Texts = ()
    topic: str | None = None
    metadata_key: str | None = None
    notice: str = ""

    def within(self, stretch: Stretch) -> Texts:
        """Return the texts of one episode. The first holds from its start, even if it was sent later."""
        near = min(_NEAR_NS, (stretch.end - stretch.start) // 4)
        before = [pair for pair in self.texts if pair[0] <= stretch.start + near]
        during = [pair for pair in self.texts if stretch.start + near < pair[0] <= stretch.end]
        if stretch.marked and before:
            during = [pair for pair in during if pair[0] < stretch.end - near]
        return (*before[-1:], *during)


def find_task(bag: Bag, key: str | None) -> TaskSource:
    """Follow `--map task=KEY`. Without it, use the one topic, or else the one metadata entry, that is named so."""
    metadata = bag.metadata()
    if key:
        return _named(bag, key, metadata)
    texts = [name for name, topic in bag.topics.items() if len(topic) and short_type(topic.type) == "String"]
    keys = list(filter(_TASK_NAME.fullmatch, texts))
    keys = keys or [_METADATA + name for name, text in metadata.items() if text and _TASK_NAME.fullmatch(name)]
    if len(keys) != 1:
        return TaskSource(
            notice=WarningText(f"the task could be {' or '.join(keys)}; name one as task in --map") if keys else ""
        )
    found = _named(bag, keys[0], metadata)
    return TaskSource(found.texts, found.topic, found.metadata_key, f"the task text is taken from {keys[0]}")


def _named(bag: Bag, text: str, metadata: dict[str, str]) -> TaskSource:
    if text.startswith(_METADATA) and (name := text.removeprefix(_METADATA)) in metadata:
        return TaskSource(((0, metadata[name].strip()),), metadata_key=name)
    key = parse_key(text, bag.topics)
    if key.topic not in bag.topics:
        known = [*bag.topics, *(_METADATA + name for name in metadata)]
        raise DataError.at(bag.path, f"has no {with_nearest(text, known)}, which --map names for the task")
    values = single_values(bag, key)
    if not all(isinstance(value, str) for _, value in values):
        raise DataError.at(bag.path, f"{key}, which --map names for the task, is not text; name a field that is")
    said = [(time, value.strip()) for time, value in values if value.strip()]
    return TaskSource(tuple(next(run) for _, run in groupby(said, lambda pair: pair[1])), key.topic)
