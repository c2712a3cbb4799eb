"""Checks an episode's actions: for a last row that is a placeholder, and against what they are declared to be."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from robodata.episode import ACTION, STATE, Episode
from robodata.readers.rlds.columns import Column
from robodata.video.frames import pick

_LEAST_STEPS = 5  # fewer do not show how actions usually change
_JUMP = 5  # times the largest other change of a column
_NEAR = 0.25  # of the distance that the other reading of the actions would mean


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
    notice = "the last step's action is all zeros, which may be a placeholder; the step is kept"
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
    held = [episode.columns.get(name) for name in (ACTION, STATE)]
    tables = [rows.reshape(episode.length, -1) for rows in held if rows is not None and rows.dtype.kind == "f"]
    if len(tables) < 2 or episode.length < _LEAST_STEPS:
        return False
    width = min(3, *(table.shape[1] for table in tables))  # a position, or the first joints
    actions, states = (table[:, :width].astype(np.float64) for table in tables)
    if not (np.isfinite(actions).all() and np.isfinite(states).all() and np.ptp(states, axis=0).any()):
        return False
    from_state = np.abs(actions[:-1] - states[1:]).mean()
    from_change = np.abs(actions[:-1] - np.diff(states, axis=0)).mean()
    return bool(from_state < _NEAR * from_change if delta else from_change < _NEAR * from_state)
