"""The released version, installed from the repository's history: its outputs still open, and its names still exist."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import REPOSITORY, advice, h2r, hdf5, packages, robodata
from support.plain import Plain, numbered
from support.takes import write_take

import robodata as api

RELEASED = "3df7998b8348b60bde876999d4d4dc71640cfa02"
LENGTHS = [12, 9, 14]
TASKS = ["pick", "place", "pick"]

# What the released version writes, and the episodes and frames of raw/ that each output holds.
ALL = numbered(LENGTHS)
HALF = [stamp for stamp in ALL if stamp[1] % 2 == 0]
RAW = "raw --tasks tasks.csv --map lab.toml"
OUTPUTS = {
    "v3": (f"convert {RAW}", ALL),
    "v21": (f"convert {RAW} --to lerobot-v2.1 --codec h264", ALL),
    "npz": (f"convert {RAW} --to npz", ALL),
    "resampled": ("resample v3 --arm stride_2", HALF),
}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Its files, and the environment in which `robodata` is that version."""
    folder = tmp_path_factory.mktemp("released")
    git = shutil.which("git")
    archive = git and subprocess.run([git, "-C", REPOSITORY, "archive", RELEASED], capture_output=True)
    if not archive or archive.returncode:
        pytest.skip(f"this checkout's history does not hold the released commit {RELEASED[:7]}")
    (folder / "tree").mkdir()
    subprocess.run(["tar", "-x", "-C", folder / "tree"], input=archive.stdout, check=True)
    return SimpleNamespace(tree=folder / "tree", env=packages.install(folder / "tree", folder / "site"))


@pytest.fixture(scope="module")
def stored(released, tmp_path_factory):
    """A folder in which the released version has worked."""
    folder = tmp_path_factory.mktemp("stored")
    h2r.write_h2r(folder / "raw", LENGTHS)
    (folder / "tasks.csv").write_text("episode,task\n" + "".join(f"{n},{task}\n" for n, task in enumerate(TASKS)))
    (folder / "lab.toml").write_text('observation.joints = "qpos"\n')
    with advice.paused():
        for name, (command, _) in OUTPUTS.items():
            robodata(*command.split(), "-o", name, env=released.env, cwd=folder)
        robodata("resample", "v3", "--arm", "stride_2", "--plan-only", "--keeps", "keeps", env=released.env, cwd=folder)
    return folder


def surface(modules, env=None):
    command = [sys.executable, Path(__file__).with_name("surface.py"), *modules]
    return json.loads(
        subprocess.run(command, env={**os.environ, **(env or {})}, capture_output=True, check=True).stdout
    )


def breaks(old, new):
    """Whether a call that suited the old parameters could fail, or mean something else, with the new ones."""
    # Every such call passes the parameters that were required, so a default that one has gained changes nothing.
    required = {(name, kind) for name, kind, default in old if default is None}
    new = [[name, kind, None if (name, kind) in required else default] for name, kind, default in new]
    by_position = [parameter for parameter in old if parameter[1].startswith("POSITIONAL")]
    added = [parameter for parameter in new if parameter not in old]
    needs_more = any(default is None and not kind.startswith("VAR") for _, kind, default in added)
    return new[: len(by_position)] != by_position or any(parameter not in new for parameter in old) or needs_more


@pytest.mark.parametrize(
    "modules", [("robodata", "robodata.extend"), pytest.param(("robodata.train",), marks=pytest.mark.extras)]
)
def test_names_parameters_flags_and_finding_codes_remain(released, modules):
    old, new = surface(modules, released.env), surface(modules)
    assert old["file"] != new["file"] and len(old["names"]) > 5
    assert [name for name in old["names"] if name not in new["names"]] == []
    assert [name for name, parameters in old["names"].items() if breaks(parameters, new["names"][name])] == []
    # merge required its output, for which --into may stand now. It still refuses to run with neither.
    optional = {flag: ["None", None, False, False] for flag in ("merge -o", "merge --output")}
    assert {flag: new["flags"].get(flag) for flag in old["flags"]} == {**old["flags"], **optional}
    assert set(old["codes"]) <= set(new["codes"])


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_output_opens_merges_and_validates(stored, name):
    stamps, path = OUTPUTS[name][1], stored / name
    assert sum(ref.length for ref in api.open(path).episodes) == len(stamps)
    if name != "npz":  # validate takes only LeRobot datasets
        assert api.validate(path, against=stored / "raw", deep=True).errors == ()

    robodata("merge", path, stored / "v3", "--episodes", "0-3", "--codec", "av1", "-o", "merged")
    merged, expected = Plain("merged"), stamps + numbered(LENGTHS[:1])
    assert merged.stamps(h2r.HUMAN) == expected
    assert merged.tasks() == [TASKS[episode] for episode, _, _ in expected]
    for key, raw in (("action", "action"), ("observation.joints", "qpos")):
        rows = [h2r.arrays(episode, LENGTHS[episode])[raw][frame] for episode, frame, _ in expected]
        assert np.array_equal(merged.column(key), rows)
    assert api.validate("merged", against=[path, stored / "raw"], deep=True).errors == ()


def test_keep_plans_are_used(stored):
    api.resample(stored / "v3", "out", arms=api.Arms(arm="stride_2", keeps=stored / "keeps"))
    assert Plain("out").stamps(h2r.HUMAN) == HALF


def keys_of(value, path=""):
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in (f"{path}/{key}", *keys_of(item, f"{path}/{key}"))}
    return {found for item in value for found in keys_of(item, path)} if isinstance(value, list) else set()


@pytest.mark.parametrize("command", ["inspect v3", "validate v21 --against raw", "merge v3 -o new --dry-run"])
def test_json_keys_remain(released, stored, command):
    old, new = (robodata(*command.split(), "--json", env=env, cwd=stored).stdout for env in (released.env, None))
    assert keys_of(json.loads(old)) <= keys_of(json.loads(new))


def test_the_released_example_reader_works_unchanged(released, tmp_path):
    env = packages.install(released.tree / "examples/reader", tmp_path / "site")
    write_take(0, 3)
    write_take(1, 4)
    robodata("convert", "takes", "-o", "out", "--verify", env=env)
    assert Plain("out").stamps("observation.images.front") == numbered([3, 4])
    assert np.array_equal(Plain("out").column("action")[3:], hdf5.values(1, 4, 6)[:, 3:])


@pytest.mark.parametrize("name", ["v3", "v21"])
def test_episodes_can_be_added_to_what_it_wrote(stored, name):
    shutil.copytree(stored, ".", dirs_exist_ok=True)
    h2r.write_episode("raw/episode_3.hdf5", 3, 5)
    result = api.convert("raw", into=name)
    assert (result.existing_episodes, result.episodes) == (3, 1)
    assert "observation.joints" in api.open(name).schema.features and api.validate(name, "raw").ok
