"""--into with sources whose episodes lie in nested folders."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import robodata
from support.hdf5 import values
from support.plain import Plain
from support.public_datasets import replay_buffer

pytest.importorskip("zarr", minversion="3")


def buffer(path, seed, version):
    arrays = {"data/state": values(seed, 9, 5), "data/action": values(seed + 1, 9, 3)}
    replay_buffer(path, {**arrays, "meta/episode_ends": np.array([4, 9])}, version, attributes={"fps": 10})


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_is_known_by_its_chunks(version):
    buffer("monday.zarr", 0, version)
    robodata("convert", "monday.zarr", "-o", "out")
    shutil.move("monday.zarr", "moved.zarr")
    buffer("tuesday.zarr", 5, version)
    robodata("convert", "moved.zarr", "tuesday.zarr", "--into", "out")
    assert np.array_equal(Plain(Path("out")).column("action"), np.vstack([values(1, 9, 3), values(6, 9, 3)]))
