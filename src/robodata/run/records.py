"""Writes the record of a run: its options, its sources and what it said. With `--into`, it joins the earlier runs'."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from robodata._version import __version__
from robodata.episode import Source
from robodata.errors import Report, warnings_in
from robodata.formats import provenance
from robodata.formats.columns import table_of
from robodata.formats.text import read_text
from robodata.options import Job
from robodata.plan.build import Plan
from robodata.plan.listing import named_file, relative_to
from robodata.readers.task_table import read_task_table
from robodata.writers.files import created, write_json

if TYPE_CHECKING:
    from robodata.plan.append.target import Target

_FILE_OPTIONS = ("tasks", "edits", "keeps", "trajs")


def write_record(plan: Plan, facts: Mapping[str, Any], out: Path) -> None:
    """`facts` are the entries that only the finished units tell."""
    ancestors = _carry_ancestors(plan, out)
    sources = [_source_record(*pair, plan.job.output) for pair in zip(plan.sources, ancestors)]
    run = {**_run_record(plan.job, plan.report), "fingerprint": plan.fingerprint, **facts}
    write_json(out / provenance.RECORD, _joined(plan.target, run, sources))


def write_without_episodes(
    job: Job, target: Target, not_written: Sequence[Mapping[str, Any]], report: Report, out: Path
) -> list[str]:
    """Write the provenance after a run that only left episodes out. Returns the files, the record last."""
    write_json(out / provenance.RECORD, _joined(target, {**_run_record(job, report), "not_written": not_written}, []))
    if target.history.stored:
        return [provenance.RECORD]
    pq.write_table(earlier_origins(target), created(out / provenance.ORIGINS))
    return [provenance.ORIGINS, provenance.RECORD]


def earlier_origins(target: Target) -> pa.Table:
    """Return a provenance row for each episode that the dataset has. One that another tool wrote names no source."""
    schema, stored = provenance.ORIGINS_SCHEMA, target.history.stored
    table = pq.ParquetFile(pa.BufferReader(stored.origins)).read() if stored else schema.empty_table()
    columns = [table[f.name] if f.name in table.schema.names else pa.nulls(len(table), f.type) for f in schema]
    lengths = enumerate(target.existing.lengths[len(table) :], len(table))
    others = table_of([{"episode_index": number, "length": length} for number, length in lengths], schema)
    return pa.concat_tables([pa.Table.from_arrays(columns, schema=schema), others])


def _joined(target: Target | None, run: Mapping[str, Any], sources: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    if target is None:
        return {"record_version": provenance.RECORD_VERSION, **run, "sources": sources}
    if (record := target.history.record) is None:
        return {"record_version": provenance.APPENDED_VERSION, **run, "sources": sources}
    appends = record.get("appends", [])
    return {
        **record,
        **target.history.time_of_first_run(),
        "record_version": provenance.APPENDED_VERSION,
        "sources": [*record["sources"], *({**source, "append": len(appends)} for source in sources)],
        "appends": [*appends, run],
    }


def _run_record(job: Job, report: Report) -> dict[str, Any]:
    options, describe = job.to_json(), job.describe
    groups = {group: options[group] for group in ("describe", "choose", "change", "arms", "export")}
    map_files = {item: read_text(Path(item), []) for item in describe.map if os.path.isfile(item)}  # noqa: PTH113
    names_files = map_files or any(group.get(name) for group in groups.values() for name in _FILE_OPTIONS)
    return {
        "robodata": __version__,
        "command": job.command,
        "format": job.to,
        "options": groups,
        **({"folder": relative_to(Path(), job.output)} if names_files else {}),  # from which their paths count
        # What the files that the options name held, since a later check may not find them.
        "task_table": read_task_table(Path(describe.tasks)) if describe.tasks else {},
        "map_files": map_files,
        "notices": report.notices,
        "warnings": warnings_in(report.notices),
        "skipped": [{"where": problem.where, "cause": problem.cause} for problem in report.skipped],
    }


def _carry_ancestors(plan: Plan, out: Path) -> list[str | None]:
    """Copy the provenance of the sources that have one. Returns the id of each source's."""
    carried: dict[str, provenance.Provenance] = {}
    ids: list[str | None] = []
    for source in plan.sources:
        home = provenance.home_of(source.root, source.record)
        own = provenance.read_provenance(home)
        ids.append(own.id if own else None)
        if own:
            carried[own.id] = own
            try:
                carried.update(provenance.read_ancestors(home))
            except ValueError:
                plan.report.warn(f"{source.name}: {provenance.ANCESTORS} is damaged, so it is not carried over")
    if carried:
        earlier = provenance.read_ancestors(plan.job.output) if plan.target else {}
        provenance.write_ancestors({**earlier, **carried}, out)
    return ids


def _source_record(source: Source, ancestor: str | None, output: Path) -> dict[str, Any]:
    return {
        "name": source.name,
        "root": relative_to(source.root, output),
        "file": named_file(source),
        "format": source.format,
        "ancestor": ancestor,
        "source_keys": dict(source.source_keys),
        "left_out": source.inventory.names(),
        **source.record,
    }
