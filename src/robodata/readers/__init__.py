"""The reader interface and registry. A reader is one module with `detect` and `scan`."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol, cast

from robodata.episode import Source
from robodata.errors import DataError, RobodataError, unknown
from robodata.options import Describe

ENTRY_POINT_GROUP = "robodata.readers"

# In the order of detection.
_BUILT_IN = {
    "lerobot": "robodata.readers.lerobot",
    "rlds": "robodata.readers.rlds",
    "ego4d": "robodata.readers.ego4d",
    "egoexo4d": "robodata.readers.egoexo4d",
    "h2r": "robodata.readers.hdf5.h2r",
    "aloha": "robodata.readers.hdf5.aloha",
    "libero": "robodata.readers.hdf5.libero",
    "robomimic": "robodata.readers.hdf5.robomimic",
    "hdf5": "robodata.readers.hdf5.generic",
    "npz": "robodata.readers.npz",
}


class Reader(Protocol):
    def detect(self, path: Path) -> bool:
        """Whether the file or folder is in this format. Cheap, and never raises for foreign data."""
        ...

    def scan(self, path: Path, describe: Describe) -> Source:
        """The schema and the list of episodes, from metadata alone. A fault of one episode goes into its `faults`."""
        ...


def _readers(only: str | None = None) -> Iterator[tuple[str, Reader]]:
    for name, module in _BUILT_IN.items():
        if only in (None, name) and importlib.util.find_spec(module):
            yield name, cast(Reader, importlib.import_module(module))
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        if only in (None, entry.name):
            try:
                yield entry.name, entry.load()
            except Exception as error:
                raise RobodataError(f"the reader {entry.name} ({entry.value}) cannot be loaded: {error}") from error


def find_reader(path: Path, name: str | None) -> tuple[str, Reader]:
    """The reader of that name, or else the first that recognises the path."""
    for found, reader in _readers(name):
        if name or reader.detect(path):
            return found, reader
    known = [found for found, _ in _readers()]
    if name:
        raise unknown("--src", name, known)
    cause = "the folder is empty" if path.is_dir() and not any(path.iterdir()) else "holds no dataset of a known format"
    raise DataError.at(path, cause, f"if it does, name the format with --src ({', '.join(known)})")
