"""What the RLDS, HDF5 and Zarr outputs share: a worker writes a file an episode, and finalize puts these together."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from robodata.episode import CAMERA_PREFIX, Episode, Schema, Source, rate_number
from robodata.errors import DataError, Report, UsageError, some
from robodata.formats import layout_file
from robodata.formats.layout_file import LAYOUT, Layout
from robodata.formats.meanings import MEANINGS, shared_meanings
from robodata.formats.trainers import GUIDE
from robodata.options import Job
from robodata.transforms.features import drop_remedy
from robodata.writers import Progress, Sizing, UnitWriter, Written
from robodata.writers.exports import pictures_of, renamed
from robodata.writers.files import write_json
from robodata.writers.lerobot.depth import as_plain_depth
from robodata.writers.trainers.guide import distinct, plain

if TYPE_CHECKING:
    from av import VideoFrame

DEPTH_TYPE = np.dtype("<f4")  # it holds whole millimetres exactly, too


@dataclass(frozen=True)
class Staged:
    """One episode as a worker left it."""

    path: Path
    length: int
    split: str
    fields: Mapping[str, Any]
    data: Any  # what `Container.write` returned


@dataclass(frozen=True)
class Images:
    """Reads an episode's images in the size that is written, and reports the progress."""

    episode: Episode
    schema: Schema
    scales: bool  # --size was given
    progress: Progress

    def frames(self, key: str) -> Iterator[VideoFrame]:
        """Yield a camera's frames, not yet scaled."""
        camera, length = self.schema.cameras[key], self.episode.length
        position = list(self.schema.cameras).index(key)
        for row, frame in enumerate(pictures_of(self.episode, key, np.arange(length))):
            if (frame.width, frame.height) != (camera.width, camera.height) and not self.scales:
                size = f"{camera.width}x{camera.height}"
                cause = f"image {row} of {key} is {frame.width}x{frame.height}, not {size}"
                raise DataError.at(self.episode.where, cause, f"pass --size {size}")
            yield frame
            self.progress((position + (row + 1) / length) / len(self.schema.cameras))

    def arrays(self, key: str) -> Iterator[np.ndarray]:
        """Yield a camera's images as contiguous arrays of `image_form`."""
        from robodata.video.color import Converter

        camera, converter = self.schema.cameras[key], Converter()
        shape, dtype = image_form(self.schema, key)
        for frame in self.frames(key):
            yield np.ascontiguousarray(converter.array(frame, (camera.width, camera.height)), dtype).reshape(shape)


def image_form(schema: Schema, key: str) -> tuple[tuple[int, int, int], np.dtype]:
    """Return the shape and the type of one image: RGB bytes, or one channel of depth."""
    camera = schema.cameras[key]
    channels, dtype = (1, DEPTH_TYPE) if camera.depth_unit else (3, np.dtype(np.uint8))
    return (camera.height, camera.width, channels), dtype


class Container(Protocol):
    """One of these formats. It is sent to workers, so it must pickle."""

    @property
    def layout(self) -> Layout: ...

    def write(self, episode: Episode, images: Images, path: Path) -> Any:
        """Write one episode into a new file. Return, as JSON, what `assemble` needs to know of it."""
        ...

    def assemble(self, episodes: Sequence[Staged], out: Path, report: Report) -> str:
        """Build the data in `out`, and return the text of TRAINING.md."""
        ...


def fit_sources(sources: list[Source], job: Job, report: Report) -> tuple[list[Source], Schema]:
    """Return the sources with what these formats can hold, and the schema that is written."""
    if job.change.sets_encoder or job.change.images:
        raise UsageError(f"--to {job.to} holds no video, so --codec, --crf, --preset, --gop and --images do not apply")
    for key, feature in sources[0].schema.features.items():
        if feature.dtype == "language" or (not feature.numeric and feature.shape != (1,)):
            cause = f"{key} is neither numbers nor one text a frame, so --to {job.to} cannot hold it"
            report.fault(sources[0].name, cause, drop_remedy(sources[0], key))
    if lost := [name for source in sources for name in source.side_files]:
        report.notice(f"--to {job.to} has no place for these files, which are left out: {some(dict.fromkeys(lost))}")
    names = _mappable_names(sources[0].schema)
    sources = [renamed(source, names) for source in sources]
    schema = sources[0].schema
    cameras = {}
    for key, camera in schema.cameras.items():
        if camera.depth_unit:
            sources = [as_plain_depth(source, key, camera.depth_unit) for source in sources]
        width, height = job.change.dimensions or (camera.width, camera.height)
        cameras[key] = replace(camera, width=width, height=height, stored="raw", codec=None, pix_fmt=None, info={})
    return sources, replace(schema, cameras=cameras, fps=_common_rate(sources, report))


def _common_rate(sources: Sequence[Source], report: Report) -> Fraction | None:
    """These formats need no rate, but a policy cannot learn from two. None if a source does not state its own."""
    rates = {source.schema.fps for source in sources}
    if len(known := sorted(rate for rate in rates if rate)) > 1:
        cause = f"the sources have {some(map(rate_number, known))}"
        report.fault("fps", cause, f"pass --fps {rate_number(known[0])}")
    return rates.pop() if len(rates) == 1 else None


def _mappable_names(schema: Schema) -> dict[str, str]:
    """Return names that --map can give, since the output is read back through it."""

    def mappable(key: str) -> str:
        name = re.sub(r"[^\w. -]", "_", re.sub(r"\.+", ".", key)).strip(". ") or "_"
        if key in schema.cameras:
            return name if "." in name else CAMERA_PREFIX + name
        return f"source.{name}" if name in ("task", "state") else name

    changed = [key for key in schema.entries if mappable(key) != key]
    return dict(zip(changed, distinct(map(mappable, changed), schema.entries)))


def stored_keys(
    schema: Schema, fixed: Mapping[str, str], folders: tuple[str, str, str], taken: Iterable[str] = ()
) -> dict[str, str]:
    """Return the key of each feature and camera: the `fixed` one, or else its plain name in a folder.

    `folders` are those of cameras, of other observations, and of the rest.
    """

    def key_of(name: str) -> str:
        if name in schema.cameras:
            short = plain(name.removeprefix(CAMERA_PREFIX))
            is_unmarked_depth = schema.cameras[name].depth_unit and "depth" not in short.lower()
            return folders[0] + short + ("_depth" if is_unmarked_depth else "")
        is_observation = name.startswith("observation.")
        return folders[1 if is_observation else 2] + plain(name.removeprefix("observation."))

    known = {name: fixed[name] for name in schema.entries if name in fixed}
    others = [name for name in schema.entries if name not in known]
    groups = (folder.rstrip("/") for folder in folders)
    keys = {**known, **dict(zip(others, distinct(map(key_of, others), [*known.values(), *groups, *taken])))}
    return {name: keys[name] for name in schema.entries}


def keys_table_rows(layout: Layout) -> Iterator[tuple[str, str, str]]:
    """Yield the key, the feature and the form of all that is stored."""
    return ((layout.keys[name], name, str(entry)) for name, entry in layout.schema.entries.items())


@dataclass(frozen=True)
class ArrayWriter:
    container: Container
    meanings: Mapping[str, Any]
    scales: bool
    bytes_per_pixel: float

    @classmethod
    def of(cls, container: Container, sources: Sequence[Source], job: Job, bytes_per_pixel: float) -> ArrayWriter:
        meanings = shared_meanings([source.schema.features for source in sources])
        return cls(container, meanings, job.change.size is not None, bytes_per_pixel)

    @property
    def schema(self) -> Schema:
        return self.container.layout.schema

    def sizing(self) -> Sizing:
        pixels = [camera.width * camera.height for camera in self.schema.cameras.values()]
        values = sum(math.prod(feature.shape) for feature in self.schema.features.values())
        seconds = 1e-5 + 1e-4 * len(pixels) + 1e-8 * sum(pixels)
        return Sizing(
            seconds, 64 + 4 * values + self.bytes_per_pixel * sum(pixels), 140_000_000 + 50 * max(pixels, default=0)
        )

    def unit(self, folder: Path) -> UnitWriter:
        return _Unit(self, folder)

    def finalize(self, units: Iterable[Written], frames: int, out: Path, report: Report) -> None:
        episodes = [
            Staged(_staged_file(unit.folder, at), row["length"], row["split"], record["fields"], record["data"])
            for unit in units
            for at, (row, record) in enumerate(zip(unit.episodes, unit.data))
        ]
        (out / GUIDE).write_text(self.container.assemble(episodes, out, report), encoding="utf-8")
        write_json(out / LAYOUT, self.container.layout.to_json())
        layout_file.write_episodes(out, ((episode.split, episode.fields) for episode in episodes))
        if self.meanings:
            write_json(out / MEANINGS, self.meanings)


def _staged_file(folder: Path, number: int) -> Path:
    return folder / f"episode-{number}"


class _Unit:
    def __init__(self, writer: ArrayWriter, folder: Path) -> None:
        self._writer, self._folder = writer, folder
        self._records: list[dict[str, Any]] = []

    def add(self, episode: Episode, progress: Progress) -> Episode:
        writer, path = self._writer, _staged_file(self._folder, len(self._records))
        try:
            data = writer.container.write(episode, Images(episode, writer.schema, writer.scales, progress), path)
        except DataError:
            path.unlink(missing_ok=True)
            raise
        self._records.append({"fields": dict(episode.ref.fields), "data": data})
        return episode

    def close(self) -> list[dict[str, Any]]:
        return self._records
