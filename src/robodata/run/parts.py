"""Keeps every worker busy when whole units would not: parts of their episodes are encoded ahead, by any worker.

A unit that finds a part missing encodes it itself. So parts change only the time that a job takes, never its result.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from robodata.errors import DataError
from robodata.mirrored import failed_downloads
from robodata.run.remote import download_ahead
from robodata.run.work import UnitTask, pickled, raise_unless_skipped

if TYPE_CHECKING:
    from robodata.run.executors import Executor, Observer
    from robodata.run.progress import Progress
    from robodata.writers import Part, Sizing

_BUSY_ENOUGH = 0.96  # the share of the workers' time that whole units must fill to be left whole
_LEAST_GAIN_SECONDS = 0.5
# Of the job's time. Estimates are rough, so the rest is left to parts, which even out the error but are lost in a kill.
_WHOLE_UNTIL = 0.65
_LEAST_EPISODE_SECONDS = 0.25  # a quicker episode is not worth loading twice


@dataclass(frozen=True)
class PartTask:
    """The task of encoding some parts of one episode."""

    number: int  # negative, unlike a unit's
    owner: UnitTask
    position: int  # of the episode in its unit
    parts: tuple[Part, ...]

    @property
    def frames(self) -> int:
        return int(sum(part.share for part in self.parts) * self.owner.unit.episodes[self.position][1].length)

    @property
    def seconds(self) -> float:
        return sum(part.share for part in self.parts) * _episode_seconds(self.owner, self.position)

    @property
    def sizing(self) -> Sizing:
        return self.owner.sizing

    @property
    def scratch(self) -> Path:
        return self.owner.scratch

    @property
    def only_copies(self) -> bool:
        return False

    @property
    def works_ahead(self) -> bool:
        return True

    def skipping(self, where: str, cause: str) -> PartTask | None:
        """Give up the parts. The unit encodes them, and skips the episode if it crashes too."""
        return replace(self, parts=()) if self.parts and self.owner.skipping(where, cause) else None

    def pickled(self) -> bytes:
        return pickled(self, self.owner)

    def run(self, observe: Observer) -> None:
        if not self.parts:
            return
        owner, divider = self.owner, self.sizing.divider
        assert divider is not None
        at, ref = owner.unit.episodes[self.position]
        where, frames, folder = owner.sources[at].where(ref), self.frames, owner.parts_folder(self.position)
        observe(where, 0)
        episode = None
        try:
            with failed_downloads():
                episode = owner.read(self.position)
                if episode.length >= owner.min_frames:
                    divider.write(episode, self.parts, folder, lambda done: observe(where, done * frames))
            owner.keep(self.position, episode)
        except DataError as error:
            # A run that must fail does so now, since it cannot keep its parts. Otherwise the unit records the skip.
            raise_unless_skipped(error, owner, self.position, episode)


def run_units(executor: Executor, tasks: Sequence[UnitTask], progress: Progress) -> int:
    """Do the units, which come longest first. Returns the number of workers used."""
    # A user's function must see each episode's images in one call and in order, or the result would vary with workers.
    if not tasks or tasks[0].sizing.divider is None or tasks[0].calls_function:
        return _run(executor, tasks, progress)
    first_round, divided = schedule(tasks, executor.most_workers(tasks[0].sizing))
    progress.count_as_units({task.number: task.owner.number for task in first_round if isinstance(task, PartTask)})
    return max(_run(executor, first_round, progress), _run(executor, divided, progress))


def _run(executor: Executor, tasks: Sequence[UnitTask | PartTask], progress: Progress) -> int:
    download_ahead(task.owner if isinstance(task, PartTask) else task for task in tasks)
    return executor.run(tasks, progress)


def schedule(tasks: Sequence[UnitTask], workers: int) -> tuple[list[UnitTask | PartTask], list[UnitTask]]:
    """Return the first round of tasks, and the units that follow once their parts are encoded."""
    even_seconds = sum(task.seconds for task in tasks) / workers
    _, whole_seconds = _fitting(tasks, workers, float("inf"))
    if whole_seconds <= max(even_seconds / _BUSY_ENOUGH, even_seconds + _LEAST_GAIN_SECONDS):
        return list(tasks), []
    fitting, _ = _fitting(tasks, workers, _WHOLE_UNTIL * even_seconds)
    divided = {
        task.number: replace(task, has_parts=True)
        for task in tasks
        if task.number not in fitting and task.seconds >= _LEAST_EPISODE_SECONDS * len(task.unit.episodes)
    }
    whole = [task for task in tasks if task.number not in divided]
    first_round: list[UnitTask | PartTask] = [*whole, *_part_tasks(list(divided.values()), workers)]
    return sorted(first_round, key=lambda task: -task.seconds), list(divided.values())


def _fitting(tasks: Sequence[UnitTask], workers: int, deadline: float) -> tuple[set[int], float]:
    """Give each unit to the first free worker. Returns those that end by the deadline, and when the last one does."""
    busy_until, fitting = [0.0] * workers, set()
    for task in tasks:
        if busy_until[0] + task.seconds <= deadline:
            heapq.heapreplace(busy_until, busy_until[0] + task.seconds)
            fitting.add(task.number)
    return fitting, max(busy_until)


def _part_tasks(units: Sequence[UnitTask], workers: int) -> Iterator[PartTask]:
    """Group the parts into ever smaller tasks: few enough that loading costs little, and the last ones short."""
    seconds_left, number = sum(task.seconds for task in units), 0
    for task in units:
        divider = task.sizing.divider
        assert divider is not None
        for position, (_, ref) in enumerate(task.unit.episodes):
            # From the end, since some sources reach a frame only through all before it.
            waiting = divider.parts(ref.length) if ref.length else []
            while waiting:
                parts = _take_last(waiting, seconds_left / (2 * workers) / _episode_seconds(task, position))
                number -= 1
                yield (part_task := PartTask(number, task, position, parts))
                seconds_left -= part_task.seconds


def _episode_seconds(task: UnitTask, position: int) -> float:
    return task.seconds * task.unit.episodes[position][1].length / task.frames


def _take_last(parts: list[Part], share: float) -> tuple[Part, ...]:
    """Remove and return the last parts that together stay within this share of their episode, and at least one."""
    taken = [parts.pop()]
    share -= taken[0].share
    while parts and parts[-1].share <= share:
        taken.append(parts.pop())
        share -= taken[-1].share
    return tuple(reversed(taken))
