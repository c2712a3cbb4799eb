import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support import digests, h2r

import robodata
from robodata.options import Job
from robodata.run.driver import run_job

NO_PICTURES = robodata.Choose(cameras="none")


def test_the_current_folder_is_refused_before_any_work(monkeypatch):
    h2r.write_h2r("h2r", [3])
    Path("here").mkdir()
    monkeypatch.chdir("here")
    with pytest.raises(robodata.DataError, match=r"the output is the current folder.*\n.*pass -o dataset"):
        robodata.convert("../h2r", ".")


def test_overwrite_never_removes_a_file_that_the_command_reads():
    h2r.write_h2r("h2r", [3])
    Path("out/meta").mkdir(parents=True)
    Path("out/meta/robodata.json").write_text("{}")
    Path("out/tasks.json").write_text('{"0": "wave"}')
    with pytest.raises(robodata.DataError, match=r"holds out/tasks\.json, which this command reads"):
        robodata.convert(
            "h2r", "out", describe=robodata.Describe(tasks="out/tasks.json"), run=robodata.Run(overwrite=True)
        )


def test_overwrite_never_removes_a_file_that_the_source_links_to():
    h2r.write_h2r("out/raw", [3])
    Path("out/meta").mkdir()
    Path("out/meta/robodata.json").write_text("{}")
    Path("h2r").mkdir()
    Path("h2r/episode_0.hdf5").symlink_to("../out/raw/episode_0.hdf5")
    with pytest.raises(robodata.DataError, match=r"holds .*out.raw.episode_0\.hdf5, which h2r links to"):
        robodata.convert("h2r", "out", run=robodata.Run(overwrite=True))


@pytest.mark.parametrize("same_as", ["out", "out/raw"])
def test_overwrite_knows_the_source_under_a_name_that_no_link_explains(monkeypatch, same_as):
    """As by a bind mount, or in another case where case is ignored: two paths, and one device and inode."""
    h2r.write_h2r("h2r", [3])
    h2r.write_h2r("out/raw", [3])
    Path("out/meta").mkdir()
    Path("out/meta/robodata.json").write_text("{}")
    stat = Path.stat
    monkeypatch.setattr(Path, "stat", lambda path, **more: stat(Path(same_as) if path.name == "h2r" else path, **more))
    with pytest.raises(robodata.DataError, match="the output is or holds the source h2r"):
        robodata.convert("h2r", "out", run=robodata.Run(overwrite=True))


def test_an_output_may_have_the_longest_name_that_the_file_system_allows():
    h2r.write_h2r("h2r", [3])
    longest = "é" * 127 + "x"
    assert robodata.convert("h2r", longest, choose=NO_PICTURES).frames == 3
    with pytest.raises(robodata.RobodataError, match="name too long"):
        robodata.convert("h2r", longest + "x", choose=NO_PICTURES)
    assert sorted(path.name for path in Path().iterdir()) == ["h2r", longest]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
@pytest.mark.parametrize("name", [b"caf\xe9", b"caf\xe9/out"])
def test_an_output_path_that_is_not_utf8_is_refused(name):
    h2r.write_h2r("h2r", [3])
    with pytest.raises(robodata.DataError, match=r"caf\\xe9.*not UTF-8"):
        robodata.convert("h2r", os.fsdecode(name))


@pytest.mark.parametrize(
    ("file", "overwrite", "notice"),
    [
        ("meta/robodata.json", False, "out: the output exists; pass --overwrite to replace it"),
        ("meta/robodata.json", True, "out: the output exists, and --overwrite replaces it"),
        ("meta/notes.txt", True, "out: exists and is not a dataset"),
    ],
)
def test_a_dry_run_tells_of_an_existing_output_once_and_gives_the_plan(file, overwrite, notice, caplog):
    h2r.write_h2r("h2r", [3])
    Path("out/meta").mkdir(parents=True)
    Path("out", file).write_text("{}")
    before = digests(".")
    result = robodata.convert("h2r", "out", run=robodata.Run(dry_run=True, overwrite=overwrite))
    assert "writes   1 episode" in result.message and result.message.count(notice) == 1 and not caplog.text
    assert digests(".") == before


def test_an_output_that_cannot_be_made_is_an_error():
    h2r.write_h2r("h2r", [3])
    Path("file").touch()
    with pytest.raises(robodata.RobodataError, match="cannot write file/out: Not a directory"):
        robodata.convert("h2r", "file/out")


def test_a_finished_output_of_several_is_accepted_only_if_it_is_this_jobs():
    h2r.write_h2r("h2r", [3, 4])
    job = Job("convert", ("h2r",), Path("out"), choose=NO_PICTURES)
    run_job(job)
    again = run_job(job, keep_finished=True)
    assert (again.episodes, again.frames, again.published, again.workers) == (2, 7, True, 0)
    assert not run_job(replace(job, run=robodata.Run(dry_run=True)), keep_finished=True).published
    h2r.write_h2r("h2r", [3, 5])
    with pytest.raises(robodata.DataError, match="the output exists"):
        run_job(job, keep_finished=True)


def test_an_output_that_fails_verify_replaces_nothing():
    h2r.write_h2r("h2r", [3, 4])
    robodata.convert("h2r", "out", choose=NO_PICTURES, run=robodata.Run(verify=True))
    before = digests("out")
    robodata.convert("h2r", "out", choose=NO_PICTURES, run=robodata.Run(verify=True, overwrite=True, shard="0/1"))
    (rows,) = Path(".out.robodata").rglob("rows.arrow")
    value = h2r.arrays(1, 4)["action"][2, 3]
    rows.write_bytes(rows.read_bytes().replace(value.tobytes(), (value + 1).tobytes()))
    with pytest.raises(robodata.DataError, match="action") as error:
        robodata.finalize("out")
    assert "nothing was written to out" in error.value.__notes__[0] and digests("out") == before
