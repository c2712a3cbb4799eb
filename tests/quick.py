"""A pytest plug-in for `scripts/test --quick`, which thins the suite by rules, so that no list has to be kept.

A parametrized test runs its first cases only. A test is skipped at the moment that it starts a child process, which
is where most of the suite's time goes.
"""

import subprocess
from collections import Counter
from unittest import mock

import pytest

_CASES = 2
_MAY_START_CHILDREN = ("test_the_main_job_as_typed",)  # so that the installed command and real workers are tried once


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    seen, kept, dropped = Counter(), [], []
    for item in items:
        seen[test := item.nodeid.partition("[")[0]] += 1
        (kept if seen[test] <= _CASES and "browser" not in item.fixturenames else dropped).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=dropped)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    if item.name in _MAY_START_CHILDREN:
        return (yield)
    with mock.patch.object(subprocess.Popen, "_execute_child", _skip):
        return (yield)


def _skip(*arguments, **options):
    pytest.skip("starts a child process")
