"""HDF5 of no known layout: what is guessed, what `--map` settles, and what is refused."""

import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import hdf5, robodata
from support.hdf5 import PICTURES, first_episode, values
from support.plain import Plain, numbered

import robodata as api

STATE, TOP = "observation.state", "observation.images.top"


def mapped(path, *items):
    return api.open(path, api.Describe(map=items))


def causes(source):
    return "; ".join(fault.cause for ref in source.episodes for fault in ref.faults)


def test_maniskill_loses_only_its_last_observation():
    hdf5.maniskill("trajectory.h5", PICTURES)
    source = api.open("trajectory.h5")
    episode, schema = first_episode(source), source.schema
    assert np.array_equal(episode.columns[STATE], values(1, 5, 9)[:4]) and set(episode.tasks) == {"Pick-v1"}
    assert np.array_equal(hdf5.arrays(episode.cameras["observation.images.base_camera"]), PICTURES)
    assert (schema.fps, schema.robot, schema.features["action"].delta) == (25, "panda", True)
    assert schema.features["observation.sensor_param.base_camera.cam2world_gl"].shape == (4, 4)
    assert "follows the last action" in str(source.notices) and "segmentation" in str(source.notices)


def test_unknown_names_are_printed_with_flags_that_work():
    datasets = {"left arm/q": values(0, 4, 6), "right arm/q": values(1, 4, 6), "cmd": values(2, 4, 12)}
    hdf5.write("in/0.h5", {**datasets, "top": PICTURES, "timestamp": np.arange(4.0)})
    error = robodata("convert", "in", status=1).stderr
    assert "cannot tell" in error and "left arm/q" in error and "(4, 48, 64, 3) uint8" in error and "--src-fps" in error
    flags = shlex.split(error.partition("keys, pass: ")[2].splitlines()[0])
    robodata("convert", "in", *flags, "--src-fps", 10)
    out = Plain("in_lerobot")
    assert np.array_equal(out.column(STATE), np.hstack([values(0, 4, 6), values(1, 4, 6)]))
    assert np.array_equal(out.column("action"), values(2, 4, 12)) and out.stamps(TOP) == numbered([4])
    assert out.info["features"][STATE]["names"][5:7] == ["left_arm_q_5", "right_arm_q_0"]


@pytest.mark.parametrize(
    ("keys", "state", "action"),
    [
        ("observation.state action", "observation.state", "action"),
        ("obs/joint_pos obs/gripper obs/joint_vel actions", "obs/joint_pos+obs/gripper", "actions"),
        ("observations actions next_observations rewards", "observations", "actions"),
        ("obs/qpos action/joint_position", "obs/qpos", "action/joint_position"),
        ("left/qpos right/qpos left/action right/action", None, None),
        ("qpos action/joint_position action/cartesian_position", None, None),
        ("qpos wrench", None, None),
    ],
)
def test_roles_are_guessed_only_where_names_leave_one_choice(keys, state, action):
    source = api.open(hdf5.write("a.h5", {key: values(0, 4, 3) for key in keys.split()}))
    assert len(source.episodes) == 1 and bool(source.faults) == (state is None)
    assert state is None or f"read as {STATE}={state}, action={action};" in source.notices[0]


@pytest.mark.parametrize(
    "groups",
    [
        ("episode_2", "episode_10"),
        ("episodes/0", "episodes/1"),
        ("data/first", "data/second"),
        ("2025-01-02_10-00", "2025-01-02_11-00"),
        ("pick/traj_0", "place/traj_0"),
        ("train/ep0", "val/ep0"),
    ],
)
def test_one_group_an_episode(groups):
    datasets = {f"{group}/{key}": values(n, 4, 3) for n, group in enumerate(groups) for key in ("qpos", "action")}
    source = api.open(hdf5.write("a.h5", datasets))
    assert tuple(ref.key for ref in source.episodes) == groups
    assert np.array_equal(source.read(source.episodes[1]).columns["action"], values(1, 4, 3))
    assert source.episodes[1].split == ("val" if groups[0] == "train/ep0" else "train")


def test_mapped_keys_say_where_the_episodes_are():
    path = hdf5.write("a.h5", {f"{group}/{key}": values(0, 4, 3) for group in ("ann", "bob") for key in "qu"})
    assert [ref.key for ref in mapped(path, "state=q", "action=u").episodes] == ["ann", "bob"]
    assert [ref.key for ref in mapped(path, "state=ann/q+bob/q").episodes] == [""]


def test_tasks_rates_and_robots_from_the_file():
    texts = np.array(["", "reach", "reach", "lift the crème"], h5py.string_dtype())
    assert list(first_episode(api.open(hdf5.lab("a.h5", PICTURES, {"instruction": texts}))).tasks) == [
        *["reach"] * 3,
        "lift the crème",
    ]
    assert set(first_episode(api.open(hdf5.lab("b.h5", PICTURES, {"task": "pour"}))).tasks) == {"pour"}
    attributes = {"/": {"FPS": np.float32(29.97), "robot_type": np.bytes_("ur5"), "goal": "g"}, "ep_0": {"task": "t"}}
    source = api.open(hdf5.write("c.h5", {"ep_0/qpos": values(0, 4, 3)}, attributes))
    assert (float(source.schema.fps), source.schema.robot, source.episodes[0].task) == (29.97, "ur5", "t")
    assert mapped("c.h5", "task=goal").episodes[0].task == "g"


def test_a_mapping_file_overrides_and_the_rest_is_kept():
    changes = {"grip": values(5, 4), "range": np.ones((4, 8, 8), np.float32), "goal": "wipe", "K": np.eye(3)}
    path = hdf5.lab("a.h5", PICTURES[..., ::-1], changes)
    Path("map.toml").write_text("""fps = 12.5
robot = "so101"
task = "goal"
observation.state = ["grip", "/joint_positions"]
front = { keys = "images.top", color = "bgr" }
far = { keys = "range", depth_unit = "mm" }
[action]
keys = "action"
names = ["a", "b", "c", "d", "e", "f"]
delta = true
""")
    source = mapped(path, "map.toml")
    schema, episode = source.schema, first_episode(source)
    assert (schema.fps, schema.robot, set(episode.tasks)) == (12.5, "so101", {"wipe"})
    assert np.array_equal(episode.columns[STATE], np.column_stack([values(5, 4), values(0, 4, 6)]))
    assert np.array_equal(hdf5.arrays(episode.cameras["observation.images.front"]), PICTURES)
    assert schema.cameras["observation.images.far"].depth_unit == "mm" and len(schema.entries) == 4
    assert (schema.features["action"].names, schema.features["action"].delta) == (tuple("abcdef"), True)
    assert list(source.files) == [Path("map.toml")] and any(notice.endswith(": K") for notice in source.notices)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("state=joint_position", "Did you mean joint_positions?"),
        ("task=nothing", "unknown --map key 'nothing'"),
        ("task=action", "not text"),
        ("top=images/top+action", "holds images"),
        ("state=images/top", "holds images"),
        ("state=action+note", "note holds"),
    ],
)
def test_maps_that_cannot_work(item, message):
    with pytest.raises(api.UsageError, match=message):
        mapped(hdf5.lab("a.h5", PICTURES, {"note": "text"}), item)


def test_an_episode_without_a_mapped_key_does_not_fall_back_on_a_guess():
    for number in range(3):
        hdf5.lab(f"in/{number}.h5", PICTURES, {"pose": values(0, 4, 6) if number else None})
    assert "has no observation.state" in causes(mapped("in", "state=pose"))


def test_streams_of_unequal_length_are_faults():
    assert "images/top has 2 frames" in causes(api.open(hdf5.lab("a.h5", PICTURES, {"images/top": PICTURES[:2]})))
    assert "action has 5 frames" in causes(api.open(hdf5.lab("b.h5", PICTURES, {"action": values(0, 5, 6)})))


def test_links_within_the_file_are_followed_and_no_others():
    other = str(hdf5.lab("other.h5", PICTURES).resolve())
    source = api.open(hdf5.lab("soft.h5", PICTURES, {"action": h5py.SoftLink("/joint_positions")}))
    assert np.array_equal(first_episode(source).columns["action"], values(0, 4, 6))
    hdf5.lab("external.h5", PICTURES, {"action": h5py.ExternalLink(other, "action")})
    with h5py.File(hdf5.lab("raw.h5", PICTURES), "r+") as file:
        file.create_dataset("raw", (4,), "u1", external=[(other, 0, 4)])
    assert all("stored in another file" in causes(api.open(name)) for name in ("external.h5", "raw.h5"))
    assert "circle" in causes(api.open(hdf5.lab("circle.h5", PICTURES, {"images/up": h5py.SoftLink("/")})))


def test_absurd_shapes_are_refused_unread():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("action", (10**12, 7), "f4", chunks=(1, 7))
        file.create_dataset("image", (10**12, 9000, 9, 3), "u1", chunks=(1, 9, 9, 3))
    found = causes(api.open("a.h5"))
    assert "over the limit of 2 GiB" in found and "over the limit of 8192 a side" in found


def test_a_file_that_the_caller_has_open_or_that_has_another_ending():
    with h5py.File(hdf5.lab("take.dat", PICTURES)):
        assert first_episode(api.open("take.dat")).length == 4


_KEYS = st.sampled_from(["action", "qpos", "gripper", "obs/state", "state", "task", "fps", "a.b", "a/b", "cam/depth"])
_SHAPES = st.sampled_from(
    [(), (0,), (4,), (5,), (4, 0), (4, 3), (5, 3), (4, 70), (4, 8, 8), (4, 8, 8, 3), (4, 3, 8, 8)]
)
_TYPES = st.sampled_from(["u1", ">i2", "f2", "f8", "?", "S5", "c8", "u1,f4"])


@given(st.dictionaries(_KEYS, st.tuples(_SHAPES, _TYPES), max_size=6))
def test_any_file_loads_as_its_schema_says_or_has_a_fault(tmp_path_factory, datasets):
    path = tmp_path_factory.mktemp("any") / "a.h5"
    source = api.open(hdf5.write(path, {key: np.ones(*kind) for key, kind in datasets.items()}))
    assert "damaged" not in causes(source)
    if not causes(source):
        episode = first_episode(source)
        assert {key: column.shape for key, column in episode.columns.items()} == {
            key: (episode.length, *feature.shape) for key, feature in source.schema.features.items()
        }
        for key, camera in source.schema.cameras.items():
            sizes = [(picture.width, picture.height) for picture in episode.cameras[key].read(range(episode.length))]
            assert sizes == [(camera.width, camera.height)] * episode.length
