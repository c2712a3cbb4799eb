"""Gives a source the frames of its keep-plans, at the output's rate."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from robodata.episode import ACTION, STATE, Episode, EpisodeRef, Schema, Source, compose_positions
from robodata.errors import WarningText
from robodata.formats.subtasks import LANGUAGE, retimed
from robodata.resampling.pictures import pictures_at
from robodata.resampling.trajs import read_trajectory
from robodata.resampling.values import nearest, summed, values_at
from robodata.selectors.uniform import paced, paced_length
from robodata.transforms.fields import FieldKinds, find_kinds, followed


@dataclass(frozen=True)
class Planned:
    """The `detail` of a resampled episode."""

    ref: EpisodeRef  # as its reader listed it
    plan: np.ndarray | None  # None keeps every row
    trajectory: Path | None = None  # the file whose rows the plan means, if not the episode's own

    @property
    def rows(self) -> int:
        return self.ref.length if self.plan is None else len(self.plan)


@dataclass(frozen=True)
class Resampling:
    """The step that applies an episode's plan and then the change of rate, in one pass over the source."""

    schema: Schema
    step: Fraction  # planned rows for each output frame
    blend: bool
    grippers: Mapping[str, tuple[int, ...]]  # the columns of each feature that has some
    sums: tuple[str, ...] = ()  # the delta actions that are added up
    next_state: bool = False

    def positions(self, plan: np.ndarray | None, length: int) -> np.ndarray:
        positions = np.arange(length, dtype=np.float64) if plan is None else plan.astype(np.float64)
        return self._rounded(compose_positions(positions, paced(len(positions), self.step)))

    def _rounded(self, positions: np.ndarray) -> np.ndarray:
        return positions if self.blend else nearest(positions).astype(np.float64)

    def __call__(self, episode: Episode) -> Episode:
        planned: Planned = episode.ref.detail
        shown = None  # the position of each row's picture, where that is not the row's own number
        if planned.trajectory is not None:
            values, shown = read_trajectory(planned.trajectory, episode.length)
            episode = replace(episode, length=len(shown), columns=values, tasks=episode.tasks[nearest(shown)])
        rows = self.positions(planned.plan, episode.length)
        columns, lost = self._columns(episode, rows)
        frames = rows if shown is None else self._rounded(compose_positions(shown, rows))
        cameras = {
            key: pictures_at(episode.cameras[key], frames, blend=not camera.depth_unit)
            for key, camera in self.schema.cameras.items()
        }
        whole = shown is None and np.array_equal(frames, np.arange(episode.length))
        return replace(
            episode,
            length=len(rows),
            columns=columns,
            cameras=cameras,
            tasks=episode.tasks[nearest(rows)],
            positions=episode.positions if whole else episode.source_positions(frames),
            notices=tuple(dict.fromkeys([*episode.notices, *map(_loss_notice, lost)])),
        )

    def _columns(self, episode: Episode, rows: np.ndarray) -> tuple[dict[str, np.ndarray], list[str]]:
        """The values at `rows`, and the names of the columns that lose a command."""
        columns: dict[str, np.ndarray] = {}
        lost: list[str] = []
        for key, feature in self.schema.features.items():
            take = summed if key in self.sums else values_at
            replaced = self.next_state and key == ACTION
            grippers = self.grippers.get(key, ())
            columns[key] = take(key, feature, episode.columns[key], rows, grippers, None if replaced else lost)
        if LANGUAGE in columns and (fps := self.schema.fps):
            columns[LANGUAGE] = retimed(episode.columns[LANGUAGE], nearest(rows), fps, fps / self.step)
        if self.next_state:
            columns[ACTION] = np.concatenate([columns[STATE][1:], columns[STATE][-1:]])
        return columns, lost


def _loss_notice(column: str) -> str:
    return WarningText(
        f"{column} loses a short command or flag: its frames are dropped, and no kept frame can take it over"
    )


def with_plans(
    source: Source, plans: Sequence[Planned], resampling: Resampling, schema: Schema, kinds: FieldKinds
) -> Source:
    """The source with only the planned episodes, each listed with the length and the fields that it will have."""
    fps, episodes = float(source.schema.fps or 1), []
    for planned in plans:
        ref, fields = planned.ref, planned.ref.fields
        if fields and (kinds.kinds or kinds.unclear):
            plan = np.arange(ref.length) if planned.plan is None else planned.plan
            fields = followed(ref, kinds, plan, resampling.positions(plan, ref.length), fps, float(schema.fps or 1))
        length = paced_length(planned.rows, resampling.step)
        exact = ref.exact or planned.plan is not None
        episodes.append(replace(ref, length=length, exact=exact, detail=planned, fields=fields))
    moves_frames = resampling.step != 1 or any(planned.plan is not None for planned in plans)
    return replace(
        source,
        schema=schema,
        episodes=episodes,
        load=_LoadOriginal(source.without_listing(), moves_frames),
        steps=(resampling,),
    )


@dataclass(frozen=True)
class _LoadOriginal:
    """Loads an episode under the ref that its reader gave it, since readers go by the length."""

    source: Source
    moves_frames: bool

    def __call__(self, ref: EpisodeRef) -> Episode:
        listed: EpisodeRef = ref.detail.ref
        return with_late_fields(self.source.read(listed), listed.fields, self.source.schema.fps, self.moves_frames)


def with_late_fields(episode: Episode, listed: Collection[str], fps: Fraction | None, moves_frames: bool) -> Episode:
    """Return the episode with only the fields that loading has added, as the plan has the others in their new form."""
    added = {name: value for name, value in episode.ref.fields.items() if name not in listed}
    loaded = replace(episode.ref, length=episode.length, exact=True, fields=added)
    found = (find_kinds([loaded], float(fps or 1)) if moves_frames else FieldKinds()).all_unclear()
    fields = {name: value for name, value in added.items() if name not in found.unclear}
    notices = (*episode.notices, *found.notices("the new frames"))
    return replace(episode, ref=replace(loaded, fields=fields), notices=notices)
