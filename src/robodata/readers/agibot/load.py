"""Opens one episode of AgiBot World."""

from __future__ import annotations

import functools
import io
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np

from robodata.episode import CAMERA_PREFIX
from robodata.errors import DataError
from robodata.formats.subtasks import Span
from robodata.readers.agibot.files import Media
from robodata.readers.agibot.motion import add_motion
from robodata.readers.hdf5 import access
from robodata.readers.hdf5.datasets import datasets_of
from robodata.readers.layout.arrays import Array, size_errors
from robodata.readers.layout.footage import encoded_footage, image_footage, video_footage
from robodata.readers.layout.recording import Footage, Recording
from robodata.readers.layout.records import CameraArray
from robodata.video.frames import EncodedFrames
from robodata.video.member import Member

_MAX_PROPRIO_BYTES = 1 << 30


@dataclass(frozen=True)
class Place:
    media: Media
    proprio: Path | Member
    subtasks: list[Span] | None


def open_episode(path: Path, place: Place) -> Recording:
    recording = Recording(robot="a2d", subtasks=place.subtasks, files=[_on_disk(place.proprio)])
    add_motion(recording, _proprio_arrays(place.proprio))
    for name, video in sorted(place.media.videos.items()):
        recording.add_camera(CameraArray(CAMERA_PREFIX + name, name), functools.partial(_video, video))
    for name, rows in place.media.depth.items():
        camera = CameraArray(CAMERA_PREFIX + name, name, depth_unit="mm")
        recording.add_camera(camera, functools.partial(_depth, place.media.holder, name, np.asarray(rows)))
    return recording


def _on_disk(file: Path | Member) -> Path:
    return file.archive if isinstance(file, Member) else file


def _proprio_arrays(file: Path | Member) -> dict[str, np.ndarray]:
    if file.stat().st_size > _MAX_PROPRIO_BYTES:
        raise DataError.at(file, f"is over the limit of {_MAX_PROPRIO_BYTES >> 30} GiB")
    try:
        with h5py.File(io.BytesIO(file.read_bytes())) if isinstance(file, Member) else access.open_file(file) as opened:
            datasets = datasets_of(opened)
            rows = {key: Array((1, *own.shape), own.dtype) for key, own in datasets.items()}
            if errors := size_errors(rows, 1):
                raise DataError.at(file, errors[0])
            return {key: own[...] for key, own in datasets.items()}
    except access.DAMAGE as error:
        raise DataError.at(file, f"the HDF5 file is damaged: {error}") from None


def _video(path: Path) -> Footage:
    return replace(video_footage(path)[0], files=(_on_disk(path),))


def _depth(holder: Path, name: str, rows: np.ndarray) -> Footage:
    """`rows` are as in `Media.depth`."""
    if len(gaps := np.flatnonzero(rows[:, 0] != np.arange(len(rows)))):
        raise DataError.at("", f"depth/{name}_{gaps[0]:06}.png is missing")
    if holder.is_dir():
        return image_footage([holder / f"depth/{name}_{number:06}.png" for number in range(len(rows))])
    images = _InTar([Member(holder, name, offset, size) for _, offset, size in rows.tolist()])
    return encoded_footage(EncodedFrames(functools.partial(nullcontext, images), len(rows), f"{holder} ({name})"))


@dataclass(frozen=True)
class _InTar:
    members: list[Member]

    def __getitem__(self, row: int) -> bytes:
        return self.members[row].read_bytes()
