import csv
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robodata.errors import DataError
from robodata.formats.edits import Edit, Seconds, read_edits, write_edits
from robodata.formats.sheets import one_line

ROWS = [Edit(0, 30, Seconds(2.5), "pick, then place", True), Edit("a/b.h5#demo_1", split="val"), Edit(2, drop=True)]
HEADING = "episode,start,end,task,success,split,drop"


def read(text, encoding="utf-8"):
    Path("edits.csv").write_bytes(text.encode(encoding))
    notices = []
    return read_edits(Path("edits.csv"), notices), notices


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        f'{HEADING}\n0,30,2.5s,"pick, then place",true,,\na/b.h5#demo_1,,,,,val,\n2,,,,,,true\n',
        "Week 3\r\n\r\nEpisode; Start; END;Task;Success;Split;Drop\r\n0;30;2,5 s;pick, then place;TRUE\r\n;;;\r\n"
        "a/b.h5#demo_1;;;;;Val\r\n2;;;;;;x",
        f',{HEADING}\n0,0,30.0,2.5s,"pick,  then place",1.0,,\n1,a/b.h5#demo_1,,,,,val,\n2,2.0,,,,,,1\n',
    ],
)
def test_files_as_people_save_them(text, encoding):
    assert read(text, encoding) == (ROWS, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no heading"),
        ("0,1,2\nepisode,start,end\n", "no heading"),
        ("episode,sucess\n", "line 1: the column 'sucess' is unknown\n.*`success`"),
        ("episode,start frame\n", "line 1: the column 'start frame' is unknown\n.*`start`"),
        ("episode,task,Task\n", "line 1: two columns"),
        ("episode,notes\n", "line 1: no column holds an edit"),
        ("episode,start\n\n0,2.5\n1,-1\n", "line 3: start is '2.5'\n.*line 4: start is '-1'"),
        ("episode,end\n0,1.000\n", "line 2: end is '1.000'"),
        ("episode,success\n0,maybe\n", "line 2: success is 'maybe'"),
        ("episode,split\n0,../up\n", "line 2: split is"),
        ("episode,task\n0,pick, place\n", "line 2: has 3 cells"),
        ("episode,task\n,pick\n", "line 2: names no episode"),
        ("episode,start,subtask,success\n0,3,reach,true\n", "line 2: a subtask cannot"),
    ],
)
def test_errors_name_the_line(text, message):
    with pytest.raises(DataError, match=message):
        read(text)


def test_own_columns_are_named_and_kept():
    edits, notices = read("episode,drop,Notes\n007,yes,=blurred\n")
    assert edits == [Edit("007", drop=True, other={"Notes": "=blurred"})] and "Notes" in notices[0]
    write_edits(Path("edits.csv"), edits)
    assert read_edits(Path("edits.csv"), []) == edits


texts = st.text("=+-@'\"#,; \n1.e/aé", min_size=1, max_size=6).map(one_line).filter(bool)
positions = st.none() | st.integers(0, 10**6) | st.integers(0, 10**9).map(lambda micros: Seconds(micros / 1e6))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.builds(Edit, st.integers(0, 99) | texts, positions, positions, st.none() | texts), max_size=4))
def test_what_is_written_reads_back_and_is_no_formula(edits):
    write_edits(Path("edits.csv"), edits)
    assert read_edits(Path("edits.csv"), []) == edits
    with Path("edits.csv").open(encoding="utf-8-sig", newline="") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(tuple("=+-@"))]


def test_a_bad_row_leaves_the_file_as_it_was():
    write_edits(Path("edits.csv"), ROWS)
    with pytest.raises(DataError, match="line 3: start is '-1'"):
        write_edits(Path("edits.csv"), [Edit(0, 1), Edit(1, -1)])
    assert read_edits(Path("edits.csv"), []) == ROWS and [path.name for path in Path().iterdir()] == ["edits.csv"]
