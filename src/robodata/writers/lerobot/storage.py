"""Decides how each camera is stored, and says which sources cannot be copied into that form."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from robodata.episode import Camera, Source
from robodata.errors import Report, some
from robodata.formats.lerobot import quantisation
from robodata.options import Job
from robodata.video.encode import AV1_LEAST_SIDE, DEPTH_PIX_FMT, Encoding, can_encode, checked


@dataclass(frozen=True)
class Storage:
    camera: Camera
    encoding: Encoding | None  # None for an image column
    copies: bool  # no picture is expected to be encoded


def may_copy(job: Job) -> bool:
    """Whether packets of the right codec and size are kept. An encoder setting asks for new ones."""
    return job.change.crf is None and job.change.preset is None and job.change.gop is None


def storage_of(key: str, sources: Sequence[Source], fps: Fraction, job: Job, report: Report) -> Storage:
    """Unless the options say otherwise, a camera is written as its sources have it, or else as AV1."""
    given = [source.schema.cameras[key] for source in sources]
    choose = _depth_form if given[0].depth_unit else _colour_form
    camera, encoding = choose(key, given, fps, job, report)
    keeps = may_copy(job) or bool(camera.depth_unit)
    copied = [own for own in given if keeps and _form(own) == _form(camera) and not own.changed]
    if copied:
        _note_other_forms(key, sources, camera, report)

    same_pixels = len(copied) == len(given) and _keeps_frames(job)
    copies = same_pixels and not job.arms.arm  # a cut episode's pictures are still decoded for their statistics
    if encoding is None:
        return Storage(camera, None, copies)
    encoding = encoding if same_pixels else checked(encoding)
    forms = copied if len(copied) == len(given) else [*copied, _described(camera, encoding)]
    # As after lerobot's own merge, an encoder setting that is not true of every file is null.
    info = {
        name: value if all(form.info.get(name) == value for form in forms) else None
        for name, value in forms[0].info.items()
    }
    return Storage(replace(camera, pix_fmt=forms[0].pix_fmt, info=info), encoding, copies)


def _note_other_forms(key: str, sources: Sequence[Source], camera: Camera, report: Report) -> None:
    """Name the sources that are re-encoded while others are copied."""
    changed: dict[str, list[str]] = {}
    for source in sources:
        own = source.schema.cameras[key]
        if own.stored != "raw" and _form(own) != _form(camera):
            changed.setdefault(str(own), []).append(source.name)
    for was, names in changed.items():
        report.notice(f"{key} of {some(names, 3)} is re-encoded from {was} to {camera}")


def _keeps_frames(job: Job) -> bool:
    """Whether the job at most cuts episodes, and neither skips nor blends frames."""
    return job.arms.arm in ((), ("trim",)) and not (job.arms.keeps or job.arms.trajs or job.change.fps)


def _form(camera: Camera) -> tuple[object, ...]:
    return camera.stored, camera.codec, camera.width, camera.height, camera.depth_unit


def _sized(camera: Camera, job: Job) -> Camera:
    width, height = job.change.dimensions or (camera.width, camera.height)
    return replace(camera, width=width, height=height)


def _as_images(camera: Camera) -> tuple[Camera, None]:
    return replace(camera, stored="image", codec=None, pix_fmt=None, info={}), None


def _depth_form(
    key: str, given: Sequence[Camera], fps: Fraction, job: Job, report: Report
) -> tuple[Camera, Encoding | None]:
    """Depth is never quantised here: it stays video only if every source has the same codes for the same depths."""
    camera = _sized(given[0], job)
    forms = {(c.stored, c.codec, c.depth_unit, quantisation(c)) if c.stored == "video" else c.depth_unit for c in given}
    if len(forms) > 1:
        report.notice(
            f"{key} is written as lossless images in {camera.depth_unit}, "
            "because the sources store depth in different forms or units"
        )
    if len(forms) > 1 or camera.stored != "video" or job.change.images:
        return _as_images(camera)
    size = camera.width, camera.height
    return camera, Encoding("libx265", *size, fps, DEPTH_PIX_FMT, preset="superfast", threads=job.run.encoder_threads)


def _colour_form(
    key: str, given: Sequence[Camera], fps: Fraction, job: Job, report: Report
) -> tuple[Camera, Encoding | None]:
    change = job.change
    video = next((camera for camera in given if camera.stored == "video"), None)
    camera = _sized(video or given[0], job)
    if change.images or (not video and any(c.stored == "image" for c in given) and not change.sets_encoder):
        return _as_images(camera)
    size = camera.width, camera.height
    codec = change.codec or (video and video.codec) or "av1"
    if change.codec is None and codec == "av1" and min(size) < AV1_LEAST_SIDE:
        report.notice(f"{key} is written as H.264, because AV1 needs at least {AV1_LEAST_SIDE} pixels a side")
        codec = "h264"
    if change.codec is None and not can_encode(codec):
        report.notice(f"{key} is written as AV1, because PyAV has no encoder for {codec}")
        codec = "av1"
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
