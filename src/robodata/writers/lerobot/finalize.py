"""Builds a dataset from finished units: data files, video files, statistics, and the tables of its version."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from robodata.episode import Feature, rate_number
from robodata.errors import Report, count
from robodata.formats import lerobot
from robodata.stats.numeric import DatasetStats
from robodata.stats.pictures import PicturePool, PictureStats
from robodata.video.mp4 import read_track
from robodata.video.splice import Span
from robodata.writers import Written
from robodata.writers.files import write_json
from robodata.writers.lerobot.existing import DATA, Existing, stored_like
from robodata.writers.lerobot.rollover import ONE_EPISODE, Placed, TableFiles, VideoFiles
from robodata.writers.lerobot.rows import Batch, Numbering
from robodata.writers.lerobot.settings import Settings
from robodata.writers.lerobot.unit import video_file
from robodata.writers.lerobot.v3 import V3Tables
from robodata.writers.lerobot.v21 import V21Tables


def finalize(
    settings: Settings,
    units: Iterable[Written],
    frames: int,
    out: Path,
    extra: Mapping[str, Any],
    report: Report,
    existing: Existing | None = None,
) -> None:
    """`extra` holds further entries of `info.json`.

    The episodes follow those of `existing`. Of that dataset's files, only those that change are written to `out`.
    """
    existing = existing or Existing()

    def paths(template: str, number: int, **fields: str) -> Path:
        return out / lerobot.numbered(template, number, **fields)

    numbering = Numbering(settings, existing)
    tables = (V21Tables if settings.v21 else V3Tables)(settings, out, existing)
    data_mb, data_schema = (
        ONE_EPISODE if settings.v21 else settings.data_file_mb,
        existing.data_schema(settings.schema.features),
    )
    data = TableFiles(data_mb, functools.partial(paths, tables.DATA), existing.next_file.get(DATA, 0))
    videos = {
        key: VideoFiles(settings, functools.partial(paths, tables.VIDEO, video_key=key), existing.next_file.get(key, 0))
        for key in settings.encodings
    }
    totals, pools = _start_stats(settings, existing, frames, out)
    displaced = 0

    for unit in units:
        placed = {key: _pack(files, unit, key, settings) for key, files in videos.items()}
        for key, pool in pools.items():
            pool.add(PictureStats.from_json(unit.data["pictures"][key]))
        for batch in numbering.batches(unit):
            for key, values in batch.numbers.items():
                totals[key].add(values)
            own = {key: [next(places) for _ in batch.lengths] for key, places in placed.items()}
            tables.add(batch, batch.task_lists(numbering.tasks), _write_rows(data, batch, data_schema), own)
            displaced += _count_displaced(batch, own)
    data.close()
    for files in videos.values():
        files.close()
    tables.close(numbering.tasks)

    write_json(out / lerobot.STATS, _stats(settings, totals, pools, numbering.frames))
    write_json(out / lerobot.INFO, _updated(existing.info, {**_info(settings, numbering, tables), **extra}))

    tables.fields.note_changes(report, typed=not settings.v21)
    if displaced and not settings.v21:
        report.notice(
            f"lerobot's streaming loader (0.6.1) fails or shows wrong images in {count(displaced, 'episode')}, as it "
            "expects each camera in one video file with no extra frames; LeRobotDataset reads them correctly"
        )


def _start_stats(
    settings: Settings, existing: Existing, frames: int, scratch: Path
) -> tuple[dict[str, DatasetStats], dict[str, PicturePool]]:
    """Return the statistics of the existing episodes, to which `frames` more will be added."""
    features = settings.features_with_stats
    totals = {key: _dataset_stats(settings, f, existing.frames + frames, scratch) for key, f in features.items()}
    for columns in existing.values(features):
        for key, values in columns.items():
            totals[key].add(values.reshape(-1, *settings.stats_shape(values.shape[1:])))
    pools = {key: PicturePool() for key in settings.schema.cameras}
    for key, stats in existing.image_stats.items():
        pools[key].add(stats)
    return totals, pools


def _dataset_stats(settings: Settings, feature: Feature, frames: int, scratch: Path) -> DatasetStats:
    shape = settings.stats_shape(feature.shape)
    return DatasetStats(shape, frames * math.prod(feature.shape) // math.prod(shape), scratch)


def _stats(
    settings: Settings, totals: Mapping[str, DatasetStats], pools: Mapping[str, PicturePool], frames: int
) -> dict[str, Any]:
    """The content of `meta/stats.json`."""
    stats = {key: {name: values.tolist() for name, values in total.result().items()} for key, total in totals.items()}
    stats.update({key: pool.result().entry() for key, pool in pools.items()})
    for figures in stats.values():
        figures["count"] = [frames]
        if settings.v21:  # GR00T indexes every statistic by column, and lerobot takes v2.1's counts from the episodes
            del figures["count"]
    return stats


def _count_displaced(batch: Batch, videos: Mapping[str, list[Placed]]) -> int:
    """The episodes whose place in a video file is not their place in the dataset, where the streaming loader looks."""
    starts = (batch.first_index + batch.bounds[:-1]).tolist()
    return sum(any(places[at].first != start for places in videos.values()) for at, start in enumerate(starts))


def _pack(files: VideoFiles, unit: Written, key: str, settings: Settings) -> Iterator[Placed]:
    """The final place of each of a unit's episodes. Full files are taken as they are; others are joined."""
    camera = list(settings.schema.cameras).index(key)
    adopt = functools.cache(files.adopt)
    for record, episode in zip(unit.data["episodes"], unit.episodes):
        placed = Placed(*record["videos"][key])
        path = video_file(unit.folder, camera, placed.file)
        if unit.fills_files or settings.v21:
            yield replace(placed, file=adopt(path))
        else:
            yield files.add(Span(read_track(path), placed.start, placed.stop), placed.first, episode["length"])


def _write_rows(data: TableFiles, batch: Batch, schema: pa.Schema | None) -> np.ndarray:
    """Write a batch to the data files, and return the file number of each episode."""
    bounds = batch.bounds
    numbers = np.array([data.rollover.add(size) for size in np.diff(batch.bytes_before[bounds]).tolist()])
    images = {"info": {"features": {key: {"_type": "Image"} for key in batch.images}}}
    metadata = {"huggingface": json.dumps(images)} if batch.images else None
    for number, first, held in zip(*np.unique(numbers, return_index=True, return_counts=True)):
        for table in batch.row_groups(int(bounds[first]), int(bounds[first + held])):
            data.write(int(number), stored_like(table, schema) if schema else table.replace_schema_metadata(metadata))
    return numbers


def _updated(old: Mapping[str, Any], new: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return an existing `info.json` with its totals and splits brought up to date, and with any new tools."""
    if not old:
        return new
    info = {**old, **{name: value for name, value in new.items() if name.startswith("total_") or name == "splits"}}
    if tools := [tool for tool in new.get("tools", ()) if tool not in (old.get("tools") or ())]:
        info["tools"] = [*(old.get("tools") or ()), *tools]
    return info


def _splits(of_episodes: Sequence[str]) -> dict[str, str | list[int]]:
    """Return each split as lerobot's "0:50", or as a list of episodes if others lie between them."""
    members: dict[str, list[int]] = {}
    for number, split in enumerate(of_episodes):
        members.setdefault(split, []).append(number)
    return {name: f"{own[0]}:{own[-1] + 1}" if own[-1] - own[0] < len(own) else own for name, own in members.items()}


def _info(settings: Settings, numbering: Numbering, tables: V3Tables | V21Tables) -> dict[str, Any]:
    schema, fps = settings.schema, rate_number(settings.fps)
    features = {
        key: lerobot.feature_entry(entry, fps)
        if isinstance(entry, Feature)
        else lerobot.camera_entry(entry, fps, settings.v21)
        for key, entry in {**schema.entries, **lerobot.INDEX_FEATURES}.items()
    }
    return {
        "codebase_version": tables.VERSION,
        "robot_type": schema.robot,
        "fps": fps,
        "total_episodes": numbering.episodes,
        "total_frames": numbering.frames,
        "total_tasks": len(numbering.tasks),
        "chunks_size": lerobot.CHUNK_SIZE,
        **tables.info(numbering.episodes),
        "splits": _splits(numbering.splits),
        "data_path": tables.DATA,
        "video_path": tables.VIDEO if settings.encodings else None,
        "features": features,
    }
