"""Guesses, from names and shapes, which leaves of an unknown dataset are its state, action, text and cameras."""

from __future__ import annotations

from collections.abc import Mapping

from robodata.readers import guesses
from robodata.readers.rlds.features import Leaf
from robodata.readers.rlds.presets import Vector

_LEAST_SIDE = 16  # a smaller array is more likely a matrix than a picture

Leaves = Mapping[str, Leaf]  # by their keys without `steps/`


def is_vector(leaf: Leaf | None) -> bool:
    return leaf is not None and leaf.numeric and leaf.fixed and leaf.size > 0 and leaf.per_step


def state(leaves: Leaves) -> Vector | None:
    def first(names: tuple[str, ...]) -> tuple[str, ...]:
        keys = (f"{group}{name}" for group in ("observation/", "") for name in names)
        return tuple(key for key in keys if is_vector(leaves.get(key)))[:1]

    if whole := first((*guesses.WHOLE_STATES, "states", "observation")):
        return Vector(whole)
    arm = first(guesses.ARM_STATES)
    return Vector(arm + first(guesses.GRIPPERS)) if arm else None


def action(leaves: Leaves) -> Vector | None:
    for name in ("action", "actions"):
        if is_vector(leaves.get(name)):
            return Vector((name,))
        parts = [key for key, leaf in leaves.items() if key.startswith(f"{name}/") and is_vector(leaf)]
        parts = [key for key in parts if "terminate" not in key]
        if f"{name}/world_vector" in parts:  # RT-1's form, which many Open X sets follow
            motion = [key for key in (f"{name}/world_vector", f"{name}/rotation_delta") if key in parts]
            return Vector((*motion, *(key for key in parts if "gripper" in key)))
        if parts:
            return Vector(tuple(sorted(parts, key=lambda key: "gripper" in key)))
    return None


def text(leaves: Leaves) -> tuple[str, ...]:
    texts = [key for key, leaf in leaves.items() if leaf.dtype == "string" and leaf.encoding == "none"]
    texts = sorted((key for key in texts if leaves[key].full_shape in ((), (1,))), key=lambda k: not leaves[k].per_step)
    return tuple(key for name in guesses.TASKS for key in texts if key.rpartition("/")[2] == name)[:1]


def can_be_colour(leaf: Leaf) -> bool:
    return _is_plane(leaf) and leaf.dtype == "uint8" and leaf.shape[2:] in ((), (1,), (3,), (4,))


def can_be_depth(leaf: Leaf) -> bool:
    stored = leaf.dtype in ("uint16", "float32") if leaf.encoding == "image" else leaf.numeric
    return _is_plane(leaf) and leaf.shape[2:] in ((), (1,)) and stored and leaf.dtype not in ("bool", "uint8")


def _is_plane(leaf: Leaf) -> bool:
    usable = leaf.per_step and leaf.fixed and leaf.size > 0 and leaf.encoding != "unsupported"
    return usable and not leaf.sequences and len(leaf.shape) in (2, 3)


def is_camera(leaf: Leaf) -> bool:
    """Whether a leaf is taken for a camera unasked. Masks are not: a video codec would blur their numbers."""
    if guesses.holds_labels(leaf.key):
        return False
    if leaf.encoding == "image":
        return can_be_colour(leaf) or can_be_depth(leaf)
    pictured = (can_be_colour(leaf) and leaf.shape[2:] in ((3,), (4,))) or (
        can_be_depth(leaf) and "depth" in leaf.key.lower()
    )
    return pictured and min(leaf.shape[:2]) >= _LEAST_SIDE
