"""Turns what a record says of its whole episode into the episode's fields."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from robodata.episode import SUCCESS
from robodata.formats.rlds.example import Example
from robodata.inventory import Inventory
from robodata.readers.layout.fields import UNREAD, episode_fields
from robodata.readers.rlds import values
from robodata.readers.rlds.columns import why_no_column
from robodata.readers.rlds.features import Leaf

MAX_FIELD_VALUES = 64

_GROUP = "episode_metadata/"


def field_leaves(leaves: Sequence[Leaf]) -> dict[str, Leaf]:
    """Return the small leaves of the episode by field name, which leaves out `episode_metadata/` if that is clear."""
    keys = {leaf.key for leaf in leaves}
    named = {}
    for leaf in leaves:
        if not leaf.per_step and not why_no_column(leaf) and leaf.size <= MAX_FIELD_VALUES:
            short = leaf.key.removeprefix(_GROUP)
            named[(leaf.key if short in keys else short).replace("/", ".")] = leaf
    return named


def read_fields(leaves: Mapping[str, Leaf], example: Example, notices: list[str]) -> dict[str, Any]:
    stored = {
        name: _value(leaf, example)
        for name, leaf in leaves.items()
        if not leaf.optional or values.is_stored(leaf, example)
    }
    inventory = Inventory()
    fields = episode_fields(stored, "entry", inventory)
    notices += inventory.notices()
    return fields


def _value(leaf: Leaf, example: Example) -> object:
    try:
        return values.column(leaf, example, steps=1)[0]
    except ValueError:
        return UNREAD


def outcome_in_path(fields: Mapping[str, Any]) -> dict[str, bool]:
    """The success mark of a dataset that files its episodes under success/ and failure/."""
    folders = {"success", "failure"}.intersection(str(fields.get("file_path")).split("/"))
    return {SUCCESS: "success" in folders} if len(folders) == 1 else {}
