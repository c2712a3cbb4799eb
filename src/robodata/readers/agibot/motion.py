"""AgiBot World's states and actions."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from robodata.episode import ACTION, STATE
from robodata.errors import DataError
from robodata.readers.layout import naming
from robodata.readers.layout.arrays import require_rows
from robodata.readers.layout.recording import Recording
from robodata.readers.layout.records import Known, Meaning

_JOINTS, _EFFECTOR, _BASE = "joint/position", "effector/position", "robot/velocity"
# The parts of the state, in the order of AgiBot's own converter. Its action adds the base's velocity.
_PARTS = {
    _JOINTS: tuple(f"{side}_arm_{number}" for side in ("left", "right") for number in range(7)),
    _EFFECTOR: ("left_gripper", "right_gripper"),
    "head/position": ("head_yaw", "head_pitch"),
    "waist/position": ("waist_pitch", "waist_lift"),
}
_HANDS = tuple(f"{side}_hand_{number}" for side in ("left", "right") for number in range(6))
_BASE_NAMES = ("base_linear_velocity", "base_angular_velocity")
_UNITS = "the grippers' state is their opening in millimetres, and their action runs from 0 (open) to 1 (closed)"
_FILLED = (
    "where a part was not commanded, its action is its state; "
    "but a gripper or hand keeps its last command, and the base stands still"
)


def add_motion(recording: Recording, arrays: dict[str, np.ndarray]) -> None:
    """`arrays` are those that are not empty."""
    if f"state/{_JOINTS}" not in arrays:
        raise DataError.at("", f"has no rows in state/{_JOINTS}")
    require_rows(f"state/{_JOINTS}", arrays[f"state/{_JOINTS}"].shape)
    rows = len(arrays[f"state/{_JOINTS}"])
    columns = {key: values for key, values in arrays.items() if not key.endswith("/index")}
    actions = (key.removeprefix("action/") for key in columns if key.startswith("action/"))
    for part in dict.fromkeys([*_PARTS, _BASE, *actions]):
        if (filled := _for_each_row(part, arrays, rows)) is not None:
            columns[f"action/{part}"] = filled
            recording.notices.append(_FILLED)
    recording.columns, recording.known = columns, _known(columns)


def _for_each_row(part: str, arrays: dict[str, np.ndarray], rows: int) -> np.ndarray | None:
    """Fill an action that has rows only where it was commanded. None if it needs no filling, or cannot be filled."""
    commands, state = arrays.get(f"action/{part}"), arrays.get(f"state/{part}")
    rest = np.zeros((rows, len(_BASE_NAMES))) if part == _BASE else state
    if commands is None:
        return None if part == _EFFECTOR else rest
    if not commands.shape or len(commands) >= rows:
        return None
    group = part.partition("/")[0]
    index = arrays.get(f"action/{group}/index", arrays.get("action/joint/index") if group == "end" else None)
    if not _are_rows(index, len(commands), rows):
        return None  # the layout engine reports its number of rows
    assert index is not None
    if part == _EFFECTOR:  # its state is in another unit
        return commands[np.maximum(np.searchsorted(index, np.arange(rows), "right") - 1, 0)]
    if rest is None or rest.shape != (rows, *commands.shape[1:]):
        return None
    filled = rest.astype(np.result_type(rest, commands))
    filled[index] = commands
    return filled


def _are_rows(index: np.ndarray | None, commands: int, rows: int) -> bool:
    if index is None or index.dtype.kind not in "iu" or index.shape != (commands,):
        return False
    return bool(index[0] >= 0 and index[-1] < rows and (index[1:] > index[:-1]).all())


def _known(columns: dict[str, np.ndarray]) -> Known:
    has_hands = getattr(columns.get(f"state/{_EFFECTOR}"), "shape", ())[1:] == (len(_HANDS),)
    state = {**_PARTS, _EFFECTOR: _HANDS} if has_hands else _PARTS
    names = {f"state/{part}": own for part, own in state.items()}
    names |= {f"action/{part}": own for part, own in {**state, _BASE: _BASE_NAMES}.items()}
    roles = {STATE: "state/", ACTION: "action/"}
    features = {role: tuple(key for key in names if key.startswith(group)) for role, group in roles.items()}
    rest = (key for key in columns if key not in names and key.startswith(tuple(roles.values())))
    others = {naming.column_name(key.removeprefix("state/")): (key,) for key in rest}
    meanings = {key: Meaning(own, delta=False) for key, own in names.items()}
    known = Known(features | others, meanings=meanings, incidental=tuple(others))
    return known if has_hands else replace(known, notes={ACTION: _UNITS})
