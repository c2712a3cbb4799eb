"""Draws the scene of every sample: a two-link arm carries a cube to a plate, pausing on the way."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

SIZE = (320, 180)
ROBOT_COLOUR = "#59626b"
_BASE = np.array([160.0, 20.0])
_LINK = 95.0


@dataclass(frozen=True)
class Take:
    """One run of the task. Positions are in pixels, with a row for each frame."""

    tips: np.ndarray  # x and y of the gripper
    opening: np.ndarray  # of the gripper, from 0 to 1
    cubes: np.ndarray
    plate: np.ndarray

    @classmethod
    def draw(cls, random: np.random.Generator) -> Take:
        cube, plate = (np.array([random.uniform(low, low + 50), 150.0]) for low in (60, 210))
        home, up = np.array([160.0, 95.0]), np.array([0.0, -45.0])
        stops = [(home, 1), (home, 1), (cube + up, 1), (cube, 1), (cube, 0), (cube + up, 0), (plate + up, 0)]
        stops += [(plate + up, 0), (plate, 0), (plate, 1), (home, 1), (home, 1)]
        points = np.array([[*point, gripper] for point, gripper in stops])
        legs = []
        for start, end in zip(points, points[1:]):  # noqa: RUF007
            share = (1 - np.cos(np.linspace(0, np.pi, random.integers(8, 16)))) / 2
            legs.append(start + (end - start) * share[:, None])
        rows = np.concatenate(legs)
        held = np.flatnonzero(rows[:, 2] < 0.01)
        cubes = rows[np.clip(np.arange(len(rows)), held[0], held[-1]), :2]
        cubes[: held[0]] = cube
        return cls(rows[:, :2], rows[:, 2], cubes, plate)

    def __len__(self) -> int:
        return len(self.tips)

    def __getitem__(self, frames: slice | np.ndarray) -> Take:
        return Take(self.tips[frames], self.opening[frames], self.cubes[frames], self.plate)

    def joints(self) -> np.ndarray:
        """Return the shoulder and elbow angles, in radians."""
        reach = self.tips - _BASE
        half_bend = np.arccos(np.hypot(*reach.T) / (2 * _LINK))
        return np.stack([np.arctan2(reach[:, 1], reach[:, 0]) - half_bend, 2 * half_bend], axis=1)

    def images(self, colour: str = ROBOT_COLOUR, shrink: int = 1) -> np.ndarray:
        """Return the RGB images, with the arm in `colour` and each side divided by `shrink`."""
        shoulders = self.joints()[:, 0]
        return np.stack([np.asarray(self._image(at, shoulders[at], colour).reduce(shrink)) for at in range(len(self))])

    def _image(self, frame: int, shoulder: float, colour: str) -> Image.Image:
        image = Image.new("RGB", SIZE, "#dfe5ea")
        draw = ImageDraw.Draw(image)
        (x, y), cube, half = self.tips[frame], self.cubes[frame], 10 + 7 * self.opening[frame]
        elbow = _BASE + _LINK * np.array([np.cos(shoulder), np.sin(shoulder)])
        draw.rectangle((0, 160, *SIZE), "#a67c52")
        draw.ellipse((self.plate[0] - 28, 155, self.plate[0] + 28, 167), "#2456c8")
        draw.rectangle((*(cube - 8), *(cube + 8)), "#e01010")
        draw.line((*_BASE, *elbow, x, y - 14), colour, 9, "curve")
        draw.line((x - half, y + 6, x - half, y - 12, x + half, y - 12, x + half, y + 6), "#202020", 3)
        return image


def next_rows(values: np.ndarray) -> np.ndarray:
    """Return each row's successor, which serves as the action. The last row stays."""
    return np.concatenate([values[1:], values[-1:]])
