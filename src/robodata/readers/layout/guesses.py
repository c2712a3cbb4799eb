"""What readers assume of arrays that a lab named as it liked, so that one name means the same in every format."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np

from robodata.errors import WarningText

# Last parts of keys, the likeliest first.
WHOLE_STATES = ("state", "robot_state", "proprio", "proprioception", "robot_obs", "agent_pos")
ARM_STATES = (  # these lack the gripper, if there is one beside them
    *("qpos", "joint_positions", "joint_position", "joint_pos", "joint_states", "joint_state", "joints"),
    *("cartesian_position", "base_pose_tool_reached", "end_effector_pose", "ee_pose", "eef_pose", "tcp_pose"),
    "ee_position",
)
GRIPPERS = (
    *("gripper", "gripper_position", "gripper_pos", "gripper_qpos"),
    *("gripper_state", "gripper_states", "gripper_closed", "gripper_width"),
)
TASKS = (
    *("language_instruction", "natural_language_instruction", "instruction", "task_description", "task"),
    *("prompt", "lang", "language", "language_raw"),
)

_LABEL_WORDS = re.compile(r"segment|(\b|_)(seg|masks?|labels?)(\b|_)")
_VIEW = re.compile(r"(.*[/.])?((left|right)_)?(wrist|front|top|side|overhead|head|agentview)(_(left|right|view))?")


def names_a_view(key: str) -> bool:
    """Whether a key says only where a camera is, such as `wrist`."""
    return bool(_VIEW.fullmatch(key.lower()))


def holds_labels(key: str) -> bool:
    """Whether pictures of this name are numbers of objects, which a video codec would blur."""
    return bool(_LABEL_WORDS.search(key.lower()))


def channels_first(shape: Sequence[int]) -> bool:
    """Whether an array of pictures is (T, C, H, W)."""
    return len(shape) == 4 and shape[1] in (1, 3, 4) and shape[3] not in (1, 3, 4)


def depth_unit(key: str, dtype: np.dtype) -> tuple[Literal["m", "mm"], str]:
    """The usual unit of depth of this type, and the notice that says so."""
    unit: Literal["m", "mm"] = "m" if dtype.kind == "f" else "mm"
    return unit, WarningText(f"{key} is read as depth in {unit}; `depth_unit` in a --map file changes that")


def named_bgr(key: str) -> str | None:
    """The notice, if a key says that its pictures are BGR."""
    notice = WarningText(
        f"{key} is read as BGR by its name, so red and blue are swapped back unless --color says otherwise"
    )
    return notice if "bgr" in key.lower() else None


def replaced_bytes(columns: Mapping[str, np.ndarray], tasks: Iterable[str]) -> list[str]:
    """A notice for each of an episode's texts that was not UTF-8."""
    texts = {name: set(held.flat) for name, held in columns.items() if held.dtype == object}
    return [
        WarningText(f"bytes that are not UTF-8 are replaced in {name}")
        for name, held in {**texts, "the task": set(tasks)}.items()
        if any("\ufffd" in text for text in held)
    ]
