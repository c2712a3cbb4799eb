"""A file that lies uncompressed inside an archive. Video in it is indexed, copied and decoded where it lies."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, cast

from robodata.mirrored import address_of, open_bytes, whole


@dataclass(frozen=True)
class Member:
    """It has what this package uses of a `Path`: `open`, `stat` and a name."""

    archive: Path
    name: str
    offset: int
    size: int

    def as_path(self) -> Path:
        return cast(Path, self)

    def open(self, mode: str = "rb", buffering: int = -1) -> BinaryIO:
        return io.BufferedReader(_Window(open_bytes(self.archive, 0), self.offset, self.size))

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read(self.size)

    def stat(self) -> SimpleNamespace:
        return SimpleNamespace(st_size=self.size, st_mtime_ns=self.archive.stat().st_mtime_ns)

    def __str__(self) -> str:
        return f"{self.archive}{os.sep}{self.name}"


def open_video(path: Path | Member) -> BinaryIO:
    return path.open() if isinstance(path, Member) else open_bytes(path)


def for_ffmpeg(path: Path | Member) -> str | BinaryIO:
    """Return what FFmpeg opens a file by. Its `subfile` protocol reads a range of another file."""
    if isinstance(path, Member):
        if address_of(path.archive):  # a remote archive may be larger than the cache
            return path.open()
        return f"subfile,,start,{path.offset},end,{path.offset + path.size},,:{path.archive}"
    return str(whole(path))


class _Window(io.RawIOBase):
    def __init__(self, file: BinaryIO, offset: int, size: int) -> None:
        self._file, self._offset, self._size, self._position = file, offset, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        self._position = position + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._offset + self._position)
        data = self._file.read(max(0, min(len(buffer), self._size - self._position)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()
