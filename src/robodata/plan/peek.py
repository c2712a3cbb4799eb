"""Loads episodes while planning, for the few facts that some formats do not list. No image is decoded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from robodata.episode import SUCCESS, EpisodeRef, Source
from robodata.errors import DataError
from robodata.machine import usable_cores, usable_memory
from robodata.options import Job
from robodata.parallel import parallel_map

_HELPER_BYTES = 300 << 20
_SUCCESS_COLUMNS = ("next.success", "success", "is_success", "observation.success")


@dataclass(frozen=True)
class Peek:
    length: int
    task: str  # of the first frame
    success: bool | None  # the episode's mark, or else whether any frame is marked
    has_late_fields: bool  # loading gave it fields that the listing lacks


def helper_processes(job: Job) -> int:
    """How many processes may read episodes while the job is planned."""
    return min(job.run.workers or usable_cores(), usable_cores(), 1 + usable_memory() // _HELPER_BYTES)


def success_column(source: Source) -> str | None:
    """Return the feature that marks the frames in which the task has been achieved."""
    features = source.schema.features
    return next(
        (k for k in _SUCCESS_COLUMNS if k in features and features[k].numeric and features[k].shape == (1,)), None
    )


def peek(source: Source, refs: Sequence[EpisodeRef], job: Job) -> dict[str, Peek]:
    """Return the facts by id. An episode that fails to load is missing: its error is reported when it is written."""
    # Without features, an error in one of them does not stop the read.
    bare = replace(source.without_listing(), schema=replace(source.schema, features={}, cameras={}))
    found = parallel_map(partial(_peek, bare, success_column(source)), refs, helper_processes(job))
    return {ref.id: facts for facts, ref in zip(found, refs) if not isinstance(facts, DataError)}


def _peek(source: Source, column: str | None, ref: EpisodeRef) -> Peek:
    episode = source.read(ref)
    success = episode.ref.fields.get(SUCCESS)
    if success is None and column is not None and column in episode.columns:
        success = bool((episode.columns[column] > 0).any())
    task = str(episode.tasks[0]) if episode.length else ""
    return Peek(episode.length, task, success, episode.ref.fields.keys() != ref.fields.keys())
