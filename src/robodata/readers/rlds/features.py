"""Reads `features.json`, in either style, as a flat list of leaves. No class that it names is imported."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, cast, get_args

import numpy as np

from robodata.errors import DataError, some
from robodata.readers.layout import guesses
from robodata.readers.rlds.folder import part, read_json, whole_number

STEPS = "steps"
MAX_NESTING = 32
MAX_DIMENSIONS = 16
MAX_LEAVES = 10_000
MAX_KEY_LENGTH = 1000
MAX_VALUES = 1 << 24  # of one column in one step
UNKNOWN = -1  # a size that the schema leaves to each record

_NUMBERS = {"bool", "bfloat16", *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))}
_NUMBERS |= {"float16", "float32", "float64"}
# The key of a node's payload, by the class that the old style names instead.
_PAYLOADS = {
    "FeaturesDict": "featuresDict",
    "Dataset": "sequence",
    "Sequence": "sequence",
    "Tensor": "tensor",
    "Scalar": "tensor",
    "Image": "image",
    "LabeledImage": "image",
    "Video": "video",
    "Text": "text",
    "ClassLabel": "classLabel",
    "BBoxFeature": "boundingBox",
}

Encoding = Literal["none", "bytes", "zlib", "image", "unsupported"]


@dataclass(frozen=True)
class Leaf:
    """One array, text or picture of each step, or of the whole episode."""

    key: str
    dtype: str = "string"
    shape: tuple[int, ...] = ()
    encoding: Encoding = "none"
    per_step: bool = False
    sequences: tuple[int, ...] = ()  # the lengths of those around it, other than the steps
    optional: bool = False
    stores_shape: bool = False  # under a key of its own, beside the values
    # Of float images, the values of black and white; None if the first record shows values in no usual range.
    levels: tuple[float, float] | None = (0, 1)

    @property
    def full_shape(self) -> tuple[int, ...]:
        return (*self.sequences, *self.shape)

    @property
    def channels_first(self) -> bool:
        return self.encoding != "image" and guesses.channels_first((1, *self.shape))

    @property
    def image_shape(self) -> tuple[int, ...]:
        """Its shape as (height, width[, channels]), were it an image."""
        return (*self.shape[1:], self.shape[0]) if self.channels_first else self.shape

    @property
    def size(self) -> int:
        return math.prod(self.full_shape)

    @property
    def fixed(self) -> bool:
        return UNKNOWN not in self.full_shape

    @property
    def numeric(self) -> bool:
        return self.dtype != "string" and self.encoding not in ("image", "unsupported")

    @property
    def array_type(self) -> np.dtype:
        """The type that its values are read as. Without an encoding, a float64 was stored as a float32."""
        narrow = self.dtype == "bfloat16" or (self.dtype == "float64" and self.encoding == "none")
        return np.dtype(object if self.dtype == "string" else "float32" if narrow else self.dtype)

    def __str__(self) -> str:
        sizes = "x".join("?" if size == UNKNOWN else str(size) for size in self.full_shape)
        return f"{self.dtype}[{sizes}]" if sizes else self.dtype


def read_leaves(path: Path, notices: list[str]) -> list[Leaf]:
    """The leaves in the order of their keys, since the file's own order is arbitrary."""
    try:
        found = itertools.islice(_leaves(read_json(path, notices), Leaf(""), 0), MAX_LEAVES + 1)
        leaves = sorted(found, key=lambda leaf: leaf.key)
    except (ValueError, RecursionError) as error:
        raise DataError.at(path, str(error)) from None
    if len(leaves) > MAX_LEAVES:
        raise DataError.at(path, f"is over the limit of {MAX_LEAVES:,} features")
    if not any(leaf.per_step for leaf in leaves):
        names = some(leaf.key for leaf in leaves) or "nothing"
        raise DataError.at(path, f"is not RLDS: it has no sequence called `{STEPS}`, only {names}")
    if twice := [a.key for a, b in itertools.pairwise(leaves) if a.key == b.key]:
        raise DataError.at(path, f"two features have the key {twice[0]}")
    return leaves


def _leaves(node: object, at: Leaf, depth: int) -> Iterator[Leaf]:
    inner: Iterable[tuple[object, Leaf]]
    try:
        _check_limits(at, depth)
        kind, payload = _payload(node)
        if kind == "featuresDict":
            named = part(payload, "features", dict, {}).items()
            inner = ((child, replace(at, key=f"{at.key}/{name}" if at.key else name)) for name, child in named)
        elif kind == "sequence":
            if at.key == STEPS and not at.per_step:
                within = replace(at, per_step=True)
            else:
                within = replace(at, sequences=(*at.sequences, _size(payload.get("length"))))
            inner = [(part(payload, "feature", dict), within)]
        else:
            inner = []
            yield _leaf(kind, payload, at)
    except ValueError as error:
        raise ValueError(f"{at.key or 'the top level':.200}: {error}") from None
    for child, place in inner:
        yield from _leaves(child, place, depth + 1)


def _check_limits(at: Leaf, depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep")
    if len(at.key) > MAX_KEY_LENGTH:
        raise ValueError(f"its key is over the limit of {MAX_KEY_LENGTH:,} characters")
    if any("\ud800" <= letter <= "\udfff" for letter in at.key):
        raise ValueError("its key holds half of a Unicode surrogate pair")


def _payload(node: object) -> tuple[str, dict[str, Any]]:
    """What kind a node is, and its content as the new style has it."""
    if not isinstance(node, dict):
        raise ValueError("it is not an object")
    if "type" in node:
        name, content, old = part(node, "type", str), node.get("content"), not node.get("proto_cls")
    elif "jsonFeature" in node:
        name, content, old = part(node, "pythonClassName", str), part(node["jsonFeature"], "json", str), True
    elif kind := next((kind for kind in _PAYLOADS.values() if kind in node), None):
        return kind, part(node, kind, dict)
    else:
        return part(node, "pythonClassName", str).rpartition(".")[2], {}
    name = name.rpartition(".")[2]
    if name not in _PAYLOADS:
        return name, {}
    content = part({"content": json.loads(content) if isinstance(content, str) else content}, "content", dict, {})
    return _PAYLOADS[name], {"features": content} if old and name == "FeaturesDict" else content


def _size(value: object) -> int:
    return UNKNOWN if value is None else whole_number(value, UNKNOWN)


def _shape(payload: dict[str, Any], at: Leaf) -> tuple[int, ...]:
    sizes = payload.get("shape")
    if not isinstance(sizes, list):  # as the new style has it
        sizes = part(part(payload, "shape", dict, {}), "dimensions", list, [])
    if len(at.sequences) + len(sizes) > MAX_DIMENSIONS:
        raise ValueError(f"it has more than {MAX_DIMENSIONS} dimensions")
    return tuple(map(_size, sizes))


def _leaf(kind: str, payload: dict[str, Any], at: Leaf) -> Leaf:
    if kind == "text":
        return at
    if kind == "classLabel":
        return replace(at, dtype="int64")
    if kind == "boundingBox":
        return replace(at, dtype="float32", shape=(4,))
    if kind not in ("tensor", "image", "video"):
        return replace(at, dtype=kind, encoding="unsupported")
    shape = _shape(payload, at)
    dtype = part(payload, "dtype", str, None if kind == "tensor" else "uint8").removeprefix("tf.")
    dtype = "string" if dtype in ("str", "object", "bytes") else dtype
    if kind == "video" and shape:
        at, shape = replace(at, sequences=(*at.sequences, shape[0])), shape[1:]
    encoding = part(payload, "encoding", str, "none").lower() if kind == "tensor" else "image"
    if encoding == "image" and (len(shape) not in (2, 3) or kind == "tensor"):
        raise ValueError(f"an image cannot have the shape {shape}")
    known = encoding in get_args(Encoding) and (dtype in _NUMBERS or (dtype == "string" and encoding == "none"))
    return replace(
        at,
        dtype=dtype,
        shape=shape,
        encoding=cast(Encoding, encoding) if known else "unsupported",
        optional=payload.get("optional") is True,
        stores_shape=kind == "tensor" and shape.count(UNKNOWN) > 1,
    )
