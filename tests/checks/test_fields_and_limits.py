"""What `validate` and `inspect` make of commands, fields, other people's datasets and input past a limit."""

import json
import shlex
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.damage import EPISODES, data_file, edit_cells, edit_json, edit_table
from support.inline import inline_workers
from support.motions import reach, write_npz
from typer.testing import CliRunner

import robodata as api
from robodata import Arms, Change, Describe, convert, validate
from robodata.checks.inspection.page import write_page
from robodata.checks.inspection.summary import as_text, summarize
from robodata.cli import app

INFO = "meta/info.json"
FIELDS = {
    "success": [True, False],
    "subtask_start_frames": [[0, 14]] * 2,
    "subtask_end_frames": [[13, 29]] * 2,
    "subtask_end_times": [[0.45, 1.0]] * 2,
}


@pytest.fixture(autouse=True)
def in_process():
    with inline_workers():
        yield


def codes(*arguments):
    return [finding.code for finding in validate(*arguments).findings]


def dataset(name="a", **options):
    convert(write_npz("raw", [reach(30), reach(30, 1)]), name, **options)
    return Path(name)


def annotated():
    edit_table(dataset() / EPISODES, lambda table: pa.table({**table.to_pydict(), **FIELDS}))


def suspects_of(path):
    source = api.open(path)
    return write_page(source, summarize(source), Describe(), Path("page.html")).reasons


def commands(seed, density):
    random = np.random.default_rng(seed)
    sparse = random.choice([1, -1, 0.4], (3, 60)) * (random.random((3, 60)) < density)
    actions = np.column_stack([random.normal(size=60), sparse[0], sparse[1] != 0]).astype(np.float32)
    return {"state": reach(60, seed), "actions": actions, "rewards": sparse[2] - seed % 2}


@pytest.mark.parametrize("actions", ["keep", "sum"])
@pytest.mark.parametrize(("arm", "fps"), [("stride_3", None), ("isr_d9", None), ("speed_2.5", None), ((), 7), ((), 45)])
def test_commands_that_moved_are_no_difference(arm, fps, actions):
    episodes = [commands(seed, density) for seed, density in enumerate([0.05, 0.05, 0.2, 0.2, 0.4, 0.4, 0.5, 0.7])]
    write_npz("raw", episodes, actions={"names": ["dx", "gripper", "terminate"]})
    convert("raw", "out", arms=Arms(arm=arm, actions=actions), change=Change(fps=fps))
    assert validate("out", "raw").findings == ()
    if not fps:
        convert("out", "again", arms=Arms(arm="stride_2", actions=actions))
        assert validate("again", "raw").findings == ()


def test_an_npz_stage_keeps_its_episode_numbers():
    convert(write_npz("raw", [reach(30, seed) for seed in range(3)]), "npz", to="npz", choose=api.Choose(exclude="0"))
    convert("npz", "out")
    assert validate("out", "raw").findings == ()


def test_a_command_that_was_lost_is_a_difference_unless_the_run_made_no_promise():
    actions = np.zeros((12, 2), np.float32)
    actions[4, 1] = 1
    write_npz("raw", [{"state": reach(12), "actions": actions}], actions={"names": ["dx", "gripper"]})
    convert("raw", "out", arms=Arms(arm="stride_3", actions="sum"))
    edit_cells(Path("out", data_file(0)), "action", [1], lambda _: [0, 0])
    assert "value-differs" in codes("out", "raw")
    edit_json("out/meta/robodata.json", lambda record: record["sources"][0]["resample"].pop("commands"))
    assert "value-differs" not in codes("out", "raw")


def test_fields_follow_two_runs_and_are_compared():
    annotated()
    convert("a", "b", arms=Arms(arm="stride_3"))
    convert("b", "c", change=Change(fps=60), describe=Describe(src_fps=15), to="lerobot-v2.1")
    row = pq.read_table(Path("b", EPISODES)).to_pylist()[1]
    assert [row[name] for name in FIELDS] == [False, [0, 5], [4, 9], pytest.approx([0.15, 1 / 3])]
    row = json.loads(Path("c/meta/episodes.jsonl").read_text().splitlines()[0])
    assert [row[name] for name in FIELDS] == [True, [0, 20], [19, 36], pytest.approx([0.3, 2 / 3])]
    assert validate("c", ["a", "b"]).findings == ()
    edit_cells(Path("b", EPISODES), "subtask_start_frames", [0], lambda _: [0, 14])
    edit_cells(Path("b", EPISODES), "success", [1], lambda _: True)
    found = {(f.code, f.feature, f.episodes) for f in validate("b", "a").findings}
    assert found == {("field-differs", "subtask_start_frames", (0,)), ("field-differs", "success", (1,))}
    edit_table(Path("b", EPISODES), lambda table: table.drop_columns("success"))
    assert "In a but not in the dataset: the episode field success." in validate("b", "a").checked


def test_inspect_shows_marks_and_fields():
    annotated()
    text = as_text(summarize(api.open("a")))
    assert "1 succeeded, 1 failed (1)" in text and "subtask_end_times" in text
    assert {number: list(reasons) for number, reasons in suspects_of("a").items()} == {1: ["failed"]}


def test_unread_files_are_named_before_a_recording_is_deleted():
    dataset()
    Path("raw/prompts.jsonl").write_text("{}\n")
    assert "In raw but not in the dataset: the file prompts.jsonl." in validate("a", "raw").checked


def test_what_lerobot_does_not_need_is_no_error():
    root = dataset()
    edit_table(root / EPISODES, lambda table: table.drop_columns("tasks"))
    edit_json(root / INFO, lambda info: (info.pop("data_path"), info.update(total_tasks=7)))
    assert (codes(root), validate(root).ok) == (["task-total-stale"], True)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes()),
        lambda path: edit_json(path, lambda info: info.update(chunks_size=0)),
        lambda path: edit_json(path, lambda info: info["features"]["action"].update(dtype="list")),
        lambda path: edit_json(path, lambda info: info["features"]["index"].update(shape=[])),
    ],
)
def test_what_stops_lerobot_is_an_error(damage):
    damage(dataset() / INFO)
    assert codes("a") == ["info-invalid"]


def test_the_fix_for_an_empty_episode_keeps_the_version_and_replaces_nothing():
    edit_table(dataset(to="lerobot-v2.1") / "data/chunk-000/episode_000001.parquet", lambda table: table[:0])
    Path("a_mended").mkdir()
    (remedy,) = {finding.remedy for finding in validate("a").findings}
    assert CliRunner().invoke(app, shlex.split(remedy)[1:], catch_exceptions=False).exit_code == 0
    info = json.loads(Path("a_mended_2", INFO).read_text())
    assert (info["codebase_version"], info["total_episodes"], codes("a_mended_2")) == ("v2.1", 1, [])


def test_no_merge_is_offered_that_would_leave_nothing():
    edit_cells(dataset() / data_file(0), "action", [0, 30], lambda _: [np.nan] * 4)
    assert not any(finding.remedy.startswith("robodata") for finding in validate("a").findings)


def record(episodes):
    with h5py.File("take.h5", "w") as file:
        file.attrs.update(fps=30, task="move")
        for number, rows in enumerate(episodes):
            file[f"traj_{number}/state"] = file[f"traj_{number}/action"] = rows


def test_each_column_is_judged_in_its_own_unit():
    noise, sweep = np.random.default_rng(0).normal(0, 1e-4, 60), np.linspace(0, 1, 60)
    episodes = [np.column_stack([sweep, noise, 255 * (sweep > 0.5)]) for _ in range(8)]
    episodes[3][:, 2] = 0
    episodes[5] = np.column_stack([noise, noise, 0 * noise])
    record(episodes)
    assert {number: list(reasons) for number, reasons in suspects_of("take.h5").items()} == {5: ["motionless"]}


def test_a_column_past_the_limit_is_never_loaded():
    record([reach(30)] * 2)
    convert("take.h5", "out")
    with h5py.File("take.h5", "r+") as file:
        for key in ("traj_1/state", "traj_1/action"):
            del file[key]
            file.create_dataset(key, (10**11, 4), np.float32, chunks=True)
    assert "over the limit" in suspects_of("take.h5")[1]["unreadable"]
    (finding,) = validate("out", "take.h5").findings
    assert "over the limit" in finding.message and "--overwrite" not in finding.remedy


def test_an_error_of_several_lines_is_printed_as_lines_and_stays_inert():
    summary = summarize(api.open(dataset()))
    summary["faults"] = [{"where": "a\nb", "cause": "one:\n  \x1b[2Jtwo", "remedy": "", "episodes": []}]
    assert as_text(summary).endswith("errors\n  a\\nb: one:\n        \\x1b[2Jtwo")


def test_a_source_that_came_in_by_two_ways_is_not_said_to_be_left_out():
    write_npz("raw", [reach(10, seed) for seed in range(3)])
    for output, episode in (("a", "0"), ("b", "1")):
        convert("raw", output, describe=Describe(src_fps=10), choose=api.Choose(episodes=episode))
    api.merge(["a", "b"], "both")
    assert "In raw but not in the dataset: 1 episode." in validate("both", "raw").checked
