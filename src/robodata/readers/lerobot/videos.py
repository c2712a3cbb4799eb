"""Finds each episode's frames in one camera's video files, checking the metadata against their real packets."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from robodata.episode import Camera
from robodata.errors import DataError, Problem
from robodata.formats.lerobot import V21_VIDEO_PATH, VIDEO_PATH
from robodata.inventory import Inventory
from robodata.readers.lerobot import meta
from robodata.readers.lerobot.tables import Found
from robodata.readers.lerobot.videofiles import VideoFiles, by_chunk_and_file, by_episode
from robodata.video.display import display_notices
from robodata.video.mp4 import Track, read_track

Window = tuple[int, float | None, float | None]  # an episode, and its times if they are stated


@dataclass
class VideoScan:
    finder: VideoFiles
    key: str
    camera: Camera  # as declared, and after `run` as its files have it
    listed: Mapping[int, meta.Listed]
    episodes: Mapping[int, Found]
    notices: list[str]
    inventory: Inventory
    places: dict[int, tuple[Path, int]] = field(default_factory=dict)  # each episode's file and first frame
    sizes: dict[int, tuple[int, int]] = field(default_factory=dict)
    faults: dict[int, Problem] = field(default_factory=dict)
    opened: set[Path] = field(default_factory=set)  # the files that are there and that episodes point at
    _codecs: Counter[str] = field(default_factory=Counter)
    _said: dict[str, None] = field(default_factory=dict)

    def run(self) -> None:
        """Fill in the places and faults, and correct the camera."""
        per_episode = meta.one_file_an_episode(self.finder.info)
        for path, windows in (self._whole_files() if per_episode else self._stated_windows()).items():
            try:
                self._place(self._open(path), windows)
            except DataError as error:
                for number, _, _ in windows:
                    self._fault(number, path, error.problems[0].cause, error.problems[0].remedy)
        self.inventory.use_files(self.opened)
        self.notices += self._said
        if not self.places:
            return
        declared, (width, height) = self.camera, Counter(self.sizes.values()).most_common(1)[0][0]
        self.camera = replace(declared, width=width, height=height, codec=self._codecs.most_common(1)[0][0])
        if self.camera != replace(declared, codec=declared.codec or self.camera.codec):
            self.notices.append(f"{self.key} is declared as {declared} but is {self.camera}; the files are trusted")

    @functools.cached_property
    def files(self) -> list[Path]:
        """This camera's videos, wherever they lie."""
        return self.finder.of_camera(self.key)

    @functools.cached_property
    def _by_episode(self) -> dict[int, Path]:
        return by_episode(self.files, self.finder.root)

    @functools.cached_property
    def _by_chunk_and_file(self) -> dict[tuple[int, int], Path]:
        return by_chunk_and_file(self.files, self.finder.root)

    def _open(self, path: Path) -> Track:
        """Index a file, and report what it holds besides its frames."""
        try:
            track = read_track(path)
        except DataError:
            self.opened.update([path] if path.exists() else [])
            raise
        self.opened.add(path)
        self._said.update(dict.fromkeys(display_notices(self.key, track)))
        if others := [f"the {name} in {self.key}" for name in track.other_tracks]:
            self.inventory.account("track", others, reasons=dict.fromkeys(others, "as only a video's frames are kept"))
        return track

    def _fault(self, number: int, where: Path, cause: str, remedy: str = "") -> None:
        drop = f"pass --drop {self.key}"
        self.faults[number] = Problem(str(where), cause, f"{remedy}, or {drop}" if remedy else drop, self.key)

    def _stated_path(self, usual: str, **numbers: int) -> Path:
        template = self.finder.info.get("video_path")
        return self.finder.root / meta.stated_path(template, usual, video_key=self.key, **numbers)

    def _found_by_name(self, path: Path) -> Path:
        folder = meta.relative(path, self.finder.root).partition("/")[0]
        where = f" in {folder}/" if (self.finder.root / folder) != path else ""
        self._said[f"video_path in info.json does not match the files, which are found by name{where}"] = None
        return path

    def _whole_files(self) -> dict[Path, list[Window]]:
        """The file of each episode of v2."""
        windows: dict[Path, list[Window]] = {}
        for number in (number for number, episode in self.episodes.items() if episode.exact):
            path = self._stated_path(V21_VIDEO_PATH, **meta.path_fields(self.finder.info, number))
            if not path.exists():
                self._refuse_shifted_numbers()
                if number in self._by_episode:
                    path = self._found_by_name(self._by_episode[number])
            windows.setdefault(path, []).append((number, None, None))
        return windows

    def _refuse_shifted_numbers(self) -> None:
        """Skipping the one episode without a video would pair every other with its neighbour's."""
        if self._numbers_are_shifted:
            first_video, first_table = min(self._by_episode), min(self.episodes)
            cause = f"the videos of {self.key} are numbered from {first_video}, and the tables from {first_table}"
            raise DataError.at(self.finder.root, cause, "rename the videos to their episodes' numbers")

    @functools.cached_property
    def _numbers_are_shifted(self) -> bool:
        videos, tables = sorted(self._by_episode), sorted(self.episodes)
        return len(videos) == len(tables) > 1 and {video - table for video, table in zip(videos, tables)} in ({1}, {-1})

    def _stated_windows(self) -> dict[Path, list[Window]]:
        """The files of v3, each with the episodes that the episode table puts in it."""

        @functools.cache
        def path_of(chunk: int, file: int) -> Path:
            path = self._stated_path(VIDEO_PATH, chunk_index=chunk, file_index=file, episode_chunk=chunk)
            if not path.exists() and (chunk, file) in self._by_chunk_and_file:
                return self._found_by_name(self._by_chunk_and_file[chunk, file])
            return path

        windows: dict[Path, list[Window]] = {}
        unplaced = set()
        for number, episode in self.episodes.items():
            if stated := self.listed[number].videos.get(self.key) if number in self.listed else None:
                windows.setdefault(path_of(*stated[:2]), []).append((number, *stated[2:]))
            elif episode.exact:
                unplaced.add(number)
        if unplaced:
            self._count_out(unplaced)
        for number in unplaced - set(self.places):
            cause = f"no table says where episode {number} lies in the videos, and counting frames does not tell"
            self._fault(number, self.files[0].parent if self.files else self.finder.root / "videos" / self.key, cause)
        return windows

    def _count_out(self, unplaced: set[int]) -> None:
        """Places episodes that no table places, by laying all episodes end to end over the files.

        A file counts only if it ends exactly with an episode, or, after a crash, if it goes on past the last whole one.
        """
        numbers = list(self.episodes)
        known = next((at for at, n in enumerate(numbers) if n != at or not self.episodes[n].exact), len(numbers))
        crashed = known < len(numbers) and not self.episodes[numbers[known]].exact
        at = 0
        for path in self.files:
            try:
                track = self._open(path)
            except DataError:
                break
            firsts, frame, stop = {}, track.shown.start, track.shown.stop
            while at < known and frame < stop:
                firsts[at], frame, at = frame, frame + self.episodes[at].length, at + 1
            ends_well = frame in (stop, len(track)) or (frame < stop and crashed)
            if not ends_well or not _all_keyframes(track, list(firsts.values())[1:]):
                break
            for number in unplaced.intersection(firsts):
                self._found(number, track, firsts[number])
                self._said["episodes that no table places are found in the videos by counting frames"] = None

    def _found(self, number: int, track: Track, first: int) -> None:
        self.places[number], self.sizes[number] = (track.path, first), track.size
        self._codecs[track.codec] += 1

    def _place(self, track: Track, windows: Sequence[Window]) -> None:
        lengths = np.array([self.episodes[number].length for number, _, _ in windows])
        firsts, ends, counted = _bounds(track, track.shown, windows, lengths)
        if (ends - firsts != lengths).any() and track.shown.stop < len(track):
            # A muxer that gives the last frame no duration hides it by accident.
            longer = _bounds(track, range(track.shown.start, len(track)), windows, lengths)
            if (longer[1] - longer[0] == lengths).all():
                firsts, ends, counted = longer
                self._said[f"{self.key} has rows for frames that its edit list hides at the end; they are kept"] = None
        if counted:
            self._said[f"the stated times of {self.key} are wrong; its frames are counted out instead"] = None
        fps, step = self.finder.info.get("fps"), _step(track)
        if len(track) > 1 and step and meta.is_number(fps) and abs(step * fps - 1) > 0.005:
            self._said[f"{self.key} plays at {1 / step:.4g} fps, not {fps}; its images go one to a row"] = None

        shared = _overlapping(firsts, ends)
        for at, (number, _, _) in enumerate(windows):
            if ends[at] - firsts[at] != lengths[at]:
                cause = f"episode {number} has {ends[at] - firsts[at]} images here, but {lengths[at]} rows"
                self._fault(number, track.path, cause)
            elif at in shared:
                self._fault(number, track.path, f"episode {number} points at the same images as another episode")
            else:
                self._found(number, track, int(firsts[at]))


def _step(track: Track) -> float:
    """The mean time from one frame to the next."""
    return float(np.ptp(track.times) / (len(track) - 1)) if len(track) > 1 else 1e-3


def _bounds(
    track: Track, shown: range, windows: Sequence[Window], lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return each episode's first frame and end among `shown`, and whether they had to be counted out."""
    if windows[0][1] is None:
        return np.full(len(windows), shown.start), np.full(len(windows), shown.stop), False
    times = np.array([(start, np.nan if end is None else end) for _, start, end in windows], np.float64)
    firsts, ends = np.searchsorted(track.times, times - _step(track) / 2).clip(shown.start, shown.stop).T
    ends = np.where(np.isnan(times[:, 1]), np.minimum(firsts + lengths, shown.stop), ends)
    tiled = firsts[0] == shown.start and ends[-1] == shown.stop and (firsts[1:] == ends[:-1]).all()
    counted = shown.start + np.cumsum(lengths) - lengths
    wrong = (ends - firsts != lengths).any() or bool(_overlapping(firsts, ends))
    # Windows that tile the file but differ from the lengths show a real mismatch. Any others are just wrong.
    if wrong and not tiled and lengths.sum() == len(shown) and _all_keyframes(track, counted):
        return counted, counted + lengths, True
    return firsts, ends, False


def _overlapping(firsts: np.ndarray, ends: np.ndarray) -> set[int]:
    order = np.argsort(firsts, kind="stable")
    clash = firsts[order][1:] < np.maximum.accumulate(ends[order])[:-1]
    return {*order[1:][clash].tolist(), *order[:-1][clash].tolist()}


def _all_keyframes(track: Track, frames: Sequence[int] | np.ndarray) -> bool:
    return bool(np.isin(frames, track.frame_of[track.keyframes]).all())
