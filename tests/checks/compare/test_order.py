"""`--against` finds frames that are out of order by less than the codec's loss, or says that it cannot tell."""

import shutil
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import sample
from support.damage import video_file
from support.inline import inline_workers
from support.recordings import TOP, Cam, record
from support.videos import pixels, write_clip

from robodata import Change, convert, validate
from robodata.checks.compare.order import FrameOrder
from robodata.video.color import from_array
from robodata.video.encode import Encoding, encode

LENGTH, SIZE = 24, (96, 72)
SOURCE = f"source/videos/chunk-000/{TOP}/episode_000000.mp4"


def scene(step):
    """A smooth texture that pans by `step` pixels a frame."""
    coarse = np.random.default_rng(0).integers(70, 190, (20, 40), np.uint8)
    wide = Image.fromarray(coarse).resize((192, 96), Image.Resampling.BICUBIC).convert("RGB")
    boxes = [(step * at, 0, step * at + SIZE[0], SIZE[1]) for at in range(LENGTH)]
    return np.array([wide.resize(SIZE, Image.Resampling.BICUBIC, box) for box in boxes])


def converted(images, crf, order=None):
    """Convert a dataset of these images, and then put the output's frames in another order."""
    record("source", [LENGTH], cameras={TOP: Cam(size=SIZE)})
    write_clip(SOURCE, images, options={"crf": "4", "g": "2"})
    with inline_workers():
        convert("source", "out", change=Change(crf=crf))
    if order is not None:
        encoding = replace(Encoding.choose("h264", SIZE, Fraction(30), crf), gop=2)
        encode(map(from_array, pixels(SOURCE)[order]), encoding, Path("out", video_file(TOP)))


def errors(**options):
    return [(error.code, error.message) for error in validate("out", "source", **options).errors]


@pytest.mark.parametrize("crf", [22, 36])
def test_a_slow_pan_is_vouched_for(crf):
    converted(scene(0.4), crf)
    for deep in (False, True):
        result = validate("out", "source", deep=deep)
        assert result.findings == () and "is shifted" not in str(result)


@pytest.mark.parametrize(("shift", "word"), [(-1, "before"), (1, "after")])
@pytest.mark.parametrize("crf", [22, 36])
def test_a_shift_in_a_slow_pan_is_caught(crf, shift, word):
    converted(scene(0.4), crf, np.clip(np.arange(LENGTH) + shift, 0, LENGTH - 1))
    ((code, message),) = errors()
    assert code == "picture-shifted" and f"the source frame {word} its own" in message


@pytest.mark.parametrize("pair", [(0, 1), (10, 11), (11, 12), (22, 23), (5, 9), (3, 20)])
def test_one_swapped_pair_is_caught(pair):
    order = np.arange(LENGTH)
    order[list(pair)] = pair[::-1]
    converted(scene(0.4), 22, order)
    ((code, message),) = errors(deep=True)
    assert code == "picture-shifted" and "frames {} and {} are swapped".format(*pair) in message


def weighed(source, shown, movement, loss, flicker=0):
    """Predicted frames, given as how far each has moved. The rest are in levels: the codec's loss stays or flickers."""
    random = np.random.default_rng(0)
    still, moved, lost = random.normal(size=(3, *SIZE)).astype(np.float32)
    order = FrameOrder(least_noise=1)
    for number, (own, seen) in enumerate(zip(source, shown)):
        error = loss * lost + flicker * random.normal(size=SIZE).astype(np.float32)
        expected, image = (128 + 30 * still + movement * step * moved for step in (own, seen))
        order.weigh(number, image + error, expected, {}, may_lag=True)
    return order


def test_frames_that_lag_behind_a_small_turn_are_not_called_swapped():
    order = weighed([0, 0, 1, 0, 0], [0, 0, 0, 1, 0], movement=2, loss=2.5)
    assert order.error() is None and 2 in order.undecided


def test_a_pair_is_vouched_for_only_if_each_frame_is_nearest_to_its_own_source():
    assert weighed([0, 1], [0.1, 0.9], movement=10, loss=2).undecided == []
    assert weighed([0, 1], [0.1, 0.4], movement=10, loss=2).undecided == [0]


def test_predicted_frames_that_differ_by_less_than_the_loss_are_not_vouched_for():
    assert weighed([0, 1], [0.1, 0.9], movement=3, loss=4).undecided == [0]


def test_a_swap_of_distinct_frames_is_caught_through_heavy_loss():
    assert weighed([0, 1], [0.6, 0.3], movement=20, loss=0, flicker=10).error() == "frames 0 and 1 are swapped"


def test_a_still_scene_is_said_to_be_undecided():
    converted(scene(0), 22)
    result = validate("out", "source", deep=True)
    assert result.findings == ()
    assert f"Could not tell whether {TOP} is shifted by a frame in 1 episode (0)" in str(result)
    assert "Could not tell the order of 23 of 23 pairs" in str(result)


def test_drifting_exposure_and_focus_raise_no_alarm():
    sharp = np.random.default_rng(0).integers(60, 180, (36, 48, 1)).repeat(2, 0).repeat(2, 1).repeat(3, 2)
    soft = sum(np.roll(sharp, step, axis) for step in (-1, 1) for axis in (0, 1)) / 4
    for images in (
        [sharp + at for at in range(LENGTH)],
        [sharp + (soft - sharp) * at / LENGTH for at in range(LENGTH)],
    ):
        converted(np.array(images).astype(np.uint8), 36)
        assert errors(deep=True) == []
        for folder in ("source", "out"):
            shutil.rmtree(folder)


def test_an_odd_tiny_size_raises_no_alarm_on_real_footage():
    source = sample("rlds/octo_bridge")
    with inline_workers():
        convert(source, "out", change=Change(size="33x17", images=True))
    assert validate("out", source, deep=True).errors == ()
