"""--into on datasets of both versions, whoever wrote them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import digests, official, sample
from support.plain import Plain
from support.recordings import JOINTS, TOP, all_joint_values, edit_info, joint_values, record
from support.stamps import read_stamp, stamps

import robodata
from robodata import Choose, Describe, Run


def assert_true_stats(stats, values):
    expected = {"min": values.min(0), "max": values.max(0), "mean": values.mean(0), "std": values.std(0)}
    expected.update({f"q{q:02}": np.quantile(values, q / 100, axis=0) for q in (1, 10, 50, 90, 99)})
    for name, figure in expected.items():
        assert np.allclose(stats[name], figure, atol=1e-4), name


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_dataset_of_another_tool_keeps_its_files_and_gets_true_statistics(version):
    record("ds", [5, 4], version=version, files={"README.md": "ours", ".git/HEAD": "main", "LICENSE": "MIT"})
    Path("ds/latest").symlink_to("README.md")
    before = digests("ds")
    record("new", [6], first=2, task=lambda episode, frame: "pick" if frame < 3 else "pour", files={"LICENSE": "GPL"})
    result = robodata.merge("new", into="ds", run=Run(verify=True))

    after = digests("ds")
    assert all(after[name] == digest for name, digest in before.items() if not name.startswith("meta/"))
    assert Path("ds/latest").is_symlink() and any("README.md" in notice for notice in result.notices)
    source = robodata.open("ds")
    assert source.record["version"] == version and not source.notices
    assert source.read(source.episodes[2]).tasks.tolist() == ["pick"] * 3 + ["pour"] * 3
    stats = json.loads(Path("ds/meta/stats.json").read_text())
    assert_true_stats(stats["action"], all_joint_values([5, 4, 6]))
    images = np.concatenate([stamps(episode, length) for episode, length in enumerate([5, 4, 6])]) / 255
    assert np.allclose(np.ravel(stats[TOP]["mean"]), images.mean(axis=(0, 1, 2)), atol=0.02)
    checked = robodata.validate("ds", "new", deep=True)
    assert not checked.findings and any("Another tool wrote 2 episodes" in line for line in checked.checked)
    assert not robodata.merge("new", into="ds").published


@pytest.mark.parametrize("name", ["g1_v21", "g1_v30"])
def test_a_public_dataset(name):
    shutil.copytree(sample(f"lerobot/{name}"), "ds", copy_function=shutil.copyfile)
    robodata.merge(sample("lerobot/g1_v21"), into="ds", choose=Choose(episodes="1"), describe=Describe(task="again"))
    assert len(robodata.open("ds").episodes) == 3
    assert robodata.validate("ds", sample("lerobot/g1_v21")).ok


def test_all_files_of_the_episode_table_get_the_fields_of_any():
    for number, fields in enumerate([{"score": 1}, {"score": 0.5, "by": 7}, {"by": "Ada"}]):
        source = record(f"day{number}", [3], first=number, cameras={})
        row = json.loads((source / "meta/episodes.jsonl").read_text())
        (source / "meta/episodes.jsonl").write_text(json.dumps({**row, **fields}))
        robodata.merge(source, into="ds")
    rows = Plain("ds").episodes
    assert [row["score"] for row in rows] == [1, 0.5, None]
    assert [row["by"] for row in rows] == [None, "7", "Ada"]


def stray_table(root):
    pq.write_table(pa.table({"index": [0]}), root / "data/chunk-000/file-001.parquet")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (stray_table, "file-001.parquet belongs to no episode"),
        (lambda root: edit_info(root, lambda info: info.update(total_frames=99)), "totals in meta/info.json"),
        (lambda root: edit_info(root, lambda info: info.update(codebase_version="v2.0")), "takes v3.0 and v2.1"),
        (lambda root: (root / "meta/robodata.json").write_text("{"), "provenance cannot be read"),
        (lambda root: (root / "meta/info.json").unlink(), "is not a LeRobot dataset"),
        (lambda root: (root / "data").symlink_to((root / "data").rename("elsewhere").resolve()), "data is a link"),
    ],
)
def test_a_dataset_that_cannot_be_extended_is_left_as_it_is(damage, message):
    robodata.convert(record("a", cameras={}), "ds")
    damage(Path("ds"))
    before = digests("ds")
    with pytest.raises(robodata.DataError, match=message):
        robodata.merge(record("b", first=2, cameras={}), into="ds")
    assert digests("ds") == before


def test_validate_finds_a_wrong_value_among_appended_episodes():
    for number, name in enumerate("ab"):
        robodata.merge(record(name, [4], first=number, cameras={}), into="ds")
    record("b", [4], first=5, cameras={})
    assert robodata.validate("ds", "a").ok
    assert {(e.code, e.episodes) for e in robodata.validate("ds", "b").errors} == {("value-differs", (1,))}


@pytest.mark.lerobot
def test_lerobot_and_robodata_take_turns_in_adding_to_a_dataset():
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    def record_with(dataset, episode, length):
        for values, image in zip(joint_values(episode, length), stamps(episode, length)):
            flag = np.array([episode > 0])
            dataset.add_frame({"observation.state": values, "action": values, "flag": flag, TOP: image, "task": "pour"})
        dataset.save_episode()
        dataset.finalize()

    def add(episode, length):
        source = record(f"day{episode}", [length], episode, extra={"flag": lambda _, frames: np.ones(frames, bool)})
        Path("edits.csv").write_text("episode,success\n0,yes\n")
        robodata.merge(source, into="ds", choose=Choose(edits="edits.csv"))

    joints = {"dtype": "float32", "shape": (4,), "names": list(JOINTS)}
    camera = {"dtype": "video", "shape": (48, 64, 3), "names": ["height", "width", "channels"]}
    flag = {"dtype": "bool", "shape": (1,), "names": None}
    features = {"observation.state": joints, "action": joints, "flag": flag, TOP: camera}
    lengths, root = [5, 6, 4, 3], Path("ds").resolve()
    record_with(LeRobotDataset.create("local/test", 30, features, root=root, robot_type="arm"), 0, 5)
    add(1, 6)
    official.load("ds")
    record_with(LeRobotDataset.resume("local/test", root=root), 2, 4)
    add(3, 3)

    for backend in official.BACKENDS:
        items = list(official.load("ds", backend))
        frames = [(episode, frame) for episode, length in enumerate(lengths) for frame in range(length)]
        assert [read_stamp(official.picture(item, TOP))[:2] for item in items] == frames
        assert [item["task"] for item in items] == [("pour", "pick")[episode % 2] for episode, _ in frames]
        assert np.array_equal([item["action"] for item in items], all_joint_values(lengths))
    meta = official.load("ds").meta
    assert list(meta.episodes["success"]) == [None, True, None, True]
    assert_true_stats(meta.stats["action"], all_joint_values(lengths))
    assert robodata.validate("ds", ["day1", "day3"]).ok
