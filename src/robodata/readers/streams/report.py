"""Adds up, over a job's episodes, how well each stream fits the frames."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from robodata.episode import StreamUse
from robodata.errors import some

_UNEVEN = 0.1  # of the frames


def stream_totals(episodes: Iterable[Sequence[Mapping[str, Any]]]) -> list[dict[str, Any]]:
    """Return one JSON entry a stream, given each written episode's `StreamUse` records as JSON."""
    by_stream: dict[tuple[str, str], list[tuple[int, StreamUse]]] = {}
    for episode_index, uses in enumerate(episodes):
        for use in (StreamUse(**fields) for fields in uses):
            by_stream.setdefault((use.feature, use.stream), []).append((episode_index, use))
    return [_total(numbered) for numbered in by_stream.values()]


def _total(numbered: Sequence[tuple[int, StreamUse]]) -> dict[str, Any]:
    uses = [use for _, use in numbered]
    worst_episode, worst = max(numbered, key=lambda pair: pair[1].worst_age)
    return {
        "feature": worst.feature,
        "stream": worst.stream,
        "method": ", ".join(dict.fromkeys(use.method for use in uses)),
        "frames": sum(use.frames for use in uses),
        "median_age": round(statistics.median(use.median_age for use in uses), 6),
        "worst_age": round(worst.worst_age, 6),
        "worst_episode": worst_episode,
        "repeated": sum(use.repeated for use in uses),
        "unused": sum(use.unused for use in uses),
    }


def summary_lines(totals: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the table that closes a run."""
    rows = [("stream", "feature", "sync", "median age", "worst age", "repeated", "unused")]
    for total in totals:
        median = f"{1000 * total['median_age']:,.1f} ms"
        worst = f"{1000 * total['worst_age']:,.1f} ms (episode {total['worst_episode']})"
        counts = f"{total['repeated']:,}", f"{total['unused']:,}"
        rows.append((total["stream"], total["feature"], total["method"], median, worst, *counts))
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if uneven := [total["stream"] for total in totals if _is_uneven(total)]:
        lines.append(
            f"{some(uneven)}: jitter around the frames' times repeats some samples and skips others; "
            "--src-option sync=NAME:nearest mostly avoids that"
        )
    return lines


def _is_uneven(total: Mapping[str, Any]) -> bool:
    return bool(total["method"] == "hold" and min(total["repeated"], total["unused"]) > _UNEVEN * total["frames"])
