"""Runs one shard. The first of a job lists the sources and saves its plan, from which the others take their units."""

from __future__ import annotations

import contextlib
import shlex
from dataclasses import replace
from pathlib import Path

from robodata.errors import Problem, count, log, log_notice
from robodata.result import Result
from robodata.run import disk
from robodata.run.executors import Executor
from robodata.run.planned import PlannedRun
from robodata.run.staging import saved_plan
from robodata.run.staging.folder import Staging
from robodata.run.staging.lock import OutputLock, turn_at
from robodata.run.staging.shards import Shard
from robodata.run.work import DONE
from robodata.run.workload import Attempt, Workload
from robodata.storage import is_remote


def run_shard(attempt: Attempt, shard: Shard, executor: Executor) -> Result:
    with contextlib.ExitStack() as held:
        held.callback(Staging(attempt.job.output.resolve()).tidy)
        staging, load, lock = _begin(attempt, shard, held)
        if not load.units:
            log.info(f"{shard} has nothing to do: the job has only {count(len(load.sizes), 'unit')}")
        attempt.work(load, staging, lock, executor)
        lock.check()
        episodes = frames = 0
        for unit in load.units:
            record = disk.read_record(staging.unit(unit.number) / DONE)
            episodes += len(record["episodes"])
            frames += sum(episode["length"] for episode in record["episodes"])
            load.report.skipped += (Problem(*skipped) for skipped in record["skipped"])
    message = (
        f"Finished {shard}: {count(episodes, 'episode')}, {count(frames, 'frame')}. "
        f"Once all shards have ended, run: robodata finalize {shlex.quote(str(attempt.output))}"
    )
    return attempt.result(load.report, len(load.units), episodes, frames, message)


def _begin(attempt: Attempt, shard: Shard, held: contextlib.ExitStack) -> tuple[Staging, Workload, OutputLock]:
    """Return the shard's part of the plan, and a lock on the output that `held` releases."""
    job, staging = attempt.job, Staging(attempt.job.output.resolve())
    if any(map(is_remote, job.sources)):  # listing them also arranges their download to this machine
        return _plan(attempt, shard, held, None)
    name = saved_plan.file_name(job, attempt.dataset)
    if (saved := saved_plan.load(name, job, shard, staging)) is None:
        with turn_at(staging.folder / "planning" / Path(name).stem, "another shard is listing the sources"):
            if (saved := saved_plan.load(name, job, shard, staging)) is None:
                return _plan(attempt, shard, held, name)
    with attempt.stage("plan"):
        staging, load = saved
        for notice in load.report.notices:
            log_notice(notice)
    lock = held.enter_context(staging.lock(shard.role, attempt.output))
    attempt.check_output()
    return staging, load, lock


def _plan(
    attempt: Attempt, shard: Shard, held: contextlib.ExitStack, name: str | None
) -> tuple[Staging, Workload, OutputLock]:
    """Plan the whole job, and save the plan under this name."""
    run = PlannedRun(attempt)
    lock = held.enter_context(run.staging.lock(shard.role, attempt.output))
    run.start(lock)
    if name:
        saved_plan.save(name, run.plan, run.staging, lock)
    units = [unit for unit in run.plan.units if shard.takes(unit.number)]
    return run.staging, replace(Workload.of(run.plan), units=units), lock
