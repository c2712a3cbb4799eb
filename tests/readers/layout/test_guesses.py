"""One name means the same in HDF5 and in RLDS, and each guess is said."""

import numpy as np
import pytest
from support import hdf5, rlds
from support.hdf5 import PICTURES, first_episode, values

import robodata as api


def _hdf5(arrays):
    return api.open(hdf5.write("a.h5", arrays))


def _rlds(arrays):
    return api.open(rlds.write("a", [{"steps": arrays}]))


@pytest.mark.parametrize("opened", [_hdf5, _rlds])
def test_names_mean_the_same_in_each_format(opened):
    joints, gripper = values(0, 4, 6), values(1, 4, 1)
    arrays = {"joint_states": joints, "gripper_width": gripper, "action": joints, "prompt": np.full(4, b"caf\xe9")}
    source = opened({**arrays, "top_bgr": PICTURES[..., ::-1], "top_seg": PICTURES, "note": np.full(4, b"na\xefve")})
    episode, notices = first_episode(source), "\n".join(source.notices)
    assert np.array_equal(episode.columns["observation.state"], np.hstack([joints, gripper]))
    (camera,) = episode.cameras.values()
    assert np.array_equal(hdf5.arrays(camera), PICTURES) and "top_bgr is read as BGR" in notices
    assert "top_seg" in notices and episode.tasks[0] == "caf\ufffd"
    assert [notice.endswith("the task") for notice in episode.notices] == [False, True]
    assert all("not UTF-8" in notice for notice in episode.notices)


def test_channels_first_is_said():
    source = api.open(hdf5.lab("a.h5", PICTURES.transpose(0, 3, 1, 2)))
    assert "images/top is read as (frames, channels, height, width)" in source.notices


def test_float_pictures_do_not_become_a_column():
    (camera,) = first_episode(api.open(hdf5.lab("a.h5", PICTURES / 255))).cameras.values()
    assert np.array_equal(hdf5.arrays(camera), PICTURES)
