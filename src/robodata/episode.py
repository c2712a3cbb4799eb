"""The records that every reader yields and every writer takes."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from robodata.errors import DataError, Problem, WarningText, short_path
from robodata.inventory import Inventory
from robodata.mirrored import failed_downloads

if TYPE_CHECKING:
    from av import VideoFrame

STATE = "observation.state"
ACTION = "action"
SUCCESS = "success"  # the per-episode field that marks a demonstration as good or failed
HUMAN = "human"  # the `robot` of a recording that shows a person's hands
CAMERA_PREFIX = "observation.images."


def as_rate(fps: float | Fraction) -> Fraction:
    """A frame rate as the exact ratio that was meant: 29.97 is 2997/100, and 29.97002997 is 30000/1001."""
    return Fraction(fps).limit_denominator(10_000)


def rate_number(fps: Fraction) -> int | float:
    return int(fps) if fps.denominator == 1 else float(fps)


@dataclass(frozen=True)
class Rotation:
    """An orientation that occupies a vector feature's columns from `start` on. Euler angles are fixed-axis x, y, z."""

    start: int
    form: Literal["euler_deg", "euler_rad", "axis_angle", "quat_xyzw", "quat_wxyz"]


@dataclass(frozen=True)
class Feature:
    """A per-frame column. Its values in an episode are one array of shape (frames, *shape); a scalar has shape (1,).

    `dtype` is a NumPy name or one of three kinds that are held as Python objects: "string"; "task", a text that is
    stored as a number in the task table; and "language", a nested value of type `arrow_type`.
    """

    dtype: str
    shape: tuple[int, ...] = (1,)
    names: tuple[str, ...] | None = None
    delta: bool | None = None  # whether an action is a change rather than a target; None if unknown
    rotations: tuple[Rotation, ...] = ()
    arrow_type: Any = None
    info: Mapping[str, Any] = field(default_factory=dict, compare=False)  # a LeRobot source's other entries

    @property
    def numeric(self) -> bool:
        return self.dtype not in ("string", "task", "language")

    def __str__(self) -> str:
        return f"{self.dtype}[{'x'.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Camera:
    """A stream of pictures. `stored` is "image" or "video" for LeRobot's two forms, and "raw" for all else."""

    width: int
    height: int
    stored: Literal["raw", "image", "video"] = "raw"
    bgr: bool = False  # red and blue are swapped as read; opening the source puts them right
    depth_unit: Literal["m", "mm"] | None = None  # set for depth cameras
    codec: str | None = None
    pix_fmt: str | None = None
    info: Mapping[str, Any] = field(default_factory=dict, compare=False)  # a LeRobot source's `info`
    changed: bool = field(default=False, compare=False)  # a transform changes its pixels, so they cannot be copied

    def __str__(self) -> str:
        kind = f"depth in {self.depth_unit}" if self.depth_unit else "colour"
        form = {"raw": "", "image": ", images", "video": f", {self.codec} video"}[self.stored]
        return f"{self.width}x{self.height} {kind}{form}"


@dataclass(frozen=True)
class Schema:
    features: Mapping[str, Feature]
    cameras: Mapping[str, Camera]
    fps: Fraction | None = None
    robot: str | None = None

    @property
    def entries(self) -> dict[str, Feature | Camera]:
        return {**self.features, **self.cameras}


class FrameSource(Protocol):
    """The pictures of one camera in one episode. Nothing is opened or decoded until they are read."""

    def __len__(self) -> int: ...

    def read(self, indices: Sequence[int] | np.ndarray) -> Iterator[VideoFrame]:
        """Yield one picture for each index, in bounded memory. Indices never fall, and may repeat."""
        ...


@dataclass(frozen=True, slots=True)
class EpisodeRef:
    """What a listing knows of one episode, and what its reader needs to load it."""

    number: int  # within its source
    file: str  # relative to the source's root, with forward slashes
    length: int
    key: str = ""  # where it lies in a file that holds several
    exact: bool = True  # false if `length` is an estimate
    task: str | None = None
    task_from: Literal["source", "folder", "user"] = "source"
    split: str = "train"
    faults: tuple[Problem, ...] = ()
    detail: Any = None  # the reader's own; must pickle
    subsets: tuple[str, ...] = ()  # other names by which --split chooses it, such as robomimic's overlapping masks
    # What the source says of the whole episode, such as `success`, as JSON values. Writers keep these with the episode.
    fields: Mapping[str, Any] = field(default_factory=dict, hash=False)
    # Names the episode within its source, whatever other files are added. Unless the reader sets it, opening does.
    id: str = ""


@dataclass(frozen=True)
class StreamUse:
    """How well one stream, recorded at its own times, fits an episode's frames."""

    feature: str
    stream: str  # the source's name for it
    method: str
    frames: int
    median_age: float  # seconds between a frame and the sample that it uses
    worst_age: float
    repeated: int  # frames that use the same sample as the frame before
    unused: int  # samples within the episode that no frame uses


@dataclass(frozen=True)
class Episode:
    """One loaded episode. A reader sets the first three fields and, if the files hold them, `tasks`."""

    length: int
    columns: Mapping[str, np.ndarray]
    cameras: Mapping[str, FrameSource]
    tasks: np.ndarray = field(default_factory=lambda: np.empty(0, object))  # the text of each frame
    notices: tuple[str, ...] = ()  # worded to fit any episode: equal ones are said once, with the episodes listed
    faults: tuple[Problem, ...] = ()  # why features are absent; each counts only if its feature is kept
    ref: EpisodeRef = EpisodeRef(0, "", 0)
    where: str = ""  # how messages name it
    source_length: int = 0
    positions: np.ndarray | None = None  # the source position of each frame; None if all are kept
    streams: tuple[StreamUse, ...] = ()  # set by synchronising
    changed: tuple[str, ...] = ()  # the keys that a user's function has changed, by their names before --rename
    # For each of `streams`, by its feature and name: the seconds between each frame, as loaded, and its sample.
    stream_ages: Mapping[tuple[str, str], np.ndarray] = field(default_factory=dict)

    def source_positions(self, rows: np.ndarray) -> np.ndarray:
        """Return where these rows, which may be fractional, lie in the source. So keep-plans can follow each other."""
        return rows if self.positions is None else compose_positions(self.positions, rows)


def compose_positions(positions: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return two keep-plans as one: the `rows` of those that `positions` keeps."""
    composed = np.interp(rows, np.arange(len(positions)), positions)
    is_whole = np.abs(composed - np.round(composed)) < 1e-9  # but for rounding
    return np.where(is_whole, np.round(composed), composed)


def episode_id(file: str, key: str) -> str:
    return f"{file}#{key}" if key else file


Step = Callable[[Episode], Episode]


class Transform(Protocol):
    """A step that says what it does to the schema. It is a frozen dataclass, and never changes the frame count."""

    def schema(self, schema: Schema) -> Schema: ...

    def __call__(self, episode: Episode) -> Episode: ...

    def record(self) -> dict[str, Any] | None:
        """What the provenance says of it, as JSON with a `kind`. None if the job's options say it all."""
        ...


@dataclass(frozen=True)
class Source:
    """A dataset that has been listed. Planning turns one source into another by narrowing it and adding steps.

    `load` and the steps are sent to workers, so they must pickle and stay small.
    """

    root: Path
    schema: Schema
    episodes: Sequence[EpisodeRef]
    load: Callable[[EpisodeRef], Episode]
    notices: tuple[str, ...] = ()
    faults: tuple[Problem, ...] = ()  # those that skipping episodes does not settle
    files: Sequence[Path] = ()  # other files than the episodes' own whose change changes the output
    side_files: Mapping[str, Path] = field(default_factory=dict)  # a LeRobot source's, by their path within it
    format: str = ""
    name: str = ""  # as the user typed it
    steps: tuple[Step, ...] = ()
    source_keys: Mapping[str, str] = field(default_factory=dict)  # the reader's name of each renamed feature
    record: Mapping[str, Any] = field(default_factory=dict)  # JSON facts about the steps, kept in the provenance
    inventory: Inventory = field(default_factory=Inventory, compare=False)  # what the reader found and did not use
    number_offset: int = 0  # added to its episodes' numbers, so that they run on from those of earlier sources
    passed_over: frozenset[str] = frozenset()  # with --into: the ids of episodes that an earlier run has dealt with

    def number_of(self, ref: EpisodeRef) -> int:
        """The number by which options and messages know an episode."""
        return self.number_offset + ref.number

    def where(self, ref: EpisodeRef) -> str:
        path = short_path(f"{self.root}{os.sep}{ref.file}")
        return f"{path} ({ref.key})" if ref.key else path

    def then(self, step: Step, **changes: Any) -> Source:
        """This source with one more step applied to each episode."""
        return replace(self, steps=(*self.steps, step), **changes)

    def apply(self, transform: Transform) -> Source:
        """This source with a transform applied to its schema and to each episode, and noted in its record."""
        record = dict(self.record)
        if (entry := transform.record()) is not None:
            record["transforms"] = [*record.get("transforms", ()), entry]
        return self.then(transform, schema=transform.schema(self.schema), record=record)

    def without_listing(self) -> Source:
        """Only what `read` needs, so that it is cheap to send to a worker."""
        return replace(
            self,
            episodes=(),
            files=(),
            notices=(),
            side_files={},
            record={},
            inventory=Inventory(),
            passed_over=frozenset(),
        )

    def read(self, ref: EpisodeRef) -> Episode:
        """Load one episode and apply the steps. Any failure of the reader is a `DataError` that names the file."""
        where = self.where(ref)
        with failed_downloads():
            try:
                episode = self.load(ref)
            except (DataError, MemoryError):
                raise
            except Exception as error:
                raise DataError.at(where, f"cannot be read: {error}") from error
        if episode.faults:
            kept = {self.source_keys.get(key, key) for key in self.schema.entries}
            if faults := [replace(fault, where=where) for fault in episode.faults if fault.feature in kept]:
                raise DataError("", faults)
        tasks = episode.tasks
        if ref.task_from == "user" or not len(tasks):
            tasks = np.full(episode.length, ref.task or "", object)
        if episode.ref.fields:  # some formats show them only when the episode is loaded
            if episode.ref.fields.get(SUCCESS) is False and SUCCESS not in ref.fields:
                episode = replace(
                    episode, notices=(*episode.notices, WarningText("marked as failed, and written like the others"))
                )
            ref = replace(ref, fields={**ref.fields, **episode.ref.fields})
        episode = replace(
            episode, tasks=tasks, ref=ref, where=where, source_length=episode.source_length or episode.length
        )
        for step in self.steps:
            episode = step(episode)
        return episode
