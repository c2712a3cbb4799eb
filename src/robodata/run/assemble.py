"""Finalize: has the writer build the dataset from finished units, and records where each episode came from."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from robodata.errors import DataError, Problem, Report, count, reworded, some, with_warnings
from robodata.formats import provenance
from robodata.formats.columns import table_of
from robodata.plan.build import NothingNew, Plan
from robodata.plan.duplicates import note_duplicates
from robodata.plan.listing import file_columns, not_written
from robodata.run import disk
from robodata.run.records import earlier_origins, write_record
from robodata.run.staging.folder import Staging
from robodata.run.work import DONE
from robodata.writers import Written
from robodata.writers.files import created, write_json

_ORIGINS_A_GROUP = 5000
_NOTICES_A_KIND = 5
_BUILD = "build.json"


def _records(plan: Plan, staging: Staging) -> Iterator[tuple[Written, dict[str, Any]]]:
    for unit in plan.units:
        folder = staging.unit(unit.number)
        record = json.loads((folder / DONE).read_bytes())
        yield Written(folder, record["episodes"], record["data"], unit.fills_files), record


@dataclass
class _Totals:
    """What the units' records add up to."""

    episodes: int = 0
    frames: int = 0
    notices: dict[str, list[str]] = field(default_factory=dict)  # the episodes that each is true of
    skipped: list[Problem] = field(default_factory=list)
    has_streams: bool = False
    written: set[tuple[str, str]] = field(default_factory=set)  # each episode's source by name, and its id

    def add(self, record: dict[str, Any]) -> None:
        self.episodes += len(record["episodes"])
        self.frames += sum(row["length"] for row in record["episodes"])
        self.skipped += (Problem(*skipped) for skipped in record["skipped"])
        self.has_streams = self.has_streams or any(record["streams"])
        for notice in with_warnings(record["notices"], record.get("warnings", ())):
            self.notices.setdefault(notice, []).extend(record["notices"][notice])


def assemble(plan: Plan, staging: Staging, out: Path) -> tuple[int, int]:
    """Build the output in `out`, less the files that `--into` keeps. Returns the numbers of new episodes and frames."""
    totals = _write_origins(plan, staging, out)
    plan.report.skipped += totals.skipped
    _report_episode_notices(totals.notices, plan.report)
    if not totals.episodes:
        if plan.target:
            raise NothingNew(plan.job, plan.target, plan.listed, plan.report)
        raise DataError("no episode is left to write", plan.report.skipped)

    note_duplicates(plan.sources, (row for unit, _ in _records(plan, staging) for row in unit.episodes), plan.report)
    written = (unit for unit, _ in _records(plan, staging) if unit.episodes)
    if plan.target:
        rows = (row for unit, _ in _records(plan, staging) for row in unit.episodes)
        new = ((f"{row['source_id']} of {plan.sources[row['source']].name}", row["digest"]) for row in rows)
        plan.target.history.note_repeats(new, plan.report)
        plan.target.finalize(written, totals.frames, out)
    else:
        plan.writer.finalize(written, totals.frames, out, plan.report)
    streams = _report_streams(plan, staging) if totals.has_streams else {}
    passed_over = not_written(plan.listed, totals.written, plan.report.skipped, plan.job)
    write_record(plan, {"episode_notices": totals.notices, "not_written": passed_over, **streams}, out)
    _write_build(plan, totals, out)
    return totals.episodes, totals.frames


def _write_build(plan: Plan, totals: _Totals, out: Path) -> None:
    """Write the summary of an arm. After --into it is the first run's, with the new totals."""
    build = next((source.record["build"] for source in plan.sources if "build" in source.record), None)
    lengths = plan.target.existing.lengths if plan.target else ()
    if plan.target:
        build = disk.read_record(plan.job.output / _BUILD)
    if isinstance(build, dict) and "arm" in build:
        sums = {"episodes": len(lengths) + totals.episodes, "frames": sum(lengths) + totals.frames}
        write_json(out / _BUILD, {**build, **sums})


def _write_origins(plan: Plan, staging: Staging, out: Path) -> _Totals:
    """Write the provenance row of each episode, and add up the units' records on the way."""
    totals, rows = _Totals(), list[dict[str, Any]]()
    given = {
        (at, provenance.storable(ref.id)): ref.task
        for at, source in enumerate(plan.sources)
        for ref in source.episodes
        if ref.task_from == "user"
    }
    first_episode, first_source = plan.target.counts if plan.target else (0, 0)
    refs = {(at, provenance.storable(ref.file)): ref for unit in plan.units for at, ref in unit.episodes}
    of_file = functools.cache(lambda at, file: file_columns(plan.sources[at], refs[at, file]))
    with pq.ParquetWriter(created(out / provenance.ORIGINS), provenance.ORIGINS_SCHEMA) as origins:
        if plan.target:
            origins.write_table(earlier_origins(plan.target))
        for unit, record in _records(plan, staging):
            for number, row in enumerate(unit.episodes, first_episode + totals.episodes):
                at, episode_id = row["source"], row["source_id"]
                places = {"episode_index": number, "source": first_source + at}
                file = of_file(at, row["source_file"])
                rows.append({**row, **places, **file, "given_task": given.get((at, episode_id))})
                totals.written.add((plan.sources[at].name, episode_id))
            totals.add(record)
            if len(rows) >= _ORIGINS_A_GROUP:
                origins.write_table(table_of(rows, provenance.ORIGINS_SCHEMA))
                rows = []
        origins.write_table(table_of(rows, provenance.ORIGINS_SCHEMA))
    return totals


def _report_streams(plan: Plan, staging: Staging) -> dict[str, Any]:
    """Say how well synchronised streams fit the frames, and return that as an entry of the record."""
    from robodata.readers.streams.report import stream_totals, summary_lines

    totals = stream_totals(uses for _, record in _records(plan, staging) for uses in record["streams"])
    plan.report.notice("\n  ".join(["the streams fit the frames as follows:", *summary_lines(totals)]))
    return {"streams": totals}


def _report_episode_notices(notices: dict[str, list[str]], report: Report) -> None:
    """Notices that differ only in their numbers are one kind, of which a few are shown. The record holds them all."""
    kinds: dict[str, list[str]] = {}
    for notice in notices:
        kinds.setdefault(re.sub(r"[\d.,]+", "", notice), []).append(notice)
    for alike in kinds.values():
        for notice in alike[:_NOTICES_A_KIND]:
            text = f"{count(len(notices[notice]), 'episode')}: {notice}: {some(notices[notice], 3)}"
            report.notice(reworded(notice, text))
        if others := sum(len(notices[notice]) for notice in alike[_NOTICES_A_KIND:]):
            text = f"and the like in {count(others, 'more episode')}; {provenance.RECORD} lists them"
            report.notice(reworded(alike[0], text))
