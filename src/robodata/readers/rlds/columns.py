"""Joins leaves into columns: their type, shape and names when planning, and their values when loading."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from robodata.episode import Feature
from robodata.formats.rlds.example import Example
from robodata.readers.rlds import values
from robodata.readers.rlds.features import MAX_VALUES, Leaf
from robodata.readers.rlds.presets import Vector

MAX_KEPT_VALUES = 4096  # a step; a larger leaf is written only if --map names it

Part = tuple[Leaf, int | None]  # a leaf, and the number of its values that are taken (None for all)


@dataclass(frozen=True)
class Column:
    """Leaves side by side."""

    parts: tuple[Part, ...]
    feature: Feature

    def read(self, example: Example, steps: int) -> np.ndarray:
        parts = [(values.column(leaf, example, steps), width) for leaf, width in self.parts]
        if len(parts) == 1:
            return parts[0][0].astype(self.feature.dtype, copy=False) if self.feature.numeric else parts[0][0]
        flat = [part.reshape(steps, -1)[:, :width] for part, width in parts]
        return np.concatenate(flat, axis=1, dtype=self.feature.dtype, casting="unsafe")


def make_column(vector: Vector, leaves: Mapping[str, Leaf], as_floats: bool = False) -> Column:
    """`as_floats` keeps flags and counters from widening the floats beside them."""
    parts = tuple(zip((leaves[key] for key in vector.keys), vector.first or [None] * len(vector.keys)))
    shape, names = parts[0][0].full_shape or (1,), None
    if parts[0][0].dtype == "string":
        return Column(parts, Feature("string", shape))
    if len(parts) > 1:
        widths = [width or leaf.size for leaf, width in parts]
        shape = (sum(widths),)
        names = _joined_names(vector.keys, widths) if shape[0] <= MAX_KEPT_VALUES else None
    feature = Feature(_common_type(parts, as_floats).name, shape, names, vector.delta)
    if vector.names is not None and (len(vector.names),) == shape:
        feature = replace(feature, names=vector.names, rotations=vector.rotations)
    return Column(parts, feature)


def _common_type(parts: Sequence[Part], as_floats: bool) -> np.dtype:
    types = [leaf.array_type for leaf, _ in parts]
    if as_floats:
        return np.result_type(np.float32, *(dtype for dtype in types if dtype.kind == "f"))
    return np.result_type(*types)


def _joined_names(keys: Sequence[str], widths: Sequence[int]) -> tuple[str, ...]:
    """Each value is named after the last part of its leaf's key, or after the whole key if those repeat."""
    stems = [key.rpartition("/")[2] for key in keys]
    if len(set(stems)) < len(stems):
        stems = [key.replace("/", ".") for key in keys]
    return tuple(stem if width == 1 else f"{stem}_{at}" for stem, width in zip(stems, widths) for at in range(width))


def why_no_column(leaf: Leaf) -> str | None:
    if leaf.encoding == "unsupported":
        return "its kind is not read"
    if leaf.encoding == "image":
        return "it is not one colour or depth image a step"
    if not leaf.fixed:
        return "its size varies"
    if leaf.size > MAX_VALUES:
        return f"it is over the limit of {MAX_VALUES:,} values a step"
    return None if leaf.size else "it is empty"
