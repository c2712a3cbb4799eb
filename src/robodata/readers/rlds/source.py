"""Lists a dataset's episodes from its metadata and its first record, and loads one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from robodata.episode import Episode, EpisodeRef, FrameSource, Schema, Source
from robodata.errors import DataError, Problem
from robodata.options import Describe
from robodata.readers.guesses import replaced_bytes
from robodata.readers.mapping import read_map
from robodata.readers.rlds import values
from robodata.readers.rlds.example import Example
from robodata.readers.rlds.features import Leaf, read_leaves
from robodata.readers.rlds.folder import FEATURES, INFO, Info, Split, find_dataset, read_info
from robodata.readers.rlds.layout import Column, Layout, choose_layout
from robodata.readers.rlds.records import FRAMING_BYTES, Record, locate, read_record
from robodata.video.stills import MAX_PIXELS

_RECORDS_TRIED = 5
_MISMATCH = f"does not match {FEATURES}"


@dataclass(frozen=True)
class _Sample:
    """The first record that can be read."""

    ref: EpisodeRef
    record: Record
    example: Example
    steps: int


def list_episodes(path: Path, describe: Describe) -> Source:
    keymap = read_map(describe.map)
    root, notices = find_dataset(path)
    info, declared = read_info(root), read_leaves(root / FEATURES)
    loader = _Loader(root, info.container, values.clocks(declared), Layout({}, {}, (), Schema({}, {})))
    if not loader.clocks:
        raise DataError.at(root / FEATURES, "no feature of the steps has a fixed size, so they cannot be counted")
    only = path.name if path.is_file() and path.name not in (INFO, FEATURES) else None
    if only and not any(only in split.shards for split in info.splits):
        raise DataError.at(path, f"is not among the shards that {INFO} lists")

    sample, faults = _first_readable(loader, _refs(loader.source, info, only))
    leaves = [values.measured(leaf, sample.example, sample.steps) for leaf in declared] if sample else declared
    layout, said = choose_layout(declared, leaves, (info.name, root.parent.name, root.name), keymap)
    loader = replace(loader, layout=layout)
    if sample:  # a schema that does not match its records is found now, not by every worker
        faults[sample.ref.number] = loader.features(
            sample.example, sample.steps, loader.source.where(sample.ref)
        ).faults

    refs = _refs(loader.source, info, only, sample, None if layout.text else info.name)
    episodes = [replace(ref, faults=faults[ref.number]) if ref.number in faults else ref for ref in refs]
    files = (root / INFO, root / FEATURES, *keymap.files)
    return replace(
        loader.source, episodes=episodes, notices=(*notices, *said), faults=_oversized(root, layout), files=files
    )


def _oversized(root: Path, layout: Layout) -> tuple[Problem, ...]:
    cause = f"over the limit of {MAX_PIXELS:,} pixels"
    return tuple(
        Problem(str(root / FEATURES), f"{name} is {camera}, {cause}", f"pass --drop {name}", name)
        for name, camera in layout.schema.cameras.items()
        if camera.width * camera.height > MAX_PIXELS
    )


def _refs(
    source: Source, info: Info, only: str | None, sample: _Sample | None = None, task: str | None = None
) -> Iterator[EpisodeRef]:
    """Shard order, then record order. A missing shard keeps its numbers, so they hold as a download goes on."""
    number = 0
    for split in info.splits:
        sizes = {file: path.stat().st_size for file in split.shards if (path := source.root / file).is_file()}
        # Headers are followed only if the files are too small, which means that a download was cut short.
        held, whole = sum(sizes.values()), split.payload_bytes + FRAMING_BYTES * sum(split.shards.values())
        short = info.container == "tfrecord" and len(sizes) == len(split.shards) and split.payload_bytes != held < whole
        keys = [f"record {record}" for record in range(max(split.shards.values(), default=0))]
        length = _usual_length(split, sample)
        for file, records in split.shards.items():
            shard = EpisodeRef(0, file, 0)
            cause = "the shard is missing" if file not in sizes else "" if sizes[file] else "the shard is empty"
            faults = (Problem(source.where(shard), cause),) if cause else ()
            for record in range(records if only in (None, file) else 0):
                if short and not faults:
                    try:
                        locate(source.root / file, record)
                    except ValueError as error:
                        lost = keys[record] if record + 1 == records else f"records {record} to {records - 1}"
                        faults = (Problem(source.where(replace(shard, key=lost)), str(error)),)
                yield EpisodeRef(
                    number + record,
                    file,
                    length,
                    keys[record],
                    exact=False,
                    task=task,
                    task_from="folder" if task else "source",
                    split=split.name,
                    faults=faults,
                    detail=(record, records),
                )
            number += records


def _first_readable(
    loader: _Loader, refs: Iterator[EpisodeRef]
) -> tuple[_Sample | None, dict[int, tuple[Problem, ...]]]:
    faults: dict[int, tuple[Problem, ...]] = {}
    for ref in itertools.islice((ref for ref in refs if not ref.faults), _RECORDS_TRIED):
        try:
            return _Sample(ref, *loader.open(ref)), faults
        except DataError as error:
            faults[ref.number] = error.problems
    return None, faults


def _usual_length(split: Split, sample: _Sample | None) -> int:
    """An estimate of a split's steps an episode, from its bytes and those of the sample."""
    if sample is None:
        return 1
    size, episodes = sample.record.end - sample.record.start, sum(split.shards.values())
    scale = split.payload_bytes / episodes / size if split.payload_bytes and episodes else 1
    return min(max(1, round(sample.steps * scale)), values.MAX_STEPS)


@dataclass(frozen=True)
class _Loader:
    root: Path
    container: str
    clocks: tuple[Leaf, ...]
    layout: Layout

    @property
    def source(self) -> Source:
        return Source(self.root, self.layout.schema, (), self)

    def __call__(self, ref: EpisodeRef) -> Episode:
        record, example, steps = self.open(ref)
        where = self.source.where(ref)
        notices: list[str] = []
        episode = self.features(example, steps, where)
        if self.layout.text and ref.task_from != "user":
            try:
                tasks, notices = _tasks(self.layout.text, example, steps)
            except ValueError as error:
                raise DataError.at(where, f"{_MISMATCH}: {error}", "pass --task TEXT or --map task=KEY") from None
            episode = replace(episode, tasks=tasks)
        notices += replaced_bytes(episode.columns, episode.tasks)
        number, listed = ref.detail
        if number + 1 == listed and not record.last:
            notices.append(f"the shard goes on after the last record that {INFO} lists; the rest is left out")
        return replace(episode, notices=tuple(notices))

    def open(self, ref: EpisodeRef) -> tuple[Record, Example, int]:
        try:
            record = read_record(self.root / ref.file, self.container, ref.detail[0])
            example = Example(record)
            return record, example, values.count_steps(example, self.clocks)
        except ValueError as error:
            raise DataError.at(self.source.where(ref), str(error)) from None
        except OSError as error:
            raise DataError.at(self.source.where(ref), f"cannot be read: {error.strerror}") from None

    def features(self, example: Example, steps: int, where: str) -> Episode:
        """The columns and cameras. One that the record holds wrongly is a fault only if it is not dropped."""
        layout, faults = self.layout, []
        columns: dict[str, np.ndarray] = {}
        cameras: dict[str, FrameSource] = {}
        for name in layout.schema.entries:
            try:
                if name in layout.columns:
                    columns[name] = _joined(layout.columns[name], example, steps)
                else:
                    depth = bool(layout.schema.cameras[name].depth_unit)
                    cameras[name] = values.pictures(layout.cameras[name], example, steps, where, depth)
            except ValueError as error:
                faults.append(Problem(where, f"{_MISMATCH}: {error}", f"pass --drop {name}", name))
        return Episode(steps, columns, cameras, faults=tuple(faults))


def _joined(column: Column, example: Example, steps: int) -> np.ndarray:
    parts = [(values.column(leaf, example, steps), width) for leaf, width in column.parts]
    if len(parts) == 1:
        return parts[0][0].astype(column.feature.dtype, copy=False) if column.feature.numeric else parts[0][0]
    flat = [part.reshape(steps, -1)[:, :width] for part, width in parts]
    return np.concatenate(flat, axis=1, dtype=column.feature.dtype, casting="unsafe")


def _tasks(leaves: Sequence[Leaf], example: Example, steps: int) -> tuple[np.ndarray, list[str]]:
    """The text of each step, from the first leaf that has any."""
    for leaf in leaves:
        if leaf.optional and leaf.key not in example:
            continue
        held = values.column(leaf, example, steps)
        texts = held[:, 0] if leaf.dtype == "string" else np.array([_spelt(row) for row in held], object)
        if any(text.strip() for text in set(texts)):
            return texts, [] if leaf is leaves[0] else [f"{leaves[0].key} is empty, so {leaf.key} is the task"]
    return np.full(steps, "", object), ["there is no instruction, so the task is empty; --tasks FILE sets one"]


def _spelt(codes: np.ndarray) -> str:
    """Character codes up to the first zero. Language Table's are the bytes of UTF-8."""
    numbers = codes[: np.argmin(np.append(codes != 0, False))]
    if ((numbers > 0) & (numbers < 256)).all():
        return numbers.astype(np.uint8).tobytes().decode(errors="replace")
    return numbers.astype("<u4").tobytes().decode("utf-32-le", "replace")
