"""Compares an episode's fields with its source's. It shares no code with the writer or the resampler."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from robodata.checks.compare.edits import given_fields, kept_span
from robodata.checks.compare.expected import expected_rate
from robodata.checks.compare.lineage import Hop
from robodata.checks.structure.dataset import Info, json_lines
from robodata.episode import Schema
from robodata.formats.lerobot import V21_EPISODES
from robodata.readers.lerobot.meta import open_parquet

_TIME_WORDS = ("time", "sec", "duration")


@dataclass(frozen=True)
class _Range:
    """The least and the most that a number may be."""

    low: float
    high: float

    def __repr__(self) -> str:
        return f"{self.low:g}" if self.low == self.high else f"{self.low:g} to {self.high:g}"


def stored_fields(info: Info) -> list[dict[str, Any]]:
    """The rows of the episode table, without their statistics and file positions."""
    if not info.packed:
        return sorted(json_lines(info.root / V21_EPISODES), key=lambda row: row["episode_index"])
    rows = []
    for path in sorted(info.root.glob("meta/episodes/*/*.parquet")):
        with open_parquet(path) as file:
            names = [name for name in file.schema_arrow.names if not name.startswith(("stats/", "videos/", "data/"))]
            rows += file.read(names).to_pylist()
    return rows


def expected_fields(fields: Mapping[str, Any], schema: Schema, hops: Sequence[Hop]) -> dict[str, Any]:
    """The source's fields, with a range in place of each number that had to follow the frames."""
    result = {**fields, **given_fields(hops)}
    for at in reversed(range(len(hops))):
        hop, own_fps = hops[at], expected_rate(schema, hops[at + 1 :]) or 1
        fps = hop.link.options["describe"]["src_fps"] or own_fps
        records = [hop.link.resample.get("fields") or {}]
        if len(kept_span(hop)) < hop.source_length:
            records.append(hop.link.source.get("edits", {}).get("fields", {}))
        kinds = {tuple(path): kind for record in records for path, kind in record.get("follow", ())}
        change = _Change(hop, kinds, own_fps / fps, fps, hop.link.options["change"]["fps"] or fps)
        left_out = {name for record in records for name in record.get("left_out", ())}
        result = {name: change.apply(value, (name,)) for name, value in result.items() if name not in left_out}
    return result


@dataclass(frozen=True)
class _Change:
    """What one hop may do to the numbers in a field."""

    hop: Hop
    kinds: Mapping[tuple[str, ...], str]
    time_scale: float  # from --src-fps
    fps: float
    new_fps: float

    def apply(self, value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, Mapping):
            return {key: self.apply(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self.apply(item, path) for item in value]
        if isinstance(value, bool) or not isinstance(value, (int, float, _Range)):
            return value
        span = value if isinstance(value, _Range) else _Range(value, value)
        if span.low < 0:
            return value
        if self.time_scale != 1 and any(word in "".join(path[-2:]).lower() for word in _TIME_WORDS):
            value = span = _Range(span.low * min(self.time_scale, 1), span.high * max(self.time_scale, 1))
        return self._followed(span, self.kinds[path]) if path in self.kinds else value

    def _followed(self, span: _Range, kind: str) -> _Range:
        length = self.hop.length
        if kind in ("length", "duration"):
            whole = length if kind == "length" else length / self.new_fps
            return _Range(whole, whole)
        if kind == "time":
            low, high = span.low * self.fps - 0.5, span.high * self.fps + 0.5
            latest = self._first_from(high) / self.new_fps + 1 / min(self.fps, self.new_fps)
            past_the_end = high >= self.hop.source_length
            return _Range(self._last_until(low) / self.new_fps, max(latest, span.high) if past_the_end else latest)
        if kind == "frame":
            return _Range(*(min(self._first_from(frame), length - 1) for frame in (span.low, span.high)))
        latest = max(self._first_from(span.high), self._first_from(span.high + 1) - 1)
        return _Range(self._last_until(span.low), latest)

    def _first_from(self, frame: float) -> int:
        return int(np.searchsorted(self.hop.positions, frame))

    def _last_until(self, frame: float) -> int:
        return max(int(np.searchsorted(self.hop.positions, frame, "right")) - 1, 0)


def agrees(stored: Any, expected: Any) -> bool:
    """A table holds a field of mixed types as JSON text, and gives an object the keys that others have, as nulls."""
    if isinstance(expected, str):
        return stored in (expected, expected.encode(errors="backslashreplace").decode())
    if isinstance(stored, str):
        with contextlib.suppress(ValueError, RecursionError):
            stored = json.loads(stored)
    if isinstance(expected, Mapping):
        return isinstance(stored, dict) and all(agrees(stored.get(k), expected.get(k)) for k in {*stored, *expected})
    if isinstance(expected, list):
        return isinstance(stored, list) and len(stored) == len(expected) and all(map(agrees, stored, expected))
    if isinstance(expected, _Range):
        return isinstance(stored, (int, float)) and _within(stored, expected)
    return bool(stored == expected)


def _within(number: float, span: _Range) -> bool:
    slack = 1e-6 * span.high + 1e-9
    return span.low - slack <= number <= span.high + slack
