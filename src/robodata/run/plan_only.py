"""Writes the keep-plans of arms, without touching an image."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robodata.errors import DataError, Report, UsageError, count
from robodata.options import Job
from robodata.plan.arms import check_plot, plot
from robodata.plan.build import chosen_sources
from robodata.plan.choice import choose_frames, with_deltas_found
from robodata.plan.select import DROPPED_AS_ASKED
from robodata.resampling.keeps import write_plans
from robodata.resampling.report import comparison_row, comparison_table
from robodata.result import Result


def plan_arms(jobs: Sequence[Job]) -> list[Result]:
    """Plan each job's arm. With several, the last message ends with a table that compares them."""
    planned = [_plan_arm(job) for job in jobs]
    *results, last = (result for result, _ in planned)
    if results:
        last = replace(last, message=f"{last.message}\n\n{comparison_table([row for _, row in planned])}")
    return [*results, last]


def _plan_arm(job: Job) -> tuple[Result, tuple[str, ...]]:
    started, (name,) = time.monotonic(), job.arms.arm
    report = Report(muted=[DROPPED_AS_ASKED])  # the cameras, which plans do not need
    folder = Path(job.arms.keeps or "", name)
    job = replace(job, choose=replace(job.choose, cameras="none"))
    check_plot(job)
    sources = chosen_sources(job, report)
    if len(sources) > 1:
        raise UsageError("plans number the episodes of one dataset, so merge these first")
    if job.change.fps:
        report.notice("plans hold the arm's rows alone; pass --fps again when building from them")
    choice = choose_frames(
        [with_deltas_found(sources[0], job.arms, report)], job, report, remake=job.run.overwrite or not folder.is_dir()
    )
    report.raise_faults(f"cannot plan {name} for {job.sources[0]}")
    if not choice.fits:
        raise DataError(f"cannot plan {name} for {job.sources[0]}: no episode is left", report.skipped)
    plot(choice, job, report)

    frames = sum(len(fit.plan) for fit in choice.fits)
    plans = f"the plans of {count(len(choice.fits), 'episode')}, keeping {count(frames, 'frame')},"
    if choice.stored:
        message = f"Checked {plans} in {folder}; --overwrite makes them anew"
    elif job.run.dry_run:
        message = f"Would write {plans} to {folder}"
    else:
        rows = {fit.take.ref.number: fit.rows for fit in choice.fits}
        kept = {fit.take.ref.number: fit.plan for fit in choice.fits}
        write_plans(folder, kept, rows, choice.summary, choice.parameters)
        message = f"Wrote {plans} to {folder}"
    seconds, skipped = time.monotonic() - started, tuple(map(str, report.skipped))
    result = Result(folder, len(choice.fits), frames, seconds, False, tuple(report.notices), skipped, message)
    return result, comparison_row(name, choice.fits, bool(choice.survey.roles.motion))
