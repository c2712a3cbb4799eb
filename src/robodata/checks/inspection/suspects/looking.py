"""Reads one episode and keeps the few facts about it that the rules need."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from robodata.checks.inspection.suspects.cameras import CameraFacts, measure_camera
from robodata.checks.inspection.suspects.joints import JointFacts, measure_joints
from robodata.checks.inspection.suspects.reasons import Suspicion
from robodata.checks.inspection.suspects.robot import Motion, Robot, learn_robot, motion_of
from robodata.checks.inspection.suspects.statistics import spread
from robodata.checks.loading import Loader
from robodata.episode import SUCCESS, Episode, EpisodeRef
from robodata.errors import DataError
from robodata.readers.timestamps import GapWarning

_SAMPLE = 32  # episodes from which the robot is learnt


@dataclass(frozen=True)
class Looked:
    """What one episode showed."""

    number: int
    length: int
    task: str
    plain: tuple[Suspicion, ...] = ()  # what needs no comparison with other episodes
    digest: bytes = b""  # of the length, state and action; empty if the episode was not read
    joints: JointFacts | None = None
    gap: tuple[int, float, str] | None = None  # the longest: the frame after it, its seconds, and the clock's name
    cameras: Mapping[str, CameraFacts] | None = None  # None if they were not looked at
    absent: tuple[str, ...] = ()  # cameras


def sample_robot(load: Loader) -> Robot:
    source, sample = load.source, []
    for row in spread(len(source.episodes), _SAMPLE):
        with contextlib.suppress(DataError):  # reported when the episode is looked at
            sample.append(motion_of(load(source.episodes[row]), source.schema))
    return learn_robot(source.schema, sample)


def look_at(load: Loader, robot: Robot, ref: EpisodeRef, with_cameras: bool = True) -> Looked:
    looked = Looked(load.source.number_of(ref), ref.length, ref.task or "")
    plain = [Suspicion("unreadable", ref.faults[0].cause)] if ref.faults else []
    fields = ref.fields
    try:
        episode = load(ref)
        fields = episode.ref.fields
        looked = replace(looked, length=episode.length, task=episode.tasks[0] if episode.length else looked.task)
        plain += _not_finite(episode)
        motion = motion_of(episode, load.source.schema)
        joints = measure_joints(robot, motion)
        looked = replace(looked, digest=_digest(episode, motion), joints=joints, gap=_longest_gap(episode))
        if with_cameras:
            looked = _with_cameras(looked, load, robot, episode, motion)
    except DataError as error:
        if not ref.faults:
            plain.append(Suspicion("unreadable", error.problems[0].cause if error.problems else error.headline))
    if fields.get(SUCCESS) is False:
        plain.append(Suspicion("failed", "the source says so"))
    return replace(looked, plain=tuple(plain))


def _not_finite(episode: Episode) -> Iterator[Suspicion]:
    for key, values in episode.columns.items():
        if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
            frame, column = np.argwhere(~finite.reshape(len(finite), -1))[0].tolist()
            yield Suspicion("nan", f"{key}, from frame {frame}", "certain", (frame, frame + 1), key, column)


def _digest(episode: Episode, motion: Motion) -> bytes:
    digest = hashlib.sha1(str(episode.length).encode(), usedforsecurity=False)
    for values in motion.values():
        digest.update(np.ascontiguousarray(values).data)
    return digest.digest()


def _longest_gap(episode: Episode) -> tuple[int, float, str] | None:
    warnings = (notice for notice in episode.notices if isinstance(notice, GapWarning))
    return max(((*gap, one.clock) for one in warnings for gap in one.gaps), key=lambda gap: gap[1], default=None)


def _with_cameras(looked: Looked, load: Loader, robot: Robot, episode: Episode, motion: Motion) -> Looked:
    cameras, present, joints = load.source.schema.cameras, load.cameras(episode), robot.joints(motion)
    moving = None if joints is None else joints[:, robot.used]
    facts = {
        key: measure_camera(episode.cameras[key], cameras[key], robot, moving)
        for key in present
        if not cameras[key].depth_unit
    }
    return replace(looked, cameras=facts, absent=tuple(key for key in cameras if key not in present))
