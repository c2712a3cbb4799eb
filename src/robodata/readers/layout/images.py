"""One episode's rows of an image array, and the scaling of images that are stored as floats."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from robodata.errors import DataError
from robodata.video.frames import Opener

Range = tuple[float, float]
UNIT: Range = (0, 1)
SIGNED: Range = (-1, 1)
BYTES: Range = (0, 255)

_OVERSHOOT = 0.1  # of a range, as resizing leaves it; such values are clipped
_SAMPLE_BYTES = 32 << 20  # for each camera, but at least `_LEAST_FRAMES` of each file
_LEAST_FRAMES, _MOST_FRAMES, _EPISODES_A_FILE = 3, 64, 8
_LEAST_LEVELS = 16  # an image with this many values between 0 and 1 is not just a dark one


@dataclass(frozen=True)
class Window:
    """The rows of an array that belong to one episode. With a `scale`, that range of floats becomes 0..255."""

    array: Any
    start: int
    length: int
    scale: Range | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.length, *self.array.shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def chunks(self) -> tuple[int, ...] | None:
        return getattr(self.array, "chunks", None)

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.length)
        return to_bytes(self.array[self.start + start : self.start + stop], self.scale)


def to_bytes(values: np.ndarray, scale: Range | None) -> np.ndarray:
    """Scale floats to uint8. Values that are clearly outside the range are a ValueError."""
    if scale is None or values.dtype.kind != "f":
        return values
    low, high = scale
    least, most = float(values.min()), float(values.max())
    if not (math.isfinite(least) and math.isfinite(most)):
        raise ValueError("it holds NaN or infinity")
    slack = _OVERSHOOT * (high - low)
    if least < low - slack or most > high + slack:
        raise ValueError(
            f"its values run from {least:.3g} to {most:.3g}, and the camera is read as {low:g}..{high:g}; "
            "`range = [LOW, HIGH]` in a --map file gives the values of black and white"
        )
    scaled = (values.astype(np.float32) - low) * (255 / (high - low))
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)


@dataclass(frozen=True)
class FloatImages:
    """One camera of one episode, unscaled."""

    file: str
    key: str
    open: Opener
    length: int
    frame_bytes: int
    is_sequential: bool = False  # reaching a frame means unpacking all before it


@dataclass(frozen=True)
class Ranges:
    """The range of each array of float images, by key. Files that clearly have another are listed apart."""

    usual: Mapping[str, Range] = field(default_factory=dict)
    unusual: Mapping[tuple[str, str], Range] = field(default_factory=dict)  # by file and key

    def of(self, file: str, key: str) -> Range | None:
        return self.unusual.get((file, key), self.usual.get(key))

    def notices(self) -> list[str]:
        notices = []
        for key, (low, high) in self.usual.items():
            others = [(file, own) for (file, other), own in self.unusual.items() if other == key]
            notice = f"{key} holds floats, which are read as {low:g}..{high:g}"
            if others:
                file, (low, high) = others[0]
                notice += f", but as {low:g}..{high:g} in {file}" + (" and others" if len(others) > 1 else "")
            notices.append(f"{notice}; `range` in a --map file changes that")
        return notices


def find_ranges(cameras: Iterable[FloatImages]) -> Ranges:
    """Decide each camera's range from a sample of every file, so that a dark frame is scaled like the rest."""
    by_key: dict[str, dict[str, list[FloatImages]]] = {}
    for camera in cameras:
        by_key.setdefault(camera.key, {}).setdefault(camera.file, []).append(camera)
    usual, unusual = {}, {}
    for key, files in by_key.items():
        seen = {file: _range_shown(episodes, _SAMPLE_BYTES // len(files)) for file, episodes in files.items()}
        usual[key] = next((scale for scale in (BYTES, SIGNED) if scale in seen.values()), UNIT)
        if usual[key] == BYTES:  # beside -1..1, a file within 0..1 is only bright
            unusual.update({(file, key): own for file, own in seen.items() if own in (UNIT, SIGNED)})
    return Ranges(usual, unusual)


def _spread(size: int, number: int) -> list[int]:
    return np.unique(np.linspace(0, size - 1, min(size, number)).round().astype(int)).tolist()


def _range_shown(episodes: list[FloatImages], budget: int) -> Range | None:
    """Return the range that a sample of one file shows, or None if it is too dark or plain to tell."""
    chosen = [episodes[at] for at in _spread(len(episodes), _EPISODES_A_FILE)]
    if chosen[0].is_sequential and sum(camera.length * camera.frame_bytes for camera in episodes) > _SAMPLE_BYTES:
        chosen = episodes[:1]
    least, most, has_levels = 0.0, 0.0, False
    for frame in (frame for camera in chosen for frame in _sample(camera, budget // len(chosen))):
        values = frame[np.isfinite(frame)]
        least, most = min(least, float(values.min(initial=0))), max(most, float(values.max(initial=0)))
        has_levels = has_levels or len(np.unique(values[:: 1 + values.size // 4096])) >= _LEAST_LEVELS
    scale = range_between(least, most)
    return scale if scale != UNIT or has_levels else None


def range_between(least: float, most: float) -> Range:
    """Return the likeliest range of float images with these extremes."""
    if most > 1 + _OVERSHOOT and least > -_OVERSHOOT * most:
        return BYTES
    return SIGNED if least < -_OVERSHOOT else UNIT


def _sample(camera: FloatImages, budget: int) -> Iterable[np.ndarray]:
    frames = min(max(budget // camera.frame_bytes, _LEAST_FRAMES), _MOST_FRAMES)
    reach = max(frames, _SAMPLE_BYTES // camera.frame_bytes) if camera.is_sequential else camera.length
    try:
        with camera.open() as array:
            for row in _spread(min(camera.length, reach), frames):
                yield array[row : row + 1][0]
    except (DataError, OSError, ValueError):
        return  # it is reported when the episode is read
