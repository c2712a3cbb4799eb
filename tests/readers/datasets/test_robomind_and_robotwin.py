import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import hdf5, sample
from support.hdf5 import first_episode, values
from support.plain import numbered
from support.public_datasets import (
    converted,
    depths,
    motion,
    png,
    refusal,
    robomind,
    robotwin_newer,
    robotwin_older,
    subtasks,
    write_json,
)
from support.stamps import read_stamp, stamps

import robodata as api

TOP, HEAD = "observation.images.camera_top", "observation.images.cam_head"


def stamps_of(path, camera, **describe):
    frames = first_episode(api.open(path, api.Describe(**describe))).cameras[camera]
    return [read_stamp(image) for image in hdf5.arrays(frames)]


@pytest.mark.parametrize(
    ("robot", "width", "swapped"),
    [("franka_3rgb", 8, False), ("ur_1rgb", 7, False), ("franka_fr3_dual", 16, False), ("sim_franka_3rgb", 8, True)],
)
def test_robomind_gives_each_robot_its_colours_in_files_and_in_bare_pixels(robot, width, swapped):
    images = stamps(0, 2, size=(640, 480))
    stored = images[..., ::-1] if swapped else images
    rows = hdf5.ragged([hdf5.picture_files(stored)[0], stored[1, ..., ::-1].tobytes()])  # as OpenCV would decode it
    changes = {"observations/rgb_images/camera_top": rows}
    robomind(f"h5_{robot}/wipe/success_episodes/val/1", *motion(0, 2, width), {}, changes=changes)
    assert stamps_of(f"h5_{robot}/wipe", TOP) == numbered([2])
    source = api.open(f"h5_{robot}")
    assert (source.schema.robot, source.episodes[0].split) == (robot, "val")


def test_robomind_joins_agilex_arms_and_keeps_depth():
    left, right = motion(0, 3, 7)
    changes = {f"{group}/joint_position": None for group in ("puppet", "master")}
    changes |= {"puppet/joint_position_left": left, "puppet/joint_position_right": right}
    changes |= {"master/joint_position_left": right, "master/joint_position_right": left}
    changes["observations/depth_images/camera_top"] = hdf5.ragged(list(map(png, depths(3))))
    robomind("in/h5_agilex_3rgb/fold/success_episodes/train/1", left, left, {"camera_top": stamps(0, 3)}, True, changes)
    out, _ = converted(change={"depth": True, "codec": "h264"})
    assert np.array_equal(out.column("action"), np.hstack([right, left])) and out.stamps(TOP) == numbered([3])
    assert np.array_equal(out.pictures(f"{TOP}_depth"), depths(3)) and out.episodes[0]["success"] is True


def test_robomind_warns_that_it_cannot_know_the_colours_of_an_unnamed_robot():
    robomind("in/1", *motion(0, 2, 16), {"camera_top": stamps(0, 2)}, swapped=True)
    assert any("pass --color bgr" in notice for notice in api.open("in").notices)
    assert stamps_of("in", TOP, color="bgr") == numbered([2])


def test_robomind_takes_instructions_and_steps_from_the_files_above_it():
    for name in ("a", "b"):
        robomind(f"in/benchmark/h5_ur_1rgb/wipe/success_episodes/train/{name}", *motion(0, 9, 7), {"top": stamps(0, 9)})
    Path("in/RoboMIND_v1_2_instr.csv").write_text("Labels\n;Task;Instruction\n0;wipe;wipe,\xa0then stop\n", "utf-8")
    steps = [("reach", 0, 2), ("wipe", 4, 6), ("back", 6, 8), ("stray", 0, 0)]
    steps = [
        {"step_description": text, "start_frame": f"camera_top_{a:04}.jpg", "end_frame": f"camera_top_{b:04}.jpg"}
        for text, a, b in steps
    ]
    entry = {"id": "h5_ur_1rgb/wipe/success_episodes/train/b/data", "response": {"task_summary": "s", "steps": steps}}
    write_json("in/language_description_annotation_json/h5_ur_1rgb.json", [entry])
    out, result = converted("in/benchmark")
    assert set(out.tasks()) == {"wipe, then stop"} and subtasks(out, 0) == []
    assert subtasks(out, 1) == [(0, "reach"), (3, ""), (4, "wipe"), (6, "back")]
    assert any("start before the step above" in warning for warning in result.warnings)


def test_robominds_own_label_files_are_read():
    shutil.copytree(sample("more/robomind_labels"), "in")
    entry = json.loads(Path("in/h5_franka_1rgb.json").read_text())[0]
    robomind(Path("in", entry["id"]).parent, *motion(0, 220, 8), {}, changes={"observations/none": []})
    out, _ = converted()
    assert subtasks(out, 0)[:3] == [(0, "move towards the bread"), (24, ""), (30, "grab the bread")]
    assert f",bread_in_basket,{out.tasks()[0]}" in Path("in/RoboMIND_v1_2_instr.csv").read_text().replace('"', "")


def test_robomind_names_an_episode_that_lacks_a_camera():
    for number in range(3):
        images = {"camera_top": stamps(number, 3), **({} if number == 1 else {"camera_left": stamps(number, 3)})}
        robomind(f"in/h5_ur_1rgb/wipe/success_episodes/train/{number}", *motion(number, 3, 7), images)
    assert "train/1/data/trajectory.hdf5: has no observation.images.camera_left" in refusal()


def test_older_robotwin_takes_its_action_from_the_next_row_and_merges_with_the_newer():
    joints, poses = values(0, 5, 14), values(1, 5, 7)
    changes = {"endpose/left_endpose": poses, "observation/head_camera/depth": np.full((5, 48, 64), 812.5)}
    robotwin_older("old/clean/data/episode0.hdf5", joints, {"head_camera": stamps(0, 5)}, changes)
    write_json("old/clean/instructions/episode0.json", {"seen": ["lift the pot", "raise it"], "unseen": ["hoist it"]})
    out, _ = converted("old", change={"depth": True, "codec": "h264"})
    assert np.array_equal(out.column("observation.state"), joints[:-1])
    assert np.array_equal(out.column("action"), joints[1:])
    assert np.array_equal(out.column("action.left_endpose"), poses[1:])
    assert out.stamps(HEAD) == numbered([4]) and out.tasks() == ["lift the pot"] * 4
    assert out.info["fps"] == pytest.approx(250 / 15) and np.unique(out.pictures(f"{HEAD}_depth")) == [812.5]
    assert api.open("old", api.Describe(src_option="instructions=unseen")).episodes[0].task == "hoist it"

    robotwin_newer("new/episode_0000000.hdf5", *motion(1, 3, 14), {"cam_head": stamps(1, 3)}, ["", "press"])
    both, _ = converted(["old", "new"], "both", choose={"common_features": True})
    assert both.stamps(HEAD) == numbered([4, 3]) and both.tasks()[-1] == "press"


def test_robotwin_tells_the_colours_of_each_file_by_its_comment():
    for number, marked in enumerate([True, False]):
        images = {"cam_head": stamps(number, 3)}
        robotwin_newer(f"in/episode{number}.hdf5", *motion(number, 3, 14), images, ["press"], marked, frequency=25)
    out, _ = converted()
    assert out.stamps(HEAD) == numbered([3, 3]) and out.info["fps"] == 25


def test_robotwin_names_a_file_of_one_row_and_a_broken_image():
    for number, length in enumerate([1, 3, 3]):
        robotwin_older(f"in/episode{number}.hdf5", values(0, length, 14), {"head_camera": stamps(number, length)})
    with h5py.File("in/episode1.hdf5", "r+") as file:
        file["observation/head_camera/rgb"][1] = file["observation/head_camera/rgb"][1][:300]
    assert "episode0.hdf5: has fewer than two rows" in refusal()
    out, result = converted(run={"on_error": "skip"})
    assert out.stamps(HEAD) == numbered([2], episodes=[2]) and "1 cannot be decoded" in result.skipped[-1]
