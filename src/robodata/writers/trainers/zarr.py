"""A Zarr v2 replay buffer, as Diffusion Policy reads it."""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from robodata.episode import ACTION, STATE, Episode, Source, rate_number
from robodata.errors import Report, require
from robodata.formats.layout_file import Layout
from robodata.formats.trainers import ZARR_STORE
from robodata.options import Job
from robodata.writers import Needs, Writer
from robodata.writers.exports import dataset_name
from robodata.writers.files import write_json
from robodata.writers.trainers import guide
from robodata.writers.trainers.arrays import (
    ArrayWriter,
    Images,
    Staged,
    fit_sources,
    image_form,
    keys_table_rows,
    stored_keys,
)
from robodata.writers.trainers.cameras import colour_keys
from robodata.writers.trainers.requirements import has_vectors, warn_of_pooled_splits

EXTRA = "zarr"

_TASK_KEY = "data/task"  # a text a frame
_COMPRESSOR = {"id": "blosc", "cname": "zstd", "clevel": 1, "shuffle": 0, "blocksize": 0}
_CHUNK_BYTES = 1 << 20  # of an array other than images, which have a chunk each
_SIZE = struct.Struct("<Q")  # before each piece of a staged episode


def needs(job: Job) -> Needs:
    return Needs(rate=False, settings=("name",), verifiable=True, handles_splits=True)


def _codec() -> Any:
    numcodecs = require("numcodecs", EXTRA, "--to zarr")
    numcodecs.blosc.use_threads = False  # there is a worker for each core
    return numcodecs.get_codec(dict(_COMPRESSOR))


def prepare(sources: list[Source], job: Job, report: Report) -> tuple[list[Source], Writer]:
    _codec()
    name = guide.plain(dataset_name(sources, job))
    sources, schema = fit_sources(sources, job, report)
    has_vectors(sources[0], [ACTION], job, report)
    warn_of_pooled_splits(sources, "Diffusion Policy", report)
    fixed = {STATE: "data/state", ACTION: "data/action"}
    if len(cameras := colour_keys(schema)) == 1:
        fixed[cameras[0]] = "data/img"  # as in Push-T
    layout = Layout("zarr", ZARR_STORE, schema, stored_keys(schema, fixed, ("data/",) * 3, [_TASK_KEY]))
    return sources, ArrayWriter.of(_ReplayBuffer(layout, name), sources, job, bytes_per_pixel=2)


class _Array:
    """Writes the chunks of one array, from its first row to its last."""

    def __init__(self, folder: Path, shape: tuple[int, ...], dtype: np.dtype, chunk_rows: int | None = None) -> None:
        row_bytes = max(1, math.prod(shape[1:]) * dtype.itemsize)
        chunk_rows = chunk_rows or max(1, min(shape[0], _CHUNK_BYTES // row_bytes))
        self._folder, self._codec = folder, _codec()
        self._chunk = np.zeros((chunk_rows, *shape[1:]), dtype)
        self._chunks_written = self._rows_held = 0
        metadata = {"zarr_format": 2, "shape": shape, "chunks": self._chunk.shape, "dtype": dtype.str, "order": "C"}
        write_json(folder / ".zarray", {**metadata, "compressor": _COMPRESSOR, "filters": None, "fill_value": None})

    def add_chunk(self, compressed: bytes) -> None:
        name = ".".join(map(str, [self._chunks_written, *[0] * (self._chunk.ndim - 1)]))
        (self._folder / name).write_bytes(compressed)
        self._chunks_written += 1

    def add_rows(self, rows: np.ndarray) -> None:
        while len(rows):
            room = self._chunk[self._rows_held :][: len(rows)]
            room[...], rows = rows[: len(room)], rows[len(room) :]
            self._rows_held += len(room)
            if self._rows_held == len(self._chunk):
                self.flush()

    def flush(self) -> None:
        """Write the rows that are held. The last chunk has full size too."""
        if self._rows_held:
            self._chunk[self._rows_held :] = np.zeros((), self._chunk.dtype)
            self.add_chunk(self._codec.encode(self._chunk))
            self._rows_held = 0


def _write_piece(file: BinaryIO, data: bytes) -> None:
    file.write(_SIZE.pack(len(data)))
    file.write(data)


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while header := file.read(_SIZE.size):
            yield file.read(*_SIZE.unpack(header))


@dataclass(frozen=True)
class _ReplayBuffer:
    layout: Layout
    name: str

    def write(self, episode: Episode, images: Images, path: Path) -> dict[str, str]:
        """Stage each column's bytes, and then each image as its finished chunk. Return the type of each column."""
        schema, keys, codec = self.layout.schema, self.layout.keys, _codec()
        columns = {
            keys[name]: episode.columns[name] if feature.numeric else episode.columns[name][:, 0].astype(str)
            for name, feature in schema.features.items()
        }
        columns[_TASK_KEY] = episode.tasks.astype(str)
        with path.open("wb") as file:
            for values in columns.values():
                _write_piece(file, values.tobytes())
            for name in schema.cameras:
                for image in images.arrays(name):
                    _write_piece(file, codec.encode(image))
        return {key: values.dtype.str for key, values in columns.items()}

    def assemble(self, episodes: Sequence[Staged], out: Path, report: Report) -> str:
        schema, keys, store = self.layout.schema, self.layout.keys, out / ZARR_STORE
        ends = np.cumsum([episode.length for episode in episodes], dtype="<i8")
        shapes = {keys[name]: feature.shape for name, feature in schema.features.items() if feature.numeric}
        columns = {}
        for key in episodes[0].data:
            dtype = np.result_type(*{episode.data[key] for episode in episodes})  # of the longest text
            columns[key] = _Array(store / key, (int(ends[-1]), *shapes.get(key, ())), dtype)
        cameras = []
        for name in schema.cameras:
            shape, dtype = image_form(schema, name)
            cameras.append(_Array(store / keys[name], (int(ends[-1]), *shape), dtype, chunk_rows=1))

        for episode in episodes:
            pieces = _pieces(episode.path)
            for key, array in columns.items():
                array.add_rows(
                    np.frombuffer(next(pieces), episode.data[key]).reshape(episode.length, *shapes.get(key, ()))
                )
            for at, chunk in enumerate(pieces):
                cameras[at // episode.length].add_chunk(chunk)
        episode_ends = _Array(store / "meta/episode_ends", ends.shape, ends.dtype)
        episode_ends.add_rows(ends)
        for array in (*columns.values(), episode_ends):
            array.flush()

        for group in (store, store / "data", store / "meta"):
            write_json(group / ".zgroup", {"zarr_format": 2})
        attributes = {"fps": rate_number(schema.fps) if schema.fps else None, "robot_type": schema.robot}
        write_json(store / ".zattrs", {name: value for name, value in attributes.items() if value})
        return self._guide()

    def _guide(self) -> str:
        schema = self.layout.schema
        names = {name: key.removeprefix("data/") for name, key in self.layout.keys.items()}
        cameras = {key: schema.cameras[key] for key in colour_keys(schema)}
        observations = {names[key]: {"shape": [3, c.height, c.width], "type": "rgb"} for key, c in cameras.items()}
        if STATE in schema.features:
            observations[names[STATE]] = {"shape": list(schema.features[STATE].shape), "type": "low_dim"}
        return guide.fill(
            "zarr.md",
            name=self.name,
            observations="\n".join(
                f"    {json.dumps(key)}: {json.dumps(entry)}" for key, entry in observations.items()
            ),
            action_shape=list(schema.features[ACTION].shape),
            table=guide.table(("key", "feature", "form"), keys_table_rows(self.layout)),
        )
