"""Carries over the sources' other files where they are still true of the output, and says where they are not."""

from __future__ import annotations

import filecmp
import fnmatch
import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from robodata.episode import ACTION, CAMERA_PREFIX, STATE, Source
from robodata.errors import Report, some
from robodata.formats import lerobot
from robodata.options import Choose, Job
from robodata.writers.files import created

SideFiles = Mapping[str, Path | bytes]  # by their path in the output: a file to copy, or new content

_MODALITY = "meta/modality.json"
# The feature that an entry in each section of GR00T's modality.json describes, unless it has an `original_key`.
_MODALITY_KEYS = {"state": STATE, "action": ACTION, "video": CAMERA_PREFIX + "{}", "annotation": "annotation.{}"}
# These say nothing of single episodes. Any other file may, so it is true only of an unchanged dataset.
_OF_NO_EPISODE = ("licen[cs]e*", "notice*", "citation*", "*calibration*", "meta/subtasks.*")
# A dataset card repeats the source's `info.json`.
_NEVER = ("readme.md",)


def choose_side_files(sources: Sequence[Source], job: Job, report: Report) -> SideFiles:
    carried: dict[str, Path | bytes] = {}
    left: dict[str, list[str]] = {}
    names = dict.fromkeys(name for source in sources for name in source.side_files)
    unchanged = bool(names) and _unchanged(sources, job)
    for name in names:
        holders = [source for source in sources if name in source.side_files]
        first, *others = (source.side_files[name] for source in holders)
        try:
            if name == _MODALITY:
                carried[name] = _modality(holders, job, report)
            elif _matches(name, _NEVER):
                raise _Untrue("it describes the source's own files")
            elif not (unchanged or _matches(name, _OF_NO_EPISODE)):
                raise _Untrue("the episodes or features that it may describe have changed")
            elif not all(filecmp.cmp(first, other, shallow=False) for other in others):
                raise _Untrue("the sources disagree on it")
            else:
                first.open("rb").close()
                carried[name] = first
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


def _unchanged(sources: Sequence[Source], job: Job) -> bool:
    """Whether the output has one source's episodes, frames and features under the same numbers and names."""
    source = sources[0]
    edits = job.choose != Choose() or job.arms.arm or job.change.fps or job.change.size or source.source_keys
    relabels = job.describe.task or job.describe.tasks
    in_place = all(ref.number == at for at, ref in enumerate(source.episodes))
    return len(sources) == 1 and in_place and not (edits or relabels) and job.run.on_error == "stop"


def _modality(holders: Sequence[Source], job: Job, report: Report) -> Path | bytes:
    """GR00T's map of columns and cameras, for the features that are written and under their new names."""
    in_order = [source for source in holders if not source.record.get("column_order")]
    if not in_order or job.arms.actions == "next-state":
        raise _Untrue("the columns that it describes have moved")
    try:
        stored = [json.loads(source.side_files[_MODALITY].read_bytes()) for source in in_order]
        fitted = [_fitted_modality(sections, source) for sections, source in zip(stored, in_order)]
    except (ValueError, AttributeError, TypeError):
        raise _Untrue("it is not a modality file that can be read") from None
    if any(other != fitted[0] for other in fitted[1:]):
        raise _Untrue("the sources disagree on it")
    if fitted[0] == stored[0]:
        return in_order[0].side_files[_MODALITY]
    report.notice(f"{_MODALITY} is brought in line with the features that are renamed or left out")
    return (json.dumps(fitted[0], indent=4) + "\n").encode()


def _fitted_modality(sections: Mapping[str, Any], source: Source) -> dict[str, Any]:
    written = {source.source_keys.get(key, key): key for key in (*lerobot.INDEX_FEATURES, *source.schema.entries)}
    fitted = dict(sections)
    for section in _MODALITY_KEYS.keys() & sections.keys():
        fitted[section] = {}
        for name, entry in sections[section].items():
            usual = _MODALITY_KEYS[section].format(name)
            old = entry.get("original_key") or usual
            if old in written:
                fitted[section][name] = entry if written[old] == old else {**entry, "original_key": written[old]}
    return fitted
