"""Locks of runs on other machines, which are known only by their heartbeat."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import h2r

import robodata
from robodata.errors import RobodataError
from robodata.run import disk
from robodata.run.staging import lock
from robodata.run.staging.lock import WHOLE, lock_output

RUNS, OUT = Path("runs"), Path("out")


@pytest.fixture(autouse=True)
def quick_hearts(monkeypatch):
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.01)
    monkeypatch.setattr(lock, "_TRIES", 2)


def elsewhere(monkeypatch):
    """From now on, earlier locks seem to be another machine's."""
    monkeypatch.setattr(lock, "_pid_namespace", lambda: "another machine")


@pytest.mark.parametrize(
    ("plan", "role", "allowed"),
    [("a", "shard-1-of-2", True), ("a", "shard-0-of-2", False), ("b", "shard-1-of-2", False), ("a", WHOLE, False)],
)
def test_only_other_shards_of_one_plan_share_an_output(plan, role, allowed, monkeypatch):
    with lock_output(RUNS.resolve(), "a", "shard-0-of-2", OUT) as first:
        elsewhere(monkeypatch)
        if allowed:
            with lock_output(RUNS.resolve(), plan, role, OUT):
                assert len(list(RUNS.iterdir())) == 2
        else:
            with (
                pytest.raises(
                    RobodataError, match=rf"another run is writing this output: shard 0 of 2 \(process {os.getpid()}"
                ),
                lock_output(RUNS.resolve(), plan, role, OUT),
            ):
                pass
        first.check()
    assert not list(RUNS.iterdir())


@pytest.mark.parametrize("silent_for_long", [True, False])
def test_a_run_without_a_heartbeat_is_taken_over(silent_for_long, monkeypatch, caplog):
    owner = RUNS / f"a.{WHOLE}.1/owner.json"
    owner.parent.mkdir(parents=True)
    owner.write_text(json.dumps({"host": "node7", "pids": "other", "pid": 1, "born": "1", "beat": 5}))
    if silent_for_long:
        os.utime(owner, (0, 0))
    else:
        monkeypatch.setattr(lock, "_DEAD_SECONDS", 0.5)
    with lock_output(RUNS, "a", WHOLE, OUT):
        assert not owner.parent.exists()
    assert not (silent_for_long and caplog.text)


def test_a_process_that_took_a_dead_runs_number_holds_nothing():
    with lock_output(RUNS, "a", WHOLE, OUT) as held:
        owner = json.loads((held.folder / "owner.json").read_text())
    held.folder.mkdir()
    (held.folder / "owner.json").write_text(json.dumps({**owner, "born": "earlier"}))
    with lock_output(RUNS, "a", WHOLE, OUT):
        assert not held.folder.exists()


def test_runs_that_start_together_never_both_hold_the_output(monkeypatch):
    monkeypatch.setattr(lock, "_TRIES", 4)
    runs, start, alone = RUNS.resolve(), threading.Barrier(4), threading.Lock()

    def run(_):
        start.wait()
        try:
            with lock_output(runs, "a", WHOLE, OUT) as held:
                assert alone.acquire(blocking=False)
                threading.Event().wait(0.02)
                held.check()
                alone.release()
                return True
        except RobodataError as error:
            assert "another run is writing" in str(error)

    with ThreadPoolExecutor(4) as threads:
        assert any(list(threads.map(run, range(12))))


def test_a_run_that_was_taken_for_dead_publishes_nothing(monkeypatch):
    def evict(build):
        """The run's folder was removed, and its later writes made a part of it anew."""
        (build.parent / "owner.json").unlink()

    h2r.write_h2r("h2r", [3])
    monkeypatch.setattr(disk, "sync_tree", evict)
    with pytest.raises(RobodataError, match="another run has taken over"):
        robodata.convert("h2r", OUT)
    assert not OUT.exists()
