"""Draws a small recording in the H2R layout: a two-link arm carries a cube to a plate, pausing on the way."""

from __future__ import annotations

from pathlib import Path

import h5py
import numpy as np
from PIL import Image, ImageDraw

from robodata.errors import DataError

_SIZE = (320, 180)
_BASE = np.array([160.0, 20.0])
_LINK = 95.0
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
                _write_episode(folder / name / f"episode_{number}.hdf5", random)
    except OSError as error:
        raise DataError.at(folder, f"cannot be written: {error.strerror or error}") from None
    return folder


def _is_demo(path: Path) -> bool:
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        return _MARK in file.attrs


def _motion(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows of (x, y, gripper), and where the cube and the plate are."""
    cube, plate = (np.array([random.uniform(low, low + 50), 150.0]) for low in (60, 210))
    home, up = np.array([160.0, 95.0]), np.array([0.0, -45.0])
    stops = [(home, 1), (home, 1), (cube + up, 1), (cube, 1), (cube, 0), (cube + up, 0), (plate + up, 0)]
    stops += [(plate + up, 0), (plate, 0), (plate, 1), (home, 1), (home, 1)]
    points = np.array([[*point, gripper] for point, gripper in stops])
    legs = []
    for start, end in zip(points, points[1:]):  # noqa: RUF007
        share = (1 - np.cos(np.linspace(0, np.pi, random.integers(8, 16)))) / 2
        legs.append(start + (end - start) * share[:, None])
    return np.concatenate(legs), cube, plate


def _joints(tips: np.ndarray) -> np.ndarray:
    """The shoulder and elbow angles that put the arm's tip at each point."""
    reach = tips - _BASE
    half_bend = np.arccos(np.hypot(*reach.T) / (2 * _LINK))
    return np.stack([np.arctan2(reach[:, 1], reach[:, 0]) - half_bend, 2 * half_bend], axis=1)


def _picture(row: np.ndarray, shoulder: float, cube: np.ndarray, plate: np.ndarray, colour: str) -> np.ndarray:
    image = Image.new("RGB", _SIZE, "#dfe5ea")
    draw = ImageDraw.Draw(image)
    x, y, opening = row[0], row[1], 10 + 7 * row[2]
    elbow = _BASE + _LINK * np.array([np.cos(shoulder), np.sin(shoulder)])
    draw.rectangle((0, 160, *_SIZE), "#a67c52")
    draw.ellipse((plate[0] - 28, 155, plate[0] + 28, 167), "#2456c8")
    draw.rectangle((*(cube - 8), *(cube + 8)), "#e01010")
    draw.line((*_BASE, *elbow, x, y - 14), colour, 9, "curve")
    draw.line((x - opening, y + 6, x - opening, y - 12, x + opening, y - 12, x + opening, y + 6), "#202020", 3)
    return np.asarray(image)[..., ::-1]  # H2R stores BGR


def _write_episode(path: Path, random: np.random.Generator) -> None:
    rows, cube, plate = _motion(random)
    joints = _joints(rows[:, :2])
    held = np.flatnonzero(rows[:, 2] < 0.01)
    cubes = rows[np.clip(np.arange(len(rows)), held[0], held[-1]), :2]
    cubes[: held[0]] = cube
    pose = np.zeros((len(rows), 7), np.float32)
    pose[:, 0], pose[:, 2], pose[:, 3], pose[:, 6] = 2 * rows[:, 0], 2 * (_SIZE[1] - rows[:, 1]), 180, rows[:, 2]
    qpos = np.zeros((len(rows), 7), np.float32)
    qpos[:, [1, 3]] = np.degrees(joints)
    with h5py.File(path, "w") as file:
        file.attrs[_MARK] = True
        for name, colour in (("human", "#d9a384"), ("robot", "#59626b")):
            pictures = np.stack([_picture(*frame, plate, colour) for frame in zip(rows, joints[:, 0], cubes)])
            chunks = (1, *pictures.shape[1:])
            file.create_dataset(f"cam_data/{name}_camera", data=pictures, chunks=chunks, compression=1)
        file["end_position"], file["gripper_state"] = pose[:, :6], pose[:, 6]
        file["action"] = np.concatenate([pose[1:], pose[-1:]])
        file["qpos"], file["qvel"] = qpos, np.gradient(qpos, 1 / 30, axis=0)
        file["step"] = np.arange(len(rows))
