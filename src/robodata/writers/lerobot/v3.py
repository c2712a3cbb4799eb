"""The tables of a v3 dataset: episodes, with their places and statistics, and tasks."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robodata.formats import lerobot
from robodata.formats.columns import array_of, array_of_numbers
from robodata.formats.label_tables import indexed_by_text
from robodata.stats import FIGURES
from robodata.writers.files import created
from robodata.writers.lerobot.existing import EPISODES, Existing, unify_episode_files
from robodata.writers.lerobot.fields import FieldColumns
from robodata.writers.lerobot.rollover import Placed, TableFiles
from robodata.writers.lerobot.rows import Batch
from robodata.writers.lerobot.settings import MB, Settings

_EPISODE_GROUP_BYTES = 4 * MB
_FIELDS = "fields"  # as JSON, while the rows wait


class V3Tables:
    """Gathers episode rows into row groups of a useful size; each row names the file that it is in.

    The groups wait in a temporary file until the last episode has shown which fields the table needs.
    """

    VERSION, DATA, VIDEO = "v3.0", lerobot.DATA_PATH, lerobot.VIDEO_PATH

    def __init__(self, settings: Settings, out: Path, existing: Existing) -> None:
        self._settings, self._out, self._existing = settings, out, existing
        self._files = TableFiles(
            settings.data_file_mb,
            lambda at: out / lerobot.numbered(lerobot.EPISODES_PATH, at),
            existing.next_file.get(EPISODES, 0),
        )
        self._schema = _episode_schema(settings, existing)
        self.fields = FieldColumns()
        self._spool = tempfile.SpooledTemporaryFile(2 * _EPISODE_GROUP_BYTES, dir=str(out))  # noqa: SIM115 (see close)
        self._spooled = pa.ipc.new_stream(self._spool, self._schema)
        self._held: list[pa.Table] = []
        self._held_bytes = 0

    def add(
        self, batch: Batch, tasks: list[list[str]], data_files: np.ndarray, videos: Mapping[str, Sequence[Placed]]
    ) -> None:
        bounds, lengths, fps = batch.bounds, batch.lengths, self._settings.fps
        columns: dict[str, Any] = {
            "episode_index": batch.first_episode + np.arange(len(lengths), dtype=np.int64),
            "tasks": array_of(tasks, pa.list_(pa.string())),
            "length": lengths,
            **_file_columns("data", data_files),
            "dataset_from_index": batch.first_index + bounds[:-1],
            "dataset_to_index": batch.first_index + bounds[1:],
            _FIELDS: array_of([json.dumps(self.fields.add(fields)) for fields in batch.fields], pa.string()),
        }
        for key, places in videos.items():
            first = np.array([place.first for place in places], np.int64)
            columns.update(_file_columns(f"videos/{key}", np.array([place.file for place in places])))
            columns[f"videos/{key}/from_timestamp"] = first * fps.denominator / fps.numerator
            columns[f"videos/{key}/to_timestamp"] = (first + lengths) * fps.denominator / fps.numerator
        for key, figures in batch.stats().items():
            columns.update({f"stats/{key}/{name}": lerobot.nested_lists(values) for name, values in figures.items()})
        arrays = {name: array_of_numbers(v) if isinstance(v, np.ndarray) else v for name, v in columns.items()}
        rows = pa.Table.from_arrays([arrays[name] for name in self._schema.names], schema=self._schema)
        self._held.append(rows)
        self._held_bytes += rows.get_total_buffer_size() + 500 * rows.num_columns
        if self._held_bytes >= _EPISODE_GROUP_BYTES:
            self._flush()

    def _flush(self) -> None:
        if not self._held:
            return
        self._spooled.write_table(pa.concat_tables(self._held).combine_chunks())
        self._held, self._held_bytes = [], 0

    def _write(self, table: pa.Table) -> None:
        fields = self.fields.columns([json.loads(text) for text in table[_FIELDS].to_pylist()])
        table = table.drop_columns([_FIELDS])
        for name, column in fields.items():
            table = table.append_column(name, column)
        row_bytes = table.nbytes // len(table)
        numbers = np.array([self._files.rollover.add(row_bytes) for _ in range(len(table))])
        for name, values in _file_columns("meta/episodes", numbers).items():
            table = table.append_column(name, array_of_numbers(values))
        for number, start, size in zip(*np.unique(numbers, return_index=True, return_counts=True)):
            self._files.write(int(number), table.slice(start, size))

    def close(self, tasks: Sequence[str]) -> None:
        self._flush()
        self._spooled.close()
        with self._spool:
            self._spool.seek(0)
            for group in pa.ipc.open_stream(self._spool):
                self._write(pa.Table.from_batches([group]))
        self._files.close()
        unify_episode_files(self._existing, self._out)
        _write_tasks(tasks, self._out / lerobot.TASKS)

    def info(self, episodes: int) -> dict[str, Any]:
        """The entries of `info.json` that only this version has."""
        caps = {"data": self._settings.data_file_mb, "video": self._settings.video_file_mb}
        return {f"{kind}_files_size_in_mb": int(mb) if mb % 1 == 0 else mb for kind, mb in caps.items()}


def _episode_schema(settings: Settings, existing: Existing) -> pa.Schema:
    """The columns of a waiting row. They follow from the plan alone, whatever a unit holds."""
    types = {"episode_index": pa.int64(), "tasks": pa.list_(pa.string()), _FIELDS: pa.string()}
    for name in ("length", "data/chunk_index", "data/file_index", "dataset_from_index", "dataset_to_index"):
        types[name] = pa.int64()
    for key in settings.encodings:
        types.update({f"videos/{key}/{name}": pa.int64() for name in ("chunk_index", "file_index")})
        types.update({f"videos/{key}/{name}": pa.float64() for name in ("from_timestamp", "to_timestamp")})
    dimensions = {key: len(settings.stats_shape(f.shape)) for key, f in settings.features_with_stats.items()}
    dimensions.update(dict.fromkeys(settings.schema.cameras, 3))
    for key, depth in dimensions.items():
        figure = pa.float64()
        for _ in range(depth):
            figure = pa.list_(figure)
        for name in (name for name in FIGURES if existing.has_figure(key, name)):
            types[f"stats/{key}/{name}"] = pa.list_(pa.int64()) if name == "count" else figure
    return pa.schema(types)


def _file_columns(prefix: str, numbers: np.ndarray) -> dict[str, np.ndarray]:
    chunk, file = np.divmod(numbers.astype(np.int64), lerobot.CHUNK_SIZE)
    return {f"{prefix}/chunk_index": chunk, f"{prefix}/file_index": file}


def _write_tasks(tasks: Sequence[str], path: Path) -> None:
    table = pa.table({"task_index": array_of(range(len(tasks)), pa.int64()), "task": array_of(tasks, pa.string())})
    pq.write_table(indexed_by_text(table, "task_index", "task"), created(path))
