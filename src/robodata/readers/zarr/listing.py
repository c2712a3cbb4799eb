"""Lists the episodes of replay buffers."""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from robodata.episode import CAMERA_PREFIX, EpisodeRef
from robodata.errors import DataError, Problem, WarningText, Within, some
from robodata.readers.hdf5.access import text_of
from robodata.readers.layout import guesses, naming, roles
from robodata.readers.layout.arrays import Arrays, Part, Read, rate_of
from robodata.readers.layout.episodes import split_episodes
from robodata.readers.layout.fields import episode_fields, stored_values
from robodata.readers.layout.listed import Listed
from robodata.readers.layout.recording import Footage, Recording
from robodata.readers.layout.recordings import RecordingListing
from robodata.readers.layout.records import CameraArray
from robodata.readers.zarr import videos
from robodata.readers.zarr.chunks import Reader
from robodata.readers.zarr.layouts import Project, project_of
from robodata.readers.zarr.load import Buffer, Detail
from robodata.readers.zarr.metadata import Contents, Spec, read_contents
from robodata.readers.zarr.store import METADATA_FILES, Store, open_store

_ENDS, _TIMES = "episode_ends", "timestamp"
_TIMES_COMPARED = 100


@dataclass
class _Opened:
    """One store while it is listed."""

    store: Store
    contents: Contents
    specs: dict[str, Spec]  # those that are offered to the layout engine

    def read(self, key: str, start: int, stop: int) -> np.ndarray:
        """Absent chunks are judged when an episode is loaded, but without its ends there are no episodes."""

        def on_missing(file: str) -> None:
            if key.endswith(_ENDS):
                raise DataError.at(Within(self.store.path, file), "the chunk is missing")

        return Reader(self.store, self.specs[key], on_missing).rows(start, stop)

    def attribute(self, names: Collection[str], parse: Any) -> Any:
        return next(filter(None, (parse(self.contents.attributes.get(name)) for name in names)), None)


@dataclass
class BufferListing(RecordingListing):
    has_known_layout: bool = False

    def add_store(self, root: Path, path: Path) -> None:
        """A store that cannot be listed counts as one faulty episode."""
        ref = EpisodeRef(0, path.relative_to(root).as_posix(), 0, task=path.name.partition(".")[0], task_from="folder")
        if path.name == videos.BUFFER:
            ref = replace(ref, task=path.parent.name)
        listed = len(self.items)
        try:
            self._add_episodes(root, self._open(path), ref)
        except DataError as error:
            del self.items[listed:]
            self.add_unreadable(root, replace(ref, number=listed), error.problems)

    def _open(self, path: Path) -> _Opened:
        store = open_store(path)
        _check_one_store(outside := store.outside())
        self.inventory.account("file", outside)
        contents = read_contents(store)
        unread = {key: f"as {s.unreadable}" for key, s in contents.specs.items() if s.unreadable and not _is_needed(s)}
        self.inventory.account("array", unread, reasons=unread)
        used = (*naming.RATE_NAMES, *naming.ROBOT_NAMES, *guesses.TASKS)
        self.inventory.account("attribute", [*contents.attributes, *contents.other_attributes], used)
        if contents.undescribed:
            self.notices[WarningText(f"left out, as their metadata is missing: {some(contents.undescribed)}")] = None
        if path.is_dir():
            self.side_files.update({path / name: None for name in contents.specs})
        specs = {key: spec for key, spec in contents.specs.items() if key not in unread}
        if not any(spec.array.rows for spec in specs.values()):
            raise DataError.at("", "holds no rows" if specs else "holds no Zarr arrays")
        return _Opened(store, contents, specs)

    def _add_episodes(self, root: Path, opened: _Opened, ref: EpisodeRef) -> None:
        path = opened.store.path
        split = split_episodes({key: spec.array for key, spec in opened.specs.items()}, opened.read, self.keymap)
        self.notices.update(dict.fromkeys(split.notices))
        self.inventory.account("array", split.left_out, reasons=split.left_out)
        folder = videos.videos_folder(path)
        video_keys = videos.camera_keys(folder) if folder else []
        buffer: Buffer | None = None
        for number, (part, arrays) in enumerate(split.episodes):
            if not part.name:
                self._check_single_episode(opened)
            part, arrays = _without_data_folder(part, arrays)
            read = part.reader(opened.read)
            if buffer is None:
                project = project_of(arrays)
                fps = self._rate(opened, project, arrays, read)
                buffer = Buffer(path, opened.specs, fps if video_keys else None)
                self.has_known_layout |= bool(project.known.meanings)
            own = replace(ref, number=len(self.items), key=part.name or "episode 0")
            cameras = Recording(replace(project.known, may_be_padded=False))
            if folder:
                self._add_videos(cameras, buffer, folder, video_keys, number, arrays)
            cameras.open_cameras()
            self.note_broken(root, own, cameras)
            try:
                item = self._episode(own, {**arrays, **cameras.arrays}, read, cameras, split.per_episode)
                task = _task(item, read) or opened.attribute(guesses.TASKS, text_of)
            except DataError as error:  # from a damaged chunk
                self.add_unreadable(root, own, error.problems)
                continue
            item.ref = replace(item.ref, detail=Detail(item.layout, buffer, part, number))
            item.fps, item.robot = fps, opened.attribute(naming.ROBOT_NAMES, text_of)
            if task:
                item.ref = replace(item.ref, task=task, task_from="source")
            self.add([item])
            if not (video_keys or item.layout.cameras) and (project.has_videos or _is_recorded(path, arrays)):
                self.notices[videos.lack_of_videos(path, ref.file)] = None

    def _check_single_episode(self, opened: _Opened) -> None:
        """A buffer that has lost its ends must not pass for one long episode."""
        if any(key.endswith(_ENDS) and spec.array.rows for key, spec in opened.specs.items()):
            return
        if scalar := next((key for key, spec in opened.specs.items() if key.endswith(_ENDS) and not spec.shape), None):
            raise DataError.at("", f"{scalar} holds a single value, not a row for each episode")
        if any(key.startswith("data/") or key.endswith(_ENDS) for key in opened.specs):
            raise DataError.at("", f"has no rows in meta/{_ENDS}, so its episodes cannot be told apart")
        self.notices[WarningText(f"a store without {_ENDS} is read as one episode")] = None

    def _episode(
        self, ref: EpisodeRef, arrays: Arrays, read: Read, cameras: Recording, per_episode: Collection[str]
    ) -> Listed:
        self.keys.update(dict.fromkeys([*arrays, *cameras.broken]))
        item = self.lister.episode(ref, arrays, read, cameras.known, per_episode)
        stored = stored_values(item.layout.constants, arrays, read)
        fields = episode_fields({key.removeprefix("meta/"): v for key, v in stored.items()}, "array", self.inventory)
        item.ref = replace(item.ref, fields=fields)
        return item

    def _rate(self, opened: _Opened, project: Project, arrays: Arrays, read: Read) -> Fraction | None:
        if fps := opened.attribute(naming.RATE_NAMES, rate_of):
            return fps
        if _TIMES in arrays and (fps := _rate_of_times(arrays, read)):
            self.notices[f"the rows are {float(fps):g} a second, by their {_TIMES}"] = None
            return fps
        if project.fps and not (self.describe.src_fps or self.keymap.fps):
            rate = f"{project.name}'s {float(project.fps):g} fps"
            self.notices[f"read at {rate}, as the buffer stores no rate; pass --src-fps if yours differs"] = None
        return project.fps

    def _add_videos(
        self, cameras: Recording, buffer: Buffer, folder: Path, keys: list[str], number: int, arrays: Arrays
    ) -> None:
        if keys and not buffer.video_fps:
            raise DataError("", [Problem("", f"has no evenly spaced {_TIMES}, by which to match rows with videos")])
        rows = max(array.rows for array in arrays.values())
        for key in keys:
            path = videos.video_of(folder, number, key)
            self.side_files[path] = None
            cameras.add_camera(CameraArray(CAMERA_PREFIX + key, key), functools.partial(_video, path, rows, buffer))


def _check_one_store(outside: list[str]) -> None:
    """A zip is read as one store, so no other store may lie in it, nor the videos of the real-robot layout."""
    for file in map(PurePosixPath, outside):
        if file.name in METADATA_FILES or file.match("videos/*/*.mp4"):
            what = "the videos of its store" if file.suffix == ".mp4" else "more than one store"
            raise DataError.at("", f"the zip holds {what}, as in {file.parent}", "unzip it, and name the folder")


def _is_recorded(path: Path, arrays: Arrays) -> bool:
    """Whether the real-robot recorder wrote the store, though for a robot with other keys."""
    return path.name == videos.BUFFER and _TIMES in arrays


def _video(path: Path, rows: int, buffer: Buffer) -> Footage:
    assert buffer.video_fps
    return videos.at_rows(path, rows, buffer.video_fps)[0]


def _is_needed(spec: Spec) -> bool:
    """Whether an array that cannot be read must be an error, rather than be left out."""
    name = spec.name
    is_named = roles.is_action_name(name) or roles.is_state_name(name) or name.endswith(_ENDS)
    return is_named or naming.picture_kind(name, spec.array) == "colour"


def _without_data_folder(part: Part, arrays: Arrays) -> tuple[Part, Arrays]:
    """The layout engine keeps data/ in the keys if --map names it, or if nothing is in meta/. Here it never counts."""
    short = {key.removeprefix("data/"): key for key in arrays}
    if len(short) < len(arrays):
        return part, arrays
    places = {own: part.locate(key) for own, key in short.items()}
    starts = {own: start for own, (_, start) in places.items() if start != part.start}
    keys = {own: stored for own, (stored, _) in places.items()}
    return replace(part, starts=starts, keys=keys), {own: arrays[key] for own, key in short.items()}


def _rate_of_times(arrays: Arrays, read: Read) -> Fraction | None:
    """Return the rate of times in seconds that lie on a grid, as Diffusion Policy's recorder writes them."""
    array = arrays[_TIMES]
    if array.dtype.kind != "f" or array.width != 1 or array.rows < 2:
        return None
    steps = np.diff(read(_TIMES, 0, min(array.rows, _TIMES_COMPARED)).ravel().astype(np.float64))
    step = float(steps.mean())
    return rate_of(round(1 / step, 2)) if 0 < step <= 1 and np.ptp(steps) < step / 100 else None


def _task(item: Listed, read: Read) -> str | None:
    key = item.layout.task
    if key and item.arrays[key].rows < item.ref.length:  # one text for the episode
        item.layout = replace(item.layout, task=None)
    return text_of(read(key, 0, 1)[0]) if key else None
