"""Unitree's teleoperation recordings: a folder an episode, with data.json and JPEG files."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from robodata.episode import ACTION, CAMERA_PREFIX, STATE, EpisodeRef, Source
from robodata.errors import DataError, WarningText, some
from robodata.options import Describe
from robodata.readers.files import episode_numbers, in_walk_order, walk
from robodata.readers.hdf5.access import dig, text_of
from robodata.readers.jsonfiles import read_json
from robodata.readers.layout import naming
from robodata.readers.layout.arrays import rate_of
from robodata.readers.layout.footage import image_footage
from robodata.readers.layout.recording import Footage, Recording, plain
from robodata.readers.layout.recordings import list_recordings
from robodata.readers.layout.records import CameraArray, Known, Meaning

DATA = "data.json"
_MEDIA = ("colors", "depths", "audios")
_EPISODE = re.compile(r"episode_\d+")
_IMAGE = re.compile(r"\d{6}_color_\d+\.jpg")
_FOLDERS_TRIED = 100  # for aborted takes, when detecting
_MAX_JSON_BYTES = 1 << 30
_HEAD_BYTES = 4096
_CLOCK = "states/time/qpos"  # in seconds; some forks of the recorder add it
_LEAST_TIMES, _RATE_TOLERANCE = 10, 0.05

# The order in which Unitree's converter joins them. A hand was called `_hand` before it was `_ee`.
_PARTS = ("left_arm", "right_arm", "left_ee", "left_hand", "right_ee", "right_hand")
_GROUPS = {"states": STATE, "actions": ACTION}
_JOINED = {f"{group}/{part}/qpos": part for group in _GROUPS for part in _PARTS}
# By their number, as that converter names them. Two may be a stereo head, or a head and a wrist, and keep their names.
_CAMERAS = {
    1: ("cam_high",),
    3: ("cam_high", "cam_left_wrist", "cam_right_wrist"),
    4: ("cam_left_high", "cam_right_high", "cam_left_wrist", "cam_right_wrist"),
}
_DEFAULT_GOALS = ("pick up the red cup on the table", "pick up cube")
_LOSSY_DEPTH = "as they are depth saved as JPEG, which holds no lengths"
_IRREGULAR = "as they do not hold the same number of numbers in each frame"


def detect(path: Path) -> bool:
    files = (file for file in walk(path, (DATA,), _MEDIA, glance=True) if file.name == DATA)
    if any(map(_has_header, files)):
        return True
    if not path.is_dir():
        return path.name == DATA and _is_bare_take(path.parent)
    return any(map(_is_bare_take, itertools.islice(_folders(path, 2), _FOLDERS_TRIED)))


def _folders(folder: Path, depth: int) -> Iterator[Path]:
    """Yield a folder and those under it, down to the takes in a folder of tasks."""
    yield folder
    names = next(os.walk(folder), ("", [], []))[1] if depth else []
    for name in sorted(names):
        if name not in _MEDIA and not name.startswith("."):
            yield from _folders(folder / name, depth - 1)


def _names_in(folder: Path) -> Iterator[str]:
    """One that cannot be listed is reported by `walk`."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        yield from (entry.name for entry in entries if not entry.name.startswith("."))


def _is_bare_take(folder: Path) -> bool:
    """Whether a folder holds what the recorder makes and nothing else, which shows a take that has no header."""
    names = set(itertools.islice(_names_in(folder), len(_MEDIA) + 2))
    if "colors" not in names or not names <= {DATA, *_MEDIA}:
        return False
    image = next(_names_in(folder / "colors"), None)
    return bool(_IMAGE.fullmatch(image)) if image else names >= set(_MEDIA)


def _has_header(file: Path) -> bool:
    try:
        with file.open("rb") as opened:
            head = opened.read(_HEAD_BYTES)
    except OSError:
        return False
    if not head.strip():
        return bool(_EPISODE.fullmatch(file.parent.name)) and (file.parent / "colors").is_dir()
    return all(word in head for word in (b'"info"', b'"image"', b'"audio"'))


def scan(path: Path, describe: Describe, numbers: Collection[int] | None = None) -> Source:
    root = path if path.is_dir() else path.parent
    if not (names := [DATA] if path.name == DATA and root != path else _episode_files(root)):
        raise DataError.at(path, f"holds no episode folders with a {DATA}")
    own_numbers = episode_numbers([str(PurePosixPath(name).parent) for name in names])
    refs = (
        EpisodeRef(number, name, 0, task=(root / name).parent.parent.name, task_from="folder")
        for number, name in zip(own_numbers, names)
    )
    opener = plain(functools.partial(_recording, bool(describe.task or describe.tasks), describe.src_fps))
    source = list_recordings(root, refs, opener, describe, None, numbers)
    for ref in source.episodes:  # what is not read of these is reported by name
        folder = (root / ref.file).parent
        source.inventory.use_files([folder / name for name in _MEDIA] if ref.detail else [folder])
    return source


scan_some = scan


def _episode_files(root: Path) -> list[str]:
    """Return each episode's data.json, also that of an aborted take, which has only its images."""
    files = {file for file in walk(root, (DATA,), _MEDIA) if file.name == DATA}
    for task in {file.parent.parent for file in files if file.parent != root} | {root}:
        takes = (take for take in task.iterdir() if _EPISODE.fullmatch(take.name))
        files.update(take / DATA for take in takes if (take / "colors").is_dir())
    files.update(folder / DATA for folder in _folders(root, 2) if _is_bare_take(folder))
    return in_walk_order(file.relative_to(root).as_posix() for file in files)


def _recording(is_labelled: bool, given_fps: float | None, path: Path, place: None) -> Recording:
    if not path.exists() or not path.stat().st_size:
        raise DataError.at(path, f"is {'empty' if path.exists() else 'missing'}, as after an aborted take")
    recording = Recording()
    content = read_json(path, recording.notices, _MAX_JSON_BYTES)
    frames = dig(content, "data")
    if not isinstance(frames, list) or not frames or not all(isinstance(frame, dict) for frame in frames):
        raise DataError.at(path, "has no frames under `data`, as after an aborted take")
    recording.fps = rate_of(dig(content, "info", "image", "fps"))
    _add_text(recording, dig(content, "text"), is_labelled)
    _add_columns(recording, frames)
    _choose_features(recording)
    _add_cameras(recording, frames, path.parent)
    if _CLOCK in recording.columns and (fps := given_fps or recording.fps):
        recording.notices += _rate_notices(recording.columns[_CLOCK][:, 0], float(fps))
    if any(frame.get("idx", at) != at for at, frame in enumerate(frames)):
        recording.episode_notices.append(WarningText("`idx` skips, so frames are missing; the rest are evenly timed"))
    return recording


def _add_text(recording: Recording, text: Any, is_labelled: bool) -> None:
    recording.task = text_of(dig(text, "goal"))
    if (recording.task or "").lower().rstrip(".") not in _DEFAULT_GOALS:
        others = text.items() if isinstance(text, dict) else ()
        recording.fields = {f"text.{name}": value for name, value in others if name != "goal"}
    elif not is_labelled:
        notice = f"the task {recording.task!r} is the recorder's default; if it is not yours, pass --task TEXT"
        recording.notices.append(WarningText(notice))


def _rate_notices(seconds: np.ndarray, fps: float) -> list[str]:
    """The declared rate is only what the recorder aimed at. Its steps are so uneven that only their mean counts."""
    if len(seconds) < _LEAST_TIMES or not 0 < (duration := float(seconds[-1] - seconds[0])) < np.inf:
        return []
    if abs((reached := (len(seconds) - 1) / duration) - fps) <= _RATE_TOLERANCE * fps:
        return []
    found = f"{_CLOCK} shows about {reached:.2g} frames a second, but the episodes are read as {fps:g} fps"
    return [WarningText(f"{found}; if that clock is right, pass --src-fps N")]


def _leaves(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    """Yield what a frame holds, by its path. A part that is not used is null, or holds empty lists."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(inner, f"{key}/{name}")
    elif value is not None and value != []:
        yield key, value


def _add_columns(recording: Recording, frames: Sequence[Mapping[str, Any]]) -> None:
    rows: dict[str, list[Any]] = {}
    for frame in frames:
        for name in (name for name in frame if name not in ("idx", "colors", "depths")):
            for key, value in _leaves(frame[name], name):
                rows.setdefault(key, []).append(value)
    for key, own in rows.items():
        if (values := _numbers(own) if len(own) == len(frames) else None) is not None:
            recording.columns[key] = values
        elif key in _JOINED:
            raise DataError.at("", f"{key} does not hold the same number of numbers in each frame")
        else:
            recording.left_out[key] = "as they are sound" if key.startswith("audios") else _IRREGULAR


def _choose_features(recording: Recording) -> None:
    joined = {key: part for key, part in _JOINED.items() if key in recording.columns}
    features = {role: tuple(key for key in joined if key.startswith(group)) for group, role in _GROUPS.items()}
    others = (key for key in recording.columns if key not in joined and key.startswith("states/"))
    features |= {naming.column_name(key.removeprefix("states/")): (key,) for key in others}
    meanings = {key: _meaning(part, recording.columns[key].shape[1]) for key, part in joined.items()}
    recording.known = Known({feature: keys for feature, keys in features.items() if keys}, meanings=meanings)
    recording.notices += [WarningText(f"has no {role}") for role in (STATE, ACTION) if not features[role]]


def _numbers(rows: list[Any]) -> np.ndarray | None:
    """JSON writes 0.0 as 0, so all numbers are read as floats."""
    try:
        values = np.array(rows)
    except ValueError:
        return None
    return values.astype(np.float64).reshape(len(rows), -1) if values.dtype.kind in "biuf" and values.size else None


def _meaning(part: str, width: int) -> Meaning:
    side, _, limb = part.partition("_")
    if limb == "arm":  # the files do not say which robot it is, so the joints are only numbered
        return Meaning(tuple(naming.numbered(part, width)), delta=False)
    return Meaning(tuple(naming.numbered(f"{side}_{'gripper' if width == 1 else 'hand'}", width)), delta=False)


def _add_cameras(recording: Recording, frames: Sequence[Mapping[str, Any]], folder: Path) -> None:
    colours, depths = (_image_names(frames, group) for group in ("colors", "depths"))
    usual = [f"color_{number}" for number in range(len(colours))]
    names = dict(zip(usual, _CAMERAS.get(len(colours), ()))) if sorted(colours) == usual else {}
    if names:
        recording.notices.append(f"cameras are named as in Unitree's converter: {some(map('='.join, names.items()))}")
    for key, files in colours.items():
        camera = CameraArray(CAMERA_PREFIX + names.get(key, naming.parts_of(key)[-1]), f"colors/{key}")
        recording.add_camera(camera, functools.partial(_footage, folder, key, files))
    for key, files in depths.items():
        if str(files[0]).lower().endswith(".png"):
            camera = CameraArray(naming.camera_name(key, "depth"), f"depths/{key}", depth_unit="mm")
            recording.add_camera(camera, functools.partial(_footage, folder, key, files))
        else:
            recording.left_out[f"depths/{key}"] = _LOSSY_DEPTH


def _image_names(frames: Sequence[Mapping[str, Any]], group: str) -> dict[str, list[Any]]:
    """Return each camera's file in each frame."""
    keys = dict.fromkeys(key for frame in frames if isinstance(frame.get(group), dict) for key in frame[group])
    names = {key: [dig(frame, group, key) for frame in frames] for key in keys}
    return {key: files for key, files in names.items() if any(files)}


def _footage(folder: Path, key: str, files: Sequence[Any]) -> Footage:
    for frame, name in enumerate(files):
        if not isinstance(name, str) or not name:
            raise DataError.at("", f"frame {frame} names no image for {key}")
        if os.path.isabs(name) or ".." in name.split("/"):  # noqa: PTH117 (it runs for every image)
            raise DataError.at("", f"frame {frame} names an image outside the episode's folder: {name}")
    return image_footage([folder / name for name in files])
