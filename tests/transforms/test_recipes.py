"""`--config` and `--print-config`."""

import contextlib
import functools
import io
import json
from pathlib import Path

import numpy as np
import pytest
import typer
from support import digests, robodata
from support.plain import Plain
from support.recordings import all_joint_values, record

from robodata import RobodataError, UsageError
from robodata.cli import app

RECIPE = """
output = "joined"
min-frames = 2
exclude = [1]
transform = ["action[gripper]=threshold(0)"]
task = "pour"

[[source]]
path = "degrees"
transform = "action[0:3]=deg2rad"
task = "fold the «towel»"

[[source]]
path = "radians"
rename = { observation.push = "observation.force" }
"""


@pytest.fixture(autouse=True)
def lab():
    def ones(episode, length):
        return np.ones(length)

    record("lab/degrees", [3, 2], cameras={}, extra={"observation.force": ones})
    record("lab/radians", [4], 2, cameras={}, joints=np.deg2rad, extra={"observation.push": ones})
    Path("lab/job.toml").write_text(RECIPE, "utf-8")


@functools.cache
def command_line():
    return typer.main.get_command(app)


def run(*words):
    """Run a command in this process, and return what it printed."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        command_line().main(list(words), "robodata", standalone_mode=False)
    return printed.getvalue()


def test_a_recipe_gives_each_source_its_options_and_its_paths_count_from_its_folder():
    robodata("merge", "--config", "lab/job.toml", "--verify")
    out, joints = Plain("lab/joined"), all_joint_values([3, 4], [0, 2])
    np.testing.assert_allclose(out.column("action"), np.c_[np.deg2rad(joints[:, :3]), joints[:, 3] > 0], rtol=1e-6)
    assert out.tasks() == ["fold the «towel»"] * 3 + ["pour"] * 4
    assert "observation.force" in out.info["features"]


def test_flags_override_the_recipe(caplog):
    run(
        "merge",
        "--config=lab/job.toml",
        "-o",
        "out",
        "--task",
        "wipe",
        "--exclude",
        "0",
        "--transform",
        "action=pad(5)",
    )
    out, joints = Plain("out"), all_joint_values([2], [1])
    assert (out.lengths, out.task_table) == ([2, 4], ["wipe"])
    np.testing.assert_allclose(out.column("action")[:2], np.c_[np.deg2rad(joints[:, :3]), joints[:, 3], [0, 0]], 1e-6)
    assert "--transform replaces the list in lab/job.toml, so these do not apply: action[gripper]" in caplog.text


def test_sources_and_their_options_on_the_command_line_replace_the_recipes(caplog):
    run("convert", "lab/degrees/", "--config", "lab/job.toml", "--into", "out", "--per-source", "lab/degrees:task=mine")
    assert (Plain("out").lengths, Plain("out").task_table) == ([3], ["mine"])
    assert np.abs(Plain("out").column("action")).max() < 2
    assert "lab/radians is not among the sources given" in caplog.text


def test_a_printed_recipe_writes_what_its_flags_write():
    own = ["lab/degrees:transform=action[0:3]=deg2rad", 'lab/degrees:task=say "hi" \\ #1', "lab/radians:src-fps=15"]
    flags = ["lab/degrees", "lab/radians", "-o", "out", "--fps", "7.5", "--common-features", "--crf", "0"]
    flags += [word for item in own for word in ("--per-source", item)]
    recipe = run("merge", *flags, "--dry-run", "--print-config")
    assert not Path("out").exists() and "dry-run" not in recipe and recipe.count("[[source]]") == 2
    Path("job.toml").write_text(recipe, "utf-8")
    assert run("merge", "--config", "job.toml", "--print-config") == recipe

    run("merge", *flags)
    Path("out").rename("by_flags")
    run("merge", "--config", "job.toml")
    assert digests("out") == digests("by_flags")


def test_resample_takes_arms_switches_and_files_from_a_recipe():
    Path("lab/tasks.json").write_text(json.dumps({"0": "first"}))
    lines = ['source = "degrees"', 'arm = ["stride_2"]', "no_blend = true", 'tasks = "tasks.json"', 'into = "kept"']
    Path("lab/job.toml").write_text("\n".join([*lines, "json = true", "dry-run = false"]))
    assert json.loads(run("resample", "--config", "lab/job.toml"))["episodes"] == 2
    assert Plain("lab/kept").task_table == ["first", "pick"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "windows-1252"])
def test_a_recipe_from_windows_reads_the_same(encoding):
    expected = run("merge", "--config", "lab/job.toml", "--print-config")
    Path("lab/job.toml").write_bytes(RECIPE.replace("\n", "\r\n").replace("min-frames", "Min_Frames").encode(encoding))
    assert run("merge", "--config", "lab/job.toml", "--print-config") == expected


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ("# nothing", "holds no options"),
        ('output = ""', "is not a path"),
        ("fps: 30", "not valid TOML.*line 1"),
        ("fsp = 30", "unknown option 'fsp'. Did you mean fps"),
        ('config = "other.toml"', "unknown option 'config'"),
        ("min-frames = 1\nmin_frames = 2", "min_frames is given twice"),
        ('overwrite = "false"', "overwrite is true or false"),
        ("task = true", "task takes text in quotes or a number"),
        ("fps = [10, 20]", "fps takes one value"),
        ("[change]\nfps = 10", r"\[change\] cannot be a section"),
        ('[[source]]\ntask = "x"', "with a line path ="),
        ('[[source]]\npath = "degrees"\nfps = 10', r"fps is for the whole job, so it must stand above the first"),
        ('[[source]]\npath = "degrees"\ntsak = "x"', "Did you mean task"),
        ('[[source]]\npath = "degrees"\ntask = "x"\n[[source]]\npath = "./degrees"', "has two sections"),
        ('source = ["degrees", "radians"]', "it has 2 sources, but resample takes one"),
    ],
)
def test_a_wrong_recipe_is_refused_by_its_name(recipe, cause):
    Path("lab/job.toml").write_text(recipe)
    with pytest.raises(UsageError, match=f"^lab/job.toml: .*{cause}"):
        run("resample", "--config", "lab/job.toml")


def test_flags_turn_off_the_switches_of_a_recipe():
    switches = "images = true\nno-blend = true\nquiet = true\nverify = true\n"
    Path("lab/job.toml").write_text(f'source = "degrees"\nexclude = []\nfps = 20\n{switches}')
    printed = run("convert", "--config", "lab/job.toml", "--no-images", "--blend", "-v", "--print-config")
    assert [line for line in printed.splitlines() if line.endswith("true")] == ["verify = true"]


def test_a_recipe_overwrites_only_its_own_output():
    Path("lab/job.toml").write_text('source = "degrees"\noutput = "out"\noverwrite = true')
    before = digests("lab/radians")
    with pytest.raises(RobodataError, match="--overwrite"):
        run("convert", "--config", "lab/job.toml", "-o", "lab/radians")
    assert digests("lab/radians") == before
    assert "overwrite = true" in run("convert", "--config", "lab/job.toml", "-o", "lab/out", "--print-config")
    assert "overwrite" not in run("convert", "--config", "lab/job.toml", "--into", "new", "--print-config")
