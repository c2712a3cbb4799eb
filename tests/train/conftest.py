import pytest
from support.training import LENGTHS, write_droid


@pytest.fixture(scope="session")
def train():
    import robodata.train

    return robodata.train


@pytest.fixture(scope="session")
def droid(tmp_path_factory):
    return write_droid(tmp_path_factory.mktemp("train") / "droid", LENGTHS)


@pytest.fixture(scope="session")
def droid_v3(droid):
    """The same in AV1, with several episodes in a file."""
    import robodata

    robodata.convert(droid, droid.with_name("v3"), change=robodata.Change(codec="av1"), run=robodata.Run(workers=1))
    return droid.with_name("v3")
