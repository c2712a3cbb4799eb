"""A `Writer`'s hold on its output, and its spool: where that lies, and how it gets into the dataset."""

from __future__ import annotations

import contextlib
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from robodata.errors import DataError, RobodataError, count, log, short_path
from robodata.formats import spool
from robodata.formats.lerobot import is_dataset
from robodata.options import Change, Job
from robodata.parallel import call_in_folder
from robodata.result import Result
from robodata.run import disk
from robodata.run.driver import run_job
from robodata.run.staging.lock import WHOLE, lock_output
from robodata.run.staging.output import check_free, check_name, check_place


class Session:
    """Only one session has an output at a time, so any other spool beside it was left by one that was killed."""

    def __init__(self, job: Job) -> None:
        self._job = job
        check_name(job.output)
        check_place(job)
        self._home = job.output.with_name(f".{job.output.name}.spool")
        # A new name each time, since --into knows episodes by their source's path.
        self.spool = self._home / f"{time.time_ns()}-{disk.unique()}"
        with contextlib.ExitStack() as stack:
            stack.callback(self._remove_empty_folders)
            stack.enter_context(lock_output(self._home / "runs", "writer", WHOLE, job.output))
            self._settle_earlier()
            self._release = stack.pop_all().close

    def _spools(self) -> list[Path]:
        return sorted(path for path in self._home.iterdir() if path.name != "runs")

    def _settle_earlier(self) -> None:
        job = self._job
        for folder in self._spools():
            episodes = count(len(found := spool.episode_folders(folder)), "finished episode")
            if not found:
                shutil.rmtree(folder, ignore_errors=True)
            elif job.into:
                log.warning(f"{job.output}: adding {episodes} of an earlier Writer that did not close")
                self._publish(folder, run_job)
            elif not job.run.overwrite:
                remedy = "pass append=True to keep them and carry on, or overwrite=True to start again"
                raise DataError.at(job.output, f"an earlier Writer did not close, and left {episodes}", remedy)
        if is_dataset(job.output) and not (job.into or job.run.overwrite):
            remedy = "pass append=True to add to it, or overwrite=True to replace it"
            raise DataError.at(job.output, "the dataset exists", remedy)
        check_free(job)

    def close(self, in_child: bool = False) -> Result | None:
        """Publish the finished episodes, if there are any. A Python that is exiting starts no thread, but a child."""
        try:
            if not spool.episode_folders(self.spool):
                shutil.rmtree(self.spool, ignore_errors=True)
                return None
            result = self._publish(self.spool, _run_in_child if in_child else run_job)
            for folder in self._spools():  # those that overwrite=True gives up
                disk.discard(folder, self._home / "runs")
            return result
        finally:
            self._release()

    def _publish(self, folder: Path, run: Callable[[Job], Result]) -> Result:
        # The spool is encoded already, and an encoder setting would ask for that again.
        job = replace(self._job, sources=(short_path(str(folder)),), change=Change())
        try:
            result = run(job)
        except (RobodataError, OSError) as error:
            kept = f"The finished episodes are kept in {folder}. A Writer with append=True adds them to the dataset"
            raise RobodataError(f"{error}\n{kept}, and robodata convert reads that folder.") from error
        disk.discard(folder, self._home / "runs")
        return result

    def _remove_empty_folders(self) -> None:
        for folder in (self._home / "runs", self._home):
            with contextlib.suppress(OSError):
                folder.rmdir()


def _run_in_child(job: Job) -> Result:
    return call_in_folder(partial(run_job, job), str(Path.cwd()))
