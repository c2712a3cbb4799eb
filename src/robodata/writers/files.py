"""File operations that writers share."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path
from typing import Any


def created(path: Path) -> Path:
    """Create a file's folder, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def place(staged: Path, path: Path) -> None:
    """Give a staged file its final name as well, so that an interrupted finalize can be run again."""
    try:
        os.link(staged, created(path))
    except OSError:  # a file system without hard links
        shutil.copyfile(staged, path)


def write_json(path: Path, data: Any) -> None:
    # ASCII only: lerobot opens these files in the locale's encoding.
    created(path).write_text(json.dumps(data, indent=2, allow_nan=False) + "\n", encoding="ascii")
