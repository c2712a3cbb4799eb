"""The plan that the first shard leaves for the others, so that they need not list the sources again.

The file holds a pickled header, then each unit with the sizes and times of its files. A shard reads only its own units,
and plans anew if one of their files has changed. Finalize lists all sources again, and so notices any other change.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import pickle
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from robodata._version import __version__
from robodata.options import Job
from robodata.plan.build import Plan
from robodata.plan.fingerprint import settings_digest, stamp
from robodata.plan.inputs import Inputs, Stamps
from robodata.run import disk
from robodata.run.staging.folder import Staging
from robodata.run.staging.lock import OutputLock
from robodata.run.staging.shards import Shard
from robodata.run.workload import Workload

_SHAPES_THE_PLAN = ("on_error", "overwrite", "encoder_threads", "video_file_mb", "data_file_mb")  # of `Run`
_MOST_SHARED_FILES = 256  # that every shard looks at
_PREFIX = "for-shards-"


@dataclass(frozen=True)
class _Header:
    workload: Workload  # without units
    settings: str
    shared: Stamps
    offsets: Sequence[int]  # of each unit, from the header's end


def file_name(job: Job, dataset: object) -> str:
    """Name the plan of all shards of one command. `dataset` is the state of the one that --into adds to."""
    options = job.to_json()
    options["run"] = {name: options["run"][name] for name in _SHAPES_THE_PLAN}
    facts = json.dumps([__version__, sys.version_info[:2], str(Path.cwd()), options, dataset], sort_keys=True)
    return f"{_PREFIX}{hashlib.sha256(facts.encode()).hexdigest()[:16]}.pickle"


def save(name: str, plan: Plan, staging: Staging, lock: OutputLock) -> None:
    inputs = Inputs(plan)
    workload = replace(Workload.of(plan), units=())
    try:
        units = [pickle.dumps((unit, inputs.of_unit(unit))) for unit in plan.units]
        shared = dict(itertools.islice(inputs.shared.items(), _MOST_SHARED_FILES))
        offsets = [0, *itertools.accumulate(map(len, units))]
        header = pickle.dumps(_Header(workload, settings_digest(plan.job, plan.sources), shared, offsets))
    except (pickle.PicklingError, AttributeError, TypeError):  # reported when the first unit is sent to a worker
        return
    draft = lock.folder / name
    with draft.open("wb") as file:
        file.writelines([header, *units])
    disk.sync(draft)
    for other in staging.plans():
        if other != staging:
            (other.work / name).unlink(missing_ok=True)
    staging.work.mkdir(parents=True, exist_ok=True)
    disk.rename(draft, staging.work / name)


def load(name: str, job: Job, shard: Shard, staging: Staging) -> tuple[Staging, Workload] | None:
    """Return the saved plan's staging folder and the shard's part of it, if there is one that still holds."""
    for plan in staging.plans():
        try:
            workload = _read(plan.work / name, job, shard)
        except (OSError, pickle.UnpicklingError, EOFError, ImportError, AttributeError):  # absent, or of other code
            continue
        if workload:
            return plan, workload
    return None


def _read(path: Path, job: Job, shard: Shard) -> Workload | None:
    with path.open("rb") as file:
        # Loading a pickle runs code, so one that another user could have put into a shared folder is not touched.
        if hasattr(os, "getuid") and os.fstat(file.fileno()).st_uid != os.getuid():
            return None
        header: _Header = pickle.load(file)
        start, units, stamps = file.tell(), [], dict(header.shared)
        for offset in header.offsets[:-1][shard.index :: shard.count]:
            file.seek(start + offset)
            unit, own = pickle.load(file)
            units.append(unit)
            stamps.update(own)
    saved = header.workload
    if header.settings != settings_digest(saved.job, saved.sources):  # a plug-in has changed
        return None
    if any(stamp(Path(name)) != then for name, then in stamps.items()):
        return None
    return replace(saved, job=replace(saved.job, run=job.run), units=units)


def discard(staging: Staging) -> None:
    """Make the next shard plan anew."""
    for path in staging.folder.glob(f"plans/*/{_PREFIX}*"):
        path.unlink(missing_ok=True)
