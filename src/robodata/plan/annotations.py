"""Keeps GR00T's instruction columns in step with the task texts of `--task`, `--tasks` and `--edits`."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from robodata.episode import Episode, EpisodeRef, Source
from robodata.errors import Report, some
from robodata.options import Describe
from robodata.plan.per_source import describe_of

_INSTRUCTION = re.compile(r"(^|[._])(task|task_description|instruction)$")
_VALIDITY = ".validity"  # holds "valid", whatever the task


def with_new_instructions(source: Source, describe: Describe, report: Report) -> Source:
    """The source with each task that the user gives also written to the annotation columns that state the task."""
    describe = describe_of(source, describe)
    edited = source.record.get("edits", {}).get("episodes", {}).values()
    if describe.task is None and describe.tasks is None and not any("task" in entry for entry in edited):
        return source
    features = source.schema.features
    stored = {key: source.source_keys.get(key, key) for key in features if features[key].dtype == "task"}
    following = [key for key, name in stored.items() if _INSTRUCTION.search(name)]
    if others := [key for key, name in stored.items() if key not in following and not name.endswith(_VALIDITY)]:
        report.warn(f"--task and --tasks leave the texts of these annotations as they are: {some(others)}")
    if not following:
        return source
    report.notice(f"the new task texts are also written to {some(following)}, where GR00T reads them")
    return source.then(_FollowTask(tuple(following), source.load), record={**source.record, "follows_task": following})


@dataclass(frozen=True)
class _FollowTask:
    keys: tuple[str, ...]
    load: Callable[[EpisodeRef], Episode]  # gives the source's own task texts

    def __call__(self, episode: Episode) -> Episode:
        if episode.ref.task_from == "user":
            changed = np.ones(episode.length, bool)
        else:
            own = self.load(episode.ref).tasks
            if len(own) and episode.positions is not None:  # it has been cut
                own = own[episode.positions.astype(np.int64)]
            changed = episode.tasks != (own if len(own) else episode.ref.task or "")
        columns = dict(episode.columns)
        for key in self.keys:
            texts = columns[key].reshape(episode.length, -1)
            columns[key] = np.where(changed[:, None], episode.tasks[:, None], texts).reshape(columns[key].shape)
        return replace(episode, columns=columns)
