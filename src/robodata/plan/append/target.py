"""The dataset that a job adds to, and the steps by which planning takes it into account."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from robodata.episode import Source
from robodata.errors import DataError, Report, UsageError, some
from robodata.options import Job
from robodata.plan.append import fit
from robodata.plan.append.dataset import FORMATS, image_stats, read_dataset
from robodata.plan.append.edits import warn_of_late_edits
from robodata.plan.append.history import History
from robodata.plan.append.options import check_numbering, followed, without_absent_keys
from robodata.plan.sources import headline, open_job_sources
from robodata.plan.transformed_columns import check_same_columns
from robodata.readers.files import known_length
from robodata.writers import Writer, Written


class Target:
    """A LeRobot dataset, as it was when the job was planned."""

    def __init__(self, job: Job, report: Report) -> None:
        self._given, self._report = job, report
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self.existing, self._dataset = read_dataset(job.output)
        self.history = History(job.output, self.existing.lengths)
        job = replace(job, to=self._format(job))
        fit.check_storage_options(self._dataset, job, report)
        report.raise_faults(headline(job))
        job = followed(job, self.history, self._scratch_folder, report)
        report.raise_faults(headline(job))
        self.job = fit.with_storage_of(self._dataset, job)  # with the options that it follows

    def _format(self, job: Job) -> str:
        """The default of --to stands for the dataset's own version."""
        form = FORMATS[self.existing.info["codebase_version"]]
        if job.to not in (form, "lerobot"):
            raise UsageError(f"{job.output} is {form}, not {job.to}; leave --to out to follow the dataset")
        if self.history.record and (made := self.history.record["format"]) != form:
            cause = f"it is an export for {made}, whose own files would not cover new episodes"
            raise DataError.at(job.output, cause, "add to the dataset that it was made from, and export that again")
        return form

    def _scratch_folder(self) -> Path:
        """Return a folder that lasts as long as the plan."""
        self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="robodata-")
        return Path(self._scratch.name)

    @property
    def held(self) -> list[tuple[str, str]]:
        """The first task and the split of each episode."""
        return list(zip(self.existing.first_tasks, self.existing.splits))

    @property
    def counts(self) -> tuple[int, int]:
        """The numbers of its episodes and of its recorded sources."""
        return len(self.existing.lengths), len(self.history.record["sources"]) if self.history.record else 0

    def open_sources(self) -> list[Source]:
        """Return the job's sources, with the episodes that are not new as `passed_over`. Fits `job` to them."""
        job = self.job
        needs_whole_listing = job.describe.tasks or job.choose.edits or job.choose.split or job.change.per_source
        token = known_length.set(None if needs_whole_listing else self.history.unchanged_length)
        try:
            sources = self._marked(open_job_sources(job, self._report, self._marked), say=True)
        finally:
            known_length.reset(token)
        self.job = without_absent_keys(self._given, job, sources, self._report)
        return sources

    def _marked(self, sources: Sequence[Source], say: bool = False) -> list[Source]:
        report = self._report if say else Report(quiet=True)
        check_numbering(self._given, self.job, sources, self.history, report)
        report.raise_faults(headline(self.job))
        marked = self.history.marked(sources, self.job.choose, report)
        if say:
            warn_of_late_edits(marked, self.job, self.history, report)
        return marked

    def in_column_order(self, sources: Sequence[Source]) -> list[Source]:
        earlier = [own.source for own in self.history.sources if own.direct]
        check_same_columns(sources, self.job, self._report, earlier)
        return fit.in_order_of(self._dataset, sources, self.job, self._report)

    def prepare(self, sources: Sequence[Source]) -> tuple[list[Source], Writer]:
        """Stands in for the format's `prepare`."""
        prepared, writer = fit.prepare_like(self._dataset, self.existing, sources, self.job, self._report)
        self._report.raise_faults(headline(self.job))
        assert writer is not None
        if not self.job.run.dry_run:
            self.existing = replace(self.existing, image_stats=image_stats(self._dataset, self.existing.frames))
        if kept := [name for name in self.existing.side_files if name not in writer.side_files]:
            self._report.notice(f"kept as they are, so they do not describe the new episodes: {some(kept)}")
        self._writer = writer
        return prepared, writer

    def finalize(self, units: Iterable[Written], frames: int, out: Path) -> None:
        """Stands in for the writer's `finalize`."""
        self._writer.finalize(units, frames, out, self._report, self.existing)
