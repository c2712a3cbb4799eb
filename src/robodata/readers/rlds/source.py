"""Lists a dataset's episodes from its metadata and its first record, and loads one."""

from __future__ import annotations

import itertools
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from robodata.episode import ACTION, Episode, EpisodeRef, FrameSource, Schema, Source
from robodata.errors import DataError, Problem, WarningText, some
from robodata.formats.rlds.example import Example
from robodata.formats.rlds.records import FRAMING_BYTES, Record, locate, read_record
from robodata.inventory import Inventory
from robodata.options import Describe
from robodata.readers.layout.guesses import replaced_bytes
from robodata.readers.layout.mapping import KeyMap, read_map
from robodata.readers.layout.values import delta_notice
from robodata.readers.own_outputs import output_format
from robodata.readers.rlds import actions, fields, values
from robodata.readers.rlds.features import Leaf, read_leaves
from robodata.readers.rlds.folder import FEATURES, INFO, Info, Split, find_dataset, read_info
from robodata.readers.rlds.layout import Layout, choose_layout
from robodata.readers.timestamps import is_timestamp_name, timing_notices
from robodata.video.stills import MAX_PIXELS

_RECORDS_TRIED = 5
_RECORDS_COMPARED = 8
_UNDECLARED = f"as {FEATURES} does not declare it"
_NO_LAYOUT = Layout({}, {}, (), Schema({}, {}))
_MISMATCH = f"does not match {FEATURES}"


@dataclass(frozen=True)
class _Sample:
    """The first record that can be read."""

    ref: EpisodeRef
    record: Record
    example: Example
    steps: int


def list_episodes(path: Path, describe: Describe) -> Source:
    keymap, inventory = read_map(describe.map), Inventory()
    notices: list[str] = []
    root, older_versions = find_dataset(path, notices)
    info, declared = read_info(root, notices), read_leaves(root / FEATURES, notices)
    inventory.use_files([*older_versions, *(root / file for split in info.splits for file in split.shards)])
    loader = _Loader(root, info.container, values.clocks(declared), frozenset(leaf.key for leaf in declared))
    is_own_output = output_format(root) == "rlds"
    loader = replace(loader, has_last_action=is_own_output)
    if not loader.clocks:
        raise DataError.at(root / FEATURES, "no feature of the steps has a fixed size, so they cannot be counted")
    only = _named_shard(path, info)

    sample, faults = _first_readable(loader, _refs(loader.source, info, only))
    # An output may be named like a published dataset, to use a trainer's entry for that one.
    names = () if is_own_output else (info.name, root.parent.name, root.name)
    layout, said = choose_layout(declared, _measured(declared, sample), names, keymap, inventory)
    loader = replace(loader, layout=layout, fps=describe.src_fps or layout.schema.fps)
    if sample:  # a schema that does not match its records is found now, not by every worker
        first = loader.features(sample.example, sample.steps, loader.source.where(sample.ref))
        if first.faults:
            faults.update(_mismatches(loader, list(_refs(loader.source, info, only)), sample.ref, first.faults))
        undeclared = values.undeclared_keys(sample.example, loader.known_keys)
        inventory.account("entry", undeclared, reasons=dict.fromkeys(undeclared, _UNDECLARED))
        layout = _with_checked_deltas(layout, first, keymap, said)
        loader = replace(loader, layout=layout, known_keys=loader.known_keys.union(undeclared))

    refs = _refs(loader.source, info, only, sample, None if layout.text else info.name)
    return replace(
        loader.source,
        episodes=[replace(ref, faults=faults[ref.number]) if ref.number in faults else ref for ref in refs],
        notices=(*notices, *said),
        faults=_oversized(root, layout),
        files=(root / INFO, root / FEATURES, *keymap.files),
        inventory=inventory,
    )


def _named_shard(path: Path, info: Info) -> str | None:
    if not path.is_file() or path.name in (INFO, FEATURES):
        return None
    if not any(path.name in split.shards for split in info.splits):
        raise DataError.at(path, f"is not among the shards that {INFO} lists")
    return path.name


def _measured(declared: list[Leaf], sample: _Sample | None) -> list[Leaf]:
    """The leaves with what the schema does not state filled in from the first record."""
    if sample is None:
        return declared
    sized = (values.measured(leaf, sample.example, sample.steps) for leaf in declared)
    return [values.with_levels(leaf, sample.example, sample.steps) for leaf in sized]


def _with_checked_deltas(layout: Layout, first: Episode, keymap: KeyMap, notices: list[str]) -> Layout:
    """Correct a preset's word on deltas if the first episode contradicts it. The user's word stands, with a notice."""
    column = layout.columns.get(ACTION)
    if column is None or column.feature.delta is None:
        return layout
    if not actions.contradicts(actions.without_placeholder(first, column), column.feature.delta):
        return layout
    by_user = any(mapped.feature == ACTION and mapped.delta is not None for mapped in keymap.features)
    notices.append(delta_notice(column.feature.delta, by_user))
    if by_user:
        return layout
    feature = replace(column.feature, delta=not column.feature.delta)
    schema = replace(layout.schema, features={**layout.schema.features, ACTION: feature})
    return replace(layout, columns={**layout.columns, ACTION: replace(column, feature=feature)}, schema=schema)


def _oversized(root: Path, layout: Layout) -> tuple[Problem, ...]:
    cause = f"over the limit of {MAX_PIXELS:,} pixels"
    return tuple(
        Problem(str(root / FEATURES), f"{name} is {camera}, {cause}", f"pass --drop {shlex.quote(name)}", name)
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
        short = info.container == "tfrecord" and _is_cut_short(split, sizes)
        keys = [f"record {record}" for record in range(max(split.shards.values(), default=0))]
        length = _usual_length(split, sample)
        for file, records in split.shards.items():
            faults = _shard_faults(source, file, sizes.get(file))
            for record in range(records if only in (None, file) else 0):
                if short and not faults:
                    faults = _truncation(source, file, record, records)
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


def _is_cut_short(split: Split, sizes: dict[str, int]) -> bool:
    """Whether all shards are there but too small. Only then are their headers followed while planning."""
    held, whole = sum(sizes.values()), split.payload_bytes + FRAMING_BYTES * sum(split.shards.values())
    return len(sizes) == len(split.shards) and split.payload_bytes != held < whole


def _shard_faults(source: Source, file: str, size: int | None) -> tuple[Problem, ...]:
    if size:
        return ()
    return (Problem(source.where(EpisodeRef(0, file, 0)), f"the shard is {'missing' if size is None else 'empty'}"),)


def _truncation(source: Source, file: str, record: int, records: int) -> tuple[Problem, ...]:
    """The error of a record that cannot be reached, which is also that of all later ones in its shard."""
    try:
        locate(source.root / file, record)
    except ValueError as error:
        lost = f"record {record}" if record + 1 == records else f"records {record} to {records - 1}"
        return (Problem(source.where(EpisodeRef(0, file, 0, lost)), str(error)),)
    return ()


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


def _mismatches(
    loader: _Loader, refs: list[EpisodeRef], first: EpisodeRef, faults: tuple[Problem, ...]
) -> dict[int, tuple[Problem, ...]]:
    """The errors of a first record that does not match the schema, and of a few others from all over the dataset."""
    found = {first.number: faults}
    others = [ref for ref in refs if not ref.faults and ref.number > first.number]
    for ref in others[:: len(others) // _RECORDS_COMPARED + 1]:
        try:
            _, example, steps = loader.open(ref)
            found[ref.number] = loader.features(example, steps, loader.source.where(ref)).faults
        except DataError as error:
            found[ref.number] = error.problems
    if not all(found.values()):
        return found
    # With no good record among them, there is no ground for suggesting that such episodes be skipped.
    return {number: tuple(replace(fault, kind="throughout") for fault in own) for number, own in found.items()}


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
    known_keys: frozenset[str]  # those that are declared, or reported already
    layout: Layout = _NO_LAYOUT
    fps: Fraction | float | None = None
    has_last_action: bool = False  # robodata wrote it, so the last step holds no placeholder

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
            notices.append(
                WarningText(f"the shard goes on after the last record that {INFO} lists; the rest is left out")
            )
        if undeclared := values.undeclared_keys(example, self.known_keys):
            notices.append(f"left out, {_UNDECLARED}: {some(sorted(undeclared))}")
        found = fields.read_fields(self.layout.fields, example, notices)
        if self.layout.outcome_in_path:
            found = {**fields.outcome_in_path(found), **found}
        episode = replace(episode, notices=tuple(notices), ref=replace(ref, fields=found))
        if ACTION in self.layout.columns and not self.has_last_action:
            episode = actions.without_placeholder(episode, self.layout.columns[ACTION])
        return replace(episode, notices=(*episode.notices, *self._timing_notices(episode)))

    def _timing_notices(self, episode: Episode) -> Iterator[str]:
        for name, times in episode.columns.items():
            if is_timestamp_name(self.layout.columns[name].parts[0][0].key):
                yield from timing_notices(name, times, self.fps)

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
                    columns[name] = layout.columns[name].read(example, steps)
                else:
                    depth = bool(layout.schema.cameras[name].depth_unit)
                    cameras[name] = values.pictures(layout.cameras[name], example, steps, where, depth)
            except ValueError as error:
                faults.append(Problem(where, f"{_MISMATCH}: {error}", f"pass --drop {shlex.quote(name)}", name))
        return Episode(steps, columns, cameras, faults=tuple(faults))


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
