"""Finalize: has the writer build the dataset from finished units, and records where each episode came from."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from robodata._version import __version__
from robodata.episode import Source
from robodata.errors import DataError, Problem, count, some
from robodata.formats import provenance
from robodata.plan.build import Plan
from robodata.run.staging import Staging
from robodata.run.work import DONE
from robodata.writers import Written
from robodata.writers.files import created, write_json

_ORIGINS_A_GROUP = 5000


def _records(plan: Plan, staging: Staging) -> Iterator[tuple[Written, dict[str, Any]]]:
    for unit in plan.units:
        folder = staging.unit(unit.number)
        record = json.loads((folder / DONE).read_bytes())
        yield Written(folder, record["episodes"], record["data"], unit.fills_files), record


def assemble(plan: Plan, staging: Staging, out: Path) -> tuple[int, int]:
    """Build the whole output in `out`. Returns its numbers of episodes and frames."""
    episodes = frames = 0
    notices: dict[str, list[str]] = {}
    rows: list[dict[str, Any]] = []
    with pq.ParquetWriter(created(out / provenance.ORIGINS), provenance.ORIGINS_SCHEMA) as origins:
        for unit, record in _records(plan, staging):
            plan.report.skipped += (Problem(*skipped) for skipped in record["skipped"])
            for notice, places in record["notices"].items():
                notices.setdefault(notice, []).extend(places)
            rows += ({**row, "episode_index": at} for at, row in enumerate(unit.episodes, episodes))
            episodes += len(unit.episodes)
            frames += sum(row["length"] for row in unit.episodes)
            if len(rows) >= _ORIGINS_A_GROUP:
                origins.write_table(pa.Table.from_pylist(rows, provenance.ORIGINS_SCHEMA))
                rows = []
        origins.write_table(pa.Table.from_pylist(rows, provenance.ORIGINS_SCHEMA))
    for notice, places in notices.items():
        plan.report.notice(f"{count(len(places), 'episode')}: {notice}: {some(places, 3)}")
    if not episodes:
        raise DataError("no episode is left to write", plan.report.skipped)

    written = (unit for unit, _ in _records(plan, staging) if unit.episodes)
    plan.writer.finalize(written, frames, out, plan.report)
    write_json(out / provenance.RECORD, _record(plan, notices))
    return episodes, frames


def _record(plan: Plan, episode_notices: dict[str, list[str]]) -> dict[str, Any]:
    options = plan.job.to_json()
    return {
        "record_version": provenance.RECORD_VERSION,
        "robodata": __version__,
        "command": plan.job.command,
        "format": plan.job.to,
        "options": {group: options[group] for group in ("describe", "choose", "change", "arms", "export")},
        "sources": [_source_record(source, plan.job.output) for source in plan.sources],
        "notices": plan.report.notices,
        "episode_notices": episode_notices,
        "skipped": [{"where": problem.where, "cause": problem.cause} for problem in plan.report.skipped],
    }


def _source_record(source: Source, output: Path) -> dict[str, Any]:
    try:
        root = Path(os.path.relpath(source.root.resolve(), output.resolve())).as_posix()
    except ValueError:  # on another Windows drive
        root = source.root.as_posix()
    record = {"name": source.name, "root": root, "format": source.format, "source_keys": dict(source.source_keys)}
    return {**record, **source.record}
