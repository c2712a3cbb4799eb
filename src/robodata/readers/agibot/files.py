"""Finds the files of AgiBot World's episodes, in folders or in the tar files in which it is released."""

from __future__ import annotations

import os
import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from robodata.errors import LFS_POINTER, Problem
from robodata.mirrored import open_bytes
from robodata.readers.agibot import PROPRIO
from robodata.readers.files import natural
from robodata.video.member import Member

PROPRIO_FILE = "proprio_stats.h5"
# Within an episode's folder. A tar's members may start with any folders above that.
_VIDEO = re.compile(r"(?:videos|tactile)/(\w+?)(?:_color)?\.mp4")
_DEPTH = re.compile(r"depth/(\w+)_(\d{1,9})\.png")
_IN_EPISODE = re.compile(r"(?:.*/)?(\d{1,18})/(?!\d+/)(.+)")
_RANGE = re.compile(r"(\d+)-(\d+)")


@dataclass
class Media:
    """The videos and depth images of one episode."""

    holder: Path  # the episode's folder, or its tar
    videos: dict[str, Path] = field(default_factory=dict)  # by camera
    # By camera, a row for each image: its number and, in a tar, its offset and size.
    depth: dict[str, list[tuple[int, int, int]] | np.ndarray] = field(default_factory=dict)
    others: set[str] = field(default_factory=set)

    def add(self, name: str, path: Path, offset: int = 0, size: int = 0) -> None:
        if match := _VIDEO.fullmatch(name):
            self.videos[match[1]] = path
        elif match := _DEPTH.fullmatch(name):
            rows = self.depth.setdefault(match[1], [])
            assert isinstance(rows, list)
            rows.append((int(match[2]), offset, size))
        elif not name.rpartition("/")[2].startswith("."):
            self.others.add(name)

    def close(self) -> Media:
        self.depth = {camera: np.array(sorted(map(tuple, rows)), np.int64) for camera, rows in self.depth.items()}
        return self


class Tar:
    """The regular files of an uncompressed tar, read from its headers alone."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: str | None = None  # set once `members` has ended

    def members(self) -> Iterator[tuple[int, str, Member]]:
        """Yield each whole file that lies in an episode's folder, with the episode and its name there."""
        size = self.path.stat().st_size
        with open_bytes(self.path) as file:
            end = 0
            try:
                with tarfile.open(fileobj=file, mode="r:") as tar:
                    while (entry := tar.next()) and entry.offset_data + entry.size <= size:
                        tar.members.clear()  # type: ignore[attr-defined]  # it would keep a record of each
                        end = tar.offset
                        if entry.isreg() and not entry.issparse() and (match := _IN_EPISODE.fullmatch(entry.name)):
                            yield int(match[1]), match[2], Member(self.path, entry.name, entry.offset_data, entry.size)
            except tarfile.TarError:
                pass  # what follows the last whole member tells the cause
            file.seek(end)
            self.damage = _damage(file.read(tarfile.BLOCKSIZE), end, size)

    def may_hold(self, episode: int) -> bool:
        """Its name is the range of its episodes, as in 648533-923022.tar."""
        match = _RANGE.fullmatch(self.path.stem)
        return not match or int(match[1]) <= episode <= int(match[2])


def _damage(block: bytes, end: int, size: int) -> str | None:
    """A whole tar ends with a block of zeros."""
    if block == bytes(tarfile.BLOCKSIZE):
        return None
    if block.startswith(LFS_POINTER):
        return "is a Git LFS pointer, not a tar (run `git lfs pull`)"
    if not end and b"ustar" not in block:
        return "is not an uncompressed tar" if size else "the tar is empty"
    return f"the tar is cut short or damaged after {end:,} of its {size:,} bytes"


def children(folder: Path) -> list[Path]:
    visible = (path for path in folder.iterdir() if not path.name.startswith(".")) if folder.is_dir() else ()
    return sorted(visible, key=lambda path: natural(path.name))


def media_in_folder(folder: Path) -> Media:
    media = Media(folder)
    for inner in children(folder):
        for name in sorted(os.listdir(inner)) if inner.is_dir() else [""]:  # noqa: PTH208 (there is a file a frame)
            media.add(f"{inner.name}/{name}".rstrip("/"), inner / name if name.endswith(".mp4") else inner)
    return media.close()


def media_in_tar(tar: Tar) -> dict[int, Media]:
    """Return the episodes in the order in which they are stored."""
    episodes: dict[int, Media] = {}
    for episode, name, member in tar.members():
        if episode not in episodes:
            episodes[episode] = Media(tar.path)
        episodes[episode].add(name, member.as_path(), member.offset, member.size)
    return {episode: media.close() for episode, media in episodes.items()}


class Proprio:
    """Finds an episode's HDF5 file. A tar of them is indexed only once an episode in its range needs it."""

    def __init__(self, root: Path) -> None:
        self._folder = root / PROPRIO
        self._tars = [Tar(path) for path in children(self._folder) if path.suffix == ".tar"]
        self._indexed: dict[Path, dict[int, Member]] = {}

    def find(self, task: str, episode: int) -> Path | Member | Problem:
        if (path := self._folder / task / str(episode) / PROPRIO_FILE).exists():
            return path
        tars = [tar for tar in self._tars if tar.may_hold(episode)]
        for tar in tars:
            if tar.path not in self._indexed:
                self._indexed[tar.path] = {n: member for n, name, member in tar.members() if name == PROPRIO_FILE}
            if member := self._indexed[tar.path].get(episode):
                return member
        cause = "".join(f"; {PROPRIO}/{tar.path.name}: {tar.damage}" for tar in tars if tar.damage)
        return Problem("", f"has no {PROPRIO}/{task}/{episode}/{PROPRIO_FILE}, unpacked or in a tar{cause}")
