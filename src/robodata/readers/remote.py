"""Opens a remote dataset, fetching only the files that the wanted episodes and cameras need."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

from robodata.episode import EpisodeRef, Source
from robodata.errors import DataError, reworded
from robodata.formats import lerobot
from robodata.mirrored import failed_downloads
from robodata.readers import find_reader
from robodata.readers.episode_files import episode_files
from robodata.readers.files import episode_numbers, in_walk_order, natural
from robodata.readers.folders import find_members
from robodata.readers.lerobot import meta
from robodata.storage import Store
from robodata.storage.hub import Snapshot
from robodata.storage.mirror import Mirror

_EPISODE_FILE = re.compile(r"(\w+_)?episode_\d+\.(hdf5|h5)", re.IGNORECASE)
_EPISODE_NUMBER = re.compile(r"episode[_-]?(\d+)|(?:^|/)(\d+)(?=[/.])", re.IGNORECASE)
_TEXT_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".toml", ".yaml", ".yml")
_LEROBOT_FOLDERS = ("data", "videos", "images")
_LEROBOT_SUFFIXES = (".parquet", ".mp4", ".png", ".jpg")
_MOST_HEADERS = 100  # of more episodes than this, only the wanted ones are opened, where their names allow it


class Scan(Protocol):
    """Lists a local path. Scans that are equal give the same result."""

    def __call__(self, path: Path, only: Collection[int] | None = None) -> Source: ...


@dataclass(frozen=True)
class _Reading:
    """The files that listing a source needs, and how it is listed once they can be opened."""

    files: Sequence[Path]
    scan: Callable[[], Source]
    only_headers: bool = False  # no episode is wanted, but the files are data files


def open_remote(store: Store, numbers: Collection[int] | None, without: Collection[str], scan: Scan) -> Source:
    """`numbers` are the wanted episodes, or None for all; `without` the cameras that are not wanted."""
    numbers = None if numbers is None else set(numbers)
    reading = _plan_reading(store, numbers, without, scan)
    if isinstance(store, Snapshot) and (mirror := store.mirror_for(reading.files, reading.only_headers)):
        store, reading = mirror, _plan_reading(mirror, numbers, without, scan)
    store.fetch(reading.files)
    source = _scan_mirror(store, reading, without) if isinstance(store, Mirror) else reading.scan()
    source.inventory.account("file", _unfetched(store, source))
    source = replace(source, notices=(*store.notices, *source.notices))
    if numbers is None:
        return source
    # What has not been fetched is not at fault.
    episodes = [ref if ref.number in numbers else replace(ref, faults=()) for ref in source.episodes]
    return replace(source, episodes=episodes, faults=source.faults if numbers else ())


def remote_members(store: Store, form: str | None) -> list[Mirror]:
    """Return the datasets in a bucket's folder, if it holds several. The first has notices of what is left out."""
    has_datasets = any(path.name == "info.json" and path.parent.name == "meta" for path in store.files)
    if not isinstance(store, Mirror) or lerobot.is_dataset(store.path) or not has_datasets:
        return []
    store.fetch(store.files)
    with failed_downloads():
        members, notices = find_members(store.path, form, None)
    named = [reworded(notice, notice.replace(str(store.path), store.address)) for notice in notices]
    return [store.member(path, named if path == members[0] else ()) for path in members]


def _scan_mirror(mirror: Mirror, reading: _Reading, without: Collection[str]) -> Source:
    with failed_downloads(), mirror.cache.listing():
        source = reading.scan()
    mirror.cache.episode_files.update(episode_files(source, mirror.files, without))
    return replace(source, load=mirror.watched(source.load, source.root))


def _plan_reading(store: Store, numbers: set[int] | None, without: Collection[str], scan: Scan) -> _Reading:
    if lerobot.is_dataset(store.path):
        return _Reading(_lerobot_files(store, numbers, without), partial(_scan_lerobot, store, scan))
    is_mirror = isinstance(store, Mirror)
    if numbers is not None:
        if not is_mirror and any(path.name == "features.json" for path in store.files):
            return _shards(store, numbers, scan)
        tables = [path for path in store.files if path.suffix.lower() in (".hdf5", ".h5")]
        is_many = len(tables) > (_MOST_HEADERS if is_mirror else 1)
        if is_many and all(_EPISODE_FILE.fullmatch(path.name) for path in tables):
            return _episode_files(store, tables, numbers, scan)
    if isinstance(store, Mirror):
        return _Reading(store.files, partial(_scan_headers, store, numbers, scan))
    return _Reading(store.files, partial(scan, store.path), only_headers=numbers == set())


def _scan_headers(mirror: Mirror, numbers: set[int] | None, scan: Scan) -> Source:
    """List a mirror as a local folder is listed. Of many episodes only the wanted are opened, if the reader can."""

    def listed(only: frozenset[int] | None) -> Source:
        if (scan, only) not in mirror.scans:
            mirror.scans[scan, only] = scan(mirror.path, only)
        return mirror.scans[scan, only]

    outline = listed(frozenset())
    if not hasattr(find_reader(mirror.path, outline.format)[1], "scan_some"):
        return outline
    if numbers is None or len(outline.episodes) <= max(_MOST_HEADERS, len(numbers)):
        return listed(None)
    return listed(frozenset(numbers))


def _unfetched(store: Store, source: Source) -> list[str]:
    """The unused files that opening cannot see in the cache. A wholly unused folder is one name, as it is there."""
    own = (source.root / file for file in {ref.file for ref in source.episodes})
    used = {*own, *source.files, *source.side_files.values(), *source.inventory.used_files}
    holders = {folder for parent in {path.parent for path in used} for folder in (parent, *parent.parents)}
    names = set()
    for path in store.files:
        if path in used or path.exists() or not used.isdisjoint(path.parents):
            continue
        relative = path.relative_to(store.path)
        if not any(part.startswith(".") for part in relative.parts):
            folders = [folder for folder in relative.parents[:-1] if store.path / folder not in holders]
            names.add(f"{folders[-1].as_posix()}/" if folders else relative.as_posix())
    return sorted(names, key=natural)


def _scan_lerobot(store: Store, scan: Scan) -> Source:
    source = scan(store.path)
    frames = (path for path in store.files if _holds_lerobot_frames(path.relative_to(store.path)))
    source.inventory.use_files(frames)  # fetched, or else those of episodes and cameras that are not chosen
    return source


def _lerobot_files(store: Store, numbers: Collection[int] | None, without: Collection[str]) -> list[Path]:
    """The files that the wanted episodes and cameras need."""
    root = store.path
    info = meta.read_info(root)
    cameras = [key for key, entry in info["features"].items() if entry.get("dtype") == "video"]
    listed = meta.read_episodes(root, cameras, [])
    files = [path for path in store.files if not set(path.relative_to(root).parts) & set(without)]
    if numbers is not None and listed and set(numbers) < set(listed):
        if meta.one_file_an_episode(info):
            files = [
                path for path in files if path.suffix in (".parquet", ".mp4") and meta.file_number(path) in numbers
            ]
        else:
            kept = [key for key in cameras if key not in without]
            stated = {root / name for number in numbers for name in _v3_files(info, listed[number], kept)}
            files = sorted(stated) if stated <= set(files) else files  # where the table is wrong, all may be needed
    return files


def _holds_lerobot_frames(name: Path) -> bool:
    return name.parts[0] in _LEROBOT_FOLDERS and name.suffix in _LEROBOT_SUFFIXES


def _v3_files(info: dict[str, str], listed: meta.Listed, cameras: list[str]) -> list[str]:
    places = {"": listed.data, **{key: listed.videos.get(key) for key in cameras}}
    data, video = info.get("data_path") or lerobot.DATA_PATH, info.get("video_path") or lerobot.VIDEO_PATH
    return [
        meta.fill(video if key else data, video_key=key, chunk_index=place[0], file_index=place[1]) if place else "?"
        for key, place in places.items()
    ]


def _shards(store: Store, numbers: Collection[int], scan: Scan) -> _Reading:
    """RLDS lists its episodes, and the shard of each, in its metadata."""
    source = scan(store.path)
    shards = {source.root / ref.file for ref in source.episodes if ref.number in numbers}
    return _Reading([path for path in store.files if path in shards], lambda: scan(store.path) if shards else source)


def _episode_files(store: Store, files: list[Path], numbers: Collection[int], scan: Scan) -> _Reading:
    """HDF5 with one file an episode. The first file stands for those that are not fetched."""
    names = in_walk_order(path.relative_to(store.path).as_posix() for path in files)
    numbered = dict(zip(names, episode_numbers(names)))
    chosen = [name for name in names if numbered[name] in numbers] or names[:1]
    companions, of_others = _companions(store, names, chosen)
    needed = store.files if chosen == names else [*(store.path / name for name in chosen), *companions]
    return _Reading(needed, partial(_scan_episode_files, store, numbered, of_others, scan))


def _scan_episode_files(store: Store, numbered: Mapping[str, int], of_others: list[Path], scan: Scan) -> Source:
    source = scan(store.path)
    source.inventory.use_files(of_others)
    own = {ref.file: ref for ref in source.episodes}
    if len(own) < len(source.episodes):
        raise DataError.at(store.address, "its episode files hold several episodes each", "name one file instead")
    usual = sum(ref.length for ref in own.values()) // len(own)
    episodes = [
        replace(own[name], number=number) if name in own else EpisodeRef(number, name, usual, exact=False)
        for name, number in numbered.items()
    ]
    return replace(source, episodes=episodes)


def _companions(store: Store, tables: list[str], chosen: list[str]) -> tuple[list[Path], list[Path]]:
    """The other files that the chosen HDF5 files may need, such as their videos, and those of the other episodes.

    A file belongs to an episode by the number in its path. Of those without one, text files are needed.
    """
    stored, wanted, is_table = set(map(_number_in, tables)), set(map(_number_in, chosen)), set(tables)
    needed: list[Path] = []
    of_others: list[Path] = []
    for path in store.files:
        if (name := path.relative_to(store.path).as_posix()) in is_table:
            continue
        if (number := _number_in(name)) in stored:
            (needed if number in wanted else of_others).append(path)
        elif path.suffix.lower() in _TEXT_SUFFIXES:
            needed.append(path)
    return needed, of_others


def _number_in(name: str) -> int | None:
    """The number after the last `episode` in a path, or else the last part that is a number."""
    found = _EPISODE_NUMBER.findall(name)
    numbers = [named for named, _ in found if named] or [bare for _, bare in found]
    return int(numbers[-1]) if numbers else None
