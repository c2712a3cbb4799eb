"""The side files that say where an output came from, in whatever format it is."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from robodata.episode import episode_id
from robodata.formats.columns import table_of
from robodata.mirrored import whole

# The version, options, sources, notices and skipped episodes of the run.
RECORD = "meta/robodata.json"
RECORD_VERSION = 1
# After --into, the record has the later runs under `appends`. Its `sources` are those of all runs, and each of a later
# run has that run's position as `append`. Older versions would misread that, so they must see another version number.
APPENDED_VERSION = 2
# In a source's entry: the way from its root to the folder with its side files, if they differ, as in an RLDS output.
HOME = "home"

# One row for each output episode.
ORIGINS = "meta/provenance.parquet"
ORIGINS_SCHEMA = pa.schema(
    [
        ("episode_index", pa.int64()),
        ("length", pa.int64()),
        ("source", pa.int64()),  # a position in the record's `sources`; null if another tool wrote the episode
        ("source_episode", pa.int64()),
        ("source_file", pa.string()),
        ("source_key", pa.string()),
        ("source_length", pa.int64()),
        ("source_frames", pa.list_(pa.float64())),  # of each output frame; null if all frames are kept
        ("changed_by_function", pa.list_(pa.string())),  # the keys that a user's function changed, if any
        ("given_task", pa.string()),  # the text that the user gave the episode; null if it keeps the source's
        ("source_id", pa.string()),  # older outputs lack it: see `source_id`
        # Of the episode's file, so that --into notices a change or a move. Older outputs lack them.
        ("source_size", pa.int64()),
        ("source_time", pa.int64()),  # of its last change, in nanoseconds
        ("source_sample", pa.string()),  # a digest of parts of its content
        ("digest", pa.string()),  # of the episode's own values, so that --into can warn of a repeat
    ]
)

# The two files above of each source that robodata wrote, and of their sources in turn. A source's record names its
# row as `ancestor`. They are carried unparsed, so a merge pays only for reading and compressing them.
ANCESTORS = "meta/ancestors.parquet"
_ANCESTORS_SCHEMA = pa.schema([("id", pa.string()), ("record", pa.large_binary()), ("origins", pa.large_binary())])


@dataclass(frozen=True)
class Provenance:
    """The content of one dataset's `RECORD` and `ORIGINS`."""

    record: bytes
    origins: bytes

    @property
    def id(self) -> str:
        return hashlib.sha256(self.record + self.origins).hexdigest()[:16]


def parse_record(content: bytes) -> dict[str, Any]:
    record: dict[str, Any] = json.loads(content)
    if record["record_version"] > APPENDED_VERSION:
        raise ValueError("a newer robodata wrote it")
    return record


def runs_of(record: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the record of each run that wrote a dataset, in order."""
    return [record, *record.get("appends", ())]


def run_of(record: Mapping[str, Any], source: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the record of the run that read one of the dataset's `sources`."""
    run: Mapping[str, Any] = record["appends"][source["append"]] if "append" in source else record
    return run


def whole_id(part_id: str) -> str:
    """Return the id of the episode that --edits cut a part from: a.h5 for a.h5@2."""
    return re.sub(r"@\d+$", "", part_id)


def source_id(row: Mapping[str, Any], source_format: str) -> str:
    """Return the id of the episode that a row of `ORIGINS` came from. It is derived if the row has none."""
    if stored := row.get("source_id"):
        return str(stored)
    return str(row["source_key"]) if source_format == "lerobot" else episode_id(row["source_file"], row["source_key"])


def read_provenance(root: Path) -> Provenance | None:
    """None for a dataset that robodata did not write."""
    try:
        return Provenance((root / RECORD).read_bytes(), (root / ORIGINS).read_bytes())
    except OSError:
        return None


def home_of(root: Path, source: Mapping[str, Any]) -> Path:
    """Return the folder that holds a source's own provenance, given its root and its entry in the record."""
    return Path(os.path.normpath(root / source[HOME])) if HOME in source else root


def read_ancestors(root: Path) -> dict[str, Provenance]:
    """By id. Raises `ValueError` if the file is damaged."""
    if not (root / ANCESTORS).is_file():
        return {}
    try:
        with pq.ParquetFile(whole(root / ANCESTORS)) as file:
            table = file.read(use_threads=False)
        # A cast imports pyarrow.compute, which takes longer than the rest.
        rows = (table if table.schema.equals(_ANCESTORS_SCHEMA) else table.cast(_ANCESTORS_SCHEMA)).to_pylist()
    except (OSError, pa.ArrowException) as error:
        raise ValueError(str(error)) from None
    return {row["id"]: Provenance(row["record"], row["origins"]) for row in rows if None not in row.values()}


def write_ancestors(ancestors: dict[str, Provenance], root: Path) -> None:
    table = table_of([{"id": key, **vars(own)} for key, own in ancestors.items()], _ANCESTORS_SCHEMA)
    pq.write_table(table, root / ANCESTORS, compression="zstd", use_dictionary=False, write_statistics=False)


def storable(text: str) -> str:
    """A file's name or an id as the provenance holds it: bytes that are not UTF-8 are written as escapes."""
    return text.encode(errors="backslashreplace").decode()
