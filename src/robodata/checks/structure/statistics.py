"""Checks stored statistics against the data, one file at a time and with none of the writer's code.

A quantile is checked by counting the values below it, which needs neither a sort nor all the values at once.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from robodata.checks.findings import Findings
from robodata.checks.structure.dataset import EPISODE_FIGURES, Dataset
from robodata.episode import ACTION, STATE
from robodata.formats.lerobot import INDEX_FEATURES, STATS
from robodata.stats import QUANTILES

Figures = Mapping[str, np.ndarray]

_CLOSE = 2e-3  # of a column's range: lerobot takes quantiles from a histogram, and sums in float32
_RANK_SLACK = 1e-3  # of the frames: quantiles of very large datasets come from a sample
_PICTURE_SLACK = 0.1  # stored figures come from a sample of the pictures as they were before encoding


def _of_runs(values: np.ndarray, bounds: np.ndarray) -> dict[str, np.ndarray]:
    """The figures of each run of rows. `values` is (columns, rows), and each figure (runs, columns)."""
    starts, lengths = bounds[:-1], np.diff(bounds)
    mean = np.add.reduceat(values, starts, axis=1, dtype=np.float64) / lengths
    deviations = np.repeat(mean, lengths, axis=1)
    deviations -= values
    figures = {
        "min": np.minimum.reduceat(values, starts, axis=1).astype(np.float64),
        "max": np.maximum.reduceat(values, starts, axis=1).astype(np.float64),
        "mean": mean,
        "std": np.sqrt(np.add.reduceat(np.square(deviations, out=deviations), starts, axis=1) / lengths),
    }
    return {name: figure.T for name, figure in figures.items()}


def _pooled(parts: Figures, weights: np.ndarray | None, axis: int) -> dict[str, np.ndarray]:
    mean = np.average(parts["mean"], axis, weights)
    variance = np.average(parts["std"] ** 2 + (parts["mean"] - np.expand_dims(mean, axis)) ** 2, axis, weights)
    return {"min": parts["min"].min(axis), "max": parts["max"].max(axis), "mean": mean, "std": np.sqrt(variance)}


def _in_width(true: Figures, width: int) -> Figures:
    """Figures of shape (n, elements) as (n, width): lerobot pools a matrix's rows, where we keep each element."""
    if true["mean"].shape[1] == width:
        return true
    return _pooled({name: figure.reshape(len(figure), -1, width) for name, figure in true.items()}, None, 1)


@dataclass
class _Totals:
    """What has been seen of one feature."""

    parts: list[Figures] = field(default_factory=list)  # one for each file
    rows: list[int] = field(default_factory=list)
    below: dict[str, np.ndarray] = field(default_factory=dict)  # values clearly below each stored quantile
    above: dict[str, np.ndarray] = field(default_factory=dict)


class StatisticsCheck:
    def __init__(self, dataset: Dataset, found: Findings) -> None:
        self._dataset, self._found = dataset, found
        self._totals = {key: _Totals() for key in dataset.info.numeric}

    def _widths(self, key: str) -> tuple[int, int]:
        shape = self._dataset.info.shapes[key] or (1,)
        return math.prod(shape), shape[-1]

    def add(self, columns: Mapping[str, np.ndarray], runs: np.ndarray, bounds: np.ndarray) -> None:
        """Take in one file, and check the statistics of its episodes. A run of -1 belongs to no episode."""
        for key, values in columns.items():
            if not values.size or self._found.has("value-not-finite", key):
                continue
            flat = np.ascontiguousarray(values.reshape(len(values), -1).T)
            true, totals = _of_runs(flat, bounds), self._totals[key]
            totals.parts.append(_pooled(true, np.diff(bounds), 0))
            totals.rows.append(len(values))
            self._count_around_quantiles(key, flat, totals)
            known = runs >= 0
            stored = {
                name: self._dataset.episode_stats[key, name][runs[known]]
                for name in EPISODE_FIGURES
                if (key, name) in self._dataset.episode_stats
            }
            true = {name: figure[known] for name, figure in true.items()}
            numbers = self._dataset.episodes.numbers[runs[known]]
            self._compare(key, stored, true, self._dataset.episode_stats_file, numbers)

    def _count_around_quantiles(self, key: str, flat: np.ndarray, totals: _Totals) -> None:
        stored = (self._dataset.stats or {}).get(key, {})
        for name in QUANTILES:
            figures = [np.ravel(stored.get(figure, ())) for figure in (name, "min", "max")]
            if len({len(figure) for figure in figures}) == 1 and len(figures[0]) in self._widths(key):
                quantile, low, high = (np.resize(figure, len(flat))[:, None] for figure in figures)
                slack = _CLOSE * np.abs(high - low) + 1e-6 * np.abs(quantile) + 1e-9
                limits = [quantile - slack, quantile + slack]
                under, over = (limit.astype(np.result_type(flat.dtype, np.float32)) for limit in limits)
                totals.below[name] = totals.below.get(name, 0) + np.count_nonzero(flat < under, axis=1)
                totals.above[name] = totals.above.get(name, 0) + np.count_nonzero(flat > over, axis=1)

    def finish(self) -> None:
        """Check the whole dataset's statistics. Call it only if every episode was seen."""
        stats = self._dataset.stats
        if stats is None:
            return
        frames = int(self._dataset.episodes.lengths.sum())
        for key, totals in self._totals.items():
            if key not in stats:
                if key in (STATE, ACTION):
                    self._found.add("stats-missing", f"{key} has no statistics", STATS, feature=key)
            elif cause := self._malformed(key, stats[key]):
                self._found.add("stats-wrong", cause, STATS, feature=key)
            elif frames and sum(totals.rows) == frames:
                parts = {name: np.stack([part[name] for part in totals.parts]) for name in EPISODE_FIGURES}
                true = {name: figure[None] for name, figure in _pooled(parts, np.array(totals.rows), 0).items()}
                stored = {name: stats[key][name].reshape(1, -1) for name in EPISODE_FIGURES if name in stats[key]}
                if self._compare(key, stored, true, STATS, np.empty(0, np.int64)):
                    self._check_quantiles(key, totals, frames)

    def _malformed(self, key: str, stored: Figures) -> str:
        """What would stop a policy from normalising with the state's or the action's figures."""
        if key not in (STATE, ACTION) or self._found.has("value-not-finite", key):
            return ""
        if absent := [name for name in EPISODE_FIGURES if name not in stored]:
            return f"{key} has no {absent[0]}"
        for name in (name for name in QUANTILES if name in stored):
            if stored[name].size != stored["mean"].size or not np.isfinite(stored[name]).all():
                return f"the {name} of {key} is not one finite number for each column"
        return ""

    def _compare(self, key: str, stored: Figures, true: Figures, file: str, episodes: np.ndarray) -> bool:
        """Both are (n, width). Returns whether they agree."""
        agree = True
        for name, figure in stored.items():
            if figure.shape[1] not in self._widths(key):
                cause = f"the {name} of {key} has {figure.shape[1]} values, not {self._widths(key)[0]}"
                self._found.add("stats-wrong", cause, file, episodes, key)
                return False
            own = _in_width(true, figure.shape[1]) if len(figure) else true
            size = np.maximum(np.abs(own["min"]), np.abs(own["max"]))
            slack = _CLOSE * (own["max"] - own["min"]) + 1e-4 * size + 1e-7
            if name == "std":  # 2% allows for a sample's deviation in place of the population's
                slack = slack + 0.02 * own["std"] + 1e-3 * size
            off = ~(np.abs(figure - own[name]) <= slack) if len(figure) else np.zeros((0, 0), bool)
            if not off.any():
                continue
            # lerobot leaves the indices' figures stale when it edits a dataset, and no policy reads them. It takes a
            # deviation from the mean square in the column's own type, which cancels in floats and overflows integers.
            whole = "float" not in self._dataset.info.dtypes[key]
            cancelled = np.abs(figure**2 - own[name] ** 2) <= 1e-3 * size**2
            harmless = key in INDEX_FEATURES or (name == "std" and (whole or cancelled[off].all()))
            row, column = np.argwhere(off)[0]
            cause = (
                f"the {name} of {key}[{column}] is stored as {figure[row, column]:.6g}, "
                f"but the data give {own[name][row, column]:.6g}"
            )
            numbers = episodes[off.any(axis=1)] if len(episodes) else ()
            self._found.add("stats-inexact" if harmless else "stats-wrong", cause, file, numbers, key)
            agree = False
        return agree

    def _check_quantiles(self, key: str, totals: _Totals, frames: int) -> None:
        if key in INDEX_FEATURES:
            return
        worst = (0.0, "")
        for name in totals.below:
            width, level = np.size((self._dataset.stats or {})[key][name]), QUANTILES[name]
            below, above = (c[name].reshape(-1, width).mean(axis=0) / frames for c in (totals.below, totals.above))
            excess = np.maximum(below - level, above - (1 - level)) - _RANK_SLACK - 1 / frames
            column = int(excess.argmax())
            share = below[column] if below[column] > level else 1 - above[column]
            cause = f"the {name} of {key}[{column}] has {share:.1%} of the frames below it, not {level:.0%}"
            worst = max(worst, (float(excess[column]), cause))
        if worst[0] > 0:
            self._found.add("stats-quantiles", worst[1], STATS, feature=key)


def check_picture_stats(dataset: Dataset, seen: Mapping[str, np.ndarray], found: Findings) -> None:
    """Whether each colour camera's figures could be true. `seen` holds the mean colours of those that were decoded."""
    info = dataset.info
    for key in info.keys("video", "image"):
        if 3 not in (info.shapes[key][:1] + info.shapes[key][-1:]) or info.is_depth(key):
            continue
        stored, file = (dataset.stats or {}).get(key), STATS
        if stored is None and all((key, name) in dataset.episode_stats for name in EPISODE_FIGURES):
            parts = {name: dataset.episode_stats[key, name] for name in EPISODE_FIGURES}
            if len({part.shape for part in parts.values()}) == 1 and (dataset.episodes.lengths > 0).all():
                pooled = _pooled(parts, dataset.episodes.lengths, 0)
                stored, file = {n: v.reshape(-1, 1, 1) for n, v in pooled.items()}, dataset.episode_stats_file
        if stored is None:
            if dataset.stats is not None:
                found.add("stats-missing", f"{key} has no statistics", STATS, feature=key)
        elif cause := _implausible(stored):
            found.add("stats-pictures", f"{key}: {cause}", file, feature=key)
        elif key in seen and np.abs(stored["mean"].ravel() - seen[key]).max() > _PICTURE_SLACK:
            said, true = (np.ravel(mean).round(2).tolist() for mean in (stored["mean"], seen[key]))
            found.add("stats-colour", f"the mean of {key} is stored as {said}, but is {true}", file, feature=key)


def _implausible(stored: Figures) -> str:
    if any(np.shape(stored.get(name, ())) != (3, 1, 1) for name in EPISODE_FIGURES):
        return "min, max, mean and std must each have shape (3, 1, 1)"
    low, high, mean, std = (stored[name].ravel() for name in EPISODE_FIGURES)
    if not ((low >= 0) & (low <= mean + 1e-3) & (mean <= high + 1e-3) & (high <= 1 + 1e-3)).all():
        return "min, mean and max must rise from 0 to 1"
    q10, q90 = (np.resize(stored.get(name, mean), 3) for name in ("q10", "q90"))
    # A tenth of the pixels lie beyond each of those quantiles, which bounds the deviation from below.
    if not (std >= np.maximum(0.2 * (q90 - q10) - 0.01, 1e-4 * (high - low > 0.5))).all():
        return f"a std of {std.min():.4f} is too small for the spread of its pixels"
    return ""
