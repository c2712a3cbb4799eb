"""Runs the planning stages in order and fingerprints the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from robodata.episode import Source
from robodata.errors import DataError, Report, count, some
from robodata.formats.lerobot import is_dataset
from robodata.options import Job
from robodata.plan.annotations import with_new_instructions
from robodata.plan.duplicates import note_repeated_sources
from robodata.plan.fingerprint import fingerprint
from robodata.plan.listing import not_written
from robodata.plan.reconcile import reconcile
from robodata.plan.select import select
from robodata.plan.sources import headline, open_job_sources
from robodata.plan.units import Unit, divide
from robodata.writers import Writer, blaming_plug_in, check_settings, find_format, needs_of

if TYPE_CHECKING:
    from robodata.plan.append.target import Target


@dataclass(frozen=True)
class Plan:
    job: Job
    sources: Sequence[Source]
    writer: Writer
    units: Sequence[Unit]
    report: Report
    fingerprint: str  # changes with anything that changes the output
    listed: Sequence[Source] = ()  # the sources as they were opened, with all their episodes
    target: Target | None = None  # the dataset that --into adds to, if it exists


class _NoEpisodeLeft(DataError):
    pass


@dataclass
class NothingNew(Exception):
    """The sources have no episode to add to the dataset, which is no error."""

    job: Job
    target: Target
    listed: Sequence[Source]
    report: Report

    def not_written(self) -> list[dict[str, Any]]:
        return not_written(self.listed, (), self.report.skipped, self.job)


def chosen_sources(job: Job, report: Report) -> list[Source]:
    """The job's sources, narrowed and brought to one schema, before any frame is dropped or moved."""
    return _chosen(open_job_sources(job, report), job, report)


def _chosen(sources: list[Source], job: Job, report: Report, held: Sequence[tuple[str, str]] = ()) -> list[Source]:
    sources = [source for source in select(sources, job, report, held) if source.episodes]
    needs = needs_of(job)
    for source in sources:
        if source.schema.fps is None and needs.rate:
            report.fault(source.name, "its frame rate is not stored and cannot be guessed", "pass --src-fps N")
        if needs.folder_tasks:
            _note_missing_tasks(source, report)
    note_repeated_sources(sources, report)
    if job.function:
        from robodata.plan.function import with_function

        report.raise_faults(headline(job))
        sources = with_function(sources, job, report)
    sources = reconcile(sources, job, report) if sources else []
    sources = [with_new_instructions(source, job.describe, report) for source in sources]
    report.raise_faults(headline(job))
    _need_episodes(sources, job, report)
    return sources


def make_plan(job: Job) -> Plan:
    """Plan a job without decoding. Raises with all the errors that the metadata shows."""
    report = Report(quiet=job.run.dry_run)
    if not (job.into and is_dataset(job.output)):
        job = job.with_transforms(job.change.own_transforms)
        check_settings(job)
        return _plan(job, open_job_sources(job, report), None, report)

    from robodata.plan.append.target import Target

    target = Target(job, report)
    check_settings(target.job)
    listed = target.open_sources()
    job = target.job
    try:
        return _plan(job, listed, target, report)
    except _NoEpisodeLeft:
        raise NothingNew(job, target, listed, report) from None


def _plan(job: Job, listed: list[Source], target: Target | None, report: Report) -> Plan:
    sources = _chosen(listed, job, report, target.held if target else ())
    sources = target.in_column_order(sources) if target else sources
    if job.arms.arm or job.change.fps or job.arms.actions != "keep" or job.arms.trajs or job.arms.plot:
        from robodata.plan.arms import resampled

        sources = resampled(sources, job, report)
        report.raise_faults(headline(job))
    sources = _long_enough(sources, job.choose.min_frames, report)
    sources = _need_episodes(sources, job, report)
    with blaming_plug_in(job.to):
        sources, writer = target.prepare(sources) if target else find_format(job.to).prepare(sources, job, report)
    report.raise_faults(headline(job))
    _need_episodes(sources, job, report)
    splits = dict.fromkeys(ref.split for source in sources for ref in source.episodes)
    if len(splits) > 1 and not needs_of(job).handles_splits:
        report.warn(f"the splits {', '.join(splits)} are all written, one after another; --split chooses among them")
    return Plan(job, sources, writer, divide(sources, writer), report, fingerprint(job, sources), listed, target)


def _need_episodes(sources: list[Source], job: Job, report: Report) -> list[Source]:
    if not any(source.episodes for source in sources):
        raise _NoEpisodeLeft(f"{headline(job)}: no episode is left to write", report.skipped)
    return [source for source in sources if source.episodes]


def _note_missing_tasks(source: Source, report: Report) -> None:
    if guessed := dict.fromkeys(ref.task for ref in source.episodes if ref.task_from == "folder"):
        report.warn(
            f"{source.name}: some episodes have no task text and take their folder's name: {some(guessed)}. "
            "Pass --task TEXT or --tasks FILE to label them"
        )


def _long_enough(sources: list[Source], least: int, report: Report) -> list[Source]:
    """Leaves out the episodes known to be too short. Workers do the same for those whose length is an estimate."""
    kept = []
    for source in sources:
        short = {ref.id: source.number_of(ref) for ref in source.episodes if ref.exact and ref.length < least}
        if short:
            numbers = some(sorted(short.values()))
            report.notice(f"{source.name}: --min-frames leaves out {count(len(short), 'episode')}: {numbers}")
        kept.append(replace(source, episodes=[ref for ref in source.episodes if ref.id not in short]))
    return kept
