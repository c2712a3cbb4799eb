"""Lists the episodes in the groups of one open HDF5 file, and accounts for everything else in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import h5py

from robodata.episode import EpisodeRef
from robodata.errors import DataError, WarningText
from robodata.inventory import Inventory, Kind
from robodata.options import Describe
from robodata.readers.hdf5 import access
from robodata.readers.layout import guesses, naming
from robodata.readers.layout.arrays import WHOLE, Arrays, Read, rate_error, rate_of
from robodata.readers.layout.episodes import Split, split_episodes
from robodata.readers.layout.fields import COUNTS, episode_fields, stored_values
from robodata.readers.layout.listed import EpisodeLister, Listed
from robodata.readers.layout.mapping import KeyMap
from robodata.readers.layout.records import Known
from robodata.readers.layout.timed import clock_keys

_METADATA_GROUPS = ("meta", "metadata")  # what these say counts as said of the episode that holds them
_METADATA_PREFIXES = ("", *(f"{name}/" for name in _METADATA_GROUPS))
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
    may_guess: bool = False  # whether done flags and the like may cut it too, and not only an array named for that
    used: tuple[str, ...] = ()  # attributes, and members outside the group, that the format has dealt with
    fields: Mapping[str, Any] = field(default_factory=dict)  # from a side file
    files: tuple[Path, ...] = ()  # side files that were read
    unused_entries: tuple[str, ...] = ()  # of those


class _Facts:
    """An episode's single values and attributes, and those of the groups above it. Remembers which are used."""

    def __init__(self, constants: dict[str, Any], attributes: list[tuple[str, dict[str, Any]]], used: set[str]) -> None:
        self.constants, self._attributes, self._used = constants, attributes, used

    def take(self, names: Sequence[str], parse: Callable[[Any], Any]) -> Any:
        """Return the nearest value under one of the names, if `parse` makes anything of it."""
        for name in (prefix + name for prefix in _METADATA_PREFIXES for name in names):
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


def _metadata_of(group: h5py.Group, inner_attributes: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Return the attributes of each member such as `metadata` that has any."""
    holders = {name.partition("@")[0] for name in inner_attributes}
    return {name: access.attributes_of(group[name]) for name in _METADATA_GROUPS if name in holders}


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

    def __post_init__(self) -> None:
        self._lister = EpisodeLister(self.keymap, self.inventory, self.notices, clock_keys(self.describe))

    def episodes(self, found: Found, ref: EpisodeRef) -> Iterator[Listed]:
        """Yield the episode of a group, or its episodes if it holds several."""
        group = access.member(self.file, found.group)
        if not isinstance(group, h5py.Group):
            raise DataError.at("", "is not a group of datasets")
        contents, read = access.contents_of(group, found.skip), access.row_reader(group)
        split = Split([(WHOLE, contents.arrays)])
        if found.may_hold_several:
            split = split_episodes(contents.arrays, read, self.keymap, found.may_guess)
        self.notices.update(dict.fromkeys((*found.notices, *split.notices)))
        self.inventory.account("array", split.left_out, reasons=split.left_out)
        self.inventory.account("array", contents.others, reasons=dict.fromkeys(contents.others, _NO_DATA))
        metadata = _metadata_of(group, contents.attributes)
        handled = {f"{name}@{key}" for name in _METADATA_GROUPS for key in metadata.get(name, ())}
        self.inventory.account("attribute", contents.attributes, handled)
        self.inventory.account("entry", found.unused_entries)
        attributes = self._attributes_from(found.group, group)
        own_attributes = attributes[0][1]
        for name, held in metadata.items():
            own_attributes.update({f"{name}/{key}" if key in own_attributes else key: v for key, v in held.items()})
        for part, arrays in split.episodes:
            self.keys.update(dict.fromkeys(arrays))
            own, read_part = replace(ref, key=f"{ref.key} {part.name}".strip()), part.reader(read)
            item = self._lister.episode(own, arrays, read_part, found.known(arrays), split.per_episode)
            item.group, item.part = found.group, part
            self._describe(item, found, attributes, read_part)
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

    def _describe(self, item: Listed, found: Found, attributes: list[tuple[str, dict[str, Any]]], read: Read) -> None:
        """Fill in the episode's rate, robot, task and fields."""
        facts = _Facts(stored_values(item.layout.constants, item.arrays, read), attributes, self._used_attributes)
        item.fps = found.fps or facts.take(naming.RATE_NAMES, rate_of)
        is_needed = not (item.fps or self.describe.src_fps or self.keymap.fps or item.layout.rows)
        if is_needed and (error := facts.take(naming.RATE_NAMES, rate_error)):
            item.fault(error, "pass --src-fps N")
        item.robot = facts.take(naming.ROBOT_NAMES, access.text_of) or found.robot
        self._set_task(item, found, None if item.is_too_large else self._task(item, found, facts, read))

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
                self.notices[WarningText(f"{key} holds neither one text nor one a frame; its first is the task")] = None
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
            self.notices[WarningText(f"episodes without task text take their environment's name. {remedy}")] = None

    def account_for_the_rest(self, groups: Sequence[Found]) -> None:
        """Report the members and attributes of the file that belong to no episode and were not used."""
        used = {*COUNTS, *(name for found in groups for name in found.used)}
        others = access.outside(self.file, {found.group for found in groups})
        self.inventory.account("array", others, used, dict.fromkeys(others, _OUTSIDE))
        for group, attributes in self._attributes.items():
            names = [f"{group}@{name}" for name in attributes if name not in used]
            self.inventory.account("attribute", names, self._used_attributes)
