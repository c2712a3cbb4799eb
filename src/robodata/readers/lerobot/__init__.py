"""LeRobot v2.0, v2.1 and v3.0. Where the files leave no doubt they are trusted over the metadata, and that is said."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from robodata.episode import Camera, EpisodeRef, Feature, Schema, Source, as_rate
from robodata.errors import DataError, Problem
from robodata.formats.lerobot import INDEX_FEATURES, INFO, STATS, V21_EPISODE_STATS, is_dataset
from robodata.formats.meanings import with_meanings
from robodata.inventory import Inventory
from robodata.options import Describe
from robodata.readers.agree import Entries, agree
from robodata.readers.lerobot import meta
from robodata.readers.lerobot.features import declared_camera, declared_feature
from robodata.readers.lerobot.load import Loader, Place
from robodata.readers.lerobot.tables import Found, TableScan
from robodata.readers.lerobot.tasks import read_tasks
from robodata.readers.lerobot.videos import VideoScan

_NOTHING: Mapping[str, Any] = {}  # shared, where each episode would hold an empty table of its own


def detect(path: Path) -> bool:
    return is_dataset(path)


def scan(path: Path, describe: Describe) -> Source:
    if not is_dataset(path):
        raise DataError.at(path, f"is not a LeRobot dataset: it has no {INFO}")
    notices: list[str] = []
    info, inventory = meta.read_info(path, notices), Inventory()
    declared = {key: entry for key, entry in info["features"].items() if key not in INDEX_FEATURES}
    cameras = {key: declared_camera(e) for key, e in declared.items() if e.get("dtype") in ("video", "image")}
    described, v2 = meta.described_by(path), meta.one_file_an_episode(info)
    tasks = read_tasks(list(meta.table_files(described, "tasks", v2).values()), notices, inventory)
    listed = meta.read_episodes(path, list(cameras), notices, meta.table_files(described, "episodes", v2), inventory)
    found = TableScan(path, info, listed, notices).episodes()
    if not found:
        raise DataError.at(path, "holds no episodes")
    scans = [VideoScan(path, info, k, c, listed, found, notices) for k, c in cameras.items() if c.stored == "video"]
    videos = {scan.key: scan.run() for scan in scans}
    # A camera without a single file is a fault of the dataset: skipping its episodes would leave nothing.
    absent = [scan.key for scan in scans if not scan.places and not scan.files]
    faults = [Problem(str(path), f"{key} has no video files", f"pass --drop {key}", key, "absent") for key in absent]
    present = [scan for scan in scans if scan.key not in absent]

    splits = _splits(info, list(found), notices)
    episodes = [_ref(path, n, episode, listed.get(n), present, splits[n], tasks) for n, episode in found.items()]
    stored, refs, departures = agree(list(zip(episodes, _entries(found, videos, scans))), lambda r: str(path / r.file))
    entries = stored.entries
    if all(episode.entries is None for episode in found.values()):
        entries = {key: videos.get(key) or cameras.get(key) or declared_feature(e) for key, e in declared.items()}
    notices += (f"{key} is declared but is in no table, and is left out" for key in declared if key not in entries)
    entries = {key: entries[key] for key in dict.fromkeys([*declared, *entries]) if key in entries}
    if STATS not in described and V21_EPISODE_STATS not in described:
        notices.append("there are no statistics; they are computed anew")

    fps = info["fps"] if meta.is_number(info.get("fps")) and info["fps"] > 0 else None
    schema = Schema(
        with_meanings({key: entry for key, entry in entries.items() if isinstance(entry, Feature)}, path, notices),
        {key: entry for key, entry in entries.items() if isinstance(entry, Camera)},
        as_rate(fps) if fps else None,
        info["robot_type"] if isinstance(info.get("robot_type"), str) else None,
    )
    images = tuple(key for key, camera in schema.cameras.items() if camera.stored == "image")
    tools = {"tools": info["tools"]} if isinstance(info.get("tools"), list) else {}
    files = [*described.values(), *(p for s in scans for p, _ in s.places.values())]
    return Source(
        path,
        schema,
        refs,
        Loader(path, schema.features, images, tasks, fps),
        notices=tuple(dict.fromkeys(notices)),
        faults=(*faults, *departures),
        files=list(dict.fromkeys(files)),
        side_files=meta.side_files(described),
        record={"version": info.get("codebase_version"), **tools},
        inventory=inventory,
    )


def _ref(
    root: Path,
    number: int,
    episode: Found,
    listed: meta.Listed | None,
    scans: Sequence[VideoScan],
    split: str,
    tasks: Mapping[int, str],
) -> EpisodeRef:
    listed = listed or meta.Listed()
    videos = {scan.key: scan.places[number] for scan in scans if number in scan.places}
    texts = listed.tasks or (tuple(tasks.values()) if len(tasks) == 1 else ())
    if unlabelled := not texts and not (tasks and episode.names_tasks) and episode.entries is not None:
        texts = (root.name,)
    stated = texts if unlabelled else listed.tasks
    return EpisodeRef(
        number,
        episode.file,
        episode.length,
        key=f"episode {number}",
        exact=episode.exact,
        task=texts[0] if texts else None,
        task_from="folder" if unlabelled else "source",
        split=split,
        faults=(*episode.faults, *(scan.faults[number] for scan in scans if number in scan.faults)),
        detail=Place(
            episode.table,
            episode.start,
            videos or _NOTHING,
            listed.stats or _NOTHING,
            stated[0] if len(stated) == 1 else None,
        ),
        fields=listed.fields,
    )


def _entries(found: Mapping[int, Found], videos: Mapping[str, Camera], scans: list[VideoScan]) -> list[Entries | None]:
    """Each episode's features and cameras. Episodes that are alike share one table."""
    shared: dict[tuple[object, ...], Entries] = {}
    result: list[Entries | None] = []
    for number, episode in found.items():
        sizes = tuple(scan.sizes.get(number) for scan in scans)
        if episode.entries is not None and (id(episode.entries), sizes) not in shared:
            own = {
                key: replace(camera, width=size[0], height=size[1]) if size else camera
                for (key, camera), size in zip(videos.items(), sizes)
            }
            shared[id(episode.entries), sizes] = {**episode.entries, **own}
        result.append(shared.get((id(episode.entries), sizes)))
    return result


def _splits(info: Mapping[str, Any], numbers: list[int], notices: list[str]) -> dict[int, str]:
    stated = info["splits"] if isinstance(info.get("splits"), dict) else {}
    matches = {name: re.fullmatch(r"(\d{1,9}):(\d{1,9})", str(span).strip()) for name, span in stated.items()}
    ranges = {name: range(int(match[1]), int(match[2])) for name, match in matches.items() if match}
    other = next(iter(ranges)) if len(ranges) == 1 else "train"
    if stated and sum(map(len, ranges.values())) != len(numbers):
        notices.append(f"the splits in info.json are stale ({stated}); an episode in none of them counts as {other}")
    return {n: next((name for name, span in ranges.items() if n in span), other) for n in numbers}
