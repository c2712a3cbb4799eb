"""Reads the motion of every episode, without its pictures, for selectors and reports to pass over."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robodata.episode import EpisodeRef, Source
from robodata.errors import DataError
from robodata.resampling.trajs import read_trajectory
from robodata.selectors.arms import Motion
from robodata.transforms.interpolation import PERIODS
from robodata.transforms.roles import Column, Roles

_HELD_BYTES = 64 << 20  # the motion of further episodes is read again when it is needed
_SAMPLE_FRAMES = 30_000

Columns = tuple[np.ndarray, np.ndarray, np.ndarray]  # an episode's motion, grippers and actions


@dataclass(frozen=True, eq=False)
class SurveyedEpisode:
    """One episode to be planned."""

    at: int  # the position of its source
    source: Source  # without its listing, which would be sent to helpers with every batch
    ref: EpisodeRef
    trajectory: Path | None = None

    @property
    def where(self) -> str:
        return str(self.trajectory or self.source.where(self.ref))

    @property
    def fps(self) -> float:
        return float(self.source.schema.fps or 1)


class Survey:
    """The motion of all episodes. Add every one before calling `motion`, which scales grippers by their range."""

    def __init__(self, roles: Roles) -> None:
        self.roles = roles
        self.rows: dict[SurveyedEpisode, int] = {}
        self._held: dict[SurveyedEpisode, Columns] = {}
        self._held_bytes = 0
        self._low, self._high = np.full(len(roles.grippers), np.inf), np.full(len(roles.grippers), -np.inf)

    def add(self, take: SurveyedEpisode, arrays: Columns) -> None:
        grippers = arrays[1]
        self.rows[take] = len(grippers)
        self._low, self._high = np.minimum(self._low, grippers.min(0)), np.maximum(self._high, grippers.max(0))
        if self._held_bytes < _HELD_BYTES:
            self._held[take] = arrays
            self._held_bytes += sum(array.nbytes for array in arrays)

    def in_parts(self) -> tuple[Survey, list[tuple[SurveyedEpisode, Columns | None]]]:
        """A survey that only scales and is cheap to send, and the episodes with their columns where these are held."""
        bare = Survey(self.roles)
        bare._low, bare._high = self._low, self._high
        return bare, [(take, self._held.get(take)) for take in self.rows]

    def arrays(self, take: SurveyedEpisode) -> Columns:
        return self._held.get(take) or read_columns(self.roles, take)

    def motion(self, take: SurveyedEpisode, arrays: Columns | None = None) -> Motion:
        points, grippers, actions = arrays or self.arrays(take)
        scaled = (grippers - self._low) / np.where(self._high > self._low, self._high - self._low, 1)
        return Motion(points, scaled, actions, take.fps, self.roles.changes)

    def unwrapped(self, take: SurveyedEpisode, motion: Motion) -> np.ndarray:
        """The points, without the jumps of the angles that are known to wrap."""
        points = motion.points.copy()
        for at, (key, place) in enumerate(self.roles.motion):
            for rotation in take.source.schema.features[key].rotations:
                if rotation.form in PERIODS and 0 <= place - rotation.start < 3:
                    points[:, at] = np.unwrap(points[:, at], period=PERIODS[rotation.form])
        return points

    def sample(self) -> list[Motion]:
        """All the episodes of a small dataset, and evenly spread ones of a large one."""
        takes = list(self.rows)
        wanted = min(len(takes), -(-len(takes) * _SAMPLE_FRAMES // sum(self.rows.values())))
        return [self.motion(takes[(2 * at + 1) * len(takes) // (2 * wanted)]) for at in range(wanted)]


def read_columns(roles: Roles, take: SurveyedEpisode) -> Columns:
    length = take.ref.length
    columns: Mapping[str, np.ndarray] = {}
    if not take.ref.exact or ((roles.motion or roles.actions) and take.trajectory is None):
        episode = take.source.read(take.ref)
        columns, length = episode.columns, episode.length
    if take.trajectory is not None:
        columns, shown = read_trajectory(take.trajectory, length)
        length = len(shown)
        for key, values in columns.items():
            if values.shape[1:] != (usual := take.source.schema.features[key].shape):
                raise DataError.at(take.where, f"its {key} has {values.shape[1]} columns, and others {usual[0]}")
    if not length:
        raise DataError.at(take.where, "the episode has no frames")

    def gathered(places: Sequence[Column]) -> np.ndarray:
        result = np.empty((length, len(places)))
        for at, (key, place) in enumerate(places):
            result[:, at] = columns[key].reshape(length, -1)[:, place]
        return result

    return gathered(roles.motion), gathered(roles.grippers), gathered(roles.actions)
