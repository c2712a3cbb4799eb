"""The dataset that `--into` adds episodes to, and how its tables are joined with the new ones."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robodata.episode import Feature
from robodata.errors import DataError
from robodata.formats import lerobot
from robodata.machine import usable_cores
from robodata.stats.pictures import PictureStats
from robodata.writers.files import created

DATA, EPISODES = "data", "meta/episodes"  # the keys of `Existing.next_file`, beside each video camera's

_BATCH_VALUES = 1 << 20
_FILES_AT_ONCE = 32


@dataclass(frozen=True)
class Existing:
    """What finalize must know of the episodes that precede the new ones. The default stands for none."""

    root: Path | None = None
    lengths: Sequence[int] = ()
    first_tasks: Sequence[str] = ()  # of each episode
    data_files: Sequence[Path] = ()
    episode_files: Sequence[Path] = ()  # of v3
    next_file: Mapping[str, int] = field(default_factory=dict)
    # The statistics that its episodes have, as "stats/KEY/FIGURE". Readers expect the same ones of every episode.
    figures: Collection[str] | None = None
    info: Mapping[str, Any] = field(default_factory=dict)
    splits: Sequence[str] = ()  # of each episode
    tasks: Sequence[str] = ()  # by number
    side_files: Sequence[str] = ()
    image_stats: Mapping[str, PictureStats] = field(default_factory=dict)

    @property
    def frames(self) -> int:
        return sum(self.lengths)

    def has_figure(self, key: str, name: str) -> bool:
        return self.figures is None or f"stats/{key}/{name}" in self.figures

    def data_schema(self, features: Mapping[str, Feature]) -> pa.Schema | None:
        """Return the schema for new rows. lerobot infers a language column's type for each file, so that may differ."""
        if not self.data_files:
            return None
        schema = pq.read_schema(self.data_files[-1])
        for key, feature in features.items():
            if feature.arrow_type is not None:
                schema = schema.set(schema.get_field_index(key), pa.field(key, feature.arrow_type))
        return schema

    def values(self, features: Mapping[str, Feature]) -> Iterator[dict[str, np.ndarray]]:
        """Yield these columns of all frames, a bounded number of rows at a time."""
        rows = max(1, _BATCH_VALUES // sum(math.prod(feature.shape) for feature in features.values()))
        frames = 0
        for table in _joined(self._batches(list(features), rows), rows):
            try:
                yield {key: _values(table[key], key, feature) for key, feature in features.items()}
            except (KeyError, ValueError) as error:
                raise self.damaged(f"its tables cannot be read for the statistics: {error}") from None
            frames += len(table)
        if frames != self.frames:
            raise self.damaged(f"its data files hold {frames:,} rows, but it has {self.frames:,} frames")

    def _batches(self, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        """v3 has a few large files. v2.1 has one for each episode, which take longer to open than to read."""
        if self.episode_files:
            yield from (batch for path in self.data_files for batch in _read(path, columns, rows))
            return
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(min(usable_cores(), _FILES_AT_ONCE)) as threads:
            for start in range(0, len(self.data_files), _FILES_AT_ONCE):
                paths = self.data_files[start : start + _FILES_AT_ONCE]
                for batches in threads.map(lambda path: list(_read(path, columns, rows)), paths):
                    yield from batches

    def damaged(self, cause: str) -> DataError:
        return DataError.at(self.root, cause, REWRITE)

    def copy_lines(self, name: str, out: Path) -> None:
        """Start a v2.1 table with the dataset's own rows."""
        if self.root is not None:
            created(out / name).write_bytes((self.root / name).read_bytes().rstrip() + b"\n")


REWRITE = "write it anew with robodata merge, which repairs what it can, and add to the result"


def _read(path: Path, columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
    try:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            yield from file.iter_batches(rows, columns=columns, use_threads=False)
    except pa.ArrowException as error:
        raise DataError.at(path, f"cannot be read for the statistics: {error}", REWRITE) from None


def _joined(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.Table]:
    """Join neighbours of one schema into tables of about this many rows."""
    held: list[pa.RecordBatch] = []
    held_rows = 0
    for batch in batches:
        if held and (held_rows >= rows or not batch.schema.equals(held[0].schema)):
            yield pa.Table.from_batches(held)
            held, held_rows = [], 0
        held.append(batch)
        held_rows += len(batch)
    if held:
        yield pa.Table.from_batches(held)


def _values(column: pa.ChunkedArray, key: str, feature: Feature) -> np.ndarray:
    """Return a column in the type that new values have, whatever the file stores."""
    joined = column.combine_chunks()
    # `datasets` gives matrices an extension type, which Arrow applies if that library has been imported.
    values = lerobot.from_arrow(joined.storage if isinstance(joined, pa.ExtensionArray) else joined, feature.shape)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError(f"{key} holds values that are not finite")
    return values.astype(feature.dtype if feature.numeric else "int64", copy=False)


def stored_like(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """New rows with the columns, types and metadata of the existing ones, since loaders take one schema for all."""
    table = table.select(schema.names)
    return table.replace_schema_metadata(schema.metadata) if table.schema.equals(schema) else table.cast(schema)


def unify_episode_files(existing: Existing, out: Path) -> None:
    """Give all files of the episode table the same columns, as lerobot needs. Only those that differ are rewritten."""
    if existing.root is None:
        return
    targets = {path: out / path.relative_to(existing.root) for path in existing.episode_files}
    targets.update({path: path for path in sorted(out.glob(f"{EPISODES}/*/*.parquet"))})
    schemas = {path: pq.read_schema(path) for path in targets}
    types: dict[str, list[pa.DataType]] = {}
    for column in (column for schema in schemas.values() for column in schema):
        types.setdefault(column.name, []).append(column.type)
    common = pa.schema({name: _common_type(name, kinds) for name, kinds in types.items()})
    for path, target in targets.items():
        if not schemas[path].equals(common):
            with pq.ParquetFile(path) as file:
                table = file.read(use_threads=False)
            try:
                columns = [_as_type(table, column) for column in common]
            except pa.ArrowException as error:
                raise existing.damaged(f"its episode table cannot take the new rows: {error}") from None
            pq.write_table(pa.Table.from_arrays(columns, schema=common), created(target))


def _common_type(name: str, kinds: Sequence[pa.DataType]) -> pa.DataType:
    """Fields without a common type become text, as in a merge. lerobot stores the extremes of a flag as booleans."""
    if len(set(kinds)) == 1:
        return kinds[0]
    if name.startswith("stats/"):
        return kinds[-1]
    return lerobot.common_type(kinds) or pa.string()


def _as_type(table: pa.Table, column: pa.Field) -> pa.Array | pa.ChunkedArray:
    if column.name not in table.schema.names:
        return pa.nulls(len(table), column.type)
    values = table[column.name]
    if values.type == column.type:
        return values
    if pa.types.is_string(column.type):
        cells = values.to_pylist()
        return pa.array([v if v is None or isinstance(v, str) else json.dumps(v, default=str) for v in cells], "string")
    return values.cast(column.type, safe=False)
