"""Short commands, flags and annotated frames outlive the frames that are dropped."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from support.motions import planned, reach, write_npz

from robodata import UsageError
from robodata.episode import ACTION, EpisodeRef, Schema, Source
from robodata.transforms.fields import at_stated_rate, find_kinds, followed

WAYS = [{"arm": arm} for arm in ("stride_3", "speed_2.5", "isr_d9", "arc_d9", "idle")] + [{"fps": 10}, {"fps": 7}]


def recording(gripper, terminate=None, **more):
    state = reach(len(gripper))[:, :3]
    terminate = np.zeros(len(gripper)) if terminate is None else terminate
    actions = np.column_stack([np.diff(state, axis=0, append=state[-1:]), gripper, terminate])
    arrays = {"state": state, "actions": actions.astype(np.float32), **more}
    return write_npz("in", [arrays], actions={"names": ["dx", "dy", "dz", "gripper", "terminate"]})


def pulses(length=60, **at):
    column = np.zeros(length, np.float32)
    for frame, value in at.items():
        column[int(frame[1:])] = value
    return column


@pytest.mark.parametrize("actions", ["keep", "sum"])
@pytest.mark.parametrize("way", WAYS, ids=str)
def test_one_frame_commands_survive(way, actions):
    recording(pulses(f13=1, f40=-0.75), pulses(f58=1), rewards=pulses(f22=2, f46=5))
    (episode,), _ = planned("in", actions=actions, **way)
    gripper, terminate = episode.columns[ACTION].T[3:]
    assert gripper[gripper != 0].tolist() == [1, -0.75]
    assert terminate[terminate != 0].tolist() == [1]
    assert np.count_nonzero(episode.columns["next.reward"] > 0.9) >= 2
    assert episode.notices == ()


def test_two_commands_in_one_step_keep_their_order():
    (episode,), _ = planned(recording(pulses(12, f1=1, f2=-1)), arm="stride_4")
    assert episode.columns[ACTION][:, 3].tolist() == [1, -1, 0]


def test_a_one_hot_terminate_flag_and_a_bonus_among_step_costs_survive():
    flag, reward = np.tile([0, 1, 0], (12, 1)), np.full(12, -1.0)
    flag[10], flag[11], reward[11] = [1, 0, 0], 0, 10
    (episode,), _ = planned(recording(pulses(12), terminate_episode=flag, rewards=reward), arm="stride_4")
    assert episode.columns["observation.terminate_episode"].tolist() == [[0, 1, 0], [0, 1, 0], [1, 0, 0]]
    assert episode.columns["next.reward"].ravel().tolist() == [-1, -1, 10]


@pytest.mark.parametrize(
    ("arrays", "column"),
    [
        ({"gripper": pulses(12, f9=1, f10=-1)}, "action[gripper]"),
        ({"gripper": 1 - pulses(12, f5=2)}, "action[gripper]"),
        ({"gripper": pulses(12), "rewards": pulses(12, f1=1, f3=1)}, "next.reward"),
    ],
)
def test_a_command_that_finds_no_frame_is_said(arrays, column):
    (episode,), _ = planned(recording(**arrays), arm="stride_4")
    assert [notice for notice in episode.notices if notice.startswith(f"{column} loses")]


def test_the_sum_of_plain_targets_is_warned_of():
    ramp = np.linspace([1, 2, 0], [3, 5, 1], 8)
    assert "as targets do" in planned(write_npz("in", [ramp]), arm="stride_2", actions="sum")[1]
    assert "nothing shows" in planned(write_npz("bare", [{"actions": ramp}]), arm="stride_2", actions="sum")[1]


@pytest.mark.parametrize(
    "options",
    [{"arm": "stride_1e30"}, {"arm": "isr_d4", "lambda_acc": 1e300}, {"arm": "speed_0.01", "fps": 900}],
    ids=str,
)
def test_absurd_parameters_are_refused_with_their_limit(options):
    with pytest.raises(UsageError, match=r"at most|limits"):
        planned(write_npz("in", [reach()]), **options)


def after(fields, plan, positions=None, new_fps=10):
    ref, plan = EpisodeRef(0, "", 10, fields=fields), np.array(plan)
    return followed(ref, find_kinds([ref], 10), plan, plan if positions is None else positions, 10, new_fps)


def test_subtasks_follow_their_frames():
    fields = {"subtask_start_frames": [0, 5], "subtask_end_frames": [4, 9], "subtask_start_times": [0, 0.6]}
    assert after(fields, [0, 3, 6, 9]) == dict(zip(fields, ([0, 2], [1, 3], [0, 0.2])))
    assert after(fields, range(10), np.arange(19) / 2, 20) == dict(zip(fields, ([0, 10], [9, 18], [0, 0.6])))
    assert after(fields, [6, 7]) == dict(zip(fields, ([0, 0], [0, 1], [0, 0])))


def test_nested_spans_that_share_a_boundary_still_do():
    spans = [{"start_frame": 0, "end_frame": 5, "text": "a"}, {"start_frame": 5, "end_frame": 10, "text": "b"}]
    result = after({"action_config": spans}, [0, 3, 6, 9])["action_config"]
    assert [list(span.values()) for span in result] == [[0, 2, "a"], [2, 4, "b"]]


def test_other_fields_stay_and_unclear_ones_are_left_out():
    same = {"success": True, "start_time": 1.7e9, "base_frame": "world", "max_steps": 500, "contact_frame": -1}
    fields = {**same, "num_frames": 10, "duration": 1.0, "grasp_frame": 5000, "pause_time": "0:01"}
    assert after(fields, [0, 5]) == {**same, "num_frames": 2, "duration": 0.2}


def test_times_are_counted_at_a_stated_rate():
    ref = EpisodeRef(0, "", 10, fields={"grasp_time": 0.5, "grasp_frame": 5})
    source, (notice,) = at_stated_rate(Source(Path(), Schema({}, {}, Fraction(10)), [ref], None), Fraction(20))
    assert source.episodes[0].fields == {"grasp_time": 0.25, "grasp_frame": 5}
    assert notice.endswith("--src-fps: grasp_time")
