"""Damaged shards and metadata: each fault names its file, its record and its cause."""

import struct
import sys
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from support import rlds
from support.rlds import Stored, node
from support.stamps import stamp

import robodata as api
from robodata.errors import DataError, RobodataError
from robodata.formats.rlds import records
from robodata.options import Choose, Describe, Run

GOOD = rlds.episode()
RECORD = rlds.framed(rlds.example(rlds.lists(GOOD)))
JPEG = rlds.picture_file(stamp(0, 0), "JPEG")
SHARD = "mine-train.tfrecord-00000-of-00001"
IMAGE = "steps/observation/image"


def plan(**options):
    return api.convert("mine", "out", describe=Describe(src_fps=10), run=Run(dry_run=True), **options)


def changed(**lists):
    """A record in which some keys hold other lists, or with None are absent."""
    lists = {**rlds.lists(GOOD), **{key.replace("__", "/"): value for key, value in lists.items()}}
    return rlds.framed(rlds.example({key: value for key, value in lists.items() if value is not None}))


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def with_second_record(data):
    folder = rlds.write("mine", [GOOD] * 2)
    (folder / SHARD).write_bytes(RECORD + data)
    return api.open("mine")


def giant_png():
    data = bytearray(rlds.picture_file(stamp(0, 0)))
    data[16:24] = struct.pack(">II", 9000, 9000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


BAD_RECORDS = {
    "it ends after 1 record": b"",
    "truncated within the record's header": RECORD[:7],
    "lacks its last 5 bytes": RECORD[:-5],
    "length has a bad CRC": flipped(RECORD, 2),
    "the record has a bad CRC": flipped(RECORD, 500),
    "claims 4,611,686,018,427,387,904 bytes, over the limit": rlds.checked(struct.pack("<Q", 1 << 62)) + RECORD,
    "lacks its last 1,073,741,828 bytes": rlds.checked(struct.pack("<Q", 1 << 30)),
    "is not a tf.train.Example": rlds.framed(b"\x0a\xff\x01 and so on"),
    "the episode has no frames": rlds.framed(rlds.example(rlds.lists(rlds.episode(0, 0)))),
    "its keys are label": rlds.framed(rlds.example({"label": np.array([1])})),
    "the record has no steps/action": changed(steps__action=None),
    "steps/action holds integers, not floats": changed(steps__action=np.arange(21)),
    "steps/action has 18 values, not the 21 of 3 steps of float32[7]": changed(steps__action=np.zeros(18)),
    "episode_id holds 1099511627776, which is no int32": changed(episode_id=np.array([1 << 40])),
    "the record has no steps/language_instruction": changed(steps__language_instruction=None),
    f"{IMAGE} has 2 values, not the 3": changed(**{IMAGE: [JPEG] * 2}),
    "image 1 cannot be decoded: the JPEG is truncated": changed(**{IMAGE: [JPEG, JPEG[:-40], JPEG]}),
    "image 2 cannot be decoded: the JPEG is broken": changed(**{IMAGE: [JPEG, JPEG, JPEG[:-150] + JPEG[-2:]]}),
    "image 0 cannot be decoded: it is not an image file": changed(**{IMAGE: [b"", JPEG, JPEG]}),
    "an image of 9000x9000 is over the limit": changed(**{IMAGE: [giant_png()] * 3}),
    "image 0 is not a file of uint8 pixels": changed(**{IMAGE: [rlds.picture_file(np.ones((48, 64), "u2"))] * 3}),
}


@pytest.mark.parametrize("cause", BAD_RECORDS)
def test_a_bad_record(cause):
    source = with_second_record(BAD_RECORDS[cause])
    assert source.read(source.episodes[0]).length == 3
    with pytest.raises(DataError) as caught:
        rlds.pictures(source.read(source.episodes[1]), "observation.images.image")
    assert f"{SHARD} (record 1)" in str(caught.value) and cause in str(caught.value)


def test_truncation_is_found_before_the_work_starts():
    (rlds.write("mine", [GOOD] * 4) / SHARD).write_bytes((RECORD * 4)[: len(RECORD) + 99])
    with pytest.raises(DataError, match=r"\(records 1 to 3\): the shard is truncated"):
        plan()


def test_a_schema_that_does_not_match_is_found_before_the_work_starts_and_drop_settles_it():
    rlds.write("mine", [GOOD] * 2, like=rlds.episode(reward=np.zeros(3, np.float32)))
    with pytest.raises(DataError, match=r"(?s)record 0.*has no steps/reward.*--drop reward"):
        plan()
    assert api.convert("mine", "out", describe=Describe(src_fps=10), choose=Choose(drop="reward")).frames == 6


@pytest.mark.parametrize("matching", [0, 10])
def test_skipping_is_offered_only_if_some_records_match_the_schema(matching):
    whole = rlds.episode(reward=np.zeros(3, np.float32))
    rlds.write("mine", [GOOD] * 20 + [whole] * matching, like=whole)
    with pytest.raises(DataError, match="--drop reward") as caught:
        plan()
    assert ("--on-error skip" in str(caught.value)) == bool(matching)


def test_listing_reads_one_record_and_loading_follows_each_header_once(monkeypatch):
    rlds.write("mine", {"train": [[GOOD] * 20] * 3})
    headers, real = [], records._payload_bytes
    monkeypatch.setattr(records, "_payload_bytes", lambda *given: headers.append(given) or real(*given))
    source = api.open("mine")
    assert len(headers) == 1 and {ref.length for ref in source.episodes} == {3}
    for ref in source.episodes[35:25:-1]:
        source.read(ref)
    assert len(headers) == 1 + 16


def test_records_after_a_damaged_header_say_where_the_damage_is():
    (rlds.write("mine", [GOOD] * 3) / SHARD).write_bytes(RECORD + flipped(RECORD, 0) + RECORD)
    source = api.open("mine")
    with pytest.raises(DataError, match="cannot be reached; at record 1, the record's length has a bad CRC"):
        source.read(source.episodes[2])


def test_records_that_the_metadata_does_not_list_are_mentioned():
    source = with_second_record(RECORD * 2)
    assert not source.read(source.episodes[0]).notices
    assert "goes on after the last record" in source.read(source.episodes[1]).notices[0]


def test_zlib_data_cannot_grow_beyond_their_declared_size():
    episode = rlds.episode(force=Stored(np.zeros((3, 2), np.float32), "zlib"))
    bomb = zlib.compress(bytes(64 << 20), 1)
    rlds.write("mine", [episode, rlds.example({**rlds.lists(episode), "steps/force": [bomb] * 3})])
    source = api.open("mine")
    tracemalloc.start()
    with pytest.raises(DataError, match=r"needs 8 bytes for float32\[2\], but value 0 has more"):
        source.read(source.episodes[1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 << 20


def nested(depth):
    return node("Text", "text", {}) if not depth else node("D", "featuresDict", {"features": {"a": nested(depth - 1)}})


def with_texts(names):
    return lambda data: data["featuresDict"]["features"].update(dict.fromkeys(names, nested(0)))


def split_with(**entries):
    return lambda info: info["splits"][0].update(entries)


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("dataset_info.json", split_with(filepathTemplate="../{SPLIT}"), "would not be a file inside"),
        ("dataset_info.json", lambda info: info.update(name="/mine"), "would not be a file inside"),
        ("dataset_info.json", split_with(filepathTemplate="a", shardLengths=[1, 1]), "two shards the same name"),
        ("dataset_info.json", split_with(shardLengths=["99999999999"]), "over the limit of 5,000,000"),
        ("dataset_info.json", split_with(shardLengths=["-1"]), "not a whole number"),
        ("dataset_info.json", lambda info: info.pop("splits"), "lists no episodes"),
        ("dataset_info.json", lambda info: info.update(fileFormat="riegeli"), "only tfrecord and array_record"),
        ("dataset_info.json", split_with(shardLengths=[0] * 100_001), "shards, over the limit of 100,000"),
        ("dataset_info.json", split_with(name="a" * 250), "over the limit of 249 characters"),
        ("dataset_info.json", lambda info: info.update(splits=info["splits"] * 1001), "over the limit of 1,000"),
        ("dataset_info.json", lambda info: info.update(splits=info["splits"] * 2), "two splits list the shard"),
        ("features.json", with_texts(map(str, range(10_001))), "over the limit of 10,000 features"),
        ("features.json", with_texts(["a" * 1001]), "over the limit of 1,000 characters"),
        ("features.json", with_texts(["\ud800"]), "half of a Unicode surrogate pair"),
        ("features.json", lambda data: data["featuresDict"]["features"].pop("steps"), "is not RLDS"),
        ("features.json", lambda data: data["featuresDict"]["features"].update(a=nested(40)), "more than 32 deep"),
        ("features.json", lambda data: data["featuresDict"]["features"].update(a={"tensor": {}}), "a: `dtype` is"),
    ],
)
def test_bad_metadata(file, change, cause):
    rlds.edit_json(rlds.write("mine", [GOOD]) / file, change)
    with pytest.raises(DataError, match=f"{file}: .*{cause}"):
        api.open("mine")


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("features.json", None, "has no features.json"),
        ("dataset_info.json", None, "has no dataset_info.json"),
        ("features.json", b"[" * 100_000, "is not valid JSON"),
        (SHARD, b"", "the shard is empty"),
        (SHARD, b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=range(5),
)
def test_absent_and_foreign_files(file, content, cause):
    path = rlds.write("mine", [GOOD]) / file
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(DataError, match=cause):
        plan()


def test_damaged_array_records():
    pytest.importorskip("array_record")
    folder = rlds.write("mine", {"train": [[GOOD] * 2] * 2}, container="array_record")
    damaged, cut = rlds.shards(folder)
    damaged.write_bytes(flipped(damaged.read_bytes(), 300))
    cut.write_bytes(cut.read_bytes()[:5000])
    source = api.open("mine")
    assert "the shard is damaged" in source.episodes[0].faults[0].cause
    assert source.read(source.episodes[1]).length == 3
    with pytest.raises(DataError, match=r"00001-of-00002 \(record 0\): the shard is truncated"):
        source.read(source.episodes[2])


def test_array_records_without_the_extra(monkeypatch):
    folder = rlds.write("mine", [GOOD])
    rlds.edit_json(folder / "dataset_info.json", lambda info: info.update(fileFormat="array_record"))
    Path(folder, SHARD).rename(folder / SHARD.replace("tfrecord", "array_record"))
    monkeypatch.setitem(sys.modules, "array_record.python.array_record_module", None)
    with pytest.raises(RobodataError, match=r"pip install .*\[arrayrecord\]"):
        api.open("mine")


def test_a_camera_declared_too_large_is_refused_before_any_encoder_sees_it():
    giant = Stored(np.zeros((3, 16, 16, 3), np.uint8), "PNG", (90_000, 90_000, 3))
    rlds.write("mine", [rlds.episode(observation={"image": giant})])
    with pytest.raises(
        DataError, match=r"features.json: observation.images.image is 90000x90000 colour, over the limit"
    ):
        plan()
