"""The planning stage of `--arm` and `--fps`: sources that yield the kept frames, all at one rate."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from robodata.episode import ACTION, STATE, Feature, Schema, Source, as_rate, rate_number
from robodata.errors import Report, UsageError, count, reworded, some
from robodata.options import Arms, Job
from robodata.plan.choice import Choice, choose_frames, find_arm, with_deltas_found
from robodata.resampling.apply import Planned, Resampling, with_plans
from robodata.resampling.commands import command_columns
from robodata.transforms.fields import FieldKinds, find_kinds
from robodata.transforms.interpolation import rotations_of
from robodata.transforms.roles import (
    Features,
    action_grippers,
    action_keys,
    column_names,
    holds_deltas,
    holds_velocities,
    motion_and_grippers,
    named_changes,
    size,
)

_MOST_FRAMES_FROM_ONE = 1000
_MOST_FRAMES = 2_000_000  # of an episode that --fps or a speed below 1 makes longer


def resampled(sources: Sequence[Source], job: Job, report: Report) -> list[Source]:
    options = job.arms
    check_plot(job)
    for source in sources:
        _check_growth(source, job)
    sources = [with_deltas_found(source, options, report) for source in sources]
    choice = None
    if options.arm or options.trajs or options.plot:
        choice = choose_frames(sources, job, report)
        if not choice.fits:
            return []
        sources = choice.sources

    result, steps = [], []
    for source, plans in zip(sources, _plans(sources, choice)):
        step, schema = _resampling(source, plans, job, report)
        steps.append(step)
        if options.arm or options.trajs or step.step != 1 or step.next_state:
            kinds = _field_kinds(source, step, options, report)
            source = replace(source, record={**source.record, **_record(step, kinds, choice, options)})
            source = with_plans(source, plans, step, schema, kinds)
        result.append(source)
    if choice and not report.faults:
        plot(choice, job, report, steps)
    return result


def _check_growth(source: Source, job: Job) -> None:
    """Refuse a rate or a speed that would multiply the frames past the limits, before any is planned."""
    own, fps = source.schema.fps, as_rate(job.change.fps) if job.change.fps else None
    factor, flags = 1.0, []
    if own is not None and fps is not None:
        if not fps or fps > _MOST_FRAMES_FROM_ONE * own:
            raise UsageError(
                f"--fps is too far from the {rate_number(own)} fps of {source.name}; "
                f"the limit is {_MOST_FRAMES_FROM_ONE:,} times that"
            )
        factor, flags = float(fps / own), [f"--fps {rate_number(fps)}"]
    arm = find_arm(job.arms)[0] if job.arms.arm else None
    if arm and arm.kind == "speed_":
        factor, flags = factor / arm.value, [f"--arm {job.arms.arm[0]}", *flags]
    longest = max((ref.length for ref in source.episodes), default=0)
    if factor > 1 and (factor > _MOST_FRAMES_FROM_ONE or longest * factor > _MOST_FRAMES):
        raise UsageError(
            f"{' with '.join(flags)} would turn an episode of {source.name} from {longest:,} into "
            f"{int(longest * factor):,} frames; the limits are {_MOST_FRAMES_FROM_ONE:,} times as many, "
            f"and {_MOST_FRAMES:,}"
        )


def _plans(sources: Sequence[Source], choice: Choice | None) -> list[list[Planned]]:
    if choice is None:
        return [[Planned(ref, None) for ref in source.episodes] for source in sources]
    plans: list[list[Planned]] = [[] for _ in sources]
    for fit in choice.fits:
        trajectory = fit.take.trajectory and fit.take.trajectory.absolute()  # a Ray worker has another current folder
        plans[fit.take.at].append(Planned(fit.take.ref, fit.plan, trajectory))
    return plans


def _field_kinds(source: Source, step: Resampling, options: Arms, report: Report) -> FieldKinds:
    if not (options.arm or options.trajs or step.step != 1):
        return FieldKinds()
    kinds = find_kinds(source.episodes, float(source.schema.fps or 1))
    if options.trajs or source.schema.fps is None:
        kinds = kinds.all_unclear()
    for notice in kinds.notices("the new frames"):
        report.notice(reworded(notice, f"{source.name}: {notice}"))
    return kinds


def _record(step: Resampling, kinds: FieldKinds, choice: Choice | None, options: Arms) -> dict[str, Any]:
    """What the provenance says of the step, for `validate --against` to follow."""
    features = step.schema.features.items()
    commands = {key: command_columns(key, feature, step.grippers.get(key, ())) for key, feature in features}
    resample = {
        "actions": options.actions,
        "blend": step.blend,
        "trajs": options.trajs,
        "sums": {key: list(step.grippers[key]) for key in step.sums},
        "commands": {key: list(columns) for key, columns in commands.items() if columns},
        "fields": kinds.to_json(),
        "retimes_language": True,  # earlier versions did not
    }
    if not (options.arm and choice):
        return {"resample": resample}
    build = {"arm": "".join(options.arm), "select": choice.summary}
    return {"resample": {**resample, "parameters": choice.parameters}, "build": build}


def _resampling(source: Source, plans: Sequence[Planned], job: Job, report: Report) -> tuple[Resampling, Schema]:
    """The step for one source, and the schema of what it yields."""
    options, schema, features = job.arms, source.schema, dict(source.schema.features)
    fps = as_rate(job.change.fps) if job.change.fps else schema.fps
    step = _step(source, fps, options.no_blend, report)
    grippers = _grippers(features, options)
    deltas = [key for key in action_keys(features) if holds_deltas(key, features[key])]
    skips = any(_skips(planned.plan) for planned in plans)
    sums: list[str] = []
    if options.actions == "sum":
        sums = _summable(source, deltas, step, report)
        for key in sums:
            grippers[key] = command_columns(key, features[key], action_grippers(key, features[key], options, report))
    elif options.actions == "next-state":
        features = _with_state_as_action(source, report)
    elif skips or step != 1:
        _warn_of_deltas([key for key in deltas if skips or not holds_velocities(key, features[key])], report)
    if skips and options.arm != ("idle",):
        _warn_of_mixed_actions(features, {*deltas, *sums}, report)
    resampling = Resampling(schema, step, not options.no_blend, grippers, tuple(sums), options.actions == "next-state")
    return resampling, replace(schema, features=features, fps=fps)


def _grippers(features: Features, options: Arms) -> dict[str, tuple[int, ...]]:
    grippers = {key: action_grippers(key, features[key], options, None) for key in action_keys(features)}
    if options.gripper or options.motion:
        for key, at in motion_and_grippers(features, options, None).grippers:
            grippers[key] = (*grippers.get(key, ()), at)
    return grippers


def _with_state_as_action(source: Source, report: Report) -> dict[str, Feature]:
    features = dict(source.schema.features)
    if STATE not in features:
        report.fault(source.name, f"has no {STATE} for --actions next-state", f"pass --rename KEY={STATE}")
        return features
    report.notice(f"{ACTION} is replaced by the next frame's {STATE} ({count(size(features[STATE]), 'column')})")
    return {**features, ACTION: replace(features[STATE], delta=False)}


def _warn_of_deltas(keys: Sequence[str], report: Report) -> None:
    if keys:
        report.warn(
            f"{', '.join(keys)} holds deltas, which no longer lead from one frame to the next once frames are "
            "dropped or added; pass --actions sum or --actions next-state"
        )


def _warn_of_mixed_actions(features: Features, deltas: Collection[str], report: Report) -> None:
    for key in action_keys(features):
        if key not in deltas and (places := named_changes(key, features[key])):
            report.warn(
                f"{key} has velocities or deltas among its targets "
                f"({some(column_names(key, features[key])[at] for at in places)}), which no longer cover the same way "
                "once frames are dropped or added; --arm idle and --arm trim keep every frame in which they act"
            )


def _step(source: Source, fps: Fraction | None, no_blend: bool, report: Report) -> Fraction:
    """Return how many source frames pass for each output frame at `fps`."""
    own = source.schema.fps
    if own is None or fps is None or fps == own:
        return Fraction(1)
    step = own / fps
    how = "taking the nearest frame" if no_blend else "blending where a frame falls between two"
    picks = f"keeping one frame in {step}" if step.denominator == 1 else how
    report.notice(f"{source.name}: resampled from {rate_number(own)} to {rate_number(fps)} fps, {picks}")
    return step


def _skips(plan: np.ndarray | None) -> bool:
    return plan is not None and bool((np.diff(plan) != 1).any())


def _summable(source: Source, deltas: Sequence[str], step: Fraction, report: Report) -> list[str]:
    features = source.schema.features
    keys = list(dict.fromkeys([*([ACTION] if ACTION in features else []), *deltas]))
    remedy = "pass --actions keep or --actions next-state"
    if not keys:
        report.fault(source.name, f"has no {ACTION} for --actions sum to add up", remedy)
    for key in keys:
        feature = features[key]
        if feature.delta is False:
            report.fault(source.name, f"{key} holds targets rather than deltas, and their sum means nothing", remedy)
        elif step != 1 and holds_velocities(key, feature):
            report.fault(source.name, f"{key} holds velocities, which are right at any --fps as they are", remedy)
        elif not feature.dtype.startswith("float"):
            report.fault(source.name, f"{key} is {feature.dtype}, and only continuous actions can be added up", remedy)
        elif not rotations_of(feature) and size(feature) > 3:
            report.warn(
                f"the form of any rotation in {key} is unknown, so its columns are added like the others: "
                "exact for joints and translations, and close only for small turns"
            )
    return keys


def check_plot(job: Job) -> None:
    if job.arms.plot is None:
        return
    from robodata.resampling.plot import check_name

    path = Path(job.arms.plot)
    check_name(path)
    if path.resolve().is_relative_to(job.output.resolve()):
        raise UsageError(f"--plot {path} lies inside the output, which is written whole; name a file elsewhere")


def plot(choice: Choice, job: Job, report: Report, steps: Sequence[Resampling] = ()) -> None:
    """Draw the first episode, and the one that its plan fits worst. `steps` add each source's change of rate."""
    if job.arms.plot is None:
        return
    if job.run.dry_run:
        report.notice(f"--dry-run writes nothing, so {job.arms.plot} is not drawn; --plan-only draws it")
        return
    from robodata.resampling.plot import draw

    fits = [choice.fits[0]]
    if (worst := max(choice.fits, key=lambda fit: fit.deviation)) is not fits[0]:
        fits.append(worst)
    if steps:
        fits = [replace(fit, plan=steps[fit.take.at].positions(fit.plan, fit.rows)) for fit in fits]
    title = " at ".join([*job.arms.arm, *([f"{job.change.fps:g} fps"] if steps and job.change.fps else [])])
    draw(Path(job.arms.plot), title, fits, choice.survey)
    report.notice(f"the kept frames are drawn in {job.arms.plot}")
