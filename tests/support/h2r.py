"""H2R recordings whose pictures and values say where they came from."""

from pathlib import Path

import h5py
import numpy as np

from support.stamps import stamps

HUMAN, ROBOT = CAMERAS = ("observation.images.human", "observation.images.robot")


def arrays(episode, length):
    """The numeric datasets of an episode. The first two columns of the pose are its episode and frame."""
    random = np.random.default_rng(episode)
    pose = random.normal(episode, 1 + episode, (length, 6)).astype(np.float32)
    pose[:, 0], pose[:, 1] = episode, np.arange(length)
    return {
        "end_position": pose,
        "gripper_state": (np.arange(length) % 7 < 4).astype(np.float32),
        "action": random.normal(3 * episode, 2, (length, 7)).astype(np.float32),
        "qpos": random.normal(size=(length, 7)).astype(np.float32),
        "transformed_hand_frames": random.normal(size=(length, 4, 3)).astype(np.float32),
        "step": np.arange(length) + 5,
        "timestamp": 1_700_000_000 + np.arange(length) // 30,
    }


def state(episode, length):
    values = arrays(episode, length)
    return np.column_stack([values["end_position"], values["gripper_state"]])


def write_episode(path, episode, length, size=(64, 48), changes=None):
    """`changes` replaces or adds datasets; None removes one."""
    data = arrays(episode, length)
    for camera, key in enumerate(("cam_data/human_camera", "cam_data/robot_camera")):
        if key not in (changes or {}):
            data[key] = stamps(episode, length, camera, size)[..., ::-1]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for key, values in {**data, **(changes or {})}.items():
            if values is not None:
                file[key] = values


def write_h2r(folder, lengths, size=(64, 48), first=0):
    """One flat folder of episodes, stamped from `first` on."""
    for number, length in enumerate(lengths):
        write_episode(Path(folder, f"episode_{number}.hdf5"), first + number, length, size)
    return Path(folder)
