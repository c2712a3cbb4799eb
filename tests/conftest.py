import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")
pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    """Every test runs in an empty folder of its own, so paths are short and relative, as users type them."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("ISR_")]:
        monkeypatch.delenv(name)
