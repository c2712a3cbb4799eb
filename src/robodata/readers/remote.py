"""Opens a remote dataset, fetching only the files that the wanted episodes and cameras need."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from robodata.episode import EpisodeRef, Source
from robodata.errors import DataError, log
from robodata.formats import lerobot
from robodata.readers.files import episode_numbers, in_walk_order, natural
from robodata.readers.lerobot import meta
from robodata.storage import Store

_EPISODE_FILE = re.compile(r"(\w+_)?episode_\d+\.(hdf5|h5)", re.IGNORECASE)
_EPISODE_NUMBER = re.compile(r"episode[_-]?(\d+)|(?:^|/)(\d+)(?=[/.])", re.IGNORECASE)
_TEXT_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".toml", ".yaml", ".yml")
_LEROBOT_FOLDERS = ("data", "videos", "images")
_LEROBOT_SUFFIXES = (".parquet", ".mp4", ".png", ".jpg")

Scan = Callable[[Path], Source]


def open_remote(store: Store, numbers: Collection[int] | None, without: Collection[str], scan: Scan) -> Source:
    """`numbers` are the wanted episodes, or None for all; `without` the cameras that are not wanted."""
    numbers = None if numbers is None else set(numbers)
    source = _fetch_and_scan(store, numbers, without, scan)
    source.inventory.account("file", _unfetched(store, source))
    source = replace(source, notices=(*store.notices, *source.notices))
    if numbers is None:
        return source
    # What has not been fetched is not at fault.
    episodes = [ref if ref.number in numbers else replace(ref, faults=()) for ref in source.episodes]
    return replace(source, episodes=episodes, faults=source.faults if numbers else ())


def _fetch_and_scan(store: Store, numbers: set[int] | None, without: Collection[str], scan: Scan) -> Source:
    if lerobot.is_dataset(store.path):
        return _lerobot(store, numbers, without, scan)
    if numbers is not None:
        if any(path.name == "features.json" for path in store.files):
            return _shards(store, numbers, scan)
        tables = [path for path in store.files if path.suffix.lower() in (".hdf5", ".h5")]
        if len(tables) > 1 and all(_EPISODE_FILE.fullmatch(path.name) for path in tables):
            return _episode_files(store, tables, numbers, scan)
        log.info(f"{store.address} keeps its metadata in its data files, so all of them are needed")
    store.fetch(store.files)
    return scan(store.path)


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


def _lerobot(store: Store, numbers: Collection[int] | None, without: Collection[str], scan: Scan) -> Source:
    store.fetch(_lerobot_files(store, numbers, without))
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


def _shards(store: Store, numbers: Collection[int], scan: Scan) -> Source:
    """RLDS lists its episodes, and the shard of each, in its metadata."""
    source = scan(store.path)
    shards = {source.root / ref.file for ref in source.episodes if ref.number in numbers}
    store.fetch(path for path in store.files if path in shards)
    return scan(store.path) if shards else source


def _episode_files(store: Store, files: list[Path], numbers: Collection[int], scan: Scan) -> Source:
    """HDF5 with one file an episode. The first file stands for those that are not fetched."""
    names = in_walk_order(path.relative_to(store.path).as_posix() for path in files)
    numbered = dict(zip(names, episode_numbers(names)))
    chosen = [name for name in names if numbered[name] in numbers] or names[:1]
    companions, of_others = _companions(store, names, chosen)
    store.fetch(store.files if chosen == names else [*(store.path / name for name in chosen), *companions])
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
