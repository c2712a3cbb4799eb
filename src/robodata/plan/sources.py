"""Opens all of a job's sources."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from robodata.episode import Source
from robodata.errors import DataError, Problem, Report, count, reworded, some
from robodata.format_options import option_name
from robodata.options import Describe, Job
from robodata.plan.edits import counts_frames
from robodata.plan.per_source import (
    describe_of,
    described,
    options_for,
    own_options,
    refuse_unknown_sources,
    with_own_options,
)
from robodata.plan.select import wanted_of
from robodata.readers.opening import METADATA_ONLY, Wanted, list_source, list_sources, numbered, refuse_unused_options
from robodata.readers.tasks import apply_tasks
from robodata.storage import is_remote


def headline(job: Job) -> str:
    """The first line of an error in planning."""
    sources = job.sources[0] if len(job.sources) == 1 else count(len(job.sources), "dataset")
    return f"cannot add {sources} to {job.output}" if job.into else f"cannot {job.command} {sources}"


def open_job_sources(job: Job, report: Report, mark: Callable[[list[Source]], list[Source]] = list) -> list[Source]:
    """Return the sources, numbered as one, labelled and transformed. Of a remote one, only the chosen is fetched.

    `mark` sets `Source.passed_over`.
    """
    sources: list[Source] = []
    for name in job.sources:
        try:
            sources += _listed(name, job)
        except DataError as error:
            report.faults += error.problems or [Problem(name, error.headline)]
    report.raise_faults(headline(job))
    refuse_unknown_sources(sources, job)
    refuse_unused_options(sources, job.describe)
    for source in sources:
        refuse_unused_options([source], described(Describe(), own_options(source)))
    sources = numbered(sources)
    if any(map(is_remote, job.sources)) and not job.run.dry_run:
        sources = numbered(
            _listed_again(source, job, wanted) if is_remote(source.name) else source
            for source, wanted in zip(sources, _wanted(mark(sources), job))
        )
    has_streams = any(map(_may_have_streams, sources))
    sources = _without_dropped_streams(sources, job) if has_streams else sources
    if any(fault.kind == "cut_short" for source in sources for ref in source.episodes for fault in ref.faults):
        sources = [_salvaged(*pair, job, report) for pair in zip(sources, _wanted(mark(sources), job, has_streams))]
    _report_notices(sources, report)
    return _transformed(_labelled(sources, job, report), job, report, has_streams)


def _listed(name: str, job: Job) -> list[Source]:
    """List the dataset of this name, or those in a folder of datasets, each with its own options."""
    describe, sources = described(job.describe, options_for([name], job)), []
    for source in list_sources(name, describe, job.output, METADATA_ONLY, _grid_rate(job)):
        source = with_own_options(source, options_for([name, source.name], job), job.describe)
        is_as_described = describe_of(source, job.describe) == describe
        sources.append(source if is_as_described else _listed_again(source, job, METADATA_ONLY))
    return sources


def _listed_again(source: Source, job: Job, wanted: Wanted, ignored: Sequence[str] = ()) -> Source:
    describe = describe_of(source, job.describe)
    describe = replace(describe, src_option=(*describe.src_option, *(f"ignore={key}" for key in ignored)))
    listed = list_source(source.name, describe, wanted, _grid_rate(job))
    return with_own_options(listed, own_options(source), job.describe)


def _labelled(sources: list[Source], job: Job, report: Report) -> list[Source]:
    """Give the episodes the texts of --tasks, and else their source's own task or that of the job."""
    tasks, notices = [describe_of(source, job.describe).task for source in sources], list[str]()
    labelled = {task: apply_tasks(sources, replace(job.describe, task=task), notices) for task in dict.fromkeys(tasks)}
    for notice in notices:
        report.notice(notice)
    return [labelled[task][at] for at, task in enumerate(tasks)]


def _transformed(sources: list[Source], job: Job, report: Report, is_narrowed: bool) -> list[Source]:
    if not (job.change.transform or job.change.per_source):
        return sources
    from robodata.plan.transforms import transformed

    return transformed(sources, job, report, is_narrowed)


def _wanted(sources: list[Source], job: Job, is_narrowed: bool = False) -> list[Wanted]:
    """What will be read of each source, by its reader's names. That includes what transforms build features from."""
    sources = _transformed(sources, job, Report(quiet=True), is_narrowed)
    result = []
    for source, wanted in zip(sources, wanted_of(sources, job)):
        read = {key for step in source.steps for key in getattr(step, "other_keys", ())}
        kept = {source.source_keys.get(key, key) for key in source.schema.entries if key not in wanted.without}
        without = {source.source_keys.get(key, key) for key in wanted.without}
        result.append(replace(wanted, without=without - kept - read))
    return result


def _grid_rate(job: Job) -> float | None:
    """Timed streams are put straight on the grid of --fps, unless the job needs their frames at the recorded rate."""
    needs_own_rate = job.arms.actions == "sum" or job.arms.keeps or job.arms.trajs or counts_frames(job)
    return None if needs_own_rate else job.change.fps


def _without_dropped_streams(sources: list[Source], job: Job) -> list[Source]:
    """List timed sources again if some of their streams are left out, so that those do not shape the episodes."""
    relisted = []
    for source, wanted in zip(sources, _wanted(sources, job)):
        faulty = (fault.feature for ref in source.episodes for fault in ref.faults if fault.feature)
        dropped = [key for key in dict.fromkeys([*source.schema.entries, *faulty]) if key in wanted.without]
        if dropped and _may_have_streams(source):
            source = _listed_again(source, job, METADATA_ONLY if job.run.dry_run else wanted, dropped)
        relisted.append(source)
    return numbered(relisted)


def _may_have_streams(source: Source) -> bool:
    """A source has no grid yet if none of its episodes could be listed, which a dropped stream may be the cause of."""
    names_clock = any(option_name(item) == "time" for item in source.record.get("src_option", ()))
    return "grid_fps" in source.record or source.format == "folder" or names_clock


def _salvaged(source: Source, wanted: Wanted, job: Job, report: Report) -> Source:
    """A recording that was cut short is written as far as it goes with --on-error skip, and is otherwise an error."""
    chosen = set(wanted.episodes or ())
    for fault in (f for ref in source.episodes if ref.number in chosen for f in ref.faults if f.kind == "cut_short"):
        if job.run.on_error == "skip":
            report.warn(str(fault))
        else:
            report.faults.append(fault)
    episodes = [replace(r, faults=tuple(f for f in r.faults if f.kind != "cut_short")) for r in source.episodes]
    return replace(source, episodes=episodes)


def _report_notices(sources: list[Source], report: Report) -> None:
    """Say each notice once, with the sources that it is true of."""
    said_of: dict[str, list[str]] = {}
    for source in sources:
        for notice in source.notices:
            said_of.setdefault(notice, []).append(source.name)
    for notice, names in said_of.items():
        report.notice(reworded(notice, f"{some(names, 3)}: {notice}"))
