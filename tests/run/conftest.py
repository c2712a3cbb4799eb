import pytest
from support import h2r
from support.plain import Plain, numbered
from support.runs import LENGTHS, Site, install_reader


@pytest.fixture(scope="session")
def reader_environment(tmp_path_factory):
    return install_reader(tmp_path_factory.mktemp("reader"))


@pytest.fixture
def site(tmp_path, reader_environment):
    site = Site(tmp_path, reader_environment)
    yield site
    site.close()


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory, reader_environment):
    """The digests of what one local run writes."""
    site = Site(tmp_path_factory.mktemp("undisturbed"), reader_environment)
    site.convert("--workers", 1)
    assert Plain(site.folder / "out").stamps(h2r.HUMAN) == numbered(LENGTHS)
    return site.output()
