"""Fits new episodes to a dataset's features and encoding. Unlike in a merge, only the new side may change."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robodata.episode import ACTION, Camera, Feature, Source, as_rate, rate_number
from robodata.errors import Report, UsageError
from robodata.formats.lerobot import common_type, storage_type
from robodata.formats.meanings import MEANINGS
from robodata.formats.subtasks import LANGUAGE
from robodata.options import Job, flag_name
from robodata.plan.append.dataset import stored_stats
from robodata.plan.edits import with_subtask_column
from robodata.plan.joints import compare_ranges, in_one_order
from robodata.transforms.features import conformed, drop_remedy, keep_as
from robodata.video.encode import Encoding, checked
from robodata.writers.lerobot.existing import Existing
from robodata.writers.lerobot.prepare import LeRobotWriter, loadable, prepare
from robodata.writers.lerobot.settings import Settings

_ENCODER_INFO = {"crf": "video.crf", "preset": "video.preset", "gop": "video.g"}
_FOLLOW = "leave {} out to follow the dataset"


def check_storage_options(dataset: Source, job: Job, report: Report) -> None:
    """Refuse a rate, size or encoding that is not the dataset's."""
    change, fps = job.change, dataset.schema.fps
    assert fps is not None

    def refuse(name: str, has: str) -> None:
        given = flag_name(name) if name == "images" else f"{flag_name(name)} {_shown(getattr(change, name))}"
        report.fault(given, f"{dataset.name} has {has}", _FOLLOW.format(flag_name(name)))

    if change.fps is not None and as_rate(change.fps) != fps:
        refuse("fps", f"{rate_number(fps)} fps")
    for key, camera in dataset.schema.cameras.items():
        if change.dimensions not in (None, (camera.width, camera.height)):
            refuse("size", f"{key} in {camera.width}x{camera.height}")
        if change.images and camera.stored == "video":
            refuse("images", f"{key} as video")
        for name, has in () if camera.depth_unit else _other_encoder_settings(camera, job).items():
            refuse(name, f"{key} {has}")


def _shown(value: object) -> str:
    return f"{value:g}" if isinstance(value, (int, float)) else str(value)


def _other_encoder_settings(camera: Camera, job: Job) -> dict[str, str]:
    """Return what a colour camera has instead, for each encoder option that does not fit it."""
    given = {name: value for name in ("codec", *_ENCODER_INFO) if (value := getattr(job.change, name)) is not None}
    if camera.stored == "image":
        return dict.fromkeys(given, "as images")
    stated = {"codec": camera.codec, **{name: camera.info.get(entry) for name, entry in _ENCODER_INFO.items()}}
    if "codec" in given:
        given["codec"] = Encoding.choose(given["codec"], (camera.width, camera.height), as_rate(1)).codec
    differing = [name for name in given if stated[name] is not None and _shown(stated[name]) != _shown(given[name])]
    return {name: f"with {name} {_shown(stated[name])}" for name in differing}


def with_storage_of(dataset: Source, job: Job) -> Job:
    """Return the job with the dataset's codec, so that sources with other ones are encoded anew."""
    cameras, change = dataset.schema.cameras.values(), job.change
    codecs = {camera.codec for camera in cameras if not camera.depth_unit}
    if cameras and all(camera.stored == "image" for camera in cameras):
        return replace(job, change=replace(change, images=True, codec=None, crf=None, preset=None, gop=None))
    if len(codecs) == 1 and not change.codec:
        return replace(job, change=replace(change, codec=codecs.pop()))
    return job


def in_order_of(dataset: Source, sources: Sequence[Source], job: Job, report: Report) -> list[Source]:
    """Return the sources with each feature's columns in the dataset's order, where they have that feature."""
    ordered = []
    for source in sources:
        for key, feature in dataset.schema.features.items():
            own = source.schema.features.get(key)
            is_replaced = key == ACTION and job.arms.actions == "next-state"
            if own is None or own.shape != feature.shape or is_replaced:
                continue
            kept, source = in_one_order(key, [dataset, source], report)
            if kept.steps:
                cause = f"its columns in {source.name} cannot be put in the order of {dataset.name}"
                report.fault(key, cause, "name the columns in the meta/info.json of both")
        ordered.append(source)
    return ordered


def prepare_like(
    dataset: Source, existing: Existing, sources: Sequence[Source], job: Job, report: Report
) -> tuple[list[Source], LeRobotWriter | None]:
    """Do what a format's `prepare` does, for episodes that join a dataset. There is no writer after a conflict."""
    sources = [_with_features_of(dataset, loadable(source, report), job, report) for source in sources]
    if report.faults:
        return list(sources), None
    _compare_ranges(dataset, sources, report)
    # The dataset goes first, as in a merge, so its labels keep their numbers.
    model = replace(dataset, schema=replace(dataset.schema, features=sources[0].schema.features))
    (model, *prepared), writer = prepare([model, *sources], job, report)
    for key, pairs in model.record.get("renumbered", {}).items():
        if any(old != new for old, new in pairs):
            report.fault(key, f"its table in {dataset.name} has gaps or repeats, so no label can be added to it")
    settings = _settings_like(dataset, existing, writer.settings, job, report)
    copied = tuple(
        key for key in writer.copied if writer.schema.cameras[key].stored == settings.schema.cameras[key].stored
    )
    return prepared, replace(writer, settings=settings, copied=copied, side_files=_side_files(dataset, writer))


def _with_features_of(dataset: Source, source: Source, job: Job, report: Report) -> Source:
    source = with_subtask_column(source) if LANGUAGE in dataset.schema.features else source
    wanted, own = dataset.schema, source.schema
    if job.choose.common_features and (extra := [key for key in own.entries if key not in wanted.entries]):
        report.notice(f"--common-features leaves out {', '.join(extra)}")
        source = keep_as(source, {key: key for key in own.entries if key not in extra})
    faults = len(report.faults)
    _check_names(dataset, source, report)
    _check_rate_and_robot(dataset, source, report)
    for key, entry in wanted.entries.items():
        if key in own.entries and (remedy := _misfit(entry, own.entries[key], dataset, job)) is not None:
            report.fault(key, f"{dataset.name} has {entry}, {source.name} has {own.entries[key]}", remedy)
    if len(report.faults) > faults:
        return source
    features = {key: _as_stored(own.features[key], feature) for key, feature in wanted.features.items()}
    for key in (key for key in features if features[key].dtype != own.features[key].dtype):
        report.notice(f"{key} is written as {features[key].dtype}, as in {dataset.name}")
    cameras = {key: own.cameras[key] for key in wanted.cameras}
    return conformed(replace(source, schema=replace(own, cameras=cameras, robot=wanted.robot)), features)


def _as_stored(own: Feature, stored: Feature) -> Feature:
    """A language column takes the dataset's type if that holds its values, so that all data files have one schema."""
    if own.arrow_type is not None and stored.arrow_type is not None:
        common = common_type([stored.arrow_type, own.arrow_type])
        is_held = common is not None and storage_type(common) == storage_type(stored.arrow_type)
        return replace(own, arrow_type=stored.arrow_type) if is_held else own
    return replace(own, dtype=stored.dtype) if own.numeric else own


def _check_names(dataset: Source, source: Source, report: Report) -> None:
    wanted, own = dataset.schema.entries, source.schema.entries
    extra = [key for key in own if key not in wanted]
    for key in (key for key in wanted if key not in own):
        alike = [other for other in extra if _form(own[other]) == _form(wanted[key])]
        cause = f"{dataset.name} has it, and {source.name} does not"
        if alike:
            extra.remove(alike[0])
            old = source.source_keys.get(alike[0], alike[0])
            report.fault(key, f"{cause}, but has {alike[0]}", f"pass --rename {old}={key} if they are the same")
        else:
            report.fault(key, cause, "to join them without it, merge both into a new dataset with --common-features")
    for key in extra:
        report.fault(key, f"{source.name} has it, and {dataset.name} does not", drop_remedy(source, key))


def _form(entry: Feature | Camera) -> object:
    return bool(entry.depth_unit) if isinstance(entry, Camera) else (entry.shape, entry.numeric)


def _check_rate_and_robot(dataset: Source, source: Source, report: Report) -> None:
    wanted, own = dataset.schema, source.schema
    if wanted.fps and own.fps and own.fps != wanted.fps:
        fps = rate_number(wanted.fps)
        report.fault("fps", f"{dataset.name} has {fps}, {source.name} has {rate_number(own.fps)}", f"pass --fps {fps}")
    if len({wanted.robot, own.robot} - {None, "", "unknown"}) > 1:
        remedy = f"pass --robot {shlex.quote(str(wanted.robot))} if they are one kind of robot"
        report.fault("robot type", f"{dataset.name} has {wanted.robot}, {source.name} has {own.robot}", remedy)


def _misfit(wanted: Feature | Camera, own: Feature | Camera, dataset: Source, job: Job) -> str | None:
    """Return the remedy if an entry cannot be written as the dataset has it; None if it can."""
    merge = "merge both into a new dataset instead"
    if isinstance(wanted, Feature) and isinstance(own, Feature):
        if wanted.shape != own.shape:
            return f"{merge}, without it"
        return None if _holds(wanted, own) else merge
    if _form(wanted) != _form(own) or isinstance(wanted, Feature) or isinstance(own, Feature):
        return f"{merge}, without it"
    if (job.change.dimensions or (own.width, own.height)) == (wanted.width, wanted.height):
        return None
    if len({(camera.width, camera.height) for camera in dataset.schema.cameras.values()}) == 1:
        return f"pass --size {wanted.width}x{wanted.height}"
    return f"scale it with --transform and resize({wanted.width},{wanted.height})"


def _holds(stored: Feature, own: Feature) -> bool:
    """Whether a column of the stored type takes these values. Floats may lose precision, as in training."""
    if not (stored.numeric and own.numeric):
        return own.dtype == stored.dtype or (own.dtype, stored.dtype) == ("task", "int64")
    return np.can_cast(own.dtype, stored.dtype) or (own.dtype, stored.dtype) == ("float64", "float32")


def _compare_ranges(dataset: Source, sources: Sequence[Source], report: Report) -> None:
    """Warn of other units. The dataset's statistics stand for its episodes."""
    stats, ranges = stored_stats(dataset.root), {}
    for key, feature in dataset.schema.features.items():
        with contextlib.suppress(LookupError, TypeError, ValueError):
            ranges[key] = np.array([stats[key]["min"], stats[key]["max"]], np.float64).reshape(2, *feature.shape[:1])
    compare_ranges(sources, report, (dataset.name, ranges))


def _settings_like(dataset: Source, existing: Existing, settings: Settings, job: Job, report: Report) -> Settings:
    """Return the settings with each camera stored as in the dataset, and with its sizes of files."""
    cameras, encodings = dict(dataset.schema.cameras), {}
    for key, camera in cameras.items():
        planned = settings.schema.cameras[key]
        if camera.depth_unit and (planned.stored, planned.depth_unit) != (camera.stored, camera.depth_unit):
            cause = f"{dataset.name} has {camera}, and new depth cannot be stored so without loss"
            report.fault(key, cause, "merge both into a new dataset instead")
        elif camera.stored == "video" and planned.codec != camera.codec:
            report.fault(key, f"{dataset.name} has {camera}, which PyAV cannot encode")
        elif camera.stored == "video":
            encoding = settings.encodings[key]
            encodings[key] = encoding if camera.depth_unit else encoding_like(camera, encoding)
    sizes: dict[str, Any] = {}
    for kind in ("video", "data"):
        stated = existing.info.get(f"{kind}_files_size_in_mb")
        is_default = getattr(job.run, f"{kind}_file_mb") == getattr(type(job.run)(), f"{kind}_file_mb")
        if is_default and isinstance(stated, (int, float)) and stated > 0:
            sizes[f"{kind}_file_mb"] = stated
    return replace(
        settings,
        schema=replace(settings.schema, cameras=cameras),
        encodings=encodings,
        pools_matrices=_pools_matrices(dataset, existing),
        **sizes,
    )


def encoding_like(camera: Camera, encoding: Encoding) -> Encoding:
    """Take the quality and keyframe interval that the camera states, if they are those of the encoder in use."""
    crf, preset, gop = (camera.info.get(entry) for entry in _ENCODER_INFO.values())
    if isinstance(gop, int) and gop > 0:
        encoding = replace(encoding, gop=gop)
    if encoding.crf is not None and isinstance(crf, (int, float)):
        encoding = replace(encoding, crf=crf)
    if encoding.preset is not None and preset is not None and str(preset).isdigit() == encoding.preset.isdigit():
        with contextlib.suppress(UsageError):  # a hardware encoder's preset
            return checked(replace(encoding, preset=str(preset))) if str(preset) != encoding.preset else encoding
    return encoding


def _pools_matrices(dataset: Source, existing: Existing) -> bool:
    """Whether the episodes' statistics of a matrix are by column, as lerobot has them, rather than by element."""
    matrices = [key for key, feature in dataset.schema.features.items() if len(feature.shape) > 1]
    if not (matrices and existing.episode_files):
        return True
    schema = pq.read_schema(existing.episode_files[0])
    means = (schema.field(name).type for key in matrices if (name := f"stats/{key}/mean") in schema.names)
    return not any(pa.types.is_nested(kind) and pa.types.is_nested(kind.value_type) for kind in means)


def _side_files(dataset: Source, writer: LeRobotWriter) -> Mapping[str, Path | bytes]:
    """Return the side files to write. A file of a new source never replaces one of the dataset."""
    merged = {*dataset.side_files, MEANINGS}
    files = {name: f for name, f in writer.side_files.items() if name in merged or not (dataset.root / name).exists()}
    if (dataset.root / MEANINGS).exists():
        files.setdefault(MEANINGS, b"{}\n")
    return files
