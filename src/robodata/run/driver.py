"""Runs one job from its options to a published output.

The heavy libraries are imported only once the first worker has been started, so that both load them at once.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from robodata._version import __version__
from robodata.errors import DataError, Problem, command_folder, count, log
from robodata.options import Change, Job
from robodata.parallel import call_in_folder
from robodata.result import Result
from robodata.run import append, disk
from robodata.run.executors import Executor, open_executor, uses_ray
from robodata.run.failure_notes import RunState, shown, sigterm_as_exit, with_failure_notes
from robodata.run.parts import run_units
from robodata.run.progress import Progress, batch_line, stage
from robodata.run.remote import remote_sources
from robodata.run.resources import check_disk
from robodata.run.staging import shards
from robodata.run.staging.folder import Staging
from robodata.run.staging.links import link_missing
from robodata.run.staging.lock import WHOLE, OutputLock
from robodata.run.staging.shards import Shard
from robodata.run.work import DONE, UnitTask, is_finished, make_durable
from robodata.storage import bucket_output

if TYPE_CHECKING:
    from robodata.episode import EpisodeRef
    from robodata.plan.build import Plan
    from robodata.plan.units import Unit

_SAMPLES = 8  # episodes that a worker may try before it stops offering --on-error skip


def run_job(job: Job, keep_finished: bool = False) -> Result:
    """Plan, run and publish a job. With `keep_finished`, an output that this same job has written counts as done."""
    if address := bucket_output(job.output):
        from robodata.run.bucket_output import run_into_bucket

        return run_into_bucket(job, address, run_job, keep_finished)
    shard, state = Shard.parse(job.run.shard), RunState(job.output, job.command == "resample")
    state.resumes = job.function is None
    logs = Staging(job.output.resolve()).logs
    with with_failure_notes(state), remote_sources(job), open_executor(job.run, logs) as executor:
        likely_copies = job.command == "merge" and job.change == Change()
        if not (job.run.dry_run or likely_copies):
            executor.warm_up()
        return _run_job(job, shard, state, executor, keep_finished and not job.into)


def _run_job(job: Job, shard: Shard | None, state: RunState, executor: Executor, keep_finished: bool) -> Result:
    started = time.monotonic()
    from robodata.plan.build import NothingNew

    append.restore(job)
    before = append.dataset_state(job)
    try:
        run = _Run(job, job.output, state, before, started, keep_finished)
        if job.run.dry_run:
            return run.describe()
        if keep_finished and (result := run.finished_earlier()):
            return result
        return run.whole(executor) if shard is None else run.one_shard(shard, executor)
    except NothingNew as nothing:
        return append.add_nothing(nothing, before, time.monotonic() - started)


def finalize_shards(output: Path) -> Result:
    """Plan the shards' job again, and publish it if they did all of its units.

    The job's paths count from the folder where the shards ran. If that is another one, a child process works there.
    """
    if address := bucket_output(output):
        from robodata.run.bucket_output import finalize_in_bucket

        return finalize_in_bucket(address, finalize_shards)
    latest = shards.latest_plan(Staging(output.resolve()))
    folder = latest[1].folder if latest else ""
    # A folder that this machine lacks does no harm to a job whose paths are absolute.
    if folder == command_folder() or not os.path.isdir(folder):  # noqa: PTH112 (false for "")
        return _finalize_here(RunState(output))
    with sigterm_as_exit():
        return call_in_folder(partial(_finalize_here, RunState(output)), folder)


def _finalize_here(state: RunState) -> Result:
    output, staging = state.output, Staging((state.folder / state.output).resolve())
    with with_failure_notes(state):
        if not staging.folder.is_dir():
            raise _no_shards(output, staging)
        with staging.lock(WHOLE, output) as lock:  # first, since another finalize may be about to end
            receipt, latest = staging.published(), shards.latest_plan(staging)
            if receipt and (latest is None or latest[0].plan == receipt["plan"]):
                staging.clear(lock)
                result = replace(Result.from_json(receipt["result"]), output=output)
            elif latest is None:
                raise _no_shards(output, staging)
            else:
                result = _publish_shards(*latest, lock, state)
        staging.forget()
        return result


def _publish_shards(staging: Staging, started: shards.RunRecord, lock: OutputLock, state: RunState) -> Result:
    output = state.output
    if started.version != __version__:
        raise DataError.at(output, f"its shards ran with robodata {started.version}", "finalize with that version")
    state.staging, state.units, state.resumes = staging, started.units, False
    shards.require_all(staging, started, output)
    job = replace(Job.from_json(started.job), output=staging.output)
    with remote_sources(job):
        run = _Run(job, output, state, append.dataset_state(job), time.monotonic())
        if run.staging != staging:
            cause = "a source has changed since the shards ran, or lies at another path on this machine"
            raise DataError.at(output, cause, "undo that, or run all shards again")
        state.resumes = True
        return run.publish(lock)


def _no_shards(output: Path, staging: Staging) -> DataError:
    has_dataset = disk.names_in(staging.output / "meta")
    cause = "is finished already" if has_dataset else "no shard has been run for this output"
    return DataError.at(output, cause, "finalize takes the -o of commands that were run with --shard K/N")


class _Run:
    """A planned job and its staging folder."""

    def __init__(
        self, job: Job, output: Path, state: RunState, before: append.State, started: float, keep_finished: bool = False
    ) -> None:
        """`before` is the state of the dataset that --into adds to, and `started` the time."""
        self._clock = self._started = started
        from robodata.plan.build import make_plan
        from robodata.run.staging.output import check_name, check_output, check_place

        self._given, self._output, self._state, self._before = job, output, state, before
        self._seconds: dict[str, float] = {}
        self._workers = self._resumed = 0
        check_name(job.output)
        staging = Staging(job.output.resolve())
        if not job.run.dry_run:
            staging.tidy()
        check_output(job, keep_finished)
        with self._stage("plan", "listing the episodes"):
            self.plan = make_plan(job)
        check_place(job, self.plan.sources)
        self.staging = replace(staging, plan=_plan_name(self.plan, before))
        self._units = self.plan.units

    def finished_earlier(self) -> Result | None:
        from robodata.run.staging.output import check_output, totals, written_by

        job = self.plan.job
        if job.run.overwrite or self.staging.published() or written_by(job) != self.plan.fingerprint:
            check_output(job)
            return None
        log.info(f"{self._output} was finished by an earlier run of this command")
        self._resumed = len(self._units)
        return self._result(*totals(job.output), True)

    def describe(self) -> Result:
        from robodata.plan.describe import describe_plan
        from robodata.run.staging.output import note_existing

        note_existing(self.plan.job, self.plan.report)
        episodes, frames = sum(len(unit.episodes) for unit in self._units), sum(unit.frames for unit in self._units)
        return self._result(episodes, frames, False, describe_plan(self.plan))

    def whole(self, executor: Executor) -> Result:
        with self.staging.lock(WHOLE, self._output) as lock:
            if (receipt := self.staging.published()) and receipt["plan"] == self.staging.plan:
                self._state.staging = self.staging
                log.info("resuming: the interrupted run had finished the output, so only its staging is removed")
                self.staging.clear(lock)
                result = replace(Result.from_json(receipt["result"]), output=self._output)
            else:
                try:
                    self._work(lock, executor)
                    result = self.publish(lock)
                except BaseException:
                    with contextlib.suppress(OSError):
                        self.staging.drop_if_empty(lock)
                    raise
        self.staging.forget()
        return result

    def one_shard(self, shard: Shard, executor: Executor) -> Result:
        self._units = [unit for unit in self.plan.units if shard.takes(unit.number)]
        if not self._units:
            log.info(f"{shard} has nothing to do: the job has only {count(len(self.plan.units), 'unit')}")
        with self.staging.lock(shard.role, self._output) as lock:
            self._work(lock, executor, str(shard))
            lock.check()
            episodes = frames = 0
            for unit in self._units:
                record = disk.read_record(self.staging.unit(unit.number) / DONE)
                episodes += len(record["episodes"])
                frames += sum(episode["length"] for episode in record["episodes"])
                self.plan.report.skipped += (Problem(*skipped) for skipped in record["skipped"])
        message = (
            f"Finished {shard}: {count(episodes, 'episode')}, {count(frames, 'frame')}. "
            f"Once all shards have ended, run: robodata finalize {shlex.quote(str(self._output))}"
        )
        return self._result(episodes, frames, False, message)

    def _work(self, lock: OutputLock, executor: Executor, label: str = "") -> None:
        """Do those of this run's units that no earlier run has finished."""
        from robodata.plan.estimate import Estimate
        from robodata.run.staging.output import check_free

        plan, job, staging = self.plan, self.plan.job, self.staging
        check_free(job)
        append.check_unchanged(job, self._before, self._output)
        self._state.staging, self._state.units = staging, len(plan.units)
        present = staging.present()
        own = present & {unit.number for unit in self._units}
        done = {number for number in own if is_finished(staging.unit(number), job.run.on_error == "skip")}
        self._resumed = len(done)
        others = _other_unfinished_runs(staging, self._given)
        if done:
            log.info(f"resuming with {len(done):,} of {count(len(self._units), 'unit')} done")
        check_disk(lock.folder, _bytes_to_write(plan, present), self._output, [shown(o.work) for o in others])
        if not (label or done) and (advice := Estimate.of(plan).advice):
            log.info(advice)
        shards.record_start(self._given, len(plan.units), staging, lock)

        tasks = _tasks(plan, [unit for unit in self._units if unit.number not in done], staging, lock)
        for number in done if job.run.shard else ():  # finalize may run on another machine
            make_durable(staging.unit(number))
        if label or uses_ray(job.run):
            batch_line(f"{label or job.command}: starting on {len(tasks):,} of {count(len(plan.units), 'unit')}")
        try:
            with self._stage("work"), Progress(self._units, done, label) as progress:
                self._workers = run_units(executor, tasks, progress)
                executor.close()
        except DataError as error:
            problems = error.problems or [Problem("", error.headline)]
            raise DataError(f"cannot {job.command} an episode", problems) from None
        except OSError:
            lock.check()
            raise

    def publish(self, lock: OutputLock) -> Result:
        from robodata.plan.build import fingerprint
        from robodata.run.assemble import assemble
        from robodata.run.staging.output import check_free
        from robodata.writers import blaming_plug_in

        plan, build = self.plan, lock.folder / "build"
        if fingerprint(plan.job, plan.sources) != plan.fingerprint:
            self._state.resumes = False
            raise DataError.at(self._output, "a source changed while it was being read", "run the command again")
        with self._stage("finalize", "finalizing"):
            build.mkdir()
            with blaming_plug_in(plan.job.to):
                episodes, frames = assemble(plan, self.staging, build)
            if plan.target:
                disk.sync_tree(build)
                link_missing(self.staging.output, build)
        if plan.job.run.verify:
            from robodata.checks import verify_build

            self._state.resumes = False  # the same units would fail in the same way
            with self._stage("verify", "verifying"):
                verify_build(build, plan)
            self._state.resumes = True
        with self._stage("publish", "writing to the disk"):
            if not plan.target:
                disk.sync_tree(build)
            check_free(plan.job)
            append.check_unchanged(plan.job, self._before, self._output)
            self.staging.publish(build, lock, {"result": self._result(episodes, frames, True).to_json()})
            self.staging.clear(lock)
        return self._result(episodes, frames, True)

    @contextlib.contextmanager
    def _stage(self, name: str, doing: str = "") -> Iterator[None]:
        with stage(doing) if doing else contextlib.nullcontext():
            yield
        now = time.monotonic()
        self._seconds[name], self._clock = now - self._clock, now

    def _result(self, episodes: int, frames: int, published: bool, message: str = "") -> Result:
        return Result(
            self._output,
            episodes,
            frames,
            time.monotonic() - self._started,
            published,
            tuple(self.plan.report.notices),
            tuple(map(str, self.plan.report.skipped)),
            message,
            len(self._units),
            self._resumed,
            self._workers,
            dict(self._seconds),
            self.plan.target.counts[0] if self.plan.target else 0,
        )


def _other_unfinished_runs(staging: Staging, job: Job) -> list[Staging]:
    """Return the other plans that have finished work for this output, and say why it is not used."""
    others = [other for other in staging.plans() if other != staging and other.has_work()]
    for other in others:
        for started in shards.run_records(other)[-1:]:
            log.info(
                f"not resuming an unfinished run that had {shards.difference(started, job.to_json())}; "
                f"its work stays in {shown(other.work)} until the output is finished"
            )
    return others


def _tasks(plan: Plan, units: Sequence[Unit], staging: Staging, lock: OutputLock) -> list[UnitTask]:
    """Return a task for each unit, the longest first, so that the workers finish together."""
    job, sources = plan.job, [source.without_listing() for source in plan.sources]
    samples = _samples(plan)
    return [
        UnitTask(
            unit,
            {at: sources[at] for at, _ in (*unit.episodes, *samples)},
            plan.writer,
            lock.folder,
            staging.unit(unit.number),
            job.choose.min_frames,
            skip_errors=job.run.on_error == "skip",
            shared=job.run.shard is not None or job.run.ray_address is not None,
            samples=samples,
        )
        for unit in sorted(units, key=lambda unit: -unit.seconds)
    ]


def _samples(plan: Plan) -> list[tuple[int, EpisodeRef]]:
    """A few episodes, evenly spread from the first to the last."""
    episodes = [episode for unit in plan.units for episode in unit.episodes]
    places = {step * (len(episodes) - 1) // (_SAMPLES - 1) for step in range(_SAMPLES)}
    return [episodes[place] for place in sorted(places)]


def _bytes_to_write(plan: Plan, finished: set[int]) -> float:
    """Estimate the disk space still needed. Finalize writes a unit a second time, unless its files are final."""
    frames = sum(unit.frames * ((unit.number not in finished) + (not unit.fills_files)) for unit in plan.units)
    return frames * plan.writer.sizing().bytes_per_frame


def _plan_name(plan: Plan, dataset: append.State) -> str:
    """Name the plan's staging folder. Two runs get the same name only if they can reuse each other's units."""
    division = [(len(unit.episodes), unit.fills_files) for unit in plan.units]
    return hashlib.sha256(f"{plan.fingerprint}{division}{dataset or ''}".encode()).hexdigest()[:12]
