"""Records in an unnamed file, which DataLoader workers map into memory instead of copying."""

from __future__ import annotations

import mmap
import os
import tempfile
import weakref
from multiprocessing import context, reduction
from typing import Any

import numpy as np


class MappedRows:
    """The records of a file, as a read-only `array`. It takes over the descriptor."""

    def __init__(self, descriptor: int, record: np.dtype) -> None:
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)
        self.array = np.frombuffer(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ), record)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the file descriptor for a spawned process, or the values where the system cannot pass one."""
        if os.name == "posix" and context.get_spawning_popen() is not None:
            return _received, (reduction.DupFd(self._descriptor), self.array.dtype)
        return _copied, (self.array,)


def _received(descriptor: Any, record: np.dtype) -> MappedRows:
    return MappedRows(descriptor.detach(), record)


def _copied(array: np.ndarray) -> MappedRows:
    with tempfile.TemporaryFile() as file:
        file.write(array.view(np.uint8).data)
        file.flush()
        return MappedRows(os.dup(file.fileno()), array.dtype)
