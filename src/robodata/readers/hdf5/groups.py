"""Lists the episodes in the groups of one open HDF5 file, and accounts for everything else in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import h5py

from robodata.episode import ACTION, STATE, Camera, EpisodeRef, Feature
from robodata.errors import DataError, Problem
from robodata.inventory import Inventory, Kind
from robodata.options import MAX_SIDE, Describe
from robodata.readers import guesses
from robodata.readers.agree import Entries
from robodata.readers.hdf5 import access
from robodata.readers.hdf5.layout import Known, Layout, Meaning, Pictures, lay_out
from robodata.readers.layout import naming, values
from robodata.readers.layout.arrays import WHOLE, Array, Arrays, Part, Read, rate_error, rate_of, size_errors
from robodata.readers.layout.episodes import Split, split_episodes
from robodata.readers.layout.fields import COUNTS, episode_fields, stored_values
from robodata.readers.mapping import KeyMap

_OUTSIDE = "as they lie outside the episodes' groups"
_NO_DATA = "as they are links to nothing, or named types"


@dataclass(frozen=True)
class Found:
    """One episode's group. What is None here is looked for in its attributes and in those of the groups above."""

    known: Callable[[Arrays], Known]
    group: str = ""
    task: str | None = None
    environment: str | None = None  # its name serves as the task if nothing else does
    fps: Fraction | None = None
    robot: str | None = None
    split: str = "train"
    subsets: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()  # members that are not looked into, since they add nothing or have their own notice
    notices: tuple[str, ...] = ()
    may_hold_several: bool = False  # whether to look for episodes that are numbered or laid end to end
    used: tuple[str, ...] = ()  # attributes, and members outside the group, that the format has dealt with
    fields: Mapping[str, Any] = field(default_factory=dict)  # from a side file
    files: tuple[Path, ...] = ()  # side files that were read
    unused_entries: tuple[str, ...] = ()  # of those


@dataclass
class Listed:
    ref: EpisodeRef
    entries: Entries | None = None  # None if the episode cannot be listed
    layout: Layout = field(default_factory=lambda: Layout((), ()))
    arrays: Arrays = field(default_factory=dict)
    group: str = ""
    part: Part = WHOLE
    fps: Fraction | None = None
    robot: str | None = None

    def fault(self, cause: str, remedy: str = "", feature: str | None = None) -> None:
        self.ref = replace(self.ref, faults=(*self.ref.faults, Problem("", cause, remedy, feature)))


class _Facts:
    """An episode's single values and attributes, and those of the groups above it. Remembers which are used."""

    def __init__(self, constants: dict[str, Any], attributes: list[tuple[str, dict[str, Any]]], used: set[str]) -> None:
        self.constants, self._attributes, self._used = constants, attributes, used

    def take(self, names: Sequence[str], parse: Callable[[Any], Any]) -> Any:
        """Return the nearest value under one of the names, if `parse` makes anything of it."""
        for name in names:
            if name in self.constants and (value := parse(self.constants[name])):
                del self.constants[name]
                return value
        for group, attributes in self._attributes:
            held = {name.lower(): name for name in attributes}
            for name in (held[name.lower()] for name in names if name.lower() in held):
                if value := parse(attributes[name]):
                    self._used.add(f"{group}@{name}")
                    return value
        return None


@dataclass
class FileLister:
    file: h5py.File
    path: Path
    describe: Describe
    keymap: KeyMap
    inventory: Inventory
    notices: dict[str, None]
    keys: dict[str, None]  # all that the map may name
    _attributes: dict[str, dict[str, Any]] = field(default_factory=dict)  # by group
    _used_attributes: set[str] = field(default_factory=set)  # as group@name
    _wrong_delta: bool | None = None  # whether the values contradict it; the first episode decides for the file

    def episodes(self, found: Found, ref: EpisodeRef) -> Iterator[Listed]:
        """Yield the episode of a group, or its episodes if it holds several."""
        group = access.member(self.file, found.group)
        if not isinstance(group, h5py.Group):
            raise DataError.at("", "is not a group of datasets")
        contents, read = access.contents_of(group, found.skip), access.row_reader(group)
        split = Split([(WHOLE, contents.arrays)])
        if found.may_hold_several:
            # In a group that is an episode, a done flag can only say that the goal is reached.
            split = split_episodes(contents.arrays, read, self.keymap, may_guess=not found.group)
        self.notices.update(dict.fromkeys((*found.notices, *split.notices)))
        self.inventory.account("array", split.left_out, reasons=split.left_out)
        self.inventory.account("array", contents.others, reasons=dict.fromkeys(contents.others, _NO_DATA))
        self.inventory.account("attribute", contents.attributes)
        self.inventory.account("entry", found.unused_entries)
        attributes = self._attributes_from(found.group, group)
        for part, arrays in split.episodes:
            self.keys.update(dict.fromkeys(arrays))
            known = found.known(arrays)
            layout, length = lay_out(arrays, known, self.keymap, split.per_episode)
            self.notices.update(dict.fromkeys(layout.notices))
            self.inventory.account("array", arrays, layout.used_keys(), dict(layout.left_out))
            own = replace(ref, length=length, key=f"{ref.key} {part.name}".strip())
            item = Listed(own, None, layout, arrays, found.group, part)
            read_part = part.reader(read)
            errors = _size_errors(item)
            self._describe(item, found, attributes, read_part, is_too_large=bool(errors))
            if not errors:
                self._check_delta(item, known, read_part)
            item.entries = _measure(item)
            for error in errors:
                item.fault(error)
            if not errors and values.ends_with_padding(layout.keys_of(ACTION), arrays, read_part, length):
                item.ref = replace(item.ref, length=length - 1)
                self.notices[values.PADDED] = None
            yield item

    def _attributes_from(self, path: str, group: h5py.Group) -> list[tuple[str, dict[str, Any]]]:
        """Return the attributes of a group and of each above it, the nearest first."""
        chain = [(path, access.attributes_of(group))]
        while path:
            path = path.rpartition("/")[0]
            if path not in self._attributes:
                self._attributes[path] = access.attributes_of(self.file[path or "/"])
            chain.append((path, self._attributes[path]))
        return chain

    def _describe(
        self, item: Listed, found: Found, attributes: list[tuple[str, dict[str, Any]]], read: Read, is_too_large: bool
    ) -> None:
        """Fill in the episode's rate, robot, task and fields."""
        facts = _Facts(stored_values(item.layout.constants, item.arrays, read), attributes, self._used_attributes)
        item.fps = found.fps or facts.take(naming.RATE_NAMES, rate_of)
        is_needed = not (item.fps or self.describe.src_fps or self.keymap.fps)
        if is_needed and (error := facts.take(naming.RATE_NAMES, rate_error)):
            item.fault(error, "pass --src-fps N")
        item.robot = facts.take(naming.ROBOT_NAMES, access.text_of) or found.robot
        self._set_task(item, found, None if is_too_large else self._task(item, found, facts, read))

        group, own = attributes[0]
        own = {n: v for n, v in own.items() if n not in found.used and f"{group}@{n}" not in self._used_attributes}
        fields: dict[str, Any] = {}
        by_kind: dict[Kind, Mapping[str, Any]] = {"entry": found.fields, "attribute": own, "array": facts.constants}
        for kind, held in by_kind.items():
            for name, value in episode_fields(held, kind, self.inventory).items():
                if fields.setdefault(name, value) != value:
                    self.inventory.account(kind, [name], reasons={name: "as another value has the same name"})
        item.ref = replace(item.ref, fields=fields)

    def _task(self, item: Listed, found: Found, facts: _Facts, read: Read) -> str | None:
        key, length = item.layout.task, item.ref.length
        if key:
            rows = item.arrays[key].rows if item.arrays[key].shape else 1
            if rows != 1 and not 0 <= rows - length <= item.layout.spare_rows:
                self.notices[f"{key} holds neither one text nor one a frame; its first is the task"] = None
            if not 0 <= rows - length <= item.layout.spare_rows:
                item.layout = replace(item.layout, task=None)
            if text := next(filter(None, map(access.text_of, read(key, 0, min(rows, length)).ravel())), None):
                return text
        elif self.keymap.task:
            if text := facts.take([self.keymap.task], access.text_of):
                self.keys[self.keymap.task] = None
                return text
            item.fault(f"has no dataset or attribute {self.keymap.task}, which --map names as the task")
        return found.task or facts.take(guesses.TASKS, access.text_of)

    def _set_task(self, item: Listed, found: Found, task: str | None) -> None:
        if task or found.environment:
            item.ref = replace(item.ref, task=task or found.environment)
        else:
            item.ref = replace(item.ref, task=self.path.parent.name, task_from="folder")
        if found.environment and not (task or self.describe.task or self.describe.tasks):
            remedy = "Pass --task TEXT or --tasks FILE to label them"
            self.notices[f"episodes without task text take their environment's name. {remedy}"] = None

    def _check_delta(self, item: Listed, known: Known, read: Read) -> None:
        """Correct the action's `delta` if its values contradict what the file declares."""
        layout = item.layout
        action = next((column for column in layout.columns if column.feature == ACTION), None)
        if action is None or (delta := action.entry.delta) is None:
            return
        if self._wrong_delta is None and item.ref.length > 1:
            keys = action.keys, layout.keys_of(STATE)
            self._wrong_delta = values.contradicts_delta(delta, *keys, item.arrays, read, item.ref.length)
        if not self._wrong_delta:
            return
        by_user = any(mapped.feature == ACTION and mapped.delta is not None for mapped in self.keymap.features)
        self.notices[values.delta_notice(delta, by_user)] = None
        if not by_user:
            meaning = known.meanings.get(action.keys[0], Meaning())
            rotations = meaning.target_rotations if delta and action.entry.names else ()
            corrected = replace(action, entry=replace(action.entry, delta=not delta, rotations=rotations))
            item.layout = replace(layout, columns=tuple(corrected if c is action else c for c in layout.columns))

    def account_for_the_rest(self, groups: Sequence[Found]) -> None:
        """Report the members and attributes of the file that belong to no episode and were not used."""
        used = {*COUNTS, *(name for found in groups for name in found.used)}
        others = access.outside(self.file, {found.group for found in groups})
        self.inventory.account("array", others, used, dict.fromkeys(others, _OUTSIDE))
        for group, attributes in self._attributes.items():
            names = [f"{group}@{name}" for name in attributes if name not in used]
            self.inventory.account("attribute", names, self._used_attributes)


def _size_errors(item: Listed) -> list[str]:
    keys = [key for column in item.layout.columns for key in column.keys]
    keys += [item.layout.task] if item.layout.task and not item.arrays[item.layout.task].is_single else []
    return size_errors({key: item.arrays[key] for key in keys}, item.ref.length)


def _image_error(pictures: Pictures, array: Array) -> str | None:
    width, height, channels = naming.geometry(array) or (0, 0, 0)
    if not channels:
        return f"{pictures.key} holds {array}, not pictures or JPEG files"
    if pictures.depth_unit and channels > 1:
        return f"{pictures.key} holds colour pictures, not depth"
    if max(width, height) > MAX_SIDE:
        return f"{pictures.key} is {width}x{height}, over the limit of {MAX_SIDE} a side"
    return None


def _measure(item: Listed) -> Entries:
    """Return an episode's features. The faults that their shapes show are added to it."""
    layout, arrays, length = item.layout, item.arrays, item.ref.length
    entries: dict[str, Feature | Camera] = {column.feature: column.entry for column in layout.columns}
    keys = [(column.feature, key) for column in layout.columns for key in column.keys]
    for pictures in layout.cameras:
        if error := _image_error(pictures, arrays[pictures.key]):
            item.fault(error, f"pass --drop {pictures.feature}", pictures.feature)
        else:
            keys.append((pictures.feature, pictures.key))
        width, height, _ = naming.geometry(arrays[pictures.key]) or (0, 0, 0)
        entries[pictures.feature] = Camera(width, height, depth_unit=pictures.depth_unit)

    usual = next((key for _, key in keys if arrays[key].rows == length), "the episode")
    for feature, key in keys:
        if not 0 <= arrays[key].rows - length <= (0 if feature == ACTION else layout.spare_rows):
            cause = f"{key} has {arrays[key].rows} frames, but {usual} has {length}"
            item.fault(cause, f"pass --drop {feature}", feature)
    if not length:
        item.fault("the episode has no frames")
    return entries
