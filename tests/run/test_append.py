"""--into when it is killed, when two run at once, and as shards."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from support import digests
from support.plain import Plain, numbered
from support.recordings import TOP, record

import robodata
from robodata import Run
from robodata.plan import build
from robodata.run import disk, planned

# Adds b to a fresh copy of the dataset again and again, each time dying one change to the disk later.
_KILLED_AT_EACH_STEP = """
import itertools, os, shutil, sys
import robodata, robodata.plan.append.target, robodata.run.planned
from robodata.run import disk

os.fsync = lambda descriptor: None
if sys.argv[1] == "two renames":
    disk.exchange = lambda first, second: False

def die_after(changes):
    def count(event, arguments):
        nonlocal changes
        if event in ("os.rename", "os.link") or (event == "ctypes.dlsym" and arguments[1] == "renameat2"):
            if (changes := changes - 1) < 0:
                os._exit(9)
    sys.addaudithook(count)

for step in itertools.count():
    shutil.copytree("start", f"step{step}")
    if not os.fork():
        os.chdir(f"step{step}")
        die_after(step)
        robodata.merge("b", into="ds")
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.wait()[1])) != 9:
        sys.exit(status)
"""


@pytest.fixture(autouse=True)
def datasets():
    robodata.merge(record("a", [4]), "ds")
    record("b", [5], first=1)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and swaps folders in one step")
@pytest.mark.parametrize("swap", ["one step", "two renames"])
def test_killed_at_any_step_the_dataset_is_the_old_one_or_the_new_one(swap, monkeypatch, tmp_path):
    Path("start").mkdir()
    for name in ("ds", "b"):
        shutil.move(name, "start")
    subprocess.run([sys.executable, "-c", _KILLED_AT_EACH_STEP, swap], check=True)
    old, seen = digests("start/ds"), set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    for folder in tmp_path.glob("step*"):
        monkeypatch.chdir(folder)
        if not Path("ds").exists():
            assert digests(".ds.robodata/old") == old
            seen.add("aside")
        elif digests("ds") == old:
            seen.add("old")
        else:
            assert Plain("ds").stamps(TOP) == numbered([4, 5])
            seen.add("new")
        robodata.merge("b", into="ds")
        assert Plain("ds").stamps(TOP) == numbered([4, 5]) and disk.names_in(Path()) == ["b", "ds"]
    assert seen == ({"old", "new"} if swap == "one step" else {"old", "aside", "new"})


@pytest.mark.parametrize("dataset", ["ds", "absent"])
def test_a_run_that_planned_before_another_one_published_adds_nothing(dataset):
    def overtaken(job, make_plan=build.make_plan):
        plan = make_plan(job)
        if job.sources == ("b",):
            robodata.merge(record("c", [6], first=2), into=dataset)
        return plan

    with mock.patch.object(build, "make_plan", overtaken), pytest.raises(robodata.DataError, match="another program"):
        robodata.merge("b", into=dataset)
    robodata.merge("b", into=dataset)
    assert Plain(dataset).lengths[-2:] == [6, 5] and robodata.validate(dataset, ["b", "c"]).ok


def test_a_second_run_is_refused_while_the_first_one_works():
    def interrupted(*arguments, assemble=planned.assemble):
        with pytest.raises(robodata.RobodataError, match="another run is writing"):
            robodata.merge(record("c", [6], first=2), into="ds")
        return assemble(*arguments)

    with mock.patch.object(planned, "assemble", interrupted):
        robodata.merge("b", into="ds")
    assert Plain("ds").lengths == [4, 5]


def test_what_another_tool_writes_meanwhile_is_not_lost():
    def and_then_recorded(*arguments, link=planned.link_missing):
        link(*arguments)
        Path("ds/meta/notes.txt").write_text("new")

    with mock.patch.object(planned, "link_missing", and_then_recorded), pytest.raises(robodata.DataError):
        robodata.merge("b", into="ds")
    assert robodata.merge("b", into="ds").published and Path("ds/meta/notes.txt").read_text() == "new"


def test_without_hard_links_the_files_are_copied():
    with mock.patch("os.link", side_effect=PermissionError):
        robodata.merge("b", into="ds")
    assert Plain("ds").stamps(TOP) == numbered([4, 5])


def test_shards_add_to_a_dataset():
    for index in range(2):
        robodata.merge("b", into="ds", run=Run(shard=f"{index}/2"))
    assert Plain("ds").lengths == [4]
    assert robodata.finalize("ds").existing_episodes == 1
    assert Plain("ds").stamps(TOP) == numbered([4, 5])
    assert robodata.merge("b", into="ds", run=Run(shard="0/2")).message.startswith("Nothing to add")
