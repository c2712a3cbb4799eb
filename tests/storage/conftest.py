import contextlib
import functools
import os
from pathlib import Path
from unittest import mock

import pytest
from support.stores import AMBIENT, running_store


@pytest.fixture(scope="package")
def servers():
    """Starts each server when a test first needs it."""
    from botocore import loaders

    # Each new client would otherwise parse the description of S3 again.
    one_loader = mock.patch("botocore.session.create_loader", functools.cache(loaders.create_loader))
    with one_loader, contextlib.ExitStack() as running:
        yield functools.cache(lambda scheme: running.enter_context(running_store(scheme)))


@pytest.fixture
def store(request, servers, monkeypatch):
    """An empty bucket, on S3 unless the test is marked `on_both`. This process and its children are set up for it."""
    from fsspec.config import conf

    store = servers(getattr(request, "param", "s3"))
    store.new_bucket()
    for name in [name for name in os.environ if name.startswith(AMBIENT)]:
        monkeypatch.delenv(name)
    for name, value in {**store.environment(), "ROBODATA_CACHE_DIR": str(Path("cache").resolve())}.items():
        monkeypatch.setenv(name, value)
    for protocol, settings in {"s3": {}, "s3a": {}, "gs": {"token": "anon"}, "gcs": {}}.items():
        monkeypatch.setitem(conf, protocol, settings)  # fsspec has read the environment already
    return store
