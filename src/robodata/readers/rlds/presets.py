"""What the well-known datasets do not say about themselves, as a table.

Keys are relative to `steps/`. Values are never rescaled, and grippers keep each dataset's own convention.
Columns are named, and orientations marked, only as far as the TFDS catalog or published code spells them out.
"""

from __future__ import annotations

from dataclasses import dataclass

from robodata.episode import Rotation
from robodata.errors import WarningText


@dataclass(frozen=True)
class Vector:
    """Leaves side by side. A preset's vector fits only leaves that have as many values as it has `names`."""

    keys: tuple[str, ...]
    names: tuple[str, ...] | None = None
    delta: bool | None = None
    rotations: tuple[Rotation, ...] = ()
    first: tuple[int, ...] = ()  # how many values to take of each key, if not all


@dataclass(frozen=True)
class Preset:
    names: tuple[str, ...]  # as in dataset_info.json, or of the folder
    fps: int
    robot: str
    cameras: tuple[str, ...]  # under observation/, the main one first
    state: Vector | None
    action: Vector
    text: tuple[str, ...]  # the first that an episode has filled in
    bgr: tuple[str, ...] = ()
    size: tuple[int, int] | None = None  # (width, height) as published; resized copies have their colours put right
    others: tuple[Vector, ...] = ()  # what is known of leaves that keep their own names
    notice: str = ""
    outcome_in_path: bool = False  # an episode's `file_path` has a folder called success or failure


def _vector(group: str, keys: str, names: str = "", delta: bool | None = None, **more: object) -> Vector:
    paths = tuple(f"{group}/{key}" if group else key for key in keys.split())
    return Vector(paths, tuple(names.split()) or None, delta, **more)  # type: ignore[arg-type]


def _numbered(name: str, how_many: int) -> str:
    return " ".join(f"{name}_{at}" for at in range(how_many))


_IN_OBSERVATION = ("observation/natural_language_instruction",)
_IN_STEP = ("language_instruction",)
_POSE = "x y z roll pitch yaw"
_GRIPPER_POSE = f"{_POSE} gripper"
_JOINTS = _numbered("joint", 7)
_EULER = (Rotation(3, "euler_rad"),)
_AXIS_ANGLE = (Rotation(3, "axis_angle"),)
_UNSTATED_TURN = f"x y z {_numbered('rotation', 3)} gripper"  # its form is not published, or the sources disagree

_CLOSING_KEYS = "world_vector rotation_delta gripper_closedness_action"
_CLOSING_EULER = _vector("action", _CLOSING_KEYS, _GRIPPER_POSE, True)
_CLOSING = _vector("action", _CLOSING_KEYS, _UNSTATED_TURN, True)
_OPENING = "world_vector rotation_delta open_gripper"
_PLAIN_DELTA = _vector("", "action", _GRIPPER_POSE, True)
_WIDOWX = _vector("observation", "state", _GRIPPER_POSE, rotations=_EULER)

PRESETS = (
    Preset(
        ("fractal20220817_data",),
        3,
        "google_robot",
        ("image",),
        _vector(
            "observation",
            "base_pose_tool_reached gripper_closed",
            "x y z qx qy qz qw gripper",
            rotations=(Rotation(3, "quat_xyzw"),),
        ),
        _CLOSING_EULER,
        _IN_OBSERVATION,
    ),
    Preset(
        ("kuka",),
        10,
        "kuka_iiwa",
        ("image",),
        _vector(
            "observation",
            "clip_function_input/base_pose_tool_reached gripper_closed",
            f"x y z {_numbered('quaternion', 4)} gripper",
        ),
        _CLOSING,
        _IN_OBSERVATION,
        notice=WarningText("failed episodes are written too; the feature `success` tells them apart"),
    ),
    Preset(
        ("bridge",), 5, "widowx", ("image",), _WIDOWX, _vector("action", _OPENING, _GRIPPER_POSE, True), _IN_OBSERVATION
    ),
    Preset(
        ("bridge_dataset", "bridge_orig"),
        5,
        "widowx",
        ("image_0", "image_1", "image_2", "image_3"),
        _WIDOWX,
        _PLAIN_DELTA,
        _IN_STEP,
        notice=WarningText(
            "a camera that an episode did not have shows a dummy image; flags in episode_metadata say which"
        ),
    ),
    Preset(
        ("taco_play",),
        15,
        "franka",
        ("rgb_static", "rgb_gripper"),
        _vector("observation", "robot_obs", f"{_POSE} gripper_width {_JOINTS} gripper_action", rotations=_EULER),
        _vector("action", "rel_actions_world", _UNSTATED_TURN, True),
        _IN_OBSERVATION,
        others=(_vector("action", "rel_actions_gripper", _UNSTATED_TURN, True),),
    ),
    Preset(
        ("jaco_play",),
        10,
        "jaco_2",
        ("image", "image_wrist"),
        _vector("observation", "end_effector_cartesian_pos joint_pos"),
        _vector("action", "world_vector gripper_closedness_action", "x y z gripper", True),
        _IN_OBSERVATION,
    ),
    Preset(
        ("berkeley_cable_routing",),
        10,
        "franka",
        ("image", "top_image", "wrist45_image", "wrist225_image"),
        _vector("observation", "robot_state"),
        _vector(
            "action",
            "world_vector rotation_delta",
            f"velocity_x velocity_y velocity_z {_numbered('angular_velocity', 3)}",
        ),
        _IN_OBSERVATION,
    ),
    Preset(("roboturk",), 10, "sawyer", ("front_rgb",), None, _CLOSING, _IN_OBSERVATION),
    Preset(
        ("viola",),
        20,
        "franka",
        ("agentview_rgb", "eye_in_hand_rgb"),
        _vector("observation", "joint_states gripper_states", f"{_JOINTS} gripper"),
        _CLOSING,
        _IN_OBSERVATION,
    ),
    Preset(
        ("berkeley_autolab_ur5",),
        5,
        "ur5",
        ("image", "hand_image"),
        _vector(
            "observation",
            "robot_state",
            f"{_numbered('joint', 6)} x y z qx qy qz qw gripper action_blocked",
            rotations=(Rotation(9, "quat_xyzw"),),
        ),
        _CLOSING_EULER,
        _IN_OBSERVATION,
        bgr=("hand_image",),
        size=(640, 480),
    ),
    Preset(
        ("toto",),
        30,
        "franka",
        ("image",),
        _vector("observation", "state", _JOINTS),
        _vector("action", _OPENING, _UNSTATED_TURN),
        _IN_OBSERVATION,
    ),
    Preset(
        ("language_table",),
        10,
        "xarm",
        ("rgb",),
        _vector("observation", "effector_translation", "x y"),
        _vector("", "action", "x y", True),
        ("observation/instruction",),
    ),
    Preset(
        ("bc_z",),
        10,
        "google_robot",
        ("image",),
        _vector("observation/present", "xyz axis_angle sensed_close", "x y z rx ry rz gripper", rotations=_AXIS_ANGLE),
        _vector(
            "action/future",
            "xyz_residual axis_angle_residual target_close",
            "x y z rx ry rz gripper",
            True,
            first=(3, 3, 1),  # each holds the next ten actions
        ),
        _IN_OBSERVATION,
    ),
    Preset(
        ("stanford_hydra_dataset_converted_externally_to_rlds",),
        10,
        "franka",
        ("image", "wrist_image"),
        _vector(
            "observation",
            "state",
            f"x y z {_numbered('quaternion', 4)} {_numbered('euler', 3)} {_JOINTS} {_numbered('joint_velocity', 7)} "
            + _numbered("gripper", 3),
        ),
        _PLAIN_DELTA,
        _IN_STEP,
        bgr=("image", "wrist_image"),
        size=(320, 240),
    ),
    Preset(
        ("utaustin_mutex",),
        20,
        "franka",
        ("image", "wrist_image"),
        _vector("observation", "state", f"{_JOINTS} gripper {_numbered('pose_matrix', 16)}"),
        _vector("", "action", _UNSTATED_TURN, True),
        _IN_STEP,
        bgr=("image", "wrist_image"),
        size=(128, 128),
    ),
    Preset(
        ("berkeley_fanuc_manipulation",),
        10,
        "fanuc_mate",
        ("image", "wrist_image"),
        _vector("observation", "state", f"{_numbered('joint', 6)} gripper {_numbered('joint_velocity', 6)}"),
        _vector("", "action", _POSE, True),
        _IN_STEP,
        bgr=("image", "wrist_image"),
        size=(224, 224),
    ),
    Preset(
        ("droid", "droid_100", "droid_101", "r2d2_faceblur"),
        15,
        "franka",
        ("exterior_image_1_left", "exterior_image_2_left", "wrist_image_left"),
        _vector("observation", "cartesian_position gripper_position", _GRIPPER_POSE, rotations=_EULER),
        # Its own description says joint velocities, but the public builder writes the target pose.
        _vector("", "action", _GRIPPER_POSE, False, rotations=_EULER),
        ("language_instruction", "language_instruction_2", "language_instruction_3"),
        others=(
            _vector("observation", "joint_position", _JOINTS),
            _vector("action_dict", "cartesian_position", _POSE, False, rotations=_EULER),
            _vector("action_dict", "joint_position", _JOINTS, False),
        ),
        outcome_in_path=True,
    ),
    Preset(
        (
            *(f"libero_{suite}{end}" for suite in ("spatial", "object", "goal", "10") for end in ("_no_noops", "")),
            "liber_o10",
        ),
        20,
        "franka",
        ("image", "wrist_image"),
        _vector("observation", "state", "x y z rx ry rz gripper_left gripper_right", rotations=_AXIS_ANGLE),
        _vector("", "action", "x y z rx ry rz gripper", True),
        _IN_STEP,
        others=(_vector("observation", "joint_state", _JOINTS),),
        notice=WarningText(
            "its images are upright but mirrored, and stay so; idle steps were removed, so its timing is uneven"
        ),
    ),
)

# Sets without a preset whose pictures others have reported to be BGR.
SUSPECTED_BGR = ("fmb", "fmb_dataset", "nyu_rot_dataset_converted_externally_to_rlds")
