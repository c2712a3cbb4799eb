"""Runs a resample: one job for each arm, or only their keep-plans."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robodata.errors import UsageError
from robodata.options import Job
from robodata.result import Result
from robodata.run.driver import run_job


def run_arms(jobs: Sequence[Job], plan_only: bool) -> list[Result]:
    """Run one job for each arm. All are planned first, so that an error in any shows before the work starts."""
    if len(jobs) == 1 and not plan_only:
        return [run_job(jobs[0])]  # which starts a worker before it loads the heavy libraries

    from robodata.plan.build import NothingNew, make_plan
    from robodata.plan.choice import find_arm, quiet
    from robodata.run.plan_only import plan_arms
    from robodata.run.staging.output import check_output

    if plan_only and not (jobs[0].arms.arm and jobs[0].arms.keeps):
        raise UsageError("--plan-only needs an --arm, and --keeps DIR to write its plans into")
    for job in jobs:
        find_arm(job.arms, remake=plan_only and job.run.overwrite)
    if len(jobs) > 1:
        jobs = [_with_own_plot(job) for job in jobs]
    if plan_only:
        return plan_arms(jobs)
    for job in jobs[1:]:
        check_output(job, keep_finished=True)
        with quiet(), contextlib.suppress(NothingNew):
            make_plan(replace(job, run=replace(job.run, dry_run=True)))
    # An output that this very job has built is what an interrupted run left.
    return [run_job(job, keep_finished=True) for job in jobs]


def _with_own_plot(job: Job) -> Job:
    if job.arms.plot is None:
        return job
    path = Path(job.arms.plot)
    return replace(job, arms=replace(job.arms, plot=str(path.parent / f"{path.stem}_{job.arms.arm[0]}{path.suffix}")))
