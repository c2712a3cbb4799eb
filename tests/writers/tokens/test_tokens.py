import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import support
from support.exports import Tokens, origins
from support.h2r import arrays, write_episode, write_h2r
from support.plain import numbered
from support.stamps import stamps

import robodata
from robodata.episode import Schema, Source
from robodata.errors import DataError, RobodataError, UsageError
from robodata.options import Arms, Change, Choose, Export, Job, Run
from robodata.writers.exports import dataset_name
from robodata.writers.tokens.framing import Framing, centre_square
from robodata.writers.tokens.prepare import val_count

SQUARE = (64, 64)  # so that the crop keeps the whole stamp


def export(source, output="out", settings=None, **options):
    settings = Export(**{"encoder": "raw", **(settings or {})})
    return robodata.convert(source, output, to="tokens", export=settings, **options)


def actions_of(lengths, episodes):
    return np.concatenate([arrays(episode, length)["action"] for episode, length in zip(episodes, lengths)])


def test_frames_actions_and_segment_ids_line_up():
    lengths = [5, 1, 120, 9]
    source = write_h2r("data", lengths, SQUARE)
    support.robodata("convert", source, "--to", "tokens", "--encoder", "raw", "--cameras", "robot", "--name", "cups")
    tokens = Tokens("data_tokens")
    assert tokens.stamps() == numbered(lengths, camera=1)
    np.testing.assert_array_equal(tokens.actions, actions_of(lengths, range(4)))
    np.testing.assert_array_equal(tokens.ids, np.repeat(range(4), lengths))
    assert [path.name for path in Path("data_tokens/actions").iterdir()] == ["actions.bin"]
    assert tokens.metadata == {
        "name": "cups",
        "num_images": 135,
        "token_dtype": "uint8",
        "s": 16,
        "h": 256,
        "w": 256,
        "latent_channels": None,
        "vocab_size": None,
        "quantized": False,
        "encoder_type": "raw",
        "encoder_name_or_path": None,
        "action_dim": 7,
        "hz": 30,
    }


def test_shards_merge_and_an_empty_one_is_harmless():
    lengths = [70, 80, 60]
    source = write_h2r("data", lengths, SQUARE)
    for shard in (3, 0, 2, 1):
        export(source, run=Run(shard=f"{shard}/4"))
    robodata.finalize("out")
    tokens = Tokens("out")
    assert tokens.stamps() == numbered(lengths)
    np.testing.assert_array_equal(tokens.actions, actions_of(lengths, range(3)))
    np.testing.assert_array_equal(tokens.ids, np.repeat(range(3), lengths))


def test_an_arm_thins_frames_and_actions_alike():
    export(write_h2r("data", [7, 4], SQUARE), arms=Arms(arm="stride_3"))
    tokens = Tokens("out")
    assert tokens.stamps() == [(0, 0, 0), (0, 3, 0), (0, 6, 0), (1, 0, 0), (1, 3, 0)]
    np.testing.assert_array_equal(tokens.actions, actions_of([7, 4], range(2))[[0, 3, 6, 7, 10]])
    assert tokens.ids.tolist() == [0, 0, 0, 1, 1]


def test_a_part_that_was_cut_short_is_not_joined():
    export(write_h2r("data", [2], SQUARE), run=Run(shard="0/1"))
    (part,) = Path().rglob("video.bin")
    part.write_bytes(part.read_bytes()[: 256 * 256 * 3])
    with pytest.raises(RobodataError, match="has 196,608 bytes instead of 393,216"):
        robodata.finalize("out")
    assert not Path("out").exists()


def test_an_episode_that_fails_midway_leaves_nothing():
    write_h2r("data", [6] * 5, SQUARE)
    for episode in (0, 2, 4):
        pictures = stamps(episode, 6, 0, SQUARE).astype(np.int16)
        pictures[4] = 999
        write_episode(f"data/episode_{episode}.hdf5", episode, 6, SQUARE, {"cam_data/human_camera": pictures})
    assert len(export("data", run=Run(on_error="skip")).skipped) == 3
    tokens = Tokens("out")
    assert tokens.stamps() == numbered([6, 6], episodes=[1, 3])
    np.testing.assert_array_equal(tokens.actions, actions_of([6, 6], [1, 3]))
    assert tokens.ids.tolist() == [0] * 6 + [1] * 6


def test_the_holdout_rule():
    assert [val_count(episodes) for episodes in (21, 419, 420, 1000, 3999, 4000, 50_000)] == [
        20, 20, 21, 50, 199, 200, 200,
    ]  # fmt: skip


def test_val_is_the_front_and_train_the_rest():
    sources = [write_h2r("a", [1] * 12, SQUARE), write_h2r("b", [1] * 11, SQUARE, first=12)]
    for side, episodes in (("val", range(20)), ("train", range(20, 23))):
        export(sources, side, {"holdout": side})
        assert Tokens(side).stamps() == numbered([1] * 23, episodes=episodes)
    assert [row["source_episode"] for row in origins("train")] == [8, 9, 10]
    assert export(sources, "few", {"holdout": "train", "val_episodes": 2}, run=Run(dry_run=True)).episodes == 21
    with pytest.raises(DataError, match=r"leaves none of 20 for train\n.*--val-episodes 1 "):
        export(sources, "small", {"holdout": "val"}, choose=Choose(max_episodes=20))


def test_a_holdout_says_that_it_pools_the_splits_of_the_source():
    with h5py.File("demos.hdf5", "w") as file:
        for demo in range(3):
            file[f"data/demo_{demo}/actions"] = np.ones((1, 2))
            file[f"data/demo_{demo}/obs/agentview_image"] = stamps(demo, 1, 0, SQUARE)
        file["mask/train"], file["mask/valid"] = [b"demo_0", b"demo_1"], [b"demo_2"]
    result = export("demos.hdf5", settings={"holdout": "val", "val_episodes": 1}, run=Run(dry_run=True))
    assert any("pools the source's own splits (train, valid)" in notice for notice in result.notices)


def test_the_camera_and_the_parts_of_an_action_are_chosen_by_name():
    renames = ["observation.images.robot=observation.images.rgb", "action=action.z", "observation.qpos=action.a"]
    result = export(write_h2r("data", [3], SQUARE), choose=Choose(rename=renames))
    tokens, values = Tokens("out"), arrays(0, 3)
    assert tokens.stamps() == numbered([3], camera=1)
    np.testing.assert_array_equal(tokens.actions, np.hstack([values["qpos"], values["action"]]))
    assert any("and not observation.images.human" in notice for notice in result.notices)


def test_a_source_needs_no_rate():
    with h5py.File("demos.hdf5", "w") as file:
        file["data/demo_0/actions"] = np.ones((3, 2))
        file["data/demo_0/obs/agentview_image"] = stamps(0, 3, 0, SQUARE)
    export("demos.hdf5")
    tokens = Tokens("out")
    assert (tokens.stamps(), tokens.metadata["hz"]) == (numbered([3]), None)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("my cups (v2)/", "my_cups_v2"),
        ("bridge/1.0.0", "bridge"),
        ("demos.hdf5", "demos"),
        ("hf://lab/cups@refs/pr/1", "cups"),
        ("[]", "dataset"),
    ],
)
def test_the_default_name(typed, name):
    Path("demos.hdf5").touch()
    source = Source(Path(), Schema({}, {}), (), print, format="rlds")
    assert dataset_name([source], Job("convert", (typed,), Path("out"))) == name


@pytest.mark.parametrize(
    ("to", "settings", "message"),
    [
        ("robometer", {"holdout": "train"}, "--holdout applies only to --to tokens, not to --to robometer"),
        ("tokens", {"max_frames": 8}, "--max-frames applies only to --to robometer, not"),
        ("lerobot", {"name": "cups"}, "--name applies only to --to openpi, .*, robometer, tokens, not"),
    ],
)
def test_a_setting_of_another_format_is_refused(to, settings, message):
    with pytest.raises(UsageError, match=message):
        robodata.convert(write_h2r("data", [1]), "out", to=to, export=Export(**settings))


def test_original_res_keeps_every_pixel():
    export(write_h2r("data", [3], (70, 48)), settings={"original_res": True})
    np.testing.assert_array_equal(Tokens("out").video, stamps(0, 3, 0, (70, 48)))


def test_oversize_pictures_keep_their_proportions():
    sizes = {(1920, 1080): (1024, 576), (1080, 1920): (576, 1024), (1024, 700): (1024, 700), (1100, 99): (1024, 92)}
    assert {size: Framing(None, crop=False).final_size(*size) for size in sizes} == sizes
    assert Framing((1280, 720), crop=False).final_size(1920, 1080) == (1280, 720)


def test_the_crop_is_central_and_rounds_down():
    picture = np.random.default_rng(0).integers(0, 256, (256, 341, 3), np.uint8)
    np.testing.assert_array_equal(centre_square(picture), picture[:, 42:298])
    doubled = picture.swapaxes(0, 1).repeat(2, axis=0).repeat(2, axis=1)
    np.testing.assert_array_equal(centre_square(doubled), picture.swapaxes(0, 1)[42:298])


@pytest.mark.extras
@pytest.mark.parametrize("size", [(640, 480), (426, 240), (84, 84), (171, 213), (1024, 576), (512, 512), (257, 999)])
def test_scaling_is_that_of_opencv(size):
    import cv2

    picture = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    width, height = (int(256 * side / min(size)) for side in size)
    expected = cv2.resize(picture, (width, height))[(height - 256) // 2 :, (width - 256) // 2 :][:256, :256]
    # OpenCV's builds for ARM round the last bit in another way.
    difference = np.abs(centre_square(picture).astype(int) - expected)
    assert difference.max() <= (0 if cv2.checkHardwareSupport(3) else 1)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"settings": {"encoder": "magvit"}}, UsageError, "needs --weights PATH.*magvit2.ckpt"),
        ({"settings": {"encoder": "temporalvae", "weights": "absent"}}, DataError, "absent: no such file"),
        ({"settings": {"encoder": "magvit", "weights": "data"}}, RobodataError, r"needs torch(.|\n)*\[tokens\]"),
        ({"settings": {"weights": "data"}}, UsageError, "uses no model"),
        ({"settings": {"val_episodes": 1}}, UsageError, "needs --holdout"),
        ({"choose": Choose(drop="action")}, DataError, "has no action.*\n.*--rename KEY=action"),
        ({"choose": Choose(cameras="none")}, DataError, "has no colour camera"),
        ({"change": Change(crf=20)}, UsageError, "writes no video"),
    ],
)
def test_refused_before_any_work(monkeypatch, options, error, message):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(error, match=message):
        export(write_h2r("data", [2]), **options)
    assert [path.name for path in Path().iterdir()] == ["data"]
