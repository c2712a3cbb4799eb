"""NumPy archives of one or several episodes each, with or without an `index.json`."""

from __future__ import annotations

import functools
import itertools
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from robodata.episode import ACTION, STATE, Episode, EpisodeRef, Feature, FrameSource, Schema, Source, as_rate
from robodata.errors import DataError, Problem, WarningText, Within, some
from robodata.formats import npz
from robodata.formats.npz import Archive, Index
from robodata.formats.provenance import ANCESTORS, ORIGINS, RECORD
from robodata.formats.text import read_text
from robodata.inventory import Inventory
from robodata.options import Describe
from robodata.readers.common_schema import Entries, common_schema
from robodata.readers.files import episode_numbers, root_of, walk
from robodata.readers.layout import guesses, naming, roles, values
from robodata.readers.layout.arrays import WHOLE, Array, Arrays, Part, Read, rate_error, rate_of
from robodata.readers.layout.episodes import Split, split_episodes
from robodata.readers.layout.fields import episode_fields, stored_values
from robodata.readers.layout.images import FloatImages, Range, Ranges, Window, find_ranges
from robodata.readers.layout.listed import EpisodeLister, Listed
from robodata.readers.layout.mapping import KeyMap, find_key, read_map
from robodata.readers.layout.records import CameraArray, Layout
from robodata.readers.layout.timed import clock_keys, on_clocks
from robodata.readers.npz.keys import USUAL, column_name, known_of
from robodata.readers.streams.clocks import ClockOptions
from robodata.video.frames import ArrayFrames, Opener, Swapped

Options = ClockOptions

_FILES_SNIFFED = 20
_MAX_ARRAYS = 20_000  # of one episode


def detect(path: Path) -> bool:
    for file in itertools.islice(walk(path, (".npz",)), _FILES_SNIFFED):
        try:
            with npz.open_archive(file) as archive:
                arrays = _arrays_of(archive)
        except DataError:
            return True  # the listing then says what is wrong with it
        lengths = sorted(array.rows for array in arrays.values() if array.shape)
        if any(b - a <= 1 for a, b in itertools.pairwise(lengths)):
            return True
        names = (key.rstrip("0123456789").rstrip("_/") for key in arrays)
        if any(name in (*USUAL[ACTION], *USUAL[STATE]) or roles.is_action_name(name) for name in names):
            return True
    return False


def scan(path: Path, describe: Describe) -> Source:
    root, notices = root_of(path), list[str]()
    has_index = (path / npz.INDEX).is_file()
    index = npz.read_index(path, lambda file: read_text(file, notices)) if has_index else Index()
    found = [file.relative_to(root).as_posix() for file in walk(path, (".npz",))]
    files = index.files or dict(zip(episode_numbers(found), found))
    if not files:
        raise DataError.at(path, "holds no .npz files")
    listing = _Listing(root, describe, read_map(describe.map), index)
    for number, file in files.items():
        listing.add_file(EpisodeRef(number, file, 0, split=index.splits.get(file.removesuffix(".npz"), "train")))
    keymap, inventory = listing.keymap, listing.inventory
    if listing.keys:
        keymap.resolved(listing.keys)  # a key that no file has is mistyped
    inventory.account("entry", index.unused)
    inventory.use_files(root / name for name in (RECORD, ORIGINS, ANCESTORS) if (root / name).is_file())
    if unlisted := sorted(set(found) - set(files.values())):
        notices.append(f"left out, as {npz.INDEX} does not list them: {some(unlisted)}")
        inventory.use_files(root / file for file in unlisted)

    fps, rate_faults = listing.one_rate(path)
    ranges = find_ranges(listing.float_images)
    loader = _Loader(
        root, fps if describe.src_fps is None else as_rate(describe.src_fps), ranges, describe.color is None
    )
    source = Source(root, Schema({}, {}), (), loader, inventory=inventory)
    schema, refs, faults = common_schema(listing.items, source.where)
    source = replace(
        source,
        schema=replace(schema, fps=fps, robot=keymap.robot or index.robot),
        episodes=_numbered(refs, source),
        faults=(*faults, *rate_faults),
        notices=(*keymap.notices, *listing.notices, *ranges.notices(), *notices),
        files=[*keymap.files, *([root / npz.INDEX] if has_index else [])],
    )
    return on_clocks(source, describe)


def _numbered(refs: list[EpisodeRef], source: Source) -> list[EpisodeRef]:
    """Return the episodes with their faults placed. Files keep their numbers unless one holds several episodes."""
    numbers = [ref.number for ref in refs]
    if any(ref.key for ref in refs):
        numbers = episode_numbers([f"{ref.file}/{ref.key}" for ref in refs])
    return [
        replace(ref, number=number, faults=tuple(replace(fault, where=source.where(ref)) for fault in ref.faults))
        for ref, number in zip(refs, numbers)
    ]


def _arrays_of(archive: Archive) -> dict[str, Array]:
    headers = {key: archive.header(key) for key in archive.keys}
    return {key: Array(header.shape, header.dtype) for key, header in headers.items()}


def _texts(stored: np.ndarray) -> np.ndarray:
    return (np.char.decode(stored, "utf-8", "replace") if stored.dtype.kind == "S" else stored).astype(object)


@dataclass(frozen=True)
class _Detail:
    """What the loader needs to know of an episode."""

    layout: Layout
    part: Part = WHOLE
    window: tuple[int, int] | None = None  # in nanoseconds, of a recording that is split at gaps


@dataclass
class _Listing:
    root: Path
    describe: Describe
    keymap: KeyMap
    index: Index
    items: list[tuple[EpisodeRef, Entries | None]] = field(default_factory=list)
    notices: dict[str, None] = field(default_factory=dict)
    keys: dict[str, None] = field(default_factory=dict)  # all that the map may name
    rates: dict[Fraction, str] = field(default_factory=dict)  # each with a file that has it
    float_images: list[FloatImages] = field(default_factory=list)
    inventory: Inventory = field(default_factory=Inventory)
    _shared: dict[Any, Any] = field(default_factory=dict)  # most episodes have one layout, and share its memory

    def __post_init__(self) -> None:
        self._lister = EpisodeLister(self.keymap, self.inventory, self.notices, clock_keys(self.describe))

    def add_file(self, ref: EpisodeRef) -> None:
        try:
            with npz.open_archive(self.root / ref.file) as archive:
                arrays = _arrays_of(archive)
                # An index says that each file is one episode.
                split = (
                    Split([(WHOLE, arrays)]) if self.index.files else split_episodes(arrays, archive.read, self.keymap)
                )
                self.notices.update(dict.fromkeys(split.notices))
                self.inventory.account("entry", archive.others)
                self.inventory.account("array", split.left_out, reasons=split.left_out)
                self.items += [self._episode(ref, archive, part, own, split) for part, own in split.episodes]
        except DataError as error:
            self.items.append((replace(ref, faults=error.problems), None))

    def _episode(
        self, ref: EpisodeRef, archive: Archive, part: Part, arrays: Arrays, split: Split
    ) -> tuple[EpisodeRef, Entries]:
        if len(arrays) > _MAX_ARRAYS:
            raise DataError.at("", f"holds more than the limit of {_MAX_ARRAYS:,} arrays in one episode")
        self.keys.update(dict.fromkeys(arrays))
        pickled = [key for key, array in arrays.items() if array.dtype.hasobject]
        arrays, read = {key: arrays[key] for key in arrays if key not in pickled}, part.reader(archive.read)
        per_episode = {*split.per_episode, *(["fps"] if "fps" in arrays and arrays["fps"].is_single else [])}
        known = known_of(arrays, self.keymap, self.index, per_episode)
        item = self._lister.episode(replace(ref, key=part.name), arrays, read, known, per_episode)
        entries = {**(item.entries or {}), **self._refuse_pickled(item, pickled)}
        self._note_missing_roles(item, entries)
        ref = self._with_task(item, part, read)
        if not item.is_too_large:
            self._add_float_images(ref, archive, arrays)
        return self._with_fields(ref, arrays, read), self._shared.setdefault(tuple(entries.items()), entries)

    def _refuse_pickled(self, item: Listed, keys: list[str]) -> Entries:
        """Return the feature that each pickled array would be, so that --drop can name it, and mark it as faulty."""
        entries = {}
        for key in keys:
            mapped = [m.feature for m in self.keymap.features if any(find_key(own, [key]) for own in m.keys)]
            usual = [feature for feature in USUAL if key in USUAL[feature] and not item.layout.keys_of(feature)]
            feature = (*mapped, *usual, column_name(key))[0]
            entries[feature] = Feature("string")
            item.fault(npz.pickled(key)[0], f"pass --drop {shlex.quote(feature)}", feature)
        return entries

    def _note_missing_roles(self, item: Listed, entries: Entries) -> None:
        if missing := [role for role in (STATE, ACTION) if role not in entries]:
            filled = {role: keys for role in (STATE, ACTION) if (keys := item.layout.keys_of(role))}
            left_out = dict(item.layout.left_out)
            free = {key: array for key, array in item.arrays.items() if key not in left_out}
            advice = roles.role_advice(free, item.ref.length, filled) or f"--map {missing[0]}=KEY names one"
            self.notices[WarningText(f"no key has a usual name for {' or '.join(missing)}; {advice}")] = None

    def _with_task(self, item: Listed, part: Part, read: Read) -> EpisodeRef:
        """Return the episode with its task and its detail. A layout keeps its `task` only if that is one a frame."""
        layout, key, task = item.layout, item.layout.task, None
        if key and item.arrays[key].is_single:
            layout, task = replace(layout, task=None), _texts(read(key, 0, 1)).item()
        elif key and not 0 <= item.arrays[key].rows - item.ref.length <= layout.spare_rows:
            self.inventory.account("array", [key], reasons={key: "as it holds neither one text nor one a frame"})
            layout, key = replace(layout, task=None), None
        if self.keymap.task and not key:
            item.fault(f"has no text under {self.keymap.task}, which --map takes the task from")
        ref = replace(item.ref, detail=_Detail(self._shared.setdefault(layout, layout), part))
        if task or self.index.task or layout.task:
            return replace(ref, task=task or self.index.task)
        return replace(ref, task=(self.root / ref.file).parent.name, task_from="folder")

    def _with_fields(self, ref: EpisodeRef, arrays: Arrays, read: Read) -> EpisodeRef:
        """Return the episode with its single values as fields, apart from its rate, which is noted."""
        constants = stored_values(ref.detail.layout.constants, arrays, read)
        names = [name for name in naming.RATE_NAMES if name in constants]
        if name := next((name for name in names if rate_of(constants[name])), None):
            self.rates[rate_of(constants.pop(name)) or Fraction()] = ref.file
        elif names and not (self.describe.src_fps or self.keymap.fps) and (error := rate_error(constants[names[0]])):
            ref = replace(ref, faults=(*ref.faults, Problem("", error, "pass --src-fps N")))
        fields = episode_fields(constants, "array", self.inventory)
        fields |= episode_fields(self.index.fields.get(ref.file.removesuffix(".npz"), {}), "entry", self.inventory)
        return replace(ref, fields=fields)

    def _add_float_images(self, ref: EpisodeRef, archive: Archive, arrays: Arrays) -> None:
        faulty = {fault.feature for fault in ref.faults}
        for camera in ref.detail.layout.cameras:
            if camera.floats and not camera.range and camera.feature not in faulty:
                key, opener = camera.key, _opener(self.root, ref, camera.key, None)
                is_sequential = archive.is_compressed(ref.detail.part.locate(key)[0])
                self.float_images.append(
                    FloatImages(ref.file, key, opener, ref.length, arrays[key].row_bytes, is_sequential)
                )

    def one_rate(self, path: Path) -> tuple[Fraction | None, list[Problem]]:
        """Return the files' rate, and a fault if they have several and the user gives none."""
        fps = self.keymap.fps or next(iter(self.rates), None) or (as_rate(self.index.fps) if self.index.fps else None)
        if len(self.rates) < 2 or self.describe.src_fps or self.keymap.fps or clock_keys(self.describe):
            return fps, []
        rates = some(f"{float(rate):g} fps in {file}" for rate, file in self.rates.items())
        remedy = "convert those of each rate apart, and merge them with --fps"
        return fps, [Problem(str(path), f"the files differ in rate: {rates}", remedy)]


@dataclass(frozen=True)
class _Loader:
    root: Path
    fps: Fraction | None
    ranges: Ranges
    swap: bool  # false if --color decides

    def __call__(self, ref: EpisodeRef) -> Episode:
        layout, part, path = ref.detail.layout, ref.detail.part, self.root / ref.file
        with npz.open_archive(path, keep=bool(ref.key)) as archive:
            read = part.reader(archive.read)

            @functools.cache
            def column(key: str) -> np.ndarray:
                first = int(key in layout.skip_first)
                stored = read(key, first, first + ref.length)
                return _texts(stored) if stored.dtype.kind in "SU" else stored

            columns = {c.feature: values.join_columns(c.keys, {k: column(k) for k in c.keys}) for c in layout.columns}
            tasks = column(layout.task).ravel() if layout.task else np.empty(0, object)
            notices = values.clock_notices(layout.clocks, column, self.fps)
        cameras = {camera.feature: self._frames(ref, camera) for camera in layout.cameras}
        notices += guesses.replaced_bytes(columns, [*tasks, ref.task or ""])
        return Episode(ref.length, columns, cameras, tasks, tuple(notices))

    def _frames(self, ref: EpisodeRef, camera: CameraArray) -> FrameSource:
        scale = None if camera.depth_unit else camera.range or self.ranges.of(ref.file, camera.key)
        where = Within(self.root / ref.file, ref.detail.part.locate(camera.key)[0])
        opener = _opener(self.root, ref, camera.key, scale)
        frames = ArrayFrames(opener, ref.length, where, bool(camera.depth_unit), camera.form == "planes")
        return Swapped(frames) if camera.bgr and self.swap and not camera.depth_unit else frames


class _Rows:
    """An array of an archive, which is read when it is sliced."""

    def __init__(self, archive: Archive, key: str) -> None:
        self._archive, self._key = archive, key
        self.shape, self.dtype = archive.header(key).shape, archive.header(key).dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._archive.read(self._key, rows.start, rows.stop)


def _opener(root: Path, ref: EpisodeRef, key: str, scale: Range | None) -> Opener:
    stored, start = ref.detail.part.locate(key)
    return functools.partial(_opened, root / ref.file, bool(ref.key), stored, start, ref.length, scale)


@contextmanager
def _opened(path: Path, keep: bool, key: str, start: int, length: int, scale: Range | None) -> Iterator[Window]:
    with npz.open_archive(path, keep) as archive:
        yield Window(_Rows(archive, key), start, length, scale)
