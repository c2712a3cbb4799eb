"""What runs a job's tasks: worker processes on this machine, or Ray. An executor knows nothing of what a task does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from robodata.options import Run
    from robodata.run.progress import Progress
    from robodata.writers import Sizing

RETRIES = 1  # of a task whose worker crashed

# Takes the name of the episode in hand, and how many of the task's frames are done.
Observer = Callable[[str, float], None]


class Task(Protocol):
    """A piece of work that any worker can do. It leaves its result on the disk, and may be run more than once."""

    @property
    def number(self) -> int: ...

    @property
    def frames(self) -> int: ...

    @property
    def seconds(self) -> float:
        """A rough estimate, for scheduling."""

    @property
    def sizing(self) -> Sizing:
        """What a worker needs for it."""

    @property
    def scratch(self) -> Path:
        """A folder that every worker can write to, and that is removed after the run."""

    @property
    def only_copies(self) -> bool:
        """Whether it just moves bytes, and so has no need of a process of its own."""

    @property
    def works_ahead(self) -> bool:
        """Whether a later task does whatever this one leaves undone."""

    def skipping(self, where: str, cause: str) -> Task | None:
        """Return the task without the episode on which its workers keep crashing, if that may be left out."""

    def pickled(self) -> bytes: ...

    def run(self, observe: Observer) -> None: ...


class Executor(Protocol):
    """Runs tasks. Its workers last until the `with` block ends, so a second `run` starts no new ones."""

    def __enter__(self) -> Executor: ...

    def __exit__(self, *error: object) -> None: ...

    def warm_up(self) -> None:
        """Get ready for tasks that are still being planned."""

    def most_workers(self, sizing: Sizing) -> int:
        """Return how many tasks of this sizing can run at once."""

    def run(self, tasks: Sequence[Task], progress: Progress) -> int:
        """Do all tasks, starting them in order. The first failure stops the rest. Returns the number of workers."""

    def close(self) -> None:
        """Stop the workers now, which frees their memory."""


def uses_ray(run: Run) -> bool:
    return run.executor == "ray" or run.ray_address is not None


def open_executor(run: Run, logs: Path) -> Executor:
    """The executor that the options ask for. It keeps what crashed workers printed in `logs`."""
    if uses_ray(run):
        from robodata.run.executors.ray import RayExecutor

        return RayExecutor(run, logs)
    from robodata.run.executors.local import LocalExecutor

    return LocalExecutor(run, logs)


def portable(error: OSError) -> OSError:
    """Return a library's own kind of OSError as the plain one, which is sure to pickle."""
    return OSError(error.errno, error.strerror or str(error), error.filename)
