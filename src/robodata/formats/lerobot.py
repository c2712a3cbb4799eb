"""LeRobot's paths, and how features are spelled in `info.json` and typed in parquet."""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from robodata.episode import Camera, Feature
from robodata.formats.columns import array_of, array_of_numbers, values_of

INFO = "meta/info.json"
STATS = "meta/stats.json"
TASKS = "meta/tasks.parquet"
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
CHUNK_SIZE = 1000

# v2.1 has one file an episode, and its tables are JSON Lines.
V21_DATA_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
V21_VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
V21_TASKS = "meta/tasks.jsonl"
V21_EPISODES = "meta/episodes.jsonl"
V21_EPISODE_STATS = "meta/episodes_stats.jsonl"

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

# Depth video holds 12-bit codes. These entries of its `info` give them their meaning, with lerobot's defaults.
_DEPTH_CODES = 4096
_QUANTISATION = {"video.depth_min": 0.01, "video.depth_max": 10.0, "video.shift": 3.5, "video.use_log": True}
UNITS_A_METRE = {"m": 1, "mm": 1000}


def is_dataset(folder: Path) -> bool:
    return (folder / INFO).is_file()


def numbered(template: str, number: int, **fields: str) -> str:
    """The path of the nth file of its kind."""
    chunk, file = divmod(number, CHUNK_SIZE)
    return template.format(chunk_index=chunk, file_index=file, episode_chunk=chunk, episode_index=number, **fields)


def quantisation(camera: Camera) -> tuple[float, ...]:
    """A depth video's least and greatest depth and its shift, in metres, and whether its scale is logarithmic."""
    return tuple(usual if camera.info.get(name) is None else camera.info[name] for name, usual in _QUANTISATION.items())


def depth_of_codes(camera: Camera, unit: str) -> np.ndarray:
    """The depth that each code of a depth video stands for, as float32."""
    low, high, shift, logarithmic = quantisation(camera)
    if logarithmic:
        metres = np.geomspace(low + shift, high + shift, _DEPTH_CODES) - shift
    else:
        metres = np.linspace(low, high, _DEPTH_CODES)
    return (metres * UNITS_A_METRE[unit]).astype(np.float32)


def feature_entry(feature: Feature, fps: int | float) -> dict[str, Any]:
    dtype = "int64" if feature.dtype == "task" else feature.dtype
    names = None if feature.names is None else list(feature.names)
    rate = {"fps": fps} if "fps" in feature.info else {}
    return {"dtype": dtype, "shape": list(feature.shape), "names": names, **feature.info, **rate}


def camera_entry(camera: Camera, fps: int | float, v21: bool = False) -> dict[str, Any]:
    """Spelled as lerobot spells it in that version, because its own merge compares these entries."""
    channels = 1 if camera.depth_unit else 3
    entry: dict[str, Any] = {
        "dtype": camera.stored,
        "shape": [camera.height, camera.width, channels],
        "names": ["height", "width", "channels"],
    }
    marker = "video.is_depth_map" if v21 and camera.stored == "video" else "is_depth_map"
    depth = {marker: True, "depth_unit": camera.depth_unit} if camera.depth_unit else {}
    if camera.stored == "video":
        entry["info"] = {
            **{name: value for name, value in camera.info.items() if not name.endswith("is_depth_map")},
            "video.height": camera.height,
            "video.width": camera.width,
            "video.codec": camera.codec,
            "video.pix_fmt": camera.pix_fmt,
            "video.fps": fps,
            "video.channels": channels,
            "has_audio": False,
            marker: False,
            **depth,
        }
    elif depth:
        entry["info"] = depth
    return entry


def to_arrow(values: np.ndarray, feature: Feature) -> pa.Array:
    """A column of shape (frames, *shape) as lerobot reads it: scalars, fixed-size lists, or nested lists."""
    if feature.arrow_type is not None:
        column = pa.array(list(values[:, 0]), storage_type(feature.arrow_type))
        # A cast gives a field of no type, within a list, the wrong length.
        return column if column.type == feature.arrow_type else column.cast(feature.arrow_type)
    if len(feature.shape) > 1:
        return nested_lists(values)
    flat = _flat(values)
    return flat if feature.shape == (1,) else pa.FixedSizeListArray.from_arrays(flat, feature.shape[0])


def storage_type(arrow_type: pa.DataType) -> pa.DataType:
    """The type with each extension within it, such as JSON, replaced by what stores it. Only that can be built."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        return storage_type(arrow_type.storage_type)
    if pa.types.is_struct(arrow_type):
        return pa.struct([field.with_type(storage_type(field.type)) for field in arrow_type])
    if pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type):
        return pa.list_(arrow_type.value_field.with_type(storage_type(arrow_type.value_type)))
    return arrow_type


def common_type(types: Iterable[pa.DataType]) -> pa.DataType | None:
    """One type that holds the values of all, if there is any.

    lerobot infers a language column's type for each file, so a field that a file leaves empty has none there.
    """
    first, *rest = distinct = dict.fromkeys(types)
    others = [kind for kind in rest if kind != first]  # equal types can have different hashes
    try:
        schemas = [pa.schema({"column": storage_type(kind)}) for kind in distinct]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type if others else first
    except pa.ArrowException:
        return None


def _flat(values: np.ndarray) -> pa.Array:
    flat = values.reshape(-1)
    return array_of(flat.tolist(), pa.string()) if flat.dtype.kind in "OUS" else array_of_numbers(flat)


def nested_lists(values: np.ndarray) -> pa.Array:
    column = _flat(values)
    for size in reversed(values.shape[1:]):
        column = pa.ListArray.from_arrays(_flat(np.arange(0, len(column) + 1, size, dtype=np.int32)), column)
    return column


def from_arrow(column: pa.Array, shape: tuple[int, ...]) -> np.ndarray:
    """The values of a scalar or list column, as an array of shape (frames, *shape)."""
    # Sliced by hand: `flatten` would import pyarrow.compute, a tenth of a small job's time, and pass uneven rows.
    flat, even = column, True
    while even and isinstance(flat, (pa.FixedSizeListArray, pa.ListArray, pa.LargeListArray)):
        if isinstance(flat, pa.FixedSizeListArray):
            start, stop = flat.offset * flat.type.list_size, (flat.offset + len(flat)) * flat.type.list_size
        else:
            bounds = values_of(flat.offsets)
            start, stop, widths = int(bounds[0]), int(bounds[-1]), bounds[1:] - bounds[:-1]
            even = not (widths != widths[:1]).any()
        even = even and not flat.null_count
        flat = flat.values[start:stop]
    if not even or len(flat) != len(column) * math.prod(shape):
        raise ValueError(f"its rows do not all hold {math.prod(shape)} values")
    return values_of(flat).reshape(len(column), *shape)
