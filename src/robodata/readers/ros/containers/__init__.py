"""One file of a bag: its index of messages, and reading a message by its place in that index.

The libraries' own readers go through a file once, keep an object for each message, and refuse a file that was cut
short. So these modules walk the records themselves, and leave parsing and decompression to the libraries.
"""

from __future__ import annotations

import importlib
import os
import shutil
import tempfile
from pathlib import Path
from typing import IO

from robodata.errors import LFS_POINTER, DataError
from robodata.mirrored import open_bytes
from robodata.readers.ros.containers.index import MCAP_MAGIC, ROS1_MAGIC, SQLITE_MAGIC, ZSTD_MAGIC, Container

_KINDS = {MCAP_MAGIC: ("mcap", "Mcap"), ROS1_MAGIC: ("ros1", "Ros1Bag"), SQLITE_MAGIC: ("db3", "Db3")}


def open_container(path: Path) -> Container:
    """Read the index of a ROS 1 bag, an MCAP or a db3 file, which may be compressed as a whole."""
    try:
        with open_bytes(path) as file:
            is_compressed = file.read(4) == ZSTD_MAGIC
        return _open_compressed(path) if is_compressed else _open(path, open_bytes(path))
    except (DataError, MemoryError):
        raise
    except OSError as error:
        raise DataError.at(path, f"cannot be read: {error.strerror or error}") from None
    except Exception as error:  # each library has errors of its own
        raise DataError.at(path, f"is damaged: {error or type(error).__name__}") from error


def _open(path: Path, file: IO[bytes]) -> Container:
    start = file.read(64)
    for magic, (module, kind) in _KINDS.items():
        if start.startswith(magic):
            return getattr(importlib.import_module(f"{__name__}.{module}"), kind)(path, file)
    file.close()
    if start.startswith(LFS_POINTER):
        raise DataError.at(path, "is a Git LFS pointer, not the bag itself", "run git lfs pull")
    raise DataError.at(path, "is not a ROS 1 bag (version 2.0), an MCAP or a db3 file" if start else "is empty")


def _open_compressed(path: Path) -> Container:
    """Open a temporary copy without the compression, which allows no seeking."""
    import zstandard

    # Where an open file can lose its name, it does so at once, so that a worker that is killed leaves nothing behind.
    can_unlink = os.name == "posix"
    copy = tempfile.NamedTemporaryFile(prefix="robodata-", delete=not can_unlink)  # noqa: SIM115 (the container's)
    try:
        with path.open("rb") as file:
            shutil.copyfileobj(zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True), copy)
        copy.seek(0)
        return _open(path, copy)
    finally:
        if can_unlink:
            Path(copy.name).unlink()
