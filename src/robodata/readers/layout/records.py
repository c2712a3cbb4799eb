"""What a reader tells the layout engine (`Known`), and what it gets back (`Layout`)."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from robodata.episode import Feature, Rotation
from robodata.readers.layout import naming
from robodata.readers.layout.arrays import Array
from robodata.readers.layout.values import Clock

Form = Literal["array", "planes", "files"]


@dataclass(frozen=True)
class Conventions:
    """How arrays that nothing describes are named and sized. New readers use the defaults.

    npz has other values, since the feature names and order that it was released with must not change.
    """

    image_kind: Callable[[str, Array], naming.Kind | None] = naming.picture_kind
    # Of an array that the user maps, given the feature's name too. Unless set, `image_kind` decides.
    mapped_image_kind: Callable[[str, Array], naming.Kind | None] | None = None
    camera_name: Callable[[str, naming.Kind | None], str] = naming.camera_name
    column_name: Callable[[str], str] = naming.column_name
    task_key: Callable[[Mapping[str, Array]], str | None] = naming.task_key
    numbers_taken_names: bool = True  # a name that is taken gets _2; otherwise its array is left out
    state_first: bool = True  # the state and the action lead; otherwise features keep the order of `Known.columns`
    names_joined_columns: bool = True  # the columns of a joined feature are named after its arrays
    action_counts_frames: bool = False  # the action's rows are the frames; otherwise the most common count is
    outcomes_follow_reset: bool = False  # a reward or flag with a spare row loses its first row, not its last
    keeps_any_shape: bool = False  # very wide arrays, and several texts a frame, become features too


@dataclass(frozen=True)
class Meaning:
    """What a format knows of one array's columns. It holds only where the width is that of `names`, if given."""

    names: tuple[str, ...] = ()
    rotations: tuple[Rotation, ...] = ()
    delta: bool | None = None  # when the array serves as an action
    target_rotations: tuple[Rotation, ...] = ()  # its rotations if the values show that it holds targets after all


@dataclass(frozen=True)
class CameraArray:
    """A camera and its array."""

    feature: str
    key: str
    bgr: bool = False
    depth_unit: Literal["m", "mm"] | None = None
    upside_down: bool = False
    form: Form = "array"
    range: tuple[float, float] | None = None  # of floats, if the user gives it
    floats: bool = False  # whether colours are stored as floats


@dataclass(frozen=True)
class Known:
    """What a format says of an episode's arrays. Whatever it does not mention is kept under its own name."""

    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # each has all its keys or none
    cameras: tuple[CameraArray, ...] = ()
    meanings: Mapping[str, Meaning] = field(default_factory=dict)
    per_frame: tuple[str, ...] = ()  # starts of keys for which another number of rows is a fault, not a constant
    left_out: Mapping[str, str] = field(default_factory=dict)  # keys, each with "as ..." why
    incidental: tuple[str, ...] = ()  # features that are left out if the episodes disagree on them
    final_observation: bool = False  # whether observations may have one more row than actions
    upside_down: bool = False
    notes: Mapping[str, str] = field(default_factory=dict)  # a notice about a feature, unless the user maps it
    described: Mapping[str, Feature] = field(default_factory=dict)  # features in full, by their keys joined with +
    conventions: Conventions = Conventions()
    may_be_padded: bool = True  # whether to look for a last action of NaN, which means reading values


@dataclass(frozen=True)
class Column:
    """A feature made of these arrays, side by side."""

    feature: str
    keys: tuple[str, ...]
    entry: Feature
    incidental: bool = False


@dataclass(frozen=True)
class Layout:
    """The outcome for one episode. Most episodes of a dataset have the same."""

    columns: tuple[Column, ...]
    cameras: tuple[CameraArray, ...]
    task: str | None = None  # the array of task texts
    spare_rows: int = 0  # that an array may have after the last frame
    notices: tuple[str, ...] = ()
    constants: tuple[str, ...] = ()  # arrays with one value for the whole episode
    clocks: tuple[Clock, ...] = ()
    left_out: tuple[tuple[str, str], ...] = ()  # keys, each with the reason
    skip_first: tuple[str, ...] = ()  # keys whose spare row is the first
    rows: tuple[tuple[str, int], ...] = ()  # of every array, if they go by clocks and so may differ

    def keys_of(self, feature: str) -> tuple[str, ...]:
        return next((column.keys for column in self.columns if column.feature == feature), ())

    def used_keys(self) -> set[str]:
        keys = {key for column in self.columns for key in column.keys} | {camera.key for camera in self.cameras}
        return keys.union(self.constants, [self.task] if self.task else [])
