"""`--against` and `--verify` raise no false alarm on our own outputs, and follow them through chains of runs."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import h2r, robodata, sample
from support.damage import data_file, edit_cells, edit_json, garble_packet, repaint, video_file
from support.h2r import ROBOT
from support.motions import write_npz
from support.stamps import stamps

from robodata import Arms, Change, Choose, DataError, Describe, Run, convert, merge, resample, validate
from robodata.formats.provenance import read_ancestors
from robodata.run import planned

ONE = Run(workers=1)
H264 = Change(codec="h264")
CAMERA_KEYS = ("cam_data/human_camera", "cam_data/robot_camera")


def codes(result):
    return {(finding.code, finding.episodes) for finding in result.errors}


def clean(path, *sources):
    result = validate(path, sources, deep=True)
    assert result.findings == (), str(result)
    return "\n".join(result.checked)


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    """A resample of a merge of two conversions whose recordings have the same files and lengths."""
    folder = tmp_path_factory.mktemp("chain")
    for name, first, task in (("a", 0, None), ("b", 2, "given")):
        raw = h2r.write_h2r(folder / f"raw_{name}", [14, 17], first=first)
        convert(raw, folder / name, describe=Describe(task=task), change=H264, run=ONE)
    names = [f"c{at}" for at in range(7)]
    for name, order in (("a", names), ("b", names[::-1])):
        edit_json(
            folder / name / "meta/info.json", lambda i, o=order: i["features"]["observation.qpos"].update(names=o)
        )
    (folder / "tasks.json").write_text('{"raw_a": "reworded"}')
    choose = Choose(exclude="0", rename=(f"{ROBOT}=observation.images.top", "observation.qpos=observation.joints"))
    describe = Describe(tasks=folder / "tasks.json", color="bgr")
    merge([folder / "a", folder / "b"], folder / "merged", choose=choose, describe=describe, run=ONE)
    (folder / "tasks.json").unlink()
    resample(folder / "merged", folder / "out", arms=Arms(arm="speed_1.3"), change=Change(fps=20), run=ONE)
    return folder


def test_a_chain_is_followed_to_each_of_its_stages(chain):
    checked = clean(chain / "out", *(chain / name for name in ("raw_a", "raw_b", "b", "merged")))
    for name, episodes in (("raw_a", 1), ("raw_b", 2), ("b", 2), ("merged", 3)):
        assert f"Compared {episodes} of 3 episodes with {chain / name}:" in checked
    assert len(read_ancestors(chain / "out")) == 3


def test_moved_recordings_are_told_apart_without_the_stages_between(chain):
    for old, new in (("out", "deep/down/set"), ("raw_a", "second"), ("raw_b", "first")):
        shutil.copytree(chain / old, new)
    checked = clean("deep/down/set", "first", "second")
    assert "Compared 2 of 3 episodes with first" in checked and "Compared 1 of 3 episodes with second" in checked

    with h5py.File("first/episode_1.hdf5", "r+") as file:
        file["qpos"][:, 2] += 0.001
        file[CAMERA_KEYS[1]][:-1] = file[CAMERA_KEYS[1]][1:]
    found = {(f.code, f.feature, f.episodes) for f in validate("deep/down/set", "first").errors}
    assert found == {("value-differs", "observation.joints", (2,)), ("picture-shifted", "observation.images.top", (2,))}


def test_a_value_between_two_frames_must_lie_on_their_line(chain):
    shutil.copytree(chain / "out", "out")
    edit_cells(Path("out", data_file(0)), "observation.state", [1], lambda v: [v[0], v[1] + 0.01, *v[2:]])
    assert codes(validate("out", chain / "raw_a")) == {("value-differs", (0,))}


def test_one_file_a_folder_above_and_strangers(chain):
    assert "Compared 1 of 2 episodes" in clean(chain / "a", chain / "raw_a/episode_1.hdf5")
    assert "Compared 2 of 2 episodes" in clean(chain / "a", chain)
    assert codes(validate(chain / "a", h2r.write_h2r("other", [5]))) == {("source-unrelated", ())}
    assert ("value-differs", (0, 1)) in codes(validate(chain / "a", chain / "raw_b"))
    with pytest.raises(DataError, match="nowhere: no such file"):
        validate(chain / "a", "nowhere")


@pytest.fixture(scope="module")
def hard(tmp_path_factory):
    """Scenes in which neighbours, twins and the other camera look alike, and values that must not be interpolated."""
    folder, random, length = tmp_path_factory.mktemp("hard") / "raw", np.random.default_rng(0), 12
    still = np.repeat(stamps(0, 1), length, axis=0)
    creeping = np.full((length, 48, 64, 3), 90, np.uint8)
    for frame in range(length):
        creeping[frame, 20:22, 10 + frame // 2 : 12 + frame // 2] = 130
    scenes = [
        still,
        (still + random.normal(0, 4, still.shape)).clip(0, 255).astype(np.uint8),
        np.repeat(stamps(2, length).max(axis=3, keepdims=True), 3, axis=3),
        np.zeros_like(still),
        random.integers(0, 256, still.shape, np.uint8),
        creeping,
    ]
    angle = np.linspace(170, 200, length)
    for number, scene in enumerate(scenes):
        turn = np.radians(angle[:, None] / 2)
        changes = {
            **dict.fromkeys(CAMERA_KEYS, scene),
            "depth_data/robot_camera": (500 + 20 * scene[..., 0].astype(np.uint16)),
            "end_position": np.column_stack([random.normal(size=(length, 5)), (angle + 180) % 360 - 180]),
            "quat": np.hstack([np.sin(turn) * [0.6, 0, 0.8], np.cos(turn)]),
            "done": np.arange(length) == length - 1,
            "note": np.array([f"step {frame}" for frame in range(length)], h5py.string_dtype()),
        }
        h2r.write_episode(folder / f"episode_{number}.hdf5", number, length, changes=changes)
    return folder


@pytest.mark.parametrize(
    "options",
    [
        {"change": Change(depth=True)},
        {"change": Change(codec="h264", crf=40, gop=50), "to": "lerobot-v2.1"},
        {
            "change": Change(codec="h264", size="33x21", fps=47, depth=True),
            "describe": Describe(orient="flip", color="rgb"),
        },
        {"change": Change(images=True, depth=True, fps=13), "arms": Arms(actions="next-state")},
        {"change": H264, "arms": Arms(arm="speed_2.4", actions="sum"), "delta": True},
    ],
    ids=["av1", "rough v2.1", "scaled and turned", "images", "summed"],
)
def test_no_false_alarm(hard, options):
    options = dict(options)
    if options.pop("delta", False):
        Path("map.toml").write_text(MAPPING)
        options["describe"] = Describe(src="hdf5", map="map.toml", src_fps=30)
    convert(hard, "out", run=ONE, **options)
    Path("map.toml").unlink(missing_ok=True)
    assert "Compared 6 of 6 episodes" in clean("out", hard)
    if options.get("arms"):
        edit_cells(Path("out", data_file(0)), "action", [2], lambda v: [v[0] + 0.001, *v[1:]])
        assert codes(validate("out", hard)) == {("value-differs", (0,))}


MAPPING = """
[features]
"observation.state" = "qpos"
action = { keys = ["action"], delta = true }
"""


def awkward_values(length):
    random, frame = np.random.default_rng(length), np.arange(length)
    last, turns = frame == length - 1, random.normal(size=(length, 4))
    turns /= np.linalg.norm(turns, axis=1, keepdims=True)
    return {
        "state": random.normal(size=(length, 3)).astype(np.float16),
        "actions": random.normal(size=(length, 3)),
        "rewards": (frame % 7 == 3) * (1.0 + frame),
        "final_reward": 5.0 * last,
        "dense_reward": 1 + random.random(length),
        "discount": 0.99 * ~last,
        "success": frame % 11 == 5,
        "is_first": frame == 0,
        "clock": 1.7e9 + frame / 30,
        "unnamed": turns,
        "hand": turns * (frame != length // 2)[:, None],  # once lost
    }


@pytest.mark.parametrize(("arm", "fps"), [("stride_4", 47), ("speed_0.7", 11), ("speed_2.7", 70)])
def test_marks_may_move_and_small_floats_round_but_nothing_else(arm, fps):
    raw = write_npz("raw", [*map(awkward_values, (31, 2, 5, 20))], hand={"names": ["qx", "qy", "qz", "qw"]})
    convert(raw, "once", arms=Arms(arm=arm), run=ONE)
    convert("once", "twice", change=Change(fps=fps), run=ONE)
    clean("once", raw)
    clean("twice", raw)
    wrong = {"observation.clock": 0.1, "observation.dense_reward": 0.01, "next.reward": 40}
    for key, error in wrong.items():
        edit_cells(Path("twice", data_file(0)), key, [3], lambda value, error=error: value + error)
    assert {error.feature for error in validate("twice", raw).errors if error.code == "value-differs"} == set(wrong)


def test_a_damaged_picture_is_not_blamed_on_the_source(chain):
    shutil.copytree(chain / "a", "a")
    garble_packet(Path("a", video_file(ROBOT)), 0)
    for path in ("a", Path("a").absolute()):
        assert codes(validate(path, chain / "raw_a")) == {("picture-undecodable", (0,))}


def test_what_only_the_source_has_is_said(chain):
    merge([chain / "a"], "part", choose=Choose(episodes="1", drop=(ROBOT, "action")), run=ONE)
    assert f"In {chain / 'a'} but not in the dataset: 1 episode; action, {ROBOT}." in clean("part", chain / "a")
    assert "not in the dataset" not in clean(chain / "a", chain / "raw_a")


def test_a_shift_of_one_frame_shows_in_real_footage():
    source = sample("lerobot/g1_v21")
    merge([source], "out", choose=Choose(episodes="1"), change=Change(codec="h264", size="160x120"), run=ONE)
    assert validate("out", source).findings == ()
    repaint(Path("out", video_file("observation.images.cam_high")), lambda p: p[1:] + p[-1:])
    assert codes(validate("out", source)) == {("picture-shifted", (0,))}


def test_verify_publishes_only_what_is_right(monkeypatch):
    raw = h2r.write_h2r("raw", [8, 9])
    assert "--verify: Compared 2 of 2 episodes" in robodata("convert", raw, "-o", "good", "--verify").stderr

    def faulty(plan, staging, out):
        counts = sound(plan, staging, out)
        repaint(out / video_file(ROBOT), lambda pictures: [picture[..., ::-1] for picture in pictures])
        return counts

    sound = planned.assemble
    monkeypatch.setattr(planned, "assemble", faulty)
    with pytest.raises(DataError, match=r"red and blue swapped .*\[picture-colours\]"):
        convert(raw, "bad", change=H264, run=Run(verify=True))
    assert not Path("bad").exists()
