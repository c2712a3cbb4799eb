import json
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND, h2r, robodata
from support.runs import until

from robodata import Result
from robodata.cli.messages import messages_on_stderr
from robodata.errors import WarningText, log

CONVERT = ("convert", "my takes", "-o", "my set", "--codec", "h264")


@pytest.fixture
def takes():
    """Planning warns of the missing task and notes the unread file. A worker warns of the skipping counter."""
    h2r.write_episode("my takes/episode_0.hdf5", 0, 4, changes={"step": np.array([0, 1, 2, 9])})
    Path("my takes/notes.txt").touch()


def test_warnings_come_last_and_the_next_command_works(takes):
    both = subprocess.run([COMMAND, *CONVERT], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True)
    lines = both.stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["note:", "Wrote", "next:", "warning:", "warning:"]
    assert "notes.txt" in lines[0] and "folder's name" in lines[3] and "counter skips" in lines[4]
    assert lines[2] == "next: robodata validate 'my set' --against 'my takes'"
    robodata(*shlex.split(lines[2])[2:])
    recorded = json.loads(Path("my set/meta/robodata.json").read_text())
    assert [f"warning: {text}" for text in recorded["warnings"]] == lines[3:] and len(recorded["notices"]) == 3


def test_quiet_leaves_the_result_and_the_warnings(takes):
    result = robodata(*CONVERT, "-q", "--json", env={"ROBODATA_LOG_SECONDS": "0.01"})
    summary = json.loads(result.stdout)
    assert result.stderr.splitlines() == [f"warning: {text}" for text in summary["warnings"]]
    assert len(summary["warnings"]) == 2 and len(summary["notices"]) == 3
    assert "contradict" in robodata(*CONVERT, "-q", "-v", status=2).stderr


def test_finalize_keeps_the_kinds_when_it_works_in_another_folder(takes):
    robodata(*CONVERT, "--shard", "0/1")
    Path("elsewhere").mkdir()
    lines = robodata("finalize", "../my set", "-v", cwd="elsewhere").stderr.splitlines()
    assert [line.split()[0] for line in lines] == ["note:", "detail:", "next:", "warning:", "warning:"]
    robodata(*shlex.split(lines[2])[2:], cwd="elsewhere")


def test_an_error_follows_the_warnings(takes):
    h2r.write_episode("my takes/episode_1.hdf5", 1, 4, changes={"qpos": np.full((4, 7), np.nan, np.float32)})
    errors = robodata(*CONVERT, status=1).stderr
    assert 0 < errors.index("warning: ") < errors.index("error: ")


@pytest.mark.parametrize(("level", "shown"), [("INFO", 6), ("DEBUG", 40)])
def test_repeats_are_counted_unless_verbose(level, shown, capsys, caplog):
    with caplog.at_level(level, "robodata"), messages_on_stderr():
        for number in range(40):
            log.warning(f"day_{'x' * number}/: {number} frames are missing")
            log.info(f"resampled from {number}.5 fps")
            log.info("something else")
    lines = capsys.readouterr().err.splitlines()
    assert [line.split()[0] for line in lines] == ["note:"] * (shown + 1) + ["warning:"] * shown
    assert ("5 frames are missing (and 34 more like this" in lines[-1]) == (level == "INFO")


def test_a_long_run_shows_warnings_early_and_again_at_the_end(capsys):
    with messages_on_stderr(hold_seconds=0):
        log.warning("look")
        assert until(lambda: capsys.readouterr().err) == "warning: look\n"
    assert capsys.readouterr().err == "warning: look\n"


def test_a_result_keeps_its_warnings_through_json_and_reads_older_json():
    stored = json.loads(json.dumps(Result(Path("out"), 1, 2, 3.0, True, ("a", WarningText("b"))).to_json()))
    assert Result.from_json(stored).warnings == ("b",)
    del stored["warnings"]
    assert Result.from_json(stored).notices == ("a", "b")
