"""The keys and transforms that openpi's own data configs expect."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from robodata.episode import ACTION, CAMERA_PREFIX, STATE
from robodata.formats.trainers import ALOHA_FLIPPED, ALOHA_GRIPPERS
from robodata.writers.trainers.cameras import Inputs

ALOHA_INPUTS: Inputs = {"cam_high": "scene", "cam_left_wrist": "left wrist", "cam_right_wrist": "right wrist"}


@dataclass(frozen=True)
class Preset:
    template: str  # of its data config
    inputs: Inputs = field(default_factory=lambda: ALOHA_INPUTS)
    needed_inputs: int = 1  # the first so many
    camera_prefix: str | None = None  # a camera's key is this and its input's name; None keeps the keys
    state: tuple[str, ...] = (STATE,)  # the keys that make the state, side by side
    action: str = ACTION
    widths: Mapping[str, int] = field(default_factory=dict)
    horizon: int = 50
    delta: tuple[int, ...] = ()  # the one mask that its config can apply
    delta_by_default: bool = False


PRESETS = {
    "none": Preset("openpi_own.py.in"),
    "aloha": Preset(
        "openpi_aloha.py.in",
        camera_prefix=CAMERA_PREFIX,
        widths={STATE: 14, ACTION: 14},
        delta=(*range(6), *range(7, 13)),
        delta_by_default=True,
    ),
    "libero": Preset(
        "openpi_libero.py.in",
        {"image": "scene", "wrist_image": "wrist"},
        needed_inputs=2,
        camera_prefix="",
        state=("state",),
        action="actions",
        widths={STATE: 8, ACTION: 7},
        horizon=10,
        delta=tuple(range(6)),
    ),
    "droid": Preset(
        "openpi_droid.py.in",
        {"exterior_image_1_left": "scene", "exterior_image_2_left": "scene", "wrist_image_left": "wrist"},
        needed_inputs=3,
        camera_prefix="",
        state=("joint_position", "gripper_position"),
        action="actions",
        widths={ACTION: 8},
        horizon=16,
    ),
}

# With adapt_to_pi, openpi moves a Trossen ALOHA's values into the space that its base models were trained in.
_FINGER_METRES, _GRIPPER_RADIANS, _PI_GRIPPER_RADIANS = (0.01844, 0.058), (-0.6213, 1.491), (0.5476, 1.6296)
_LINK_METRES, _HORN_METRES = 0.036, 0.022


def adapted_to_pi(state: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ALOHA's states and actions as openpi sees them. Both grippers are stored from 0 (closed) to 1 (open)."""
    state, action = state.astype(np.float64), action.astype(np.float64)
    state[:, ALOHA_FLIPPED] *= -1
    action[:, ALOHA_FLIPPED] *= -1
    finger = _FINGER_METRES[0] + state[:, ALOHA_GRIPPERS] * np.ptp(_FINGER_METRES)
    sine = (_HORN_METRES**2 + finger**2 - _LINK_METRES**2) / (2 * _HORN_METRES * finger)
    state[:, ALOHA_GRIPPERS] = (np.arcsin(sine.clip(-1, 1)) - _PI_GRIPPER_RADIANS[0]) / np.ptp(_PI_GRIPPER_RADIANS)
    action[:, ALOHA_GRIPPERS] = (
        _GRIPPER_RADIANS[0] + action[:, ALOHA_GRIPPERS] * np.ptp(_GRIPPER_RADIANS) - _PI_GRIPPER_RADIANS[0]
    )
    return state, action
