"""Which folders may be written, and which replaced."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

import pyarrow.parquet as pq

from robodata.episode import Source
from robodata.errors import DataError, Report, UsageError
from robodata.formats import lerobot, provenance
from robodata.options import Job
from robodata.run import disk
from robodata.run.staging import identity
from robodata.run.staging.folder import Staging

_ELSEWHERE = "pass -o with another folder"


def check_output(job: Job, keep_finished: bool = False) -> None:
    """Run the checks that need no plan. With `keep_finished`, an output that may be this job's is checked later."""
    if job.into and job.to not in ("lerobot", "lerobot-v2.1"):
        raise UsageError(f"--into adds to LeRobot datasets, v3 or v2.1, and not to --to {job.to}")
    check_place(job)
    if not (job.run.dry_run or Staging(job.output.resolve()).published() or (keep_finished and written_by(job))):
        check_free(job)


def note_existing(job: Job, report: Report) -> None:
    """In a dry run, say what the real run would do about an existing output."""
    try:
        check_free(job)
    except DataError as error:
        for problem in error.problems:
            report.notice(f"{problem}; {problem.remedy}")
    else:
        if disk.names_in(job.output) and not job.into:
            report.notice(f"{job.output}: the output exists, and --overwrite replaces it")


def written_by(job: Job) -> str | None:
    """The fingerprint of the plan that wrote what is at the job's output."""
    record = disk.read_record(job.output / provenance.RECORD)
    return record.get("fingerprint") if isinstance(record, dict) else None


def totals(dataset: Path) -> tuple[int, int]:
    """The episodes and frames of a finished output."""
    lengths = pq.ParquetFile(dataset / provenance.ORIGINS).read(["length"])["length"].to_pylist()
    return len(lengths), sum(lengths)


def check_name(output: Path) -> None:
    """Refuse a path that is not Unicode: Arrow and FFmpeg, which write the files and later read them, take no other."""
    path = os.path.realpath(output)
    try:
        path.encode()
    except UnicodeEncodeError:
        shown = os.fsencode(path).decode(errors="backslashreplace")
        raise DataError.at(shown, "the output's path has bytes that are not UTF-8", _ELSEWHERE) from None


def check_place(job: Job, sources: Sequence[Source] = ()) -> None:
    """Refuse an output that would touch an input, or that cannot be published by a rename."""
    output = job.output.resolve()
    _check_inputs(job, sources)
    for folder in output.parents:
        if lerobot.is_dataset(folder):
            raise DataError.at(job.output, f"the output lies inside the dataset {folder}", _ELSEWHERE)
    mounted = identity.is_mount(output)
    if mounted or identity.identity(output) == identity.identity(Path.cwd()):
        kind = "a mount point" if mounted else "the current folder"
        cause = f"the output is {kind}, and a finished dataset is moved into its place"
        remedy = f"pass {'--into' if job.into else '-o'} {shlex.quote(str(job.output / 'dataset'))}"
        if job.into and lerobot.is_dataset(output):
            remedy = "mount the folder above it instead" if mounted else "run the command from another folder"
        raise DataError.at(job.output, cause, remedy)


def _check_inputs(job: Job, sources: Sequence[Source]) -> None:
    """Refuse an output that is or holds anything that the job reads."""
    replaces = job.run.overwrite and _is_dataset(job.output)
    output = identity.Tree(job.output.resolve(), deep=replaces)
    for name in (*job.sources, *(str(source.root) for source in sources)):
        if output.holds(Path(name)):
            raise DataError.at(job.output, f"the output is or holds the source {name}", _ELSEWHERE)
    for source in sources if replaces else ():
        if linked := next(filter(output.holds, _files_read(source)), None):
            cause = f"the output holds {os.path.realpath(linked)}, which {source.name} links to"
            raise DataError.at(job.output, cause, _ELSEWHERE)
    tables = (job.describe.tasks, job.choose.edits, *job.describe.map)
    for other in (*tables, job.arms.keeps, job.arms.trajs, job.export.weights):
        if other and os.path.exists(other) and output.holds(Path(other)):  # noqa: PTH110 (a --map item may be too long)
            raise DataError.at(job.output, f"the output is or holds {other}, which this command reads", _ELSEWHERE)


def _files_read(source: Source) -> list[Path]:
    episode_files = (source.root / file for file in {ref.file for ref in source.episodes})
    return [*episode_files, *source.files, *source.side_files.values(), *source.inventory.used_files]


def _is_dataset(folder: Path) -> bool:
    return lerobot.is_dataset(folder) or (folder / provenance.RECORD).is_file()


def check_free(job: Job) -> None:
    """Refuse an existing output, unless it is a dataset and --overwrite or --into is given."""
    output = job.output.resolve()
    if not output.exists() or (output.is_dir() and not any(output.iterdir())):
        return
    if job.into:
        if not lerobot.is_dataset(output):
            raise DataError.at(job.output, "exists and is not a LeRobot dataset, so nothing can be added to it")
        return
    if not _is_dataset(output):
        raise DataError.at(job.output, "exists and is not a dataset, so not even --overwrite replaces it", _ELSEWHERE)
    if not job.run.overwrite:
        raise DataError.at(job.output, "the output exists", "pass --overwrite to replace it, or -o with another folder")
