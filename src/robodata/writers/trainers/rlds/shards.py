"""Encodes each episode's steps in a worker, and packs the episodes into TFRecord shards."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from robodata.episode import Episode
from robodata.errors import DataError, Report
from robodata.formats.layout_file import Layout
from robodata.formats.rlds.example import BYTES
from robodata.formats.rlds.records import MAX_RECORD_BYTES
from robodata.formats.rlds.writing import entry_header, field_header, write_record
from robodata.formats.trainers import RLDS_VERSION, TASK_KEY
from robodata.video.frames import EncodedFrames
from robodata.writers.files import created, write_json
from robodata.writers.trainers.arrays import Images, Staged, image_form
from robodata.writers.trainers.guide import plain
from robodata.writers.trainers.rlds.leaves import JPEG, TEXT, Leaf, features_json

# What RLDS expects of every step. The first two are always made anew, and the others unless the source has them.
FLAGS = {"is_first": "bool", "is_last": "bool", "is_terminal": "bool", "reward": "float32", "discount": "float32"}

_MOST_STEP_BYTES = MAX_RECORD_BYTES - (16 << 20)  # leaves room for the episode's metadata
_BLOCK_BYTES = 1 << 20
_METADATA_LEAVES = {bool: Leaf("bool"), int: Leaf("int64"), float: Leaf("float64", as_bytes=True), str: Leaf(TEXT)}


def split_name(split: str) -> str:
    """OpenVLA and Octo validate on `val`, and TFDS keeps `all` for itself."""
    return {"valid": "val", "validation": "val", "all": "all_episodes"}.get(split, plain(split))


def step_leaves(layout: Layout) -> dict[str, Leaf]:
    leaves = {key: Leaf(dtype) for key, dtype in FLAGS.items()}
    for name, feature in layout.schema.features.items():
        key, dtype = layout.keys[name], "float32" if feature.dtype == "float16" else feature.dtype
        shape = () if key in FLAGS else feature.shape
        leaves[key] = Leaf(dtype, shape, as_bytes=dtype == "float64") if feature.numeric else Leaf(TEXT)
    for name, camera in layout.schema.cameras.items():
        shape, image_type = image_form(layout.schema, name)
        leaves[layout.keys[name]] = (
            Leaf(image_type.name, shape, as_bytes=True) if camera.depth_unit else Leaf(JPEG, shape)
        )
    return {**leaves, TASK_KEY: Leaf(TEXT)}


@dataclass(frozen=True)
class Shards:
    layout: Layout
    name: str
    quality: int
    copies_jpegs: bool
    shard_bytes: float
    guide: str

    def write(self, episode: Episode, images: Images, path: Path) -> list[tuple[str, int, int]]:
        """Stage the list of each key, end to end. Return the key, kind and size of each."""
        keys, leaves, lists = self.layout.keys, step_leaves(self.layout), []
        columns = {
            **_flags(episode.length),
            **{keys[name]: episode.columns[name] for name in self.layout.schema.features},
        }
        with path.open("wb") as file:
            for key, rows in {**columns, TASK_KEY: episode.tasks}.items():
                kind, data = leaves[key].encode(rows)
                lists.append((key, kind, file.write(data)))
            for name in self.layout.schema.cameras:
                lists.append((keys[name], BYTES, _write_items(file, self._encoded(images, name), episode.where)))
        return lists

    def _encoded(self, images: Images, name: str) -> Iterator[bytes]:
        """Yield each step's image. A JPEG of the right size is copied, once it has been seen to decode."""
        from PIL import Image

        from robodata.video.color import Converter

        camera, source = self.layout.schema.cameras[name], images.episode.cameras[name]
        if camera.depth_unit:
            yield from (image.tobytes() for image in images.arrays(name))
            return
        size, converter = (camera.width, camera.height), Converter()
        files: Iterator[bytes] = itertools.repeat(b"")
        if self.copies_jpegs and isinstance(source, EncodedFrames):
            files = source.files(np.arange(len(source)))
        for frame, file in zip(images.frames(name), files):
            is_colour_jpeg = file.startswith(b"\xff\xd8") and frame.format.name.startswith("yuvj")
            if is_colour_jpeg and (frame.width, frame.height) == size:
                yield file
                continue
            plane, buffer = converter.rgbx(frame, size).planes[0], io.BytesIO()
            image = Image.frombuffer("RGBX", size, plane, "raw", "RGBX", plane.line_size, 1)  # type: ignore[arg-type]
            image.save(buffer, "JPEG", quality=self.quality)
            yield buffer.getvalue()

    def assemble(self, episodes: Sequence[Staged], out: Path, report: Report) -> str:
        folder, metadata = out / self.layout.path, _metadata_leaves(episodes)
        splits: dict[str, list[Staged]] = {}
        for episode in episodes:
            splits.setdefault(split_name(episode.split), []).append(episode)
        entries = [self._write_split(name, own, metadata, folder) for name, own in splits.items()]
        info = {"name": self.name, "version": RLDS_VERSION, "fileFormat": "tfrecord", "splits": entries}
        write_json(folder / "dataset_info.json", info)
        write_json(folder / "features.json", features_json(step_leaves(self.layout), metadata))
        return self.guide

    def _write_split(
        self, split: str, episodes: Sequence[Staged], metadata: Mapping[str, Leaf], folder: Path
    ) -> dict[str, Any]:
        """Write a split's shards, and return its entry of `dataset_info.json`."""
        shards, total = self._divide(episodes), 0
        for at, shard in enumerate(shards):
            with created(folder / f"{self.name}-{split}.tfrecord-{at:05}-of-{len(shards):05}").open("wb") as file:
                total += sum(_write_example(file, episode, metadata) for episode in shard)
        return {"name": split, "shardLengths": [str(len(shard)) for shard in shards], "numBytes": str(total)}

    def _divide(self, episodes: Sequence[Staged]) -> list[list[Staged]]:
        shards: list[list[Staged]] = []
        held = 0
        for episode in episodes:
            size = sum(size for _, _, size in episode.data)
            if not shards or held + size > self.shard_bytes:
                shards.append([])
                held = 0
            shards[-1].append(episode)
            held += size
        return shards


def _flags(length: int) -> dict[str, np.ndarray]:
    steps = np.arange(length)
    last = steps == length - 1
    return {
        "is_first": steps == 0,
        "is_last": last,
        "is_terminal": last,
        "reward": np.zeros(length),
        "discount": np.ones(length),
    }


def _write_items(file: BinaryIO, items: Iterable[bytes], where: str) -> int:
    start = file.tell()
    for item in items:
        file.write(field_header(1, len(item)))
        file.write(item)
        if file.tell() > _MOST_STEP_BYTES:
            cause = f"is over the {MAX_RECORD_BYTES >> 30} GiB that one RLDS episode can hold"
            raise DataError.at(where, cause, "pass --size WxH with a smaller size, or --fps N with a lower rate")
    return file.tell() - start


def _metadata_leaves(episodes: Sequence[Staged]) -> dict[str, Leaf]:
    """Return the fields that every episode has with one plain type: a record cannot lack a key."""
    leaves = {}
    for name in (name for name in episodes[0].fields if name == plain(name)):
        values: list[Any] = [episode.fields.get(name) for episode in episodes]
        kind, *others = set(map(type, values))
        is_too_large = kind is int and not others and max(map(abs, values)) >= 1 << 63
        if kind in _METADATA_LEAVES and not others and not is_too_large:
            leaves[name] = _METADATA_LEAVES[kind]
    return leaves


def _write_example(file: BinaryIO, episode: Staged, metadata: Mapping[str, Leaf]) -> int:
    headers = [(entry_header(f"steps/{key}", kind, size), size) for key, kind, size in episode.data]
    fields = b""
    for name, leaf in metadata.items():
        kind, data = leaf.encode(np.array([episode.fields[name]], object if leaf.dtype == TEXT else leaf.dtype))
        fields += entry_header(f"episode_metadata/{name}", kind, len(data)) + data

    def pieces() -> Iterator[bytes]:
        with episode.path.open("rb") as staged:
            for header, size in headers:
                yield header
                yield from (staged.read(min(_BLOCK_BYTES, size - done)) for done in range(0, size, _BLOCK_BYTES))
        yield fields

    return write_record(file, pieces(), sum(len(header) + size for header, size in headers) + len(fields))
