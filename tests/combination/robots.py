"""The robots of the sources, and the motion that they record."""

from dataclasses import dataclass

import numpy as np

from combination.model.data import ACTION, DONE, STATE

_POSE = ("x", "y", "z", "roll", "pitch", "yaw", "gripper")
_ARM = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate", "gripper")
_TWO_ARMS = tuple(f"{side}_{joint}" for side in ("left", "right") for joint in _ARM)
_HAND = ("eef_x", "eef_y", "eef_z", "eef_qx", "eef_qy", "eef_qz", "eef_qw", "gripper_qpos_0", "gripper_qpos_1")
_JOINTS = ("pan", "lift", "elbow", "gripper")


@dataclass(frozen=True)
class Robot:
    name: str | None
    state: tuple[str, ...]
    action: tuple[str, ...]
    cameras: tuple[str, str]
    deltas: bool = False


XARM = Robot("xarm", _POSE, _POSE, ("human", "robot"))
ALOHA = Robot("aloha", _TWO_ARMS, _TWO_ARMS, ("cam_high", "cam_low"))
PANDA = Robot(
    "panda",
    state=tuple(f"robot0_{name}" for name in _HAND),
    action=("x", "y", "z", "rx", "ry", "rz", "gripper"),
    cameras=("agentview", "wrist"),
    deltas=True,
)
SO100 = Robot("so100", _JOINTS, _JOINTS, ("top", "wrist"))


def _numbered(stem, count):
    return tuple(f"{stem}_{number}" for number in range(count))


def _moved_by_targets(name, joints, cameras):
    return Robot(name, joints, joints, cameras)


_AGIBOT = (*_numbered("left_arm", 7), *_numbered("right_arm", 7), "left_gripper", "right_gripper")
_AGIBOT += ("head_yaw", "head_pitch", "waist_pitch", "waist_lift")
_TWIN = (*_numbered("left_arm", 6), "left_gripper", *_numbered("right_arm", 6), "right_gripper")
# Those of public datasets. The files of two of them do not name the robot.
UNITREE = _moved_by_targets(None, (*_numbered("left_arm", 3), "left_gripper"), ("color_1", "color_2"))
DROID = _moved_by_targets("franka", (*_numbered("joint", 7), "gripper"), ("wrist_left", "exterior_1_left"))
AGIBOT = Robot("a2d", _AGIBOT, (*_AGIBOT, "base_linear_velocity", "base_angular_velocity"), ("hand_left", "head"))
ROBOMIND = _moved_by_targets("ur_1rgb", (*_numbered("joint", 6), "gripper"), ("camera_left", "camera_top"))
ROBOTWIN = _moved_by_targets(None, _TWIN, ("cam_head", "cam_left_wrist"))
OF_DATASETS = (UNITREE, DROID, AGIBOT, ROBOMIND, ROBOTWIN)
ROBOTS = (*(XARM, ALOHA, PANDA, SO100) * 3, *OF_DATASETS)

# Features that a source may have besides its state and action, one for each way of resampling a column.
EXTRAS = {
    "observation.force": lambda random, length: random.uniform(10, 50, (length, 3)).astype(np.float32),
    "observation.phase": lambda random, length: random.integers(0, 100, (length, 1)),
    DONE: lambda random, length: np.arange(length)[:, None] == length - 1,
}


def draw_motion(robot, random, length):
    """Return the state and action of an episode, which may rest at its start, on the way and at its end."""
    moves = random.random(length) < 0.85
    moves[: random.integers(3)] = moves[length - random.integers(3) :] = False
    is_open = np.cumsum(moves & (random.random(length) < 0.2)) % 2
    return (_delta_motion if robot.deltas else _target_motion)(robot, random, moves[:, None], is_open[:, None])


def _steps(random, moves, width, low, high):
    shape = (len(moves), width)
    return moves * random.uniform(low, high, shape) * random.choice([-1, 1], shape)


def _noise(random, shape):
    """Less than --idle-eps, so that a robot at rest stays idle."""
    return random.uniform(-0.002, 0.002, shape)


def _target_motion(robot, random, moves, is_open):
    """Joints in degrees, far from any angle that wraps. The action leads the state by a frame."""
    width = len(robot.state)
    joints = random.uniform(50, 90, width) + np.cumsum(_steps(random, moves, width, 0.5, 2), axis=0)
    joints += _noise(random, joints.shape)
    state = np.where(["gripper" in name for name in robot.state], is_open, joints)
    action = np.concatenate([state[1:], state[-1:]])
    return {STATE: state, ACTION: np.pad(action, [(0, 0), (0, len(robot.action) - width)])}  # a base stands still


def _delta_motion(robot, random, moves, is_open):
    """A position, a quaternion and two fingers, driven by deltas and a gripper command of -1 or 1, held or pulsed."""
    deltas = _steps(random, moves, 6, 0.1, 0.2)
    travelled = np.cumsum(deltas, axis=0) - deltas + _noise(random, deltas.shape)
    quaternions = np.column_stack([3 + travelled[:, 3:], np.full(len(moves), 3)])
    quaternions /= np.linalg.norm(quaternions, axis=1, keepdims=True)
    state = np.column_stack([10 + travelled[:, :3], quaternions, is_open, is_open])
    command = -np.diff(is_open, axis=0, prepend=0) if random.random() < 0.5 else 1 - 2 * is_open
    return {STATE: state, ACTION: np.column_stack([deltas, command])}
