"""Lists the episodes of HDF5 files, given a function that says what one file holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import h5py

from robodata.episode import ACTION, Camera, EpisodeRef, Feature, Schema, Source, rate_number
from robodata.errors import DataError, Problem, UsageError, some
from robodata.options import Describe
from robodata.readers import guesses
from robodata.readers.agree import Entries, agree
from robodata.readers.files import episode_numbers, root_of
from robodata.readers.hdf5 import access, naming
from robodata.readers.hdf5.detect import GENERIC, layout_of_file
from robodata.readers.hdf5.layout import Arrays, Known, Layout, lay_out
from robodata.readers.hdf5.load import Loader, read_texts
from robodata.readers.mapping import KeyMap, read_map

MAX_SIDE = 8192
MAX_COLUMN_BYTES = 2 << 30  # of one dataset of one episode, which is loaded whole


@dataclass(frozen=True)
class Found:
    """One episode of a file. What is None here is looked for in the attributes of its group and of those above."""

    known: Callable[[Arrays], Known]
    group: str = ""
    task: str | None = None
    environment: str | None = None  # its name serves as the task if nothing else does
    fps: Fraction | None = None
    robot: str | None = None
    split: str = "train"
    subsets: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()  # groups that are not looked into
    notices: tuple[str, ...] = ()


Survey = Callable[[h5py.File, Path, KeyMap], Iterable[Found]]


@dataclass
class _Listed:
    ref: EpisodeRef
    entries: Entries | None = None  # None if the episode cannot be listed
    fps: Fraction | None = None
    robot: str | None = None

    def fault(self, cause: str, remedy: str = "", feature: str | None = None) -> None:
        self.ref = replace(self.ref, faults=(*self.ref.faults, Problem("", cause, remedy, feature)))


def scan(path: Path, describe: Describe, form: str, survey: Survey, usual_fps: Fraction | None = None) -> Source:
    """List every HDF5 file under `path`. A file that cannot be listed counts as one faulty episode."""
    files, root = list(access.hdf5_files(path)), root_of(path)
    if not files:
        raise DataError.at(path, "holds no HDF5 files (.hdf5 or .h5)" if path.is_dir() else "is not an HDF5 file")
    listing = _Listing(form, describe, read_map(describe.map))
    for file in files:
        listing.add_file(file, file.relative_to(root).as_posix(), survey)
    listing.check_map()
    listing.drop_incidental()
    fps, robot = listing.one_rate(usual_fps), listing.one_robot()
    listing.one_kind_of_action()

    source = Source(root, Schema({}, {}), (), Loader(root, describe.color is None, describe.orient is None))
    schema, refs, faults = agree([(item.ref, item.entries) for item in listing.items], source.where)
    numbers = episode_numbers([f"{ref.file}/{ref.key}" if ref.key else ref.file for ref in refs])
    refs = [
        replace(ref, number=number, faults=tuple(replace(fault, where=source.where(ref)) for fault in ref.faults))
        for ref, number in zip(refs, numbers)
    ]
    schema, notices = replace(schema, fps=fps, robot=robot), tuple(listing.notices)
    return replace(source, schema=schema, episodes=refs, faults=faults, notices=notices, files=listing.keymap.files)


@dataclass
class _Listing:
    form: str
    describe: Describe
    keymap: KeyMap
    items: list[_Listed] = field(default_factory=list)
    notices: dict[str, None] = field(default_factory=dict)
    keys: dict[str, None] = field(default_factory=dict)  # all that the map may name
    shared: dict[Any, Any] = field(default_factory=dict)  # most episodes have one layout, and share its memory

    def add_file(self, path: Path, name: str, survey: Survey) -> None:
        try:
            with access.open_file(path) as file:
                self._check_form(file)
                for found in list(survey(file, path, self.keymap)):
                    ref = EpisodeRef(0, name, 0, found.group, split=found.split, subsets=found.subsets)
                    try:
                        self.items.append(self._episode(file, found, ref, path.parent.name))
                    except (DataError, *access.DAMAGE) as error:
                        self._add_unreadable(ref, error)
        except (DataError, *access.DAMAGE) as error:
            self._add_unreadable(EpisodeRef(0, name, 0), error)

    def _check_form(self, file: h5py.File) -> None:
        """Layouts differ in colour order and in which way is up, so one is never read as another unasked."""
        try:
            own = self.form if self.describe.src else layout_of_file(file)
        except (DataError, *access.DAMAGE):
            return  # it is reported with the episode that it concerns
        if own not in (self.form, GENERIC):
            cause = f"has the layout of {own}, and other files that of {self.form}"
            raise DataError.at("", cause, "pass the files of each layout as a path of their own")

    def _add_unreadable(self, ref: EpisodeRef, error: Exception) -> None:
        damaged = (Problem("", f"the HDF5 file is damaged: {error}"),)
        self.items.append(_Listed(replace(ref, faults=error.problems if isinstance(error, DataError) else damaged)))

    def _episode(self, file: h5py.File, found: Found, ref: EpisodeRef, folder: str) -> _Listed:
        group = access.member(file, found.group)
        if not isinstance(group, h5py.Group):
            raise DataError.at("", "is not a group of datasets")
        arrays = access.arrays_of(group, found.skip)
        self.keys.update(dict.fromkeys(arrays))
        layout, length = lay_out(arrays, found.known(arrays), self.keymap)
        self.notices.update(dict.fromkeys((*found.notices, *layout.notices)))

        def stored(names: Sequence[str]) -> Any:
            key = next((name for name in names if name in arrays and not arrays[name].shape), None)
            return group[key][()] if key else access.attribute(group, names)

        item = _Listed(replace(ref, length=length, detail=self.shared.setdefault(layout, layout)))
        item.fps = found.fps or access.rate_of(stored(naming.RATE_NAMES))
        item.robot = access.text_of(stored(naming.ROBOT_NAMES)) or found.robot
        entries = _measure(item, arrays, layout)
        item.entries = self.shared.setdefault(tuple(entries.items()), entries)
        if task := self._task(item, group, found):
            item.ref = replace(item.ref, task=task)
        elif found.environment:
            item.ref = replace(item.ref, task=found.environment)
            if not (self.describe.task or self.describe.tasks):
                remedy = "Pass --task TEXT or --tasks FILE to label them"
                self.notices[f"episodes without task text take their environment's name. {remedy}"] = None
        else:
            item.ref = replace(item.ref, task=folder, task_from="folder")
        return item

    def _task(self, item: _Listed, group: h5py.Group, found: Found) -> str | None:
        key, length = item.ref.detail.task, item.ref.length
        if key:
            rows = (group[key].shape or (1,))[0]
            if rows != 1 and not 0 <= rows - length <= item.ref.detail.spare_rows:
                self.notices[f"{key} holds neither one text nor one a frame; its first is the task"] = None
                item.ref = replace(item.ref, detail=replace(item.ref.detail, task=None))
            if text := next(filter(None, read_texts(group[key], length)), None):
                return text
        elif self.keymap.task:
            if text := access.text_of(access.attribute(group, [self.keymap.task])):
                self.keys[self.keymap.task] = None
                return text
            item.fault(f"has no dataset or attribute {self.keymap.task}, which --map names as the task")
        return found.task or access.text_of(access.attribute(group, guesses.TASKS))

    def readable(self) -> list[tuple[_Listed, Entries]]:
        return [(item, item.entries) for item in self.items if item.entries is not None]

    def check_map(self) -> None:
        """A key that no episode has is mistyped. Episodes that lack one which others have are found by `agree`."""
        if readable := self.readable():
            self.keymap.resolved(self.keys)
        for mapped in self.keymap.features if readable else ():
            if not any(mapped.feature in entries or mapped.camera in entries for _, entries in readable):
                raise UsageError(f"--map {mapped.feature}: no episode has all of {some(mapped.keys)}")

    def drop_incidental(self) -> None:
        readable = self.readable()
        layouts = {item.ref.detail for item, _ in readable}
        for feature in sorted({c.feature for layout in layouts for c in layout.columns if c.incidental}):
            if len({getattr(entries.get(feature), "shape", None) for _, entries in readable}) == 1:
                continue
            self.notices[f"{feature} is left out, as its size differs between episodes"] = None
            for item, entries in self.readable():
                layout = item.ref.detail
                layout = replace(layout, columns=tuple(c for c in layout.columns if c.feature != feature))
                faults = tuple(fault for fault in item.ref.faults if fault.feature != feature)
                item.ref = replace(item.ref, detail=self.shared.setdefault(layout, layout), faults=faults)
                item.entries = {key: entry for key, entry in entries.items() if key != feature}

    def one_rate(self, usual: Fraction | None) -> Fraction | None:
        """The rate of most episodes. Any other is a fault, unless the user gives the rate of all."""
        if self.keymap.fps:
            return self.keymap.fps
        rates = [(item, item.fps or usual) for item, _ in self.readable()]
        counts = Counter(rate for _, rate in rates if rate)
        fps = counts.most_common(1)[0][0] if counts else usual
        for item, rate in rates:
            if fps and rate != fps and self.describe.src_fps is None:
                if rate:
                    cause, remedy = f"is at {rate_number(rate)} fps", "pass the files as separate paths, and --fps N"
                else:
                    cause, remedy = "does not store its frame rate", "pass --src-fps N"
                item.fault(f"{cause}, and other episodes are at {rate_number(fps)} fps", remedy)
        return fps

    def one_robot(self) -> str | None:
        robots = Counter(item.robot for item in self.items if item.robot)
        robot = self.keymap.robot or (robots.most_common(1)[0][0] if robots else None)
        if len(robots) > 1 and not (self.keymap.robot or self.describe.robot):
            self.notices[f"the files name the robots {some(robots)}; {robot} is recorded, unless --robot says"] = None
        return robot

    def one_kind_of_action(self) -> None:
        kinds = [(item, getattr(entries.get(ACTION), "delta", None)) for item, entries in self.readable()]
        counts = Counter(delta for _, delta in kinds if delta is not None)
        words = {True: "changes", False: "targets"}
        for item, delta in kinds if len(counts) > 1 else ():
            if delta is not None and delta != counts.most_common(1)[0][0]:
                cause = f"its actions are {words[delta]}, and those of other episodes are {words[not delta]}"
                item.fault(cause, "convert the two kinds apart", ACTION)


def _measure(item: _Listed, arrays: Arrays, layout: Layout) -> Entries:
    """An episode's features. The faults that their shapes show are added to it."""
    entries: dict[str, Feature | Camera] = {column.feature: column.entry for column in layout.columns}
    keys = {column.feature: column.keys for column in layout.columns}

    def fault(feature: str, cause: str) -> None:
        item.fault(cause, f"pass --drop {feature}", feature)

    for pictures in layout.cameras:
        array = arrays[pictures.key]
        width, height, channels = naming.geometry(array) or (0, 0, 0)
        if not channels:
            fault(pictures.feature, f"{pictures.key} holds {array}, not pictures or JPEG files")
        elif pictures.depth_unit and channels > 1:
            fault(pictures.feature, f"{pictures.key} holds colour pictures, not depth")
        elif max(width, height) > MAX_SIDE:
            fault(pictures.feature, f"{pictures.key} is {width}x{height}, over the limit of {MAX_SIDE} a side")
        else:
            keys[pictures.feature] = (pictures.key,)
        entries[pictures.feature] = Camera(width, height, depth_unit=pictures.depth_unit)

    length = item.ref.length
    usual = next((key for used in keys.values() for key in used if arrays[key].rows == length), "the episode")
    for feature, used in keys.items():
        for key in used:
            array = arrays[key]
            if not 0 <= array.rows - length <= (0 if feature == ACTION else layout.spare_rows):
                fault(feature, f"{key} has {array.rows} frames, but {usual} has {length}")
            elif (
                isinstance(entries[feature], Feature) and length * array.width * array.dtype.itemsize > MAX_COLUMN_BYTES
            ):
                item.fault(f"{key} holds {array}, over the limit of {MAX_COLUMN_BYTES >> 30} GiB for a column")
    if not length:
        item.fault("the episode has no frames")
    return entries
