"""Which samples an epoch holds, their order, and how they are split."""

import json
import os
import pickle
import subprocess
import sys
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support import h2r, hdf5
from support.stamps import read_stamp
from support.training import LENGTHS, every_step, keys, write_droid

pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]

NUMBERS = {"input_modality": "none", "full_sequence": True}


def epoch(dataset, number, loader=None):
    dataset.set_epoch(number)
    return keys(dataset if loader is None else loader)


def test_the_default_draws_one_distinct_step_for_five_seconds(train, droid):
    dataset, indexed = train.WindowDataset(droid), train.IndexedWindowDataset(droid)
    drawn = [epoch(dataset, number) for number in range(3)]
    for number, steps in enumerate(drawn):
        assert Counter(episode for episode, _ in set(steps)) == {0: 2, 1: 1, 3: 4, 4: 1, 5: 3, 6: 1, 7: 1}
        assert len(steps) == len(dataset) == 13
        assert epoch(indexed, number) == sorted(steps)
    assert set(drawn[0]) != set(drawn[1]) != set(drawn[2])


def test_any_step_can_be_drawn(train, droid):
    dataset = train.WindowDataset(droid, input_modality="none", episodes=[7])
    assert {key for number in range(40) for key in epoch(dataset, number)} == {(7, step) for step in range(5)}


def test_length_takes_the_first_episodes_and_short_ones_are_passed_over(train, droid, caplog):
    dataset = train.WindowDataset(droid, length=3, shuffle=False, full_sequence=True)
    assert keys(dataset) == every_step(LENGTHS[:3])
    assert "1 episode under 2 steps passed over: 2" in caplog.text
    assert dataset.skipped == []


def test_episodes_can_be_any_integers(train, droid):
    import torch

    for episodes in (torch.tensor([7, 1]), np.array([1, 7]), iter([1, 7, 7])):
        assert sorted(found["episode_index"] for found in train.WindowDataset(droid, episodes=episodes)) == [1, 7]


def test_a_split_can_be_any_of_robomimics_masks(train):
    masks = {"mask/train": [b"demo_0", b"demo_1"], "mask/valid": [b"demo_2"], "mask/half": [b"demo_1", b"demo_2"]}
    path = hdf5.robomimic("lift.hdf5", {number: h2r.stamps(number, 3, 0) for number in range(3)}, masks)
    for split, episodes in (("train", [0, 1]), ("half", [1, 2])):
        dataset = train.IndexedWindowDataset(path, split=split, input_modality="none")
        assert [found["episode_index"] for found in dataset] == episodes


def test_indices_are_a_sequences(train, droid):
    dataset = train.IndexedWindowDataset(droid, buffer_bytes=0, full_sequence=True)
    assert keys(dataset[index] for index in (-1, np.int64(23), 0, 25)) == [(7, 4), (1, 0), (0, 0), (3, 0)]
    with pytest.raises(IndexError):
        dataset[len(dataset)]


def test_the_order_follows_seed_and_epoch(train, droid):
    one, same, other = (train.WindowDataset(droid, full_sequence=True, seed=seed) for seed in (0, 0, 1))
    first = epoch(one, 0)
    assert epoch(one, 1) != first != epoch(other, 0)
    assert epoch(same, 0) == first == epoch(one, 0)
    neighbours = sum(a[0] == b[0] and abs(a[1] - b[1]) == 1 for a, b in zip(first, first[1:]))  # noqa: RUF007
    assert neighbours < 10 and len({episode for episode, _ in first[:20]}) >= 4


@pytest.mark.parametrize("limit", [{"buffer_size": 1}, {"buffer_bytes": 0}])
def test_the_smallest_buffer_holds_one_episode(train, droid, limit):
    order = keys(train.WindowDataset(droid, full_sequence=True, **limit))
    assert sorted(order) == every_step(LENGTHS)
    assert np.count_nonzero(np.diff([episode for episode, _ in order])) == 6


@pytest.mark.parametrize("modality", ["image", "video"])
def test_the_buffer_is_bounded_in_bytes(train, tmp_path, modality):
    root = write_droid("d", [150] * 3)

    def peak(limit):
        dataset = train.WindowDataset(root, full_sequence=True, input_modality=modality, decoder="pyav", **limit)
        tracemalloc.start()
        try:
            assert sum(1 for _ in dataset) == 450
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak({}) > 8e6
    assert peak({"buffer_bytes": 1_000_000}) < 2e6  # with the run and the sample in hand


@pytest.mark.parametrize("ranks", [1, 2, 3, 9])
@pytest.mark.parametrize("equal", [False, True])
def test_ranks_and_workers_never_overlap(train, droid, monkeypatch, caplog, ranks, equal):
    from types import SimpleNamespace

    found = {}
    for rank in range(ranks):
        dataset = train.WindowDataset(droid, rank=rank, world_size=ranks, equal_ranks=equal, **NUMBERS)
        for worker in range(3):
            info = SimpleNamespace(id=worker, num_workers=3)
            monkeypatch.setattr("robodata.train.datasets.get_worker_info", lambda info=info: info)
            found[rank, worker] = epoch(dataset, ranks)
        assert len(dataset) == sum(len(found[rank, worker]) for worker in range(3))
    together, whole = [key for part in found.values() for key in part], every_step(LENGTHS)
    assert len(set(together)) == len(together) == len(whole) - equal * (len(whole) % ranks)
    idle = sum(not any(found[rank, worker] for worker in range(3)) for rank in range(ranks))
    assert caplog.text.count("has no sample") == idle
    if equal:
        assert all(len(part) == len(found[0, worker]) for (_, worker), part in found.items())
    else:
        assert sum(len({episode for episode, _ in part}) for part in found.values()) == 7


@pytest.mark.parametrize(("start", "workers"), [(None, 2), ("spawn", 1)])
def test_persistent_workers_follow_the_epoch_after_the_main_process_has_decoded(train, droid_v3, start, workers):
    from torch.utils.data import DataLoader

    dataset = pickle.loads(pickle.dumps(train.WindowDataset(droid_v3)))
    alone = [sorted(epoch(dataset, number)) for number in range(2)]
    loader = DataLoader(
        dataset, None, num_workers=workers, persistent_workers=True, timeout=120, multiprocessing_context=start
    )
    for number in range(2):
        dataset.set_epoch(number)
        samples = list(loader)
        assert sorted(keys(samples)) == alone[number]
        assert [read_stamp(found["image"].numpy())[:2] for found in samples] == keys(samples)
        own = {key: found["future_actions"] for found in dataset for key in keys([found])}
        assert all(found["future_actions"].equal(own[key]) for found, key in zip(samples, keys(samples)))


def test_two_real_ranks_of_two_workers(droid_v3):
    tests = Path(__file__).parents[1]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment["PYTHONPATH"] = os.pathsep.join([str(tests), *filter(None, [os.environ.get("PYTHONPATH")])])
    command = [sys.executable, "-m", "support.ranks", droid_v3, Path("store").resolve()]
    ranks = [subprocess.Popen([*command, str(rank)], env=environment) for rank in range(2)]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (json.loads(Path(f"{rank}.json").read_text()) for rank in range(2))
    whole = every_step(LENGTHS)

    def steps(name):
        return sorted(tuple(key) for rank in (first, second) for batch in rank[name] for key in batch)

    assert steps("whole") == whole and first["whole"] and second["whole"]
    assert list(map(len, first["equal"])) == list(map(len, second["equal"]))
    assert len(set(steps("equal"))) == len(steps("equal")) == len(whole) - 1
    assert sorted(map(tuple, first["pickled"] + second["pickled"])) == whole
