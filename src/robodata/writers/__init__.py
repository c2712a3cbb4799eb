"""The writer interface and registry. An output format is one module with `prepare`."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from robodata.episode import Episode, Schema, Source
from robodata.errors import Report, RobodataError, UsageError, unknown
from robodata.format_options import options_of, parse_options
from robodata.options import Export, Job, flag_name

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "robodata.writers"

_FORMATS = {
    "lerobot": "robodata.writers.lerobot",
    "lerobot-v2.1": "robodata.writers.lerobot",
    "gr00t": "robodata.writers.trainers.gr00t",
    "openpi": "robodata.writers.trainers.openpi",
    "rlds": "robodata.writers.trainers.rlds",
    "robomimic": "robodata.writers.trainers.robomimic",
    "aloha": "robodata.writers.trainers.aloha",
    "zarr": "robodata.writers.trainers.zarr",
    "robometer": "robodata.writers.robometer",
    "tokens": "robodata.writers.tokens",
    "npz": "robodata.writers.npz",
}

Progress = Callable[[float], None]  # takes the share of the current episode that is done


@dataclass(frozen=True)
class Part:
    """A range of one camera's frames, which any worker can encode before the episode is written."""

    camera: str
    number: int
    share: float  # of the work of its episode


class Divider(Protocol):
    """Lets several workers share an episode. The format's `UnitWriter.add` then takes the folder of parts as well."""

    def parts(self, length: int) -> list[Part]: ...

    def write(self, episode: Episode, parts: Sequence[Part], folder: Path, progress: Progress) -> None: ...


@dataclass(frozen=True)
class Sizing:
    """Rough figures from which work is divided and resources are checked."""

    seconds_per_frame: float  # on one core
    bytes_per_frame: float  # of the output
    worker_bytes: int  # memory
    file_frames: int = 0  # frames that fill one video file; 0 if the format does not pack episodes into files
    copies: bool = False  # no picture is expected to be encoded
    most_workers: int | None = None  # set where workers share a GPU
    divider: Divider | None = None
    h264_saves: float = 0  # the seconds a frame that --codec h264 would save


@dataclass(frozen=True)
class Needs:
    """What a format asks of its sources, so that planning does not refuse over something that is not written."""

    rate: bool = True
    one_size: bool = True  # a camera's pictures must be of one size
    features: tuple[str, ...] = ("*",)  # patterns of the features that it writes, cameras aside
    folder_tasks: bool = True  # it writes a folder's name as the task of an unlabelled episode
    settings: tuple[str, ...] = ()  # the fields of `Export` that it uses, besides `to_option`
    copies_video: bool = False  # so a camera must have one codec in all sources, unless it is encoded anew
    merges_label_tables: bool = False  # such as that of `subtask_index`
    verifiable: bool = False  # `--verify` can check it
    handles_splits: bool = False  # it keeps them apart for its trainer, or warns that it cannot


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
    """A module. It may also define `needs(job) -> Needs`, and the dataclass `Options` for `--to-option`."""

    def prepare(self, sources: list[Source], job: Job, report: Report) -> tuple[list[Source], Writer]:
        """Fit the sources, which share one schema, to the format. What cannot fit goes into the report."""
        ...


def _plug_ins() -> dict[str, EntryPoint]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP) if entry.name not in _FORMATS}


def format_names() -> list[str]:
    return [*_FORMATS, *_plug_ins()]


def writer_plug_in(name: str) -> EntryPoint | None:
    """Return the entry point of a format that another package provides."""
    return None if name in _FORMATS else _plug_ins().get(name)


def find_format(name: str) -> Format:
    if name in _FORMATS:
        return cast(Format, importlib.import_module(_FORMATS[name]))
    if (entry := writer_plug_in(name)) is None:
        raise unknown("--to", name, format_names())
    with blaming_plug_in(name):
        return cast(Format, entry.load())


@contextlib.contextmanager
def blaming_plug_in(name: str) -> Iterator[None]:
    """Turn a bug in another package's writer into an error that names it."""
    try:
        yield
    except (RobodataError, OSError, MemoryError):
        raise
    except Exception as error:
        if (entry := writer_plug_in(name)) is None:
            raise
        raise RobodataError(f"the writer {name} ({entry.value}) failed: {error!r}") from error


def needs_of(job: Job) -> Needs:
    """Return what the job's format asks of its sources. An arm or a new rate reads the motion, and needs all of it."""
    needs: Needs = getattr(find_format(job.to), "needs", lambda _: Needs())(job)
    return replace(needs, rate=True, features=("*",)) if job.arms.arm or job.change.fps else needs


def check_settings(job: Job) -> None:
    """Refuse what the format would ignore. Ignoring --holdout, say, would put validation episodes in a training set."""
    parse_options(job.export.to_option, options_of(find_format(job.to)))
    needs = needs_of(job)
    for setting, default in vars(Export()).items():
        if getattr(job.export, setting) != default and setting not in ("to_option", *needs.settings):
            users = [name for name in _FORMATS if setting in needs_of(replace(job, to=name)).settings]
            raise UsageError(f"{flag_name(setting)} applies only to --to {', '.join(users)}, not to --to {job.to}")
    if job.run.verify and not needs.verifiable:
        raise UsageError(f"--verify cannot check the output of --to {job.to}")
