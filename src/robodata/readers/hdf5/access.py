"""Opens HDF5 files and reads what they say of themselves: datasets, shapes and attributes."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from robodata.errors import LFS_POINTER, DataError
from robodata.mirrored import address_of, downloads_in_this_process, open_bytes, readable
from robodata.readers.files import walk
from robodata.readers.hdf5.gc_pause import GC_PAUSE
from robodata.readers.layout.arrays import Array, Read, Still
from robodata.readers.layout.fields import UNREAD

SUFFIXES = (".hdf5", ".h5", ".hdf")
MAX_NESTING = 32
MAX_MEMBERS = 20_000  # of one episode
# What h5py raises for a file whose structure is damaged.
DAMAGE = (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError)

_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG"
_LEAST_PICTURE_BYTES = 64


@dataclass
class Contents:
    """Everything under a group, by its path from there."""

    arrays: dict[str, Array] = field(default_factory=dict)
    attributes: list[str] = field(default_factory=list)  # of its datasets and inner groups, as path@name
    others: list[str] = field(default_factory=list)  # links to nothing, and named types


def hdf5_files(path: Path) -> Iterator[Path]:
    """The HDF5 files under a folder, by their endings; or the file itself, if it starts or ends like one."""
    return iter([path]) if path.is_file() and _is_hdf5(path) else walk(path, SUFFIXES)


def _is_hdf5(path: Path) -> bool:
    if not address_of(path):
        return bool(h5py.is_hdf5(path))
    with open_bytes(path) as file:
        return file.read(4) == b"\x89HDF"


@contextlib.contextmanager
def open_file(path: Path) -> Iterator[h5py.File]:
    with contextlib.ExitStack() as pauses, _opened(path, pauses) as file:
        yield file


def _pausing_gc(content: Path | BinaryIO, pauses: contextlib.ExitStack) -> Path | BinaryIO:
    """Return `content`, with garbage collection paused if reading it waits for this process's download threads."""
    if not isinstance(content, Path) and downloads_in_this_process():
        pauses.enter_context(GC_PAUSE)
    return content


def _opened(path: Path, pauses: contextlib.ExitStack) -> h5py.File:
    try:
        try:
            return h5py.File(_pausing_gc(readable(path), pauses), "r", locking=False)
        except OSError as error:
            if "locking flag" not in str(error):
                raise
            return h5py.File(path, "r")  # the calling program has it open, and HDF5 wants the same settings
    except OSError as error:
        raise DataError.at(path, _why_unreadable(path, error)) from None


def _why_unreadable(path: Path, error: OSError) -> str:
    try:
        with open_bytes(path) as file:
            start = file.read(24)
    except OSError as cause:
        return f"cannot be read: {cause.strerror}"
    if start.startswith(LFS_POINTER):
        return "is a Git LFS pointer, not an HDF5 file (run `git lfs pull`)"
    if not start.startswith(b"\x89HDF"):
        return "is not an HDF5 file" if start else "the file is empty"
    return "the HDF5 file is truncated" if "truncated" in str(error) else f"the HDF5 file is damaged: {error}"


def member(group: h5py.Group, key: str) -> Any:
    """The group or dataset at a path, or None. Links within the file are followed, and no others."""
    item = group
    for name in filter(None, key.split("/")):
        if not isinstance(item, h5py.Group) or not item.id.links.exists(name.encode()):
            return None
        opened = _open_member(item.id, name.encode(), key)
        if not isinstance(opened, (h5py.h5g.GroupID, h5py.h5d.DatasetID)):
            return None
        item = h5py.Group(opened) if isinstance(opened, h5py.h5g.GroupID) else h5py.Dataset(opened, readonly=True)
    return item


def _open_member(group: h5py.h5g.GroupID, name: bytes, key: str) -> Any:
    link = group.links.get_info(name).type
    if link in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT):
        try:
            item = h5py.h5o.open(group, name)
        except KeyError:
            if link == h5py.h5l.TYPE_SOFT:
                return None  # it points to nothing
            raise
        is_foreign = link == h5py.h5l.TYPE_SOFT and item.fileno != group.fileno
        if isinstance(item, h5py.h5d.DatasetID):
            storage = item.get_create_plist()
            is_foreign = is_foreign or storage.get_external_count() > 0 or storage.get_layout() == h5py.h5d.VIRTUAL
        if not is_foreign:
            return item
    raise DataError.at("", f"{key} is stored in another file, which is not read", "copy its data into this file")


def contents_of(group: h5py.Group, skip: Sequence[str] = ()) -> Contents:
    """List a group and those under it. h5py's low level takes a third of the time of its `visititems`."""
    contents = Contents()
    pending, members = [("", group.id, 0)], 0
    for prefix, parent, depth in pending:
        for name in parent:
            key, members = prefix + name.decode(errors="replace"), members + 1
            if depth >= MAX_NESTING:
                raise DataError.at("", f"its groups are nested more than {MAX_NESTING} deep, or link in a circle")
            if members > MAX_MEMBERS:
                raise DataError.at("", f"holds more than {MAX_MEMBERS:,} datasets and groups in one episode")
            if key in skip:
                continue
            item = _open_member(parent, name, key)
            if isinstance(item, h5py.h5g.GroupID):
                pending.append((f"{key}/", item, depth + 1))
            elif isinstance(item, h5py.h5d.DatasetID):
                contents.arrays[key] = _array(item, key)
            else:
                contents.others.append(key)
                continue
            if h5py.h5a.get_num_attrs(item):
                contents.attributes += [f"{key}@{attribute}" for attribute in h5py.Group(parent)[name].attrs]
    contents.arrays = dict(sorted(contents.arrays.items()))
    return contents


def _array(dataset: h5py.h5d.DatasetID, key: str) -> Array:
    shape, dtype = (0,) if dataset.shape is None else dataset.shape, dataset.dtype
    return Array(shape, dtype, _still(dataset, key) if _may_hold_files(shape, dtype) else None)


def row_reader(group: h5py.Group) -> Read:
    """Return a function that reads rows of the datasets under a group."""
    dataset_at = functools.cache(group.__getitem__)

    def read(key: str, start: int, stop: int) -> np.ndarray:
        dataset = dataset_at(key)
        return dataset[start:stop] if dataset.shape else dataset[...].reshape(1)

    return read


def attributes_of(group: h5py.Group) -> dict[str, Any]:
    """Return a group's attributes. One of a type that h5py cannot read is `UNREAD`."""
    values, attributes = {}, group.attrs
    for name in attributes:
        try:
            values[text_of(name) or ""] = attributes[name]
        except DAMAGE:
            values[text_of(name) or ""] = UNREAD
    return values


def outside(file: h5py.File, groups: Collection[str]) -> list[str]:
    """Return the members of a file that are not among these groups, in them or above them."""
    above = {"/".join(parts[:depth]) for parts in (g.split("/") for g in groups) for depth in range(len(parts))}
    paths = (f"{folder}/{text_of(name)}".lstrip("/") for folder in sorted(above) for name in file[folder or "/"])
    return [] if "" in groups else [path for path in paths if path not in groups and path not in above]


def _may_hold_files(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    if len(shape) == 2:
        return dtype == np.uint8 and shape[0] > 0 and _LEAST_PICTURE_BYTES <= shape[1] < 1 << 28
    is_bytes = dtype.kind in "SV" and not dtype.names and dtype.itemsize >= _LEAST_PICTURE_BYTES
    return len(shape) == 1 and shape[0] > 0 and (is_bytes or h5py.check_vlen_dtype(dtype) == np.uint8)


def _still(dataset: h5py.h5d.DatasetID, key: str) -> Still | None:
    data = file_at(h5py.Dataset(dataset), 0)
    if not data.startswith((_JPEG, _PNG)):
        return None
    from robodata.video.stills import still_size

    try:
        return Still(*still_size(data), is_16_bit=data.startswith(_PNG) and data[24:26] == b"\x10\x00")
    except ValueError as error:
        raise DataError.at("", f"image 0 of {key} cannot be decoded: {error}") from None


def file_at(dataset: h5py.Dataset, row: int) -> bytes:
    """The picture file in a row, without the zeros that pad it. Neither a JPEG nor a PNG ends in one."""
    return bytes(dataset[row]).rstrip(b"\0")


def text_of(value: Any) -> str | None:
    """An attribute or a dataset's item as text, if it is any."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")  # how h5py hands over bytes that are not UTF-8
    return value.decode(errors="replace").strip() or None if isinstance(value, bytes) else None


def attribute(group: h5py.Group, names: Sequence[str]) -> Any:
    """The first of these attributes that the group has, or else the nearest group above it."""
    while True:
        held = {name.lower(): name for name in group.attrs if isinstance(name, str)}
        for name in names:
            if name.lower() in held:
                return group.attrs[held[name.lower()]]
        if group.name == "/":
            return None
        group = group.parent


def json_attribute(group: h5py.Group, name: str) -> dict[str, Any]:
    """An attribute that holds a JSON object; empty if there is no such attribute."""
    text = text_of(group.attrs.get(name))
    try:
        value = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise DataError.at("", f"the attribute {name} of {group.name} is not valid JSON: {error}") from None
    return value if isinstance(value, dict) else {}


def dig(value: Any, *keys: str) -> Any:
    """What lies under these keys of nested JSON, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
