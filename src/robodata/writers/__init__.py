"""The writer interface and registry. An output format is one module with `prepare`."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, cast

from robodata.episode import Episode, Schema, Source
from robodata.errors import Report, unknown
from robodata.options import Job

_FORMATS = {
    "lerobot": "robodata.writers.lerobot",
    "lerobot-v2.1": "robodata.writers.lerobot",
    "robometer": "robodata.writers.robometer",
    "tokens": "robodata.writers.tokens",
    "npz": "robodata.writers.npz",
}

Progress = Callable[[float], None]  # takes the share of the current episode that is done


@dataclass(frozen=True)
class Sizing:
    """Rough figures from which work is divided and resources are checked."""

    seconds_per_frame: float  # on one core
    bytes_per_frame: float  # of the output
    worker_bytes: int  # memory
    file_frames: int = 0  # frames that fill one video file; 0 if the format does not pack episodes into files
    copies: bool = False  # no picture is expected to be encoded
    most_workers: int | None = None  # set where workers share a GPU


@dataclass(frozen=True)
class Needs:
    """What a format asks of its sources, so that planning does not refuse over something that is not written."""

    rate: bool = True
    one_size: bool = True  # a camera's pictures must be of one size
    features: tuple[str, ...] = ("*",)  # patterns of the features that it writes, cameras aside
    folder_tasks: bool = True  # it writes a folder's name as the task of an unlabelled episode


@dataclass(frozen=True)
class Written:
    """A finished unit that holds at least one episode."""

    folder: Path
    episodes: Sequence[Mapping[str, Any]]  # the provenance row of each, and its `split`
    data: Any  # what its writer's `close` returned
    fills_files: bool


class UnitWriter(Protocol):
    """Writes the episodes of one unit into that unit's folder. Runs in a worker."""

    def add(self, episode: Episode, progress: Progress) -> Episode:
        """Returns the episode as written, for the provenance. After a `DataError`, nothing of it may remain."""
        ...

    def close(self) -> Any:
        """Finish the unit's files, and return as JSON what `finalize` needs to know of them."""
        ...


class Writer(Protocol):
    """One output's settings. It is sent to workers, so it must pickle."""

    @property
    def schema(self) -> Schema: ...

    def sizing(self) -> Sizing: ...

    def unit(self, folder: Path) -> UnitWriter: ...

    def finalize(self, units: Iterable[Written], frames: int, out: Path, report: Report) -> None:
        """Build the dataset in the empty folder `out`, without decoding. The units' files must stay as they are."""
        ...


class Format(Protocol):
    def prepare(self, sources: list[Source], job: Job, report: Report) -> tuple[list[Source], Writer]:
        """Fit the sources, which share one schema, to the format. What cannot fit goes into the report."""
        ...


def find_format(name: str) -> Format:
    if name not in _FORMATS:
        raise unknown("--to", name, _FORMATS)
    return cast(Format, importlib.import_module(_FORMATS[name]))


def needs_of(job: Job) -> Needs:
    """A format's module may define `needs(job)`. An arm or a new rate reads the motion, and so needs all of it."""
    needs: Needs = getattr(find_format(job.to), "needs", lambda _: Needs())(job)
    return replace(needs, rate=True, features=("*",)) if job.arms.arm or job.change.fps else needs
