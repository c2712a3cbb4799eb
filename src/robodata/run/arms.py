"""Runs a resample: one job for each arm, or only their keep-plans."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robodata.errors import DataError, Report, UsageError, count
from robodata.options import Job
from robodata.plan.arms import check_plot, plot
from robodata.plan.build import chosen_sources, make_plan
from robodata.plan.choice import choose_frames, find_arm, quiet, with_deltas_found
from robodata.resampling.keeps import write_plans
from robodata.result import Result
from robodata.run.driver import run_job
from robodata.run.output import check_output


def run_arms(jobs: Sequence[Job], plan_only: bool) -> list[Result]:
    """A fault of any arm is found before the first is built."""
    if plan_only and not (jobs[0].arms.arm and jobs[0].arms.keeps):
        raise UsageError("--plan-only needs an --arm, and --keeps DIR to write its plans into")
    for job in jobs:
        if job.arms.arm:
            find_arm(job.arms, remake=plan_only and job.run.overwrite)
    if len(jobs) > 1:
        jobs = [_with_own_plot(job) for job in jobs]
    if plan_only:
        return [_plan_only(job) for job in jobs]
    several = len(jobs) > 1  # then an output that this very job has built is what an interrupted run left
    for job in jobs[1:]:
        check_output(job, keep_finished=True)
        with quiet():
            make_plan(replace(job, run=replace(job.run, dry_run=True)))
    return [run_job(job, keep_finished=several) for job in jobs]


def _with_own_plot(job: Job) -> Job:
    if job.arms.plot is None:
        return job
    path = Path(job.arms.plot)
    return replace(job, arms=replace(job.arms, plot=str(path.parent / f"{path.stem}_{job.arms.arm[0]}{path.suffix}")))


def _plan_only(job: Job) -> Result:
    started, report, (name,) = time.monotonic(), Report(), job.arms.arm
    folder = Path(job.arms.keeps or "", name)
    job = replace(job, choose=replace(job.choose, cameras="none"))
    check_plot(job)
    with quiet():
        sources = chosen_sources(job, report)
    said, report.notices = report.notices, []
    for notice in said:
        if not notice.startswith("left out as asked"):  # the cameras, which plans do not need
            report.notice(notice)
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
