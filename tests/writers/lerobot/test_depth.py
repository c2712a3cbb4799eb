"""Depth that lerobot itself recorded, as 12-bit video and as images, comes out with the same values."""

import numpy as np
import pytest
from support import official
from support.plain import Plain

import robodata
from robodata import Change, Choose

pytestmark = pytest.mark.lerobot

DEPTH = "observation.images.depth"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    from lerobot.configs import DepthEncoderConfig
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    folder = tmp_path_factory.mktemp("depth")
    kinds = {
        "video": ("video", "mm", None),
        "near": ("video", "m", DepthEncoderConfig(depth_min=0.2, depth_max=4.0, use_log=False)),
        "mm": ("image", "mm", None),
        "m": ("image", "m", None),
    }
    for seed, (name, (dtype, unit, encoder)) in enumerate(kinds.items()):
        camera = {"dtype": dtype, "shape": (48, 64, 1), "names": ["height", "width", "channels"]}
        features = {DEPTH: {**camera, "info": {"is_depth_map": True}}}
        dataset = LeRobotDataset.create("a/b", 30, features, root=folder / name, depth_encoder=encoder)
        random = np.random.default_rng(seed)
        for length in (4, 3):
            for _ in range(length):
                depths = random.integers(300, 3000, (48, 64, 1), np.uint16)
                dataset.add_frame({DEPTH: depths if unit == "mm" else depths / np.float32(1000), "task": "look"})
            dataset.save_episode()
        dataset.finalize()
    return folder


def millimetres(*folders):
    return np.stack([item[DEPTH][0].numpy() for folder in folders for item in official.load(folder)])


def test_depth_video_is_copied_whatever_the_colour_settings(recorded):
    video = recorded / "video"
    robodata.merge([video], "out", choose=Choose(exclude="0"), change=Change(codec="h264", crf=40))
    assert np.array_equal(millimetres("out"), millimetres(video)[4:])
    assert Plain("out").info["features"][DEPTH] == official.load(video).meta.info.to_dict()["features"][DEPTH]


def test_depth_video_is_encoded_again_without_loss(recorded):
    robodata.convert(recorded / "near", "out", change=Change(size="32x24"))
    values = millimetres("out")
    assert np.array_equal(values, millimetres(recorded / "near")[:, 1::2, 1::2])
    out = Plain("out")
    assert out.info["features"][DEPTH]["dtype"] == "video"
    assert np.isclose(np.ravel(out.stats[DEPTH]["mean"])[0], values.mean() / 1000, rtol=0.02)


def test_every_form_of_depth_merges_into_images(recorded):
    sources = [recorded / name for name in ("mm", "video", "near", "m")]
    result = robodata.merge(sources, "out")
    assert any("is written as lossless images in mm" in notice for notice in result.notices)
    values = millimetres(*sources)
    assert np.allclose(millimetres("out"), values, rtol=0, atol=0.501)  # lerobot rounds video to whole millimetres
    assert np.isclose(np.ravel(Plain("out").stats[DEPTH]["mean"])[0], values.mean(), rtol=0.02)


def test_depth_survives_v21(recorded):
    result = robodata.convert(recorded / "near", "old", to="lerobot-v2.1")
    assert any("v2.1 loaders do not know depth" in notice for notice in result.notices)
    robodata.convert("old", "new")
    assert np.array_equal(millimetres("new"), millimetres(recorded / "near"))


def test_lerobot_merges_our_depth_video_with_its_own(recorded, tmp_path):
    from lerobot.datasets.dataset_tools import merge_datasets

    video = recorded / "video"
    robodata.merge([video], "ours", choose=Choose(exclude="1"))
    merge_datasets([official.load("ours"), official.load(video)], "a/b", tmp_path / "both")
    assert np.array_equal(millimetres(tmp_path / "both"), millimetres("ours", video))
