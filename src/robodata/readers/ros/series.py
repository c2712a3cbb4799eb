"""Collects the numbers that one key takes from a topic's messages, and matches joints by name."""

from __future__ import annotations

import operator
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np

from robodata.errors import DataError
from robodata.readers.files import natural
from robodata.readers.ros.bag import Bag, Topic
from robodata.readers.ros.fields import FieldError, Numbers, choose_joints, get, nanoseconds, numbers_at, stamp_of
from robodata.readers.ros.keys import Key, Step

MAX_COLUMNS = 4096

# The fields that a key stands for when it names none, by the end of the type's name.
DEFAULT_FIELDS: dict[str, tuple[str, ...]] = {
    "JointState": ("position",),
    "JointStates": ("joints", "position"),
    "JointTrajectory": ("points", "positions"),
    "GripperCommand": ("position",),
}


@dataclass(frozen=True)
class Series:
    """Samples of one topic that share their times: images, or the columns that one publisher sends."""

    topic: str
    rows: np.ndarray  # the message of each sample
    log_ns: np.ndarray
    stamp_ns: np.ndarray  # 0 where the message has none
    values: Any = None  # an array of (samples, columns), or a frame source
    names: tuple[str, ...] = ()
    partial: bool = False  # other messages of the topic hold other columns
    due_ns: np.ndarray | None = None  # how long after its message each point of a planned path is due

    def take(self, samples: np.ndarray) -> Series:
        from robodata.video.frames import pick

        values = self.values[samples] if isinstance(self.values, np.ndarray) else pick(self.values, samples)
        due = None if self.due_ns is None else self.due_ns[samples]
        times = {"log_ns": self.log_ns[samples], "stamp_ns": self.stamp_ns[samples], "due_ns": due}
        return replace(self, rows=self.rows[samples], values=values, **times)


@dataclass(frozen=True)
class Columns:
    """What a key yields."""

    names: tuple[str, ...]
    kinds: tuple[str, ...]  # "b", "i" or "f", as in NumPy
    are_joints: bool = False
    ordered: bool = True  # all messages have one order for them
    listed: bool = False  # the key gives their order


@dataclass
class _Group:
    """The messages that hold the same set of columns. Their values are stored in the order of `names`."""

    names: tuple[str, ...]
    values: array[float]
    times: array[int] = field(default_factory=lambda: array("q"))  # each sample's row, stamp and delay


def short_type(type_name: str) -> str:
    return type_name.replace(".", "/").rpartition("/")[2]


def _with_default_fields(path: tuple[Step, ...], type_name: str) -> tuple[Step, ...]:
    default = DEFAULT_FIELDS.get(short_type(type_name), ())
    if not path or (len(path) == 1 and not isinstance(path[0], str) and short_type(type_name).startswith("Joint")):
        return (*default, *path)
    if len(default) == 2 and path[0] not in (default[0], "header", "timestamp"):  # as in /trajectory.velocities
        return (default[0], *path)
    return path


class NumberCollector:
    """Takes messages in any order, and keeps only their numbers."""

    def __init__(self, bag: Bag, key: Key, single_precision: bool) -> None:
        self._bag, self._key, self._topic = bag, key, bag.topics[key.topic]
        self._path = _with_default_fields(key.path, self._topic.type)
        is_trajectory = short_type(self._topic.type) == "JointTrajectory"
        self._takes_points = is_trajectory and len(self._path) > 1 and isinstance(self._path[1], str)
        self._typecode = "f" if single_precision else "d"
        self._groups: dict[frozenset[str], _Group] = {}
        self._layouts: dict[tuple[str, ...], tuple[_Group, Callable[[Any], Any] | None]] = {}
        self._kinds: dict[str, str] = {}
        self._are_joints: bool | None = None
        self._reordered = False

    def add(self, row: int, message: Any) -> None:
        try:
            if self._takes_points:
                self._add_points(row, message)
            else:
                self._add(numbers_at(message, self._path), row, stamp_of(message), 0)
        except (FieldError, TypeError, OverflowError) as error:
            raise self._bag.error(self._topic, row, f"the message {error}") from None

    def _add_points(self, row: int, message: Any) -> None:
        """A single point is a command, and counts from when it was sent. A path's count from when they are due."""
        points = get(message, "points", ())
        for point in points:
            due = nanoseconds(get(point, "time_from_start")) if len(points) > 1 else 0
            alone = {"joint_names": get(message, "joint_names"), "point": point}
            self._add(numbers_at(alone, ("point", *self._path[1:])), row, stamp_of(message), due or 0)

    def _add(self, numbers: Numbers, row: int, stamp: int, due: int) -> None:
        if not numbers.names and (numbers.are_joints or not self._groups or self._are_joints):
            return  # such as a publisher that has no efforts
        group, reorder = self._layouts.get(numbers.names) or self._new_layout(numbers)
        group.values.extend(reorder(numbers.values) if reorder else numbers.values)
        group.times.extend((row, stamp, due))

    def _new_layout(self, numbers: Numbers) -> tuple[_Group, Callable[[Any], Any] | None]:
        names, identity = numbers.names, frozenset(numbers.names)
        if identity not in self._groups or len(identity) < len(names):
            self._check_new_columns(numbers)
            self._groups[identity] = _Group(names, array(self._typecode))
        group, reorder = self._groups[identity], None
        if names != group.names:
            self._reordered = True
            reorder = operator.itemgetter(*map(names.index, group.names))
        if len(self._layouts) > 10_000:
            self._layouts.clear()
        self._layouts[names] = group, reorder
        return group, reorder

    def _check_new_columns(self, numbers: Numbers) -> None:
        names = numbers.names
        if len(names) > MAX_COLUMNS:
            raise FieldError(f"has {len(names):,} numbers in {self._key}; the limit is {MAX_COLUMNS:,}")
        if len(set(names)) < len(names):
            raise FieldError(f"gives {next(name for name in names if names.count(name) > 1)} twice")
        if self._groups and numbers.are_joints != self._are_joints:
            raise FieldError(f"{'names' if numbers.are_joints else 'does not name'} its joints, unlike earlier ones")
        if self._groups and not numbers.are_joints:
            before = next(iter(self._groups))
            change = "other fields than" if len(before) == len(names) else f"{len(names)} values, but {len(before)} in"
            raise FieldError(f"has {change} earlier ones")
        self._are_joints = numbers.are_joints
        is_json = self._topic.origins[0][1].encoding == "json"  # which writes 0.0 as 0
        for name, value in zip(names, numbers.values):
            kind = np.asarray(value).dtype.kind.replace("u", "i")
            self._kinds[name] = "f" if is_json and kind == "i" else kind

    def _error(self, cause: str) -> DataError:
        return DataError.at(self._bag.path, f"{self._topic.name} {cause}")

    def columns(self) -> Columns:
        """Return the columns seen. Joints whose order varies between messages are sorted by name."""
        if not self._groups:
            raise self._error(f"has no numbers in {Key('', self._path)}" if self._path else "holds no numbers")
        ordered = not self._reordered and len(self._groups) == 1
        names = list(self._kinds) if ordered or not self._are_joints else sorted(self._kinds, key=natural)
        try:
            chosen = choose_joints(names, self._path) if self._are_joints else None
        except FieldError as error:
            raise self._error(str(error)) from None
        names = chosen or names
        kinds = tuple(self._kinds[name] for name in names)
        return Columns(tuple(names), kinds, bool(self._are_joints), ordered, bool(chosen))

    def series(self, names: Sequence[str]) -> list[Series]:
        """Return these columns, divided wherever neighbours come from different messages or are of different kinds."""
        if missing := [name for name in names if name not in self._kinds]:
            raise self._error(f"has no {'joint' if self._are_joints else 'value'} {missing[0]} in this episode")

        def source_of(name: str) -> tuple[list[frozenset[str]], str]:
            return [identity for identity in self._groups if name in identity], self._kinds[name]

        return [self._series(tuple(run), holders, kind) for (holders, kind), run in groupby(names, source_of)]

    def _series(self, names: tuple[str, ...], holders: list[frozenset[str]], kind: str) -> Series:
        groups = [self._groups[identity] for identity in holders]
        times = _stacked([np.frombuffer(group.times, np.int64).reshape(-1, 3) for group in groups])
        values = _stacked([_columns_of(group, names) for group in groups])
        if (np.diff(times[:, 0]) < 0).any():
            order = np.argsort(times[:, 0], kind="stable")
            times, values = times[order], values[order]
        if kind != "f":
            if np.abs(values).max() > 2**53:
                raise self._error(f"has whole numbers in {names[0]} that are too large to keep exactly")
            values = values.astype(bool if kind == "b" else np.int64)
        rows, stamps, due = times.T
        partial = len(groups) < len(self._groups)
        log_ns = self._topic.log_ns[rows]
        return Series(self._topic.name, rows, log_ns, stamps, values, names, partial, due if due.any() else None)


def _columns_of(group: _Group, names: tuple[str, ...]) -> np.ndarray:
    matrix = np.frombuffer(group.values, group.values.typecode).reshape(-1, len(group.names))
    return matrix if names == group.names else matrix[:, [group.names.index(name) for name in names]]


def _stacked(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def display_names(topic: Topic, columns: Columns) -> list[str]:
    """Return the output's names. A bare `data` or `position` says less than the topic's name does."""
    if columns.are_joints:
        return list(columns.names)
    stem = topic.name.strip("/").replace("/", "_")
    if len(columns.names) == 1 and columns.names[0].removesuffix("_0") in ("data", "position", "value", ""):
        return [stem]
    return [stem + name[4:] if name.startswith("data_") else name for name in columns.names]
