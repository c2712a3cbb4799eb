"""Reads what a LeRobot dataset says of itself under `meta/`. None of it is trusted yet."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, TypeGuard

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robodata.errors import LFS_POINTER, DataError, Problem, WarningText, some
from robodata.formats.lerobot import INFO, STATS, TASKS, V21_EPISODE_STATS, V21_EPISODES, V21_TASKS, from_arrow
from robodata.formats.meanings import MEANINGS
from robodata.formats.provenance import ANCESTORS, ORIGINS, RECORD
from robodata.inventory import Inventory
from robodata.mirrored import readable
from robodata.readers.files import walk
from robodata.readers.jsonfiles import parse_lines, read_json, read_json_lines
from robodata.readers.lerobot.fields import NO_FIELDS, episode_fields
from robodata.stats import QUANTILES

PICTURE_STATS = ("min", "max", "mean", "std", *QUANTILES)
MAX_FEATURES = 100_000
MAX_DIMENSIONS = 16
MAX_SIZE = 1 << 31  # of one dimension of a declared shape
# Names under which tools store a task's text, in order of preference.
TASK_KEYS = (
    "tasks",
    "task",
    "language_instruction",
    "instruction",
    "task_description",
    "single_task",
    "prompt",
    "natural_language_instruction",
    "task_text",
    "task_name",
)

_OWN = (INFO, STATS, TASKS, V21_TASKS, V21_EPISODES, V21_EPISODE_STATS, MEANINGS, RECORD, ORIGINS, ANCESTORS)
_VIDEO_FIELDS = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
# Columns of the episode table that say where an episode lies or sum it up. A writer makes its own.
_LAYOUT_COLUMN = re.compile(
    r"episode_index|length|task_index|dataset_(from|to)_index|stats(/.*)?|__index_level_\d+__"
    r"|(data|meta/episodes)[/_](chunk|file)_index|videos/.*/((chunk|file)_index|(from|to)_timestamp)"
)


@dataclass(slots=True)
class Listed:
    """One row of the episode table."""

    length: int | None = None
    tasks: tuple[str, ...] = ()
    data: tuple[int, int] | None = None  # chunk and file
    videos: dict[str, tuple[int, int, float, float | None]] = field(default_factory=dict)  # chunk, file, from, to
    stats: dict[str, np.ndarray] = field(default_factory=dict)  # of pictures: (PICTURE_STATS, channels)
    task_numbers: tuple[int, ...] = ()  # where the row gives numbers in the task table
    fields: Mapping[str, Any] = field(default_factory=lambda: NO_FIELDS)


def read_info(root: Path, notices: list[str] | None = None) -> dict[str, Any]:
    path = root / INFO
    info = read_json(path, [] if notices is None else notices)
    features = info.get("features") if isinstance(info, dict) else None
    if not isinstance(features, dict) or not all(isinstance(entry, dict) for entry in features.values()):
        raise DataError.at(path, "has no table of features")
    _check_sizes(features, path)
    version = str(info.get("codebase_version", ""))
    if version.lstrip("v")[:1] not in ("2", "3", ""):
        raise DataError.at(path, f"LeRobot {version} cannot be read; v2.0, v2.1 and v3.0 can")
    for key in ("data_path", "video_path"):
        if info.get(key) is not None:
            inside(str(info[key]), path)
    return info


def _check_sizes(features: Mapping[str, Mapping[str, Any]], path: Path) -> None:
    if len(features) > MAX_FEATURES:
        raise DataError.at(path, f"declares {len(features):,} features, over the limit of {MAX_FEATURES:,}")
    for key, entry in features.items():
        shape = entry["shape"] if isinstance(entry.get("shape"), list) else []
        if len(shape) > MAX_DIMENSIONS:
            raise DataError.at(path, f"{key} has {len(shape):,} dimensions, over the limit of {MAX_DIMENSIONS}")
        if any(isinstance(size, (int, float)) and size > MAX_SIZE for size in shape):
            raise DataError.at(path, f"the shape of {key} has a size over the limit of {MAX_SIZE:,}")
        _check_depth_range(key, entry.get("info"), path)


def _check_depth_range(key: str, info: Any, path: Path) -> None:
    for name in ("video.depth_min", "video.depth_max", "video.shift") if isinstance(info, dict) else ():
        if info.get(name) is not None and not is_number(info[name]):
            raise DataError.at(path, f"{name} of {key} is not a finite number")


def one_file_an_episode(info: Mapping[str, Any]) -> bool:
    """Whether the files are laid out as in v2."""
    template = info.get("data_path")
    return "episode_index" in str(template) if template else "2" in str(info.get("codebase_version"))[:2]


def path_fields(info: Mapping[str, Any], number: int) -> dict[str, int]:
    """What a v2 path template is filled with. Some tools use the names of v3 in it."""
    size = info.get("chunks_size")
    chunk, file = divmod(number, int(size) if is_number(size) and size >= 1 else 1000)
    return {"episode_index": number, "episode_chunk": chunk, "chunk_index": chunk, "file_index": file}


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


def stated_path(template: object, usual: str, **values: int | str) -> str:
    """A template from info.json filled in, or the usual one if there is none or it has a field that is not known."""
    path = fill(str(template or usual), **values)
    return fill(usual, **values) if "{" in path else path


def relative(path: Path, root: Path) -> str:
    """The name within a dataset of a path built on its root. `Path.relative_to` is far slower."""
    return str(path).removeprefix(str(root)).lstrip(os.sep).replace(os.sep, "/")


def plain_name(text: str) -> str:
    """A name in lower case, with one underscore for whatever separates its words."""
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")


def file_number(path: Path) -> int | None:
    """The number after `episode` in a file's name, or else the last number in it."""
    match = re.search(r"episode[_-]?(\d{1,15})", path.stem, re.ASCII) or re.search(
        r"(\d{1,15})\D*$", path.stem, re.ASCII
    )
    return int(match[1]) if match else None


def is_number(value: Any) -> TypeGuard[float]:
    """Whether it is a finite number, of a size that 64 bits can count with."""
    return isinstance(value, (int, float)) and not isinstance(value, bool) and abs(value) < 1 << 53


def whole_number(value: Any) -> int | None:
    """A number, which may be stored as a float, as text or in a list of one."""
    if type(value) is int:
        return value if abs(value) < 1 << 53 else None
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, str):
        return int(value) if re.fullmatch(r"\s*\d{1,15}\s*", value, re.ASCII) else None
    return int(value) if is_number(value) and value % 1 == 0 else None


def open_parquet(path: Path, metadata: pq.FileMetaData | None = None) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(readable(path), metadata=metadata, buffer_size=1 << 20, pre_buffer=False)
    except FileNotFoundError:
        raise DataError.at(path, "the file is missing") from None
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        with path.open("rb") as file:
            start = file.read(24)
        if start.startswith(LFS_POINTER):
            raise DataError.at(path, "is a Git LFS pointer, not a table", "run `git lfs pull` in the dataset") from None
        if start.startswith(b"PAR1") and ("magic bytes" in str(error) or len(start) < 24):
            cause = "the parquet file has no footer: it is truncated, or its recording crashed"
            raise DataError("", [Problem(str(path), cause, kind="no_footer")]) from None
        raise DataError.at(path, f"is not a readable parquet file: {error}" if start else "the file is empty") from None


def read_columns(path: Path, wanted: Callable[[str], bool] = bool) -> pa.Table:
    with open_parquet(path) as file:
        try:
            return file.read([name for name in file.schema_arrow.names if wanted(name)], use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise DataError.at(path, f"the parquet file is damaged: {error}") from None


def rows_of(table: pa.Table, path: Path) -> Iterator[dict[str, Any]]:
    """Yield a metadata table's rows, converting a few at a time."""
    try:
        for at, kind in enumerate(table.schema.types):
            if pa.types.is_timestamp(kind):  # Python's own times have no nanoseconds
                table = table.set_column(at, table.schema.names[at], table.column(at).cast(pa.string()))
        for batch in table.to_batches(1024):
            yield from batch.to_pylist()
    except UnicodeDecodeError:
        raise DataError.at(path, "holds text that is not UTF-8") from None
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise DataError.at(path, f"holds a value that cannot be read: {error}") from None


def table_files(files: Mapping[str, Path], table: str, v2: bool = False) -> dict[str, Path]:
    """The files of the table "episodes" or "tasks". If it is there in several forms, that of the version counts."""
    parts = {n: path for n, path in files.items() if n.startswith(f"meta/{table}/") and n.lower().endswith(".parquet")}
    endings = ("parquet", "jsonl", "json", "csv") if table == "tasks" else ("parquet", "jsonl", "json")
    whole = [{name: files[name]} for ending in endings if (name := f"meta/{table}.{ending}") in files]
    if v2 and (lines := f"meta/{table}.jsonl") in files:
        return {lines: files[lines]}
    return next(filter(None, [*whole, parts] if table == "tasks" else [parts, *whole]), {})


def read_episodes(
    root: Path,
    cameras: Sequence[str],
    notices: list[str],
    files: Mapping[str, Path] | None = None,
    inventory: Inventory | None = None,
) -> dict[int, Listed]:
    """The episode table by episode number. A part of it that cannot be read is noted and passed over.

    `files` is what `table_files` gives, if the caller has it.
    """
    files = table_files(described_by(root), "episodes") if files is None else files
    inventory = inventory or Inventory()
    listed: dict[int, Listed] = {}
    repeated: dict[int, None] = {}
    for name, path in files.items():
        for row, stats in _episode_rows(name, path, cameras, notices):
            if (number := whole_number(row.get("episode_index"))) is None:
                notices.append(WarningText(f"rows of {name} that have no episode_index are ignored"))
                continue
            if number in listed:
                repeated[number] = None
            listed[number] = _listed(row, cameras, stats, inventory)
    if repeated:
        notices.append(
            WarningText(f"the episode table lists episode {some(repeated)} more than once; the last row counts")
        )
    if V21_EPISODES in files:
        _add_v2_stats(root / V21_EPISODE_STATS, cameras, listed)
    return listed


def _episode_rows(
    name: str, path: Path, cameras: Sequence[str], notices: list[str]
) -> Iterator[tuple[Mapping[str, Any], dict[str, np.ndarray]]]:
    """Yield each row of one file of the episode table, with its cameras' statistics."""
    if path.suffix in (".jsonl", ".json"):
        yield from ((row, {}) for row in _json_episodes(path, notices))
        return
    image_stats = {f"stats/{key}/{figure}" for key in cameras for figure in PICTURE_STATS}
    try:
        table = read_columns(path, lambda column: column in image_stats or not column.startswith("stats/"))
    except DataError as error:
        notices.append(WarningText(f"{name} is ignored: {error.problems[0].cause}"))
        return
    stats = {key: values for key in cameras if (values := _stats_columns(table, key)) is not None}
    plain = table.select([at for at, column in enumerate(table.schema.names) if column not in image_stats])
    for at, row in enumerate(rows_of(plain, path)):
        yield row, {key: values[at] for key, values in stats.items()}


def _json_episodes(path: Path, notices: list[str]) -> Iterable[Mapping[str, Any]]:
    if path.suffix == ".jsonl":
        return read_json_lines(path, notices)
    value = read_json(path, notices)
    rows = value.get("episodes") if isinstance(value, dict) else value
    return [row if isinstance(row, dict) else {} for row in rows] if isinstance(rows, list) else [{}]


def _listed(
    row: Mapping[str, Any], cameras: Sequence[str], stats: dict[str, np.ndarray], inventory: Inventory
) -> Listed:
    listed = Listed(whole_number(row.get("length")), stats=stats)
    task_key, listed.tasks, listed.task_numbers = _row_tasks(row, inventory)
    chunk, file = (row.get(f"data/{name}", row.get(f"data_{name}")) for name in _VIDEO_FIELDS[:2])
    if is_number(chunk) and is_number(file):
        listed.data = int(chunk), int(file)
    for key in cameras:
        chunk, file, start, end = (row.get(f"videos/{key}/{name}") for name in _VIDEO_FIELDS)
        if is_number(chunk) and is_number(file) and is_number(start):
            listed.videos[key] = int(chunk), int(file), start, end if is_number(end) else None
    if further := _further_columns(tuple(row), task_key):
        listed.fields = episode_fields({name: row[name] for name in further}, inventory)
    return listed


def _row_tasks(row: Mapping[str, Any], inventory: Inventory) -> tuple[str, tuple[str, ...], tuple[int, ...]]:
    """Return the column that gives a row's tasks, and those tasks as texts and as numbers in the task table."""
    numbers: tuple[int, ...] = ()
    for key in (*TASK_KEYS, "task_index"):
        if (cell := row.get(key)) is None:
            continue
        items = cell if isinstance(cell, list) else [cell]
        texts = tuple([item for item in items if isinstance(item, str)])
        if key == "tasks" and len(texts) < len(items) and any(isinstance(item, (dict, list)) for item in items):
            inventory.account("column", [key], reasons={key: "as the episode table holds other things than text there"})
        if any(texts):
            return key, texts, ()
        if key in ("tasks", "task_index") and not numbers:
            numbers = tuple(int(item) for item in items if is_number(item))
    return "tasks", (), numbers


@functools.lru_cache(maxsize=64)
def _further_columns(names: tuple[str, ...], task_key: str) -> list[str]:
    """The columns that become fields. Of those that gave the task, only `task` is used up by that."""
    used = ("tasks", "task") if task_key == "task" else ("tasks",)
    return [name for name in names if name not in used and not _LAYOUT_COLUMN.fullmatch(name)]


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
        with path.open(encoding="utf-8-sig") as lines:  # no person edits it, and it can be too large to hold
            for row in parse_lines(lines, path, []):
                for key in cameras:
                    figures = np.array([np.ravel(row["stats"][key][name]) for name in PICTURE_STATS], np.float64)
                    listed[row["episode_index"]].stats[key] = figures
    except (DataError, KeyError, TypeError, ValueError, OverflowError):
        return


def described_by(root: Path) -> dict[str, Path]:
    """The files beside and under `meta/`, by their names within the dataset."""
    with os.scandir(root) as entries:
        beside = sorted(entry.name for entry in entries if entry.is_file() and not entry.name.startswith("."))
    return {**{name: root / name for name in beside}, **{relative(p, root): p for p in walk(root / "meta", ("",))}}


def is_table_file(name: str) -> bool:
    """Whether lerobot keeps its episodes or tasks under this name, in any version."""
    return name in (TASKS, V21_TASKS, V21_EPISODES) or (name.startswith("meta/episodes/") and name.endswith(".parquet"))


def side_files(files: Mapping[str, Path]) -> dict[str, Path]:
    """Those that are not part of the format or of our provenance."""
    return {name: path for name, path in files.items() if name not in _OWN and not is_table_file(name)}
