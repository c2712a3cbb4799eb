import av
import numpy as np
import pytest
from support.motions import arrays_of, blended

from robodata.resampling.pictures import blend, pictures_at
from robodata.video.color import Converter
from robodata.video.frames import ArrayFrames, in_memory

PICTURES = np.random.default_rng(0).integers(0, 256, (6, 21, 35, 3), np.uint8)


def test_positions_show_their_frame_or_a_blend():
    positions = np.array([0, 0.01, 0.25, 0.5, 0.99, 3.5, 3.5, 5])
    frames = pictures_at(ArrayFrames(in_memory(PICTURES), 6, "test"), positions, blend=True)
    pictures = arrays_of(frames)
    assert np.abs(pictures - [blended(PICTURES, position) for position in positions]).max() <= 1
    assert np.array_equal(pictures[1], PICTURES[0])
    assert np.array_equal([picture.to_ndarray() for picture in frames.read([2, 2, 7])], pictures[[2, 2, 7]])


@pytest.mark.parametrize("forms", ["yuv420p yuv420p", "yuvj422p yuvj422p", "yuv420p10le yuv420p10le", "rgb24 yuv444p"])
def test_blending_planes_equals_blending_colours(forms):
    converter = Converter()
    colours = [np.full((21, 35, 3), colour, np.uint8) for colour in ((200, 40, 60), (30, 90, 220))]
    a, b = (av.VideoFrame.from_ndarray(colour, "rgb24") for colour in colours)
    a, b = (p if form == "rgb24" else converter.yuv(p, form) for p, form in zip((a, b), forms.split()))
    assert np.abs(converter.array(blend(a, b, 0.3)) - blended(colours, 0.3)).max() <= 4
