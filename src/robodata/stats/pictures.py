"""Statistics of pictures, per channel: colour from 0 to 1, depth in its own unit.

They come from a sample of each episode's pixels. A distribution is kept as its values at evenly spaced ranks, so that
episodes can be pooled into true quantiles of the dataset, weighted by their lengths, rather than averaged.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from robodata.stats import QUANTILES

_SAMPLED_FRAMES = 24
_SAMPLED_PIXELS = 6000  # a frame
_RANKS = (np.arange(1000) + 0.5) / 1000
_POOL_EVERY = 64


def sample_rows(length: int) -> np.ndarray:
    """The frames of an episode to sample."""
    return np.unique(np.linspace(0, length - 1, min(length, _SAMPLED_FRAMES)).round().astype(np.int64))


def sample_pixels(array: np.ndarray) -> np.ndarray:
    """A regular grid of a picture's pixels, as (channels, pixels)."""
    step = max(1, int((array.shape[0] * array.shape[1] / _SAMPLED_PIXELS) ** 0.5))
    grid = array[min(step, array.shape[0]) // 2 :: step, min(step, array.shape[1]) // 2 :: step]
    return grid.reshape(grid.shape[0] * grid.shape[1], -1).T.copy()


@dataclass(frozen=True)
class PictureStats:
    frames: int
    figures: Mapping[str, np.ndarray]  # all but the count, each of shape (channels,)
    spread: np.ndarray  # (channels, ranks)

    @classmethod
    def of_pixels(cls, samples: Sequence[np.ndarray], frames: int) -> PictureStats:
        pixels = np.concatenate(samples, axis=1)
        if pixels.dtype == np.uint8:
            levels = np.tile(np.arange(256) / 255, (len(pixels), 1))
            return cls._of_weighted(levels, np.stack([np.bincount(row, minlength=256) for row in pixels]), frames)
        values = np.sort(pixels[np.isfinite(pixels)]) if np.isfinite(pixels).any() else np.zeros(1)
        return cls._of_weighted(values[None].astype(np.float64), np.ones((1, len(values))), frames)

    @classmethod
    def _of_weighted(cls, values: np.ndarray, weights: np.ndarray, frames: int) -> PictureStats:
        """`values` rise along each channel."""
        share = weights / weights.sum(axis=1, keepdims=True)
        mean = (values * share).sum(axis=1)
        ranks = np.concatenate([list(QUANTILES.values()), _RANKS])
        found = np.stack([row[np.searchsorted(np.cumsum(part), ranks)] for row, part in zip(values, share)])
        figures = {
            "min": np.where(weights > 0, values, np.inf).min(axis=1),
            "max": np.where(weights > 0, values, -np.inf).max(axis=1),
            "mean": mean,
            "std": np.sqrt(((values - mean[:, None]) ** 2 * share).sum(axis=1)),
            **dict(zip(QUANTILES, found.T)),
        }
        return cls(frames, figures, found[:, len(QUANTILES) :])

    @classmethod
    def of_stored(cls, stored: Mapping[str, Any] | None, frames: int, depth: bool) -> PictureStats | None:
        """A source's own statistics of an episode, if they are all present and could be true."""
        order = ("min", *QUANTILES, "max")
        try:
            figures = {
                name: np.asarray((stored or {})[name], np.float64).reshape(1 if depth else 3)
                for name in (*order, "mean", "std")
            }
        except (KeyError, TypeError, ValueError):
            return None
        knots = np.stack([figures[name] for name in order], axis=1)
        low, high, mean, std = (figures[name] for name in ("min", "max", "mean", "std"))
        slack = 0.01 * (high.max() if depth else 1)
        # Chebyshev: a tenth of the pixels lie at or beyond each of q10 and q90, which bounds the deviation below.
        least_std = (figures["q90"] - figures["q10"]) * 0.05**0.5
        plausible = (
            (np.diff(knots) >= -slack).all()
            and (low >= 0).all()
            and (depth or (high <= 1 + 1e-6).all())
            and ((low - slack <= mean) & (mean <= high + slack)).all()
            and ((least_std - slack <= std) & (std <= (high - low) / 2 + slack)).all()
        )
        if not plausible:
            return None
        levels = [0, *QUANTILES.values(), 1]
        return cls(frames, figures, np.stack([np.interp(_RANKS, levels, np.sort(row)) for row in knots]))

    def to_json(self) -> dict[str, Any]:
        figures = {name: values.tolist() for name, values in self.figures.items()}
        return {"frames": self.frames, "figures": figures, "spread": self.spread.round(6).tolist()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> PictureStats:
        figures = {name: np.array(values) for name, values in data["figures"].items()}
        return cls(data["frames"], figures, np.array(data["spread"]))

    def entry(self) -> dict[str, Any]:
        """As LeRobot stores them, each of shape (channels, 1, 1)."""
        figures = {name: values.reshape(-1, 1, 1).tolist() for name, values in self.figures.items()}
        return {**figures, "count": [self.frames]}


class PicturePool:
    """Pools the statistics of any number of episodes."""

    def __init__(self) -> None:
        self._parts: list[PictureStats] = []

    def add(self, stats: PictureStats) -> None:
        self._parts.append(stats)
        if len(self._parts) == _POOL_EVERY:
            self._parts = [self.result()]

    def result(self) -> PictureStats:
        if len(self._parts) == 1:
            return self._parts[0]
        frames = np.array([part.frames for part in self._parts])
        values = np.concatenate([part.spread for part in self._parts], axis=1)
        order = np.argsort(values, axis=1, kind="stable")
        weights = np.repeat(frames, len(_RANKS))[order]
        pooled = PictureStats._of_weighted(np.take_along_axis(values, order, 1), weights, int(frames.sum()))
        each = {name: np.stack([part.figures[name] for part in self._parts]) for name in ("min", "max", "mean", "std")}
        mean = np.average(each["mean"], axis=0, weights=frames)
        variance = np.average(each["std"] ** 2 + (each["mean"] - mean) ** 2, axis=0, weights=frames)
        exact = {"min": each["min"].min(axis=0), "max": each["max"].max(axis=0), "mean": mean, "std": variance**0.5}
        return PictureStats(pooled.frames, {**pooled.figures, **exact}, pooled.spread)
