from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from support import h2r
from support.plain import Plain
from support.stamps import stamps

import robodata
from robodata.video.color import Converter, from_array
from robodata.video.decode import VideoClip
from robodata.video.encode import Encoding, checked, encode
from robodata.video.mp4 import read_track
from robodata.video.splice import Span, leading_frames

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


def options_of(encoder, **settings):
    return replace(Encoding.choose(encoder, (640, 480), Fraction(30)), **settings).options()


def test_the_options_of_hardware_encoders():
    """They need their hardware to run, so only what they are given is checked."""
    assert options_of("h264_nvenc", crf=24) == {"g": "2", "bf": "0", "cq": "24"}
    assert options_of("av1_nvenc", gop=1) == {"g": "0", "bf": "0", "b": "9216000"}
    assert options_of("hevc_videotoolbox", crf=20) == {
        "g": "2",
        "bf": "0",
        "flags": "+qscale",
        "global_quality": str(60 * 118),
    }


@pytest.mark.parametrize("codec", ["av1", "h264", "hevc", "vp9", "mpeg4", "mpeg2video"])
def test_no_encoder_writes_open_gops(codec):
    encoding = replace(Encoding.choose(codec, (64, 64), Fraction(30)), gop=6)
    path = Path("out.mp4").resolve()
    encode(map(from_array, stamps(0, 14, size=(64, 64))), checked(encoding), path)
    track = read_track(path)
    assert len(track.keyframes) > 1 and leading_frames(Span(track, 0, 14)) == 0


@pytest.mark.parametrize(
    ("codec", "size", "fps", "reason"),
    [
        ("av1", (64, 64), 241, "at most 240 fps"),
        ("h264", (100_000, 100_000), 30, "the limit is"),
        ("h264", (20_000, 16), 30, "20000x16"),
        ("mpeg4", (64, 64), 100_000, "100000 fps"),
        ("mpeg2video", (64, 64), Fraction(1, 7), "fps"),
    ],
)
def test_sizes_and_rates_beyond_an_encoder_are_refused_before_any_work(codec, size, fps, reason):
    with pytest.raises(robodata.UsageError, match=reason):
        checked(Encoding.choose(codec, size, Fraction(fps)))


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine may have NVENC")
def test_a_hardware_encoder_without_its_hardware_is_refused_with_the_cause():
    with pytest.raises(
        robodata.UsageError, match=r"h264_nvenc cannot be started .* needs an NVIDIA driver.* --codec h264$"
    ):
        checked(Encoding.choose("h264_nvenc", (640, 480), Fraction(30)))


@pytest.mark.parametrize(("width", "preset"), [(16, None), (32, None), (30, None), (64, "medium")])
def test_hevc_that_could_be_one_block_wide_decodes_to_its_images(width, preset):
    for episode in range(3):
        images = np.asarray(stamps(episode, 32, size=(2 * width, 64)))[::2, :, :width]
        path = Path(f"{episode}.mp4")
        encode(map(from_array, images), Encoding.choose("hevc", (width, 64), Fraction(15), preset=preset), path)
        decoded = np.array([Converter().array(frame) for frame in VideoClip(path, 0, 16).read(range(16))])
        assert np.abs(decoded[:, :32].astype(int) - images[:, :32]).mean(axis=(1, 2, 3)).max() < 3
