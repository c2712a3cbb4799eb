from pathlib import Path

import pytest
from support import h2r

import robodata
from robodata.readers.tasks import read_task_table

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
    ],
)
def test_doubtful_tables_are_refused(text, cause):
    Path("tasks").write_text(text)
    with pytest.raises(robodata.DataError, match=cause):
        read_task_table(Path("tasks"))


def test_the_most_specific_name_wins():
    for name in ("a/x/episode_0", "a/x/episode_1", "a/y/episode_0", "b/episode_0", "grab_cup_v1/episode_0"):
        h2r.write_episode(f"h2r/{name}.hdf5", 0, 2)
    Path("t.csv").write_text("a,outer\na/x,inner\nx/episode_1,one\ntypo,never\nmove the cup from left to right,cup")
    source = robodata.open("h2r", robodata.Describe(tasks="t.csv", task="the rest"))
    assert [source.read(ref).tasks[0] for ref in source.episodes] == ["inner", "one", "outer", "the rest", "cup"]
    assert any(notice.endswith("is called typo") for notice in source.notices)
