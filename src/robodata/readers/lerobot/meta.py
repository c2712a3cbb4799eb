"""Reads what a LeRobot dataset says of itself under `meta/`. None of it is trusted yet."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, TypeGuard

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robodata.errors import LFS_POINTER, DataError
from robodata.formats.lerobot import INFO, STATS, TASKS, V21_EPISODE_STATS, V21_EPISODES, V21_TASKS, from_arrow
from robodata.formats.meanings import MEANINGS
from robodata.formats.provenance import ANCESTORS, ORIGINS, RECORD
from robodata.readers.files import read_text, walk
from robodata.stats import QUANTILES

PICTURE_STATS = ("min", "max", "mean", "std", *QUANTILES)
_OF_FORMAT = (INFO, STATS, TASKS, V21_TASKS, V21_EPISODES, V21_EPISODE_STATS, "meta/episodes/")
_OWN = (*_OF_FORMAT, MEANINGS, RECORD, ORIGINS, ANCESTORS)
_VIDEO_FIELDS = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")


@dataclass(slots=True)
class Listed:
    """One row of the episode table."""

    length: int | None = None
    tasks: tuple[str, ...] = ()
    data: tuple[int, int] | None = None  # chunk and file
    videos: dict[str, tuple[int, int, float, float | None]] = field(default_factory=dict)  # chunk, file, from, to
    stats: dict[str, np.ndarray] = field(default_factory=dict)  # of pictures: (PICTURE_STATS, channels)


def read_info(root: Path) -> dict[str, Any]:
    path = root / INFO
    info = _parse(read_text(path), path)
    features = info.get("features") if isinstance(info, dict) else None
    if not isinstance(features, dict) or not all(isinstance(entry, dict) for entry in features.values()):
        raise DataError.at(path, "has no table of features")
    version = str(info.get("codebase_version", ""))
    if version.lstrip("v")[:1] not in ("2", "3", ""):
        raise DataError.at(path, f"LeRobot {version} cannot be read; v2.0, v2.1 and v3.0 can")
    for key in ("data_path", "video_path"):
        if info.get(key) is not None:
            inside(str(info[key]), path)
    return info


def one_file_an_episode(info: Mapping[str, Any]) -> bool:
    """Whether the files are laid out as in v2."""
    template = info.get("data_path")
    return "episode_index" in str(template) if template else "2" in str(info.get("codebase_version"))[:2]


def episode_fields(info: Mapping[str, Any], number: int) -> dict[str, int]:
    """What a v2 path template is filled with."""
    size = info.get("chunks_size")
    return {"episode_index": number, "episode_chunk": number // (int(size) if is_number(size) and size >= 1 else 1000)}


def _parse(text: str, where: object) -> Any:
    if text.startswith(LFS_POINTER.decode()):
        raise DataError.at(where, "is a Git LFS pointer", "run `git lfs pull` in the dataset")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError.at(where, f"is not valid JSON: {error}") from None


def inside(stated: str, where: object) -> str:
    """A path from metadata, which must stay within its dataset."""
    strictest = PureWindowsPath(stated)  # it takes both kinds of slash, and drives
    if strictest.anchor or ".." in strictest.parts or "\0" in stated:
        raise DataError.at(where, f"the path {stated!r} leads out of the dataset")
    return PurePosixPath(stated).as_posix()


def fill(template: str, **values: int | str) -> str:
    """A path template filled in. Unlike `str.format`, it cannot be made to look anything up."""

    def one(match: re.Match[str]) -> str:
        return str(values.get(match[1], match[0])).zfill(int(match[2] or 0))

    return inside(re.sub(r"\{(\w+)(?::0?(\d{1,2})?d?)?\}", one, template), INFO)


def relative(path: Path, root: Path) -> str:
    """The name within a dataset of a path built on its root. `Path.relative_to` is far slower."""
    return str(path).removeprefix(str(root)).lstrip(os.sep).replace(os.sep, "/")


def file_number(path: Path) -> int | None:
    match = re.search(r"(\d+)\D*$", path.stem, re.ASCII)
    return int(match[1]) if match else None


def is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and math.isfinite(value)


def open_parquet(path: Path, metadata: pq.FileMetaData | None = None) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(path, metadata=metadata, buffer_size=1 << 20, pre_buffer=False)
    except FileNotFoundError:
        raise DataError.at(path, "the file is missing") from None
    except (pa.ArrowException, OSError) as error:
        with path.open("rb") as file:
            start = file.read(24)
        if start.startswith(LFS_POINTER):
            raise DataError.at(path, "is a Git LFS pointer, not a table", "run `git lfs pull` in the dataset") from None
        cause = f"is not a readable parquet file: {error}" if start else "the file is empty"
        if start.startswith(b"PAR1") and ("magic bytes" in str(error) or len(start) < 24):
            cause = "the parquet file has no footer: it is truncated, or its recording crashed"
        raise DataError.at(path, cause) from None


def _read_columns(path: Path, wanted: Callable[[str], bool] = bool) -> pa.Table:
    with open_parquet(path) as file:
        try:
            return file.read([name for name in file.schema_arrow.names if wanted(name)], use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise DataError.at(path, f"the parquet file is damaged: {error}") from None


def _json_lines(path: Path, notices: list[str]) -> Iterator[dict[str, Any]]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            try:
                row = _parse(line, f"{path}, line {number}") if line.strip() else {}
            except DataError:
                if line.endswith("\n"):
                    raise
                notices.append(f"the last line of meta/{path.name} is cut off, and is ignored")
                continue
            if isinstance(row, dict):
                yield row


def read_tasks(root: Path, notices: list[str]) -> dict[int, str]:
    """Task texts by their `task_index`, which need not be their row."""
    if (path := root / TASKS).exists():
        table = _read_columns(path).to_pydict()
        texts = table.get("task") or table.get("__index_level_0__") or []
        rows = list(zip(table.get("task_index", range(len(texts))), texts))
    elif (path := root / V21_TASKS).exists():
        rows = [(row.get("task_index"), row.get("task")) for row in _json_lines(path, notices)]
    else:
        notices.append("there is no task table")
        return {}
    tasks: dict[int, str] = {}
    for number, text in rows:
        if is_number(number) and isinstance(text, str) and tasks.setdefault(int(number), text) != text:
            raise DataError.at(path, f"task {number} is both {tasks[int(number)]!r} and {text!r}", "correct the file")
    return tasks


def read_episodes(
    root: Path, cameras: Sequence[str], notices: list[str], files: Mapping[str, Path] | None = None
) -> dict[int, Listed]:
    """The episode table by episode number. A part of it that cannot be read is noted and passed over.

    `files` is what `described_by` gives, if the caller has it.
    """
    listed: dict[int, Listed] = {}
    if not (root / "meta/episodes").is_dir():
        if (root / V21_EPISODES).exists():
            listed = dict(filter(None, map(_listed, _json_lines(root / V21_EPISODES, notices))))
            _add_v2_stats(root / V21_EPISODE_STATS, cameras, listed)
        return listed
    picture_stats = {f"stats/{key}/{name}" for key in cameras for name in PICTURE_STATS}
    for name, path in (files or described_by(root)).items():
        if not (name.startswith("meta/episodes/") and name.lower().endswith(".parquet")):
            continue
        try:
            table = _read_columns(path, lambda column: column in picture_stats or not column.startswith("stats/"))
        except DataError as error:
            notices.append(f"{name} is ignored: {error.problems[0].cause}")
            continue
        stats = {key: values for key in cameras if (values := _stats_columns(table, key)) is not None}
        plain = table.select([column for column in table.schema.names if column not in picture_stats])
        for at, row in enumerate(row for batch in plain.to_batches(1024) for row in batch.to_pylist()):
            if found := _listed(row, cameras):
                found[1].stats = {key: values[at] for key, values in stats.items()}
                listed[found[0]] = found[1]
    return listed


def _listed(row: Mapping[str, Any], cameras: Sequence[str] = ()) -> tuple[int, Listed] | None:
    if not is_number(row.get("episode_index")):
        return None
    tasks = row["tasks"] if isinstance(row.get("tasks"), list) else [row.get("tasks")]
    length = int(row["length"]) if is_number(row.get("length")) else None
    listed = Listed(length, tuple(text for text in tasks if isinstance(text, str)))
    chunk, file = (row.get(f"data/{name}", row.get(f"data_{name}")) for name in _VIDEO_FIELDS[:2])
    if is_number(chunk) and is_number(file):
        listed.data = int(chunk), int(file)
    for key in cameras:
        chunk, file, start, end = (row.get(f"videos/{key}/{name}") for name in _VIDEO_FIELDS)
        if is_number(chunk) and is_number(file) and is_number(start):
            listed.videos[key] = int(chunk), int(file), start, end if is_number(end) else None
    return int(row["episode_index"]), listed


def _stats_columns(table: pa.Table, key: str) -> np.ndarray | None:
    for channels in (3, 1):
        try:
            chunks = [chunk for name in PICTURE_STATS for chunk in table[f"stats/{key}/{name}"].chunks]
            alike = chunks and all(chunk.type == chunks[0].type for chunk in chunks)
            figures = [from_arrow(chunk, (channels,)) for chunk in ([pa.concat_arrays(chunks)] if alike else chunks)]
            return np.concatenate(figures, dtype=np.float64).reshape(len(PICTURE_STATS), -1, channels).swapaxes(0, 1)
        except (KeyError, ValueError, TypeError):
            continue
    return None


def _add_v2_stats(path: Path, cameras: Sequence[str], listed: Mapping[int, Listed]) -> None:
    """Only statistics with quantiles can be reused, so the file is left at its first row without them."""
    if not cameras or not path.exists():
        return
    try:
        for row in _json_lines(path, []):
            for key in cameras:
                figures = np.array([np.ravel(row["stats"][key][name]) for name in PICTURE_STATS], np.float64)
                listed[row["episode_index"]].stats[key] = figures
    except (DataError, KeyError, TypeError, ValueError):
        return


def described_by(root: Path) -> dict[str, Path]:
    """The files beside and under `meta/`, by their names within the dataset."""
    with os.scandir(root) as entries:
        beside = sorted(entry.name for entry in entries if entry.is_file() and not entry.name.startswith("."))
    return {**{name: root / name for name in beside}, **{relative(p, root): p for p in walk(root / "meta", ("",))}}


def side_files(files: Mapping[str, Path]) -> dict[str, Path]:
    """Those that are not part of the format or of our provenance."""
    return {name: path for name, path in files.items() if not name.startswith(_OWN)}
