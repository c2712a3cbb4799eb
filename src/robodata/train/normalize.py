"""Maps states and actions to [-1, 1] and back."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robodata.episode import Feature
from robodata.errors import DataError, UsageError, log, some

Figures = Mapping[str, np.ndarray]

_BOUNDS = {"min_max": ("min", "max"), "quantile": ("q01", "q99")}


@dataclass(frozen=True)
class Scale:
    """Maps each dimension from [low, high] to [-1, 1]. With no bounds it changes nothing.

    Both methods take a tensor on any device, or an array, whose last axis is the dimensions, and return the same kind.
    """

    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if self.low is None and self.high is None:
            return
        low, high = np.asarray(self.low, np.float64), np.asarray(self.high, np.float64)
        if low.ndim != 1 or low.shape != high.shape or not (np.isfinite(high - low) & (low <= high)).all():
            raise UsageError("low and high must be finite vectors of one length, with low at most high")
        object.__setattr__(self, "low", tuple(low.tolist()))
        object.__setattr__(self, "high", tuple(high.tolist()))

    def normalize(self, values: Any) -> Any:
        """Values beyond the bounds are clipped."""
        if self.low is None:
            return values
        low, span = self._bounds_for(values)
        return ((values - low) / span * 2 - 1).clip(-1, 1)

    def unnormalize(self, values: Any) -> Any:
        """The inverse, such as from a policy's output to the robot's units. Nothing is clipped."""
        if self.low is None:
            return values
        low, span = self._bounds_for(values)
        return span / 2 * values + (low + span / 2)

    def _bounds_for(self, values: Any) -> tuple[Any, Any]:
        low = np.array(self.low)
        span = np.array(self.high) - low
        span[span == 0] = 1
        if (shape := tuple(np.shape(values)))[-1:] != low.shape:
            raise UsageError(f"the statistics have {len(low)} dimensions, but the values have shape {shape}")
        if not isinstance(values, torch.Tensor):
            return low, span
        kind = torch.promote_types(values.dtype, torch.float32)
        return torch.tensor(low, dtype=kind, device=values.device), torch.tensor(span, dtype=kind, device=values.device)


@dataclass(frozen=True)
class Statistics:
    """The mappings that a dataset applies. Save them with a checkpoint: evaluation needs the same."""

    state: Scale = Scale()
    action: Scale = Scale()

    def save(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(json.dumps(asdict(self), indent=2) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Statistics:
        try:
            stored = json.loads(Path(path).read_bytes())
            return cls(Scale(**stored["state"]), Scale(**stored["action"]))
        except OSError as error:
            raise DataError.at(path, f"cannot be read: {error.strerror}") from None
        except (ValueError, KeyError, TypeError, UsageError) as error:
            raise DataError.at(path, f"is not a file that Statistics.save wrote ({error})") from None


def shared_columns(state: Feature, action: Feature, share: bool | None) -> list[int] | None:
    """The action column whose statistics each state column takes; None if the state keeps its own."""
    width = int(np.prod(state.shape))
    alike = width == np.prod(action.shape)
    if share and not alike:
        raise UsageError(f"share_statistics=True needs a state and an action of one width, not {state} and {action}")
    ours, theirs = state.names or (), action.names or ()
    named_alike = alike and len(ours) == width and sorted(ours) == sorted(theirs)
    # A change of position is on another scale than the position, whatever it is called.
    if not (named_alike and not action.delta if share is None else share):
        return None
    return [theirs.index(name) for name in ours] if named_alike and len(set(ours)) == width else list(range(width))


def fit(state: Figures, action: Figures, normalization: str, shared: list[int] | None) -> Statistics:
    """The mappings that follow from each feature's figures over the dataset."""
    low, high = (action[name] for name in _BOUNDS[normalization])
    if shared is None:
        return Statistics(_scale(*(state[name] for name in _BOUNDS[normalization])), _scale(low, high))
    slack = (high - low)[shared] / 4
    if len(lost := np.flatnonzero((state["q10"] < low[shared] - slack) | (state["q90"] > high[shared] + slack))):
        log.warning(
            f"the state takes the action's statistics, but much of its column {some(lost)} lies far outside them and "
            "is clipped. Pass share_statistics=False if the two are in different units"
        )
    return Statistics(_scale(low[shared], high[shared]), _scale(low, high))


def _scale(low: np.ndarray, high: np.ndarray) -> Scale:
    return Scale(tuple(low), tuple(high))
