"""Loads one episode in a worker: one pass for numbers and stamps. Images are read when a writer asks for them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from robodata.episode import Episode, EpisodeRef, Feature
from robodata.errors import DataError, WarningText, some
from robodata.readers.ros.bag import open_bag
from robodata.readers.ros.choose import Wanted
from robodata.readers.ros.images import ImageForm
from robodata.readers.ros.options import Options
from robodata.readers.ros.recordings import Recording
from robodata.readers.ros.survey import Planned
from robodata.readers.ros.tasks import Texts
from robodata.readers.ros.tracks import Part, Reading, Timed, Window, read_features, timed
from robodata.readers.streams import Grid, Track

_TASK = "task text"  # no feature can have this name


@dataclass(frozen=True)
class Detail:
    """An episode's `EpisodeRef.detail`."""

    recording: Recording
    wanted: tuple[Wanted, ...] = ()
    forms: Mapping[str, ImageForm] = field(default_factory=dict)
    planned: Planned | None = None
    window: Window | None = None  # on the episode's clock, if its stretch is split at gaps


@dataclass(frozen=True)
class Loader:
    grid: Grid
    options: Options
    definitions: tuple[Path, ...]
    columns: Mapping[Part, tuple[str, ...]]
    features: Mapping[str, Feature]

    def __call__(self, ref: EpisodeRef) -> Episode:
        detail: Detail = ref.detail
        bag = open_bag(detail.recording, self.definitions)
        if detail.planned is None:
            raise DataError.at(bag.path, "has no topics that can be read")
        stretch, texts = detail.planned.stretch, detail.planned.texts
        wanted = [one for one in detail.wanted if one.name not in self.options.ignore]
        rows = {key.topic: stretch.rows(bag.topics[key.topic]) for one in wanted for key in one.keys}
        reading = read_features(bag, wanted, detail.forms, rows, self.columns)
        on_clock = timed(bag, reading, stretch, self.options)
        tracks = [*on_clock.tracks, _task_track(texts, on_clock)] if len(texts) > 1 else on_clock.tracks
        where = f"{bag.path} ({ref.key})" if ref.key else str(bag.path)
        episode = self.grid.episode(tracks, where, detail.window or on_clock.window)
        notices = [*episode.notices, *on_clock.notices, *self._unplanned_joints(detail, reading)]
        if on_clock.clock.stamped != detail.planned.stamped:
            notices.append(WarningText(f"unlike what its first and last messages suggested, {on_clock.clock.notice}"))
        columns = dict(episode.columns)
        return replace(
            episode,
            tasks=columns.pop(_TASK, episode.tasks),
            columns={name: values.astype(self.features[name].dtype) for name, values in columns.items()},
            notices=tuple(filter(None, notices)),
            streams=tuple(use for use in episode.streams if use.feature != _TASK),
        )

    def _unplanned_joints(self, detail: Detail, reading: Reading) -> list[str]:
        topics = {(one.name, at): key.topic for one in detail.wanted for at, key in enumerate(one.keys)}
        extra = {part: [n for n in seen.names if n not in self.columns[part]] for part, seen in reading.columns.items()}
        return [
            WarningText(f"left out of {part[0]}, as {topics[part]} has these joints only at times: {some(names)}")
            for part, names in extra.items()
            if names
        ]


def _task_track(texts: Texts, on_clock: Timed) -> Track:
    """The texts as a stream that starts before all others, and so takes no time from the episode."""
    times = on_clock.clock.from_log(np.array([time for time, _ in texts]))
    times[0] = min(times[0], *(track.times_ns[0] for track in on_clock.tracks))
    return Track(_TASK, _TASK, times, np.array([text for _, text in texts], object), on_change=True)
