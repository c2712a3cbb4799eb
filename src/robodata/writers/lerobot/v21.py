"""The tables of a v2.1 dataset. An episode's files are found by its number, so no place is recorded."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robodata.formats import lerobot
from robodata.writers.files import created
from robodata.writers.lerobot.existing import Existing
from robodata.writers.lerobot.fields import FieldColumns
from robodata.writers.lerobot.rollover import Placed
from robodata.writers.lerobot.rows import Batch
from robodata.writers.lerobot.settings import Settings


class V21Tables:
    VERSION, DATA, VIDEO = "v2.1", lerobot.V21_DATA_PATH, lerobot.V21_VIDEO_PATH

    def __init__(self, settings: Settings, out: Path, existing: Existing) -> None:
        self._settings, self._out, self._existing = settings, out, existing
        for name in (lerobot.V21_EPISODES, lerobot.V21_EPISODE_STATS, lerobot.V21_TASKS):
            existing.copy_lines(name, out)
        self.fields = FieldColumns()

    def add(
        self, batch: Batch, tasks: list[list[str]], data_files: np.ndarray, videos: Mapping[str, Sequence[Placed]]
    ) -> None:
        numbers = range(batch.first_episode, batch.first_episode + len(tasks))
        episodes = (
            {"episode_index": number, "tasks": texts, "length": length, **self.fields.add(fields)}
            for number, texts, length, fields in zip(numbers, tasks, batch.lengths.tolist(), batch.fields)
        )
        self._append(lerobot.V21_EPISODES, episodes)

        stats = batch.stats()
        for key, camera in self._settings.schema.cameras.items():
            if camera.depth_unit:  # v2.1 loaders refuse picture statistics of other than three channels
                stats[key] = {name: v if name == "count" else v.repeat(3, axis=1) for name, v in stats[key].items()}

        for key, figures in stats.items():
            stats[key] = {name: values for name, values in figures.items() if self._existing.has_figure(key, name)}

        def of_episode(at: int) -> dict[str, Any]:
            return {
                key: {name: v[at].tolist() for name, v in figures.items()} for key, figures in stats.items() if figures
            }

        rows = ({"episode_index": number, "stats": of_episode(at)} for at, number in enumerate(numbers))
        self._append(lerobot.V21_EPISODE_STATS, rows)

    def close(self, tasks: Sequence[str]) -> None:
        numbers = range(len(self._existing.tasks), len(tasks))
        self._append(lerobot.V21_TASKS, ({"task_index": number, "task": tasks[number]} for number in numbers))

    def info(self, episodes: int) -> dict[str, Any]:
        """The entries of `info.json` that only this version has."""
        chunks = -(-episodes // lerobot.CHUNK_SIZE)
        return {"total_videos": episodes * len(self._settings.encodings), "total_chunks": chunks}

    def _append(self, name: str, rows: Iterable[Mapping[str, Any]]) -> None:
        with created(self._out / name).open("a", encoding="ascii", newline="\n") as file:
            file.writelines(json.dumps(row, allow_nan=False) + "\n" for row in rows)
