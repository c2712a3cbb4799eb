from unittest import mock

import pytest
from support.inline import inline_workers


@pytest.fixture(autouse=True)
def quick_jobs():
    """Jobs that are started from Python run in the test's process, and do not wait for the disk."""
    with inline_workers(), mock.patch("os.fsync"):
        yield
