"""Finds jumps, stuck joints, lag and idle ends: measures each episode's motion, then compares the episodes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from robodata.checks.inspection.suspects.reasons import Suspicion, confidence_of
from robodata.checks.inspection.suspects.robot import STILL, Motion, Robot
from robodata.checks.inspection.suspects.statistics import centre_and_scatter, usual_high
from robodata.episode import ACTION, STATE

# Distances are shares of the joint's range in a typical episode.
_LEAST_JUMP, _JUMP_FACTOR = 0.12, 2.5
_LEAST_COMMAND_JUMP = 0.35  # no mass smooths a command
_GRIP_SECONDS = 0.4  # in which a gripper may cross its range: at a low frame rate, that is few steps
_LEAST_IGNORED, _IGNORED_FACTOR = 0.3, 2.0  # how far a command moves while its joint does not
_STUCK_RESPONSE = 0.02  # of the command's movement
_LEAST_STUCK_SECONDS = 0.5
_MOST_LAG_SECONDS, _LEAST_LAG_SECONDS, _LEAST_LAG_FRAMES = 1.5, 0.08, 1.5
_CLEAR_LAG = 0.5  # the correlation from which a lag means something
_DISTINCT_LAG = 0.1  # above the worst shift: at a steady speed, every shift fits
_NOISY = 0.12  # the mean step of a column that is only noise, as a share of its span
_AT_REST = 0.05
_LEAST_IDLE_SECONDS, _CUT_MARGIN_SECONDS = 2.0, 0.3
_TURNS = np.array([2 * np.pi, 360])

Found = Iterator[tuple[int, Suspicion]]  # with the episode's number


@dataclass(frozen=True)
class Peaks:
    """For each of several columns, the largest value of a measurement and the frames that gave it."""

    values: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


@dataclass(frozen=True)
class JointFacts:
    length: int
    motionless: bool
    jumps: Peaks  # by `_jump_columns`
    ignored: Peaks  # by link
    lag: float | None  # frames by which the state follows the action
    idle: tuple[int, int]  # frames at the start, and at the end


def measure_joints(robot: Robot, motion: Motion) -> JointFacts | None:
    if (joints := robot.joints(motion)) is None:
        return None
    targets = np.zeros((len(joints), len(robot.links)))
    for at, link in enumerate(robot.links if ACTION in motion else ()):
        targets[:, at] = link.target(motion[ACTION])
    driven = joints[:, [link.joint for link in robot.links]]
    lag = _lag(robot, targets, driven)
    moving = joints[:, robot.used]
    return JointFacts(
        len(joints),
        bool((np.ptp(moving, axis=0) <= STILL).all()),
        _jumps(robot, motion, np.hstack([joints, targets])),
        _ignored_commands(robot, targets, driven, max(0, round(lag or 0))),
        lag,
        (_resting_frames(moving), _resting_frames(moving[::-1])),
    )


def _jump_columns(robot: Robot) -> list[tuple[str, int]]:
    """Return the feature and column of each joint, and then of each link's command."""
    return [*((robot.key, at) for at in range(len(robot.ranges))), *((ACTION, link.command) for link in robot.links)]


def _jumps(robot: Robot, motion: Motion, values: np.ndarray) -> Peaks:
    """Measure by how much each step exceeds twice the median of the five around it: fast motion is no jump."""
    if len(values) < 6:
        return Peaks(*np.zeros((3, values.shape[1]), np.int32))
    steps = np.abs(np.diff(values, axis=0)) / np.maximum(np.ptp(values, axis=0), 1)
    padded = np.pad(steps, ((2, 2), (0, 0)), "reflect")
    around = np.sort(np.lib.stride_tricks.sliding_window_view(padded, 5, axis=0))[..., 2]
    excess = steps - 2 * around
    excess[:, [*robot.speeds, *(len(robot.ranges) + at for at, link in enumerate(robot.links) if link.is_delta)]] = 0
    for at, (key, column) in enumerate(_jump_columns(robot)):
        if excess[:, at].max() > _LEAST_JUMP:
            excess[_is_no_jump(motion[key][:, column]), at] = 0
    frames = excess.argmax(axis=0) + 1
    return Peaks(excess.max(axis=0).astype(np.float32), frames, frames + 1)


def _is_no_jump(column: np.ndarray) -> np.ndarray:
    """Mark the steps of a switch or of mere noise, and those in which an angle wraps around."""
    steps = np.abs(np.diff(column))
    wraps = (np.abs(steps[:, None] / _TURNS - 1) < 0.03).any(axis=1)
    return wraps | (len(np.unique(column)) <= 3) | (steps.mean() > _NOISY * np.ptp(column))


def _ignored_commands(robot: Robot, targets: np.ndarray, joints: np.ndarray, lag: int) -> Peaks:
    """Find each command's largest movement during which its joint stays, in windows of growing length."""
    best, starts, stops = np.zeros(joints.shape[1], np.float32), *np.zeros((2, joints.shape[1]), np.int32)
    # A joint may answer at once, or as late as the episode's lag.
    answers = np.lib.stride_tricks.sliding_window_view(joints, lag + 1, axis=0)
    highs, lows = (np.stack([targets[: len(answers)], side]) for side in (answers.max(axis=2), answers.min(axis=2)))
    window = 1
    while best.size and (step := min(max(1, window // 2), highs.shape[1] - 1)) > 0:
        highs, lows = np.maximum(highs[:, step:], highs[:, :-step]), np.minimum(lows[:, step:], lows[:, :-step])
        if (window := window + step) < max(3, robot.frames(_LEAST_STUCK_SECONDS)):
            continue
        told, moved = highs - lows
        ignored = np.where(moved <= _STUCK_RESPONSE * told, told, 0)
        is_better = ignored.max(axis=0) > 1.02 * best
        best[is_better] = ignored.max(axis=0)[is_better]
        starts[is_better] = ignored.argmax(axis=0)[is_better]
        stops[is_better] = starts[is_better] + window + lag
    return Peaks(best, starts, stops)


def _lag(robot: Robot, targets: np.ndarray, joints: np.ndarray) -> float | None:
    """Return the shift at which the joints' speeds best match their commands', if they match at all."""
    told, moved = robot.speed(targets), robot.speed(joints)
    most = min(robot.frames(_MOST_LAG_SECONDS), len(told) // 3)
    if most < 2 or not told.any() or not moved.any():
        return None
    told, moved = _without_spikes(told), _without_spikes(moved)
    fits = np.array([_correlation(told, moved, shift) for shift in range(-most, most + 1)])
    peak = int(fits.argmax())
    if not 0 < peak < 2 * most or fits[peak] <= max(_CLEAR_LAG, fits.min() + _DISTINCT_LAG):
        return None
    before, at, after = fits[peak - 1 : peak + 2]
    return peak - most + float((after - before) / (2 * (2 * at - before - after)))  # the top of a parabola


def _correlation(first: np.ndarray, second: np.ndarray, shift: int) -> float:
    """Compare two series where they overlap, with the second `shift` rows later."""
    rows = len(first) - abs(shift)
    first, second = first[max(-shift, 0) :][:rows], second[max(shift, 0) :][:rows]
    return float(np.vdot(first, second) / (np.sqrt(np.vdot(first, first) * np.vdot(second, second)) or 1))


def _without_spikes(speeds: np.ndarray) -> np.ndarray:
    """Limit and compress the speeds, so that neither a jump nor one fast joint outweighs everything else."""
    sizes = np.abs(speeds)
    highest = np.sort(sizes, axis=0)[len(sizes) * 94 // 100]
    return np.sign(speeds) * np.sqrt(np.minimum(sizes, highest))


def _resting_frames(joints: np.ndarray) -> int:
    """Count the frames before any joint leaves its first position."""
    return int((np.abs(joints - joints[0]) > _AT_REST).any(axis=1).argmax())


def judge_joints(robot: Robot, episodes: Mapping[int, JointFacts]) -> Found:
    for number, facts in episodes.items():
        if facts.motionless:
            yield number, Suspicion("motionless", f"{robot.key} hardly changes", "likely", feature=robot.key)
    if moving := {number: facts for number, facts in episodes.items() if not facts.motionless}:
        for judge in (_judge_jumps, _judge_stuck, _judge_lags, _judge_idle):
            yield from judge(robot, moving)


def _outliers(
    episodes: Mapping[int, Peaks], least: float | np.ndarray, factor: float
) -> Iterator[tuple[int, int, float]]:
    """Yield each episode with a column over its limit: the number, the column that is furthest over, and the limit."""
    limits = np.maximum(least, factor * usual_high([peaks.values for peaks in episodes.values()]))
    for number, peaks in episodes.items():
        if (peaks.values > limits).any():
            column = int((peaks.values / limits).argmax())
            yield number, column, float(limits[column])


def _judge_jumps(robot: Robot, episodes: Mapping[int, JointFacts]) -> Found:
    jumps, columns = {number: facts.jumps for number, facts in episodes.items()}, _jump_columns(robot)
    least = np.array([_LEAST_JUMP if key == STATE else _LEAST_COMMAND_JUMP for key, _ in columns])
    grippers = list(robot.grippers)
    least[grippers] = np.maximum(least[grippers], 1 / (_GRIP_SECONDS * robot.fps))
    for number, at, limit in _outliers(jumps, least, _JUMP_FACTOR):
        size, frame, (key, column) = jumps[number].values[at], int(jumps[number].starts[at]), columns[at]
        text = f"{_label(robot, key, column)} jumps by at least {size:.0%} of its range at frame {frame}"
        yield number, Suspicion("jump", text, confidence_of(size, limit), (frame, frame + 1), key, column)


def _judge_stuck(robot: Robot, episodes: Mapping[int, JointFacts]) -> Found:
    ignored = {number: facts.ignored for number, facts in episodes.items()}
    for number, at, limit in _outliers(ignored, _LEAST_IGNORED, _IGNORED_FACTOR):
        peaks, joint = ignored[number], robot.links[at].joint
        size, frames = peaks.values[at], (int(peaks.starts[at]), int(peaks.stops[at]))
        text = (
            f"{_label(robot, STATE, joint)} stays from frame {frames[0]} to {frames[1] - 1}, "
            f"while its action moves by {size:.0%} of its usual range"
        )
        yield number, Suspicion("stuck", text, confidence_of(size, limit), frames, STATE, joint)


def _label(robot: Robot, key: str, column: int) -> str:
    name = robot.names[key][column]
    return name if key == robot.key or name.startswith(key) else f"{name} of {key}"


def _judge_lags(robot: Robot, episodes: Mapping[int, JointFacts]) -> Found:
    lags = {number: facts.lag for number, facts in episodes.items() if facts.lag is not None}
    if len(lags) < 3:
        return
    usual, scatter = centre_and_scatter(list(lags.values()))
    limit = max(_LEAST_LAG_FRAMES, _LEAST_LAG_SECONDS * robot.fps, 4 * scatter)
    for number, lag in lags.items():
        if abs(lag - usual) > limit:
            text = f"the state follows the action by {lag:.1f} frames; usual is {usual:.1f}"
            yield number, Suspicion("lag", text, confidence_of(abs(lag - usual), limit), feature=STATE)


def _judge_idle(robot: Robot, episodes: Mapping[int, JointFacts]) -> Found:
    margin = robot.frames(_CUT_MARGIN_SECONDS)
    for side, reason in enumerate(("idle_start", "idle_end")):
        idle = [facts.idle[side] for facts in episodes.values()]
        usual, high = float(np.median(idle)), float(usual_high(idle))
        limit = max(usual + _LEAST_IDLE_SECONDS * robot.fps, high + 2 * (high - usual))
        for (number, facts), frames in zip(episodes.items(), idle):
            if frames > limit:
                end = facts.length
                span = (end - frames, end) if side else (0, frames)
                keep = (0, span[0] + margin) if side else (frames - margin, end)
                text = f"nothing moves for {robot.duration(frames)}; usual is {robot.duration(usual)}"
                yield number, Suspicion(reason, text, confidence_of(frames, limit), span, keep=keep)
