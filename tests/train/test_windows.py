"""What a sample holds, against a plain statement of it and against lerobot."""

from pathlib import Path

import numpy as np
import pytest
from support import h2r, official, sample
from support.stamps import read_stamp
from support.training import EXTERIOR, JOINTS, LENGTHS, WRIST, every_step, keys, motion, write_droid

import robodata

pytestmark = pytest.mark.extras

STATES, ACTIONS = (np.concatenate(arrays) for arrays in zip(*(motion(*episode) for episode in enumerate(LENGTHS))))


def mapped(values, low, high):
    return np.clip(2 * (values - low) / np.where(high == low, 1, high - low) - 1, -1, 1)


def expected(episode, t, H, F):
    T = LENGTHS[episode]
    states, actions = (mapped(values, ACTIONS.min(0), ACTIONS.max(0)) for values in motion(episode, T))
    return {
        "proprioception": [states[max(i, 0)] for i in range(t - H + 1, t + 1)],
        "history_actions": [actions[i] if i >= 0 else np.zeros(8) for i in range(t - H, t)],
        "future_actions": [actions[i] if i < T else np.zeros(8) for i in range(t, t + F)],
        "proprioception_mask": [i >= 0 for i in range(t - H + 1, t + 1)],
        "history_mask": [i >= 0 for i in range(t - H, t)],
        "future_mask": [i < T for i in range(t, t + F)],
    }


@pytest.mark.parametrize("kind", ["WindowDataset", "IndexedWindowDataset"])
@pytest.mark.parametrize(("H", "F"), [(8, 8), (1, 1), (3, 50)])
def test_every_window_equals_the_plain_statement(train, droid_v3, kind, H, F):
    import torch

    lengths = {} if H == 8 else {"history_len": H, "future_len": F}
    samples = list(getattr(train, kind)(droid_v3, full_sequence=True, load_future_image=True, **lengths))
    assert sorted(keys(samples)) == every_step(LENGTHS)
    for found, (episode, t) in zip(samples, keys(samples)):
        for key, values in expected(episode, t, H, F).items():
            assert found[key].dtype == (torch.bool if key.endswith("mask") else torch.float32)
            np.testing.assert_allclose(found[key], np.array(values), atol=1e-6, err_msg=key, strict=False)
            assert found[key].shape == np.shape(values)
        assert found["instruction"] == f"task {episode}"
        assert (found["image"].dtype, found["image"].shape) == (np.uint8, (48, 64, 3))
        assert (read_stamp(found["image"]), read_stamp(found["image_wrist"])) == ((episode, t, 1), (episode, t, 0))
        assert read_stamp(found["future_image"]) == (episode, min(t + F, LENGTHS[episode] - 1), 1)


@pytest.mark.parametrize("decoder", ["pyav", "torchcodec"])
@pytest.mark.parametrize("full_sequence", [True, False])
def test_videos_match_proprioception(train, droid_v3, decoder, full_sequence):
    options = {"load_future_image": True, "future_image_mode": "last", "decoder": decoder}
    dataset = train.WindowDataset(
        droid_v3, input_modality="video", history_len=5, full_sequence=full_sequence, **options
    )
    samples = list(dataset)
    assert len(samples) == len(dataset) > 0
    for found, (episode, t) in zip(samples, keys(samples)):
        assert not {"image", "image_wrist"} & set(found)
        for key, camera in (("video", 1), ("video_wrist", 0)):
            assert list(map(read_stamp, found[key])) == [(episode, max(i, 0), camera) for i in range(t - 4, t + 1)]
        assert read_stamp(found["future_image"]) == (episode, LENGTHS[episode] - 1, 1)


def test_a_sample_can_be_changed_in_place(train, droid):
    options = {"full_sequence": True, "load_future_image": True, "future_len": 1, "length": 2}
    for found in train.WindowDataset(droid, **options):
        ((episode, t),) = keys([found])
        for key, values in expected(episode, t, 8, 1).items():
            np.testing.assert_allclose(found[key], np.array(values), atol=1e-6)
            found[key].zero_()
        for key in ("image", "future_image"):
            assert read_stamp(found[key])[0] == episode
            found[key][:] = 0


@pytest.mark.lerobot
def test_windows_agree_with_lerobots_delta_timestamps(train, droid_v3):
    history, around = [i / 2 for i in range(-2, 1)], [i / 2 for i in range(-3, 4)]
    deltas = {"observation.state": history, "action": around, EXTERIOR: history}
    theirs = official.load(droid_v3, "torchcodec", delta_timestamps=deltas, return_uint8=True)
    options = {"history_len": 3, "future_len": 4, "input_modality": "video", "normalization": "none"}
    ours = train.IndexedWindowDataset(droid_v3, full_sequence=True, **options)
    assert len(ours) == len(theirs) - 1
    for found in ours:
        item = theirs[sum(LENGTHS[: found["episode_index"]]) + found["frame_index"]]
        assert found["proprioception"].equal(item["observation.state"])
        assert found["proprioception_mask"].equal(~item["observation.state_is_pad"])
        real = np.concatenate([found["history_mask"], found["future_mask"]])
        assert np.array_equal(real, ~item["action_is_pad"])
        actions = np.concatenate([found["history_actions"], found["future_actions"]])
        assert np.array_equal(actions[real], item["action"][real])
        assert np.array_equal(found["video"], item[EXTERIOR].permute(0, 2, 3, 1))
        assert np.array_equal(found["video_wrist"][-1], item[WRIST].permute(1, 2, 0))
        assert found["instruction"] == item["task"]


def test_a_raw_recording_needs_no_conversion(train):
    folder = h2r.write_h2r("raw", [6, 9])
    with pytest.raises(robodata.UsageError, match='wrist_camera=, or pass view_mode="single"'):
        train.WindowDataset(folder)
    samples = list(train.WindowDataset(folder, wrist_camera="human", full_sequence=True, normalization="none"))
    assert sorted(keys(samples)) == every_step([6, 9])
    for found, key in zip(samples, keys(samples)):
        assert (read_stamp(found["image"]), read_stamp(found["image_wrist"])) == ((*key, 1), (*key, 0))
        assert tuple(found["proprioception"][-1, :2].tolist()) == key


def test_a_real_recording_gives_the_same_samples_in_both_layouts(train):
    options = {"view_mode": "single", "length": 1}
    old = list(train.WindowDataset(sample("lerobot/g1_v21"), decoder="pyav", **options))
    new = list(train.WindowDataset(sample("lerobot/g1_v30"), decoder="torchcodec", **options))
    assert len(old) == len(new) > 0
    for ours, theirs in zip(old, new):
        assert all(np.array_equal(ours[key], theirs[key]) for key in ours)


@pytest.mark.parametrize("first", ["pour the café", "pour the café".encode()])
def test_the_first_language_instruction_is_the_instruction(train, first):
    def instruct(episode, columns):
        columns["language_instruction"] = [first, first[:4], first[:4]]

    dataset = train.WindowDataset(write_droid("d", [3], change=instruct), full_sequence=True)
    assert [found["instruction"] for found in dataset] == ["pour the café"] * 3


def test_an_empty_instruction_is_pointed_out_and_can_be_labelled(train, caplog):
    root = write_droid("d", [2, 2], change=lambda n, columns: columns.update(language_instruction=["go" * n] * 2))
    assert [found["instruction"] for found in train.IndexedWindowDataset(root)] == ["", "go"]
    assert "the instruction is empty in 1 episode: 0." in caplog.text
    Path("tasks.json").write_text('{"0": "wipe"}')
    dataset = train.IndexedWindowDataset(root, describe=robodata.Describe(tasks="tasks.json"))
    assert [found["instruction"] for found in dataset] == ["wipe", "go"]


def test_a_task_that_changes_is_that_of_the_step(train):
    root = write_droid("d", [3, 3], (), change=lambda _, columns: columns.update(task_index=np.array([0, 0, 1])))
    dataset = train.IndexedWindowDataset(root, full_sequence=True, input_modality="none", length=1)
    assert [found["instruction"] for found in dataset] == ["task 0", "task 0", "task 1"]


@pytest.mark.parametrize(
    ("names", "options", "chosen"),
    [
        (["left_wrist", "right_wrist", "top", "side"], {}, ["top", "left_wrist"]),
        (["left_wrist", "right_wrist"], {}, ["right_wrist", "left_wrist"]),
        (["handheld", "robot0_eye_in_hand"], {}, ["handheld", "robot0_eye_in_hand"]),
        (["wrist", "top", "side"], {"camera": "side"}, ["side", "wrist"]),
        (["a", "b"], {"wrist_camera": "a"}, ["b", "a"]),
        (["wrist", "top"], {"view_mode": "single"}, ["top"]),
        (["wrist"], {"view_mode": "single"}, ["wrist"]),
    ],
)
def test_cameras_are_found_by_name(train, names, options, chosen):
    dataset = train.IndexedWindowDataset(write_droid("d", [2], [f"observation.images.{n}" for n in names]), **options)
    assert dataset.cameras == tuple(f"observation.images.{name}" for name in chosen)
    pictures = [value for key, value in dataset[0].items() if key.startswith("image")]
    assert [names[read_stamp(picture)[2]] for picture in pictures] == chosen


def bounds(scale):
    return np.array([scale.low, scale.high])


@pytest.mark.parametrize(("normalization", "levels"), [("min_max", [0, 1]), ("quantile", [0.01, 0.99])])
@pytest.mark.parametrize("share", [None, True, False])
def test_statistics_are_those_of_the_whole_dataset(train, droid, normalization, levels, share):
    dataset = train.IndexedWindowDataset(droid, normalization=normalization, share_statistics=share, length=1)
    state = np.quantile(STATES if share is False else ACTIONS, levels, axis=0)
    np.testing.assert_allclose(bounds(dataset.statistics.action), np.quantile(ACTIONS, levels, axis=0), atol=1e-6)
    np.testing.assert_allclose(bounds(dataset.statistics.state), state, atol=1e-6)
    found = dataset[0]
    np.testing.assert_allclose(found["proprioception"][-1], mapped(STATES[found["frame_index"]], *state), atol=1e-6)


@pytest.mark.parametrize(
    ("names", "share", "source"),
    [
        (JOINTS[::-1], None, lambda states, actions: actions[:, ::-1]),
        (list("abcdefgh"), None, lambda states, actions: states),
        (None, None, lambda states, actions: states),
        (None, True, lambda states, actions: actions),
    ],
)
def test_statistics_are_shared_by_joint_name(train, names, share, source):
    root = write_droid("d", [9], (), action_names=names)
    statistics = train.WindowDataset(root, input_modality="none", share_statistics=share).statistics
    values = source(*motion(0, 9))
    assert np.array_equal(bounds(statistics.state), [values.min(0), values.max(0)])


def test_sharing_across_units_is_pointed_out(train, droid, caplog):
    train.WindowDataset(droid)
    assert "share_statistics" not in caplog.text
    root = write_droid("d", [9], (), change=lambda _, columns: columns.update(action=columns["action"] / 57))
    train.WindowDataset(root, input_modality="none")
    assert "share_statistics=False" in caplog.text


def test_saved_statistics_undo_the_mapping(train, droid):
    import torch

    train.WindowDataset(droid).statistics.save("statistics.json")
    statistics = train.Statistics.load("statistics.json")
    found = train.IndexedWindowDataset(droid, full_sequence=True, statistics=statistics)[0]["future_actions"]
    restored = statistics.action.unnormalize(found[None])
    assert restored.dtype == torch.float32
    np.testing.assert_allclose(restored[0], ACTIONS[:8], atol=1e-5)
    np.testing.assert_allclose(statistics.action.unnormalize(found.numpy()), ACTIONS[:8], atol=1e-5)
    np.testing.assert_allclose(statistics.action.normalize(restored[0]), found, atol=1e-5)

    given = train.Statistics(action=train.Scale([-4] * 8, [4] * 8))
    found = train.IndexedWindowDataset(droid, full_sequence=True, statistics=given)[0]
    np.testing.assert_allclose(found["future_actions"], ACTIONS[:8] / 4, atol=1e-6)
    assert np.array_equal(found["proprioception"][-1], STATES[0])
    with pytest.raises(robodata.UsageError, match="8 dimensions"):
        statistics.action.unnormalize(torch.zeros(8, 1))
    with pytest.raises(robodata.DataError, match=r"info\.json: is not a file that"):
        train.Statistics.load(droid / "meta/info.json")
