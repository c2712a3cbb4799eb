"""Reads the metadata of Zarr v2 and v3 into one description of an array."""

from __future__ import annotations

import json
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robodata.errors import DataError, Within
from robodata.readers.layout.arrays import MAX_COLUMN_BYTES, Array
from robodata.readers.zarr.codecs import Codec, unknown_codec
from robodata.readers.zarr.store import Store

_TEXT = np.dtype(object, metadata={"vlen": str})  # as the layout engine knows text of variable length
_MAX_METADATA_BYTES = 16 << 20
_INDEX_ENTRY_BYTES, _CHECKSUM_BYTES = 16, 4


@dataclass(frozen=True)
class Shards:
    """Files that each hold a grid of chunks, and an index of their offsets and sizes."""

    grid: tuple[int, ...]
    index_at_end: bool
    has_checksum: bool

    @property
    def index_bytes(self) -> int:
        return math.prod(self.grid) * _INDEX_ENTRY_BYTES + self.has_checksum * _CHECKSUM_BYTES


@dataclass(frozen=True, eq=False)
class Spec:
    name: str  # within the store
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype  # as stored
    codecs: tuple[Codec, ...]
    fill: Any
    separator: str
    prefix: tuple[str, ...] = ()  # of a chunk's name
    axes: tuple[int, ...] | None = None  # the order in which a chunk's axes are stored
    shards: Shards | None = None

    @property
    def array(self) -> Array:
        return Array(self.shape, self.dtype if self.dtype.hasobject else self.dtype.newbyteorder("="))

    @property
    def unreadable(self) -> str | None:
        """Why its values cannot be read, if they cannot."""
        if codec := unknown_codec(self.codecs):
            why = "it can run any code" if codec == "pickle" else "it is not among the known ones"
            return f"the codec {codec} is not run, since {why}"
        if self.dtype.hasobject and not self.array.holds_strings:
            return "Python objects are not read"
        if math.prod(self.chunks) * self.dtype.itemsize > MAX_COLUMN_BYTES:
            return f"chunks of {self.chunks} are over the limit of {MAX_COLUMN_BYTES >> 30} GiB"
        return None

    def file_of(self, chunk: tuple[int, ...]) -> str:
        """Return the name of the file that holds the chunk at this place in the grid."""
        if self.shards:
            chunk = tuple(at // size for at, size in zip(chunk, self.shards.grid))
        return f"{self.name}/{self.separator.join([*self.prefix, *map(str, chunk)]) or '0'}"


@dataclass(frozen=True)
class Contents:
    specs: dict[str, Spec]
    attributes: dict[str, Any]  # of the root group, and of `meta`
    other_attributes: list[str]  # as node@name
    undescribed: list[str]  # folders that are neither arrays nor groups, nor hold any


def read_contents(store: Store) -> Contents:
    contents = Contents({}, {}, [], [])
    bare: list[str] = []
    for node in store.nodes():
        v3 = _json(store, node, "zarr.json")
        v2 = None if v3 else _json(store, node, ".zarray")
        try:
            if v2 or v3.get("node_type") == "array":
                contents.specs[node] = _checked(_v2(node, v2) if v2 else _v3(node, v3))
            attributes = dict(v3.get("attributes") or {}) if v3 else _json(store, node, ".zattrs")
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            cause = f"its metadata has no {error}" if isinstance(error, KeyError) else f"its metadata is wrong: {error}"
            raise DataError.at(Within(store.path, node), cause) from None
        if node and not (v2 or v3 or _json(store, node, ".zgroup")):
            bare.append(node)
        if node in ("", "meta"):
            contents.attributes.update(attributes)
        else:
            contents.other_attributes.extend(f"{node}@{name}" for name in attributes)
    return replace(contents, undescribed=_without_arrays(bare, contents.specs))


def _without_arrays(folders: list[str], arrays: Collection[str]) -> list[str]:
    """Return the topmost of the folders that hold no array."""
    empty = {folder for folder in folders if not any(name.startswith(f"{folder}/") for name in arrays)}
    return sorted(folder for folder in empty if folder.rpartition("/")[0] not in empty)


def _json(store: Store, node: str, file: str) -> dict[str, Any]:
    name = f"{node}/{file}".lstrip("/")
    try:
        data = store.read(name, 0, _MAX_METADATA_BYTES)
        return {} if data is None else dict(json.loads(data))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise DataError.at(Within(store.path, name), f"cannot be read as a JSON object: {error}") from None


def _checked(spec: Spec) -> Spec:
    sizes = (*spec.shape, *spec.chunks)
    if len(spec.shape) != len(spec.chunks) or not all(type(size) is int and 0 <= size < 1 << 62 for size in sizes):
        raise ValueError(f"a shape of {spec.shape} in chunks of {spec.chunks}")
    if 0 in spec.chunks and 0 not in spec.shape:
        raise ValueError(f"chunks of {spec.chunks}")
    if spec.separator not in (".", "/") or sorted(spec.axes or ()) not in ([], list(range(len(spec.shape)))):
        raise ValueError("the separator, or the order of the axes")
    has_text = any(codec["id"] == "vlen-utf8" for codec in spec.codecs)
    return replace(spec, dtype=_TEXT) if has_text else spec


def _v2(name: str, meta: dict[str, Any]) -> Spec:
    shape = tuple(meta["shape"])
    codecs = (*(meta.get("filters") or ()), *filter(None, [meta.get("compressor")]))
    dtype = np.dtype(meta["dtype"] if isinstance(meta["dtype"], str) else "V1")  # records are left out
    axes = tuple(reversed(range(len(shape)))) if meta.get("order") == "F" else None
    separator = meta.get("dimension_separator") or "."
    return Spec(name, shape, tuple(meta["chunks"]), dtype, codecs, meta.get("fill_value"), separator, axes=axes)


def _v3(name: str, meta: dict[str, Any]) -> Spec:
    keys, steps = meta["chunk_key_encoding"], meta["codecs"]
    prefix = () if keys["name"] == "v2" else ("c",)
    separator = _settings(keys).get("separator", "/" if prefix else ".")
    chunks, shards = tuple(_settings(meta["chunk_grid"])["chunk_shape"]), None
    if [step["name"] for step in steps] == ["sharding_indexed"]:
        sharding = _settings(steps[0])
        grid = tuple(outer // inner for outer, inner in zip(chunks, sharding["chunk_shape"]))
        has_checksum = any(step["name"] == "crc32c" for step in sharding["index_codecs"])
        shards = Shards(grid, sharding.get("index_location", "end") == "end", has_checksum)
        chunks, steps = tuple(sharding["chunk_shape"]), sharding["codecs"]
    dtype, axes = _v3_type(meta["data_type"]), None
    codecs: list[Codec] = []
    for step in steps:
        if step["name"] == "bytes":
            dtype = dtype.newbyteorder(">" if _settings(step).get("endian") == "big" else "<")
        elif step["name"] == "transpose" and axes is None and not codecs:
            axes = tuple(_settings(step)["order"])
        else:
            codecs.append({**_settings(step), "id": step["name"].removeprefix("numcodecs.")})
    shape, fill = tuple(meta["shape"]), meta.get("fill_value")
    return Spec(name, shape, chunks, dtype, tuple(codecs), fill, separator, prefix, axes, shards)


def _settings(part: dict[str, Any]) -> dict[str, Any]:
    return part.get("configuration") or {}


def _v3_type(kind: Any) -> np.dtype:
    """Return the type of numbers or text. Any other is one that the layout engine leaves out."""
    if isinstance(kind, dict):
        size = _settings(kind).get("length_bytes", 0)
        texts = {"fixed_length_utf32": f"<U{size // 4}", "null_terminated_bytes": f"S{size}"}
        return np.dtype(texts.get(kind["name"], "V1"))
    return np.dtype(kind if kind.startswith(("bool", "int", "uint", "float")) and kind in np.sctypeDict else object)
