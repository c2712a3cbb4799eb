"""Takes an episode's task, rate, robot and fields from what its files say of the whole of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from robodata.episode import as_rate
from robodata.inventory import Inventory
from robodata.readers.folder.contents import TASK_NAMES
from robodata.readers.folder.discovery import IMAGES, VIDEOS
from robodata.readers.layout import naming
from robodata.readers.layout.arrays import rate_of
from robodata.readers.layout.fields import episode_fields
from robodata.readers.streams.options import NS
from robodata.readers.streams.tracks import measured_rate

_COUNTS = ("video_length", "num_frames", "n_frames", "frame_count", "length")
_STALE = "as they count or name the source's frames and files, which the output does not keep"


@dataclass(frozen=True)
class Described:
    task: str | None
    fps: Fraction | None
    robot: str | None
    fields: dict[str, Any]


def described(facts: dict[str, Any], task_key: str | None, inventory: Inventory) -> Described:
    facts = dict(facts)
    task_names = [task_key.rpartition(":")[2].lower()] if task_key else TASK_NAMES
    task = _take(facts, task_names, _text)
    fps, robot = _take(facts, naming.RATE_NAMES, rate_of), _take(facts, naming.ROBOT_NAMES, _text)
    stale = [key for key, value in facts.items() if key in _COUNTS or _names_files(value)]
    inventory.account("entry", stale, reasons=dict.fromkeys(stale, _STALE))
    kept = {key: value for key, value in facts.items() if key not in stale}
    return Described(task, fps, robot, episode_fields(kept, "entry", inventory))


def _take(facts: dict[str, Any], names: Sequence[str], parse: Callable[[Any], Any]) -> Any:
    """Return the first value under one of the names, at any depth. It stays a field if it is a list of several."""
    for name in names:
        for key in sorted((key for key in facts if f".{key.lower()}".endswith(f".{name}")), key=len):
            if value := parse(facts[key]):
                if not isinstance(facts[key], list) or len(facts[key]) == 1:
                    del facts[key]
                return value
    return None


def _text(value: Any) -> str | None:
    value = value[0] if isinstance(value, list) and value else value
    return value.strip() if isinstance(value, str) else None


def _names_files(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    texts = [text for item in items for text in (item.values() if isinstance(item, dict) else [item])]
    return bool(texts) and all(str(text).lower().endswith((*VIDEOS, *IMAGES, ".pt", ".npy")) for text in texts)


def video_rate(seconds: np.ndarray) -> Fraction | None:
    """Return the rate at which a video plays. MKV rounds times to milliseconds, so a usual rate that fits is taken."""
    if not (rate := measured_rate(np.rint(seconds * NS).astype(np.int64))):
        return None
    tolerance = 0.0011 / float(seconds[-1] - seconds[0])
    usual = (Fraction(round(rate)), Fraction(round(rate) * 1000, 1001))
    return next((fps for fps in usual if abs(fps / rate - 1) <= tolerance), as_rate(float(f"{rate:.4g}")))
