"""A table as a spreadsheet or a script saves it gives the same values as a clean one."""

from pathlib import Path

import pytest

from robodata.readers.folder.delimited import read_delimited

CLEAN = "t,q0,coudé\n0,1234.5,-1\n0.125,0.25,2\n0.25,1.125,3\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

SAVED = {
    "clean": CLEAN.encode(),
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas in Windows-1252": GERMAN.encode("cp1252"),
    "grouped thousands": GERMAN.replace("1234", "1.234").encode(),
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.5"').encode(),
    "separator line": f"sep=;\n{GERMAN}".encode(),
    "title and empty rows": ("Take 3;;\nRate;8;\n;;\n" + GERMAN.replace("\n", "\n;;\n\n")).encode(),
    "row of units": CLEAN.replace("é\n", "é\ns,rad,rad\n").encode(),
    "spaces and an empty last column": CLEAN.replace(",", " , ").replace("\n", ",\n").encode(),
    "repeated heading": CLEAN.replace("0.25,1.1", "t,q0,coudé\n0.25,1.1").encode(),
    "numpy.savetxt": ("# " + CLEAN.replace(",", " ")).encode(),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}").encode(),
    "full-width digits": CLEAN.replace("0.25,2", "\uff10\uff0e25,2").encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms(form):
    Path("log.csv").write_bytes(SAVED[form])
    table = read_delimited(Path("log.csv"), "log.csv", [])
    values = {name: table.values(name).tolist() for name in table.columns}
    assert values == {"t": [0, 0.125, 0.25], "q0": [1234.5, 0.25, 1.125], "coudé": [-1, 2, 3]}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.5,1\n1.5,2\n", {"0": [0.5, 1.5], "1": [1, 2]}),
        ("time,0,1\n0.5,1,2\n", {"time": [0.5], "0": [1], "1": [2]}),
        ("time\n0,5\n1,5\n2,5\n", {"time": [0.5, 1.5, 2.5]}),
        ('q,on\n"[1, 2]",TRUE\n[3. 4.],false\n', {"q": [[1, 2], [3, 4]], "on": [True, False]}),
        ("t;q\n1700000000000000001;0,5\n", {"t": [1700000000000000001], "q": [0.5]}),
    ],
)
def test_other_headings_and_cells(text, values):
    Path("log.csv").write_text(text)
    table = read_delimited(Path("log.csv"), "log.csv", [])
    assert {name: table.values(name).tolist() for name in table.columns} == values
