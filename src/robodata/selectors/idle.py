"""Selectors that drop the frames in which nothing is commanded.

`changes` are the columns of the action that hold deltas or velocities. The others, grippers among them, hold targets.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


def activity(actions: np.ndarray, changes: Sequence[int] = ()) -> np.ndarray:
    """The largest change that each frame commands in any column."""
    commanded = np.diff(actions, axis=0, prepend=actions[:1])
    commanded[:, list(changes)] = actions[:, list(changes)]
    return np.abs(commanded).max(axis=1)


def busy_frames(actions: np.ndarray, eps: float, changes: Sequence[int] = ()) -> np.ndarray:
    """The frames that are not idle, or the first alone if all are.

    A target is compared with that of the last frame kept, so a slow drift is thinned rather than lost.
    """
    targets = np.delete(actions, list(changes), axis=1).tolist()
    moves = (np.abs(actions[:, list(changes)]) > eps).any(axis=1).tolist()
    kept, held = [] if changes else [0], targets[0]
    for frame, row in enumerate(targets):
        if moves[frame] or any(abs(new - old) > eps for new, old in zip(row, held)):
            kept.append(frame)
            held = row
    return np.array(kept or [0])


def trimmed(actions: np.ndarray, eps: float, changes: Sequence[int] = ()) -> np.ndarray:
    """The unbroken run of frames that is left without the idle start and end."""
    busy = busy_frames(actions, eps, changes)
    # Targets alone start from the last frame at rest, which is where the first move begins.
    start = busy[0] if changes or len(busy) == 1 else busy[1] - 1
    return np.arange(start, busy[-1] + 1)
