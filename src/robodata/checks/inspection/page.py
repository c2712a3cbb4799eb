"""Writes `inspect --html`: one page that holds its own style, script, data and pictures."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import io
import json
import re
import string
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from robodata.checks.compare.pictures import thumbnails
from robodata.checks.findings import flags_of, quoted, unused_path
from robodata.checks.inspection.summary import camera_text, facts, feature_text
from robodata.checks.inspection.suspects import REASONS, Suspects, look_through
from robodata.checks.inspection.suspects.statistics import spread
from robodata.checks.loading import Loader
from robodata.checks.threads import threaded_map
from robodata.episode import ACTION, STATE, Camera, Episode, EpisodeRef, FrameSource, Source
from robodata.errors import DataError, UsageError, count
from robodata.options import Describe
from robodata.storage import Location

_ASSETS = Path(__file__).with_name("assets")
_STRIPS = 400  # episodes x cameras that are shown; every episode is still checked and listed
_STRIP_FRAMES, _STRIP_HEIGHT, _STRIP_WIDTH = 6, 120, 240
_POINTS, _COLUMNS = 200, 32  # of a plot


def write_page(source: Source, summary: Mapping[str, Any], describe: Describe, path: Path) -> Suspects:
    if path.suffix.lower() not in (".html", ".htm"):  # which also keeps a slip from overwriting a recording
        raise UsageError(f"--html takes a file name that ends in .html, not {path}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()  # before the long work
        page, suspects = _page(source, summary, describe)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise DataError.at(path, f"cannot be written: {error.strerror or error}") from None
    return suspects


def _page(source: Source, summary: Mapping[str, Any], describe: Describe) -> tuple[str, Suspects]:
    load, refs = Loader(source), source.episodes
    looked, suspects = look_through(load)
    shown = _chosen(source, suspects, _STRIPS // max(2, len(source.schema.cameras)))
    details = threaded_map(lambda row: _detail(load, refs[row]), shown, "drawing")
    tasks = {text: at for at, text in enumerate(dict.fromkeys(own.task for own in looked))}
    frames, fps = sum(own.length for own in looked), summary["fps"]
    name = title_of(source.name)
    drops = [word for key in suspects.dead for word in ("--drop", key)]
    data = {
        "name": name,
        "path": source.name,
        "facts": facts({**summary, "frames": frames, "exact": True, "seconds": fps and frames / fps}),
        "fps": fps,
        "entries": [
            *([key, camera_text(camera), ""] for key, camera in summary["cameras"].items()),
            *([key, feature_text(f), ", ".join(f["names"] or ())] for key, f in summary["features"].items()),
            *([name, "episode field", count(number, "episode")] for name, number in summary["fields"].items()),
        ],
        "notes": [*summary["notices"], *(fault["cause"] for fault in summary["faults"] if not fault["episodes"])],
        "tasks": list(tasks),
        "episodes": [[source.number_of(ref), own.length, tasks[own.task]] for ref, own in zip(refs, looked)],
        "reasons": REASONS,
        "suspects": suspects.reasons,
        "doubtful": suspects.doubtful,
        "dead": [f"{key} {why}" for key, why in suspects.dead.items()],
        "details": {source.number_of(refs[row]): detail for row, detail in zip(shown, details)},
        "command": cleaning_command("convert", source.name, [source], describe, drops),  # the page adds --exclude
    }
    template, style, script = ((_ASSETS / f"page.{end}").read_text(encoding="utf-8") for end in ("html", "css", "js"))
    # Only the page's own script may run. The data lie in a block that no "<" can end.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return string.Template(template).substitute(style=style, script=script, digest=digest, data=text), suspects


def cleaning_command(
    verb: str, path: str, sources: Sequence[Source], describe: Describe, flags: Sequence[str] = ()
) -> str:
    """Return a command that writes a clean copy, with `flags` and those without which it would be refused."""
    words = ["robodata", verb, path, *flags_of("describe", dataclasses.asdict(describe)), *flags]
    words += ["--src-fps", "N"] if any(source.schema.fps is None for source in sources) else []
    faults = [(fault, fault.feature in source.schema.cameras) for source in sources for fault in source.faults]
    unusable = dict.fromkeys(str(fault.feature) for fault, is_camera in faults if is_camera)
    words += (word for key in unusable if key not in flags for word in ("--drop", key))
    if any(fault.kind == "absent" and fault.feature not in unusable for fault, _ in faults):
        words.append("--common-features")
    output = f"{title_of(path)}_clean"
    if Path.cwd().is_relative_to(root := Path(path).resolve()):  # no output may lie inside its source
        output = str(root.parent / output)
    return " ".join(map(quoted, [*words, "-o", unused_path(output)]))


def title_of(path: str) -> str:
    name = Location.parse(path).short_name
    is_version = Path(path).is_dir() and re.fullmatch(r"\d+\.\d+\.\d+", name)  # RLDS has version folders
    return Path(path).resolve().parent.name if is_version else name


def _chosen(source: Source, suspects: Suspects, most: int) -> list[int]:
    """The episodes to draw: suspects take up to half of the room, and the rest are spread over the dataset."""
    refs = source.episodes
    if len(refs) <= most:
        return list(range(len(refs)))
    suspect = [row for row, ref in enumerate(refs) if source.number_of(ref) in suspects.reasons]
    rows = [suspect[at] for at in spread(len(suspect), most // 2)]
    return sorted({*rows, *spread(len(refs), most - len(rows))})


def _detail(load: Loader, ref: EpisodeRef) -> dict[str, Any]:
    schema, detail = (
        load.source.schema,
        {
            "file": ref.file if ref.key in ("", f"episode {ref.number}") else f"{ref.file} {ref.key}",
            "strips": [],
            "plots": [],
        },
    )
    try:
        episode = load(ref)
    except DataError:
        return detail
    numeric = [k for k, f in schema.features.items() if f.numeric and np.size(episode.columns.get(k, ())) > 0]
    keys = [key for key in (STATE, ACTION) if key in numeric] or numeric[:2]
    strips = (_strip(key, episode.cameras[key], schema.cameras[key]) for key in load.cameras(episode))
    return {
        **detail,
        "tasks": list(dict.fromkeys(episode.tasks)),
        "strips": [strip for strip in strips if strip],
        "plots": [_plot(key, episode, schema.features[key].names) for key in keys],
    }


def _strip(key: str, frames: FrameSource, camera: Camera) -> dict[str, Any] | None:
    """Some frames side by side, as one picture."""
    rows, scale = spread(len(frames), _STRIP_FRAMES), min(_STRIP_HEIGHT / camera.height, _STRIP_WIDTH / camera.width, 1)
    size = max(1, round(camera.width * scale)), max(1, round(camera.height * scale))
    try:
        strip = np.concatenate(list(thumbnails(frames, rows, size, camera)), axis=1)
    except DataError:
        return None  # the episode is listed as a suspect
    if strip.shape[2] == 1:
        strip = depth_as_grey(strip[..., 0])
    file = io.BytesIO()
    Image.fromarray(strip.astype(np.uint8)).save(file, "JPEG", quality=72, optimize=True)
    return {"key": key, "frames": rows, "size": size, "jpeg": base64.b64encode(file.getvalue()).decode()}


def depth_as_grey(depth: np.ndarray) -> np.ndarray:
    """Return a depth image as 8 bits: near is bright, and no reading is black."""
    depth = np.nan_to_num(depth.astype(np.float32), posinf=0, neginf=0)
    far = np.quantile(depth, 0.98) or 1
    return np.where(depth > 0, 255 - 215 * (depth / far).clip(max=1), 0).astype(np.uint8)


def _plot(key: str, episode: Episode, names: Sequence[str] | None) -> dict[str, Any]:
    """Each column as bytes from 0 to 254 within its own range; 255 is not a number."""
    flat = episode.columns[key].reshape(len(episode.columns[key]), -1)
    values = flat[:, :_COLUMNS].astype(np.float64)
    finite = np.isfinite(values)
    low, high = np.where(finite, values, np.inf).min(axis=0), np.where(finite, values, -np.inf).max(axis=0)
    low, high = (np.where(finite.any(axis=0), side, 0) for side in (low, high))
    levels = np.where(finite, (np.where(finite, values, low) - low) / np.where(high > low, high - low, 1) * 254, 255)
    levels[:, high == low] = np.where(finite[:, high == low], 127, 255)
    # Of each stretch of frames the more extreme value is kept, so that a spike or a gap stays visible.
    starts = np.unique(np.arange(_POINTS) * len(levels) // _POINTS)
    least, most = np.minimum.reduceat(levels, starts), np.maximum.reduceat(levels, starts)
    middle = np.median(levels, axis=0)
    points = np.where((most == 255) | (most - middle > middle - least), most, least).round().astype(np.uint8)
    labels = names if names and len(names) == flat.shape[1] else [str(at) for at in range(values.shape[1])]
    return {
        "key": key,
        "columns": flat.shape[1],
        "names": list(labels[:_COLUMNS]),
        "low": [float(f"{value:.7g}") for value in low],
        "high": [float(f"{value:.7g}") for value in high],
        "levels": base64.b64encode(points.T.tobytes()).decode(),
    }
