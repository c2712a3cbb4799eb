"""What `inspect` says of a source, from its listing alone."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robodata.checks.findings import indented, printable
from robodata.episode import SUCCESS, Schema, Source, rate_number
from robodata.errors import Problem, count, ranges, some, warnings_in
from robodata.storage import is_remote

_TASKS_SHOWN, _FAULTS_SHOWN, _FIELDS_SHOWN = 10, 10, 30


def summarize(source: Source) -> dict[str, Any]:
    """As JSON. `exact` is false where the episodes' lengths are estimates."""
    schema, refs = source.schema, source.episodes
    lengths = np.array([ref.length for ref in refs] or [0])
    faults: dict[Problem, list[int]] = {fault: [] for fault in source.faults}
    for ref in refs:
        for fault in ref.faults:
            faults.setdefault(fault, []).append(source.number_of(ref))
    return {
        "path": source.name,
        "format": source.format,
        "version": source.record.get("version"),
        "robot": schema.robot,
        "episodes": len(refs),
        "frames": int(lengths.sum()),
        "exact": all(ref.exact for ref in refs),
        "fps": None if schema.fps is None else rate_number(schema.fps),
        "seconds": None if schema.fps is None else float(int(lengths.sum()) / schema.fps),
        "bytes": _size(source),
        "lengths": {"min": int(lengths.min()), "median": float(np.median(lengths)), "max": int(lengths.max())},
        "splits": dict(Counter(ref.split for ref in refs)),
        **_entries(schema),
        "tasks": dict(Counter(ref.task for ref in refs if ref.task).most_common()),
        "numbers": ranges(map(source.number_of, refs)),
        "fields": dict(Counter(name for ref in refs for name in ref.fields)),
        "success": _success(source),
        "notices": list(source.notices),
        "warnings": warnings_in(source.notices),
        "faults": [
            {"where": fault.where, "cause": fault.cause, "remedy": fault.remedy, "episodes": numbers}
            for fault, numbers in faults.items()
        ],
        **({"topics": _topics(source)} if source.format == "ros" else {}),
    }


def _topics(source: Source) -> dict[str, Any]:
    from robodata.readers.ros.topics import describe_topics

    return describe_topics(source)


def _entries(schema: Schema) -> dict[str, Any]:
    return {
        "features": {
            key: {"dtype": f.dtype, "shape": list(f.shape), "names": None if f.names is None else list(f.names)}
            for key, f in schema.features.items()
        },
        "cameras": {
            key: {name: getattr(camera, name) for name in ("width", "height", "stored", "codec", "depth_unit")}
            for key, camera in schema.cameras.items()
        },
    }


def _success(source: Source) -> dict[str, Any] | None:
    """How many episodes are marked as a success, and which as failed. None if no episode has a mark."""
    marks = {source.number_of(ref): ref.fields[SUCCESS] for ref in source.episodes if SUCCESS in ref.fields}
    failed = [number for number, mark in marks.items() if mark is False]
    return {"succeeded": len(marks) - len(failed), "failed": failed} if marks else None


def _success_text(summary: Mapping[str, Any]) -> str:
    if not (marks := summary["success"]):
        return ""
    failed, unmarked = marks["failed"], summary["episodes"] - marks["succeeded"] - len(marks["failed"])
    text = f"{marks['succeeded']:,} succeeded, {len(failed):,} failed"
    return text + (f" ({some(failed)})" if failed else "") + (f", {unmarked:,} not marked" if unmarked else "")


def _size(source: Source) -> int | None:
    """Of the files that it is read from. None for a dataset on the Hub, of which only the metadata is here."""
    if is_remote(source.name):
        return None
    own = (os.path.join(source.root, file) for file in {ref.file for ref in source.episodes})  # noqa: PTH118
    total = 0
    paths = {*own, *map(str, source.files), *map(str, source.side_files.values())}
    inner = {f"{folder}{os.sep}{name}" for path in paths for folder, _, names in os.walk(path) for name in names}
    for path in paths | inner:  # a folder stands for its files, such as a Zarr array's chunks
        with contextlib.suppress(OSError):
            total += 0 if Path(path).is_dir() else Path(path).stat().st_size
    return total


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours:,} h {minutes} min" if hours else f"{seconds / 60:.1f} min"


def byte_size(size: float) -> str:
    power = sum(size >= 1000**step for step in (2, 3, 4))
    return f"{size / 1000 ** (power + 1):.1f} {('kB', 'MB', 'GB', 'TB')[power]}"


def facts(summary: Mapping[str, Any]) -> dict[str, str]:
    """The headline figures in words."""
    about, fps = "" if summary["exact"] else "about ", summary["fps"]
    found = {
        "format": " ".join(filter(None, (summary["format"], summary["version"]))),
        "robot": summary["robot"],
        "episodes": f"{summary['episodes']:,}",
        "success": _success_text(summary),
        "frames": f"{about}{summary['frames']:,}",
        "duration": fps and f"{about}{duration(summary['seconds'])}",
        "rate": f"{fps:g} fps" if fps else "not stored",
        "size": summary["bytes"] and byte_size(summary["bytes"]),
    }
    return {name: text for name, text in found.items() if text}


def camera_text(camera: Mapping[str, Any]) -> str:
    form = {"raw": "", "image": "images", "video": f"{camera['codec'] or 'unknown'} video"}[camera["stored"]]
    depth = camera["depth_unit"] and f"depth in {camera['depth_unit']}"
    return ", ".join(filter(None, (f"{camera['width']}x{camera['height']}", depth, form)))


def feature_text(feature: Mapping[str, Any]) -> str:
    return f"{feature['dtype']}[{'x'.join(map(str, feature['shape']))}]"


def as_text(summary: Mapping[str, Any]) -> str:
    tasks = [(count(number, "episode"), text) for text, number in summary["tasks"].items()]
    features = [(key, feature_text(f), some(f["names"] or (), 8)) for key, f in summary["features"].items()]
    fields = [(name, count(number, "episode")) for name, number in summary["fields"].items()]
    sections = {
        printable(summary["path"]): _table(list(_headlines(summary).items())),
        "topics": _topic_lines(summary.get("topics", {})),
        "cameras": _table([(key, camera_text(camera)) for key, camera in summary["cameras"].items()]),
        "features": _table(features),
        "episode fields": _table(fields, _FIELDS_SHOWN),
        "tasks": _table(tasks, _TASKS_SHOWN) or ["  none in the metadata"],
        "notes": [line for text in summary["notices"] if text not in summary["warnings"] for line in indented(text)],
        "warnings": [line for text in summary["warnings"] for line in indented(text)],
        "errors": _fault_lines(summary["faults"]),
    }
    return "\n\n".join("\n".join([title, *lines]) for title, lines in sections.items() if lines)


def _topic_lines(topics: Mapping[str, Mapping[str, Any]]) -> list[str]:
    rows = [("topic", "type", "count", "rate", "largest gap", "stamp - log time")]
    for name, topic in topics.items():
        rate, gap, offset = topic["rate"], topic["largest_gap"], topic["stamp_offset"]
        rate_text = "" if rate is None else f"{rate:,.1f} Hz"
        offset_text = "" if offset is None else ("-" if offset < 0 else "+") + _interval(abs(offset))
        gap_text = "" if gap is None else _interval(gap)
        rows.append((name, topic["type"], f"{topic['count']:,}", rate_text, gap_text, offset_text))
    return _table(rows) if topics else []


def _interval(seconds: float) -> str:
    if seconds >= 86_400:
        return f"{seconds / 86_400:,.1f} days"
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else duration(seconds)


def _headlines(summary: Mapping[str, Any]) -> dict[str, str]:
    head, lengths = facts(summary), summary["lengths"]
    if summary["exact"] and summary["episodes"] > 1:
        head["frames"] += f" ({lengths['min']:,} to {lengths['max']:,} an episode, median {lengths['median']:,g})"
    if len(summary["splits"]) > 1:
        head["episodes"] += f" ({', '.join(f'{name} {number:,}' for name, number in summary['splits'].items())})"
    if summary["numbers"] not in ("", "0", f"0-{summary['episodes'] - 1}"):
        head["episodes"] += f", numbered {some(summary['numbers'].split(','))}"
    if "topics" in summary and not summary["frames"]:  # no topics are chosen yet
        return {name: text for name, text in head.items() if name not in ("frames", "duration", "rate")}
    if not summary["fps"]:
        head["rate"] += "; converting it needs --src-fps N"
    return head


def _fault_lines(faults: Sequence[Mapping[str, Any]]) -> list[str]:
    lines = []
    for fault in faults[:_FAULTS_SHOWN]:
        lines += indented("\n".join(filter(None, (f"{printable(fault['where'])}: {fault['cause']}", fault["remedy"]))))
    return lines + _more(len(faults) - _FAULTS_SHOWN)


def _table(rows: Sequence[Sequence[str]], limit: int | None = None) -> list[str]:
    shown = [[printable(cell) for cell in row] for row in rows[:limit]]
    widths = [max(map(len, column)) for column in zip(*shown)]
    lines = ["  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in shown]
    return lines + _more(len(rows) - len(shown))


def _more(number: int) -> list[str]:
    return [f"  ... and {number:,} more; --json lists all"] if number > 0 else []
