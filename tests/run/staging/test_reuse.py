"""What is done again after one episode is fixed or left out, and what shards do not do again."""

import os
from pathlib import Path
from unittest import mock

import h5py
import pytest
from support import h2r
from support.inline import inline_workers
from support.plain import Plain, numbered
from support.public_datasets import LAYOUTS
from support.recordings import TOP, record
from support.runs import LENGTHS, STAGING, ended, until

import robodata
from robodata import Arms, Change, Choose, Run
from robodata.plan import build

H264 = Change(codec="h264")


@pytest.fixture
def units_of_two(monkeypatch):
    """Eight episodes of four frames make four units."""
    monkeypatch.setattr("robodata.plan.units._WANTED_UNITS", 4)
    monkeypatch.setattr("robodata.plan.units._LEAST_SECONDS", 0)
    with inline_workers(), mock.patch("os.fsync"):
        yield


@pytest.fixture
def raw(units_of_two):
    """Numbered by their order, so that deleting one renumbers those after it."""
    for number, name in enumerate("abcdefgh"):
        h2r.write_episode(f"raw/{name}.hdf5", number, 4)


def shard(part="0/1", **options):
    return robodata.convert("raw", "out", run=Run(shard=part), **{"change": H264, **options})


@pytest.mark.parametrize("how", ["fix", "exclude", "delete", "add"])
def test_only_the_unit_of_a_changed_episode_is_done_again(raw, how):
    shard()
    takes, choose = [0, 1, 3, 4, 5, 6, 7], Choose(exclude="2" if how == "exclude" else None)
    if how == "delete":
        Path("raw/c.hdf5").unlink()
    elif how != "exclude":
        h2r.write_episode("raw/c.hdf5" if how == "fix" else "raw/dz.hdf5", 9, 4)
        takes = [0, 1, 9, 3, 4, 5, 6, 7] if how == "fix" else [0, 1, 2, 3, 9, 4, 5, 6, 7]
    result = robodata.convert("raw", "out", change=H264, choose=choose, run=Run(verify=True))
    assert result.resumed_units == result.units - 1 >= 3
    written = Plain("out")
    assert written.stamps(h2r.HUMAN) == numbered([4] * len(takes), episodes=takes)
    assert written.origins[-1]["source_episode"] == {"delete": 6, "add": 8}.get(how, 7)
    assert not STAGING.exists()


def test_a_replaced_video_redoes_its_own_unit(units_of_two):
    record("raw", [4] * 8)
    shard(change=Change(gop=3))
    video = next(record("other", [4], first=9).rglob("*.mp4"))
    video.replace(Path("raw", video.relative_to("other")))
    assert robodata.convert("raw", "out", change=Change(gop=3)).resumed_units == 3
    assert Plain("out").stamps(TOP) == numbered([4] * 8, episodes=[9, *range(1, 8)])


def test_no_unit_is_kept_whose_frames_depend_on_the_episode_that_is_left_out(units_of_two):
    """isr_keep tunes its distance on all episodes."""
    record("raw", [40] * 7 + [12], cameras={})
    options = {"arms": Arms(arm="isr_keep40"), "change": Change()}
    shard(**options)
    for output in ("out", "fresh"):
        robodata.convert("raw", output, choose=Choose(episodes="0-1,7"), **options)
    assert Plain("out").rows.equals(Plain("fresh").rows)


def test_later_shards_open_only_their_own_files(raw):
    shard("0/4")
    with mock.patch.object(h5py.File, "__init__", autospec=True, side_effect=h5py.File.__init__) as opened:
        assert shard("2/4").notices  # those of the plan
    assert {Path(call.args[1]).name for call in opened.call_args_list if isinstance(call.args[1], (str, Path))} == {
        "e.hdf5",
        "f.hdf5",
    }
    shard("1/4"), shard("3/4")
    robodata.finalize("out")
    assert Plain("out").stamps(h2r.HUMAN) == numbered([4] * 8) and not STAGING.exists()


def test_after_a_fix_only_that_episodes_shard_must_run_again(raw):
    for index in range(4):
        shard(f"{index}/4")
    h2r.write_episode("raw/c.hdf5", 9, 4)
    assert shard("1/4").resumed_units == 0
    robodata.finalize("out")
    assert Plain("out").stamps(h2r.HUMAN)[8] == (9, 0, 0)


def test_a_change_that_no_shard_sees_is_found_by_finalize_and_then_planned(raw):
    shard("0/2")
    h2r.write_episode("raw/i.hdf5", 8, 4)
    shard("1/2")
    with pytest.raises(robodata.DataError, match="a source has changed since the shards ran"):
        robodata.finalize("out")
    assert [shard(f"{index}/2").resumed_units for index in range(2)] == [2, 2]
    assert robodata.finalize("out").episodes == 9


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="files have no owner's number")
def test_a_plan_that_another_user_saved_is_not_loaded(raw):
    shard("0/2")
    with mock.patch("os.getuid", return_value=-1), mock.patch.object(build, "make_plan", wraps=build.make_plan) as plan:
        shard("1/2")
    assert plan.call_count == 1


def test_shards_that_start_together_wait_for_one_listing(site, undisturbed):
    site.order("wait-scan")
    first = site.start("--shard", "0/2")
    until(Path("orders/scanning").exists)
    second = site.start("--shard", "1/2")
    assert "another shard is listing the sources" in second.stderr.readline()
    site.revoke("wait-scan")
    ended(first, 0), ended(second, 0)
    site.finalize()
    assert site.output() == undisturbed and not site.leftovers()


def test_episodes_that_crash_their_workers_are_skipped(site):
    for order in ("die-3", "bug-5", "die-once-7"):
        site.order(order)
    summary = site.convert("--on-error", "skip").stdout
    assert "episode_3.hdf5: it crashed its worker: it was ended by SIGKILL" in summary
    assert "episode_5.hdf5: it crashed its worker: ZeroDivisionError: a bug" in summary
    assert Plain("out").lengths == [length for at, length in enumerate(LENGTHS) if at not in (3, 5)]


@pytest.mark.parametrize("layout", ["zarr", "unitree"])
def test_a_file_that_is_overwritten_inside_a_folder_is_read_again(units_of_two, layout):
    """That does not change the time of the folder, which is all that these readers list."""
    write, _, _ = LAYOUTS[layout]
    write("raw", [4] * 8)
    shard()
    first, second = sorted(Path("raw").rglob("state/[01].0" if layout == "zarr" else "*.jpg"))[:2]
    first.write_bytes(second.read_bytes())
    result = robodata.convert("raw", "out", change=H264)
    assert result.resumed_units == result.units - 1 >= 3
    assert robodata.validate("out", "raw").ok
