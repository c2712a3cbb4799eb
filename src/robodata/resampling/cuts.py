"""Gives a source's episodes the frames, labels and subtasks that an edits file asks for."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import TypeVar

import numpy as np

from robodata.episode import SUCCESS, Episode, EpisodeRef, FrameSource
from robodata.errors import DataError
from robodata.formats.subtasks import LANGUAGE, Span, retimed, subtask_column
from robodata.resampling.apply import with_late_fields
from robodata.video.frames import pick

Value = TypeVar("Value", bound=Sized)

# These flags mark where an episode begins and ends, so they move to the ends of each part.
_FIRST_FLAG = re.compile(r"(^|[._/])(is_)?first$")
_LAST_FLAG = re.compile(r"(^|[._/])(is_)?(last|dones?)$")


@dataclass(frozen=True)
class Edited:
    """The `detail` of an episode that is edited. Frames are counted in the source episode."""

    ref: EpisodeRef  # as its reader listed it
    start: int = 0
    end: int | None = None  # None is the episode's own end
    tail: int = 0  # frames that are left out at the episode's own end, in any case
    subtasks: tuple[Span, ...] = ()
    success: bool | None = None
    keeps_split: bool = False  # the user gave the split, so --val must not change it

    @property
    def cuts(self) -> bool:
        return bool(self.start or self.tail or self.end is not None)

    def frames(self, length: int) -> np.ndarray:
        """The frames that are kept of an episode of this length."""
        return np.arange(self.start, min(length - self.tail, length if self.end is None else self.end))


def whole_ref(ref: EpisodeRef) -> EpisodeRef:
    """Return the source episode that `ref` is, or is a part of."""
    return ref.detail.ref if isinstance(ref.detail, Edited) else ref


@dataclass(frozen=True)
class LoadWhole:
    """Loads an edited episode under the ref that its reader gave it. `ApplyEdits` cuts it later."""

    load: Callable[[EpisodeRef], Episode]
    fps: Fraction | None

    def __call__(self, ref: EpisodeRef) -> Episode:
        if not isinstance(edited := ref.detail, Edited):
            return self.load(ref)
        known = {*edited.ref.fields, *([] if edited.success is None else [SUCCESS])}
        return with_late_fields(self.load(edited.ref), known, self.fps, edited.cuts)


@dataclass(frozen=True)
class ApplyEdits:
    """The step that adds subtasks and cuts. It reads no column, since those that are dropped may be unreadable."""

    fps: Fraction | None
    adds_language: bool  # the source lacks the column for subtasks, which every episode then gets

    def __call__(self, episode: Episode) -> Episode:
        edited = episode.ref.detail if isinstance(episode.ref.detail, Edited) else Edited(episode.ref)
        if edited.subtasks or self.adds_language:
            episode = self._with_subtasks(episode, edited.subtasks)
        if not edited.cuts:
            return episode
        if (edited.end or 0) > episode.length:
            raise DataError.at(episode.where, f"has {episode.length} frames, but is cut at frame {edited.end}")
        frames = edited.frames(episode.length)
        return replace(
            episode,
            length=len(frames),
            columns=_Lazy(episode.columns, partial(self._column, episode, frames)),
            cameras=_Lazy(episode.cameras, partial(_camera, episode, frames)),
            tasks=episode.tasks[frames],
            positions=episode.source_positions(frames.astype(np.float64)),
        )

    def _with_subtasks(self, episode: Episode, spans: tuple[Span, ...]) -> Episode:
        def column(key: str) -> np.ndarray:
            if key != LANGUAGE:
                return episode.columns[key]
            return subtask_column(spans, episode.length, self.fps or 1, episode.columns.get(LANGUAGE))

        return replace(episode, columns=_Lazy(dict.fromkeys([*episode.columns, LANGUAGE]), column))

    def _column(self, episode: Episode, frames: np.ndarray, key: str) -> np.ndarray:
        values = np.asarray(_whole(episode, key, episode.columns[key]))
        if key == LANGUAGE and self.fps:
            return retimed(values, frames, self.fps, self.fps)
        kept = values[frames]
        for name, end in ((_FIRST_FLAG, 0), (_LAST_FLAG, -1)):
            if len(kept) and values.dtype.kind in "biuf" and values.shape[1:] == (1,) and name.search(key):
                kept[end] = kept[end] if kept[end, 0] else values[end]
        return kept


def _camera(episode: Episode, frames: np.ndarray, key: str) -> FrameSource:
    return pick(_whole(episode, key, episode.cameras[key]), frames)


def _whole(episode: Episode, key: str, values: Value) -> Value:
    """A cut must not hide that a feature has too few or too many frames."""
    if len(values) != episode.length:
        raise DataError.at(episode.where, f"{key} has {len(values)} frames, but the episode has {episode.length}")
    return values


class _Lazy(Mapping[str, Value]):
    """A mapping with the keys of another, whose values are computed when they are asked for."""

    def __init__(self, keys: Mapping[str, object], value_of: Callable[[str], Value]) -> None:
        self._keys, self._value_of = keys, value_of

    def __getitem__(self, key: str) -> Value:
        if key not in self._keys:
            raise KeyError(key)
        return self._value_of(key)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)
