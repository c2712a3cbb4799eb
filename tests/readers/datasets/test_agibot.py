import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from support import videos
from support.hdf5 import values
from support.plain import numbered
from support.public_datasets import (
    LAYOUTS,
    agibot,
    agibot_labels,
    converted,
    depths,
    motion,
    pack_agibot,
    refusal,
    refused_then_skipped,
    subtasks,
)
from support.stamps import stamps

import robodata as api

HEAD = "observation.images.head"


@pytest.mark.both_av
@pytest.mark.parametrize("packed", [False, True])
def test_videos_are_copied_with_depth_and_subtasks(packed):
    for number, episode in enumerate((648642, 648650)):
        images = {"head": stamps(number, 6, size=(64, 64))}
        agibot("in", 327, episode, *motion(number, 6, 20, 22), images, depths(6), encoder="libsvtav1")
    agibot_labels("in", 327, "sort fruit", {648642: [(1, 3, "reach"), (3, 6, "lift")], 648650: [], 7: []})
    original = videos.pixels("in/observations/327/648642/videos/head_color.mp4")
    if packed:
        pack_agibot("in")
    assert [ref.id for ref in api.open("in/observations/327").episodes] == ["327/648642", "327/648650"]
    out, result = converted(change={"depth": True})
    assert np.array_equal(out.pictures(HEAD)[:6], original) and out.stamps(HEAD) == numbered([6, 6])
    assert np.array_equal(out.pictures(f"{HEAD}_depth")[6:], depths(6))
    assert (subtasks(out, 0), subtasks(out, 1)) == ([(1, "reach"), (3, "lift")], [])
    assert set(out.tasks()) == {"sort fruit"} and any("lists 1 episode more" in notice for notice in result.notices)


def test_a_gap_in_the_depth_images_matters_only_if_depth_is_written():
    agibot("in", 1, 2, *motion(0, 4, 20, 22), {"head": stamps(0, 4)}, depths(4))
    Path("in/observations/1/2/depth/head_depth_000001.png").unlink()
    assert "depth/head_depth_000001.png is missing" in refusal(change={"depth": True})
    assert converted()[0].lengths == [4]


def test_subtasks_stay_on_their_frames_at_another_rate():
    LAYOUTS["agibot-tar"][0]("in", [6])
    assert subtasks(converted(src_fps=10)[0], 0) == [(0, "reach"), (2, "lift")]
    assert subtasks(converted(output="slow", change={"fps": 15})[0], 0) == [(0, "reach"), (1, "lift")]


def test_a_subtask_without_frames_is_left_out_with_a_warning():
    agibot("in", 1, 2, *motion(0, 4, 20, 22), {"head": stamps(0, 4)})
    agibot_labels("in", 1, "sort fruit", {2: [(0.0, 4.0, "reach"), (3, 1, "lift"), (None, 2, "drop")]})
    out, result = converted()
    assert subtasks(out, 0) == [(0, "reach")]
    assert any("no frames or no text are left out, in the episodes 2" in warning for warning in result.warnings)


def test_actions_that_were_commanded_in_some_rows_are_filled():
    state, action = motion(0, 5, 20, 22)
    joints, grippers = values(7, 2, 14), np.array([[0.0, 0], [1, 0]])
    changes = {"action/joint/position": joints, "action/joint/index": [1, 3], "action/robot/velocity": np.zeros(0)}
    changes |= {"action/effector/position": grippers, "action/effector/index": [1, 3]}
    agibot("in", 1, 2, state, action, {"head": stamps(0, 5)}, changes=changes)
    written = converted()[0].column("action")
    assert np.array_equal(written[:, :14], [state[0, :14], joints[0], state[2, :14], joints[1], state[4, :14]])
    assert written[:, 14].tolist() == [0, 0, 0, 1, 1] and not written[:, 20:].any()


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda: Path("in/observations/327/1/videos/head_color.mp4").write_bytes(b"x" * 99), "is not an MP4 file"),
        (lambda: shutil.rmtree("in/proprio_stats/327/1"), "has no proprio_stats/327/1/proprio_stats.h5"),
        (
            lambda: agibot("in", 327, 1, *motion(1, 4, 20, 22), {}, changes={"action/head/position": np.ones((9, 2))}),
            "action/head/position has 9 frames",
        ),
    ],
)
def test_a_bad_episode_is_named_and_can_be_skipped(harm, cause):
    LAYOUTS["agibot"][0]("in", [3, 4, 5])
    harm()
    message, out = refused_then_skipped()
    assert "observations/327/1" in message and cause in message
    assert out.stamps(HEAD) == numbered([3, 5], episodes=[0, 2])


@pytest.mark.parametrize("tar", ["observations/327/0-2.tar", "proprio_stats/0-2.tar"])
@pytest.mark.parametrize("place", ["in the data", "before the header"])
def test_a_cut_tar_is_named_and_its_whole_episodes_are_kept(tar, place):
    LAYOUTS["agibot-tar"][0]("in", [3, 4, 5])
    path = Path("in", tar)
    with tarfile.open(path) as opened:
        last = opened.getmembers()[-1]
    path.write_bytes(path.read_bytes()[: last.offset_data + 100 if place == "in the data" else last.offset])
    assert f"{tar}: the tar is cut short" in refusal()
    out, result = converted(run={"on_error": "skip"})
    kept = [3] if tar.startswith("observations") else [3, 4]  # the last one seen might have had more files
    assert out.stamps(HEAD) == numbered(kept) and len(result.skipped) == 1
