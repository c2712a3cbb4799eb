"""Decides which errors in a listing still matter, given the episodes and features that are kept."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from robodata.episode import EpisodeRef, Source
from robodata.errors import Problem, Report, some
from robodata.options import Job
from robodata.writers import needs_of


def _remaining(faults: Sequence[Problem], source: Source, kept: Collection[str], job: Job) -> list[Problem]:
    return [
        fault
        for fault in faults
        if (fault.feature in kept or fault.feature not in source.schema.entries)
        and not (fault.kind == "size" and (job.change.size or not needs_of(job).one_size))
    ]


def _episodes_for_schema(source: Source, kept: Collection[str], job: Job) -> list[EpisodeRef]:
    """Return the episodes that decide the schema. With --on-error skip, omit those that will be skipped anyway."""
    if job.run.on_error != "skip":
        return list(source.episodes)
    return [r for r in source.episodes if all(f.kind == "absent" for f in _remaining(r.faults, source, kept, job))]


def _lacking(source: Source, episodes: Sequence[EpisodeRef]) -> Counter[str | None]:
    """How many of the episodes lack each feature."""
    lacking = Counter(fault.feature for ref in episodes for fault in ref.faults if fault.kind == "absent")
    for fault in (fault for fault in source.faults if fault.kind == "absent"):
        lacking[fault.feature] += sum((ref.file, ref.key) not in fault.holders for ref in episodes)
    return +lacking


def partly_absent(source: Source, kept: Collection[str], job: Job) -> Collection[str | None]:
    return _lacking(source, _episodes_for_schema(source, kept, job))


def without_faulty_episodes(source: Source, kept: Collection[str], job: Job, report: Report) -> tuple[Source, set[str]]:
    """Report or skip the faulty episodes. Returns the rest, and the features that none of them has."""
    deciding = _episodes_for_schema(source, kept, job)
    lacking = _lacking(replace(source, faults=()), deciding)
    missing_from_all = {key for key in kept if deciding and lacking[key] == len(deciding)}
    kept = set(kept) - missing_from_all

    episodes, stopping = [], []
    for ref in source.episodes:
        if not (faults := _remaining(ref.faults, source, kept, job)):
            episodes.append(replace(ref, faults=()) if ref.faults else ref)
        elif job.run.on_error == "skip":
            report.skipped.append(Problem(faults[0].where, "; ".join(dict.fromkeys(fault.detail for fault in faults))))
        else:
            stopping += faults
    report.faults += map(with_skip_remedy, stopping) if episodes else stopping  # skipping must leave something

    lacking = _lacking(source, episodes)
    for fault in _remaining(source.faults, source, kept, job) if source.episodes else ():
        if fault.holders and fault.feature and lacking[fault.feature] == len(episodes):
            missing_from_all.add(fault.feature)
        elif not fault.holders or lacking[fault.feature]:
            report.faults.append(fault)
    if missing_from_all and episodes:
        report.notice(f"{source.name}: none of the episodes that are written has {some(sorted(missing_from_all))}")
    return replace(source, episodes=episodes, faults=()), missing_from_all


def with_skip_remedy(fault: Problem) -> Problem:
    if fault.kind == "throughout":
        return fault
    skip = "pass --on-error skip to leave such episodes out"
    return replace(fault, remedy=f"{fault.remedy}, or {skip}" if fault.remedy else skip)
