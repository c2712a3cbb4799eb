"""ALOHA, Mobile ALOHA and ACT: an HDF5 file for each episode. Images are raw, or one JPEG in each row."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import h5py

from robodata.episode import ACTION, STATE, Source
from robodata.errors import DataError, WarningText, some
from robodata.options import Describe
from robodata.readers.hdf5 import access, core
from robodata.readers.hdf5.detect import layout_of
from robodata.readers.layout import naming
from robodata.readers.layout.arrays import Arrays, rate_of
from robodata.readers.layout.mapping import KeyMap, read_map
from robodata.readers.layout.records import CameraArray, Known, Meaning
from robodata.readers.own_outputs import output_format

_FPS = Fraction(50)
_ARM = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate", "gripper")
_JOINTS = Meaning(tuple(f"{side}_{joint}" for side in ("left", "right") for joint in _ARM), delta=False)
_QPOS, _BASE, _IMAGES = "observations/qpos", "base_action", "observations/images/"
_KNOWN = Known(
    columns={
        STATE: (_QPOS,),
        ACTION: ("action",),
        "observation.velocity": ("observations/qvel",),
        "observation.effort": ("observations/effort",),
    },
    meanings={
        **dict.fromkeys((_QPOS, "observations/qvel", "observations/effort", "action"), _JOINTS),
        _BASE: Meaning(("base_linear_velocity", "base_angular_velocity"), delta=False),
    },
    per_frame=("observations/",),
)
_MOBILE = replace(
    _KNOWN,
    columns={**_KNOWN.columns, ACTION: ("action", _BASE), "action.base": (_BASE,)},
    notes={ACTION: "action ends with the base's two velocities; --map action=action keeps them apart, as action.base"},
)


Options = core.Options


def detect(path: Path) -> bool:
    return layout_of(path) == "aloha"


def scan(path: Path, describe: Describe) -> Source:
    # `--to aloha` writes any robot's data, so ALOHA's rate and joints say nothing about it.
    is_own_output = output_format(path) == "aloha"
    known, usual_fps = (_known_of_any_robot, None) if is_own_output else (_known, _FPS)
    knows_rate = describe.src_fps is not None or read_map(describe.map).fps is not None

    def survey(file: h5py.File, path: Path, keymap: KeyMap) -> Iterator[core.Found]:
        notices = []
        if usual_fps and not knows_rate and rate_of(access.attribute(file, naming.RATE_NAMES)) is None:
            notices.append(f"read at ALOHA's {_FPS} fps, as the files store no rate; pass --src-fps if yours differs")
        qpos = access.member(file, _QPOS)
        robot = "aloha" if getattr(qpos, "shape", ())[1:] == (len(_JOINTS.names),) else None
        if robot and access.member(file, _BASE) is not None:
            robot = "mobile_aloha"
        # The rows of compress_len are not labelled with their cameras, and a JPEG says where it ends.
        found = core.Found(known, robot=robot, skip=("compress_len",), used=("compress",), notices=tuple(notices))
        yield replace(found, may_hold_several=True)

    source = core.scan(path, describe, "aloha", survey, usual_fps)
    if describe.color or not any(c.bgr for ref in source.episodes if ref.detail for c in ref.detail.layout.cameras):
        return source
    notice = WarningText(
        "red and blue are swapped back, as ALOHA's recorder swaps them in JPEGs; pass --color rgb if yours does not"
    )
    return replace(source, notices=(*source.notices, notice))


def _known_of_any_robot(arrays: Arrays) -> Known:
    return replace(_known(arrays), meanings={})


def _known(arrays: Arrays) -> Known:
    if _QPOS not in arrays:
        raise DataError.at("", f"is not an ALOHA file: it has no {_QPOS}, only {some(arrays) or 'nothing'}")
    # The recorder hands RGB to OpenCV's JPEG encoder, which takes it for BGR.
    cameras = tuple(
        CameraArray(naming.camera_name(key, "colour"), key, bgr=array.still is not None)
        for key, array in arrays.items()
        if key.startswith(_IMAGES) and naming.picture_kind(key, array) not in ("depth", "labels")
    )
    return replace(_MOBILE if _BASE in arrays else _KNOWN, cameras=cameras)
