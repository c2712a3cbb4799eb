"""File operations that must hold through a crash or a power cut, and what identifies this machine's uptime."""

from __future__ import annotations

import contextlib
import errno
import functools
import hashlib
import itertools
import json
import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_SYNC_THREADS = 8  # a file system commits concurrent requests together
_SYNC_BATCH = 512  # bounds the memory: a Zarr output has a file for each image
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF, errno.EACCES, errno.EPERM)


def unique() -> str:
    return uuid.uuid4().hex[:8]


@functools.cache
def boot() -> str:
    """A name that differs between machines, and changes when this one restarts."""
    try:
        name = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii")
    except OSError:
        import socket

        import psutil

        name = f"{socket.gethostname()} {psutil.boot_time():.0f}"
    return hashlib.sha256(name.encode()).hexdigest()[:8]


def names_in(folder: Path) -> list[str]:
    """A folder's entries; none if it is absent."""
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of entries, is on the disk, where the system can do that."""
    try:
        descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def sync_tree(folder: Path) -> None:
    from concurrent.futures import ThreadPoolExecutor

    paths = itertools.chain(_paths_under(folder), [folder])
    with ThreadPoolExecutor(_SYNC_THREADS) as threads:
        while batch := list(itertools.islice(paths, _SYNC_BATCH)):
            list(threads.map(sync, batch))


def _paths_under(folder: Path) -> Iterator[Path]:
    """Like `rglob`, which would hold every path in memory."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _paths_under(Path(entry))
            yield Path(entry)


def rename(old: Path, new: Path) -> None:
    """Rename a file or folder. On Windows, retry while a virus scanner or a dying process has a file open."""
    for pause in (0.05, 0.2, 0.5, 1, 2) if sys.platform == "win32" else ():
        try:
            old.replace(new)
            return
        except PermissionError:
            if new.is_dir():
                raise
            time.sleep(pause)
    old.replace(new)


def exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step. False if this system or file system cannot."""
    if sys.platform != "linux":
        return False
    import ctypes

    at_current_folder, rename_exchange = -100, 2
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    return (
        renameat2 is not None
        and renameat2(at_current_folder, bytes(first), at_current_folder, bytes(second), rename_exchange) == 0
    )


def discard(folder: Path, through: Path) -> None:
    """Remove a folder so that nobody ever sees a part of it: it is first moved into the folder `through`."""
    doomed = through / f"discarded-{unique()}"
    with contextlib.suppress(FileNotFoundError):
        rename(folder, doomed)
    shutil.rmtree(doomed, ignore_errors=True)


def write_record(path: Path, data: Any, through: Path) -> None:
    """Write JSON that is whole or absent, by way of the folder `through`."""
    partial = through / f"record-{unique()}"
    partial.write_text(json.dumps(data), encoding="ascii")
    sync(partial)
    rename(partial, path)
    sync(path.parent)


def read_record(path: Path) -> Any:
    """Return a JSON file's content, or None if it is absent or was cut short."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
