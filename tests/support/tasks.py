"""A task for executors that workers can import."""

import os
import pickle
from dataclasses import dataclass
from pathlib import Path

from robodata import DataError
from robodata.extend import Sizing


@dataclass(frozen=True)
class NoteProcess:
    """Writes down which process ran it."""

    number: int
    scratch: Path
    fails: bool = False
    frames = 1
    only_copies = False
    seconds = 0.0
    sizing = Sizing(1, 1, 1)

    def pickled(self):
        return pickle.dumps(self)

    def run(self, observe):
        if self.fails:
            raise DataError(f"task {self.number} fails")
        (self.scratch / f"{self.number}.pid").write_text(str(os.getpid()))
