"""Picture files of the kinds that recorders and dataset builders write."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support.stamps import read_stamp, stamp

from robodata.video.color import Converter
from robodata.video.stills import StillDecoder


def saved(form, mode="RGB", **options):
    file = io.BytesIO()
    Image.fromarray(stamp(1, 2, size=(65, 49))).convert(mode).save(file, form, **options)
    return file.getvalue()


FILES = [
    *(saved("JPEG", subsampling=subsampling) for subsampling in range(3)),
    saved("JPEG", progressive=True),
    saved("JPEG", "CMYK"),
    saved("JPEG") + bytes(100),
    *(saved("PNG", mode) for mode in ("RGB", "RGBA", "P")),
]


def test_one_decoder_takes_every_kind_in_turn_and_colours_survive_yuv():
    decode = StillDecoder()
    for data in FILES:
        picture, converter = decode(data), Converter()
        assert read_stamp(converter.array(picture)) == read_stamp(converter.array(converter.yuv(picture))) == (1, 2, 0)


def test_a_jpeg_stays_in_yuv():
    assert StillDecoder()(saved("JPEG")).format.name in ("yuvj420p", "yuv420p")


@settings(max_examples=200)
@given(st.sampled_from(FILES), st.integers(0, 700), st.integers(0, 255), st.booleans())
def test_a_damaged_file_is_decoded_or_refused_and_leaves_the_decoder_sound(data, at, byte, cut):
    decode = StillDecoder()
    try:
        assert decode(data[:at] if cut else data[:at] + bytes([byte]) + data[at + 1 :]).width
    except ValueError as error:
        assert "image" in str(error) or "JPEG" in str(error) or "PNG" in str(error)
    assert np.array_equal(Converter().array(decode(FILES[2])), Converter().array(StillDecoder()(FILES[2])))


@pytest.mark.parametrize("data", [FILES[0][:-3], FILES[3][:-3], FILES[6][:-40]], ids=["jpeg", "progressive", "png"])
def test_a_truncated_file_is_refused(data):
    with pytest.raises(ValueError, match="truncated"):
        StillDecoder()(data)
