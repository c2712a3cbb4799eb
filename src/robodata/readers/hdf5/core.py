"""Lists the episodes of HDF5 files, given a function that says what one file holds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import h5py

from robodata.episode import ACTION, EpisodeRef, Schema, Source, as_rate, rate_number
from robodata.errors import DataError, Problem, UsageError, WarningText, some
from robodata.inventory import Inventory
from robodata.options import Describe
from robodata.readers.common_schema import Entries, common_schema
from robodata.readers.files import episode_numbers, root_of
from robodata.readers.hdf5 import access
from robodata.readers.hdf5.detect import GENERIC, layout_of_file
from robodata.readers.hdf5.groups import FileLister, Found
from robodata.readers.hdf5.load import Detail, Loader
from robodata.readers.layout.images import FloatImages, find_ranges
from robodata.readers.layout.listed import Listed
from robodata.readers.layout.mapping import KeyMap, read_map
from robodata.readers.layout.roles import doubt
from robodata.readers.layout.timed import clock_keys, on_clocks
from robodata.readers.streams.clocks import ClockOptions as Options

__all__ = ["Found", "Options", "scan"]

Survey = Callable[[h5py.File, Path, KeyMap], Iterable[Found]]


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
    for item, _ in listing.readable():
        item.ref = replace(item.ref, detail=Detail(item.layout, item.group, item.part))

    read_at = fps if describe.src_fps is None else as_rate(describe.src_fps)
    loader = Loader(root, describe.color is None, describe.orient is None, read_at)
    ranges = find_ranges(listing.float_images(loader))
    source = Source(root, Schema({}, {}), (), replace(loader, ranges=ranges), inventory=listing.inventory)
    schema, refs, faults = common_schema([(item.ref, item.entries) for item in listing.items], source.where)
    numbers = episode_numbers([f"{ref.file}/{ref.key}" if ref.key else ref.file for ref in refs])
    refs = [
        replace(ref, number=number, faults=tuple(replace(fault, where=source.where(ref)) for fault in ref.faults))
        for ref, number in zip(refs, numbers)
    ]
    source = replace(
        source,
        schema=replace(schema, fps=fps, robot=robot),
        episodes=refs,
        faults=(*listing.unclear_roles(source), *faults),
        notices=(*listing.keymap.notices, *listing.notices, *ranges.notices()),
        files=[*listing.keymap.files, *listing.side_files],
    )
    return on_clocks(source, describe)


@dataclass
class _Listing:
    form: str
    describe: Describe
    keymap: KeyMap
    items: list[Listed] = field(default_factory=list)
    notices: dict[str, None] = field(default_factory=dict)
    keys: dict[str, None] = field(default_factory=dict)  # all that the map may name
    shared: dict[Any, Any] = field(default_factory=dict)  # most episodes have one layout, and share its memory
    side_files: dict[Path, None] = field(default_factory=dict)
    inventory: Inventory = field(default_factory=Inventory)

    def add_file(self, path: Path, name: str, survey: Survey) -> None:
        try:
            with access.open_file(path) as file:
                self._check_form(file)
                groups = list(survey(file, path, self.keymap))
                lister = FileLister(file, path, self.describe, self.keymap, self.inventory, self.notices, self.keys)
                for found in groups:
                    ref = EpisodeRef(0, name, 0, found.group, split=found.split, subsets=found.subsets)
                    self.side_files.update(dict.fromkeys(found.files))
                    try:
                        self.items += [self._sharing(item) for item in lister.episodes(found, ref)]
                    except (DataError, *access.DAMAGE) as error:
                        self._add_unreadable(ref, error)
                lister.account_for_the_rest(groups)
        except (DataError, *access.DAMAGE) as error:
            self._add_unreadable(EpisodeRef(0, name, 0), error)

    def _sharing(self, item: Listed) -> Listed:
        item.layout = self.shared.setdefault(item.layout, item.layout)
        item.entries = self.shared.setdefault(tuple((item.entries or {}).items()), item.entries)
        item.arrays = self.shared.setdefault(("arrays", *item.arrays.items()), item.arrays)
        return item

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
        self.items.append(Listed(replace(ref, faults=error.problems if isinstance(error, DataError) else damaged)))

    def readable(self) -> list[tuple[Listed, Entries]]:
        return [(item, item.entries) for item in self.items if item.entries is not None]

    def check_map(self) -> None:
        """A key that no episode has is mistyped. `common_schema` finds the episodes that lack one."""
        if readable := self.readable():
            self.keymap.resolved(self.keys)
        for mapped in self.keymap.features if readable else ():
            if not any(mapped.feature in entries or mapped.camera in entries for _, entries in readable):
                raise UsageError(f"--map {mapped.feature}: no episode has all of {some(mapped.keys)}")

    def drop_incidental(self) -> None:
        readable = self.readable()
        layouts = {item.layout for item, _ in readable}
        for feature in sorted({c.feature for layout in layouts for c in layout.columns if c.incidental}):
            if len({getattr(entries.get(feature), "shape", None) for _, entries in readable}) == 1:
                continue
            self.notices[WarningText(f"{feature} is left out, as its size differs between episodes")] = None
            for item, entries in self.readable():
                layout = item.layout
                layout = replace(layout, columns=tuple(c for c in layout.columns if c.feature != feature))
                faults = tuple(fault for fault in item.ref.faults if fault.feature != feature)
                item.ref = replace(item.ref, faults=faults)
                item.layout = self.shared.setdefault(layout, layout)
                item.entries = {key: entry for key, entry in entries.items() if key != feature}

    def one_rate(self, usual: Fraction | None) -> Fraction | None:
        """The rate of most episodes. Any other is a fault, unless the user gives the rate of all."""
        if self.keymap.fps or clock_keys(self.describe):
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
            self.notices[
                WarningText(f"the files name the robots {some(robots)}; {robot} is recorded, unless --robot says")
            ] = None
        return robot

    def one_kind_of_action(self) -> None:
        kinds = [(item, getattr(entries.get(ACTION), "delta", None)) for item, entries in self.readable()]
        counts = Counter(delta for _, delta in kinds if delta is not None)
        words = {True: "changes", False: "targets"}
        for item, delta in kinds if len(counts) > 1 else ():
            if delta is not None and delta != counts.most_common(1)[0][0]:
                cause = f"its actions are {words[delta]}, and those of other episodes are {words[not delta]}"
                item.fault(cause, "convert the two kinds apart", ACTION)

    def float_images(self, loader: Loader) -> Iterator[FloatImages]:
        """Yield the cameras whose range must be found from their values."""
        for item, _ in self.readable():
            faulty = {fault.feature for fault in item.ref.faults}
            for camera in item.layout.cameras:
                if camera.floats and not camera.range and faulty.isdisjoint((None, camera.feature)):
                    opener, _ = loader.opener(item.ref, camera)
                    frame_bytes = item.arrays[camera.key].row_bytes
                    yield FloatImages(item.ref.file, camera.key, opener, item.ref.length, frame_bytes)

    def unclear_roles(self, source: Source) -> list[Problem]:
        """Return the error for files of no known layout whose names do not show the state and the action."""
        item = next((item for item, _ in self.readable() if item.ref.length), None)
        if item is None or self.form != GENERIC or self.keymap.features:
            return []
        unsure = doubt(item.arrays, item.ref.length)
        return [Problem(source.where(item.ref), *unsure)] if unsure else []
