"""Which leaves become which features: presets, detection and `--map`."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import REPOSITORY, rlds, sample
from support.rlds import Stored

import robodata as api
from robodata.episode import ACTION, STATE, Rotation
from robodata.errors import DataError, UsageError
from robodata.options import Describe
from robodata.readers.rlds.presets import PRESETS
from robodata.transforms.roles import holds_velocities, named_grippers

RED, BLUE = (255, 0, 0), (0, 0, 255)
NL, LI = "observation/natural_language_instruction", "language_instruction"
WR = "action/world_vector:3 action/rotation_delta:3"
WRG = f"{WR} action/gripper_closedness_action:1"

# As published: rate, the leaves of the state, of the action and of the text, cameras (* for BGR), and their size.
PUBLISHED = {
    "fractal20220817_data": (3, "base_pose_tool_reached:7 gripper_closed:1", WRG, NL, "image"),
    "kuka": (10, "clip_function_input/base_pose_tool_reached:7 gripper_closed:1", WRG, NL, "image"),
    "bridge": (5, "state:7", f"{WR} action/open_gripper:1", NL, "image"),
    "bridge_dataset": (5, "state:7", "action:7", LI, "image_0 image_1 image_2 image_3"),
    "taco_play": (15, "robot_obs:15", "action/rel_actions_world:7", NL, "rgb_static rgb_gripper"),
    "jaco_play": (
        10,
        "end_effector_cartesian_pos:7 joint_pos:8",
        "action/world_vector:3 action/gripper_closedness_action:1",
        NL,
        "image image_wrist",
    ),
    "berkeley_cable_routing": (10, "robot_state:7", WR, NL, "image top_image wrist45_image wrist225_image"),
    "roboturk": (10, "", WRG, NL, "front_rgb"),
    "viola": (20, "joint_states:7 gripper_states:1", WRG, NL, "agentview_rgb eye_in_hand_rgb"),
    "berkeley_autolab_ur5": (5, "robot_state:15", WRG, NL, "image hand_image*", (480, 640)),
    "toto": (30, "state:7", f"{WR} action/open_gripper:1", NL, "image"),
    "stanford_hydra_dataset_converted_externally_to_rlds": (
        10,
        "state:27",
        "action:7",
        LI,
        "image* wrist_image*",
        (240, 320),
    ),
    "utaustin_mutex": (20, "state:24", "action:7", LI, "image* wrist_image*", (128, 128)),
    "berkeley_fanuc_manipulation": (10, "state:13", "action:6", LI, "image* wrist_image*", (224, 224)),
    "r2d2_faceblur": (
        15,
        "cartesian_position:6 gripper_position:1",
        "action:7",
        LI,
        "exterior_image_1_left exterior_image_2_left wrist_image_left",
    ),
    "libero_spatial_no_noops": (20, "state:8", "action:7", LI, "image wrist_image"),
}


def plain(colour, size=(16, 16)):
    return Stored(np.full((2, *size, 3), colour, np.uint8), "JPEG")


def counting(spec, prefix=""):
    """Leaves whose values, side by side, count up from 0."""
    leaves, start = {}, 0
    for key, width in (item.split(":") for item in spec.split()):
        leaves[prefix + key] = np.tile(np.arange(start, start + int(width), dtype=np.float32), (2, 1))
        start += int(width)
    return leaves


def opened(name, steps, **describe):
    if not Path(name).exists():
        rlds.write(name, [{"steps": {"is_first": np.array([True, False]), **steps}}])
    source = api.open(name, Describe(**describe))
    return source, source.read(source.episodes[0])


def colour_of(episode, camera):
    return tuple(255 * (rlds.pictures(episode, f"observation.images.{camera}").mean(axis=(0, 1, 2)) / 255).round(1))


@pytest.mark.parametrize("name", PUBLISHED)
def test_presets(name):
    fps, state, action, text, cameras, *size = PUBLISHED[name]
    red = {f"observation/{c.rstrip('*')}": plain(BLUE if "*" in c else RED, *size) for c in cameras.split()}
    steps = {**counting(state, "observation/"), **counting(action), **red, text: np.full(2, "pick")}
    source, episode = opened(name, steps)
    preset, cameras = next(preset for preset in PRESETS if name in preset.names), cameras.replace("*", "").split()
    assert source.schema.fps == fps and source.schema.robot and episode.tasks.tolist() == ["pick"] * 2
    assert list(source.schema.features) == [STATE] * bool(state) + [ACTION, "is_first"]
    for key, spec, vector in ((STATE, state, preset.state), (ACTION, action, preset.action)):
        if spec:
            assert episode.columns[key][0].tolist() == list(range(sum(a.shape[1] for a in counting(spec).values())))
            assert vector.names in (None, source.schema.features[key].names)
    assert list(source.schema.cameras) == [f"observation.images.{camera}" for camera in cameras]
    assert [colour_of(episode, camera) for camera in cameras] == [RED] * len(cameras)


def test_the_manual_lists_every_preset_with_its_rate():
    manual = (REPOSITORY / "docs/rlds.md").read_text(encoding="utf-8")
    for preset in PRESETS:
        assert re.search(rf"^\|[^|]*`{preset.names[0]}`[^|]*\| {preset.fps} \| {preset.robot} \|", manual, re.M)


def test_a_resized_copy_of_a_bgr_set_is_not_swapped_again():
    steps = {"action": rlds.state(0, 2), "observation/image": plain(RED, (256, 256))}
    source, episode = opened("utaustin_mutex", steps)
    assert colour_of(episode, "image") == RED and "pass --color bgr" in " ".join(source.notices)
    assert colour_of(opened("utaustin_mutex", steps, color="bgr")[1], "image") == BLUE


def test_language_table_spells_its_instruction_in_numbers():
    codes = np.zeros((2, 512), np.int32)
    codes[:, :9] = list("push café".encode())[:9]
    codes[:, 9], codes[:, 11] = "é".encode()[1], 65
    source, episode = opened("language_table", {"action": rlds.state(0, 2, 2), "observation/instruction": codes})
    assert episode.tasks.tolist() == ["push café"] * 2 and list(source.schema.features) == [ACTION, "is_first"]


def test_bc_z_takes_the_first_of_its_ten_actions_and_keeps_them_all():
    steps = counting("xyz_residual:30 axis_angle_residual:30", "action/future/")
    source, episode = opened("bc_z", {**steps, "action/future/target_close": np.ones((2, 10), np.int64)})
    assert episode.columns[ACTION][0].tolist() == [0, 1, 2, 30, 31, 32, 1]
    assert source.schema.features[ACTION].dtype == "float32"
    assert episode.columns["action.future.xyz_residual"].shape == (2, 30)


def test_droid_knows_its_poses_and_falls_back_on_its_other_instructions():
    steps = {**counting("action:7 action_dict/joint_position:7"), LI: np.full(2, " "), f"{LI}_2": np.full(2, "wipe")}
    source, episode = opened("droid_100", steps)
    action = source.schema.features[ACTION]
    assert (action.delta, action.rotations) == (False, (Rotation(3, "euler_rad"),))
    assert episode.tasks[0] == "wipe" and f"so steps/{LI}_2 is the task" in episode.notices[0]

    source, episode = opened("droid_100", steps, map="action=action_dict/joint_position")
    assert source.schema.features[ACTION].names[0] == "joint_0" and not source.schema.features[ACTION].rotations
    assert (episode.columns[ACTION][0, 0], episode.columns["action_source"][0, 0]) == (7, 0)


@pytest.mark.parametrize(
    ("name", "leaves"),
    [
        ("bridge", "action:7"),
        ("droid", "action:7 observation/state:7"),
        ("libero_goal", "action:14 observation/state:8"),
        ("bridge_dataset", "action:7 observation/state:9"),
    ],
)
def test_a_familiar_name_alone_gives_no_rate_and_no_meanings(name, leaves):
    source, _ = opened(name, counting(leaves))
    assert source.schema.fps is None and "that preset is not used" in source.notices[0]
    assert not any(f.rotations or f.delta is not None for f in source.schema.features.values())


def test_a_preset_is_announced_under_the_name_that_matched():
    assert opened("libero_goal", counting("action:7"))[0].notices[0].startswith("read as libero_goal, at 20 fps")


def test_resampling_knows_velocities_and_grippers_by_the_presets_names():
    routing = opened("berkeley_cable_routing", counting(WR))[0].schema.features
    assert holds_velocities(ACTION, routing[ACTION])
    hydra = "stanford_hydra_dataset_converted_externally_to_rlds"
    state = opened(hydra, counting("action:7 observation/state:27"))[0].schema.features[STATE]
    assert named_grippers(STATE, state) == (24, 25, 26)


def test_the_real_schema_of_bridge():
    folder = rlds.write("bridge", [rlds.episode()])
    shutil.copyfile(sample("rlds/bridge_oxe_schema_only/features.json"), folder / "features.json")
    schema = api.open(folder).schema
    assert (schema.fps, str(schema.features[ACTION]), schema.features[ACTION].delta) == (5, "float32[7]", True)
    assert "action.terminate_episode" in schema.features and str(*schema.cameras.values()) == "640x480 colour"


def test_detection_of_an_unknown_set():
    steps = {
        **counting("world_vector:3 rotation_delta:3 gripper:1 terminate_episode:3 base:2", "action/"),
        **counting("joint_pos:2 gripper_state:1 force:6 cloud:5000", "observation/"),
        "observation/images/top": plain(RED),
        "observation/segmentation": Stored(np.zeros((2, 16, 16, 1), np.uint8), "PNG"),
        "observation/blob": np.full(2, b"\x78\x9c\xfe\xfd\xfc"),
    }
    source, episode = opened("mine", steps)
    assert source.schema.features[STATE].names == ("joint_pos_0", "joint_pos_1", "gripper_state")
    assert episode.columns[ACTION][0].tolist() == list(range(7)) and source.schema.features[ACTION].delta is None
    assert list(source.schema.entries)[2:] == [
        "action.base",
        "action.terminate_episode",
        "is_first",
        "observation.force",
        "observation.images.top",
    ]
    assert sorted(source.inventory.names()["array"]) == [f"observation/{n}" for n in ("blob", "cloud", "segmentation")]
    assert "no task" in source.notices[0] and episode.tasks[0] == "mine"


MAPPABLE = {
    **counting("action:2 observation/a:2 observation/b:1"),
    "observation/cam": plain(BLUE),
    "observation/z": np.full((2, 16, 16), 1500, np.float32),
    "goal": np.full(2, "lift"),
}


def test_a_map_file():
    Path("map.toml").write_bytes(
        b'\xef\xbb\xbffps = 12\r\nrobot = "arm"\r\ntask = "goal"\r\n'
        b'[state]\r\nkeys = ["steps/observation/b", "a"]\r\nnames = ["g", "x", "y"]\r\n'
        b'[top]\r\nkeys = "observation.cam"\r\ncolor = "bgr"\r\n'
        b'[range]\r\nkeys = "z"\r\ndepth_unit = "mm"\r\n'
    )
    source, episode = opened("mine", MAPPABLE, map="map.toml")
    assert (source.schema.fps, source.schema.robot, episode.tasks[0]) == (12, "arm", "lift")
    assert episode.columns[STATE][0].tolist() == [4, 2, 3] and source.schema.features[STATE].names == ("g", "x", "y")
    assert colour_of(episode, "top") == RED and source.schema.cameras["observation.images.range"].depth_unit == "mm"
    assert list(source.schema.features) == [STATE, ACTION, "is_first"] and Path("map.toml") in source.files


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("state=observation/aa", "Did you mean observation/a"),
        ("state=a+goal", "only numbers can be joined"),
        ("state=cam", "holds images"),
        ("observation.images.top=a", "not one image a step"),
        ("task=b", "not a text"),
    ],
)
def test_a_map_that_cannot_work(item, message):
    with pytest.raises(UsageError, match=message):
        opened("mine", MAPPABLE, map=item)


def test_a_path_may_be_a_shard_or_any_folder_above_one_dataset():
    episodes = {"train": [[rlds.episode(0)], [rlds.episode(1), rlds.episode(2)]]}
    rlds.write("data/mine", episodes, version="1.9.0")
    newest = rlds.write("data/mine", episodes, version="1.10.0")
    shutil.copytree(newest, "data/mine/incomplete.X_2.0.0")
    source = api.open("data")
    assert (source.format, source.root.name) == ("rlds", "1.10.0") and "1.10.0 is read" in source.notices[0]
    assert [ref.number for ref in api.open(rlds.shards(newest)[1]).episodes] == [1, 2]
    rlds.write("data/other", episodes)
    with pytest.raises(DataError, match=r"holds 3 RLDS datasets: mine/1\.9\.0"):
        api.open("data")


def test_shard_names_follow_the_template_and_the_format_that_is_there():
    folder = rlds.write("mine", [rlds.episode()])
    rlds.shards(folder)[0].rename(folder / "train_00000_00001.tfrecord")
    info = json.loads((folder / "dataset_info.json").read_text())
    info["splits"][0]["filepathTemplate"] = "{SPLIT}_{SHARD_INDEX}_{NUM_SHARDS}.{FILEFORMAT}"
    info.update(fileFormat="array_record", alternativeFileFormats=["tfrecord"])
    (folder / "dataset_info.json").write_text(json.dumps(info))
    source = api.open("mine")
    assert source.read(source.episodes[0]).length == 3
