"""Runs one job from its options to a published output.

The heavy libraries are imported only once the first worker has been started, so that both load them at once.
"""

from __future__ import annotations

import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from robodata._version import __version__
from robodata.errors import DataError, command_folder
from robodata.options import Change, Job
from robodata.parallel import call_in_folder
from robodata.result import Result
from robodata.run import append, disk
from robodata.run.executors import Executor, open_executor
from robodata.run.failure_notes import RunState, sigterm_as_exit, with_failure_notes
from robodata.run.remote import remote_sources
from robodata.run.staging import shards
from robodata.run.staging.folder import Staging
from robodata.run.staging.lock import WHOLE, OutputLock
from robodata.run.staging.shards import Shard
from robodata.run.workload import Attempt
from robodata.storage import bucket_output


def run_job(job: Job, keep_finished: bool = False) -> Result:
    """Plan, run and publish a job. With `keep_finished`, an output that this same job has written counts as done."""
    if address := bucket_output(job.output):
        from robodata.run.bucket_output import run_into_bucket

        return run_into_bucket(job, address, run_job, keep_finished)
    shard, state = Shard.parse(job.run.shard), RunState(job.output, job.command == "resample")
    state.resumes = job.function is None
    logs = Staging(job.output.resolve()).logs
    with with_failure_notes(state), remote_sources(job), open_executor(job.run, logs) as executor:
        likely_copies = job.command == "merge" and job.change == Change()
        if not (job.run.dry_run or likely_copies):
            executor.warm_up()
        return _run_job(job, shard, state, executor, keep_finished and not job.into)


def _run_job(job: Job, shard: Shard | None, state: RunState, executor: Executor, keep_finished: bool) -> Result:
    append.restore(job)
    attempt = Attempt(job, state, append.dataset_state(job))
    from robodata.plan.build import NothingNew
    from robodata.run.planned import PlannedRun
    from robodata.run.staging.output import check_name, check_output

    check_name(job.output)
    if not job.run.dry_run:
        Staging(job.output.resolve()).tidy()
    check_output(job, keep_finished)
    try:
        # With `keep_finished`, only the whole plan tells whether an existing output is this job's.
        if shard is None or job.run.dry_run or (keep_finished and job.output.exists()):
            run = PlannedRun(attempt)
            if job.run.dry_run:
                return run.describe()
            if keep_finished and (result := run.finished_earlier()):
                return result
        if shard is None:
            return run.whole(executor)
        from robodata.run.one_shard import run_shard

        return run_shard(attempt, shard, executor)
    except NothingNew as nothing:
        return append.add_nothing(nothing, attempt.dataset, time.monotonic() - attempt.started)


def finalize_shards(output: Path) -> Result:
    """Plan the shards' job again, and publish it if they did all of its units.

    The job's paths count from the folder where the shards ran. If that is another one, a child process works there.
    """
    if address := bucket_output(output):
        from robodata.run.bucket_output import finalize_in_bucket

        return finalize_in_bucket(address, finalize_shards)
    latest = shards.latest_plan(Staging(output.resolve()))
    folder = latest[1].folder if latest else ""
    # A folder that this machine lacks does no harm to a job whose paths are absolute.
    if folder == command_folder() or not os.path.isdir(folder):  # noqa: PTH112 (false for "")
        return _finalize_here(RunState(output))
    with sigterm_as_exit():
        return call_in_folder(partial(_finalize_here, RunState(output)), folder)


def _finalize_here(state: RunState) -> Result:
    from robodata.plan.build import NothingNew

    started = time.monotonic()
    with with_failure_notes(state):
        try:
            return _finalize(state)
        except NothingNew as nothing:  # the shards skipped every new episode
            return append.add_nothing(nothing, append.dataset_state(nothing.job), time.monotonic() - started)


def _finalize(state: RunState) -> Result:
    output, staging = state.output, Staging((state.folder / state.output).resolve())
    if not staging.folder.is_dir():
        raise _no_shards(output, staging)
    with staging.lock(WHOLE, output) as lock:  # first, since another finalize may be about to end
        receipt, latest = staging.published(), shards.latest_plan(staging)
        if receipt and (latest is None or latest[0].plan == receipt["plan"]):
            staging.clear(lock)
            result = replace(Result.from_json(receipt["result"]), output=output)
        elif latest is None:
            raise _no_shards(output, staging)
        else:
            result = _publish_shards(*latest, lock, state)
    staging.forget()
    return result


def _publish_shards(staging: Staging, started: shards.RunRecord, lock: OutputLock, state: RunState) -> Result:
    from robodata.run.planned import PlannedRun
    from robodata.run.staging import saved_plan
    from robodata.run.staging.output import check_output

    output = state.output
    if started.version != __version__:
        raise DataError.at(output, f"its shards ran with robodata {started.version}", "finalize with that version")
    state.staging, state.units, state.resumes = staging, started.units, False
    shards.require_all(staging, started, output)
    job = replace(Job.from_json(started.job), output=staging.output)
    check_output(job)
    with remote_sources(job):
        run = PlannedRun(Attempt(job, state, append.dataset_state(job)))
        if run.staging != staging:
            saved_plan.discard(staging)
            cause = "a source has changed since the shards ran, or lies at another path on this machine"
            raise DataError.at(output, cause, "undo that, or run all shards again")
        state.resumes = True
        return run.publish(lock)


def _no_shards(output: Path, staging: Staging) -> DataError:
    has_dataset = disk.names_in(staging.output / "meta")
    cause = "is finished already" if has_dataset else "no shard has been run for this output"
    return DataError.at(output, cause, "finalize takes the -o of commands that were run with --shard K/N")
