"""Opens all of a job's sources."""

from __future__ import annotations

from dataclasses import replace

from robodata.episode import Source
from robodata.errors import DataError, Problem, Report, count, reworded, some
from robodata.format_options import option_name
from robodata.options import Job
from robodata.plan.select import wanted_of
from robodata.readers.opening import METADATA_ONLY, Wanted, list_source, list_sources, numbered, refuse_unused_options
from robodata.readers.tasks import apply_tasks
from robodata.storage import is_remote


def headline(job: Job) -> str:
    """The first line of an error in planning."""
    return f"cannot {job.command} {job.sources[0] if len(job.sources) == 1 else count(len(job.sources), 'dataset')}"


def open_job_sources(job: Job, report: Report) -> list[Source]:
    """Return the sources, numbered as one and labelled. Of a remote one, only what is chosen is fetched."""
    sources: list[Source] = []
    for name in job.sources:
        try:
            sources += list_sources(name, job.describe, job.output, METADATA_ONLY, _grid_rate(job))
        except DataError as error:
            report.faults += error.problems or [Problem(name, error.headline)]
    report.raise_faults(headline(job))
    refuse_unused_options(sources, job.describe)
    sources = numbered(sources)
    if any(map(is_remote, job.sources)) and not job.run.dry_run:
        sources = numbered(
            list_source(source.name, job.describe, wanted, _grid_rate(job)) if is_remote(source.name) else source
            for source, wanted in zip(sources, wanted_of(sources, job))
        )
    sources = _without_dropped_streams(sources, job)
    if any(fault.kind == "cut_short" for source in sources for ref in source.episodes for fault in ref.faults):
        sources = [_salvaged(*pair, job, report) for pair in zip(sources, wanted_of(sources, job))]
    _report_notices(sources, report)
    table_notices: list[str] = []
    sources = apply_tasks(sources, job.describe, table_notices)
    for notice in table_notices:
        report.notice(notice)
    return sources


def _grid_rate(job: Job) -> float | None:
    """Timed streams are put straight on the grid of --fps, unless the job needs their frames at the recorded rate."""
    needs_own_rate = job.arms.actions == "sum" or job.arms.keeps or job.arms.trajs
    return None if needs_own_rate else job.change.fps


def _without_dropped_streams(sources: list[Source], job: Job) -> list[Source]:
    """List timed sources again if some of their streams are left out, so that those do not shape the episodes."""
    if not any(map(_may_have_streams, sources)):
        return sources
    relisted = []
    for source, wanted in zip(sources, wanted_of(sources, job)):
        faulty = (fault.feature for ref in source.episodes for fault in ref.faults)
        dropped = [key for key in dict.fromkeys([*source.schema.entries, *faulty]) if key in wanted.without]
        if dropped and _may_have_streams(source):
            options = (*job.describe.src_option, *(f"ignore={key}" for key in dropped))
            fetched = METADATA_ONLY if job.run.dry_run else wanted
            source = list_source(source.name, replace(job.describe, src_option=options), fetched, _grid_rate(job))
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
