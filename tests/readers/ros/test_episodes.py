"""Clocks, the division into episodes, task texts, and what is used with no --map."""

import numpy as np
import pytest
from support import bags
from support.stamps import stamp

import robodata as rd

STEP = 10**8


def joints(topic="/joint_states", steps=range(30), late=0, offset=0, names=("a",)):
    """Each value is its step. `offset` moves the publisher's clock; `late` delays the message."""
    times = {step: bags.START + step * STEP for step in steps}
    return [(topic, t + late, *bags.joint_state(t + offset, names, [step] * len(names))) for step, t in times.items()]


def said(topic, kind, values):
    return [(topic, bags.START + round(step * STEP), f"std_msgs/msg/{kind}", {"data": v}) for step, v in values.items()]


def opened(messages, *options, keys=(), **settings):
    return rd.open(bags.write_bag("take", messages, **settings), rd.Describe(map=keys, src_option=("fps=10", *options)))


def states(source):
    return [source.read(ref).columns["observation.state"][:, 0].tolist() for ref in source.episodes]


@pytest.mark.parametrize(
    ("state_offset", "action_offset", "clock", "lag", "words"),
    [
        (0, 0, "auto", 0, "times are header stamps"),
        (0, 0, "log", 2, ""),
        (0, -5 * STEP, "auto", -5, "/joint_cmd are over 250 ms older"),
        (-bags.START + STEP, -bags.START + STEP, "auto", 0, "share one clock"),
        (6 * 86_400 * 10**9, 0, "auto", 2, "/joint_states is stamped 6.0 days ahead"),
    ],
)
def test_the_clock_decides_what_a_late_message_pairs_with(state_offset, action_offset, clock, lag, words):
    messages = joints(offset=state_offset) + joints("/joint_cmd", late=2 * STEP, offset=action_offset)
    source = opened(messages, f"clock={clock}")
    columns = source.read(source.episodes[0]).columns
    assert set((columns["observation.state"] - columns["action"]).ravel()) == {lag}
    assert words in " ".join(source.notices) and source.episodes[0].length == len(columns["action"])


def test_stamps_that_jump_back_in_the_middle_are_not_used():
    messages = joints(steps=range(60))
    messages[30][3]["header"] = bags.header(bags.START)
    source = opened(messages)
    episode = source.read(source.episodes[0])
    assert episode.length == 60 and "stamps of /joint_states jump backwards" in episode.notices[0]
    source = opened(messages, "clock=header")
    with pytest.raises(rd.DataError, match=r"take.mcap: .* jump backwards by 2.9 s at 3.000 s"):
        source.read(source.episodes[0])


@pytest.mark.parametrize("option", ["episode_gap=0.5", "gap=split"])
def test_a_silence_ends_an_episode(option):
    assert states(opened(joints(steps=[*range(8), *range(20, 26)]), option)) == [[*range(8)], [*range(20, 26)]]


@pytest.mark.parametrize("offset", [0, -bags.START + STEP])
@pytest.mark.parametrize(
    ("kind", "markers", "expected"),
    [
        ("Bool", {0: False, 2: True, 3: True, 6: False, 20: True}, [(2, 6), (20, 30)]),
        ("String", {2: "start", 6: "success", 20: "episode_start", 25: "stop"}, [(2, 6), (20, 25)]),
        ("Int32", {step: step // 12 for step in range(30)}, [(0, 12), (12, 24), (24, 30)]),
        ("Empty", {5: None, 15: None}, [(5, 15), (15, 30)]),
    ],
)
def test_markers_bound_episodes(kind, markers, expected, offset):
    source = opened(joints(offset=offset) + said("/mark", kind, markers), "marker=/mark")
    assert states(source) == [[*range(*ends)] for ends in expected]
    assert source.episodes[0].fields.get("success") is (True if kind == "String" else None)


def test_a_pause_between_marked_episodes_is_no_gap_and_a_command_stays_in_force():
    messages = joints(steps=[*range(8), *range(50, 58)]) + said("/grip", "Float64", {0: 1.0, 54: 0.0})
    messages += said("/mark", "Bool", {0: True, 7.5: False, 49.5: True})
    source = opened(messages, "marker=/mark", "on_change=/grip", keys=("action=/grip",))
    assert states(source) == [[*range(8)], [*range(50, 58)]]
    assert source.read(source.episodes[1]).columns["action"].ravel().tolist() == [1] * 4 + [0] * 4


def test_task_text_follows_its_topic_frame_by_frame():
    source = opened(joints() + said("/task", "String", {1: "pick", 10: "pick", 20: "place"}))
    assert list(source.read(source.episodes[0]).tasks) == ["pick"] * 20 + ["place"] * 10


def test_a_task_that_is_sent_beside_a_marker_belongs_to_the_episode_that_it_starts():
    messages = joints() + said("/mark", "Empty", {0: 0, 10: 0, 20: 0})
    source = opened(messages + said("/say", "String", {0: "a", 8.5: "b", 21: "c"}), "marker=/mark", keys=("task=/say",))
    assert [set(source.read(ref).tasks) for ref in source.episodes] == [{"a"}, {"b"}, {"c"}]


@pytest.mark.parametrize("container", ["db3", "mcap"])
def test_metadata_gives_the_task_and_the_fields(container):
    metadata = {"task": "fold", "operator": "kim", "success": "false"}
    (ref,) = opened(joints(), container=container, metadata=metadata).episodes
    assert (ref.task, ref.fields) == ("fold", {"operator": "kim", "success": False})


def test_without_a_map_every_topic_is_used_or_named():
    messages = joints(names="ab") + joints("/leader/joint_states", names="ba") + said("/note", "String", {0: "hi"})
    for time in (bags.START, bags.START + STEP):
        messages.append(("/cam/color/image_raw", time, *bags.raw(time, stamp(0, 0))))
        messages.append(("/cam/color/image_raw/compressed", time, *bags.compressed(time, stamp(0, 0))))
    source = opened(messages)
    assert source.record["mapping"] == {
        "observation.state": ["/joint_states.position"],
        "action": ["/leader/joint_states.position"],
        "observation.images.cam": ["/cam/color/image_raw"],
    }
    assert source.schema.features["action"].names == ("a", "b")
    assert sorted(source.inventory.names()["track"]) == ["/cam/color/image_raw/compressed", "/note"]


def test_joints_are_matched_by_name_across_bags():
    for number, names in enumerate(("ba", "ab")):
        values = np.array([[ord(name) for name in names]] * 3, float)
        bags.write_arrays(f"takes/{number}", values, values, {}, names=list(names))
    source = rd.open("takes")
    assert [source.read(ref).columns["action"][0].tolist() for ref in source.episodes] == [[97, 98]] * 2


@pytest.mark.parametrize(
    ("container", "name"), [("bag", "takes/run_2024-01-01-10-00-0{0}_{0}"), ("mcap", "takes/run/run_{0}")]
)
def test_the_parts_of_a_split_bag_are_one_episode(container, name):
    for part in range(3):
        bags.write_bag(name.format(part), joints(steps=range(5 * part, 5 * part + 5)), container)
    assert states(rd.open("takes")) == [[*range(15)]]


def test_a_bag_without_an_action_gets_a_warning_whose_advice_works():
    messages = joints() + said("/throttle", "Float32", dict.fromkeys(range(30), 0.5))
    assert "has no action; name its topic with --map action=TOPIC" in opened(messages).notices
    assert "has no" not in " ".join(rd.open("take.mcap", rd.Describe(map=("action=/throttle",))).notices)
