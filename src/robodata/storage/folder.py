"""The folder in which mirrors lie, and their files: placeholders and downloads."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import socket
import sys
import tempfile
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event, Lock
from typing import IO

from robodata.mirrored import MIRROR
from robodata.storage.remote import Remote, RemoteFile, StoreError, read_range, setting

FOLDER_VARIABLE, LIMIT_VARIABLE = "ROBODATA_CACHE_DIR", "ROBODATA_CACHE_GB"
_USUAL_LIMIT_GB = 20
_PART_BYTES, _PARTS_AT_ONCE = 8 << 20, 4


def cache_home() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "robodata")
    return Path(os.environ.get(FOLDER_VARIABLE) or usual).expanduser().resolve()


def cache_limit() -> int:
    """Return the bytes that a command's downloads may take up at one time."""
    return int(setting(LIMIT_VARIABLE, _USUAL_LIMIT_GB) * 1e9)


@contextlib.contextmanager
def disk_errors(where: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = f"set {FOLDER_VARIABLE} to a folder with room that you can write to, or lower {LIMIT_VARIABLE}"
        raise StoreError.at(where, f"cannot be stored in {cache_home()}: {error.strerror or error}", remedy) from None


@contextlib.contextmanager
def mirror_folder() -> Iterator[Path]:
    """Make a folder for this process's mirrors, and delete those that killed processes on this machine left."""
    home, prefix = cache_home(), f"{MIRROR}{re.sub(r'[^A-Za-z0-9]', '_', socket.gethostname())}-"
    with disk_errors("the downloads"):
        home.mkdir(parents=True, exist_ok=True)
        for lock in home.glob(f"{prefix}*/in-use"):
            with contextlib.suppress(OSError), lock.open("r+b") as other:
                if _lock(other):
                    shutil.rmtree(lock.parent, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=home))
        own = (folder / "starting").open("wb")
        if _lock(own):
            (folder / "starting").rename(folder / "in-use")
    try:
        yield folder
    finally:
        own.close()
        shutil.rmtree(folder, ignore_errors=True)


def _lock(file: IO[bytes]) -> bool:
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:  # it is held, or the file system has no locks
        return False
    return True


def is_placeholder(path: str) -> bool:
    return os.path.exists(path) and not os.stat(path).st_mode & 0o200  # noqa: PTH110, PTH116


def make_placeholder(path: Path, file: RemoteFile) -> None:
    """Make a sparse file that takes no room. It has no permissions, so a library that opens it unasked fails."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0)
    try:
        os.ftruncate(descriptor, file.size)
    finally:
        os.close(descriptor)
    os.utime(path, (file.modified, file.modified))


@contextlib.contextmanager
def replacing(path: str, folder: Path) -> Iterator[Path]:
    """Yield a new name in `folder`. The file that the block makes there then takes the place of `path`."""
    draft = folder / f"partial-{uuid.uuid4().hex}"
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def download(remote: Remote, file: RemoteFile, path: Path, stop: Event | None = None) -> None:
    """Write a remote file to `path`, several parts at a time, and give it the remote file's time."""
    starts, writing = range(0, file.size, _PART_BYTES), Lock()
    with path.open("wb") as out:

        def copy(start: int) -> None:
            data = read_range(remote, file, start, min(start + _PART_BYTES, file.size), stop)
            with writing:
                out.seek(start)
                out.write(data)

        if len(starts) <= 1:
            copy(0)
        else:
            with ThreadPoolExecutor(_PARTS_AT_ONCE) as pool:
                list(pool.map(copy, starts))
    os.utime(path, (file.modified, file.modified))
