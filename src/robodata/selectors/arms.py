"""Arms: the names of the ways to choose frames, and the selector that each stands for."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from robodata.errors import UsageError
from robodata.selectors.idle import busy_frames, trimmed
from robodata.selectors.isr import gripper_frames, isr_search
from robodata.selectors.uniform import by_arc_length, paced

# What follows each kind in an arm's name, and an example.
_KINDS = {
    "isr_d": ("<D>", "4"),
    "isr_keep": ("<percent>", "40"),
    "arc_d": ("<D>", "4"),
    "stride_": ("<N>", "3"),
    "speed_": ("<factor>", "1.5"),
    "idle": ("", ""),
    "trim": ("", ""),
}
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e-?\d{1,2})?"
_SLOWEST = 0.01
LARGEST_VALUE = 1_000_000_000  # of a distance, stride, speed or weight
_SEARCH_STEPS = 24


@dataclass(frozen=True)
class Motion:
    """What selectors see of one episode. The arrays are float64 of shape (frames, columns), and may have no columns."""

    points: np.ndarray
    grippers: np.ndarray  # scaled to 0..1
    actions: np.ndarray
    fps: float
    changes: tuple[int, ...] = ()  # the columns of `actions` that hold deltas or velocities rather than targets

    def __len__(self) -> int:
        return len(self.points)

    def middle(self, most: int) -> Motion:
        """Up to `most` frames from the middle of the episode."""
        start = max(len(self) - most, 0) // 2
        rows = slice(start, start + most)
        return replace(self, points=self.points[rows], grippers=self.grippers[rows], actions=self.actions[rows])


@dataclass(frozen=True)
class Arm:
    kind: str
    value: float = 0.0
    lambda_dist: float = 1.0
    lambda_acc: float = 0.01
    idle_eps: float = 0.01

    @property
    def follows_motion(self) -> bool:
        return self.kind in ("isr_d", "isr_keep", "arc_d")

    @property
    def follows_actions(self) -> bool:
        return self.kind in ("idle", "trim")

    def search(self, motion: Motion) -> tuple[np.ndarray, bool]:
        """The episode's keep-plan, and whether it is sure to be the best. Only ISR's search has a limit."""
        if self.kind != "isr_d":
            return self.select(motion), True
        times = np.arange(len(motion)) / motion.fps
        path, exact = isr_search(motion.points, times, self.value, self.lambda_dist, self.lambda_acc)
        return np.unique(np.concatenate([path, *map(gripper_frames, motion.grippers.T)])), exact

    def select(self, motion: Motion) -> np.ndarray:
        """The episode's keep-plan. An `isr_keep` arm must first be turned into an `isr_d` one, by `tuned`."""
        if self.kind == "isr_d":
            return self.search(motion)[0]
        if self.kind == "arc_d":
            return by_arc_length(motion.points, self.value)
        if self.kind in ("stride_", "speed_"):
            positions = paced(len(motion), Fraction(self.value).limit_denominator(1_000_000))
            return positions if (positions % 1).any() else positions.astype(np.int64)
        selector = {"idle": busy_frames, "trim": trimmed}[self.kind]
        return selector(motion.actions, self.idle_eps, motion.changes)

    def tuned(self, motions: Sequence[Motion], share: float) -> Arm:
        """The arm with the one d, of three digits, that came nearest to keeping this share of all the frames."""
        frames = sum(map(len, motions))
        arm = replace(self, kind="isr_d") if self.kind == "isr_keep" else self
        travelled = sum(np.linalg.norm(np.diff(motion.points, axis=0), axis=1).sum() for motion in motions)
        d, low, high = travelled / frames / share or 1.0, 0.0, math.inf
        misses: dict[float, float] = {}
        while (d := float(f"{d:.3g}")) not in misses and len(misses) < _SEARCH_STEPS:
            kept = sum(len(replace(arm, value=d).select(motion)) for motion in motions) / frames
            misses[d] = abs(kept - share)
            if misses[d] <= max(0.002, 0.5 / frames):
                break
            low, high = (d, high) if kept > share else (low, d)
            d = 3 * d if high == math.inf else d / 3 if not low else math.sqrt(low * high)
        # The count does not always fall as d grows, so the last try need not be the best.
        return replace(arm, value=min(misses, key=misses.__getitem__))


def parse_arm(name: str) -> Arm | None:
    """The arm of that name with the default weights, or None if there is no such kind."""
    match = re.fullmatch(rf"([a-z_]+)({_NUMBER})?", name, re.ASCII)
    if not match or match[1] not in _KINDS or bool(match[2]) != bool(_KINDS[match[1]][0]):
        return None
    kind, value = match[1], float(match[2] or 1)
    if value > LARGEST_VALUE and kind != "isr_keep":
        raise UsageError(f"--arm {name[:40]}: {kind}{_KINDS[kind][0]} takes at most {LARGEST_VALUE:,}")
    rule = {
        "isr_keep": "a percentage above 0 and at most 100" if not 0 < value <= 100 else "",
        "stride_": "a whole number of at least 1 (speed_<factor> takes fractions)" if value % 1 or not value else "",
        "speed_": f"a factor of at least {_SLOWEST}" if value < _SLOWEST else "",
    }.get(kind, "" if 0 < value < math.inf else "a distance above 0")
    if rule:
        raise UsageError(f"--arm {name}: {kind}{_KINDS[kind][0]} takes {rule}")
    return Arm(kind, value)


def unknown_arm(name: str, stored: Sequence[str] = ()) -> UsageError:
    """The error for a name that is neither an arm nor one of the `stored` plans."""
    number = re.search(rf"{_NUMBER}$", name, re.ASCII)
    examples = [kind + (number[0] if number and example else example) for kind, (_, example) in _KINDS.items()]
    nearest = difflib.get_close_matches(name.lower(), [*stored, *examples], n=1, cutoff=0.4)
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    known = ", ".join([*(kind + value for kind, (value, _) in _KINDS.items()), *stored])
    return UsageError(f"unknown arm {name!r}.{hint} Known: {known}")
