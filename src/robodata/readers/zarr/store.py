"""The files of a Zarr store, in a folder or a zip."""

from __future__ import annotations

import functools
import os
import posixpath
import zipfile
import zlib
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Protocol

from robodata.errors import LFS_POINTER, DataError
from robodata.mirrored import open_bytes, readable

GROUP_FILES = (".zgroup", "zarr.json")
METADATA_FILES = (".zarray", ".zattrs", *GROUP_FILES)
INNER_GROUPS = ("data", "meta")
_MAX_DEPTH = 16


class Store(Protocol):
    """Names are relative to the root group, with forward slashes."""

    path: Path

    def read(self, name: str, start: int = 0, size: int = -1) -> bytes | None:
        """Return a file's bytes, or None if it is absent. A negative `start` counts from its end."""
        ...

    def version(self, name: str) -> Hashable:
        """Return a value that changes with a file's content."""
        ...

    def nodes(self) -> Iterator[str]:
        """Yield the folders that may be arrays or groups."""
        ...

    def outside(self) -> list[str]:
        """Return the files of a zip that lie outside its root group, by their full names."""
        ...


def open_store(path: Path) -> Store:
    if path.is_dir():
        return _Folder(path)
    status = path.stat()
    return _open_zip(path, status.st_size, status.st_mtime_ns)


class _Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, name: str, start: int = 0, size: int = -1) -> bytes | None:
        try:
            with open(f"{self.path}/{name}", "rb") as file:  # noqa: PTH123 (it runs for every chunk)
                file.seek(start, os.SEEK_END if start < 0 else os.SEEK_SET)
                return file.read(size)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def version(self, name: str) -> Hashable:
        try:
            status = os.stat(f"{self.path}/{name}")  # noqa: PTH116
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns

    def nodes(self) -> Iterator[str]:
        pending = [""]
        for folder in pending:
            yield folder.rstrip("/")
            if not self._is_array(folder) and folder.count("/") < _MAX_DEPTH:  # an array's chunks are not listed
                with os.scandir(self.path / folder) as entries:
                    pending += sorted(f"{folder}{e.name}/" for e in entries if e.is_dir() and e.name[0] != ".")

    def outside(self) -> list[str]:
        return []

    def _is_array(self, folder: str) -> bool:
        return (self.path / folder / ".zarray").exists() or b'"chunk_grid"' in (self.read(f"{folder}zarr.json") or b"")


class _Zip:
    """The root group may lie in a folder of the zip, as `zip -r` leaves it."""

    def __init__(self, path: Path) -> None:
        self.path, self._zip = path, zipfile.ZipFile(readable(path))
        files = (name.rpartition("/") for name in self._zip.namelist())
        folders = {f"{folder}{slash}" for folder, slash, file in files if file in (".zarray", *GROUP_FILES)}
        self._root = min(sorted(folders), key=len, default="")
        above, slash, name = self._root.rstrip("/").rpartition("/")
        if name in INNER_GROUPS and not any(f"{self._root}{group}/" in folders for group in INNER_GROUPS):
            self._root = above + slash  # `zip -r` of * leaves out the root's hidden .zgroup
        self._nodes = sorted(name[len(self._root) :].rstrip("/") for name in folders if name.startswith(self._root))

    def read(self, name: str, start: int = 0, size: int = -1) -> bytes | None:
        if self.version(name) is None:
            return None
        try:
            with self._zip.open(self._root + name) as file:
                if start:
                    file.seek(start, os.SEEK_END if start < 0 else os.SEEK_SET)
                return file.read(size)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise OSError(f"the zip is damaged ({error})") from None

    def version(self, name: str) -> Hashable:
        try:
            entry = self._zip.getinfo(self._root + name)
        except KeyError:
            return None
        return entry.file_size, entry.CRC

    def nodes(self) -> Iterator[str]:
        return iter(self._nodes)

    def outside(self) -> list[str]:
        names = (name for name in self._zip.namelist() if not name.startswith((self._root, "__MACOSX/")))
        return [name for name in names if posixpath.basename(name) not in ("", ".DS_Store")]


@functools.lru_cache(maxsize=2)
def _open_zip(path: Path, size: int, modified: int) -> _Zip:
    """A zip of images has an entry for each, so its index is read once in a process."""
    try:
        return _Zip(path)
    except zipfile.BadZipFile:
        with open_bytes(path) as file:
            start = file.read(len(LFS_POINTER))
    if start == LFS_POINTER:
        raise DataError.at(path, "is a Git LFS pointer, not a zip", "run `git lfs pull` in the dataset")
    raise DataError.at(path, "the zip has no index: it is cut short" if start[:2] == b"PK" else "is not a zip file")


if hasattr(os, "register_at_fork"):  # a forked data loader must not share the position in the file
    os.register_at_fork(after_in_child=_open_zip.cache_clear)
