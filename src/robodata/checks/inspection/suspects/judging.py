"""Compares what the episodes showed, and names the suspects."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from robodata.checks.inspection.suspects.cameras import dead_cameras, judge_cameras
from robodata.checks.inspection.suspects.joints import judge_joints
from robodata.checks.inspection.suspects.looking import Looked
from robodata.checks.inspection.suspects.reasons import REASONS, Suspects, Suspicion, confidence_of
from robodata.checks.inspection.suspects.robot import Robot
from robodata.checks.inspection.suspects.statistics import centre_and_scatter, usual_high
from robodata.episode import Schema
from robodata.errors import count

_VERY_SHORT = 0.25  # of the median length
_UNUSUAL_LENGTH = 2.0  # times the median, or its inverse
_LEAST_OF_A_TASK = 5  # episodes, for a task to have a usual length of its own
_MOST_COPIES = 3  # without images to tell by, a motion that is repeated more often is taken to be scripted
_COPIES_COMPARED = 64
_SAME_IMAGE = 4  # levels of 255, in any cell of a signature

Found = Iterator[tuple[int, Suspicion]]


def judge(schema: Schema, robot: Robot, looked: Sequence[Looked]) -> Suspects:
    """`looked` may be any part of a dataset's episodes, with or without their cameras."""
    cameras = {own.number: own.cameras for own in looked if own.cameras is not None}
    dead = dead_cameras(cameras, Counter(key for own in looked for key in own.absent), len(schema.cameras))
    readable = [own for own in looked if not any(one.reason == "unreadable" for one in own.plain)]
    lengths = dict(_judge_lengths(readable))
    too_short = {number for number, one in lengths.items() if one.reason == "short"}
    joints = {own.number: own.joints for own in looked if own.joints and own.number not in too_short}
    found: dict[int, list[Suspicion]] = {own.number: list(own.plain) for own in looked}
    for number, suspicion in itertools.chain(
        lengths.items(),
        _judge_duplicates(readable),
        _judge_gaps(looked),
        judge_joints(robot, joints),
        judge_cameras(robot, cameras, [key for key in schema.cameras if key not in dead]),
    ):
        found[number].append(suspicion)
    order = list(REASONS)
    return Suspects({n: sorted(own, key=lambda one: order.index(one.reason)) for n, own in found.items() if own}, dead)


def _judge_lengths(looked: Sequence[Looked]) -> Found:
    """An episode is compared with those of its task, if there are enough, and else with all."""
    by_task: dict[str, list[int]] = {}
    for own in looked:
        by_task.setdefault(own.task, []).append(own.length)

    def usual(lengths: list[int]) -> tuple[float, float]:
        _, scatter = centre_and_scatter(np.log(np.maximum(lengths, 1)))
        return max(1.0, float(np.median(lengths))), max(np.log(_UNUSUAL_LENGTH), 3 * scatter)

    of_all = usual([own.length for own in looked] or [1])
    of_task = {task: usual(lengths) for task, lengths in by_task.items() if len(lengths) >= _LEAST_OF_A_TASK}
    for own in looked:
        median, limit = of_task.get(own.task, of_all)
        distance = abs(np.log(max(own.length, 1) / median))
        is_very_short = own.length < max(2, _VERY_SHORT * median)
        if is_very_short or (distance > limit and len(looked) >= _LEAST_OF_A_TASK):
            text = f"{count(own.length, 'frame')}; the median is {median:g}"
            confidence = "likely" if is_very_short else confidence_of(distance, limit)
            yield own.number, Suspicion("long" if own.length > median else "short", text, confidence)


def _judge_duplicates(looked: Sequence[Looked]) -> Found:
    """The first of equal episodes is not a suspect. Equal values alone may be a scripted motion in another scene."""
    groups: dict[bytes, list[Looked]] = {}
    for own in looked:
        moves = own.joints is not None and not own.joints.motionless
        if own.cameras is not None and (moves or own.cameras):
            groups.setdefault(own.digest, []).append(own)
    for group in groups.values():
        if not group[0].cameras and len(group) > _MOST_COPIES:
            continue
        distinct: list[Looked] = []
        for own in group:
            if first := next((other for other in distinct[-_COPIES_COMPARED:] if _same_images(own, other)), None):
                text = f"has the {'values and images' if own.cameras else 'values'} of episode {first.number}"
                yield own.number, Suspicion("duplicate", text, "certain" if own.cameras and own.joints else "likely")
            else:
                distinct.append(own)


def _same_images(one: Looked, other: Looked) -> bool:
    ours, theirs = one.cameras or {}, other.cameras or {}
    return ours.keys() == theirs.keys() and all(
        np.abs(ours[key].signature.astype(int) - theirs[key].signature).max() <= _SAME_IMAGE for key in ours
    )


def _judge_gaps(looked: Sequence[Looked]) -> Found:
    """Where most episodes lose a frame now and then, only a gap of twice the usual length counts."""
    limit = 2 * float(usual_high([own.gap[1] if own.gap else 0 for own in looked] or [0])) if len(looked) > 2 else 0
    for own in looked:
        if own.gap and own.gap[1] > limit:
            frame, seconds, clock = own.gap
            text = f"{clock} skips {seconds:.2g} s at frame {frame}"
            yield own.number, Suspicion("gap", text, "certain", (frame, frame + 1))
