"""Episodes that are written twice get one warning, and episodes that only move alike get none."""

from pathlib import Path

import numpy as np
import pytest
from support import h2r
from support.inline import inline_workers
from support.recordings import record

import robodata
from robodata import Choose, Describe, Run


@pytest.fixture(autouse=True)
def in_process():
    with inline_workers():
        yield


def warnings(*sources, **options):
    return [notice for notice in robodata.merge(sources, "out", **options).notices if "duplicate" in notice]


def test_a_source_given_twice_is_said_in_planning_and_only_once():
    record("a", cameras={})
    Path("link").symlink_to("a")
    (planned,) = warnings("a", "link", run=Run(dry_run=True))
    assert "link repeats 2 episodes of a" in planned
    assert warnings("a", "link") == [planned]
    assert warnings("a", "a", choose=Choose(episodes="0,3"), run=Run(dry_run=True, overwrite=True)) == []


def test_copies_are_found_whatever_their_version_number_type_and_task():
    record("a", [5, 4], cameras={})
    record("b", [4, 5], 1, cameras={}, version="v3.0", joints=np.float64, task=lambda *_: "other")
    assert warnings("a", "b") == ["1 duplicate episode written: episode 2 (b) repeats episode 1 (a)"]


def test_a_recording_and_its_encoded_copy_are_duplicates():
    h2r.write_h2r("raw", [6], (64, 64))
    robodata.convert("raw", "encoded")
    assert "episode 1 (encoded) repeats episode 0 (raw)" in warnings("raw", "encoded", describe=Describe(task="x"))[0]


def test_equal_motion_counts_only_with_equal_images():
    record("a", [5, 5, 5], joints=np.zeros_like)
    record("b", [5], 1, joints=np.zeros_like)
    assert warnings("a", "b") == ["1 duplicate episode written: episode 3 (b) repeats episode 1 (a)"]


def test_the_images_of_only_so_many_episodes_are_compared(monkeypatch):
    monkeypatch.setattr("robodata.plan.duplicates._MAX_DECODED", 2)
    for name in "ab":
        record(name, [3, 4, 5])
    assert warnings("a", "b")[0].startswith("3 duplicate episodes")  # equal packets need no decoding
    robodata.convert("b", "encoded", change=robodata.Change(crf=20))
    (warning,) = warnings("a", "encoded", run=Run(overwrite=True))
    assert warning.startswith("1 duplicate episode") and "2 more have an earlier episode's values" in warning
