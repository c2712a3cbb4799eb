"""Runs one job from its options to a published output."""

from __future__ import annotations

import time

from robodata.errors import DataError, RobodataError, count, log
from robodata.options import Job
from robodata.plan.build import Plan, make_plan
from robodata.plan.describe import describe_plan
from robodata.plan.select import with_skip_remedy
from robodata.result import Result
from robodata.run.assemble import assemble
from robodata.run.local import run_locally
from robodata.run.progress import ProgressBar
from robodata.run.resources import worker_count
from robodata.run.staging import Staging, check_output
from robodata.run.work import Task, for_worker


def run_job(job: Job) -> Result:
    started = time.monotonic()
    check_output(job)
    plan = make_plan(job)

    def result(episodes: int, frames: int, published: bool, description: str = "") -> Result:
        notices, skipped = tuple(plan.report.notices), tuple(map(str, plan.report.skipped))
        return Result(
            job.output, episodes, frames, time.monotonic() - started, published, notices, skipped, description
        )

    if job.run.dry_run:
        episodes = sum(len(unit.episodes) for unit in plan.units)
        return result(episodes, sum(unit.frames for unit in plan.units), False, describe_plan(plan))

    staging = Staging(job.output.resolve())
    try:
        with staging.claim(job, plan.fingerprint):
            try:
                _work(plan, staging)
                build = staging.new_build()
                episodes, frames = assemble(plan, staging, build)
            except DataError:
                if not staging.has_work():
                    staging.remove()
                raise
            check_output(job)
            staging.publish(build)
            staging.remove()
    except OSError as error:
        raise RobodataError(f"cannot write {error.filename or job.output}: {error.strerror or error}") from None
    return result(episodes, frames, True)


def _work(plan: Plan, staging: Staging) -> None:
    job, sources = plan.job, [for_worker(source) for source in plan.sources]
    tasks = [
        Task(
            unit,
            {at: sources[at] for at, _ in unit.episodes},
            plan.writer,
            staging.unit(unit.number),
            job.choose.min_frames,
            job.run.on_error == "skip",
        )
        for unit in plan.units
        if not staging.is_done(unit.number)
    ]
    if len(tasks) < len(plan.units):
        log.warning(f"resuming: {len(plan.units) - len(tasks):,} of {count(len(plan.units), 'unit')} are done")
    workers = worker_count(job.run, plan.writer.sizing())
    bar = ProgressBar(sum(task.unit.frames for task in tasks))
    try:
        run_locally(tasks, workers, staging.logs, bar)
    except DataError as error:
        raise DataError(f"cannot {job.command} an episode", [with_skip_remedy(p) for p in error.problems]) from None
    finally:
        bar.close()
