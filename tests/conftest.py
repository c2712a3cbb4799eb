import os

import pytest
from hypothesis import settings

os.environ.setdefault("SVT_LOG", "0")  # some tests encode AV1 in their own process
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")
pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    """Every test runs in an empty folder of its own, so paths are short and relative, as users type them."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("ISR_")]:
        monkeypatch.delenv(name)


def pytest_configure():
    """Jobs that tests start from Python have their advice followed too."""
    from support import advice

    from robodata.plan import build
    from robodata.run import driver

    driver.run_job = advice.watching(driver.run_job, lambda result: result.notices)
    build.make_plan = advice.watching(build.make_plan, lambda plan: plan.report.notices)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A test fails if it, or a fixture of it, provoked advice that does not work."""
    from support import advice, inline

    try:
        outcome = yield
        assert not advice.failures, "wrong advice:\n\n" + "\n\n".join(advice.failures)
        return outcome
    finally:
        advice.failures.clear()
        inline.drop_real_time_priority()


def pytest_terminal_summary(terminalreporter):
    from support import advice

    terminalreporter.write_line(f"Followed {len(advice.followed)} distinct suggestions.")
