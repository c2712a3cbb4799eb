"""The units that one run or shard does, with all that doing them takes, and how they are done."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from robodata.errors import DataError, Problem, Report, count, log
from robodata.options import Job
from robodata.result import Result
from robodata.run import append
from robodata.run.executors import Executor, uses_ray
from robodata.run.failure_notes import RunState, shown
from robodata.run.parts import run_units
from robodata.run.progress import Progress, batch_line, stage
from robodata.run.resources import check_disk
from robodata.run.staging import shards
from robodata.run.staging.folder import Staging
from robodata.run.staging.lock import OutputLock
from robodata.run.work import UnitTask, is_finished, make_durable

if TYPE_CHECKING:
    from robodata.episode import EpisodeRef, Source
    from robodata.plan.build import Plan
    from robodata.plan.units import Unit
    from robodata.writers import Writer

_SAMPLES = 8  # episodes that a worker may try before it stops offering --on-error skip


@dataclass(frozen=True)
class Workload:
    """A plan without its listing. It pickles, and a shard's is no larger than its own units need."""

    job: Job
    writer: Writer
    sources: Sequence[Source]
    units: Sequence[Unit]  # of this run
    sizes: Sequence[tuple[int, bool]]  # the frames of every unit of the job, and whether it fills files
    samples: Sequence[tuple[int, EpisodeRef]]  # a few episodes, evenly spread from the first to the last
    report: Report

    @classmethod
    def of(cls, plan: Plan) -> Workload:
        episodes = [episode for unit in plan.units for episode in unit.episodes]
        places = {step * (len(episodes) - 1) // (_SAMPLES - 1) for step in range(_SAMPLES)}
        sources = [source.without_listing() for source in plan.sources]
        sizes = [(unit.frames, unit.fills_files) for unit in plan.units]
        samples = [episodes[place] for place in sorted(places)]
        return cls(plan.job, plan.writer, sources, plan.units, sizes, samples, plan.report)

    def tasks(self, done: set[int], staging: Staging, lock: OutputLock) -> list[UnitTask]:
        """Return a task for each unfinished unit, the longest first, so that the workers finish together."""
        run = self.job.run
        return [
            UnitTask(
                unit,
                {at: self.sources[at] for at, _ in (*unit.episodes, *self.samples)},
                self.writer,
                lock.folder,
                staging.unit(unit.number),
                self.job.choose.min_frames,
                skip_errors=run.on_error == "skip",
                shared=run.shard is not None or run.ray_address is not None,
                samples=self.samples,
                calls_function=self.job.function is not None,
            )
            for unit in sorted(self.units, key=lambda unit: -unit.seconds)
            if unit.number not in done
        ]

    def bytes_to_write(self, finished: set[int]) -> float:
        """Estimate the disk space still needed. Finalize writes a unit a second time, unless its files are final."""
        frames = sum(size * ((at not in finished) + (not final)) for at, (size, final) in enumerate(self.sizes))
        return frames * self.writer.sizing().bytes_per_frame


@dataclass
class Attempt:
    """One call of a command: what it was given, and how far it has come."""

    job: Job  # as given. With --into, the plan's job also has the options that are followed
    state: RunState
    dataset: append.State  # of the dataset that --into adds to, before it was read
    started: float = field(default_factory=time.monotonic)
    seconds: dict[str, float] = field(default_factory=dict)  # by stage
    resumed_units: int = 0
    workers: int = 0

    @property
    def output(self) -> Path:
        """As it was typed."""
        return self.state.output

    @contextlib.contextmanager
    def stage(self, name: str, doing: str = "") -> Iterator[None]:
        with stage(doing) if doing else contextlib.nullcontext():
            yield
        self.seconds[name] = time.monotonic() - self.started - sum(self.seconds.values())

    def check_output(self) -> None:
        """Raise unless the output is still as the plan found it."""
        from robodata.run.staging.output import check_free

        check_free(self.job)
        append.check_unchanged(self.job, self.dataset, self.output)

    def work(self, load: Workload, staging: Staging, lock: OutputLock, executor: Executor, advice: str = "") -> None:
        """Do those of the units that no earlier run has finished. `advice` is given if none has been."""
        job, total = load.job, len(load.sizes)
        label = str(shards.Shard.parse(job.run.shard) or "")
        self.state.staging, self.state.units = staging, total
        present = staging.present()
        own = present & {unit.number for unit in load.units}
        done = {number for number in own if is_finished(staging.unit(number), job.run.on_error == "skip")}
        self.resumed_units = len(done)
        if done:
            log.info(f"resuming with {len(done):,} of {count(len(load.units), 'unit')} done")
        others = [shown(other.work) for other in staging.plans() if other != staging and other.has_work()]
        check_disk(lock.folder, load.bytes_to_write(present), self.output, others)
        if advice and not done:
            log.info(advice)
        shards.record_start(self.job, total, staging, lock)

        tasks = load.tasks(done, staging, lock)
        for number in done if label else ():  # finalize may run on another machine
            make_durable(staging.unit(number))
        if label or uses_ray(job.run):
            batch_line(f"{label or job.command}: starting on {len(tasks):,} of {count(total, 'unit')}")
        try:
            with self.stage("work"), Progress(load.units, done, label) as progress:
                self.workers = run_units(executor, tasks, progress)
                executor.close()
        except DataError as error:
            problems = error.problems or [Problem("", error.headline)]
            raise DataError(f"cannot {job.command} an episode", problems) from None
        except OSError:
            lock.check()
            raise

    def result(self, report: Report, units: int, episodes: int, frames: int, message: str = "") -> Result:
        """The output counts as published unless there is a `message`."""
        return Result(
            self.output,
            episodes,
            frames,
            time.monotonic() - self.started,
            not message,
            tuple(report.notices),
            tuple(map(str, report.skipped)),
            message,
            units,
            self.resumed_units,
            self.workers,
            dict(self.seconds),
        )
