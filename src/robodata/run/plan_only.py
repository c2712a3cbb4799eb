"""Writes an arm's keep-plans, without touching a picture."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path

from robodata.errors import DataError, Report, UsageError, count
from robodata.options import Job
from robodata.plan.arms import check_plot, plot
from robodata.plan.build import chosen_sources
from robodata.plan.choice import choose_frames, with_deltas_found
from robodata.plan.select import DROPPED_AS_ASKED
from robodata.resampling.keeps import write_plans
from robodata.result import Result


def plan_arm(job: Job) -> Result:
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
    return Result(folder, len(choice.fits), frames, seconds, False, tuple(report.notices), skipped, message)
