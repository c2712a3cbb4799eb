"""Finalize: gives the clips Robometer's paths, and writes the table in the two forms that `datasets` opens."""

from __future__ import annotations

import hashlib
import itertools
import json
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robodata.writers import Written
from robodata.writers.files import created, place, write_json
from robodata.writers.robometer.clips import clip_file

COLUMNS = pa.schema(
    [
        ("id", pa.string()),
        ("task", pa.string()),
        ("lang_vector", pa.list_(pa.float32())),
        ("data_source", pa.string()),
        ("frames", pa.string()),
        ("is_robot", pa.bool_()),
        ("quality_label", pa.string()),
        ("preference_group_id", pa.string()),
        ("preference_rank", pa.int64()),
        ("partial_success", pa.float32()),
    ]
)
_ARROW, _PARQUET = "data-00000-of-00001.arrow", "train-00000-of-00001.parquet"
_A_FOLDER = 1000
_ROWS_A_BATCH = 2000
_IDS = uuid.UUID("6f1f0c52-8a0e-4d0b-9a57-3b6c1e7d2f48")  # changing it would change every id


@dataclass(frozen=True)
class View:
    """A camera, which gives one row for each episode."""

    key: str
    is_robot: bool


@dataclass(frozen=True)
class Layout:
    name: str
    views: tuple[View, ...]
    paired: bool  # H2R's: a folder for each episode, with a human and a robot clip
    sources: tuple[str, ...]  # the folder name of each, for the ids

    @property
    def folder(self) -> str:
        return self.name.lower()

    def clip_path(self, episode: int, at: int) -> str:
        if self.paired:
            who = "robot" if self.views[at].is_robot else "human"
            return f"{self.folder}/shard_{episode // _A_FOLDER:04d}/episode_{episode:06d}/clip@{who}.mp4"
        row = episode * len(self.views) + at
        return f"{self.folder}/batch_{row // _A_FOLDER:04d}/trajectory_{row:04d}.mp4"


def finalize(
    layout: Layout, units: Iterable[Written], out: Path, embed: Callable[[Sequence[str]], Sequence[np.ndarray]]
) -> None:
    folder, rows, digest = out / layout.folder, _placed_rows(layout, units, out), hashlib.sha256()
    vectors: dict[str, np.ndarray] = {}
    with (
        pq.ParquetWriter(created(folder / _PARQUET), COLUMNS) as parquet,
        (folder / _ARROW).open("wb") as file,
        pa.ipc.new_stream(file, COLUMNS) as arrow,
    ):
        while batch := list(itertools.islice(rows, _ROWS_A_BATCH)):
            if new := list(dict.fromkeys(row["task"] for row in batch if row["task"] not in vectors)):
                vectors.update(zip(new, embed(new)))
            table = pa.RecordBatch.from_pylist([{**row, "lang_vector": vectors[row["task"]]} for row in batch], COLUMNS)
            parquet.write_batch(table)
            arrow.write_batch(table)
            digest.update(table.serialize())
    _describe(layout, out, digest.hexdigest()[:16])


def _placed_rows(layout: Layout, units: Iterable[Written], out: Path) -> Iterator[dict[str, Any]]:
    episodes = itertools.count()
    for unit in units:
        for number, (origin, (task, quality)) in enumerate(zip(unit.episodes, unit.data)):
            episode = next(episodes)
            known_as = [origin[key] for key in ("source", "source_file", "source_key", "source_episode")]
            known_as += [layout.name, layout.sources[origin["source"]], task]
            known_as += re.findall(r"@\d+$", origin["source_id"])  # a part of an episode that is split
            for at, view in enumerate(layout.views):
                path = layout.clip_path(episode, at)
                place(clip_file(unit.folder, number, at), out / path)
                yield {
                    "id": str(uuid.uuid5(_IDS, json.dumps([*known_as, view.key]))),
                    "task": task.encode(errors="backslashreplace").decode(),  # a folder's name may be no valid text
                    "data_source": layout.name,
                    "frames": path,
                    "is_robot": view.is_robot,
                    "quality_label": quality,
                }


def _describe(layout: Layout, out: Path, fingerprint: str) -> None:
    """The side files of `load_from_disk`, and the card that leads `load_dataset` to the Parquet file."""
    folder = out / layout.folder
    write_json(folder / "dataset_info.json", dict.fromkeys(("citation", "description", "homepage", "license"), ""))
    state: dict[str, Any] = {
        "_data_files": [{"filename": _ARROW}],
        "_fingerprint": fingerprint,
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
        "_split": None,
    }
    write_json(folder / "state.json", state)
    # JSON strings are YAML strings, so a name such as 007 or null stays text.
    name, files = (json.dumps(text, ensure_ascii=False) for text in (layout.folder, f"{layout.folder}/train-*"))
    card = (
        f"---\nconfigs:\n- config_name: {name}\n  data_files:\n  - split: train\n    path: {files}\n---\n\n"
        f"# {layout.name}\n\nTrajectories in Robometer's format. `frames` is the path of a row's clip in this folder.\n"
    )
    (out / "README.md").write_text(card, encoding="utf-8")
