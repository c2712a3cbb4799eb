"""RLDS in TFRecord shards, as TFDS, OpenVLA and Octo read it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from robodata.episode import ACTION, STATE, Schema, Source
from robodata.errors import Report, UsageError, some
from robodata.format_options import parse_options
from robodata.formats.layout_file import Layout
from robodata.formats.trainers import RLDS_VERSION, TASK_KEY
from robodata.options import Job, flag
from robodata.transforms.features import conformed, keep_as
from robodata.writers import Needs, Writer
from robodata.writers.exports import dataset_name
from robodata.writers.trainers import cameras, guide
from robodata.writers.trainers.arrays import ArrayWriter, fit_sources, keys_table_rows, stored_keys
from robodata.writers.trainers.requirements import check_widths, has_vectors, with_tasks_checked
from robodata.writers.trainers.rlds.shards import FLAGS, Shards, split_name

_NAME = r"[a-z][a-z0-9_]*"
_MADE_ANEW = ("is_first", "is_last")  # a source's own would be wrong in an episode that was cut
_FLAG_SOURCES = {"is_terminal": ("is_terminal",), "reward": ("reward", "next.reward"), "discount": ("discount",)}
_FILLERS = (*FLAGS, *(f"{key}_source" for key in FLAGS), "episode_metadata.*")
_ONE_ARM: cameras.Inputs = {"image": "scene", "wrist_image": "wrist"}
_TWO_ARMS: cameras.Inputs = {"image": "scene", "left_wrist_image": "left wrist", "right_wrist_image": "right wrist"}
_JPEG_BYTES_A_PIXEL = 0.4


@dataclass(frozen=True)
class _Preset:
    inputs: cameras.Inputs
    widths: Mapping[str, int]
    entry: str  # of OpenVLA-OFT, which describes such data


_PRESETS = {
    "libero": _Preset(_ONE_ARM, {STATE: 8, ACTION: 7}, "libero_spatial_no_noops"),
    "aloha": _Preset(_TWO_ARMS, {STATE: 14, ACTION: 14}, "aloha1_fold_shirt_30_demos"),
}


@dataclass(frozen=True)
class Options:
    preset: Literal["none", "libero", "aloha"] = flag("Use the keys of this OpenVLA-OFT entry.", "NAME", "none")
    cameras: str | None = flag("The camera of each input, such as image:top.", "PAIRS")
    quality: int | None = flag("JPEG quality, 95 unless given. If given, JPEGs are encoded again.", "N")


def needs(job: Job) -> Needs:
    return Needs(rate=False, settings=("name",), verifiable=True, handles_splits=True)


def prepare(sources: list[Source], job: Job, report: Report) -> tuple[list[Source], Writer]:
    options = parse_options(job.export.to_option, Options)
    if options.quality is not None and not 1 <= options.quality <= 100:
        raise UsageError(f"the option quality must be from 1 to 100, not {options.quality}")
    preset, name = _PRESETS.get(options.preset), _name(sources, options.preset, job, report)
    sources, schema = fit_sources([_fitted(source, report) for source in sources], job, report)
    # OpenVLA-OFT chooses the camera inputs by the dataset's name.
    inputs = preset.inputs if preset else _TWO_ARMS if "aloha" in name else _ONE_ARM
    chosen = cameras.choose_cameras(schema, inputs, options.cameras)
    is_whole = has_vectors(sources[0], [STATE, ACTION] if preset else [ACTION], job, report)
    if preset is None:
        chosen = cameras.fill_up(chosen, schema, list(inputs))
    elif is_whole:
        check_widths(sources[0], preset.widths, options.preset, report)
        cameras.require_cameras(sources[0], chosen, list(inputs), options.preset, report)
    if not report.faults:
        cameras.note_cameras(schema, chosen, "OpenVLA-OFT", report)
    keys = _keys(schema, chosen if preset else {})
    if not any(key.startswith("observation/") for key in keys.values()):
        report.fault(sources[0].name, "has no camera and no observation, and a step of RLDS needs one")
    _note_splits(sources, report)

    layout = Layout("rlds", f"{name}/{RLDS_VERSION}", schema, keys, _FILLERS)
    text = _guide(name, layout, preset, inputs, chosen) if is_whole else ""
    shards = Shards(
        layout, name, options.quality or 95, options.quality is None, job.run.data_file_mb * (1 << 20), text
    )
    sources = with_tasks_checked(sources, job, report, skipper="OpenVLA")
    return sources, ArrayWriter.of(shards, sources, job, _JPEG_BYTES_A_PIXEL)


def _name(sources: Sequence[Source], preset: str, job: Job, report: Report) -> str:
    given = job.export.name
    name = guide.plain(dataset_name(sources, job) if given is None else given).lower()[:100]
    name = name if re.fullmatch(_NAME, name) else f"data_{name}"
    if preset == "aloha" and "aloha" not in name:
        name = f"aloha_{name}"
    elif preset == "libero":
        name = name.replace("aloha", "robot")
    if given is None or given == name:
        return name
    if not re.fullmatch(_NAME, given) or len(given) > 100:
        cause = "TFDS takes up to 100 lower-case letters, digits and _, starting with a letter"
    elif ("aloha" in given) != ("aloha" in name):
        cause = "OpenVLA-OFT loads two wrist cameras if the name holds `aloha`, and otherwise one"
    else:
        return given
    report.fault(f"the name {given!r}", cause, f"pass --name {name}")
    return name


def _fitted(source: Source, report: Report) -> Source:
    """Return the source without the flags that are made anew, and with the state and the action in float32."""
    source = keep_as(source, {key: key for key in source.schema.entries if key not in _MADE_ANEW})
    features = source.schema.features
    wide = {
        key: replace(features[key], dtype="float32")
        for key in (STATE, ACTION)
        if key in features and features[key].dtype == "float64"
    }
    if not wide:
        return source
    report.notice(f"written as float32, the precision of RLDS's lists of numbers: {some(wide)}")
    return conformed(source, {**features, **wide})


def _keys(schema: Schema, inputs: Mapping[str, str]) -> dict[str, str]:
    fixed = {
        STATE: "observation/state",
        ACTION: "action",
        **{key: f"observation/{name}" for name, key in inputs.items()},
    }
    scalars = {name for name, feature in schema.features.items() if feature.numeric and feature.shape == (1,)}
    for key, names in _FLAG_SOURCES.items():
        fixed.update(dict.fromkeys([name for name in names if name in scalars][:1], key))
    return stored_keys(schema, fixed, ("observation/", "observation/", ""), (*FLAGS, TASK_KEY))


def _note_splits(sources: Sequence[Source], report: Report) -> None:
    names = {ref.split: split_name(ref.split) for source in sources for ref in source.episodes}
    if len(set(names.values())) < len(names):
        cause = f"two of {some(names, 12)} would have one name in RLDS"
        report.fault("the splits", cause, "pass --split NAME to write one of them")
    for old, new in names.items():
        if old != new:
            report.notice(f"the split {old} is written as {new}")
    if "train" not in names:
        report.warn(f"there is no split called train, which OpenVLA and Octo read; the splits: {some(names.values())}")


def _guide(name: str, layout: Layout, preset: _Preset | None, inputs: cameras.Inputs, chosen: Mapping[str, str]) -> str:
    features = layout.schema.features
    action, has_state = features[ACTION], STATE in features
    stored = {key: layout.keys[camera].removeprefix("observation/") for key, camera in chosen.items()}
    views = {key: "primary" if key == "image" else key.removesuffix("_image") for key in inputs}
    entry = guide.fill(
        "rlds_preset.py.in" if preset else "rlds_own.py.in",
        name=repr(name),
        entry=repr(preset and preset.entry),
        images={view: stored.get(key) for key, view in views.items()},
        state=["state" if has_state else None],
        is_absolute=not action.delta,
        action_width=action.shape[0],
    )
    return guide.fill(
        "rlds.md",
        name=name,
        entry=entry.rstrip(),
        images=max(1, len(chosen)),
        has_state=has_state,
        state_width=features[STATE].shape[0] if has_state else 1,
        action_width=action.shape[0],
        table=guide.table(("key", "feature", "form"), keys_table_rows(layout)),
    )
