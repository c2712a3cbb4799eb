"""Opens a path as a source: its reader's listing, with the user's description of it applied."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import ModuleType

from robodata.episode import Episode, Source, as_rate
from robodata.errors import DataError, some
from robodata.hub import is_remote
from robodata.options import Describe
from robodata.readers import find_reader
from robodata.readers.folders import find_members
from robodata.readers.tasks import apply_tasks
from robodata.readers.unread_files import unread_files
from robodata.transforms.fields import at_stated_rate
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
    """The datasets that a name stands for, numbered as one and with the user's task texts."""
    return _with_tasks(numbered(list_sources(name, describe, output, wanted)), describe)


def open_source(name: str, describe: Describe, wanted: Wanted = EVERYTHING) -> Source:
    """One dataset, with the user's task texts."""
    return _with_tasks([list_source(name, describe, wanted)], describe)[0]


def _with_tasks(sources: list[Source], describe: Describe) -> list[Source]:
    notices: list[str] = []
    first, *others = apply_tasks(sources, describe, notices)
    return [replace(first, notices=(*first.notices, *notices)), *others]


def numbered(sources: Iterable[Source]) -> list[Source]:
    """The sources with episode numbers that run on from one to the next."""
    result, offset = [], 0
    for source in sources:
        result.append(replace(source, number_offset=offset))
        offset += max((ref.number for ref in source.episodes), default=-1) + 1
    return result


def list_sources(name: str, describe: Describe, output: Path | None, wanted: Wanted) -> list[Source]:
    """List the dataset of this name, or each one in it if it is a folder of datasets."""
    members, left_out = ([], []) if is_remote(name) else find_members(Path(name), describe.src, output)
    first, *others = (list_source(member, describe, wanted) for member in [*map(str, members)] or [name])
    return [replace(first, notices=(*left_out, *first.notices)), *others]


def list_source(name: str, describe: Describe, wanted: Wanted) -> Source:
    scan = partial(_scan, name, describe)
    if is_remote(name):
        from robodata.readers.remote import open_remote

        return described(open_remote(name, wanted.episodes, wanted.without, scan), describe)
    # Links are not resolved: a linked file keeps its own name and folder.
    return described(scan(Path(os.path.abspath(name))), describe)  # noqa: PTH100


def _scan(name: str, describe: Describe, path: Path) -> Source:
    """Run the path's reader, and add what the reader itself does not report: unread files and an unused --map."""
    if not path.exists():
        raise DataError.at(name, "no such file or folder")
    try:
        form, reader = find_reader(path, describe.src)
        source = replace(reader.scan(path, describe), format=form, name=name)
        named_by_options = [*describe.map, *filter(None, [describe.tasks])]
        unread = unread_files(source, path, named_by_options) if path.is_dir() else []
    except OSError as error:
        raise DataError.at(error.filename or name, f"cannot be read: {error.strerror or error}") from None
    notices = []
    if isinstance(reader, ModuleType):
        source.inventory.account("file", unread)
        if describe.map and form in _UNMAPPED:
            notices.append(f"--map does not apply to {form} datasets; use --rename and --drop")
    else:  # another package's reader may use more than it declares
        if unread:
            notices.append(
                f"the {form} reader does not say that it uses these, so they may be left out: {some(unread)}"
            )
        if describe.map:
            notices.append(f"--map is passed to the {form} reader, which may ignore it; --dry-run shows the features")
    return replace(source, notices=(*source.notices, *notices))


def described(source: Source, describe: Describe) -> Source:
    schema, notices = source.schema, [*source.notices, *source.inventory.notices()]
    if describe.src_fps is not None:
        fps = as_rate(describe.src_fps)
        if schema.fps not in (None, fps):
            notices.append(f"read as {float(fps):g} fps instead of {float(schema.fps):g}, as --src-fps says")
            source, field_notices = at_stated_rate(source, fps)
            notices += field_notices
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
    return source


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
