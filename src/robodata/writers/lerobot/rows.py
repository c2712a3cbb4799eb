"""Reads units' rows back in order and gives them their place in the whole dataset."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from robodata.formats.lerobot import IMAGE_TYPE, INDEX_FEATURES, from_arrow, to_arrow
from robodata.stats import FIGURES
from robodata.stats.numeric import episode_stats
from robodata.writers import Written
from robodata.writers.lerobot.existing import Existing
from robodata.writers.lerobot.settings import MB, Settings
from robodata.writers.lerobot.unit import ROWS, image_file

_ROW_GROUP_BYTES = 16 * MB


@dataclass(frozen=True)
class Batch:
    """Consecutive whole episodes of one unit."""

    unit: Written
    first_episode: int
    first_index: int
    lengths: np.ndarray
    records: Sequence[Mapping[str, Any]]  # what the unit noted of each episode
    table: pa.Table  # every column but the images
    numbers: Mapping[str, np.ndarray]  # the columns that have statistics, as samples of `Settings.stats_shape`
    images: Mapping[str, tuple[int, np.ndarray]]  # the camera's position, and where each file starts in its unit's blob
    cameras: Sequence[str]

    @functools.cached_property
    def bounds(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.lengths))

    @functools.cached_property
    def bytes_before(self) -> np.ndarray:
        """About how many bytes precede each row, and the end."""
        rows = np.arange(len(self.table) + 1) * -(-self.table.nbytes // len(self.table))
        return rows + sum(offsets - offsets[0] for _, offsets in self.images.values())

    @property
    def fields(self) -> list[Mapping[str, Any]]:
        return [record.get("fields", {}) for record in self.records]

    def task_lists(self, tasks: Sequence[str]) -> list[list[str]]:
        """The tasks of each episode, in the order in which they first occur."""
        numbers = self.numbers["task_index"][:, 0]
        starts = np.union1d(self.bounds[:-1], np.flatnonzero(numbers[1:] != numbers[:-1]) + 1)
        lists: list[dict[str, None]] = [{} for _ in self.lengths]
        for episode, number in zip(np.searchsorted(self.bounds, starts, "right").tolist(), numbers[starts].tolist()):
            lists[episode - 1][tasks[number]] = None
        return [list(texts) for texts in lists]

    def stats(self) -> dict[str, dict[str, np.ndarray]]:
        """Each feature's and camera's statistics by episode, as arrays of (episodes, *shape).

        The names and their order are fixed, whether an episode's image statistics were reused or computed.
        """
        stats = {}
        for key, values in self.numbers.items():
            samples_a_frame = len(values) // len(self.table)
            stats[key] = {**episode_stats(values, self.lengths * samples_a_frame), "count": self.lengths[:, None]}
        for key in self.cameras:
            stats[key] = {name: self._camera_figure(key, name) for name in FIGURES}
        return stats

    def _camera_figure(self, key: str, name: str) -> np.ndarray:
        if name == "count":
            return self.lengths[:, None]
        return np.array([record["stats"][key][name] for record in self.records], np.float64)[..., None, None]

    def row_groups(self, start: int, stop: int) -> Iterator[pa.Table]:
        """The rows from `start` to `stop` with their pictures, a bounded number of bytes at a time."""
        before = self.bytes_before
        while start < stop:
            end = min(stop, max(start + 1, int(np.searchsorted(before, before[start] + _ROW_GROUP_BYTES))))
            table = self.table.slice(start, end - start)
            for key, (camera, offsets) in self.images.items():
                table = table.append_column(key, self._image_column(camera, offsets[start : end + 1]))
            yield table
            start = end

    def _image_column(self, camera: int, offsets: np.ndarray) -> pa.Array:
        with image_file(self.unit.folder, camera).open("rb") as file:
            file.seek(offsets[0])
            data = file.read(offsets[-1] - offsets[0])
        buffers = [None, pa.py_buffer((offsets - offsets[0]).astype(np.int32)), pa.py_buffer(data)]
        files = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
        return pa.StructArray.from_arrays([files, pa.nulls(len(files), pa.string())], fields=list(IMAGE_TYPE))


class Numbering:
    """Assigns episode, frame and task numbers. Units must be given in order."""

    def __init__(self, settings: Settings, existing: Existing) -> None:
        self._settings = settings
        self.features = {**settings.schema.features, **INDEX_FEATURES}
        self.numeric = settings.features_with_stats
        self.tasks = list(existing.tasks)  # by number
        self._tasks = {text: number for number, text in enumerate(self.tasks)}
        self.splits = list(existing.splits)  # of each episode
        self.episodes, self.frames = len(existing.lengths), existing.frames

    def batches(self, unit: Written) -> Iterator[Batch]:
        self.splits += (episode["split"] for episode in unit.episodes)
        for text in unit.data["tasks"]:
            if self._tasks.setdefault(text, len(self.tasks)) == len(self.tasks):
                self.tasks.append(text)
        task_numbers = np.array([self._tasks[text] for text in unit.data["tasks"]], np.int64)
        lengths = np.array([episode["length"] for episode in unit.episodes], np.int64)
        cameras = list(self._settings.schema.cameras)
        image_starts = dict.fromkeys(self._settings.image_keys, 0)
        done = 0
        with pa.OSFile(str(unit.folder / ROWS)) as file:
            reader = pa.ipc.open_file(file)
            for rows in map(reader.get_batch, range(reader.num_record_batches)):
                count = int(np.searchsorted(np.cumsum(lengths[done:]), len(rows))) + 1
                images = {}
                for key, start in image_starts.items():
                    offsets = start + np.append(0, np.cumsum(from_arrow(rows[key], (1,))))
                    images[key], image_starts[key] = (cameras.index(key), offsets), int(offsets[-1])
                own = slice(done, done + count)
                table, numbers = self._numbered(rows, lengths[own], task_numbers)
                records = unit.data["episodes"][own]
                yield Batch(unit, self.episodes, self.frames, lengths[own], records, table, numbers, images, cameras)
                done, self.episodes, self.frames = done + count, self.episodes + count, self.frames + len(rows)

    def _numbered(
        self, rows: pa.RecordBatch, lengths: np.ndarray, task_numbers: np.ndarray
    ) -> tuple[pa.Table, dict[str, np.ndarray]]:
        fps, row = self._settings.fps, np.arange(len(rows), dtype=np.int64)
        frame = row - np.repeat(np.cumsum(lengths) - lengths, lengths)
        made = {
            "timestamp": (frame * fps.denominator / fps.numerator).astype(np.float32)[:, None],
            "frame_index": frame[:, None],
            "episode_index": np.repeat(self.episodes + np.arange(len(lengths), dtype=np.int64), lengths)[:, None],
            "index": self.frames + row[:, None],
        }
        for key, feature in self.features.items():
            if feature.dtype == "task" or key == "task_index":
                made[key] = task_numbers[from_arrow(rows[key], feature.shape)]
        table = pa.table(
            {key: to_arrow(made[key], f) if key in made else rows[key] for key, f in self.features.items()}
        )
        numbers = {key: made[key] if key in made else from_arrow(rows[key], f.shape) for key, f in self.numeric.items()}
        samples = {key: v.reshape(-1, *self._settings.stats_shape(v.shape[1:])) for key, v in numbers.items()}
        return table, samples
