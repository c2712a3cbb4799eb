"""Zarr replay buffers of Diffusion Policy, UMI and DP3, as a folder or a zip."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from robodata.episode import Source, as_rate
from robodata.errors import DataError
from robodata.format_options import parse_options
from robodata.formats.provenance import RECORD
from robodata.options import Describe, flag
from robodata.readers.files import natural, walk
from robodata.readers.zarr.codecs import EXTRA
from robodata.readers.zarr.store import GROUP_FILES, INNER_GROUPS, open_store

__all__ = ["EXTRA", "Options", "detect", "scan"]

_MAX_DEPTH = 3
_FOLDERS_TRIED = 20  # of each folder, when detecting
_REAL_ROBOT = "replay_buffer.zarr"
# Diffusion Policy keeps a cache of such a dataset beside it, as a replay buffer.
_CACHED_FORMATS = (".hdf5", ".h5", ".npz")


@dataclass(frozen=True)
class Options:
    missing_chunks: Literal["error", "fill"] = flag(
        "What an absent chunk of the state, the action or a camera is. With fill, it holds the array's fill value.",
        default="error",
        choices=("error", "fill"),
    )


def detect(path: Path) -> bool:
    if _is_store(path):
        return True
    if not path.is_dir():
        return path.suffix.lower() == ".zip" and _holds_group(path)
    has_store = next(_stores_under(path, _MAX_DEPTH, _FOLDERS_TRIED), None) is not None
    return has_store and next(walk(path, _CACHED_FORMATS, glance=True), None) is None


def scan(path: Path, describe: Describe) -> Source:
    from robodata.readers.layout.images import FloatImages, find_ranges
    from robodata.readers.layout.mapping import read_map
    from robodata.readers.zarr.listing import BufferListing
    from robodata.readers.zarr.load import Loader

    options = parse_options(describe.src_option, Options)
    is_store = _is_store(path) or not path.is_dir()
    root, stores = (path.parent, [path]) if is_store else (path, list(_stores_under(path, _MAX_DEPTH)))
    if not stores:
        raise DataError.at(path, "holds no Zarr store (a folder with .zgroup or zarr.json, or a .zarr.zip)")
    keymap = read_map(describe.map)
    features = (replace(own, keys=tuple(key.removeprefix("data/") for key in own.keys)) for own in keymap.features)
    keymap = replace(keymap, features=tuple(features), task=keymap.task and keymap.task.removeprefix("data/"))
    listing = BufferListing(describe, keymap)
    for store in stores:
        listing.add_store(root, store)
    fps, robot = listing.settle(None)
    for item, _ in listing.readable():
        item.ref = replace(item.ref, detail=replace(item.ref.detail, layout=item.layout))

    read_at = fps if describe.src_fps is None else as_rate(describe.src_fps)
    loader = Loader(describe.color is None, options.missing_chunks == "fill", read_at)
    # Reaching one image means decoding its whole chunk, so a large buffer is sampled at its start.
    ranges = find_ranges(
        FloatImages(item.ref.file, camera.key, loader.opener(item.ref, camera), item.ref.length, size, True)
        for item, camera, size in listing.float_cameras()
    )
    listing.notices.update(dict.fromkeys(ranges.notices()))
    source = listing.with_broken_cameras(listing.source(root, replace(loader, ranges=ranges), fps, robot))
    unclear = [] if listing.has_known_layout else listing.unclear_roles(source)
    return replace(source, faults=(*unclear, *source.faults))


def _is_store(path: Path) -> bool:
    if path.is_dir():  # a copy of * lacks the root's hidden .zgroup
        return _is_group(path) or all(_is_group(path / name) for name in INNER_GROUPS)
    return path.name.lower().endswith(".zarr.zip")


def _is_group(folder: Path) -> bool:
    return any((folder / name).is_file() for name in GROUP_FILES)


def _holds_group(path: Path) -> bool:
    try:
        return next(open_store(path).nodes(), None) is not None
    except (DataError, OSError):
        return False


def _stores_under(folder: Path, depth: int, most: int | None = None) -> Iterator[Path]:
    """A zip beside the real-robot layout is a cache of it, and one beside a folder of its name is the same data."""
    if _is_store(folder / _REAL_ROBOT):
        yield folder / _REAL_ROBOT
        return
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if entry.is_dir() or entry.name.lower().endswith(".zip")]
    except OSError:
        return  # opening reports it among the files that are not read
    names = [name for name in names if not name.startswith(".") and name != "__MACOSX"]
    tried = names if most is None else sorted(names, key=lambda name: (".zarr" not in name, name))[:most]
    for path in (folder / name for name in sorted(tried, key=natural)):
        if (path / RECORD).exists() or (path.suffix.lower() == ".zip" and _is_store(path.with_suffix(""))):
            continue
        if _is_store(path):
            yield path
        elif depth > 1 and path.is_dir():
            yield from _stores_under(path, depth - 1, most)
