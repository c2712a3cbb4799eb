"""What a dataset's name and shape suggest that it is, and what it is called in the output."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from robodata.episode import CAMERA_PREFIX
from robodata.readers.layout.arrays import Array, Arrays
from robodata.readers.layout.guesses import TASKS, channels_first, holds_labels, names_a_view

RATE_NAMES = ("fps", "frame_rate", "framerate", "control_freq", "control_frequency", "frequency", "freq", "hz")
ROBOT_NAMES = ("robot_type", "robot", "robot_name", "embodiment")
OBSERVATION_WORDS = ("obs", "observation", "observations")

_LEAST_SIDE = 5  # a smaller array is a matrix, such as a camera's pose
_PICTURE_WORDS = re.compile(r"image|img|rgb|bgr|colou?r|cam|video|frame|gr[ae]y|mono|pixel")
_LEAST_FLOAT_SIDE = 16
_MAP_WORDS = re.compile(r"point|xyz|pcd|normal|flow|position|feat|embed|latent")
_DEPTH_WORDS = re.compile(r"depth|distance_to_")
_CAMERA_FOLDERS = {*OBSERVATION_WORDS, "images", "image", "cameras", "camera", "sensor_data", "rgb", "color", "depth"}
_USUAL_NAMES = {
    "reward": "next.reward",
    "rewards": "next.reward",
    "done": "next.done",
    "dones": "next.done",
    "success": "next.success",
    "terminated": "next.terminated",
    "truncated": "next.truncated",
}

Kind = Literal["colour", "depth", "labels"]


@functools.lru_cache(maxsize=4096)
def parts_of(key: str) -> tuple[str, ...]:
    """The steps of a key's path, with `_` for whatever cannot stand in a file's name."""
    return tuple(re.sub(r"[^\w-]", "_", part) for part in re.split(r"[/.]", key) if part) or ("_",)


def geometry(array: Array) -> tuple[int, int, int] | None:
    """(width, height, channels), if the dataset has a shape that pictures can have."""
    if array.still:
        return array.still.width, array.still.height, 1 if array.still.is_16_bit else 3
    shape = array.shape
    if not array.is_number or len(shape) not in (3, 4) or 0 in shape[1:]:
        return None
    height, width, channels = (*shape[2:], shape[1]) if channels_first(shape) else (*shape[1:], 1)[:3]
    return (width, height, channels) if channels in (1, 3, 4) else None


def picture_kind(key: str, array: Array) -> Kind | None:
    """What kind of pictures a dataset holds, if any. Labels are numbers that an encoder would blur."""
    size, name = geometry(array), key.lower()
    if size is None or (min(size[:2]) < _LEAST_SIDE and not array.still):
        return None
    if holds_labels(key):
        return "labels"
    if size[2] == 1 and (array.still or (_DEPTH_WORDS.search(name) and array.dtype.itemsize > 1)):
        return "depth"
    is_bytes = array.dtype.itemsize == 1 and array.dtype.kind == "u"
    if array.still or (is_bytes and (len(array.shape) == 4 or _PICTURE_WORDS.search(name))):
        return "colour"
    is_named = size[2] > 1 and re.search(r"image|img|rgb|bgr", name)
    return "colour" if is_named or _is_float_image(name, array, size) else None


def _is_float_image(name: str, array: Array, size: tuple[int, int, int]) -> bool:
    """Whether floats of an image's size have a camera's name, and not that of points or other maps."""
    if array.dtype.kind != "f" or min(size[:2]) < _LEAST_FLOAT_SIDE or _MAP_WORDS.search(name):
        return False
    if size[2] == 3:
        return bool(_PICTURE_WORDS.search(name)) or names_a_view(name)
    return bool(re.search(r"image|img|gr[ae]y|mono", name))


def camera_name(key: str, kind: Kind | None) -> str:
    """obs/wrist_image is observation.images.wrist, and obs/sensor_data/top/depth is observation.images.top_depth."""
    parts = parts_of(key)
    name = "_".join(part for part in parts if part.lower() not in _CAMERA_FOLDERS) or parts[-1]
    name = re.sub(r"(?<=.)_(images?|img|rgb|bgr)$", "", name)
    return CAMERA_PREFIX + (f"{name}_depth" if kind == "depth" and "depth" not in name.lower() else name)


def column_name(key: str) -> str:
    """obs/agent/qvel is observation.agent.qvel, action_dict/gripper is action.gripper, and rewards is next.reward."""
    if key in _USUAL_NAMES:
        return _USUAL_NAMES[key]
    parts = parts_of(key)
    if match := re.fullmatch(r"(?:action_dict|actions?)[._](.+)", ".".join(parts)):
        return f"action.{match[1]}"
    if parts[0] == "next" and len(parts) > 1:
        return ".".join(parts)
    return ".".join(["observation", *(parts[1:] if parts[0] in OBSERVATION_WORDS and len(parts) > 1 else parts)])


def stems_of(keys: Sequence[str]) -> list[str]:
    """Return as much of each key as sets it apart from the others, to name its columns in a joined feature."""
    parts = [parts_of(key) for key in keys]
    uses = Counter(own[-1] for own in parts)
    return ["_".join(own) if uses[own[-1]] > 1 else own[-1] for own in parts]


def numbered(stem: str, width: int) -> list[str]:
    return [stem] if width == 1 else [f"{stem}_{number}" for number in range(width)]


def task_key(arrays: Arrays) -> str | None:
    """Return the key of the array that holds the task text, if one has a usual name."""
    texts = {parts_of(key)[-1].lower(): key for key, array in arrays.items() if array.is_text}
    return next((texts[name] for name in TASKS if name in texts), None)
