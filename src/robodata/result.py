"""What a writing command returns."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robodata.errors import warnings_in, with_warnings


@dataclass(frozen=True)
class Result:
    """The outcome of one job. `published` is false after a dry run, one shard, or plans alone."""

    output: Path
    episodes: int
    frames: int
    seconds: float
    published: bool
    notices: tuple[str, ...] = ()  # both the notes and the warnings
    skipped: tuple[str, ...] = ()
    message: str = ""  # what was done instead of publishing; after a dry run, the plan
    units: int = 0  # the parts that the work was divided into; of a shard, its own
    resumed_units: int = 0  # those that an earlier run had finished
    workers: int = 0
    stage_seconds: dict[str, float] = field(default_factory=dict, compare=False)  # plan, work, finalize, and so on
    existing_episodes: int = 0  # with `into`: those that the dataset had. `episodes` and `frames` count what was added
    address: str = ""  # of an output in a bucket, such as s3://bucket/folder, which a `Path` cannot hold

    @property
    def warnings(self) -> tuple[str, ...]:
        """The notices that say that the output may not be what was wanted."""
        return tuple(warnings_in(self.notices))

    def to_json(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self), "output": self.address or str(self.output), "warnings": self.warnings}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Result:
        fields = {**data, "output": Path(data["output"]), "skipped": tuple(data["skipped"])}
        fields["notices"] = tuple(with_warnings(data["notices"], fields.pop("warnings", ())))
        return cls(**fields)
