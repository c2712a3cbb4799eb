"""Loads a dataset with lerobot's own `LeRobotDataset`, offline."""

from __future__ import annotations

import contextlib
import importlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from robodata.checks.findings import Findings
from robodata.checks.structure.dataset import Dataset
from robodata.checks.threads import threaded_map
from robodata.errors import count, require
from robodata.formats.lerobot import INFO
from robodata.mirrored import download_tree


def require_lerobot() -> type:
    return require("lerobot.datasets.lerobot_dataset", "lerobot", "--lerobot").LeRobotDataset


@contextlib.contextmanager
def _offline() -> Iterator[None]:
    """lerobot downloads what it misses, and `datasets` keeps a copy of every table. Neither may happen in a check."""
    hub, config = (importlib.import_module(name) for name in ("huggingface_hub.constants", "datasets.config"))
    with tempfile.TemporaryDirectory(prefix="robodata-", ignore_cleanup_errors=True) as cache:
        settings = [
            (hub, "HF_HUB_OFFLINE", True),
            (config, "HF_HUB_OFFLINE", True),
            (config, "HF_DATASETS_CACHE", Path(cache)),
        ]
        before = [(module, name, getattr(module, name)) for module, name, _ in settings]
        try:
            for setting in settings:
                setattr(*setting)
            yield
        finally:
            for setting in before:
                setattr(*setting)


def _cause(error: BaseException) -> str:
    if "Offline" in type(error).__name__:
        return "lerobot finds files missing, and would look for them on the Hub"
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def load_with_lerobot(dataset: Dataset, deep: bool, found: Findings) -> None:
    """Read the first, middle and last frame of each episode, or with `deep` all of them."""
    if not dataset.info.packed:
        found.add("lerobot-version", f"today's lerobot reads only v3.0, so {dataset.info.version} was not loaded", INFO)
        return
    episodes = dataset.episodes
    download_tree(dataset.info.root)
    with _offline():
        try:
            loaded = require_lerobot()("local/robodata-validate", root=dataset.info.root.resolve())
        except Exception as error:
            found.add("lerobot-fails", _cause(error))
            return

        def read(row: int) -> int:
            number, start, length = (int(c[row]) for c in (episodes.numbers, episodes.starts, episodes.lengths))
            wanted = range(length) if deep or length < 3 else (0, length // 2, length - 1)
            for done, frame in enumerate(wanted):
                try:
                    item = loaded[start + frame]
                    if (got := (int(item["episode_index"]), int(item["frame_index"]))) != (number, frame):
                        raise LookupError("it returns frame {1} of episode {0}".format(*got))
                except Exception as error:
                    found.add("lerobot-fails", f"frame {frame}: {_cause(error)}", "", [number])
                    return done
            return len(wanted)

        frames = sum(threaded_map(read, range(len(episodes.numbers)), "lerobot", threaded=False))
    found.checked.append(f"Read {count(frames, 'frame')} through lerobot's LeRobotDataset.")
