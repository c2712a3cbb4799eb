"""RoboMIND 1.x: a trajectory.hdf5 an episode, with its instructions and step labels."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from robodata.episode import ACTION, CAMERA_PREFIX, STATE, SUCCESS, EpisodeRef, Rotation, Source
from robodata.errors import DataError, WarningText
from robodata.formats.subtasks import Span
from robodata.options import Describe
from robodata.readers.files import nearest, root_of, walk
from robodata.readers.hdf5 import access
from robodata.readers.hdf5.datasets import any_file_has, datasets_of, has_all
from robodata.readers.layout import naming
from robodata.readers.layout.recording import Recording
from robodata.readers.layout.recordings import list_recordings
from robodata.readers.layout.records import CameraArray, Known, Meaning
from robodata.readers.robomind import labels
from robodata.readers.robomind.images import camera_footage, is_in_metres

TRAJECTORY = "trajectory.hdf5"
INSTRUCTIONS = "RoboMIND*instr*.csv"
STEPS_FOLDER = "language_description_annotation_json"
_FPS = Fraction(30)
_LEVELS_ABOVE = 7  # of an episode's file lies the release's folder
_COLOURS, _DEPTHS = "observations/rgb_images/", "observations/depth_images/"


def _arm(joints: int, side: str = "", gripper: bool = True) -> tuple[str, ...]:
    return tuple(f"{side}{name}" for name in (*(f"joint_{n}" for n in range(joints)), *["gripper"] * gripper))


_POSE = Meaning(("x", "y", "z", "roll", "pitch", "yaw"), (Rotation(3, "euler_rad"),), delta=False)
_TWO_ARMS = (*_arm(7, "left_"), *_arm(7, "right_"))


@dataclass(frozen=True)
class _Robot:
    parts: dict[str, tuple[str, ...]]  # of the state and the action, each with its columns' names
    swapped: bool = True  # red and blue, as a standard decoder shows its images


# By the start of the name of the robot's folder, after h5_. The first that fits counts.
_ROBOTS = {
    "franka_fr3_dual": _Robot({"joint_position": _TWO_ARMS}, swapped=False),
    "franka": _Robot({"joint_position": _arm(7)}, swapped=False),
    "ur": _Robot({"joint_position": _arm(6)}, swapped=False),
    "agilex": _Robot({"joint_position_left": _arm(6, "left_"), "joint_position_right": _arm(6, "right_")}),
    "tienkung_xsens": _Robot(
        {
            "joint_position": (*_arm(7, "left_", False), *_arm(7, "right_", False)),
            "end_effector": tuple(f"{side}_hand_{n}" for side in ("left", "right") for n in range(6)),
        }
    ),
    "tienkung": _Robot({"joint_position": _TWO_ARMS}),
    "sim": _Robot({"joint_position": ()}),
}
_UNKNOWN_ROBOT = WarningText(
    "no folder above the files names a known robot, as h5_franka_3rgb does, so colours are read as stored; "
    "pass --color bgr unless the robot is a Franka or a UR"
)
_SWAPPED = "red and blue are swapped back, as they are stored swapped for all robots but the Frankas and the UR"
_RATE = WarningText(f"read at {_FPS} fps, as RoboMIND stores no rate; pass --src-fps if yours differs")
_BAD_STEPS = WarningText("steps that have no frames, or that start before the step above them, are left out")


@dataclass(frozen=True)
class _Place:
    robot: str | None
    instruction: str | None
    steps: list[Span] | None


def detect(path: Path) -> bool:
    return any_file_has(_trajectories(path, glance=True), lambda file: has_all(file, "puppet", "observations"))


def _trajectories(path: Path, glance: bool = False) -> Iterator[Path]:
    return walk(path, (TRAJECTORY,) if path.is_dir() else access.SUFFIXES, glance=glance)


def scan(path: Path, describe: Describe, numbers: Collection[int] | None = None) -> Source:
    root = root_of(path)
    if not (files := list(_trajectories(path))):
        raise DataError.at(path, f"holds no {TRAJECTORY}")
    found = _Labels()
    refs = [found.ref(number, file, root) for number, file in enumerate(files)]
    if any(ref.detail.steps for ref in refs):  # all episodes then have the column
        refs = [replace(ref, detail=replace(ref.detail, steps=ref.detail.steps or [])) for ref in refs]
    source = list_recordings(root, refs, _open, describe, _FPS, numbers)
    notices = [notice for notice in source.notices if not (describe.color and notice in (_SWAPPED, _UNKNOWN_ROBOT))]
    notices += [] if describe.src_fps or source.schema.fps != _FPS else [_RATE]
    return replace(source, notices=(*notices, *dict.fromkeys(found.notices)), files=[*source.files, *found.tables])


scan_some = scan


@dataclass
class _Labels:
    """Finds the label files above each robot's folder, and reads each once."""

    tables: dict[Path, Any] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    _found: dict[tuple[Path, str], Path | None] = field(default_factory=dict)

    def ref(self, number: int, file: Path, root: Path) -> EpisodeRef:
        """The layout is h5_ROBOT/TASK/success_episodes/train/EPISODE/data/trajectory.hdf5."""
        names = [folder.name for folder in file.parents]
        outcome = next((at for at, name in enumerate(names[:-1]) if name.endswith("_episodes")), None)
        task = file.parents[outcome + 1] if outcome is not None else file.parent
        robot = next((name for name in names if name.startswith("h5_")), "")
        fields: dict[str, Any] = {} if outcome is None else {SUCCESS: names[outcome] == "success_episodes"}
        steps = None
        patterns = (f"{STEPS_FOLDER}/{robot}.json", f"{robot}.json") if robot else ()
        if response := self._table(task.parent, patterns, labels.read_steps).get((task.name, file.parent.parent.name)):
            steps, has_bad_steps = labels.spans_of(response)
            self.notices += [_BAD_STEPS] * has_bad_steps
            if summary := access.text_of(access.dig(response, "task_summary")):
                fields["task_summary"] = summary
        instruction = self._table(task.parent, (INSTRUCTIONS,), labels.read_instructions).get(task.name)
        split = "val" if "val" in names[: outcome or 0] else "train"
        place = _Place(robot.removeprefix("h5_") or None, instruction, steps or None)
        name = file.relative_to(root).as_posix()
        return EpisodeRef(number, name, 0, task=task.name, task_from="folder", split=split, detail=place, fields=fields)

    def _table(self, folder: Path, patterns: tuple[str, ...], read: Any) -> dict[Any, Any]:
        for pattern in patterns:
            if (folder, pattern) not in self._found:
                self._found[folder, pattern] = nearest(folder, pattern, _LEVELS_ABOVE)
            if path := self._found[folder, pattern]:
                if path not in self.tables:
                    self.tables[path] = read(path, self.notices)
                return self.tables[path]
        return {}


@contextmanager
def _open(path: Path, place: _Place) -> Iterator[Recording]:
    with access.open_file(path) as file:
        if not has_all(file, "puppet"):
            raise DataError.at(path, "has no group `puppet`, which holds the robot's state")
        recording = Recording(columns=dict(datasets_of(file)), robot=place.robot, subtasks=place.steps)
        recording.task = place.instruction
        robot = next((own for start, own in _ROBOTS.items() if (place.robot or "").startswith(start)), None)
        if robot is None:
            has_sides = "puppet/joint_position_left" in recording.columns
            robot = _Robot(_ROBOTS["agilex" if has_sides else "sim"].parts, swapped=False)
            recording.notices.append(_UNKNOWN_ROBOT)
        recording.notices += [_SWAPPED] * robot.swapped
        recording.known = _known(robot, recording.columns)
        _add_cameras(recording, path, robot)
        yield recording


def _known(robot: _Robot, columns: dict[str, Any]) -> Known:
    """The puppet is the robot, and the master is the device that leads it."""
    features, meanings = {}, {}
    for group, role, prefix in (("puppet/", STATE, "observation."), ("master/", ACTION, "action.")):
        features[role] = tuple(group + part for part in robot.parts)
        meanings[f"{group}end_effector"] = _POSE
        meanings |= {group + part: Meaning(names, delta=False) for part, names in robot.parts.items()}
        others = (key for key in columns if key.startswith(group) and key not in features[role])
        features |= {prefix + ".".join(naming.parts_of(key)[1:]): (key,) for key in others}
    return Known(features, meanings=meanings, per_frame=("puppet/", "master/"))


def _add_cameras(recording: Recording, path: Path, robot: _Robot) -> None:
    for key in sorted(recording.columns, key=lambda key: key.startswith(_DEPTHS)):
        if not key.startswith((_COLOURS, _DEPTHS)):
            continue
        dataset, name = recording.columns.pop(key), CAMERA_PREFIX + naming.parts_of(key)[-1]
        if key.startswith(_DEPTHS):
            camera = CameraArray(f"{name}_depth", key, depth_unit="m" if is_in_metres(dataset) else "mm")
        else:
            camera = CameraArray(name, key, bgr=robot.swapped)
        recording.add_camera(camera, functools.partial(camera_footage, path, dataset, bool(camera.depth_unit)))
