import json
import shutil
import sys
import uuid
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
import support
from support import advice
from support.exports import clip_pictures, clip_stamps, origins, robometer_rows, stand_in_text_model
from support.h2r import write_episode, write_h2r
from support.recordings import record
from support.stamps import stamps

import robodata
from robodata.errors import DataError, RobodataError, UsageError
from robodata.options import Arms, Change, Choose, Describe, Export, Run
from robodata.writers.robometer.clips import clip_size, picked_frames
from robodata.writers.robometer.embed import load_model, tried_width
from robodata.writers.robometer.table import Layout, View

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TASK = Describe(task="stack the cups")
EIGHT_OF_100 = [0, 14, 28, 42, 56, 70, 84, 99]


@pytest.fixture
def model(tmp_path, monkeypatch):
    return stand_in_text_model(tmp_path / "model", monkeypatch)


@pytest.fixture
def export(model):
    def run(source, output="out", settings=None, **options):
        settings = Export(**{"text_model": model, "max_frames": 8, **(settings or {})})
        return robodata.convert(source, output, to="robometer", export=settings, **options)

    return run


def test_failed_episodes_are_labelled_and_other_fields_are_named_as_left_out(export):
    path = record("a", [6, 7]) / "meta/episodes.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    path.write_text("".join(json.dumps({**row, "success": at == 0, "seed": 3}) + "\n" for at, row in enumerate(rows)))
    notices = export("a").notices
    assert [row["quality_label"] for row in robometer_rows("out", "a")] == ["successful", "failure"]
    assert len([notice for notice in notices if "left out (seed)" in notice]) == 1


def test_frame_picks():
    assert picked_frames(100, 8).tolist() == EIGHT_OF_100
    assert picked_frames(5, 64).tolist() == picked_frames(5, -1).tolist() == [0, 1, 2, 3, 4]
    assert picked_frames(9, 1).tolist() == [0]
    differing = [n for n in range(65, 200) if (picked_frames(n, 64) != np.arange(64) * (n - 1) // 63).any()]
    assert differing[0] == 154


def test_clip_sizes():
    sizes = {(640, 480): (320, 240), (1280, 720): (426, 240), (128, 128): (240, 240), (213, 171): (298, 240)}
    sizes |= {(480, 640): (240, 320), (426, 240): (426, 240), (427, 240): (428, 240)}
    assert {size: clip_size(*size) for size in sizes} == sizes


def test_folders_hold_a_thousand():
    views = (View("a", False), View("b", True))
    assert Layout("H2R", views, True, ()).clip_path(1234, 1) == "h2r/shard_0001/episode_001234/clip@robot.mp4"
    assert Layout("Set", views, False, ()).clip_path(6000, 1) == "set/batch_0012/trajectory_12001.mp4"


def test_h2r_gives_a_human_and_a_robot_row(export, model):
    write_h2r("data/cups", [100, 6])
    write_h2r("data/roll", [7], first=2)
    write_episode("data/wipe/episode_0.hdf5", 3, 4, changes={"qpos": np.full((4, 7), np.nan)})
    Path("tasks.json").write_text(json.dumps({"cups": "stack the cups", "wipe": "wipe"}))
    with advice.paused():  # a second run would embed the texts again, which is counted below
        result = export("data", describe=Describe(tasks="tasks.json"))
    rows = robometer_rows("out", "h2r")

    assert [row["frames"] for row in rows] == [
        f"h2r/shard_0000/episode_00000{episode}/clip@{who}.mp4" for episode in range(3) for who in ("human", "robot")
    ]
    picks = [(0, EIGHT_OF_100), (1, range(6)), (3, range(4))]
    assert [clip_stamps(Path("out", row["frames"])) for row in rows] == [
        [(episode, frame, camera) for frame in frames] for episode, frames in picks for camera in (0, 1)
    ]
    assert [row["is_robot"] for row in rows] == [False, True] * 3
    assert [row["task"] for row in rows] == ["stack the cups"] * 4 + ["wipe"] * 2
    assert all(row["lang_vector"] == [len(row["task"])] * 384 for row in rows)
    assert {(row["data_source"], row["quality_label"]) for row in rows} == {("h2r", "successful")}
    encoded = (model / "encoded.txt").read_text().splitlines()
    assert (encoded.count("stack the cups"), encoded.count("wipe")) == (1, 1)
    assert [(row["length"], row["source_frames"]) for row in origins("out")] == [
        (8, EIGHT_OF_100),
        (6, None),
        (4, None),
    ]
    said = "\n".join(result.notices)
    assert "1 episode without a task text, left out: roll" in said
    assert "take their folder's name" not in said
    assert "1 episode thinned to 8 frames" in said
    assert "drops clips of 5 frames or fewer" in said

    clip = Path("out", rows[0]["frames"])
    with av.open(str(clip)) as container:
        (stream,) = container.streams
        codec = stream.codec_context
        form = (codec.name, codec.profile, codec.pix_fmt, codec.width, codec.height, stream.average_rate)
    assert form == ("h264", "High", "yuv420p", 320, 240, 10)
    content = clip.read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    assert all(default in content for default in (b" crf=23.0 ", b" keyint=250 ", b" subme=7 "))


def test_ids_are_unique_and_stay_the_same(export):
    source = write_h2r("data", [2, 2, 2])
    export(source, "all", describe=TASK)
    export(source, "last", describe=TASK, choose=Choose(episodes="2"))
    export([source, source], "twice", describe=TASK)
    every, last, twice = ([row["id"] for row in robometer_rows(out, "h2r")] for out in ("all", "last", "twice"))
    assert last == every[4:]
    assert twice[:6] == every
    assert len({uuid.UUID(text) for text in twice}) == 12


def test_other_sources_give_a_robot_row_for_each_camera(export):
    robodata.convert(write_h2r("data", [12, 3]), "source", describe=TASK, change=Change(codec="h264"))
    settings = {"name": "My.Set", "max_frames": 3, "playback_fps": 4}
    result = export("source", settings=settings, arms=Arms(arm="stride_2"), change=Change(size="96x64", crf=30))
    rows = robometer_rows("out", "my.set")
    assert [row["frames"] for row in rows] == [f"my.set/batch_0000/trajectory_000{row}.mp4" for row in range(4)]
    assert {(row["data_source"], row["is_robot"]) for row in rows} == {("My.Set", True)}
    frames = origins("out")[0]["source_frames"]
    assert len(frames) == 3 and frames[1] >= 4
    clip = Path("out", rows[1]["frames"])
    assert clip_stamps(clip) == [(0, frame, 1) for frame in frames]
    assert clip_pictures(clip)[0].shape == (64, 96, 3)
    assert b" crf=30.0 " in clip.read_bytes()
    with av.open(str(clip)) as container:
        assert container.streams[0].average_rate == 4
    assert any("--robot human" in notice for notice in result.notices)


def test_only_the_chosen_frames_are_read_and_a_failed_episode_leaves_nothing(export):
    for episode, damaged in enumerate([[14], sorted(set(range(100)) - set(EIGHT_OF_100))]):
        write_episode(f"data/episode_{episode}.hdf5", episode, 100, changes={"cam_data/robot_camera": None})
        with h5py.File(f"data/episode_{episode}.hdf5", "a") as file:
            pictures = stamps(episode, 100, 1)[..., ::-1]
            storage = {"chunks": (1, 48, 64, 3), "compression": "gzip"}
            dataset = file.create_dataset("cam_data/robot_camera", data=pictures, **storage)
            for frame in damaged:
                dataset.id.write_direct_chunk((frame, 0, 0, 0), b"not gzip")
    result = export("data", describe=TASK, run=Run(on_error="skip"))
    assert "image 14 cannot be read" in result.skipped[0]
    clips = sorted(Path("out").rglob("*.mp4"))
    assert [clip_stamps(clip) for clip in clips] == [[(1, at, camera) for at in EIGHT_OF_100] for camera in (0, 1)]


def test_shards_give_the_same_files(export):
    source = write_h2r("data", [40, 40, 40])
    export(source, "whole", {"max_frames": -1}, describe=TASK)
    for shard in range(2):
        export(source, "parts", {"max_frames": -1}, describe=TASK, run=Run(shard=f"{shard}/2"))
    robodata.finalize("parts")
    assert support.digests("parts/h2r") == support.digests("whole/h2r")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"describe": Describe()}, DataError, "no episode has a task text\n.*--task TEXT"),
        ({"choose": Choose(cameras="none")}, DataError, "has no colour camera"),
        ({"settings": {"max_frames": 0}}, UsageError, "--max-frames must be"),
        ({"settings": {"name": "../up"}}, UsageError, "--name takes"),
        ({"settings": {"name": "Meta"}}, UsageError, "cannot be called Meta"),
        ({"settings": {"text_model": "./absent"}}, DataError, "absent: no such folder"),
        ({"settings": {"text_model": "data"}}, DataError, "is not a sentence-transformers model"),
        ({"change": Change(codec="av1")}, UsageError, "writes H.264"),
        ({"change": Change(size="65x48")}, UsageError, "even sides"),
        ({"change": Change(images=True)}, UsageError, "--images does not apply"),
    ],
)
def test_refused_before_any_work(export, options, error, message):
    with pytest.raises(error, match=message):
        export(write_h2r("data", [2]), **{"describe": TASK, **options})
    assert sorted(path.name for path in Path().iterdir()) == ["data", "model"]


def test_a_model_with_code_of_its_own_is_refused(export, model):
    (model / "modules.json").write_text('[{"type": "custom.Module"}]')
    with pytest.raises(DataError, match=r"code of its own \(custom.Module\)"):
        export(write_h2r("data", [2]), describe=TASK)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(RobodataError, match=r"\[robometer\]"):
        robodata.convert(write_h2r("data", [2]), "out", to="robometer", describe=TASK)
    assert [path.name for path in Path().iterdir()] == ["data"]


@pytest.mark.extras
def test_the_real_model_and_both_loaders():
    import datasets

    tasks = ["pick up the red cube", "grab the red block", "wipe the table"]
    Path("tasks.json").write_text(json.dumps(dict(enumerate(tasks))))
    support.robodata(
        "convert", write_h2r("data", [6] * 3), "--to", "robometer", "--tasks", "tasks.json", "--name", "007"
    )
    root = Path("data_robometer").resolve()
    value, floats = datasets.Value, datasets.List(datasets.Value("float32"))
    columns = {"id": value("string"), "task": value("string"), "lang_vector": floats, "data_source": value("string")}
    columns |= {"frames": value("string"), "is_robot": value("bool"), "quality_label": value("string")}
    columns |= {"preference_group_id": value("string"), "preference_rank": value("int64")}
    columns |= {"partial_success": value("float32")}
    for table in (
        datasets.load_dataset(str(root), split="train", cache_dir="cache"),
        datasets.load_dataset(str(root), "007", split="train", cache_dir="cache"),
        datasets.load_from_disk(root / "007"),
    ):
        assert list(table.features.items()) == list(columns.items())
        assert table.to_list() == robometer_rows(root, "007")
    assert list(table["task"])[::2] == tasks
    assert all((root / path).is_file() for path in table["frames"])
    np.testing.assert_allclose(np.array(list(table["lang_vector"]))[::2], _mean_pooled(tasks), atol=1e-5)


def _mean_pooled(texts):
    """The model's vectors without sentence-transformers: its BERT's outputs, averaged and scaled to unit length."""
    from transformers import AutoModel, AutoTokenizer

    tokens, bert = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
    means = np.array([bert(**tokens(text, return_tensors="pt"))[0][0].mean(0).detach().numpy() for text in texts])
    return means / np.linalg.norm(means, axis=1, keepdims=True)


@pytest.mark.extras
def test_a_model_that_cannot_be_downloaded_is_reported_before_any_work(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "cache")}
    result = support.robodata("convert", write_h2r("data", [2]), "--to=robometer", "--task=a", status=1, env=offline)
    assert f"{MODEL}: the sentence model cannot be loaded" in result.stderr
    assert not list(Path().glob("*robometer*"))


@pytest.mark.extras
def test_weights_of_another_model_are_noticed():
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import save_file

    for file in ("modules.json", "config.json", "tokenizer.json", "tokenizer_config.json", "1_Pooling/config.json"):
        Path("model", file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(hf_hub_download(MODEL, file), Path("model", file))
    save_file({"conv.weight": np.zeros(3, np.float32)}, "model/model.safetensors", {"format": "pt"})
    with pytest.raises(DataError, match="the weights are not those of the model"):
        tried_width("model", load_model("model"))
    assert tried_width(MODEL, load_model(MODEL)) == 384
