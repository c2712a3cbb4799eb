"""Reads folders take_<n>, each with log.csv, task.txt and one image a row in front/000000.jpg and so on."""

from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np

from robodata import DataError, Describe
from robodata.extend import Camera, Episode, EpisodeRef, Feature, Schema, Source, file_frames

FRONT = "observation.images.front"
JOINTS = ("shoulder", "elbow", "gripper")  # log.csv has a heading, then three positions and three targets a row
SCHEMA = Schema(
    features={
        "observation.state": Feature("float32", (3,), JOINTS),
        "action": Feature("float32", (3,), JOINTS, delta=False),
    },
    cameras={FRONT: Camera(width=64, height=48)},
    fps=Fraction(10),
    robot="desk_arm",
)


def detect(path: Path) -> bool:
    return any(path.glob("take_*/log.csv"))


def scan(path: Path, describe: Describe) -> Source:
    episodes = [
        EpisodeRef(
            number=int(log.parent.name.removeprefix("take_")),
            file=log.relative_to(path).as_posix(),
            length=len(log.read_bytes().strip().splitlines()[1:]),
            task=task_file(log).read_text(encoding="utf-8-sig").strip(),
        )
        for log in path.glob("take_*/log.csv")
    ]
    episodes.sort(key=lambda ref: ref.number)
    # Every other file that is read. A resumed run notices a change in these, and the rest are reported as left out.
    files = [file for ref in episodes for file in (task_file(path / ref.file), *images(path / ref.file, ref.length))]
    return Source(path, SCHEMA, episodes, partial(load, path), files=files)


def task_file(log: Path) -> Path:
    return log.with_name("task.txt")


def images(log: Path, length: int) -> list[Path]:
    return [log.parent / f"front/{frame:06}.jpg" for frame in range(length)]


def load(root: Path, ref: EpisodeRef) -> Episode:
    log = root / ref.file
    rows = np.loadtxt(log, delimiter=",", skiprows=1, ndmin=2)
    if rows.shape[1] != 6:
        raise DataError.at(log, f"has {rows.shape[1]} columns, not 6")
    columns = {"observation.state": rows[:, :3], "action": rows[:, 3:]}
    return Episode(len(rows), columns, {FRONT: file_frames(images(log, len(rows)))})
