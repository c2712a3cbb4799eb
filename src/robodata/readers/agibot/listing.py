"""Lists AgiBot World's episodes."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from robodata.episode import EpisodeRef, Source
from robodata.errors import DataError, Problem, WarningText, count, some
from robodata.formats.subtasks import Span
from robodata.options import Describe
from robodata.readers.agibot import OBSERVATIONS, PROPRIO, TASK_INFO, files
from robodata.readers.agibot.files import Media, Tar
from robodata.readers.agibot.load import Place, open_episode
from robodata.readers.hdf5 import access
from robodata.readers.jsonfiles import read_json
from robodata.readers.layout.recording import plain
from robodata.readers.layout.recordings import list_recordings

_FPS = Fraction(30)
_MAX_TASK_INFO_BYTES = 512 << 20


def list_episodes(root: Path, path: Path, describe: Describe, numbers: Collection[int] | None) -> Source:
    """List the episodes at or under `path`, which is the dataset's folder or lies in it."""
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
    source = list_recordings(root, refs, plain(open_episode), describe, _FPS, numbers)
    source.inventory.account("file", sorted(finder.other_files))
    source.inventory.use_files([root / PROPRIO, root / TASK_INFO, *finder.copies])
    return replace(source, notices=(*source.notices, *finder.report()), files=[*source.files, *finder.task_files])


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
    badly_labelled: list[int] = field(default_factory=list)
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
            key="" if media.holder.is_dir() else f"episode {number}",
            task=text or task,
            task_from="source" if text else "folder",
            fields={name: value for name, value in fields.items() if value},
            id=f"{task}/{number}",
        )
        self.seen.add(number)
        if isinstance(proprio := self.proprio.find(task, number), Problem):
            return replace(ref, faults=(proprio,))
        subtasks, has_bad_ones = _subtasks(entry)
        self.badly_labelled += [number] * has_bad_ones
        return replace(ref, detail=Place(media, proprio, subtasks or None))

    def report(self) -> list[str]:
        notices = list(self.notices)
        if self.absent:
            notices.append(f"{TASK_INFO} lists {count(self.absent, 'episode')} more, whose observations are not here")
        if self.unlabelled:
            notices.append(WarningText(f"{TASK_INFO} does not list the episodes {some(self.unlabelled)}"))
        if self.badly_labelled:
            cause = "subtasks that have no frames or no text are left out"
            notices.append(WarningText(f"{cause}, in the episodes {some(self.badly_labelled)}"))
        if self.copies:
            notices.append("episodes that are both unpacked and in a tar are read once, from their folders")
        return notices


def _subtasks(entry: Any) -> tuple[list[Span], bool]:
    """Return the subtasks, and whether any is left out for having no frames or no text."""
    actions = access.dig(entry, "label_info", "action_config")
    actions = actions if isinstance(actions, list) else []
    spans = []
    for action in actions:
        start, end, text = (access.dig(action, key) for key in ("start_frame", "end_frame", "action_text"))
        if _is_whole(start) and _is_whole(end) and isinstance(text, str) and max(start, 0) < end:
            spans.append((max(int(start), 0), int(end), text.strip()))
    return spans, len(spans) < len(actions)


def _is_whole(number: Any) -> bool:
    return isinstance(number, (int, float)) and number % 1 == 0
