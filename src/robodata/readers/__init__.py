"""The reader interface and registry. A reader is one module with `detect` and `scan`."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from robodata.episode import Source
from robodata.errors import DataError, RobodataError, log, unknown
from robodata.format_options import option_names, options_of
from robodata.mirrored import download_tree
from robodata.options import Describe

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "robodata.readers"

# In the order of detection.
_BUILT_IN = {
    "lerobot": "robodata.readers.lerobot",
    "spool": "robodata.readers.spool",
    "rlds": "robodata.readers.rlds",
    "ego4d": "robodata.readers.ego4d",
    "egoexo4d": "robodata.readers.egoexo4d",
    "zarr": "robodata.readers.zarr",
    "agibot": "robodata.readers.agibot",
    "h2r": "robodata.readers.hdf5.h2r",
    "aloha": "robodata.readers.hdf5.aloha",
    "libero": "robodata.readers.hdf5.libero",
    "robomimic": "robodata.readers.hdf5.robomimic",
    "unitree": "robodata.readers.unitree",
    "droid": "robodata.readers.droid",
    "robomind": "robodata.readers.robomind",
    "robotwin": "robodata.readers.robotwin",
}
# These take any file of their kind, so other packages' readers are asked first.
_CATCH_ALL = {
    "hdf5": "robodata.readers.hdf5.generic",
    "npz": "robodata.readers.npz",
    "ros": "robodata.readers.ros",  # after those, as a camera's .bag files may lie beside their episodes
    "folder": "robodata.readers.folder",
}


class Reader(Protocol):
    """A module. It may also define the dataclass `Options`, whose fields are what `--src-option` takes."""

    def detect(self, path: Path) -> bool:
        """Whether the file or folder is in this format. Cheap, and never raises for foreign data."""
        ...

    def scan(self, path: Path, describe: Describe) -> Source:
        """The schema and the list of episodes, from metadata alone. A fault of one episode goes into its `faults`."""
        ...


@dataclass(frozen=True)
class PlugInReader:
    """Keeps another package's failures from passing for ours, or from stopping work that does not need it."""

    entry: EntryPoint

    def detect(self, path: Path) -> bool:
        download_tree(path)  # it may open a remote source's files in ways that we cannot see
        try:
            return bool(self.entry.load().detect(path))
        except Exception as error:
            log.warning(f"the reader {self.entry.name} ({self.entry.value}) failed and is passed over: {error!r}")
            return False

    def scan(self, path: Path, describe: Describe) -> Source:
        download_tree(path)
        with self._blamed(f"failed on {path}"):
            return self.entry.load().scan(path, describe)

    def load(self) -> object:
        with self._blamed("cannot be loaded"):
            return self.entry.load()

    @contextlib.contextmanager
    def _blamed(self, what: str) -> Iterator[None]:
        try:
            yield
        except (RobodataError, OSError):
            raise
        except Exception as error:
            raise RobodataError(f"the reader {self.entry.name} ({self.entry.value}) {what}: {error!r}") from error


def _built_in(table: dict[str, str], only: str | None) -> Iterator[tuple[str, Reader]]:
    for name, module in table.items():
        if only in (None, name):
            yield name, cast(Reader, importlib.import_module(module))


def _readers(only: str | None = None) -> Iterator[tuple[str, Reader]]:
    yield from _built_in(_BUILT_IN, only)
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        if only in (None, entry.name):
            yield entry.name, PlugInReader(entry)
    yield from _built_in(_CATCH_ALL, only)


def all_readers() -> list[tuple[str, Reader]]:
    """Return each reader that a user can name, in the order of detection."""
    return [(name, reader) for name, reader in _readers() if name != "spool"]  # which only robodata.Writer asks for


def reader_options(reader: Reader) -> list[str]:
    """Return the keys that a reader takes in `--src-option`."""
    return option_names(options_of(reader.load() if isinstance(reader, PlugInReader) else reader))


def find_reader(path: Path, name: str | None) -> tuple[str, Reader]:
    """The reader of that name, or else the first that recognises the path."""
    for found, reader in _readers(name):
        if name or reader.detect(path):
            return found, reader
    known = [found for found, _ in all_readers()]
    if name:
        raise unknown("--src", name, known)
    if path.is_dir() and not any(path.iterdir()):
        raise DataError.at(path, "the folder is empty")
    remedy = f"if it does, name the format with --src ({', '.join(known)})"
    raise DataError.at(path, "holds no dataset of a known format", remedy)
