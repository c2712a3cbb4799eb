"""The episode table: one schema whatever the units hold, and the sources' per-episode fields."""

import pytest
from support.plain import Plain
from support.recordings import TOP, record

import robodata

STORED = {"min": 0, "q01": 0.1, "q10": 0.2, "q50": 0.5, "q90": 0.8, "q99": 0.9, "max": 1, "mean": 0.5, "std": 0.25}


@pytest.fixture
def one_episode_a_unit(monkeypatch):
    monkeypatch.setattr("robodata.plan.units._LEAST_SECONDS", 0)
    monkeypatch.setattr("robodata.plan.units._MOST_EPISODES", 1)
    monkeypatch.setattr("robodata.writers.lerobot.settings.MAX_VIDEO_SECONDS", 0.2)


def test_reused_and_computed_image_statistics_share_one_table(one_episode_a_unit):
    record("reused", [5], stats={name: [[[value]]] * 3 for name, value in STORED.items()})
    record("computed", [4], 1)
    robodata.merge(["reused", "computed"], "out")
    reused, computed = Plain("out").episodes
    assert {name: reused[f"stats/{TOP}/{name}"][0][0][0] for name in STORED} == STORED
    assert computed[f"stats/{TOP}/count"] == [4] and computed[f"stats/{TOP}/std"] != reused[f"stats/{TOP}/std"]
