"""Bags that other people recorded."""

import numpy as np
import pytest
from support import sample
from support.inline import inline_workers
from support.plain import Plain

import robodata as rd
from robodata.checks.inspection.summary import as_text, summarize

MESSAGES = {
    "airexo_protobuf_mcap": 9,
    "all_types_db3": 188,
    "arm_three_cameras_mcap": 6,
    "bimanual_teleop_mcap": 11,
    "panda_teleop_mcap": 6,
    "pose_demo_bag": 1740,
    "protobuf_json_mcap": 330,
    "rover_arm_mcap": 6578,
    "sensor_msgs_mcap": 194,
    "split_mcap": 6074,
    "split_zstd_file_db3": 775,
    "split_zstd_message_db3": 1127,
    "spot_images_bag": 9,
    "turtles_compressed_bag": 2 * 8647 + 3,
}
COMMANDS = "action=io_teleop/joint_cmd+io_teleop/target_gripper_status"


@pytest.mark.parametrize("name", MESSAGES)
def test_inspect_counts_and_decodes_every_topic(name):
    summary = summarize(rd.open(sample(f"ros/{name}")))
    assert sum(topic["count"] for topic in summary["topics"].values()) == MESSAGES[name]
    assert not [topic for topic in summary["topics"].values() if topic["holds"].startswith("cannot")]
    assert all(topic in as_text(summary) for topic in summary["topics"])


@pytest.mark.parametrize(
    ("name", "keys", "cameras", "state"),
    [
        ("airexo_protobuf_mcap", ["state=/lowdim/joint.data"], 2, 14),
        ("all_types_db3", [], 0, 3),
        ("arm_three_cameras_mcap", [], 3, 7),
        ("bimanual_teleop_mcap", [COMMANDS], 3, 17),
        ("panda_teleop_mcap", [COMMANDS], 2, 9),
        ("protobuf_json_mcap", ["state=/imu/front"], 1, 10),
        ("rover_arm_mcap", [], 0, 10),
        ("sensor_msgs_mcap", [], 0, 4),
        ("spot_images_bag/raw.bag", [], 4, None),
        ("spot_images_bag/compressed.bag", [], 4, None),
        ("spot_images_bag/compressedDepth.bag", [], 1, None),
        ("turtles_compressed_bag/example-lz4.bag", ["state=/tf[turtle1,turtle2]"], 0, 7),
    ],
)
def test_those_with_joints_or_images_convert(name, keys, cameras, state):
    path, describe = sample(f"ros/{name}"), rd.Describe(task="t", map=tuple(keys))
    with inline_workers():
        rd.convert(path, "out", describe=describe, change=rd.Change(images=True, depth=True))
    features = Plain("out").info["features"]
    assert sum(feature["dtype"] == "image" for feature in features.values()) == cameras
    assert features.get("observation.state", {"shape": [None]})["shape"] == [state]
    assert rd.validate("out", against=[path]).ok


def test_joint_values_are_those_that_rosbags_reads():
    from rosbags.highlevel import AnyReader

    path = sample("ros/rover_arm_mcap")
    with AnyReader([path]) as reader:
        chosen = [connection for connection in reader.connections if connection.topic == "/joint_states"]
        messages = [reader.deserialize(data, own.msgtype) for own, _, data in reader.messages(chosen)]
    source = rd.open(path)
    names = source.schema.features["observation.state"].names
    expected = [[message.position[message.name.index(name)] for name in names] for message in messages]
    np.testing.assert_array_equal(source.read(source.episodes[0]).columns["observation.state"], np.float32(expected))
