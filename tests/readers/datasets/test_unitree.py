import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import official, robodata, sample
from support.hdf5 import values
from support.plain import numbered
from support.public_datasets import LAYOUTS, converted, depths, png, refusal, refused_then_skipped, unitree
from support.stamps import stamps

import robodata as api
from robodata.readers.unitree import detect

SECOND = Path("in/cups/episode_0001")


def edit(folder, change):
    content = json.loads((folder / "data.json").read_text())
    change(content)
    (folder / "data.json").write_text(json.dumps(content))


@pytest.mark.parametrize("hand", ["ee", "hand"])
def test_arms_and_hands_are_joined_in_unitrees_order_and_other_parts_stay_apart(hand):
    widths = {f"right_{hand}": 1, "waist": 2, "right_arm": 7, f"left_{hand}": 1, "left_arm": 7}
    parts = {part: values(seed, 4, width) for seed, (part, width) in enumerate(widths.items())}
    unitree("in/episode_0003", parts, parts, {camera: stamps(0, 4, camera) for camera in range(4)})
    out, _ = converted()
    joined = np.hstack([parts[part] for part in ("left_arm", "right_arm", f"left_{hand}", f"right_{hand}")])
    assert np.array_equal(out.column("observation.state"), joined) and np.array_equal(out.column("action"), joined)
    assert out.info["features"]["action"]["names"][-3:] == ["right_arm_6", "left_gripper", "right_gripper"]
    assert np.array_equal(out.column("observation.waist.qpos"), parts["waist"])
    for camera, name in enumerate(["cam_left_high", "cam_right_high", "cam_left_wrist", "cam_right_wrist"]):
        assert out.stamps(f"observation.images.{name}") == numbered([4], camera)
    assert out.tasks() == ["stack the cups"] * 4 and out.origins[0]["source_episode"] == 3


def _cut(path):
    path.write_bytes(path.read_bytes()[:-300])


HARMS = {
    "data.json: is empty, as after an aborted take": lambda: (SECOND / "data.json").write_text(""),
    "data.json: is missing, as after an aborted take": lambda: (SECOND / "data.json").unlink(),
    "data.json: is not valid JSON": lambda: _cut(SECOND / "data.json"),
    "data.json: has no frames": lambda: edit(SECOND, lambda content: content["data"].clear()),
    "000002_color_0.jpg": lambda: (SECOND / "colors/000002_color_0.jpg").unlink(),
    "states/left_arm/qpos does not hold the same number": lambda: edit(
        SECOND, lambda content: content["data"][2]["states"]["left_arm"]["qpos"].pop()
    ),
    "frame 1 names an image outside": lambda: edit(
        SECOND, lambda content: content["data"][1]["colors"].update(color_0="../episode_0000/colors/000001_color_0.jpg")
    ),
    "is at 15 fps, and other episodes are at 30": lambda: edit(
        SECOND, lambda content: content["info"]["image"].update(fps=15)
    ),
}


@pytest.mark.parametrize("cause", HARMS)
def test_a_bad_take_is_named_and_can_be_skipped(cause):
    LAYOUTS["unitree"][0]("in", [3, 4, 5])
    HARMS[cause]()
    message, out = refused_then_skipped()
    assert "episode_0001" in message and cause in message
    assert out.stamps("observation.images.cam_high") == numbered([3, 5], episodes=[0, 2])


def test_a_right_gripper_does_not_pass_for_a_left_one():
    for number, hand in enumerate(["left_ee", "right_ee", "left_ee"]):
        parts = {"left_arm": values(number, 3, 7), hand: values(9, 3, 1)}
        unitree(f"in/episode_000{number}", parts, parts, {0: stamps(number, 3)})
    message, out = refused_then_skipped()
    assert "0001/data.json: action has right_gripper where other episodes have left_gripper" in message
    assert out.stamps("observation.images.cam_high") == numbered([3, 3], episodes=[0, 2])


def test_a_default_task_and_another_rate_are_warned_of():
    parts = {"left_arm": values(0, 12, 7), "time": np.arange(12)[:, None] / 26}
    unitree("in/episode_0000", parts, parts, {0: stamps(0, 12)}, goal="pick up cube.")
    warnings = "\n".join(converted()[1].warnings)
    assert "'pick up cube.' is the recorder's default" in warnings and "about 26 frames a second" in warnings
    assert list(converted(output="told", task="wave", src_fps=26)[1].warnings) == []


def test_depth_is_read_from_png_but_not_from_jpeg():
    parts, folder = {"left_arm": values(0, 3, 7)}, Path("in/episode_0000")
    unitree(folder, parts, parts, {0: stamps(0, 3)})
    (folder / "depths").mkdir()
    for row, image in enumerate(depths(3)):
        (folder / f"depths/{row}.png").write_bytes(png(image))

    def add_depth(content):
        for row, frame in enumerate(content["data"]):
            frame["depths"] = {"depth_0": f"depths/{row}.png", "depth_1": f"depths/{row}.jpg"}

    edit(folder, add_depth)
    assert any("JPEG" in notice and "depths/depth_1" in notice for notice in api.open("in").notices)
    out, _ = converted(change={"depth": True, "codec": "h264"})
    assert np.array_equal(out.pictures("observation.images.depth_0"), depths(3))


@pytest.mark.lerobot
def test_lerobot_loads_the_sample():
    path = sample("more/unitree_g1")
    said = robodata("convert", path, "-o", "out", "--on-error", "skip", "--codec", "h264", "--size", "160x120")
    for fact in ("0005/data.json: is missing", "0008/data.json: is empty", "recorder's default", "about 26 frames"):
        assert fact in said.stdout + said.stderr
    frames, dataset = json.loads((path / "episode_0009/data.json").read_text())["data"], official.load("out")
    assert len(dataset) == len(frames)
    for at in (0, 60, 121):
        item, frame = dataset[at], frames[at]
        for group, key in {"states": "observation.state", "actions": "action"}.items():
            parts = [frame[group][part]["qpos"] for part in ("left_arm", "right_arm", "left_hand", "right_hand")]
            assert np.allclose(item[key].numpy(), np.concatenate(parts), atol=1e-6)
        original = np.asarray(Image.open(path / "episode_0009" / frame["colors"]["color_0"]).resize((160, 120)), float)
        image = official.picture(item, "observation.images.cam_high")
        assert np.abs(image - original).mean() < min(5, np.abs(image[..., ::-1] - original).mean())


@pytest.mark.parametrize("path", ["in", "in/cups", SECOND, SECOND / "data.json"])
@pytest.mark.parametrize(
    ("text", "cause"), [("", "is empty"), ('{"info": {"ver', "not valid JSON"), (None, "is missing")]
)
def test_a_lone_aborted_take_is_named(path, text, cause):
    LAYOUTS["unitree"][0]("in", [3, 4])
    shutil.rmtree("in/cups/episode_0000")
    (SECOND / "data.json").unlink()
    if text is not None:
        (SECOND / "data.json").write_text(text)
    message = refusal(path)
    assert "data.json" in message and (cause if Path(path).exists() else "no such file") in message


def test_a_task_whose_only_take_was_aborted_at_once_is_named():
    LAYOUTS["unitree"][0]("in", [3])
    for name in ("colors", "depths", "audios"):
        Path("in/plates/episode_0000", name).mkdir(parents=True)
    assert "as after an aborted take" in refusal("in/plates")
    message, out = refused_then_skipped()
    assert "plates/episode_0000/data.json: is missing" in message and out.lengths == [3]


def test_a_data_json_is_read_as_its_one_episode():
    LAYOUTS["unitree"][0]("in", [3, 4])
    out, _ = converted(SECOND / "data.json")
    assert out.stamps("observation.images.cam_high") == numbered([4], episodes=[1])


def test_other_folders_of_images_are_not_taken_for_aborted_takes():
    Path("in/episode_0000/colors").mkdir(parents=True)
    Path("in/episode_0000/colors/0.png").write_bytes(png(stamps(0, 1)[0]))
    assert not detect(Path("in"))
