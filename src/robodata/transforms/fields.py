"""Makes the frame numbers and times among an episode's fields follow its frames, when those or their rate change.

A field is known by its name and its values. It may lie inside another, as `start_frame` does in a list of subtasks,
so it is named by a path of keys.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np

from robodata.episode import EpisodeRef, Source
from robodata.errors import WarningText, some

Path = tuple[str, ...]

_FRAME_WORDS = {"frame", "frames", "keyframe", "keyframes", "step", "steps", "timestep", "timesteps"}
_INDEX_WORDS = {"index", "indices", "idx"}  # a frame number only beside a word for a start or an end
_TIME_WORDS = {"time", "times", "timestamp", "timestamps", "sec", "secs", "seconds"}
_START_WORDS = {"start", "starts", "begin", "first", "from"}
_END_WORDS = {"end", "ends", "stop", "last", "to"}
_COUNT_WORDS = {"num", "n", "number", "total", "count", "length", "len"}
_SETTING_WORDS = {"rate", "skip", "stack", "width", "height", "size", "max", "limit", "per", "dt", "interval"}
# These count in the recording or the training run that the episode came from, whatever becomes of its frames.
_ELSEWHERE_WORDS = {"source", "original", "raw", "global", "train", "training", "checkpoint"}
_SARM = re.compile(r"subtask_(start|end)_(frames|times)$")
_CLOCK_TEXT = re.compile(r"\d+:\d\d(\.\d+)?")
_CALENDAR = 1e8  # seconds: a larger time is a date
_OVERRUN = 1.0  # seconds by which a rounded annotation may pass its episode's end


@dataclass(frozen=True)
class FieldKinds:
    """What the fields of one source hold. A kind is frame, end (a last frame), time, length or duration."""

    kinds: Mapping[Path, str] = field(default_factory=dict)
    unclear: Sequence[str] = ()  # named as frames or times, but with values that cannot be followed

    def to_json(self) -> dict[str, Any]:
        return {"follow": [[list(path), kind] for path, kind in self.kinds.items()], "left_out": list(self.unclear)}

    def all_unclear(self) -> FieldKinds:
        return FieldKinds({}, list(dict.fromkeys([*self.unclear, *(path[0] for path in self.kinds)])))

    def notices(self, change: str) -> list[str]:
        notices = []
        if self.kinds:
            notices.append(f"episode fields are adjusted to {change}: {some(map('.'.join, self.kinds), 12)}")
        if self.unclear:
            names = some(self.unclear, 12)
            notices.append(
                WarningText(f"left out, as their frame numbers or times cannot be adjusted to {change}: {names}")
            )
        return notices


def find_kinds(refs: Sequence[EpisodeRef], fps: float, only_times: bool = False) -> FieldKinds:
    """Decide for each field, over all the episodes, whether it points into its episode."""
    verdicts: dict[Path, set[str]] = {}
    named: dict[Path, str] = {}
    for ref in refs:
        for path, value in _leaves(ref.fields):
            if path not in named:
                named[path] = _named_kind(path)
            if named[path] and not (only_times and named[path] not in ("time", "duration")):
                verdicts.setdefault(path, set()).add(_verdict(path, named[path], value, ref, fps))
    unclear = dict.fromkeys(path[0] for path, found in verdicts.items() if "unclear" in found)
    kinds = {path: named[path] for path, found in verdicts.items() if found == {"fits"} and path[0] not in unclear}
    return FieldKinds(kinds, list(unclear))


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _leaves(item, path)
    elif value is not None:
        yield path, value


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def _named_kind(path: Path) -> str:
    words = _words(path[-1])
    if len(path) > 1 and words <= _START_WORDS | _END_WORDS:  # as in frames: {start, end}
        words |= _words(path[-2])
    if words & (_SETTING_WORDS | _ELSEWHERE_WORDS):
        return ""
    if "duration" in words:
        return "length" if words & _FRAME_WORDS else "duration"
    if words & _TIME_WORDS and not words & _FRAME_WORDS - {"frame"}:
        return "time"
    if words & _COUNT_WORDS:
        return "length" if words & (_FRAME_WORDS | {"samples", "length", "len"}) else ""
    if words & _FRAME_WORDS or (words & _INDEX_WORDS and words & (_START_WORDS | _END_WORDS)):
        return "end" if words & _END_WORDS else "frame"
    return ""


def _verdict(path: Path, kind: str, value: Any, ref: EpisodeRef, fps: float) -> str:
    """Whether a value fits the kind that its name suggests, is something other, or is unclear."""
    if isinstance(value, str):
        return "unclear" if kind == "time" and _CLOCK_TEXT.fullmatch(value) else "other"
    if isinstance(value, bool) or (kind == "time" and value > _CALENDAR):
        return "other"
    if not ref.exact:
        return "unclear"
    if kind in ("length", "duration"):
        whole = value == ref.length if kind == "length" else abs(value * fps - ref.length) <= 1.5
        return "fits" if whole else "other"
    most = ref.length + _OVERRUN * fps
    inside = value * fps <= most if kind == "time" else value <= most and value % 1 == 0
    return "fits" if inside or _SARM.search(path[-1]) else "unclear"


def _changed(fields: Mapping[str, Any], found: FieldKinds, change: Callable[[Path, float], float]) -> dict[str, Any]:
    def visit(value: Any, path: Path) -> Any:
        if isinstance(value, Mapping):
            return {key: visit(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [visit(item, path) for item in value]
        # A negative number stands for "none".
        return change(path, value) if path in found.kinds and value is not None and value >= 0 else value

    return {key: visit(value, (key,)) for key, value in fields.items() if key not in found.unclear}


def followed(
    ref: EpisodeRef, found: FieldKinds, plan: np.ndarray, positions: np.ndarray, fps: float, new_fps: float
) -> dict[str, Any]:
    """The episode's fields after its arm's `plan` and a change of rate, which together take it at `positions`."""
    numbers: dict[Path, list[float]] = {}
    for path, value in _leaves(ref.fields):
        if found.kinds.get(path) == "frame":
            numbers.setdefault(path, []).append(value)
    starts_of = {path: np.sort(values) for path, values in numbers.items()}
    old_frames, kept_frames = np.append(plan, ref.length), np.arange(len(plan) + 1)

    def first_from(frame: float) -> int:
        return min(int(np.searchsorted(positions, frame)), len(positions) - 1)

    def last_until(path: Path, frame: float) -> int:
        if frame >= ref.length:  # an end that is one past the last frame stays so
            return len(positions)
        starts = starts_of.get(_start_path(path), np.empty(0))
        earlier = int(np.searchsorted(starts, frame, "right"))
        own_start = first_from(starts[earlier - 1]) if earlier else 0
        return max(int(np.searchsorted(positions, math.floor(frame) + 1)) - 1, own_start)

    def change(path: Path, value: float) -> float:
        kind = found.kinds[path]
        if kind == "time":  # a change of rate leaves times as they are
            unchanged = len(plan) == ref.length and plan[-1] == ref.length - 1
            return value if unchanged else float(np.interp(value * fps, old_frames, kept_frames)) / fps
        if kind == "duration":
            return len(positions) / new_fps
        if kind == "length":
            return type(value)(len(positions))
        return type(value)(last_until(path, value) if kind == "end" else first_from(value))

    return _changed(ref.fields, found, change)


def _start_path(end: Path) -> Path:
    name = end[-1]
    for last, first in (("end", "start"), ("End", "Start"), ("stop", "start"), ("last", "first"), ("to", "from")):
        if last in name:
            return (*end[:-1], first.join(name.rsplit(last, 1)))
    return end


def at_stated_rate(source: Source, fps: Fraction) -> tuple[Source, list[str]]:
    """The source with the times in its fields counted at `fps` instead of its own rate, and what to say of that."""
    own = source.schema.fps
    found = find_kinds(source.episodes, float(own), only_times=True) if own else FieldKinds()
    if own is None or found == FieldKinds({}, []):
        return source, []
    scale = float(own / fps)
    episodes = [
        replace(ref, fields=_changed(ref.fields, found, lambda _, time: time * scale)) for ref in source.episodes
    ]
    return replace(source, episodes=episodes), found.notices("--src-fps")
