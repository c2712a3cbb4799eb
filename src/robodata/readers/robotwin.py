"""RoboTwin 2.0 episodes, in the older HDF5 layout or that of XPolicyLab."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import h5py

from robodata.episode import ACTION, CAMERA_PREFIX, STATE, EpisodeRef, Rotation, Source
from robodata.errors import DataError, WarningText
from robodata.format_options import parse_options
from robodata.options import Describe, flag
from robodata.readers.files import episode_numbers, root_of, walk
from robodata.readers.hdf5 import access
from robodata.readers.hdf5.datasets import any_file_has, dataset_footage, datasets_of, has_all
from robodata.readers.jsonfiles import read_json
from robodata.readers.layout import naming
from robodata.readers.layout.arrays import rate_of, require_rows
from robodata.readers.layout.recording import Recording
from robodata.readers.layout.recordings import list_recordings
from robodata.readers.layout.records import CameraArray, Known, Meaning

_STRIDE = 15  # steps of the simulation from one row to the next
_FPS = Fraction(250, _STRIDE)
_RGB_MARK = b"XPL-RGB1"  # a comment in a JPEG whose colours are true
_MARK_WITHIN_BYTES = 256
_VECTOR, _FREQUENCY = "joint_action/vector", "additional_info/frequency"

# Each part of the state by its older name, with its newer one.
_PARTS = {
    "left_arm": "left_arm_joint_states",
    "left_gripper": "left_ee_joint_states",
    "right_arm": "right_arm_joint_states",
    "right_gripper": "right_ee_joint_states",
}
_POSES = {"left_endpose": "left_ee_poses", "right_endpose": "right_ee_poses"}
_POSE = Meaning(("x", "y", "z", "qw", "qx", "qy", "qz"), (Rotation(3, "quat_wxyz"),), delta=False)
_CAMERAS = {
    "head_camera": "cam_head",
    "left_camera": "cam_left_wrist",
    "right_camera": "cam_right_wrist",
    "front_camera": "cam_third_view",
}
_IMAGES = re.compile(r"(?:(?:observation|vision)/([^/]+)/|(third_view)_)(rgb|colors|depths?)")
_NEXT_ROW = "the action is the next row's joint targets, as in RoboTwin's converters, so the last row is left out"
_SWAPPED = "red and blue are swapped back in JPEGs without the comment XPL-RGB1, as RoboTwin's recorder swapped them"
_RATE = "read at 16.67 fps, a row every 15 steps of the simulation's 250 a second; pass --src-fps if yours differs"


@dataclass(frozen=True)
class Options:
    instructions: Literal["seen", "unseen"] = flag(
        "The list of an episode's instructions whose first text is its task.",
        default="seen",
        choices=("seen", "unseen"),
    )


def detect(path: Path) -> bool:
    return any_file_has(walk(path, access.SUFFIXES, glance=True), _has_layout)


def _has_layout(file: h5py.File) -> bool:
    is_older = has_all(file, "observation", "joint_action/left_arm") or has_all(file, "observation", _VECTOR)
    return is_older or has_all(file, "vision", *(f"{group}/{_PARTS['left_arm']}" for group in ("state", "action")))


def scan(path: Path, describe: Describe, numbers: Collection[int] | None = None) -> Source:
    root, options = root_of(path), parse_options(describe.src_option, Options)
    if not (files := list(access.hdf5_files(path))):
        raise DataError.at(path, "holds no HDF5 files")
    names = [file.relative_to(root).as_posix() for file in files]
    refs = (
        EpisodeRef(number, name, 0, task=_task_folder(file), task_from="folder")
        for number, name, file in zip(episode_numbers(names), names, files)
    )
    source = list_recordings(root, refs, functools.partial(_open, options.instructions), describe, _FPS, numbers)
    unsaid = [_SWAPPED] * bool(describe.color) + [_RATE] * bool(describe.src_fps or source.schema.fps != _FPS)
    return replace(source, notices=tuple(notice for notice in source.notices if notice not in unsaid))


scan_some = scan


def _task_folder(file: Path) -> str:
    """The layout is task/config/data/episode0.hdf5."""
    return file.parent.parent.parent.name if file.parent.name == "data" else file.parent.name


@contextmanager
def _open(which: str, path: Path, place: None) -> Iterator[Recording]:
    with access.open_file(path) as file:
        if not _has_layout(file):
            raise DataError.at(path, f"has neither {_VECTOR} nor state/{_PARTS['left_arm']} with the cameras' group")
        recording = Recording(columns=dict(datasets_of(file)), notices=[_RATE])
        recording.task = _instruction(recording, path, which)
        rate = rate_of(recording.columns.pop(_FREQUENCY)[()]) if _FREQUENCY in recording.columns else None
        recording.fps = None if rate == _STRIDE else rate  # RoboTwin stores its stride there, and others their rate
        if "joint_action" in file:
            recording.match_rows = functools.partial(Recording.keep_rows, rows=_add_next_rows(recording) - 1)
        recording.known = _known(recording.columns)
        _add_cameras(recording, path)
        yield recording


def _instruction(recording: Recording, path: Path, which: str) -> str | None:
    """Return the first text of the episode's own list: in a JSON file of its name, or in the episode's file."""
    stored = [recording.columns.pop(key)[()] for key in ("instruction", "instructions") if key in recording.columns]
    for folder in ("instructions", "instruction"):
        if (beside := path.parent.parent / folder / f"{path.stem}.json").is_file():
            recording.files.append(beside)
            if text := _first_text(access.dig(read_json(beside, recording.notices), which)):
                return text
    if which == "unseen":
        recording.notices.append(WarningText("some episodes have no list of unseen instructions"))
    return next(filter(None, map(_first_text, stored)), None)


def _first_text(value: Any) -> str | None:
    """The value is a text, a list of texts, or such a list as JSON."""
    text = access.text_of(value)
    if text and text.startswith("["):
        try:
            return _first_text(json.loads(text))
        except (ValueError, RecursionError):
            return text
    is_list = isinstance(value, list) or getattr(value, "ndim", 0) == 1
    return next(filter(None, map(access.text_of, value)), None) if is_list else text


def _add_next_rows(recording: Recording) -> int:
    """Give an older file the keys of a newer one: each row as the state, and the next as the action."""
    columns = recording.columns
    moved = {f"joint_action/{old}": new for old, new in _PARTS.items()}
    if moved.keys() <= columns.keys():
        columns.pop(_VECTOR, None)  # the same values, joined
    else:
        moved = {_VECTOR: "joint_states"}
    moved |= {f"endpose/{old}": new for old, new in _POSES.items()}
    for key in (key for key in moved if key in columns):
        require_rows(key, columns[key].shape)
    values = {new: columns.pop(key)[...] for key, new in moved.items() if key in columns}
    rows = max((len(own) for own in values.values()), default=0)
    if rows < 2:
        raise DataError.at("", "has fewer than two rows of joints, so no row has a next one as its action")
    columns |= {f"state/{key}": own for key, own in values.items()}
    columns |= {f"action/{key}": own[1:] for key, own in values.items()}
    recording.notices.append(_NEXT_ROW)
    return rows


def _known(columns: dict[str, Any]) -> Known:
    parts = {new: old for old, new in _PARTS.items() if f"state/{new}" in columns} or {"joint_states": "joint"}
    features, meanings = {}, {}
    for group, role, prefix in (("state", STATE, "observation"), ("action", ACTION, ACTION)):
        features[role] = tuple(f"{group}/{part}" for part in parts)
        for part, name in parts.items():
            if (own := columns.get(f"{group}/{part}")) is not None:
                width = own.shape[1] if own.ndim > 1 else 1
                meanings[f"{group}/{part}"] = Meaning(tuple(naming.numbered(name, width)), delta=False)
        for name, key in _POSES.items():
            features[f"{prefix}.{name}"], meanings[f"{group}/{key}"] = (f"{group}/{key}",), _POSE
    return Known(features, meanings=meanings)


def _add_cameras(recording: Recording, path: Path) -> None:
    for key in [key for key in recording.columns if key.startswith("vision/") and key.endswith("/shape")]:
        del recording.columns[key]  # the images say it themselves
    for match in list(filter(None, map(_IMAGES.fullmatch, recording.columns))):
        dataset, name, is_depth = recording.columns.pop(match[0]), match[1] or match[2], "depth" in match[3]
        camera = CameraArray(CAMERA_PREFIX + _CAMERAS.get(name, naming.parts_of(name)[-1]), match[0])
        if is_depth:
            camera = replace(camera, feature=f"{camera.feature}_depth", depth_unit="mm")
        elif dataset.ndim in (1, 2) and _RGB_MARK not in access.file_at(dataset, 0)[:_MARK_WITHIN_BYTES]:
            camera = replace(camera, bgr=True)
            recording.notices.append(_SWAPPED)
        recording.add_camera(camera, functools.partial(dataset_footage, path, dataset, is_depth))
