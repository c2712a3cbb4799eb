import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import digests, h2r, robodata
from support.plain import Plain

from robodata import DataError, RobodataError, UsageError
from robodata.demo import samples


def test_demo_draws_converts_and_can_run_twice():
    robodata("demo", "my démo")
    assert "Try next" in robodata("demo", "my démo").stdout
    out = Plain("my démo/h2r_lerobot")
    first = out.pictures(h2r.ROBOT)[0].astype(int)
    assert len(out.lengths) == 6 and np.ptp(out.column("observation.state")[:, 0]) > 100
    assert (np.abs(first - (224, 16, 16)).max(axis=2) < 30).sum() > 150  # the cube is red


def test_demo_leaves_a_real_recording_alone():
    h2r.write_episode("mine/h2r/grab_cube2_v1/episode_0.hdf5", 0, 2)
    before = digests("mine")
    assert "no demo" in robodata("demo", "mine", status=1).stderr
    assert digests("mine") == before and not Path("mine/h2r_lerobot").exists()


def test_a_sample_never_replaces_a_folder_and_is_whole_or_absent(monkeypatch):
    Path("mine/hdf5").mkdir(parents=True)
    with pytest.raises(DataError, match="exists already"):
        samples.draw_sample("hdf5", Path("mine"))
    with pytest.raises(UsageError, match="Did you mean bags"):
        samples.draw_sample("bag", Path("mine"))
    monkeypatch.setitem(sys.modules, "rosbags.rosbag2", None)
    with pytest.raises(RobodataError, match=r"\[ros\]"):
        samples.draw_sample("bags", Path("mine"))
    assert list(Path("mine").rglob("*")) == [Path("mine/hdf5")]


def test_the_command_line_starts_without_the_heavy_libraries():
    code = "import sys, robodata.cli; print(sorted({'numpy', 'pyarrow', 'av', 'h5py'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "[]"
