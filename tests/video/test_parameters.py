"""Parameter sets among the packets: every keyframe must decode rightly after any cut, join or seek."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from support.inline import inline_workers
from support.recordings import TOP, Cam, record
from support.videos import join_packets, numbers, pixels, textured, write_clip

import robodata
from robodata.video.decode import VideoClip, decode, excerpt
from robodata.video.mp4 import read_track
from robodata.video.parameters import missing_parameters
from robodata.video.splice import Span, splice

pytestmark = pytest.mark.both_av

X264 = "keyint=2:bframes=0:scenecut=0:aud=1"
X265 = "log-level=none:keyint=2:bframes=0:scenecut=0:open-gop=0:info=0:pools=1:aud=1"
# An encoder, its parameters, and two settings that give different parameter sets.
CODECS = {
    "h264": ("libx264", "x264-params", X264, "crf=15", "crf=30"),
    "hevc": ("libx265", "x265-params", X265, "signhide=1", "signhide=0"),
}
PARAMETER_SETS = {"h264": lambda byte: byte & 0x1F in (7, 8), "hevc": lambda byte: byte >> 1 in (32, 33, 34)}
# Which keyframes keep their sets, by clip and packet.
LAYOUTS = {
    "every keyframe": lambda clip, number: True,
    "first of each clip": lambda clip, number: number == 0,
    "only at the change": lambda clip, number: (clip, number) == (1, 0),
    "none": lambda clip, number: False,
}


def without_sets(codec, data):
    kept = b""
    while data:
        end = 4 + int.from_bytes(data[:4], "big")
        kept, data = kept + (b"" if PARAMETER_SETS[codec](data[4]) else data[:end]), data[end:]
    return kept


def header_sets(clip):
    """A clip's parameter sets as a packet holds them, from FFmpeg's own reading of its header."""
    with av.open(str(clip)) as container:
        stream = container.streams.video[0]
        codec = stream.codec_context.name
        (packet,) = av.BitStreamFilterContext(f"{codec}_mp4toannexb", stream).filter(next(container.demux(stream)))
    units = [unit.rstrip(b"\0") for unit in bytes(packet).split(b"\0\0\1")[1:]]
    return b"".join(len(unit).to_bytes(4, "big") + unit for unit in units if PARAMETER_SETS[codec](unit[0]))


def write_changing(path, codec, layout, settings=(0, 1)):
    """Clips of six frames each under the first one's header. Returns the file and what it must show."""
    encoder, option, common, *variants = CODECS[codec]
    images = textured(len(settings), 6 * len(settings))
    clips = [
        write_clip(f"clip{at}.mp4", images[6 * at :][:6], encoder, {option: f"{common}:{variants[setting]}"})
        for at, setting in enumerate(settings)
    ]
    sets = [header_sets(clip) for clip in clips]

    def edit(clip, number, data):
        data = without_sets(codec, data)
        delimiter = 4 + data[3] if data[3] < 4 else 0  # no other unit is that short
        keeps = number % 2 == 0 and LAYOUTS[layout](clip, number)
        return data[:delimiter] + sets[clip] + data[delimiter:] if keeps else data

    wanted = np.concatenate([pixels(clip) for clip in clips])
    assert np.array_equal(pixels(join_packets(path, clips, edit)), wanted)
    return Path(path).resolve(), wanted


def read_by_seeking(path, order):
    """With one decoder, as torchcodec reads."""
    with av.open(str(path)) as container:
        stream, images = container.streams.video[0], []
        for frame in order:
            container.seek(round(frame / 30 / stream.time_base), stream=stream)
            found = next(image for image in container.decode(stream) if round(image.time * 30) == frame)
            images.append(found.to_ndarray(format="rgb24"))
    return np.array(images)


def write_joined(codec, layout):
    """Cuts of a changing file, around a plain one with the same header."""
    changing, first = write_changing("changing.mp4", codec, layout)
    plain, second = write_changing("plain.mp4", codec, "none", settings=(0,))
    a, b = read_track(changing), read_track(plain)
    assert a.signature == b.signature
    splice([Span(a, 8, 12), Span(b, 0, 6), Span(a, 2, 8), Span(b, 2, 4)], Fraction(30), Path("out.mp4"))
    return np.concatenate([first[8:], second, first[2:8], second[2:4]])


@pytest.mark.parametrize("layout", list(LAYOUTS)[:3])
@pytest.mark.parametrize("codec", CODECS)
def test_cuts_and_joins_decode_in_any_order(codec, layout):
    wanted = write_joined(codec, layout)
    order = np.random.default_rng(0).permutation(len(wanted))
    assert np.array_equal(pixels("out.mp4"), wanted)
    assert np.array_equal(read_by_seeking("out.mp4", order), wanted[order])
    assert not missing_parameters(read_track(Path("out.mp4").resolve()))


@pytest.mark.lerobot
@pytest.mark.parametrize("codec", CODECS)
def test_torchcodec_reads_the_joined_file_in_any_order(codec):
    from torchcodec.decoders import VideoDecoder

    wanted = write_joined(codec, "only at the change")
    decoder = VideoDecoder("out.mp4", dimension_order="NHWC", seek_mode="approximate")
    for frame in np.random.default_rng(0).permutation(len(wanted)).tolist():
        assert np.abs(decoder[frame].numpy().astype(int) - wanted[frame]).max() <= 3


@pytest.mark.parametrize("layout", list(LAYOUTS)[:3])
@pytest.mark.parametrize("codec", CODECS)
def test_the_source_is_decoded_rightly_in_any_order(codec, layout):
    path, wanted = write_changing("changing.mp4", codec, layout)
    for frame in (9, 1, 11, 6, 4):
        (image,) = decode(excerpt(VideoClip(path, frame, 1)), np.arange(1))
        assert np.array_equal(image.to_ndarray(format="rgb24"), wanted[frame])


@pytest.mark.parametrize("layout", ["every keyframe", "first of each clip", "none"])
def test_sets_that_only_repeat_the_header_leave_the_packets_as_they_are(layout):
    track = read_track(write_changing("same.mp4", "h264", layout, settings=(0, 0))[0])
    splice([Span(track, 0, 12)], Fraction(30), Path("out.mp4"))
    assert read_track(Path("out.mp4").resolve()).sizes.tolist() == track.sizes.tolist()


def test_av1_keyframes_without_a_sequence_header_get_one():
    clip = write_clip("clip.mp4", textured(0, 8), "libsvtav1", {"g": "2", "preset": "12"})

    def edit(_, number, data):
        return data[2 + data[1] :] if number and data[0] >> 3 == 1 else data

    track = read_track(join_packets("bare.mp4", [clip], edit).resolve())
    assert len(missing_parameters(track)) == 3
    assert numbers(image.to_ndarray(format="rgb24") for image in decode(track, np.array([3, 6]))) == [3, 6]
    splice([Span(track, 4, 8)], Fraction(30), Path("out.mp4"))
    assert np.array_equal(read_by_seeking("out.mp4", [3, 0]), pixels(clip)[[7, 4]])


def test_validate_reports_dependent_keyframes_and_a_merge_repairs_them():
    record("in", [12], cameras={TOP: Cam(size=(64, 64))})
    (video,) = Path("in").rglob("*.mp4")
    _, wanted = write_changing(video, "h264", "only at the change")
    assert "lack the codec parameters" in str(robodata.validate("in", deep=True))
    with inline_workers():
        assert any("rely on codec parameters" in notice for notice in robodata.merge("in", "out").notices)
    assert robodata.validate("out", "in", deep=True).errors == ()
    assert np.array_equal(read_by_seeking(next(Path("out").rglob("*.mp4")), [9, 1]), wanted[[9, 1]])
