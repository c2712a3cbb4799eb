"""NumPy archives: one `ep<N>.npz` for each episode, and an `index.json`."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from robodata.episode import ACTION, STATE, Episode, Schema, Source, rate_number
from robodata.errors import DataError, Report, UsageError
from robodata.formats.npz import ACTIONS_KEY, INDEX, POS_KEY, STATE_KEY, Index, Stored, episode_name
from robodata.options import Job
from robodata.writers import Progress, Sizing, UnitWriter, Written
from robodata.writers.files import place, write_json
from robodata.writers.lerobot.depth import as_plain_depth

_TASK_KEY = "task"
_KEYS = {STATE: STATE_KEY, ACTION: ACTIONS_KEY}
_TAKEN = (STATE_KEY, ACTIONS_KEY, POS_KEY, _TASK_KEY, "fps")


def prepare(sources: list[Source], job: Job, report: Report) -> tuple[list[Source], NpzWriter]:
    if job.change.sets_encoder or job.change.images:
        raise UsageError(
            "--to npz stores images as arrays, so --codec, --crf, --preset, --gop and --images do not apply"
        )
    schema = sources[0].schema
    for key in (key for key, feature in schema.features.items() if feature.dtype == "language"):
        report.fault(sources[0].name, f"{key} is nested, which an npz cannot hold unpickled", f"pass --drop {key}")
    for key, camera in schema.cameras.items():
        if camera.depth_unit:
            sources = [as_plain_depth(source, key, camera.depth_unit) for source in sources]
    if size := job.change.dimensions:
        schema = replace(
            schema, cameras={k: replace(c, width=size[0], height=size[1]) for k, c in schema.cameras.items()}
        )
    keys = {key: _KEYS.get(key) or (f"source.{key}" if key in _TAKEN else key) for key in schema.entries}
    has_parts = len({ref.number for ref in sources[0].episodes}) < len(sources[0].episodes)
    writer = NpzWriter(schema, keys, scales=size is not None, renumbers=len(sources) > 1 or has_parts)
    if schema.cameras:
        total = writer.sizing().bytes_per_frame * sum(ref.length for source in sources for ref in source.episodes)
        report.notice(
            f"images are stored uncompressed, about {math.ceil(total / 1e6):,} MB; --cameras none leaves them out"
        )
    return sources, writer


@dataclass(frozen=True)
class NpzWriter:
    schema: Schema
    keys: Mapping[str, str]  # of each feature and camera
    scales: bool
    renumbers: bool  # otherwise episodes keep their numbers, by which --trajs finds their pictures

    def sizing(self) -> Sizing:
        pixels = sum(camera.width * camera.height for camera in self.schema.cameras.values())
        values = sum(math.prod(feature.shape) for feature in self.schema.features.values())
        return Sizing(2e-6 + 8e-9 * pixels, 8 + 4 * values + 3 * pixels, 130_000_000 + 50 * pixels)

    def unit(self, folder: Path) -> UnitWriter:
        return _Unit(self, folder)

    def finalize(self, units: Iterable[Written], frames: int, out: Path, report: Report) -> None:
        files: dict[int, str] = {}
        splits, fields, tasks = {}, {}, set()
        for unit in units:
            tasks.update(unit.data["tasks"])
            for at, row in enumerate(unit.episodes):
                name = episode_name(number := len(files) if self.renumbers else row["source_episode"])
                files[number] = f"{name}.npz"
                splits.update({} if row["split"] == "train" else {name: row["split"]})
                if own := unit.data["fields"][at]:
                    fields[name] = own
                place(unit.folder / f"{at}.npz", out / files[number])
        arrays = {self.keys[key]: Stored(key, depth_unit=c.depth_unit) for key, c in self.schema.cameras.items()}
        for key, feature in self.schema.features.items():
            arrays[self.keys[key]] = Stored(key, feature.names, feature.delta, feature.rotations)
        task, fps = tasks.pop() if len(tasks) == 1 else None, self.schema.fps
        index = Index(files, task, rate_number(fps) if fps else None, self.schema.robot, splits, arrays, fields)
        write_json(out / INDEX, index.to_json())


class _Unit:
    def __init__(self, writer: NpzWriter, folder: Path) -> None:
        self._writer, self._folder = writer, folder
        self._fields: list[dict[str, Any]] = []  # of each episode that is written
        self._tasks: set[str] = set()

    def add(self, episode: Episode, progress: Progress) -> Episode:
        keys, cameras, tasks = self._writer.keys, self._writer.schema.cameras, set(episode.tasks)
        arrays = {keys[key]: v.astype(str) if v.dtype == object else v for key, v in episode.columns.items()}
        arrays[POS_KEY] = np.arange(episode.length, dtype=float) if episode.positions is None else episode.positions
        arrays[_TASK_KEY] = np.array(episode.tasks[0] if len(tasks) == 1 else episode.tasks, str)
        path = self._folder / f"{len(self._fields)}.npz"
        try:
            with zipfile.ZipFile(path, "w") as archive:
                for key, values in arrays.items():
                    with _member(archive, key) as file:
                        npy.write_array(file, values, allow_pickle=False)
                for at, key in enumerate(cameras):
                    with _member(archive, keys[key]) as file:
                        for share in self._write_pictures(episode, key, file):
                            progress((at + share) / len(cameras))
        except DataError:
            path.unlink()
            raise
        self._fields.append(dict(episode.ref.fields))
        self._tasks |= tasks
        return episode

    def _write_pictures(self, episode: Episode, key: str, file: IO[bytes]) -> Iterable[float]:
        """Streams a camera's pictures as one array, and yields the share that is done."""
        from robodata.video.color import Converter

        camera, converter, done = self._writer.schema.cameras[key], Converter(), 0
        size = camera.width, camera.height
        for picture in episode.cameras[key].read(np.arange(episode.length)):
            if (picture.width, picture.height) != size and not self._writer.scales:
                cause = f"image {done} of {key} is {picture.width}x{picture.height}, not {size[0]}x{size[1]}"
                raise DataError.at(episode.where, cause, f"pass --size {size[0]}x{size[1]}")
            array = np.ascontiguousarray(converter.array(picture, size))
            if not done:
                header = npy.header_data_from_array_1_0(array)
                npy.write_array_header_1_0(file, {**header, "shape": (episode.length, *array.shape)})
            file.write(array.data)
            done += 1
            yield done / episode.length
        if done < episode.length:
            raise DataError.at(episode.where, f"{key} ends after {done} of {episode.length} images")

    def close(self) -> dict[str, Any]:
        # Two tasks are enough to tell whether all episodes share one.
        return {"tasks": sorted(self._tasks)[:2], "fields": self._fields}


def _member(archive: zipfile.ZipFile, key: str) -> IO[bytes]:
    # A ZipInfo has a fixed date, so equal runs give equal files.
    return archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True)
