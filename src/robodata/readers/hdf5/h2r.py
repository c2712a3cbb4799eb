"""Human2Robot: one file an episode, with a human and a robot camera side by side."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import h5py
import numpy as np

from robodata.episode import ACTION, CAMERA_PREFIX, STATE, Episode, Rotation, Source
from robodata.errors import DataError, some
from robodata.options import Describe
from robodata.readers.hdf5 import core
from robodata.readers.hdf5.core import Array, Column, Found, Layout, Pictures
from robodata.readers.tasks import read_task_table

_FPS = Fraction(30)
_CAMERAS = {"human": "human_camera", "robot": "robot_camera"}
_STATE_KEYS = ("end_position", "gripper_state")
_POSE = ("x", "y", "z", "roll", "pitch", "yaw", "gripper")  # millimetres, degrees, and 1 for open
_STEP = "observation.step"


def detect(path: Path) -> bool:
    return core.sniff(path, lambda file: any(f"cam_data/{key}" in file for key in _CAMERAS.values()))


def scan(path: Path, describe: Describe) -> Source:
    source = core.scan(path, _survey)
    missing = [name for name in _CAMERAS if CAMERA_PREFIX + name not in source.schema.cameras]
    notices = (f"no file has cam_data/{_CAMERAS[missing[0]]}",) if len(missing) == 1 else ()
    schema = replace(source.schema, fps=_FPS, robot="xarm")
    return source.then(_note_skipped_steps, schema=schema, notices=source.notices + notices)


@functools.cache
def _labels() -> dict[str, str]:
    """Task texts of the released folders, labelled by the Robometer authors."""
    return read_task_table(Path(__file__).with_name("h2r_tasks.csv"))


def _survey(file: h5py.File, path: Path) -> Iterator[Found]:
    arrays = core.arrays_of(file)
    if not any(f"cam_data/{key}" in arrays for key in _CAMERAS.values()):
        raise DataError.at(
            path, f"is not an H2R file: it has no cam_data/human_camera, only {some(arrays) or 'nothing'}"
        )
    label = next((_labels()[folder.name] for folder in path.parents[:2] if folder.name in _labels()), None)
    yield Found(arrays, _layout(arrays), task=label or path.parent.name, task_from="source" if label else "folder")


def _layout(arrays: Mapping[str, Array]) -> Layout:
    cameras = [Pictures(CAMERA_PREFIX + name, f"cam_data/{key}", bgr=True) for name, key in _CAMERAS.items()]
    for name, key in _CAMERAS.items():
        cameras.append(Pictures(f"{CAMERA_PREFIX}{name}_depth", f"depth_data/{key}", depth_unit="mm"))
    cameras = [camera for camera in cameras if camera.key in arrays]
    rest = [key for key in arrays if all(key != camera.key for camera in cameras)]
    usable = [key for key in rest if core.is_column(arrays[key])]

    pose = functools.partial(Column, names=_POSE, rotations=(Rotation(3, "euler_deg"),))
    columns, notices = [], []
    if has_state := all(key in usable for key in _STATE_KEYS):
        columns.append(pose(STATE, _STATE_KEYS))
    if "action" in usable:
        columns.append(pose(ACTION, ("action",), delta=False))
    elif has_state:
        columns.append(pose(ACTION, _STATE_KEYS, delta=False))
        notices.append("files without an `action` array take observation.state as their action")
    used = {key for column in columns for key in column.keys}
    columns += [Column(f"observation.{key.replace('/', '.')}", (key,)) for key in usable if key not in used]
    if unusable := [key for key in rest if key not in usable]:
        notices.append(f"left out, as they are not per-frame numbers or text: {some(unusable)}")
    return Layout(tuple(columns), tuple(cameras), tuple(notices))


def _note_skipped_steps(episode: Episode) -> Episode:
    steps = episode.columns.get(_STEP)
    if steps is None or steps.dtype == object or (np.diff(steps, axis=0) == 1).all():
        return episode
    notice = f"the recorder's step counter skips, so frames are missing; the rest are evenly timed (see {_STEP})"
    return replace(episode, notices=(*episode.notices, notice))
