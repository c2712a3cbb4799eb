"""Writers of the HDF5 layouts. Each stores upright RGB pictures in the way that its recorder would."""

import io
import json
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from support import h2r
from support.stamps import stamps


def write(path, datasets, attributes=None):
    """`attributes` are by group. A dataset of None is left out."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for key, values in datasets.items():
            if values is not None:
                file[key] = values
        for group, values in (attributes or {}).items():
            file.require_group(group).attrs.update(values)
    return Path(path)


def values(seed, length, width=None):
    return np.random.default_rng(seed).normal(size=(length, width) if width else length).astype(np.float32)


def picture_files(pictures, form="JPEG"):
    buffers = [io.BytesIO() for _ in pictures]
    for picture, buffer in zip(pictures, buffers):
        Image.fromarray(picture).save(buffer, form, quality=95)
    return [buffer.getvalue() for buffer in buffers]


def padded(files):
    rows = np.zeros((len(files), max(map(len, files)) + 50), np.uint8)
    for row, data in zip(rows, files):
        row[: len(data)] = np.frombuffer(data, np.uint8)
    return rows


def ragged(files):
    rows = np.empty(len(files), h5py.vlen_dtype(np.uint8))
    for row, data in enumerate(files):
        rows[row] = np.frombuffer(data, np.uint8)
    return rows


def aloha(path, pictures, jpeg=False, changes=None):
    length = len(pictures)
    datasets = {f"observations/{key}": values(seed, length, 14) for seed, key in enumerate(("qpos", "qvel", "effort"))}
    datasets["action"] = values(3, length, 14)
    # OpenCV takes what it is given for BGR.
    datasets["observations/images/cam_high"] = padded(picture_files(pictures[..., ::-1])) if jpeg else pictures
    datasets["compress_len"] = np.ones((1, length), np.float32) if jpeg else None
    return write(path, {**datasets, **(changes or {})}, {"/": {"sim": False, "compress": jpeg}})


def env_args(fps=20, **controller):
    controller = {"type": "OSC_POSE", **(controller or {"control_delta": True})}
    settings = {"control_freq": fps, "robots": ["Panda"], "controller_configs": controller}
    return json.dumps({"env_name": "Lift", "type": 1, "env_kwargs": settings})


def demo(number, pictures, changes=None):
    """The datasets of one robomimic demonstration."""
    length = len(pictures)
    widths = {"robot0_eef_pos": 3, "robot0_eef_quat": 4, "robot0_gripper_qpos": 2, "object": 10}
    observations = {key: values(number + width, length, width) for key, width in widths.items()}
    observations["agentview_image"] = pictures
    datasets = {f"{group}/{key}": array for group in ("obs", "next_obs") for key, array in observations.items()}
    datasets.update(actions=values(number, length, 7), states=values(number, length, 32), rewards=values(0, length))
    datasets["dones"] = np.arange(length) % 2
    return {f"data/demo_{number}/{key}": array for key, array in {**datasets, **(changes or {})}.items()}


def robomimic(path, episodes, changes=None, attributes=None):
    """`episodes` holds the pictures of each demonstration by its number."""
    datasets = {key: array for number, pictures in episodes.items() for key, array in demo(number, pictures).items()}
    return write(path, {**datasets, **(changes or {})}, {"data": {"env_args": env_args()}, **(attributes or {})})


def libero(path, pictures, attributes=None, state_width=47):
    length = len(pictures)
    pose = values(0, length, 6)
    datasets = {"obs/ee_states": pose, "obs/ee_pos": pose[:, :3], "obs/ee_ori": pose[:, 3:]}
    datasets.update({"obs/gripper_states": values(1, length, 2), "obs/agentview_rgb": pictures[:, ::-1]})
    datasets.update(actions=values(2, length, 7), states=values(3, length, state_width))
    problem = json.dumps({"language_instruction": '"open the drawer"'})
    usual = {"problem_info": problem, "env_args": env_args(), "macros_image_convention": "opengl"}
    datasets = {f"data/demo_0/{key}": array for key, array in datasets.items()}
    return write(path, datasets, {"data": usual if attributes is None else attributes})


def lab(path, stored, changes=None):
    """A recorder of a lab's own, one file an episode."""
    datasets = {"joint_positions": values(0, len(stored), 6), "action": values(1, len(stored), 6), "images/top": stored}
    return write(path, {**datasets, **(changes or {})}, {"/": {"fps": 15}})


def maniskill(path, pictures):
    length = len(pictures)
    datasets = {"actions": values(0, length, 8), "obs/agent/qpos": values(1, length + 1, 9)}
    datasets["obs/sensor_data/base_camera/rgb"] = np.concatenate([pictures, 0 * pictures[:1]])
    datasets["obs/sensor_data/base_camera/segmentation"] = np.ones((length + 1, *pictures.shape[1:3], 1), np.int16)
    datasets["obs/sensor_param/base_camera/cam2world_gl"] = np.ones((length + 1, 4, 4), np.float32)
    write(path, {f"traj_0/{key}": array for key, array in datasets.items()})
    settings = {"control_mode": "pd_joint_delta_pos", "sim_config": {"control_freq": 25}, "robot_uids": "panda"}
    Path(path).with_suffix(".json").write_text(json.dumps({"env_info": {"env_id": "Pick-v1", "env_kwargs": settings}}))


def isaac(path, pictures, attributes=None):
    length = len(pictures)
    widths = {"actions": 7, "obs/actions": 7, "obs/eef_pos": 3, "obs/eef_quat": 4, "obs/gripper_pos": 2}
    widths["states/articulation/robot/joint_position"] = 9
    datasets = {key: values(width, length, width) for key, width in widths.items()}
    datasets.update({"obs/table_cam": pictures, "initial_state/articulation/robot/joint_position": values(0, 1, 9)})
    arguments = json.dumps({"env_name": "Isaac-Stack-v0", "type": 2, "sim_args": {"dt": 1 / 120, "decimation": 4}})
    datasets = {f"data/demo_0/{key}": array for key, array in datasets.items()}
    return write(path, datasets, {"data": {"env_args": arguments}, **(attributes or {})})


def _h2r(path, pictures):
    changes = {"cam_data/human_camera": pictures[..., ::-1], "cam_data/robot_camera": None}
    h2r.write_episode(path, 0, len(pictures), changes=changes)


# Each way of storing one camera: the format that it is, and a function of a path and the pictures.
LAYOUTS = {
    "h2r": ("h2r", _h2r),
    "aloha": ("aloha", aloha),
    "aloha-jpeg": ("aloha", lambda path, pictures: aloha(path, pictures, jpeg=True)),
    "robomimic": ("robomimic", lambda path, pictures: robomimic(path, {0: pictures})),
    "isaac": ("robomimic", isaac),
    "libero": ("libero", libero),
    "maniskill": ("hdf5", maniskill),
    "array": ("hdf5", lab),
    "rgba": ("hdf5", lambda path, pictures: lab(path, np.concatenate([pictures, pictures[..., :1]], axis=3))),
    "planes": ("hdf5", lambda path, pictures: lab(path, pictures.transpose(0, 3, 1, 2))),
    "ragged-jpeg": ("hdf5", lambda path, pictures: lab(path, ragged(picture_files(pictures)))),
    "bytes-jpeg": ("hdf5", lambda path, pictures: lab(path, np.array(picture_files(pictures)))),
    "padded-png": ("hdf5", lambda path, pictures: lab(path, padded(picture_files(pictures, "PNG")))),
}


def arrays(frames):
    """All the pictures of a frame source."""
    return np.array([picture.to_ndarray(format="rgb24") for picture in frames.read(range(len(frames)))])


def first_episode(source):
    return source.read(source.episodes[0])


PICTURES = stamps(0, 4)
