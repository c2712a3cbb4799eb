"""Selectors that drop the frames in which nothing is commanded."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


def activity(actions: np.ndarray, delta: bool, grippers: Sequence[int] = ()) -> np.ndarray:
    """The largest change that each frame commands in any column. A gripper is a target even among deltas."""
    changes = np.diff(actions, axis=0, prepend=actions[:1])
    if delta:
        changes = np.where(np.isin(np.arange(actions.shape[1]), grippers), changes, actions)
    return np.abs(changes).max(axis=1)


def busy_frames(actions: np.ndarray, eps: float, delta: bool, grippers: Sequence[int] = ()) -> np.ndarray:
    """The frames that are not idle, or the first alone if all are.

    A target is compared with that of the last frame kept, so a slow drift is thinned rather than lost.
    """
    targets = actions[:, list(grippers)] if delta else actions
    moves = np.abs(np.delete(actions, list(grippers), axis=1)).max(axis=1, initial=0) > eps if delta else None
    kept, held = [] if delta else [0], targets[0].tolist()
    for frame, row in enumerate(targets.tolist()):
        if (moves is not None and moves[frame]) or any(abs(new - old) > eps for new, old in zip(row, held)):
            kept.append(frame)
            held = row
    return np.array(kept or [0])


def trimmed(actions: np.ndarray, eps: float, delta: bool, grippers: Sequence[int] = ()) -> np.ndarray:
    """The unbroken run of frames that is left without the idle start and end."""
    busy = busy_frames(actions, eps, delta, grippers)
    # Targets start from the last frame at rest, which is where the first move begins.
    start = busy[0] if delta or len(busy) == 1 else busy[1] - 1
    return np.arange(start, busy[-1] + 1)
