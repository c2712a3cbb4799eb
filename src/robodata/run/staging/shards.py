"""Shards: which units each one takes, and the record of their options from which finalize carries on."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from robodata._version import __version__
from robodata.errors import DataError, Problem, UsageError, count, ranges, some
from robodata.options import GROUPS, Job, flag_name
from robodata.run import disk
from robodata.run.staging.folder import Staging
from robodata.run.staging.lock import WHOLE, OutputLock
from robodata.run.work import is_finished


@dataclass(frozen=True)
class Shard:
    index: int
    count: int

    @classmethod
    def parse(cls, text: str | None) -> Shard | None:
        if text is None:
            return None
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip(), re.ASCII)
        if not match or not int(match[2]):
            raise UsageError(f"--shard takes K/N, such as 0/4, not {text!r}")
        shard = cls(int(match[1]), int(match[2]))
        if shard.index >= shard.count:
            raise UsageError(f"--shard counts from 0, so the last of {shard.count} is {shard.count - 1}/{shard.count}")
        return shard

    def takes(self, unit: int) -> bool:
        """Whether a unit belongs to this shard. Units are of about one size, so the shards take them in turn."""
        return unit % self.count == self.index

    @property
    def role(self) -> str:
        return f"shard-{self.index}-of-{self.count}"

    def __str__(self) -> str:
        return f"shard {self.index}/{self.count}"


@dataclass(frozen=True)
class RunRecord:
    """What a run or a shard was asked to do."""

    job: dict[str, Any]
    folder: str  # where the command was typed
    units: int
    version: str
    time: float

    @property
    def shard(self) -> Shard | None:
        return Shard.parse(self.job["run"]["shard"])


def record_start(job: Job, units: int, staging: Staging, lock: OutputLock) -> None:
    shard = Shard.parse(job.run.shard)
    started = RunRecord(job.to_json(), str(Path.cwd()), units, __version__, time.time())
    for folder in (staging.jobs, staging.units):
        folder.mkdir(parents=True, exist_ok=True)
    disk.write_record(staging.jobs / f"{shard.role if shard else WHOLE}.json", asdict(started), lock.folder)


def run_records(staging: Staging) -> list[RunRecord]:
    """The runs that worked on one plan, the latest last."""
    records = (disk.read_record(staging.jobs / name) for name in disk.names_in(staging.jobs))
    return sorted((RunRecord(**record) for record in records if record), key=lambda started: started.time)


def latest_plan(staging: Staging) -> tuple[Staging, RunRecord] | None:
    plans = [(plan, runs[-1]) for plan in staging.plans() if (runs := run_records(plan))]
    return max(plans, key=lambda pair: pair[1].time, default=None)


def difference(then: RunRecord, job: dict[str, Any]) -> str:
    """Describe how an earlier run differs from a job, which is why its work cannot be reused."""
    if then.version != __version__:
        return f"robodata {then.version} instead of {__version__}"
    changes = [f"--to {then.job['to']} instead of {job['to']}"] if then.job["to"] != job["to"] else []
    for group in GROUPS:
        for name, value in job[group].items():
            old, new = _shown(then.job[group].get(name)), _shown(value)
            if old != new and name != "plot" and (group != "run" or name.endswith("_file_mb")):
                changes.append(f"{flag_name(name)} {old} instead of {new}")
    return some(changes) or "a source that has changed, or that lies at another path, or a reader that has changed"


def _shown(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return ",".join(value) or "unset"
    if isinstance(value, bool):
        return "on" if value else "off"
    return "unset" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def require_all(staging: Staging, started: RunRecord, shown: Path) -> None:
    """Raise unless every unit is finished, naming the shards to run."""
    may_skip = [True] * started.units  # as the last run that took each unit was told
    for run in run_records(staging):
        shard = run.shard or Shard(0, 1)
        for unit in range(shard.index, started.units, shard.count):
            may_skip[unit] = run.job["run"]["on_error"] == "skip"
    missing = [unit for unit in range(started.units) if not is_finished(staging.unit(unit), may_skip[unit])]
    if not missing:
        return
    headline = f"cannot finalize {shown}: {len(missing):,} of {count(started.units, 'unit')} unfinished"
    if started.shard is None:
        cause = "the last run on it was no shard, and did not end"
        raise DataError(headline, [Problem("", cause, "run that command again to resume it")])
    total = started.shard.count
    shards = sorted({unit % total for unit in missing})
    one = len(shards) == 1
    problems = [
        Problem(
            "",
            f"{'shard' if one else 'shards'} {ranges(shards)} of {total} {'is' if one else 'are'} missing",
            f"run the same command with --shard {shards[0]}/{total}{'' if one else ' and so on'}, then finalize again",
        )
    ]
    for other in staging.plans():
        if other != staging and (runs := run_records(other)):
            cause = f"ran with {difference(runs[-1], started.job)}, so that work is not used"
            problems.append(Problem("", f"{_name_runs(runs)} {cause}"))
    raise DataError(headline, problems)


def _name_runs(runs: Sequence[RunRecord]) -> str:
    shards = sorted({run.shard.index for run in runs if run.shard})
    return f"{'shard' if len(shards) == 1 else 'shards'} {ranges(shards)}" if shards else "an earlier command"
