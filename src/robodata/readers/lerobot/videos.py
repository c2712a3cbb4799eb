"""Finds each episode's frames in one camera's video files, checking the metadata against their real packets."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from robodata.episode import Camera
from robodata.errors import DataError, Problem
from robodata.formats.lerobot import V21_VIDEO_PATH, VIDEO_PATH
from robodata.readers.files import walk
from robodata.readers.lerobot import meta
from robodata.readers.lerobot.tables import Found
from robodata.video.mp4 import Track, read_track

Window = tuple[int, float | None, float | None]  # an episode, and its times if they are stated


@dataclass
class VideoScan:
    root: Path
    info: Mapping[str, Any]
    key: str
    declared: Camera
    listed: Mapping[int, meta.Listed]
    episodes: Mapping[int, Found]
    notices: list[str]
    places: dict[int, tuple[Path, int]] = field(default_factory=dict)  # each episode's file and first frame
    sizes: dict[int, tuple[int, int]] = field(default_factory=dict)
    faults: dict[int, Problem] = field(default_factory=dict)
    _codecs: Counter[str] = field(default_factory=Counter)

    def run(self) -> Camera:
        """Fill in the places and faults, and return the camera as its files have it."""
        for path, windows in self._windows().items():
            try:
                self._place(read_track(path), windows)
            except DataError as error:
                for number, _, _ in windows:
                    self._fault(number, path, error.problems[0].cause, error.problems[0].remedy)
        if not self.places:
            return self.declared
        width, height = Counter(self.sizes.values()).most_common(1)[0][0]
        camera = replace(self.declared, width=width, height=height, codec=self._codecs.most_common(1)[0][0])
        if camera != replace(self.declared, codec=self.declared.codec or camera.codec):
            self.notices.append(f"{self.key} is declared as {self.declared} but is {camera}; the files are trusted")
        return camera

    @functools.cached_property
    def files(self) -> list[Path]:
        """This camera's videos, wherever they lie."""
        folder = str(self.info.get("video_path") or "videos/").partition("/")[0]
        found = walk(self.root / (folder if (self.root / folder).is_dir() else "videos"), (".mp4",))
        named = re.compile(rf"(^|/){re.escape(self.key)}(/|[_-]episode)")
        return [path for path in found if named.search(meta.relative(path, self.root))]

    @functools.cached_property
    def _files_by_number(self) -> dict[int | None, Path]:
        return {meta.file_number(path): path for path in self.files}

    def _fault(self, number: int, where: Path, cause: str, remedy: str = "") -> None:
        drop = f"pass --drop {self.key}"
        self.faults[number] = Problem(str(where), cause, f"{remedy}, or {drop}" if remedy else drop, self.key)

    def _windows(self) -> dict[Path, list[Window]]:
        per_episode = meta.one_file_an_episode(self.info)
        template = str(self.info.get("video_path") or (V21_VIDEO_PATH if per_episode else VIDEO_PATH))
        windows: dict[Path, list[Window]] = {}
        if per_episode:
            for number in (number for number, episode in self.episodes.items() if episode.exact):
                path = self.root / meta.stated_path(
                    template, V21_VIDEO_PATH, video_key=self.key, **meta.path_fields(self.info, number)
                )
                if not path.exists() and number in self._files_by_number:
                    self.notices.append("video_path in info.json does not match the files, which are found by name")
                    path = self._files_by_number[number]
                windows.setdefault(path, []).append((number, None, None))
            return windows

        @functools.cache
        def path_of(chunk: int, file: int) -> Path:
            fields: dict[str, Any] = {"video_key": self.key, "chunk_index": chunk, "file_index": file}
            paths = [self.root / meta.fill(form, **fields) for form in dict.fromkeys((template, VIDEO_PATH))]
            return next((path for path in paths if path.exists()), paths[0])

        unplaced = set()
        for number, episode in self.episodes.items():
            if stated := self.listed[number].videos.get(self.key) if number in self.listed else None:
                windows.setdefault(path_of(*stated[:2]), []).append((number, *stated[2:]))
            elif episode.exact:
                unplaced.add(number)
        if unplaced:
            self._count_out(unplaced)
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
                track = read_track(path)
            except DataError:
                break
            firsts, frame = {}, 0
            while at < known and frame < len(track):
                firsts[at], frame, at = frame, frame + self.episodes[at].length, at + 1
            ends_well = frame == len(track) or (frame < len(track) and crashed)
            if not ends_well or not _all_keyframes(track, list(firsts.values())):
                break
            for number in unplaced.intersection(firsts):
                self._found(number, track, firsts[number])
                self.notices.append("episodes that no table places are found in the videos by counting frames")
        for number in unplaced - set(self.places):
            cause = f"no table says where episode {number} lies in the videos, and counting frames does not tell"
            self._fault(number, self.root / "videos" / self.key, cause)

    def _found(self, number: int, track: Track, first: int) -> None:
        self.places[number], self.sizes[number] = (track.path, first), track.size
        self._codecs[track.codec] += 1

    def _place(self, track: Track, windows: Sequence[Window]) -> None:
        lengths = np.array([self.episodes[number].length for number, _, _ in windows])
        step = float(np.ptp(track.times) / (len(track) - 1)) if len(track) > 1 else 1e-3
        shown = int(np.searchsorted(track.times, -step / 2))
        if windows[0][1] is None:
            firsts, ends = np.full(len(windows), shown), np.full(len(windows), len(track))
        else:
            times = np.array([(start, np.nan if end is None else end) for _, start, end in windows], np.float64)
            firsts, ends = np.searchsorted(track.times, times - step / 2).T
            ends = np.where(np.isnan(times[:, 1]), np.minimum(firsts + lengths, len(track)), ends)
            tiled = firsts[0] == shown and ends[-1] == len(track) and (firsts[1:] == ends[:-1]).all()
            counted = shown + np.cumsum(lengths) - lengths
            wrong = (ends - firsts != lengths).any() or bool(_overlapping(firsts, ends))
            # Windows that tile the file but differ from the lengths show a real mismatch. Any others are just wrong.
            if wrong and not tiled and shown + lengths.sum() == len(track) and _all_keyframes(track, counted):
                self.notices.append(f"the stated times of {self.key} are wrong; its frames are counted out instead")
                firsts, ends = counted, counted + lengths
        fps = self.info.get("fps")
        if len(track) > 1 and meta.is_number(fps) and abs(step * fps - 1) > 0.005:
            self.notices.append(f"{self.key} plays at {1 / step:.4g} fps, not {fps}; its pictures go one to a row")

        shared = _overlapping(firsts, ends)
        for at, (number, _, _) in enumerate(windows):
            if ends[at] - firsts[at] != lengths[at]:
                cause = f"episode {number} has {ends[at] - firsts[at]} pictures here, but {lengths[at]} rows"
                self._fault(number, track.path, cause)
            elif at in shared:
                self._fault(number, track.path, f"episode {number} points at the same pictures as another episode")
            else:
                self._found(number, track, int(firsts[at]))


def _overlapping(firsts: np.ndarray, ends: np.ndarray) -> set[int]:
    order = np.argsort(firsts, kind="stable")
    clash = firsts[order][1:] < np.maximum.accumulate(ends[order])[:-1]
    return {*order[1:][clash].tolist(), *order[:-1][clash].tolist()}


def _all_keyframes(track: Track, frames: Sequence[int] | np.ndarray) -> bool:
    return bool(np.isin(frames, track.frame_of[track.keyframes]).all())
