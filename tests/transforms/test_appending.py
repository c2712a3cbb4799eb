"""Transforms and functions with `--into`."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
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


DOUBLE = "action=scale(2)"


def add(name, *transforms):
    return robodata.convert(name, into="out", change=Change(transform=transforms))


def actions(name):
    files = sorted(Path(name, "data").rglob("*.parquet"))
    return np.array([row for file in files for row in pq.read_table(file)["action"].to_pylist()])


def factors(*names):
    """What the action of each source has been multiplied by."""
    written, read = actions("out"), np.concatenate(list(map(actions, names)))
    return (written[2::3, 1] / read[2::3, 1]).round(4).tolist()


@pytest.fixture
def days():
    names = ("days/monday", "days/tuesday", "days/wednesday")
    for number, name in enumerate(names):
        record(name, [3], number, cameras={})
    add(names[0], DOUBLE)
    return names


def test_a_new_source_that_takes_over_a_transform_gets_a_warning(days):
    (warning,) = add(days[1]).warnings
    assert f"gets --transform '{DOUBLE}' because days/monday did" in warning and "--transform none" in warning
    assert not add(days[2], DOUBLE).warnings
    assert not add(days[1]).warnings
    assert factors(*days) == [2, 2, 2]


@pytest.mark.parametrize(("given", "factor"), [(["none"], 1), (["none", "action=scale(5)"], 5)])
def test_none_keeps_a_new_source_from_the_recorded_transforms(days, given, factor):
    assert not add(days[1], *given).warnings
    assert not add(days[1], *given).episodes and not add(days[1]).episodes
    assert factors(*days[:2]) == [2, factor]
    assert robodata.validate("out", days[:2]).ok


def test_none_is_refused_for_a_source_that_had_transforms(days):
    with pytest.raises(DataError, match="days/monday were written with --transform"):
        add(days[0], "none")


@pytest.mark.parametrize(("given", "factor"), [("none", 1), (DOUBLE, 2)])
def test_nothing_is_guessed_once_sources_have_had_different_transforms(days, given, factor):
    add(days[1], "none")
    with pytest.raises(DataError, match="got different transforms"):
        add(days[2])
    add(days[2], given)
    assert factors(*days) == [2, 1, factor]


def test_a_folder_that_holds_a_source_with_other_transforms_gets_a_warning(days):
    add(days[1], "none")
    result = robodata.merge("days", into="out", change=Change(transform=[DOUBLE]))
    assert any("days/tuesday was added with --transform none" in warning for warning in result.warnings)


def test_a_source_of_another_format_is_told_that_it_gets_no_transform(days):
    robodata.convert(days[1], "arrays", to="npz")
    assert any(f"arrays does not get --transform '{DOUBLE}'" in warning for warning in add("arrays").warnings)
    assert factors(*days[:2]) == [2, 1]


def test_none_does_nothing_for_a_new_dataset():
    add(record("first", [3], cameras={}), "none")
    assert not add(record("second", [3], 1, cameras={})).warnings
    assert factors("first", "second") == [1, 1]


def test_a_function_that_the_earlier_episodes_lacked_is_refused_or_warned_of():
    robodata.convert(record("first", [3], cameras={}), into="out")
    with advice.paused(), pytest.raises(DataError, match="went through no function"):
        robodata.convert("first", into="out", transform=dict)
    result = robodata.convert(record("second", [3], 1, cameras={}), into="out", transform=dict)
    assert any("values may not match" in warning for warning in result.warnings)
