"""LeRobot v2.0, v2.1 and v3.0. Where the files leave no doubt they are trusted over the metadata, and that is said."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robodata.episode import Camera, EpisodeRef, Feature, Schema, Source, as_rate
from robodata.errors import DataError, Problem, WarningText
from robodata.formats.lerobot import INDEX_FEATURES, INFO, STATS, V21_EPISODE_STATS, is_dataset
from robodata.formats.meanings import with_meanings
from robodata.inventory import Inventory
from robodata.options import MAX_FPS, MIN_FPS, Describe
from robodata.readers.common_schema import Entries, common_schema
from robodata.readers.lerobot import meta
from robodata.readers.lerobot.account import account_for_info, account_for_tables
from robodata.readers.lerobot.features import declared_camera, declared_feature
from robodata.readers.lerobot.layout import Layout
from robodata.readers.lerobot.load import Loader
from robodata.readers.lerobot.refs import RefBuilder
from robodata.readers.lerobot.tables import Found, TableScan
from robodata.readers.lerobot.tasks import read_tasks
from robodata.readers.lerobot.vectors import unmatched_vectors
from robodata.readers.lerobot.videofiles import VideoFiles
from robodata.readers.lerobot.videos import VideoScan


@dataclass(frozen=True)
class _Metadata:
    root: Path
    info: Mapping[str, Any]
    declared: Mapping[str, Mapping[str, Any]]  # the features, less the index columns
    cameras: Mapping[str, Camera]
    tasks: Mapping[int, str]
    listed: Mapping[int, meta.Listed]
    files: Mapping[str, Path]
    side_files: Mapping[str, Path]


def detect(path: Path) -> bool:
    return is_dataset(path)


def scan(path: Path, describe: Describe) -> Source:
    if not is_dataset(path):
        raise DataError.at(path, f"is not a LeRobot dataset: it has no {INFO}")
    notices: list[str] = []
    inventory = Inventory()
    stated = _read_metadata(path, notices, inventory)
    fps = _stated_rate(stated, describe)
    tables = TableScan(path, stated.info, stated.listed, notices, inventory)
    if not (found := tables.episodes()):
        raise DataError.at(path, "holds no episodes")
    scans, absent_cameras = _scan_videos(stated, found, notices, inventory)

    builder = RefBuilder(path, stated.info, stated.tasks, [s for s in scans if s.key not in absent_cameras], notices)
    episodes = builder.refs(found, stated.listed)
    account_for_info(stated.info, builder.used_info, inventory)
    entries, episodes, faults = _common_entries(stated, episodes, found, scans)
    entries, unmatched = _settle_absent(stated, entries, tables.layouts, notices, inventory)
    if STATS not in stated.files and V21_EPISODE_STATS not in stated.files:
        notices.append("there are no statistics; they are computed anew")

    schema = _schema(stated, entries, fps, notices)
    images = tuple(key for key, camera in schema.cameras.items() if camera.stored != "video")
    videos = (file for video in scans for file, _ in video.places.values())
    return Source(
        path,
        schema,
        episodes,
        Loader(path, schema.features, images, stated.tasks, fps, describe.src_fps),
        notices=tuple(dict.fromkeys(notices)),
        faults=(*absent_cameras.values(), *unmatched, *faults),
        files=list(dict.fromkeys([*stated.files.values(), *videos, *tables.image_files()])),
        side_files=stated.side_files,
        record=_record(stated.info),
        inventory=inventory,
    )


def _read_metadata(root: Path, notices: list[str], inventory: Inventory) -> _Metadata:
    info = meta.read_info(root, notices)
    declared = {key: entry for key, entry in info["features"].items() if key not in INDEX_FEATURES}
    cameras = {key: declared_camera(e) for key, e in declared.items() if e.get("dtype") in ("video", "image")}
    files, v2 = meta.described_by(root), meta.one_file_an_episode(info)
    task_files, episode_files = meta.table_files(files, "tasks", v2), meta.table_files(files, "episodes", v2)
    tasks = read_tasks(list(task_files.values()), notices, inventory)
    listed = meta.read_episodes(root, list(cameras), notices, episode_files, inventory)
    used = {*task_files, *episode_files}
    account_for_tables(files, used, inventory)
    side_files = {name: path for name, path in meta.side_files(files).items() if name not in used}
    return _Metadata(root, info, declared, cameras, tasks, listed, files, side_files)


def _stated_rate(stated: _Metadata, describe: Describe) -> float | None:
    fps = stated.info.get("fps")
    if isinstance(fps, bool) or not isinstance(fps, (int, float)) or not fps > 0:
        return None
    if MIN_FPS <= fps <= MAX_FPS:
        return fps
    if describe.src_fps is None:
        cause = f"its fps is outside the limits of {MIN_FPS:g} to {MAX_FPS:,}"
        raise DataError.at(stated.root / INFO, cause, "pass --src-fps N")
    return None


def _record(info: Mapping[str, Any]) -> dict[str, Any]:
    tools = {"tools": info["tools"]} if isinstance(info.get("tools"), list) else {}
    return {"version": info.get("codebase_version"), **tools}


def _scan_videos(
    stated: _Metadata, found: Mapping[int, Found], notices: list[str], inventory: Inventory
) -> tuple[list[VideoScan], dict[str, Problem]]:
    """Return each video camera's finished scan, and an error for each camera that has no file at all.

    That is an error of the dataset: skipping the camera's episodes would leave nothing.
    """
    cameras = {key: camera for key, camera in stated.cameras.items() if camera.stored == "video"}
    files = VideoFiles(stated.root, stated.info, list(cameras))
    scans = [VideoScan(files, key, camera, stated.listed, found, notices, inventory) for key, camera in cameras.items()]
    for video in scans:
        video.run()
    absent = [video.key for video in scans if not video.opened and not video.files]
    return scans, {key: files.absence(key, (path for video in scans for path in video.opened)) for key in absent}


def _common_entries(
    stated: _Metadata, episodes: list[EpisodeRef], found: Mapping[int, Found], scans: list[VideoScan]
) -> tuple[Entries, list[EpisodeRef], tuple[Problem, ...]]:
    """Return the features and cameras that the episodes have, the episodes with their departures, and other errors."""
    if all(episode.layout is None for episode in found.values()):
        cameras = {**stated.cameras, **{video.key: video.camera for video in scans}}
        return {key: cameras.get(key) or declared_feature(e) for key, e in stated.declared.items()}, episodes, ()
    own = _entries_by_episode(found, scans)
    schema, episodes, faults = common_schema(list(zip(episodes, own)), lambda ref: str(stated.root / ref.file))
    return schema.entries, episodes, faults


def _entries_by_episode(found: Mapping[int, Found], scans: list[VideoScan]) -> list[Entries | None]:
    """Each episode's features and cameras. Episodes that are alike share one table."""
    shared: dict[tuple[object, ...], Entries] = {}
    result: list[Entries | None] = []
    for number, episode in found.items():
        sizes = tuple(video.sizes.get(number) for video in scans)
        if episode.layout is not None and (id(episode.layout), sizes) not in shared:
            own = {
                video.key: replace(video.camera, width=size[0], height=size[1]) if size else video.camera
                for video, size in zip(scans, sizes)
            }
            shared[id(episode.layout), sizes] = {**episode.layout.entries, **own}
        result.append(shared.get((id(episode.layout), sizes)))
    return result


def _settle_absent(
    stated: _Metadata, entries: Entries, layouts: list[Layout], notices: list[str], inventory: Inventory
) -> tuple[Entries, list[Problem]]:
    """Report what is declared or stored but is no feature. Return the entries in declared order, and any errors."""
    left_out = {key: reason for layout in layouts for key, reason in layout.left_out.items()}
    inventory.account("column", left_out, entries.keys() - stated.cameras.keys(), left_out)
    unmatched = unmatched_vectors(str(stated.root), stated.declared, entries)
    # These stay in the schema, so that --drop can name them.
    entries = {**entries, **{key: declared_feature(stated.declared[key]) for key in unmatched}}
    explained = {*entries, *left_out, *(key for layout in layouts for key in layout.within)}
    absent = (key for key in stated.declared if key not in explained)
    notices += (WarningText(f"{key} is declared but is in no table, and is left out") for key in absent)
    order = dict.fromkeys([*stated.declared, *entries])
    return {key: entries[key] for key in order if key in entries}, list(unmatched.values())


def _schema(stated: _Metadata, entries: Entries, fps: float | None, notices: list[str]) -> Schema:
    features = {key: entry for key, entry in entries.items() if isinstance(entry, Feature)}
    robot = stated.info.get("robot_type")
    return Schema(
        with_meanings(features, stated.root, notices),
        {key: entry for key, entry in entries.items() if isinstance(entry, Camera)},
        as_rate(fps) if fps else None,
        robot if isinstance(robot, str) else None,
    )
