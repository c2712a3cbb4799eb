"""Finds a source's files and puts them in order."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path

from robodata.errors import DataError
from robodata.formats.provenance import RECORD

_FOLDERS_GLANCED = 100


# Set by --into. Given a source's root and a file in it, it returns the length of the file's one episode if the dataset
# has that already and the file is unchanged. A reader may list such a file without opening it: it is never loaded.
known_length: ContextVar[Callable[[Path, str], int | None] | None] = ContextVar("known_length", default=None)


def natural(text: str) -> list[tuple[str, int]]:
    """A sort key that puts episode_2 before episode_10."""
    return [(word, int(digits or -1)) for word, digits in re.findall(r"(\D*)(\d*)", text, re.ASCII)]


def walk(path: Path, suffixes: tuple[str, ...], skip: Container[str] = (), glance: bool = False) -> Iterator[Path]:
    """The files at or under `path` with one of the endings, in any case: a folder's own first, in natural order.

    Hidden entries, and datasets that robodata wrote under `path`, are passed over, as are folders named in `skip`.
    Links are followed. A `glance` ends after the first folders, so that detecting a format stays cheap.
    """
    if not path.is_dir():
        if path.name.lower().endswith(suffixes):
            yield path
        return
    seen: set[str] = set()

    def fail(error: OSError) -> None:
        raise DataError.at(error.filename, f"the folder cannot be listed: {error.strerror}")

    for folder, folders, names in os.walk(path, onerror=fail, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        if glance and len(seen) >= _FOLDERS_GLANCED:
            return
        seen.add(real)
        visible = (name for name in folders if not name.startswith(".") and name != "__MACOSX" and name not in skip)
        folders[:] = sorted((name for name in visible if not Path(folder, name, RECORD).exists()), key=natural)
        wanted = (name for name in names if not name.startswith(".") and name.lower().endswith(suffixes))
        yield from (Path(folder, name) for name in sorted(wanted, key=natural))


def in_walk_order(names: Iterable[str]) -> list[str]:
    """Relative paths in the order in which `walk` would find them."""

    def key(name: str) -> list[tuple[bool, list[tuple[str, int]]]]:
        *folders, file = name.split("/")
        return [*((True, natural(folder)) for folder in folders), (False, natural(file))]

    return sorted(names, key=key)


def root_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def episode_numbers(names: Sequence[str]) -> list[int]:
    """The numbers in names such as episode_7.hdf5 or demo_7 where they tell all apart; else 0, 1, 2 and so on."""
    matches = [re.fullmatch(r"(.*?)(\d{1,9})", re.sub(r"\.[A-Za-z]\w*$", "", name), re.ASCII) for name in names]
    numbers = [int(match[2]) for match in matches if match]
    if len(set(numbers)) == len(names) and len({match[1] for match in matches if match}) == 1:
        return numbers
    return list(range(len(names)))


def nearest(folder: Path, pattern: str, levels: int) -> Path | None:
    """Return what matches a pattern in a folder or in one of those above it, the last in natural order."""
    for above in (folder, *folder.parents[:levels]):
        if found := sorted(above.glob(pattern), key=lambda path: natural(path.name)):
            return found[-1]
    return None
