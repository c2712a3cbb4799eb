"""Decides what a `Writer` stores: its features, and how each camera is encoded."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robodata.episode import Camera, Episode, EpisodeRef, Feature, Schema, Source
from robodata.errors import Report, UsageError
from robodata.formats.lerobot import INDEX_FEATURES
from robodata.formats.subtasks import LANGUAGE
from robodata.options import MAX_SIDE, Job
from robodata.readers.lerobot.features import declared_camera, declared_feature
from robodata.video.encode import Encoding, checked
from robodata.writers.lerobot.prepare import loadable
from robodata.writers.lerobot.storage import storage_of

Entries = Mapping[str, Feature | Camera]


@dataclass(frozen=True)
class Layout:
    schema: Schema  # each camera is stored as "image" or "video"
    encodings: Mapping[str, Encoding]  # of the video cameras


def declared_entries(features: Mapping[str, Mapping[str, Any]]) -> Entries:
    """Read features in the form that lerobot takes. Those that are computed, such as `index`, are passed over."""
    return {key: _declared(key, entry) for key, entry in features.items() if key not in (*INDEX_FEATURES, LANGUAGE)}


def _declared(key: str, given: Mapping[str, Any]) -> Feature | Camera:
    try:
        entry = json.loads(json.dumps(given, default=lambda value: value.tolist()))
        dtype, shape = entry["dtype"], entry["shape"]
        is_known = dtype in ("video", "image", "string") or (
            np.dtype(dtype).name == dtype and np.dtype(dtype).kind in "biuf"
        )
        is_valid = is_known and len(shape) > 0 and all(type(side) is int and side > 0 for side in shape)
    except (AttributeError, KeyError, TypeError, ValueError):
        is_valid = False
    if not is_valid or (dtype in ("video", "image") and len(shape) != 3):
        examples = '{"dtype": "float32", "shape": (7,)} or {"dtype": "video", "shape": (480, 640, 3)}'
        raise UsageError(f"features[{key!r}] must be like {examples}, not {given!r}")
    if dtype not in ("video", "image"):
        return declared_feature(entry)
    camera = declared_camera({**entry, "dtype": "image"})
    return replace(camera, stored="raw") if dtype == "video" else camera


def new_layout(entries: Entries, base: Schema, job: Job) -> Layout:
    """Return the layout of a new dataset. `base` has its rate and robot."""
    report = Report()
    features = {key: entry for key, entry in entries.items() if isinstance(entry, Feature)}
    cameras = {key: entry for key, entry in entries.items() if isinstance(entry, Camera)}
    _check_entries(entries)
    source = _source_of(replace(base, features=features, cameras=cameras), job)
    fitted = loadable(source, unsaid := Report(quiet=True))
    for new, old in fitted.source_keys.items():
        report.fault(old, "lerobot cannot load this name", f"call it {new}, for example")
    report.faults += [replace(fault, remedy="") for fault in unsaid.faults]
    report.raise_faults(f"cannot write {job.output}")
    assert base.fps is not None
    stored = {key: storage_of(key, [fitted], base.fps, job, report) for key in cameras}
    schema = replace(fitted.schema, cameras={key: storage.camera for key, storage in stored.items()})
    return Layout(schema, {key: storage.encoding for key, storage in stored.items() if storage.encoding})


def _check_entries(entries: Entries) -> None:
    if not entries:
        raise UsageError("an episode needs at least one feature or camera")
    for key, entry in entries.items():
        if not isinstance(key, str) or not key.isprintable():
            raise UsageError(f"the name of a feature must be plain text, not {key!a}")
        if key in INDEX_FEATURES:
            raise UsageError(f"{key} is computed from the frame rate and the order of frames, so leave it out")
        if (
            isinstance(entry, Camera)
            and not 0 < min(entry.width, entry.height) <= max(entry.width, entry.height) <= MAX_SIDE
        ):
            raise UsageError(f"{key} is {entry.width}x{entry.height}; a side must be from 1 to {MAX_SIDE:,} pixels")


def _source_of(schema: Schema, job: Job) -> Source:
    def load(ref: EpisodeRef) -> Episode:
        raise LookupError(ref)

    return Source(job.output, schema, (), load, name=str(job.output))


def existing_layout(dataset: Source, declared: Entries | None, job: Job) -> Layout:
    """Return the layout of the dataset that is added to. Refuses features and settings that are not its own."""
    from robodata.plan.append.fit import check_storage_options, encoding_like

    report, encodings = Report(), {}
    # --into gives the new episodes an empty list of subtasks.
    schema = replace(dataset.schema, features={k: f for k, f in dataset.schema.features.items() if k != LANGUAGE})
    assert schema.fps is not None
    check_storage_options(dataset, job, report)
    if job.describe.robot not in (None, schema.robot) and schema.robot is not None:
        report.fault("robot_type", f"the dataset has {schema.robot}, not {job.describe.robot}")
    if declared is not None:
        _compare(declared, schema.entries, report)
    for key, entry in schema.entries.items():
        if isinstance(entry, Feature) and entry.dtype == "language":
            report.fault(key, "a Writer cannot fill this column")
        elif isinstance(entry, Camera) and entry.stored == "video" and entry.depth_unit:
            report.fault(key, "a Writer cannot add to depth that is stored as video")
        elif isinstance(entry, Camera) and entry.stored == "video":
            usual = Encoding.choose(job.change.codec or entry.codec or "", (entry.width, entry.height), schema.fps)
            encodings[key] = checked(encoding_like(entry, usual))
    report.raise_faults(f"cannot add to {job.output}")
    return Layout(schema, encodings)


def _compare(declared: Entries, stored: Entries, report: Report) -> None:
    """Column names count only if both sides have them."""
    for key in dict.fromkeys([*stored, *declared]):
        (form, names), (given_form, given_names) = _described(stored.get(key)), _described(declared.get(key))
        if form != given_form:
            report.fault(key, f"the dataset has {form}, but `features` has {given_form}")
        elif names and given_names and names != given_names:
            report.fault(key, f"the dataset has the columns {names}, but `features` has {given_names}")


def _described(entry: Feature | Camera | None) -> tuple[str, str]:
    """Return an entry's type and shape, and the names of its columns."""
    if isinstance(entry, Camera):
        return f"images of {entry.width}x{entry.height}", ""
    return (str(entry), ", ".join(entry.names or ())) if entry else ("nothing", "")
