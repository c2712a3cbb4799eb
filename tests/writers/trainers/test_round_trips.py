"""What holds for every trainer's output: it reads back as it was written, verifies, and can be sharded."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import advice, digests, robodata
from support.plain import Plain
from support.stamps import read_stamp
from support.trainers import LENGTHS, SO100, action_of, convert, state_of, tasks_of, write_robot

from robodata import DataError, UsageError, validate
from robodata.plan import units

OPTIONS = {"gr00t": (), "openpi": (), "rlds": (), "robomimic": (), "aloha": ("length=any",), "zarr": ()}
ARRAY_FORMATS = ("rlds", "robomimic", "aloha", "zarr")
EXTRA = {
    "observation.force": lambda episode, length: np.arange(length * 6).reshape(length, 2, 3) + 1e-9 * episode,
    "observation.contact": lambda episode, length: np.arange(length) % 2 == 0,
    "next.reward": lambda episode, length: np.arange(length, dtype=np.float32),
    "action.mode": lambda episode, length: np.full(length, -(episode << 40)),
    "comment": lambda episode, length: np.array(["é" * (episode + frame) for frame in range(length)]),
}


def with_fields_and_splits(root):
    rows = [json.loads(line) for line in (root / "meta/episodes.jsonl").read_text().splitlines()]
    for row, fields in zip(rows, [{"success": True, "tags": ["a"]}, {"success": False}, {"success": True}]):
        row.update(fields, operator="Ann", score=0.1)
    (root / "meta/episodes.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    info = json.loads((root / "meta/info.json").read_text())
    (root / "meta/info.json").write_text(json.dumps({**info, "splits": {"train": "0:2", "validation": "2:3"}}))


@pytest.mark.parametrize("to", OPTIONS)
def test_an_output_reads_back_as_it_was_written(to):
    with_fields_and_splits(write_robot(extra=EXTRA))
    convert(to, *OPTIONS[to], verify=True)
    assert validate("out", "robot", deep=True).findings == ()
    convert("lerobot", source="out", output="back", images=True, verify=True)
    convert("lerobot", output="direct", images=True)

    back, direct = Plain("back"), Plain("direct")
    assert {key: back.info[key] for key in ("fps", "robot_type", "splits", "features")} == {
        key: direct.info[key] for key in ("fps", "robot_type", "splits", "features")
    }
    assert back.info["features"]["action"]["names"] == list(SO100)
    for key in EXTRA:
        assert back.rows[key].to_pylist() == direct.rows[key].to_pylist(), key
    for key, values_of in (("observation.state", state_of), ("action", action_of)):
        assert back.rows[key].to_pylist() == np.vstack([values_of(*pair) for pair in enumerate(LENGTHS)]).tolist()
    assert back.tasks() == [text for pair in enumerate(LENGTHS) for text in tasks_of(*pair)]
    fields = [(row["success"], row["tags"], row["operator"], row["score"]) for row in back.episodes]
    assert fields == [(True, ["a"], "Ann", 0.1), (False, None, "Ann", 0.1), (True, None, "Ann", 0.1)]
    frames = [(episode, frame, 1) for episode, length in enumerate(LENGTHS) for frame in range(length)]
    assert list(map(read_stamp, back.pictures("observation.images.wrist"))) == frames


@pytest.mark.parametrize("to", ["openpi", "rlds"])
def test_shards_give_the_files_of_one_run(to):
    write_robot(cameras=("front",))
    convert(to, output="whole")
    for shard in ("0/2", "1/2"):
        convert(to, shard=shard)
    robodata("finalize", "out")
    assert {**digests("out"), "meta/robodata.json": ""} == {**digests("whole"), "meta/robodata.json": ""}


@pytest.mark.parametrize("to", OPTIONS)
def test_a_resumed_run_gives_the_files_of_one_run(to, monkeypatch):
    monkeypatch.setattr(units, "_LEAST_SECONDS", 0)  # a unit for each episode, unless the video is copied
    write_robot(cameras=("front",))
    convert(to, *OPTIONS[to], output="whole", size="32x24")
    convert(to, *OPTIONS[to], shard="0/2", size="32x24")
    result = convert(to, *OPTIONS[to], size="32x24")
    assert 0 < result.resumed_units < result.units
    assert digests("out") == digests("whole")


@pytest.mark.parametrize("to", ARRAY_FORMATS)
def test_a_skipped_episode_leaves_nothing_behind(to):
    root = write_robot()
    video = root / "videos/chunk-000/observation.images.wrist/episode_000001.mp4"
    data = bytearray(video.read_bytes())
    start, end = data.index(b"mdat") + 4, data.index(b"moov") - 4
    data[start:end] = bytes(end - start)
    video.write_bytes(data)
    result = convert(to, *OPTIONS[to], on_error="skip", size="32x24", arm="stride_2", verify=True)
    assert (result.episodes, len(result.skipped)) == (2, 1)


@pytest.mark.parametrize("to", ARRAY_FORMATS)
def test_depth_is_kept_exactly(to):
    depth = np.random.default_rng(0).integers(0, 65536, (4, 24, 32), np.uint16)
    Path("raw").mkdir()
    with h5py.File("raw/episode_0.hdf5", "w") as file:
        file["action"], file["state"], file["top_depth"] = action_of(0, 4), state_of(0, 4), depth
        file["top_rgb"], file.attrs["fps"] = np.zeros((4, 24, 32, 3), np.uint8), 10
    convert(to, source="raw", depth=True, task="look", verify=True)
    convert("npz", source="out", output="back", depth=True)
    with np.load("back/ep0.npz") as arrays:
        assert (arrays["observation.images.top_depth"] == depth).all()
    assert (
        json.loads(Path("back/index.json").read_text())["arrays"]["observation.images.top_depth"]["depth_unit"] == "mm"
    )


@pytest.mark.parametrize("to", OPTIONS)
def test_odd_names_stay_text(to):
    odd = 'a"b `$(x)`=;/é\n```'
    write_robot(cameras=("front",), extra={odd: lambda episode, length: np.ones(length, np.float32)})
    convert(to, *OPTIONS[to], rename=f"observation.images.front=x{odd.replace('=', '')}", verify=True)
    guide = Path("out/TRAINING.md").read_text()
    assert "$(x)`" not in "".join(guide.split("```")[::2]) and guide.count("\n```") % 2 == 0
    for config in Path("out").glob("*.py"):
        compile(config.read_text(), config.name, "exec")


@pytest.mark.parametrize("to", OPTIONS)
def test_a_source_without_actions_is_refused(to):
    write_robot(lengths=(3,))
    with pytest.raises(DataError, match=f"has no action, and --to {to} needs a vector"):
        convert(to, drop="action")


@pytest.mark.parametrize("to", ARRAY_FORMATS)
def test_encoder_flags_are_refused(to):
    write_robot(lengths=(3,))
    with pytest.raises(UsageError, match="holds no video"):
        convert(to, codec="h264")


def test_a_map_of_the_users_sets_the_side_files_aside():
    write_robot(lengths=(3,))
    convert("robomimic")
    convert("lerobot", source="out", output="back", map="state=actions", cameras="none")
    assert Plain("back").rows["observation.state"].to_pylist() == action_of(0, 3).tolist()


def test_an_output_that_was_edited_is_still_read():
    write_robot(lengths=(3, 3))
    convert("aloha")
    Path("out/episode_1.hdf5").unlink()
    with h5py.File("out/episode_0.hdf5", "r+") as file:
        del file["observations/images/wrist"]
    result = convert("npz", source="out", output="back")
    assert result.episodes == 1
    assert any("no longer fits" in warning for warning in result.warnings)


def test_sources_of_two_rates_are_refused():
    write_robot(lengths=(2,), cameras=())
    write_robot("slow", lengths=(2,), cameras=(), fps=15)
    with pytest.raises(DataError, match=r"the sources have 15, 30\s+pass --fps 15"):
        convert("robomimic", source=["robot", "slow"])


@pytest.mark.parametrize("to", OPTIONS)
def test_edits_splits_and_transforms_verify(to):
    write_robot(cameras=("front",))
    Path("edits.csv").write_text("episode,start,end,task,success\n0,1,4,lift,no\n0,4,7,drop,yes\n")
    transforms = ["action[0:5]=deg2rad", "front=flip(horizontal)"]
    options = ["length=6"] * (to == "aloha")
    with advice.paused():
        assert convert(to, *options, edits="edits.csv", val=1, transform=transforms, verify=True).episodes == 4


@pytest.mark.parametrize("to", ARRAY_FORMATS)
def test_an_episode_is_traced_through_an_output_to_its_recording(to):
    write_robot(cameras=("front",))
    convert(to, *OPTIONS[to], output="exports/out", val=1)
    convert("lerobot", source="exports/out", output="back", images=True)
    result = validate("back", "robot")
    assert result.findings == ()
    assert any("Compared 3 of 3 episodes with robot" in line for line in result.checked)


@pytest.mark.parametrize("to", ["rlds", "robomimic"])
def test_the_parts_of_a_recording_stay_on_one_side_of_a_later_val(to):
    write_robot(lengths=(6, 6), cameras=())
    Path("edits.csv").write_text("episode,start,end,task\n0,0,3,lift\n0,3,6,drop\n1,0,3,lift\n1,3,6,drop\n")
    with advice.paused():
        convert(to, edits="edits.csv")
        result = convert("lerobot", source="out", output="back", val=3)
    assert any("the parts of one recording stay together" in warning for warning in result.warnings)


def test_actions_of_an_aloha_output_are_not_judged_file_by_file():
    """The first episode's actions look like changes, and the others' like targets."""

    def state(episode, length):
        return 5 + np.cumsum(action_of(episode, length) / 10, axis=0)

    def action(episode, length):
        following = np.vstack([state(episode, length)[1:], state(episode, length)[-1:]])
        return following if episode else following - state(episode, length)

    write_robot(lengths=(30, 30, 30), cameras=("front",), extra={"observation.state": state, "action": action})
    convert("aloha", verify=True)
    result = convert("npz", source="out", output="back", cameras="none")
    assert (result.episodes, result.notices) == (3, ("left out as asked: observation.images.front",))


def test_an_rlds_output_is_not_taken_for_the_published_dataset_of_its_name():
    write_robot(lengths=(3,), widths=(8, 7))
    convert("rlds", "preset=libero", name="libero_spatial_no_noops")
    assert convert("lerobot", source="out", output="back", images=True).notices == ()
