import json
from pathlib import Path

import numpy as np
import pytest
from support import hdf5
from support.stamps import read_stamp, stamps
from support.tfds import read_with_tfds, records
from support.trainers import ALOHA_CAMERAS, LENGTHS, action_of, convert, state_of, tasks_of, write_robot

from robodata import DataError
from robodata.writers.trainers.rlds import shards


def test_tfds_reads_every_step():
    extra = {
        "observation.force": lambda episode, length: np.full((length, 2, 3), 0.1),
        "next.reward": lambda episode, length: np.arange(length, dtype=np.float32),
        "is_first": lambda episode, length: np.zeros(length, bool),
    }
    root = write_robot(extra=extra)
    rows = [{**json.loads(line), "success": True} for line in (root / "meta/episodes.jsonl").read_text().splitlines()]
    (root / "meta/episodes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    convert("rlds", val=1, data_file_mb=0.01)
    assert len(list(Path("out/robot/1.0.0").glob("robot-train.tfrecord-0000?-of-00002"))) == 2
    splits = read_with_tfds("out/robot/1.0.0")
    assert {name: len(episodes) for name, episodes in splits.items()} == {"train": 2, "val": 1}
    seen = []
    for episode in (*splits["train"], *splits["val"]):
        steps = list(episode["steps"])
        seen.append(number := read_stamp(steps[0]["observation"]["front"])[0])
        length = LENGTHS[number]
        assert episode["episode_metadata"] == {"success": True}
        assert [read_stamp(step["observation"]["wrist"]) for step in steps] == [(number, at, 1) for at in range(length)]
        assert np.array_equal([step["action"] for step in steps], action_of(number, length))
        assert np.array_equal([step["observation"]["state"] for step in steps], state_of(number, length))
        assert np.array_equal([step["observation"]["force"] for step in steps], np.full((length, 2, 3), 0.1))
        assert [step["language_instruction"].decode() for step in steps] == tasks_of(number, length)
        flags = [[step[key] for key in ("is_first", "is_last", "is_terminal", "reward", "discount")] for step in steps]
        assert flags == [[at == 0, at == length - 1, at == length - 1, at, 1] for at in range(length)]
    assert sorted(seen) == [0, 1, 2]


@pytest.mark.parametrize(
    ("preset", "source", "name", "cameras"),
    [
        ("libero", {"widths": (8, 7), "cameras": ("wrist", "front")}, "robot", {"wrist_image": 0, "image": 1}),
        (
            "aloha",
            {"widths": (14, 14), "cameras": ALOHA_CAMERAS},
            "aloha_robot",
            {"image": 0, "left_wrist_image": 1, "right_wrist_image": 2},
        ),
    ],
)
def test_presets_give_the_keys_of_openvla_oft(preset, source, name, cameras):
    write_robot(lengths=(2,), **source)
    convert("rlds", f"preset={preset}")
    observation = read_with_tfds(f"out/{name}/1.0.0")["train"][0]["steps"][0]["observation"]
    assert {key: read_stamp(image)[2] for key, image in observation.items() if key != "state"} == cameras


def write_jpegs(files):
    arrays = {"action": action_of(0, 3), "state": state_of(0, 3), "top_image": hdf5.padded(files)}
    hdf5.write(Path("raw/episode_0.hdf5"), arrays)


@pytest.mark.parametrize(
    ("options", "flags", "is_copied"),
    [
        ((), {}, True),
        ((), {"arm": "stride_2", "src_fps": 10}, True),
        (("quality=50",), {}, False),
        ((), {"color": "bgr"}, False),
        ((), {"size": "32x24"}, False),
    ],
)
def test_jpegs_are_copied_unless_they_must_change(options, flags, is_copied):
    write_jpegs(files := hdf5.picture_files(stamps(0, 3)))
    convert("rlds", *options, source="raw", task="look", **flags)
    (record,) = records("out/raw/1.0.0/raw-train.tfrecord-00000-of-00001")
    assert (bytes(files[2]) in record) == is_copied


def test_a_broken_jpeg_is_not_passed_on():
    files = hdf5.picture_files(stamps(0, 3))
    write_jpegs([files[0], files[1][:-200], files[2]])
    with pytest.raises(DataError, match="1 cannot be decoded"):
        convert("rlds", source="raw", task="look")


def test_an_episode_too_large_for_a_record_is_refused(monkeypatch):
    monkeypatch.setattr(shards, "_MOST_STEP_BYTES", 3000)
    write_robot(lengths=(3,))
    with pytest.raises(DataError, match="that one RLDS episode can hold"):
        convert("rlds")


@pytest.mark.parametrize(("name", "right"), [("My-Robot", "my_robot"), ("3d", "data_3d"), ("../up", "up")])
def test_a_name_that_tfds_refuses(name, right):
    write_robot(lengths=(2,), cameras=("front",))
    with pytest.raises(DataError, match=f"TFDS takes (.|\n)*pass --name {right}"):
        convert("rlds", name=name)


def test_a_folders_name_is_made_valid():
    write_robot("2024-Pick Cube", lengths=(2,), cameras=("front",))
    convert("rlds", source="2024-Pick Cube")
    assert len(read_with_tfds("out/data_2024_pick_cube/1.0.0")["train"]) == 1


def test_episodes_without_text_are_refused_or_skipped():
    write_robot(lengths=(2, 2), cameras=("front",), task=lambda episode, frame: " " if episode else "pick")
    with pytest.raises(DataError, match=r"1 episode without task text \(1\), which OpenVLA would skip"):
        convert("rlds", dry_run=True)
    assert convert("rlds", on_error="skip").episodes == 1


def test_a_preset_that_does_not_fit_is_refused():
    write_robot(lengths=(2,))
    with pytest.raises(DataError) as refusal:
        convert("rlds", "preset=aloha")
    assert "action has 6 columns, and the aloha preset takes 14" in str(refusal.value)
    assert "no camera fits left_wrist_image, right_wrist_image" in str(refusal.value)


def test_a_last_action_of_zeros_is_not_taken_for_a_placeholder():
    def action(episode, length):
        return np.repeat(np.append(np.linspace(1, 1.1, length - 1), 0)[:, None], 6, axis=1).astype(np.float32)

    write_robot(lengths=(8,), cameras=(), extra={"action": action})
    convert("rlds", verify=True)
    assert convert("npz", source="out", output="back").frames == 8
