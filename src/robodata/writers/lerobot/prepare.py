"""Fits sources to what lerobot can load, and decides how each camera is stored."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robodata.episode import Schema, Source
from robodata.errors import Report, count, some
from robodata.formats.lerobot import INDEX_FEATURES, MAX_VIDEO_SECONDS
from robodata.formats.meanings import MEANINGS, shared_meanings
from robodata.options import Job
from robodata.transforms.features import conformed, drop_remedy
from robodata.writers import Needs, Sizing, UnitWriter, Written
from robodata.writers.exports import renamed
from robodata.writers.lerobot.depth import as_plain_depth
from robodata.writers.lerobot.existing import Existing
from robodata.writers.lerobot.finalize import finalize
from robodata.writers.lerobot.labels import merge_labels
from robodata.writers.lerobot.settings import Settings
from robodata.writers.lerobot.side_files import SideFiles, choose_side_files, write_side_files
from robodata.writers.lerobot.sizing import sizing_of
from robodata.writers.lerobot.storage import may_copy, storage_of
from robodata.writers.lerobot.unit import LeRobotUnit

_MAX_DIMENSIONS = 5


@dataclass(frozen=True)
class LeRobotWriter:
    settings: Settings
    copied: tuple[str, ...]  # the cameras of which no image is expected to be encoded
    side_files: SideFiles
    extra_info: Mapping[str, Any]

    @property
    def schema(self) -> Schema:
        return self.settings.schema

    def sizing(self) -> Sizing:
        return sizing_of(self.settings, self.copied)

    def unit(self, folder: Path) -> UnitWriter:
        return LeRobotUnit(self.settings, folder)

    def finalize(
        self, units: Iterable[Written], frames: int, out: Path, report: Report, existing: Existing | None = None
    ) -> None:
        finalize(self.settings, units, frames, out, self.extra_info, report, existing)
        write_side_files(self.side_files, out)


def needs(job: Job) -> Needs:
    return Needs(copies_video=True, merges_label_tables=True, verifiable=True)


def prepare(sources: list[Source], job: Job, report: Report) -> tuple[list[Source], LeRobotWriter]:
    return prepare_version(sources, job, report, v21=job.to == "lerobot-v2.1")


def prepare_version(sources: list[Source], job: Job, report: Report, v21: bool) -> tuple[list[Source], LeRobotWriter]:
    sources = [loadable(source, report) for source in sources]
    sources, labels = merge_labels(sources, report)
    schema = sources[0].schema
    assert schema.fps is not None
    stored = {key: storage_of(key, sources, schema.fps, job, report) for key in schema.cameras}
    for key, storage in stored.items():
        if storage.camera.depth_unit and storage.encoding is None:
            sources = [as_plain_depth(source, key, storage.camera.depth_unit) for source in sources]
    settings = Settings(
        replace(schema, cameras={key: storage.camera for key, storage in stored.items()}),
        schema.fps,
        {key: storage.encoding for key, storage in stored.items() if storage.encoding},
        may_copy(job),
        job.change.size is not None,
        job.run.video_file_mb,
        job.run.data_file_mb,
        v21,
    )
    _note_limits(settings, sources, job, report)
    copied = tuple(key for key, storage in stored.items() if storage.copies)
    side_files = dict(choose_side_files(sources, labels, job, report))
    if meanings := shared_meanings([source.schema.features for source in sources]):
        side_files[MEANINGS] = (json.dumps(meanings, indent=4) + "\n").encode()
    return sources, LeRobotWriter(settings, copied, side_files, _tools(sources))


def _note_limits(settings: Settings, sources: Sequence[Source], job: Job, report: Report) -> None:
    """What will be written correctly, but that lerobot cannot load or will take amiss."""
    schema, longest = settings.schema, settings.max_video_frames
    if settings.encodings and (too_long := sum(ref.length > longest for s in sources for ref in s.episodes)):
        report.warn(
            f"{count(too_long, 'episode')} longer than {MAX_VIDEO_SECONDS:,} s: that far into a video, lerobot's "
            "float32 clock rejects some frames unless it is given tolerance_s=1e-3"
        )
    has_new_names = any(key in source.source_keys for source in sources for key in schema.cameras)
    for key in (key for key, feature in schema.features.items() if feature.dtype == "language"):
        if settings.v21:
            report.fault(key, "v2.1 loaders fail on a language column", drop_remedy(sources[0], key))
        elif has_new_names:
            report.warn(f"the camera names within {key} are still the source's")
    if settings.v21 and (depth := [key for key, camera in schema.cameras.items() if camera.depth_unit]):
        report.warn(f"{some(depth)} is kept losslessly, but v2.1 loaders do not know depth and misread its values")


def _tools(sources: Sequence[Source]) -> dict[str, Any]:
    """The entry of `info.json` that declares the tools which language columns call."""
    tools = {json.dumps(tool, sort_keys=True): tool for source in sources for tool in source.record.get("tools", ())}
    return {"tools": list(tools.values())} if tools else {}


def _loadable_name(key: str, numeric: bool) -> str:
    # A camera's name is also a folder's, on any system.
    name = re.sub(r'[<>:"|?*{}\x00-\x1f]', "_", re.sub(r"[/\\]", ".", key)).strip(". ") or "_"
    if numeric:  # lerobot takes every feature with "image" in its name for a picture
        name = name.replace("image", "img")
    return f"source.{name}" if name in INDEX_FEATURES or name == "task" else name


def loadable(source: Source, report: Report) -> Source:
    """Return the source with names and number types that lerobot can load."""
    features = source.schema.features
    names = {key: _loadable_name(key, key in features and features[key].numeric) for key in source.schema.entries}
    for old, new in names.items():
        if list(names.values()).count(new) > 1 and old != new:
            report.fault(
                source.name, f"lerobot cannot load the name {old}, and {new} is taken", f"pass --rename {old}=NEW"
            )
        elif old != new:
            report.notice(f"{old} is written as {new}, because lerobot cannot take that name")
        if old in features and len(features[old].shape) > _MAX_DIMENSIONS:
            cause = f"{old} has more than the {_MAX_DIMENSIONS} dimensions that lerobot can load"
            report.fault(source.name, cause, drop_remedy(source, old))
    source = renamed(source, names)
    features = source.schema.features
    wider = {key: replace(feature, dtype="float32") for key, feature in features.items() if feature.dtype == "float16"}
    return conformed(source, {**features, **wider}) if wider else source
