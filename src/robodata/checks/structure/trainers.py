"""`validate --for`: whether a LeRobot dataset loads in a trainer, judged from its files."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from robodata.checks.findings import Findings
from robodata.checks.structure.contents import Contents
from robodata.checks.structure.dataset import MALFORMED, Dataset, Info, cause_of
from robodata.checks.structure.norm_stats import check_norm_stats
from robodata.episode import ACTION, STATE
from robodata.formats.lerobot import INFO, STATS
from robodata.formats.modality import COLUMN_SECTIONS, MODALITY, columns_of, described_key
from robodata.formats.trainers import GR00T_FIGURES, GR00T_MOST_COLUMNS, NORM_STATS
from robodata.options import Choose, Export
from robodata.readers.lerobot.meta import open_parquet

_FAILS, _CAUTION = "trainer-fails", "trainer-caution"
_USUAL_KEYS = {"state": STATE, "actions": ACTION}
_OPENPI_PRESETS = {
    "libero": {"state": 8, "actions": 7},
    "droid": {"joint_position": 7, "gripper_position": 1, "actions": 8},
}


def check_for(trainer: str, contents: Contents, found: Findings) -> None:
    name, check = TRAINERS[trainer]
    check(contents, found)
    if trainer != "lerobot":
        found.trainer_choose, found.trainer_export = _conversion(trainer, contents.dataset.info)
    found.checked.append(f"Checked the files against what {name} needs; its own loader was not run.")


def _conversion(trainer: str, info: Info) -> tuple[Choose, Export]:
    """What --to needs for this dataset. v2.1 has no language columns, and openpi's presets have keys of their own."""
    drop = tuple(info.keys("language"))
    for preset, widths in _OPENPI_PRESETS.items():
        if trainer == "openpi" and all(key in info.numeric and info.shapes[key] == (n,) for key, n in widths.items()):
            return Choose(drop=drop), Export(to_option=(f"preset={preset}",))
    renames = [f"{old}={new}" for old, new in _USUAL_KEYS.items() if old in info.numeric and new not in info.numeric]
    return Choose(drop=drop, rename=tuple(renames)), Export()


def _for_lerobot(contents: Contents, found: Findings) -> None:
    if not (info := contents.dataset.info).packed:
        found.add(_FAILS, f"the dataset is {info.version}, and lerobot 0.4 and later load only v3.0", INFO)


def _is_v2(info: Info, trainer: str, found: Findings) -> bool:
    if info.packed:
        found.add(_FAILS, f"the dataset is {info.version}, and {trainer} loads only v2.0 and v2.1", INFO)
    return not info.packed


def _for_openpi(contents: Contents, found: Findings) -> None:
    info = contents.dataset.info
    if not _is_v2(info, "openpi", found):
        return
    for key in info.keys("language"):
        found.add(_FAILS, f"{key} is a language column, which openpi's lerobot does not know", INFO, feature=key)
    if not info.keys("video", "image"):
        found.add(_FAILS, "there is no camera, and openpi needs one", INFO, feature="camera")
    for row, rows in contents.places.items():
        with open_parquet(info.root / rows.file) as file:
            declared = (file.schema_arrow.metadata or {}).get(b"huggingface", b"")
        if b'"_type":"List"' in declared.replace(b" ", b""):
            cause = "the data files declare the type List of datasets 4, which openpi's datasets 3.6 does not know"
            found.add(_FAILS, cause, episodes=[contents.dataset.episodes.numbers[row]])
    if (info.root / NORM_STATS).exists():
        check_norm_stats(contents, found)
    else:
        found.add(_CAUTION, "the file is missing, so openpi's compute_norm_stats.py must read every frame", NORM_STATS)


def _for_gr00t(contents: Contents, found: Findings) -> None:
    dataset, info = contents.dataset, contents.dataset.info
    if not _is_v2(info, "GR00T", found):
        return
    if "chunks_size" not in info.raw:
        found.add(_FAILS, "it has no chunks_size", INFO)
    try:
        sections = json.loads((info.root / MODALITY).read_bytes().decode())
        problems = [*_group_problems(sections, dataset), *_video_problems(sections["video"], info)]
        problems += _annotation_problems(sections.get("annotation") or {}, info)
        found.checked += _limits_exceeded(sections)
    except MALFORMED as error:
        form = "" if isinstance(error, OSError) else "it is not of GR00T's form: "
        problems = [(_FAILS, form + cause_of(error), MODALITY, None)]
    for code, cause, file, feature in problems:
        found.add(code, cause, file, feature=feature)


def _limits_exceeded(sections: Mapping[str, Any]) -> Iterator[str]:
    """These are no findings, since the config chooses among the groups, and no conversion would change them."""
    for section in COLUMN_SECTIONS:
        width = sum(len(columns_of(entry)) for entry in sections[section].values())
        if over := [f"{name} ({most[section]})" for name, most in GR00T_MOST_COLUMNS.items() if width > most[section]]:
            yield (
                f"The {section} has {width} columns, more than GR00T {' and '.join(over)} can take; "
                "for those, leave groups out of the config."
            )


_Problem = tuple[str, str, str, str | None]  # the code, the cause, the file and the feature


def _group_problems(sections: Mapping[str, Any], dataset: Dataset) -> Iterator[_Problem]:
    info, stats = dataset.info, dataset.stats or {}
    for section, usual in zip(COLUMN_SECTIONS, (STATE, ACTION)):
        if not sections[section]:
            yield _FAILS, f"it has no {section} group", MODALITY, usual
        for name, entry in sections[section].items():
            key, columns = described_key(section, name, entry), columns_of(entry)
            if key not in info.numeric:
                yield _FAILS, f"the {section} group {name} is of {key}, and there are no such numbers", MODALITY, key
            elif not columns or columns.stop > info.shapes[key][0]:
                yield (
                    _FAILS,
                    f"the {section} group {name} does not lie within the {info.shapes[key][0]} columns of {key}",
                    MODALITY,
                    key,
                )
            elif key in stats and _are_taken_as_given(stats) and (short := _short_figures(stats[key], columns.stop)):
                yield _FAILS, f"N1.5 takes each statistic of {key} by column, and fails on `{short[0]}`", STATS, key


def _are_taken_as_given(stats: Mapping[str, Any]) -> bool:
    """Otherwise N1.5 computes them all again."""
    return all(isinstance(entry, dict) and entry.keys() >= set(GR00T_FIGURES) for entry in stats.values())


def _short_figures(figures: Mapping[str, Any], columns: int) -> list[str]:
    return [name for name, values in figures.items() if np.size(values) < columns]


def _video_problems(entries: Mapping[str, Any], info: Info) -> Iterator[_Problem]:
    if not entries:
        yield _FAILS, "it names no camera, and GR00T needs one", MODALITY, "camera"
    for name, entry in entries.items():
        if (key := described_key("video", name, entry)) not in info.keys("video"):
            yield _FAILS, f"the camera {name} is {key}, and there is no such video", MODALITY, key
            continue
        if not entry.get("original_key"):
            yield _FAILS, f"N1.5 needs an original_key for the camera {name}", MODALITY, key
        declared, names = info.raw["features"][key], set(info.names(key))
        has_old_form = "channel" in names and "video.fps" in (declared.get("video_info") or {})
        has_new_form = {"video.channels", "video.fps"} <= set(declared.get("info") or {})
        if not ({"height", "width"} <= names and (has_old_form or has_new_form)):
            yield (
                _FAILS,
                f"N1.5 needs height and width among the names of {key}, and video.channels and video.fps in its info",
                INFO,
                key,
            )
        if (codec := info.details(key).get("video.codec", "h264")) not in ("h264", "avc1"):
            yield _CAUTION, f"{key} is {codec} video, which some of GR00T's decoders fail on", INFO, key


def _annotation_problems(entries: Mapping[str, Any], info: Info) -> Iterator[_Problem]:
    keys = [described_key("annotation", name, entry) for name, entry in entries.items()]
    if not any(key in info.numeric for key in keys):
        yield _FAILS, "no annotation names a column of task numbers, so GR00T has no task text", MODALITY, "task_index"


# The name of each for messages, and its check.
TRAINERS: dict[str, tuple[str, Callable[[Contents, Findings], None]]] = {
    "gr00t": ("GR00T", _for_gr00t),
    "openpi": ("openpi", _for_openpi),
    "lerobot": ("lerobot", _for_lerobot),
}
