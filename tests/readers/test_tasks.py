from pathlib import Path

import numpy as np
import pytest
from support import h2r, hdf5, rlds
from support import robodata as command
from support.inline import inline_workers
from support.plain import Plain

import robodata
from robodata.readers.task_table import read_task_table

TABLE = {"café": "pour, then stir", "b/c": "wipe"}


@pytest.mark.parametrize(
    "data",
    [
        '{"café": "pour, then stir", "b/c": "wipe"}'.encode("utf-8-sig"),
        'folder,task\ncafé,"pour, then stir"\nb/c,wipe\n'.encode(),
        'cafe\u0301, "pour, then stir"\n\nb\\c\\,wipe,,\n'.encode(),
        "Folder;Task\r\ncafé;pour, then stir\r\nb/c;wipe\r\n;\r\n".encode("cp1252"),
        "task\tfolder\rpour, then stir\tcafé\rwipe\tb/c".encode("utf-16"),
        "sep=;\nMy labels;;\nid;folder;task\n1;café;pour, then stir\n2;b/c;wipe".encode(),
    ],
)
def test_tables_as_people_save_them(data):
    Path("tasks").write_bytes(data)
    assert read_task_table(Path("tasks")) == TABLE


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,pour, then stir\nb,wipe", "line 1: expected 2 values"),
        ("a,x\nb", "line 2: expected 2 values"),
        ("a,x\na,y", "has two tasks"),
        ('{"a": "x", "a": "y"}', "has two tasks"),
        ('{"a": 3}', "has no task text"),
        ('{"a": ', "not valid JSON"),
        ('["a"]', "one JSON object"),
        ("", "holds no tasks"),
        ("0\0,\0a\0", "UTF-16 without a byte-order mark"),
        ('episode,task\n0,"pick\n1,place\n', "line 2: a quoted text is not closed"),
        ('0,"pick\n1,"place\n2,wipe', "line 1: a quoted text is not closed"),
        ("episode,label,text\n0,good,pick", "'label' and 'text' could each hold the task"),
        ("task_index,task\n0,pick", "'task_index' numbers tasks"),
        ("task,Task ID\npick,0", "'Task ID' numbers tasks"),
        ("episode,task,Task\n0,a,b", "could each hold the task"),
        ('{"a": "\\ud800"}', "not text"),
    ],
)
def test_doubtful_tables_are_refused(text, cause):
    Path("tasks").write_text(text)
    with pytest.raises(robodata.DataError, match=cause):
        read_task_table(Path("tasks"))


def test_a_csv_may_start_with_a_bracket():
    Path("t.csv").write_text("[left] cups,pour\n")
    assert read_task_table(Path("t.csv")) == {"[left] cups": "pour"}


def test_the_most_specific_name_wins():
    for name in ("a/x/episode_0", "a/x/episode_1", "a/y/episode_0", "b/episode_0", "grab_cup_v1/episode_0"):
        h2r.write_episode(f"h2r/{name}.hdf5", 0, 2)
    Path("t.csv").write_text("a,outer\na/x,inner\nx/episode_1,one\ntypo,never\nmove the cup from left to right,cup")
    source = robodata.open("h2r", robodata.Describe(tasks="t.csv", task="the rest"))
    assert [source.read(ref).tasks[0] for ref in source.episodes] == ["inner", "one", "outer", "the rest", "cup"]
    assert any(notice.endswith("is called typo") for notice in source.notices)


@pytest.mark.parametrize(("old", "expected"), [("reach", ["new", "new", "rest"]), ("lift", ["rest", "rest", "new"])])
@pytest.mark.parametrize("form", ["npz", "rlds"])
def test_task_covers_only_the_frames_whose_old_text_is_not_listed(form, old, expected):
    texts, motion = np.array(["reach", "reach", "lift"]), np.ones((3, 2), np.float32)
    if form == "npz":
        Path("raw").mkdir()
        np.savez("raw/episode_0.npz", state=motion, actions=motion, task=texts)
    else:  # it shows no task until an episode is loaded
        steps = {"observation": {"state": motion}, "action": motion, "language_instruction": texts}
        rlds.write("raw", {"train": [[{"steps": steps}]]})
    Path("t.csv").write_text(f"old,task\n{old},new")
    with inline_workers():
        robodata.convert("raw", "out", describe=robodata.Describe(src_fps=10, task="rest", tasks="t.csv"))
    assert Plain("out").tasks() == expected
    assert robodata.validate("out", against=["raw"]).ok


def test_the_dry_run_shows_the_text_that_replaces_an_old_one():
    record("raw/episode_0.hdf5")
    Path("t.csv").write_text("old,task\nold,new")
    plan = command("convert", "raw", "-o", "out", "--task", "rest", "--tasks", "t.csv", "--dry-run").stdout
    assert [line.split()[-1] for line in plan.splitlines() if " frames  " in line] == ["new"]


def record(*paths):
    for path in paths:
        hdf5.write(
            path, {"state": hdf5.values(0, 3, 2), "action": hdf5.values(1, 3, 2)}, {"/": {"fps": 10, "task": "old"}}
        )


def labelled(table, encoding="utf-8"):
    """The task of each episode under raw/, and the notices about the table."""
    Path("t.csv").write_bytes(table.encode(encoding))
    source = robodata.open("raw", robodata.Describe(tasks="t.csv"))
    return [ref.task for ref in source.episodes], [notice for notice in source.notices if "t.csv" in notice]


@pytest.mark.parametrize(
    ("files", "table", "tasks"),
    [
        (["20250101/a", "20250101/b"], "episode,task\n0,pick\n1,place", ["pick", "place"]),
        (["20250101/a", "20250102/a"], "20250102,place\n0,pick", ["pick", "place"]),
        (["1/a", "2/a", "3/a"], "episode_index,task\n1,pick\n2.0,place", ["old", "pick", "place"]),
        (["1/a", "2/a", "3/a"], "Folder,Task\n1,pick\n2,place", ["pick", "place", "old"]),
        (["1/a", "2/a", "3/a"], "episode,task\n0,pick\n1,place", ["pick", "place", "old"]),
        (["0", "1"], "0,pick\n1,place", ["pick", "place"]),
        (["#1/a", "#2/a"], "# by me, in May\n#note\n#1,pick\n#2,place", ["pick", "place"]),
        (["c/episode_0", "c/episode_1"], "folder,episode,task\nc,,wipe\nc,1,wave", ["wipe", "wave"]),
        (["a/x", "b/x"], "My labels\nepisode;file;task\n1;b/x;wave", ["old", "wave"]),
    ],
)
def test_rows_name_the_episodes_that_they_mean(files, table, tasks):
    record(*(f"raw/{file}.h5" for file in files))
    assert labelled(table) == (tasks, [])


@pytest.mark.parametrize(
    ("table", "tasks", "said"),
    [
        ("episode_index,label,task\n0,success,pick", ["pick", "old"], "not 'label'"),
        ("episode_index,task\n0,pick\n5,place", ["pick", "old"], "no folder, file or episode is called 5"),
        ("episode,task\n1,pick\n2,place", ["pick", "place"], "read as names of folders or files"),
        ('folder,task\n1,"pick\n2,place"', ["pick 2,place", "old"], "lines 2 to 3 are read as one row"),
        ("1,wave\nfolder,task\n2,place", ["old", "place"], "above the heading are not used: line 1"),
    ],
)
def test_what_is_unused_or_assumed_is_named(table, tasks, said):
    record("raw/1/a.h5", "raw/2/a.h5")
    found, (notice,) = labelled(table)
    assert found == tasks and said in notice


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("folder,episode,task\nb,1,wave", "could count within the folder"),
        ("episode_index,task\n1,pick\n01,place", "episode 1 has two tasks"),
    ],
)
def test_rows_that_could_mean_two_things_are_refused(table, cause):
    record("raw/a/episode_0.h5", "raw/b/episode_0.h5", "raw/b/episode_1.h5")
    with pytest.raises(robodata.DataError, match=cause):
        labelled(table)


@pytest.mark.parametrize(
    ("encoding", "text", "shown"),
    [("utf-8", "拿起", None), ("utf-16", "拿起", None), ("cp1252", "Gläser", "0,Gläser"), ("gbk", "拿起", "0,ÄÃÆð")],
)
def test_text_that_was_not_unicode_is_shown_as_it_was_read(encoding, text, shown):
    record("raw/a.h5")
    (task,), notices = labelled(f"episode,task\r\n0,{text}\r\n", encoding)
    assert task == (shown[2:] if shown else text)
    assert [shown in notice and "UTF-8" in notice for notice in notices] == ([True] if shown else [])


def test_all_options_count_episodes_as_the_dry_run_does():
    h2r.write_h2r("a", [3, 4])
    h2r.write_h2r("b", [5, 6, 7])
    Path("t.json").write_text('{"0": "first", "3": "fourth"}')
    job = ("merge", "a", "b", "-o", "out", "--cameras", "none", "--task", "rest", "--tasks", "t.json", "--exclude", 2)
    plan = command(*job, "--min-frames", 4, "--dry-run").stdout
    rows = [line.split() for line in plan.splitlines() if " frames  " in line]
    assert [(row[0], row[1], row[-1]) for row in rows] == [("1", "4", "rest"), ("3", "6", "fourth"), ("4", "7", "rest")]
    assert "is called" not in plan
    command(*job, "--verify")
    out = Plain("out")
    assert out.lengths == [3, 4, 6, 7]
    assert [episode["tasks"] for episode in out.episodes] == [["first"], ["rest"], ["fourth"], ["rest"]]
