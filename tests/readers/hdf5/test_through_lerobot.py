"""The real HDF5 samples and depth, as lerobot reads them back."""

import h5py
import numpy as np
import pytest
from support import h2r, hdf5, official, robodata, sample
from support.hdf5 import PICTURES

pytestmark = pytest.mark.lerobot


@pytest.mark.parametrize(
    ("name", "task", "keys"),
    [
        (
            "robosuite_wipe/demo.hdf5",
            "Wipe",
            {"action": "data/demo_1/actions", "observation.sim_state": "data/demo_1/states"},
        ),
        (
            "maniskill_so101/trajectory.h5",
            "PickCubeLiftSO101-v1",
            {"action": "traj_0/actions", "observation.state": "traj_0/obs", "next.success": "traj_0/success"},
        ),
    ],
)
def test_the_samples_load_whole(name, task, keys):
    path = sample(f"hdf5/{name}")
    assert "--src-fps" in robodata("convert", path.parent, "-o", "out", status=1).stderr
    robodata("convert", path.parent, "-o", "out", "--src-fps", 20)
    items = list(official.load("out"))
    assert {item["task"] for item in items} == {task}
    with h5py.File(path) as file:
        assert len(items) == len(file[keys["action"]])
        for feature, key in keys.items():
            loaded = np.array([item[feature].numpy() for item in items])
            assert np.array_equal(loaded, file[key][: len(items)].astype(loaded.dtype))


def _h2r():
    depth = np.random.default_rng(0).integers(0, 1 << 16, (4, 48, 64), np.uint16)
    h2r.write_episode("in/episode_0.hdf5", 0, 4, changes={"depth_data/robot_camera": depth})
    return "observation.images.robot_depth", depth, "mm"


def _robomimic():
    depth = np.random.default_rng(0).uniform(0.05, 80, (4, 48, 64, 1)).astype(np.float32)
    hdf5.robomimic("in/a.hdf5", {0: PICTURES}, {"data/demo_0/obs/agentview_depth": depth})
    return "observation.images.agentview_depth", depth[..., 0], "m"


@pytest.mark.parametrize("write", [_h2r, _robomimic])
def test_depth_comes_back_exactly_in_its_unit(write):
    key, depth, unit = write()
    robodata("convert", "in", "-o", "out", "--depth")
    for asked, scale in {"mm": 1000, "m": 1}.items():
        dataset = official.load("out", depth_output_unit=asked)
        loaded = np.array([item[key].numpy().reshape(48, 64) for item in dataset])
        if asked == unit:
            assert np.array_equal(loaded, depth)
        assert np.allclose(loaded / scale, depth / (1000 if unit == "mm" else 1), rtol=1e-6)
