"""AgiBot World Alpha and Beta, unpacked or straight from their tar files."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from robodata.episode import Source
from robodata.errors import DataError
from robodata.options import Describe

OBSERVATIONS, PROPRIO, TASK_INFO = "observations", "proprio_stats", "task_info"


def detect(path: Path) -> bool:
    return _root_of(path) is not None


def _root_of(path: Path) -> Path | None:
    """The path is the dataset, its observations, those of one task, or one tar or episode of those."""
    above = [folder.parent for folder in (path, *path.parents[:2]) if folder.name == OBSERVATIONS]
    for root in (path, *above):
        if (root / OBSERVATIONS).is_dir() and ((root / PROPRIO).is_dir() or (root / TASK_INFO).is_dir()):
            return root
    return None


def scan(path: Path, describe: Describe, numbers: Collection[int] | None = None) -> Source:
    if (root := _root_of(path)) is None:
        raise DataError.at(path, f"is not AgiBot World's folder, which holds {OBSERVATIONS}/ and {PROPRIO}/")
    from robodata.readers.agibot.listing import list_episodes  # other formats' jobs only pass through `detect`

    return list_episodes(root, path, describe, numbers)


scan_some = scan
