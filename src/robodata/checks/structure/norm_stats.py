"""Checks openpi's `norm_stats.json` against the data. It builds every chunk, and shares no code with the writer."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from robodata.checks.findings import Findings
from robodata.checks.structure.contents import Contents
from robodata.checks.structure.dataset import MALFORMED, cause_of
from robodata.formats.trainers import ALOHA_FLIPPED, ALOHA_GRIPPERS, NORM_STATS, NORM_STATS_SETTINGS, NormSettings

_QUANTILES = {"q01": 0.01, "q99": 0.99}
_TOLERANCE = 1e-4  # of a column's range


def check_norm_stats(contents: Contents, found: Findings) -> None:
    try:
        file = json.loads((contents.dataset.info.root / NORM_STATS).read_bytes())
        stats = {
            key: {name: np.array(file["norm_stats"][key][name], float) for name in ("mean", "std", *_QUANTILES)}
            for key in ("state", "actions")
        }
    except MALFORMED as error:
        found.add("trainer-fails", f"it is not of openpi's form: {cause_of(error)}", NORM_STATS)
        return
    try:
        if NORM_STATS_SETTINGS not in file or len(contents.places) < len(contents.dataset.episodes.numbers):
            found.checked.append(f"The values in {NORM_STATS} were not checked: it is not known what they describe.")
            return
        settings = NormSettings(**file[NORM_STATS_SETTINGS])
        for key, figures in stats.items():
            if cause := _first_difference(contents, settings, key, figures):
                found.add("norm-stats-wrong", cause, NORM_STATS, feature=key)
    except MALFORMED as error:
        found.add("norm-stats-wrong", cause_of(error), NORM_STATS)
        return
    apart = ", apart from the grippers" if settings.adapt_to_pi else ""
    found.checked.append(f"Computed {NORM_STATS} again, with a horizon of {settings.horizon}{apart}.")


def _samples(contents: Contents, settings: NormSettings, key: str) -> Iterator[np.ndarray]:
    """Yield the states, or the rows of all chunks of actions, a part at a time."""
    if not 1 <= settings.horizon <= 1000:
        raise ValueError(f"its horizon is {settings.horizon}")
    for row in contents.places:
        columns = contents.columns(row)
        state = np.hstack([columns[name] for name in settings.state]).astype(float)
        action, delta = columns[settings.action].astype(float), list(settings.delta)
        if settings.adapt_to_pi:
            state[:, ALOHA_FLIPPED] *= -1
            action[:, ALOHA_FLIPPED] *= -1
        if key == "state":
            yield state
            continue
        for start in range(0, len(action), 256):
            frames = np.arange(start, min(start + 256, len(action)))
            chunks = action[np.minimum(frames[:, None] + np.arange(settings.horizon), len(action) - 1)]
            chunks[:, :, delta] -= state[frames][:, None, delta]
            yield chunks.reshape(-1, action.shape[1])


def _first_difference(contents: Contents, settings: NormSettings, key: str, stated: Mapping[str, Any]) -> str:
    total, sums, squares, low, high = 0, 0.0, 0.0, np.inf, -np.inf
    for values in _samples(contents, settings, key):
        if any(figure.shape != values.shape[1:] for figure in stated.values()):
            return f"its lists for {key} do not have the data's {values.shape[1]} columns"
        centred = values - stated["mean"]
        total, sums, squares = total + len(values), sums + centred.sum(axis=0), squares + (centred**2).sum(axis=0)
        low, high = np.minimum(low, values.min(axis=0)), np.maximum(high, values.max(axis=0))
    slack = _TOLERANCE * (high - low) + 1e-9 * np.maximum(1, np.abs(high))
    is_right = {"mean": np.abs(sums / total) <= slack, "std": np.abs(np.sqrt(squares / total) - stated["std"]) <= slack}

    below, not_above = dict.fromkeys(_QUANTILES, 0), dict.fromkeys(_QUANTILES, 0)
    for values in _samples(contents, settings, key):
        for name in _QUANTILES:
            below[name] += (values < stated[name] - slack).sum(axis=0)
            not_above[name] += (values <= stated[name] + slack).sum(axis=0)
    is_right |= {name: (below[name] <= q * total) & (q * total <= not_above[name]) for name, q in _QUANTILES.items()}

    unchecked = ALOHA_GRIPPERS if settings.adapt_to_pi else ()
    for name, right in is_right.items():
        if wrong := [column for column in np.flatnonzero(~right).tolist() if column not in unchecked]:
            return f"the {name} of {key}[{wrong[0]}] is {stated[name][wrong[0]]:.6g}, which does not fit the data"
    return ""
