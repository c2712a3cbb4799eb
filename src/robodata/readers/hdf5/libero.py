"""LIBERO: an HDF5 file for each task. It has robomimic's structure, and stores images bottom row first."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import h5py

from robodata.episode import ACTION, STATE, Rotation, Source
from robodata.errors import WarningText
from robodata.options import Describe
from robodata.readers.hdf5 import access, core
from robodata.readers.hdf5.detect import layout_of
from robodata.readers.hdf5.robomimic import POSE, SIM_STATE, demonstrations, dummy_states
from robodata.readers.layout import naming
from robodata.readers.layout.arrays import Arrays
from robodata.readers.layout.mapping import KeyMap
from robodata.readers.layout.records import CameraArray, Known, Meaning

_FPS = Fraction(20)
_USED_ATTRIBUTES = ("problem_info", "macros_image_convention")
_ORIGINAL_ATTRIBUTES = (*_USED_ATTRIBUTES, "bddl_file_name")  # regenerated files have none
_MEANINGS = {
    "actions": Meaning(
        (*POSE, "gripper"), delta=True, target_rotations=(Rotation(3, "axis_angle"),)
    ),  # -1 opens the gripper
    "obs/ee_states": Meaning(POSE, (Rotation(3, "axis_angle"),)),
    "obs/ee_pos": Meaning(POSE[:3]),
    "obs/ee_ori": Meaning(POSE[3:], (Rotation(0, "axis_angle"),)),
    "obs/gripper_states": Meaning(("gripper_0", "gripper_1")),
}
_FLIPPED = (
    "images are flipped top to bottom, as LIBERO stores them upside down; "
    "--orient rotate gives the mirrored view that OpenVLA was trained on, and --orient keep leaves them"
)
_ONE_STEP_LATE = WarningText(
    "LIBERO's own files store in each row the observation from after that row's action, so a frame's action has "
    "already been carried out in its images and state. The rows are kept as stored"
)
_UNSURE = WarningText("files without LIBERO's attributes are regenerated, and may be upright already: look at an image")


Options = core.Options


def detect(path: Path) -> bool:
    return layout_of(path) == "libero"


def scan(path: Path, describe: Describe) -> Source:
    return core.scan(path, describe, "libero", functools.partial(_survey, describe.orient is None), _FPS)


def _survey(turns: bool, file: h5py.File, path: Path, keymap: KeyMap) -> Iterator[core.Found]:
    demos = [found for found, _ in demonstrations(file, keymap)]
    data = file["data"]
    upside_down = access.text_of(data.attrs.get("macros_image_convention")) != "opencv"
    task = _instruction(data)
    notices = [] if task else ["files without a language_instruction take their task from their name"]
    if turns:
        notices += [_FLIPPED] if upside_down else ["images in the opencv convention are taken to be upright"]
        notices += [] if len(data.attrs) else [_UNSURE]
    if any(name in data.attrs for name in _ORIGINAL_ATTRIBUTES):
        notices.append(_ONE_STEP_LATE)
    task = task or re.sub(r"^.*SCENE\d+_|_demo$", "", path.stem).replace("_", " ")
    for found in demos:
        known = functools.partial(_known, upside_down)
        found = replace(found, notices=(*found.notices, *notices), used=(*found.used, *_USED_ATTRIBUTES))
        yield replace(found, known=known, task=task, robot=found.robot or "panda")


def _instruction(data: h5py.Group) -> str | None:
    text = access.json_attribute(data, "problem_info").get("language_instruction")
    if isinstance(text, list):  # of words, or of letters
        pieces = [str(piece) for piece in text]
        text = ("" if all(len(piece) == 1 for piece in pieces) else " ").join(pieces)
    return " ".join(text.strip().strip('"').split()) or None if isinstance(text, str) else None


def _known(upside_down: bool, arrays: Arrays) -> Known:
    kinds = {key: naming.picture_kind(key, array) for key, array in arrays.items()}
    pose = ("obs/ee_states",) if "obs/ee_states" in arrays else ("obs/ee_pos", "obs/ee_ori")
    why = "as LIBERO's depth is in no unit of length (a mapping file can give it a depth_unit)"
    return Known(
        {STATE: (*pose, "obs/gripper_states"), ACTION: ("actions",), SIM_STATE: ("states",)},
        tuple(CameraArray(naming.camera_name(key, kind), key) for key, kind in kinds.items() if kind == "colour"),
        _MEANINGS,
        per_frame=("obs/", "rewards", "dones"),
        left_out={**dummy_states(arrays), **{key: why for key, kind in kinds.items() if kind == "depth"}},
        incidental=(SIM_STATE,),
        upside_down=upside_down,
    )
