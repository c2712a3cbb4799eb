"""Finds black, frozen, blurred and swapped cameras: measures a few images a second, then compares the episodes."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from av import VideoFrame

from robodata.checks.inspection.suspects.reasons import Suspicion, confidence_of
from robodata.checks.inspection.suspects.robot import Robot
from robodata.checks.inspection.suspects.statistics import centre_and_scatter, runs_of, spread, usual_high
from robodata.episode import CAMERA_PREFIX, Camera, FrameSource
from robodata.errors import count
from robodata.video.color import Converter

_SAMPLE_SECONDS = 0.2  # so that two samples fall into the shortest freeze
_LEAST_SECONDS = 0.45  # of a black or frozen stretch
_LEAST_FRAMES = 3
_THUMBNAIL, _POOLED = (48, 36), 6  # a signature's cell is 6x6 of a thumbnail's
_BLACK, _SAME = 16, 2  # levels of 255
_SAME_BUT_FOR_CODEC = 6  # an encoder gives one image a little differently as a keyframe and after one
_MOSTLY = 0.4  # of an episode
# A freeze's score is how far the robot moves in it: the largest share of any joint's range.
_LEAST_SCORE, _SCORE_FACTOR = 0.25, 2.0
_CATCH_UP_WEIGHT = 5
_FREEZES_REFINED, _FRAMES_AFTER = 4, 2
_SHARPNESS_IMAGES, _SHARPNESS_WIDTH = 7, 320
_BLURRED = 0.72  # of the usual sharpness
_SWAPPED = 1.6

Span = tuple[int, int]


@dataclass(frozen=True)
class CameraFacts:
    length: int
    black: Span | None  # the longest black stretch
    still: Span | None  # of the stretches without a change, that which looks most like a freeze
    freeze_score: float
    sharpness: float  # of the sharper images; 0 if they show nothing
    signature: np.ndarray  # tiny images of the start, middle and end

    @property
    def is_mostly_black(self) -> bool:
        return self.black is not None and self.black[1] - self.black[0] >= _MOSTLY * self.length


Episodes = Mapping[int, Mapping[str, CameraFacts]]  # by number, then by camera
Found = Iterator[tuple[int, Suspicion]]


def measure_camera(frames: FrameSource, camera: Camera, robot: Robot, joints: np.ndarray | None) -> CameraFacts:
    """`joints` are those that move, as shares of their ranges. None if the dataset does not say how the robot moves."""
    length, converter, detail = len(frames), Converter(), Converter()
    # An even step meets only keyframes, or none, where every second frame is one, as in LeRobot's videos.
    step = max(1, min(robot.frames(_SAMPLE_SECONDS), length // 5) // 2 * 2)
    rows = [*range(0, length - 1, step), length - 1]
    for_sharpness, for_signature = set(spread(len(rows), _SHARPNESS_IMAGES)), [0, len(rows) // 2, len(rows) - 1]
    scale = min(1, _SHARPNESS_WIDTH / camera.width)
    detail_size = max(1, round(camera.width * scale)), max(1, round(camera.height * scale))
    is_black, changes, sharpness, signature, previous = [], [], [], [], None
    for at, frame in enumerate(frames.read(rows)):
        thumbnail = _thumbnail(converter, frame)
        is_black.append(thumbnail.max() < _BLACK)
        if previous is not None:
            changes.append(_change(thumbnail, previous))
        if at in for_sharpness:
            sharpness.append(_sharpness(detail.rgb(frame, detail_size).to_ndarray()))
        signature += [_pooled(thumbnail)] * for_signature.count(at)
        previous = thumbnail

    least = max(_LEAST_FRAMES, min(robot.frames(_LEAST_SECONDS), length // 2))
    blacks = [(rows[first], rows[stop] if stop < len(rows) else length) for first, stop in runs_of(np.array(is_black))]
    black = max((span for span in blacks if span[1] - span[0] >= least), key=lambda s: s[1] - s[0], default=None)
    is_still = (np.array(changes) <= _SAME) & ~np.array(is_black[1:], bool)
    stills = [(rows[first], rows[last] + 1) for first, last in runs_of(is_still)]
    still, score = _worst_freeze(frames, stills, step, least, joints)
    return CameraFacts(length, black, still, score, float(np.quantile(sharpness, 0.75)), np.array(signature))


def _thumbnail(converter: Converter, frame: VideoFrame) -> np.ndarray:
    return converter.rgb(frame, _THUMBNAIL).to_ndarray().astype(np.int16)


def _change(thumbnail: np.ndarray, other: np.ndarray) -> float:
    """Return the largest change of any cell's brightness."""
    return float(np.abs((thumbnail - other) @ [0.299, 0.587, 0.114]).max())


def _pooled(thumbnail: np.ndarray) -> np.ndarray:
    height, width, _ = thumbnail.shape
    return (
        thumbnail.reshape(height // _POOLED, _POOLED, width // _POOLED, _POOLED, 3).mean(axis=(1, 3)).astype(np.uint8)
    )


def _sharpness(image: np.ndarray) -> float:
    """Return the finest detail relative to coarser detail, which depends little on the light and the scene."""
    green = image[..., 1].astype(np.float32)
    if min(green.shape) < 16:
        return 0.0

    def curvature(reach: int) -> float:
        bends = (side[2 * reach :] - 2 * side[reach:-reach] + side[: -2 * reach] for side in (green, green.T))
        return float(np.sqrt(sum(np.square(bend).mean() for bend in bends)))

    coarse = curvature(4)
    return curvature(1) / coarse if coarse > 2 else 0.0


def _travel(joints: np.ndarray | None, span: Span, length: int) -> float:
    """Without joints to tell by, only a camera that is still for much of the episode counts as frozen."""
    if joints is None:
        return float(span[1] - span[0] >= _MOSTLY * length)
    part = joints[span[0] : span[1]]
    return float(np.ptp(part, axis=0).max()) if part.size else 0.0


def _worst_freeze(
    frames: FrameSource, stills: Sequence[Span], step: int, least: int, joints: np.ndarray | None
) -> tuple[Span | None, float]:
    """Return the still stretch that looks most like a freeze, and its score.

    The stretches are known only to the nearest sample, so the frames around the most telling ones are read too.
    """
    length, converter = len(frames), Converter()
    widened = {span: (max(0, span[0] - step + 1), min(length, span[1] + step - 1)) for span in stills}
    travels = {span: _travel(joints, wide, length) for span, wide in widened.items() if wide[1] - wide[0] >= least}
    telling = sorted(filter(travels.get, travels), key=lambda span: -travels[span])[:_FREEZES_REFINED]
    edges = [(range(span[0], widened[span][0] - 1, -1), range(span[1] - 1, widened[span][1])) for span in telling]
    around = (range(after.start, min(length, after.stop + 1 + _FRAMES_AFTER)) for _, after in edges)
    rows = sorted({*itertools.chain(*(before for before, _ in edges), *around)})
    images = {row: _thumbnail(converter, frame) for row, frame in zip(rows, frames.read(rows) if rows else ())}
    exact = [(_last_alike(images, before), _last_alike(images, after) + 1) for before, after in edges]
    scores = {
        span: _travel(joints, span, length) * (_CATCH_UP_WEIGHT if _catches_up(images, span[1]) else 1)
        for span in exact
        if span[1] - span[0] >= least
    }
    return max(scores.items(), key=lambda item: item[1], default=(None, 0.0))


def _last_alike(images: Mapping[int, np.ndarray], rows: range) -> int:
    """Return the last of the rows up to which the image is that of the first."""
    return [*itertools.takewhile(lambda row: _change(images[row], images[rows[0]]) <= _SAME_BUT_FOR_CODEC, rows)][-1]


def _catches_up(images: Mapping[int, np.ndarray], frame: int) -> bool:
    """Whether the image leaps at a frame. A camera that was frozen does, whereas a scene at rest starts gently."""
    rows = [row for row in range(frame - 1, frame + 1 + _FRAMES_AFTER) if row in images]
    changes = [_change(images[row], images[following]) for row, following in itertools.pairwise(rows)]
    return len(changes) > 1 and changes[0] > 1.5 * max(changes[1:]) + _SAME_BUT_FOR_CODEC


def dead_cameras(episodes: Episodes, absent: Counter[str], cameras: int) -> dict[str, str]:
    """Return the cameras that are absent from most episodes, or black in most while another camera works."""
    black = Counter(key for own in episodes.values() for key, facts in own.items() if facts.is_mostly_black)
    counts = {(key, "absent"): number for key, number in absent.items()}
    counts.update({(key, "black"): number for key, number in black.items()})
    most = {place: number for place, number in counts.items() if number > max(1, len(episodes) / 2)}
    return {
        key: f"is {state} in {number:,} of {count(len(episodes), 'episode')}"
        for (key, state), number in most.items()
        if state == "absent" or len(most) < cameras
    }


def judge_cameras(robot: Robot, episodes: Episodes, keys: Sequence[str]) -> Found:
    lit = {}
    for key in keys:
        own = {number: cameras[key] for number, cameras in episodes.items() if key in cameras}
        for number, facts in own.items():
            if facts.black:
                text = f"{_short(key)}, {_stretch(robot, facts.black)}"
                yield (
                    number,
                    Suspicion("black", text, "certain" if facts.is_mostly_black else "likely", facts.black, key),
                )
        lit[key] = {number: facts for number, facts in own.items() if not facts.is_mostly_black}
    swaps = [
        swap for pair in itertools.combinations(keys, 2) for swap in _judge_swaps(pair, lit[pair[0]], lit[pair[1]])
    ]
    yield from swaps
    swapped = {number for number, _ in swaps}  # what is usual for a camera says nothing of another's images
    for key in keys:
        if own := {number: facts for number, facts in lit[key].items() if number not in swapped}:
            yield from _judge_freezes(robot, key, own)
            yield from _judge_blur(key, own)


def _short(key: str) -> str:
    return key.removeprefix(CAMERA_PREFIX)


def _stretch(robot: Robot, span: Span) -> str:
    return f"for {robot.duration(span[1] - span[0])} from frame {span[0]}"


def _judge_freezes(robot: Robot, key: str, episodes: Mapping[int, CameraFacts]) -> Found:
    """A camera that sees little of the robot is often still while it moves, so such a one gets a higher limit."""
    usual_limit = max(
        _LEAST_SCORE, _SCORE_FACTOR * float(usual_high([facts.freeze_score for facts in episodes.values()]))
    )
    for number, facts in episodes.items():
        if facts.still:
            is_long = facts.still[1] - facts.still[0] >= _MOSTLY * facts.length
            limit = min(usual_limit, 0.5) if is_long else usual_limit
            if facts.freeze_score > limit:
                text = f"{_short(key)}, {_stretch(robot, facts.still)}{', while the robot moves' * bool(robot.key)}"
                yield number, Suspicion("frozen", text, confidence_of(facts.freeze_score, limit), facts.still, key)


def _judge_blur(key: str, episodes: Mapping[int, CameraFacts]) -> Found:
    sharpness = {number: np.log(facts.sharpness) for number, facts in episodes.items() if facts.sharpness}
    if len(sharpness) < 3:
        return
    usual, scatter = centre_and_scatter(list(sharpness.values()))
    limit = max(-np.log(_BLURRED), 4 * scatter)
    for number, own in sharpness.items():
        if usual - own > limit:
            text = f"{_short(key)} has {np.exp(own - usual):.0%} of its usual fine detail"
            yield number, Suspicion("blurred", text, confidence_of(usual - own, limit), feature=key)


def _judge_swaps(keys: tuple[str, str], first: Mapping[int, CameraFacts], second: Mapping[int, CameraFacts]) -> Found:
    """Compare each camera's mean image with the median of all episodes, for its own camera and for the other."""
    if len(numbers := [number for number in first if number in second]) < 3:
        return
    views = np.array(
        [[side[n].signature.mean(axis=0).ravel() for side in (first, second)] for n in numbers], np.float32
    )
    # Exposure varies between episodes, but may also be all that tells two cameras apart.
    clarity = np.maximum(_swap_clarity(views), _swap_clarity(views / views.mean(axis=2, keepdims=True).clip(1)))
    for at in np.flatnonzero(clarity > _SWAPPED).tolist():
        text = f"{_short(keys[0])} and {_short(keys[1])} each look like the other does in most episodes"
        confidence = confidence_of(clarity[at], _SWAPPED)
        yield numbers[at], Suspicion("swapped", text, confidence, feature=keys[0])


def _swap_clarity(views: np.ndarray) -> np.ndarray:
    """Return how many times further each pair of views is from the usual pair than from that pair exchanged."""
    usual = np.median(views, axis=0)
    own, crossed = (np.abs(views - order).mean(axis=(1, 2)) for order in (usual, usual[::-1]))
    return own / crossed.clip(1e-6)
