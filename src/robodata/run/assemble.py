"""Finalize: has the writer build the dataset from finished units, and records where each episode came from."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from robodata._version import __version__
from robodata.episode import Source
from robodata.errors import DataError, Problem, Report, count, reworded, some, warnings_in, with_warnings
from robodata.formats import provenance
from robodata.formats.columns import table_of
from robodata.plan.build import Plan
from robodata.plan.duplicates import note_duplicates
from robodata.readers.task_table import read_task_table
from robodata.readers.text import read_text
from robodata.run.staging.folder import Staging
from robodata.run.work import DONE
from robodata.writers import Written
from robodata.writers.files import created, write_json

_ORIGINS_A_GROUP = 5000
_NOTICES_A_KIND = 5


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

    def add(self, record: dict[str, Any]) -> None:
        self.episodes += len(record["episodes"])
        self.frames += sum(row["length"] for row in record["episodes"])
        self.skipped += (Problem(*skipped) for skipped in record["skipped"])
        self.has_streams = self.has_streams or any(record["streams"])
        for notice in with_warnings(record["notices"], record.get("warnings", ())):
            self.notices.setdefault(notice, []).extend(record["notices"][notice])


def assemble(plan: Plan, staging: Staging, out: Path) -> tuple[int, int]:
    """Build the whole output in `out`. Returns its numbers of episodes and frames."""
    totals = _write_origins(plan, staging, out)
    plan.report.skipped += totals.skipped
    _report_episode_notices(totals.notices, plan.report)
    if not totals.episodes:
        raise DataError("no episode is left to write", plan.report.skipped)

    note_duplicates(plan.sources, (row for unit, _ in _records(plan, staging) for row in unit.episodes), plan.report)
    written = (unit for unit, _ in _records(plan, staging) if unit.episodes)
    plan.writer.finalize(written, totals.frames, out, plan.report)
    streams = _report_streams(plan, staging) if totals.has_streams else {}
    write_json(out / provenance.RECORD, {**_record(plan, totals.notices, _carry_ancestors(plan, out)), **streams})
    if build := next((source.record["build"] for source in plan.sources if "build" in source.record), None):
        write_json(out / "build.json", {**build, "episodes": totals.episodes, "frames": totals.frames})
    return totals.episodes, totals.frames


def _write_origins(plan: Plan, staging: Staging, out: Path) -> _Totals:
    """Write the provenance row of each episode, and add up the units' records on the way."""
    totals, rows = _Totals(), list[dict[str, Any]]()
    given = {
        (at, provenance.storable(ref.id)): ref.task
        for at, source in enumerate(plan.sources)
        for ref in source.episodes
        if ref.task_from == "user"
    }
    with pq.ParquetWriter(created(out / provenance.ORIGINS), provenance.ORIGINS_SCHEMA) as origins:
        for unit, record in _records(plan, staging):
            rows += (
                {**row, "episode_index": at, "given_task": given.get((row["source"], row["source_id"]))}
                for at, row in enumerate(unit.episodes, totals.episodes)
            )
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


def _carry_ancestors(plan: Plan, out: Path) -> list[str | None]:
    """Copy the provenance of the sources that have one. Returns the id of each source's."""
    carried: dict[str, provenance.Provenance] = {}
    ids: list[str | None] = []
    for source in plan.sources:
        own = provenance.read_provenance(source.root)
        ids.append(own.id if own else None)
        if own:
            carried[own.id] = own
            try:
                carried.update(provenance.read_ancestors(source.root))
            except ValueError:
                plan.report.warn(f"{source.name}: {provenance.ANCESTORS} is damaged, so it is not carried over")
    if carried:
        provenance.write_ancestors(carried, out)
    return ids


def _record(plan: Plan, episode_notices: dict[str, list[str]], ancestors: list[str | None]) -> dict[str, Any]:
    options, describe = plan.job.to_json(), plan.job.describe
    return {
        "record_version": provenance.RECORD_VERSION,
        "robodata": __version__,
        "command": plan.job.command,
        "format": plan.job.to,
        "fingerprint": plan.fingerprint,
        "options": {group: options[group] for group in ("describe", "choose", "change", "arms", "export")},
        # What the files that the options name held, since a later check may not find them.
        "task_table": read_task_table(Path(describe.tasks)) if describe.tasks else {},
        "map_files": {item: read_text(Path(item), []) for item in describe.map if os.path.isfile(item)},  # noqa: PTH113
        "sources": [_source_record(*pair, plan.job.output) for pair in zip(plan.sources, ancestors)],
        "notices": plan.report.notices,
        "warnings": warnings_in(plan.report.notices),
        "episode_notices": episode_notices,
        "skipped": [{"where": problem.where, "cause": problem.cause} for problem in plan.report.skipped],
    }


def _source_record(source: Source, ancestor: str | None, output: Path) -> dict[str, Any]:
    try:
        root = Path(os.path.relpath(source.root.resolve(), output.resolve())).as_posix()
    except ValueError:  # on another Windows drive
        root = source.root.as_posix()
    name = Path(source.name).name
    return {
        "name": source.name,
        "root": root,
        "file": name if all(ref.file == name for ref in source.episodes) else None,  # if one file was named
        "format": source.format,
        "ancestor": ancestor,
        "source_keys": dict(source.source_keys),
        "left_out": source.inventory.names(),
        **source.record,
    }
