import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import REPOSITORY

import robodata
from robodata.demo import draw_recording


@pytest.mark.extras
def test_the_tiny_policy_learns_the_demo():
    robodata.convert(draw_recording(Path("demo")), "demo_lerobot", change=robodata.Change(size="96x64", codec="h264"))
    command = [sys.executable, REPOSITORY / "examples/tiny_policy.py", "demo_lerobot"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]
    assert len(losses) == 7 and losses[-1] < losses[0] / 5
    assert "predicted action" in result.stdout
