"""RLDS, as TensorFlow Datasets stores it, read without TensorFlow. One record is one episode.

`folder` finds the shards, `records` a record within one, and `example` a key within that. `features` lists the leaves
of the schema, `values` decodes one, and `layout` decides with `presets` what each becomes: one of the
`columns`, a camera or one of the `fields`. `actions` checks the actions' values, and `source` joins them all.
"""

from __future__ import annotations

from pathlib import Path

from robodata.episode import Source
from robodata.options import Describe
from robodata.readers.rlds.folder import candidates


def detect(path: Path) -> bool:
    return bool(candidates(path))


def scan(path: Path, describe: Describe) -> Source:
    from robodata.readers.rlds.source import list_episodes  # detection runs for every source, and needs no protobuf

    return list_episodes(path, describe)
