"""Decides which rows a Robometer dataset gets and how its clips are encoded."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from robodata.episode import CAMERA_PREFIX, HUMAN, SUCCESS, Camera, Schema, Source, as_rate
from robodata.errors import Report, UsageError, count, some
from robodata.options import Export, Job
from robodata.transforms.features import keep_as
from robodata.video.encode import ENCODERS, Encoding, checked
from robodata.writers import Needs, Sizing, UnitWriter, Written
from robodata.writers.exports import colour_cameras, dataset_name, note_fields_left_out
from robodata.writers.robometer.clips import Clips, RobometerUnit, clip_size
from robodata.writers.robometer.embed import Embedder
from robodata.writers.robometer.table import Layout, View, finalize

_VECTOR_WIDTH = 384
_H2R = "h2r"
_HUMAN_CAMERA = CAMERA_PREFIX + "human"


@dataclass(frozen=True)
class RobometerWriter:
    schema: Schema
    clips: Clips
    layout: Layout
    costs: Sizing
    text_model: str
    loading: Embedder | None = field(default=None, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "loading": None}  # workers need no sentence model

    def sizing(self) -> Sizing:
        return self.costs

    def unit(self, folder: Path) -> UnitWriter:
        return RobometerUnit(self.clips, folder)

    def finalize(self, units: Iterable[Written], frames: int, out: Path, report: Report) -> None:
        embedder = self.loading if self.loading and self.loading.close.alive else _embedder(self.text_model)
        try:
            finalize(self.layout, units, out, embedder)
        finally:
            embedder.close()


def needs(job: Job) -> Needs:
    settings = ("name", "max_frames", "playback_fps", "text_model")
    return Needs(rate=False, one_size=False, features=(), folder_tasks=False, settings=settings)


def prepare(sources: list[Source], job: Job, report: Report) -> tuple[list[Source], RobometerWriter]:
    export = job.export
    if export.max_frames == 0:
        raise UsageError("--max-frames must be at least 1, or -1 for all frames")
    paired = all(source.format == _H2R for source in sources)
    name = dataset_name(sources, job)
    if name.lower() in ("meta", "readme.md"):
        raise UsageError(f"the dataset cannot be called {name}, which the output holds already; pass --name NAME")
    views = _views(sources, paired, job, report)
    sources = [_labelled(keep_as(source, {view.key: view.key for view in views}), report) for source in sources]
    sources = [source for source in sources if source.episodes]
    if not sources:
        report.fault("", "no episode has a task text", "pass --task TEXT or --tasks FILE")
    report.raise_faults("cannot export to robometer")
    _note_limits(sources, export.max_frames, name if paired and len(views) == 2 else None, report)
    sources = note_fields_left_out(sources, job, report, used=(SUCCESS,))

    given = [sources[0].schema.cameras[view.key] for view in views]
    sizes = _clip_sizes(given, job)
    encoding = _encoding(sizes[0], job)
    clips = Clips(tuple(view.key for view in views), export.max_frames, encoding, job.change.size is not None)
    cameras = {view.key: Camera(*size, "video", codec="h264") for view, size in zip(views, sizes)}
    schema = Schema({}, cameras, encoding.fps, sources[0].schema.robot)
    layout = Layout(name, views, paired, tuple(source.root.name for source in sources))

    embedder = _embedder(export.text_model)
    if embedder.width not in (None, _VECTOR_WIDTH):
        report.warn(f"{export.text_model} gives {embedder.width} values; Robometer's validator wants {_VECTOR_WIDTH}")
    if job.run.dry_run or job.run.shard:
        embedder.close()
    costs = _sizing(sources, given, sizes, export.max_frames)
    return sources, RobometerWriter(schema, clips, layout, costs, export.text_model, embedder)


def _clip_sizes(cameras: Sequence[Camera], job: Job) -> list[tuple[int, int]]:
    return [job.change.dimensions or clip_size(camera.width, camera.height) for camera in cameras]


def _embedder(model: str) -> Embedder:
    return Embedder(model, known=model == Export().text_model and not Path(model).exists())


def _note_limits(sources: list[Source], max_frames: int, paired_as: str | None, report: Report) -> None:
    """Say what the format does not keep of the sources. `paired_as` is the dataset's name, if it has pairs."""
    report.notice(
        "a Robometer dataset holds no actions or state, "
        "and every trajectory is labelled successful unless its source or --edits marks it as failed"
    )
    if longer := sum(0 < max_frames < ref.length for source in sources for ref in source.episodes):
        report.notice(f"{count(longer, 'episode')} thinned to {max_frames} frames; --max-frames -1 keeps all")
    if paired_as not in (None, _H2R):
        report.warn(f"Robometer pairs human and robot clips only for names that it lists, such as {_H2R}")


def _views(sources: Sequence[Source], paired: bool, job: Job, report: Report) -> tuple[View, ...]:
    first = sources[0]
    keys = colour_cameras(first, job, report)
    human = [key for key in keys if first.source_keys.get(key, key) == _HUMAN_CAMERA]
    if paired:
        return tuple(View(key, key not in human) for key in sorted(keys, key=lambda key: key not in human))
    is_robot = first.schema.robot != HUMAN
    if human and is_robot:
        report.warn(
            f"{human[0]} gives robot rows, as the source is not H2R; export it with --cameras human --robot {HUMAN}"
        )
    return tuple(View(key, is_robot) for key in keys)


def _labelled(source: Source, report: Report) -> Source:
    """Drop the H2R folders that have no label, as Robometer does. Other sources may use folder names as tasks."""
    unlabelled = [ref.task for ref in source.episodes if ref.task_from == "folder"]
    if not unlabelled:
        return source
    outcome = "left out" if source.format == _H2R else "labelled with the folder's name"
    report.warn(
        f"{source.name}: {count(len(unlabelled), 'episode')} without a task text, {outcome}: "
        f"{some(dict.fromkeys(unlabelled))}. Pass --task TEXT or --tasks FILE to label them"
    )
    if source.format != _H2R:
        return source
    return replace(source, episodes=[ref for ref in source.episodes if ref.task_from != "folder"])


def _encoding(size: tuple[int, int], job: Job) -> Encoding:
    """The encoder's own defaults, as in Robometer, but for what the options set."""
    change, rate = job.change, as_rate(job.export.playback_fps)
    if change.images:
        raise UsageError("--to robometer writes clips, so --images does not apply")
    if size[0] % 2 or size[1] % 2:
        raise UsageError(f"--to robometer needs a --size with even sides, not {change.size}")
    if not rate:
        raise UsageError(f"--playback-fps {job.export.playback_fps:g} is too low")
    encoder = ENCODERS.get(change.codec or "h264", change.codec or "")
    encoding = Encoding(encoder, *size, rate, "yuv420p", change.crf, change.preset, change.gop, job.run.encoder_threads)
    if encoding.codec != "h264":
        raise UsageError(f"--to robometer writes H.264, which --codec {change.codec} does not")
    return replace(checked(encoding), faststart=True)


def _sizing(sources: Sequence[Source], given: Sequence[Camera], sizes: Sequence[tuple[int, int]], most: int) -> Sizing:
    lengths = [ref.length for source in sources for ref in source.episodes]
    kept = 1 if most == -1 else max(1, sum(min(length, most) for length in lengths)) / max(1, sum(lengths))
    read, written = [camera.width * camera.height for camera in given], [width * height for width, height in sizes]
    return Sizing(
        seconds_per_frame=kept * (5e-8 * sum(written) + 1e-8 * sum(read)),
        bytes_per_frame=kept * 0.03 * sum(written),
        worker_bytes=130_000_000 + 400 * max(written) + 40 * max(read),
    )
