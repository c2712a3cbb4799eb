"""Tells the inventory which of a LeRobot dataset's metadata is used."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from robodata.inventory import Inventory
from robodata.readers.lerobot import meta

# Entries of info.json that are read, or that describe only the source's own files, so that a writer makes its own.
_INFO_KEYS = frozenset(
    {"codebase_version", "fps", "features", "data_path", "video_path", "chunks_size"}
    | {"total_episodes", "total_frames", "total_tasks", "total_videos", "total_chunks"}
    | {"data_files_size_in_mb", "video_files_size_in_mb", "files_size_in_mb"}
)
_INFO_TYPES = {"robot_type": str, "tools": list, "splits": dict}  # entries that are read if they have this type
_CAMERA_KEYS = ("dtype", "shape", "names", "info", "video_info", "fps")
_STREAM_KEYS = ("video", "audio", "has_audio", "is_depth_map", "depth_unit", "image_writer_")  # how names start


def account_for_info(info: Mapping[str, Any], also_used: Collection[str], inventory: Inventory) -> None:
    """Report the entries of info.json that no output keeps. A numeric feature's own entries are all kept."""
    used = {*_INFO_KEYS, *also_used, *(key for key, kind in _INFO_TYPES.items() if isinstance(info.get(key), kind))}
    unused = [key for key in _stated(info) if key not in used]
    for key, entry in info["features"].items():
        if entry.get("dtype") in ("video", "image"):
            unused += (f"{key}/{name}" for name in _stated(entry) if name not in _CAMERA_KEYS)
            for part in ("info", "video_info"):
                names = _stated(entry.get(part))
                unused += (f"{key}/{part}/{name}" for name in names if not name.startswith(_STREAM_KEYS))
    inventory.account("entry", unused, reasons=dict.fromkeys(unused, "as LeRobot's info.json has no such entry"))


def _stated(table: Any) -> list[str]:
    return [key for key, value in table.items() if value not in (None, "", [], {})] if isinstance(table, dict) else []


def account_for_tables(files: Collection[str], used: Collection[str], inventory: Inventory) -> None:
    """Report an episode or task table that is also there in another form, such as one left from an older version."""
    tables = [name for name in files if meta.is_table_file(name)]
    inventory.account("file", tables, used, dict.fromkeys(tables, "as the table is read from another file"))
