"""Columns that index a table keep their meaning, and side files are carried only while they are true."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.damage import data_file, edit_cells
from support.inline import inline_workers
from support.plain import Plain
from support.recordings import record

import robodata
from robodata import Arms, Change, Choose, DataError, Describe, Run
from robodata.writers.lerobot import labels

SUBTASKS = "meta/subtasks.parquet"


@pytest.fixture(autouse=True)
def in_process():
    with inline_workers():
        yield


def labelled(name, first, numbers, table, key="subtask_index", file=SUBTASKS):
    record(name, [len(numbers)] * 2, first, cameras={}, extra={key: lambda *_: np.array(numbers)})
    if table:
        pq.write_table(pa.table(table), Path(name, file))


@pytest.mark.parametrize(
    ("key", "file", "number", "text"),
    [
        ("subtask_index", SUBTASKS, "subtask_index", "subtask"),
        ("task_index_high_level", "meta/tasks_high_level.parquet", "task_index", "task"),
        ("skill_id", "meta/skills.parquet", "skill_id", "text"),
    ],
)
def test_tables_are_merged_and_their_columns_renumbered(key, file, number, text):
    labelled("a", 0, [0, 1, -1], {number: [0, 1], text: ["reach", "grasp"]}, key, file)
    labelled("b", 2, [0, 5, -1], {number: [5, 0], "__index_level_0__": ["reach", "pour"]}, key, file)
    robodata.merge(["a", "b"], "out", choose=Choose(episodes="1-2", rename=f"{key}=label"), run=Run(verify=True))
    table = pq.read_table(Path("out", file))
    assert table.to_pydict() == {number: [0, 1, 2], text: ["reach", "grasp", "pour"]}
    assert table.schema.pandas_metadata["index_columns"] == [text]
    assert Plain("out").column("label").tolist() == [0, 1, -1, 2, 0, -1]


def differences(*sources):
    return [
        (error.code, error.feature) for error in robodata.validate("out", sources).errors if "differs" in error.code
    ]


def merged_subtasks():
    labelled("a", 0, [0, 1], {"subtask_index": [0, 1], "subtask": ["reach", "grasp"]})
    labelled("b", 2, [0, 1], {"subtask_index": [0, 1], "subtask": ["grasp", "reach"]})


def test_validate_fails_a_column_that_was_not_renumbered():
    merged_subtasks()
    robodata.merge(["a", "b"], "out")
    assert differences("a", "b") == []
    edit_cells(Path("out", data_file(0)), "subtask_index", [4, 5], lambda number: 1 - number)
    assert differences("a", "b") == [("value-differs", "subtask_index")]


def test_validate_fails_a_renumbering_that_is_recorded_but_changes_the_labels(monkeypatch):
    merged_subtasks()
    renumbered = labels._renumbered
    monkeypatch.setattr(labels, "_renumbered", lambda s, table, _, *rest: renumbered(s, table, {0: 0, 1: 1}, *rest))
    robodata.merge(["a", "b"], "out")
    assert differences("a", "b") == [("value-differs", "subtask_index")]


def test_validate_fails_a_table_that_gives_the_numbers_other_labels():
    merged_subtasks()
    robodata.convert("a", "out")
    assert differences("a") == []
    shutil.copyfile(Path("b", SUBTASKS), Path("out", SUBTASKS))
    assert differences("a") == [("value-differs", "subtask_index")]


def test_a_number_that_its_table_lacks_cannot_take_another_meaning():
    labelled("a", 0, [0, 1], {"subtask_index": [0], "subtask": ["reach"]})
    labelled("b", 2, [0, 0], {"subtask_index": [0], "subtask": ["pour"]})
    with pytest.raises(DataError, match=f"subtask_index 1 is not in {SUBTASKS}"):
        robodata.merge(["a", "b"], "out")


@pytest.mark.parametrize("table", [None, {"subtask_index": [0], "subtask": ["reach"]}])
@pytest.mark.parametrize("to", ["lerobot", "lerobot-v2.1"])
def test_a_column_without_a_table_is_named(table, to):
    labelled("a", 0, [0, 0], table)
    labelled("b", 2, [0, 0], None)
    notices = robodata.merge(["a", "b"], "out", to=to, run=Run(dry_run=True)).notices
    assert len([notice for notice in notices if "subtask" in notice]) == 1
    assert any(notice.startswith("subtask_index keeps") for notice in notices)


@pytest.mark.parametrize(
    ("options", "lost"),
    [
        ({"change": Change(fps=30, crf=20), "describe": Describe(robot="other")}, []),
        ({"arms": Arms(actions="next-state")}, ["norm_stats.json"]),
        ({"describe": Describe(src_fps=10)}, ["norm_stats.json"]),
        ({"describe": Describe(color="bgr")}, ["norm_stats.json"]),
        ({"change": Change(fps=15)}, ["norm_stats.json"]),
        ({"change": Change(size="32x24")}, ["norm_stats.json", "meta/camera_calibration.json"]),
    ],
)
def test_every_option_that_changes_values_leaves_stale_files_behind(options, lost):
    files = {"norm_stats.json": "{}", "calibration.json": "{}", "meta/camera_calibration.json": '{"fx": 60}'}
    notices = robodata.convert(record("a", files=files), "out", run=Run(dry_run=True), **options).notices
    assert [notice.rpartition(": ")[2] for notice in notices if notice.startswith("not carried")] == lost


@pytest.mark.parametrize(
    ("describe", "instructions"),
    [
        (Describe(task="stack"), ["stack", "stack"]),
        (Describe(tasks="by_text.json"), ["stack", "wipe"]),
        (Describe(tasks="by_number.json"), ["pick", "stack"]),
    ],
)
def test_new_tasks_reach_the_annotation_that_gr00t_reads(describe, instructions):
    text, validity = "annotation.human.action.task_description", "annotation.human.validity"
    extra = {text: lambda episode, length: np.full(length, episode), validity: lambda _, length: np.full(length, 2)}
    files = {"meta/modality.json": json.dumps({"annotation": {key.partition(".")[2]: {} for key in extra}})}
    record("a", [1, 1], cameras={}, task=lambda episode, _: ("pick", "wipe")[episode], extra=extra, files=files)
    with Path("a/meta/tasks.jsonl").open("a") as file:
        file.write('{"task_index": 2, "task": "valid"}\n')
    Path("by_text.json").write_text('{"pick": "stack"}')
    Path("by_number.json").write_text('{"1": "stack"}')
    robodata.convert("a", "out", describe=describe, run=Run(verify=True))
    out = Plain("out")
    assert [out.task_table[number] for number in out.column(text)] == out.tasks() == instructions
    assert [out.task_table[number] for number in out.column(validity)] == ["valid"] * 2
    for key, other in ((text, validity), (validity, text)):
        right = out.column(key)[1].item()
        edit_cells(Path("out", data_file(0)), key, [1], lambda _, other=other: out.column(other)[1].item())
        assert differences("a") == [("value-differs", key)]
        edit_cells(Path("out", data_file(0)), key, [1], lambda _, right=right: right)
