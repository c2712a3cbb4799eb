"""One unit, done in this process."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support import digests, h2r

from robodata import Choose, RobodataError
from robodata.options import Job
from robodata.plan.build import make_plan
from robodata.run.work import Task, is_finished, run_task


@pytest.fixture
def task():
    h2r.write_h2r("h2r", [3, 4])
    plan = make_plan(Job("convert", ("h2r",), Path("out"), choose=Choose(cameras="none")))
    Path("scratch").mkdir()
    (unit,) = plan.units
    return Task(unit, {0: plan.sources[0]}, plan.writer, Path("scratch"), Path("unit"), 1, False, True)


def test_of_two_attempts_at_a_unit_the_first_to_end_counts(task):
    run_task(task, lambda *_: None)
    first = digests("unit")
    run_task(replace(task, min_frames=4), lambda *_: None)
    assert is_finished(task.folder) and digests("unit") == first and not list(task.scratch.iterdir())


def test_an_attempt_whose_files_were_removed_meanwhile_is_never_finished(task):
    def remove_files(*_):
        (attempt,) = task.scratch.iterdir()
        shutil.rmtree(attempt)
        attempt.mkdir()

    with pytest.raises(FileNotFoundError):
        run_task(task, remove_files)
    assert not task.folder.exists()


def test_a_reader_that_does_not_pickle_is_named(task):
    task = replace(task, sources={0: replace(task.sources[0], load=lambda ref: None)})
    with pytest.raises(RobodataError, match="the h2r reader cannot be sent to a worker"):
        task.pickled()
