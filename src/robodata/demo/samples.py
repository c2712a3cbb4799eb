"""The samples that the guides work on. Each has the flaws that its guide shows how to handle."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from robodata import api
from robodata.demo.bags import write_bag
from robodata.demo.scene import SIZE, Take, next_rows
from robodata.episode import ACTION, STATE
from robodata.errors import DataError, unknown
from robodata.run.recording.writer import Writer

_TASK = "put the cube on the plate"
_SHRINK = 2
_JOINTS = ("shoulder", "elbow", "gripper")


class _Episode(NamedTuple):
    state: np.ndarray  # the joints in radians, and the gripper from 0 to 1
    images: np.ndarray

    @classmethod
    def of(cls, take: Take) -> _Episode:
        return cls(np.column_stack([take.joints(), take.opening]).astype(np.float32), take.images(shrink=_SHRINK))


def _takes(number: int, seed: int) -> Iterator[Take]:
    random = np.random.default_rng(seed)
    return (Take.draw(random) for _ in range(number))


def _hdf5(folder: Path) -> None:
    """A layout of a lab's own: unusual keys, BGR images, and no frame rate."""
    folder.mkdir()
    for number, (state, images) in enumerate(map(_Episode.of, _takes(3, seed=1))):
        with h5py.File(folder / f"take_{number}.h5", "w") as file:
            file["arm/angles"], file["arm/jaw"], file["cmd"] = state[:, :2], state[:, 2], next_rows(state)
            file.create_dataset("cam0/frames", data=images[..., ::-1], chunks=(1, *images.shape[1:]), compression=1)
            file.attrs["goal"] = _TASK


def _bags(folder: Path) -> None:
    folder.mkdir()
    for number, (state, images) in enumerate(map(_Episode.of, _takes(3, seed=2))):
        write_bag(folder / f"run_{number}", images, state, _JOINTS)


def _days(folder: Path) -> None:
    """Tuesday has an aborted take. Wednesday has another rate, and another name for the camera."""
    whole, aborted = _takes(2, seed=4)
    _write_lerobot(folder / "1_monday", map(_Episode.of, _takes(2, seed=3)))
    _write_lerobot(folder / "2_tuesday", map(_Episode.of, [whole, aborted[:9]]))
    _write_lerobot(folder / "3_wednesday", (_Episode.of(take[::2]) for take in _takes(2, seed=5)), "front", 15)


def _flawed(folder: Path) -> None:
    """Episode 2 was aborted, and the camera freezes in episode 5."""
    episodes = [_Episode.of(take[:9] if number == 2 else take) for number, take in enumerate(_takes(8, seed=6))]
    episodes[5].images[20:] = episodes[5].images[20]
    _write_lerobot(folder, episodes)


def _clean(folder: Path) -> None:
    _write_lerobot(folder, map(_Episode.of, _takes(4, seed=7)))


def _rlds(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        _clean(source := Path(scratch, "cube_on_plate"))
        api.convert(source, folder, to="rlds")


def _write_lerobot(folder: Path, episodes: Iterable[_Episode], camera: str = "top", fps: int = 30) -> None:
    joints = {"dtype": "float32", "shape": (len(_JOINTS),), "names": list(_JOINTS)}
    video = {"dtype": "video", "shape": (SIZE[1] // _SHRINK, SIZE[0] // _SHRINK, 3)}
    features = {STATE: joints, ACTION: joints, (key := f"observation.images.{camera}"): video}
    with Writer(folder, fps=fps, features=features, robot_type="two_link", codec="h264") as writer:
        for state, images in episodes:
            writer.add_episode({STATE: state, ACTION: next_rows(state), key: images}, task=_TASK)


SAMPLES: dict[str, Callable[[Path], None]] = {
    "hdf5": _hdf5,
    "bags": _bags,
    "days": _days,
    "flawed": _flawed,
    "lerobot": _clean,
    "rlds": _rlds,
}


def draw_sample(name: str, parent: Path) -> Path:
    """Write the sample into a new folder of its name under `parent`, and return that folder."""
    if name not in SAMPLES:
        raise unknown("sample", name, SAMPLES)
    folder = parent / name
    if folder.exists():
        raise DataError.at(folder, "exists already", "delete it, or name another folder: robodata demo DIR")
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=parent) as scratch:  # so that the sample is whole or absent
            SAMPLES[name](Path(scratch, name))
            Path(scratch, name).rename(folder)
    except OSError as error:
        raise DataError.at(folder, f"cannot be written: {error.strerror or error}") from None
    return folder
