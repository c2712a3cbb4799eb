import av
import numpy as np
import pytest

from robodata.video.color import Converter

pytestmark = pytest.mark.both_av

GREEN_601_LIMITED = (117, 70, 55)  # of RGB (0, 200, 0), worked out from the BT.601 matrix


def flat_yuv(planes, pix_fmt, colorspace, color_range):
    array = np.concatenate([np.full(size, value, np.uint8) for size, value in zip((4096, 1024, 1024), planes)])
    picture = av.VideoFrame.from_ndarray(array.reshape(96, 64), pix_fmt)
    picture.colorspace, picture.color_range = colorspace, color_range
    return picture


@pytest.mark.parametrize(
    "picture",
    [
        lambda: av.VideoFrame.from_ndarray(np.full((64, 64, 3), (0, 200, 0), np.uint8), "rgb24"),
        lambda: av.VideoFrame.from_ndarray(np.full((64, 64, 3), (0, 200, 0), np.uint8), "bgr24"),
        lambda: flat_yuv(GREEN_601_LIMITED, "yuv420p", 2, 0),
        lambda: flat_yuv((139, 60, 48), "yuv420p", 1, 1),
        lambda: flat_yuv((117, 62, 44), "yuv420p", 5, 2),
        lambda: flat_yuv((117, 62, 44), "yuvj420p", 5, 2),
    ],
    ids=["rgb", "bgr", "untagged", "BT.709", "tagged full range", "JPEG"],
)
def test_every_form_of_green_becomes_the_same(picture):
    planes = Converter().yuv(picture()).to_ndarray()[[0, 64, 80], 0]
    assert np.abs(planes.astype(int) - GREEN_601_LIMITED).max() <= 1
    assert np.abs(Converter().array(picture()).astype(int) - (0, 200, 0)).max() <= 3


@pytest.mark.parametrize("size", [(64, 48), (2, 2), (86, 34), (426, 240), (65, 48), (64, 47)])
def test_bgr_gives_the_samples_that_rgb_gives_and_is_not_darker(size):
    rgb = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    frames = av.VideoFrame.from_ndarray(rgb, "rgb24"), av.VideoFrame.from_ndarray(rgb[..., ::-1].copy(), "bgr24")
    even = size[0] // 2 * 2, size[1] // 2 * 2
    expected, found = (Converter().yuv(frame, size=even).to_ndarray().astype(int) for frame in frames)
    assert np.abs(found - expected).max() <= 1 and abs(np.mean(found - expected)) < 0.2


def test_bt2020_is_read_with_its_own_matrix():
    planes = np.broadcast_to(np.array([74, 97, 240], np.uint8)[:, None, None], (3, 16, 16))  # pure red in BT.2020
    frame = av.VideoFrame.from_ndarray(planes.copy(), "yuv444p")
    frame.colorspace, frame.color_range = 9, 1
    assert np.abs(Converter().array(frame).astype(int) - (255, 0, 0)).max() <= 3
