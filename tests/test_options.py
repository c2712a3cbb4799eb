"""Options are checked before any work, whether they come from the command line or from Python."""

import os
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from robodata import Arms, Change, Choose, Describe, Export, Run, UsageError


def test_python_values_become_what_the_flags_take():
    assert Change(size=(80, 60), preset=8, fps=Fraction(25, 2)) == Change(size="80x60", preset="8", fps=12.5)
    assert Choose(episodes=range(3), exclude=1, cameras=["a", "b"], drop="x") == Choose(
        episodes="0,1,2", exclude="1", cameras="a,b", drop=("x",)
    )
    assert type(Run(workers=np.int64(2)).workers) is int
    assert Describe(tasks=Path("t.csv")).tasks == "t.csv"


@pytest.mark.parametrize(
    ("group", "values", "message"),
    [
        (Change, {"size": (80, 60, 3)}, "such as 320x240"),
        (Change, {"size": "8193x2"}, "limit of 8,192 pixels"),
        (Change, {"fps": "30"}, "--fps takes a number"),
        (Change, {"fps": float("nan")}, "--fps must be above 0"),
        (Change, {"fps": 10**400}, "--fps must be at most 100,000"),
        (Change, {"gop": 2**40}, "--gop must be at most"),
        (Change, {"gop": 2.5}, "whole number"),
        (Describe, {"src_fps": 1e-9}, "--src-fps must be at least 0.001"),
        (Describe, {"task": os.fsdecode(b"caf\xe9")}, "--task is not UTF-8"),
        (Describe, {"task": ["a"]}, "--task takes text"),
        (Choose, {"rename": [os.fsdecode(b"a=caf\xe9")]}, "--rename is not UTF-8"),
        (Arms, {"lambda_acc": float("inf")}, "--lambda-acc must be at most"),
        (Export, {"playback_fps": 1e9}, "--playback-fps must be at most"),
        (Run, {"encoder_threads": 10**6}, "at most 1,024"),
    ],
)
def test_a_value_of_the_wrong_type_or_past_a_limit_is_refused(group, values, message):
    with pytest.raises(UsageError, match=message):
        group(**values)
