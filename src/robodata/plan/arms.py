"""The planning stage of `--arm` and `--fps`: sources that yield the kept frames, all at one rate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from robodata.episode import ACTION, STATE, Schema, Source, as_rate, rate_number
from robodata.errors import Report, UsageError, count, some
from robodata.options import Job
from robodata.plan.choice import Choice, choose_frames, with_deltas_found
from robodata.resampling.apply import Planned, Resampling, with_plans
from robodata.resampling.roles import (
    action_grippers,
    action_keys,
    column_names,
    holds_deltas,
    holds_velocities,
    motion_and_grippers,
    named_changes,
    rotations_of,
    size,
)

_MOST_FRAMES_FROM_ONE = 1000


def resampled(sources: Sequence[Source], job: Job, report: Report) -> list[Source]:
    options, name = job.arms, "".join(job.arms.arm)
    check_plot(job)
    sources = [with_deltas_found(source, options, report) for source in sources]
    plans: list[list[Planned]] = [[Planned(ref, None) for ref in source.episodes] for source in sources]
    choice = None
    if name or options.trajs or options.plot:
        choice = choose_frames(sources, job, report)
        if not choice.fits:
            return []
        sources, plans = choice.sources, [[] for _ in sources]
        for fit in choice.fits:
            plans[fit.take.at].append(Planned(fit.take.ref, fit.plan, fit.take.trajectory))

    result, steps = [], []
    for source, planned in zip(sources, plans):
        step, schema = _resampling(source, planned, job, report)
        steps.append(step)
        if not name and not options.trajs and step.step == 1 and options.actions != "next-state":
            result.append(source)  # it has the rate already
            continue
        record: dict[str, dict[str, Any]] = {
            "resample": {"actions": options.actions, "blend": step.blend, "trajs": options.trajs}
        }
        record["resample"]["sums"] = {key: list(step.grippers[key]) for key in step.sums}
        if name and choice:
            record["resample"]["parameters"] = choice.parameters
            record["build"] = {"arm": name, "select": choice.summary}
        result.append(with_plans(replace(source, record={**source.record, **record}), planned, step, schema))
    if choice and not report.faults:
        plot(choice, job, report, steps)
    return result


def _resampling(source: Source, plans: Sequence[Planned], job: Job, report: Report) -> tuple[Resampling, Schema]:
    """The step for one source, and the schema of what it yields."""
    options, schema, features = job.arms, source.schema, dict(source.schema.features)
    fps = as_rate(job.change.fps) if job.change.fps else schema.fps
    step = _step(source, fps, options.no_blend, report)
    actions = action_keys(features)
    deltas = [key for key in actions if holds_deltas(key, features[key])]
    per_frame = [key for key in deltas if not holds_velocities(key, features[key])]
    grippers = {key: action_grippers(key, features[key], options, None) for key in actions}
    for key, at in motion_and_grippers(features, options, None).grippers if options.gripper or options.motion else ():
        grippers[key] = (*grippers.get(key, ()), at)
    sums: list[str] = []
    skips = any(_skips(planned.plan) for planned in plans)
    if options.actions == "sum":
        sums = _summable(source, deltas, step, report)
        grippers.update({key: action_grippers(key, features[key], options, report) for key in sums})
    elif options.actions == "next-state":
        if STATE not in features:
            report.fault(source.name, f"has no {STATE} for --actions next-state", f"pass --rename KEY={STATE}")
        else:
            features[ACTION] = replace(features[STATE], delta=False)
            report.notice(
                f"{ACTION} is replaced by the next frame's {STATE} ({count(size(features[STATE]), 'column')})"
            )
    elif wrong := deltas if skips else per_frame if step != 1 else []:
        report.notice(
            f"{', '.join(wrong)} holds deltas, which no longer lead from one frame to the next once frames are "
            "dropped or added; pass --actions sum or --actions next-state"
        )
    for key in (key for key in actions if key not in (*deltas, *sums) and skips and options.arm != ("idle",)):
        if places := named_changes(key, features[key]):
            report.notice(
                f"{key} has velocities or deltas among its targets "
                f"({some(column_names(key, features[key])[at] for at in places)}), which no longer cover the same way "
                "once frames are dropped or added; --arm idle and --arm trim keep every frame in which they act"
            )
    resampling = Resampling(schema, step, not options.no_blend, grippers, tuple(sums), options.actions == "next-state")
    return resampling, replace(schema, features=features, fps=fps)


def _step(source: Source, fps: Fraction | None, no_blend: bool, report: Report) -> Fraction:
    """The source frames that pass for each frame at `fps`."""
    own = source.schema.fps
    if own is None or fps is None or fps == own:
        return Fraction(1)
    if not fps or fps > _MOST_FRAMES_FROM_ONE * own:
        raise UsageError(f"--fps is too far from the {rate_number(own)} fps of {source.name}")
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
        elif not rotations_of(key, feature) and size(feature) > 3:
            report.notice(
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
