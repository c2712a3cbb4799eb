"""Tells the HDF5 layouts apart."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from pathlib import Path

import h5py

from robodata.errors import DataError
from robodata.readers.files import natural
from robodata.readers.hdf5.access import DAMAGE, hdf5_files, member, open_file

GENERIC = "hdf5"
# Each layout and the keys that mark it, of which a file has every one. * is one of its first demonstrations.
_SIGNS = (
    ("h2r", ("cam_data/human_camera",)),
    ("h2r", ("cam_data/robot_camera",)),
    ("aloha", ("observations/qpos", "action")),
    ("libero", ("data/*/obs/agentview_rgb",)),
    ("robomimic", ("data/*/actions",)),
)
_FILES_ASKED, _FILES_TRIED, _DEMOS_TRIED = 12, 500, 3


def demos_of(file: h5py.File) -> list[str]:
    """The names of the demonstrations under /data, in order."""
    data = member(file, "data")
    names = data if isinstance(data, h5py.Group) else ()
    return sorted((name for name in names if isinstance(name, str) and re.match(r"demo_?\d", name)), key=natural)


def layout_of(path: Path) -> str | None:
    """The layout that most of the first readable files have. Files of no known layout count only if all are such."""
    files = list(itertools.islice(hdf5_files(path), _FILES_TRIED))
    votes = Counter(itertools.islice(filter(None, map(_vote, files)), _FILES_ASKED))
    return next((name for name, _ in votes.most_common() if name != GENERIC), GENERIC if files else None)


def _vote(path: Path) -> str | None:
    try:
        with open_file(path) as file:
            return layout_of_file(file)
    except (DataError, *DAMAGE):
        return None


def layout_of_file(file: h5py.File) -> str:
    demos = demos_of(file)[:_DEMOS_TRIED] or ["*"]
    for layout, keys in _SIGNS:
        # ALOHA's two keys are common names. As groups, of joints or of robots, they are some other layout's.
        kinds = h5py.Dataset if layout == "aloha" else (h5py.Dataset, h5py.Group)
        if all(any(isinstance(member(file, key.replace("*", demo)), kinds) for demo in demos) for key in keys):
            return layout
    return GENERIC
