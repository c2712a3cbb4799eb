"""HDF5 of robomimic, robosuite and Isaac Lab. One file has a group /data/demo_<n> for each episode."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from robodata.episode import ACTION, STATE, Rotation, Source
from robodata.errors import DataError, WarningText, some
from robodata.options import Describe
from robodata.readers.hdf5 import access, core
from robodata.readers.hdf5.access import dig, text_of
from robodata.readers.hdf5.detect import demos_of, layout_of
from robodata.readers.layout import naming
from robodata.readers.layout.arrays import Arrays, rate_of
from robodata.readers.layout.mapping import KeyMap
from robodata.readers.layout.records import CameraArray, Known, Meaning
from robodata.readers.layout.roles import guess_roles

SIM_STATE = "observation.sim_state"
POSE = ("x", "y", "z", "rx", "ry", "rz")  # the rotation is axis times angle

_SPLITS = ("train", "valid", "val", "validation", "test")  # masks that are recorded as splits
_USED = ("env_args", "env_info", "env_name", "env", "format_version", "mask")
_MAX_MASK_LENGTH = 10_000_000
_UNSPLIT = "unsplit"
_NAMED_ABSOLUTE = (
    "a file's name says that its actions are absolute, and its env_args that they are changes, so neither is "
    "recorded; `delta` in a --map file says which"
)
_ARM_STATE = ("eef_pos", "eef_quat", "gripper_qpos")
_ISAAC_STATE = ("obs/eef_pos", "obs/eef_quat", "obs/gripper_pos")


Options = core.Options


def detect(path: Path) -> bool:
    return layout_of(path) == "robomimic"


def scan(path: Path, describe: Describe) -> Source:
    return core.scan(path, describe, "robomimic", _survey)


def _survey(file: h5py.File, path: Path, keymap: KeyMap) -> Iterator[core.Found]:
    # Isaac Lab wrote quaternions w first until version 1 of its files.
    order = "xyzw" if np.any(file.attrs.get("format_version", 0)) else "wxyz"
    for found, action in demonstrations(file, keymap):
        if action.delta and _is_named_absolute(file, path, found.group):
            action = replace(action, delta=None)
            found = replace(found, notices=(*found.notices, _NAMED_ABSOLUTE))
        meta = access.json_attribute(file[found.group], "ep_meta") if _is_local(file, found.group) else {}
        yield replace(found, known=functools.partial(_known, action, order), task=text_of(meta.get("lang")))


def _is_named_absolute(file: h5py.File, path: Path, demo: str) -> bool:
    """Whether the file is named like Diffusion Policy's *_abs.hdf5, and has no state to compare the actions with."""
    return "abs" in path.stem.lower().split("_") and _is_local(file, demo) and f"{demo}/obs" not in file


def _is_local(file: h5py.File, key: str) -> bool:
    return isinstance(file.get(key, getlink=True), h5py.HardLink)


def demonstrations(file: h5py.File, keymap: KeyMap) -> Iterator[tuple[core.Found, Meaning]]:
    """What all files of this structure say of each episode, and what their controller says of the action."""
    demos = demos_of(file)
    if not demos:
        raise DataError.at("", f"has no groups such as data/demo_0, only {some(file) or 'nothing'}")
    data = file["data"]
    # robosuite's own recorder keeps the environment's settings in env_info.
    arguments = access.json_attribute(data, "env_args")
    settings = arguments.get("env_kwargs") or access.json_attribute(data, "env_info")
    names = (arguments.get("env_name"), data.attrs.get("env_name"), data.attrs.get("env"))
    found = core.Found(
        lambda arrays: Known(),
        environment=next(filter(None, map(text_of, names)), None),
        fps=rate_of(dig(settings, "control_freq")) or _isaac_rate(arguments.get("sim_args")),
        robot=_robot(dig(settings, "robots")),
        used=_USED,
    )
    wants_next = any("next_obs" in key for mapped in keymap.features for key in mapped.keys)
    if not wants_next and _is_local(file, f"data/{demos[0]}") and f"{demos[0]}/next_obs" in data:
        notice = "next_obs is left out, as it repeats the next frame's observation"
        found = replace(found, skip=("next_obs",), notices=(notice,))
    masks, notices = _masks(file, demos)
    found = replace(found, notices=found.notices + notices)
    splits = [name for name in _SPLITS if name in masks]
    action = _action(dig(settings, "controller_configs"))
    for demo in demos:
        split = next((name for name in splits if demo in masks[name]), _UNSPLIT if "train" in splits else "train")
        subsets = tuple(name for name, members in masks.items() if demo in members and name != split)
        yield replace(found, group=f"data/{demo}", split=split, subsets=subsets), action


def _robot(robots: Any) -> str | None:
    names = map(text_of, robots if isinstance(robots, list) else [robots])
    return "+".join(filter(None, names)).lower() or None


def _isaac_rate(simulation: Any) -> Fraction | None:
    step, decimation = dig(simulation, "dt"), dig(simulation, "decimation")
    if not (isinstance(step, (int, float)) and isinstance(decimation, int) and step * decimation > 0):
        return None
    return rate_of(1 / (step * decimation))


def _masks(file: h5py.File, demos: list[str]) -> tuple[dict[str, set[str]], tuple[str, ...]]:
    """The demonstrations of each mask, and what the user should know of them."""
    group = access.member(file, "mask")
    arrays = access.contents_of(group).arrays if isinstance(group, h5py.Group) else {}
    masks = {
        name: set(filter(None, map(text_of, group[name][()])))
        for name, array in arrays.items()
        if len(array.shape) == 1 and array.rows <= _MAX_MASK_LENGTH
    }
    notices = []
    if unread := [f"mask/{name}" for name in arrays if name not in masks]:
        notices.append(f"left out, as they are not lists of demonstrations: {some(unread)}")
    if others := [name for name in masks if name not in _SPLITS]:
        notices.append(f"--split can also choose the masks {some(others, 12)}")
    for name, members in masks.items():
        if absent := sorted(members.difference(demos)):
            notices.append(WarningText(f"the mask {name} names demonstrations that the file lacks: {some(absent)}"))
    for first, second in itertools.combinations([name for name in _SPLITS if name in masks], 2):
        if both := sorted(masks[first] & masks[second]):
            notices.append(WarningText(f"in both {first} and {second}, and written once, as {first}: {some(both)}"))
    return masks, tuple(notices)


def _action(controller: Any) -> Meaning:
    """What robosuite's controller settings say of the action. The names are for one arm with a gripper."""
    if isinstance(controller, list) and controller:
        controller = controller[0]
    controller = dig(controller, "body_parts", "right") or dig(controller, "body_parts", "arms", "right") or controller
    delta = dig(controller, "control_delta")
    if dig(controller, "input_type") in ("delta", "absolute"):
        delta = controller["input_type"] == "delta"
    delta = delta if isinstance(delta, bool) else None
    if dig(controller, "type") != "OSC_POSE":
        return Meaning(delta=delta)
    # Changes are scaled to -1..1, so only a target holds a true rotation.
    rotations = (Rotation(3, "axis_angle"),)
    return Meaning((*POSE, "gripper"), rotations if delta is False else (), delta, rotations)


def _known(action: Meaning, isaac_order: str, arrays: Arrays) -> Known:
    if "actions" in arrays and arrays["actions"].width == len(POSE):  # no gripper
        action = replace(action, names=action.names[: len(POSE)])
    meanings = {"actions": action, "actions_abs": Meaning((*POSE, "gripper"), (Rotation(3, "axis_angle"),), False)}
    observations = {key: array for key, array in arrays.items() if key.split("/")[0] == "obs"}
    state, state_meanings = _state(observations, isaac_order)
    meanings.update(state_meanings)

    action_keys = ("actions",) if "actions" in arrays else guess_roles(arrays).get(ACTION, ("actions",))
    columns = {ACTION: action_keys, SIM_STATE: ("states",), **({STATE: tuple(state)} if state else {})}
    columns.update({f"{SIM_STATE}.{'.'.join(naming.parts_of(k)[1:])}": (k,) for k in arrays if k.startswith("states/")})
    depth = [key for key, array in observations.items() if naming.picture_kind(key, array) == "depth"]
    cameras = (
        CameraArray(naming.camera_name(key, "depth"), key, depth_unit="m")
        for key in depth
        if arrays[key].dtype.kind == "f"
    )
    notes = {}
    if not observations:
        notes[ACTION] = WarningText("has no observations: only the simulator can make them from the recorded states")
    elif not state:
        notes[ACTION] = WarningText(
            f"no key is known as the robot's state; pass --map state=KEY[+KEY...] to make an {STATE}"
        )
    return Known(
        columns,
        tuple(cameras),
        meanings,
        per_frame=("obs/", "rewards", "dones"),
        left_out=dummy_states(arrays),
        incidental=tuple(feature for feature in columns if feature.startswith(SIM_STATE)),
        final_observation=True,
        notes=notes,
    )


def _state(observations: Arrays, isaac_order: str) -> tuple[list[str], dict[str, Meaning]]:
    """Return the keys of the state and what their columns mean: robosuite's arms, Isaac Lab's, or a guess."""
    state: list[str] = []
    meanings: dict[str, Meaning] = {}
    for arm in map("robot{}_".format, itertools.count()):
        if f"obs/{arm}eef_pos" not in observations:
            break
        state += [f"obs/{arm}{part}" for part in _ARM_STATE if f"obs/{arm}{part}" in observations]
        meanings.update(_pose_meanings(arm, "xyzw"))
    if not state and all(key in observations for key in _ISAAC_STATE[:2]):
        return [key for key in _ISAAC_STATE if key in observations], _pose_meanings("", isaac_order)
    return state or list(guess_roles(observations).get(STATE, ())), meanings


def dummy_states(arrays: Arrays) -> dict[str, str]:
    """Outside robosuite, `states` may be a placeholder."""
    states, actions = arrays.get("states"), arrays.get("actions")
    is_dummy = states and actions and not (states.width and 0 <= states.rows - actions.rows <= 1)
    return {"states": "as it holds no state for each frame"} if is_dummy else {}


def _pose_meanings(arm: str, order: str) -> dict[str, Meaning]:
    rotation = Rotation(0, "quat_xyzw" if order == "xyzw" else "quat_wxyz")
    return {
        f"obs/{arm}eef_pos": Meaning(tuple(f"{arm}eef_{axis}" for axis in "xyz")),
        f"obs/{arm}eef_quat": Meaning(tuple(f"{arm}eef_q{axis}" for axis in order), (rotation,)),
    }
