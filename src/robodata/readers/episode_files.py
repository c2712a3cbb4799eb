"""Finds the files that each episode of a mirrored source is read from, so that they can be downloaded ahead.

A file that is missed here is downloaded when it is opened, so these rules affect only the speed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from robodata.episode import EpisodeRef, Source
from robodata.storage.mirror import episode_key


def episode_files(source: Source, files: Sequence[Path], without: Collection[str]) -> dict[str, list[str]]:
    """Return each episode's paths by its key. `without` are the cameras that are not wanted.

    A reader that knows better gives its `load` a method `files_of(ref, without)`.
    """
    files_of = getattr(source.load, "files_of", None) or _ByPlace(source, files)
    return {episode_key(source.root, ref): list(map(str, files_of(ref, without))) for ref in source.episodes}


class _ByPlace:
    """An episode has its own file, and the used files that have the same stem or lie in a folder of its own."""

    def __init__(self, source: Source, files: Sequence[Path]) -> None:
        self._root = source.root
        own = {source.root / ref.file for ref in source.episodes}
        holders = Counter(folder for path in own for folder in (path, *path.parents))
        owners = {path.with_suffix(""): path for path in own}
        owners.update({path.parent: path for path in own if holders[path.parent] == 1 < len(own)})
        used = {*source.files, *source.inventory.used_files}
        self._others: dict[Path, list[Path]] = {}
        for path in (path for path in files if path in used and path not in own):
            if owner := next(filter(None, map(owners.get, (path.with_suffix(""), *path.parents))), None):
                self._others.setdefault(owner, []).append(path)

    def __call__(self, ref: EpisodeRef, without: Collection[str]) -> Iterator[Path]:
        yield (path := self._root / ref.file)
        unwanted = {key.rpartition(".")[2] for key in without}
        yield from (
            other for other in self._others.get(path, ()) if unwanted.isdisjoint((other.stem, other.parent.name))
        )
