"""What a worker does with one unit, on any executor."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robodata.episode import Episode, Source
from robodata.errors import DataError
from robodata.plan.units import Unit
from robodata.writers import Writer

DONE = "done.json"

# Told the episode in hand, and how many of the unit's frames are done.
Observer = Callable[[str, float], None]


@dataclass(frozen=True)
class Task:
    """A unit with all that is needed to do it."""

    unit: Unit
    sources: Mapping[int, Source]  # those that it reads, without their episode lists
    writer: Writer
    folder: Path
    min_frames: int
    skip_errors: bool


def for_worker(source: Source) -> Source:
    return replace(source, episodes=(), files=(), notices=(), side_files={}, record={})


def run_task(task: Task, observe: Observer) -> None:
    """Write the unit's files and then its completion record. Whatever an earlier attempt left is removed first."""
    shutil.rmtree(task.folder, ignore_errors=True)
    task.folder.mkdir(parents=True)
    writer = task.writer.unit(task.folder)
    episodes, skipped, done = [], [], 0
    notices: dict[str, list[str]] = {}
    for at, ref in task.unit.episodes:
        source = task.sources[at]
        where = source.where(ref)

        def progress(share: float, where: str = where, done: int = done, length: int = ref.length) -> None:
            observe(where, done + share * length)

        progress(0)
        try:
            episode = source.read(ref)
            if episode.length < task.min_frames:
                episode = replace(episode, notices=(f"left out for having under {task.min_frames} frames",))
            else:
                episode = writer.add(episode, progress)
                episodes.append(_origin(at, episode))
            for notice in episode.notices:
                notices.setdefault(notice, []).append(where)
        except DataError as error:
            if not task.skip_errors:
                raise
            skipped.append([where, "; ".join(p.cause if p.where == where else str(p) for p in error.problems)])
        done += ref.length
    record = {"episodes": episodes, "skipped": skipped, "notices": notices, "data": writer.close()}
    partial = task.folder / f"{DONE}.partial"
    partial.write_text(json.dumps(record), encoding="ascii")
    partial.replace(task.folder / DONE)


def _origin(source: int, episode: Episode) -> dict[str, Any]:
    return {
        "length": episode.length,
        "split": episode.ref.split,
        "source": source,
        "source_episode": episode.ref.number,
        "source_file": episode.ref.file.encode(errors="backslashreplace").decode(),
        "source_key": episode.ref.key,
        "source_length": episode.source_length,
        "source_frames": None if episode.positions is None else episode.positions.tolist(),
    }
