"""Builds a v3 dataset from finished units: data files, video files, the episode table, tasks and statistics."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robodata.episode import Feature, rate_number
from robodata.formats import lerobot
from robodata.stats import NAMES
from robodata.stats.numeric import DatasetStats, episode_stats
from robodata.stats.pictures import PicturePool, PictureStats
from robodata.video.mp4 import read_track
from robodata.video.splice import Span
from robodata.writers import Written
from robodata.writers.files import created, write_json
from robodata.writers.lerobot.rollover import Placed, TableFiles, VideoFiles
from robodata.writers.lerobot.rows import Batch, Numbering
from robodata.writers.lerobot.settings import MB, Settings
from robodata.writers.lerobot.unit import video_file

_EPISODE_GROUP_BYTES = 4 * MB


def finalize(settings: Settings, units: Iterable[Written], frames: int, out: Path) -> None:
    def paths(template: str, number: int, **fields: str) -> Path:
        return out / lerobot.numbered(template, number, **fields)

    numbering = Numbering(settings)
    data = TableFiles(settings.data_file_mb, functools.partial(paths, lerobot.DATA_PATH))
    episodes = _EpisodeTable(TableFiles(settings.data_file_mb, functools.partial(paths, lerobot.EPISODES_PATH)))
    videos = {
        key: VideoFiles(settings, functools.partial(paths, lerobot.VIDEO_PATH, video_key=key))
        for key in settings.encodings
    }
    totals = {key: DatasetStats(feature.shape, frames, out) for key, feature in numbering.numeric.items()}
    pools = {key: PicturePool() for key in settings.schema.cameras}

    for unit in units:
        placed = {key: _pack(files, unit, key, settings) for key, files in videos.items()}
        for key, pool in pools.items():
            pool.add(PictureStats.from_json(unit.data["pictures"][key]))
        for batch in numbering.batches(unit):
            for key, values in batch.numbers.items():
                totals[key].add(values)
            own = {key: [next(places) for _ in batch.lengths] for key, places in placed.items()}
            episodes.add(_episode_rows(settings, batch, _write_rows(data, batch), own, list(numbering.tasks)))
    data.close()
    episodes.close()
    for files in videos.values():
        files.close()

    stats = {key: {name: values.tolist() for name, values in total.result().items()} for key, total in totals.items()}
    write_json(out / lerobot.STATS, {**stats, **{key: pool.result().entry() for key, pool in pools.items()}})
    _write_tasks(list(numbering.tasks), out / lerobot.TASKS)
    write_json(out / lerobot.INFO, _info(settings, numbering))


def _pack(files: VideoFiles, unit: Written, key: str, settings: Settings) -> Iterator[Placed]:
    """The final place of each of a unit's episodes. Full files are taken as they are; others are joined."""
    camera = list(settings.schema.cameras).index(key)
    adopt = functools.cache(files.adopt)
    for record in unit.data["episodes"]:
        placed = Placed(*record["videos"][key])
        path = video_file(unit.folder, camera, placed.file)
        if unit.fills_files:
            yield replace(placed, file=adopt(path))
        else:
            yield files.add(Span(read_track(path), placed.start, placed.stop), placed.first)


def _write_rows(data: TableFiles, batch: Batch) -> np.ndarray:
    """Write a batch to the data files, and return the file number of each episode."""
    bounds = batch.bounds
    numbers = np.array([data.rollover.add(size) for size in np.diff(batch.bytes_before()[bounds]).tolist()])
    images = {"info": {"features": {key: {"_type": "Image"} for key in batch.images}}}
    for number in np.unique(numbers).tolist():
        held = np.flatnonzero(numbers == number)
        for table in batch.row_groups(int(bounds[held[0]]), int(bounds[held[-1] + 1])):
            data.write(
                number, table.replace_schema_metadata({"huggingface": json.dumps(images)} if batch.images else None)
            )
    return numbers


def _file_columns(prefix: str, numbers: np.ndarray) -> dict[str, np.ndarray]:
    chunk, file = np.divmod(numbers.astype(np.int64), lerobot.CHUNK_SIZE)
    return {f"{prefix}/chunk_index": chunk, f"{prefix}/file_index": file}


def _episode_rows(
    settings: Settings, batch: Batch, data_files: np.ndarray, videos: Mapping[str, Sequence[Placed]], tasks: list[str]
) -> pa.Table:
    bounds, lengths, fps = batch.bounds, batch.lengths, settings.fps
    task_numbers = np.split(batch.numbers["task_index"][:, 0], bounds[1:-1])
    columns: dict[str, Any] = {
        "episode_index": batch.first_episode + np.arange(len(lengths), dtype=np.int64),
        "tasks": [[tasks[number] for number in dict.fromkeys(own.tolist())] for own in task_numbers],
        "length": lengths,
        **_file_columns("data", data_files),
        "dataset_from_index": batch.first_index + bounds[:-1],
        "dataset_to_index": batch.first_index + bounds[1:],
    }
    for key, places in videos.items():
        first = np.array([place.first for place in places], np.int64)
        columns.update(_file_columns(f"videos/{key}", np.array([place.file for place in places])))
        columns[f"videos/{key}/from_timestamp"] = first * fps.denominator / fps.numerator
        columns[f"videos/{key}/to_timestamp"] = (first + lengths) * fps.denominator / fps.numerator
    for key, values in batch.numbers.items():
        columns.update(
            {f"stats/{key}/{name}": lerobot.nested_lists(v) for name, v in episode_stats(values, lengths).items()}
        )
    for key in settings.schema.cameras:
        for name in NAMES:
            if name == "count":
                figures = lengths[:, None]
            else:
                figures = np.array([record["stats"][key][name] for record in batch.records])[..., None, None]
            columns[f"stats/{key}/{name}"] = lerobot.nested_lists(figures)
    return pa.table(columns)


class _EpisodeTable:
    """Gathers episode rows into row groups of a useful size; each row names the file that it is in."""

    def __init__(self, files: TableFiles) -> None:
        self._files = files
        self._held: list[pa.Table] = []
        self._held_bytes = 0

    def add(self, rows: pa.Table) -> None:
        self._held.append(rows)
        self._held_bytes += rows.get_total_buffer_size() + 500 * rows.num_columns
        if self._held_bytes >= _EPISODE_GROUP_BYTES:
            self._flush()

    def _flush(self) -> None:
        if not self._held:
            return
        table = pa.concat_tables(self._held).combine_chunks()
        self._held, self._held_bytes = [], 0
        row_bytes = table.nbytes // len(table)
        numbers = np.array([self._files.rollover.add(row_bytes) for _ in range(len(table))])
        for name, values in _file_columns("meta/episodes", numbers).items():
            table = table.append_column(name, pa.array(values))
        for number, start, size in zip(*np.unique(numbers, return_index=True, return_counts=True)):
            self._files.write(int(number), table.slice(start, size))

    def close(self) -> None:
        self._flush()
        self._files.close()


def _write_tasks(tasks: list[str], path: Path) -> None:
    """lerobot finds a task by its row and takes the text from the pandas index, so pandas' metadata must say so."""
    columns = [("task_index", "int64", "int64"), ("task", "unicode", "object")]
    pandas = {
        "index_columns": ["task"],
        "column_indexes": [],
        "columns": [
            {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
            for name, kind, dtype in columns
        ],
        "pandas_version": "2.0.0",
    }
    table = pa.table({"task_index": np.arange(len(tasks), dtype=np.int64), "task": pa.array(tasks, pa.string())})
    pq.write_table(table.replace_schema_metadata({"pandas": json.dumps(pandas)}), created(path))


def _info(settings: Settings, numbering: Numbering) -> dict[str, Any]:
    schema, fps = settings.schema, rate_number(settings.fps)
    entries = {**schema.entries, **lerobot.INDEX_FEATURES}
    return {
        "codebase_version": "v3.0",
        "robot_type": schema.robot,
        "fps": fps,
        "total_episodes": numbering.episodes,
        "total_frames": numbering.frames,
        "total_tasks": len(numbering.tasks),
        "chunks_size": lerobot.CHUNK_SIZE,
        "data_files_size_in_mb": _plain(settings.data_file_mb),
        "video_files_size_in_mb": _plain(settings.video_file_mb),
        "splits": {name: f"{start}:{stop}" for name, (start, stop) in numbering.splits.items()},
        "data_path": lerobot.DATA_PATH,
        "video_path": lerobot.VIDEO_PATH if settings.encodings else None,
        "features": {
            key: lerobot.feature_entry(entry) if isinstance(entry, Feature) else lerobot.camera_entry(entry, fps)
            for key, entry in entries.items()
        },
    }


def _plain(number: float) -> int | float:
    return int(number) if number % 1 == 0 else number
