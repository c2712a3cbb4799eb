"""The fingerprint changes with what shapes the output, and with nothing else."""

import os
from dataclasses import replace
from pathlib import Path

import pytest
from support.recordings import record

import robodata
from robodata import Arms, Choose, Describe, Run
from robodata.options import Job
from robodata.plan.build import make_plan
from robodata.plan.fingerprint import fingerprint

JOB = Job("convert", ("a",), Path("a/out"))


def of(**options):
    return make_plan(replace(JOB, output=Path("out"), **options)).fingerprint


def test_only_options_that_change_the_output_count():
    record("a", [9, 8], cameras={})
    assert of() == of(arms=Arms(idle_eps=0.5), describe=Describe(src="lerobot"), run=Run(workers=3))
    assert of() != of(choose=Choose(episodes="0")) == of(choose=Choose(exclude="1"))
    assert of() != of(arms=Arms(arm="stride_1", plot="a.png")) == of(arms=Arms(arm="stride_1", plot="b.png"))
    assert of(arms=Arms(arm="trim")) != of(arms=Arms(arm="trim", idle_eps=0.5))


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.mark.parametrize(
    ("path", "counts"),
    [
        ("site/lab_reader/read.py", True),
        ("site/lab_reader/scales.json", True),
        ("site/lab_reader-1.dist-info/METADATA", True),
        ("a/frames/0.jpg", True),
        ("site/lab_reader/__pycache__/read.pyc", False),
        ("a/convert.log", False),
        ("a/out/data", False),
        ("a/.out.robodata/unit", False),
    ],
)
def test_a_plug_in_counts_with_its_code_and_every_file_of_its_source(path, counts, monkeypatch):
    write("site/lab_reader/__init__.py", "")
    write("site/lab_reader/read.py", "SCALE = 1")
    write("site/lab_reader-1.dist-info/METADATA", "Name: lab-reader\nVersion: 1\n")
    write("site/lab_reader-1.dist-info/entry_points.txt", "[robodata.readers]\nlab = lab_reader.read\n")
    monkeypatch.syspath_prepend(Path("site").resolve())
    sources = [replace(robodata.open(record("a", cameras={})), format="lab")]
    before = fingerprint(JOB, sources)
    os.utime("site/lab_reader/read.py", (0, 0))
    write(path, "Name: lab-reader\nVersion: 2\n")
    assert (fingerprint(JOB, sources) != before) == counts
