"""The files of a token dataset: a worker's part of them, and their joining."""

from __future__ import annotations

import itertools
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from robodata.episode import Episode
from robodata.errors import DataError, Report, RobodataError
from robodata.writers import Progress, Written
from robodata.writers.exports import pictures_of
from robodata.writers.files import created, write_json
from robodata.writers.tokens.encoders import Encoder, Frame
from robodata.writers.tokens.framing import Framing

VIDEO, ACTIONS, SEGMENT_IDS, METADATA = "video.bin", "actions/actions.bin", "segment_ids.bin", "metadata.json"


@dataclass(frozen=True)
class Contents:
    """What each frame of the dataset is made of."""

    camera: str
    actions: tuple[str, ...]
    action_dim: int
    framing: Framing
    size: tuple[int, int]  # of the pictures that are encoded
    encoder: Encoder

    @property
    def frame(self) -> Frame:
        return self.encoder.frame(*self.size)


class TokensUnit:
    def __init__(self, contents: Contents, folder: Path) -> None:
        self._contents, self._folder = contents, folder

    def add(self, episode: Episode, progress: Progress) -> Episode:
        actions, done = self._actions(episode), 0
        with (self._folder / VIDEO).open("ab") as video:
            start = video.tell()
            try:
                for batch in self._batches(episode):
                    video.write(_little_endian(self._contents.encoder(batch)))
                    done += len(batch)
                    progress(done / episode.length)
            except DataError:
                video.truncate(start)
                raise
        with created(self._folder / ACTIONS).open("ab") as file:
            file.write(_little_endian(actions))
        return episode

    def _actions(self, episode: Episode) -> np.ndarray:
        parts = [episode.columns[key].reshape(episode.length, -1) for key in self._contents.actions]
        with np.errstate(over="ignore"):
            actions = np.concatenate([part.astype(np.float32) for part in parts], axis=1)
        if not np.isfinite(actions).all():
            raise DataError.at(episode.where, "an action is too large for float32")
        return actions

    def _batches(self, episode: Episode) -> Iterator[np.ndarray]:
        """No batch spans two episodes, so an episode's values do not depend on its neighbours."""
        from robodata.video.color import Converter

        contents, converter = self._contents, Converter()
        pictures = pictures_of(episode, contents.camera, np.arange(episode.length))
        arrays = (contents.framing.pixels(picture, converter) for picture in pictures)
        while batch := list(itertools.islice(arrays, contents.encoder.batch(*contents.size))):
            if odd := {array.shape[1::-1] for array in batch} - {contents.size}:
                found, wanted = ("{}x{}".format(*size) for size in (odd.pop(), contents.size))
                raise DataError.at(episode.where, f"has images of {found}, not {wanted}", f"pass --size {wanted}")
            yield np.stack(batch)

    def close(self) -> str:
        return self._contents.encoder.precision


def _little_endian(values: np.ndarray) -> memoryview:
    return np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data


def finalize(
    contents: Contents, metadata: Mapping[str, Any], units: Iterable[Written], out: Path, report: Report
) -> None:
    """Join the units' arrays. A frame's segment id is the number of its episode in the output."""
    row_bytes = {VIDEO: contents.frame.bytes, ACTIONS: 4 * contents.action_dim}
    numbers, frames, precisions = itertools.count(), 0, set()
    with (out / SEGMENT_IDS).open("wb") as ids:
        for unit in units:
            lengths = [episode["length"] for episode in unit.episodes]
            for name, size in row_bytes.items():
                _append(unit.folder / name, size * sum(lengths), created(out / name))
            for length in lengths:
                ids.write(np.full(length, next(numbers), "<i4").data)
            frames += sum(lengths)
            precisions.add(unit.data)
    if len(precisions) > 1:
        report.warn("some episodes were encoded on CUDA and some not, which round differently; --device picks one")
    write_json(out / METADATA, {**metadata, "num_images": frames})


def _append(part: Path, size: int, whole: Path) -> None:
    # The files have no headers, so one short part would shift every later frame unnoticed.
    if (found := part.stat().st_size) != size:
        raise RobodataError(f"{part} has {found:,} bytes instead of {size:,}; delete its unit's folder and run again")
    with part.open("rb") as source, whole.open("ab") as target:
        shutil.copyfileobj(source, target, 1 << 20)
