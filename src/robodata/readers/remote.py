"""Opens a dataset on the Hub, fetching only the files that the wanted episodes and cameras need."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from robodata.episode import EpisodeRef, Source
from robodata.errors import DataError, log
from robodata.formats import lerobot
from robodata.hub.download import Snapshot
from robodata.readers.files import episode_numbers, in_walk_order
from robodata.readers.lerobot import meta

_EPISODE_FILE = re.compile(r"(\w+_)?episode_\d+\.(hdf5|h5)", re.IGNORECASE)

Scan = Callable[[Path], Source]


def open_remote(address: str, numbers: Collection[int] | None, without: Collection[str], scan: Scan) -> Source:
    """`numbers` are the wanted episodes, or None for all; `without` the cameras that are not wanted."""
    snapshot, numbers = Snapshot.open(address), None if numbers is None else set(numbers)
    tables = [path for path in snapshot.files if path.suffix.lower() in (".hdf5", ".h5")]
    if lerobot.is_dataset(snapshot.path):
        source = _lerobot(snapshot, numbers, without, scan)
    elif numbers is not None and any(path.name == "features.json" for path in snapshot.files):
        source = _shards(snapshot, numbers, scan)
    elif numbers is not None and len(tables) > 1 and all(_EPISODE_FILE.fullmatch(p.name) for p in tables):
        source = _episode_files(snapshot, tables, numbers, scan)
    else:
        if numbers is not None:
            log.warning(f"{address} keeps its metadata in its data files, so all of them are needed")
        snapshot.fetch(snapshot.files)
        return scan(snapshot.path)
    if numbers is None:
        return source
    # What has not been fetched is not at fault.
    episodes = [ref if ref.number in numbers else replace(ref, faults=()) for ref in source.episodes]
    return replace(source, episodes=episodes, faults=source.faults if numbers else ())


def _lerobot(snapshot: Snapshot, numbers: Collection[int] | None, without: Collection[str], scan: Scan) -> Source:
    root = snapshot.path
    info = meta.read_info(root)
    cameras = [key for key, entry in info["features"].items() if entry.get("dtype") == "video"]
    listed = meta.read_episodes(root, cameras, [])
    files = [path for path in snapshot.files if not set(path.relative_to(root).parts) & set(without)]
    if numbers is not None and listed and set(numbers) < set(listed):
        if meta.one_file_an_episode(info):
            files = [
                path for path in files if path.suffix in (".parquet", ".mp4") and meta.file_number(path) in numbers
            ]
        else:
            kept = [key for key in cameras if key not in without]
            stated = {root / name for number in numbers for name in _v3_files(info, listed[number], kept)}
            files = sorted(stated) if stated <= set(files) else files  # where the table is wrong, all may be needed
    snapshot.fetch(files)
    return scan(root)


def _v3_files(info: dict[str, str], listed: meta.Listed, cameras: list[str]) -> list[str]:
    places = {"": listed.data, **{key: listed.videos.get(key) for key in cameras}}
    data, video = info.get("data_path") or lerobot.DATA_PATH, info.get("video_path") or lerobot.VIDEO_PATH
    return [
        meta.fill(video if key else data, video_key=key, chunk_index=place[0], file_index=place[1]) if place else "?"
        for key, place in places.items()
    ]


def _shards(snapshot: Snapshot, numbers: Collection[int], scan: Scan) -> Source:
    """RLDS lists its episodes, and the shard of each, in its metadata."""
    source = scan(snapshot.path)
    shards = {source.root / ref.file for ref in source.episodes if ref.number in numbers}
    snapshot.fetch(path for path in snapshot.files if path in shards)
    return scan(snapshot.path) if shards else source


def _episode_files(snapshot: Snapshot, files: list[Path], numbers: Collection[int], scan: Scan) -> Source:
    """HDF5 with one file an episode. The first file stands for those that are not fetched."""
    names = in_walk_order(path.relative_to(snapshot.path).as_posix() for path in files)
    numbered = dict(zip(names, episode_numbers(names)))
    snapshot.fetch([snapshot.path / name for name in names if numbered[name] in numbers] or [snapshot.path / names[0]])
    source = scan(snapshot.path)
    own = {ref.file: ref for ref in source.episodes}
    if len(own) < len(source.episodes):
        raise DataError.at(snapshot.address, "its episode files hold several episodes each", "name one file instead")
    usual = sum(ref.length for ref in own.values()) // len(own)
    episodes = [
        replace(own[name], number=number) if name in own else EpisodeRef(number, name, usual, exact=False)
        for name, number in numbered.items()
    ]
    return replace(source, episodes=episodes)
