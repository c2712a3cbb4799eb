"""LeRobot v2.1 with the normalisation statistics and a config for openpi."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from robodata.episode import ACTION, STATE, Feature, Source
from robodata.errors import Report, UsageError, some
from robodata.format_options import parse_options
from robodata.formats.trainers import GUIDE, NORM_STATS, NormSettings
from robodata.options import Job, comma_list, flag
from robodata.transforms.columns import columns_of, find_columns
from robodata.writers import Needs, Writer
from robodata.writers.exports import dataset_name, renamed
from robodata.writers.trainers import cameras, guide
from robodata.writers.trainers.columns import parse_range, spell_ranges
from robodata.writers.trainers.openpi.presets import PRESETS, Preset
from robodata.writers.trainers.openpi.writer import OpenpiWriter
from robodata.writers.trainers.requirements import (
    check_widths,
    has_vectors,
    warn_of_named_changes,
    warn_of_pooled_splits,
    with_tasks_checked,
)
from robodata.writers.trainers.v21 import prepare_v21, with_files

_MOST_COLUMNS = 32  # the base models pad to this
_MAX_HORIZON = 1000
_DROID_WIDTHS = (7, 1)


@dataclass(frozen=True)
class Options:
    preset: Literal["none", "aloha", "libero", "droid"] = flag("Use the keys of this openpi config.", "NAME", "none")
    horizon: int | None = flag("Actions that the model predicts at once. 50, or the preset's.", "N")
    delta: str | None = flag(
        "Columns learnt relative to the state, or none. Such as 0-6; the end is exclusive.", "COLUMNS"
    )
    cameras: str | None = flag("The camera of each input, such as cam_high:top.", "PAIRS")
    adapt_to_pi: bool | None = flag("Convert a Trossen ALOHA's values. On with preset=aloha.", "BOOL")


def needs(job: Job) -> Needs:
    return Needs(settings=("name",), copies_video=True, merges_label_tables=True, verifiable=True, handles_splits=True)


def prepare(sources: list[Source], job: Job, report: Report) -> tuple[list[Source], Writer]:
    options = _checked(parse_options(job.export.to_option, Options))
    preset, name = PRESETS[options.preset], guide.plain(dataset_name(sources, job))
    errors = len(report.faults)
    inputs = _camera_inputs(sources[0], options, report)
    names = _feature_names(sources[0], options, job, report)
    if preset.camera_prefix is not None:
        names.update({key: preset.camera_prefix + name for name, key in inputs.items()})
    _check_free(sources[0], names, report)
    if len(report.faults) > errors:
        return prepare_v21(sources, job, report, ())
    cameras.note_cameras(sources[0].schema, inputs, "openpi", report)

    positions = {name: list(sources[0].schema.cameras).index(key) for name, key in inputs.items()}
    sources, writer = prepare_v21([renamed(source, names) for source in sources], job, report, (NORM_STATS,))
    inputs = {name: list(writer.schema.cameras)[at] for name, at in positions.items()}  # as lerobot can name them
    features = writer.schema.features
    widths = sum(features[key].shape[0] for key in preset.state), features[preset.action].shape[0]
    settings = NormSettings(
        preset.state,
        preset.action,
        options.horizon or preset.horizon,
        _delta_columns(options, features[preset.action], widths[0], report),
        adapt_to_pi=options.preset == "aloha" and options.adapt_to_pi is not False,
    )
    if max(widths) > _MOST_COLUMNS:
        report.warn(f"openpi's base models take at most {_MOST_COLUMNS} columns, and this dataset has {max(widths)}")
    warn_of_pooled_splits(sources, "openpi", report)
    writer = with_files(writer, {GUIDE: _guide(name, preset, settings, inputs, widths)})
    return with_tasks_checked(sources, job, report), OpenpiWriter(writer, settings)


def _checked(options: Options) -> Options:
    if options.horizon is not None and not 1 <= options.horizon <= _MAX_HORIZON:
        raise UsageError(f"the option horizon must be from 1 to {_MAX_HORIZON:,}, not {options.horizon}")
    if options.adapt_to_pi and options.preset != "aloha":
        raise UsageError("the option adapt_to_pi applies only with preset=aloha")
    return options


def _camera_inputs(source: Source, options: Options, report: Report) -> dict[str, str]:
    preset = PRESETS[options.preset]
    inputs = cameras.choose_cameras(source.schema, preset.inputs, options.cameras)
    if not cameras.colour_keys(source.schema):
        report.fault(source.name, "has no colour camera, and openpi needs one")
    elif options.preset == "none":
        return cameras.fill_up(inputs, source.schema, list(preset.inputs))
    else:
        cameras.require_cameras(source, inputs, list(preset.inputs)[: preset.needed_inputs], options.preset, report)
    return inputs


def _feature_names(source: Source, options: Options, job: Job, report: Report) -> dict[str, str]:
    """Return the preset's name for each feature that makes the state or the action. A source may have those already."""
    preset, features = PRESETS[options.preset], source.schema.features
    action = preset.action if preset.action in features and ACTION not in features else ACTION
    widths = {action: preset.widths.get(ACTION)}
    if options.preset == "droid":
        state = _droid_state(source, report)
        widths.update(zip(state, _DROID_WIDTHS))
    else:
        state = [preset.state[0] if preset.state[0] in features and STATE not in features else STATE]
        widths[state[0]] = preset.widths.get(STATE)
    if has_vectors(source, list(widths), job, report):
        check_widths(source, {key: width for key, width in widths.items() if width}, options.preset, report)
    return {**dict(zip(state, preset.state)), action: preset.action}


def _droid_state(source: Source, report: Report) -> list[str]:
    """Return the features of the joints and the gripper. A state is not cut up unasked: it may hold a pose instead."""
    features, names = source.schema.features, PRESETS["droid"].state
    keys = [name if name in features else f"observation.{name}" for name in names]
    if not (missing := [name for name, key in zip(names, keys) if key not in features]):
        return keys
    has_eight = STATE in features and features[STATE].shape == (8,)
    parts = dict(zip(names, (f"{STATE}[0:7]", f"{STATE}[7]") if has_eight else ("KEY[COLUMNS]",) * 2))
    flags = " ".join(f"--transform '{name}=from({parts[name]})'" for name in missing)
    remedy = f"pass {flags} if the state is 7 joints and the gripper" if has_eight else f"pass {flags}"
    report.fault(source.name, f"has no {' and no '.join(missing)}, which the droid preset needs", remedy)
    return []


def _check_free(source: Source, names: Mapping[str, str], report: Report) -> None:
    for old, new in names.items():
        if new in source.schema.entries and new not in names:
            report.fault(
                source.name, f"the preset calls {old} {new}, and that name is taken", f"pass --rename {new}=NEW"
            )


def _delta_columns(options: Options, action: Feature, state_width: int, report: Report) -> tuple[int, ...]:
    preset, width = PRESETS[options.preset], action.shape[0]
    if options.delta is None:
        columns = preset.delta if preset.delta_by_default else ()
    else:
        columns = _parse_columns(options.delta, action, state_width)
    if columns and options.preset != "none" and columns != preset.delta:
        choices = " or ".join(filter(None, ["none", spell_ranges(preset.delta)]))
        raise UsageError(f"with preset={options.preset}, the option delta is {choices}: its config knows no other mask")
    if columns and action.delta:
        report.warn("the actions are changes already, and openpi would subtract the state; pass --to-option delta=none")
    elif columns:
        warn_of_named_changes(ACTION, action, columns, "delta", report)
        names = action.names if len(action.names or ()) == width else None
        absolute = [names[at] if names else f"column {at}" for at in range(width) if at not in columns]
        report.notice(f"openpi learns the actions relative to the state, apart from: {some(absolute, 12) or 'none'}")
    return columns


def _parse_columns(text: str, action: Feature, state_width: int) -> tuple[int, ...]:
    """Columns are named as in --transform, and a range may also be written as in GR00T's groups."""
    if text.lower() == "none":
        return ()
    items = [f"{span.start}:{span.stop}" if (span := parse_range(item)) else item for item in comma_list(text)]
    try:
        columns = tuple(sorted(set(find_columns(items or [text], columns_of(action)))))
    except UsageError as error:
        raise UsageError(f"the option delta: {error}") from None
    if columns[-1] >= state_width:
        raise UsageError(f"the option delta names column {columns[-1]}, but the state has only {state_width} columns")
    return columns


def _guide(
    name: str, preset: Preset, settings: NormSettings, inputs: Mapping[str, str], widths: tuple[int, int]
) -> str:
    data = guide.fill(
        preset.template,
        repo_id=repr(f"local/{name}"),
        images=dict(inputs),
        action_width=widths[1],
        mask=[at in settings.delta for at in range(max(settings.delta) + 1)] if settings.delta else None,
        has_delta=bool(settings.delta),
        adapt_to_pi=settings.adapt_to_pi,
    )
    return guide.fill(
        "openpi.md",
        name=name,
        data=data.rstrip(),
        horizon=settings.horizon,
        delta=spell_ranges(settings.delta) or "none",
        state_width=widths[0],
        action_width=widths[1],
    )
