import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robodata.stats import QUANTILES, numeric


def by_numpy(values):
    rows = values.astype(np.float64)
    figures = {name: getattr(np, name)(rows, axis=0) for name in ("min", "max", "mean", "std")}
    return {**figures, **{name: np.quantile(rows, q, axis=0) for name, q in QUANTILES.items()}, "count": [len(values)]}


@given(
    lengths=st.lists(st.integers(1, 70), min_size=1, max_size=8),
    shape=st.sampled_from([(1,), (5,), (4, 3)]),
    dtype=st.sampled_from(["float32", "float64", "int64", "uint8", "bool"]),
)
def test_episodes_and_dataset_agree_with_numpy(lengths, shape, dtype):
    random = np.random.default_rng(sum(lengths))
    episodes = [random.uniform(0, 30 * (at + 1), (length, *shape)).astype(dtype) for at, length in enumerate(lengths)]
    each = numeric.episode_stats(np.concatenate(episodes), np.array(lengths))
    total = numeric.DatasetStats(shape, sum(lengths))
    for at, episode in enumerate(episodes):
        total.add(episode)
        for name, expected in by_numpy(episode).items():
            assert each[name][at] == pytest.approx(expected, rel=1e-12, abs=1e-12)
    found = total.result()
    for name, expected in by_numpy(np.concatenate(episodes)).items():
        assert found[name] == pytest.approx(expected, rel=1e-12, abs=1e-12)


def test_a_large_offset_does_not_cancel():
    values = (1e6 + np.random.default_rng(0).normal(size=(5000, 1))).astype(np.float32)
    total = numeric.DatasetStats((1,), len(values))
    for part in np.split(values, 10):
        total.add(part)
    assert total.result()["std"] == pytest.approx(values.astype(np.float64).std(), rel=1e-9)


def test_columns_that_do_not_fit_in_memory_together_stay_exact(monkeypatch):
    monkeypatch.setattr(numeric, "_MEMORY_BYTES", 25_000)
    values = np.random.default_rng(0).normal(size=(2000, 16)).astype(np.float32)
    total = numeric.DatasetStats((16,), len(values))
    for part in np.array_split(values, 7):
        total.add(part)
    assert total.result()["q01"] == pytest.approx(by_numpy(values)["q01"], rel=1e-12)


def test_beyond_the_exact_limit_the_rank_stays_within_the_bound(monkeypatch):
    assert numeric.EXACT_FRAMES >= 30_000_000
    monkeypatch.setattr(numeric, "EXACT_FRAMES", 20_000)
    values = np.arange(200_000, dtype=np.float64)[:, None]
    total = numeric.DatasetStats((1,), len(values))
    for part in np.array_split(values, 37):
        total.add(part)
    found, bound = total.result(), (np.log(2 / 1e-4) / (2 * 20_000)) ** 0.5
    assert all(abs(found[name][0] / len(values) - level) < bound for name, level in QUANTILES.items())
    assert (found["max"], found["mean"]) == (values.max(), pytest.approx(values.mean()))
