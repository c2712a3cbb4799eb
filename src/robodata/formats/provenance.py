"""The two side files that say where an output came from, in whatever format it is."""

from __future__ import annotations

import pyarrow as pa

# The version, options, sources, notices and skipped episodes of the run.
RECORD = "meta/robodata.json"
RECORD_VERSION = 1

# One row for each output episode.
ORIGINS = "meta/provenance.parquet"
ORIGINS_SCHEMA = pa.schema(
    [
        ("episode_index", pa.int64()),
        ("length", pa.int64()),
        ("source", pa.int64()),  # a position in the record's `sources`
        ("source_episode", pa.int64()),
        ("source_file", pa.string()),
        ("source_key", pa.string()),
        ("source_length", pa.int64()),
        ("source_frames", pa.list_(pa.float64())),  # of each output frame; null if all frames are kept
    ]
)
