"""Human2Robot (H2R): an HDF5 file for each episode, with a human and a robot camera."""

from __future__ import annotations

import csv
import functools
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import h5py
import numpy as np

from robodata.episode import ACTION, CAMERA_PREFIX, STATE, Episode, Rotation, Source
from robodata.errors import DataError, WarningText, some
from robodata.options import Describe
from robodata.readers.hdf5 import core
from robodata.readers.hdf5.detect import layout_of
from robodata.readers.layout.arrays import Arrays
from robodata.readers.layout.mapping import KeyMap
from robodata.readers.layout.records import CameraArray, Known, Meaning

_FPS = Fraction(30)
_CAMERAS = {"human": "human_camera", "robot": "robot_camera"}
_STATE_KEYS = ("end_position", "gripper_state")
_POSE = ("x", "y", "z", "roll", "pitch", "yaw")  # millimetres and degrees
_STEP = "observation.step"
_KNOWN = Known(
    columns={STATE: _STATE_KEYS, ACTION: ("action",)},
    cameras=(
        *(CameraArray(CAMERA_PREFIX + name, f"cam_data/{key}", bgr=True) for name, key in _CAMERAS.items()),
        *(
            CameraArray(f"{CAMERA_PREFIX}{name}_depth", f"depth_data/{key}", depth_unit="mm")
            for name, key in _CAMERAS.items()
        ),
    ),
    meanings={
        "end_position": Meaning(_POSE, (Rotation(3, "euler_deg"),), delta=False),
        "gripper_state": Meaning(("gripper",), delta=False),  # 1 is open
        "action": Meaning((*_POSE, "gripper"), (Rotation(3, "euler_deg"),), delta=False),
    },
    per_frame=("",),
)
_WITHOUT_ACTION = replace(
    _KNOWN,
    columns={STATE: _STATE_KEYS, ACTION: _STATE_KEYS},
    notes={ACTION: WarningText("files without an `action` array take observation.state as their action")},
)


Options = core.Options


def detect(path: Path) -> bool:
    return layout_of(path) == "h2r"


def scan(path: Path, describe: Describe) -> Source:
    source = core.scan(path, describe, "h2r", _survey, _FPS)
    held = {camera.key for ref in source.episodes if ref.detail for camera in ref.detail.layout.cameras}
    missing = [key for key in _CAMERAS.values() if f"cam_data/{key}" not in held]
    notices = (f"no file has cam_data/{missing[0]}",) if len(missing) == 1 else ()
    return source.then(_note_skipped_steps, notices=source.notices + notices)


@functools.cache
def _labels() -> dict[str, str]:
    """Task texts of the released folders, labelled by the Robometer authors."""
    with Path(__file__).with_name("h2r_tasks.csv").open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    return dict(rows)


def _survey(file: h5py.File, path: Path, keymap: KeyMap) -> Iterator[core.Found]:
    label = next((_labels()[folder.name] for folder in path.parents[:2] if folder.name in _labels()), None)
    yield core.Found(_known, task=label, robot="xarm")


def _known(arrays: Arrays) -> Known:
    if not any(f"cam_data/{key}" in arrays for key in _CAMERAS.values()):
        raise DataError.at("", f"is not an H2R file: it has no cam_data/human_camera, only {some(arrays) or 'nothing'}")
    return _KNOWN if "action" in arrays else _WITHOUT_ACTION


def _note_skipped_steps(episode: Episode) -> Episode:
    steps = episode.columns.get(_STEP)
    if steps is None or steps.dtype == object or (np.diff(steps, axis=0) == 1).all():
        return episode
    notice = WarningText(
        f"the recorder's step counter skips, so frames are missing; the rest are evenly timed (see {_STEP})"
    )
    return replace(episode, notices=(*episode.notices, notice))
