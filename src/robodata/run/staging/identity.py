"""Compares folders by file identity.

Two paths can name one folder without any link between them: on a file system that ignores case, or by a bind mount.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import psutil

Identity = tuple[int, int] | str


def identity(path: Path) -> Identity:
    """The device and inode, or else the path: of what does not exist, or lies where inodes are not numbered."""
    with contextlib.suppress(OSError, ValueError):
        if (status := path.stat()).st_ino:
            return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(path))


class Tree:
    """A folder, for asking what lies in it. With `deep`, that includes subfolders that are mounted elsewhere too."""

    def __init__(self, root: Path, deep: bool) -> None:
        self._folders = {identity(root)}
        if deep:
            self._folders.update(identity(Path(folder)) for folder, _, _ in os.walk(root))
        self._answers: dict[Path, bool] = {}

    def holds(self, path: Path) -> bool:
        """Whether the file or folder that `path` leads to is the tree's root or lies under it."""
        real = Path(os.path.realpath(path))
        return any(map(self._is_own, (real, *real.parents)))

    def _is_own(self, path: Path) -> bool:
        if path not in self._answers:
            self._answers[path] = identity(path) in self._folders
        return self._answers[path]


def is_mount(path: Path) -> bool:
    """Whether a folder is a mount point. A bind mount may share its parent's device, so the mount table counts too."""
    if not path.is_dir():
        return False
    if path == path.parent or path.stat().st_dev != path.parent.stat().st_dev:
        return True
    try:
        return any(mount.mountpoint == str(path) for mount in psutil.disk_partitions(all=True))
    except OSError:
        return False
