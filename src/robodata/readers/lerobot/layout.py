"""Works out what the columns of a data file hold, using `info.json` only for what the file cannot say."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from robodata.episode import Camera, Feature
from robodata.errors import some
from robodata.formats.lerobot import INDEX_FEATURES
from robodata.readers.layout.images import BYTES, Range, range_between
from robodata.readers.lerobot import meta, samples, vectors
from robodata.readers.lerobot.arrays import ArrayImages
from robodata.readers.lerobot.features import declared_camera, declared_shape, feature_of
from robodata.readers.lerobot.rows import LANGUAGE_COLUMNS, TableFile, is_image_file, picture_files

EMPTY = "as no row holds a value"
_GROOT_TASKS = ("annotation.human.action.task_description", "annotation.human.task_description")
_IMAGES_SAMPLED = 16


@dataclass
class Storage:
    """What loading must know of a file, beyond its features."""

    parts: dict[str, dict[str, Feature]] = field(default_factory=dict)  # the columns of each vector that is split
    arrays: dict[str, ArrayImages] = field(default_factory=dict)
    task_column: str | None = None  # a column other than task_index that holds each frame's task


@dataclass
class Layout:
    """The features and cameras of all data files that are alike."""

    schema: pa.Schema
    entries: dict[str, Feature | Camera] = field(default_factory=dict)
    storage: Storage = field(default_factory=Storage)
    left_out: dict[str, str] = field(default_factory=dict)  # columns, with the reason
    within: set[str] = field(default_factory=set)  # declared features that are stored as part of another
    image_folders: set[Path] = field(default_factory=set)  # of image files that the table names and does not hold

    def fits(self, table: TableFile) -> bool:
        empty = (key for key, reason in self.left_out.items() if reason == EMPTY)
        return self.schema.equals(table.footer().schema) and all(samples.is_empty(table, key) for key in empty)


class LayoutScan:
    """Examines one data file. What had to be corrected is noted."""

    def __init__(self, root: Path, table: TableFile, declared: vectors.Declared, notices: list[str]) -> None:
        self._root, self._table, self._declared, self._notices = root, table, declared, notices
        self._columns = table.footer().columns
        self._layout = Layout(table.footer().schema)
        # In a GR00T dataset, the annotation columns are numbers in the task table.
        self._annotated = (root / "meta/modality.json").exists()

    def run(self) -> Layout:
        layout = self._layout
        for key, column in self._columns.items():
            if key not in INDEX_FEATURES and not key.startswith("__index_level_"):
                self._add(key, column.kind, self._declared.get(key, {}))
        self._join_vectors()
        for key in [key for key in layout.entries if key not in self._declared]:
            self._note_undeclared(key)
        self._note_index_columns()
        layout.storage.task_column = next(filter(self._holds_tasks, (*meta.TASK_KEYS, *_GROOT_TASKS)), None)
        return layout

    def _add(self, key: str, kind: pa.DataType, entry: Mapping[str, Any]) -> None:
        layout, dtype = self._layout, _dtype(_leaf(kind))
        if self._declared.get(self._columns[key].parent, {}).get("dtype") == "video":
            layout.left_out[key] = "as the camera's frames are taken from its videos"
        elif is_image_file(kind) or (entry.get("dtype") == "image" and dtype == "string" and _leaf(kind) == kind):
            layout.entries[key] = self._image_files(key, {**entry, "dtype": "image"})
        elif key in LANGUAGE_COLUMNS:
            layout.entries[key] = Feature("language", arrow_type=kind)
        elif pa.types.is_null(_leaf(kind)):
            layout.left_out[key] = EMPTY
        elif dtype is None or (_is_bytes(_leaf(kind)) and not _is_text(samples.first_value(self._table, key))):
            layout.left_out[key] = f"as lerobot cannot load the type {kind}"
        elif (shape := self._shape(key, kind, entry)) is None:
            layout.left_out[key] = EMPTY
        else:
            camera = self._image_arrays(key, dtype, shape, entry) if entry.get("dtype") == "image" else None
            layout.entries[key] = camera or self._feature(key, dtype, shape, entry)

    def _shape(self, key: str, kind: pa.DataType, entry: Mapping[str, Any]) -> tuple[int, ...] | None:
        if _leaf(kind) == kind or pa.types.is_dictionary(kind):
            return ()
        return samples.row_shape(self._table, key, math.prod(declared_shape(entry)) if entry else None)

    def _feature(self, key: str, dtype: str, shape: tuple[int, ...], entry: Mapping[str, Any]) -> Feature:
        declared = declared_shape(entry)
        fits = entry and math.prod(shape) == math.prod(declared) and min(declared) > 0
        feature = feature_of(dtype, declared if fits else shape or (1,), entry)
        if entry and (feature.dtype, feature.shape) != (entry.get("dtype"), declared):
            stated = Feature(str(entry.get("dtype")), declared)
            self._notices.append(f"{key} is declared as {stated} but stored as {feature}; the files are trusted")
        is_task = self._annotated and key.startswith("annotation.") and dtype.startswith("int")
        return replace(feature, dtype="task") if is_task else feature

    def _image_files(self, key: str, entry: Mapping[str, Any]) -> Camera:
        from robodata.video.stills import still_size

        declared, cell = declared_camera(entry), samples.first_value(self._table, key)
        named = cell.get("path") if isinstance(cell, dict) and cell.get("bytes") is None else cell
        if isinstance(named, str):
            self._layout.image_folders.add(self._root / meta.inside(named, self._table.path).partition("/")[0])
        try:
            with picture_files(self._root, self._table, key, 0) as files:
                width, height = still_size(files[0])
        except (ValueError, OSError):  # reported with its episode when it is read
            return declared
        camera = replace(declared, width=width, height=height)
        if "shape" in entry and camera != declared:
            self._notices.append(f"{key} is declared as {declared} but is {camera}; the files are trusted")
        return camera

    def _image_arrays(self, key: str, dtype: str, shape: tuple[int, ...], entry: Mapping[str, Any]) -> Camera | None:
        """The camera of an image column that holds arrays. None if they do not have the shape of images."""
        if len(shape) == 1 and shape[0] == math.prod(declared_shape(entry)):
            shape = declared_shape(entry)
        channels_first = len(shape) == 3 and shape[0] in (1, 3) and shape[2] > 4
        if dtype in ("string", "bool") or not (channels_first or shape[2:] in ((), (1,), (3,), (4,))) or len(shape) < 2:
            return None
        unit = declared_camera(entry).depth_unit
        scale = self._float_range(key) if dtype.startswith("float") and not unit else BYTES
        self._layout.storage.arrays[key] = ArrayImages(shape, channels_first, bool(unit), scale)
        scaled = f" from {scale[0]} to {scale[1]}, which are scaled to 0 to 255" if scale != BYTES else ""
        self._notices.append(f"{key} is stored not as image files but as arrays of {dtype}{scaled}")
        height, width = shape[1:] if channels_first else shape[:2]
        return Camera(width, height, depth_unit=unit)

    def _float_range(self, key: str) -> Range:
        images = itertools.islice(samples.batches(self._table, key, 1), _IMAGES_SAMPLED)
        levels = (np.nan_to_num(samples.numbers(image)) for image in images)
        extremes = np.array([(each.min(initial=0), each.max(initial=0)) for each in levels])
        return range_between(float(extremes.min()), float(extremes.max()))

    def _absent(self) -> dict[str, Mapping[str, Any]]:
        """The declared numeric features that have no column."""
        return {
            key: entry
            for key, entry in self._declared.items()
            if key not in self._columns and key not in self._layout.entries and key not in INDEX_FEATURES
            if entry.get("dtype") not in ("video", "image", "string", "language")
        }

    def _join_vectors(self) -> None:
        if not (absent := self._absent()):
            return
        entries = self._layout.entries
        stored = {key: entry for key, entry in entries.items() if isinstance(entry, Feature) and entry.numeric}
        members: dict[str, list[str]] = {}
        for key in stored:
            members.setdefault(self._columns[key].parent, []).append(key)
        finder = vectors.PartFinder(stored, members, self._declared)
        for key, entry in absent.items():
            if parts := {column: stored[column] for column in finder.parts(key)}:
                self._join(key, entry, parts)

    def _join(self, key: str, entry: Mapping[str, Any], parts: dict[str, Feature]) -> None:
        layout = self._layout
        feature = self._feature(key, vectors.joined_dtype(list(parts.values())), declared_shape(entry), entry)
        if entry.get("names") is None and feature.shape == (len(parts),) and self._columns[next(iter(parts))].members:
            feature = replace(feature, names=tuple(column.removeprefix(f"{key}.") for column in parts))
        layout.entries[key], layout.storage.parts[key] = feature, parts
        for column in parts:
            if column not in self._declared:
                layout.entries.pop(column, None)
        self._notices.append(f"{key} has no column of its own, and is put together from {some(parts, 8)}")

    def _note_undeclared(self, key: str) -> None:
        entry, notice = self._layout.entries[key], f"the column {key} is not declared in info.json, and is kept"
        absent = self._absent() if isinstance(entry, Feature) and entry.shape != (1,) else {}
        if isinstance(entry, Feature) and (parts := vectors.declared_parts(key, entry, absent)):
            self._layout.entries[key] = vectors.named_after(key, entry, {name: absent[name] for name in parts})
            self._layout.within.update(parts)
            notice += f"; it is taken to hold the declared {some(parts, 8)}, in that order"
        self._notices.append(notice)

    def _note_index_columns(self) -> None:
        for key, feature in INDEX_FEATURES.items():
            if key not in self._columns:
                self._notices.append(f"the tables have no {key} column; it is made anew")
            elif feature.dtype == "int64" and not pa.types.is_integer(_leaf(self._columns[key].kind)):
                self._notices.append("index columns that are not stored as integers are made anew")

    def _holds_tasks(self, key: str) -> bool:
        entry = self._layout.entries.get(key)
        return isinstance(entry, Feature) and entry.dtype in ("string", "task") and entry.shape == (1,)


def _leaf(kind: pa.DataType) -> pa.DataType:
    while isinstance(kind, pa.BaseExtensionType) or hasattr(kind, "value_type"):
        kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind.value_type
    return kind


def _is_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _is_text(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_text, value))
    try:
        (value or b"").decode()
    except UnicodeDecodeError:
        return False
    return True


def _dtype(leaf: pa.DataType) -> str | None:
    if pa.types.is_string(leaf) or pa.types.is_large_string(leaf) or _is_bytes(leaf):
        return "string"
    if pa.types.is_floating(leaf):
        return f"float{leaf.bit_width}"
    return str(leaf) if pa.types.is_integer(leaf) or pa.types.is_boolean(leaf) else None
