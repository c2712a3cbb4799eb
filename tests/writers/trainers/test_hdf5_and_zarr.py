import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.recordings import Cam
from support.stamps import read_stamp
from support.trainers import (
    ALOHA,
    LENGTHS,
    action_of,
    blocks,
    convert,
    load_with,
    pinned_packages,
    state_of,
    tasks_of,
    write_robot,
)

from robodata import DataError, UsageError, validate
from robodata.writers.trainers import zarr


@pytest.mark.extras
def test_robomimics_dataset_reads_each_split():
    write_robot(extra={"next.reward": lambda episode, length: np.arange(length, dtype=np.float32)})
    convert("robomimic", "compress=true", val=1)
    loaded = load_with("sequence_dataset", "out/demos.hdf5", paths=pinned_packages())
    seen = {}
    for mask, samples in loaded.items():
        for sample in samples:
            episode, frame, camera = read_stamp(sample["obs"]["wrist"][0])
            rows = np.minimum([frame, frame + 1], LENGTHS[episode] - 1)
            assert (sample["actions"] == action_of(episode, LENGTHS[episode])[rows]).all()
            assert (sample["obs"]["state"] == state_of(episode, LENGTHS[episode])[rows]).all()
            assert (camera, sample["rewards"].tolist()) == (1, rows.tolist())
            seen.setdefault((episode, mask), []).append(frame)
    assert [frames for _, frames in sorted(seen.items())] == [list(range(length)) for length in LENGTHS]
    assert sorted(mask for _, mask in seen) == ["train", "train", "valid"]
    config = json.loads(blocks("out", "json")[0])
    assert config["observation"]["modalities"]["obs"] == {"low_dim": ["state"], "rgb": ["front", "wrist"]}


@pytest.mark.extras
def test_zarr_2_reads_the_replay_buffer(monkeypatch):
    monkeypatch.setattr(zarr, "_CHUNK_BYTES", 100)  # so that chunks end within episodes
    write_robot(cameras=("front",), extra={"observation.contact": lambda episode, length: np.zeros(length, bool)})
    convert("zarr")
    arrays = load_with("zarr_2", "out/replay_buffer.zarr", paths=pinned_packages())
    assert arrays["attrs"] == {"fps": 30, "robot_type": "arm"}
    assert arrays["meta/episode_ends"].tolist() == [7, 12, 18]
    assert np.array_equal(arrays["data/action"], np.vstack([action_of(*pair) for pair in enumerate(LENGTHS)]))
    assert np.array_equal(arrays["data/state"], np.vstack([state_of(*pair) for pair in enumerate(LENGTHS)]))
    assert np.array_equal(arrays["data/contact"], np.zeros((18, 1), bool))
    assert arrays["data/task"].tolist() == [text for pair in enumerate(LENGTHS) for text in tasks_of(*pair)]
    frames = [(episode, frame, 0) for episode, length in enumerate(LENGTHS) for frame in range(length)]
    assert list(map(read_stamp, arrays["data/img"])) == frames


def test_aloha_episodes_are_padded_to_one_length():
    write_robot(lengths=(4, 2), widths=(14, 14), names=ALOHA, cameras=("top",))
    with pytest.raises(DataError, match=r"have 2 to 4 frames, and ACT needs one length\s+pass --to-option length=4"):
        convert("aloha", dry_run=True)
    with pytest.raises(DataError, match=r"1 episode \(0\) would not fit into 3 frames"):
        convert("aloha", "length=3", dry_run=True)
    assert convert("aloha", "length=4").warnings == ()
    assert validate("out", "robot", deep=True).findings == ()
    with h5py.File("out/episode_1.hdf5") as file:
        assert not file.attrs["sim"]
        assert np.array_equal(file["action"], action_of(1, 2, 14)[[0, 1, 1, 1]])
        assert np.array_equal(file["observations/qpos"], state_of(1, 2, 14)[[0, 1, 1, 1]])
        assert np.array_equal(file["observations/qvel"], np.zeros((4, 14)))
        assert [read_stamp(image)[1] for image in file["observations/images/top"]] == [0, 1, 1, 1]


def test_what_act_cannot_take_is_said_before_the_work():
    write_robot(lengths=(2,), cameras={"a": Cam(), "b": Cam(size=(32, 24))})
    with pytest.raises(DataError, match="its cameras are 64x48, 32x24, and ACT needs one size"):
        convert("aloha", dry_run=True)
    assert "ACT's code is fixed to 14" in convert("aloha", size="32x24", dry_run=True).warnings[0]
    with pytest.raises(UsageError, match="length takes any or a number"):
        convert("aloha", "length=longest")


def test_lengths_that_show_only_while_writing_get_a_warning():
    write_robot(lengths=(4, 2), cameras=("top",))
    convert("rlds", output="rlds")
    result = convert("aloha", source="rlds")
    assert any("the episodes have 2 to 4 frames" in warning for warning in result.warnings)
    assert Path("out/episode_1.hdf5").exists()
