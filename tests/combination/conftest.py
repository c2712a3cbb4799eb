import pytest

pytest.register_assert_rewrite("combination.judging", "combination.outputs", "combination.running")
