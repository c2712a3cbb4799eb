"""Learns from a sample of episodes how the robot moves: each joint's range, and the action that drives it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from robodata.episode import ACTION, STATE, Episode, Schema
from robodata.transforms.roles import column_names, named_changes, named_grippers, size

STILL = 0.02  # of a joint's range
_LEAST_RANGE = 0.2  # of the largest in the same unit
_ASSUMED_FPS = 30.0
_SMOOTHING_SECONDS = 0.15
_USUAL_LAG_SECONDS = 0.6  # the most by which a state is taken to follow its action
_FOLLOWS = 0.6  # the correlation of their speeds

Motion = Mapping[str, np.ndarray]  # the state and the action, as (frames, columns)


@dataclass(frozen=True)
class Link:
    """A joint, and the column of the action that it follows."""

    joint: int
    command: int
    is_delta: bool
    range: float  # the joint's, in the units of the command

    def target(self, action: np.ndarray) -> np.ndarray:
        """Return where the joint is told to be, as a share of the range."""
        column = action[:, self.command]
        return (np.cumsum(column) if self.is_delta else column) / self.range


@dataclass(frozen=True)
class Robot:
    """The joints are the columns of the state, or of the action if there is no state."""

    stated_fps: float | None
    key: str = ""  # empty if the dataset has neither
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of the columns, by feature
    ranges: np.ndarray = field(default_factory=lambda: np.ones(0))  # by joint, in a typical episode
    used: np.ndarray = field(default_factory=lambda: np.ones(0, bool))  # the joints that show more than noise
    speeds: tuple[int, ...] = ()  # the joints that are named as velocities or deltas, and so may change at once
    grippers: tuple[int, ...] = ()
    links: tuple[Link, ...] = ()

    @property
    def fps(self) -> float:
        return self.stated_fps or _ASSUMED_FPS

    def frames(self, seconds: float) -> int:
        return max(1, round(seconds * self.fps))

    def duration(self, frames: float) -> str:
        return (
            f"{frames / self.fps:.{1 if frames >= self.fps else 2}f} s" if self.stated_fps else f"{frames:.0f} frames"
        )

    def joints(self, motion: Motion) -> np.ndarray | None:
        """Return the joints as shares of their ranges."""
        return motion[self.key] / self.ranges if self.key in motion else None

    def speed(self, values: np.ndarray) -> np.ndarray:
        """Return the change over a short time, which unlike that over one frame is not mostly noise."""
        step = self.frames(_SMOOTHING_SECONDS)
        return values[step:] - values[:-step]


def motion_of(episode: Episode, schema: Schema) -> dict[str, np.ndarray]:
    """Return the state and the action, where they are finite numbers of the dataset's shape."""
    motion = {}
    for key in (STATE, ACTION):
        feature = schema.features.get(key)
        if feature and feature.numeric and key in episode.columns and episode.length:
            values = episode.columns[key]
            if values.size == episode.length * size(feature) > 0 and np.isfinite(values).all():
                motion[key] = values.reshape(episode.length, -1).astype(np.float64)
    return motion


def learn_robot(schema: Schema, sample: Sequence[Motion]) -> Robot:
    fps = float(schema.fps) if schema.fps else None
    key = next((key for key in (STATE, ACTION) if any(key in motion for motion in sample)), None)
    if key is None:
        return Robot(fps)
    joints = [motion[key] for motion in sample if key in motion]
    spans = np.array([np.ptp(values, axis=0) for values in joints])
    ranges = np.quantile(spans, 0.75, axis=0)
    # An unused joint shows only its noise. A small range alone does not tell, since units differ.
    is_noise = 2 * np.sum([_jitters(values) for values in joints], axis=0) > (spans > 0).sum(axis=0)
    used = ~(is_noise & (ranges < STILL * ranges.max()))
    ranges = _with_floor(ranges, np.median([np.abs(values).max(axis=0) for values in joints], axis=0))
    names = {own: _names(own, schema) for own in (STATE, ACTION) if own in schema.features}
    feature = schema.features[key]
    robot = Robot(fps, key, names, ranges, used, named_changes(key, feature), named_grippers(key, feature))
    paired = [
        motion for motion in sample if len(motion) == 2 and len(motion[key]) > 2 * robot.frames(_USUAL_LAG_SECONDS) + 4
    ]
    links = (_link(robot, joint, paired) for joint in np.flatnonzero(used).tolist()) if paired else ()
    return replace(robot, links=tuple(filter(None, links)))


def _with_floor(ranges: np.ndarray, magnitudes: np.ndarray) -> np.ndarray:
    """Raise the range of a joint that the task hardly uses, whose every twitch would otherwise look large.

    It is compared with the joints that seem to have its unit: metres and radians are small numbers, whereas
    millimetres, degrees and encoder counts are large.
    """
    is_large = magnitudes > 2 * np.pi
    peers = np.where(is_large, ranges[is_large].max(initial=0), ranges[~is_large].max(initial=0))
    return np.maximum(ranges, np.maximum(_LEAST_RANGE * peers, 1e-3 * ranges.max() or 1e-6))


def _names(key: str, schema: Schema) -> list[str]:
    return [str(name) for name in column_names(key, schema.features[key])]


def _jitters(values: np.ndarray) -> np.ndarray:
    """Mark the columns that change by more than their standard deviation from frame to frame, as noise does."""
    return np.square(np.diff(values, axis=0)).sum(axis=0) > len(values) * values.var(axis=0)


def _link(robot: Robot, joint: int, sample: Sequence[Motion]) -> Link | None:
    """Try the action's column of the same name, or else of the same number, as a target and as a delta."""
    name, commands = robot.names[STATE][joint], robot.names[ACTION]
    command = commands.index(name) if name in commands else joint
    if command >= len(commands):
        return None
    best, best_fit = None, _FOLLOWS
    for is_delta in (False, True):
        link = Link(joint, command, is_delta, 1.0)
        pairs = [(link.target(motion[ACTION]), motion[STATE][:, joint]) for motion in sample]
        moving = [pair for pair in pairs if np.ptp(pair[1]) > 0.25 * robot.ranges[joint]]
        fit = np.median([_best_correlation(robot, *pair) for pair in moving] or [0])
        if fit > best_fit:
            gain = np.median([np.ptp(target) / np.ptp(position) for target, position in moving])
            best, best_fit = replace(link, range=float(gain * robot.ranges[joint])), float(fit)
    return best


def _best_correlation(robot: Robot, target: np.ndarray, position: np.ndarray) -> float:
    told, moved = robot.speed(target), robot.speed(position)
    told, moved = told - told.mean(), moved - moved.mean()
    shifted = np.append(moved, np.zeros(robot.frames(_USUAL_LAG_SECONDS)))
    return float(np.correlate(shifted, told).max() / (np.linalg.norm(told) * np.linalg.norm(moved) or 1))
