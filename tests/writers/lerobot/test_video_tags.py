"""What a video file says about itself is kept, or its loss is said."""

import io
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from support import h2r
from support.inline import inline_workers
from support.recordings import TOP, Cam, record
from support.stamps import stamps
from support.videos import TURNS, numbers, pixels, set_edits, set_matrix, write_clip

import robodata
from robodata import Change, Describe

pytestmark = pytest.mark.both_av


@pytest.fixture(autouse=True)
def _in_process():
    with inline_workers():
        yield


def videos(folder):
    return sorted(Path(folder).rglob("*.mp4"))


def rotation(path):
    with av.open(str(path)) as container:
        return next(container.decode(video=0)).rotation


def matrix(path):
    data = path.read_bytes()
    start = data.index(b"tkhd") - 4
    return data[start:][: int.from_bytes(data[start : start + 4], "big")][-44:-8]


def said(result, text):
    return any(text in notice for notice in result.notices)


@pytest.mark.parametrize("turn", TURNS)
def test_a_display_matrix_survives_re_encoding(turn):
    record("in", [4])
    set_matrix(videos("in")[0], TURNS[turn])
    assert said(robodata.convert("in", "out", change=Change(size="32x24", fps=20)), f"shown {turn}.")
    assert matrix(videos("out")[0]) == matrix(videos("in")[0])
    assert numbers(pixels(videos("out")[0]))[0] == 0


def test_a_matrix_on_the_whole_movie_is_kept_too():
    record("in", [4])
    set_matrix(videos("in")[0], TURNS["rotated by 90 degrees clockwise"], b"mvhd")
    robodata.convert("in", "out")
    assert rotation(videos("out")[0]) == rotation(videos("in")[0]) == -90


@pytest.mark.parametrize("change", [Change(), Change(crf=20)])
def test_episodes_with_different_matrices_get_their_own_files(change):
    record("in", [4, 4, 4])
    set_matrix(videos("in")[1], TURNS["rotated by 180 degrees"])
    robodata.convert("in", "out", change=change)
    assert [abs(rotation(path)) for path in videos("out")] == [0, 180, 0]


def test_orient_turns_the_pixels_and_drops_the_tag():
    record("in", [4])
    set_matrix(write_clip(videos("in")[0], stamps(0, 4)[:, ::-1, ::-1].copy()), TURNS["rotated by 180 degrees"])
    robodata.convert("in", "out", describe=Describe(orient="rotate"))
    assert rotation(videos("out")[0]) == 0 and numbers(pixels(videos("out")[0])) == [0, 1, 2, 3]


@pytest.mark.parametrize("options", [{"change": Change(images=True)}, {"to": "npz"}])
def test_outputs_that_cannot_hold_the_tag_say_so(options):
    record("in", [4])
    set_matrix(videos("in")[0], TURNS["rotated by 180 degrees"])
    assert said(robodata.convert("in", "out", **options), "images and exports lose it")


@pytest.mark.parametrize(("change", "kept"), [(Change(), 2), (Change(crf=20), 2), (Change(size="64x24"), 1)])
def test_a_pixel_aspect_ratio_is_kept_at_the_same_size(change, kept):
    record("in", [4])
    write_clip(videos("in")[0], stamps(0, 4), sample_aspect_ratio=Fraction(2))
    assert said(robodata.convert("in", "out", change=change), "pixel aspect ratio of 2:1")
    with av.open(str(videos("out")[0])) as container:
        assert (container.streams.video[0].sample_aspect_ratio or 1) == kept


def test_hdr_is_named():
    record("in", [4])
    write_clip(videos("in")[0], stamps(0, 4), pix_fmt="yuv420p10le", color_primaries=9, color_trc=18, colorspace=9)
    assert said(robodata.convert("in", "out", change=Change(crf=20)), "HDR (HLG)")
    assert numbers(pixels(videos("out")[0])) == [0, 1, 2, 3]


def test_an_exif_orientation_is_named():
    exif, files = Image.Exif(), []
    exif[0x0112] = 3
    for image in stamps(0, 3):
        Image.fromarray(image).save(buffer := io.BytesIO(), "JPEG", exif=exif)
        files.append(buffer.getvalue())
    rows = np.array([np.frombuffer(data.ljust(max(map(len, files)), b"\0"), np.uint8) for data in files])
    h2r.write_episode("h2r/episode_0.hdf5", 0, 3, changes={"cam_data/robot_camera": rows})
    assert said(robodata.convert("h2r", "out", change=Change(codec="h264")), "EXIF orientation")


@pytest.mark.parametrize("to", ["lerobot", "lerobot-v2.1"])
def test_an_edit_list_that_hides_both_ends(to):
    record("in", [6])
    set_edits(write_clip(videos("in")[0], stamps(0, 12), options={"g": "2", "bf": "0"}), [(6, 2)])
    assert not [finding for finding in robodata.validate("in").findings if finding.code.startswith("video")]
    robodata.convert("in", "out", to=to)
    assert numbers(pixels(videos("out")[0])) == [2, 3, 4, 5, 6, 7]


def test_validate_sees_rows_whose_frames_an_edit_list_hides():
    record("in", [6])
    set_edits(videos("in")[0], [(5, 0)])
    assert "edit list hides 1 of the episode's frames" in str(robodata.validate("in"))


@pytest.mark.parametrize("settings", ["keyint=2", "keyint=8:bframes=3:b-adapt=0"])
def test_open_gops_get_a_notice_whose_remedy_closes_them(settings):
    record("in", [12], cameras={TOP: Cam("libx265", {"x265-params": f"log-level=none:scenecut=0:{settings}"})})
    assert said(robodata.convert("in", "copied"), "open GOPs")
    assert [finding.code for finding in robodata.validate("copied").findings] == ["video-open-gop"]
    robodata.convert("in", "encoded", change=Change(gop=2))
    assert robodata.validate("encoded").findings == ()
