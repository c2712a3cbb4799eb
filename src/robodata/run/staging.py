"""The staging folder beside an output: where units are written, and from where the whole is published."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import filelock

from robodata.errors import DataError, RobodataError, log
from robodata.formats import lerobot, provenance
from robodata.options import Job
from robodata.run.work import DONE


def check_output(job: Job) -> None:
    """Refuse an output that would touch a source or destroy something that was not offered."""
    output = job.output.resolve()
    for name in job.sources:
        if Path(name).resolve().is_relative_to(output):
            raise DataError.at(job.output, f"the output is or holds the source {name}", "pass -o with another folder")
    for folder in output.parents:
        if lerobot.is_dataset(folder):
            raise DataError.at(
                job.output, f"the output lies inside the dataset {folder}", "pass -o with another folder"
            )
    if not output.exists() or (output.is_dir() and not any(output.iterdir())):
        return
    if not (lerobot.is_dataset(output) or (output / provenance.RECORD).is_file()):
        cause = "exists and is not a dataset, so not even --overwrite replaces it"
        raise DataError.at(job.output, cause, "pass -o with another folder")
    if not job.run.overwrite:
        raise DataError.at(job.output, "the output exists", "pass --overwrite to replace it, or -o with another folder")


@dataclass(frozen=True)
class Staging:
    output: Path

    @property
    def folder(self) -> Path:
        return self.output.with_name(f".{self.output.name}.robodata")

    @property
    def logs(self) -> Path:
        return self.folder / "logs"

    def unit(self, number: int) -> Path:
        return self.folder / "units" / f"{number:06d}"

    def is_done(self, number: int) -> bool:
        return (self.unit(number) / DONE).exists()

    @contextmanager
    def claim(self, job: Job, fingerprint: str) -> Iterator[None]:
        """Hold the folder for one run. Work left by a run of the same plan is kept, and any other is discarded."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.folder / "lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise RobodataError(f"{job.output}: another run is writing this output") from None
        try:
            record = self.folder / "job.json"
            if record.exists() and json.loads(record.read_bytes())["fingerprint"] != fingerprint:
                log.warning("the source or an option has changed since the unfinished run, so its work is discarded")
                shutil.rmtree(self.folder / "units", ignore_errors=True)
            partial = record.with_suffix(".partial")
            partial.write_text(json.dumps({"fingerprint": fingerprint, "job": job.to_json()}), encoding="ascii")
            partial.replace(record)
            yield
        finally:
            lock.release()

    def has_work(self) -> bool:
        return any(self.folder.glob(f"units/*/{DONE}"))

    def new_build(self) -> Path:
        build = self.folder / "build"
        shutil.rmtree(build, ignore_errors=True)
        build.mkdir()
        return build

    def publish(self, build: Path) -> None:
        old = self.folder / "old"
        if self.output.exists():
            self.output.rename(old)
        try:
            build.rename(self.output)
        except BaseException:
            if old.exists():
                old.rename(self.output)
            raise

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
