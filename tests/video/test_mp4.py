"""The MP4 index, the splicer and the decoder, against what FFmpeg itself reads."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.stamps import read_stamp, stamp, stamps
from support.videos import numbers, pixels, played, set_edits, write_clip

from robodata.errors import DataError
from robodata.video.decode import VideoClip
from robodata.video.mp4 import read_track
from robodata.video.splice import covering_span, splice

pytestmark = pytest.mark.both_av

LENGTH = 60
STREAMS = {
    "av1": ("libsvtav1", {"g": "7", "preset": "12"}, {}),
    "h264 with B-frames": ("libx264", {"x264-params": "keyint=12:bframes=3:b-adapt=0:scenecut=0"}, {}),
    "h264 open GOP": ("libx264", {"x264-params": "keyint=12:bframes=3:b-adapt=0:scenecut=0:open-gop=1"}, {}),
    "hevc open GOP": ("libx265", {"x265-params": "log-level=none:keyint=12:bframes=3:b-adapt=0:scenecut=0"}, {}),
    "vp9": ("libvpx-vp9", {"g": "9"}, {}),
    "mpeg4": ("mpeg4", {"g": "9"}, {}),
    "fragmented": ("libx264", {"g": "10", "bf": "0"}, {"movflags": "frag_keyframe+empty_moov"}),
}


def write_video(path, encoder, options, container_options):
    with av.open(str(path), "w", options=container_options) as container:
        stream = container.add_stream(encoder, rate=30, options=options)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = 64, 64, "yuv420p"
        for frame in range(LENGTH):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(stamp(0, frame, 0, (64, 64)), "rgb24")))
        container.mux(stream.encode(None))
    return path


def ffmpeg_frames(path):
    with av.open(str(path)) as container:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


@pytest.fixture(scope="module", params=STREAMS)
def video(request, tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "in.mp4", *STREAMS[request.param])


def test_index_equals_ffmpegs(video):
    with av.open(str(video)) as container:
        packets = [(p.pos, p.size, float(p.pts * p.time_base)) for p in container.demux(video=0) if p.size]
    track = read_track(video)
    offsets, sizes, times = zip(*packets)
    assert (track.offsets.tolist(), track.sizes.tolist(), track.size) == (list(offsets), list(sizes), (64, 64))
    assert track.times[track.frame_of] == pytest.approx(times)


@given(frames=st.lists(st.integers(0, LENGTH - 1), min_size=1, max_size=12).map(sorted))
def test_any_frames_decode(video, frames):
    pictures = VideoClip(video, 0, LENGTH).read(frames)
    assert [read_stamp(picture.to_ndarray(format="rgb24"))[1] for picture in pictures] == frames


@given(cuts=st.lists(st.tuples(st.integers(0, LENGTH - 1), st.integers(1, 20)), min_size=1, max_size=3))
def test_any_cuts_join_bit_for_bit_at_a_constant_rate(video, cuts):
    track, source, fps = read_track(video), ffmpeg_frames(video), Fraction(2997, 100)
    cuts = [(first, min(count, LENGTH - first)) for first, count in cuts]
    spans = [covering_span(track, *cut) for cut in cuts]
    assert all(span.start <= first and first + count <= span.stop for span, (first, count) in zip(spans, cuts))
    splice(spans, fps, video.with_name("out.mp4"))
    times, pictures = zip(*ffmpeg_frames(video.with_name("out.mp4")))
    assert np.array_equal(pictures, [picture for span in spans for _, picture in source[span.start : span.stop]])
    assert times == pytest.approx([float(frame / fps) for frame in range(len(times))], abs=1e-9)
    with av.open(str(video.with_name("out.mp4"))) as container:
        assert container.streams.video[0].average_rate == fps


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"", "empty"),
        (lambda data: b"plain text, and enough of it to look at", "not an MP4"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
@pytest.mark.parametrize("flags", [{}, {"movflags": "faststart"}])
def test_damaged_files_are_named(damage, cause, flags):
    path = write_video(Path("in.mp4"), "libx264", {"g": "2"}, flags)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DataError, match=rf"in\.mp4.*{cause}"):
        read_track(path)


def test_a_scrambled_header_gives_an_index_or_a_data_error():
    data = write_video(Path("in.mp4"), *STREAMS["h264 with B-frames"]).read_bytes()
    random, refused = np.random.default_rng(0), 0
    for trial in range(400):
        broken = bytearray(data)
        for at in random.integers(data.index(b"moov"), len(data), 3):
            broken[at] = random.integers(256)
        Path(f"{trial}.mp4").write_bytes(broken)
        try:
            track = read_track(Path(f"{trial}.mp4"))
        except DataError:
            refused += 1
        else:
            assert (track.offsets + track.sizes).max() <= len(data) and track.signature
    assert refused > 50


def test_a_cut_keeps_its_encoders_decoding_delay(tmp_path):
    """lerobot's merge joins files without mending their decoding times, which must still rise at the joint."""
    options = {"x265-params": "log-level=none:keyint=2:bframes=1:b-adapt=0:scenecut=0:open-gop=0"}
    track = read_track(write_video(tmp_path / "in.mp4", "libx265", options, {}))
    splice([covering_span(track, 4, 6)], Fraction(30), tmp_path / "cut.mp4")

    def first_times(name):
        with av.open(str(tmp_path / name)) as container:
            packet = next(container.demux(video=0))
            return packet.dts * packet.time_base, packet.pts * packet.time_base

    assert first_times("cut.mp4") == first_times("in.mp4")
    assert first_times("in.mp4")[0] < 0


@pytest.mark.parametrize("options", [{"g": "4", "bf": "0"}, STREAMS["h264 with B-frames"][1]])
@pytest.mark.parametrize(
    ("edits", "shown"),
    [
        ([(10, 0)], range(10)),
        ([(15, 5)], range(5, 20)),
        ([(9, 6)], range(6, 15)),
        ([(9, 5.5)], range(6, 15)),
        ([(3, None), (9, 2)], range(2, 11)),
        ([(12, 0), (3, None)], range(12)),
        ([(12, 0), (6, 12)], range(18)),
        ([(40, 0)], range(20)),
    ],
)
def test_an_edit_list_shows_the_frames_that_ffmpeg_shows(edits, shown, options):
    path = write_clip(Path("in.mp4").resolve(), stamps(0, 20), options=options)
    set_edits(path, edits)
    # Older FFmpeg fills an empty edit at the end with the first frames again.
    frames = played(path)[: len(shown) if edits[-1][1] is None else None]
    track, (times, images) = read_track(path), zip(*frames)
    assert track.shown == shown and numbers(images) == list(shown)
    assert track.times[shown] == pytest.approx(times, abs=1e-4)


@pytest.mark.parametrize("edits", [[(4, 0), (4, 8)], [(8, 0), (8, 0)], [(6, 0), (3, None), (6, 6)], [(5, 30)]], ids=str)
def test_an_edit_list_that_is_not_one_stretch_of_frames_is_refused(edits):
    path = write_clip(Path("in.mp4").resolve(), stamps(0, 20))
    set_edits(path, edits)
    with pytest.raises(DataError, match="its edit list"):
        read_track(path)


@pytest.mark.parametrize(
    ("codec", "pix_fmt"),
    [("mpeg4", "yuv420p"), ("mjpeg", "yuvj420p"), ("mpeg2video", "yuv420p"), ("png", "rgb24"), ("jpeg2000", "rgb24")],
)
def test_codecs_that_share_a_sample_entry_have_their_own_names(codec, pix_fmt):
    tracks = [read_track(write_clip(Path(f"{n}.mp4").resolve(), stamps(n, 3 + n), codec, {}, pix_fmt)) for n in (0, 1)]
    assert tracks[0].codec == codec and tracks[0].signature == tracks[1].signature
    splice([covering_span(track, 0, len(track)) for track in tracks], Fraction(30), Path("out.mp4"))
    assert numbers(pixels("out.mp4")) == [0, 1, 2, 0, 1, 2, 3]


def test_sound_is_named():
    with av.open("in.mp4", "w") as container:
        sound, video = container.add_stream("aac", rate=8000), container.add_stream("libx264", rate=30)
        video.codec_context.width, video.codec_context.height = 64, 48
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 2048), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        for stream, frame in ((sound, silence), (video, av.VideoFrame.from_ndarray(stamp(0, 0), "rgb24"))):
            container.mux([*stream.encode(frame), *stream.encode(None)])
    track = read_track(Path("in.mp4").resolve())
    assert track.has_audio and track.other_tracks == ("sound",) and len(track) == 1
    assert not read_track(write_clip(Path("mute.mp4").resolve(), stamps(0, 1))).has_audio
