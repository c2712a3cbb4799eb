"""Reads a `--map` key, such as `/joint_states.position[elbow,wrist_*]`: a topic, and a path into its messages."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection
from dataclasses import dataclass

from robodata.errors import UsageError

Step = str | tuple[str, ...]  # a field, or the items of a choice in brackets

_STEP = re.compile(r"\.([^.\[\]]+)|\[([^\[\]]+)\]")


@dataclass(frozen=True)
class Key:
    topic: str
    path: tuple[Step, ...] = ()

    def __str__(self) -> str:
        return self.topic + "".join(f".{s}" if isinstance(s, str) else f"[{','.join(s)}]" for s in self.path)


def topic_name(name: str) -> str:
    return "/" + name.strip("/")


def parse_key(text: str, topics: Collection[str]) -> Key:
    """Split a key after the longest topic that it starts with, since a topic may hold dots. Else at its first dot."""
    text = topic_name(text.strip())
    fitting = [topic for topic in topics if text == topic or text.startswith((f"{topic}.", f"{topic}["))]
    topic = max(fitting, key=len, default=re.split(r"[.\[]", text)[0])
    rest = text[len(topic) :]
    if _STEP.sub("", rest):
        raise UsageError(f"{text} is not a topic with fields, such as /joint_states.position[elbow,wrist]")
    steps = [name.strip() or tuple(item.strip() for item in items.split(",")) for name, items in _STEP.findall(rest)]
    return Key(topic, tuple(steps))


def with_nearest(name: str, known: Collection[str]) -> str:
    """Return a name that was not found, with the nearest one that exists."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f"{name} (did you mean {nearest[0]}?)" if nearest else name
