"""The folder in which `robodata.Writer` keeps finished episodes until they go into the dataset.

It holds a schema, and one folder an episode, which gets its name only once it is whole.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from robodata.episode import Camera, Feature, Schema

SCHEMA = "robodata_spool.json"
FACTS = "episode.json"  # the length, tasks, split, fields and image statistics
_COLUMNS = "columns.npz"
_TASK_NUMBERS = "tasks"


def episode_folder(spool: Path, number: int) -> Path:
    return spool / f"episode-{number:09d}"


def episode_folders(spool: Path) -> list[Path]:
    return sorted(spool.glob("episode-*"))


def video_file(episode: Path, camera: int) -> Path:
    return episode / f"camera-{camera}.mp4"


def image_file(episode: Path, camera: int, frame: int) -> Path:
    """A PNG file, or a TIFF file of floats."""
    return episode / f"camera-{camera}-{frame}.image"


def schema_json(schema: Schema) -> dict[str, Any]:
    features = {
        key: {name: getattr(feature, name) for name in ("dtype", "shape", "names", "info")}
        for key, feature in schema.features.items()
    }
    cameras = {key: dataclasses.asdict(camera) for key, camera in schema.cameras.items()}
    return {"fps": str(schema.fps), "robot": schema.robot, "features": features, "cameras": cameras}


def read_schema(spool: Path) -> Schema:
    stored = json.loads((spool / SCHEMA).read_bytes())
    features = {
        key: Feature(own["dtype"], tuple(own["shape"]), own["names"] and tuple(own["names"]), info=own["info"])
        for key, own in stored["features"].items()
    }
    cameras = {key: Camera(**own) for key, own in stored["cameras"].items()}
    return Schema(features, cameras, Fraction(stored["fps"]), stored["robot"])


def write_episode(
    episode: Path, schema: Schema, columns: Mapping[str, np.ndarray], tasks: list[str], facts: Mapping[str, Any]
) -> None:
    """Write all of an episode but its images. Columns are stored by position, as a name may be any text."""
    numbers: dict[str, int] = {}
    arrays: dict[str, Any] = {_TASK_NUMBERS: np.array([numbers.setdefault(task, len(numbers)) for task in tasks])}
    for at, (key, feature) in enumerate(schema.features.items()):
        arrays[str(at)] = columns[key] if feature.numeric else columns[key].astype(str)
    np.savez(episode / _COLUMNS, **arrays)
    (episode / FACTS).write_text(json.dumps({"length": len(tasks), "tasks": list(numbers), **facts}), encoding="ascii")


def read_facts(episode: Path) -> dict[str, Any]:
    return dict(json.loads((episode / FACTS).read_bytes()))


def read_columns(episode: Path, schema: Schema, tasks: list[str]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the columns, and the task of each frame."""
    with np.load(episode / _COLUMNS) as arrays:
        columns = {
            key: arrays[str(at)] if feature.numeric else arrays[str(at)].astype(object)
            for at, (key, feature) in enumerate(schema.features.items())
        }
        return columns, np.array(tasks, object)[arrays[_TASK_NUMBERS]]
