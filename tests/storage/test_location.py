from pathlib import Path

import pytest

from robodata import UsageError
from robodata.storage import Location


@pytest.mark.parametrize(
    ("name", "remote", "short"),
    [
        ("data/cups/", False, "cups"),
        ("take.1.hdf5", False, "take.1"),
        ("odd/hf://name", False, "name"),
        ("hf://datasets/lab/cups", True, "cups"),
        ("hf://datasets/lab/cups@refs/pr/3", True, "cups"),
        ("hf://datasets/lab/cups@v2/day1/", True, "day1"),
    ],
)
def test_names(name, remote, short):
    Path("take.1.hdf5").touch()
    location = Location.parse(name)
    assert (location.is_remote, location.short_name) == (remote, short)


def test_an_unknown_scheme_is_named():
    with pytest.raises(UsageError, match="not ftp://"):
        Location.parse("ftp://host/data")


@pytest.mark.parametrize(
    ("outer", "inner", "contains"),
    [
        ("a", "a/b", True),
        ("a/b", "a", False),
        ("a", "a/absent", False),
        ("hf://datasets/lab/a", "hf://datasets/lab/a/", True),
        ("hf://datasets/lab/a", "hf://datasets/lab/a/day1", True),
        ("hf://datasets/lab/a", "hf://datasets/lab/ab", False),
        (".", "hf://datasets/lab/a", False),
    ],
)
def test_contains(outer, inner, contains):
    Path("a/b").mkdir(parents=True)
    assert Location.parse(outer).contains(Location.parse(inner)) is contains
