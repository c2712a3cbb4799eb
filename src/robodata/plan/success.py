"""Finds out which episodes succeeded, for `--only-success`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from robodata.episode import SUCCESS, EpisodeRef, Source
from robodata.errors import DataError, Problem, Report, count, some
from robodata.formats.lerobot import is_dataset
from robodata.options import Job
from robodata.plan.peek import peek, success_column


def only_successes(sources: Sequence[Source], job: Job, report: Report) -> list[Source]:
    """Return the sources without the episodes that failed or have no mark."""
    result, failed, unmarked = [], [], []
    for source in sources:
        marks = _marks(source, job, report)
        failed += [source.number_of(ref) for ref in source.episodes if marks[ref.id] is False]
        unmarked += [source.number_of(ref) for ref in source.episodes if marks[ref.id] is None]
        result.append(replace(source, episodes=[ref for ref in source.episodes if marks[ref.id]]))
    may_add_nothing = job.into and is_dataset(job.output)
    if unmarked and not may_add_nothing and not any(source.episodes for source in result):
        cause = f"no episode is marked as a success; {len(failed):,} failed, and {len(unmarked):,} have no mark"
        raise DataError("", [Problem("--only-success", cause, "mark them in the column `success` of an edits file")])
    if failed:
        report.notice(f"--only-success leaves out {count(len(failed), 'failed episode')}: {some(failed)}")
    if unmarked:
        report.warn(f"--only-success leaves out {count(len(unmarked), 'episode')} without a mark: {some(unmarked)}")
    return result


def _marks(source: Source, job: Job, report: Report) -> dict[str, bool | None]:
    """Return each episode's mark by its id. Episodes are loaded only if that may show more than the listing."""
    marks = {ref.id: ref.fields.get(SUCCESS) for ref in source.episodes}
    unlisted = [ref for ref in source.episodes if marks[ref.id] is None]
    column = success_column(source)
    if not unlisted or not (column or _may_have_late_fields(source, unlisted[0], job)):
        return marks
    if column:
        report.notice(f"an episode without a mark of its own counts as a success if {column} is set in any frame")
    loaded = peek(source, unlisted, job)
    # One that cannot be loaded stays, so that its error is reported, or it is skipped.
    return {**marks, **{ref.id: loaded[ref.id].success if ref.id in loaded else True for ref in unlisted}}


def _may_have_late_fields(source: Source, ref: EpisodeRef, job: Job) -> bool:
    first = peek(source, [ref], job).get(ref.id)
    return first is None or first.has_late_fields
