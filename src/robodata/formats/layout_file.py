"""The side files of an RLDS, HDF5 or Zarr output. They hold what those formats have no place for.

With them, robodata reads the output back with the names, rate, splits and episode fields that it was written with.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robodata.episode import Camera, Feature, Schema, as_rate, rate_number

LAYOUT = "meta/robodata_layout.json"
EPISODES = "meta/robodata_episodes.jsonl"  # the split and the fields of each episode
FORMATS = ("rlds", "robomimic", "aloha", "zarr")
# What reading a damaged side file can raise.
DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


@dataclass(frozen=True)
class Layout:
    format: str
    path: str  # of the data, within the output
    schema: Schema
    keys: Mapping[str, str]  # under which each feature and camera is stored
    fillers: tuple[str, ...] = ()  # patterns of the features that a reader finds, and that the source did not have

    def to_json(self) -> dict[str, Any]:
        schema = self.schema
        return {
            "format": self.format,
            "path": self.path,
            "fps": rate_number(schema.fps) if schema.fps else None,
            "robot": schema.robot,
            "features": {
                name: {"key": self.keys[name], "dtype": f.dtype, "shape": f.shape, "names": f.names}
                for name, f in schema.features.items()
            },
            "cameras": {
                name: {"key": self.keys[name], "width": c.width, "height": c.height, "depth_unit": c.depth_unit}
                for name, c in schema.cameras.items()
            },
            "fillers": self.fillers,
        }


def read_layout(output: Path) -> Layout:
    """Raises one of `DAMAGE`."""
    data = json.loads((output / LAYOUT).read_bytes())
    if data["format"] not in FORMATS or not (output / data["path"]).resolve().is_relative_to(output.resolve()):
        raise ValueError("its format or path is not one that robodata writes")
    features = {
        name: Feature(
            str(entry["dtype"]), tuple(map(int, entry["shape"])), tuple(map(str, entry["names"] or ())) or None
        )
        for name, entry in data["features"].items()
    }
    cameras = {
        name: Camera(int(entry["width"]), int(entry["height"]), depth_unit=entry["depth_unit"])
        for name, entry in data["cameras"].items()
    }
    schema = Schema(features, cameras, as_rate(data["fps"]) if data["fps"] else None, data["robot"])
    keys = {name: str(entry["key"]) for name, entry in {**data["features"], **data["cameras"]}.items()}
    return Layout(data["format"], data["path"], schema, keys, tuple(data["fillers"]))


def write_episodes(output: Path, episodes: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
    with (output / EPISODES).open("w", encoding="ascii", newline="\n") as file:
        file.writelines(json.dumps({"split": split, "fields": fields}) + "\n" for split, fields in episodes)


def read_episodes(output: Path) -> list[tuple[str, dict[str, Any]]]:
    """Return the split and the fields of each episode. Raises one of `DAMAGE`."""
    with (output / EPISODES).open("rb") as file:
        return [(str(row["split"]), dict(row["fields"])) for row in map(json.loads, file)]
