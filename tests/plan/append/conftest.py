from unittest import mock

import pytest
from support.inline import inline_workers


@pytest.fixture(autouse=True)
def quick_jobs():
    with inline_workers(), mock.patch("os.fsync"):
        yield
