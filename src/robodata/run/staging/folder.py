"""The staging folder beside an output: where units are kept, and from where the whole is published.

.OUT.robodata/
  runs/<lock>/           what one run is writing: unfinished units, and the dataset being built
  plans/<plan>/units/N/  finished units; a plan is named by its fingerprint
  plans/<plan>/jobs/     the options of each run or shard that worked on it
  plans/<plan>/*.*       its division into units, and the plan as the first shard saved it for the others
  planning/              held by the shard that is listing the sources
  logs/                  of workers that died
  published.json         identifies the finished dataset, from just before it is moved into place
  old/                   the dataset being replaced, where the two cannot be swapped in one step
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robodata.errors import log
from robodata.run import disk
from robodata.run.staging.lock import OutputLock, lock_output
from robodata.run.work import DONE, is_finished

_MAX_NAME_BYTES = 255  # of a file's name, on the usual file systems


@dataclass(frozen=True)
class Staging:
    output: Path  # resolved
    plan: str = ""

    @property
    def folder(self) -> Path:
        name = f".{self.output.name}.robodata"
        if len(os.fsencode(name)) > _MAX_NAME_BYTES:
            name = f".{self.output.name[:40]}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}.robodata"
        return self.output.with_name(name)

    @property
    def logs(self) -> Path:
        return self.folder / "logs"

    @property
    def work(self) -> Path:
        return self.folder / "plans" / self.plan

    @property
    def jobs(self) -> Path:
        return self.work / "jobs"

    @property
    def units(self) -> Path:
        return self.work / "units"

    @property
    def _old(self) -> Path:
        return self.folder / "old"

    @property
    def _receipt(self) -> Path:
        return self.folder / "published.json"

    def unit(self, number: int) -> Path:
        return self.units / f"{number:06d}"

    def plans(self) -> list[Staging]:
        """Return a `Staging` for each plan that has been worked on for this output."""
        return [Staging(self.output, name) for name in disk.names_in(self.folder / "plans")]

    def present(self) -> set[int]:
        """Return the units that have a folder, finished or not. This is quicker than `finished`."""
        return {int(name) for name in disk.names_in(self.units) if name.isdecimal()}

    def finished(self) -> set[int]:
        return {number for number in self.present() if is_finished(self.unit(number))}

    def has_work(self) -> bool:
        records = (
            disk.read_record(self.unit(number) / DONE) for number in self.present() if is_finished(self.unit(number))
        )
        return any(record and record["episodes"] for record in records)

    @contextlib.contextmanager
    def lock(self, role: str, shown: Path) -> Iterator[OutputLock]:
        """Hold the output for one run, and undo a swap that was cut off halfway."""
        try:
            with lock_output(self.folder / "runs", self.plan, role, shown) as lock:
                if self.is_mid_swap():
                    with contextlib.suppress(FileNotFoundError):  # another shard was quicker
                        disk.rename(self._old, self.output)
                        log.info(f"put back the old {shown}, which an interrupted --overwrite had moved aside")
                yield lock
        finally:
            self.tidy()

    def is_mid_swap(self) -> bool:
        return self._old.exists() and not self.output.exists()

    def publish(self, build: Path, lock: OutputLock, receipt: dict[str, Any]) -> None:
        """Give a finished dataset the output's name. `receipt` is what `published` returns until `clear`."""
        lock.check()
        disk.discard(self._old, lock.folder)
        disk.write_record(self._receipt, {**receipt, "plan": self.plan, "folder": _identity(build)}, lock.folder)
        lock.check()
        if not self.output.exists():
            disk.rename(build, self.output)
        elif not disk.exchange(build, self.output):
            try:
                disk.rename(self.output, self._old)
                disk.rename(build, self.output)
            finally:
                if self.is_mid_swap():
                    disk.rename(self._old, self.output)
        disk.sync(self.output.parent)

    def published(self) -> dict[str, Any] | None:
        """The receipt, if the output was put there by a run that ended before it had cleared up."""
        receipt = disk.read_record(self._receipt)
        return receipt if receipt and receipt["folder"] == _identity(self.output) else None

    def clear(self, lock: OutputLock) -> None:
        """Remove all but the receipt, which goes last of all."""
        for folder in (self._old, self.folder / "plans", self.folder / "planning", self.logs):
            disk.discard(folder, lock.folder)

    def drop_if_empty(self, lock: OutputLock) -> None:
        """After a failure, for a run that holds the whole output: leave no folder for a plan without finished work."""
        if not self.has_work():
            disk.discard(self.work, lock.folder)
            with contextlib.suppress(OSError):
                self.work.parent.rmdir()

    def forget(self) -> None:
        self._receipt.unlink(missing_ok=True)
        self.tidy()

    def tidy(self) -> None:
        """Remove the folder if nothing is left in it. No lock is needed, as taking one makes these again."""
        for folder in (self.folder / "runs", self.folder / "planning", self.folder):
            with contextlib.suppress(OSError):
                folder.rmdir()


def _identity(dataset: Path) -> list[int] | None:
    """Return the inode, time and size of a dataset's record. They identify the dataset across a rename."""
    from robodata.formats import provenance

    try:
        status = (dataset / provenance.RECORD).stat()
    except OSError:
        return None
    return [status.st_ino, status.st_mtime_ns, status.st_size]
