"""GR00T's `meta/modality.json`, which names groups of columns, cameras and annotations."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from robodata.episode import ACTION, CAMERA_PREFIX, STATE, Source

MODALITY = "meta/modality.json"
# The feature that an entry in each section describes, unless it has an `original_key`.
SECTIONS = {"state": STATE, "action": ACTION, "video": CAMERA_PREFIX + "{}", "annotation": "annotation.{}"}
COLUMN_SECTIONS = ("state", "action")


def read_modality(source: Source) -> dict[str, Any]:
    """The content of a source's file. Raises `ValueError` if it is malformed, and `OSError`."""
    try:
        sections = json.loads(source.side_files[MODALITY].read_bytes())
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if not isinstance(sections, dict):
        raise ValueError("not a table of sections")
    for section in SECTIONS.keys() & sections.keys():
        entries = sections[section]
        if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
            raise ValueError(f"{section} is not a table of entries")
    return sections


def described_key(section: str, name: str, entry: Mapping[str, Any]) -> str:
    """The feature or camera that an entry describes, by its name in the source."""
    return str(entry.get("original_key") or SECTIONS[section].format(name))


def columns_of(entry: Mapping[str, Any]) -> range:
    """The columns of a group; empty if it does not state them."""
    start, end = entry.get("start"), entry.get("end")
    return range(start, end) if isinstance(start, int) and isinstance(end, int) and start >= 0 else range(0)


def column_groups(source: Source, key: str) -> dict[str, Mapping[str, Any]]:
    """The entries that divide a feature's columns, by name. Empty if the source has no readable file."""
    try:
        sections = read_modality(source) if MODALITY in source.side_files else {}
    except (ValueError, OSError):  # the writer says that the file is left behind
        return {}
    stored_key, width = source.source_keys.get(key, key), source.schema.features[key].shape[0]
    return {
        name: entry
        for section in COLUMN_SECTIONS
        for name, entry in sections.get(section, {}).items()
        if described_key(section, name, entry) == stored_key and columns_of(entry) and columns_of(entry).stop <= width
    }
