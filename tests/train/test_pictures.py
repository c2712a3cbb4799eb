"""The two decoders, and how little they decode."""

import sys

import av
import numpy as np
import pytest
from support.stamps import read_stamp
from support.training import STREAMS, keys, write_video

import robodata
from robodata.video import decode
from robodata.video.decode import VideoClip

pytestmark = pytest.mark.extras

VARIANTS = {
    **{name: (*stream, {}) for name, stream in STREAMS.items()},
    "a width that is no multiple of 8": (*STREAMS["h264 with B-frames"], {"size": (70, 46)}),
    "BT.709": (*STREAMS["h264 with B-frames"], {"colorspace": 1}),
    "full range": (*STREAMS["h264 with B-frames"], {"pix_fmt": "yuvj420p"}),
    "full-range AV1": (*STREAMS["av1"], {"color_range": 2}),
    "4:4:4": (*STREAMS["h264 with B-frames"], {"pix_fmt": "yuv444p"}),
    "an odd size": ("libvpx-vp9", {"g": "9"}, {"size": (65, 47)}),
    "10 bits": (*STREAMS["av1"], {"pix_fmt": "yuv420p10le"}),
}


@pytest.fixture
def pictures(train):
    from robodata.train import pictures

    pictures._torchcodec_fault.cache_clear()
    yield pictures
    pictures._torchcodec_fault.cache_clear()


@pytest.fixture
def decoded_by_pyav(monkeypatch):
    """The number of packets that each read has given to PyAV."""
    counts, real = [], decode._pictures

    def counting(track, decoder, runs):
        counts.append(sum(stop - start for start, stop in runs))
        return real(track, decoder, runs)

    monkeypatch.setattr(decode, "_pictures", counting)
    return counts


@pytest.mark.parametrize("variant", VARIANTS)
def test_both_decoders_give_the_same_frames(pictures, tmp_path, variant):
    encoder, options, settings = VARIANTS[variant]
    path, random = write_video(tmp_path / "in.mp4", 0, 50, encoder, options, **settings), np.random.default_rng(0)
    for first, length in ((0, 50), (11, 25), (23, 27)):
        views = [pictures.View(VideoClip(path, first, length), pictures.Decoding(use, "cpu")) for use in (False, True)]
        for frames in (np.arange(length), *(np.unique(random.integers(length, size=3)) for _ in range(8))):
            pyav, torchcodec = (view.read(frames) for view in views)
            assert [read_stamp(picture)[1] for picture in pyav] == (first + frames).tolist()
            assert np.abs(np.array(pyav, int) - torchcodec).max() == 0


def test_a_rotation_tag_is_ignored_by_both(pictures, tmp_path):
    path = write_video(tmp_path / "in.mp4", 0, 3, *STREAMS["h264 with B-frames"])
    data = path.read_bytes()
    at = data.index(pictures._UPRIGHT, data.index(b"tkhd"))
    turned = np.array([0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30], ">i4").tobytes()
    path.write_bytes(data[:at] + turned + data[at + 36 :])
    with av.open(str(path)) as container:
        assert next(container.decode(video=0)).rotation
    (picture,) = pictures.View(VideoClip(path, 0, 3), pictures.Decoding(True, "cpu")).read(np.array([1]))
    assert read_stamp(picture) == (0, 1, 0)


def test_torchcodec_does_the_work_where_it_is_installed(train, droid, droid_v3, decoded_by_pyav):
    for root in (droid, droid_v3):
        assert len(list(train.WindowDataset(root, full_sequence=True))) == 127
    assert sum(decoded_by_pyav) <= 2  # one look at each kind of stream


def test_only_the_frames_that_a_sample_needs_are_decoded(train, droid, decoded_by_pyav):
    samples = keys(train.IndexedWindowDataset(droid, decoder="pyav", view_mode="single"))
    assert decoded_by_pyav == [1 + step % 2 for _, step in samples]  # every other frame is a keyframe
    decoded_by_pyav.clear()
    samples = keys(train.WindowDataset(droid, decoder="pyav", view_mode="single"))
    assert sum(decoded_by_pyav) <= sum(1 + step % 2 for _, step in samples)
    decoded_by_pyav.clear()
    assert len(list(train.WindowDataset(droid, decoder="pyav", view_mode="single", full_sequence=True))) == 127
    assert sum(decoded_by_pyav) == 127


def test_pyav_serves_where_torchcodec_does_not_import(train, pictures, droid, monkeypatch, decoded_by_pyav, caplog):
    import torchcodec  # noqa: F401 (installed, but broken)

    monkeypatch.setitem(sys.modules, "torchcodec.decoders", None)
    assert len(list(train.WindowDataset(droid))) == 13 and decoded_by_pyav
    assert "decoding with PyAV, as torchcodec cannot be imported" in caplog.text
    with pytest.raises(robodata.RobodataError, match="torchcodec cannot be imported"):
        train.WindowDataset(droid, decoder="torchcodec")


def test_on_a_gpu(train, droid_v3):
    import torch

    if not torch.cuda.is_available():
        with pytest.raises(robodata.UsageError, match="torch finds no GPU"):
            train.WindowDataset(droid_v3, device="cuda")
        pytest.skip("there is no GPU")
    samples = list(train.WindowDataset(droid_v3, device="cuda", input_modality="video", load_future_image=True))
    assert all(found[key].is_cuda for found in samples for key in ("video", "video_wrist", "future_image"))
    assert [read_stamp(found["video"][-1].cpu().numpy())[:2] for found in samples] == keys(samples)
