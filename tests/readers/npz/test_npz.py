import json
from pathlib import Path

import numpy as np
import pytest
from support import digests
from support import robodata as command
from support.h2r import HUMAN, write_h2r
from support.motions import TOP, arrays_of, planned, write_npz
from support.stamps import stamps

import robodata
from robodata import Choose, DataError, Describe, UsageError
from robodata.episode import ACTION, STATE, Camera

ROWS = np.arange(24, dtype=np.float32).reshape(6, 4)
AT_30 = Describe(src_fps=30)


def save(name, compressed=False, **arrays):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    (np.savez_compressed if compressed else np.savez)(name, **arrays)


@pytest.mark.parametrize("compressed", [False, True])
def test_usual_keys_with_one_observation_more_than_actions(compressed):
    for number in (10, 2):
        arrays = {"observations": ROWS + number, "actions": ROWS[:5, :2], "rewards": ROWS[:5, 0], "seed": 3}
        save(f"cups/run_{number}.npz", compressed, images=stamps(number, 6), force=ROWS[:5], **arrays)
    episodes, notices = planned("cups", describe=AT_30)
    assert [(episode.ref.number, episode.length, episode.tasks[0]) for episode in episodes] == [
        (2, 5, "cups"),
        (10, 5, "cups"),
    ]
    assert set(episodes[1].columns) == {STATE, ACTION, "next.reward", "observation.force"}
    assert np.array_equal(episodes[1].columns[STATE], ROWS[:5] + 10)
    frames = episodes[1].cameras["observation.images.images"]
    assert np.array_equal(arrays_of(frames), stamps(10, 5))
    assert np.array_equal([picture.to_ndarray() for picture in frames.read([1, 1, 4])], stamps(10, 5)[[1, 1, 4]])
    assert "the last row of observations, images follows the last action" in notices
    assert episodes[0].ref.fields == {"seed": 3}


def test_a_mapping_names_joins_and_overrides():
    pictures = np.asfortranarray(stamps(0, 6).transpose(0, 3, 1, 2))
    save("in/a.npz", q=ROWS.astype(">f4"), g=ROWS[:, 0], u=ROWS, c=pictures, says=np.array([b"up"] * 3 + [b"down"] * 3))
    describe = Describe(src_fps=30, map=["state=q+g", "action=u", "top=c", "task=says"])
    (episode,), _ = planned("in", describe=describe)
    assert np.array_equal(episode.columns[STATE], ROWS[:, [0, 1, 2, 3, 0]])
    assert np.array_equal(arrays_of(episode.cameras[TOP]), stamps(0, 6))
    assert list(episode.tasks) == ["up"] * 3 + ["down"] * 3
    with pytest.raises(UsageError, match="unknown --map key 'sais'"):
        robodata.open("in", Describe(map="task=sais"))


def test_the_trajs_layout_is_read_in_numeric_order():
    for number in (10, 9, 3):
        save(f"in/ep{number}.npz", positions=ROWS[:, :3], gripper=ROWS[:, 3], actions=ROWS, pos=np.arange(6.0))
    Path("in/index.json").write_text(json.dumps({"task": "stack", "episodes": ["ep10", "ep9"]}))
    episodes, notices = planned("in", describe=AT_30)
    assert [(episode.ref.number, episode.tasks[0]) for episode in episodes] == [(9, "stack"), (10, "stack")]
    assert np.array_equal(episodes[0].columns[STATE], ROWS)
    assert "does not list them: ep3.npz" in notices
    with pytest.raises(DataError, match="--src-fps"):
        planned("in")


def test_depth_and_grey_pictures():
    save("in/0.npz", actions=ROWS, depth=np.ones((6, 8, 10, 1), np.float32), ir=np.ones((6, 8, 10), np.uint8))
    assert robodata.open("in").schema.cameras == {
        "observation.images.depth": Camera(10, 8, depth_unit="m"),
        "observation.images.ir": Camera(10, 8),
    }


def test_every_bad_file_is_named_at_once():
    for number in range(7):
        save(f"in/ep{number}.npz", state=ROWS, actions=ROWS)
    save("in/ep0.npz", state=np.array([{"q": 1}] * 6), actions=ROWS)
    save("in/ep1.npz", state=ROWS[:3], actions=ROWS)
    Path("in/ep2.npz").write_bytes(Path("in/ep2.npz").read_bytes()[:200])
    save("in/ep3.npz", state=ROWS[:0], actions=ROWS[:0])
    with pytest.raises(DataError) as raised:
        planned("in", describe=AT_30)
    for cause in (
        "ep0.npz: state holds pickled Python objects",
        "ep1.npz: state has 3 frames, but actions has 6",
        "ep2.npz: is damaged",
        "ep3.npz: the episode has no frames",
    ):
        assert cause in str(raised.value)


def test_a_pickled_extra_can_be_dropped():
    save("in/ep0.npz", state=ROWS, actions=ROWS, infos=np.array([{}] * 6))
    with pytest.raises(DataError, match=r"--drop observation\.infos"):
        planned("in", describe=AT_30)
    (episode,), _ = planned("in", describe=AT_30, choose=Choose(drop="observation.infos"))
    assert set(episode.columns) == {STATE, ACTION}


def test_files_of_different_rates_are_not_read_as_one():
    save("in/ep0.npz", actions=ROWS, fps=30)
    save("in/ep1.npz", actions=ROWS, fps=15)
    with pytest.raises(DataError, match="differ in rate"):
        planned("in")


def test_written_npz_reads_back_whole_and_serves_as_trajs():
    write_h2r("h2r", [7, 9, 5])
    command("convert", "h2r", "--to", "npz", "--episodes", "1-2", "--task", "pour", "-o", "whole")
    index = json.loads(Path("whole/index.json").read_text())
    assert (index["task"], index["episodes"]) == ("pour", ["ep1", "ep2"])
    original, again = robodata.open("h2r"), robodata.open("whole")
    assert again.schema == original.schema
    first, second = original.read(original.episodes[1]), again.read(again.episodes[0])
    assert all(np.array_equal(second.columns[key], values) for key, values in first.columns.items())
    with np.load("whole/ep1.npz") as file:
        assert np.array_equal(file[HUMAN], stamps(1, 9))
        assert np.array_equal(file["actions"], first.columns[ACTION])

    before = digests("h2r")
    command("resample", "h2r", "--arm", "speed_1.5", "--to", "npz", "--cameras", "none", "-o", "trajs")
    direct, through = planned("h2r", arm="speed_3")[0], planned("h2r", arm="stride_2", trajs="trajs")[0]
    for a, b in zip(direct, through, strict=True):
        assert np.array_equal(a.columns[STATE], b.columns[STATE])
        assert np.array_equal(arrays_of(a.cameras[HUMAN]), arrays_of(b.cameras[HUMAN]))
    assert digests("h2r") == before


def test_rewards_with_a_row_for_the_reset_lose_that_row_and_keep_the_last():
    arrays = {"obs": np.arange(4.0), "actions": np.zeros(3), "rewards": np.arange(4.0), "dones": np.arange(4) == 3}
    (episode,), notices = planned(write_npz("in", [arrays]))
    assert episode.columns[STATE][:, 0].tolist() == [0, 1, 2]
    assert episode.columns["next.reward"][:, 0].tolist() == [1, 2, 3]
    assert episode.columns["next.done"][:, 0].tolist() == [False, False, True]
    assert "the first row of rewards, dones" in notices


@pytest.mark.parametrize("top", [1, 255])
def test_float_pictures_of_either_scale(top):
    pictures = stamps(0, 3)
    floats = (pictures / (255 / top)).astype(np.float32).transpose(0, 3, 1, 2)
    (episode,), _ = planned(write_npz("in", [{"actions": np.zeros(3), "image": floats}]))
    assert np.array_equal(arrays_of(episode.cameras["observation.images.image"]), pictures)


def test_a_file_that_may_hold_several_episodes_is_said():
    assert "save one file for each" in planned(write_npz("in", [np.zeros((3, 20, 4))]))[1]


def test_pictures_of_labels_are_kept_only_when_mapped():
    write_npz("in", [{"actions": np.zeros(3), "segmentation": np.zeros((3, 16, 16), np.uint8)}])
    (episode,), notices = planned("in")
    assert not episode.cameras
    assert "blur their labels: segmentation" in notices
    assert planned("in", describe=Describe(map=("labels=segmentation",)))[0][0].cameras
