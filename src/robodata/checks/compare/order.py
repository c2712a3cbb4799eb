"""Whether each frame shows its own moment: finds shifts and swaps that are smaller than a codec's loss.

Two neighbouring frames differ by a pattern. A codec's error is mostly unrelated to that pattern, so projecting the
error onto it tells which of the two a frame shows, even where the error is the larger. The exception is a predicted
frame, which may leave a small movement out and so lag behind. Keyframes cannot lag, and carry most of the evidence.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

# A score is a distance from the midpoint of two frames, in standard errors. Right video stays under about 5.
_VOTE = 9.0
_HINT, _HINTS = 3.0, 6  # so many weaker scores count too, if they outnumber those to the contrary by as much
_DECISIVE = 25.0  # enough for one frame alone, if the difference is spread over `_WIDE` pixels
_NARROW, _WIDE = 12, 40  # pixels; a codec may erase a smaller detail altogether
_OVERSHOOT = 0.6  # how far beyond either of the two frames one may lie, as a share of their distance
_LAG = 2.0  # a codec leaves out no change that is this many times its own loss
# The difference of two frames clearly follows or reverses their sources' at this cosine, and this share of its size.
_CLEAR_COSINE, _CLEAR_SHARE = 0.45, 0.2
_COSINE_AFTER_VOTE = 0.1  # shows a swap where one of the two also clearly shows a neighbour
_DISTINCT = 1.25  # frames that differ by this many times the codec's loss are not reversed by lag
_OWN_SHARE = 0.4  # two frames are in order only if neither lies further towards the other's source than this
_SUSPECTS = 8  # the frames least like their source, which are tried for swaps over any distance
_SUSPECT_LOSS = 1.2  # times the episode's median


@dataclass(frozen=True)
class _Frame:
    number: int
    seen: np.ndarray
    expected: np.ndarray
    shows_rival: bool
    may_lag: bool


@dataclass
class _Votes:
    """The evidence for and against one rival."""

    own: int = 0  # frames that clearly show their own source
    rival: int = 0
    own_hints: int = 0  # frames that lean towards it, clearly or not
    rival_hints: int = 0
    first: int = 0  # the first frame that shows the rival clearly, or else the first that leans to it
    lead: int = 0  # of the rival, over the latest stretch of frames
    beaten: bool = False

    def add(self, frame: int, score: float, decisive: bool) -> None:
        self.own_hints += score <= -_HINT
        if score >= _HINT:
            if not self.rival_hints or (score >= _VOTE and not self.rival):
                self.first = frame
            self.rival_hints += 1
        if score <= -_VOTE:
            self.own += 1
            self.lead = max(0, self.lead - 1)
        elif score >= _VOTE:
            self.rival += 1
            self.lead += 1
            self.beaten = self.beaten or decisive or self.lead >= 3

    @property
    def shifted(self) -> bool:
        return self.beaten or self.rival > 2 * self.own or self.rival_hints >= _HINTS * max(1, self.own_hints)

    @property
    def ruled_out(self) -> bool:
        return self.own > self.rival or self.own_hints >= _HINTS * max(1, self.rival_hints)


class FrameOrder:
    """Weighs one camera's frames in rising order. Images are float32 brightness from 0 to 255, all of one size."""

    def __init__(self, least_noise: float) -> None:
        self._least_noise = least_noise
        self._votes: dict[str, _Votes] = defaultdict(_Votes)
        self._previous: _Frame | None = None
        self._losses: list[float] = []
        self._suspects: list[tuple[float, int, _Frame]] = []
        self._swap: tuple[int, int] | None = None
        self.undecided: list[int] = []  # the first of each two neighbouring frames whose swap might not show

    def weigh(
        self, number: int, seen: np.ndarray, expected: np.ndarray, rivals: Mapping[str, np.ndarray], may_lag: bool
    ) -> None:
        """`rivals` are what the frame would show if it were shifted, by their descriptions."""
        without_look, shows_rival = _LookFilter(expected), False
        error = without_look(seen - expected)
        for name, rival in rivals.items():
            difference = without_look(rival - expected)
            score = self._score(error, difference, may_lag)
            self._votes[name].add(number, score, score >= _DECISIVE and _spread(difference) >= _WIDE)
            shows_rival = shows_rival or score >= _VOTE
        frame = _Frame(number, seen, expected, shows_rival, may_lag)
        if self._previous and self._previous.number == number - 1:
            direction = self._direction(self._previous, frame, without_look)
            if direction == 0:
                self.undecided.append(number - 1)
            if direction < 0 and not self._swap:
                self._swap = number - 1, number
        self._previous = frame
        self._losses.append(loss := math.sqrt(_dot(error, error)))
        keep = heapq.heappush if len(self._suspects) < _SUSPECTS else heapq.heappushpop
        keep(self._suspects, (loss, number, frame))

    def error(self) -> str | None:
        """What is wrong with the order of the frames, if anything."""
        shifts = {name: votes for name, votes in self._votes.items() if votes.shifted}
        name = max(shifts, key=lambda name: shifts[name].rival_hints, default=None)
        if (name is None or shifts[name].rival_hints <= 2) and (swap := self._distant_swap() or self._swap):
            return "frames {} and {} are swapped".format(*swap)
        return None if name is None else f"frame {shifts[name].first} shows {name}"

    def rules_out(self, name: str) -> bool:
        """Whether the frames clearly do not show this rival. One that no frame has is ruled out too."""
        return name not in self._votes or self._votes[name].ruled_out

    def _score(self, error: np.ndarray, difference: np.ndarray, may_lag: bool) -> float:
        """Positive if the frame is nearer to its rival, negative if to its own source, and 0 if it cannot tell."""
        energy, loss = _dot(difference, difference), _dot(error, error)
        if energy < 1 or _spread(difference) < _NARROW:
            return 0.0
        if loss == 0:  # an exact copy
            return -math.inf
        share = _dot(error, difference) / energy  # 0 at its own source and 1 at the rival
        nearest = max(0.0, min(loss, loss + energy * (1 - 2 * share)))
        noise = max(math.sqrt(nearest / error.size), self._least_noise)
        if abs(share - 0.5) > 0.5 + _OVERSHOOT or (may_lag and math.sqrt(energy / error.size) < _LAG * noise):
            return 0.0
        # Detail that the codec lost pulls a frame to the midpoint, so a small step past it counts for little.
        return (share - 0.5) * min(1.0, abs(2 * share - 1)) * math.sqrt(energy) / noise

    def _direction(self, first: _Frame, second: _Frame, without_look: _LookFilter) -> int:
        """1 if two frames are clearly in order, -1 if they are swapped, and 0 if they are too alike to tell."""
        seen, expected = without_look(second.seen - first.seen), without_look(second.expected - first.expected)
        energy, product = _dot(expected, expected), _dot(seen, expected)
        if math.sqrt(energy) < 2 * _VOTE * self._least_noise or _spread(expected) < _NARROW:
            return 0
        earlier, later = (first, second) if product >= 0 else (second, first)  # as their difference suggests
        errors = without_look(earlier.seen - first.expected), without_look(later.seen - second.expected)
        distinct = energy > _DISTINCT**2 * sum(_dot(error, error) for error in errors) / 2
        if first.may_lag and second.may_lag and not distinct:
            return 0  # two frames that lag can show a small movement in either direction
        cosine, share = abs(product) / max(math.sqrt(energy * _dot(seen, seen)), 1e-6), abs(product) / energy
        if product >= 0:
            drift = max(_dot(errors[0], expected), -_dot(errors[1], expected)) / energy
            return int(cosine > _CLEAR_COSINE and share > _CLEAR_SHARE and drift < _OWN_SHARE)
        return -int(_shows_swap(cosine, share, distinct, first.shows_rival or second.shows_rival))

    def _distant_swap(self) -> tuple[int, int] | None:
        usual = float(np.median(self._losses or [0]))
        suspects = [frame for loss, _, frame in self._suspects if loss > _SUSPECT_LOSS * usual]
        pairs = itertools.combinations(sorted(suspects, key=lambda frame: frame.number), 2)
        swaps = [(a, b) for a, b in pairs if self._direction(a, b, _LookFilter(a.expected)) < 0]
        if not swaps:
            return None
        # A misplaced frame is also out of order with those that it jumped over, but by less.
        first, second = min(swaps, key=lambda p: _dot(p[1].seen - p[0].seen, p[1].expected - p[0].expected))
        return first.number, second.number


def _shows_swap(cosine: float, share: float, distinct: bool, shows_rival: bool) -> bool:
    """Whether two frames' difference runs against their sources' closely enough. Other evidence lowers the bar."""
    if shows_rival:
        return cosine > _COSINE_AFTER_VOTE
    leniency = 2 if distinct else 1
    return cosine > _CLEAR_COSINE / leniency and share > _CLEAR_SHARE / leniency


class _LookFilter:
    """Takes out of a difference whatever a change of an image's brightness, contrast or sharpness explains.

    Codecs and scalers change those, and so do a camera's exposure and focus, so they say nothing about time.
    """

    def __init__(self, image: np.ndarray) -> None:
        edged = np.pad(image, 1, "edge")
        blur = edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:] - 4 * image
        self._axes: list[np.ndarray] = []
        for change in (np.ones_like(image), image, blur):
            axis = self(change)
            if (length := math.sqrt(_dot(axis, axis))) > 1:
                self._axes.append(axis / length)

    def __call__(self, difference: np.ndarray) -> np.ndarray:
        for axis in self._axes:
            difference = difference - _dot(difference, axis) * axis
        return difference


def _dot(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.einsum("ij,ij", first, second))  # not BLAS, whose threads would fight those of the comparison


def _spread(difference: np.ndarray) -> float:
    """The number of pixels over which a difference is spread, in effect."""
    squares = np.square(difference)
    return float(squares.sum()) ** 2 / max(_dot(squares, squares), 1e-12)
