"""Runs the checks of `validate` in order."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from robodata.checks.findings import Findings, Validation, quoted
from robodata.checks.structure.contents import Contents, decode_all
from robodata.checks.structure.dataset import MALFORMED, Episodes, read_dataset
from robodata.checks.structure.official import load_with_lerobot, require_lerobot
from robodata.checks.structure.statistics import check_picture_stats
from robodata.checks.structure.tables import check_tables
from robodata.checks.structure.trainers import TRAINERS, check_for
from robodata.checks.structure.videos import check_videos
from robodata.errors import DataError, UsageError, count, unknown
from robodata.formats import layout_file
from robodata.formats.lerobot import INFO, is_dataset
from robodata.formats.provenance import RECORD
from robodata.storage import Location
from robodata.video.mp4 import read_track

_WRITE_ONLY = ("robometer", "tokens")
_DRIFT = 0.25  # frames


def _written_format(root: Path) -> str | None:
    """Return the --to with which robodata wrote the dataset, if it did."""
    with contextlib.suppress(*MALFORMED):
        return str(json.loads((root / RECORD).read_bytes())["format"])
    return None


def _advice(root: Path, name: str) -> str:
    if (form := _written_format(root)) in _WRITE_ONLY:
        return f"it is a {form} export, which robodata cannot read back, and so cannot check"
    checked = "one LeRobot dataset, or the top folder of an output for a trainer"
    return f"validate checks {checked}; for anything else run: robodata inspect {quoted(name)}"


def run_checks(
    name: str,
    against: Sequence[str] = (),
    deep: bool = False,
    lerobot: bool = False,
    build: Path | None = None,
    trainer: str | None = None,
) -> Validation:
    """With `build`, the dataset lies there and is not yet published as `name`. It is compared with its own sources."""
    if trainer not in (None, *TRAINERS):
        raise unknown("--for value", str(trainer), TRAINERS)
    if lerobot:
        require_lerobot()
    root = build or Location.parse(name).local_path()
    if not root.exists():
        raise DataError.at(name, "no such file or folder")
    found, form = Findings(name), _written_format(root)
    if is_dataset(root):
        contents = _check_lerobot(root, trainer or (form if form in ("gr00t", "openpi") else None), deep, found)
    elif form not in layout_file.FORMATS:
        raise DataError.at(name, f"has no {INFO}", _advice(root, name))
    elif lerobot or trainer:
        raise UsageError(f"--for and --lerobot check LeRobot datasets, and {name} is an output of --to {form}")
    else:
        contents = _check_arrays(root, deep, found)

    if contents is None:
        found.checked.append("Nothing else was checked, because the metadata cannot be read.")
        return found.result()
    if against or build:
        _compare(contents, found, deep, against, Path(name) if build else None)
    elif contents.dataset.info.keys("video", "image") and not deep and not lerobot:
        found.checked.append("No image was decoded: --deep decodes all, and --against SOURCE compares them.")
    if lerobot:
        load_with_lerobot(contents.dataset, deep, found)
    return found.result()


def _amount(episodes: Episodes) -> str:
    return f"{count(len(episodes.numbers), 'episode')}, {count(int(episodes.lengths.sum()), 'frame')}"


def _check_arrays(root: Path, deep: bool, found: Findings) -> Contents | None:
    from robodata.checks.structure.arrays import check_arrays

    found.can_merge = False
    if (contents := check_arrays(root, found)) is None:
        return None
    found.checked.insert(0, f"Checked the layout, lengths and values of {_amount(contents.dataset.episodes)}.")
    if deep and contents.dataset.info.keys("image"):
        decode_all(contents, found)
    return contents


def _check_lerobot(root: Path, trainer: str | None, deep: bool, found: Findings) -> Contents | None:
    found.trainer = trainer or ""
    if (dataset := read_dataset(root, found)) is None:
        return None
    found.is_v2 = not dataset.info.packed
    contents = Contents(dataset, check_tables(dataset, found), check_videos(dataset, found, deep))
    found.beyond_repair = _in_videos_of_another_rate(contents, found)
    amount, cameras = _amount(dataset.episodes), dataset.info.keys("video", "image")
    found.checked.append(f"Checked the metadata, tables, statistics and video indices of {amount}.")
    check_picture_stats(dataset, decode_all(contents, found) if deep and cameras else {}, found)
    if trainer:
        check_for(trainer, contents, found)
    return contents


def _in_videos_of_another_rate(contents: Contents, found: Findings) -> set[int]:
    """The episodes whose start in a shared video is another frame by its own rate than by the dataset's."""
    episodes, fps, numbers = contents.dataset.episodes, contents.dataset.info.fps, set()
    for key, clips in contents.clips.items():
        if found.has("video-timing", key):
            rates = {path: _usual_rate(path) for path in {clip.path for clip in clips.values()}}
            drifts = {row: episodes.videos[key].starts[row] * (rates[clip.path] - fps) for row, clip in clips.items()}
            numbers |= {int(episodes.numbers[row]) for row, drift in drifts.items() if abs(drift) > _DRIFT}
    return numbers


def _usual_rate(video: Path) -> float:
    """The frame rate apart from any gaps."""
    steps = np.diff(read_track(video).times)
    usual = steps[(steps > 0) & (steps < 1.5 * np.median(steps))] if len(steps) else steps
    return 1 / float(usual.mean()) if len(usual) else 0


def _compare(contents: Contents, found: Findings, deep: bool, against: Sequence[str], output: Path | None) -> None:
    """`output` is where a dataset that is not yet published will lie."""
    from robodata.checks.compare.sources import Comparison

    comparison = Comparison(contents, found, deep)
    if comparison.trace(output or contents.dataset.info.root):
        if output:
            comparison.with_own_sources()
        for source in against:
            comparison.with_source(source)
