"""What every executor does, with tasks that are not units."""

import importlib.util
import os
from pathlib import Path

import pytest
from support.tasks import NoteProcess

from robodata import DataError, Run
from robodata.run.executors import open_executor
from robodata.run.progress import Progress

needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra")


@pytest.mark.parametrize("name", ["local", pytest.param("ray", marks=needs_ray)])
def test_a_second_round_of_tasks_runs_and_its_error_arrives(name, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join([str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")])
    )
    with open_executor(Run(executor=name, workers=1), tmp_path / "logs") as executor, Progress([], set()) as progress:
        assert executor.run([NoteProcess(0, tmp_path), NoteProcess(1, tmp_path)], progress) == 1
        with pytest.raises(DataError, match="task 3"):
            executor.run([NoteProcess(2, tmp_path), NoteProcess(3, tmp_path, fails=True)], progress)
    processes = {int(Path(f"{number}.pid").read_text()) for number in range(3)}
    assert len(processes) == 1 and os.getpid() not in processes
