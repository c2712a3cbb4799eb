"""Datasets that lerobot or other people wrote."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import digests, h2r, sample
from support.damage import cut, data_file, edit_cells, edit_json, repaint
from support.stamps import stamp

from robodata import Change, Describe, RobodataError, convert, validate


def found(result, severity="error"):
    return {finding.code for finding in result.findings if finding.severity == severity}


@pytest.mark.parametrize(
    ("name", "errors"),
    [
        ("g1_v21", set()),
        ("g1_v30", set()),
        ("so101_rosbag", set()),
        ("cr5_v21", {"timestamp-off-grid"}),
        ("koch_v21_novideo", {"camera-missing"}),
        ("reachy2_rerun_novideo", {"camera-missing", "total-stale"}),
        ("ioai_synthetic", {"meta-unreadable", "task-table"}),
        ("ioai_synthetic_v21_image", {"column-type"}),
        (
            "gr00t_gr1_v20",
            {"camera-missing", "column-missing", "data-unreadable", "timestamp-off-grid", "video-unreadable"},
        ),
    ],
)
def test_public_datasets(name, errors):
    assert found(validate(sample(f"lerobot/{name}"))) == errors


def test_faults_in_v21():
    convert(h2r.write_h2r("raw", [6, 7, 8, 9]), "out", to="lerobot-v2.1", change=Change(codec="h264"))
    videos = Path("out/videos/chunk-000", h2r.ROBOT)
    repaint(videos / "episode_000000.mp4", lambda pictures: pictures * 2)
    shutil.copy(videos / "episode_000001.mp4", videos / "episode_000002.mp4")
    edit_cells("out/data/chunk-000/episode_000003.parquet", "action", [4], lambda v: [99.0] * 7)
    edit_cells("out/data/chunk-000/episode_000001.parquet", "episode_index", range(7), lambda _: 0)
    named = {(finding.code, finding.episodes) for finding in validate("out").findings}
    assert named >= {("video-longer", (0,)), ("index-wrong", (1,)), ("video-short", (2,)), ("stats-wrong", (3,))}


def test_a_window_too_late_for_float32():
    convert(h2r.write_h2r("raw", [12]), "out", describe=Describe(src_fps=0.01), change=Change(codec="h264"))
    assert {finding.code for finding in validate("out").findings} == {"video-late"}


def test_without_lerobot_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "lerobot.datasets.lerobot_dataset", None)
    with pytest.raises(RobodataError, match=r"--lerobot needs (.|\n)*\[lerobot\]"):
        validate(".", lerobot=True)


@pytest.mark.lerobot
def test_what_lerobot_writes_and_edits_has_no_errors():
    from lerobot.datasets.aggregate import aggregate_datasets
    from lerobot.datasets.dataset_tools import delete_episodes
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    numbers = {"action": ("float32", (3,)), "far": ("float32", (2,)), "count": ("int64", (1,)), "done": ("bool", (1,))}
    picture = {"shape": (64, 64, 3), "names": ["height", "width", "channels"]}
    random = np.random.default_rng(0)
    for root, extra, kind in (("video", {}, "video"), ("image", {"grid": ("float32", (4, 3))}, "image")):
        features = {
            key: {"dtype": t, "shape": shape, "names": None} for key, (t, shape) in {**numbers, **extra}.items()
        }
        camera = {"observation.images.top": {"dtype": kind, **picture}}
        dataset = LeRobotDataset.create(
            "a/b", 30, {**features, **camera}, root=root, streaming_encoding=kind == "video"
        )
        for episode, length in enumerate((20, 31, 12)):
            for frame in range(length):
                values = {
                    key: random.normal(5 * episode, 1, f["shape"]).astype(f["dtype"]) for key, f in features.items()
                }
                values["far"] = 3000 + values["far"] / 100
                pictures = {"observation.images.top": stamp(episode, frame, 0, (64, 64))}
                dataset.add_frame({**values, **pictures, "task": f"task {episode % 2}"})
            dataset.save_episode()
        dataset.finalize()
    aggregate_datasets(["a/a", "a/b"], "a/c", [Path("video"), Path("video")], Path("both"))
    delete_episodes(LeRobotDataset("a/c", root="both"), [1], "fewer", "a/d")

    for root in ("video", "image", "both", "fewer"):
        result = validate(root, deep=True, lerobot=True)
        assert result.ok and "stats-quantiles" in found(result, "warning"), str(result)
    assert "Read 95 frames through lerobot's LeRobotDataset." in result.checked


@pytest.mark.lerobot
def test_what_lerobot_cannot_load_is_reported_and_left_alone():
    convert(h2r.write_h2r("raw", [6, 7]), "out", change=Change(codec="h264"))
    assert validate("out", lerobot=True).findings == ()
    for name in ("late", "cut", "old", "gone"):
        shutil.copytree("out", name)
    edit_cells(Path("late", data_file(0)), "timestamp", [9], lambda time: time + 0.01)
    cut(Path("cut", data_file(0)), 0.9)
    edit_json("old/meta/info.json", lambda info: info["features"].pop("action"))
    shutil.rmtree("gone/videos")
    assert ("lerobot-fails", (1,)) in {(f.code, f.episodes) for f in validate("late", lerobot=True).findings}
    for name in ("cut", "old", "gone"):
        before = digests(name)
        assert "lerobot-fails" in found(validate(name, lerobot=True))
        assert digests(name) == before
    convert("out", "v21", to="lerobot-v2.1")
    assert [finding.code for finding in validate("v21", lerobot=True).findings] == ["lerobot-version"]
