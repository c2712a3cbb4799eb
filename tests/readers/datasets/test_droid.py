import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import official, sample
from support.plain import numbered
from support.public_datasets import converted, droid, motion, refusal, refused_then_skipped, video, write_json
from support.stamps import stamps

import robodata as api

IMAGES = "observation.images."


def both_eyes(episode, length):
    return np.concatenate([stamps(episode, length, 2), stamps(episode, length, 3)], axis=2)[:, ::2].copy()


def test_cameras_take_roles_whatever_their_serials_and_labels_come_from_around_them():
    for number, (outcome, serials) in enumerate({"failure": (19, 28, 23), "success": (35, 14, 12)}.items()):
        videos = {str(serial): stamps(number, 4, camera) for serial, camera in zip(serials, (0, 2, 1))}
        changes = {f"observation/camera_extrinsics/{serial}_left": np.full((4, 6), serial) for serial in (*serials, 77)}
        changes["observation/controller_info/movement_enabled"] = np.arange(4) > number
        droid(f"in/lab/{outcome}/day/time", *motion(number, 4, 8), videos, f"lab+{number}", changes)
    labels = {"lab+1": {"language_instruction1": "open the lid", "language_instruction2": "lift it"}}
    write_json("in/aggregated-annotations-030724.json", labels)
    out, result = converted("in/lab")
    for camera, name in enumerate(("wrist_left", "exterior_1_left", "exterior_2_left")):
        assert out.stamps(IMAGES + name) == numbered([4, 4], camera)
    assert out.column("observation.camera_extrinsics.exterior_1_left")[::4, 0].tolist() == [23, 12]
    assert out.column("observation.paused").tolist() == [True, False, False, False, True, True, False, False]
    assert out.info["fps"] == 15 and out.tasks()[::4] == ["Move object", "open the lid"]
    assert [(e["success"], e["language_instruction_2"]) for e in out.episodes] == [(False, None), (True, "lift it")]
    assert any("has no instruction for 1 of 2 episodes" in warning for warning in result.warnings)


def test_stereo_files_are_halved_whatever_their_names():
    videos = {"1": stamps(0, 4, 2, (64, 24)), "1-stereo": both_eyes(0, 4), "2": both_eyes(0, 4)}
    droid("in", *motion(0, 4, 8), videos)
    out, _ = converted(src_option="eyes=both")
    for role in ("wrist", "exterior_1"):
        assert out.stamps(f"{IMAGES}{role}_left") == numbered([4], 2)
        assert out.stamps(f"{IMAGES}{role}_right") == numbered([4], 3)
    Path("in/recordings/MP4/1-stereo.mp4").unlink()
    assert "1.mp4: holds only the left eye" in refusal(output="other", src_option="eyes=right")


def test_the_last_row_goes_where_a_video_is_one_image_short():
    state, action = motion(0, 6, 8)
    droid("in", state, action, {"1": stamps(0, 7), "2": stamps(0, 5, 1)}, encoder="libx264")
    out, _ = converted(change={})
    assert np.array_equal(out.column("action"), action[:5])
    assert out.stamps(IMAGES + "wrist_left") + out.stamps(IMAGES + "exterior_1_left") == numbered([5]) + numbered(
        [5], 1
    )


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (Path.unlink, "recordings/MP4/1.mp4: the video file is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:500]), "recordings/MP4/1.mp4: the MP4 has no index"),
        (lambda path: video(path, stamps(1, 3), encoder="mpeg4"), "wrist_left has 3 frames"),
        (lambda path: (path.parents[2] / "trajectory.h5").write_bytes(b""), "the file is empty"),
    ],
)
def test_a_bad_episode_is_named_and_can_be_skipped(harm, cause):
    for number in range(3):
        droid(f"in/take_{number}", *motion(number, 6, 8), {"1": stamps(number, 6)})
    harm(Path("in/take_1/recordings/MP4/1.mp4"))
    message, out = refused_then_skipped()
    assert "take_1" in message and cause in message
    assert out.stamps(IMAGES + "wrist_left") == numbered([6, 6], episodes=[0, 2])


def test_a_camera_that_no_episode_can_give_is_an_error_until_it_is_dropped():
    droid("in", *motion(0, 4, 8), {"1": stamps(0, 4), "2": stamps(0, 4)})
    Path("in/recordings/MP4/2.mp4").unlink()
    assert f"pass --drop {IMAGES}exterior_1_left" in refusal()
    shutil.rmtree("in/recordings/MP4")
    assert api.open("in").schema.cameras == {}


@pytest.mark.lerobot
def test_lerobot_loads_the_sample():
    path = sample("more/droid_raw")
    converted(path)
    dataset = official.load("out")
    with h5py.File(path / "trajectory.h5") as file:
        assert len(dataset) == 435 and sum(map(bool, dataset.hf_dataset["observation.paused"])) == 93
        for at in (0, 200, 434):
            state = [file[f"observation/robot_state/{key}"][at] for key in ("joint_positions", "gripper_position")]
            action = [file[f"action/{key}"][at] for key in ("joint_position", "gripper_position")]
            assert np.allclose(dataset[at]["observation.state"].numpy(), np.hstack(state), atol=1e-6)
            assert np.allclose(dataset[at]["action"].numpy(), np.hstack(action), atol=1e-6)
