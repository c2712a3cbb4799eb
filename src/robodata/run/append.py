"""What `--into` adds to a run: noticing that the dataset has changed, and ending a run that has nothing to add."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

from robodata.errors import DataError, RobodataError, count
from robodata.options import Job
from robodata.result import Result
from robodata.run import disk
from robodata.run.staging.folder import Staging
from robodata.run.staging.lock import WHOLE

if TYPE_CHECKING:
    from robodata.plan.build import NothingNew

State = tuple[tuple[str, int, int], ...]


def dataset_state(job: Job) -> State:
    """Return the name, size and time of each file under `meta/`, some of which change with every new episode.

    The dataset is read before it is locked, so take this first and compare it under the lock.
    """
    state = []
    for path in sorted((job.output / "meta").rglob("*")) if job.into else ():
        with contextlib.suppress(FileNotFoundError):
            if not path.is_dir():
                status = path.stat()
                state.append((path.relative_to(job.output).as_posix(), status.st_size, status.st_mtime_ns))
    return tuple(state)


def check_unchanged(job: Job, before: State, shown: Path) -> None:
    if dataset_state(job) != before:
        cause = "another program has written to it since this run began"
        raise DataError.at(shown, cause, "run the command again once that has ended")


def restore(job: Job) -> None:
    """Put back a dataset that an interrupted swap had moved aside, lest it be taken for absent."""
    staging = Staging(job.output.resolve())
    if job.into and staging.is_mid_swap():
        if job.run.dry_run:
            raise RobodataError(f"an interrupted run has moved {job.output} aside; run without --dry-run to restore it")
        with staging.lock(WHOLE, job.output):
            pass


def add_nothing(nothing: NothingNew, before: State, seconds: float) -> Result:
    """Record the episodes that were left out just now, and clear up after a run that was killed as it ended."""
    from robodata.formats import provenance
    from robodata.run.records import write_without_episodes

    job, report, target = nothing.job, nothing.report, nothing.target
    staging = Staging(job.output.resolve())
    left_out = nothing.not_written()
    if not job.run.dry_run and (left_out or staging.published()):
        with staging.lock(WHOLE, job.output) as lock:
            check_unchanged(job, before, job.output)
            if staging.published():
                staging.clear(lock)
            if left_out:
                # The record comes last: without it, a dataset has no provenance.
                for name in write_without_episodes(job, target, left_out, report, lock.folder):
                    disk.sync(lock.folder / name)
                    disk.rename(lock.folder / name, job.output / name)
                disk.sync((job.output / provenance.RECORD).parent)
        staging.forget()
    episodes = len(target.existing.lengths)
    notes = report.notices if job.run.dry_run else []
    message = "\n".join(
        [f"Nothing to add: {job.output} has {count(episodes, 'episode')}, and no source has a new one.", *notes]
    )
    skipped = tuple(map(str, report.skipped))
    return Result(job.output, 0, 0, seconds, False, tuple(report.notices), skipped, message, existing_episodes=episodes)
