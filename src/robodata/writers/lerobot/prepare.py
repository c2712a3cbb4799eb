"""Fits sources to what lerobot can load, and decides how each camera is stored."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from robodata.edit import conformed, keep_as
from robodata.episode import Camera, Schema, Source
from robodata.errors import Report, count
from robodata.formats.lerobot import INDEX_FEATURES, MAX_VIDEO_SECONDS
from robodata.options import Job
from robodata.video.encode import AV1_LEAST_SIDE, DEPTH_PIX_FMT, Encoding, checked
from robodata.writers import Sizing, UnitWriter, Written
from robodata.writers.lerobot.finalize import finalize
from robodata.writers.lerobot.settings import MB, Settings
from robodata.writers.lerobot.unit import LeRobotUnit

_MAX_DIMENSIONS = 5


@dataclass(frozen=True)
class LeRobotWriter:
    settings: Settings
    copies: bool

    @property
    def schema(self) -> Schema:
        return self.settings.schema

    def sizing(self) -> Sizing:
        settings = self.settings
        videos = [encoding.width * encoding.height for encoding in settings.encodings.values()]
        images = [self.schema.cameras[key].width * self.schema.cameras[key].height for key in settings.image_keys]
        row = sum(
            math.prod(feature.shape) * (np.dtype(feature.dtype).itemsize if feature.numeric else 32)
            for feature in self.schema.features.values()
        )
        video_bytes_per_pixel = 0.04
        file_frames = settings.max_video_frames if videos else 0
        if videos and not self.copies:
            file_frames = min(file_frames, math.ceil(settings.video_file_mb * MB / min(videos) / video_bytes_per_pixel))
        encoded = 0 if self.copies else sum(videos) + sum(images)
        return Sizing(
            seconds_per_frame=2e-6 + 3e-8 * encoded + 2e-5 * len(self.schema.cameras),
            bytes_per_frame=32 + row + video_bytes_per_pixel * sum(videos) + 1.5 * sum(images),
            worker_bytes=130 * MB + (0 if self.copies else 450 * max(videos, default=0)),
            file_frames=file_frames,
            copies=self.copies,
        )

    def unit(self, folder: Path) -> UnitWriter:
        return LeRobotUnit(self.settings, folder)

    def finalize(self, units: Iterable[Written], frames: int, out: Path, report: Report) -> None:
        finalize(self.settings, units, frames, out)


def prepare(sources: list[Source], job: Job, report: Report) -> tuple[list[Source], LeRobotWriter]:
    sources = [_fitted(source, report) for source in sources]
    schema, change = sources[0].schema, job.change
    assert schema.fps is not None
    may_copy = change.crf is None and change.preset is None and change.gop is None
    repaints = bool(job.arms.arm or change.fps or job.describe.color or job.describe.orient)
    cameras, encodings, copies = {}, {}, may_copy and not repaints
    for key in schema.cameras:
        given = [source.schema.cameras[key] for source in sources]
        camera, encoding = _storage(key, given, schema.fps, job, report)
        form = (camera.stored, camera.codec, camera.width, camera.height)
        copied = may_copy and all((c.stored, c.codec, c.width, c.height) == form for c in given)
        if encoding is not None:
            encodings[key] = encoding if copied and not repaints else checked(encoding)
            if not copied:
                camera = _described(camera, encodings[key])
        cameras[key], copies = camera, copies and copied

    longest = MAX_VIDEO_SECONDS * schema.fps
    if encodings and (too_long := sum(ref.length > longest for source in sources for ref in source.episodes)):
        report.notice(
            f"{count(too_long, 'episode')} longer than {MAX_VIDEO_SECONDS:,} s: that far into a video, lerobot's "
            "float32 clock rejects some frames unless it is given tolerance_s=1e-3"
        )
    settings = Settings(
        replace(schema, cameras=cameras),
        schema.fps,
        encodings,
        may_copy,
        change.size is not None,
        job.run.video_file_mb,
        job.run.data_file_mb,
    )
    return sources, LeRobotWriter(settings, copies)


def _loadable_name(key: str, numeric: bool) -> str:
    # A camera's name is also a folder's, on any system.
    name = re.sub(r'[<>:"|?*{}\x00-\x1f]', "_", re.sub(r"[/\\]", ".", key)).strip(". ") or "_"
    if numeric:  # lerobot takes every feature with "image" in its name for a picture
        name = name.replace("image", "img")
    return f"source.{name}" if name in INDEX_FEATURES or name == "task" else name


def _fitted(source: Source, report: Report) -> Source:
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
            report.fault(source.name, cause, f"pass --drop {old}")
    source = keep_as(source, names)
    features = source.schema.features
    wider = {key: replace(feature, dtype="float32") for key, feature in features.items() if feature.dtype == "float16"}
    return conformed(source, {**features, **wider}) if wider else source


def _storage(
    key: str, given: Sequence[Camera], fps: Fraction, job: Job, report: Report
) -> tuple[Camera, Encoding | None]:
    """How a camera is written. Unless the options say otherwise, that is as its sources have it, or else as AV1."""
    change = job.change
    video = next((camera for camera in given if camera.stored == "video"), None)
    camera = video or given[0]
    size = change.dimensions or (camera.width, camera.height)
    camera = replace(camera, width=size[0], height=size[1])
    if camera.depth_unit and video:  # quantised depth stays in its own lossless form
        return camera, Encoding("libx265", *size, fps, DEPTH_PIX_FMT, preset="superfast")
    if camera.depth_unit or change.images or (all(c.stored == "image" for c in given) and not change.sets_encoder):
        return replace(camera, stored="image", codec=None, pix_fmt=None, info={}), None

    codec = change.codec or (video and video.codec) or "av1"
    if change.codec is None and codec == "av1" and min(size) < AV1_LEAST_SIDE:
        report.notice(f"{key} is written as H.264, because AV1 needs at least {AV1_LEAST_SIDE} pixels a side")
        codec = "h264"
    encoding = Encoding.choose(codec, size, fps, change.crf, change.preset)
    encoding = replace(encoding, gop=change.gop or encoding.gop, threads=job.run.encoder_threads)
    return replace(camera, stored="video", codec=encoding.codec), encoding


def _described(camera: Camera, encoding: Encoding) -> Camera:
    """The camera with its encoder's settings, under the names that lerobot gives them."""
    preset = int(encoding.preset) if encoding.preset and encoding.preset.isdigit() else encoding.preset
    crf = int(encoding.crf) if encoding.crf is not None and encoding.crf % 1 == 0 else encoding.crf
    info = {"video.g": encoding.gop, "video.crf": crf, "video.preset": preset, "video.fast_decode": 0}
    kept = camera.info if camera.depth_unit else {"video.video_backend": "pyav", "video.extra_options": {}}
    return replace(camera, pix_fmt=encoding.pix_fmt, info={**kept, **info})
