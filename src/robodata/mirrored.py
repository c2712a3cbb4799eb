"""How readers open the files of a remote source.

Such a source is mirrored in a local folder. Each file there is a placeholder of the right name, size and time until
it is downloaded, so that walking folders and `stat` work as they do on a disk. Python's own `open` downloads a
placeholder first, through an audit hook. A library that opens files in C must get its path from `whole` or `readable`.
For a local file, all functions here return at once.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Protocol, cast

MIRROR = "robodata-mirror-"  # how the name of a mirror's folder starts; <scheme>/<bucket>/<key> follow
_ACCESS = "robodata.storage.access"  # loaded with the first mirrored file
_INHERITED = "ROBODATA_HAS_MIRRORS"  # tells child processes to watch too
_PLACE = re.compile(rf"(.*[/\\]{MIRROR}[^/\\]+)[/\\](\w+)[/\\](.+)", re.DOTALL)


class Access(Protocol):
    """What `storage/access.py` has, to reach a mirror's cache from any process."""

    def download(self, path: str) -> None: ...

    def download_tree(self, path: str) -> None: ...

    def open_in_parts(self, path: str) -> BinaryIO | None:
        """Return a file that downloads only what is read of it, or None if the file is on the disk now."""

    def has_cache(self) -> bool: ...

    def take_failure(self) -> Exception | None: ...


def address_of(path: str | Path) -> str | None:
    """Return the address, such as s3://bucket/key, that a path in a mirror stands for."""
    found = _PLACE.fullmatch(name) if MIRROR in (name := os.fspath(path)) else None
    return f"{found[2]}://{found[3].replace(os.sep, '/')}" if found else None


def mirror_of(path: str) -> str | None:
    """Return the folder of the mirror that a path lies in."""
    found = _PLACE.fullmatch(path) if MIRROR in path else None
    return found[1] if found else None


def folder_stamp(path: Path) -> tuple[int, int] | None:
    """Return the total size and the latest time of the files in a mirrored folder, or None for any other path.

    The folder's own time tells nothing: it changes with every download.
    """
    if not (address_of(path) and path.is_dir()):
        return None
    files = [file.stat() for file in path.rglob("*") if file.is_file()]
    return sum(file.st_size for file in files), max((file.st_mtime_ns for file in files), default=0)


def whole(path: Path) -> Path:
    """Return the path, once its file is on the disk. Open it before this thread opens another file."""
    if mirror_of(str(path)):
        _access().download(str(path))
    return path


def download_tree(path: Path) -> None:
    """Put all mirrored files in a folder, or a file and those beside it, on the disk for good."""
    if mirror_of(str(path)):
        _access().download_tree(str(path if path.is_dir() else path.parent))


def readable(path: Path) -> Path | BinaryIO:
    """Like `whole`, for a library that also takes a file object. Listing then downloads only what it reads."""
    return (_access().open_in_parts(str(path)) if mirror_of(str(path)) else None) or path


def open_bytes(path: Path, buffering: int = -1) -> BinaryIO:
    """Like `path.open("rb")`, but listing downloads only what it reads. The file may have no `fileno`."""
    found = readable(path)
    return found.open("rb", buffering=buffering) if isinstance(found, Path) else found


def downloads_in_this_process() -> bool:
    """Whether threads of this process make the requests. Workers ask the driver instead."""
    return _ACCESS in sys.modules and _access().has_cache()


@contextlib.contextmanager
def failed_downloads() -> Iterator[None]:
    """Raise the error of a download that failed in the block, even if a reader took it for a bad file."""
    try:
        yield
    except Exception:
        _raise_failure()
        raise
    _raise_failure()


def _raise_failure() -> None:
    if _ACCESS in sys.modules and (failure := _access().take_failure()):
        raise failure from None


def _access() -> Access:
    return cast(Access, importlib.import_module(_ACCESS).ACCESS)


@functools.cache
def watch_opens() -> None:
    """From now on, download each mirrored file that Python opens, in this process and those that it starts."""
    os.environ[_INHERITED] = "1"
    sys.addaudithook(_before_open)


def _before_open(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int) and mirror_of(path := os.fsdecode(arguments[0])):
        _access().download(path)


if _INHERITED in os.environ:
    watch_opens()
