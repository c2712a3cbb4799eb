"""Each kind of message, key and image, through a real file."""

import io
import struct

import av
import numpy as np
import pytest
from PIL import Image
from support import bags
from support.stamps import read_stamp, stamp

import robodata as rd

TIMES = [bags.START + step * 10**8 for step in range(10)]
STATE, TOP = "observation.state", "observation.images.top"


def read(messages, *keys, options=(), container="mcap", **settings):
    path = bags.write_bag("take", messages, container, **settings)
    return loaded(path, *keys, options=options)


def loaded(path, *keys, options=()):
    source = rd.open(path, rd.Describe(map=keys, src_option=("fps=10", *options)))
    assert not source.faults and not source.episodes[0].faults
    return source, source.read(source.episodes[0])


def each(topic, make):
    return [(topic, time, *make(step, time)) for step, time in enumerate(TIMES)]


def xyz(x, y=0.0, z=0.0, **w):
    return {"x": x, "y": y, "z": z, **w}


def images(episode, form="rgb24"):
    return [frame.to_ndarray(format=form) for frame in episode.cameras[TOP].read(range(episode.length))]


POSE = {"position": xyz(1.0, 2.0, 3.0), "orientation": xyz(0.0, 0.0, 0.0, w=1.0)}
ONE_POINT = {"joint_names": ["b", "a"], "points": [{"positions": [1.0, 2.0], "time_from_start": {"sec": 1}}]}
IMU = {"orientation_covariance": [-1.0] + [0.0] * 8, "angular_velocity": xyz(1.0), "linear_acceleration": xyz(2.0)}
JOINTS = {"name": ["l_1", "r_1", "l_2"], "position": [1.0, 2.0, 3.0], "effort": [4.0, 5.0, 6.0]}


@pytest.mark.parametrize(
    ("kind", "fields", "key", "names", "values"),
    [
        ("sensor_msgs/msg/JointState", JOINTS, "/t[r_1,l_*]", "r_1 l_1 l_2", [2, 1, 3]),
        ("sensor_msgs/msg/JointState", JOINTS, "t.position[l_1]+t.effort[l_1]", "position.l_1 effort.l_1", [1, 4]),
        ("sensor_msgs/msg/JointState", {"position": [0.5]}, "/t", "t", [0.5]),
        ("trajectory_msgs/msg/JointTrajectory", ONE_POINT, "/t", "b a", [1, 2]),
        ("trajectory_msgs/msg/JointTrajectory", ONE_POINT, "/t.points[0].positions[a]", "a", [2]),
        ("std_msgs/msg/Float64MultiArray", {"data": [1.0, 2.0, 3.0]}, "/t.data[1:,0]", "t_1 t_2 t_0", [2, 3, 1]),
        ("std_msgs/msg/Bool", {"data": True}, "/t", "t", [1]),
        (
            "nav_msgs/msg/Odometry",
            {"pose": {"pose": POSE}},
            "/t.pose.pose.position[z,x]",
            "position.z position.x",
            [3, 1],
        ),
        ("geometry_msgs/msg/PoseArray", {"poses": [POSE]}, "/t.poses[0].position.y", "y", [2]),
        ("geometry_msgs/msg/WrenchStamped", {"wrench": {"force": xyz(1.0)}}, "/t.wrench.force.x", "x", [1]),
        ("sensor_msgs/msg/Imu", IMU, "/t", None, [1, 0, 0, 2, 0, 0]),
    ],
)
@pytest.mark.parametrize("container", ["bag", "mcap"])
def test_keys_choose_fields_and_joints(container, kind, fields, key, names, values):
    source, episode = read(each("/t", lambda *_: (kind, fields)), f"state={key}", container=container)
    assert episode.columns[STATE].tolist() == [values] * 10
    assert names is None or source.schema.features[STATE].names == tuple(names.split())


def test_a_quaternion_is_turned_and_a_mode_is_held():
    def pose(step, _):
        sign, half = (-1) ** step, 0.1 * step
        turn = xyz(0.0, 0.0, sign * np.sin(half), w=sign * np.cos(half))
        return "geometry_msgs/msg/Pose", {"position": xyz(step * 0.3), "orientation": turn}

    messages = each("/pose", pose) + each("/mode", lambda step, _: ("std_msgs/msg/Int32", {"data": 7 * step}))
    source, episode = read(messages, "state=/pose+/mode", options=["fps=20", "sync=linear"])
    rows = episode.columns[STATE]
    assert [rotation.start for rotation in source.schema.features[STATE].rotations] == [3]
    np.testing.assert_allclose(np.abs(rows[:, 5]), np.sin(0.05 * np.arange(19)), atol=1e-5)
    assert rows[:, 7].tolist() == [7 * (row // 2) for row in range(19)]


def test_publishers_that_share_a_topic_are_held_joint_by_joint():
    arm = each("/joint_states", lambda step, time: bags.joint_state(time, ["a", "c"], [step, -step]))
    hand = each("/joint_states", lambda step, time: bags.joint_state(time, ["b"], [10 * step]))[::3]
    source, episode = read(arm + hand)
    assert source.schema.features[STATE].names == ("a", "b", "c")
    assert episode.columns[STATE].tolist() == [[step, 30 * (step // 3), -step] for step in range(10)]


def test_a_planned_path_is_followed_until_the_next_replaces_it():
    def path(first):
        points = [{"positions": [first + at], "time_from_start": {"nanosec": at * 2 * 10**8}} for at in range(4)]
        return "trajectory_msgs/msg/JointTrajectory", {"joint_names": ["a"], "points": points}

    messages = each("/joint_states", lambda step, time: bags.joint_state(time, ["a"], [step]))
    _, episode = read([*messages, ("/plan", TIMES[0], *path(0.0)), ("/plan", TIMES[5], *path(10.0))])
    assert episode.columns["action"].ravel().tolist() == [0, 0, 1, 1, 2, 10, 10, 11, 11, 12]


@pytest.mark.parametrize("container", ["bag", "mcap"])
def test_a_pose_is_composed_along_the_tf_tree(container):
    def link(time, parent, child, shift, angle=0.0):
        motion = {"translation": xyz(*shift), "rotation": xyz(0.0, 0.0, np.sin(angle / 2), w=np.cos(angle / 2))}
        return {"header": bags.header(time, parent), "child_frame_id": child, "transform": motion}

    kind = "tf2_msgs/msg/TFMessage"
    fixed = [link(0, "arm", "tool", [2.0]), link(0, "world", "table", [0.0, 1.0], np.pi / 2)]
    messages = each("/tf", lambda step, time: (kind, {"transforms": [link(time, "world", "arm", [1.0], step / 10)]}))
    messages.append(("/tf_static", TIMES[0] - 10**10, kind, {"transforms": fixed}))
    source, episode = read(messages, "state=/tf[table,tool]", container=container)
    angle = np.arange(10) / 10
    x, y, half, zero = 1 + 2 * np.cos(angle), 2 * np.sin(angle), (angle - np.pi / 2) / 2, 0 * angle
    expected = np.stack([y - 1, -x, zero, zero, zero, np.sin(half), np.cos(half)], axis=1)
    np.testing.assert_allclose(episode.columns[STATE], expected, atol=1e-6)
    assert not source.inventory.names()


def test_an_older_db3_takes_the_users_definitions(tmp_path):
    import sqlite3

    text = "float32 width\nfloat32 force\n"
    messages = each("/hand", lambda step, _: ("acme/msg/Hand", {"width": step}))
    path = bags.write_bag("take", messages, "db3", {"acme/msg/Hand": text})
    with sqlite3.connect(path / "take.db3") as database:
        database.execute("DROP TABLE message_definitions")
    (fault,) = rd.open(path, rd.Describe(map=("state=/hand.width",))).episodes[0].faults
    assert "acme/msg/Hand, which the bag does not define" in fault.cause and "msgs=" in fault.remedy
    (tmp_path / "acme/msg").mkdir(parents=True)
    (tmp_path / "acme/msg/Hand.msg").write_text(text)
    assert loaded(path, "state=/hand.width", options=["msgs=acme"])[1].columns[STATE].ravel().tolist() == [*range(10)]


def test_protobuf_and_json_channels_share_a_file():
    from google.protobuf.timestamp_pb2 import Timestamp
    from mcap.writer import Writer
    from mcap_protobuf.schema import register_schema

    with open("take.mcap", "wb") as file:  # noqa: PTH123
        writer = Writer(file)
        writer.start()
        first = writer.register_channel("lab.count", "protobuf", register_schema(writer, Timestamp))
        second = writer.register_channel("/turn", "json", 0)
        for step, time in enumerate(TIMES):
            writer.add_message(first, time, Timestamp(nanos=step).SerializeToString(), time)
            writer.add_message(second, time, b'{"w": 1, "x": 0, "y": 0, "z": %g}' % (step / 2), time)
        writer.finish()
    _, episode = loaded("take.mcap", "count=lab.count.nanos", "turn=/turn")
    assert episode.columns["count"].ravel().tolist() == [*range(10)]
    assert episode.columns["turn"].tolist() == [[0, 0, step / 2, 1] for step in range(10)]


@pytest.mark.parametrize("little_endian", [True, False])
def test_the_fast_joint_decoder_agrees_with_rosbags(little_endian):
    from robodata.readers.ros.joint_state import JointStateDecoder

    store, decode = bags.typestore(False), JointStateDecoder(ros1=False)
    for length in range(9):
        kind, fields = bags.joint_state(5, ["j" * length, "k"], [1, 2], effort=[3, 4] * (length % 2))
        found = decode(bytes(store.serialize_cdr(bags.build(store, kind, fields), kind, little_endian=little_endian)))
        assert (found.stamp, found.name, found.position) == (5, ("j" * length, "k"), (1, 2))
        assert (found.velocity, found.effort) == ((), (3, 4) * (length % 2))


def yuv(image, order):
    packed = av.VideoFrame.from_ndarray(image).reformat(format="yuyv422").to_ndarray()
    return packed[..., ::order]


def mosaic(image):
    rows, columns = np.indices(image.shape[:2])
    return image[rows, columns, rows % 2 + columns % 2]


@pytest.mark.parametrize(
    "make",
    [
        lambda time, image: bags.raw(time, image, "rgb8", padding=5),
        lambda time, image: bags.raw(time, image[..., ::-1], "bgr8"),
        lambda time, image: bags.raw(time, image[..., [2, 1, 0, 0]], "bgra8"),
        lambda time, image: bags.raw(time, yuv(image, 1), "yuv422_yuy2"),
        lambda time, image: bags.raw(time, yuv(image, -1), "yuv422"),
        lambda time, image: bags.raw(time, mosaic(image), "bayer_rggb8"),
        lambda time, image: bags.compressed(time, mosaic(image), "PNG", "bayer_rggb8; png compressed "),
        lambda time, image: bags.compressed(time, image, text="rgb8; jpeg compressed bgr8"),
        lambda time, image: bags.compressed(time, image[..., ::-1].copy(), text="rgb8; jpeg compressed rgb8"),
    ],
)
@pytest.mark.both_av
def test_colours_come_out_as_rgb(make):
    _, episode = read(each("/top", lambda step, time: make(time, stamp(0, step))))
    assert [read_stamp(image)[1] for image in images(episode)] == [*range(10)]


def png(values):
    file = io.BytesIO()
    Image.fromarray(values).save(file, "PNG")
    return file.getvalue()


DEPTH = np.array([[0, 0, 1000, 1002], [0, 999, 40000, 0]], np.uint16)


def rvl(*numbers):
    digits = ""
    for number in numbers:
        octal = f"{number:o}"[::-1]
        digits += "".join(f"{int(digit) + 8:x}" for digit in octal[:-1]) + octal[-1]
    words = np.frombuffer(bytes.fromhex(digits + "0" * (-len(digits) % 8)), ">u4")
    return struct.pack("<II", 4, 2) + words.astype("<u4").tobytes()


@pytest.mark.parametrize(
    ("message", "unit", "expected"),
    [
        (bags.raw(0, DEPTH.astype(">u2"), "16UC1"), "mm", DEPTH),
        (bags.raw(0, np.where(DEPTH, DEPTH / 8, np.nan).astype(np.float32), "32FC1"), "m", DEPTH / 8),
        (bags.compressed(0, png(DEPTH), text="16UC1; png compressed "), "mm", DEPTH),
        (bags.compressed(0, bytes(12) + png(DEPTH), text="16UC1; compressedDepth"), "mm", DEPTH),
        (
            bags.compressed(0, struct.pack("<iff", 0, 500, -2) + png(DEPTH), text="32FC1; compressedDepth png"),
            "m",
            np.where(DEPTH, 500 / (DEPTH + 2.0), 0),
        ),
        (
            bags.compressed(0, bytes(12) + rvl(2, 2, 2000, 4, 1, 2, 5, 78002, 1, 0), text="16UC1; compressedDepth rvl"),
            "mm",
            DEPTH,
        ),
    ],
)
def test_depth_keeps_its_values(message, unit, expected):
    source, episode = read(each("/top", lambda *_: message))
    assert source.schema.cameras[TOP].depth_unit == unit
    np.testing.assert_allclose(images(episode, None)[3], expected, rtol=1e-6)


def packets(encoder, options, frames=30):
    context = av.CodecContext.create(encoder, "w")
    context.width, context.height, context.pix_fmt, context.framerate = 64, 48, "yuv420p", 10
    context.options, found = options, []
    for number in range(frames):
        frame = av.VideoFrame.from_ndarray(stamp(0, number)).reformat(format="yuv420p")
        frame.pts = number
        found += context.encode(frame)
    return [(packet.pts, bytes(packet)) for packet in (*found, *context.encode(None))]


X265 = "log-level=none:pools=none:frame-threads=1:keyint=8:min-keyint=8:scenecut=0:repeat-headers=1:b-adapt=0"


@pytest.mark.both_av
@pytest.mark.parametrize(
    ("encoder", "options"),
    [
        ("libx264", {"x264-params": "keyint=8:scenecut=0:bframes=0"}),
        ("libx264", {"x264-params": "keyint=8:scenecut=0:bframes=2:b-adapt=0"}),
        ("libx265", {"x265-params": f"{X265}:bframes=0"}),
        ("libx265", {"x265-params": f"{X265}:bframes=2:open-gop=1"}),
    ],
)
def test_video_packets_give_the_frame_of_each_time_though_the_first_keyframe_is_lost(encoder, options):
    kind = "foxglove_msgs/msg/CompressedVideo"
    text = "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format"
    messages = []
    for sent, (number, data) in enumerate(packets(encoder, options)):
        fields = {"timestamp": bags.header(bags.START + number * 10**8)["stamp"], "data": data}
        messages.append(("/top", bags.START + (sent + 3) * 10**8, kind, {**fields, "format": "h" + encoder[-3:]}))
    source, episode = read(messages[3:], definitions={kind: text})
    assert [read_stamp(image)[1] for image in images(episode)] == [*range(8, 30)]
    later = episode.cameras[TOP].read([7, 7, 9, 20])
    assert [read_stamp(frame.to_ndarray(format="rgb24"))[1] for frame in later] == [15, 15, 17, 28]
    assert any("starts between keyframes" in notice for notice in source.notices)
