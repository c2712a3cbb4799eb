"""Works out what `--edits` and `--val` made of an episode, from the record. It shares no code with those stages."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from robodata.checks.compare.lineage import Hop
from robodata.checks.structure.dataset import Info
from robodata.episode import SUCCESS, Episode

if TYPE_CHECKING:
    from robodata.checks.compare.expected import Bounds

LANGUAGE = "language_persistent"
_END_FLAGS = {0: re.compile(r"(.*[._/])?(is_)?first"), -1: re.compile(r"(.*[._/])?(is_)?(last|dones?)")}
_SUBTASK = ("subtask", "assistant", None)

# The language rows that hold in one frame: their contents, by style, role and camera.
Holding = dict[tuple[Any, ...], list[Any]]


def kept_span(hop: Hop) -> range:
    """The frames of the source's episode that were left before any resampling."""
    head, tail = hop.link.source.get("margins", (0, 0))
    end = hop.edit.get("end", hop.source_length)
    return range(max(head, hop.edit.get("start", 0)), min(end, hop.source_length - tail))


def after_cut(columns: Mapping[str, Bounds], hop: Hop) -> tuple[dict[str, Bounds], Hop]:
    """Return the columns as the hop cut them, and the rest of the hop, which counts frames from the cut."""
    span = kept_span(hop)
    if len(span) == hop.source_length:
        return dict(columns), hop
    cut = {}
    for key, whole in columns.items():
        cut[key] = part = whole.at(np.array(span, np.int64))
        name = hop.link.source["source_keys"].get(key, key)
        for end, flag in _END_FLAGS.items():
            if flag.fullmatch(name) and whole.low.shape[1] == 1 and whole.low.dtype != object and not part.high[end, 0]:
                part.low[end], part.high[end] = whole.low[end], whole.high[end]
    frames = hop.positions - span.start
    is_whole = np.array_equal(frames, np.arange(len(span)))
    return cut, replace(hop, frames=None if is_whole else frames, source_length=len(span))


def given_fields(hops: Sequence[Hop]) -> dict[str, Any]:
    """Return the fields that edits have set. The latest counts."""
    return next(({SUCCESS: hop.edit["success"]} for hop in hops if "success" in hop.edit), {})


def label_differences(
    info: Info, number: int, row: Mapping[str, Any], hops: Sequence[Hop]
) -> Iterator[tuple[str, str]]:
    """Yield the name and the cause for each given label that an episode lacks. `row` is of the episode table."""
    for name, value in given_fields(hops).items():
        if row.get(name) is not value:
            yield name, f"{name} is {row.get(name)}, but --edits made it {value}"
    split = next((hop.edit["split"] for hop in hops if "split" in hop.edit), None)
    if split is not None and not _is_in_split(number, split, info.raw.get("splits")):
        yield "split", f"it is not in the split {split}, into which --edits or --val put it"


def _is_in_split(number: int, name: str, splits: Any) -> bool:
    """A split is a list of episodes, or text with ranges such as 0:50."""
    members = splits.get(name) if isinstance(splits, dict) else None
    if isinstance(members, list):
        return number in members
    return any(int(start) <= number < int(end) for start, end in re.findall(r"(\d{1,18}):(\d{1,18})", str(members)))


def changes_language(hops: Sequence[Hop]) -> bool:
    return any(
        hop.link.source.get("edits")
        or hop.link.resample.get("retimes_language")
        or hop.link.options["describe"]["src_fps"]
        for hop in hops
    )


def language_difference(
    stored: np.ndarray, fps: float, episode: Episode, source_fps: float, hops: Sequence[Hop]
) -> str | None:
    """Compare what holds in each frame, as lerobot's `active_at` finds it. Return the first difference."""
    cells = episode.columns[LANGUAGE][:, 0] if LANGUAGE in episode.columns else [None] * episode.length
    expected = list(_holding(cells, (np.arange(episode.length) + 0.01) / source_fps))
    for hop in reversed(hops):
        if hop.link.source.get("edits", {}).get("new_language"):
            expected = [{} for _ in expected]
        for start, end, text in hop.edit.get("subtasks", ()):
            for frame in range(start, min(end, len(expected))):
                others = {slot: rows for slot, rows in expected[frame].items() if slot[0] != _SUBTASK[0]}
                expected[frame] = {**others, _SUBTASK: [(text, [])]}
        expected = [expected[min(int(position + 0.5), len(expected) - 1)] for position in hop.positions]
    times = (np.arange(len(stored)) / fps).astype(np.float32)
    for frame, (found, right) in enumerate(zip(_holding(stored[:, 0], times), expected)):
        if found != right:
            return f"at frame {frame}, {LANGUAGE} says {_texts(found)}, but {episode.where} gives {_texts(right)}"
    return None


def _holding(cells: Sequence[Any] | np.ndarray, times: np.ndarray) -> Iterator[Holding]:
    for rows, time in zip(cells, times.tolist()):
        holding: Holding = {}
        since: dict[tuple[Any, ...], float] = {}
        for row in sorted((row for row in rows or () if row["timestamp"] <= time), key=lambda row: row["timestamp"]):
            slot = (row.get("style"), row.get("role"), row.get("camera"))
            earlier = holding[slot] if since.get(slot) == row["timestamp"] else []
            holding[slot] = [*earlier, (row.get("content"), row.get("tool_calls") or [])]
            since[slot] = row["timestamp"]
        yield {slot: own for slot, own in holding.items() if own != [("", [])]}  # empty text marks a gap


def _texts(holding: Holding) -> str:
    return json.dumps([content for rows in holding.values() for content, _ in rows], ensure_ascii=False)
