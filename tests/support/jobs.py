"""Quick jobs in the test's own process, and comparing their outputs."""

from pathlib import Path

import pyarrow.parquet as pq

import robodata as api
from support import digests, h2r
from support.inline import inline_workers

LENGTHS = [4, 6, 3, 5]
FAST = api.Change(codec="h264", preset="ultrafast")
LABELLED = api.Describe(task="wipe")


def convert(source, output="out", choose=None, describe=LABELLED, **run):
    with inline_workers():
        options = {"choose": choose or api.Choose(), "describe": describe, "run": api.Run(**run)}
        return api.convert(source, output, change=FAST, **options)


def write_lerobot(folder, to="lerobot", lengths=LENGTHS):
    """A dataset with files of its own for each episode."""
    raw, tiny = Path(f"{folder}_raw"), api.Run(video_file_mb=1e-4, data_file_mb=1e-4)
    with inline_workers():
        api.convert(h2r.write_h2r(raw, lengths), folder, to=to, change=FAST, describe=LABELLED, run=tiny)
    return Path(folder)


def content(dataset):
    """All of a dataset but what it says of its sources' files."""
    files = digests(dataset)
    origins = pq.read_table(Path(dataset, "meta/provenance.parquet"))
    origins = origins.drop_columns(["source_size", "source_time", "source_sample"])
    for name in ("meta/robodata.json", "meta/provenance.parquet", "meta/ancestors.parquet"):
        files.pop(name, None)
    return files, origins.to_pylist()
