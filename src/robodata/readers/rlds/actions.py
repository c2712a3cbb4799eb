"""Checks an episode's actions: for a last row that is a placeholder, and against what they are declared to be."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from robodata.episode import ACTION, STATE, Episode
from robodata.errors import WarningText
from robodata.readers.layout.arrays import Array
from robodata.readers.layout.values import contradicts_delta
from robodata.readers.rlds.columns import Column
from robodata.video.frames import pick

_LEAST_STEPS = 5  # fewer do not show how actions usually change
_JUMP = 5  # times the largest other change of a column


def without_placeholder(episode: Episode, action: Column) -> Episode:
    """RLDS gives the last step an observation but no valid action, and writers fill that in as they like."""
    if ACTION not in episode.columns or episode.length < 2 or not action.feature.numeric:
        return episode
    rows = episode.columns[ACTION].reshape(episode.length, -1)
    if _ends_in_nan(rows, action):
        return _without_last_step(episode, "the last step has NaN for its action, and is left out")
    ends_in_zeros = len(rows) >= _LEAST_STEPS and not rows[-1].any() and rows[:-1].any(axis=1).all()
    if not ends_in_zeros or action.feature.delta:  # a change of zero does no harm
        return episode
    if _jumps_at_end(rows):
        return _without_last_step(episode, "the last step's action is all zeros, far from the others, and is left out")
    notice = WarningText("the last step's action is all zeros, which may be a placeholder; the step is kept")
    return replace(episode, notices=(*episode.notices, notice))


def _ends_in_nan(rows: np.ndarray, action: Column) -> bool:
    """Whether one of the action's leaves is all NaN in the last row, and none is NaN before it."""
    if rows.dtype.kind != "f" or np.isnan(rows[:-1]).any():
        return False
    ends = np.cumsum([width or leaf.size for leaf, width in action.parts])
    return any(part.all() for part in np.split(np.isnan(rows[-1]), ends[:-1]))


def _jumps_at_end(rows: np.ndarray) -> bool:
    """Whether most of the columns that move change far more in the last row than ever before."""
    changes = np.abs(np.diff(rows.astype(np.float64), axis=0))
    largest = changes[:-1].max(axis=0)
    moving = largest > 0
    return bool(2 * (changes[-1] > _JUMP * largest)[moving].sum() > moving.sum())


def _without_last_step(episode: Episode, notice: str) -> Episode:
    length = episode.length - 1
    return replace(
        episode,
        length=length,
        columns={name: column[:length] for name, column in episode.columns.items()},
        cameras={name: pick(frames, np.arange(length)) for name, frames in episode.cameras.items()},
        tasks=episode.tasks[:length],
        notices=(*episode.notices, notice),
    )


def contradicts(episode: Episode, delta: bool) -> bool:
    """Whether declared deltas are plainly the next states, or declared targets plainly the states' changes."""
    columns = episode.columns
    if ACTION not in columns or STATE not in columns:
        return False
    arrays = {name: Array(columns[name].shape, columns[name].dtype) for name in (ACTION, STATE)}
    return contradicts_delta(
        delta, [ACTION], [STATE], arrays, lambda name, start, stop: columns[name][start:stop], episode.length
    )
