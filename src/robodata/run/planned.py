"""A job that has been planned: its staging folder, and the steps from there to a published output."""

from __future__ import annotations

import contextlib
import hashlib
from dataclasses import replace

from robodata.errors import DataError, log
from robodata.plan import build
from robodata.plan.build import Plan
from robodata.plan.estimate import h264_advice
from robodata.plan.fingerprint import fingerprint
from robodata.result import Result
from robodata.run import append, disk
from robodata.run.assemble import assemble
from robodata.run.executors import Executor
from robodata.run.failure_notes import shown
from robodata.run.staging import reuse, shards
from robodata.run.staging.folder import Staging
from robodata.run.staging.links import link_missing
from robodata.run.staging.lock import WHOLE, OutputLock
from robodata.run.staging.output import check_output, check_place, note_existing, totals, written_by
from robodata.run.workload import Attempt, Workload
from robodata.writers import blaming_plug_in


class PlannedRun:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, job = attempt, attempt.job
        staging = Staging(job.output.resolve())
        with attempt.stage("plan", "listing the episodes"):
            self.plan = reuse.with_earlier_division(build.make_plan(job), staging)
        check_place(job, self.plan.sources)
        self.staging = replace(staging, plan=_plan_name(self.plan, attempt.dataset))

    def finished_earlier(self) -> Result | None:
        job = self.plan.job
        if job.run.overwrite or self.staging.published() or written_by(job) != self.plan.fingerprint:
            check_output(job)
            return None
        log.info(f"{self._attempt.output} was finished by an earlier run of this command")
        self._attempt.resumed_units = len(self.plan.units)
        return self._result(*totals(job.output))

    def describe(self) -> Result:
        from robodata.plan.describe import describe_plan

        note_existing(self.plan.job, self.plan.report)
        units = self.plan.units
        episodes, frames = sum(len(unit.episodes) for unit in units), sum(unit.frames for unit in units)
        return self._result(episodes, frames, describe_plan(self.plan))

    def whole(self, executor: Executor) -> Result:
        attempt, staging = self._attempt, self.staging
        with staging.lock(WHOLE, attempt.output) as lock:
            if (receipt := staging.published()) and receipt["plan"] == staging.plan:
                attempt.state.staging = staging
                log.info("resuming: the interrupted run had finished the output, so only its staging is removed")
                staging.clear(lock)
                result = replace(Result.from_json(receipt["result"]), output=attempt.output)
            else:
                try:
                    self.start(lock)
                    attempt.work(Workload.of(self.plan), staging, lock, executor, h264_advice(self.plan))
                    result = self.publish(lock)
                except BaseException:
                    with contextlib.suppress(OSError):
                        staging.drop_if_empty(lock)
                    raise
        staging.forget()
        return result

    def start(self, lock: OutputLock) -> None:
        """Take over what unfinished runs with other plans have done, or say why that cannot be used."""
        self._attempt.check_output()
        used = reuse.take_over_units(self.plan, self.staging, lock)
        for other in self.staging.plans():
            if other != self.staging and other not in used and other.has_work():
                for started in shards.run_records(other)[-1:]:
                    log.info(
                        f"not resuming an unfinished run that had "
                        f"{shards.difference(started, self._attempt.job.to_json())}; "
                        f"its work stays in {shown(other.work)} until the output is finished"
                    )

    def publish(self, lock: OutputLock) -> Result:
        attempt, plan, folder = self._attempt, self.plan, lock.folder / "build"
        if fingerprint(plan.job, plan.sources) != plan.fingerprint:
            attempt.state.resumes = False
            raise DataError.at(attempt.output, "a source changed while it was being read", "run the command again")
        with attempt.stage("finalize", "finalizing"):
            folder.mkdir()
            with blaming_plug_in(plan.job.to):
                episodes, frames = assemble(plan, self.staging, folder)
            if plan.target:
                disk.sync_tree(folder)  # now, since the files that are linked next are on the disk already
                link_missing(self.staging.output, folder)
        if plan.job.run.verify:
            from robodata.checks import verify_build

            attempt.state.resumes = False  # the same units would fail in the same way
            with attempt.stage("verify", "verifying"):
                verify_build(folder, plan)
            attempt.state.resumes = True
        with attempt.stage("publish", "writing to the disk"):
            if not plan.target:
                disk.sync_tree(folder)
            attempt.check_output()
            self.staging.publish(folder, lock, {"result": self._result(episodes, frames).to_json()})
            self.staging.clear(lock)
        return self._result(episodes, frames)

    def _result(self, episodes: int, frames: int, message: str = "") -> Result:
        plan = self.plan
        result = self._attempt.result(plan.report, len(plan.units), episodes, frames, message)
        return replace(result, existing_episodes=len(plan.target.existing.lengths)) if plan.target else result


def _plan_name(plan: Plan, dataset: append.State) -> str:
    """Name the plan's staging folder. Two runs get the same name only if they can use all of each other's units."""
    division = [(len(unit.episodes), unit.fills_files) for unit in plan.units]
    return hashlib.sha256(f"{plan.fingerprint}{division}{dataset or ''}".encode()).hexdigest()[:12]
