"""Completes a dataset that `--into` is building with the old one's files, by hard links, so that none is copied."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path

from robodata.errors import count, log
from robodata.run import disk


def link_missing(old: Path, new: Path) -> None:
    """Give `new` every file of `old` that it lacks. Nothing may be written to it afterwards: the files are shared."""
    copied = 0

    def fail(error: OSError) -> None:
        raise error

    for folder, folders, files in os.walk(old, onerror=fail):
        target = new / Path(folder).relative_to(old)
        target.mkdir(exist_ok=True)
        present = set(disk.names_in(target))
        links = [name for name in folders if Path(folder, name).is_symlink()]
        for name in (name for name in (*files, *links) if name not in present):
            copied += not _link_or_copy(Path(folder, name), target / name)
        _copy_permissions(Path(folder), target)
        disk.sync(target)
    if copied:
        log.info(f"{count(copied, 'file')} copied, as the file system refuses hard links to them")


def _link_or_copy(old: Path, new: Path) -> bool:
    """Return whether a link could be made."""
    if old.is_symlink():
        new.symlink_to(old.readlink())
        return True
    try:
        os.link(old, new)
    except OSError:
        shutil.copy2(old, new)
        disk.sync(new)
        return False
    return True


def _copy_permissions(old: Path, new: Path) -> None:
    """A folder that a group shares stays open to it. The owner keeps the right to write, to clear it up later."""
    status = old.stat()
    with contextlib.suppress(OSError, AttributeError):  # Windows has no chown
        os.chown(new, -1, status.st_gid)
    with contextlib.suppress(OSError):
        new.chmod(status.st_mode | 0o700)
