import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.trainers import ALOHA, ALOHA_CAMERAS, action_of, blocks, convert, state_of, write_robot

from robodata import DataError, UsageError
from robodata.writers.trainers.openpi.norm_stats import Rows, norm_stats


def chunks_of(state, action, horizon, delta):
    mask = np.isin(np.arange(action.shape[1]), delta)
    padded = np.vstack([action, np.repeat(action[-1:], horizon, axis=0)]).astype(float)
    return np.vstack([padded[frame : frame + horizon] - mask * state[frame] for frame in range(len(action))])


def assert_describe(stats, values):
    np.testing.assert_allclose(stats["mean"], values.mean(axis=0), atol=1e-9)
    np.testing.assert_allclose(stats["std"], values.std(axis=0), atol=1e-9)
    for name, level in (("q01", 0.01), ("q99", 0.99)):
        exact = np.quantile(values, level, axis=0, method="inverted_cdf")
        assert (np.abs(stats[name] - exact) <= np.ptp(values, axis=0) / 100_000).all(), name


@given(st.lists(st.integers(1, 40), min_size=1, max_size=4), st.integers(1, 60), st.sets(st.integers(0, 1)))
def test_statistics_are_those_of_all_chunks(lengths, horizon, delta):
    episodes = [(state_of(at, length, 3), action_of(at, length, 3)) for at, length in enumerate(lengths)]
    for _, action in episodes:
        action[:, 2] = action[:, 2] > 0.5  # a gripper
    parts = [
        Rows(*map(np.vstack, zip(*episodes[part])), np.array(lengths[part]))
        for part in (slice(2), slice(2, 4))
        if lengths[part]
    ]
    stats = norm_stats(lambda: parts, horizon, sorted(delta))
    assert_describe(stats["state"], np.vstack([state for state, _ in episodes]).astype(float))
    assert_describe(stats["actions"], np.vstack([chunks_of(*episode, horizon, sorted(delta)) for episode in episodes]))
    assert {stats["actions"]["q01"][2], stats["actions"]["q99"][2]} <= {0, 1}


@pytest.mark.parametrize(
    ("options", "horizon", "delta"), [((), 50, []), (("horizon=3", "delta=0-2,wrist_*"), 3, [0, 1, 3, 4])]
)
def test_the_file_describes_the_episodes_that_are_written(options, horizon, delta):
    write_robot(lengths=(4, 3, 5), cameras=("front",))
    convert("openpi", *options, exclude="1")
    stats = json.loads(Path("out/norm_stats.json").read_text())["norm_stats"]
    episodes = [(state_of(*pair), action_of(*pair)) for pair in ((0, 4), (2, 5))]
    assert_describe(stats["actions"], np.vstack([chunks_of(*episode, horizon, delta) for episode in episodes]))
    assert f"action_horizon={horizon}" in blocks("out", "python")[0]


def keys():
    features = json.loads(Path("out/meta/info.json").read_text())["features"]
    return {key for key in features if not key.endswith(("index", "timestamp"))}


def test_the_aloha_preset():
    write_robot(lengths=(3,), widths=(14, 14), names=ALOHA, cameras=("low", *ALOHA_CAMERAS))
    result = convert("openpi", "preset=aloha", verify=True)
    cameras = ("low", "cam_high", "cam_left_wrist", "cam_right_wrist")
    assert keys() == {"observation.state", "action", *(f"observation.images.{name}" for name in cameras)}
    assert any("no input for low" in warning for warning in result.warnings)
    assert any("apart from: left_gripper, right_gripper" in notice for notice in result.notices)
    mean = json.loads(Path("out/norm_stats.json").read_text())["norm_stats"]["state"]["mean"]
    np.testing.assert_allclose(mean[:3], state_of(0, 3, 14).mean(axis=0)[:3] * [1, -1, -1], rtol=1e-6)


def test_the_libero_preset_also_takes_its_own_output():
    write_robot(lengths=(3,), widths=(8, 7), cameras=("a", "b"))
    convert("openpi", "preset=libero", "cameras=image:b,wrist_image:a", output="first", verify=True)
    result = convert("openpi", "preset=libero", source="first", verify=True)
    assert keys() == {"state", "actions", "image", "wrist_image"}
    assert not any("not carried over" in notice for notice in result.notices)


def test_the_droid_preset_says_how_to_divide_the_state():
    write_robot(lengths=(3,), widths=(8, 8), cameras=("left", "right", "wrist"))
    transforms = ["joint_position=from(observation.state[0:7])", "gripper_position=from(observation.state[7])"]
    with pytest.raises(DataError) as refusal:
        convert("openpi", "preset=droid")
    assert all(f"--transform '{text}'" in str(refusal.value) for text in transforms)
    convert("openpi", "preset=droid", transform=transforms, verify=True)
    cameras = {"exterior_image_1_left", "exterior_image_2_left", "wrist_image_left"}
    assert keys() == {"observation.state", "joint_position", "gripper_position", "actions", *cameras}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ("preset=libero", DataError, "action has 6 columns, and the libero preset takes 7"),
        ("preset=libero", DataError, "no camera fits wrist_image"),
        ("delta=0-7", UsageError, "the option delta: the range 0:7"),
        ("delta=elbow_flex", UsageError, "Did you mean elbow_flex.pos"),
        ("cameras=cam_high:top", UsageError, "unknown camera 'top'"),
        ("cameras=front", UsageError, "INPUT:CAMERA"),
        ("adapt_to_pi=true", UsageError, "only with preset=aloha"),
    ],
)
def test_bad_options(options, error, message):
    write_robot(lengths=(2,), cameras=("front",))
    with pytest.raises(error, match=message):
        convert("openpi", options)


def test_a_column_that_seldom_moves_gets_a_warning():
    def state(episode, length):
        return (np.arange(length)[:, None] == [5, -1]).astype(np.float32)

    write_robot(lengths=(110,), widths=(2, 6), cameras=("front",), extra={"observation.state": state})
    assert any("q01 equals q99 for state[0]," in warning for warning in convert("openpi").warnings)


@pytest.mark.parametrize(
    ("to", "options", "is_warned"),
    [
        ("openpi", ["delta=0-3"], True),
        ("openpi", ["delta=0-2"], False),
        ("gr00t", ["groups=arm:0-2,base:2-3", "relative=base"], True),
        ("gr00t", ["groups=arm:0-2,base:2-3", "relative=arm"], False),
    ],
)
def test_subtracting_the_state_from_a_velocity_gets_a_warning(to, options, is_warned):
    write_robot(lengths=(3,), widths=(3, 3), names=("shoulder", "elbow", "base_vel"), cameras=("front",))
    warnings = convert(to, *options).warnings
    assert any("subtracted from base_vel" in warning for warning in warnings) == is_warned
