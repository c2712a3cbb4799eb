"""Ways to damage a LeRobot dataset, as real recordings and other tools do."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def edit_info(root, change):
    """`change` alters the parsed info.json in place."""
    path = Path(root, "meta/info.json")
    info = json.loads(path.read_text())
    change(info)
    path.write_text(json.dumps(info))


def edit_tables(folder, change):
    """`change` takes each parquet table under a folder and returns its replacement."""
    for path in Path(folder).rglob("*.parquet"):
        pq.write_table(change(pq.read_table(path)), path)


def with_column(table, name, values):
    rest = table.drop_columns([name]) if name in table.column_names else table
    return rest.append_column(name, values if isinstance(values, (pa.Array, pa.ChunkedArray)) else pa.array(values))
