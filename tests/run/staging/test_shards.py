import json
import os
import subprocess
from pathlib import Path

import pytest
import support
from support import h2r
from support.runs import LENGTHS, STAGING, ended, until

import robodata
from robodata.run import disk


def test_three_shards_at_once_write_what_one_run_does(site, undisturbed):
    for episode in (0, 1, 2):
        site.order(f"wait-{episode}")
    runs = [site.start("--shard", f"{index}/3") for index in range(3)]
    for episode in (0, 1, 2):
        site.reader_of(episode)
    assert "another run is writing this output: shard 0 of 3 (process" in site.finalize(status=1).stderr
    for episode in (0, 1, 2):
        site.revoke(f"wait-{episode}")
    for index, run in enumerate(runs):
        assert f"shard {index}/3: starting on 4 of 12 units" in ended(run, 0)
    assert site.take_reads() == list(range(12)) and not Path("out").exists()

    # From another folder than the one to which the shards' paths are relative.
    done = support.robodata("finalize", "../out", "--json", env=site.env, cwd="orders")
    summary = json.loads(done.stdout)
    assert (summary["output"], summary["episodes"], summary["frames"]) == ("../out", 12, sum(LENGTHS))
    assert site.take_reads() == [] and site.output() == undisturbed and not site.leftovers()


def test_finalize_names_the_missing_shards_and_those_with_other_options(site):
    site.convert("--shard", "2/6", "--gop", 5)
    assert "run: robodata finalize out" in site.convert("--shard", "3/6").stdout
    errors = site.finalize(status=1).stderr
    assert "cannot finalize out: 10 of 12 units unfinished" in errors
    assert "shards 0-2,4-5 of 6 are missing\n      run the same command with --shard 0/6 and so on" in errors
    assert "shard 2 ran with --gop 5 instead of unset" in errors
    assert not Path("out").exists()


def test_finalize_notices_a_changed_source():
    h2r.write_h2r("h2r", [3, 4])
    result = robodata.convert("h2r", "out", run=robodata.Run(shard="0/1"))
    assert (result.published, result.episodes, result.frames) == (False, 2, 7)
    before = Path("h2r/episode_1.hdf5").stat()
    os.utime("h2r/episode_1.hdf5", (0, 0))
    with pytest.raises(robodata.DataError, match="a source has changed since the shards ran"):
        robodata.finalize("out")
    os.utime("h2r/episode_1.hdf5", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert robodata.finalize("out").published
    with pytest.raises(robodata.DataError, match="out: is finished already"):
        robodata.finalize("out")


def test_finalizing_a_large_job_reads_no_video(monkeypatch):
    """Its time cannot depend on the bytes of video if it works when they are not video at all."""
    monkeypatch.setattr("robodata.plan.units._WANTED_UNITS", 2)
    h2r.write_h2r("h2r", [6] * 20)
    robodata.convert(
        "h2r", "out", change=robodata.Change(codec="h264"), run=robodata.Run(shard="0/1", video_file_mb=0.004)
    )
    staged = list(STAGING.rglob("*.mp4"))
    for video in staged:
        video.write_bytes(b"no video")
    files = {video.stat().st_ino for video in staged}
    robodata.finalize("out")
    assert len(files) > 2 and {video.stat().st_ino for video in Path("out").rglob("*.mp4")} == files


def test_a_shard_makes_an_earlier_runs_quick_units_count_on_other_machines(monkeypatch):
    h2r.write_h2r("h2r", [3])
    robodata.convert("h2r", "out", run=robodata.Run(shard="0/1"))
    (marker,) = STAGING.rglob("synced")
    marker.rename(marker.with_name(f"cached-{disk.boot()}"))
    assert robodata.convert("h2r", "out", run=robodata.Run(shard="0/1")).resumed_units == 1
    monkeypatch.setattr(disk, "boot", lambda: "another")
    assert robodata.finalize("out").episodes == 1


def test_a_shard_without_units_succeeds(caplog):
    h2r.write_h2r("h2r", [3])
    assert robodata.convert("h2r", "out", run=robodata.Run(shard="7/8")).episodes == 0
    assert "shard 7/8 has nothing to do: the job has only 1 unit" in caplog.text
    with pytest.raises(robodata.DataError, match="shard 0 of 8 is missing"):
        robodata.finalize("out")


def test_finalize_needs_shards():
    with pytest.raises(robodata.DataError, match="no shard has been run for this output"):
        robodata.finalize("out")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("shard", "message"),
    [("3/3", "counts from 0, so the last of 3 is 2/3"), *((s, "takes K/N") for s in ("1", "/4", "0/0", "-1/2"))],
)
def test_a_malformed_shard_is_refused(shard, message):
    with pytest.raises(robodata.UsageError, match=message):
        robodata.convert("h2r", "out", run=robodata.Run(shard=shard))


def test_finalize_from_another_folder_names_paths_from_there(site):
    site.convert("--shard", "0/2")
    elsewhere = site.folder / "orders"
    said = support.robodata("finalize", "../out", status=1, env=site.env, cwd=elsewhere).stderr
    assert said.endswith(f"To start over, delete {site.folder / STAGING}\n")


def test_finalize_from_another_folder_says_what_an_interruption_keeps(site):
    site.convert("--shard", "0/1")
    site.order("wait-scan")
    command, env = [support.COMMAND, "finalize", "../out"], {**os.environ, **site.env}
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env, cwd=site.folder / "orders")
    until((site.folder / "orders/scanning").exists)
    process.terminate()
    assert "interrupted. Finished work is kept" in ended(process, 143)
    site.revoke("wait-scan")
    site.finalize()
