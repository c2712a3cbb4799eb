"""The example reader and writer, installed as packages of their own; and what such packages import."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import REPOSITORY, h2r, hdf5, packages, robodata
from support.plain import Plain, numbered
from support.stamps import read_stamp, stamps
from support.takes import write_take

import robodata as api
from robodata import extend

EXAMPLE = REPOSITORY / "examples" / "reader"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a command that finds the example, which is installed in a folder apart."""
    return packages.install(EXAMPLE, tmp_path_factory.mktemp("site"))


def test_the_example_is_detected_and_converts_on_workers(installed):
    for number, length in enumerate((3, 5, 2)):
        write_take(number, length)
    Path("takes/take_2/front/000001.jpg").unlink()
    assert "unknown --src 'takes'" in robodata("convert", "takes", "--src", "takes", status=2).stderr
    summary = robodata("convert", "takes", "--workers", 2, "--on-error", "skip", env=installed).stdout
    assert "Skipped 1 episode" in summary and "000001.jpg" in summary
    out = Plain("takes_lerobot")
    assert out.stamps("observation.images.front") == numbered([3, 5]) and out.task_table == ["take 0", "take 1"]
    assert np.array_equal(out.column("action")[3:], hdf5.values(1, 5, 6)[:, 3:])
    assert (out.info["fps"], out.info["robot_type"]) == (10, "desk_arm")


def test_a_changed_image_of_the_example_is_not_resumed(installed):
    write_take(0, 3)
    robodata("convert", "takes", "-o", "out", "--images", "--shard", "0/1", env=installed)
    Path("takes/take_0/front/000001.jpg").write_bytes(hdf5.picture_files(stamps(7, 2))[1])
    said = robodata("convert", "takes", "-o", "out", "--images", env=installed).stderr
    assert "not resuming" in said and "left out" not in said
    assert Plain("out").stamps("observation.images.front") == [(0, 0, 0), (7, 1, 0), (0, 2, 0)]


def test_frames_of_arrays_and_videos():
    api.convert(h2r.write_h2r("h2r", [5]), "out")
    video = next(Path("out/videos", h2r.HUMAN).rglob("*.mp4"))
    for frames in (extend.array_frames(stamps(0, 5)[2:], "array"), extend.video_frames(video, 3, first=2)):
        assert [read_stamp(picture) for picture in hdf5.arrays(frames)] == numbered([5])[2:]


def test_the_example_writer_works_in_shards_and_with_its_option(tmp_path):
    env = packages.install(REPOSITORY / "examples/writer", tmp_path / "site")
    h2r.write_h2r("h2r", [3, 6])
    command = ("convert", "h2r", "--to", "sheets", "--arm", "stride_2", "--task", "pour", "-o", "out")
    assert "unknown --to 'sheets'" in robodata(*command, status=2).stderr
    assert "Did you mean digits?" in robodata(*command, "--to-option", "digit=2", env=env, status=2).stderr
    said = robodata(*command, "--to-option", "digits=2", "--shard", "0/1", env=env).stderr
    robodata("finalize", "out", env=env)
    assert f"left out: {h2r.HUMAN}" in said
    rows = np.genfromtxt("out/episode_1.csv", delimiter=",", names=True, deletechars="")
    assert rows["action.0"].tolist() == [float(f"{value:.2g}") for value in h2r.arrays(1, 6)["action"][::2, 0]]
    assert json.loads(Path("out/episodes.json").read_text()) == [{"tasks": ["pour"]}] * 2
