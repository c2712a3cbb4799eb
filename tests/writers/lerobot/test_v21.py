"""`--to lerobot-v2.1`: its files, the way back to v3, and a lerobot release that reads it."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import digests, sample
from support.plain import Plain, numbered
from support.recordings import B_FRAMES, PNG, TOP, WRIST, Cam, all_joint_values, decoded, record
from support.stamps import read_stamp

import robodata
from robodata import Choose

V21 = "lerobot-v2.1"
LENGTHS = [6, 1, 9, 4]
EXTRA = {
    "tactile": lambda episode, length: np.arange(length * 6, dtype=np.float32).reshape(length, 2, 3) + episode,
    "done": lambda episode, length: np.arange(length) == length - 1,
    "note": lambda episode, length: np.full(length, f"é{episode}"),
}


def task(episode, frame):
    return ("öffne", "close")[(episode + (frame > 2)) % 2]


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """One dataset as v3, and what it becomes as v2.1."""
    folder = tmp_path_factory.mktemp("versions")
    record(folder / "source", LENGTHS, cameras={TOP: B_FRAMES, WRIST: PNG}, task=task, extra=EXTRA)
    robodata.convert(folder / "source", folder / "v3")
    robodata.convert(folder / "v3", folder / "v21", to=V21)
    return folder / "v3", folder / "v21"


def test_the_layout(both):
    v3, v21 = both
    info = json.loads((v21 / "meta/info.json").read_text())
    totals = [info[f"total_{name}"] for name in ("episodes", "frames", "tasks", "videos", "chunks")]
    assert (info["codebase_version"], totals, info["splits"]) == ("v2.1", [4, 20, 2, 4, 1], {"train": "0:4"})
    assert lines(v21 / "meta/tasks.jsonl") == [{"task_index": 0, "task": "öffne"}, {"task_index": 1, "task": "close"}]
    assert lines(v21 / "meta/episodes.jsonl")[1:3] == [
        {"episode_index": 1, "tasks": ["close"], "length": 1},
        {"episode_index": 2, "tasks": ["öffne", "close"], "length": 9},
    ]
    for episode, stats in enumerate(lines(v21 / "meta/episodes_stats.jsonl")):
        rows = pq.read_table(v21 / info["data_path"].format(episode_chunk=0, episode_index=episode))
        assert rows["episode_index"].to_pylist() == [episode] * LENGTHS[episode]
        assert np.allclose(stats["stats"]["action"]["mean"], np.mean(rows["action"].to_pylist(), axis=0))
        assert np.shape(stats["stats"][TOP]["std"]) == (3, 1, 1)
    assert np.array_equal(decoded(v21, TOP), Plain(v3).pictures(TOP))


def test_the_way_back_to_v3_loses_nothing(both):
    v3, v21 = both
    robodata.convert(v21, "back")
    first, back = Plain(v3), Plain("back")
    assert back.info == first.info and back.episodes == first.episodes and back.rows.equals(first.rows)
    assert digests("back/videos") == digests(v3 / "videos")
    for key, figures in first.stats.items():
        for name, values in figures.items():  # a camera's quantiles are pooled from its episodes' stored ones
            assert np.allclose(back.stats[key][name], values, atol=0.3 if key in (TOP, WRIST) and "q" in name else 1e-9)


def test_a_real_recording_comes_back_bit_for_bit():
    source, key = sample("lerobot/g1_v30"), "observation.images.cam_high"
    notices = robodata.convert(source, "old", to=V21).notices + robodata.convert("old", "back").notices
    assert not any("re-encoded" in notice for notice in notices)
    assert packets("back", key) == packets("old", key) == packets(source, key)
    rows = pq.read_table(source / "data/chunk-000/file-000.parquet")
    for name in rows.column_names:
        assert np.allclose(Plain("back").column(name), rows[name].to_pylist(), rtol=1e-7, atol=0), name


def packets(folder, key):
    import av

    found = []
    for path in sorted(path for path in Path(folder).rglob("*.mp4") if key in path.parts):
        with av.open(str(path)) as container:
            found += [bytes(packet) for packet in container.demux(video=0) if packet.size]
    return found


def test_only_episodes_cut_between_keyframes_are_encoded_and_that_is_said():
    lengths = [12, 5, 7, 12]
    record("a", lengths, version="v3.0", cameras={TOP: B_FRAMES, WRIST: Cam(options={"g": "1"})})
    (notice,) = [text for text in robodata.convert("a", "out", to=V21).notices if "re-encoded" in text]
    assert f"{TOP} is re-encoded, because the episode is cut between keyframes" in notice
    pictures, source = decoded("out", TOP), decoded("a", TOP)
    assert [read_stamp(picture) for picture in pictures] == numbered(lengths)
    assert np.array_equal(pictures[:12] + pictures[24:], source[:12] + source[24:])
    assert packets("out", WRIST) == packets("a", WRIST)


def test_a_thousand_and_first_episode_opens_a_new_chunk():
    record("a", [1] * 1001, version="v3.0", cameras={})
    robodata.convert("a", "out", to=V21)
    assert pq.read_table("out/data/chunk-001/episode_001000.parquet")["index"].to_pylist() == [1000]
    assert json.loads(Path("out/meta/info.json").read_text())["total_chunks"] == 2


def test_gr00t_keeps_its_modality_file_and_annotations():
    source = sample("lerobot/gr00t_gr1_v20")
    robodata.convert(source, "out", to=V21, choose=Choose(episodes="3-4", drop=("observation.images.egoview",)))
    assert Path("out/meta/modality.json").read_bytes() == (source / "meta/modality.json").read_bytes()
    assert "q99" in json.loads(Path("out/meta/stats.json").read_text())["action"]

    def texts(folder, episode, key):
        tasks = {row["task_index"]: row["task"] for row in lines(f"{folder}/meta/tasks.jsonl")}
        rows = pq.read_table(f"{folder}/data/chunk-000/episode_{episode:06d}.parquet")
        return [tasks[number] for number in rows[key].to_pylist()]

    for key in ("task_index", "annotation.human.action.task_description", "annotation.human.validity"):
        assert [texts("out", at, key) for at in (0, 1)] == [texts(source, at, key) for at in (3, 4)]


@pytest.mark.optin
@pytest.mark.parametrize("backend", ["pyav", "torchcodec"])
def test_lerobot_0_3_loads_every_frame(both, backend, monkeypatch):
    lerobot = pytest.importorskip("lerobot.datasets.lerobot_dataset")
    if lerobot.CODEBASE_VERSION != "v2.1":
        pytest.skip("needs lerobot 0.3")
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", Path("cache").resolve())
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    dataset, state = lerobot.LeRobotDataset("local/test", both[1], video_backend=backend), all_joint_values(LENGTHS)
    assert len(dataset) == len(state)
    for index, (episode, frame, _) in enumerate(numbered(LENGTHS)):
        item = dataset[index]
        for camera, key in enumerate((TOP, WRIST)):
            assert read_stamp((item[key].permute(1, 2, 0) * 255).round().byte().numpy()) == (episode, frame, camera)
        assert (item["index"], item["episode_index"], item["task"]) == (index, episode, task(episode, frame))
        assert np.array_equal(item["action"], state[index])
        for key, make in EXTRA.items():
            assert np.array_equal(item[key], make(episode, LENGTHS[episode])[frame]), key
    assert np.allclose(dataset.meta.stats["action"]["std"], state.std(axis=0))
