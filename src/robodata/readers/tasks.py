"""Task texts that the user gives: `--task`, and the JSON or CSV table of `--tasks`."""

from __future__ import annotations

import csv
import io
import json
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from robodata.episode import Episode, EpisodeRef, Source
from robodata.errors import DataError, UsageError, some
from robodata.options import Describe
from robodata.readers.files import read_text

_TASK_HEADINGS = {"task", "tasks", "text", "instruction", "language_instruction", "label", "description", "new"}
_KEY_HEADINGS = {"folder", "file", "path", "name", "episode", "episode_index", "key", "old"}


def task_key(text: str) -> str:
    # macOS stores accents decomposed, and Windows users type backslashes.
    return unicodedata.normalize("NFC", text).strip().replace("\\", "/").removeprefix("./").rstrip("/")


def read_task_table(path: Path) -> dict[str, str]:
    text = read_text(path)
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith(("{", "["))
    table: dict[str, str] = {}
    for key, task in _json_rows(text, path) if is_json else _csv_rows(text, path):
        if not isinstance(task, str) or not task.strip():
            raise DataError.at(path, f"{key!r} has no task text")
        task = " ".join(unicodedata.normalize("NFC", task).replace("\0", "").split())  # what looks alike is one task
        if table.setdefault(task_key(key), task) != task:
            raise DataError.at(path, f"{key!r} has two tasks: {table[task_key(key)]!r} and {task!r}")
    if not table:
        raise DataError.at(path, "holds no tasks")
    return table


def _json_rows(text: str, path: Path) -> tuple[tuple[str, object], ...]:
    try:
        rows = json.loads(text, object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        raise DataError.at(path, f"is not valid JSON: {error}") from None
    if not isinstance(rows, tuple):
        raise DataError.at(path, "must hold one JSON object", 'write it as {"folder or file": "task text", ...}')
    return rows


def _csv_rows(text: str, path: Path) -> Iterator[tuple[str, str]]:
    try:
        tables = {mark: _cells(text, mark) for mark in "\t;,"}
    except csv.Error as error:
        raise DataError.at(path, f"is not valid CSV: {error}") from None
    # The separator is the one that splits the most lines; on a tie the rarer mark, since a task may hold commas.
    rows = max(tables.values(), key=lambda rows: sum(len(row) > 1 for _, row in rows))
    key_at, task_at, width = 0, 1, 2
    for position, (_, row) in enumerate(rows[:10]):
        headings = [cell.lower() for cell in row]
        tasks = [at for at, heading in enumerate(headings) if heading in _TASK_HEADINGS]
        keys = [at for at, heading in enumerate(headings) if heading in _KEY_HEADINGS]
        if tasks and len(row) > 1 and (keys or position == 0):
            key_at, task_at, width = keys[0] if keys else int(tasks[0] == 0), tasks[0], len(row)
            rows = rows[position + 1 :]
            break
    for line, row in rows:
        if not max(key_at, task_at) < len(row) <= width or not row[key_at]:
            remedy = "each line needs a folder or file and its task; quote a task that holds the separator"
            raise DataError.at(f"{path}, line {line}", f"expected {width} values, found {row}", remedy)
        yield row[key_at], row[task_at]


def _cells(text: str, separator: str) -> list[tuple[int, list[str]]]:
    """The rows that hold anything, with their line numbers and without trailing empty cells."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    rows = []
    for raw in reader:
        row = [cell.strip() for cell in raw]
        while row and not row[-1]:
            row.pop()
        if row and not row[0].startswith(("#", "sep=")):
            rows.append((reader.line_num, row))
    return rows


def _names(ref: EpisodeRef, root: Path) -> list[str]:
    """What a table may call an episode, the most specific first."""
    file = PurePosixPath(root.name, ref.file)
    inner = [f"{ref.file}/{ref.key}", ref.key] if ref.key else []
    paths = (file, file.with_suffix(""), *file.parents[:-1])
    tails = ["/".join(path.parts[start:]) for path in paths for start in range(len(path.parts))]
    # A number means a folder of that name if there is one.
    episode = [] if any(part.isdigit() for part in file.parts) else [str(ref.number)]
    return [task_key(name) for name in (*inner, *episode, *tails)]


def apply_tasks(source: Source, describe: Describe) -> Source:
    if describe.task is not None and not describe.task.strip():
        raise UsageError("--task is empty")
    if describe.task is None and describe.tasks is None:
        return source
    table = read_task_table(Path(describe.tasks)) if describe.tasks else {}
    unused, episodes = dict.fromkeys(table), []
    for ref in source.episodes:
        names = [name for name in _names(ref, source.root) if name in table] if table else []
        for name in (*names, task_key(ref.task or "")):
            unused.pop(name, None)
        if names:
            ref = replace(ref, task=table[names[0]], task_from="user")
        elif describe.task is not None:
            ref = replace(ref, task=table.get(task_key(ref.task or ""), describe.task), task_from="user")
        episodes.append(ref)
    source = replace(source, episodes=episodes)
    if describe.tasks is None:
        return source
    notices = (f"{describe.tasks}: no folder, file or episode is called {some(unused)}",) if unused else ()
    return source.then(_Reword(table), notices=source.notices + notices, files=[*source.files, Path(describe.tasks)])


@dataclass(frozen=True)
class _Reword:
    """Replaces the source's own task texts that the table lists."""

    table: dict[str, str]

    def __call__(self, episode: Episode) -> Episode:
        if episode.ref.task_from == "user":
            return episode
        new = {text: self.table.get(task_key(text), text) for text in set(episode.tasks)}
        return replace(episode, tasks=np.array([new[text] for text in episode.tasks], object))
