"""Makes the listing of a LeRobot dataset: each episode's place, task, split and fields."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from robodata.episode import Camera, EpisodeRef
from robodata.errors import DataError, count, some
from robodata.formats.lerobot import INFO
from robodata.readers.lerobot import meta
from robodata.readers.lerobot.load import NO_STORAGE, Place, column_texts
from robodata.readers.lerobot.padding import padded_episodes
from robodata.readers.lerobot.rows import Rows
from robodata.readers.lerobot.tables import Found
from robodata.readers.lerobot.videos import VideoScan

MAX_SPLITS = 1000

_NOTHING: Mapping[str, Any] = {}  # shared, where each episode would hold an empty table of its own
_UNLISTED = meta.Listed()


@dataclass(slots=True)
class _Task:
    """Where an episode's task comes from."""

    text: str | None  # what the listing shows
    column: str | None = None  # the column that gives each frame's
    stated: str | None = None  # the episode table's, if it gives just one
    origin: Literal["source", "folder"] = "source"


@dataclass
class RefBuilder:
    root: Path
    info: Mapping[str, Any]
    tasks: Mapping[int, str]
    scans: Sequence[VideoScan]
    notices: list[str]
    used_info: set[str] = field(default_factory=set)  # further entries of info.json that were read
    _said: dict[str, None] = field(default_factory=dict)

    def refs(self, found: Mapping[int, Found], listed: Mapping[int, meta.Listed]) -> list[EpisodeRef]:
        splits, padded = episode_splits(self.info, list(found), self.root, self.notices), padded_episodes(found)
        if padded:
            self.notices.append(
                f"the last frame of {count(len(padded), 'episode')} is left out, as its action is all NaN or empty: "
                f"{some(sorted(padded))}"
            )
        refs = [self._ref(n, episode, listed.get(n, _UNLISTED), splits[n], n in padded) for n, episode in found.items()]
        self.notices += self._said
        return refs

    def _ref(self, number: int, episode: Found, listed: meta.Listed, split: str, is_padded: bool) -> EpisodeRef:
        videos = {scan.key: scan.places[number] for scan in self.scans if number in scan.places}
        task = self._task(episode, listed)
        stats = _NOTHING if is_padded else listed.stats or _NOTHING
        storage = episode.layout.storage if episode.layout else NO_STORAGE
        return EpisodeRef(
            number,
            episode.file,
            episode.length - is_padded,
            key=f"episode {number}",
            id=f"episode {number}",  # its file changes when the tables are packed anew
            exact=episode.exact,
            task=task.text,
            task_from=task.origin,
            split=split,
            faults=(*episode.faults, *(scan.faults[number] for scan in self.scans if number in scan.faults)),
            detail=Place(
                episode.table, episode.start, videos or _NOTHING, stats, task.stated, task.column, storage, listed.tasks
            ),
            fields=listed.fields,
        )

    def _task(self, episode: Found, listed: meta.Listed) -> _Task:
        """The frames' task_index counts first, then the episode table, a column of text, and info.json."""
        texts = listed.tasks or tuple(self.tasks[number] for number in listed.task_numbers if number in self.tasks)
        stated = texts[0] if len(set(texts)) == 1 else None
        only_task = next(iter(self.tasks.values())) if len(self.tasks) == 1 else None
        shown = texts[0] if texts else only_task
        if episode.layout is None:
            return _Task(shown)
        if episode.names_tasks and self.tasks:
            return _Task(shown, "task_index", stated)
        if not stated and (from_column := self._task_in_column(episode)):
            return from_column
        if len(set(texts)) > 1 and not episode.names_tasks:
            self._said["some episodes have several tasks, and nothing says in which frames; the first is kept"] = None
        return self._whole_episode_task(shown, stated, "task_index" if episode.names_tasks else None)

    def _whole_episode_task(self, shown: str | None, stated: str | None, column: str | None) -> _Task:
        if shown is not None:
            return _Task(shown, column, stated)
        for key in meta.TASK_KEYS:
            value = self.info.get(key)
            text = value[0] if isinstance(value, list) and len(value) == 1 else value
            if text and isinstance(text, str):
                self.used_info.add(key)
                self._said[f"the task is taken from `{key}` in info.json"] = None
                return _Task(text, column, text)
        return _Task(self.root.name, column, self.root.name, "folder")

    def _task_in_column(self, episode: Found) -> _Task | None:
        if episode.layout is None or (key := episode.layout.storage.task_column) is None:
            return None
        images = tuple(name for name, entry in episode.layout.entries.items() if isinstance(entry, Camera))
        rows = Rows(episode.table, episode.table.footer(), episode.start, episode.start + episode.length, images)
        try:
            texts = column_texts(rows, key, self.tasks)
        except DataError:
            return None
        if not all(texts):
            return None
        self._said[f"the tasks are taken from the column {key}"] = None
        return _Task(texts[0], key)


def episode_splits(info: Mapping[str, Any], numbers: Sequence[int], root: Path, notices: list[str]) -> dict[int, str]:
    """Return the split of each episode."""
    stated = info["splits"] if isinstance(info.get("splits"), dict) else {}
    if len(stated) > MAX_SPLITS:
        raise DataError.at(root / INFO, f"has {len(stated):,} splits, over the limit of {MAX_SPLITS:,}")
    members = {name: found for name, span in stated.items() if (found := _split_members(span)) is not None}
    other = next(iter(members)) if len(members) == 1 else "train"
    if stated and sum(map(len, members.values())) != len(numbers):
        shown = str(stated)[:200]
        notices.append(f"the splits in info.json are stale ({shown}); an episode in none of them counts as {other}")
    return {n: next((name for name, span in members.items() if n in span), other) for n in numbers}


def _split_members(span: Any) -> range | set[int] | None:
    """The episodes of a split, which lerobot gives as "0:50" and other tools as a list."""
    if isinstance(span, list) and all(map(meta.is_number, span)):
        return set(map(int, span))
    match = re.fullmatch(r"(\d{1,9}):(\d{1,9})", str(span).strip())
    return range(int(match[1]), int(match[2])) if match else None
