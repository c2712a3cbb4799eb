"""What a writing command returns."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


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
