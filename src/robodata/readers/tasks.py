"""Gives episodes the task texts of `--task` and `--tasks`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from robodata.episode import Episode, EpisodeRef, Source
from robodata.errors import DataError, UsageError, WarningText, some
from robodata.options import Describe
from robodata.readers.task_table import Key, Row, by_key, read_rows, task_key

_NUMBER = re.compile(r"(\d{1,18})(\.0)?", re.ASCII)  # pandas saves a column that has a gap as 3.0
_NUMBER_RANK = 2  # a number is less specific than a group within a file, and more than a path

# The episodes that something names, by number, each with a rank: the lower, the more specific the name.
_Matches = dict[int, int]


def apply_tasks(sources: Sequence[Source], describe: Describe, notices: list[str]) -> list[Source]:
    """Label the episodes of all of a job's sources, which must be numbered already."""
    if describe.task is not None and not describe.task.strip():
        raise UsageError("--task is empty")
    if describe.tasks is None:
        for_all = _Reword({}, describe.task)
        return [_labelled(source, {}, for_all, False) for source in sources] if describe.task else list(sources)
    rows = read_rows(Path(describe.tasks), notices)
    matcher = _Matcher(sources, describe.tasks, notices)
    given, reword = matcher.tasks(rows), _Reword(by_key(rows), describe.task)
    return [
        _labelled(source, given, reword, matcher.may_list_texts).then(
            reword, files=[*source.files, Path(describe.tasks)]
        )
        for source in sources
    ]


def listed_task(source: Source, ref: EpisodeRef) -> str:
    """Return the task to show for an episode that has not been loaded."""
    reword = next((step for step in source.steps if isinstance(step, _Reword)), None)
    return reword.new_text(ref.task or "") if reword and ref.task_from != "user" else ref.task or ""


def _labelled(source: Source, given: dict[int, str], reword: _Reword, by_text: bool) -> Source:
    """Label whole episodes. Where the table goes `by_text`, a source's own texts must wait: each frame has its own."""

    def label(ref: EpisodeRef) -> EpisodeRef:
        task = given.get(source.number_of(ref))
        if task is None and reword.default is not None and not (by_text and ref.task_from == "source"):
            task = reword.new_text(ref.task or "")
        return ref if task is None else replace(ref, task=task, task_from="user")

    return replace(source, episodes=[label(ref) for ref in source.episodes])


class _Matcher:
    """Finds the episodes that each row of a table names."""

    def __init__(self, sources: Sequence[Source], table: str, notices: list[str]) -> None:
        self._table, self._notices = table, notices
        self._refs = {source.number_of(ref): ref for source in sources for ref in source.episodes}
        self._old_texts = {task_key(ref.task) for ref in self._refs.values() if ref.task}
        self._named: dict[str, _Matches] = defaultdict(dict)
        self.may_list_texts = False  # set by `tasks`: some row is an old text, or names no episode and so may be one
        for source in sources:
            for ref in source.episodes:
                for rank, name in _ranked_names(ref, source.root):
                    self._named[name].setdefault(source.number_of(ref), rank)

    def tasks(self, rows: list[Row]) -> dict[int, str]:
        """The task of each episode that a row names. The most specific row wins."""
        as_numbers = self._keys_read_as_numbers(rows)
        best: dict[int, tuple[tuple[int, int], Row]] = {}
        unmatched = []
        for row in rows:
            matches = self._row_matches(row, as_numbers)
            is_old_text = str(row) in self._old_texts
            self.may_list_texts |= is_old_text or not matches
            if not matches and not is_old_text:
                unmatched.append(row)
            for number, rank in matches.items():
                self._prefer(best, number, (rank, -len(row.keys)), row)
        if unmatched:
            self._notices.append(WarningText(f"{self._table}: no folder, file or episode is called {some(unmatched)}"))
        return {number: row.task for number, (_, row) in best.items()}

    def _prefer(
        self, best: dict[int, tuple[tuple[int, int], Row]], number: int, rank: tuple[int, int], row: Row
    ) -> None:
        earlier_rank, earlier = best.setdefault(number, (rank, row))
        if rank < earlier_rank:
            best[number] = rank, row
        elif rank == earlier_rank and row.task != earlier.task:
            raise DataError.at(self._table, f"episode {number} has two tasks: {earlier.task!r} and {row.task!r}")

    def _keys_read_as_numbers(self, rows: list[Row]) -> set[Key]:
        """A number may also be a folder's or file's name. The name wins, unless only numbers fit the whole table."""
        keys = [key for row in rows for key in row.keys if _NUMBER.fullmatch(key.text)]
        unclear = [key for key in keys if key.number_means == "either"]
        names = [key for key in unclear if key.text in self._named]
        if len(names) < len(unclear) and all(self._by_number(key) for key in unclear):
            names = []
        if both := [key.text for key in names if self._by_number(key).keys() not in (set(), self._by_name(key).keys())]:
            self._notices.append(
                WarningText(
                    f"{self._table}: these are read as names of folders or files, not as episode numbers: "
                    f"{some(both)}. A CSV column headed episode_index holds numbers, and one headed folder holds names"
                )
            )
        return {key for key in keys if key.number_means != "name"} - set(names)

    def _by_name(self, key: Key) -> _Matches:
        return self._named.get(key.text, {})

    def _by_number(self, key: Key) -> _Matches:
        number = int(key.text.partition(".")[0])
        return {number: _NUMBER_RANK} if number in self._refs else {}

    def _row_matches(self, row: Row, as_numbers: set[Key]) -> _Matches:
        each = [self._by_number(key) if key in as_numbers else self._by_name(key) for key in row.keys]
        if len(each) > 1 and not as_numbers.isdisjoint(row.keys):
            self._refuse_unclear_number(row, [self._by_name(key) for key in row.keys if key not in as_numbers])
        fitting_all = [number for number in min(each, key=len) if all(number in matches for matches in each)]
        return {number: min(matches[number] for matches in each) for number in fitting_all}

    def _refuse_unclear_number(self, row: Row, named: list[_Matches]) -> None:
        """Beside a folder, a number might count within that folder. That must not change its meaning."""
        candidates = min(named, key=len, default={})
        if len(candidates) > 1 and any(_number_in_name(self._refs[number]) != number for number in candidates):
            cause = f"in the row {row}, the number could count within the folder or over all episodes"
            raise DataError.at(self._table, cause, "keep one key column: paths, or the numbers that --dry-run shows")


def _ranked_names(ref: EpisodeRef, root: Path) -> list[tuple[int, str]]:
    """What a table may call an episode, the most specific first."""
    file = PurePosixPath(root.name, ref.file)
    paths = (file, file.with_suffix(""), *file.parents[:-1])
    tails = ["/".join(path.parts[start:]) for path in paths for start in range(len(path.parts))]
    groups = [f"{ref.file}/{ref.key}", ref.key] if ref.key else []
    return [(rank, task_key(name)) for rank, name in (*enumerate(groups), *enumerate(tails, _NUMBER_RANK + 1))]


def _number_in_name(ref: EpisodeRef) -> int | None:
    digits = re.findall(r"\d{1,18}", ref.key or PurePosixPath(ref.file).stem, re.ASCII)
    return int(digits[-1]) if digits else None


@dataclass(frozen=True)
class _Reword:
    """Replaces the source's own task texts that the table lists, and the others if there is a default."""

    table: dict[str, str]
    default: str | None

    def new_text(self, text: str) -> str:
        return self.table.get(task_key(text), self.default or text)

    def __call__(self, episode: Episode) -> Episode:
        if episode.ref.task_from == "user":
            return episode
        new = {text: self.new_text(text) for text in set(episode.tasks)}
        tasks = np.array([new[text] for text in episode.tasks], object)
        return replace(
            episode, tasks=tasks, ref=replace(episode.ref, task_from="user") if self.default else episode.ref
        )
