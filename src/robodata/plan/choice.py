"""Finds the keep-plan of every episode for a job's arm: from its selector, or from the plans under `--keeps`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from robodata.episode import ACTION, STATE, Feature, Source, rate_number
from robodata.errors import DataError, Problem, Report, UsageError, log
from robodata.options import Arms, Job
from robodata.parallel import Item, Value, parallel_map
from robodata.plan.faults import with_skip_remedy
from robodata.plan.peek import helper_processes
from robodata.resampling.keeps import STATS, StoredPlans, stored_arms
from robodata.resampling.report import Fit, report_fit, summarise
from robodata.resampling.survey import Columns, Survey, SurveyedEpisode, read_columns
from robodata.resampling.trajs import with_trajectories
from robodata.selectors.arms import LARGEST_VALUE, Arm, parse_arm, unknown_arm
from robodata.transforms.roles import (
    Roles,
    action_grippers,
    action_keys,
    follows_changes,
    holds_deltas,
    is_action,
    majority,
    motion_and_grippers,
    named_changes,
    size,
)

_NEAR_ENOUGH = 0.03  # to the share that isr_keep asks for
_EPISODES_ASKED = 3  # whether an action holds deltas


@dataclass(frozen=True)
class Choice:
    sources: Sequence[Source]  # with the plans' files among their own
    fits: Sequence[Fit]  # empty if the report has faults
    survey: Survey
    summary: Mapping[str, Any]
    parameters: Mapping[str, Any]  # all that the plans depend on but the data
    stored: bool


def find_arm(options: Arms, remake: bool = False) -> tuple[Arm | None, Path | None]:
    """The selector of the arm's name if it has one, and the folder of its plans if they are stored."""
    (name,) = options.arm
    plain = Path(name).name == name and name not in ("", "..")
    folder = Path(options.keeps, name) if options.keeps and plain and not remake else None
    if folder is not None and not folder.is_dir():
        folder = None
    try:
        arm = parse_arm(name)
    except UsageError:
        if folder is None:
            raise
        arm = None
    if arm is None and folder is None:
        raise unknown_arm(name, stored_arms(options.keeps))
    for flag, weight in (("--lambda-acc", options.lambda_acc), ("--lambda-dist", options.lambda_dist)):
        if not weight <= LARGEST_VALUE:
            raise UsageError(f"{flag} is at most {LARGEST_VALUE:,}")
    return arm and Arm(arm.kind, arm.value, options.lambda_dist, options.lambda_acc, options.idle_eps), folder


def with_deltas_found(source: Source, options: Arms, report: Report) -> Source:
    """The source with its action marked as deltas, if nothing declares its kind and its first episodes show that."""
    features = source.schema.features
    if options.trajs or ACTION not in features or not features[ACTION].numeric:
        return source
    declared, summing = holds_deltas(ACTION, features[ACTION]), options.actions == "sum"
    if declared is False or (declared and not summing):
        return source
    seen = _action_follows_changes(source)
    if summing and seen is False:
        report.warn(f"{ACTION} follows {STATE} as targets do, and the sum of targets means nothing; check --actions")
    elif summing and seen is None and not declared:
        report.warn(
            f"nothing shows whether {ACTION} is made of deltas, and the sum of targets means nothing; check --actions"
        )
    if declared or not seen:
        return source
    report.notice(f"{ACTION} is taken to hold deltas, as it follows the changes of {STATE}")
    features = {**features, ACTION: replace(features[ACTION], delta=True)}
    return replace(source, schema=replace(source.schema, features=features))


def _action_follows_changes(source: Source) -> bool | None:
    if STATE not in source.schema.features or not source.schema.features[STATE].numeric:
        return None
    verdicts = []
    for ref in source.episodes[:_EPISODES_ASKED]:
        with suppress(DataError):  # reported when the episode is planned or written
            episode = source.read(ref)
            verdicts.append(follows_changes(*(episode.columns[k].reshape(episode.length, -1) for k in (ACTION, STATE))))
    return majority(verdicts)


def choose_frames(sources: Sequence[Source], job: Job, report: Report, remake: bool = False) -> Choice:
    """Plan and report the job's arm. Without one, every row is kept. `remake` passes over stored plans."""
    options, name = job.arms, "".join(job.arms.arm)
    arm, folder = find_arm(options, remake) if name else (None, None)
    sources, files = _with_given_rows(sources, folder, job, report)
    computed = None if folder else arm
    survey = Survey(arm_roles(sources[0], computed, options, report))
    parameters = _parameters(name, arm, sources[0], options)
    stored = StoredPlans.open(folder) if folder else None
    if stored:
        report.notice(f"{name}: using the plans in {folder}")
        report.faults += stored.mismatches(parameters)
        sources = [_with_plan_files(sources[0], stored)]
    elif name and options.keeps and not remake:
        report.notice(f"{name}: {Path(options.keeps, name)} does not exist, so the plans are computed")

    if not report.faults:
        _read_motion(survey, sources, files, job, report)
    selector = _selector(computed, survey)
    fits = _fits(survey, stored or selector, job, report)
    if report.faults or not fits:
        return Choice(sources, [], survey, {}, parameters, bool(stored))
    summary = _report_fits(name, computed, selector, fits, survey, report)
    return Choice(sources, fits, survey, (stored and stored.summary) or summary, parameters, bool(stored))


def _with_given_rows(
    sources: Sequence[Source], plans: Path | None, job: Job, report: Report
) -> tuple[Sequence[Source], dict[int, Path]]:
    """The sources as `--trajs` changes them, and the trajectory file of each episode."""
    if len(sources) > 1 and (plans or job.arms.trajs):
        raise UsageError(f"{plans or job.arms.trajs} numbers the episodes of one dataset, so merge these first")
    if not job.arms.trajs:
        return sources, {}
    only, files = with_trajectories(sources[0], job, report)
    return [only], files


def _with_plan_files(source: Source, stored: StoredPlans) -> Source:
    plan_files = [stored.folder / STATS, *(stored.file(ref.number) for ref in source.episodes)]
    return replace(source, files=[*source.files, *plan_files])


def _read_motion(
    survey: Survey, sources: Sequence[Source], files: Mapping[int, Path], job: Job, report: Report
) -> None:
    takes = []
    for at, source in enumerate(sources):
        loader = replace(source, episodes=(), files=(), side_files={}, record={})
        takes += [SurveyedEpisode(at, loader, ref, files.get(ref.number)) for ref in source.episodes]
    for take, columns in _each(partial(read_columns, survey.roles), takes, job, report):
        survey.add(take, columns)


def _selector(arm: Arm | None, survey: Survey) -> Arm | None:
    """The arm itself, or for isr_keep the isr_d that keeps its share."""
    if arm and arm.kind == "isr_keep" and survey.rows:
        return arm.tuned(survey.sample(), arm.value / 100)
    return arm


def _fits(survey: Survey, planner: StoredPlans | Arm | None, job: Job, report: Report) -> list[Fit]:
    bare, parts = survey.in_parts()
    return [replace(fit, take=take) for (take, _), fit in _each(partial(_fit, bare, planner), parts, job, report)]


def _report_fits(
    name: str, arm: Arm | None, selector: Arm | None, fits: Sequence[Fit], survey: Survey, report: Report
) -> dict[str, Any]:
    """Say how well the plans fit, and return their summary."""
    summary = summarise(fits, bool(survey.roles.motion))
    if arm and selector and selector is not arm:
        summary["d"], share = selector.value, summary["kept_frames"] / summary["source_frames"]
        miss = "; no d comes nearer, as episodes' ends and gripper changes are always kept and a pause never is"
        report.notice(
            f"{name} is isr_d{selector.value:g} here{miss if abs(share - arm.value / 100) > _NEAR_ENOUGH else ''}"
        )
    if name:
        report_fit(name, arm, fits, survey, report)
    return summary


@contextmanager
def quiet() -> Iterator[None]:
    """Collect notices without logging them."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def _fit(survey: Survey, planner: StoredPlans | Arm | None, part: tuple[SurveyedEpisode, Columns | None]) -> Fit:
    take, motion = part[0], survey.motion(*part)
    plan, exact = np.arange(len(motion)), True
    if isinstance(planner, StoredPlans):
        plan = planner.plan(take.ref.number, len(motion))
    elif planner:
        plan, exact = planner.search(motion)
    return replace(Fit.of(take, plan, survey.unwrapped(take, motion)), exact=exact)


def _each(
    function: Callable[[Item], Value], items: Sequence[Item], job: Job, report: Report
) -> Iterator[tuple[Item, Value]]:
    """Yield each episode with the function's value. Episodes that fail go into the report instead."""
    failures = []
    for value, item in zip(parallel_map(function, items, helper_processes(job)), items):
        if isinstance(value, DataError):
            failures.append(value.problems or (Problem("", value.headline),))
        else:
            yield item, value
    for problems in failures:
        if job.run.on_error == "skip":
            report.skipped.append(Problem(problems[0].where, "; ".join(problem.detail for problem in problems)))
        else:  # skipping is no remedy if it would leave nothing
            report.faults += map(with_skip_remedy, problems) if len(failures) < len(items) else problems


def arm_roles(source: Source, arm: Arm | None, options: Arms, report: Report) -> Roles:
    follows_motion = bool(arm and arm.follows_motion)
    roles = motion_and_grippers(source.schema.features, options, report if follows_motion else None)
    if follows_motion and not roles.motion:
        if roles.grippers:
            raise UsageError("every column is taken for a gripper, so there is no motion; pass --gripper or --motion")
        report.fault(source.name, f"has no {STATE} for {options.arm[0]} to follow", "pass --motion KEY")
    return _with_actions(roles, source, options, report) if arm and arm.follows_actions else roles


def _with_actions(roles: Roles, source: Source, options: Arms, report: Report) -> Roles:
    """Return the roles with the columns that show whether a frame is idle."""
    features = source.schema.features
    if ACTION in features and features[ACTION].numeric:
        key = ACTION
    elif options.motion:
        key = (*roles.motion, *roles.grippers)[0][0]
    else:
        report.fault(source.name, f"has no {ACTION} by which to tell idle frames", "pass --motion KEY to go by that")
        return roles
    own = range(size(features[key]))
    if key == ACTION and _idle_by_deltas(features[key], options, report):
        changes = set(own) - set(action_grippers(key, features[key], options, report))
    else:
        changes = set(named_changes(key, features[key]) if is_action(key) else ())
    others = [(k, at) for k in action_keys(features) if k != key for at in named_changes(k, features[k])]
    places = (*sorted(changes), *range(len(own), len(own) + len(others)))
    return replace(roles, actions=(*((key, at) for at in own), *others), changes=places)


def _idle_by_deltas(action: Feature, options: Arms, report: Report) -> bool:
    if (known := holds_deltas(ACTION, action)) is not None:
        return known
    if options.actions != "sum":
        report.notice(
            f"{ACTION} is taken to hold targets, so a frame is idle where it does not change; "
            "if it holds deltas, pass --actions sum"
        )
    return options.actions == "sum"


def _parameters(name: str, arm: Arm | None, source: Source, options: Arms) -> dict[str, Any]:
    """Return the settings that stored plans must match, by the names that an error message uses for them."""
    parameters: dict[str, Any] = {"the rows of": "--trajs" if options.trajs else "the source"}
    if arm is None:
        return parameters
    with quiet():
        roles = arm_roles(source, arm, options, Report())

    def named(columns: Sequence[tuple[str, int]]) -> str:
        return f"{columns[0][0]}[{','.join(str(at) for _, at in columns)}]" if columns else "none"

    parameters["--arm"] = name
    if arm.follows_motion:
        parameters["--motion"] = named(roles.motion)
    if arm.kind.startswith("isr"):
        parameters["--gripper"] = named(roles.grippers)
        parameters.update({"--lambda-acc": arm.lambda_acc, "--lambda-dist": arm.lambda_dist})
        parameters["--src-fps"] = source.schema.fps and rate_number(source.schema.fps)
    if arm.follows_actions:
        parameters["--idle-eps"] = arm.idle_eps
        parameters["deltas in columns"] = ",".join(map(str, roles.changes)) or "none"
    return parameters
