"""Draws a small recording in the H2R layout."""

from __future__ import annotations

from pathlib import Path

import h5py
import numpy as np

from robodata.demo.scene import ROBOT_COLOUR, SIZE, Take, next_rows
from robodata.errors import DataError

_FOLDERS = ("grab_cube2_v1", "grab_to_plate1_v1")
_EPISODES_A_FOLDER = 3
_MARK = "robodata_demo"


def draw_recording(folder: Path) -> Path:
    """Write the recording into `folder`. An earlier demo there is replaced; any other content is refused."""
    try:
        for path in folder.rglob("*"):
            if not (path.is_dir() or path.name.startswith(".") or _is_demo(path)):
                raise DataError.at(folder, f"already holds {path.name}, which is no demo", "name another folder")
        random = np.random.default_rng(0)
        for name in _FOLDERS:
            (folder / name).mkdir(parents=True, exist_ok=True)
            for number in range(_EPISODES_A_FOLDER):
                _write_episode(folder / name / f"episode_{number}.hdf5", Take.draw(random))
    except OSError as error:
        raise DataError.at(folder, f"cannot be written: {error.strerror or error}") from None
    return folder


def _is_demo(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        return _MARK in file.attrs


def _write_episode(path: Path, take: Take) -> None:
    pose = np.zeros((len(take), 7), np.float32)
    pose[:, 0], pose[:, 2] = 2 * take.tips[:, 0], 2 * (SIZE[1] - take.tips[:, 1])
    pose[:, 3], pose[:, 6] = 180, take.opening
    qpos = np.zeros((len(take), 7), np.float32)
    qpos[:, [1, 3]] = np.degrees(take.joints())
    with h5py.File(path, "w") as file:
        file.attrs[_MARK] = True
        for name, colour in (("human", "#d9a384"), ("robot", ROBOT_COLOUR)):
            images = take.images(colour)[..., ::-1]  # H2R stores BGR
            file.create_dataset(f"cam_data/{name}_camera", data=images, chunks=(1, *images.shape[1:]), compression=1)
        file["end_position"], file["gripper_state"] = pose[:, :6], pose[:, 6]
        file["action"] = next_rows(pose)
        file["qpos"], file["qvel"] = qpos, np.gradient(qpos, 1 / 30, axis=0)
        file["step"] = np.arange(len(take))
