"""robodata resample from end to end."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import av
import numpy as np
import pytest
from PIL import Image
from support import official, robodata
from support.motions import TOP, blended, reach, write_npz
from support.plain import Plain
from support.stamps import cells, stamps

import robodata as api

STATES = [reach(40, seed) for seed in range(2)]
SIDE = "observation.images.side"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resample")
    episodes = [
        {"state": state, "actions": state, "dones": np.arange(40) == 39, "side": stamps(number, 40, 1)}
        for number, state in enumerate(STATES)
    ]
    write_npz(folder / "npz", episodes, pictures=True, names=["pan", "lift", "<b>&", "gripper"])
    return api.convert(folder / "npz", folder / "data", change=api.Change(codec="h264", crf=10)).output


def assert_planned(output, pictures, states):
    """Each row has the picture and the values of the source position that the provenance gives it."""
    rows = [(row["source_episode"], position) for row in Plain(output).origins for position in row["source_frames"]]
    for (episode, position), picture, state in zip(rows, pictures, states, strict=True):
        assert np.abs(cells(picture) - cells(blended(stamps(episode, 40), position)))[:3].max() < 20
        assert state[:3] == pytest.approx(blended(STATES[episode], position)[:3], abs=1e-4)


def packets(root):
    with av.open(str(next(Path(root, "videos", TOP).rglob("*.mp4")))) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


def test_several_arms_give_one_output_each(dataset):
    shutil.copytree(dataset, "data")
    arms = ["isr_d20", "speed_1.25", "trim"]
    command = ("resample", "data", *(part for arm in arms for part in ("--arm", arm)), "--plot", "kept.png")
    assert robodata(*command).stderr.count("isr_d20 keeps") == 1
    for arm in arms:
        output = Plain(f"data_{arm}")
        states = output.column("observation.state")
        assert_planned(output.root, output.pictures(TOP), states)
        assert output.column("timestamp") == pytest.approx(np.concatenate([np.arange(n) / 30 for n in output.lengths]))
        assert np.flatnonzero(output.column("next.done")).tolist() == (np.cumsum(output.lengths) - 1).tolist()
        assert output.stats["observation.state"]["mean"] == pytest.approx(states.mean(axis=0), rel=1e-5)
        build = json.loads((output.root / "build.json").read_text())
        assert (build["arm"], build["episodes"], build["frames"]) == (arm, 2, len(states))
        assert build["select"]["mean_kept"] == pytest.approx(len(states) / 80)
        assert len(states) < 80
        with Image.open(f"kept_{arm}.png") as image:
            assert (0x16, 0x65, 0xD8) in {colour for _, colour in image.getcolors(1 << 24)}
    assert set(packets("data_trim")) < set(packets("data"))

    shutil.rmtree("data_trim")
    built = Path("data_isr_d20/build.json").stat()
    robodata(*command)
    assert Path("data_isr_d20/build.json").stat().st_mtime_ns == built.st_mtime_ns
    assert Path("data_trim/build.json").exists()


def test_a_fault_of_the_last_arm_stops_the_first(dataset):
    Path("keeps/mine").mkdir(parents=True)
    with pytest.raises(api.DataError, match="the plan of episode 0 is missing"):
        api.resample(dataset, "out", arms=api.Arms(arm=["idle", "mine"], keeps="keeps"))
    assert "Did you mean isr_d4?" in robodata("resample", dataset, "--arm", "idle", "--arm", "isr4", status=2).stderr
    assert not Path("out").exists()


def test_plans_are_made_without_the_videos(dataset):
    shutil.copytree(dataset, "data", ignore=shutil.ignore_patterns("videos"))
    result = robodata("resample", "data", "--arm", "stride_10", "--plan-only", "--keeps", "keeps", "--plot", "kept.svg")
    assert "Wrote the plans of 2 episodes, keeping 8 frames" in result.stdout
    assert np.load("keeps/stride_10/ep1.npy").tolist() == [0, 10, 20, 30]
    assert sorted(path.name for path in Path().iterdir()) == ["data", "keeps", "kept.svg"]
    drawing = ElementTree.parse("kept.svg").getroot()
    assert {"pan", "<b>&", "episode 0: 4 of 40 frames (10%)"} <= {element.text for element in drawing}
    assert {element.get("d").count("h0") for element in drawing if element.get("d")} == {0, 4}


def test_the_environment_gives_the_defaults(dataset):
    for folder in ("trajs", "keeps/mine"):
        Path(folder).mkdir(parents=True)
    Path("trajs/index.json").write_text('{"task": "stack", "episodes": ["ep1"]}')
    np.savez("trajs/ep1.npz", state=np.eye(3), actions=np.eye(3), pos=[4, 9, 30])
    np.save("keeps/mine/ep1.npy", [0, 2])
    Path("keeps/mine/stats.json").write_text('{"summary": {"mean_kept": 2.0, "spread": NaN}}')
    names = {"SRC": str(dataset), "KEEPS": "keeps", "TRAJS": "trajs", "CAMS": "side", "FPS": "20", "ROBOT": "so100"}
    robodata("resample", "--arm", "mine", "-o", "out", env={f"ISR_{name}": value for name, value in names.items()})
    output = Plain("out")
    assert (output.info["fps"], output.info["robot_type"], TOP in output.info["features"]) == (20, "so100", False)
    assert output.stamps(SIDE) == [(1, 4, 1), (1, 30, 1)]
    assert output.column("action").tolist() == [[1, 0, 0], [0, 0, 1]]
    assert output.tasks() == ["stack"] * 2
    build = json.loads(Path("out/build.json").read_text())
    assert build == {"arm": "mine", "episodes": 1, "frames": 2, "select": {"mean_kept": 2.0, "spread": None}}


def test_a_merge_of_mixed_rates_with_an_arm(dataset):
    api.resample(dataset, "slow", change=api.Change(fps=15))
    api.merge([dataset, "slow"], "out", change=api.Change(fps=15), arms=api.Arms(arm="stride_2"))
    output = Plain("out")
    assert output.info["fps"] == 15
    assert output.stamps(TOP) == 2 * [(episode, frame, 0) for episode in range(2) for frame in range(0, 40, 4)]


@pytest.mark.lerobot
@pytest.mark.parametrize(("arm", "fps"), [("isr_d20", None), ("trim", None), ("idle", 50), ((), 24)])
def test_lerobot_reads_each_row_at_its_planned_position(dataset, arm, fps):
    api.resample(dataset, "out", arms=api.Arms(arm=arm), change=api.Change(fps=fps))
    assert any(position % 1 for position in Plain("out").origins[0]["source_frames"]) == bool(fps)
    for backend in official.BACKENDS:
        items = list(official.load("out", backend))
        pictures = [official.picture(item, TOP) for item in items]
        assert_planned("out", pictures, [item["observation.state"].numpy() for item in items])


def test_several_arms_are_compared_in_one_table():
    corner = [[0, 0, 0], [3, 0, 0], [6, 0, 0], [6, 4, 0], [6, 8, 0]]
    write_npz("walk", [np.float32(corner)], names=["x", "y", "gripper"])
    result = robodata("resample", "walk", "--arm", "stride_2", "--arm", "stride_4", "--plan-only", "--keeps", "keeps")
    rows = [line.split() for line in result.stdout.splitlines() if line.startswith("stride_")]
    assert rows == [["stride_2", "3", "60.0%", "0", "0", "8"], ["stride_4", "2", "40.0%", "4.8", "4.8", "10"]]
