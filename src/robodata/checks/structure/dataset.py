"""Reads a LeRobot dataset's metadata as it stands. The reader repairs what it can, which would hide the faults."""

from __future__ import annotations

import codecs
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from robodata.checks.findings import Findings
from robodata.errors import DataError
from robodata.formats import lerobot
from robodata.formats.columns import values_of
from robodata.formats.lerobot import V21_EPISODE_STATS, V21_EPISODES, V21_TASKS
from robodata.readers.lerobot.meta import fill, open_parquet

T = TypeVar("T")

EPISODE_FIGURES = ("min", "max", "mean", "std")
# What lerobot takes where a v3 info.json names no paths.
_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_DTYPE = re.compile(  # the names of Arrow's types that `datasets.Value` takes
    r"null|bool_?|u?int(8|16|32|64)|float(16|32|64)?|double|date(32|64)|(large_)?(string|utf8|binary)(_view)?"
    r"|(timestamp|time32|time64|duration|decimal\d+)[\[(].*"
)
# What parsing a file of unknown content can raise.
MALFORMED = (
    DataError,
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OverflowError,
    RecursionError,
    pa.ArrowException,
)


@dataclass(frozen=True)
class Info:
    root: Path
    raw: Mapping[str, Any]
    version: str
    fps: float
    dtypes: Mapping[str, str]
    shapes: Mapping[str, tuple[int, ...]]

    @property
    def packed(self) -> bool:
        """Whether files hold many episodes, as they do from v3 on."""
        return self.version == "v3.0"

    def keys(self, *dtypes: str) -> list[str]:
        return [key for key, dtype in self.dtypes.items() if dtype in dtypes]

    @property
    def numeric(self) -> list[str]:
        return [key for key, dtype in self.dtypes.items() if re.fullmatch(r"bool|u?int\d+|float\d+", dtype)]

    def details(self, camera: str) -> Mapping[str, Any]:
        entry = self.raw["features"][camera]
        details = entry.get("info") or entry.get("video_info")
        return details if isinstance(details, dict) else {}

    def names(self, key: str) -> tuple[str, ...]:
        """Of a feature's columns, which may be a list, or lists within a list or a mapping."""
        names = self.raw["features"][key].get("names")
        parts = list(names.values()) if isinstance(names, dict) else names if isinstance(names, list) else []
        return tuple(str(name) for part in parts for name in (part if isinstance(part, list) else [part]))

    def is_depth(self, camera: str) -> bool:
        return any(self.details(camera).get(name) for name in ("is_depth_map", "video.is_depth_map"))

    def fits(self, camera: str, size: tuple[int, int]) -> bool:
        """Whether (width, height) is the camera's declared size, with the channels last or first."""
        return size[::-1] in (self.shapes[camera][:2], self.shapes[camera][1:])


@dataclass(frozen=True)
class Windows:
    """Where one camera's pictures are, by episode."""

    files: Sequence[str]
    starts: np.ndarray  # seconds
    stops: np.ndarray | None  # v2 has none


@dataclass(frozen=True)
class Episodes:
    """The episode table, as columns."""

    file: str  # how findings name it
    numbers: np.ndarray
    lengths: np.ndarray
    starts: np.ndarray  # rows of the whole dataset
    stops: np.ndarray
    tasks: Sequence[Sequence[str]]
    data_files: Sequence[str]
    videos: Mapping[str, Windows]


@dataclass(frozen=True)
class Dataset:
    info: Info
    episodes: Episodes
    tasks: Mapping[int, str] | None  # None, like the statistics, if they cannot be read
    stats: Mapping[str, Any] | None
    episode_stats: Mapping[tuple[str, str], np.ndarray]  # by feature and figure, one flat row an episode
    episode_stats_file: str
    fields: Sequence[Mapping[str, Any]] | None = None  # of each episode, unless the episode table holds them


def by_file(files: Sequence[str]) -> dict[str, np.ndarray]:
    """The rows of the episode table that name each file."""
    rows: dict[str, list[int]] = {}
    for row, file in enumerate(files):
        rows.setdefault(file, []).append(row)
    return {file: np.array(own) for file, own in rows.items()}


def cause_of(error: BaseException) -> str:
    if isinstance(error, DataError):
        return "; ".join(part for problem in error.problems for part in (problem.detail, problem.remedy) if part)
    if isinstance(error, FileNotFoundError):
        return "the file is missing"
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)


def read_dataset(root: Path, found: Findings) -> Dataset | None:
    """None if too little can be read to go on; `found` then says why."""

    def attempt(code: str, file: str, read: Callable[[], T]) -> T | None:
        try:
            return read()
        except MALFORMED as error:
            found.add(code, cause_of(error), file)
            return None

    info = attempt("info-invalid", lerobot.INFO, lambda: _info(root))
    if info is None:
        return None
    episode_stats: dict[tuple[str, str], np.ndarray] | None = {}
    if info.packed:
        paths = sorted(root.glob("meta/episodes/*/*.parquet"))
        names = [path.relative_to(root).as_posix() for path in paths]
        parts = [attempt("meta-unreadable", name, lambda: _episode_part(info, root / name)) for name in names]  # noqa: B023
        if any(part is None for part in parts):
            return None
        stats_file = names[0] if len(names) == 1 else "meta/episodes"
        episodes = attempt("meta-unreadable", stats_file, lambda: _v3_episodes(info, parts, stats_file))
        if episodes:
            episode_stats = attempt("stats-wrong", stats_file, lambda: _v3_stats(info, parts))
        tasks = attempt("meta-unreadable", lerobot.TASKS, lambda: _v3_tasks(root, found))
    else:
        episodes, stats_file = attempt("meta-unreadable", V21_EPISODES, lambda: _v2_episodes(info)), V21_EPISODE_STATS
        if episodes and info.version == "v2.1":
            episode_stats = attempt("meta-unreadable", V21_EPISODE_STATS, lambda: _v2_stats(info, episodes))
        tasks = attempt("meta-unreadable", V21_TASKS, lambda: _v2_tasks(root))
    if episodes is None:
        return None
    stats = None
    if (root / lerobot.STATS).exists():
        stats = attempt("meta-unreadable", lerobot.STATS, lambda: _stats(root))
    elif info.version != "v2.1":
        found.add("stats-missing", "the file is missing, and policies normalise with it", lerobot.STATS)
    dataset = Dataset(info, episodes, tasks, stats, episode_stats or {}, stats_file)
    _check_totals(dataset, found)
    return dataset


def _info(root: Path) -> Info:
    raw = _json(root / lerobot.INFO)
    version, fps, features = raw["codebase_version"], raw["fps"], raw["features"]
    if version not in ("v2.0", "v2.1", "v3.0"):
        raise ValueError(f"codebase_version is {version!r}; v2.0, v2.1 and v3.0 can be checked")
    if not isinstance(fps, (int, float)) or not 0 < fps < math.inf:
        raise ValueError(f"fps is {fps!r}")
    dtypes = {key: str(entry["dtype"]) for key, entry in features.items()}
    shapes = {key: tuple(map(int, entry["shape"])) for key, entry in features.items()}
    info = Info(root, raw, version, float(fps), dtypes, shapes)
    if info.packed:
        _check_loadable(info)
        raw.setdefault("data_path", _DATA_PATH)
        raw.setdefault("video_path", _VIDEO_PATH)
    fields = ("chunk_index", "file_index") if info.packed else ("episode_chunk", "episode_index")
    _path(raw["data_path"], **dict.fromkeys(fields, 0))
    for key in info.keys("video"):
        _path(raw["video_path"], **dict.fromkeys(fields, 0), video_key=key)
    return info


def _json(path: Path) -> Any:
    """Read as lerobot does, which takes plain UTF-8 alone."""
    content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError("it starts with a byte order mark, on which lerobot fails; save it as plain UTF-8")
    return json.loads(content.decode())


def _check_loadable(info: Info) -> None:
    """Raises `ValueError` for the entries on which lerobot stops, though they say nothing wrong about the data."""
    for name in ("chunks_size", "data_files_size_in_mb", "video_files_size_in_mb"):
        if not isinstance(size := info.raw.get(name, 1), (int, float)) or size <= 0:
            raise ValueError(f"{name} is {size!r}, and lerobot needs a number above 0")
    for key, dtype in info.dtypes.items():
        if dtype in ("video", "image", "language"):
            continue
        if not _DTYPE.fullmatch(dtype):
            raise ValueError(f"{key} has the dtype {dtype!r}, which lerobot does not know")
        if not 1 <= len(info.shapes[key]) <= 5:
            raise ValueError(f"{key} has the shape {list(info.shapes[key])}, and lerobot takes 1 to 5 dimensions")


def _path(template: str, **fields: int | str) -> str:
    if "{" in (path := fill(template, **fields)):
        raise ValueError(f"the path template {template} has a field that lerobot does not fill")
    return path


def _episode_part(info: Info, path: Path) -> pa.Table:
    figures = {f"stats/{key}/{name}" for key in info.numeric for name in EPISODE_FIGURES}
    with open_parquet(path) as file:
        return file.read([name for name in file.schema_arrow.names if name in figures or not name.startswith("stats/")])


def _v3_episodes(info: Info, parts: Sequence[pa.Table], file: str) -> Episodes:
    if not parts:
        raise ValueError("there is no episode table")

    def column(name: str, whole: bool = True) -> np.ndarray:
        if not all(name in part.column_names and not part[name].null_count for part in parts):
            raise ValueError(f"{name} is missing, or empty in some rows")
        values = np.concatenate([values_of(part[name].combine_chunks()) for part in parts])
        if values.dtype.kind not in ("iu" if whole else "iuf") or not np.isfinite(values).all():
            raise ValueError(f"{name} holds {values.dtype} values, not {'integers' if whole else 'finite numbers'}")
        return values.astype(np.int64 if whole else np.float64)

    def files(prefix: str, template: str, **fields: str) -> list[str]:
        places = list(zip(column(f"{prefix}/chunk_index").tolist(), column(f"{prefix}/file_index").tolist()))
        paths = {at: _path(info.raw[template], chunk_index=at[0], file_index=at[1], **fields) for at in set(places)}
        return [paths[place] for place in places]

    videos = {
        key: Windows(
            files(f"videos/{key}", "video_path", video_key=key),
            column(f"videos/{key}/from_timestamp", whole=False),
            column(f"videos/{key}/to_timestamp", whole=False),
        )
        for key in info.keys("video")
    }
    tasks = [_texts(texts) for part in parts for texts in _listed_tasks(part)]
    numbers, lengths, starts, stops = map(column, ("episode_index", "length", "dataset_from_index", "dataset_to_index"))
    return Episodes(file, numbers, lengths, starts, stops, tasks, files("data", "data_path"), videos)


def _listed_tasks(part: pa.Table) -> list[Any]:
    return part["tasks"].to_pylist() if "tasks" in part.column_names else [None] * len(part)


def _texts(tasks: Any) -> list[str]:
    return [tasks] if isinstance(tasks, str) else [str(task) for task in tasks or ()]


def _v3_stats(info: Info, parts: Sequence[pa.Table]) -> dict[tuple[str, str], np.ndarray]:
    def rows(column: pa.ChunkedArray, name: str) -> np.ndarray:
        values = column.combine_chunks()
        while hasattr(values.type, "value_type"):
            values = values.flatten()
        if len(values) % len(column):
            raise ValueError(f"{name} does not have one shape in all episodes")
        return values_of(values).astype(np.float64).reshape(len(column), -1)

    names = {(key, figure): f"stats/{key}/{figure}" for key in info.numeric for figure in EPISODE_FIGURES}
    tables = [dict(zip(part.column_names, part.columns)) for part in parts if len(part)]
    return {
        place: np.concatenate([rows(table[name], name) for table in tables])
        for place, name in names.items()
        if tables and all(name in table and not table[name].null_count for table in tables)
    }


def _v3_tasks(root: Path, found: Findings) -> dict[int, str]:
    with open_parquet(root / lerobot.TASKS) as file:
        table = file.read()
    index = (table.schema.pandas_metadata or {}).get("index_columns") or []
    others = [name for name in table.column_names if name != "task_index"]
    text = next((name for name in (*index, "__index_level_0__", "task") if name in others), "task")
    numbers = [int(number) for number in table["task_index"].to_pylist()]
    if index != [text]:
        cause = "the text is not the table's pandas index, so lerobot gives each frame a number for its task"
        found.add("task-table", cause, lerobot.TASKS)
    elif numbers != list(range(len(numbers))):
        cause = "its rows are not in task_index order, and lerobot finds a task by its row"
        found.add("task-table", cause, lerobot.TASKS)
    return dict(zip(numbers, map(str, table[text].to_pylist())))


def json_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def _v2_episodes(info: Info) -> Episodes:
    rows = sorted(json_lines(info.root / V21_EPISODES), key=lambda row: row["episode_index"])
    numbers, lengths = (np.array([row[name] for row in rows], np.int64) for name in ("episode_index", "length"))
    size = max(1, int(info.raw.get("chunks_size", lerobot.CHUNK_SIZE)))

    def files(template: str, **fields: str) -> list[str]:
        return [_path(info.raw[template], episode_chunk=n // size, episode_index=n, **fields) for n in numbers.tolist()]

    videos = {key: Windows(files("video_path", video_key=key), np.zeros(len(rows)), None) for key in info.keys("video")}
    stops, tasks = np.cumsum(lengths), [_texts(row.get("tasks")) for row in rows]
    return Episodes(V21_EPISODES, numbers, lengths, stops - lengths, stops, tasks, files("data_path"), videos)


def _v2_stats(info: Info, episodes: Episodes) -> dict[tuple[str, str], np.ndarray]:
    stored = {row["episode_index"]: row["stats"] for row in json_lines(info.root / V21_EPISODE_STATS)}
    if absent := [number for number in episodes.numbers.tolist() if number not in stored]:
        raise ValueError(f"it has no line for episode {absent[0]}")
    rows = [stored[number] for number in episodes.numbers.tolist()]
    return {
        (key, figure): np.array([row[key][figure] for row in rows], np.float64).reshape(len(rows), -1)
        for key in (*info.numeric, *info.keys("video", "image"))
        for figure in EPISODE_FIGURES
        if rows and all(figure in row.get(key, ()) for row in rows)
    }


def _v2_tasks(root: Path) -> dict[int, str]:
    return {int(row["task_index"]): str(row["task"]) for row in json_lines(root / V21_TASKS)}


def _stats(root: Path) -> dict[str, dict[str, np.ndarray]]:
    stored = _json(root / lerobot.STATS)
    stored.pop("__fingerprints__", None)  # GR00T N1.7 adds this when it trains
    return {key: {name: np.array(value, np.float64) for name, value in own.items()} for key, own in stored.items()}


def _check_totals(dataset: Dataset, found: Findings) -> None:
    raw, episodes = dataset.info.raw, dataset.episodes
    number = len(episodes.numbers)
    totals = {"total_episodes": number, "total_frames": int(episodes.lengths.sum())}
    stated_tasks = raw.get("total_tasks")
    if dataset.tasks is not None and stated_tasks != len(dataset.tasks):
        if isinstance(stated_tasks, int) and stated_tasks > 0:  # lerobot only asks whether there are any
            found.add("task-total-stale", f"total_tasks is {stated_tasks}, not {len(dataset.tasks)}", lerobot.INFO)
        else:
            totals["total_tasks"] = len(dataset.tasks)
    if stale := [f"{name} is {raw.get(name)}, not {true}" for name, true in totals.items() if raw.get(name) != true]:
        found.add("total-stale", "; ".join(stale), lerobot.INFO)
    if not number:
        found.add("meta-unreadable", "it lists no episode", episodes.file)
    if (empty := episodes.lengths == 0).any():
        found.add("row-range", "the episode has no frames", episodes.file, episodes.numbers[empty])
    if len(wrong := np.flatnonzero(episodes.numbers != np.arange(number))):
        cause = f"episodes must be numbered from 0 without gaps, but row {wrong[0]} is {episodes.numbers[wrong[0]]}"
        found.add("episode-numbers", cause, episodes.file, episodes.numbers[wrong])
    splits = raw.get("splits")
    spans = list(splits.values()) if isinstance(splits, dict) else []
    ends = re.findall(r":(\d{1,18})", " ".join(map(str, spans)))
    ends += [last + 1 for span in spans if isinstance(span, list) for last in span if isinstance(last, int)]
    if ends and max(map(int, ends)) != number:
        found.add("splits-stale", f"the splits are {splits}, but there are {number} episodes", lerobot.INFO)
