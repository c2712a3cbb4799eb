"""What the projects that write replay buffers keep under which keys."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from fractions import Fraction

from robodata.episode import ACTION, STATE, Rotation
from robodata.errors import WarningText
from robodata.readers.layout.arrays import Arrays
from robodata.readers.layout.records import Known, Meaning
from robodata.readers.layout.roles import guess_roles, is_action_name, is_state_name

_POSE = Meaning(("x", "y", "z", "rx", "ry", "rz"), (Rotation(3, "axis_angle"),), delta=False)
_UMI_ARM = {"eef_pos": ("x", "y", "z"), "eef_rot_axis_angle": ("rx", "ry", "rz"), "gripper_width": ("gripper",)}
_UMI_ACTION = WarningText("has no action, so each row's poses and gripper widths serve as one, as in UMI's own loader")


@dataclass(frozen=True)
class Project:
    known: Known
    name: str = ""
    fps: Fraction | None = None  # no buffer stores its rate
    has_videos: bool = False  # whether its recorder keeps the cameras beside the buffer


_PUSH_T = Project(
    Known(
        {STATE: ("state",), ACTION: ("action",)},
        meanings={
            "state": Meaning(("agent_x", "agent_y", "block_x", "block_y", "block_angle")),
            "action": Meaning(("x", "y"), delta=False),
        },
    ),
    "Push-T",
    Fraction(10),
)
_REAL_ROBOT = Project(
    Known({STATE: ("robot_eef_pose",), ACTION: ("action",)}, meanings={"robot_eef_pose": _POSE, "action": _POSE}),
    has_videos=True,
)


def project_of(arrays: Arrays) -> Project:
    if "robot0_eef_rot_axis_angle" in arrays:
        return _umi(arrays)
    if {"robot_eef_pose", "action"} <= arrays.keys():
        return _REAL_ROBOT
    if {"state", "action", "keypoint", "n_contacts"} <= arrays.keys():
        return _PUSH_T
    return Project(Known(_scalar_roles(arrays) | guess_roles(arrays), final_observation=True))  # as in DP3


def _scalar_roles(arrays: Arrays) -> dict[str, tuple[str, ...]]:
    """A scalar that is named as the state or the action is an error, unless an array with rows has that role."""
    scalars = [key for key, array in arrays.items() if not array.shape and not key.startswith("meta/")]
    rules = {STATE: is_state_name, ACTION: is_action_name}
    return {role: (key,) for role, is_named in rules.items() for key in scalars if is_named(key)}


def _umi(arrays: Arrays) -> Project:
    robots = sorted(match[1] for key in arrays if (match := re.fullmatch(r"(robot\d)_eef_pos", key)))
    meanings = {
        f"{robot}_{part}": Meaning(
            tuple(f"{robot}_{name}" for name in names), (Rotation(0, "axis_angle"),) * ("rot" in part), delta=False
        )
        for robot in robots
        for part, names in _UMI_ARM.items()
    }
    state = tuple(meanings)
    known = Known({STATE: state, ACTION: state}, meanings=meanings, notes={ACTION: _UMI_ACTION})
    if "action" in arrays:
        known = replace(known, columns={STATE: state, ACTION: ("action",)}, notes={})
    return Project(known, "UMI", Fraction(5994, 100))
