"""Decides which of an episode's datasets become which features: the user's map first, then the format, then names."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from robodata.episode import ACTION, CAMERA_PREFIX, STATE, Feature, Rotation
from robodata.errors import DataError, UsageError
from robodata.readers import guesses
from robodata.readers.layout import naming
from robodata.readers.layout.arrays import Arrays
from robodata.readers.layout.episodes import stacked_notice
from robodata.readers.layout.values import Clock, find_clocks
from robodata.readers.mapping import KeyMap, Mapped, find_key

Form = Literal["array", "planes", "files"]

_MAX_UNMAPPED_WIDTH = 20_000
_MAX_DIMENSIONS = 5  # of a LeRobot column


@dataclass(frozen=True)
class Meaning:
    """What a format knows of one dataset's columns. It holds only where the width is that of `names`, if given."""

    names: tuple[str, ...] = ()
    rotations: tuple[Rotation, ...] = ()
    delta: bool | None = None  # when the dataset serves as an action
    target_rotations: tuple[Rotation, ...] = ()  # its rotations if the values show that it holds targets after all


@dataclass(frozen=True)
class Pictures:
    """A camera and its dataset."""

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
    """What a format says of an episode's datasets. Whatever it does not mention is kept under its own name."""

    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # each has all its keys or none
    cameras: tuple[Pictures, ...] = ()
    meanings: Mapping[str, Meaning] = field(default_factory=dict)
    per_frame: tuple[str, ...] = ()  # starts of keys for which another number of rows is a fault, not a constant
    left_out: Mapping[str, str] = field(default_factory=dict)  # keys, each with "as ..." why
    incidental: tuple[str, ...] = ()  # features that are left out if the episodes disagree on them
    final_observation: bool = False  # whether observations may have one more row than actions
    upside_down: bool = False
    notes: Mapping[str, str] = field(default_factory=dict)  # a notice about a feature, unless the user maps it


@dataclass(frozen=True)
class Column:
    """A feature made of these datasets, side by side."""

    feature: str
    keys: tuple[str, ...]
    entry: Feature
    incidental: bool = False


@dataclass(frozen=True)
class Layout:
    """The outcome for one episode. Most episodes of a dataset have the same."""

    columns: tuple[Column, ...]
    cameras: tuple[Pictures, ...]
    task: str | None = None  # the dataset of task texts
    spare_rows: int = 0  # that a dataset may have after the last frame
    notices: tuple[str, ...] = ()
    constants: tuple[str, ...] = ()  # datasets with one value for the whole episode
    clocks: tuple[Clock, ...] = ()
    left_out: tuple[tuple[str, str], ...] = ()  # keys, each with the reason

    def keys_of(self, feature: str) -> tuple[str, ...]:
        return next((column.keys for column in self.columns if column.feature == feature), ())

    def used_keys(self) -> set[str]:
        keys = {key for column in self.columns for key in column.keys} | {camera.key for camera in self.cameras}
        return keys.union(self.constants, [self.task] if self.task else [])


def lay_out(arrays: Arrays, known: Known, keymap: KeyMap, per_episode: Collection[str] = ()) -> tuple[Layout, int]:
    """The episode's layout and its number of frames. The keys in `per_episode` have one row for the whole of it."""
    draft = _Draft(arrays, known)
    for mapped in keymap.features:
        draft.add_mapped(mapped)
    draft.add_known()
    task = find_key(keymap.task, arrays) if keymap.task else _task_key(arrays)
    if task and not arrays[task].is_text:
        raise UsageError(f"--map task={task}: that dataset holds {arrays[task]}, not text")
    rest = [key for key in arrays if key not in draft.used and key != task]
    rest = [key for key in rest if key in per_episode or not draft.add_pictures(key)]
    length = draft.length([key for key in rest if arrays[key].is_column and key not in per_episode])
    for key in rest:
        if key in per_episode or draft.is_constant(key, length):
            draft.constants.append(key)
        else:
            draft.add_column(key, length)
    return draft.finish(task, length), length


def _task_key(arrays: Arrays) -> str | None:
    texts = {naming.parts_of(key)[-1].lower(): key for key, array in arrays.items() if array.is_text}
    return next((texts[name] for name in guesses.TASKS if name in texts), None)


class _Draft:
    def __init__(self, arrays: Arrays, known: Known) -> None:
        self.arrays, self.known = arrays, known
        self.columns: list[Column] = []
        self.cameras: list[Pictures] = []
        self.taken: set[str] = set()  # names of features
        self.used: set[str] = set()  # keys
        self.constants: list[str] = []
        self.left_out: dict[str, str] = {}
        self.notices: list[str] = []

    def add_mapped(self, mapped: Mapped) -> None:
        keys = tuple(filter(None, (find_key(key, self.arrays) for key in mapped.keys)))
        if len(keys) < len(mapped.keys):  # the episode goes without the feature, which is reported
            self.taken |= {mapped.feature, mapped.camera}
            return
        said = f"--map {mapped.feature}={'+'.join(keys)}"
        insists = mapped.feature.startswith(CAMERA_PREFIX) or mapped.depth_unit or mapped.range
        is_known = any(camera.key == keys[0] for camera in self.known.cameras)
        kind = naming.picture_kind(keys[0], self.arrays[keys[0]])
        if insists or mapped.bgr is not None or is_known or kind in ("colour", "depth"):
            if mapped.feature in (STATE, ACTION) or len(keys) > 1:
                raise UsageError(f"{said}: {keys[0]} holds pictures, which make a camera of their own")
            self._add_mapped_camera(mapped, keys[0], "depth" if kind == "depth" else "colour")
        else:
            self._add_mapped_column(mapped, keys, said)

    def _add_mapped_camera(self, mapped: Mapped, key: str, kind: naming.Kind) -> None:
        if mapped.camera in self.taken:
            raise UsageError(f"--map gives {mapped.camera} twice")
        usual = next((camera for camera in self.known.cameras if camera.key == key), None)
        camera = usual or self._guessed(key, kind, say=mapped.depth_unit is None and mapped.bgr is None)
        unit = mapped.depth_unit or camera.depth_unit
        camera = replace(camera, feature=mapped.camera, depth_unit=unit, range=mapped.range)
        self._add_camera(camera if mapped.bgr is None else replace(camera, bgr=mapped.bgr))

    def _add_mapped_column(self, mapped: Mapped, keys: tuple[str, ...], said: str) -> None:
        for key in keys:
            if not self.arrays[key].is_column or (len(keys) > 1 and not self.arrays[key].is_number):
                raise UsageError(f"{said}: {key} holds {self.arrays[key]}, not numbers for each frame")
        entry = self._entry(mapped.feature, keys)
        if mapped.names and (len(mapped.names),) != entry.shape:
            raise UsageError(f"{said}: {len(mapped.names)} names are given, but the feature is {entry}")
        delta = entry.delta if mapped.delta is None else mapped.delta
        self._add(Column(mapped.feature, keys, replace(entry, names=mapped.names or entry.names, delta=delta)))

    def add_known(self) -> None:
        mapped = set(self.used)
        self._refuse_halves()
        for feature, keys in self.known.columns.items():
            usable = all(key in self.arrays and self.arrays[key].is_column for key in keys)
            usable = usable and self.known.left_out.keys().isdisjoint(keys)
            if usable and feature not in self.taken and (feature in (STATE, ACTION) or not self.used.issuperset(keys)):
                self._add(Column(feature, keys, self._entry(feature, keys), feature in self.known.incidental))
                if feature in self.known.notes:
                    self.notices.append(self.known.notes[feature])
        for camera in self.known.cameras:
            if camera.key in self.arrays and camera.key not in mapped:
                self._add_camera(replace(camera, feature=self._free(camera.feature)))

    def _refuse_halves(self) -> None:
        """Part of a state or an action is neither passed off as the whole nor quietly renamed."""
        halves, lacking = {}, {}
        for feature, keys in self.known.columns.items():
            held = [key for key in keys if key in self.arrays]
            if feature not in self.taken and 0 < len(held) < len(keys):
                halves[feature] = "+".join(held)
                lacking.update({key: feature for key in keys if key not in held and key not in lacking})
        if halves:
            cause = " and ".join(f"has no {key}, which is part of {feature}" for key, feature in lacking.items())
            flags = " ".join(f"--map {feature}={keys}" for feature, keys in halves.items())
            raise DataError.at("", cause, f"to do without it, pass {flags}")

    def add_pictures(self, key: str) -> bool:
        """Deal with a dataset that nothing has claimed, unless it may be a column."""
        kind = naming.picture_kind(key, self.arrays[key])
        if key in self.known.left_out:
            self.left_out[key] = self.known.left_out[key]
        elif kind == "labels":
            self.left_out[key] = "as video would blur their labels"
        elif kind:
            self._add_camera(replace(self._guessed(key, kind), feature=self._free(naming.camera_name(key, kind))))
        return bool(kind) or key in self.known.left_out

    def length(self, rest: list[str]) -> int:
        """The number of rows that most datasets have; or the action's, where the others end one row later."""
        per_frame = [key for key in rest if key.startswith(self.known.per_frame)]
        claimed = [*(key for column in self.columns for key in column.keys), *(c.key for c in self.cameras)]
        rows = Counter(self.arrays[key].rows for key in [*claimed, *per_frame] or rest)
        length = rows.most_common(1)[0][0] if rows else 0
        actions = [self.arrays[column.keys[0]].rows for column in self.columns if column.feature == ACTION]
        return length - 1 if self.known.final_observation and actions == [length - 1] else length

    def is_constant(self, key: str, length: int) -> bool:
        """Whether a dataset holds one value for the whole episode."""
        array = self.arrays[key]
        return not array.shape or (array.is_single and length > 1 and not key.startswith(self.known.per_frame))

    def add_column(self, key: str, length: int) -> None:
        array = self.arrays[key]
        fits = 0 <= array.rows - length <= self.known.final_observation
        if not array.is_column or not (fits or key.startswith(self.known.per_frame)):
            self.left_out[key] = "as they do not hold numbers or text for each frame"
        elif array.width > _MAX_UNMAPPED_WIDTH or len(array.shape) > 1 + _MAX_DIMENSIONS:
            self.left_out[key] = "as they are too large for a table's column"
        else:
            feature = self._free(naming.column_name(key))
            self._add(Column(feature, (key,), self._entry(feature, (key,))))

    def finish(self, task: str | None, length: int) -> Layout:
        spare = int(self.known.final_observation)
        if spare and any(self.arrays[key].rows == length + 1 for key in self.used):
            self.notices.append("observations have one more row than actions: the last, which has none, is left out")
        columns = sorted(self.columns, key=lambda column: (column.feature != STATE, column.feature != ACTION))
        shapes = {column.feature: self.arrays[column.keys[0]].shape for column in columns}
        self.notices += stacked_notice(shapes.get(STATE, ()), shapes.get(ACTION, ()))
        return Layout(
            tuple(columns),
            tuple(self.cameras),
            task,
            spare,
            tuple(self.notices),
            tuple(self.constants),
            find_clocks(self.arrays, length, ((column.keys, column.entry) for column in columns)),
            tuple(self.left_out.items()),
        )

    def _add(self, column: Column) -> None:
        self.columns.append(column)
        self.taken.add(column.feature)
        self.used.update(column.keys)

    def _add_camera(self, camera: Pictures) -> None:
        array = self.arrays[camera.key]
        form: Form = "files" if array.still else "planes" if guesses.channels_first(array.shape) else "array"
        if form == "planes":
            self.notices.append(f"{camera.key} is read as (frames, channels, height, width)")
        floats = array.dtype.kind == "f" and not camera.depth_unit
        self.cameras.append(replace(camera, form=form, upside_down=self.known.upside_down, floats=floats))
        self.taken.add(camera.feature)
        self.used.add(camera.key)

    def _free(self, name: str) -> str:
        names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        return next(name for name in names if name not in self.taken)

    def _guessed(self, key: str, kind: naming.Kind, say: bool = True) -> Pictures:
        if kind != "depth":
            notice = guesses.named_bgr(key)
            self.notices += [notice] if notice and say else []
            return Pictures("", key, bgr=bool(notice))
        unit, notice = guesses.depth_unit(key, self.arrays[key].dtype)
        self.notices += [notice] if say else []
        return Pictures("", key, depth_unit=unit)

    def _entry(self, feature: str, keys: tuple[str, ...]) -> Feature:
        parts = [self.arrays[key] for key in keys]
        if not all(part.is_number for part in parts):
            return Feature("string")
        shape = (parts[0].shape[1:] or (1,)) if len(parts) == 1 else (sum(part.width for part in parts),)
        names: list[str] = []
        rotations: list[Rotation] = []
        deltas, named = set(), len(keys) > 1
        for key, part, stem in zip(keys, parts, naming.stems_of(keys)):
            meaning = self.known.meanings.get(key, Meaning())
            if meaning.names and len(meaning.names) != part.width:
                meaning = Meaning(delta=meaning.delta)
            rotations += [replace(rotation, start=len(names) + rotation.start) for rotation in meaning.rotations]
            names += meaning.names or naming.numbered(stem, min(part.width, _MAX_UNMAPPED_WIDTH))
            deltas.add(meaning.delta)
            named = named or bool(meaning.names)
        delta = deltas.pop() if len(deltas) == 1 and feature.split(".")[0] == ACTION else None
        dtype = np.result_type(*(part.dtype for part in parts)).name
        labels = tuple(names) if named and (len(names),) == shape else None
        return Feature(dtype, shape, labels, delta, tuple(rotations) if len(shape) == 1 else ())
