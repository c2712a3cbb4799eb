"""Kills at random moments, and at every step by which a run changes the file system."""

import contextlib
import itertools
import os
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import digests, h2r
from support.runs import LENGTHS, STAGING, is_gone, until

import robodata

KILLS = int(os.environ.get("ROBODATA_TEST_KILLS", 20))


def test_kills_at_random_moments_end_in_the_undisturbed_dataset(site, undisturbed):
    """Each kill follows a random number of loaded episodes by a random pause, so it lands mid-run at any speed."""
    chance, source = random.Random(6), digests("h2r")
    site.convert("--episodes", 0)
    old = site.output()
    shutil.copytree("out", "orders/old")
    kills = 0
    while kills < KILLS:
        left = len(LENGTHS) - len(site.finished_units())
        loads, pause = chance.randint(min(1, left), min(left, 8)), chance.random() ** 2 * 0.1
        victim, workers = chance.choice(["driver", "driver", "group", "ctrl-c", "worker"]), chance.choice([1, 2])
        site.take_reads()
        earlier = set(STAGING.glob("runs/*"))
        run = site.start("--overwrite", "--workers", workers)
        while run.poll() is None and (len(site.reads()) < loads or set(STAGING.glob("runs/*")) <= earlier):
            time.sleep(0.01)
        time.sleep(pause)
        children = []
        with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
            children = psutil.Process(run.pid).children()
            if victim == "worker" and children:
                children[0].kill()
            elif victim in ("driver", "worker"):
                run.kill()
            else:
                os.killpg(run.pid, signal.SIGKILL if victim == "group" else signal.SIGINT)
        errors = run.communicate()[1]
        kills += run.returncode != 0 or "a worker died" in errors
        assert run.returncode in (0, 130, -signal.SIGKILL, -signal.SIGINT), errors
        assert run.returncode != 130 or "Traceback" not in errors
        until(lambda: all(map(is_gone, children)))  # noqa: B023

        assert site.output() in (old, undisturbed)
        if run.returncode == 0:
            assert site.output() == undisturbed and not site.leftovers()
            shutil.rmtree("out")
            shutil.copytree("orders/old", "out")
    site.convert("--overwrite")
    assert site.output() == undisturbed and not site.leftovers()
    assert digests("h2r") == source


def killed_at(step, action):
    """Do `action` in a child that is killed just before its nth rename or rmdir. Returns whether it got that far."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status != 0
    steps = itertools.count()

    def die(event, arguments):
        whole_folder = event == "os.rmdir" and arguments[1] in (None, -1)
        if (event in ("os.rename", "shutil.rmtree", "ctypes.dlsym") or whole_folder) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(die)
        action()
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
@pytest.mark.parametrize("case", ["new", "swap", "swap by two renames", "finalize"])
def test_a_kill_at_each_step_of_publishing_is_mended_by_the_same_command(case, monkeypatch):
    monkeypatch.setattr(
        "robodata.run.executors.local.usable_cores", lambda: 1
    )  # no worker is started in case it is needed
    if case == "swap by two renames":
        monkeypatch.setattr("robodata.run.disk.exchange", lambda *_: False)
    h2r.write_h2r("h2r", [3, 4])
    swaps = case.startswith("swap")

    def convert(output="out", task="new", **run):
        options = {"describe": robodata.Describe(task=task), "choose": robodata.Choose(cameras="none")}
        robodata.convert("h2r", output, run=robodata.Run(overwrite=swaps, **run), **options)

    command = (lambda: robodata.finalize("out")) if case == "finalize" else convert
    convert("expected")
    convert(shard="0/1")
    shutil.copytree(STAGING, "units-done")
    if swaps:
        convert("old", "old")
    old, expected = digests("old"), digests("expected")

    seen = []
    for step in itertools.count():
        for name, template in ((STAGING, "units-done"), ("out", "old")):
            shutil.rmtree(name, ignore_errors=True)
            if Path(template).exists():
                shutil.copytree(template, name)
        if not killed_at(step, command):
            break
        seen.append(now := digests("out"))
        assert now in (old, expected) or (case == "swap by two renames" and digests(STAGING / "old") == old)
        if now == expected and not any(path.is_file() for path in STAGING.rglob("*")):
            continue  # all was done
        command()
        assert digests("out") == expected and not STAGING.exists()
    assert old in seen and expected in seen
    assert ({} in seen) == (case != "swap")
