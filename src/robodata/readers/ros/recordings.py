"""Finds the recordings under a path: which files are the parts of one bag, and what its metadata.yaml says."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path, PureWindowsPath
from typing import Any

from robodata.errors import DataError, some
from robodata.formats.text import read_text
from robodata.readers.files import natural, walk

SUFFIXES = (".bag", ".bag.active", ".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
METADATA = "metadata.yaml"

# `rosbag record --split` names each part by the time at which it was opened, and a count.
_ROS1_PART = re.compile(r"(.*?)\d{4}(?:-\d\d){5}_(\d+)\.bag(?:\.active)?")
_ROS2_PART = re.compile(r"(.*)_(\d+)\.(?:mcap|db3)(?:\.zstd)?")


@dataclass(frozen=True)
class Recording:
    """The files of one bag, in order."""

    path: Path  # names it in messages: its folder, or its first file
    files: tuple[Path, ...]
    metadata_file: Path | None = None
    stated_counts: Mapping[str, int] = field(default_factory=dict, hash=False)  # of each topic, by metadata.yaml
    custom_data: Mapping[str, str] = field(default_factory=dict, hash=False)
    error: DataError | None = field(default=None, compare=False)


def find_recordings(path: Path, notices: list[str]) -> list[Recording]:
    if path.name == METADATA:
        path = path.parent
    if not path.is_dir():
        return [Recording(path, (path,))]
    found: list[Recording] = []
    for folder, files in groupby(walk(path, (*SUFFIXES, METADATA)), key=lambda file: file.parent):
        found += _in_folder(folder, [file for file in files if file.name.lower().endswith(SUFFIXES)], notices)
    return found


def _in_folder(folder: Path, files: list[Path], notices: list[str]) -> Iterator[Recording]:
    # Playing a compressed bag leaves unpacked copies beside its files.
    files = [file for file in files if file.with_name(file.name + ".zstd") not in files]
    ros2 = [file for file in files if ".bag" not in file.suffixes[-2:]]
    try:
        stated = _read_metadata(folder / METADATA, notices) if ros2 or not files else None
        described = _described(folder, ros2, stated) if stated else None
    except DataError as error:
        described = Recording(folder, tuple(ros2), folder / METADATA, error=error)
    if described:
        yield described
    elif ros2 and all((part := _ROS2_PART.fullmatch(file.name)) and part[1] == folder.name for file in ros2):
        described = Recording(folder, tuple(ros2))  # as the recorder names them; it died before it wrote the metadata
        yield described
    yield from _joined([file for file in files if not described or file not in ros2])


def _joined(files: list[Path]) -> Iterator[Recording]:
    """Each file is a recording, except that the parts of a split ROS 1 bag make one."""
    groups: list[list[Path]] = []
    before = None
    for file in files:
        part = _ROS1_PART.fullmatch(file.name)
        if part and before and part[1] == before[1] and int(part[2]) == int(before[2]) + 1:
            groups[-1].append(file)
        else:
            groups.append([file])
        before = part
    return (Recording(group[0], tuple(group)) for group in groups)


def parse_yaml(text: str) -> Any:
    from ruamel.yaml import YAML

    return YAML(typ="base").load(text)  # every value stays text


def _read_metadata(path: Path, notices: list[str]) -> dict[str, Any] | None:
    """Return what a rosbag2 metadata.yaml says. None if there is none, or if the file is some other program's."""
    if not path.is_file() or "rosbag2_bagfile_information" not in (text := read_text(path, notices)):
        return None
    from ruamel.yaml import YAMLError

    try:
        return dict(parse_yaml(text)["rosbag2_bagfile_information"])
    except (YAMLError, KeyError, TypeError, ValueError) as error:
        raise _bad_metadata(path, f"is not valid: {' '.join(str(error).split())}") from None


def _bad_metadata(path: Path, cause: str) -> DataError:
    return DataError.at(path, cause, "restore the bag's files, or write the metadata again with ros2 bag reindex")


def _described(folder: Path, files: list[Path], stated: dict[str, Any]) -> Recording:
    path = folder / METADATA
    try:
        # Older paths start with the folder's name at the time of recording.
        listed = {PureWindowsPath(name).name.removesuffix(".zstd") for name in stated["relative_file_paths"]}
        topics = stated.get("topics_with_message_count") or ()
        counts: dict[str, int] = {}
        for topic in topics:
            name = topic["topic_metadata"]["name"]
            counts[name] = counts.get(name, 0) + int(topic["message_count"])
        custom = custom_data(stated)
    except (KeyError, TypeError, ValueError) as error:
        raise _bad_metadata(path, f"is not valid: {error} is missing or of the wrong kind") from None
    present = {file.name.removesuffix(".zstd") for file in files}
    if missing := sorted(listed - present, key=natural):
        raise _bad_metadata(path, f"lists {some(missing)}, which the folder does not hold")
    if unlisted := sorted(present - listed, key=natural):
        raise _bad_metadata(path, f"does not list {some(unlisted)}, which the folder holds")
    return Recording(folder, tuple(files), path, counts, custom)


def custom_data(stated: Mapping[str, Any]) -> dict[str, str]:
    """Return the pairs that `ros2 bag record --custom-data` stored."""
    pairs = stated.get("custom_data")
    return {key: value for key, value in pairs.items() if isinstance(value, str)} if isinstance(pairs, dict) else {}
