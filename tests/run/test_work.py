"""One unit, done in this process."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support import digests, h2r

from robodata import Choose, DataError, RobodataError
from robodata.errors import Within
from robodata.options import Job
from robodata.plan.build import make_plan
from robodata.run.work import DONE, UnitTask, is_finished, run_task


@pytest.fixture
def task():
    h2r.write_h2r("h2r", [3, 4])
    plan = make_plan(Job("convert", ("h2r",), Path("out"), choose=Choose(cameras="none")))
    Path("scratch").mkdir()
    (unit,) = plan.units
    return UnitTask(unit, {0: plan.sources[0]}, plan.writer, Path("scratch"), Path("unit"), 1, False, True)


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


@pytest.mark.parametrize(
    ("place", "part", "said"),
    [
        ("{here}/h2r/episode_0.hdf5", "", ""),
        ("{here}/h2r/episode_0.hdf5", "cam_data/top", "cam_data/top: "),
        ("{here}/h2r/episode_0.hdf5", "rows 0 to 2", "rows 0 to 2: "),
        ("{here}/h2r/top.mp4", "", "h2r/top.mp4: "),
        ("/mnt{here}/top.mp4", "", "/mnt{here}/top.mp4: "),
    ],
)
def test_a_fault_names_its_episode_once_and_by_the_short_path(task, place, part, said):
    def load(_):
        raise DataError.at(Within(place.format(here=Path.cwd()), part), f"cannot open '{Path.cwd()}/h2r/x'", "mend it")

    task = replace(task, sources={0: replace(task.sources[0], load=load)})
    cause = f"{said.format(here=Path.cwd())}cannot open 'h2r/x'"
    with pytest.raises(DataError) as error:
        run_task(task, lambda *_: None)
    assert str(error.value) == f"h2r/episode_0.hdf5: {cause}\n      mend it"
    run_task(replace(task, skip_errors=True), lambda *_: None)
    assert json.loads((task.folder / DONE).read_text())["skipped"][0] == ["h2r/episode_0.hdf5", cause]


def test_a_reader_that_does_not_pickle_is_named(task):
    task = replace(task, sources={0: replace(task.sources[0], load=lambda ref: None)})
    with pytest.raises(RobodataError, match="the h2r reader cannot be sent to a worker"):
        task.pickled()
