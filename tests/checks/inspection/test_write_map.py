"""The mapping that `inspect --write-map` writes reads the source as before, and can be edited."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from support import bags, hdf5, rlds, robodata
from support.plain import Plain
from support.stamps import stamps

import robodata as rd
from robodata.checks.inspection.summary import summarize
from robodata.checks.inspection.write_map import write_map
from robodata.readers.layout.mapping import read_map

VALUES = np.arange(12.0).reshape(4, 3)


def aloha():
    hdf5.aloha(Path("data/episode_0.hdf5"), stamps(0, 4))


def npz():
    np.savez("data/0.npz", state=VALUES, action=VALUES, top=stamps(0, 4), fps=10)


def folder():
    Path("data/0").mkdir()
    Path("data/0/log.csv").write_text("state,action\n1,2\n2,3\n3,4\n")


WRITERS = {
    "ros": lambda: bags.write_arrays("data/0", VALUES, VALUES, {"top": stamps(0, 4)}, task="wave"),
    "aloha": aloha,
    "npz": npz,
    "rlds": lambda: rlds.write("data", {"train": [[rlds.episode()]]}),
    "folder": folder,
}


@pytest.mark.parametrize("form", WRITERS)
def test_the_unedited_file_changes_no_feature(form):
    Path("data").mkdir()
    WRITERS[form]()
    source = rd.open("data", rd.Describe(src=form))
    write_map(source, summarize(source), rd.Describe(src=form), Path("map.toml"))
    assert "action" in [mapped.feature for mapped in read_map(["map.toml"]).features]
    mapped = rd.open("data", rd.Describe(src=form, map=("map.toml",)))
    assert mapped.schema == source.schema
    before, after = (one.read(one.episodes[0]) for one in (source, mapped))
    assert all(np.array_equal(after.columns[key], values) for key, values in before.columns.items())
    assert list(before.tasks) == list(after.tasks)


def test_a_doubtful_bag_is_inspected_and_its_file_filled_in():
    times = [bags.START + step * 10**8 for step in (0, 1, 2, 3, 5, 6)]
    messages = [(topic, t + 10**7, *bags.joint_state(t, "ab", [1, 2])) for topic in ("/left", "/right") for t in times]
    bags.write_bag("take", messages)
    shown = robodata("inspect", "take.mcap", "--write-map", "map.toml").stdout
    assert "/left sensor_msgs/JointState 6 10.0 Hz 200.0 ms -10.0 ms" in " ".join(shown.split())
    text = Path("map.toml").read_text()
    assert '"/right"  sensor_msgs/JointState: joints a, b' in text
    Path("map.toml").write_text(text.replace('# "action" = ""', '"action" = ["/left[b]", "/right[b]"]'))
    source = rd.open("take.mcap", rd.Describe(map=("map.toml",)))
    assert source.schema.features["action"].names == ("left.b", "right.b")
    with pytest.raises(rd.UsageError, match="is not overwritten"):
        write_map(source, summarize(source), rd.Describe(), Path("map.toml"))


def test_the_command_in_the_file_keeps_the_flags_that_describe_the_source():
    arrays = {"state": hdf5.values(0, 5, 2), "action": hdf5.values(1, 5, 2), "t": np.array([0, 0.1, 0.2, 0.33, 0.4])}
    hdf5.write("raw/a.h5", arrays)
    robodata("inspect", "raw", "--src-option", "time=t", "--task", "a b", "--write-map", "m.toml")
    _, *words = shlex.split(Path("m.toml").read_text().splitlines()[0].partition("run: ")[2])
    robodata(*words)
    out = Plain("raw_lerobot")
    assert np.array_equal(out.column("action"), arrays["action"][[0, 1, 2, 2, 4]]) and out.task_table == ["a b"]
