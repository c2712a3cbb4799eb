"""Finds a dataset's folder, and reads from `dataset_info.json` which shards it should hold."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from robodata.errors import DataError, count, some
from robodata.formats.text import read_text
from robodata.readers.files import natural, root_of

INFO, FEATURES = "dataset_info.json", "features.json"
CONTAINERS = ("tfrecord", "array_record")
MAX_EPISODES = 5_000_000
MAX_SPLITS = 1000
MAX_SHARDS = 100_000
MAX_JSON_BYTES = 16 << 20
MAX_NAME_LENGTH = 249  # of a shard, and so of what goes into its name

_LEVELS = 3  # <name>/<config>/<version>
_SHARD = re.compile(r"\.(tfrecord|array_record)-\d+")
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "a text"}
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


@dataclass(frozen=True)
class Split:
    name: str
    shards: Mapping[str, int]  # the number of episodes in each file
    payload_bytes: int  # of all records; 0 if not stated


@dataclass(frozen=True)
class Info:
    name: str
    container: str
    splits: tuple[Split, ...]


def candidates(path: Path) -> list[Path]:
    """The shallowest folders at or under `path` that hold RLDS files. A file stands for its folder."""
    if not path.is_dir():
        names = [entry.name for entry in path.parent.iterdir()]
        belongs = path.name in (INFO, FEATURES) or _SHARD.search(path.name)
        return [path.parent] if belongs and _holds_rlds(path.parent, names) else []
    level = [path]
    for _ in range(_LEVELS + 1):
        listed = {folder: _visible(folder) for folder in level}
        if found := [folder for folder, entries in listed.items() if _holds_rlds(folder, [e.name for e in entries])]:
            return sorted(found, key=lambda folder: natural(str(folder)))
        level = [Path(entry) for entries in listed.values() for entry in entries if entry.is_dir()]
    return []


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            # TFDS builds a version in a folder marked "incomplete", and leaves that behind if it is interrupted.
            return [e for e in entries if not e.name.startswith((".", "__MACOSX")) and "incomplete" not in e.name]
    except OSError:
        return []


def _holds_rlds(folder: Path, names: list[str]) -> bool:
    if any(map(_SHARD.search, names)):
        return True
    try:
        with (folder / FEATURES).open("rb") as file:
            return b"tensorflow_datasets" in file.read(4096) or INFO in names
    except OSError:
        return False


def find_dataset(path: Path, notices: list[str]) -> tuple[Path, list[Path]]:
    """The folder of the one dataset that `path` means, and those of its older versions."""
    found = candidates(path) or [root_of(path)]
    versions = all(re.fullmatch(r"\d+\.\d+\.\d+", folder.name) and folder.parent == found[0].parent for folder in found)
    if len(found) > 1 and not versions:
        names = some(folder.relative_to(path).as_posix() for folder in found)
        raise DataError.at(path, f"holds {count(len(found), 'RLDS dataset')}: {names}", "name the ones to convert")
    if missing := [name for name in (INFO, FEATURES) if not (found[-1] / name).is_file()]:
        remedy = f"an RLDS dataset has {INFO} and {FEATURES} beside its shards; download them too"
        raise DataError.at(found[-1], f"has no {' and no '.join(missing)}", remedy)
    if len(found) > 1:
        notices.append(f"holds the versions {some(folder.name for folder in found)}; {found[-1].name} is read")
    return found[-1], found[:-1]


def read_json(path: Path, notices: list[str]) -> Any:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise DataError.at(path, f"is over the limit of {MAX_JSON_BYTES >> 20} MiB")
    try:
        return json.loads(read_text(path, notices))
    except (ValueError, RecursionError) as error:
        raise DataError.at(path, f"is not valid JSON: {error}") from None


def whole_number(value: object, least: int = 0) -> int:
    """Protobuf's JSON has 64-bit integers as strings."""
    if isinstance(value, (dict, list)):
        raise ValueError(f"{_KINDS[type(value)]} is not a whole number")
    if isinstance(value, bool) or not re.fullmatch(r"-?[0-9]{1,19}", str(value)) or int(str(value)) < least:
        raise ValueError(f"{value!r:.40} is not a whole number from {least} up")
    return int(str(value))


def part(node: object, name: str, kind: type, default: Any = None) -> Any:
    """One entry of a JSON object, which must be of that kind."""
    value = node.get(name) if isinstance(node, dict) else None
    if value is None and default is not None and isinstance(node, dict):
        return default
    if not isinstance(value, kind):
        raise ValueError(f"`{name}` is missing or is not {_KINDS[kind]}")
    return value


def _name(node: object, entry: str, default: str | None = None) -> str:
    text: str = part(node, entry, str, default)
    if len(text) > MAX_NAME_LENGTH:
        raise ValueError(f"`{entry}` is over the limit of {MAX_NAME_LENGTH} characters")
    if not text.isprintable():
        raise ValueError(f"`{entry}` is not printable text: {text!a}")
    return text


def _listed_splits(data: object) -> list[Any]:
    splits: list[Any] = part(data, "splits", list, [])
    if len(splits) > MAX_SPLITS:
        raise ValueError(f"lists {len(splits):,} splits, over the limit of {MAX_SPLITS:,}")
    if (shards := sum(len(part(split, "shardLengths", list, [])) for split in splits)) > MAX_SHARDS:
        raise ValueError(f"lists {shards:,} shards, over the limit of {MAX_SHARDS:,}")
    return splits


def _form(name: str, container: str, listed: list[Any]) -> Info:
    """The dataset as it would lie in one kind of container."""
    splits = tuple(_split(split, name, container) for split in listed)
    times = Counter(file for split in splits for file in split.shards)
    if twice := [file for file in times if times[file] > 1]:
        raise ValueError(f"two splits list the shard {twice[0]}")
    return Info(name, container, splits)


def read_info(folder: Path, notices: list[str]) -> Info:
    data = read_json(folder / INFO, notices)
    try:
        name, listed = _name(data, "name"), _listed_splits(data)
        stated = [_name(data, "fileFormat", "tfrecord"), *part(data, "alternativeFileFormats", list, [])]
        containers = dict.fromkeys(container for container in stated if container in CONTAINERS)
        forms = [_form(name, container, listed) for container in containers]
    except ValueError as error:
        raise DataError.at(folder / INFO, str(error)) from None
    if not forms:
        raise DataError.at(folder / INFO, f"the shards are {stated[0]} files; only {' and '.join(CONTAINERS)} are read")
    episodes = sum(sum(split.shards.values()) for split in forms[0].splits)
    if not 0 < episodes <= MAX_EPISODES:
        cause = f"lists {episodes:,} episodes, over the limit of {MAX_EPISODES:,}" if episodes else "lists no episodes"
        raise DataError.at(folder / INFO, cause)
    present = (form for form in forms if any((folder / file).is_file() for s in form.splits for file in s.shards))
    return next(present, forms[0])


def _split(node: object, dataset: str, container: str) -> Split:
    name, template = _name(node, "name"), _name(node, "filepathTemplate", _TEMPLATE)
    lengths = [whole_number(length) for length in part(node, "shardLengths", list, [])]
    digits, shards = max(5, len(str(len(lengths)))), {}
    for at, length in enumerate(lengths):
        index, total = f"{at:0{digits}}", f"{len(lengths):0{digits}}"
        words = {"DATASET": dataset, "SPLIT": name, "FILEFORMAT": container, "SHARD_INDEX": index, "NUM_SHARDS": total}
        file = template
        for word, text in {**words, "SHARD_X_OF_Y": f"{index}-of-{total}"}.items():
            file = file.replace(f"{{{word}}}", text)
        portable = PureWindowsPath(file)  # takes both kinds of slash
        if portable.anchor or ".." in portable.parts or not 0 < len(file) <= MAX_NAME_LENGTH:
            raise ValueError(f"the shard {file!r:.80} would not be a file inside the dataset's folder")
        if file in shards:
            raise ValueError(f"the template {template!r:.80} gives two shards the same name")
        shards[file] = length
    assert isinstance(node, dict)
    return Split(name, shards, whole_number(node.get("numBytes", 0)))
