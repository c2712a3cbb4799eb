"""Keeps short commands and flags when their frames are dropped, and tells which could not be kept.

A *pulse* is a run of frames in which a column leaves its resting value: a relative gripper command, a terminate flag,
a sparse reward. An output frame's *step* is the stretch of source frames from its position up to the next one's.
"""

from __future__ import annotations

import re
from collections.abc import Collection

import numpy as np

from robodata.episode import Feature
from robodata.transforms.roles import column_names, is_action

_FLAG = re.compile(
    r"(^|[\W_])(dones?|terminals?|terminated?|truncated|timeouts?|success(ful)?|succeeded|rewards?)($|[\W_])",
    re.IGNORECASE,
)
_SHORT_RUN = 3  # frames: a gripper of one sign that is set for longer holds a target
_NOISE = 0.05  # of a gripper's largest command
_FEW_VALUES = 3  # a column with no more values is a switch


def flag_columns(key: str, feature: Feature) -> tuple[int, ...]:
    """The columns that are named as a reward, a success or the end of an episode."""
    if not feature.numeric or not (_FLAG.search(key) or is_action(key)):
        return ()
    return tuple(at for at, name in enumerate(column_names(key, feature)) if _FLAG.search(key) or _FLAG.search(name))


def command_columns(key: str, feature: Feature, grippers: Collection[int]) -> tuple[int, ...]:
    """The columns whose pulses may move to another frame."""
    commanded = grippers if feature.numeric and is_action(key) else ()
    return tuple(sorted({*commanded, *flag_columns(key, feature)}))


def carry_commands(
    key: str,
    feature: Feature,
    values: np.ndarray,
    result: np.ndarray,
    positions: np.ndarray,
    taken: np.ndarray,
    grippers: Collection[int],
) -> list[int]:
    """Put into `result` the pulses that only dropped frames have. Returns the columns that still lose a command.

    `values` and `result` are (frames, columns). `taken` is the source frame that each row of `result` shows.
    """
    flags = flag_columns(key, feature)
    if _FLAG.search(key) and (states := _one_hot_states(values)) is not None:
        return [] if _carry(states, values, result, positions, taken) else [0]
    lost = []
    for at in command_columns(key, feature, grippers):
        column, output = values[:, at], result[:, at]
        if at in flags:
            kept = _carry(_flag_pulses(column), column, output, positions, taken)
        elif (pulses := _gripper_pulses(column)) is not None:
            output[:] = column[taken]  # a blend would weaken the command
            kept = _carry(pulses, column, output, positions, taken, may_be_late=True)
        else:
            kept = not drops_switch(column, taken)
        if not kept:
            lost.append(at)
    return lost


def drops_switch(column: np.ndarray, taken: np.ndarray) -> bool:
    """Whether a column of few values holds one of them only in frames that are dropped, once it has changed."""
    distinct = len(np.unique(column))
    if distinct > _FEW_VALUES or len(column) < 2 * distinct:
        return False
    starts, stops = _runs(column)
    dropped = np.searchsorted(taken, starts) == np.searchsorted(taken, stops)
    return bool((dropped & (stops - starts <= np.where(starts == 0, 1, len(column)))).any())


def _runs(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first frame of each run of equal values, and the frame after its last."""
    starts = np.flatnonzero(np.append(True, column[1:] != column[:-1]))
    return starts, np.append(starts[1:], len(column))


def _is_mostly(frames: np.ndarray) -> bool:
    return bool(2 * np.count_nonzero(frames) > len(frames))


def _flag_pulses(column: np.ndarray) -> np.ndarray:
    """The distance from rest, which is 0, or a reward's usual value where it is a cost for each step."""
    numbers = column.astype(np.float64)
    usual = np.median(numbers)
    if _is_mostly(numbers == usual) and (usual < 0 or numbers.all()):
        return numbers - usual
    # Dense values are sampled: any frame of a run stands for all of it.
    return numbers if _is_mostly(numbers == 0) else (numbers != 0).astype(np.float64)


def _gripper_pulses(column: np.ndarray) -> np.ndarray | None:
    """The commands of a gripper that rests at 0 and is told to open or close. None if it holds targets."""
    numbers = column.astype(np.float64)
    numbers[np.abs(numbers) <= _NOISE * np.abs(numbers).max()] = 0
    if not _is_mostly(numbers == 0) or not numbers.any():
        return None
    starts, stops = _runs(numbers != 0)
    longest = (stops - starts)[numbers[starts] != 0].max()
    return numbers if numbers.min() < 0 < numbers.max() or longest <= _SHORT_RUN else None


def _one_hot_states(values: np.ndarray) -> np.ndarray | None:
    """For a one-hot flag such as RT-1's terminate_episode: 1 in the frames that name another than the usual state."""
    if values.shape[1] < 2 or not np.isin(values, (0, 1)).all() or values.sum(axis=1).max() > 1:
        return None
    usual = values.sum(axis=0).argmax()
    if not _is_mostly(values[:, usual]):
        return None
    return (values.any(axis=1) & (values[:, usual] == 0)).astype(np.float64)


def _carry(
    pulses: np.ndarray,
    values: np.ndarray,
    result: np.ndarray,
    positions: np.ndarray,
    taken: np.ndarray,
    may_be_late: bool = False,
) -> bool:
    """Give each dropped pulse to the row whose step passes over it. Returns whether all of them found a row.

    `pulses` is 0 at rest. With `may_be_late`, a pulse whose row holds an earlier one goes to the next row.
    """
    shown = taken.copy()
    all_kept = True
    for start, stop in zip(*_runs(np.sign(pulses))):
        if not pulses[start]:
            continue
        strengths = np.abs(pulses[start:stop])
        own_frames = taken[np.searchsorted(taken, start) : np.searchsorted(taken, stop)]
        if (np.abs(pulses[own_frames]) >= strengths.max() / 2).any():
            continue
        reached = max(start, min(int(np.ceil(positions[0])), stop - 1))
        peak = reached + int(strengths[reached - start :].argmax())
        row = int(np.searchsorted(positions, peak, "right")) - 1
        if may_be_late and 0 <= row < len(shown) - 1 and pulses[shown[row]] and shown[row] < start:
            row += 1
        if row >= 0 and (not pulses[shown[row]] or start <= shown[row] < stop):
            result[row], shown[row] = values[peak], peak
        else:
            all_kept = False
    return all_kept
