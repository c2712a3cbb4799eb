"""Which episodes --into adds, and what it says of the others."""

import json
import os
import shutil
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from support import digests, h2r
from support.plain import Plain, numbered
from support.public_datasets import replay_buffer, video, write_json
from support.recordings import TOP, record
from support.stamps import stamps

import robodata
from robodata import Change, Choose, Describe, Run


def add(source="raw", **options):
    return robodata.convert(source, into="ds", **{"change": Change(codec="h264"), **options})


def takes(dataset="ds"):
    """The stamp of each episode."""
    return [episode for episode, frame, _ in Plain(dataset).stamps(h2r.HUMAN) if frame == 0]


def said(result, text):
    return any(text in notice for notice in result.notices)


def test_new_episodes_follow_the_old_ones_whose_files_are_not_copied():
    h2r.write_h2r("raw", [5, 6])
    assert add().existing_episodes == 0
    files = {path: path.stat().st_ino for path in Path("ds").glob("[dv]*/**/*.*") if path.is_file()}
    h2r.write_episode("raw/a_first.hdf5", 7, 4)  # it is listed first, and so renumbers the source

    result = add()
    assert (result.episodes, result.frames, result.existing_episodes, result.published) == (1, 4, 2, True)
    assert Plain("ds").stamps(h2r.HUMAN) == numbered([5, 6, 4], episodes=[0, 1, 7])
    assert len(files) == 3 and files == {path: path.stat().st_ino for path in files}
    assert robodata.validate("ds", "raw", deep=True).ok

    before, again = digests("ds"), add()
    assert (again.episodes, again.published) == (0, False) and again.message.startswith("Nothing to add")
    assert digests("ds") == before and sorted(map(str, Path().iterdir())) == ["ds", "raw"]


def test_the_files_of_known_episodes_are_not_opened_again():
    for number in range(11):
        h2r.write_episode(f"raw/take_{chr(ord('a') + number)}.hdf5", number, 2)
    add(choose=Choose(cameras="none"))
    for name in ("iz", "y", "z"):
        h2r.write_episode(f"raw/take_{name}.hdf5", ord(name[0]), 3)
    with mock.patch.object(h5py.File, "__init__", autospec=True, side_effect=h5py.File.__init__) as opened:
        result = add(choose=Choose(exclude="12"), describe=Describe(src="h2r"))  # detection looks into some files
    names = {Path(call.args[1]).stem for call in opened.call_args_list if isinstance(call.args[1], (str, Path))}
    assert names.isdisjoint({"take_i", "take_j", "take_k"}) and "take_z" in names
    assert said(result, "ds has 11 episodes of it already") and not said(result, "take_k")
    assert [(row["source_episode"], row["source_id"]) for row in Plain("ds").origins[11:]] == [
        (9, "take_iz.hdf5"),
        (13, "take_z.hdf5"),
    ]


def test_folders_with_the_same_file_names_are_told_apart_also_through_their_parent():
    h2r.write_h2r("raw/mon", [5, 5])
    h2r.write_h2r("raw/tue", [5, 5], first=2)
    add("raw/mon")
    add("raw/tue/episode_1.hdf5")
    assert add("raw").episodes == 1
    assert takes() == [0, 1, 3, 2]


@pytest.mark.parametrize(
    "choice", [{"exclude": "1,2"}, {"episodes": "0"}, {"max_episodes": 1}, {"min_frames": 6}, {"edits": "edits.csv"}]
)
def test_what_was_left_out_stays_out_until_it_is_named(choice):
    h2r.write_h2r("raw", [6, 5, 5])
    Path("edits.csv").write_text("episode,drop\n1,yes\n2,yes\n")
    robodata.convert("raw", "ds", choose=Choose(**choice), change=Change(codec="h264"))
    Path("edits.csv").unlink()
    h2r.write_episode("raw/episode_3.hdf5", 3, 6)
    assert said(add(), "2 episodes left out earlier: 1, 2")
    assert takes() == [0, 3]
    add(choose=Choose(episodes="2", min_frames=2))
    assert takes() == [0, 3, 2] and not add().published


def test_a_run_that_only_leaves_out_is_remembered():
    robodata.convert(record("a", [4, 4], cameras={}), "ds", choose=Choose(episodes="0"))
    record("b", [4], first=5, cameras={})
    assert not robodata.merge("b", into="ds", choose=Choose(exclude="0"), run=Run(dry_run=True)).published
    assert "appends" not in Plain("ds").record
    assert not robodata.merge("b", into="ds", choose=Choose(exclude="0")).published
    assert not robodata.merge(["a", "b"], into="ds").published
    assert robodata.validate("ds", "a").ok


def test_the_parts_of_a_split_episode_count_as_that_episode():
    h2r.write_h2r("raw", [8])
    Path("edits.csv").write_text("episode,start,end\n0,0,4\n0,4,8\n")
    add(choose=Choose(edits="edits.csv"))
    h2r.write_episode("raw/episode_1.hdf5", 1, 6)
    Path("edits.csv").write_text("episode,start,end\n0,0,4\n0,4,8\n1,2,\n")
    assert said(add(), "--edits edits.csv")
    assert Plain("ds").lengths == [4, 4, 4] and robodata.validate("ds", "raw").ok

    h2r.write_episode("raw/a.hdf5", 2, 6)
    with pytest.raises(robodata.DataError, match="other numbers than when it was last added"):
        add()


def test_a_skipped_episode_is_tried_again_once_its_file_has_changed():
    h2r.write_h2r("raw", [5, 5])
    whole = Path("raw/episode_1.hdf5").read_bytes()
    Path("raw/episode_1.hdf5").write_bytes(whole[:5000])  # still being copied
    assert len(add(run=Run(on_error="skip")).skipped) == 1
    assert any("skipped earlier for an error: 1" in warning for warning in add().warnings)
    Path("raw/episode_1.hdf5").write_bytes(whole)
    add()
    assert takes() == [0, 1]


def test_a_skipped_part_of_a_split_episode_is_named_by_later_runs_and_can_be_added():
    h2r.write_h2r("raw", [6, 6])
    with h5py.File("raw/episode_0.hdf5", "r+") as file:
        images = file.pop("cam_data/human_camera")[()]
        camera = file.create_dataset("cam_data/human_camera", data=images, chunks=(1, 48, 64, 3), compression="gzip")
        camera.id.write_direct_chunk((5, 0, 0, 0), b"damaged")
    Path("edits.csv").write_text("episode,start,end\n0,0,3\n0,3,6\n")
    assert len(add(choose=Choose(edits="edits.csv"), run=Run(on_error="skip")).skipped) == 1
    for _ in range(2):
        assert any("lacks a part of 1 episode that --edits split" in warning for warning in add().warnings)

    h2r.write_episode("raw/episode_0.hdf5", 0, 6)
    Path("part.csv").write_text("episode,start\n0,3\n")
    robodata.convert("raw", "part", choose=Choose(edits="part.csv", episodes="0"), change=Change(codec="h264"))
    add("part")
    assert Plain("ds").lengths == [3, 6, 3]


def test_a_split_that_only_the_edits_give_is_known_once_its_episodes_are_added():
    h2r.write_h2r("raw", [5, 5])
    Path("edits.csv").write_text("episode,split\n1,test\n")
    add(choose=Choose(edits="edits.csv", split="test"))
    h2r.write_episode("raw/episode_2.hdf5", 2, 5)
    assert said(add(), "--split leaves out 1 episode: 2") and takes() == [1]


def test_a_changed_file_is_reported_and_not_added_twice():
    h2r.write_h2r("raw", [5, 5, 5])
    add()
    with h5py.File("raw/episode_0.hdf5", "r+") as file:
        file["action"][0] = 99
    h2r.write_episode("raw/episode_1.hdf5", 1, 9)
    os.utime("raw/episode_2.hdf5", (0, 0))
    changed, saved = add().warnings
    assert "2 files changed since being added: episode_0.hdf5, episode_1.hdf5" in changed
    assert "1 file saved or copied again" in saved and Plain("ds").lengths == [5, 5, 5]


@pytest.mark.parametrize("how", ["move the source", "copy the source", "move the dataset", "rename a file"])
def test_episodes_are_known_after_a_move(how):
    h2r.write_h2r("raw", [5, 5, 5])
    add(choose=Choose(exclude="1"))
    source, dataset = "raw", "ds"
    if how == "move the dataset":
        Path("deep").mkdir()
        dataset = Path("ds").rename("deep/ds")
    elif how == "rename a file":
        Path("raw/episode_0.hdf5").rename("raw/episode_9.hdf5")
    else:
        source = (shutil.move if how == "move the source" else shutil.copytree)("raw", "other")
    h2r.write_episode(f"{source}/episode_3.hdf5", 3, 5)
    robodata.convert(source, into=dataset)
    assert takes(dataset) == [0, 2, 3]
    assert not robodata.convert(source, into=dataset).published


def test_a_lerobot_dataset_with_the_same_tables_and_other_videos_is_new():
    robodata.merge(record("a", [4]), into="ds")
    shutil.copytree("a", "b")
    video = next(record("other", [4], first=3).rglob("*.mp4"))
    video.replace("b" / video.relative_to("other"))
    assert said(robodata.merge("b", into="ds"), "may now be in ds twice")
    assert Plain("ds").stamps(TOP) == numbered([4, 4], episodes=[0, 3])


def test_episodes_that_came_through_another_dataset_are_not_added_again():
    h2r.write_h2r("raw", [5, 5])
    robodata.convert("raw", "first", change=Change(codec="h264"))
    robodata.merge("first", "ds", choose=Choose(exclude="0"))
    h2r.write_episode("raw/episode_2.hdf5", 2, 5)
    assert any("2 episodes went into first" in warning for warning in add().warnings)
    assert takes() == [1, 2] and robodata.validate("ds", "raw").ok


def test_a_record_without_the_list_of_what_was_left_out():
    """As the released version wrote it."""
    h2r.write_h2r("raw", [5, 5])
    add(choose=Choose(exclude="1"), describe=Describe(task="pick"))
    old = Plain("ds").record
    del old["not_written"]
    Path("ds/meta/robodata.json").write_text(json.dumps(old))
    origins = pq.read_table("ds/meta/provenance.parquet")
    pq.write_table(
        origins.drop_columns([f"source_{name}" for name in ("id", "size", "time", "sample")] + ["digest"]),
        "ds/meta/provenance.parquet",
    )
    later = Path("ds/meta/robodata.json").stat().st_mtime
    for number in (2, 3):
        h2r.write_episode(f"raw/episode_{number}.hdf5", number, 5)
        os.utime(f"raw/episode_{number}.hdf5", (later + 1e-3, later + 1e-3))
        assert add().episodes == 1
    assert takes() == [0, 2, 3] and robodata.validate("ds", "raw").ok


def test_a_validation_split_grows_and_no_episode_changes_sides():
    def sides():
        source = robodata.open("ds")
        return [ref.split for ref in source.episodes]

    robodata.merge(record("a", [3] * 8, cameras={}), into="ds", choose=Choose(val=0.25))
    first = sides()
    robodata.merge(record("b", [3] * 8, first=8, cameras={}), into="ds")
    assert sides()[:8] == first and (first.count("val"), sides().count("val")) == (2, 4)
    assert not robodata.validate("ds").findings


def test_an_archived_episode_is_known_though_a_new_one_has_taken_its_name():
    h2r.write_h2r("raw", [5])
    add()
    Path("raw").rename("monday")
    h2r.write_episode("raw/episode_0.hdf5", 7, 5)
    assert not add("monday").published
    assert said(add(), "is added once you rename it")
    Path("raw").rename("tuesday")
    add("tuesday")
    assert takes() == [0, 7]


def test_a_take_that_was_left_out_and_recorded_again_is_reported():
    h2r.write_h2r("raw", [5, 5])
    os.utime("raw/episode_1.hdf5", (1, 1))
    add(choose=Choose(exclude="1"))
    assert not add().warnings
    h2r.write_episode("raw/episode_1.hdf5", 7, 5)
    assert "1 episode saved again since being left out" in add().warnings[0]
    add(choose=Choose(episodes="1"))
    assert takes() == [0, 7]


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_store_is_known_by_its_chunks(version):
    """The files at its top are hidden in version 2, and the same in every store in version 3."""

    def store(day, first):
        values = np.arange(first, first + 16, dtype="float32").reshape(8, 2)
        arrays = {"data/state": values, "data/action": values + 1, "meta/episode_ends": [4, 8]}
        replay_buffer(f"{day}/buffer.zarr", arrays, version, attributes={"fps": 10})
        return day

    robodata.convert(store("monday", 0), into="ds")
    shutil.rmtree("monday")
    assert robodata.convert(store("tuesday", 100), into="ds").episodes == 2
    assert not robodata.convert(Path("tuesday").rename("moved"), into="ds").published
    assert said(robodata.convert(store("tuesday", 200), into="ds"), "1 file changed since being added")


def test_folders_with_the_same_description_are_told_apart_by_their_videos():
    def record_take(take):
        write_json(Path(f"raw/episode_{take}/episode.json"), {"task": "pick"})
        video(Path(f"raw/episode_{take}/cam.mp4"), stamps(take, 5))

    record_take(0), record_take(1)
    add()
    record_take(2)
    assert add().episodes == 1
    again = add(Path("raw").rename("moved"))
    assert not again.published and not said(again, "since being added")
