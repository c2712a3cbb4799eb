"""What --dry-run says of time and size, and the note that H.264 would be quicker."""

import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support import h2r, robodata
from support.inline import inline_workers

import robodata as api
from robodata.plan import estimate


def test_a_dry_run_estimates_time_and_size():
    h2r.write_h2r(Path("raw"), [50])
    printed = robodata("convert", "raw", "--task", "t", "--size", "4000x3000", "--workers", 1, "--dry-run").stdout
    assert re.search(r"^takes +roughly 36 s on 1 worker, and 48\.0 MB$", printed, re.MULTILINE)
    assert "h264" not in printed


def test_a_long_job_says_once_what_h264_would_save_unless_the_codec_was_chosen(caplog):
    h2r.write_h2r(Path("raw"), [4, 4])
    caplog.set_level("INFO", "robodata")
    with inline_workers(), mock.patch.object(estimate, "_LONG_SECONDS", 0):
        api.convert("raw", "default")
        assert caplog.text.count("With --codec h264") == 1
        api.convert("raw", "chosen", change=api.Change(codec="av1"))
        api.merge(["default"], "copied")
    assert caplog.text.count("With --codec h264") == 1


@pytest.mark.parametrize("choose", [api.Choose(), api.Choose(exclude="0"), api.Choose(cameras="robot")])
def test_the_size_of_a_copy_is_taken_from_its_files(choose):
    noise = np.random.default_rng(0).integers(256, size=(40, 96, 128, 3), dtype=np.uint8)
    for number in range(2):
        cameras = {"cam_data/human_camera": noise, "cam_data/robot_camera": noise}
        h2r.write_episode(f"raw/episode_{number}.hdf5", number, len(noise), changes=cameras)
    with inline_workers():
        api.convert("raw", "one", change=api.Change(codec="h264", crf=1))
        said = api.merge(["one"], "two", choose=choose, run=api.Run(dry_run=True)).message
        api.merge(["one"], "two", choose=choose)
    written = sum(path.stat().st_size for path in Path("two").rglob("*") if path.is_file())
    assert float(re.search(r"and ([\d.]+) MB", said)[1]) * 1e6 == pytest.approx(written, rel=0.15)
