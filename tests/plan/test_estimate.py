"""What --dry-run says of time and size, and the note that H.264 would be quicker."""

import re
from pathlib import Path
from unittest import mock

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
