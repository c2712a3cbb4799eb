"""--into follows the options that the dataset recorded, and refuses what does not fit before any work."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import digests, h2r, rlds
from support.plain import Plain, numbered
from support.recordings import JOINTS, PNG, TOP, WRIST, Cam, all_joint_values, record

import robodata
from robodata import Arms, Change, Choose, Describe, Run
from robodata.video.mp4 import read_track

RECIPE = {
    "describe": Describe(orient="flip", task="pick"),
    "choose": Choose(rename=["human=head"], drop=["robot"]),
    "change": Change(codec="h264", crf=18, gop=3, fps=15, size="32x24", transform=["action[0:6]=deg2rad"]),
    "arms": Arms(arm="stride_2"),
}


def test_a_later_run_writes_what_one_run_with_the_same_options_does():
    h2r.write_h2r("raw", [12])
    robodata.convert("raw", into="ds", **RECIPE)
    h2r.write_episode("raw/episode_1.hdf5", 1, 16)
    (result,) = robodata.resample("raw", into="ds", run=Run(verify=True))
    assert "--transform 'action[0:6]=deg2rad'" in result.notices[0]
    robodata.convert("raw", "whole", **RECIPE)
    appended, whole = Plain("ds"), Plain("whole")
    assert appended.rows.equals(whole.rows) and appended.info == whole.info and appended.tasks() == whole.tasks()
    assert np.array_equal(appended.pictures("observation.images.head"), whole.pictures("observation.images.head"))
    for key, figures in whole.stats.items():
        for name, values in figures.items():
            if not ("images" in key and name.startswith("q")):  # those are pooled from a few quantiles of each part
                assert np.allclose(appended.stats[key][name], values), (key, name)


def test_another_source_follows_the_recipe_of_its_format_only():
    robodata.convert(h2r.write_h2r("mon", [4]), into="ds", describe=Describe(task="pick"), change=RECIPE["change"])
    robodata.convert(h2r.write_h2r("tue", [4], first=1), into="ds")
    robodata.convert(h2r.write_h2r("wed", [4], first=2), "ready", change=RECIPE["change"])
    robodata.merge("ready", into="ds")  # in radians already
    expected = np.concatenate([np.deg2rad(h2r.arrays(day, 4)["action"][::2, :6]) for day in range(3)])
    assert np.allclose(Plain("ds").column("action")[:, :6], expected)
    assert Plain("ds").task_table == ["pick", "tue", "wed"]
    assert robodata.validate("ds", ["mon", "tue", "wed"]).ok


def test_a_mapping_file_is_followed_from_another_folder_and_after_it_is_gone(monkeypatch):
    Path("lab.toml").write_text('state = "qpos"\n')
    robodata.convert(
        h2r.write_h2r("raw", [4]), into="ds", describe=Describe(map="lab.toml"), change=Change(codec="h264")
    )
    monkeypatch.chdir("raw")
    for number in (1, 2):
        h2r.write_episode(f"episode_{number}.hdf5", number, 4)
        robodata.convert(".", into="../ds")
        Path("../lab.toml").unlink(missing_ok=True)
    expected = np.concatenate([h2r.arrays(number, 4)["qpos"] for number in range(3)])
    assert np.array_equal(Plain("../ds").column("observation.state"), expected)
    assert robodata.validate("../ds", ".").ok


def test_the_options_of_one_source_are_followed_for_it_alone():
    robodata.merge(record("radians", [4], cameras={}, joints=np.deg2rad), into="ds")
    record("degrees", [4], first=1, cameras={})
    assert any("other units" in text for text in robodata.merge("degrees", into="ds", run=Run(dry_run=True)).warnings)
    own = [f"degrees:transform={key}=deg2rad" for key in ("action", "observation.state")]
    robodata.merge("degrees", into="ds", change=Change(per_source=own))
    record("degrees", [4, 4], first=1, cameras={})
    robodata.merge("degrees", into="ds")
    assert np.allclose(Plain("ds").column("action"), np.deg2rad(all_joint_values([4] * 3)), atol=1e-6)


def halve(episode):
    return {**episode, "action": episode["action"] / 2}


def test_a_python_function_must_be_given_again():
    robodata.merge(record("a", [4], cameras={}), into="ds", transform=halve)
    record("b", [4], first=1, cameras={})
    with pytest.raises(robodata.DataError, match="went through the Python function"):
        robodata.merge("b", into="ds")
    robodata.merge("b", into="ds", transform=halve)
    assert np.allclose(Plain("ds").column("action"), all_joint_values([4, 4]) / 2)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset")
    change = Change(crf=20, transform="action=scale(2)")
    robodata.convert(record(folder / "a", [4]), folder / "ds", change=change)
    return folder


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ({}, {"change": Change(fps=15)}, "--fps 15: ds has 30 fps"),
        ({}, {"change": Change(codec="hevc")}, "with codec h264"),
        ({}, {"change": Change(crf=30)}, "with crf 20"),
        ({}, {"change": Change(size="32x24")}, "in 64x48"),
        ({}, {"change": Change(images=True)}, "as video"),
        ({}, {"change": Change(transform="action=scale(3)")}, r"written with --transform 'action=scale\(2\)'"),
        ({}, {"arms": Arms(arm="stride_2")}, "written without --arm"),
        ({}, {"to": "lerobot-v2.1"}, "ds is lerobot, not lerobot-v2.1"),
        ({}, {"to": "npz"}, "adds to LeRobot datasets"),
        ({}, {"run": Run(overwrite=True)}, "does not go with -o or --overwrite"),
        ({"fps": 60}, {}, "ds has 30, b has 60\n +pass --fps 30"),
        ({"robot": "other"}, {}, "pass --robot arm"),
        ({"cameras": {TOP: Cam(size=(80, 60))}}, {}, "pass --size 64x48"),
        ({"cameras": {WRIST: Cam()}}, {}, f"pass --rename {WRIST}={TOP}"),
        ({"cameras": {}}, {}, "ds has it, and b does not"),
        ({"extra": {"force": lambda episode, length: np.ones(length)}}, {}, "pass --drop force"),
        ({"joints": lambda values: values[:, :3], "names": JOINTS[:3]}, {}, r"has float32\[4\], b has float32\[3\]"),
        ({"names": ("lift", "pan", "z", "yaw")}, {}, "has the columns pan"),
    ],
)
def test_a_conflict_is_refused_and_nothing_changes(dataset, source, options, message):
    shutil.copytree(dataset, ".", dirs_exist_ok=True)
    before = digests("ds")
    with pytest.raises(robodata.RobodataError, match=message):
        robodata.merge(record("b", [4], first=1, **source), into="ds", **options)
    assert digests("ds") == before and sorted(map(str, Path().iterdir())) == ["a", "b", "ds"]


def test_columns_types_and_storage_become_the_datasets():
    robodata.merge(record("a", [4], cameras={TOP: Cam(options={"g": "2"}), WRIST: PNG}), into="ds")
    backwards = {"names": JOINTS[::-1], "joints": lambda values: values[:, ::-1].astype(np.float64)}
    record("b", [5], first=1, cameras={TOP: PNG, WRIST: Cam()}, **backwards)
    robodata.merge("b", into="ds", run=Run(verify=True))
    written = Plain("ds")
    assert np.array_equal(written.column("action"), all_joint_values([4, 5]))
    assert written.stamps(TOP) == numbered([4, 5]) and written.stamps(WRIST) == numbered([4, 5], camera=1)


def test_encoder_settings_come_from_the_cameras_of_a_dataset_without_a_record():
    robodata.convert(h2r.write_h2r("mon", [4]), "ds", change=Change(codec="h264", gop=5))
    for name in ("robodata.json", "provenance.parquet"):
        Path("ds/meta", name).unlink()
    robodata.convert(h2r.write_h2r("tue", [11], first=1), into="ds")
    track = read_track(Path("ds/videos", h2r.HUMAN, "chunk-000/file-001.mp4"))
    assert (track.codec, len(track.keyframes)) == ("h264", 3)


def test_labels_keep_their_numbers_and_new_ones_follow():
    for number, labels in enumerate([("reach", "lift"), ("pour", "reach")]):
        table = "".join(json.dumps({"subtask_index": at, "subtask": text}) + "\n" for at, text in enumerate(labels))
        column = {"subtask_index": lambda episode, length: np.arange(length) // 2}
        record(f"day{number}", [4], number, cameras={}, extra=column, files={"meta/subtasks.jsonl": table})
        robodata.merge(f"day{number}", into="ds")
    assert Plain("ds").column("subtask_index").tolist() == [0, 0, 1, 1, 2, 2, 0, 0]
    assert robodata.validate("ds", ["day0", "day1"]).ok


def test_episodes_without_subtasks_join_those_with_them():
    Path("edits.csv").write_text("episode,start,end,subtask\n0,0,4,reach\n")
    robodata.merge(record("a", [4], cameras={}, version="v3.0"), into="ds", choose=Choose(edits="edits.csv"))
    robodata.merge(record("b", [3], first=1, cameras={}), into="ds")
    cells = Plain("ds").rows["language_persistent"].to_pylist()
    assert [[row["content"] for row in cell] for cell in cells] == [["reach"]] * 4 + [[]] * 3
    assert robodata.validate("ds", ["a", "b"]).ok


def test_a_merge_with_episodes_without_subtasks_keeps_the_type_of_the_column():
    Path("edits.csv").write_text("episode,start,end,subtask\n0,0,4,reach\n")
    robodata.merge(record("a", [4], cameras={}, version="v3.0"), "labelled", choose=Choose(edits="edits.csv"))
    robodata.merge(["labelled", record("b", [3], first=1, cameras={})], "both")
    before, after = (Plain(name).rows["language_persistent"].type for name in ("labelled", "both"))
    assert after == before and "json" in str(after)


def test_a_followed_drop_or_rename_needs_no_key_in_a_new_source():
    extra = {name: lambda episode, length: np.ones(length) for name in ("force", "heat")}
    first = record("a", [4], cameras={WRIST: Cam()}, extra=extra)
    robodata.merge(first, into="ds", choose=Choose(drop=["force,heat"], rename=[f"{WRIST}={TOP}"]))
    second = record("b", [4], first=1, extra={"heat": extra["heat"]})
    with pytest.raises(robodata.UsageError, match="unknown --drop key 'froce'"):
        robodata.merge(second, into="ds", choose=Choose(drop=["froce"]))
    robodata.merge(second, into="ds")
    assert Plain("ds").lengths == [4, 4] and robodata.validate("ds", "b").ok


def test_a_followed_drop_applies_to_the_subtasks_that_edits_add():
    Path("edits.csv").write_text("episode,start,end,subtask\n1,0,4,reach\n")
    source, choose = record("a", [4, 5]), Choose(edits="edits.csv", drop=["language_persistent"], episodes="0")
    robodata.convert(source, into="ds", choose=choose)
    robodata.convert(source, into="ds", choose=Choose(episodes="1"))
    assert Plain("ds").lengths == [4, 5] and "language_persistent" not in Plain("ds").info["features"]


def test_a_source_whose_dataset_lies_in_a_subfolder_is_known_by_the_name_that_was_typed():
    rlds.write("tfds", [rlds.episode(number) for number in range(2)])
    robodata.convert("tfds", into="ds", describe=Describe(task="pick", src_fps=5), choose=Choose(episodes="0"))
    robodata.convert("tfds", into="ds", choose=Choose(episodes="1"))
    assert Plain("ds").info["total_episodes"] == 2 and set(Plain("ds").tasks()) == {"pick"}
