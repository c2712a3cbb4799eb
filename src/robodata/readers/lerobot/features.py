"""Reads the features and cameras that `info.json` declares."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from robodata.episode import Camera, Feature
from robodata.readers.lerobot.meta import is_number

_KEPT_VIDEO_INFO = ("g", "crf", "preset", "fast_decode", "video_backend", "extra_options")
_DEPTH_INFO = ("depth_min", "depth_max", "shift", "use_log")


def flat_names(names: Any) -> list[Any]:
    """Names come as a list, a list in a list, or a table such as {"motors": [...]}."""
    if isinstance(names, dict):
        if names and all(is_number(value) for value in names.values()):
            return sorted(names, key=names.__getitem__)
        names = list(names.values())
    return [name for part in names for name in flat_names(part)] if isinstance(names, list) else [names]


def declared_shape(entry: Mapping[str, Any]) -> tuple[int, ...]:
    shape = entry.get("shape")
    return tuple(map(int, shape)) if isinstance(shape, list) and shape and all(map(is_number, shape)) else (1,)


def feature_of(dtype: str, shape: tuple[int, ...], entry: Mapping[str, Any]) -> Feature:
    flat = flat_names(entry.get("names"))
    named = (len(flat),) == shape and all(isinstance(name, str) for name in flat)
    # The rate belongs to the dataset, and a copy of it here would go stale.
    info = {key: value for key, value in entry.items() if key not in ("dtype", "shape", "fps", "names")}
    if entry.get("names") not in (None, flat if named else None) and (named or shape == declared_shape(entry)):
        info["names"] = entry["names"]
    return Feature(dtype, shape, tuple(flat) if named else None, info=info)


def declared_feature(entry: Mapping[str, Any]) -> Feature:
    """For a dataset whose tables are not there to be looked at."""
    dtype = str(entry.get("dtype"))
    known = dtype in ("string", "language") or dtype in np.sctypeDict
    return feature_of(dtype if known else "float32", declared_shape(entry), entry)


def declared_camera(entry: Mapping[str, Any]) -> Camera:
    width, height = _declared_size(entry)
    info: dict[str, Any] = {}
    for part in (entry.get("video_info"), entry.get("info")):
        info.update(part if isinstance(part, dict) else {})
    unit: Literal["m", "mm"] | None = None
    if info.get("is_depth_map") or info.get("video.is_depth_map"):
        unit = "m" if info.get("depth_unit") == "m" else "mm"
    if entry.get("dtype") == "image":
        return Camera(width, height, "image", depth_unit=unit)
    return _video_camera(width, height, unit, info)


def _declared_size(entry: Mapping[str, Any]) -> tuple[int, int]:
    """(width, height)"""
    shape = (*declared_shape(entry), 1, 1)[:3]
    channels_first = str(flat_names([entry.get("names"), ""])[0]).startswith("channel")
    height, width = shape[1:] if channels_first or (shape[0] in (1, 3) and shape[2] > 4) else shape[:2]
    return width, height


def _video_camera(width: int, height: int, unit: Literal["m", "mm"] | None, info: Mapping[str, Any]) -> Camera:
    pix_fmt = str(info.get("video.pix_fmt") or "yuv420p")
    unit = unit if pix_fmt == "gray12le" else None  # older sets flag 8-bit renderings of depth too
    kept = {f"video.{name}" for name in (*_KEPT_VIDEO_INFO, *(_DEPTH_INFO if unit else ()))}
    settings = {key: value for key, value in info.items() if key in kept}
    codec = info.get("video.codec")
    return Camera(width, height, "video", False, unit, codec if isinstance(codec, str) else None, pix_fmt, settings)
