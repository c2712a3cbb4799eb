"""`validate --for`, and `validate` on the outputs for trainers."""

import json
import shlex
import shutil
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from support import robodata
from support.recordings import edit_info
from support.trainers import convert, write_robot

from robodata import Change, Choose, UsageError, merge, validate

FORMATS = ("lerobot", "gr00t", "openpi", "rlds", "robomimic", "aloha", "zarr")
TABLE, FRONT = "data/chunk-000/episode_000000.parquet", "observation.images.front"


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    write_robot(folder / "robot", lengths=(5, 5), cameras=("front",))
    for to in FORMATS:
        convert(to, *["delta=0-5"] * (to == "openpi"), source=folder / "robot", output=folder / to)
    return folder


def edit_json(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps(content))


def edit_hdf5(path, change):
    with h5py.File(path, "r+") as file:
        change(file)


def declare_list_type(path):
    metadata = {"huggingface": json.dumps({"info": {"features": {"action": {"_type": "List"}}}})}
    pq.write_table(pq.read_table(path).replace_schema_metadata(metadata), path)


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)


def reverse_rows(dataset):
    dataset[...] = dataset[...][::-1]


@pytest.mark.parametrize(("written", "trainer"), [("lerobot", "gr00t"), ("lerobot", "openpi"), ("gr00t", "lerobot")])
def test_the_suggested_command_makes_it_load(outputs, written, trainer):
    shutil.copytree(outputs / written, "my data")
    (finding,) = validate("my data", trainer=trainer).findings
    assert (finding.code, finding.severity) == ("trainer-fails", "error")
    follow(finding.remedy, trainer)


def follow(remedy, trainer):
    words = shlex.split(remedy)
    robodata(*words[1:], "--workers", 1)
    assert validate(words[words.index("-o") + 1], trainer=trainer).findings == ()


def with_subtasks(source):
    Path("edits.csv").write_text("episode,start,end,subtask\n0,0,2,reach\n")
    merge(source, "data", choose=Choose(edits="edits.csv"))


def with_keys(*transforms):
    choose, change = Choose(drop=["action", "observation.state"]), Change(transform=transforms)
    return lambda source: merge(source, "data", to="lerobot-v2.1", choose=choose, change=change)


def with_unreadable_episodes(source):
    (path,) = Path(shutil.copytree(source, "data")).glob("meta/episodes/*/*.parquet")
    table, key = pq.read_table(path), f"videos/{FRONT}/chunk_index"
    pq.write_table(table.drop_columns(key).append_column(key, table[key].cast("float64")), path)


def with_empty_norm_stats(source):
    merge(source, "data", to="lerobot-v2.1")
    Path("data/norm_stats.json").write_text("{}")


SHORT_KEYS = ("state=from(observation.state)", "actions=from(action)")
LIBERO = (*SHORT_KEYS, "state=pad(8)", "actions=pad(7)", "wrist=from(front)")


@pytest.mark.parametrize(
    ("trainer", "write", "flag"),
    [
        ("gr00t", with_subtasks, "--drop language_persistent"),
        ("gr00t", with_unreadable_episodes, "--to gr00t"),
        ("gr00t", with_keys(*LIBERO), "--rename actions=action"),
        ("openpi", with_keys(*SHORT_KEYS), "--rename state=observation.state"),
        ("openpi", with_keys(*LIBERO), "--to-option preset=libero"),
        ("openpi", with_empty_norm_stats, "--to openpi"),
    ],
)
def test_the_suggested_command_has_what_the_conversion_needs(outputs, trainer, write, flag):
    write(outputs / "lerobot")
    (remedy,) = {finding.remedy for finding in validate("data", trainer=trainer).findings}
    assert flag in remedy
    follow(remedy, trainer)


def test_a_warning_gets_no_command_that_would_be_refused(outputs):
    with_keys("joints=from(action)")(outputs / "lerobot")
    (finding,) = validate("data", trainer="openpi").findings
    assert finding.remedy.startswith("--to openpi cannot convert it as it is: has no action")


def test_too_many_columns_for_a_version_of_gr00t_are_named(outputs):
    merge(outputs / "lerobot", "data", to="gr00t", change=Change(transform=["action=pad(30)"]))
    assert "The action has 30 columns, more than GR00T N1.6 (29) can take" in str(validate("data"))


def test_the_command_line_takes_for(outputs):
    assert "loads only v2.0 and v2.1" in robodata("validate", outputs / "lerobot", "--for", "gr00t", status=1).stdout
    with pytest.raises(UsageError, match="Known: gr00t, openpi, lerobot"):
        validate(outputs / "lerobot", trainer="groot")
    with pytest.raises(UsageError, match="is an output of --to zarr"):
        validate(outputs / "zarr", trainer="gr00t")


def test_a_dataset_that_cannot_be_converted_gets_the_reason():
    write_robot(lengths=(2,), cameras=(), version="v3.0")
    remedies = {finding.remedy for finding in validate("robot", trainer="gr00t").errors}
    assert remedies == {"--to gr00t cannot convert it as it is: has no colour camera, and GR00T needs one"}


def in_modality(change):
    return lambda: edit_json("meta/modality.json", change)


def in_norm_stats(key, name):
    return lambda: edit_json("norm_stats.json", lambda file: file["norm_stats"][key][name].__setitem__(1, 0.321))


# The format, the damage, the code, and a part of the message. Codes of a difference need the source.
PLANTED = [
    ("gr00t", lambda: Path("meta/modality.json").unlink(), "trainer-fails", "the file is missing"),
    ("gr00t", in_modality(lambda m: m["state"]["gripper"].update(end=7)), "trainer-fails", "within the 6 columns"),
    ("gr00t", in_modality(lambda m: m["video"].update(top={})), "trainer-fails", "no such video"),
    ("gr00t", in_modality(lambda m: m.pop("annotation")), "trainer-fails", "no task text"),
    (
        "gr00t",
        lambda: edit_json("meta/stats.json", lambda s: s["action"].update(count=[10])),
        "trainer-fails",
        "`count`",
    ),
    (
        "gr00t",
        lambda: edit_info(".", lambda i: i["features"][FRONT].update(names=None)),
        "trainer-fails",
        "height and width",
    ),
    ("openpi", lambda: declare_list_type(TABLE), "trainer-fails", "the type List"),
    ("openpi", lambda: Path("norm_stats.json").unlink(), "trainer-caution", "compute_norm_stats.py"),
    ("openpi", in_norm_stats("state", "mean"), "norm-stats-wrong", "the mean of state[1]"),
    ("openpi", in_norm_stats("actions", "std"), "norm-stats-wrong", "the std of actions[1]"),
    ("openpi", in_norm_stats("actions", "q99"), "norm-stats-wrong", "the q99 of actions[1]"),
    ("rlds", lambda: flip_a_byte(next(Path().rglob("*.tfrecord-*"))), "episode-unreadable", "bad CRC"),
    ("rlds", lambda: next(Path().rglob("features.json")).unlink(), "episode-unreadable", "features.json"),
    ("aloha", lambda: Path("episode_1.hdf5").unlink(), "layout-differs", "holds 1 episode, but 2 were written"),
    ("aloha", lambda: edit_hdf5("episode_1.hdf5", lambda f: f.attrs.pop("sim")), "layout-differs", "the attribute sim"),
    ("aloha", lambda: edit_hdf5("episode_0.hdf5", lambda f: reverse_rows(f["action"])), "value-differs", "at frame 0"),
    (
        "aloha",
        lambda: edit_hdf5("episode_0.hdf5", lambda f: reverse_rows(f["language_instruction"])),
        "task-differs",
        "go home",
    ),
    (
        "robomimic",
        lambda: edit_hdf5("demos.hdf5", lambda f: f["data/demo_1"].attrs.pop("num_samples")),
        "layout-differs",
        "num_samples 5",
    ),
    (
        "robomimic",
        lambda: edit_hdf5("demos.hdf5", lambda f: f["data/demo_1/actions"].write_direct(np.full((5, 6), np.nan))),
        "episode-unreadable",
        "NaN",
    ),
    (
        "robomimic",
        lambda: edit_hdf5("demos.hdf5", lambda f: reverse_rows(f["data/demo_1/obs/front"])),
        "picture-",
        "frame",
    ),
    ("zarr", lambda: Path("replay_buffer.zarr/data/action/0.0").write_bytes(b"x"), "episode-unreadable", "action"),
    ("zarr", lambda: Path("meta/robodata_layout.json").write_text("[]"), "layout-differs", ""),
]


@pytest.mark.parametrize(("written", "plant", "code", "message"), PLANTED, ids=[f"{p[0]} {p[3]}" for p in PLANTED])
def test_planted_error_is_named(outputs, monkeypatch, written, plant, code, message):
    monkeypatch.chdir(shutil.copytree(outputs / written, "copy"))
    plant()
    result = validate(".", [outputs / "robot"] * (code in ("value-differs", "task-differs", "picture-")))
    assert any(f.code.startswith(code) and message in f.message for f in result.findings), str(result)
