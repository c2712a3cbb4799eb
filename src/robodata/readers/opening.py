"""Opens a path as a source: its reader's listing, with the user's description of it applied."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from pathlib import Path

from robodata.episode import EpisodeRef, Source, as_rate, episode_id
from robodata.errors import DataError, UsageError, WarningText, some, unknown
from robodata.format_options import NoOptions, option_name, option_names, options_of
from robodata.formats.subtasks import LANGUAGE, at_rate
from robodata.options import Describe
from robodata.readers import PlugInReader, Reader, find_reader, reader_options
from robodata.readers.folders import find_members
from robodata.readers.own_outputs import output_format, scan_described
from robodata.readers.tasks import apply_tasks
from robodata.readers.unread_files import unread_files
from robodata.storage import Location, Store
from robodata.transforms.cameras import SwapRedAndBlue, TurnUpright
from robodata.transforms.fields import at_stated_rate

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
    refuse_unused_options(sources, describe)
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


def list_sources(
    name: str, describe: Describe, output: Path | None, wanted: Wanted, fps: float | None = None
) -> list[Source]:
    """List the dataset of this name, or each one in it if it is a folder of datasets.

    Streams that have their own times are put on a grid of `fps`.
    """
    if (location := Location.parse(name)).is_remote:
        from robodata.readers.remote import remote_members

        store = location.open()
        stores: dict[str, Store] = {member.address: member for member in remote_members(store, describe.src)}
        return [_list_remote(*named, describe, wanted, fps) for named in (stores or {name: store}).items()]
    members, left_out = find_members(Path(name), describe.src, output, _named_files(describe))
    first, *others = (list_source(member, describe, wanted, fps) for member in [*map(str, members)] or [name])
    return [replace(first, notices=(*left_out, *first.notices)), *others]


def list_source(name: str, describe: Describe, wanted: Wanted, fps: float | None = None) -> Source:
    if (location := Location.parse(name)).is_remote:
        return _list_remote(name, location.open(), describe, wanted, fps)
    # Links are not resolved: a linked file keeps its own name and folder.
    return _described(_scan(name, describe, fps, Path(os.path.abspath(name))), describe)  # noqa: PTH100


def _list_remote(name: str, store: Store, describe: Describe, wanted: Wanted, fps: float | None) -> Source:
    from robodata.readers.remote import open_remote

    return _described(open_remote(store, wanted.episodes, wanted.without, _Scan(name, describe, fps)), describe)


@dataclass(frozen=True)
class _Scan:
    """`_scan` with all but the path. Unlike a `partial`, it equals another with the same arguments."""

    name: str
    describe: Describe
    fps: float | None

    def __call__(self, path: Path, only: Collection[int] | None = None) -> Source:
        return _scan(self.name, self.describe, self.fps, path, only)


def _scan(name: str, describe: Describe, fps: float | None, path: Path, only: Collection[int] | None = None) -> Source:
    """Run the path's reader, and add what the reader itself does not report: unread files and an unused --map.

    A reader that has `scan_some` looks into `only` these episodes, and lists the others by their names.
    """
    if not path.exists():
        raise DataError.at(name, "no such file or folder")
    try:
        form, reader = find_reader(path, describe.src or output_format(path))
        own_options = _options_for(reader, describe)
        grid = _grid_option(reader, own_options, fps, describe.src_fps)
        scan_some = None if only is None else getattr(reader, "scan_some", None)
        scan = partial(scan_some, numbers=only) if scan_some else reader.scan
        source = scan_described(scan, form, path, replace(describe, src_option=(*grid, *own_options)))
        record = {**source.record, "src_option": own_options} if own_options else source.record
        source = replace(source, format=form, name=name, record=record)
        unread = unread_files(source, path, _named_files(describe)) if path.is_dir() and not scan_some else []
    except OSError as error:
        raise DataError.at(error.filename or name, f"cannot be read: {error.strerror or error}") from None
    notices = _without_effect(reader, source, own_options)
    if isinstance(reader, PlugInReader):  # it may use more than it declares
        if unread:
            notices.append(
                WarningText(
                    f"the {form} reader does not say that it uses these, so they may be left out: {some(unread)}"
                )
            )
        if describe.map:
            notices.append(
                WarningText(f"--map is passed to the {form} reader, which may ignore it; --dry-run shows the features")
            )
    else:
        source.inventory.account("file", unread)
        if describe.map and form in _UNMAPPED:
            notices.append(WarningText(f"--map does not apply to {form} datasets; use --rename and --drop"))
    return replace(source, notices=(*source.notices, *notices))


def _named_files(describe: Describe) -> list[str]:
    return [*describe.map, *filter(None, [describe.tasks])]


def _without_effect(reader: Reader, source: Source, own_options: Sequence[str]) -> list[str]:
    """Return the notice for options of synchronising that were given for a source without times."""
    if "grid_fps" in source.record or not synchronises(reader) or all(ref.faults for ref in source.episodes):
        return []
    from robodata.readers.streams import SyncOptions

    idle = [item for item in own_options if option_name(item) in set(option_names(SyncOptions)) - {"ignore"}]
    return (
        [WarningText(f"no times are read, so {some(idle)} has no effect; --src-option time=KEY names them")]
        if idle
        else []
    )


def synchronises(reader: Reader) -> bool:
    """Whether a reader takes the options for timed streams. One without options does not load their modules."""
    if (options := options_of(reader)) is NoOptions:
        return False
    from robodata.readers.streams import SyncOptions

    return issubclass(options, SyncOptions)


def _options_for(reader: Reader, describe: Describe) -> tuple[str, ...]:
    """A reader gets only the options that it declares, since a job's sources may be of several formats."""
    names = reader_options(reader) if describe.src_option else []
    return tuple(item for item in describe.src_option if option_name(item) in names)


def _grid_option(reader: Reader, own_options: Sequence[str], fps: float | None, src_fps: float | None) -> list[str]:
    """Return the option that sets the grid of a reader that synchronises: from --fps, or else from --src-fps."""
    rate = fps or src_fps
    if rate is None or not synchronises(reader):
        return []
    if fps is None and any(option_name(item) == "fps" for item in own_options):
        raise UsageError("--src-fps and --src-option fps both give the source's rate; pass one of them")
    return [f"fps={rate}"]


def refuse_unused_options(sources: Sequence[Source], describe: Describe) -> None:
    """Refuse a `--src-option` that none of the sources' readers takes."""
    used = {item for source in sources for item in source.record.get("src_option", ())}
    for item in (item for item in describe.src_option if item not in used):
        readers = [find_reader(source.root, source.format)[1] for source in sources]
        raise unknown("--src-option", option_name(item), dict.fromkeys(n for r in readers for n in reader_options(r)))


def _with_ids(refs: Sequence[EpisodeRef], where: str) -> list[EpisodeRef]:
    """Give an id to each episode that its reader gave none. Those that share a file and a key differ by number."""
    places = Counter((ref.file, ref.key) for ref in refs if not ref.id)

    def id_of(ref: EpisodeRef) -> str:
        place = episode_id(ref.file, ref.key)
        return place if places[ref.file, ref.key] == 1 else episode_id(place, str(ref.number))

    named: dict[str, EpisodeRef] = {}
    for ref in (ref if ref.id else replace(ref, id=id_of(ref)) for ref in refs):
        if (first := named.get(ref.id)) is not None:
            both = " and ".join(f"{own.number} ({episode_id(own.file, own.key)})" for own in (first, ref))
            raise DataError.at(where, f"its reader gives the episodes {both} the same id, {ref.id!r}")
        named[ref.id] = ref
    return list(named.values())


def _described(source: Source, describe: Describe) -> Source:
    """The source as the user describes it: its rate, robot, colour order and orientation."""
    schema = replace(source.schema, robot=describe.robot or source.schema.robot)
    notices = (*source.notices, *source.inventory.notices())
    source = replace(source, schema=schema, episodes=_with_ids(source.episodes, source.name), notices=notices)
    if describe.src_fps is not None and "grid_fps" not in source.record:  # recorded times are never stretched
        source = _at_rate(source, as_rate(describe.src_fps))
    if describe.orient in ("flip", "rotate"):
        source = source.apply(TurnUpright(rotate=describe.orient == "rotate"))
    return _in_rgb(source, describe.color)


def _at_rate(source: Source, fps: Fraction) -> Source:
    notices = []
    if (own := source.schema.fps) not in (None, fps):
        source, field_notices = at_stated_rate(source, fps)
        notices = [f"read as {float(fps):g} fps instead of {float(own):g}, as --src-fps says", *field_notices]
        if LANGUAGE in source.schema.features:
            source = source.then(partial(at_rate, fps=own, new_fps=fps))
    return replace(source, schema=replace(source.schema, fps=fps), notices=(*source.notices, *notices))


def _in_rgb(source: Source, color: str | None) -> Source:
    """`color` overrides what the reader says of each camera."""
    cameras = source.schema.cameras
    stored_bgr = [key for key, c in cameras.items() if not c.depth_unit and (color == "bgr" if color else c.bgr)]
    unmarked = {key: replace(camera, bgr=False) for key, camera in cameras.items()}
    source = replace(source, schema=replace(source.schema, cameras=unmarked))
    return source.apply(SwapRedAndBlue(tuple(stored_bgr))) if stored_bgr else source
