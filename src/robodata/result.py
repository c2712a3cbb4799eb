"""What a writing command returns."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Result:
    """The outcome of one job. `published` is false after a dry run, one shard, or plans alone."""

    output: Path
    episodes: int
    frames: int
    seconds: float
    published: bool
    notices: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    message: str = ""  # what was done instead of publishing; after a dry run, the plan
    units: int = 0  # the parts that the work was divided into; of a shard, its own
    resumed_units: int = 0  # those that an earlier run had finished
    workers: int = 0
    stage_seconds: dict[str, float] = field(default_factory=dict, compare=False)  # plan, work, finalize, and so on

    def to_json(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self), "output": str(self.output)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Result:
        texts = {name: tuple(data[name]) for name in ("notices", "skipped")}
        return cls(**{**data, **texts, "output": Path(data["output"])})
