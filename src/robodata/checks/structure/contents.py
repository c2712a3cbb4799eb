"""The values and pictures that a loader would get for each episode, and the check that every picture decodes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from robodata.checks.findings import Findings
from robodata.checks.structure.dataset import MALFORMED, Dataset, cause_of
from robodata.checks.structure.tables import Rows, values_of
from robodata.checks.threads import threaded_map
from robodata.episode import FrameSource
from robodata.errors import DataError, count
from robodata.readers.lerobot.meta import open_parquet
from robodata.video.decode import VideoClip
from robodata.video.frames import Indices

if TYPE_CHECKING:
    from av import VideoFrame

_MEAN_EVERY = 10  # frames


@dataclass(frozen=True)
class _ImageRows:
    """A frame source over some rows of an image column."""

    path: Path
    key: str
    rows: Rows

    def __len__(self) -> int:
        return self.rows.stop - self.rows.start

    def read(self, indices: Indices) -> Iterator[VideoFrame]:
        from robodata.video.stills import StillDecoder

        decode, wanted, done = StillDecoder(), np.asarray(indices, np.int64) + self.rows.start, 0
        try:
            with open_parquet(self.path) as file:
                bounds = np.cumsum([0, *(file.metadata.row_group(n).num_rows for n in range(file.num_row_groups))])
                for group in np.unique(np.searchsorted(bounds, wanted, "right") - 1).tolist():
                    start = bounds[group]
                    for batch in file.iter_batches(16, [group], [self.key], use_threads=False):
                        while wanted[done] < start + len(batch):
                            cell = batch[0][wanted[done] - start].as_py()
                            yield decode((cell["bytes"] if isinstance(cell, dict) else cell) or b"")
                            done += 1
                            if done == len(wanted):
                                return
                        start += len(batch)
        except MALFORMED as error:
            raise DataError.at(
                self.path, f"frame {wanted[done] - self.rows.start} cannot be decoded: {cause_of(error)}"
            ) from None


@dataclass
class Contents:
    """Episodes are named by their row in the episode table. Those that an earlier check could not find are absent."""

    dataset: Dataset
    places: Mapping[int, Rows]
    clips: Mapping[str, Mapping[int, VideoClip]]
    _held: tuple[str, pa.Table] | None = field(default=None, repr=False)

    def cameras(self, row: int) -> dict[str, tuple[str, FrameSource]]:
        """The file and the pictures of each camera."""
        info, videos = self.dataset.info, self.dataset.episodes.videos
        cameras: dict[str, tuple[str, FrameSource]] = {
            key: (videos[key].files[row], clips[row]) for key, clips in self.clips.items() if row in clips
        }
        if rows := self.places.get(row):
            cameras.update(
                {key: (rows.file, _ImageRows(info.root / rows.file, key, rows)) for key in info.keys("image")}
            )
        return cameras

    def columns(self, row: int) -> dict[str, np.ndarray]:
        """Every column but the pictures, as (frames, values). One that lacks its declared shape is left out."""
        info, rows = self.dataset.info, self.places[row]
        if self._held is None or self._held[0] != rows.file:
            with open_parquet(info.root / rows.file) as file:
                keys = [key for key in file.schema_arrow.names if info.dtypes.get(key, "image") != "image"]
                self._held = rows.file, file.read(keys)
        table, columns = self._held[1].slice(rows.start, rows.stop - rows.start), {}
        for key in table.column_names:
            try:
                if info.dtypes[key] == "language":
                    cells = table[key].to_pylist()
                    columns[key] = np.fromiter(cells, object, len(cells))[:, None]
                else:
                    columns[key] = values_of(table[key], info.shapes[key]).reshape(len(table), -1)
            except ValueError:
                continue
        return columns


def decode_all(contents: Contents, found: Findings) -> dict[str, np.ndarray]:
    """Decode every picture. Returns the mean colour of each colour camera, from 0 to 1."""
    from robodata.video.color import Converter

    info, numbers = contents.dataset.info, contents.dataset.episodes.numbers

    def decode(row: int) -> list[tuple[str, str, int, np.ndarray | tuple[str, str]]]:
        """For each camera: its file, its pictures decoded, and their mean colour or the code and cause of a fault."""
        results = []
        for key, (file, frames) in contents.cameras(row).items():
            converter, means, done, fault = Converter(), [], 0, None
            try:
                for picture in frames.read(np.arange(len(frames))):
                    if not info.fits(key, (picture.width, picture.height)):
                        size = f"{picture.width}x{picture.height}"
                        fault = (
                            "picture-size",
                            f"frame {done} is {size}, but {key} is declared as {list(info.shapes[key])}",
                        )
                        break
                    if done % _MEAN_EVERY == 0:
                        means.append(converter.array(picture)[::4, ::4].mean(axis=(0, 1)) / 255)
                    done += 1
            except DataError as error:
                fault = "picture-undecodable", error.problems[0].cause
            results.append((key, file, done, fault or np.mean(means, axis=0)))
        return results

    sums: dict[str, np.ndarray] = {}
    decoded = dict.fromkeys(info.keys("video", "image"), 0)
    for row, results in enumerate(threaded_map(decode, range(len(numbers)), "decoding")):
        for key, file, frames, outcome in results:
            decoded[key] += frames
            if isinstance(outcome, tuple):
                found.add(*outcome, file, [numbers[row]], key)
            else:
                sums[key] = sums.get(key, 0) + outcome * frames
    found.checked.append(f"Decoded {count(sum(decoded.values()), 'image')}.")
    whole = contents.dataset.episodes.lengths.sum()
    return {key: total / whole for key, total in sums.items() if decoded[key] == whole}
