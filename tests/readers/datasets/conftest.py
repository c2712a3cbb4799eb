import pytest
from support.inline import inline_workers


@pytest.fixture(autouse=True)
def without_worker_processes():
    with inline_workers():
        yield
