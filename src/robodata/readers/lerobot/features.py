"""Works out a dataset's features from its files, using `info.json` only for what the files cannot say."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from robodata.episode import Camera, Feature
from robodata.formats.lerobot import INDEX_FEATURES
from robodata.readers.lerobot.meta import is_number

_LANGUAGE_COLUMNS = ("language_persistent", "language_events")
_KEPT_VIDEO_INFO = ("g", "crf", "preset", "fast_decode", "video_backend", "extra_options")
_DEPTH_INFO = ("depth_min", "depth_max", "shift", "use_log")


def _flat_names(names: Any) -> list[Any]:
    """Names come as a list, a list in a list, or a table such as {"motors": [...]}."""
    if isinstance(names, dict):
        if names and all(is_number(value) for value in names.values()):
            return sorted(names, key=names.__getitem__)
        names = list(names.values())
    return [name for part in names for name in _flat_names(part)] if isinstance(names, list) else [names]


def _declared_shape(entry: Mapping[str, Any]) -> tuple[int, ...]:
    shape = entry.get("shape")
    return tuple(map(int, shape)) if isinstance(shape, list) and shape and all(map(is_number, shape)) else (1,)


def _feature(dtype: str, shape: tuple[int, ...], entry: Mapping[str, Any]) -> Feature:
    flat = _flat_names(entry.get("names"))
    named = (len(flat),) == shape and all(isinstance(name, str) for name in flat)
    # The rate belongs to the dataset, and a copy of it here would go stale.
    info = {key: value for key, value in entry.items() if key not in ("dtype", "shape", "fps", "names")}
    if entry.get("names") not in (None, flat if named else None) and (named or shape == _declared_shape(entry)):
        info["names"] = entry["names"]
    return Feature(dtype, shape, tuple(flat) if named else None, info=info)


def declared_feature(entry: Mapping[str, Any]) -> Feature:
    """For a dataset whose tables are not there to be looked at."""
    dtype = str(entry.get("dtype"))
    known = dtype in ("string", "language") or dtype in np.sctypeDict
    return _feature(dtype if known else "float32", _declared_shape(entry), entry)


def declared_camera(entry: Mapping[str, Any]) -> Camera:
    shape = (*_declared_shape(entry), 1, 1)[:3]
    channels_first = str(_flat_names([entry.get("names"), ""])[0]).startswith("channel")
    height, width = shape[1:] if channels_first or (shape[0] in (1, 3) and shape[2] > 4) else shape[:2]
    info: dict[str, Any] = {}
    for part in (entry.get("video_info"), entry.get("info")):
        info.update(part if isinstance(part, dict) else {})
    unit: Literal["m", "mm"] | None = None
    if info.get("is_depth_map") or info.get("video.is_depth_map"):
        unit = "m" if info.get("depth_unit") == "m" else "mm"
    if entry.get("dtype") == "image":
        return Camera(width, height, "image", depth_unit=unit)
    pix_fmt = str(info.get("video.pix_fmt") or "yuv420p")
    unit = unit if pix_fmt == "gray12le" else None  # older sets flag 8-bit renderings of depth too
    kept = {f"video.{name}" for name in (*_KEPT_VIDEO_INFO, *(_DEPTH_INFO if unit else ()))}
    settings = {key: value for key, value in info.items() if key in kept or (key == "has_audio" and value)}
    return Camera(width, height, "video", False, unit, info.get("video.codec"), pix_fmt, settings)


def _leaf(kind: pa.DataType) -> pa.DataType:
    while isinstance(kind, pa.BaseExtensionType) or hasattr(kind, "value_type"):
        kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind.value_type
    return kind


def _is_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _shape_of(value: Any) -> tuple[int, ...]:
    return (len(value), *_shape_of(value[0])) if isinstance(value, list) and value else ()


def stored_entries(
    schema: pa.Schema,
    first_row: Callable[[str], Any],
    declared: Mapping[str, Mapping[str, Any]],
    annotated: bool,
    notices: list[str],
) -> dict[str, Feature | Camera]:
    """The features and image columns of a table. What had to be corrected is noted.

    In an `annotated` (GR00T) dataset, the annotation columns are numbers in the task table.
    """
    entries: dict[str, Feature | Camera] = {}
    for key, kind in zip(schema.names, schema.types):
        entry, leaf = declared.get(key, {}), _leaf(kind)
        if key in INDEX_FEATURES or entry.get("dtype") == "video" or key.startswith("__index_level_"):
            continue
        is_file = pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
        if is_file or (entry.get("dtype") == "image" and _is_bytes(kind)):
            entries[key] = _image(key, first_row(key), {**entry, "dtype": "image"}, notices)
        elif key in _LANGUAGE_COLUMNS:
            entries[key] = Feature("language", arrow_type=kind)
        elif dtype := _dtype(leaf):
            feature = _column(key, dtype, () if leaf == kind else _shape_of(first_row(key)), entry, notices)
            is_task = annotated and key.startswith("annotation.") and dtype.startswith("int")
            entries[key] = replace(feature, dtype="task") if is_task else feature
        else:
            notices.append(f"the column {key} is left out, because lerobot cannot load its type {kind}")
        if key in entries and not entry:
            notices.append(f"the column {key} is not declared in info.json, and is kept")
    for key, feature in INDEX_FEATURES.items():
        if key not in schema.names:
            notices.append(f"the tables have no {key} column; it is made anew")
        elif feature.dtype == "int64" and not pa.types.is_integer(_leaf(schema.field(key).type)):
            notices.append("index columns that are not stored as integers are made anew")
    return entries


def _dtype(leaf: pa.DataType) -> str | None:
    if pa.types.is_string(leaf) or pa.types.is_large_string(leaf) or _is_bytes(leaf):
        return "string"
    if pa.types.is_floating(leaf):
        return f"float{leaf.bit_width}"
    return str(leaf) if pa.types.is_integer(leaf) or pa.types.is_boolean(leaf) else None


def _column(key: str, dtype: str, shape: tuple[int, ...], entry: Mapping[str, Any], notices: list[str]) -> Feature:
    declared = _declared_shape(entry)
    feature = _feature(dtype, declared if math.prod(shape) == math.prod(declared) and entry else shape or (1,), entry)
    if entry and (feature.dtype, feature.shape) != (entry.get("dtype"), declared):
        stated = Feature(str(entry.get("dtype")), declared)
        notices.append(f"{key} is declared as {stated} but stored as {feature}; the files are trusted")
    return feature


def _image(key: str, cell: bytes | None, entry: Mapping[str, Any], notices: list[str]) -> Camera:
    from robodata.video.stills import still_size

    declared = declared_camera(entry)
    try:
        width, height = still_size(cell or b"")
    except ValueError:  # reported with its episode when it is read
        return declared
    camera = replace(declared, width=width, height=height)
    if "shape" in entry and camera != declared:
        notices.append(f"{key} is declared as {declared} but is {camera}; the files are trusted")
    return camera
