"""Finds the datasets in a folder that holds several."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from robodata.errors import DataError, WarningText, some
from robodata.formats.lerobot import is_dataset
from robodata.formats.provenance import RECORD
from robodata.readers import find_reader
from robodata.readers.files import natural

_MAX_DEPTH = 6
_RAW_FORMATS = ("ros", "folder")  # beside datasets, these are what they were made from, or logs of an evaluation


def find_members(
    folder: Path, form: str | None, output: Path | None, also_used: Iterable[str | Path] = ()
) -> tuple[list[Path], list[str]]:
    """The LeRobot datasets under a folder with whatever else is readable beside them, and notices of what is not.

    No members means that the path is one source. `also_used` are files that options name.
    """
    if form not in (None, "lerobot") or not folder.is_dir() or is_dataset(folder):
        return [], []
    datasets = [path for path in _datasets(folder, _MAX_DEPTH) if not _is_same(path, output)]
    derived = [path for path in datasets if _made_from_within(path, folder)]
    notices = [f"left out, as made from other data in {folder}: {some(derived)}"] if derived else []
    if not (datasets := [path for path in datasets if path not in derived]):
        return [], notices
    beside = [path for path in _members(folder, datasets) if path not in derived and not _is_same(path, output)]
    members, raw, unknown = _sort_out(beside, datasets, form)
    if raw:
        notices.append(f"left out, as raw recordings are read only when they are named as a source: {some(raw)}")
    return members, notices + _left_out_notices(unknown, also_used)


def _sort_out(paths: list[Path], datasets: list[Path], form: str | None) -> tuple[list[Path], list[Path], list[Path]]:
    """Return the datasets of any format, the raw recordings, and the paths that cannot be read."""
    formats = {path: "lerobot" if path in datasets else None if form else _format_of(path) for path in paths}
    members = [path for path in paths if formats[path] not in (None, *_RAW_FORMATS)]
    raw = [path for path in paths if formats[path] in _RAW_FORMATS]
    return members, raw, [path for path in paths if formats[path] is None]


def _left_out_notices(unknown: list[Path], also_used: Iterable[str | Path]) -> list[str]:
    notices: list[str] = []
    if folders := [path for path in unknown if path.is_dir()]:
        notices.append(WarningText(f"left out, as no dataset was found in it: {some(folders)}"))
    named = list(map(Path, also_used))
    if files := [path for path in unknown if not path.is_dir() and not any(_is_same(path, own) for own in named)]:
        notices.append(f"left out, as part of no dataset: {some(files)}")
    return notices


def _is_same(path: Path, other: Path | None) -> bool:
    """Compare by identity, as a file system that ignores case gives one folder several names."""
    try:
        return other is not None and path.samefile(other)
    except OSError:
        return False


def _children(folder: Path) -> list[Path]:
    try:
        visible = [path for path in folder.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise DataError.at(folder, f"the folder cannot be listed: {error.strerror}") from None
    return sorted(visible, key=lambda path: natural(path.name))


def _datasets(folder: Path, depth: int) -> Iterator[Path]:
    for path in _children(folder):
        if depth and path.is_dir():
            yield from [path] if is_dataset(path) else _datasets(path, depth - 1)


def _members(folder: Path, datasets: list[Path]) -> Iterator[Path]:
    """The datasets, and every file or folder beside them."""
    holders = {parent for dataset in datasets for parent in dataset.parents}
    for path in _children(folder):
        yield from _members(path, datasets) if path in holders else [path]


def _format_of(path: Path) -> str | None:
    try:
        name, _ = find_reader(path, None)
    except DataError:
        return None
    return None if (path / RECORD).exists() else name  # one of our exports in another format


def _made_from_within(dataset: Path, folder: Path) -> bool:
    """Whether we wrote it from sources that are still in the folder, so that taking both would count them twice."""
    try:
        sources = json.loads((dataset / RECORD).read_bytes())["sources"]
        roots = [(dataset / source["root"]).resolve() for source in sources]
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return False
    return all(root.exists() and root != dataset.resolve() and root.is_relative_to(folder.resolve()) for root in roots)
