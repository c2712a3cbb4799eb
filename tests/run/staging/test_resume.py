"""Runs that are stopped, and what the same command does next."""

import json
import os
import signal
from pathlib import Path

import pytest
from support import h2r
from support.plain import Plain
from support.runs import LENGTHS, STAGING, ended, is_gone, until

ALL = list(range(len(LENGTHS)))


def held_up(site, *flags):
    """A run that is stuck on its shortest episode, which comes late, and the worker that holds it."""
    site.order("wait-0")
    run = site.start("--workers", 1, *flags)
    worker = site.reader_of(0)
    site.take_reads()
    return run, worker


@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_a_stopped_run_leaves_no_worker_and_resumes_with_the_unfinished_units(site, undisturbed, sent, status):
    run, worker = held_up(site)
    (os.killpg if sent == signal.SIGINT else os.kill)(run.pid, sent)  # a terminal sends Ctrl-C to the whole group
    errors = ended(run, status)
    until(lambda: is_gone(worker))
    done = site.finished_units()
    assert 0 < len(done) < len(ALL) and not Path("out").exists()
    if sent != signal.SIGKILL:
        assert f"interrupted. Finished work is kept ({len(done)} of 12 units), and the same command resumes" in errors

    site.revoke("wait-0")
    again = site.convert("--workers", 2, "--json")
    assert site.take_reads() == [episode for episode in ALL if episode not in done]
    assert f"resuming with {len(done)} of 12 units done" in again.stderr
    summary = json.loads(again.stdout)
    assert (summary["episodes"], summary["frames"], summary["published"]) == (12, sum(LENGTHS), True)
    assert (summary["units"], summary["resumed_units"]) == (12, len(done))
    assert site.output() == undisturbed and not site.leftovers()


def test_a_dead_workers_unit_is_tried_again(site, undisturbed):
    site.order("die-once-3")
    errors = site.convert().stderr
    assert "a worker died on h2r/episode_3.hdf5: it was ended by SIGKILL. Its unit is tried once more" in errors
    assert site.take_reads() == sorted([*ALL, 3])
    assert site.output() == undisturbed and not site.leftovers()


@pytest.mark.parametrize(
    ("order", "cause", "logged"),
    [("die-0", "it was ended by SIGKILL", "last words"), ("bug-0", "ZeroDivisionError: a bug", "in obey")],
)
def test_a_second_death_ends_the_run_with_the_episode_and_the_log(site, order, cause, logged):
    site.order(order)
    errors = site.convert("--workers", 1, status=1).stderr
    assert f"error: a worker died on h2r/episode_0.hdf5, at the second try of its unit: {cause}" in errors
    assert logged in Path(errors.rpartition("its log is ")[2].splitlines()[0]).read_text()
    assert site.take_reads().count(0) == 2
    assert "the same command resumes" in errors.splitlines()[-1]


def test_a_full_disk_skips_no_episode_and_resumes(site, undisturbed):
    site.order("full-0")
    errors = site.convert("--on-error", "skip", "--workers", 1, status=1).stderr
    assert "error: cannot write out: No space left on device\n      free some space\nFinished work is kept" in errors
    site.revoke("full-0")

    # Now the system itself refuses, in finalize: the units' files are under this size, and the tables are not.
    resource = pytest.importorskip("resource")
    largest = 1000 + max(path.stat().st_size for path in STAGING.rglob("*"))
    run = site.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (largest, largest)))
    errors = ended(run, 1)
    assert "error: cannot write out: File too large" in errors and "(12 of 12 units)" in errors
    assert not Path("out").exists()

    site.take_reads()
    site.convert()
    assert site.take_reads() == [] and site.output() == undisturbed and not site.leftovers()


def test_obeying_the_advice_to_skip_keeps_the_finished_work(site):
    site.order("bad-0")
    assert "--on-error skip" in site.convert("--workers", 1, status=1).stderr
    done = site.finished_units()
    site.take_reads()
    site.convert("--on-error", "skip")
    assert done and site.take_reads() == [episode for episode in ALL if episode not in done]
    assert Plain("out").lengths == LENGTHS[1:]


def test_an_episode_skipped_earlier_is_not_left_out_of_a_run_that_skips_nothing(site, undisturbed):
    site.order("bad-0")
    assert "Skipped 1 episode" in site.convert("--on-error", "skip", "--shard", "0/1").stdout
    site.convert("--shard", "0/1", status=1)  # the flag was forgotten, which costs no unit
    assert site.finished_units() == ALL
    assert "shard 0 of 1 is missing" in site.finalize(status=1).stderr
    site.revoke("bad-0")
    site.take_reads()
    site.convert()
    assert site.take_reads() == [0] and site.output() == undisturbed


def test_work_done_with_other_options_is_kept_apart_and_a_changed_source_is_noticed(site):
    site.convert("--shard", "0/2")
    errors = site.convert("--shard", "0/2", "--crf", 40).stderr
    assert "not resuming an unfinished run that had --crf unset instead of 40" in errors
    assert site.take_reads() == sorted(2 * ALL[::2])
    assert "resuming with 6 of 6 units done" in site.convert("--shard", "0/2").stderr

    h2r.write_episode("h2r/episode_0.hdf5", 77, LENGTHS[0])
    assert "had --crf 40 instead of unset" in site.convert().stderr
    assert site.take_reads() == [0, *ALL[1::2]]
    assert Plain("out").stamps(h2r.HUMAN)[0] == (77, 0, 0) and not site.leftovers()


def test_a_source_that_changes_during_the_run_is_not_published(site):
    run, _ = held_up(site)
    h2r.write_episode("h2r/episode_2.hdf5", 77, LENGTHS[2])
    site.revoke("wait-0")
    assert "a source changed while it was being read" in ended(run, 1)
    assert not Path("out").exists()


def test_units_that_were_never_synced_do_not_count_after_a_restart(site, undisturbed):
    site.order("bad-0")
    site.convert("--workers", 1, status=1)
    site.revoke("bad-0")
    cached = list(STAGING.glob("plans/*/units/*/cached-*"))
    assert cached
    for marker in cached:  # as a power cut leaves them
        marker.rename(marker.with_name("cached-earlier"))
        for video in marker.parent.glob("*.mp4"):
            video.write_bytes(b"")
    site.convert()
    assert site.output() == undisturbed


def test_a_second_run_is_refused_and_the_first_is_unharmed(site, undisturbed):
    run, _ = held_up(site)
    for flags in (["--crf", 40], ["--shard", "1/2"]):
        errors = site.convert(*flags, status=1).stderr
        assert f"another run is writing this output: process {run.pid} on " in errors
        assert errors.endswith("Nothing was written.\n")
    site.revoke("wait-0")
    ended(run, 0)
    assert site.output() == undisturbed and not site.leftovers()


def test_a_failure_before_any_work_leaves_nothing(site):
    site.order("bad-0")
    assert site.convert("--episodes", 0, status=1).stderr.endswith("Nothing was written.\n")
    assert not site.leftovers() and not Path("out").exists()


def test_an_old_output_survives_a_failed_overwrite(site, undisturbed):
    site.convert()
    site.order("bad-0")
    site.convert("--overwrite", "--crf", 40, status=1)
    assert site.output() == undisturbed
