"""What each arm, rate and treatment of actions gives a writer, and what is said of it."""

import re

import numpy as np
import pytest
from support import sample
from support.motions import TOP, arrays_of, blended, kept, planned, reach, write_npz
from support.stamps import stamps

from robodata import Choose, DataError, Describe, Run, UsageError
from robodata.episode import ACTION, STATE
from robodata.selectors.isr import gripper_frames, isr_path

JOINTS = ["pan", "lift", "elbow", "gripper"]
ARMS = ["isr_d4", "isr_keep40", "arc_d4", "stride_3", "speed_1.5", "speed_0.5", "idle", "trim"]


def isr(points, grippers=(), d=4, fps=30, **weights):
    path = isr_path(points, np.arange(len(points)) / fps, d, **weights)
    return sorted({*path.tolist(), *(frame for gripper in grippers for frame in gripper_frames(gripper).tolist())})


def test_isr_follows_the_state_without_its_gripper_on_the_source_clock():
    states = [reach(seed=seed) for seed in range(2)]
    write_npz("in", states, fps=20, names=JOINTS)
    episodes, notices = planned("in", arm="isr_d4", lambda_acc=0.002, lambda_dist=0.5)
    for episode, state in zip(episodes, states):
        assert kept(episode) == isr(state[:, :3], [state[:, 3] / 100], fps=20, lambda_acc=0.002, lambda_dist=0.5)
        assert np.array_equal(episode.columns[ACTION], state[episode.positions.astype(int)])
    assert "named as a gripper" not in notices


def test_grippers_are_scaled_over_the_dataset():
    still = np.zeros((40, 4), np.float32)
    still[:, 3] = np.arange(40) % 2  # jitter of 1 in 100
    (_, episode), notices = planned(write_npz("in", [reach(), still]), arm="isr_d4")
    assert kept(episode) == [0, 39]
    assert "so the last, observation.state[3], is taken" in notices


def test_each_arm_has_its_gripper_and_the_options_choose_others():
    state = np.hstack([reach(), reach(seed=1)[::-1]])
    state[:, 7] = np.arange(120) > 110
    write_npz("in", [state], names=[f"{side}_{joint}" for side in ("left", "right") for joint in JOINTS])
    left, right = state[:, 3] / 100, state[:, 7]
    for options, columns, grippers in [
        ({}, [0, 1, 2, 4, 5, 6], [left, right]),
        ({"gripper": "none"}, range(8), []),
        ({"gripper": "-1"}, range(7), [right]),
        ({"gripper": "left_gripper"}, [0, 1, 2, 4, 5, 6, 7], [left]),
        ({"motion": "action[0:2,right_pan]"}, [0, 1, 4], [left, right]),
    ]:
        assert kept(planned("in", arm="isr_d9", **options)[0][0]) == isr(state[:, columns], grippers, 9), options


def test_another_motion_takes_its_gripper_from_the_state():
    state, tip = reach(), reach(seed=5)[:, :3]
    write_npz("in", [{"state": state, "actions": state, "tip": tip}], names=JOINTS)
    assert kept(planned("in", arm="isr_d4", motion="observation.tip")[0][0]) == isr(tip, [state[:, 3] / 100])


def test_isr_keep_finds_one_d_for_the_dataset():
    write_npz("in", [reach(200, seed) * [1 + seed, 1, 1, 1] for seed in range(4)], names=JOINTS)
    episodes, notices = planned("in", arm="isr_keep30")
    assert sum(episode.length for episode in episodes) / 800 == pytest.approx(0.3, abs=0.01)
    (arm,) = re.findall(r"isr_keep30 is (isr_d[\d.]+) here$", notices, re.MULTILINE)
    assert list(map(kept, planned("in", arm=arm)[0])) == list(map(kept, episodes))
    assert "no d comes nearer" in planned("in", arm="isr_keep99")[1]


def test_isr_on_a_real_arm_without_its_videos():
    _, notices = planned(sample("lerobot/koch_v21_novideo"), arm="isr_d4", choose=Choose(cameras="none"))
    assert "isr_d4 keeps 901 of 1,217 frames (74.0%)" in notices


@pytest.mark.parametrize("arm", ARMS)
@pytest.mark.parametrize("fps", [None, 45])
def test_tiny_and_motionless_episodes_work(arm, fps):
    write_npz("in", [reach()[50:51], reach()[30:32], np.ones((20, 4))], pictures=True)
    episodes, notices = planned("in", arm=arm, fps=fps)
    assert ("in which nothing moves" in notices) == (arm in ("idle", "trim"))
    assert kept(episodes[0]) == [0]
    assert [kept(episode)[0] for episode in episodes] == [0, 0, 0]
    assert all(len(arrays_of(episode.cameras[TOP])) == episode.length for episode in episodes)


@pytest.mark.parametrize(
    ("options", "positions"),
    [
        ({"fps": 10}, [0, 3, 6, 9]),
        ({"fps": 20}, [0, 1.5, 3, 4.5, 6, 7.5, 9]),
        ({"fps": 20, "no_blend": True}, [0, 2, 3, 5, 6, 8, 9]),
        ({"fps": 50}, [0.6 * n for n in range(17)]),
        ({"fps": 29.97}, [n / 0.999 for n in range(10)]),
        ({"arm": "speed_2.5"}, [0, 2.5, 5, 7.5, 10]),
        ({"arm": "stride_3", "fps": 60}, [0, 1.5, 3, 4.5, 6, 7.5, 9]),
    ],
)
def test_every_column_and_camera_is_taken_at_the_planned_position(options, positions):
    frames = np.arange(11)
    depth = np.broadcast_to(1000 * frames[:, None, None], (11, 16, 16)).astype(np.uint16)
    arrays = {"state": frames * 0.1, "actions": frames * 1.0, "step": frames, "dones": frames == 10, "depth": depth}
    write_npz("in", [arrays], pictures=True)
    (episode,), _ = planned("in", choose=Choose(cameras="top,depth"), **options)
    nearest = np.floor(np.array(positions) + 0.5)
    assert kept(episode) == pytest.approx(positions)
    assert episode.columns[ACTION][:, 0] == pytest.approx(positions)
    assert np.array_equal(episode.columns["observation.step"][:, 0], nearest)
    assert np.flatnonzero(episode.columns["next.done"]).tolist() == [len(positions) - 1]
    assert np.array_equal(arrays_of(episode.cameras["observation.images.depth"])[:, 0, 0], 1000 * nearest)
    assert np.abs(arrays_of(episode.cameras[TOP]) - [blended(stamps(0, 11), p) for p in positions]).max() <= 1
    assert episode.source_length == 11


def test_mixed_rates_leave_at_one():
    sources = [write_npz(f"at{fps}", [np.arange(fps + 1) / fps], fps=fps) for fps in (50, 20, 15)]
    episodes, _ = planned(*sources, fps=20)
    for episode in episodes:
        assert episode.columns[STATE][:, 0] == pytest.approx(np.arange(21) / 20)


def deltas(**known):
    actions = np.column_stack([[0, 0, 1, 1, 0, 0, 0, 2, 0], [1, 1, 1, 1, 1, -1, -1, -1, -1]]).astype(np.float32)
    state = np.column_stack([np.cumsum(actions[:, 0]) - actions[:, 0], np.zeros((9, 2))])
    return write_npz("in", [{"state": state, "actions": actions}], actions=known)


@pytest.mark.parametrize("known", [{"delta": True}, {"names": ["delta_x", "gripper"]}])
def test_known_deltas_get_their_own_idle_rule_and_a_warning(known):
    (episode,), notices = planned(deltas(**known), arm="idle")
    assert kept(episode) == [2, 3, 5, 7]
    assert "action holds deltas" in notices
    assert "action holds deltas" in planned("in", fps=60)[1]
    assert "holds deltas" not in planned("in", arm="trim")[1]


def test_summed_actions_lead_from_each_kept_state_to_the_next():
    (episode,), notices = planned(deltas(), arm="stride_3", actions="sum")
    assert episode.columns[ACTION].tolist() == [[1, 1], [1, -1], [2, -1]]
    assert np.diff(episode.columns[STATE][:, 0]).tolist() == [1, 1]
    assert "holds deltas" not in notices
    assert "taken to hold targets" in planned("in", arm="idle")[1]
    assert kept(planned("in", arm="idle", actions="sum")[0][0]) == [2, 3, 5, 7]


def test_deltas_that_nothing_declares_show_in_the_data():
    state = reach()
    write_npz("deltas", [{"state": state, "actions": 3 * np.diff(state, axis=0, append=state[-1:])}])
    (episode,), notices = planned("deltas", arm="idle", gripper="none")
    assert kept(episode) == np.flatnonzero(np.abs(np.diff(state, axis=0)).max(axis=1) > 0.01 / 3).tolist()
    assert "action is taken to hold deltas" in notices
    assert "pass --actions sum" in planned("deltas", fps=15)[1]
    write_npz("targets", [{"state": state[:-3], "actions": state[3:]}])
    assert "deltas" not in planned("targets", fps=15)[1]
    assert "the sum of targets means nothing" in planned("targets", fps=15, actions="sum")[1]


def test_velocities_hold_at_any_rate_but_not_across_dropped_frames():
    deltas(names=["x_vel", "gripper"])
    assert "holds deltas" not in planned("in", fps=15)[1]
    assert "holds deltas" in planned("in", arm="stride_2")[1]
    with pytest.raises(DataError, match="holds velocities"):
        planned("in", fps=15, actions="sum")


def test_a_hand_is_motion_and_a_gripper_force_is_neither():
    state = np.column_stack([reach()[:, :3], reach(seed=1), np.arange(120) % 2])
    write_npz("in", [state], names=[*(f"finger_{n}" for n in range(6)), "gripper.pos", "gripper.force"])
    assert kept(planned("in", arm="isr_d9")[0][0]) == isr(state[:, :6], [state[:, 6] / 100], 9)


def test_next_state_replaces_the_action():
    (episode,), _ = planned(deltas(delta=True), arm="stride_3", actions="next-state")
    assert episode.columns[ACTION].tolist() == [[1, 0, 0], [2, 0, 0], [2, 0, 0]]


def test_targets_are_not_summed():
    with pytest.raises(DataError, match="holds targets rather than deltas"):
        planned(deltas(delta=False), arm="stride_2", actions="sum")


def test_the_report_gives_the_share_and_the_largest_distance():
    state = np.column_stack([np.arange(9) * 10.0, [0, 0, 0, 0, 0, 3, 0, 0, 0]])
    _, notices = planned(write_npz("in", [state]), arm="stride_4", gripper="none")
    assert "stride_4 keeps 3 of 9 frames (33.3%)" in notices
    assert "from the kept path is 3, at frame 5 of in" in notices
    assert "vanishes" not in notices


@pytest.mark.parametrize(("arm", "amount"), [("isr_d0.05", "all"), ("arc_d0.001", "all"), ("arc_d5000", "none")])
def test_wrong_units_get_a_suggestion_that_works(arm, amount):
    write_npz("in", [np.cumsum(np.random.default_rng(0).normal(size=(300, 3)), axis=0)])
    _, notices = planned("in", arm=arm, gripper="none")
    (better,) = re.findall(rf"keeps nearly {amount} .* --arm (\S+) keeps about 40%", notices)
    (episode,), notices = planned("in", arm=better, gripper="none")
    assert episode.length == pytest.approx(120, abs=3)
    assert "nearly" not in notices


def test_a_loop_that_vanishes_is_said_and_the_suggestion_keeps_it():
    turn = np.linspace(0, 2 * np.pi, 100)
    write_npz("in", [np.column_stack([np.cos(turn), np.sin(turn)])])
    _, notices = planned("in", arm="isr_d0.01", lambda_acc=0, gripper="none")
    (better,) = re.findall(r"a whole motion vanishes in 1 episode.* --arm (arc_d[\d.]+)", notices)
    assert "vanishes" not in planned("in", arm=better, gripper="none")[1]


def test_an_angle_that_wraps_is_no_vanished_motion():
    state = np.column_stack([np.arange(30.0), np.where(np.arange(30) % 2, 179.9, -179.9), np.zeros((30, 2))])
    write_npz("in", [state], state={"names": ["x", "r", "p", "y"], "rotations": [{"start": 1, "form": "euler_deg"}]})
    assert "vanishes" not in planned("in", arm="stride_2")[1]


def test_nan_in_the_motion_names_every_episode_or_skips_them():
    states = [reach(seed=seed) for seed in range(3)]
    states[0][7, 1] = states[2][9, 0] = np.nan
    write_npz("in", [{"state": state, "actions": reach()} for state in states])
    with pytest.raises(DataError, match=r"(?s)ep0.npz: observation.state holds NaN at frame 7.*ep2.npz.*frame 9"):
        planned("in", arm="isr_d4")
    episodes, notices = planned("in", arm="isr_d4", run=Run(on_error="skip"))
    assert [episode.ref.number for episode in episodes] == [1]
    assert notices.count("skipped") == 2


def test_min_frames_counts_after_the_arm():
    episodes, _ = planned(write_npz("in", [reach(30), reach(60)]), arm="stride_3", choose=Choose(min_frames=15))
    assert [episode.length for episode in episodes] == [20]


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"motion": "observation.stat"}, UsageError, "Did you mean observation.state"),
        ({"motion": "action[9]"}, UsageError, "unknown --motion column"),
        ({"gripper": "griper"}, UsageError, "Did you mean gripper"),
        ({"gripper": "0,1,2,3"}, UsageError, "there is no motion"),
        ({"choose": Choose(drop=STATE)}, DataError, "has no observation.state for isr_d4 to follow"),
        ({"choose": Choose(drop=ACTION), "arm": "idle"}, DataError, "has no action"),
        ({"fps": 1e5}, UsageError, "too far"),
        ({"fps": 1e-9}, UsageError, "at least"),
        ({"plot": "kept.txt"}, UsageError, "must end in one of .png"),
        ({"plot": "out/kept.png"}, UsageError, "inside the output"),
        ({"describe": Describe(src_fps=30), "arm": "../in", "keeps": "in"}, UsageError, "unknown arm"),
    ],
)
def test_bad_options(options, error, text):
    with pytest.raises(error, match=text):
        planned(write_npz("in", [reach()], names=JOINTS), **{"arm": "isr_d4", **options})


@pytest.mark.parametrize("apart", [False, True])
def test_a_base_that_drives_at_a_steady_speed_is_not_idle(apart):
    joints, base = np.zeros((30, 2)), np.zeros((30, 1))
    base[3:10], joints[15:, 0] = 0.2, 1
    if apart:
        arrays = {"actions": joints, "action.base": base}
        index = {"actions": {"names": ["lift", "gripper"]}, "action.base": {"names": ["x.vel"]}}
    else:
        arrays = {"actions": np.hstack([joints, base])}
        index = {"actions": {"names": ["lift", "gripper", "base_linear_velocity"], "delta": False}}
    write_npz("in", [{"state": joints, **arrays}], **index)
    assert kept(planned("in", arm="idle")[0][0]) == [*range(3, 10), 15]
    assert kept(planned("in", arm="trim")[0][0]) == list(range(3, 16))
    assert "once frames are dropped" in planned("in", arm="stride_2")[1]
    assert "once frames are dropped" not in planned("in", arm="trim")[1]


def test_advice_on_idle_eps_points_the_right_way():
    jitter = np.random.default_rng(0).normal(0, 0.1, (200, 2))
    jitter[-2:] = jitter[-3]
    (better,) = re.findall(r"nearly all .* below --idle-eps (\S+)", planned(write_npz("a", [jitter]), arm="idle")[1])
    assert planned("a", arm="idle", idle_eps=float(better))[0][0].length < 180
    steps = np.repeat([[0.0, 0], [3, 0], [0, 0]], 50, axis=0)
    assert "the action seldom changes" in planned(write_npz("b", [steps]), arm="idle")[1]


@pytest.mark.parametrize("holder", ["actions", "gripper_position"])
def test_a_state_of_named_joints_alone_takes_its_gripper_from_another_feature(holder):
    state = reach()
    arrays = {"state": state[:, :3], "actions": state[:, :3], holder: state if holder == "actions" else state[:, 3]}
    write_npz("in", [arrays], state={"names": JOINTS[:3]}, actions={"names": JOINTS})
    (episode,), notices = planned("in", arm="isr_d9")
    assert kept(episode) == isr(state[:, :3], [state[:, 3] / 100], 9)
    assert "observation.state has no gripper" in notices
