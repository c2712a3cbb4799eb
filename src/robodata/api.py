"""The public functions. Each builds a job and runs it; the heavy libraries are imported only then."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from robodata.errors import UsageError
from robodata.options import Arms, Change, Choose, Describe, Export, Job, Run, UserFunction
from robodata.result import Result
from robodata.storage import Location, require_local

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from robodata.episode import Source

StrPath = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The keyword arguments that all three writing functions take."""

    to: str
    transform: Callable[[Any], Mapping[str, Any]] | None
    into: StrPath | None  # the dataset to add new episodes to, instead of `output`
    describe: Describe
    choose: Choose
    change: Change
    arms: Arms
    export: Export
    run: Run


def open(path: StrPath, describe: Describe | None = None) -> Source:
    """List a dataset of any readable format. `source.read(source.episodes[0])` loads an episode."""
    from robodata.readers.opening import open_source

    return open_source(os.fspath(path), describe or Describe())


def convert(
    sources: StrPath | Sequence[StrPath] = (), output: StrPath | None = None, **options: Unpack[Options]
) -> Result:
    """Write the sources as one dataset, LeRobot v3 unless `to` says otherwise."""
    return _run(_job("convert", sources, output, options))


def merge(sources: StrPath | Sequence[StrPath], output: StrPath | None = None, **options: Unpack[Options]) -> Result:
    """Join datasets, in the order given. Videos are copied wherever no pixel changes."""
    if not sources:
        raise UsageError("merge needs at least one dataset")
    if output is None and options.get("into") is None:
        raise UsageError("merge needs -o OUT, or --into DATASET")
    return _run(_job("merge", sources, output, options))


def resample(
    source: StrPath | None = None, output: StrPath | None = None, *, plan_only: bool = False, **options: Unpack[Options]
) -> list[Result]:
    """Write one dataset for each arm; or with `plan_only`, only each arm's keep-plans."""
    job = _job("resample", () if source is None else source, output, options)
    output = job.output if job.into else output
    if not job.arms.arm and job.change.fps is None and not (job.into and job.output.exists()):
        raise UsageError("resample needs --arm, such as --arm isr_d4, or --fps")
    jobs = []
    for arm in dict.fromkeys(job.arms.arm) or [None]:
        if output is None:
            folder = _beside(job.sources[0], arm or f"{job.change.fps:g}fps")
        else:
            folder = Path(output, arm) if arm and len(job.arms.arm) > 1 else Path(output)
        jobs.append(replace(job, output=folder, arms=replace(job.arms, arm=(arm,) if arm else ())))
    from robodata.run.arms import run_arms

    return run_arms(jobs, plan_only)


def finalize(output: StrPath) -> Result:
    """Build and publish an output whose shards have all been run."""
    from robodata.run.driver import finalize_shards

    return finalize_shards(Path(output))


def _job(command: str, sources: StrPath | Sequence[StrPath], output: StrPath | None, options: Options) -> Job:
    names = [os.fspath(name) for name in ([sources] if isinstance(sources, (str, os.PathLike)) else sources)]
    groups: dict[str, Any] = dict(options)
    if (function := groups.pop("transform", None)) is not None and not callable(function):
        raise UsageError("transform takes a function of an episode; --transform texts go in Change(transform=...)")
    into = groups.pop("into", None)
    job = Job(command, tuple(names), Path(), function=None if function is None else UserFunction(function), **groups)
    require_local("--plot", job.arms.plot)
    require_local("--keeps", job.arms.keeps)
    if into is not None:
        if output is not None or job.run.overwrite:
            raise UsageError("--into adds to a dataset, so it does not go with -o or --overwrite")
        job, output = replace(job, into=True), into
    if not names:
        form = job.describe.src
        job = replace(job, sources=(form if form and Path(form).is_dir() else ".",))
    return replace(job, output=_beside(job.sources[0], job.to) if output is None else Path(output))


def _beside(source: str, suffix: str) -> Path:
    """The default output: a sibling of the source, named after it."""
    location, path = Location.parse(source), Path(source)
    if location.is_remote:
        return Path(f"{location.short_name}_{suffix}")
    parent = path.resolve().parent if path.name in ("", "..") else path.parent
    return parent / f"{location.short_name}_{suffix}"


def _run(job: Job) -> Result:
    if len(job.arms.arm) > 1:
        raise UsageError(f"{job.command} takes one --arm; resample builds several")
    from robodata.run.driver import run_job

    return run_job(job)
