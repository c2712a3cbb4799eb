import itertools

import numpy as np
import pytest
from support import sample

from robodata.selectors import isr
from robodata.selectors.isr import gripper_frames, isr_path


@pytest.mark.parametrize("case", range(1, 15))
def test_matches_the_reference_index_for_index(case):
    (file,) = sample("isr").glob(f"{case:02d}_*.npz")
    given = dict(np.load(file))
    times = given["times"] if given["times"].size else None
    weights = (given[key].item() for key in ("d_target", "lambda_dist", "lambda_acc", "free_first_segment"))
    path = isr_path(given["positions"], times, *weights)
    gap = given["gripper_max_gap"].item() if given["gripper_fill"] else None
    marked = gripper_frames(given["gripper"], given["gripper_threshold"].item(), gap)
    assert path.tolist() == given["path_indices"].tolist()
    assert np.union1d(path, marked).tolist() == given["indices"].tolist()


def test_the_earliest_predecessor_wins_a_tie():
    points = np.array([0, 0, 0, 1, 2, 3, 3, 3])[:, None]
    assert isr_path(points, None, 2, 1, 0.5).tolist() == [0, 3, 7]


def unpruned(points, times, d, lambda_dist, lambda_acc):
    steps = np.diff(times)
    velocity = np.diff(points, axis=0) / steps[:, None]
    sizes = np.linalg.norm(np.diff(velocity, axis=0) / (0.5 * (steps[1:] + steps[:-1]))[:, None], axis=1)
    sums = np.array([0, *itertools.accumulate([sizes[0], *sizes])])
    totals, paths = [0.0], [[0]]
    for i in range(1, len(points)):
        chords = np.linalg.norm(points[i] - points[:i], axis=1)
        candidates = totals + (lambda_dist * chords + lambda_acc * (sums[i] - sums[:i]) - d) ** 2
        totals.append(candidates.min())
        paths.append([*paths[candidates.argmin()], i])
    return paths[-1]


@pytest.mark.parametrize("seed", range(24))
def test_pruning_never_changes_the_optimum(seed):
    random = np.random.default_rng(seed)
    moving = np.repeat(random.random(20) < 0.6, 15)[:, None]
    points = np.cumsum(moving * random.normal(0, 10 ** random.uniform(-3, 1), (300, 3)), axis=0)
    settings = 10 ** random.uniform(-2, 1.5), random.choice([0, 0.5, 1]), random.choice([0, 1e-4, 0.01, 1])
    times = np.cumsum(random.uniform(0.02, 0.05, 300))
    assert isr_path(points, times, *settings).tolist() == unpruned(points, times, *settings)


@pytest.mark.parametrize(("length", "path"), [(0, []), (1, [0]), (2, [0, 1]), (200, [0, 199])])
def test_tiny_and_motionless_episodes(length, path):
    assert isr_path(np.ones((length, 3)), None, 0.05).tolist() == path


@pytest.mark.parametrize(
    "change",
    [
        {"points": np.zeros(4)},
        {"points": np.full((4, 2), np.nan)},
        {"times": np.arange(3)},
        {"times": np.array([0, 2, 1, 3])},
        {"d": 0},
        {"lambda_acc": -1},
    ],
)
def test_bad_input_is_refused(change):
    with pytest.raises(ValueError, match="must"):
        isr_path(**{"points": np.zeros((4, 2)), "times": None, "d": 1, **change})


def test_gripper_changes_are_bridged_up_to_the_gap():
    gripper = np.repeat([0, 1, 0, 1], [2, 4, 5, 2])
    assert gripper_frames(gripper, max_gap=3).tolist() == [1, 2, 3, 4, 5, 6, 10, 11]
    assert gripper_frames(gripper, max_gap=None).tolist() == [1, 2, 5, 6, 10, 11]


def sweep(length):
    return 30 * np.sin(np.arange(length)[:, None] * np.linspace(0.01, 0.05, 3))


def test_bounds_on_distance_keep_the_optimum_of_a_long_episode():
    points, times = sweep(1500), np.arange(1500) / 30
    path, exact = isr.isr_search(points, times, 4, 1, 0)
    assert exact
    assert path.tolist() == unpruned(points, times, 4, 1, 0)


@pytest.mark.parametrize(("scale", "weights"), [(1, (1, 0)), (1, (1, 1e-9)), (1, (0, 1e-6)), (1e-6, (1, 0.01))])
def test_the_work_is_linear_in_the_length(monkeypatch, scale, weights):
    sizes, chords = [], isr._Steps.chords
    monkeypatch.setattr(isr, "LOOK_BACK", 200)
    monkeypatch.setattr(isr, "MOST_STARTS", 150)
    monkeypatch.setattr(isr._Steps, "chords", lambda self, a, b: sizes.append(len(a)) or chords(self, a, b))
    path, exact = isr.isr_search(scale * sweep(2000), None, 4, *weights)
    assert (path[0], path[-1], exact) == (0, 1999, False)
    assert max(sizes) <= 200
