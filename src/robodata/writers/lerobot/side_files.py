"""Carries over the sources' other files where they are still true of the output, and says where they are not."""

from __future__ import annotations

import dataclasses
import filecmp
import fnmatch
import itertools
import json
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from robodata.episode import ACTION, Source
from robodata.errors import Report, some
from robodata.formats import lerobot
from robodata.formats.modality import COLUMN_SECTIONS, MODALITY, SECTIONS, columns_of, described_key, read_modality
from robodata.formats.trainers import GUIDE
from robodata.options import GROUPS, Job
from robodata.writers.files import created
from robodata.writers.lerobot.labels import LabelFiles

SideFiles = Mapping[str, Path | bytes]  # by their path in the output: a file to copy, or new content

# These say nothing of single episodes. Any other file may, so it is true only of an unchanged dataset.
_OF_NO_EPISODE = ("licen[cs]e*", "notice*", "citation*", "meta/subtasks.*", "meta/tasks_high_level.*")
_CALIBRATION = ("*calibration*",)
_OF_CAMERA = re.compile(rb"intrinsic|camera_matrix|distortion|focal|\bfx\b", re.IGNORECASE)
_OF_EPISODE = re.compile(rb"episode", re.IGNORECASE)
# A dataset card repeats the source's `info.json`, and a guide to training is for one format.
_NEVER = ("readme.md", GUIDE.lower())

# The options that leave every value, name and number as it is. Any other counts as a change, so a new option is safe
# until it is listed. --fps is judged by whether the source is resampled, and the arms' settings act only with an arm.
_HARMLESS = {
    "describe": {"src", "robot"},
    "change": {"fps", "codec", "crf", "preset", "gop", "images", "depth"},
    "arms": {"plot", "lambda_acc", "lambda_dist", "idle_eps", "motion", "gripper", "no_blend"},
    "run": {spec.name for spec in dataclasses.fields(GROUPS["run"])} - {"on_error"},
}


def choose_side_files(sources: Sequence[Source], labels: LabelFiles, job: Job, report: Report) -> SideFiles:
    carried = dict(labels.carried)
    left: dict[str, list[str]] = {}
    names = dict.fromkeys(name for source in sources for name in source.side_files)
    unchanged = bool(names) and _unchanged(sources, job)
    for name in names:
        if name in carried or name in labels.left_out:
            continue
        holders = [source for source in sources if name in source.side_files]
        try:
            if name == MODALITY:
                carried[name] = _modality(holders, job, report)
            else:
                carried[name] = _copy(name, holders, unchanged, job)
        except _Untrue as why:
            left.setdefault(str(why), []).append(name)
        except OSError as error:
            left.setdefault(f"it cannot be read ({error.strerror})", []).append(name)
    for reason, lost in left.items():
        report.notice(f"not carried over, because {reason}: {some(lost)}")
    return carried


def write_side_files(files: SideFiles, out: Path) -> None:
    for name, content in files.items():
        if isinstance(content, bytes):
            created(out / name).write_bytes(content)
        else:
            shutil.copyfile(content, created(out / name))


class _Untrue(Exception):
    """A file cannot be carried over, for the reason given."""


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name.lower(), pattern) for pattern in patterns)


def _copy(name: str, holders: Sequence[Source], unchanged: bool, job: Job) -> Path:
    """The file to copy, if it is true of the output as it is."""
    if _matches(name, _NEVER):
        raise _Untrue("it describes the source's own files")
    first, *others = (source.side_files[name] for source in holders)
    with first.open("rb") as file:
        start = name.encode(errors="replace") + b"\n" + file.read(1 << 16)
    is_calibration = _matches(name, _CALIBRATION) and not _OF_EPISODE.search(start)
    if not (unchanged or is_calibration or _matches(name, _OF_NO_EPISODE)):
        raise _Untrue("the episodes or features that it may describe have changed")
    steps = {step["kind"] for source in holders for step in source.record.get("transforms", ())}
    repainted = job.change.size or not steps.isdisjoint(("turn_upright", "camera", "function"))
    if is_calibration and _OF_CAMERA.search(start) and repainted:
        raise _Untrue("the images that it describes are scaled or turned")
    if not all(filecmp.cmp(first, other, shallow=False) for other in others):
        raise _Untrue("the sources disagree on it")
    return first


def _unchanged(sources: Sequence[Source], job: Job) -> bool:
    """Whether the output has one source's episodes, frames and values under the same numbers and names."""
    source = sources[0]
    if job.function or max(len(sources), len(job.sources)) > 1 or source.source_keys or "resample" in source.record:
        return False
    for group, kind in GROUPS.items():
        given = {name for name, value in vars(getattr(job, group)).items() if value != getattr(kind(), name)}
        if given - _HARMLESS.get(group, set()):
            return False
    splits = [split for split, _ in itertools.groupby(ref.split for ref in source.episodes)]
    return len(splits) == len(set(splits)) and all(ref.number == at for at, ref in enumerate(source.episodes))


def _modality(holders: Sequence[Source], job: Job, report: Report) -> Path | bytes:
    """GR00T's map of columns and cameras, for the features that are written, under their new names and order."""
    if job.arms.actions == "next-state" and ACTION in holders[0].schema.features:
        raise _Untrue("the action that it describes is replaced")
    try:
        stored = [read_modality(source) for source in holders]
    except ValueError:
        raise _Untrue("it is not a modality file that can be read") from None
    fitted = [_fitted_modality(sections, source) for sections, source in zip(stored, holders)]
    if any(other != fitted[0] for other in fitted[1:]):
        raise _Untrue("the sources disagree on it")
    if fitted[0] in stored:
        return holders[stored.index(fitted[0])].side_files[MODALITY]
    report.notice(f"{MODALITY} is brought in line with the features that are renamed, reordered or left out")
    return (json.dumps(fitted[0], indent=4) + "\n").encode()


def _fitted_modality(sections: Mapping[str, Any], source: Source) -> dict[str, Any]:
    written = {source.source_keys.get(key, key): key for key in (*lerobot.INDEX_FEATURES, *source.schema.entries)}
    fitted = dict(sections)
    for section in SECTIONS.keys() & sections.keys():
        fitted[section] = {}
        for name, entry in sections[section].items():
            old = described_key(section, name, entry)
            if old not in written:
                continue
            if section in COLUMN_SECTIONS and (order := source.record.get("column_order", {}).get(written[old])):
                entry = _moved_group(entry, order)
            fitted[section][name] = entry if written[old] == old else {**entry, "original_key": written[old]}
    return fitted


def _moved_group(entry: Mapping[str, Any], order: list[int]) -> dict[str, Any]:
    """A group at the place to which its columns have moved, if they are still together and in their order."""
    columns = columns_of(entry)
    start = order.index(columns.start) if columns.start in order else 0
    if not 0 < len(columns) <= len(order) or order[start : start + len(columns)] != list(columns):
        raise _Untrue("the columns that it describes have moved")
    return {**entry, "start": start, "end": start + len(columns)}
