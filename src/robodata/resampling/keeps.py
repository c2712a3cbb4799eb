"""Keep-plans on disk: `<keeps>/<arm>/ep<N>.npy`, with a `stats.json` that says how they were made."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from robodata.errors import DataError, Problem, RobodataError
from robodata.formats.npz import episode_name, read_json_object, read_npy

STATS = "stats.json"
_OURS = "robodata"  # the key of stats.json under which our own plans have their parameters
_REMAKE = "pass the options that they were made with, or another --keeps, or remake them with --plan-only --overwrite"


@dataclass(frozen=True)
class StoredPlans:
    folder: Path
    stats: Mapping[str, Any]

    @classmethod
    def open(cls, folder: Path) -> StoredPlans:
        return cls(folder, read_json_object(folder / STATS) if (folder / STATS).exists() else {})

    def _object(self, *keys: str) -> Mapping[str, Any]:
        found: Any = self.stats
        for key in keys:
            found = found.get(key) if isinstance(found.get(key), dict) else {}
        return found

    @property
    def summary(self) -> Mapping[str, Any]:
        """As stored, but with null for NaN, which JSON does not have."""
        return json.loads(json.dumps(self._object("summary")), parse_constant=lambda _: None)

    def file(self, number: int) -> Path:
        return self.folder / f"{episode_name(number)}.npy"

    def mismatches(self, parameters: Mapping[str, Any]) -> list[Problem]:
        """Where the recorded parameters differ from these. Plans made elsewhere record none."""
        recorded = self._object(_OURS, "parameters")
        return [
            Problem(str(self.folder), f"the plans were made with {key} {recorded[key]}, not {value}", _REMAKE)
            for key, value in parameters.items()
            if key in recorded and recorded[key] != value
        ]

    def plan(self, number: int, rows: int) -> np.ndarray:
        """The checked plan of an episode that has this many rows."""
        path = self.file(number)

        def fault(cause: str, remedy: str = "") -> DataError:
            return DataError.at(path, f"the plan of episode {number} {cause}", remedy)

        if not path.exists():
            raise fault("is missing", "choose the planned episodes with --episodes")
        if (planned_for := self._object(_OURS, "rows").get(episode_name(number), rows)) != rows:
            raise fault(f"was made for {planned_for} frames, but the episode has {rows}", _REMAKE)
        plan = read_npy(path)
        if not plan.size:
            raise fault("is empty")
        if plan.ndim != 1 or plan.dtype.kind not in "iuf":
            raise fault(f"must be a list of row numbers, not {plan.dtype} of shape {plan.shape}")
        plan = plan.astype(np.float64)
        if (outside := ~((plan >= 0) & (plan <= rows - 1))).any():
            raise fault(f"is out of range: it keeps row {plan[outside.argmax()]:g}, and the rows are 0 to {rows - 1}")
        if (falls := np.diff(plan) <= 0).any():
            raise fault("is not rising: row {:g} is followed by {:g}".format(*plan[falls.argmax() :][:2]))
        if not (fractional := plan % 1 != 0).any():
            return plan.astype(np.int64)
        if _OURS not in self.stats:
            raise fault(f"must hold whole row numbers, not {plan[fractional.argmax()]:g}")
        return plan


def stored_arms(keeps: str | None) -> list[str]:
    return sorted({path.parent.name for path in Path(keeps).glob("[!.]*/ep*.npy")}) if keeps else []


def write_plans(
    folder: Path,
    plans: Mapping[int, np.ndarray],
    rows: Mapping[int, int],
    summary: Mapping[str, Any],
    parameters: Mapping[str, Any],
) -> None:
    """Write the folder whole or not at all. One that exists is replaced, if it holds nothing but plans."""
    own = {"parameters": parameters, "rows": {episode_name(number): length for number, length in rows.items()}}
    try:
        for path in folder.iterdir() if folder.exists() else ():
            if not re.fullmatch(rf"ep\d+\.npy|{STATS}|\.DS_Store", path.name):
                raise DataError.at(folder, f"holds {path.name}, which is no plan, so it is not replaced")
        folder.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f".{folder.name}.", dir=folder.parent))
        try:
            new = StoredPlans(scratch / "new", {"summary": summary, _OURS: own})
            new.folder.mkdir()
            for number, plan in plans.items():
                np.save(new.file(number), plan)
            (new.folder / STATS).write_text(json.dumps(new.stats, indent=2) + "\n", encoding="ascii")
            if folder.exists():
                folder.rename(scratch / "old")
            new.folder.rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise RobodataError(f"cannot write {folder}: {error.strerror or error}") from None
