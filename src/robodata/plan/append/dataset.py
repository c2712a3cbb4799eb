"""Reads what `--into` needs of a dataset from its metadata, and refuses one that cannot be extended as it is."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from robodata.episode import Episode, EpisodeRef, Schema, Source, as_rate
from robodata.errors import DataError, some
from robodata.formats import lerobot
from robodata.formats.label_tables import find_table
from robodata.formats.meanings import with_meanings
from robodata.formats.modality import MODALITY
from robodata.inventory import Inventory
from robodata.options import Describe
from robodata.readers.jsonfiles import parse_lines, read_json, read_json_lines
from robodata.readers.lerobot import meta
from robodata.readers.lerobot.features import declared_camera, declared_feature
from robodata.readers.lerobot.refs import episode_splits
from robodata.readers.lerobot.tasks import read_tasks
from robodata.readers.opening import open_source
from robodata.stats.pictures import PictureStats, sample_pixels
from robodata.writers.lerobot.existing import DATA, EPISODES, REWRITE, Existing

FORMATS = {"v3.0": "lerobot", "v2.1": "lerobot-v2.1"}

_PATHS = {"v3.0": (lerobot.DATA_PATH, lerobot.VIDEO_PATH), "v2.1": (lerobot.V21_DATA_PATH, lerobot.V21_VIDEO_PATH)}
_FILE_NUMBER = re.compile(r"chunk-(\d+)/file-(\d+)\.\w+$")
_SAMPLED_FRAMES = 96


def read_dataset(root: Path) -> tuple[Existing, Source]:
    """Return the dataset as finalize needs it, and as a source that has its schema and no episodes."""
    info = meta.read_info(root)
    _check_layout(root, info)
    files = meta.described_by(root)
    schema = _schema(root, info)
    videos = [key for key, camera in schema.cameras.items() if camera.stored == "video"]
    existing = _v21_tables(root, videos) if info["codebase_version"] == "v2.1" else _v3_tables(root, videos)
    if (info.get("total_episodes"), info.get("total_frames")) != (len(existing.lengths), existing.frames):
        _refuse(root, f"the totals in {lerobot.INFO} are not those of its episodes, as after a crashed recording")
    existing = replace(
        existing,
        info=info,
        splits=list(episode_splits(info, range(len(existing.lengths)), root, []).values()),
        tasks=_tasks(root, files, v21=not existing.episode_files),
    )
    _check_columns(existing, {**schema.entries, **lerobot.INDEX_FEATURES}.keys() - set(videos))
    schema = _with_language_types(schema, existing.data_files[-1])
    source = Source(root, schema, (), _no_episode, side_files=meta.side_files(files), format="lerobot", name=str(root))
    kept = [name for name in source.side_files if name != "build.json"]
    return replace(existing, side_files=kept), _with_merged_files_only(source)


def _refuse(root: Path, cause: str) -> NoReturn:
    raise DataError.at(root, f"nothing can be added to it: {cause}", REWRITE)


def _no_episode(ref: EpisodeRef) -> Episode:
    raise LookupError(ref)


def _check_layout(root: Path, info: Mapping[str, Any]) -> None:
    version = str(info.get("codebase_version"))
    if version not in FORMATS:
        _refuse(root, f"it is LeRobot {version}, and --into takes v3.0 and v2.1")
    data, video = _PATHS[version]
    if info.get("data_path", data) != data or info.get("video_path") not in (video, None):
        _refuse(root, "its files are not named as lerobot names them")
    size = info.get("chunks_size", lerobot.CHUNK_SIZE)
    if size != lerobot.CHUNK_SIZE and (version == "v2.1" or not meta.is_number(size) or size > lerobot.CHUNK_SIZE):
        _refuse(root, f"its chunks_size is {size}, not {lerobot.CHUNK_SIZE}")
    if not meta.is_number(info.get("fps")) or info["fps"] <= 0:
        _refuse(root, "it states no frame rate")
    for top in ("data", "meta", "videos"):
        for path in (root / top, *root.glob(f"{top}/*"), *root.glob(f"{top}/*/*/")):
            if path.is_symlink() and path.is_dir():
                _refuse(root, f"{path.relative_to(root)} is a link to another folder")


def _schema(root: Path, info: Mapping[str, Any]) -> Schema:
    declared = {key: entry for key, entry in info["features"].items() if key not in lerobot.INDEX_FEATURES}
    cameras = {key: declared_camera(e) for key, e in declared.items() if e.get("dtype") in ("video", "image")}
    features = {key: declared_feature(entry) for key, entry in declared.items() if key not in cameras}
    if unstated := [key for key, camera in cameras.items() if camera.stored == "video" and not camera.codec]:
        _refuse(root, f"it states no codec for {some(unstated)}")
    robot = info.get("robot_type")
    named = robot if isinstance(robot, str) else None
    return Schema(with_meanings(features, root, []), cameras, as_rate(info["fps"]), named)


def _with_language_types(schema: Schema, table: Path) -> Schema:
    """Only the tables say which type a language column has."""
    if not (keys := [key for key, feature in schema.features.items() if feature.dtype == "language"]):
        return schema
    with meta.open_parquet(table) as file:
        typed = {key: replace(schema.features[key], arrow_type=file.schema_arrow.field(key).type) for key in keys}
    return replace(schema, features={**schema.features, **typed})


def _with_merged_files_only(source: Source) -> Source:
    """Keep the side files that are merged with those of the new sources. The others stay in the dataset untouched."""
    names = {MODALITY, *(table.name for key in source.schema.features if (table := find_table(source, key)))}
    return replace(source, side_files={name: path for name, path in source.side_files.items() if name in names})


def _lengths(root: Path, rows: Sequence[Mapping[str, Any]]) -> list[int]:
    if not rows:
        _refuse(root, "it lists no episode. If it is empty, delete it")
    if [row.get("episode_index") for row in rows] != list(range(len(rows))):
        _refuse(root, "its episodes are not numbered from 0 without gaps")
    if not all(type(row.get("length")) is int for row in rows):
        _refuse(root, "not every episode has a length")
    return [row["length"] for row in rows]


def _first_tasks(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    cells = (row.get("tasks") or "" for row in rows)
    return [str(cell[0] if isinstance(cell, list) else cell) for cell in cells]


def _v21_tables(root: Path, videos: Sequence[str]) -> Existing:
    rows = list(read_json_lines(root / lerobot.V21_EPISODES, []))
    lengths = _lengths(root, rows)
    data_files = [root / lerobot.numbered(lerobot.V21_DATA_PATH, number) for number in range(len(lengths))]
    _check_data_files(root, data_files)
    if not (root / lerobot.V21_EPISODE_STATS).is_file():
        _refuse(root, f"it has no {lerobot.V21_EPISODE_STATS}")
    with (root / lerobot.V21_EPISODE_STATS).open(encoding="utf-8-sig") as lines:
        first: Mapping[str, Any] = next(iter(parse_lines(lines, root / lerobot.V21_EPISODE_STATS, [])), {})
    figures = {f"stats/{key}/{name}" for key, own in (first.get("stats") or {}).items() for name in own}
    next_file = dict.fromkeys((DATA, *videos), len(lengths))
    return Existing(root, lengths, _first_tasks(rows), data_files, (), next_file, figures)


def _v3_tables(root: Path, videos: Sequence[str]) -> Existing:
    paths = sorted(root.glob(f"{EPISODES}/*/*.parquet"))
    rows, figures = list[Mapping[str, Any]](), set[str]()
    for path in paths:
        with meta.open_parquet(path) as file:
            figures.update(name for name in file.schema_arrow.names if name.startswith("stats/"))
        wanted = meta.read_columns(path, lambda name: name in ("length", "tasks") or name.endswith("_index"))
        rows += meta.rows_of(wanted, path)
    lengths = _lengths(root, rows)
    if rows[-1].get("dataset_to_index") != sum(lengths):
        _refuse(root, "its episodes' rows do not follow each other")

    numbers = {key: _file_numbers(root, rows, f"videos/{key}") for key in videos}
    numbers[DATA] = _file_numbers(root, rows, DATA)
    data_files = [root / lerobot.numbered(lerobot.DATA_PATH, number) for number in numbers[DATA]]
    _check_data_files(root, data_files)
    # A file that no episode names keeps its name too.
    next_file = {key: _next_number(own, root.glob(f"videos/{key}/*/*")) for key, own in numbers.items()}
    next_file[EPISODES] = _next_number([], paths)
    return Existing(root, lengths, _first_tasks(rows), data_files, paths, next_file, figures)


def _file_numbers(root: Path, rows: Sequence[Mapping[str, Any]], prefix: str) -> list[int]:
    places: set[tuple[Any, Any]] = {(row.get(f"{prefix}/chunk_index"), row.get(f"{prefix}/file_index")) for row in rows}
    if not all(type(chunk) is int and type(file) is int and file < lerobot.CHUNK_SIZE for chunk, file in places):
        _refuse(root, f"its episode table does not name every episode's file under {prefix}")
    return sorted(chunk * lerobot.CHUNK_SIZE + file for chunk, file in places)


def _next_number(named: Sequence[int], paths: Iterable[Path]) -> int:
    matches = filter(None, (_FILE_NUMBER.search(path.as_posix()) for path in paths))
    return 1 + max([*named, *(int(match[1]) * lerobot.CHUNK_SIZE + int(match[2]) for match in matches)], default=-1)


def _check_data_files(root: Path, named: Sequence[Path]) -> None:
    """lerobot loads every table under `data/`, so a stray one would shift the new rows."""
    present = set(root.glob("data/*/*.parquet"))
    if missing := [path for path in named if path not in present]:
        _refuse(root, f"{missing[0].relative_to(root)} is missing")
    if stray := present - set(named):
        _refuse(root, f"{min(stray).relative_to(root)} belongs to no episode, as after a crashed recording")


def _check_columns(existing: Existing, declared: set[str]) -> None:
    assert existing.root is not None
    with meta.open_parquet(existing.data_files[-1]) as file:
        schema = file.schema_arrow
    if differing := declared ^ set(schema.names):
        _refuse(existing.root, f"its tables and {lerobot.INFO} differ in {some(sorted(differing))}")
    images = [key for key, entry in existing.info["features"].items() if entry.get("dtype") == "image"]
    if bare := [key for key in images if not pa.types.is_struct(schema.field(key).type)]:
        _refuse(existing.root, f"{some(bare)} is not stored as lerobot stores images")


def _tasks(root: Path, files: Mapping[str, Path], v21: bool) -> list[str]:
    name, inventory = lerobot.V21_TASKS if v21 else lerobot.TASKS, Inventory()
    if name not in files:
        _refuse(root, f"it has no {name}")
    tasks = read_tasks([files[name]], [], inventory)
    if sorted(tasks) != list(range(len(tasks))):
        _refuse(root, "its tasks are not numbered from 0 without gaps")
    if not v21 and inventory.names():
        _refuse(root, f"{name} has more columns than lerobot's")
    return [tasks[number] for number in range(len(tasks))]


def stored_stats(root: Path) -> Mapping[str, Any]:
    """Return the content of `meta/stats.json`, which v2.1 need not have."""
    stats = read_json(root / lerobot.STATS, []) if (root / lerobot.STATS).is_file() else {}
    return stats if isinstance(stats, dict) else {}


def image_stats(dataset: Source, frames: int) -> dict[str, PictureStats]:
    """Return each camera's statistics: the stored ones if they are complete and could be true, else a sample's."""
    stored, cameras = stored_stats(dataset.root), dataset.schema.cameras
    stats = {key: PictureStats.of_stored(stored.get(key), frames, bool(c.depth_unit)) for key, c in cameras.items()}
    lacking = [key for key in cameras if stats[key] is None]
    sampled = _sampled_stats(dataset.root, lacking, frames) if lacking else {}
    return {key: stats[key] or sampled[key] for key in cameras}


def _sampled_stats(root: Path, keys: Sequence[str], frames: int) -> dict[str, PictureStats]:
    """Sample frames that are spread evenly over the dataset, so that each episode counts by its length."""
    from robodata.video.color import Converter
    from robodata.writers.lerobot.depth import codes_of

    source, converter = open_source(str(root), Describe()), Converter()
    ends = np.cumsum([ref.length for ref in source.episodes])
    chosen = (2 * np.arange(_SAMPLED_FRAMES) + 1) * ends[-1] // (2 * _SAMPLED_FRAMES)
    holders = np.searchsorted(ends, chosen, "right")
    samples: dict[str, list[np.ndarray]] = {key: [] for key in keys}
    for at in np.unique(holders).tolist():
        ref = source.episodes[at]
        episode, rows = source.read(ref), chosen[holders == at] - (ends[at] - ref.length)
        for key in keys:
            camera = source.schema.cameras[key]
            for image in episode.cameras[key].read(rows):
                if camera.depth_unit and camera.stored == "video":
                    pixels = lerobot.depth_of_codes(camera, camera.depth_unit)[codes_of(image, key, episode.where)]
                else:
                    pixels = converter.array(image)
                samples[key].append(sample_pixels(pixels))
    return {key: PictureStats.of_pixels(own, frames) for key, own in samples.items()}
