"""Each error names the file and the cause."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import bags
from support.inline import inline_workers
from support.plain import Plain
from support.stamps import stamp

import robodata as rd

TIMES = [bags.START + step * 10**8 for step in range(40)]


def joints(names_at=lambda step: "ab", topic="/joint_states", times=TIMES):
    named = ((step, time, names_at(step)) for step, time in enumerate(times))
    return [(topic, time, *bags.joint_state(time, names, [step] * len(names))) for step, time, names in named]


def convert(source, *keys, options=(), on_error="stop"):
    with inline_workers():
        describe = rd.Describe(task="t", map=keys, src_option=options)
        return rd.convert(
            source, "out", describe=describe, change=rd.Change(images=True), run=rd.Run(on_error=on_error)
        )


def error_of(source, *keys, **settings):
    with pytest.raises(rd.RobodataError) as caught:
        convert(source, *keys, **settings)
    assert Path(source).name in str(caught.value) and not Path("out").exists()
    return str(caught.value)


@pytest.mark.parametrize("container", ["bag-lz4", "db3", "mcap", "mcap-plain"])
def test_a_bag_that_was_cut_short_gives_its_whole_part_only_when_asked(container):
    times = [bags.START + step * 10**8 for step in range(1200)]
    path = bags.write_bag("take", joints(times=times), container)
    file = path / "take.db3" if path.is_dir() else path
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * 0.6)])
    message = error_of(path)
    assert "is cut short" in message and "--on-error skip" in message
    assert any("is cut short" in notice for notice in convert(path, on_error="skip").notices)
    rows = Plain("out").column("observation.state")[:, 0].tolist()
    assert 100 < len(rows) < 1200 and rows == [*range(len(rows))]
    assert rd.validate("out", against=[path]).ok


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("/joint_state.position", "has no topic /joint_state (did you mean /joint_states?)"),
        ("/joint_states.positon", "has no field positon (did you mean position?)"),
        ("/joint_states.position[c]", "has no joint c; it has a, b"),
        ("/joint_states.velocity", "has no numbers in .velocity"),
    ],
)
def test_a_wrong_key_is_named(key, words):
    assert words in error_of(bags.write_bag("take", joints()), f"state={key}")


def test_without_a_map_a_doubt_lists_the_topics():
    message = error_of(bags.write_bag("take", joints(topic="/left") + joints(topic="/right")))
    assert "could be /left or /right" in message and "/right (sensor_msgs/JointState)" in message


@pytest.mark.parametrize(
    ("absent", "words"), [(range(20, 40), "b vanishes from /joint_states"), (range(20, 30), "/joint_states (b) has no")]
)
def test_a_joint_that_vanishes(absent, words):
    assert words in error_of(bags.write_bag("take", joints(lambda step: "a" if step in absent else "ab")))


def test_a_joint_that_one_bag_lacks():
    for number, names in enumerate(("ab", "ab", "ac")):
        bags.write_bag(f"takes/{number}", joints(lambda step, names=names: names))
    assert "2.mcap: /joint_states has no joint b" in error_of("takes")


def test_a_joint_that_appears_for_a_while_is_named():
    result = convert(bags.write_bag("take", joints(lambda step: "abc" if step in (20, 21) else "ab")))
    assert any("only at times: c" in notice for notice in result.notices)


def test_an_array_that_changes_its_size():
    kind = "std_msgs/msg/Float64MultiArray"
    messages = [("/q", time, kind, {"data": np.zeros(2 if step == 20 else 3)}) for step, time in enumerate(TIMES)]
    assert "/q at 2.000 s: the message has 2 values, but 3" in error_of(bags.write_bag("take", messages), "state=/q")


@pytest.mark.parametrize("form", [bags.raw, bags.compressed])
def test_an_image_that_changes_its_size(form):
    messages = [("/top", t, *form(t, stamp(0, 0, size=(32, 24) if t == TIMES[5] else (64, 48)))) for t in TIMES[:10]]
    messages += joints(times=TIMES[:10])
    assert "/top at 0.500 s: the image size changes from 64x48 to 32x24" in error_of(bags.write_bag("take", messages))


@pytest.mark.parametrize("container", ["bag", "db3", "mcap"])
def test_a_recorders_clock_that_jumps_backwards(container):
    path = bags.write_bag("take", joints(times=TIMES[:20] + TIMES[10:]), container, in_order=False)
    assert "clock jumps backwards by 900 ms" in error_of(path)


def test_metadata_that_disagrees_with_its_folder():
    path = bags.write_bag("take", joints(), "db3")
    metadata, text = path / "metadata.yaml", (path / "metadata.yaml").read_text()
    metadata.write_text(text.replace("message_count: 40", "message_count: 50"))
    assert "metadata.yaml: lists 50 messages on /joint_states, but the bag's files hold 40" in error_of(path)
    metadata.write_text(text.replace("/joint_states", "/other").replace("message_count: 40", "message_count: 0"))
    assert rd.open(path).episodes[0].length == 40  # a topic that it does not list is read all the same
    (path / "take.db3").rename(path / "other.db3")
    assert "metadata.yaml: lists take.db3, which the folder does not hold" in error_of(path)


def test_a_flipped_bit_fails_the_checksum():
    path = bags.write_bag("take", joints(), "mcap-none")
    path.write_bytes(path.read_bytes().replace(np.float64(17).tobytes(), np.float64(18).tobytes(), 1))
    assert "is damaged: crc validation failed" in error_of(path)


@pytest.mark.parametrize("content", [b"", b"hello", b"#ROSBAG V2.0\n\xff\xff", b"\x89MCAP0\r\n", b"SQLite format 3\0"])
def test_a_file_that_is_no_bag(content):
    Path("take.mcap").write_bytes(content)
    error_of("take.mcap")


def test_detection_needs_no_extra_and_reading_says_how_to_install_it():
    Path("take.bag").touch()
    hide = "import sys; sys.modules.update(dict.fromkeys(['rosbags', 'mcap', 'ruamel', 'zstandard']))"
    code = f"{hide}; import robodata; robodata.open('take.bag')"
    assert "pip install '.[ros]'" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_names_that_would_mislabel_joints_are_refused():
    Path("map.toml").write_text('state = { keys = "/joint_states", names = ["b", "a"] }')
    with pytest.raises(rd.UsageError, match="only renames"):
        convert(bags.write_bag("take", joints()), "map.toml")


def test_a_camera_that_is_dropped_neither_shortens_the_episode_nor_stops_it():
    images = [("/top", time, *bags.raw(time, stamp(0, 0))) for time in TIMES[5:10] + TIMES[25:30]]
    path = bags.write_bag("take", joints() + images)
    assert "/top (observation.images.top) has no sample for 1.600 s" in error_of(path)
    with inline_workers():
        rd.convert(path, "out", describe=rd.Describe(task="t"), choose=rd.Choose(cameras="none"))
    assert Plain("out").lengths == [40]
