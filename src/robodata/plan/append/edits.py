"""Finds the rows of `--edits` that come too late: `--into` never changes an episode that the dataset has."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from robodata.episode import Source
from robodata.errors import DataError, Report, count, some
from robodata.formats.edits import Edit, read_edits
from robodata.formats.provenance import whole_id
from robodata.options import Job
from robodata.plan.append.history import History, Known
from robodata.plan.edits import match_edits
from robodata.plan.parts import Part, resolve_edits


def warn_of_late_edits(sources: Sequence[Source], job: Job, history: History, report: Report) -> None:
    """Warn of the episodes that were written otherwise than the edits file now says."""
    if not (path := job.choose.edits) or not any(source.passed_over for source in sources):
        return
    rows, late = match_edits(read_edits(Path(path), []), sources, path), []
    for source in sources:
        found = history.find(source)
        for ref in source.episodes:
            known, number = found.get(ref.id), source.number_of(ref)
            if number in rows and known and known.row and not _was_applied(rows[number], known, source):
                late.append(number)
    if late:
        report.warn(
            f"{path} has new edits for {count(len(late), 'episode')} that {job.output} has already: {some(late)}. "
            "--into does not apply those; write a new dataset to have them"
        )


def _was_applied(edits: Sequence[Edit], known: Known, source: Source) -> bool:
    assert known.row is not None
    length, record = known.row["source_length"], known.earlier.source
    try:
        edited = resolve_edits(edits, length, source.schema.fps, "")
    except DataError:
        return False
    entries, last_id = record.get("edits", {}).get("episodes", {}), known.row.get("source_id") or ""
    # A part that was left out, such as one that failed, has an entry too.
    parts = [entries.get(f"{whole_id(last_id)}@{at}") for at in range(1, len(edited.parts) + 2)]
    recorded = [entry for entry in parts if entry] or [entries.get(last_id, {})]
    head, _ = record.get("margins", (0, 0))
    subtasks = [list(span) for span in edited.subtasks]

    def is_same(part: Part, entry: dict[str, object]) -> bool:
        span = (entry.get("start", head), entry.get("end", length))
        labels = {"task": part.task, "success": part.success, "split": part.split, "subtasks": subtasks or None}
        has_labels = all(entry.get(name) == value for name, value in labels.items() if value is not None)
        return span == (max(part.start, head), part.end) and has_labels

    return len(recorded) == len(edited.parts) and all(map(is_same, edited.parts, recorded))
