"""Files in a source's folder are either used or named."""

from pathlib import Path

from support import h2r
from support.plain import Plain

import robodata
from robodata import Choose, Describe


def touch(*paths):
    for path in paths:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text("0,pick")


def test_unread_files_are_named_and_a_wholly_unread_folder_once():
    h2r.write_episode("raw/day1/episode_0.hdf5", 0, 2)
    touch("raw/notes.txt", "raw/day1/sound.wav", *(f"raw/day1/rgb/{n}.png" for n in range(20)))
    touch(*(f"raw/extra_{n}.txt" for n in range(15)))
    result = robodata.convert("raw", "out", choose=Choose(cameras="none"))
    assert any("not read: day1/rgb/, day1/sound.wav, extra_0.txt" in notice for notice in result.notices)
    recorded = Plain("out").record["sources"][0]["left_out"]["file"]
    assert recorded == ["day1/rgb/", "day1/sound.wav", *(f"extra_{n}.txt" for n in range(15)), "notes.txt"]


def test_what_is_no_part_of_the_data_is_not_named():
    h2r.write_episode("raw/episode_0.hdf5", 0, 2)
    touch("raw/.DS_Store", "raw/Thumbs.db", "raw/.git/HEAD", "raw/tasks.csv", "raw/done/out/meta/robodata.json")
    Path("raw/empty/inner").mkdir(parents=True)
    assert "file" not in robodata.open("raw", Describe(tasks="raw/tasks.csv")).inventory.names()


def test_the_neighbours_of_a_single_file_are_not_its_business():
    h2r.write_h2r("raw", [2, 2])
    assert "file" not in robodata.open(next(Path("raw").rglob("*.hdf5"))).inventory.names()
