"""Finds the files in a source's folder that its reader did not use."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from robodata.episode import Source
from robodata.formats.provenance import RECORD
from robodata.readers.files import natural

_SYSTEM_FILES = ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")


def unread_files(source: Source, folder: Path, also_used: Iterable[str | Path] = ()) -> list[str]:
    """Return what lies in `folder` and is not used, relative to it. A wholly unused folder is one name, ending in /.

    Hidden files, and datasets that robodata wrote into the folder, are not part of the source.
    """
    own = (os.path.join(source.root, file) for file in {ref.file for ref in source.episodes})  # noqa: PTH118
    paths = (*own, *source.files, *source.side_files.values(), *source.inventory.used_files, *also_used)
    used = set(map(os.path.abspath, paths))
    top = os.path.abspath(folder)  # noqa: PTH100
    if top in used:
        return []
    holders = {str(above) for parent in set(map(os.path.dirname, used)) for above in (parent, *Path(parent).parents)}
    return list(_unused_in(top, "", used, holders))


def _unused_in(folder: str, prefix: str, used: set[str], holders: set[str]) -> Iterator[str]:
    """Only folders that hold a used file are looked into, so a large unrelated tree costs nothing."""
    unused = (entry for entry in _entries(folder) if entry.path not in used)
    for entry in sorted(unused, key=lambda entry: natural(entry.name)):
        if not entry.is_dir():
            yield prefix + entry.name
        elif entry.path in holders:
            yield from _unused_in(entry.path, f"{prefix}{entry.name}/", used, holders)
        elif _holds_source_files(entry.path):
            yield f"{prefix}{entry.name}/"


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return [entry for entry in entries if not entry.name.startswith(".") and entry.name not in _SYSTEM_FILES]


def _holds_source_files(folder: str) -> bool:
    if Path(folder, RECORD).exists():
        return False
    try:
        entries = _entries(folder)
    except OSError:
        return True
    return any(not entry.is_dir(follow_symlinks=False) or _holds_source_files(entry.path) for entry in entries)
