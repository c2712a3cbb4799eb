"""Reads all that one episode's files hold, apart from the images."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from pathlib import PurePosixPath as Name

from robodata.errors import DataError, Problem
from robodata.formats.text import read_text
from robodata.readers.folder import nested
from robodata.readers.folder.cameras import CameraFiles, find_cameras
from robodata.readers.folder.delimited import read_delimited
from robodata.readers.folder.discovery import TABLES, TIMES_WORD, EpisodeFiles, has_suffix, is_metadata
from robodata.readers.folder.table import Table
from robodata.readers.layout.guesses import TASKS

MAX_TABLE_BYTES = 1 << 30
TASK_NAMES = (*TASKS, "tasks", "instructions", "texts", "text", "goal")


@dataclass
class Contents:
    where: str
    cameras: list[CameraFiles]
    tables: list[Table] = field(default_factory=list)
    facts: nested.Facts = field(default_factory=dict)  # single values of JSON files, and the text of task.txt
    files: list[Path] = field(default_factory=list)  # those that were read
    notices: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # of the tables that cannot be read


def read_contents(root: Path, episode: EpisodeFiles) -> Contents:
    where = root / (episode.main_file if episode.stem else episode.folder)
    contents = Contents(str(where), find_cameras(root, episode))
    for file in episode.files:
        is_task = file.suffix == ".txt" and episode.short_name(file).stem.lower() in TASK_NAMES
        is_times = has_suffix(file, (".txt", ".npy")) and _holds_times(file, contents.cameras)
        if not (is_task or is_times or has_suffix(file, TABLES)):
            continue
        contents.files.append(root / file)
        try:
            if (root / file).stat().st_size > MAX_TABLE_BYTES:
                raise DataError.at(root / file, f"is over the limit of {MAX_TABLE_BYTES >> 30} GiB for a table")
            if is_task:
                contents.facts["task"] = " ".join(read_text(root / file, contents.notices).lstrip("\ufeff").split())
            else:
                _add_table(contents, root / file, episode.short_name(file))
        except DataError as error:
            contents.problems += error.problems
        except OSError as error:
            contents.problems.append(Problem(str(root / file), f"cannot be read: {error.strerror}"))
    return contents


def _holds_times(file: Name, cameras: list[CameraFiles]) -> bool:
    is_named = re.search(rf"(^|[-_.]){TIMES_WORD}($|[-_.])", file.stem, re.IGNORECASE) and "frames" not in file.stem
    return bool(is_named) or (file.suffix == ".txt" and any(file.stem == camera.name for camera in cameras))


def _add_table(contents: Contents, path: Path, short: Name) -> None:
    name, suffix = str(short), path.suffix.lower()
    if suffix == ".json":
        tables, facts = nested.read_json_tables(path, name, contents.notices, is_metadata(short))
        contents.tables += tables
        for key, value in facts.items():
            is_free = contents.facts.get(key, value) == value
            contents.facts[key if is_free else f"{short.stem}.{key}"] = value
    elif suffix in (".jsonl", ".ndjson"):
        contents.tables.append(nested.read_json_lines(path, name, contents.notices))
    elif suffix == ".parquet":
        contents.tables.append(nested.read_parquet(path, name))
    elif suffix == ".npy":
        contents.tables.append(nested.read_npy(path, name))
    else:
        contents.tables.append(read_delimited(path, name, contents.notices))
