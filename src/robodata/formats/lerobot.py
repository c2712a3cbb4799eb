"""LeRobot's paths, and how features are spelled in `info.json` and typed in parquet."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from robodata.episode import Camera, Feature

INFO = "meta/info.json"
STATS = "meta/stats.json"
TASKS = "meta/tasks.parquet"
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
CHUNK_SIZE = 1000

# lerobot compares times in float32, within 1e-4 s, which fails on scattered frames from 1,024 s into a file.
MAX_VIDEO_SECONDS = 1000

INDEX_FEATURES = {
    "timestamp": Feature("float32"),
    "frame_index": Feature("int64"),
    "episode_index": Feature("int64"),
    "index": Feature("int64"),
    "task_index": Feature("int64"),
}
IMAGE_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def is_dataset(folder: Path) -> bool:
    return (folder / INFO).is_file()


def numbered(template: str, number: int, **fields: str) -> str:
    """The path of the nth file of its kind."""
    return template.format(chunk_index=number // CHUNK_SIZE, file_index=number % CHUNK_SIZE, **fields)


def feature_entry(feature: Feature) -> dict[str, Any]:
    dtype = "int64" if feature.dtype == "task" else feature.dtype
    names = None if feature.names is None else list(feature.names)
    return {"dtype": dtype, "shape": list(feature.shape), "names": names, **feature.info}


def camera_entry(camera: Camera, fps: int | float) -> dict[str, Any]:
    """Spelled as lerobot spells it, because its own merge compares these entries."""
    channels = 1 if camera.depth_unit else 3
    entry: dict[str, Any] = {
        "dtype": camera.stored,
        "shape": [camera.height, camera.width, channels],
        "names": ["height", "width", "channels"],
    }
    depth = {"is_depth_map": True, "depth_unit": camera.depth_unit} if camera.depth_unit else {}
    if camera.stored == "video":
        entry["info"] = {
            **camera.info,
            "video.height": camera.height,
            "video.width": camera.width,
            "video.codec": camera.codec,
            "video.pix_fmt": camera.pix_fmt,
            "video.fps": fps,
            "video.channels": channels,
            "has_audio": False,
            "is_depth_map": False,
            **depth,
        }
    elif depth:
        entry["info"] = depth
    return entry


def to_arrow(values: np.ndarray, feature: Feature) -> pa.Array:
    """A column of shape (frames, *shape) as lerobot reads it: scalars, fixed-size lists, or nested lists."""
    if feature.arrow_type is not None:
        return pa.array(list(values[:, 0]), feature.arrow_type)
    if len(feature.shape) > 1:
        return nested_lists(values)
    flat = pa.array(values.reshape(-1), pa.string() if feature.dtype == "string" else None)
    return flat if feature.shape == (1,) else pa.FixedSizeListArray.from_arrays(flat, feature.shape[0])


def nested_lists(values: np.ndarray) -> pa.Array:
    column = pa.array(values.reshape(-1))
    for size in reversed(values.shape[1:]):
        column = pa.ListArray.from_arrays(np.arange(0, len(column) + 1, size, dtype=np.int32), column)
    return column


def from_arrow(column: pa.Array, shape: tuple[int, ...]) -> np.ndarray:
    """The values of a scalar or list column, as an array of shape (frames, *shape)."""
    flat = column
    while hasattr(flat.type, "value_type") and hasattr(flat, "flatten"):
        flat = flat.flatten()
    if len(flat) != len(column) * math.prod(shape):
        raise ValueError(f"its rows do not all hold {math.prod(shape)} values")
    return flat.to_numpy(zero_copy_only=False).reshape(len(column), *shape)
