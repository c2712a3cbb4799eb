"""AgiBot World Alpha and Beta, unpacked or straight from their tar files."""

from __future__ import annotations

import functools
import io
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from robodata.episode import CAMERA_PREFIX, EpisodeRef, Source
from robodata.errors import DataError, Problem, WarningText, count, some
from robodata.formats.subtasks import Span
from robodata.options import Describe
from robodata.readers.agibot import files
from robodata.readers.agibot.files import OBSERVATIONS, PROPRIO, TASK_INFO, Media, Tar
from robodata.readers.agibot.motion import add_motion
from robodata.readers.hdf5 import access
from robodata.readers.hdf5.datasets import datasets_of
from robodata.readers.jsonfiles import read_json
from robodata.readers.layout.arrays import Array, size_errors
from robodata.readers.layout.footage import encoded_footage, image_footage, video_footage
from robodata.readers.layout.recording import Footage, Recording, plain
from robodata.readers.layout.recordings import list_recordings
from robodata.readers.layout.records import CameraArray
from robodata.video.frames import EncodedFrames
from robodata.video.member import Member

_FPS = Fraction(30)
_MAX_TASK_INFO_BYTES = 512 << 20
_MAX_PROPRIO_BYTES = 1 << 30


@dataclass(frozen=True)
class _Place:
    media: Media
    proprio: Path | Member
    subtasks: list[Span] | None


def detect(path: Path) -> bool:
    return _root_of(path) is not None


def _root_of(path: Path) -> Path | None:
    """The path is the dataset, its observations, those of one task, or one tar or episode of those."""
    above = [folder.parent for folder in (path, *path.parents[:2]) if folder.name == OBSERVATIONS]
    for root in (path, *above):
        if (root / OBSERVATIONS).is_dir() and ((root / PROPRIO).is_dir() or (root / TASK_INFO).is_dir()):
            return root
    return None


def scan(path: Path, describe: Describe, numbers: Collection[int] | None = None) -> Source:
    if (root := _root_of(path)) is None:
        raise DataError.at(path, f"is not AgiBot World's folder, which holds {OBSERVATIONS}/ and {PROPRIO}/")
    finder = _Finder(root, files.Proprio(root))
    tasks = (task for task in files.children(root / OBSERVATIONS) if task.is_dir())
    refs = [ref for task in tasks for ref in finder.episodes(task, path)]
    if not refs:
        raise DataError.at(path, f"holds no episodes, as folders or tar files in {OBSERVATIONS}/TASK/")
    if any(ref.detail and ref.detail.subtasks for ref in refs):  # all episodes then have the column
        refs = [replace(r, detail=r.detail and replace(r.detail, subtasks=r.detail.subtasks or [])) for r in refs]
    # An episode's number is its id. A damaged tar stands for the episodes that it has lost, and needs a free one.
    free = iter(sorted(set(range(2 * len(refs))) - {ref.number for ref in refs}))
    refs = [replace(ref, number=next(free)) if ref.number < 0 else ref for ref in refs]
    source = list_recordings(root, refs, plain(_recording), describe, _FPS, numbers)
    source.inventory.account("file", sorted(finder.other_files))
    source.inventory.use_files([root / PROPRIO, root / TASK_INFO, *finder.copies])
    return replace(source, notices=(*source.notices, *finder.report()), files=[*source.files, *finder.task_files])


scan_some = scan


@dataclass
class _Finder:
    """Joins each episode's media with its states and its labels, which are downloaded apart and may disagree."""

    root: Path
    proprio: files.Proprio
    notices: list[str] = field(default_factory=list)
    task_files: list[Path] = field(default_factory=list)
    other_files: set[str] = field(default_factory=set)
    copies: list[Path] = field(default_factory=list)  # tars, some of whose episodes are also unpacked
    seen: set[int] = field(default_factory=set)
    unlabelled: list[int] = field(default_factory=list)
    absent: int = 0

    def episodes(self, task: Path, within: Path) -> Iterator[EpisodeRef]:
        holders = [holder for holder in files.children(task) if holder.is_relative_to(within)]
        if not holders:
            return
        labels, found, damaged = self._labels(task.name), {}, []
        for folder in (holder for holder in holders if holder.name.isdecimal() and holder.is_dir()):
            found[int(folder.name)] = files.media_in_folder(folder)
        for tar in (Tar(holder) for holder in holders if holder.suffix == ".tar"):
            held = files.media_in_tar(tar)
            if tar.damage:
                damaged.append(self._damaged(tar, held))
            self.copies += [tar.path] if held.keys() & found.keys() else []
            found = held | found
        self.absent += len(labels.keys() - found.keys()) if task.is_relative_to(within) else 0
        yield from (self._ref(task.name, number, found[number], labels) for number in sorted(found))
        yield from damaged

    def _damaged(self, tar: Tar, held: dict[int, Media]) -> EpisodeRef:
        """Return what stands for the rest of a tar. Its last episode may lack files, so it is part of that rest."""
        lost = f", so episode {held.popitem()[0]} and those after it are lost" if held else ""
        problem = Problem("", f"{tar.damage}{lost}", "download it again")
        return EpisodeRef(-1, tar.path.relative_to(self.root).as_posix(), 0, faults=(problem,))

    def _labels(self, task: str) -> dict[int, Any]:
        if not (path := self.root / TASK_INFO / f"task_{task}.json").exists():
            return {}
        self.task_files.append(path)
        entries = read_json(path, self.notices, _MAX_TASK_INFO_BYTES)
        if not isinstance(entries, list):
            raise DataError.at(path, "is not a list of episodes")
        ids = (str(access.dig(entry, "episode_id")) for entry in entries)
        return {int(number): entry for number, entry in zip(ids, entries) if number.isdecimal()}

    def _ref(self, task: str, number: int, media: Media, labels: dict[int, Any]) -> EpisodeRef:
        self.other_files |= media.others
        self.unlabelled += [] if number in labels else [number]
        entry = labels.get(number)
        text = access.text_of(access.dig(entry or next(iter(labels.values()), None), "task_name"))
        fields = {"task_id": task, "init_scene_text": access.text_of(access.dig(entry, "init_scene_text"))}
        ref = EpisodeRef(
            -1 if number in self.seen else number,
            media.holder.relative_to(self.root).as_posix(),
            0,
            key="" if media.holder.is_dir() else str(number),
            task=text or task,
            task_from="source" if text else "folder",
            fields={name: value for name, value in fields.items() if value},
            id=f"{task}/{number}",
        )
        self.seen.add(number)
        if isinstance(proprio := self.proprio.find(task, number), Problem):
            return replace(ref, faults=(proprio,))
        return replace(ref, detail=_Place(media, proprio, _subtasks(entry) or None))

    def report(self) -> list[str]:
        notices = list(self.notices)
        if self.absent:
            notices.append(f"{TASK_INFO} lists {count(self.absent, 'episode')} more, whose observations are not here")
        if self.unlabelled:
            notices.append(WarningText(f"{TASK_INFO} does not list the episodes {some(self.unlabelled)}"))
        if self.copies:
            notices.append("episodes that are both unpacked and in a tar are read once, from their folders")
        return notices


def _subtasks(entry: Any) -> list[Span]:
    actions = access.dig(entry, "label_info", "action_config")
    keys = ("start_frame", "end_frame", "action_text")
    rows = ([access.dig(action, key) for key in keys] for action in (actions if isinstance(actions, list) else ()))
    return [
        (max(start, 0), end, text.strip())
        for start, end, text in rows
        if isinstance(start, int) and isinstance(end, int) and isinstance(text, str)
    ]


def _recording(path: Path, place: _Place) -> Recording:
    recording = Recording(robot="agibot_g1", subtasks=place.subtasks, files=[_on_disk(place.proprio)])
    add_motion(recording, _proprio_arrays(place.proprio))
    for name, video in sorted(place.media.videos.items()):
        recording.add_camera(CameraArray(CAMERA_PREFIX + name, name), functools.partial(_video, video))
    for name, rows in place.media.depth.items():
        camera = CameraArray(CAMERA_PREFIX + name, name, depth_unit="mm")
        recording.add_camera(camera, functools.partial(_depth, place.media.holder, name, np.asarray(rows)))
    return recording


def _on_disk(file: Path | Member) -> Path:
    return file.archive if isinstance(file, Member) else file


def _proprio_arrays(file: Path | Member) -> dict[str, np.ndarray]:
    if file.stat().st_size > _MAX_PROPRIO_BYTES:
        raise DataError.at(file, f"is over the limit of {_MAX_PROPRIO_BYTES >> 30} GiB")
    try:
        with h5py.File(io.BytesIO(file.read_bytes())) if isinstance(file, Member) else access.open_file(file) as opened:
            datasets = datasets_of(opened)
            rows = {key: Array((1, *own.shape), own.dtype) for key, own in datasets.items()}
            if errors := size_errors(rows, 1):
                raise DataError.at(file, errors[0])
            return {key: own[...] for key, own in datasets.items()}
    except access.DAMAGE as error:
        raise DataError.at(file, f"the HDF5 file is damaged: {error}") from None


def _video(path: Path) -> Footage:
    return replace(video_footage(path)[0], files=(_on_disk(path),))


def _depth(holder: Path, name: str, rows: np.ndarray) -> Footage:
    """`rows` are as in `Media.depth`."""
    if len(gaps := np.flatnonzero(rows[:, 0] != np.arange(len(rows)))):
        raise DataError.at("", f"depth/{name}_{gaps[0]:06}.png is missing")
    if holder.is_dir():
        return image_footage([holder / f"depth/{name}_{number:06}.png" for number in range(len(rows))])
    images = _InTar([Member(holder, name, offset, size) for _, offset, size in rows.tolist()])
    return encoded_footage(EncodedFrames(functools.partial(nullcontext, images), len(rows), f"{holder} ({name})"))


@dataclass(frozen=True)
class _InTar:
    members: list[Member]

    def __getitem__(self, row: int) -> bytes:
        return self.members[row].read_bytes()
