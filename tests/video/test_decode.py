"""Decoders are kept between reads, and no read can disturb another."""

import multiprocessing
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import psutil
import pytest
from support.stamps import read_stamp
from support.training import STREAMS, write_video

from robodata.errors import DataError
from robodata.video.color import Converter
from robodata.video.decode import VideoClip, decode
from robodata.video.pool import DecoderPool

LENGTH = 30


@pytest.fixture(scope="module", params=["av1", "h264 with B-frames"])
def clips(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    paths = [write_video(folder / f"{number}.mp4", number, LENGTH, *STREAMS[request.param]) for number in range(2)]
    return [VideoClip(path, 0, LENGTH) for path in paths]


def seen(pictures):
    return [read_stamp(Converter().array(picture))[:2] for picture in pictures]


def scattered_reads_are_right(clips, seed):
    for number, frame in np.random.default_rng(seed).integers((2, LENGTH - 1), size=(40, 2)).tolist():
        assert seen(clips[number].read([frame, frame + 1])) == [(number, frame), (number, frame + 1)]


def test_later_reads_open_no_container_and_leave_no_file_open(clips, monkeypatch):
    for clip in clips:
        list(clip.read([0]))
    monkeypatch.delattr(av, "open")
    scattered_reads_are_right(clips, 0)
    assert not {Path(file.path) for file in psutil.Process().open_files()} & {clip.path for clip in clips}


def test_interleaved_reads_of_one_file(clips):
    early, late = clips[0].read(range(15)), clips[0].read(range(15, 30))
    assert [seen(pair) for pair in zip(early, late)] == [[(0, frame), (0, frame + 15)] for frame in range(15)]


def test_an_abandoned_read_leaves_nothing_behind(clips):
    for frame in range(LENGTH - 1):
        abandoned = clips[0].read(range(frame, LENGTH))
        kept = next(abandoned)
        abandoned.close()
        assert seen(clips[1].read([frame + 1])) + seen(clips[0].read([3])) == [(1, frame + 1), (0, 3)]
        assert seen([kept]) == [(0, frame)]


def test_threads(clips):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda seed: scattered_reads_are_right(clips, seed), range(8)))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_in_the_middle_of_a_read(clips):
    list(clips[1].read([0]))
    unfinished = clips[0].read(range(LENGTH))
    next(unfinished)
    child = multiprocessing.get_context("fork").Process(target=scattered_reads_are_right, args=(clips, 0), daemon=True)
    child.start()
    assert seen(unfinished) == [(0, frame) for frame in range(1, LENGTH)]
    child.join(60)
    assert child.exitcode == 0


def test_a_replaced_or_damaged_file(clips):
    clip = VideoClip(Path(shutil.copy(clips[0].path, "in.mp4")).resolve(), 0, LENGTH)
    assert seen(clip.read([5])) == [(0, 5)]
    data, track = bytearray(clip.path.read_bytes()), clip.track
    data[track.offsets[0] : track.offsets[-1]] = b"\xff" * (track.offsets[-1] - track.offsets[0])
    clip.path.write_bytes(data)
    with pytest.raises(DataError, match=r"in\.mp4: frame 5 cannot be decoded"):
        list(clip.read([5]))
    shutil.copy(clips[1].path, clip.path)
    assert seen(clip.read([5])) == [(1, 5)]


@pytest.mark.parametrize(("damaged", "read"), [(12, 12), (12, 14), (4, 2)])
def test_a_picture_that_the_decoder_paints_over_is_refused_with_those_that_depend_on_it(damaged, read):
    path = Path("in.mp4").resolve()
    with av.open(str(path), "w") as container:
        encoder, options = STREAMS["h264 with B-frames"]
        stream = container.add_stream(encoder, rate=30, options=options)
        stream.codec_context.width = stream.codec_context.height = 64
        for noise in np.random.default_rng(0).integers(256, size=(LENGTH, 64, 64, 3), dtype=np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(noise, "rgb24")))
        container.mux(stream.encode(None))
    clip, data = VideoClip(path, 0, LENGTH), bytearray(path.read_bytes())
    track = clip.track
    offset, size = (column[track.sample_of[damaged]] for column in (track.offsets, track.sizes))
    data[offset + size // 2 : offset + size] = bytes(size - size // 2)
    path.write_bytes(data)
    with pytest.raises(DataError, match=rf"in\.mp4: frame {damaged} is damaged"):
        next(clip.read([read]))  # a writer asks for no more than it needs
    assert len(list(clip.read([0, 24, 29]))) == 3


def test_a_file_that_is_cut_short_while_its_index_is_held(clips):
    track = VideoClip(Path(shutil.copy(clips[0].path, "in.mp4")).resolve(), 0, LENGTH).track
    list(decode(track, np.arange(1)))
    os.truncate(track.path, track.offsets[-1] + 1)
    with pytest.raises(DataError, match="cut short"):
        list(decode(track, np.arange(LENGTH)))


def test_the_pool_keeps_the_latest_and_drops_one_that_failed():
    pool, made = DecoderPool(2), []

    def use(key, fail=False):
        with pool.borrow(key, lambda: made.append(key) or key):
            if fail:
                raise ValueError

    for key in "abacab":
        use(key)
    with pytest.raises(ValueError):
        use("b", fail=True)
    use("b")
    assert "".join(made) == "abcbb"
