"""Runs the planning stages in order and fingerprints the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from robodata.episode import Source
from robodata.errors import DataError, Report, count, some
from robodata.options import Job
from robodata.plan.annotations import with_new_instructions
from robodata.plan.duplicates import note_repeated_sources
from robodata.plan.fingerprint import fingerprint
from robodata.plan.reconcile import reconcile
from robodata.plan.select import select
from robodata.plan.sources import headline, open_job_sources
from robodata.plan.units import Unit, divide
from robodata.writers import Writer, blaming_plug_in, check_settings, find_format, needs_of


@dataclass(frozen=True)
class Plan:
    job: Job
    sources: Sequence[Source]
    writer: Writer
    units: Sequence[Unit]
    report: Report
    fingerprint: str  # changes with anything that changes the output


def chosen_sources(job: Job, report: Report) -> list[Source]:
    """The job's sources, narrowed and brought to one schema, before any frame is dropped or moved."""
    sources = open_job_sources(job, report)
    sources = [source for source in select(sources, job, report) if source.episodes]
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
        sources = with_function(sources, job)
    sources = reconcile(sources, job, report) if sources else []
    sources = [with_new_instructions(source, job.describe, report) for source in sources]
    report.raise_faults(headline(job))
    _need_episodes(sources, job, report)
    return sources


def make_plan(job: Job) -> Plan:
    """Plan a job without decoding. Raises with all the errors that the metadata shows."""
    report, form = Report(quiet=job.run.dry_run), find_format(job.to)
    check_settings(job)
    sources = chosen_sources(job, report)
    if job.arms.arm or job.change.fps or job.arms.actions != "keep" or job.arms.trajs or job.arms.plot:
        from robodata.plan.arms import resampled

        sources = resampled(sources, job, report)
        report.raise_faults(headline(job))
    sources = _long_enough(sources, job.choose.min_frames, report)
    with blaming_plug_in(job.to):
        sources, writer = form.prepare(_need_episodes(sources, job, report), job, report)
    report.raise_faults(headline(job))
    _need_episodes(sources, job, report)
    if len(splits := dict.fromkeys(ref.split for source in sources for ref in source.episodes)) > 1:
        report.warn(f"the splits {', '.join(splits)} are all written, one after another; --split chooses among them")
    return Plan(job, sources, writer, divide(sources, writer), report, fingerprint(job, sources))


def _need_episodes(sources: list[Source], job: Job, report: Report) -> list[Source]:
    if not any(source.episodes for source in sources):
        raise DataError(f"{headline(job)}: no episode is left to write", report.skipped)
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
