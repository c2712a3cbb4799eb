"""The planning stage of `--val`: draws the validation episodes."""

from __future__ import annotations

import hashlib
import heapq
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.parquet as pq

from robodata.episode import Source
from robodata.errors import Report, UsageError, count, some
from robodata.formats import layout_file
from robodata.formats.provenance import home_of, read_provenance, storable, whole_id
from robodata.options import Job
from robodata.plan.peek import peek
from robodata.readers.tasks import listed_task
from robodata.resampling.cuts import Edited, whole_ref

TRAIN, VAL = "train", "val"

_Place = tuple[int, str]  # the position of a source, and the id of an episode in it


@dataclass
class _Task:
    """The episodes of one task that are for training or validation."""

    total: int = 0
    val: int = 0
    # The episodes that may be drawn, by their recording's lot. A recording's parts stay together, as they look alike.
    free: dict[bytes, list[_Place]] = field(default_factory=dict)


def with_validation_split(
    sources: Sequence[Source], job: Job, report: Report, held: Iterable[tuple[str, str]] = ()
) -> list[Source]:
    """Move training episodes to `val` until it has its size. `held` is the task and split of each that --into keeps."""
    assert job.choose.val is not None
    tasks = _by_task(sources, job, held)
    total, present = sum(task.total for task in tasks.values()), sum(task.val for task in tasks.values())
    wanted = int(job.choose.val) if job.choose.val >= 1 else max(1, math.floor(job.choose.val * total + 0.5))
    if wanted >= total and wanted > present:
        raise UsageError(f"--val {job.choose.val:g} would leave no training episode: there are {total:,} to draw from")
    drawn = _draw(tasks, wanted - present)
    numbers = [s.number_of(ref) for at, s in enumerate(sources) for ref in s.episodes if (at, ref.id) in drawn]
    earlier = f", beside {present:,} that it has already" if present else ""
    report.notice(f"--val puts {count(len(drawn), 'episode')} in the split {VAL}{earlier}: {some(numbers) or 'none'}")
    if present + len(drawn) < wanted:
        report.warn(
            f"{VAL} has {present + len(drawn):,} instead of {count(wanted, 'episode')}, because an episode keeps a "
            "split that it was given, and the parts of one recording stay together"
        )
    return [_moved(source, {name for own, name in drawn if own == at}) for at, source in enumerate(sources)]


def _by_task(sources: Sequence[Source], job: Job, held: Iterable[tuple[str, str]]) -> dict[str, _Task]:
    tasks: dict[str, _Task] = {}

    def counted(text: str, split: str) -> _Task:
        task = tasks.setdefault(text, _Task())
        task.total += split in (TRAIN, VAL)
        task.val += split == VAL
        return task

    for text, split in held:
        counted(text, split)
    for at, source in enumerate(sources):
        refs = [ref for ref in source.episodes if not (ref.exact and ref.length < job.choose.min_frames)]
        loaded = peek(source, [ref for ref in refs if ref.task is None], job)
        recordings = _split_recordings(source)
        first_task: dict[bytes, _Task] = {}
        for ref in refs:
            task = counted(loaded[ref.id].task if ref.id in loaded else listed_task(source, ref), ref.split)
            if ref.split == TRAIN and not (isinstance(ref.detail, Edited) and ref.detail.keeps_split):
                lot = _lot(job.choose.val_seed, at, recordings.get(ref.number, whole_ref(ref).id))
                first_task.setdefault(lot, task).free.setdefault(lot, []).append((at, ref.id))
    return tasks


def _split_recordings(source: Source) -> dict[int, str]:
    """Return a name that the parts of one recording share, by their numbers, if --edits split it for this dataset."""
    is_in_written_order = source.format in ("lerobot", *layout_file.FORMATS)
    if not is_in_written_order or (stored := read_provenance(home_of(source.root, source.record))) is None:
        return {}
    try:
        origins = pq.ParquetFile(pa.BufferReader(stored.origins)).read(["episode_index", "source", "source_id"])
    except (OSError, pa.ArrowException):  # the draw does not need the provenance
        return {}
    parts = (row for row in origins.to_pylist() if (name := row.get("source_id")) and name != whole_id(name))
    return {row["episode_index"]: f"{row['source']}/{whole_id(row['source_id'])}" for row in parts}


def _lot(seed: int, source: int, recording: str) -> bytes:
    """A recording's place in the draw. It does not depend on the others, so few change sides when some are added."""
    return hashlib.sha256(f"{seed} {source} {storable(recording)}".encode()).digest()


def _draw(tasks: dict[str, _Task], wanted: int) -> set[_Place]:
    """Take each recording from the task that is furthest below its share (the method of Sainte-Laguë)."""
    lots = {text: sorted(task.free, reverse=True) for text, task in tasks.items() if task.free}
    taken, drawn = Counter[str](), set[_Place]()

    def turn(text: str) -> tuple[bool, float, bytes, str]:
        task = tasks[text]
        val = task.val + taken[text]
        return val + 1 >= task.total, (val + 0.5) / task.total, lots[text][-1], text

    queue = sorted(map(turn, lots))
    while queue and len(drawn) < wanted:
        text = heapq.heappop(queue)[-1]
        parts = tasks[text].free[lots[text].pop()]
        if len(drawn) + len(parts) <= wanted:
            drawn.update(parts)
            taken[text] += len(parts)
        if lots[text]:
            heapq.heappush(queue, turn(text))
    return drawn


def _moved(source: Source, drawn: set[str]) -> Source:
    episodes = [replace(ref, split=VAL) if ref.id in drawn else ref for ref in source.episodes]
    record = source.record.get("edits", {})  # the provenance has a drawn episode as one that was given its split
    entries = dict(record.get("episodes", {}))
    entries.update({name: {**entries.get(name, {}), "split": VAL} for name in sorted(map(storable, drawn))})
    return replace(source, episodes=episodes, record={**source.record, "edits": {**record, "episodes": entries}})
