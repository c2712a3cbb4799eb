"""Lists the episodes of HDF5 files, given a function that says what one file holds."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import h5py

from robodata.episode import EpisodeRef, Source, as_rate
from robodata.errors import DataError, Problem
from robodata.options import Describe
from robodata.readers.files import episode_numbers, known_length, root_of
from robodata.readers.hdf5 import access
from robodata.readers.hdf5.detect import GENERIC, layout_of_file
from robodata.readers.hdf5.groups import FileLister, Found
from robodata.readers.hdf5.load import Detail, Loader
from robodata.readers.layout.images import FloatImages, find_ranges
from robodata.readers.layout.listed import Listed
from robodata.readers.layout.listing import Listing
from robodata.readers.layout.mapping import KeyMap, read_map
from robodata.readers.layout.timed import on_clocks
from robodata.readers.streams.clocks import ClockOptions as Options

__all__ = ["Found", "Options", "scan"]

Survey = Callable[[h5py.File, Path, KeyMap], Iterable[Found]]

_ALWAYS_OPENED = 8  # files, so that new ones are compared with some that a dataset has already


def scan(path: Path, describe: Describe, form: str, survey: Survey, usual_fps: Fraction | None = None) -> Source:
    """List every HDF5 file under `path`. A file that cannot be listed counts as one faulty episode."""
    files, root = list(access.hdf5_files(path)), root_of(path)
    if not files:
        raise DataError.at(path, "holds no HDF5 files (.hdf5 or .h5)" if path.is_dir() else "is not an HDF5 file")
    listing = _Listing(describe, read_map(describe.map), form=form)
    is_known = None if describe.src_option else known_length.get()
    unopened: dict[int, EpisodeRef] = {}  # by their place among all episodes
    for at, file in enumerate(files):
        name = file.relative_to(root).as_posix()
        if is_known and at >= _ALWAYS_OPENED and (length := is_known(root, name)):
            unopened[len(listing.items) + len(unopened)] = EpisodeRef(0, name, length)
        else:
            listing.add_file(file, name, survey)
    fps, robot = listing.settle(usual_fps)
    for item, _ in listing.readable():
        item.ref = replace(item.ref, detail=Detail(item.layout, item.group, item.part))

    read_at = fps if describe.src_fps is None else as_rate(describe.src_fps)
    loader = Loader(root, describe.color is None, describe.orient is None, read_at)
    ranges = find_ranges(
        FloatImages(item.ref.file, camera.key, loader.opener(item.ref, camera)[0], item.ref.length, frame_bytes)
        for item, camera, frame_bytes in listing.float_cameras()
    )
    listing.notices.update(dict.fromkeys(ranges.notices()))
    others = _number_episodes(listing.items, unopened)
    source = listing.source(root, replace(loader, ranges=ranges), fps, robot)
    if form == GENERIC:
        source = replace(source, faults=(*listing.unclear_roles(source), *source.faults))
    if others:
        source = replace(source, episodes=sorted([*source.episodes, *others], key=lambda ref: ref.number))
    return on_clocks(source, describe)


def _number_episodes(items: list[Listed], unopened: dict[int, EpisodeRef]) -> list[EpisodeRef]:
    """Number the items as if every file had been opened. Returns the episodes of the other files."""
    opened = iter(items)
    refs = [unopened.get(place) or next(opened).ref for place in range(len(items) + len(unopened))]
    numbers = episode_numbers([f"{ref.file}/{ref.key}" if ref.key else ref.file for ref in refs])
    for item, number in zip(items, (number for place, number in enumerate(numbers) if place not in unopened)):
        item.ref = replace(item.ref, number=number)
    return [replace(ref, number=numbers[place]) for place, ref in unopened.items()]


@dataclass
class _Listing(Listing):
    form: str = GENERIC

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
                        self.add(list(lister.episodes(found, ref)))
                    except (DataError, *access.DAMAGE) as error:
                        self._add_unreadable(ref, error)
                lister.account_for_the_rest(groups)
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
        self.items.append(Listed(replace(ref, faults=error.problems if isinstance(error, DataError) else damaged)))
