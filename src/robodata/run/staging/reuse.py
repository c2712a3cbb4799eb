"""Carries finished units over to a new plan, after some episodes have been fixed, excluded or added.

Each plan records its division into units, with a key of all that shapes each unit. A later plan with the same options
keeps that division, so that its units have the same keys wherever nothing has changed.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import pickle
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from robodata.formats.provenance import storable
from robodata.plan.build import Plan
from robodata.plan.fingerprint import settings_digest
from robodata.plan.inputs import Inputs
from robodata.plan.units import Unit
from robodata.run import disk
from robodata.run.staging.folder import Staging
from robodata.run.staging.lock import OutputLock
from robodata.run.work import DONE, is_finished, make_durable
from robodata.storage import is_remote
from robodata.writers.files import place

_DIVISION = "division.json"

Division = Mapping[str, Any]


def _divisions(staging: Staging) -> dict[Staging, Division]:
    """Return the division of each plan that has one, the latest first."""
    found = [(plan, division) for plan in staging.plans() if (division := disk.read_record(plan.work / _DIVISION))]
    return dict(sorted(found, key=lambda pair: -pair[1]["time"]))


def with_earlier_division(plan: Plan, staging: Staging) -> Plan:
    """Return the plan with the units that it had before, or else with those of the last plan that had its options."""
    if not (divisions := list(_divisions(staging).values())):
        return plan
    if same := next((division for division in divisions if division["fingerprint"] == plan.fingerprint), None):
        return replace(plan, units=_divided_as(plan, same))
    settings = settings_digest(plan.job, plan.sources)
    if earlier := next((division for division in divisions if division["settings"] == settings), None):
        divided = replace(plan, units=_divided_as(plan, earlier))
        if not set(_keys(divided)).isdisjoint(unit["key"] for unit in earlier["units"]):
            return divided
    return plan


def _divided_as(plan: Plan, division: Division) -> list[Unit]:
    """Episodes that shared a unit stay together. Others are grouped as the new plan would group them."""
    earlier = {
        (at, episode_id): (-1 - number, unit["fills_files"])
        for number, unit in enumerate(division["units"])
        for at, episode_id in unit["episodes"]
    }
    labelled = (
        (earlier.get((at, ref.id), (unit.number, unit.fills_files)), (at, ref))
        for unit in plan.units
        for at, ref in unit.episodes
    )
    seconds_per_frame, units = plan.writer.sizing().seconds_per_frame, list[Unit]()
    for (_, fills_files), group in itertools.groupby(labelled, key=lambda item: item[0]):
        episodes = tuple(episode for _, episode in group)
        units.append(
            Unit(len(units), episodes, sum(ref.length for _, ref in episodes) * seconds_per_frame, fills_files)
        )
    return units


def _keys(plan: Plan) -> list[str]:
    """Return each unit's key, or none if no other plan could have the same ones."""
    if plan.job.function or any(map(is_remote, plan.job.sources)):  # a mirror's path is new in every run
        return []
    try:
        return list(map(Inputs(plan).key, plan.units))
    except (pickle.PicklingError, AttributeError, TypeError):  # reported when the first unit is sent to a worker
        return []


def take_over_units(plan: Plan, staging: Staging, lock: OutputLock) -> set[Staging]:
    """Record the plan's division, and link other plans' finished units with its keys. Returns those plans."""
    others = _divisions(staging)
    if len(plan.units) == 1 and not others:
        return set()
    division = others.pop(staging, None) or _record_division(plan, staging, lock)
    finished = {
        unit["key"]: (other, number)
        for other, earlier in reversed(others.items())
        for number, unit in enumerate(earlier["units"])
        if is_finished(other.unit(number), plan.job.run.on_error == "skip")
    }
    present, used = staging.present(), set()
    for unit, recorded in zip(plan.units, division["units"]):
        if recorded["key"] in finished:
            other, number = finished[recorded["key"]]
            used.add(other)
            if unit.number not in present:
                _link_unit(other.unit(number), unit, staging, lock)
    return used


def _record_division(plan: Plan, staging: Staging, lock: OutputLock) -> Division:
    units = [
        {"key": key, "fills_files": unit.fills_files, "episodes": [(at, ref.id) for at, ref in unit.episodes]}
        for key, unit in zip(_keys(plan), plan.units)
    ]
    settings = settings_digest(plan.job, plan.sources)
    division = {"fingerprint": plan.fingerprint, "settings": settings, "time": time.time(), "units": units}
    if units:
        staging.units.mkdir(parents=True, exist_ok=True)
        disk.write_record(staging.work / _DIVISION, division, lock.folder)
    return division


def _link_unit(old: Path, unit: Unit, staging: Staging, lock: OutputLock) -> None:
    """The earlier plan keeps its unit too, in case the change is undone."""
    record = disk.read_record(old / DONE)
    _renumber(record["episodes"], unit)
    draft = lock.folder / f"reused-{disk.unique()}"
    shutil.copytree(old, draft, copy_function=_link, ignore=shutil.ignore_patterns(DONE))
    (draft / DONE).write_text(json.dumps(record), encoding="ascii")
    disk.sync_tree(draft)
    make_durable(draft)
    with contextlib.suppress(OSError):  # another shard was quicker
        disk.rename(draft, staging.unit(unit.number))


def _link(old: str, new: str) -> None:
    place(Path(old), Path(new))


def _renumber(rows: Sequence[dict[str, Any]], unit: Unit) -> None:
    numbers = {(at, storable(ref.id)): ref.number for at, ref in unit.episodes}
    for row in rows:
        row["source_episode"] = numbers[row["source"], row["source_id"]]
