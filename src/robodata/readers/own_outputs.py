"""Reads an RLDS, HDF5 or Zarr output of robodata as its side files describe it, so that nothing has to be guessed."""

from __future__ import annotations

import contextlib
import fnmatch
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from robodata.episode import Feature, Source
from robodata.errors import UsageError, WarningText
from robodata.formats import layout_file
from robodata.formats.layout_file import EPISODES, LAYOUT, Layout
from robodata.formats.meanings import with_meanings
from robodata.formats.provenance import HOME
from robodata.formats.trainers import GUIDE, TASK_KEY
from robodata.options import Describe
from robodata.transforms.features import KeepAs

Scan = Callable[[Path, Describe], Source]


def find_output(path: Path) -> tuple[Path, Layout] | None:
    """Return the output that a path is, or whose data it names, and its layout. None if there is none to be read."""
    for folder in (path, *list(path.parents)[:3]):  # a shard of RLDS lies in <name>/<version>/
        with contextlib.suppress(*layout_file.DAMAGE):
            layout = layout_file.read_layout(folder)
            data = folder / layout.path
            is_part = path.parent == data and path.is_file()
            return (folder, layout) if is_part or data.is_relative_to(path) else None
    return None


def output_format(path: Path) -> str | None:
    found = find_output(path)
    return found[1].format if found else None


def scan_described(scan: Scan, form: str, path: Path, describe: Describe) -> Source:
    """List a path with its reader's `scan`. The user's own --map, or another --src, sets the side files aside."""
    output, layout = find_output(path) or (path, None)
    if layout is None or layout.format != form:
        return scan(path, describe)
    source = scan(path, describe) if describe.map else _scan_as_written(scan, path, describe, output, layout)
    if (home := os.path.relpath(output, source.root)) == os.curdir:
        return source
    return replace(source, record={**source.record, HOME: Path(home).as_posix()})


def _scan_as_written(scan: Scan, path: Path, describe: Describe, output: Path, layout: Layout) -> Source:
    is_whole = (output / layout.path).is_relative_to(path)
    mapping = tuple(f"{name}={key}" for name, key in layout.keys.items())
    if layout.format == "rlds":  # its reader would say that it guesses the key
        mapping += (f"task={TASK_KEY}",)
    try:
        source = scan(output / layout.path if is_whole else path, replace(describe, src=layout.format, map=mapping))
    except UsageError:  # if the cause is not the mapping, it is raised again
        return _with_warning(scan(path, describe), f"the data no longer fits {LAYOUT}, so its names are guessed")
    source.inventory.use_files([output / GUIDE, output / "meta"])
    source = _with_schema(source, layout, output)
    return _with_episodes(source, output) if is_whole else source


def _with_episodes(source: Source, output: Path) -> Source:
    """Return the source with each episode's split and fields as they were written."""
    try:
        rows = layout_file.read_episodes(output)
    except layout_file.DAMAGE:
        rows = []
    if len(rows) != len(source.episodes):
        return _with_warning(source, f"{EPISODES} does not fit the episodes, so its splits and fields are not used")
    refs = [replace(ref, split=split, fields=fields) for ref, (split, fields) in zip(source.episodes, rows)]
    return replace(source, episodes=refs, files=(*source.files, output / EPISODES))


def _with_warning(source: Source, text: str) -> Source:
    return replace(source, notices=(*source.notices, WarningText(text)))


def _with_schema(source: Source, layout: Layout, output: Path) -> Source:
    """Return the source with the schema as it was written, and without the fillers."""
    found, written = source.schema, layout.schema
    kept = [key for key in {**written.entries, **found.entries} if key in found.entries]
    fillers = {key for pattern in layout.fillers for key in fnmatch.filter(kept, pattern)} - set(written.entries)
    kept = [key for key in kept if key not in fillers]
    features, notices = dict(found.features), list(source.notices)
    for key, feature in written.features.items():
        if key in features and features[key].shape == feature.shape:
            features[key] = Feature(features[key].dtype, feature.shape, feature.names)
    cameras = {
        key: replace(camera, bgr=False, depth_unit=written.cameras[key].depth_unit)
        if key in written.cameras
        else camera
        for key, camera in found.cameras.items()
    }
    features = with_meanings(features, output, notices)
    schema = replace(
        written,
        features={key: features[key] for key in kept if key in features},
        cameras={key: cameras[key] for key in kept if key in cameras},
    )
    files = (*source.files, output / LAYOUT)
    return source.then(KeepAs({key: key for key in kept}), schema=schema, notices=tuple(notices), files=files)
