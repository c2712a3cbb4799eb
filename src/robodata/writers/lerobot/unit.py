"""A worker's part of a LeRobot dataset: its videos, and its rows without the indices that only finalize knows."""

from __future__ import annotations

import dataclasses
import functools
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from robodata.episode import Episode, Feature
from robodata.formats.lerobot import to_arrow
from robodata.stats.pictures import PicturePool, PictureStats
from robodata.video.encode import Encoding
from robodata.video.splice import Span
from robodata.writers import Part, Progress
from robodata.writers.lerobot.pictures import CameraTake
from robodata.writers.lerobot.ranges import frame_ranges
from robodata.writers.lerobot.rollover import VideoFiles
from robodata.writers.lerobot.settings import MB, Settings

ROWS = "rows.arrow"  # batches of whole episodes; an image column holds the size of each picture file
_BATCH_BYTES = 4 * MB
_COPYING_THREADS = 4  # the kernel copies, so cameras need not wait for each other


def video_file(folder: Path, camera: int, number: int) -> Path:
    return folder / f"camera-{camera}-{number}.mp4"


def image_file(folder: Path, camera: int) -> Path:
    """The picture files of an image column, end to end."""
    return folder / f"camera-{camera}.bin"


class LeRobotUnit:
    def __init__(self, settings: Settings, folder: Path) -> None:
        self._settings, self._folder = settings, folder
        self._positions = {key: at for at, key in enumerate(settings.schema.cameras)}
        self._videos = {
            key: VideoFiles(settings, functools.partial(video_file, folder, self._positions[key]))
            for key in settings.encodings
        }
        self._image_bytes = dict.fromkeys(settings.image_keys, 0)
        self._pools = {key: PicturePool() for key in settings.schema.cameras}
        self._features = {**settings.schema.features, "task_index": Feature("task")}
        self._features.update(dict.fromkeys(settings.image_keys, Feature("int64")))
        self._tasks: dict[str, int] = {}
        self._episodes: list[dict[str, Any]] = []
        self._batch: list[dict[str, np.ndarray]] = []
        self._batch_bytes = 0
        self._rows: pa.RecordBatchFileWriter | None = None

    def add(self, episode: Episode, progress: Progress, parts: Path | None = None) -> Episode:
        spans: dict[str, tuple[Span, int]] = {}
        sizes: dict[str, np.ndarray] = {}
        stats: dict[str, PictureStats] = {}
        notices = list(episode.notices)
        for key, at in self._positions.items():
            share = functools.partial(_report_share, progress, at, len(self._positions))
            take = CameraTake(self._settings, episode, key, share, notices.append)
            if key in self._videos:
                scratch = self._folder / "scratch" / f"{at}-{len(self._episodes)}.mp4"
                span, first, stats[key] = take.as_video(scratch, parts)
                spans[key] = span, first
            else:
                with image_file(self._folder, at).open("ab") as out:
                    out.truncate(self._image_bytes[key])  # whatever a failed episode left
                    sizes[key], stats[key] = take.as_images(out)

        # Every picture has been read by now, so the episode can no longer fail.
        columns = {**episode.columns, "task_index": episode.tasks[:, None]}
        for key, feature in self._features.items():
            if feature.dtype == "task":
                columns[key] = self._task_numbers(columns[key])
        for key, values in sizes.items():
            columns[key] = values[:, None]
            self._image_bytes[key] += int(values.sum())
        for key, values_of_camera in stats.items():
            self._pools[key].add(values_of_camera)
        self._episodes.append(
            {
                "videos": {
                    key: dataclasses.astuple(self._videos[key].add(*spans[key], episode.length)) for key in spans
                },
                "stats": {key: {name: v.tolist() for name, v in s.figures.items()} for key, s in stats.items()},
                "fields": dict(episode.ref.fields),
            }
        )
        self._batch.append(columns)
        self._batch_bytes += sum(values.nbytes for values in columns.values())
        if self._batch_bytes >= _BATCH_BYTES:
            self._flush()
        return dataclasses.replace(episode, notices=tuple(notices)) if notices else episode

    def _task_numbers(self, texts: np.ndarray) -> np.ndarray:
        """Numbers in this unit's own task list."""
        flat = texts.reshape(-1)
        changes = flat[1:] != flat[:-1]
        if not changes.any():
            return np.full(texts.shape, self._tasks.setdefault(flat[0], len(self._tasks)), np.int64)
        starts = np.flatnonzero(np.append(True, changes))
        numbers = [self._tasks.setdefault(text, len(self._tasks)) for text in flat[starts]]
        return np.repeat(np.array(numbers, np.int64), np.diff(starts, append=len(flat))).reshape(texts.shape)

    def _flush(self) -> None:
        if not self._batch:
            return
        columns = {
            key: to_arrow(np.concatenate([episode[key] for episode in self._batch]), feature)
            for key, feature in self._features.items()
        }
        batch = pa.RecordBatch.from_pydict(columns)
        self._rows = self._rows or pa.ipc.new_file(str(self._folder / ROWS), batch.schema)
        self._rows.write_batch(batch)
        self._batch, self._batch_bytes = [], 0

    def close(self) -> dict[str, Any]:
        self._flush()
        if self._rows is not None:
            self._rows.close()
        with ThreadPoolExecutor(_COPYING_THREADS) as pool:
            list(pool.map(VideoFiles.close, self._videos.values()))
        shutil.rmtree(self._folder / "scratch", ignore_errors=True)
        pools = {key: pool.result().to_json() for key, pool in self._pools.items()} if self._episodes else {}
        return {"tasks": list(self._tasks), "episodes": self._episodes, "pictures": pools}


@dataclasses.dataclass(frozen=True)
class CameraRanges:
    """Divides the encoding of an episode by camera and by range of frames."""

    encodings: Mapping[str, Encoding]  # of the cameras that are not copied
    settings: Settings

    def parts(self, length: int) -> list[Part]:
        seconds = length * sum(encoding.seconds_per_frame for encoding in self.encodings.values())
        return [
            Part(key, number, len(frames) * encoding.seconds_per_frame / seconds)
            for key, encoding in self.encodings.items()
            for number, frames in enumerate(frame_ranges(length, encoding))
        ]

    def write(self, episode: Episode, parts: Sequence[Part], folder: Path, progress: Progress) -> None:
        keys = list(dict.fromkeys(part.camera for part in parts))
        for at, key in enumerate(keys):
            share = functools.partial(_report_share, progress, at, len(keys))
            take = CameraTake(self.settings, episode, key, share, lambda _: None)  # the unit gives the notices
            take.encode_ahead({part.number for part in parts if part.camera == key}, folder)


def _report_share(progress: Progress, camera: int, cameras: int, done: float) -> None:
    progress((camera + done) / cameras)
