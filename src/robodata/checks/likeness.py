"""Whether an episode's pictures are those of their source frames.

Pictures are compared as small averages, which hold the scene and little of the codec's noise. Being close is not
enough, since the next frame is close too: a picture must also not be clearly closer to one of its *rivals*.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from robodata.checks.expected import Mixture, mixture_of
from robodata.checks.lineage import Hop
from robodata.episode import Camera, FrameSource
from robodata.formats.lerobot import UNITS_A_METRE, depth_of_codes
from robodata.options import Change
from robodata.video.color import Converter

Fault = tuple[str, str]  # a code and its cause
Size = tuple[int, int]  # width and height

_CELLS = 80  # across a thumbnail, at most
_LEAST_CELL = 4  # pixels a side, so that a cell holds whole colour samples
_CHUNK = 128  # frames whose thumbnails are held at once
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


def thumbnails(
    frames: FrameSource, rows: Sequence[int], size: Size, camera: Camera, via: Sequence[Size] = ()
) -> Iterator[np.ndarray]:
    """As float32 (height, width, channels): colour from 0 to 255, depth in metres.

    `via` are sizes that the picture was given on its way. They matter for depth, which is scaled by picking pixels.
    """
    converter = Converter()
    for picture in frames.read(rows):
        array = converter.array(picture)
        if camera.depth_unit and array.ndim == 2:
            coded = camera.stored == "video"
            array = depth_of_codes(camera, "m")[array] if coded else array / UNITS_A_METRE[camera.depth_unit]
            array = np.nan_to_num(array, posinf=0, neginf=0)
            for stage in via:
                centres = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(array.shape, stage[::-1]))
                array = array[np.ix_(*centres)]
        image = Image.fromarray(array.astype(np.float32) if array.ndim == 2 else array)
        yield np.asarray(image.resize(size, Image.Resampling.BOX), np.float32).reshape(size[1], size[0], -1)


def _sizes(hops: Sequence[Hop]) -> list[Size]:
    """Each --size on the way, the earliest first."""
    sizes = (Change(size=hop.link.options["change"]["size"]).dimensions for hop in reversed(hops))
    return [size for size in sizes if size]


def _thumbnail_size(pair: Pair, hops: Sequence[Hop]) -> Size:
    """Set by the smallest size that the picture had on its way."""
    width, height = np.min([*_sizes(hops), *((c.width, c.height) for c in (pair.camera, pair.source_camera))], axis=0)
    cell = max(_LEAST_CELL, max(width, height) / _CELLS)
    return max(1, int(width / cell)), max(1, int(height / cell))


def _slack(pair: Pair, hops: Sequence[Hop]) -> float:
    """How much loss to allow, as a multiple of that of the default quality."""
    changes = [hop.link.options["change"] for hop in hops]
    if len(hops) == 1 and not changes[0]["size"] and (pair.camera.stored == "image" or pair.camera.depth_unit):
        return 0.25
    roughest = max(change["crf"] or 0 for change in changes)
    return 1 + max(0, roughest - 30) / 10 + 0.15 * (len(hops) - 1)


def _corrected(picture: np.ndarray, hops: Sequence[Hop]) -> np.ndarray:
    """Apply --color and --orient of the later runs. Those of the first were applied when the source was opened."""
    for hop in hops[:-1]:
        describe = hop.link.options["describe"]
        picture = picture[..., ::-1] if describe["color"] == "bgr" else picture
        picture = {"flip": picture[::-1], "rotate": picture[::-1, ::-1]}.get(describe["orient"], picture)
    return picture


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
            self._unlike = "picture-differs", "one is a depth picture and the other is not"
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

    def verdict(self) -> Fault | None:
        """A codec may let a small movement lag by a frame, so a narrow loss counts only if most contests are lost."""
        beaten = [r for r, lost in self._losses.items() if r in self._plain or lost > max(1, 0.6 * self._contests[r])]
        if not beaten:
            return self._unlike
        rival = max(beaten, key=lambda rival: (self._losses[rival], -self._plain.get(rival, (np.inf,))[0]))
        return rival[0], f"frame {self._first_loss[rival]} shows {rival[1]}"


def compare_pictures(pairs: Mapping[str, Pair], hops: Sequence[Hop], frames: np.ndarray) -> dict[str, Fault]:
    """The fault of each camera that has one, judged on the given frames."""
    judges = {key: _Judge(_slack(pair, hops)) for key, pair in pairs.items()}
    for start in range(0, len(frames), _CHUNK):
        rows = frames[start : start + _CHUNK].tolist()
        candidates = {key: _candidates(pair, hops, rows) for key, pair in pairs.items()}
        for key, pair in pairs.items():
            first = candidates[key][0][0]
            pictures = thumbnails(pair.frames, rows, _thumbnail_size(pair, hops), pair.camera)
            for at, (frame, seen) in enumerate(zip(rows, pictures)):
                expected, rivals = candidates[key][at]
                rivals.update(_twins(expected))
                if np.abs(first - expected).max() > _PLAIN:
                    rivals["picture-frozen", f"the picture of frame {rows[0]} still"] = first
                for other, theirs in candidates.items():
                    if other != key and theirs[at][0].shape == expected.shape:
                        rivals["picture-camera", f"the picture of {other}"] = theirs[at][0]
                scale = 255 / max(float(expected.max()), 1e-3) if pair.camera.depth_unit else 1
                if scale != 1:
                    seen, expected, rivals = seen * scale, expected * scale, {r: p * scale for r, p in rivals.items()}
                judges[key].weigh(frame, seen, expected, rivals)
    return {key: fault for key, judge in judges.items() if (fault := judge.verdict())}


def _twins(picture: np.ndarray) -> Iterator[tuple[Fault, np.ndarray]]:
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


def _candidates(pair: Pair, hops: Sequence[Hop], rows: list[int]) -> list[tuple[np.ndarray, dict[Fault, np.ndarray]]]:
    """For each frame, the picture that it must show, and those that it would show if it were shifted."""
    last, blends = len(pair.source) - 1, not pair.camera.depth_unit

    def mixture(frame: int, shift: int = 0) -> list[tuple[int, float]]:
        weights: Mixture = mixture_of(min(max(frame, 0), len(pair.frames) - 1), hops, blends)
        return [(min(max(source + shift, 0), last), weight) for source, weight in weights.items()]

    plans = []
    for frame in rows:
        rivals = {}
        for step, word in ((-1, "before"), (1, "after")):
            rivals[f"the source frame {word} its own"] = shifted = mixture(frame, step)
            if (neighbour := mixture(frame + step)) not in (shifted, mixture(frame)):
                rivals[f"the picture that belongs to the frame {word} it"] = neighbour
        plans.append((mixture(frame), rivals))
    needed = sorted({source for own, rivals in plans for parts in (own, *rivals.values()) for source, _ in parts})
    pictures = thumbnails(pair.source, needed, _thumbnail_size(pair, hops), pair.source_camera, _sizes(hops))
    held = {source: _corrected(picture, hops) for source, picture in zip(needed, pictures)}

    def mixed(parts: list[tuple[int, float]]) -> np.ndarray:
        return held[parts[0][0]] if len(parts) == 1 else np.sum([held[at] * weight for at, weight in parts], axis=0)

    return [(mixed(own), {("picture-shifted", text): mixed(p) for text, p in rivals.items()}) for own, rivals in plans]
