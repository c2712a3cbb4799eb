"""Finds a camera's video files by their names, where `video_path` does not lead to them."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robodata.errors import Problem, some
from robodata.readers.files import walk
from robodata.readers.lerobot import meta

_READABLE = (".mp4", ".mov", ".m4v")
_OTHER_VIDEO = (".mkv", ".avi", ".webm")
_IMAGES = (".png", ".jpg", ".jpeg")
_COUNTER = re.compile(r"(episode|ep|chunk|file)[_-]?\d+|^\d+$", re.ASCII | re.IGNORECASE)
# A folder with such a word holds something made from a camera, under that camera's name.
_DERIVED = re.compile(r"depth|mask|seg|flow|preview|thumb|overlay|annotat")


@dataclass
class VideoFiles:
    root: Path
    info: Mapping[str, Any]
    keys: Sequence[str]  # of all video cameras

    def of_camera(self, key: str) -> list[Path]:
        """The videos named after a camera: those in the stated folder, or else in the only folder that has any."""
        stated = str(self.info.get("video_path") or "videos/").partition("/")[0]
        for name in self._names(key):
            folders: dict[str, list[Path]] = {}
            for path, labels in self._media.items():
                if name in labels and path.suffix.lower() in _READABLE and not _is_derived(labels, key):
                    folders.setdefault(labels[0], []).append(path)
            if meta.plain_name(stated) in folders:
                return folders[meta.plain_name(stated)]
            if folders:
                return next(iter(folders.values())) if len(folders) == 1 else []
        return []

    def absence(self, key: str, others: Iterable[Path]) -> Problem:
        """Describe a camera for which no video was found. `others` are the files that other cameras use."""
        free = self._unclaimed(key, set(others))
        names = set(self._names(key))
        named = [path for path in free if not names.isdisjoint(self._media[path])]
        videos, containers = _with_ending(free, _READABLE), _with_ending(free, _OTHER_VIDEO)
        if videos and (not named or _with_ending(named, _READABLE)):
            cause = f"{key} has no video files where video_path says, but there are videos in {self._folders(videos)}"
            remedy = f"move its videos to where video_path in meta/info.json says; if it has none, pass --drop {key}"
        elif other_forms := named or containers:
            endings = some(sorted({path.suffix for path in other_forms}))
            cause = f"{key} has no MP4 files, but there are {endings} files in {self._folders(other_forms)}"
            remedy = "make MP4 files of them with ffmpeg, where video_path in meta/info.json says"
        else:
            cause, remedy = f"{key} has no video files", f"pass --drop {key}"
        return Problem(str(self.root), cause, remedy, key, "absent")

    def _unclaimed(self, key: str, taken: set[Path]) -> list[Path]:
        """The files that no other camera uses or is named in."""
        names = {meta.plain_name(other) for other in self.keys if other != key}
        return [path for path, labels in self._media.items() if path not in taken and names.isdisjoint(labels)]

    def _folders(self, paths: Iterable[Path]) -> str:
        return some(dict.fromkeys(f"{meta.relative(path.parent, self.root) or '.'}/" for path in paths))

    def _names(self, key: str) -> list[str]:
        """The whole key, and its last part if no other camera shares that."""
        endings = Counter(meta.plain_name(other.rpartition(".")[2]) for other in self.keys)
        short = meta.plain_name(key.rpartition(".")[2])
        return [meta.plain_name(key), *([short] if endings[short] == 1 else [])]

    @functools.cached_property
    def _media(self) -> dict[Path, list[str]]:
        """Every video or image file, with the parts of its path less their episode, chunk and file numbers."""
        label = functools.cache(lambda part: meta.plain_name(_COUNTER.sub("", part)))
        return {
            path: [label(part) for part in meta.relative(path, self.root).removesuffix(path.suffix).split("/")]
            for path in walk(self.root, (*_READABLE, *_OTHER_VIDEO, *_IMAGES))
        }


def _with_ending(paths: Iterable[Path], endings: Sequence[str]) -> list[Path]:
    return [path for path in paths if path.suffix.lower() in endings]


def _is_derived(labels: Sequence[str], key: str) -> bool:
    return any(word not in key.lower() for label in labels for word in _DERIVED.findall(label))


def by_episode(paths: Iterable[Path], root: Path) -> dict[int, Path]:
    """Files of one episode each, by its number. A number that two files have is left out."""
    numbered = []
    for path in paths:
        named = re.findall(r"episode[_-]?(\d{1,15})", meta.relative(path, root), re.ASCII)
        numbered.append((int(named[-1]) if named else meta.file_number(path), path))
    times = Counter(number for number, _ in numbered)
    return {number: path for number, path in numbered if number is not None and times[number] == 1}


def by_chunk_and_file(paths: Iterable[Path], root: Path) -> dict[tuple[int, int], Path]:
    """Files of v3, by the numbers in their paths. A pair that two files have is left out."""
    numbered = []
    for path in paths:
        name = meta.relative(path, root)
        chunk, file = (re.findall(rf"{word}[_-]?(\d{{1,15}})", name, re.ASCII) for word in ("chunk", "file"))
        if file:
            numbered.append(((int(chunk[-1]) if chunk else 0, int(file[-1])), path))
    times = Counter(pair for pair, _ in numbered)
    return {pair: path for pair, path in numbered if times[pair] == 1}
