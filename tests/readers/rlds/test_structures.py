"""The ways in which other people's RLDS datasets store their actions, images, clocks and episode data."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import rlds
from support.rlds import Stored
from support.stamps import stamps

import robodata as api
from robodata.episode import ACTION, STATE

IMAGE = "observation.images.image"
PATH = (0.5 + np.cumsum(np.random.default_rng(0).normal(0, 0.01, (13, 7)), axis=0)).astype(np.float32)
TARGETS, DELTAS = PATH[1:], np.diff(PATH, axis=0)


def load(*episodes, name="mine", like=None, **describe):
    source = api.open(rlds.write(name, list(episodes), like=like), api.Describe(**describe))
    return source, source.read(source.episodes[0])


def moving(action, **steps):
    return rlds.episode(0, 12, {"state": PATH[:-1]}, action=action, **steps)


def ending_in(rows, value):
    return np.concatenate([rows[:-1], np.full_like(rows[-1:], value)])


@pytest.mark.parametrize(
    ("action", "length", "notice"),
    [
        (TARGETS, 12, ""),
        (ending_in(TARGETS, np.nan), 11, "NaN for its action"),
        ({"arm": ending_in(TARGETS, np.nan), "gripper": np.ones(12, bool)}, 11, "NaN for its action"),
        (ending_in(TARGETS, 0), 11, "all zeros, far from the others"),
        (ending_in(DELTAS, 0), 12, "the step is kept"),
    ],
)
def test_a_placeholder_for_the_last_action(action, length, notice):
    _, episode = load(moving(action))
    assert episode.length == len(episode.tasks) == len(episode.cameras[IMAGE]) == length
    assert np.array_equal(episode.columns[STATE], PATH[:length]) and np.isfinite(episode.columns[ACTION]).all()
    assert [notice in said for said in episode.notices] == [True] * bool(notice)


@pytest.mark.parametrize(
    ("name", "action", "delta"),
    [("bridge_orig", DELTAS, True), ("bridge_orig", DELTAS * 50, True), ("bridge_orig", TARGETS, False)],
)
def test_a_presets_deltas_are_checked_against_the_values(name, action, delta):
    source, _ = load(moving(action), name=name)
    assert source.schema.features[ACTION].delta is delta
    assert any("recorded as targets" in notice for notice in source.notices) == (not delta)


@pytest.mark.parametrize(
    "stored",
    [
        lambda images: np.moveaxis(images, 3, 1),
        lambda images: Stored(np.moveaxis(images, 3, 1).astype(np.float32) / 255, "zlib"),
        lambda images: Stored(images.astype(np.float32) / 127.5 - 1, "bytes"),
        lambda images: images.astype(np.float32),
        lambda images: Stored(images.astype(np.int32), "bytes"),
    ],
)
def test_images_as_floats_or_with_channels_first(stored):
    images = np.concatenate([np.ones((1, 48, 64, 3), np.uint8), stamps(0, 2)])  # a dark one stays dark
    source, episode = load(rlds.episode(observation={"image": stored(images)}))
    assert str(source.schema.cameras[IMAGE]) == "64x48 colour"
    assert np.array_equal(rlds.pictures(episode, IMAGE), images)


def test_floats_that_are_no_images_are_not_written_as_images():
    floats = stamps(0, 3).astype(np.float32) / 255
    episodes = [
        {"image": floats * scale, "camera_points": floats, "rgb_standardised": floats * 9 - 4} for scale in (1, 255)
    ]
    source, _ = load(*(rlds.episode(observation={k: Stored(v, "bytes") for k, v in e.items()}) for e in episodes))
    assert list(source.schema.cameras) == [IMAGE]
    assert source.inventory.names() == {"array": ["observation/camera_points", "observation/rgb_standardised"]}
    with pytest.raises(api.DataError, match=r"the camera is read as 0\.\.1"):
        rlds.pictures(source.read(source.episodes[1]), IMAGE)

    Path("map.toml").write_text('[top]\nkeys = "rgb_standardised"\nrange = [-4, 5]\n')
    source = api.open("mine", api.Describe(map="map.toml"))
    assert np.array_equal(rlds.pictures(source.read(source.episodes[0]), "observation.images.top"), stamps(0, 3))


@pytest.mark.parametrize(
    ("state", "action"), [("state/joint_{}", "action/joint_{}"), ("joint_{}", "action_{}"), ("state.{}", "actions.j{}")]
)
def test_one_leaf_a_joint_is_joined_in_the_order_of_the_numbers(state, action):
    rows = rlds.state(0, 3, 12)
    seen = {"state": None, **{state.format(at): rows[:, at] for at in range(12)}}
    _, episode = load(rlds.episode(0, 3, seen, action=None, **{action.format(at): -rows[:, at] for at in range(12)}))
    assert np.array_equal(episode.columns[STATE], rows) and np.array_equal(episode.columns[ACTION], -rows)


def test_a_joined_vector_has_its_gripper_and_not_its_clock():
    rows = rlds.state(0, 3, 3)
    seen = {"state": {"j0": rows[:, 0], "j1": rows[:, 1], "timestamp": rows[:, 2]}}
    parts = {"action_0": rows[:, 0], "action_1": rows[:, 1], "action_grip": rows[:, 2]}
    _, episode = load(rlds.episode(0, 3, seen, action=None, **parts))
    assert np.array_equal(episode.columns[STATE], rows[:, :2]) and np.array_equal(episode.columns[ACTION], rows)


@pytest.mark.parametrize(
    ("times", "notice"),
    [(np.arange(12) / 10, ""), (np.r_[:6, 16:22] / 10, "has gaps"), (np.arange(12) / 30, "about 30 frames a second")],
)
def test_timestamps_are_compared_with_the_rate(times, notice):
    _, episode = load(moving(TARGETS, timestamp=times.astype(np.float32)), src_fps=10)
    assert [notice in said for said in episode.notices] == [True] * bool(notice)


@pytest.mark.parametrize(
    ("name", "metadata", "fields"),
    [
        ("mine", {"success": np.int32(0), "goal": np.array([1, 2])}, {"success": False, "goal": [1, 2]}),
        ("mine", {"is_success": np.True_}, {"success": True}),
        ("mine", {"success": np.float32(0.5)}, {"source.success": 0.5}),
        ("mine", {"episode_id": np.int32(7)}, {"episode_metadata.episode_id": 7}),
        ("droid", {"file_path": "lab/failure/a.h5"}, {"file_path": "lab/failure/a.h5", "success": False}),
    ],
)
def test_what_is_said_of_an_episode_becomes_its_fields(name, metadata, fields):
    _, episode = load({**rlds.episode(observation={"state": None}), "episode_metadata": metadata}, name=name)
    assert repr(sorted(episode.ref.fields.items())) == repr(sorted({"episode_id": 0, **fields}.items()))
    assert any("marked as failed" in notice for notice in episode.notices) == (fields.get("success") is False)


def test_fields_reach_the_output_of_an_episode_whose_last_step_is_left_out():
    padded = moving(ending_in(TARGETS, np.nan))
    rlds.write("mine", [{**padded, "episode_metadata": {"success": mark}} for mark in (np.True_, np.False_)])
    api.convert("mine", "out", describe=api.Describe(src_fps=10), choose=api.Choose(cameras="none"))
    table = pq.read_table(next(Path("out/meta/episodes").rglob("*.parquet")))
    assert (table["success"].to_pylist(), table["length"].to_pylist()) == ([True, False], [11, 11])


def test_undeclared_keys_and_other_files_are_reported():
    force, torque = {"force": rlds.state(0, 3)}, {"torque": rlds.state(0, 3)}
    folder = rlds.write("mine", [rlds.episode(**force), rlds.episode(**force, **torque)], like=rlds.episode())
    (folder / "calibration.json").write_text("{}")
    source = api.open("mine")
    assert source.inventory.names() == {"entry": ["steps/force"], "file": ["1.0.0/calibration.json"]}
    assert not source.read(source.episodes[0]).notices
    assert source.read(source.episodes[1]).notices == ("left out, as features.json does not declare it: steps/torque",)
