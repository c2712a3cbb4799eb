"""Opens a path as a source: its reader's listing, with the user's description of it applied."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from robodata.episode import Episode, Source, as_rate
from robodata.errors import DataError, log
from robodata.hub import is_remote
from robodata.options import Describe
from robodata.readers import find_reader
from robodata.readers.folders import find_members
from robodata.readers.tasks import apply_tasks
from robodata.video.frames import Swapped, Turned

_UNMAPPED = ("lerobot", "ego4d", "egoexo4d")


@dataclass(frozen=True)
class Wanted:
    """What will be read of a source. Of a remote one nothing else is fetched: the rest is listed but cannot load."""

    episodes: Collection[int] | None = None  # None for all
    without: Collection[str] = ()  # cameras


EVERYTHING, METADATA_ONLY = Wanted(), Wanted(episodes=())


def open_sources(
    name: str, describe: Describe, output: Path | None = None, wanted: Wanted = EVERYTHING
) -> list[Source]:
    """The datasets that a name stands for: itself, or those in it if it is a folder of datasets."""
    members, left_out = ([], []) if is_remote(name) else find_members(Path(name), describe.src, output)
    first, *others = (open_source(member, describe, wanted) for member in [*map(str, members)] or [name])
    return [replace(first, notices=(*left_out, *first.notices)), *others]


def open_source(name: str, describe: Describe, wanted: Wanted = EVERYTHING) -> Source:
    def scan(path: Path) -> Source:
        if not path.exists():
            raise DataError.at(name, "no such file or folder")
        try:
            form, reader = find_reader(path, describe.src)
            if describe.map and form in _UNMAPPED:
                log.warning(f"{name}: --map does not apply to {form} datasets; use --rename and --drop")
            return replace(reader.scan(path, describe), format=form, name=name)
        except OSError as error:
            raise DataError.at(error.filename or name, f"cannot be read: {error.strerror or error}") from None

    if is_remote(name):
        from robodata.readers.remote import open_remote

        return described(open_remote(name, wanted.episodes, wanted.without, scan), describe)
    # Links are not resolved: a linked file keeps its own name and folder.
    return described(scan(Path(os.path.abspath(name))), describe)  # noqa: PTH100


def described(source: Source, describe: Describe) -> Source:
    schema, notices = source.schema, [*source.notices, *source.inventory.notices()]
    if describe.src_fps is not None:
        fps = as_rate(describe.src_fps)
        if schema.fps not in (None, fps):
            notices.append(f"read as {float(fps):g} fps instead of {float(schema.fps):g}, as --src-fps says")
        schema = replace(schema, fps=fps)
    swapped = frozenset(
        key
        for key, camera in schema.cameras.items()
        if not camera.depth_unit and (describe.color == "bgr" if describe.color else camera.bgr)
    )
    cameras = {key: replace(camera, bgr=False) for key, camera in schema.cameras.items()}
    schema = replace(schema, cameras=cameras, robot=describe.robot or schema.robot)
    source = replace(source, schema=schema, notices=tuple(notices))
    if swapped or describe.orient in ("flip", "rotate"):
        source = source.then(_SetRight(swapped, describe.orient))
    return apply_tasks(source, describe)


@dataclass(frozen=True)
class _SetRight:
    """Gives pictures their true colours and sets them upright."""

    swapped: frozenset[str]
    orient: str | None

    def __call__(self, episode: Episode) -> Episode:
        cameras = dict(episode.cameras)
        for key, frames in cameras.items():
            if self.orient in ("flip", "rotate"):
                frames = Turned(frames, mirror=self.orient == "rotate")
            cameras[key] = Swapped(frames) if key in self.swapped else frames
        return replace(episode, cameras=cameras)
