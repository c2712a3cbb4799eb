"""Guesses, from names and shapes, which leaves of an unknown dataset are its state, action, text and cameras."""

from __future__ import annotations

import re
from collections.abc import Mapping

from robodata.readers.files import natural
from robodata.readers.layout import guesses
from robodata.readers.rlds.features import MAX_VALUES, Leaf
from robodata.readers.rlds.presets import Vector
from robodata.readers.timestamps import is_timestamp_name

_LEAST_SIDE = 16  # a smaller array is more likely a matrix than an image
_IMAGE_WORDS = re.compile(r"image|img|rgb|bgr|colou?r|cam|pixel")
_OTHER_WORDS = re.compile(r"point|cloud|pcd|xyz|flow|normal(?!i[sz]ed)|depth|embed|feature")

Leaves = Mapping[str, Leaf]  # by their keys without `steps/`


def is_vector(leaf: Leaf | None) -> bool:
    return leaf is not None and leaf.numeric and leaf.fixed and 0 < leaf.size <= MAX_VALUES and leaf.per_step


def state(leaves: Leaves) -> Vector | None:
    whole = (*guesses.WHOLE_STATES, "states")
    if keys := _first_vector(leaves, (*whole, "observation")):
        return Vector(keys)
    arm = _first_vector(leaves, guesses.ARM_STATES)
    if not arm and (keys := _first_split_vector(leaves, whole)):
        return Vector(keys)
    arm = arm or _first_split_vector(leaves, (*guesses.ARM_STATES, "joint"))
    return Vector(arm + _first_vector(leaves, guesses.GRIPPERS)) if arm else None


def _state_keys(names: tuple[str, ...]) -> list[str]:
    return [f"{group}{name}" for group in ("observation/", "") for name in names]


def _first_vector(leaves: Leaves, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(key for key in _state_keys(names) if is_vector(leaves.get(key)))[:1]


def _first_split_vector(leaves: Leaves, names: tuple[str, ...]) -> tuple[str, ...]:
    """The first vector that is stored as one leaf a joint."""
    for key in _state_keys(names):
        parts = _parts(leaves, key)
        if len(parts) > 1 and all(leaves[part].size == 1 for part in parts):
            return parts
    return ()


def _parts(leaves: Leaves, name: str) -> tuple[str, ...]:
    """The leaves `NAME/...` and `NAME....`, or else the scalars `NAME_0` and so on, in order and with grippers last."""
    vectors = [key for key in leaves if key.startswith(name) and is_vector(leaves[key])]
    parts = [key for key in vectors if key.startswith((f"{name}/", f"{name}.")) and not is_timestamp_name(key)]
    numbered = [key for key in vectors if re.fullmatch(r"_?[0-9]+", key.removeprefix(name)) and leaves[key].size == 1]
    if not parts and len(numbered) > 1:
        parts = numbered + [key for key in vectors if key in (f"{name}_gripper", f"{name}_grip")]
    return tuple(sorted(parts, key=lambda key: ("gripper" in key or key.endswith("_grip"), natural(key))))


def action(leaves: Leaves) -> Vector | None:
    for name in ("action", "actions"):
        if is_vector(leaves.get(name)):
            return Vector((name,))
        parts = tuple(key for key in _parts(leaves, name) if "terminate" not in key)
        if f"{name}/world_vector" in parts:  # RT-1's form, which many Open X sets follow
            motion = [key for key in (f"{name}/world_vector", f"{name}/rotation_delta") if key in parts]
            return Vector((*motion, *(key for key in parts if "gripper" in key)))
        if parts:
            return Vector(parts)
    return None


def text(leaves: Leaves) -> tuple[str, ...]:
    texts = [key for key, leaf in leaves.items() if leaf.dtype == "string" and leaf.encoding == "none"]
    texts = sorted((key for key in texts if leaves[key].full_shape in ((), (1,))), key=lambda k: not leaves[k].per_step)
    return tuple(key for name in guesses.TASKS for key in texts if key.rpartition("/")[2] == name)[:1]


def can_be_colour(leaf: Leaf) -> bool:
    if not _is_plane(leaf):
        return False
    if leaf.dtype == "uint8":
        return leaf.image_shape[2:] in ((), (1,), (3,), (4,))
    wide = leaf.numeric and leaf.dtype != "bool" and leaf.levels is not None
    return wide and leaf.image_shape[2:] in ((3,), (4,))


def can_be_depth(leaf: Leaf) -> bool:
    stored = leaf.dtype in ("uint16", "float32") if leaf.encoding == "image" else leaf.numeric
    return _is_plane(leaf) and leaf.image_shape[2:] in ((), (1,)) and stored and leaf.dtype not in ("bool", "uint8")


def _is_plane(leaf: Leaf) -> bool:
    usable = leaf.per_step and leaf.fixed and leaf.size > 0 and leaf.encoding != "unsupported"
    return usable and not leaf.sequences and len(leaf.shape) in (2, 3)


def is_camera(leaf: Leaf) -> bool:
    """Whether a leaf is taken for a camera unasked. Masks are not: a video codec would blur their numbers."""
    if guesses.holds_labels(leaf.key):
        return False
    if leaf.encoding == "image":
        return can_be_colour(leaf) or can_be_depth(leaf)
    name = leaf.key.lower()
    if can_be_depth(leaf):
        is_image = "depth" in name
    else:  # floats of this shape may as well be points or flow
        named = bool(_IMAGE_WORDS.search(name) or guesses.names_a_view(name)) and not _OTHER_WORDS.search(name)
        is_image = can_be_colour(leaf) and leaf.image_shape[2:] in ((3,), (4,)) and (leaf.dtype == "uint8" or named)
    return is_image and min(leaf.image_shape[:2]) >= _LEAST_SIDE
