import numpy as np
import pytest
from support import h2r
from support.plain import Plain

import robodata

pytestmark = pytest.mark.both_av


@pytest.mark.parametrize(("codec", "size"), [("hevc", "33x21"), ("hevc", "48x32"), (None, "5x7"), ("av1", "17x16")])
def test_sizes_on_which_encoders_corrupt_their_memory(codec, size):
    red = np.full((12, 48, 64, 3), (0, 0, 200), np.uint8)
    for number in range(6):
        h2r.write_episode(f"h2r/episode_{number}.hdf5", number, 12, changes={"cam_data/robot_camera": red})
    robodata.convert("h2r", "out", change=robodata.Change(codec=codec, size=size))
    pictures = np.array(Plain("out").pictures(h2r.ROBOT), int)
    assert f"{pictures.shape[2]}x{pictures.shape[1]}" == size and np.abs(pictures - (200, 0, 0)).max() <= 8


@pytest.mark.parametrize("codec", ["mpeg4", "mjpeg"])
def test_an_encoder_without_crf_gets_a_bit_rate_that_suits_the_size(codec):
    coarse = np.random.default_rng(0).integers(60, 200, (30, 30, 40, 1), np.uint8)
    pictures = coarse.repeat(12, 1).repeat(12, 2).repeat(3, 3)
    h2r.write_episode("h2r/episode_0.hdf5", 0, 30, changes={"cam_data/robot_camera": pictures})
    robodata.convert("h2r", "out", change=robodata.Change(codec=codec))
    assert np.abs(np.array(Plain("out").pictures(h2r.ROBOT), int) - pictures).mean() < 3
