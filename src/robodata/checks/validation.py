"""Runs the checks of `validate` in order."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from robodata.checks.contents import Contents, decode_all
from robodata.checks.dataset import read_dataset
from robodata.checks.findings import Findings, Validation, quoted
from robodata.checks.official import load_with_lerobot, require_lerobot
from robodata.checks.statistics import check_picture_stats
from robodata.checks.tables import check_tables
from robodata.checks.videos import check_videos
from robodata.errors import DataError, count
from robodata.formats.lerobot import INFO, is_dataset


def run_checks(
    root: Path, against: Sequence[str] = (), deep: bool = False, lerobot: bool = False, unpublished: Path | None = None
) -> Validation:
    """`unpublished` is where a dataset that has just been built will go. It is compared with its own sources."""
    if not root.exists():
        raise DataError.at(root, "no such file or folder")
    if not is_dataset(root):
        remedy = f"validate checks one LeRobot dataset; for other formats run: robodata inspect {quoted(str(root))}"
        raise DataError.at(root, f"has no {INFO}", remedy)
    if lerobot:
        require_lerobot()
    found = Findings(unpublished or root)
    dataset = read_dataset(root, found)
    if dataset is None:
        found.checked.append("Nothing else was checked, because the metadata cannot be read.")
        return found.result()

    contents = Contents(dataset, check_tables(dataset, found), check_videos(dataset, found))
    episodes, cameras = dataset.episodes, dataset.info.keys("video", "image")
    amount = f"{count(len(episodes.numbers), 'episode')}, {count(int(episodes.lengths.sum()), 'frame')}"
    found.checked.append(f"Checked the metadata, tables, statistics and video indices of {amount}.")
    check_picture_stats(dataset, decode_all(contents, found) if deep and cameras else {}, found)
    if against or unpublished:
        from robodata.checks.against import Comparison

        comparison = Comparison(contents, found, deep)
        if comparison.trace(unpublished or root):
            if unpublished:
                comparison.with_own_sources()
            for name in against:
                comparison.with_source(name)
    elif cameras and not deep and not lerobot:
        found.checked.append("No picture was decoded: --deep decodes all, and --against SOURCE compares them.")
    if lerobot:
        load_with_lerobot(dataset, deep, found)
    return found.result()
