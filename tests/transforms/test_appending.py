"""Transforms and functions with `--into`."""

import pytest
from support import advice
from support.recordings import JOINTS, record

import robodata
from robodata import Change, DataError


def test_a_followed_transform_must_mean_the_same_columns():
    record("first", [3], cameras={})
    record("reversed", [3], 1, cameras={}, names=JOINTS[::-1], joints=lambda values: values[:, ::-1])
    robodata.convert("first", into="out", change=Change(transform=["action[0:3]=deg2rad"]))
    with pytest.raises(DataError, match="means other columns in reversed than in first"):
        robodata.convert("reversed", into="out")


def test_a_function_that_the_earlier_episodes_lacked_is_refused_or_warned_of():
    robodata.convert(record("first", [3], cameras={}), into="out")
    with advice.paused(), pytest.raises(DataError, match="went through no function"):
        robodata.convert("first", into="out", transform=dict)
    result = robodata.convert(record("second", [3], 1, cameras={}), into="out", transform=dict)
    assert any("values may not match" in warning for warning in result.warnings)
