"""Raw DROID recordings: trajectory.h5 with an MP4 file for each camera."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import h5py

from robodata.episode import ACTION, CAMERA_PREFIX, STATE, SUCCESS, EpisodeRef, Rotation, Source
from robodata.errors import DataError, WarningText
from robodata.format_options import parse_options
from robodata.options import Describe, flag
from robodata.readers.files import nearest, root_of, walk
from robodata.readers.hdf5 import access
from robodata.readers.hdf5.datasets import any_file_has, datasets_of, has_all
from robodata.readers.jsonfiles import read_json
from robodata.readers.layout.arrays import require_rows
from robodata.readers.layout.footage import video_footage
from robodata.readers.layout.recording import Footage, Recording
from robodata.readers.layout.recordings import list_recordings
from robodata.readers.layout.records import CameraArray, Known, Meaning
from robodata.video.geometry import Cropped

TRAJECTORY = "trajectory.h5"
ANNOTATIONS = "aggregated-annotations*.json"
_FPS = Fraction(15)
_LEVELS_ABOVE = 4  # of an episode's folder lies the dataset's: lab/success/date/time
_MAX_ANNOTATION_BYTES = 256 << 20
_STEREO_ASPECT = 3  # one eye is 16:9

_ROBOT, _TYPES = "observation/robot_state/", "observation/camera_type/"
_EXTRINSICS, _CLOCK = "observation/camera_extrinsics/", "observation/timestamp/control/step_start"
_MOVING, _PAUSED = "observation/controller_info/movement_enabled", "observation/paused"
_JOINTS = Meaning(tuple(f"joint_{number}" for number in range(7)), delta=False)
_GRIPPER = Meaning(("gripper",), delta=False)
_POSE = Meaning(("x", "y", "z", "roll", "pitch", "yaw"), (Rotation(3, "euler_rad"),), delta=False)
_KNOWN = Known(
    columns={
        STATE: (f"{_ROBOT}joint_positions", f"{_ROBOT}gripper_position"),
        ACTION: ("action/joint_position", "action/gripper_position"),
    },
    meanings={
        **dict.fromkeys((f"{_ROBOT}joint_positions", "action/joint_position"), _JOINTS),
        **dict.fromkeys((f"{_ROBOT}gripper_position", "action/gripper_position"), _GRIPPER),
        **dict.fromkeys((f"{_ROBOT}cartesian_position", "action/cartesian_position"), _POSE),
        "action/joint_velocity": replace(_JOINTS, delta=None),
        "action/gripper_velocity": replace(_GRIPPER, delta=None),
    },
    per_frame=("observation/", "action/"),
    notes={ACTION: "the action is the joint and gripper targets; --map action=KEY+KEY takes the velocities or poses"},
)
# Groups that are not read. They hold serial numbers in their keys, or repeat what is kept.
_SKIPPED = {
    "action/robot_state": "as it is a second copy of the state",
    "observation/timestamp": "as they time the recorder's own steps",
    "observation/controller_info": "as they are the buttons of the controller",
    "observation/camera_intrinsics": "",
}
_ATTRIBUTES = ("building", "scene_id", "current_task", "robot_serial_number", "user", "time", "version_number")


@dataclass(frozen=True)
class Options:
    eyes: Literal["left", "right", "both"] = flag(
        "Which half of each stereo camera to read.", default="left", choices=("left", "right", "both")
    )


def detect(path: Path) -> bool:
    return any_file_has(_trajectories(path, glance=True), lambda file: has_all(file, _ROBOT, _TYPES, "action"))


def _trajectories(path: Path, glance: bool = False) -> Iterator[Path]:
    return (file for file in walk(path, (TRAJECTORY,), ("recordings",), glance) if file.name == TRAJECTORY)


def scan(path: Path, describe: Describe, numbers: Collection[int] | None = None) -> Source:
    root, options = root_of(path), parse_options(describe.src_option, Options)
    if not (files := list(_trajectories(path))):
        raise DataError.at(path, f"holds no {TRAJECTORY}")
    notices: list[str] = []
    table = nearest(root, ANNOTATIONS, _LEVELS_ABOVE)
    annotations = read_json(table, notices, _MAX_ANNOTATION_BYTES) if table else {}
    refs = [_ref(number, file, root, annotations) for number, file in enumerate(files)]
    eyes = ("left", "right") if options.eyes == "both" else (options.eyes,)
    source = list_recordings(root, refs, functools.partial(_open, eyes), describe, _FPS, numbers)
    if (unlabelled := sum(not ref.detail for ref in refs)) and not (describe.task or describe.tasks):
        lacking = table.name if table else f"the folder, which lacks an {ANNOTATIONS},"
        instead = "so the category in `current_task` serves as the task; --task TEXT or --tasks FILE labels them"
        notices.append(
            WarningText(f"{lacking} has no instruction for {unlabelled:,} of {len(refs):,} episodes, {instead}")
        )
    for file in files:  # the other eyes, the same video as SVO, and a summary of the attributes
        source.inventory.use_files([file.parent / "recordings", *file.parent.glob("metadata_*.json")])
    return replace(source, notices=(*source.notices, *notices), files=[*source.files, *filter(None, [table])])


scan_some = scan


def _ref(number: int, file: Path, root: Path, annotations: Any) -> EpisodeRef:
    """The instruction is the ref's place. The uuid, by which it is found, is in the name of a file."""
    fields: dict[str, Any] = {}
    if outcome := next((p.name for p in file.parents[1:3] if p.name in ("success", "failure")), None):
        fields[SUCCESS] = outcome == "success"
    if metadata := next(file.parent.glob("metadata_*.json"), None):
        fields["uuid"] = metadata.stem.removeprefix("metadata_")
    labels = access.dig(annotations, fields.get("uuid", ""))
    texts = (access.text_of(access.dig(labels, f"language_instruction{n}")) for n in (1, 2, 3))
    first, *others = [text for text in texts if text] or [""]
    fields |= {f"language_instruction_{n}": text for n, text in enumerate(others, 2)}
    name = file.relative_to(root).as_posix()
    ref = EpisodeRef(number, name, 0, task=first, detail=first, fields=fields)
    return ref if first else replace(ref, task=file.parent.name, task_from="folder")


@contextmanager
def _open(eyes: tuple[str, ...], path: Path, instruction: str) -> Iterator[Recording]:
    with access.open_file(path) as file:
        datasets = datasets_of(file, tuple(_SKIPPED))
        if "action/joint_position" not in datasets:
            raise DataError.at(path, "has no action/joint_position, as when a recording is cut short")
        for key in (key for key in datasets if key == "action/joint_position" or key.startswith(_TYPES)):
            require_rows(key, datasets[key].shape)
        roles = _camera_roles(datasets)
        recording = Recording(_KNOWN, _columns(file, datasets, roles), robot="franka")
        recording.left_out = {f"{key}/": why for key, why in _SKIPPED.items() if has_all(file, key)}
        attributes = access.attributes_of(file)
        recording.task = instruction or access.text_of(attributes.get("current_task"))
        recording.fields = {name: attributes[name] for name in (*_ATTRIBUTES, SUCCESS) if name in attributes}
        recording.fields |= {f"{role}_serial": serial for serial, role in roles.items()}
        if _PAUSED in recording.columns and recording.columns[_PAUSED].any():
            recording.notices.append("rows in which the operator paused are kept, and marked in observation.paused")
        _add_cameras(recording, path.parent / "recordings", roles, eyes)
        recording.match_rows = _match_rows
        yield recording


def _camera_roles(datasets: dict[str, h5py.Dataset]) -> dict[str, str]:
    """Return the role of each serial number. The exterior cameras are numbered in the order of theirs."""
    types = {key.removeprefix(_TYPES): own[0] for key, own in sorted(datasets.items()) if key.startswith(_TYPES)}
    wrists = [serial for serial, kind in types.items() if kind == 0]
    exterior = [serial for serial in types if serial not in wrists]
    roles = {serial: "wrist" if at == 1 else f"wrist_{at}" for at, serial in enumerate(wrists, 1)}
    return roles | {serial: f"exterior_{at}" for at, serial in enumerate(exterior, 1)}


def _columns(file: h5py.File, datasets: dict[str, h5py.Dataset], roles: dict[str, str]) -> dict[str, Any]:
    """Serial numbers differ by robot, so the extrinsics take the cameras' roles. Those of unused cameras go."""
    columns: dict[str, Any] = {key: own for key, own in datasets.items() if not key.startswith((_TYPES, _EXTRINSICS))}
    for key, own in datasets.items():
        if (match := re.fullmatch(rf"{_EXTRINSICS}([^_]+)_(left|right)", key)) and match[1] in roles:
            columns[f"{_EXTRINSICS}{roles[match[1]]}_{match[2]}"] = own
    if (moving := _optional_rows(file, _MOVING)) is not None:
        columns[_PAUSED] = ~moving[...].astype(bool)
    if (clock := _optional_rows(file, _CLOCK)) is not None:
        columns["observation/timestamp_ms"] = clock
    return columns


def _optional_rows(file: h5py.File, key: str) -> h5py.Dataset | None:
    dataset = access.member(file, key)
    return dataset if isinstance(dataset, h5py.Dataset) and dataset.shape else None


def _add_cameras(recording: Recording, folder: Path, roles: dict[str, str], eyes: tuple[str, ...]) -> None:
    if not (folder / "MP4").is_dir():
        svo = "; DROID's own scripts make them from the SVO files" if (folder / "SVO").is_dir() else ""
        recording.notices.append(WarningText(f"episodes without recordings/MP4 have no cameras{svo}"))
        return
    for serial, role in roles.items():
        for eye in eyes:
            mono, stereo = (folder / "MP4" / f"{serial}{suffix}.mp4" for suffix in ("", "-stereo"))
            path = stereo if stereo.exists() and (eye == "right" or not mono.exists()) else mono
            camera = CameraArray(f"{CAMERA_PREFIX}{role}_{eye}", f"{role}_{eye}")
            recording.add_camera(camera, functools.partial(_eye, path, eye))


def _eye(path: Path, eye: str) -> Footage:
    """A file holds the left eye, or both side by side, whatever its name."""
    footage, _ = video_footage(path)
    width, height = footage.size
    if width >= _STEREO_ASPECT * height or path.stem.endswith("-stereo"):
        box = (width // 2 if eye == "right" else 0, 0, width // 2, height)
        half = Cropped(footage.frames, box, footage.size, str(path))
        return replace(footage, frames=half, size=(width // 2, height), codec=None)
    if eye == "right":
        raise DataError.at(path, f"holds only the left eye, and there is no {path.stem}-stereo.mp4")
    return footage


def _match_rows(recording: Recording) -> None:
    """Image i belongs to row i, whatever rate the video declares. Its last image is often missing."""
    rows = len(recording.columns["action/joint_position"])
    if any(len(footage.frames) == rows + 1 for footage in recording.cameras.values()):
        recording.notices.append("where a video has one image more than there are rows, that image is left out")
        recording.keep_rows(rows)
    if any(len(footage.frames) == rows - 1 for footage in recording.cameras.values()):
        recording.notices.append("where a video is one image short, the last row is left out, as in DROID's loader")
        recording.keep_rows(rows - 1)
