"""Has the files of a job's remote sources downloaded ahead of the workers, and deleted when the job ends."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from robodata.errors import RobodataError
from robodata.options import Job
from robodata.storage import is_remote

if TYPE_CHECKING:
    from robodata.run.work import UnitTask


@contextlib.contextmanager
def remote_sources(job: Job) -> Iterator[None]:
    """Keep the mirrors of the job's sources for the length of the block."""
    if not any(map(is_remote, job.sources)):
        yield
        return
    from robodata.storage.buckets import bucket_of_build
    from robodata.storage.mirror import Session, opened

    output = bucket_of_build(job.output)
    session = Session(
        output=str(output or ""),
        always_mirror=bool(output and job.run.shard),
        keeps_all=job.run.ray_address is not None,
    )
    with opened(session):
        try:
            yield
        except RobodataError:
            if session.cache and session.cache.failure:  # what followed from it would blame the data
                raise session.cache.failure from None
            raise


def download_ahead(tasks: Iterable[UnitTask]) -> None:
    """Tell the cache, if the job has one, which episodes the workers are about to read."""
    from robodata.storage.mirror import current_session, episode_key

    if (session := current_session.get()) is None or session.cache is None:
        return
    if session.cache.failure:  # planning may have taken it for a bad episode
        raise session.cache.failure
    if session.keeps_all:
        session.cache.keep()
    session.cache.expect([episode_key(task.sources[at].root, ref) for at, ref in task.unit.episodes] for task in tasks)
