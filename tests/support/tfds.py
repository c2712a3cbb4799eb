"""Reads RLDS with TFDS. Without TensorFlow it reads the metadata and decodes records, but cannot open a shard."""

import struct
from pathlib import Path

from support.rlds import framed


def records(path):
    data = Path(path).read_bytes()
    while data:
        payload = data[12 : 12 + struct.unpack("<Q", data[:8])[0]]
        assert data.startswith(framed(payload)), "the length or a checksum is wrong"
        yield payload
        data = data[len(payload) + 16 :]


def read_with_tfds(folder):
    """The episodes of each split."""
    import tensorflow_datasets as tfds

    info = tfds.builder_from_directory(folder).info
    splits = {}
    for name, split in info.splits.items():
        shards = [list(records(path)) for path in split.filepaths]
        assert list(map(len, shards)) == split.shard_lengths
        assert sum(len(record) for shard in shards for record in shard) == split.num_bytes
        splits[name] = [info.features.deserialize_example_np(record) for shard in shards for record in shard]
    return splits
