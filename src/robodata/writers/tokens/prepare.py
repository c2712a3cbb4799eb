"""Decides which episodes, camera and actions a token dataset holds, and how its pictures are encoded."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robodata.episode import ACTION, Camera, Feature, Schema, Source, rate_number
from robodata.errors import Report, UsageError, count
from robodata.options import Export, Job
from robodata.transforms.features import keep_as
from robodata.writers import Needs, Sizing, UnitWriter, Written
from robodata.writers.exports import colour_cameras, dataset_name, note_fields_left_out
from robodata.writers.tokens.arrays import Contents, TokensUnit, finalize
from robodata.writers.tokens.encoders import Learned, choose_encoder
from robodata.writers.tokens.framing import LONGEST_SIDE, Framing

_LEAST_VAL, _MOST_VAL, _ONE_IN = 20, 200, 20
_WORKERS_A_GPU = 4  # enough to keep it fed with decoded pictures; each holds its own copy of the model
_HEADLINE = "cannot export to tokens"


@dataclass(frozen=True)
class TokensWriter:
    schema: Schema
    contents: Contents
    metadata: Mapping[str, Any]

    def sizing(self) -> Sizing:
        contents, encoder = self.contents, self.contents.encoder
        written, pixels = contents.frame.bytes + 4 * contents.action_dim + 4, math.prod(contents.size)
        if not isinstance(encoder, Learned):
            return Sizing(4e-8 * pixels, written, 200_000_000)
        seconds = 3e-5 * pixels  # on any device, so that machines with and without a GPU divide the work alike
        if encoder.device != "cpu":
            return Sizing(seconds, written, 2_500_000_000, most_workers=_WORKERS_A_GPU)
        return Sizing(seconds, written, 900_000_000 + 3000 * pixels * encoder.batch(*contents.size))

    def unit(self, folder: Path) -> UnitWriter:
        return TokensUnit(self.contents, folder)

    def finalize(self, units: Iterable[Written], frames: int, out: Path, report: Report) -> None:
        finalize(self.contents, self.metadata, units, out, report)


def needs(job: Job) -> Needs:
    return Needs(
        rate=False,
        one_size=job.export.original_res,
        features=(ACTION, f"{ACTION}.*"),
        folder_tasks=False,
        settings=("name", "encoder", "weights", "no_quantize", "original_res", "device", "holdout", "val_episodes"),
    )


def prepare(sources: list[Source], job: Job, report: Report) -> tuple[list[Source], TokensWriter]:
    export, first = job.export, sources[0]
    if job.change.sets_encoder or job.change.images:
        raise UsageError("--to tokens writes no video, so --codec, --crf, --preset, --gop and --images do not apply")
    name = dataset_name(sources, job)
    cameras, actions = colour_cameras(first, job, report), _action_keys(first, report)
    sources = _held_out(sources, export, report)
    report.raise_faults(_HEADLINE)
    key = _camera(cameras, report)
    report.notice(f"a token dataset holds one camera and the actions ({', '.join(actions)}); no state and no task")
    sources = note_fields_left_out(sources, job, report)

    camera, framing = first.schema.cameras[key], Framing(job.change.dimensions, crop=not export.original_res)
    size = framing.final_size(camera.width, camera.height)
    if export.original_res and not job.change.size and size != (camera.width, camera.height):
        report.notice(f"images are scaled to {size[0]}x{size[1]}, as no side may exceed {LONGEST_SIDE} but by --size")
    encoder = choose_encoder(export, runs_here=job.run.executor == "local" and not job.run.shard)
    action_dim = sum(math.prod(first.schema.features[action].shape) for action in actions)
    contents = Contents(key, actions, action_dim, framing, size, encoder)
    sources = [keep_as(source, {kept: kept for kept in (key, *actions)}) for source in sources]
    if isinstance(encoder, Learned):
        sources[0] = replace(sources[0], files=[*sources[0].files, *encoder.files])
        _check_grid(size, encoder, report)

    rates = {source.schema.fps for source in sources}
    fps = rates.pop() if len(rates) == 1 else None
    if fps is None:
        report.warn("`hz` is null, as the sources have no one known rate; --src-fps or --fps sets it")
    frame = contents.frame
    metadata = {
        "name": name,
        "token_dtype": frame.dtype,
        "s": 16,
        "h": frame.height,
        "w": frame.width,
        "latent_channels": frame.latent_channels,
        "vocab_size": frame.vocab_size,
        "quantized": isinstance(encoder, Learned) and encoder.quantize,
        "encoder_type": export.encoder,
        "encoder_name_or_path": export.weights,
        "action_dim": action_dim,
        "hz": fps and rate_number(fps),
    }
    schema = Schema({ACTION: Feature("float32", (action_dim,))}, {key: Camera(*size)}, fps, first.schema.robot)
    return sources, TokensWriter(schema, contents, metadata)


def _camera(keys: Sequence[str], report: Report) -> str:
    key = next(key for word in ("rgb", "image", "") for key in keys if word in key)
    if others := [other for other in keys if other != key]:
        report.notice(f"{key} is written, and not {', '.join(others)}; --cameras chooses another")
    return key


def _action_keys(source: Source, report: Report) -> tuple[str, ...]:
    """The action, or else the parts of an action that came as a dictionary, in the order of their names."""
    numeric = [key for key, feature in source.schema.features.items() if feature.numeric]
    keys = [ACTION] if ACTION in numeric else sorted(key for key in numeric if key.startswith(f"{ACTION}."))
    if not keys:
        report.fault(source.name, "has no action, which a token dataset needs", f"pass --rename KEY={ACTION}")
    return tuple(keys)


def _check_grid(size: tuple[int, int], encoder: Learned, report: Report) -> None:
    step = encoder.reduction
    if min(size) < step:
        raise UsageError(f"{encoder.kind} needs images of at least {step} pixels a side; pass a larger --size")
    if size[0] % step or size[1] % step:
        report.notice(f"{size[0]}x{size[1]} is no multiple of {step}, so images will decode to a slightly other size")


def val_count(episodes: int) -> int:
    return min(max(episodes // _ONE_IN, _LEAST_VAL), _MOST_VAL)


def _held_out(sources: list[Source], export: Export, report: Report) -> list[Source]:
    """The first episodes are val, and the rest train."""
    if export.holdout is None:
        if export.val_episodes is not None:
            raise UsageError("--val-episodes needs --holdout train or --holdout val")
        return sources
    total = sum(len(source.episodes) for source in sources)
    val = export.val_episodes or val_count(total)
    if val >= total:
        cause = f"--holdout takes the first {count(val, 'episode')} for val, which leaves none of {total} for train"
        smaller = f"pass --val-episodes {max(1, total // _ONE_IN)} (any number below {total}), or " if total > 1 else ""
        report.fault("", cause, f"{smaller}leave out --holdout to write everything")
        return sources
    report.notice(f"--holdout {export.holdout}: val is the first {val} of {total:,} episodes, and train the rest")
    if len(splits := dict.fromkeys(ref.split for source in sources for ref in source.episodes)) > 1:
        report.warn(f"--holdout pools the source's own splits ({', '.join(splits)}); --split NAME writes one of those")
    kept = []
    for source in sources:
        refs = source.episodes[:val] if export.holdout == "val" else source.episodes[val:]
        val = max(0, val - len(source.episodes))
        kept.append(replace(source, episodes=refs))
    return kept
