"""Seeded property tests of the parsers: what was written is read back, and damage gives a clear error or none."""

import contextlib
import functools
import io
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import rlds
from support.rlds import Stored

import robodata as api
from robodata.errors import DataError
from robodata.formats.rlds import example as examples
from robodata.formats.rlds.example import BYTES, FLOATS, INTEGERS, Example
from robodata.formats.rlds.records import Record, read_record

LISTS = st.one_of(
    st.lists(st.binary(max_size=200), max_size=5),
    st.lists(st.floats(width=32, allow_nan=False), max_size=40).map(lambda values: np.array(values, np.float32)),
    st.lists(st.integers(-(2**63), 2**63 - 1), max_size=40).map(lambda values: np.array(values, np.int64)),
)
JSON = st.recursive(
    st.sampled_from([None, True, -1, 0, 2.5, 10**30, "", "-1", "0", "3", "999999999999", "zlib", "image", "string"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["type", "tensor", "shape"]), inner),
    max_leaves=3,
)
EPISODE = rlds.episode(
    length=2,
    observation={"image": Stored(np.zeros((2, 2, 2, 3), np.uint8), "PNG", (None, None, 3))},
    force=Stored(np.ones((2, 2), np.int16), "zlib"),
    points=Stored(np.ones((2, 2, 2), np.int8), "bytes", (None, None)),
)
PAYLOAD = rlds.example(rlds.lists(EPISODE))


def parsed(data):
    return Example(Record(functools.partial(io.BytesIO, data), 0, len(data)))


def test_the_bytes_that_tensorflow_writes():
    Path("shard").write_bytes(bytes.fromhex("0300000000000000 b099490e 616263 6e57f121"))
    record = read_record(Path("shard"), "tfrecord", 0)
    assert (record.start, record.end, record.last) == (12, 15, True)
    example = parsed(bytes.fromhex("0a16 0a14 0a0161 120f 1a0d 0a0b 01 ffffffffffffffffff01"))
    assert next(example.blocks("a", INTEGERS)).tolist() == [1, -1]


@given(st.dictionaries(st.text(max_size=8), LISTS, max_size=4), st.booleans(), st.integers(10, 64))
def test_an_example_reads_back_wherever_its_blocks_end(lists, packed, block_bytes):
    example = parsed(rlds.example(lists, packed))
    assert list(example) == list(lists)
    for key, values in lists.items():
        kind = BYTES if isinstance(values, list) else FLOATS if values.dtype.kind == "f" else INTEGERS
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(examples, "_BLOCK_BYTES", block_bytes)
            assert example.count(key, kind) == len(values)
            if kind == BYTES:
                with example.items(key) as item:
                    assert [item(number) for number in range(len(values))] == values
            else:
                assert [value for block in example.blocks(key, kind) for value in block] == values.tolist()


@settings(max_examples=100)
@given(st.lists(st.binary(max_size=30), min_size=1, max_size=4), st.data())
def test_a_damaged_shard_never_gives_wrong_bytes(payloads, data):
    whole = bytearray(b"".join(map(rlds.framed, payloads)))
    at = data.draw(st.integers(0, len(whole) - 1))
    whole[at] ^= data.draw(st.integers(1, 255))
    shard, failed = whole[:at] if data.draw(st.booleans()) else whole, []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "shard").write_bytes(shard)
        for number, payload in enumerate(payloads):
            try:
                record = read_record(Path(folder, "shard"), "tfrecord", number)
                assert shard[record.start : record.end] == payload
            except ValueError:
                failed.append(number)
    assert failed[0] == np.searchsorted(np.cumsum([len(payload) + 16 for payload in payloads]), at, "right")


def read_all(folder):
    """`load` is called bare, since `read` would turn any exception into a `DataError`."""
    source = api.open(folder)
    episode = source.load(source.episodes[0])
    for key, values in episode.columns.items():
        assert values.shape == (episode.length, *source.schema.features[key].shape)
    for key in episode.cameras:
        assert len(list(episode.cameras[key].read(range(episode.length)))) == episode.length
    return episode


@pytest.mark.parametrize("old", [False, True])
def test_the_dataset_that_is_damaged_below_loads(old):
    episode = read_all(rlds.write(Path("mine"), [PAYLOAD], like=EPISODE, old=old))
    assert episode.length and episode.columns and episode.cameras


@settings(max_examples=250)
@given(st.lists(st.tuples(st.integers(0, len(PAYLOAD) - 1), st.integers(0, 255)), min_size=1, max_size=3))
def test_any_payload_with_a_good_crc_is_read_or_refused(changes):
    payload = bytearray(PAYLOAD)
    for at, byte in changes:
        payload[at] = byte
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(DataError):
        read_all(rlds.write(Path(folder, "mine"), [bytes(payload)], like=EPISODE))


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


@settings(max_examples=300)
@given(st.sampled_from(["features.json", "features.json", "dataset_info.json"]), st.booleans(), JSON, st.data())
def test_any_metadata_is_read_or_refused(file, old, value, data):
    with tempfile.TemporaryDirectory() as folder:
        path = rlds.write(Path(folder, "mine"), [PAYLOAD], like=EPISODE, old=old) / file
        content = json.loads(path.read_text())
        found = list(places(content))
        node, key = found[data.draw(st.integers(0, len(found) - 1))]
        node[key] = value
        path.write_text(json.dumps(content))
        with contextlib.suppress(DataError):
            read_all(path.parent)
