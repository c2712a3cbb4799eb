"""Adds a note to errors and interruptions: which work was kept, and how to resume."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from robodata.errors import RobodataError, count, log
from robodata.run.staging.folder import Staging

_REMEDIES = {
    errno.ENOSPC: "free some space",
    errno.EDQUOT: "free some space, or have the quota raised",
    errno.EFBIG: "raise the limit on file size, or lower --video-file-mb and --data-file-mb",
    errno.EACCES: "the output's parent folder must be writable: the work is staged there",
    errno.EROFS: "pass -o with a folder that can be written",
}


class _Terminated(SystemExit):
    pass


@dataclass
class RunState:
    """What is known of a run so far."""

    output: Path  # as typed
    one_of_several: bool = False  # the command may have finished other outputs
    staging: Staging | None = None  # set once this run has a share in it
    units: int = 0
    resumes: bool = True  # false while the same command would not get further with the same work
    folder: Path = field(default_factory=Path.cwd)  # where the command was typed

    def note(self) -> str:
        with contextlib.suppress(OSError):
            if self.staging and (receipt := self.staging.published()) and receipt["plan"] == self.staging.plan:
                return f"{self.output} is finished; the same command clears up after it."
            if self.staging and (done := len(self.staging.finished())):
                kept = f"Finished work is kept ({done:,} of {count(self.units, 'unit')})"
                then = (
                    ", and the same command resumes" if self.resumes else f", and nothing was written to {self.output}"
                )
                return f"{kept}{then}. To start over, delete {shown(self.staging.folder, self.folder)}"
        return f"Nothing was written to {self.output}." if self.one_of_several else "Nothing was written."


def shown(path: Path, folder: Path | None = None) -> Path:
    """Return a path as seen from `folder`, or else the current one, if it lies under that."""
    folder = folder or Path.cwd()
    return path.relative_to(folder) if path.is_relative_to(folder) else path


@contextlib.contextmanager
def with_failure_notes(state: RunState) -> Iterator[None]:
    """Add the note to any failure or interruption."""
    try:
        with sigterm_as_exit():
            yield
    except (KeyboardInterrupt, _Terminated):
        log.warning(f"interrupted. {state.note()}")
        raise
    except RobodataError as error:
        add_note(error, state.note())
        raise
    except (OSError, MemoryError) as error:
        failure = RobodataError(_failure(error, state))
        add_note(failure, state.note())
        raise failure from error


@contextlib.contextmanager
def sigterm_as_exit() -> Iterator[None]:
    """Make SIGTERM, which schedulers send, raise an exception as Ctrl-C does. A caller's own handler stays."""
    ours = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _terminate(number: int, _: object) -> None:
    raise _Terminated(128 + number)


def add_note(error: BaseException, note: str) -> None:
    error.__notes__ = [*getattr(error, "__notes__", ()), note]  # type: ignore[attr-defined]


def _failure(error: OSError | MemoryError, state: RunState) -> str:
    output = state.output
    if isinstance(error, MemoryError):
        return f"cannot write {output}: out of memory"
    cause = os.strerror(error.errno) if error.errno in _REMEDIES else error.strerror or str(error)
    staging = Staging((state.folder / output).resolve())
    staged = staging.folder.name in str(error.filename)  # a path that means nothing to the user
    place = f" ({error.filename})" if error.filename and not staged else ""
    remedy = f"\n      {_REMEDIES[error.errno]}" if error.errno in _REMEDIES else ""
    return f"cannot write {output}: {cause}{place}{remedy}"
