"""RLDS from the command line, and what lerobot makes of the result."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import digests, official, rlds, robodata, sample
from support.plain import Plain, numbered
from support.rlds import Stored

import robodata as api
from robodata.options import Change, Describe

IMAGE = "observation.images.image"


def test_an_unknown_dataset_converts_once_it_has_a_rate():
    lengths = [3, 5, 1, 4, 2]
    one = [rlds.episode(number, length) for number, length in enumerate(lengths)]
    rlds.write("mine", {"train": [one[:2], [], one[2:4]], "val": [one[4:]]})
    before = digests("mine")
    assert "pass --src-fps N" in robodata("convert", "mine", status=1).stderr

    result = robodata("convert", "mine", "--src-fps", 10)
    assert "observation.state=observation/state, action=action, task=language_instruction" in result.stderr
    out = Plain("mine_lerobot")
    assert out.stamps(IMAGE) == numbered(lengths) and digests("mine") == before
    assert np.array_equal(out.column("action")[3:8], -rlds.state(1, 5))
    assert out.tasks() == [f"task {number}" for number, length in enumerate(lengths) for _ in range(length)]
    assert out.column("episode_id").tolist() == np.repeat(range(5), lengths).tolist()
    assert out.info["splits"] == {"train": "0:4", "val": "4:5"}
    origin = out.origins[3]
    assert (origin["source_file"], origin["source_key"]) == ("mine-train.tfrecord-00002-of-00003", "record 1")


def test_a_partial_download_converts_what_is_there_when_asked_to():
    folder = rlds.write("part", {"train": [[rlds.episode(2 * at), rlds.episode(2 * at + 1)] for at in range(4)]})
    first, _, cut, last = rlds.shards(folder)
    first.unlink()
    cut.write_bytes(cut.read_bytes()[:-100])
    last.write_bytes(last.read_bytes().replace(b"task 6", b"task 9"))
    refused = robodata("convert", "part", "--src-fps", 10, status=1).stderr
    assert refused.count(f"{first}: the shard is missing") == 1 and "--on-error skip" in refused

    robodata("convert", "part", "--src-fps", 10, "--on-error", "skip")
    out = Plain("part_lerobot")
    assert out.stamps(IMAGE) == numbered([3] * 4, episodes=[2, 3, 4, 7])
    assert [origin["source_episode"] for origin in out.origins] == [2, 3, 4, 7]


def test_reading_imports_no_tensorflow_and_detection_no_protobuf():
    rlds.write("mine", [rlds.episode()])
    script = """
import sys, pathlib, robodata, robodata.readers.rlds as reader
assert reader.detect(pathlib.Path("mine")) and "google.protobuf" not in sys.modules
source = robodata.open("mine")
assert source.read(source.episodes[0]).length == 3
assert not [name for name in sys.modules if name.startswith("tensorflow")]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.lerobot
def test_lerobot_loads_octo_bridge_whole():
    folder = sample("rlds/octo_bridge")
    api.convert(folder, "out")
    source, dataset = api.open(folder), official.load("out", "torchcodec")
    assert (len(dataset), dataset.num_episodes, dataset.fps) == (500, 50, 5)
    for number, ref in enumerate(source.episodes):
        episode = source.read(ref)
        pictures = {key: rlds.pictures(episode, key).astype(int) for key in episode.cameras}
        for frame in range(10):
            item = dataset[10 * number + frame]
            assert item["task"] == episode.tasks[frame]
            for key in ("action", "observation.state", "language_embedding"):
                assert np.array_equal(item[key], episode.columns[key][frame])
            for key, wanted in pictures.items():
                assert np.abs(official.picture(item, key) - wanted[frame]).mean() < 10


@pytest.mark.lerobot
def test_lerobot_reads_depth_back_exactly_with_its_unit():
    random = np.random.default_rng(0)
    millimetres = random.integers(0, 65536, (3, 20, 24, 1), np.uint16)
    metres = random.random((3, 20, 24, 1), np.float32) * 5
    depth = {"depth_mm": Stored(millimetres, "PNG"), "depth_m": Stored(metres, "PNG"), "depth_raw": metres[..., 0]}
    rlds.write("mine", [rlds.episode(observation=depth, language_instruction=np.full(3, ""))])
    api.convert("mine", "out", describe=Describe(src_fps=10), change=Change(depth=True))
    for unit, wanted, names in (("mm", millimetres, ["depth_mm"]), ("m", metres, ["depth_m", "depth_raw"])):
        dataset = official.load(Path("out"), depth_output_unit=unit)
        for key in (f"observation.images.{name}" for name in names):
            assert dataset.meta.features[key]["info"]["depth_unit"] == unit
            assert np.array_equal([dataset[frame][key][0].numpy() for frame in range(3)], wanted[..., 0])
