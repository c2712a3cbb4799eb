"""Builds the error for an episode that a worker could not write, with only those remedies that would work."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from robodata.errors import DataError, Problem, command_folder, count

if TYPE_CHECKING:
    from robodata.episode import Episode, EpisodeRef, FrameSource, Source

_FRAMES_TRIED = 100  # of each camera of another episode


def of_episode(error: DataError, source: Source, ref: EpisodeRef) -> list[Problem]:
    """Return the error's problems under the episode's name. Another file, such as a video, becomes their `part`."""
    where = source.where(ref)
    implied = (where, source.where(replace(ref, key="")))
    quoted_folder = re.compile(rf"(?<![^\s'\"(]){re.escape(command_folder() + os.sep)}")  # in a library's message
    problems = []
    for problem in error.problems or [Problem("", error.headline)]:
        parts = [problem.part] if problem.where in implied else [problem.where, problem.part]
        part, cause = ": ".join(filter(None, parts)), quoted_folder.sub("", problem.cause)
        problems.append(replace(problem, where=where, part=part, cause=cause))
    return problems


def with_drop_remedy(problems: Sequence[Problem], source: Source, episode: Episode | None) -> list[Problem]:
    """Offer --drop where one feature is at fault. `episode` is the one that was being written, if it loaded."""
    camera = None
    if episode is not None and not all(problem.remedy or problem.feature for problem in problems):
        key = next((key for key, frames in episode.cameras.items() if not _can_be_read(frames, len(frames))), None)
        camera = key and source.source_keys.get(key, key)  # --drop takes the name from before --rename
    offered = []
    for problem in problems:
        if not problem.remedy and (feature := problem.feature or camera):
            problem = replace(problem, feature=feature, remedy=f"pass --drop {shlex.quote(feature)}")
        offered.append(problem)
    return offered


def with_skip_if_useful(problems: Sequence[Problem], others: Iterable[tuple[Source, EpisodeRef]]) -> list[Problem]:
    """Offer --on-error skip if one of some other episodes can be read. If none can, say that instead."""
    from robodata.plan.faults import with_skip_remedy

    failed = 0
    for source, ref in others:
        if _episode_can_be_read(source, ref):
            return [with_skip_remedy(problem) for problem in problems]
        failed += 1
    note = Problem("", f"{count(failed, 'other episode')} could not be read either, and no more were tried")
    return [*problems, note] if failed else list(problems)


def _episode_can_be_read(source: Source, ref: EpisodeRef) -> bool:
    try:
        episode = source.read(ref)
    except DataError:
        return False
    return all(_can_be_read(frames, min(len(frames), _FRAMES_TRIED)) for frames in episode.cameras.values())


def _can_be_read(frames: FrameSource, length: int) -> bool:
    import numpy as np

    try:
        for _ in frames.read(np.arange(length)):
            pass
    except DataError:
        return False
    return True
