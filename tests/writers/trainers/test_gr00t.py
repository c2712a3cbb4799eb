import json
from pathlib import Path

import pytest
from support.recordings import PNG, Cam
from support.trainers import ALOHA, SO100, convert, write_robot

from robodata import DataError, UsageError
from robodata.writers.trainers.gr00t.groups import groups_from_names, parse_groups, spell_groups

G1 = ("kLeftShoulderPitch", "kLeftElbow", "kRightShoulderPitch", "kLeftHandThumb0", "kRightHandIndex0", "kWaistYaw")


def modality():
    return json.loads(Path("out/meta/modality.json").read_text())


def test_h264_is_copied_and_other_cameras_become_h264():
    write_robot(lengths=(3,), cameras={"front": Cam(), "wrist": PNG})
    convert("gr00t", "horizon=2")
    groups = {"single_arm": {"start": 0, "end": 5}, "gripper": {"start": 5, "end": 6}}
    assert modality() == {
        "state": groups,
        "action": groups,
        "video": {name: {"original_key": f"observation.images.{name}"} for name in ("front", "wrist")},
        "annotation": {"human.task_description": {"original_key": "task_index"}},
    }
    info = json.loads(Path("out/meta/info.json").read_text())
    assert info["codebase_version"] == "v2.1"
    assert info["features"]["observation.images.wrist"]["info"]["video.codec"] == "h264"
    video = "videos/chunk-000/observation.images.front/episode_000000.mp4"
    last_packet = Path("robot", video).read_bytes().partition(b"moov")[0][-60:-4]
    assert last_packet in Path("out", video).read_bytes()
    stats = json.loads(Path("out/meta/stats.json").read_text())
    assert all({"mean", "std", "min", "max", "q01", "q99"} <= set(own) and "count" not in own for own in stats.values())


@pytest.mark.parametrize(
    ("names", "groups"),
    [
        (SO100, "single_arm:0-5,gripper:5-6"),
        (ALOHA, "left_arm:0-6,left_gripper:6-7,right_arm:7-13,right_gripper:13-14"),
        (G1, "left_arm:0-2,right_arm:2-3,left_hand:3-4,right_hand:4-5,waist:5-6"),
        (("x", "y", "z", "gripper_left", "gripper_right"), "single_arm:0-3,gripper:3-5"),
        (("arm_pan.pos", "arm_gripper.pos", "x.vel", "theta.vel"), "single_arm:0-1,gripper:1-2,base:2-4"),
        (("j1", "gripper_a", "j2", "gripper_b"), "single_arm:0-1,gripper:1-2,single_arm_2:2-3,gripper_2:3-4"),
        (("head_yaw", "waist_pitch", "waist_lift"), "head:0-1,waist:1-3"),
        (("motor_0", "motor_1"), ""),
    ],
)
def test_groups_from_joint_names(names, groups):
    assert spell_groups(groups_from_names(names)) == groups


def test_without_names_there_is_one_group_and_a_note():
    write_robot(lengths=(3,), widths=(6, 7))
    result = convert("gr00t")
    assert modality()["action"] == {"joints": {"start": 0, "end": 7}}
    assert any("action is one group" in notice for notice in result.notices)
    assert any("take no sample from 1 episode with under 16 frames" in warning for warning in result.warnings)


def test_the_sources_file_is_followed_unless_groups_are_given():
    own = {
        "state": {"pose": {"start": 0, "end": 3, "rotation_type": "axis_angle"}, "rest": {"start": 3, "end": 5}},
        "action": {"all": {"start": 0, "end": 6}},
        "video": {"ego": {"original_key": "observation.images.front"}},
    }
    write_robot(lengths=(3,), files={"meta/modality.json": json.dumps(own)})
    result = convert("gr00t", "action_groups=b:2-6,a:0-2", rename="observation.images.front=observation.images.top")
    assert modality()["state"] == own["state"]
    assert modality()["action"] == {"b": {"start": 2, "end": 6}, "a": {"start": 0, "end": 2}}
    assert {name: entry["original_key"][19:] for name, entry in modality()["video"].items()} == {
        "ego": "top",
        "wrist": "wrist",
    }
    assert any("holds the columns 5-6 of observation.state" in warning for warning in result.warnings)


@pytest.mark.parametrize("text", ["arm:0-5,gripper:5-6", " arm : 0:5 , gripper:5 ,", "arm:0\N{EN DASH}5,gripper:5"])
def test_groups_as_people_type_them(text):
    assert parse_groups(text, "groups") == {"arm": range(5), "gripper": range(5, 6)}


@pytest.mark.parametrize(
    ("option", "error", "message"),
    [
        ("groups=arm:0-5,gripper:4-6", DataError, "arm, gripper overlap in the columns 4-5"),
        ("groups=arm:0-4,gripper:5-6", DataError, "no group holds the columns 4-5 of its 6"),
        ("groups=arm:0-999999999", DataError, "arm would reach past its 6 columns"),
        ("groups=arm:0-5,gripper:5-5", UsageError, "END is exclusive"),
        ("groups=arm:0-5,arm:5-6", UsageError, "names arm twice"),
        ("groups=", UsageError, "NAME:START-END"),
        ("relative=arm", UsageError, "unknown action group 'arm'"),
        ("horizon=0", UsageError, "horizon must be from 1"),
    ],
)
def test_bad_options(option, error, message):
    write_robot(lengths=(2,), cameras=("front",))
    with pytest.raises(error, match=message):
        convert("gr00t", option)
    assert not Path("out").exists()


def test_what_gr00t_cannot_take_is_said_before_the_work():
    write_robot(lengths=(2, 2), widths=(30, 40), cameras={"a": Cam(), "b": Cam(size=(32, 24))}, task=lambda *_: "")
    warnings = "\n".join(convert("gr00t", val=1, dry_run=True).warnings)
    assert "the action has 40 columns, more than GR00T N1.5 (32) and N1.6 (29) can take" in warnings
    assert "the cameras differ in size" in warnings
    assert "GR00T knows no splits" in warnings
    assert "2 episodes without task text" in warnings
    with pytest.raises(DataError, match="has no colour camera"):
        convert("gr00t", cameras="none")
    with pytest.raises(UsageError, match="--images does not apply"):
        convert("gr00t", images=True)
