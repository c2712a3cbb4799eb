"""Feature names differ between formats, and were released that way. One rule for all would rename users' features."""

import numpy as np
import pytest
from support import hdf5, rlds
from support.hdf5 import PICTURES, first_episode, values

import robodata

FORMATS = ("hdf5", "rlds", "npz")
IMAGES = "observation.images"
ROWS = values(0, 4)


def opened(form, arrays):
    arrays = {"action": values(1, 4, 2), **arrays}
    if form == "hdf5":
        return robodata.open(hdf5.write("a.h5", arrays))
    if form == "npz":
        np.savez("a.npz", **arrays)
        return robodata.open("a.npz")
    steps = {}
    for key, held in arrays.items():
        group, _, name = key.rpartition("/")
        (steps.setdefault(group, {}) if group else steps)[name] = held
    return robodata.open(rlds.write("a", [{"steps": steps}]))


def added(form, arrays):
    """The features of these arrays, beside a state and an action."""
    entries = opened(form, {"observation/state": values(2, 4, 2), **arrays}).schema.entries
    return [key for key in entries if key not in ("action", "observation.state")]


@pytest.mark.parametrize(
    ("key", "array", "names"),
    [
        ("observation/wrist_image", PICTURES, [f"{IMAGES}.wrist", f"{IMAGES}.wrist_image", f"{IMAGES}.wrist_image"]),
        ("reward", ROWS, ["next.reward", "reward", "next.reward"]),
        ("success", ROWS, ["next.success", "success", "observation.success"]),
        ("force", ROWS, ["observation.force", "force", "observation.force"]),
    ],
)
def test_names(key, array, names):
    assert [added(form, {key: array}) for form in FORMATS] == [[name] for name in names]


@pytest.mark.parametrize("form", FORMATS)
def test_joints_and_gripper_are_joined_and_bgr_is_swapped(form):
    joints, gripper = values(3, 4, 6), values(4, 4, 1)
    arrays = {"observation/qpos": joints, "observation/gripper": gripper, "observation/top_bgr": PICTURES[..., ::-1]}
    episode = first_episode(opened(form, arrays))
    assert np.array_equal(episode.columns["observation.state"], np.hstack([joints, gripper]))
    assert np.array_equal(hdf5.arrays(*episode.cameras.values()), PICTURES)


@pytest.mark.parametrize(("form", "side"), [("hdf5", 5), ("npz", 8)])
def test_smallest_camera(form, side):
    sizes = [opened(form, {"cam": np.zeros((4, n, n, 3), np.uint8)}).schema.cameras for n in (side - 1, side)]
    assert list(map(len, sizes)) == [0, 1]


@pytest.mark.parametrize(
    ("form", "names"), [("hdf5", ["observation.force", "observation.force_2"]), ("npz", ["observation.force"])]
)
def test_a_name_that_is_taken(form, names):
    assert added(form, {"force": ROWS, "obs/force": ROWS}) == names


def test_a_name_that_is_taken_in_rlds():
    arrays = {"observation/state": values(2, 4, 2), "observation/q": values(3, 4, 3)}
    opened("rlds", arrays)
    assert "observation.state_source" in robodata.open("a", robodata.Describe(map="state=q")).schema.features
