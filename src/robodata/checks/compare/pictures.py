"""Whether an episode's pictures are those of their source frames.

Pictures are compared as small averages, which hold the scene and little of the codec's noise. Being close is not
enough, since the next frame is close too: a picture must also not be clearly closer to one of its *rivals*.
Shifts and swaps too small to show in those averages are left to `order`, which gets a finer image of the brightness.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from robodata.checks.compare.expected import Mixture, mixture_of
from robodata.checks.compare.lineage import Hop
from robodata.checks.compare.order import FrameOrder
from robodata.checks.compare.route import Route, Size
from robodata.episode import Camera, FrameSource
from robodata.formats.lerobot import UNITS_A_METRE, depth_of_codes
from robodata.video.color import Converter
from robodata.video.decode import VideoClip

Fault = tuple[str, str]  # a code and its cause

_CELLS = 80  # across a thumbnail, at most
_LEAST_CELL = 4  # pixels a side, so that a cell holds whole colour samples
_FINE_SIDE = 160  # pixels across the finer image, at most
_MORE_FRAMES = 32  # compared where a sample cannot rule out a shift
_SHIFTS = {-1: "the source frame before its own", 1: "the source frame after its own"}
_CHUNK = 64  # frames whose thumbnails are held at once
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# In levels of 255, at the default quality.
_LOSS = 12.0  # root mean square over a thumbnail
_CELL_LOSS = 64.0  # of one cell's brightness
_VISIBLE = 6.0  # the least difference by which a cell tells two pictures apart
_PLAIN = 30.0  # a difference so large that one frame settles the matter
_LIMITED = 219 / 255  # the share of the levels that limited-range video uses, from 16 up


@dataclass(frozen=True)
class Pair:
    """One camera of one episode, in the dataset and in its source."""

    frames: FrameSource
    camera: Camera
    source: FrameSource
    source_camera: Camera


@dataclass(frozen=True)
class Verdict:
    """What the comparison of one camera of one episode found."""

    error: Fault | None
    compared: int  # frames
    shift_ruled_out: bool
    undecided: tuple[int, ...]  # the first of each two neighbouring frames, both compared, whose swap might not show


@dataclass(frozen=True)
class _Reduced:
    """One frame as it is compared."""

    cells: np.ndarray  # (height, width, channels)
    fine: np.ndarray  # (height, width): brightness, or depth


def thumbnails(frames: FrameSource, rows: Sequence[int], size: Size, camera: Camera) -> Iterator[np.ndarray]:
    """As float32 (height, width, channels): colour from 0 to 255, depth in metres."""
    return (_cells(image, size) for image in _images(frames, rows, camera))


def _cells(image: Image.Image, size: Size) -> np.ndarray:
    return np.asarray(image.resize(size, Image.Resampling.BOX), np.float32).reshape(size[1], size[0], -1)


def _reduced(images: Iterator[Image.Image], smallest: Size) -> Iterator[_Reduced]:
    """`smallest` is the least size that the frames had on their way."""
    width, height = smallest
    step, cell = max(1, max(smallest) / _FINE_SIDE), max(_LEAST_CELL, max(smallest) / _CELLS)
    for image in images:
        # Both sides go to one size first. A box filter takes whole pixels, so its cells would differ between sizes.
        fine = image.resize((max(1, int(width / step)), max(1, int(height / step))), Image.Resampling.HAMMING)
        cells = _cells(fine, (max(1, int(width / cell)), max(1, int(height / cell))))
        yield _Reduced(cells, np.asarray(fine.convert("F")))


def _images(frames: FrameSource, rows: Sequence[int], camera: Camera) -> Iterator[Image.Image]:
    """Colour as RGB, depth in metres."""
    converter = Converter()
    for picture in frames.read(rows):
        array = converter.array(picture)
        if camera.depth_unit and array.ndim == 2:
            coded = camera.stored == "video"
            array = depth_of_codes(camera, "m")[array] if coded else array / UNITS_A_METRE[camera.depth_unit]
            array = np.nan_to_num(array, posinf=0, neginf=0)
        yield Image.fromarray(array.astype(np.float32) if array.ndim == 2 else array)


def _smallest_size(pair: Pair, route: Route) -> Size:
    width, height = route.least_size((pair.source_camera.width, pair.source_camera.height))
    return min(width, pair.camera.width), min(height, pair.camera.height)


def _timely_frames(pair: Pair, hops: Sequence[Hop]) -> np.ndarray:
    """The frames that no encoder on their way predicted from others, so that they cannot lag."""
    changes = [hop.link.options["change"] for hop in hops]
    if not isinstance(clip := pair.frames, VideoClip):
        never_encoded = len(hops) == 1 or all(change["images"] for change in changes)
        return np.arange(len(clip) if never_encoded else 0)
    same_gops = all(hop.frames is None for hop in hops[:-1]) and not any(change["gop"] for change in changes)
    if len(hops) > 1 and not same_gops:
        return np.arange(0)
    keyframes = np.sort(clip.track.frame_of[clip.track.keyframes]) - clip.first
    return keyframes[(keyframes >= 0) & (keyframes < len(clip))]


def _slack(pair: Pair, hops: Sequence[Hop], route: Route) -> float:
    """How much loss to allow, as a multiple of that of the default quality."""
    changes = [hop.link.options["change"] for hop in hops]
    if len(hops) == 1 and not route.scales and (pair.camera.stored == "image" or pair.camera.depth_unit):
        return 0.25
    roughest = max(change["crf"] or 0 for change in changes)
    return 1 + max(0, roughest - 30) / 10 + 0.15 * (len(hops) - 1)


def _rms(difference: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(difference))))


class _Judge:
    """Weighs one camera's pictures, one after another."""

    def __init__(self, slack: float) -> None:
        self._slack = slack
        self._contests, self._losses = Counter[Fault](), Counter[Fault]()
        self._first_loss: dict[Fault, int] = {}
        self._plain: dict[Fault, tuple[float, int]] = {}  # the rival's distance, and the frame
        self._unlike: Fault | None = None

    def weigh(self, frame: int, seen: np.ndarray, expected: np.ndarray, rivals: Mapping[Fault, np.ndarray]) -> None:
        if seen.shape != expected.shape:
            self._unlike = "picture-differs", "one is a depth image and the other is not"
            return
        error = seen - expected
        loss, worst = _rms(error), float(np.abs(error @ _LUMA if error.shape[2] == 3 else error).max())
        far = loss > _LOSS * self._slack or worst > _CELL_LOSS * self._slack
        if far and not self._unlike:
            amount = f"by {loss:.0f} of 255 levels overall and {worst:.0f} at most"
            self._unlike = "picture-differs", f"frame {frame} differs from its source {amount}"
        for rival, picture in rivals.items():
            telling = np.abs(picture - expected) > _VISIBLE * self._slack
            if not telling.any():
                continue
            own, other = _rms(error[telling]), _rms((seen - picture)[telling])
            self._contests[rival] += 1
            if 2 * other < own and (distance := _rms(seen - picture)) < loss:
                self._losses[rival] += 1
                self._first_loss.setdefault(rival, frame)
                if 4 * other < own and (far or own > _PLAIN * self._slack):
                    self._plain[rival] = min(self._plain.get(rival, (np.inf, 0)), (round(distance), frame))

    def verdict(self, narrow_shifts: Collection[str]) -> Fault | None:
        """A narrow loss counts only if most contests are lost, and to a shift only if that is in `narrow_shifts`."""
        narrow = [r for r in self._losses if r[0] != "picture-shifted" or r[1] in narrow_shifts]
        beaten = [*self._plain, *(r for r in narrow if self._losses[r] > max(1, 0.6 * self._contests[r]))]
        if not beaten:
            return self._unlike
        rival = max(beaten, key=lambda rival: (self._losses[rival], -self._plain.get(rival, (np.inf,))[0]))
        return rival[0], f"frame {self._first_loss[rival]} shows {rival[1]}"


_Candidates = tuple[_Reduced, dict[str, _Reduced]]  # what a frame must show, and its rivals in time by description


class _CameraComparison:
    """Compares one camera of one episode, a chunk of frames at a time."""

    def __init__(self, pair: Pair, hops: Sequence[Hop], route: Route) -> None:
        self._pair, self._size, slack = pair, _smallest_size(pair, route), _slack(pair, hops, route)
        self._judge, self._order = _Judge(slack), FrameOrder(least_noise=slack)
        self._timely = set(_timely_frames(pair, hops).tolist())
        self._shifts: set[str] = set()

    def weigh(self, rows: list[int], own: list[_Candidates], others: Mapping[str, list[_Candidates]]) -> None:
        pair, first = self._pair, own[0][0].cells
        for at, seen in enumerate(_reduced(_images(pair.frames, rows, pair.camera), self._size)):
            expected, shifts = own[at]
            self._shifts.update(shifts)
            rivals = {("picture-shifted", text): shifted.cells for text, shifted in shifts.items()}
            rivals.update(_typical_mistakes(expected.cells))
            if np.abs(first - expected.cells).max() > _PLAIN:
                rivals["picture-frozen", f"the image of frame {rows[0]} still"] = first
            for key, theirs in others.items():
                if theirs[at][0].cells.shape == expected.cells.shape:
                    rivals["picture-camera", f"the image of {key}"] = theirs[at][0].cells
            scale = 255 / max(float(expected.cells.max()), 1e-3) if pair.camera.depth_unit else 1
            self._judge.weigh(rows[at], seen.cells * scale, expected.cells * scale, _scaled(rivals, scale))
            fine = _scaled({text: shifted.fine for text, shifted in shifts.items()}, scale)
            self._order.weigh(rows[at], seen.fine * scale, expected.fine * scale, fine, rows[at] not in self._timely)

    def verdict(self, compared: int) -> Verdict:
        # A frame that lags loses narrowly to the one before it, so that counts only for want of better evidence.
        open_shifts = [] if self._timely else [name for name in self._shifts if not self._order.rules_out(name)]
        error, misordered = self._judge.verdict(open_shifts), self._order.error()
        if misordered and (error is None or error[0] in ("picture-shifted", "picture-differs")):
            error = "picture-shifted", misordered
        ruled_out = all(map(self._order.rules_out, _SHIFTS.values()))
        return Verdict(error, compared, ruled_out, tuple(self._order.undecided))


def _scaled(images: Mapping[Any, np.ndarray], scale: float) -> Mapping[Any, np.ndarray]:
    return images if scale == 1 else {name: image * scale for name, image in images.items()}


def compare_pictures(pairs: Mapping[str, Pair], hops: Sequence[Hop], frames: np.ndarray) -> dict[str, Verdict]:
    """Judge each camera on the given frames, and on more if those cannot rule out a shift."""
    verdicts = _compare(pairs, hops, frames)
    for key, pair in pairs.items():
        if verdicts[key].error or verdicts[key].shift_ruled_out:
            continue
        timely = _timely_frames(pair, hops)
        half = _MORE_FRAMES // 2  # some cameras repeat every second frame, so other frames are tried too
        more = np.union1d(frames, np.append(_evenly(timely, half), _evenly(np.arange(len(pair.frames)), half)))
        if len(more) > len(frames):
            verdicts.update(_compare({key: pair}, hops, more))
    return verdicts


def _evenly(frames: np.ndarray, most: int) -> np.ndarray:
    return frames if len(frames) <= most else frames[np.linspace(0, len(frames) - 1, most).round().astype(int)]


def _compare(pairs: Mapping[str, Pair], hops: Sequence[Hop], frames: np.ndarray) -> dict[str, Verdict]:
    routes = {key: Route.of(key, hops) for key in pairs}
    cameras = {key: _CameraComparison(pair, hops, routes[key]) for key, pair in pairs.items()}
    for start in range(0, len(frames), _CHUNK):
        rows = frames[start : start + _CHUNK].tolist()
        candidates = {key: _candidates(pair, hops, routes[key], rows) for key, pair in pairs.items()}
        for key, camera in cameras.items():
            camera.weigh(rows, candidates[key], {other: candidates[other] for other in pairs if other != key})
    return {key: camera.verdict(len(frames)) for key, camera in cameras.items()}


def _typical_mistakes(picture: np.ndarray) -> Iterator[tuple[Fault, np.ndarray]]:
    """What the usual mistakes would make of a picture."""
    yield ("picture-colours", "its source with red and blue swapped"), picture[..., ::-1]
    yield ("picture-turned", "its source upside down"), picture[::-1]
    yield ("picture-turned", "its source turned by 180 degrees"), picture[::-1, ::-1]
    yield ("picture-turned", "its source mirrored"), picture[:, ::-1]
    if picture.shape[2] == 3:
        ranges = {"washed out": 16 + picture * _LIMITED, "with too much contrast": (picture - 16) / _LIMITED}
        for look, twin in ranges.items():
            twin = twin.clip(0, 255)
            if (np.abs(twin - picture) > _VISIBLE).mean() > 0.2:  # a codec dulls small highlights too
                yield ("picture-range", f"its source {look}, as if full and limited range were confused"), twin


def _candidates(pair: Pair, hops: Sequence[Hop], route: Route, rows: list[int]) -> list[_Candidates]:
    """For each frame, the picture that it must show, and those that it would show if it were shifted."""
    last, blends = len(pair.source) - 1, not pair.camera.depth_unit

    def mixture(frame: int, shift: int = 0) -> list[tuple[int, float]]:
        weights: Mixture = mixture_of(min(max(frame, 0), len(pair.frames) - 1), hops, blends)
        return [(min(max(source + shift, 0), last), weight) for source, weight in weights.items()]

    plans = []
    for frame in rows:
        rivals = {}
        for step, word in ((-1, "before"), (1, "after")):
            if (shifted := mixture(frame, step)) != mixture(frame):
                rivals[_SHIFTS[step]] = shifted
            if (neighbour := mixture(frame + step)) not in (shifted, mixture(frame)):
                rivals[f"the image that belongs to the frame {word} it"] = neighbour
        plans.append((mixture(frame), rivals))
    needed = sorted({source for own, rivals in plans for parts in (own, *rivals.values()) for source, _ in parts})
    images = map(route.apply, _images(pair.source, needed, pair.source_camera))
    held = dict(zip(needed, _reduced(images, _smallest_size(pair, route))))

    def mixed(parts: list[tuple[int, float]]) -> _Reduced:
        if len(parts) == 1:
            return held[parts[0][0]]
        cells = np.sum([held[at].cells * weight for at, weight in parts], axis=0)
        return _Reduced(cells, np.sum([held[at].fine * weight for at, weight in parts], axis=0))

    return [(mixed(own), {text: mixed(parts) for text, parts in rivals.items()}) for own, rivals in plans]
