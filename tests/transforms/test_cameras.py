"""`--transform` on cameras, from video, image files, raw arrays and depth."""

import json
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from support import damage, h2r, official
from support.plain import Plain, numbered
from support.recordings import PNG, TOP, WRIST, Cam, record
from support.stamps import read_stamp, stamps

import robodata
from robodata import Change, Choose, Describe, Run, UsageError

pytestmark = pytest.mark.both_av

LENGTHS = (4, 3)
FRAMES = np.concatenate([stamps(*episode) for episode in enumerate(LENGTHS)])  # 64 wide and 48 high


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cameras")
    cameras = {"video": Cam(), "images": PNG, "full": Cam(full_range=True, bt709=True)}
    return {name: record(folder / name, LENGTHS, cameras={TOP: cam, WRIST: cam}) for name, cam in cameras.items()}


def convert(source, *transforms, output="out", choose=None, **change):
    change = Change(transform=transforms, **change)
    robodata.convert(source, output, change=change, choose=choose or Choose(), run=Run(verify=True))
    return Plain(output)


def scaled(frames, size):
    return np.array([Image.fromarray(frame).resize(size, Image.Resampling.BOX) for frame in frames])


def padded(frames, rows, columns):
    return np.pad(frames, ((0, 0), rows, columns, (0, 0)))


def packets(root, key):
    found = []
    for path in sorted(path for path in Path(root).rglob("*.mp4") if key in path.parts):
        with av.open(str(path)) as container:
            found += [bytes(packet) for packet in container.demux(video=0) if packet.size]
    return found


CASES = {
    "crop(8,12,48,24)": FRAMES[:, 12:36, 8:56],
    "crop(3,5,41,27)": FRAMES[:, 5:32, 3:44],
    "half(right)": FRAMES[:, :, 32:],
    "half(top)": FRAMES[:, :24],
    "rotate(90)": np.rot90(FRAMES, -1, (1, 2)),
    "rotate(180)": FRAMES[:, ::-1, ::-1],
    "rotate(-90)": np.rot90(FRAMES, 1, (1, 2)),
    "flip(horizontal)": FRAMES[:, :, ::-1],
    "flip(vertical)": FRAMES[:, ::-1],
    "resize(32x24)": scaled(FRAMES, (32, 24)),
    "letterbox(32,32)": padded(scaled(FRAMES, (32, 24)), (4, 4), (0, 0)),
    "letterbox(71,48)": padded(FRAMES, (0, 0), (3, 4)),
    "half(left),rotate(90),resize(24,32),crop(0,8,24,24)": scaled(np.rot90(FRAMES[:, :, :32], -1, (1, 2)), (24, 32))[
        :, 8:
    ],
}


@pytest.mark.parametrize("kind", ["video", "images"])
@pytest.mark.parametrize("operations", CASES)
def test_a_camera_is_changed_and_the_other_is_copied(sources, kind, operations):
    out, expected = convert(sources[kind], f"top={operations}"), CASES[operations]
    found = np.array(out.pictures(TOP), int)
    assert found.shape == expected.shape and out.info["features"][TOP]["shape"] == list(expected.shape[1:])
    assert np.abs(found - expected).mean() < (0.01 if kind == "images" else 8)
    np.testing.assert_allclose(np.ravel(out.stats[TOP]["mean"]), expected.mean(axis=(0, 1, 2)) / 255, atol=0.03)
    assert out.stamps(WRIST) == numbered(LENGTHS, 1)
    assert packets("out", WRIST) == packets(sources[kind], WRIST)


def test_full_range_video_keeps_its_levels_and_gets_black_bars(sources):
    found = np.array(convert(sources["full"], "top=flip(horizontal),letterbox(96,48)", images=True).pictures(TOP), int)
    assert found[:, :, :14].max() <= 2 and np.abs(found[:, :, 16:80] - FRAMES[:, :, ::-1]).mean() < 4


def test_a_stereo_image_becomes_two_cameras():
    pairs = np.concatenate([stamps(0, 4, 2), stamps(0, 4, 3)], axis=2)
    h2r.write_episode("raw/episode_0.hdf5", 0, 4, (128, 48), {"cam_data/robot_camera": pairs[..., ::-1]})
    texts = ["left=from(robot),half(left)", "right=from(robot),half(right)"]
    out = convert("raw", *texts, choose=Choose(cameras="left,right"), codec="h264")
    cameras = [key for key in out.info["features"] if "images" in key]
    assert cameras == ["observation.images.left", "observation.images.right"]
    assert [out.stamps(key) for key in cameras] == [numbered([4], 2), numbered([4], 3)]


def test_video_is_copied_where_no_pixel_changes(sources):
    convert(sources["video"], "second=from(top)", "observation.images.*=resize(64,48)")
    assert packets("out", "observation.images.second") == packets("out", TOP) == packets(sources["video"], TOP)


@pytest.mark.parametrize("mistake", [lambda frames: np.roll(frames, 1, 0), lambda frames: frames[:, :, ::-1]])
def test_validate_finds_wrong_images_after_a_transform(sources, mistake):
    convert(sources["video"], "top=rotate(90),crop(0,0,48,32)")
    damage.repaint(next(Path("out/videos", TOP).rglob("*.mp4")), lambda frames: list(mistake(np.array(frames))))
    errors = robodata.validate("out", sources["video"]).errors
    assert {error.feature for error in errors if error.code.startswith("picture-")} == {TOP}


def test_validate_follows_a_camera_through_several_runs(sources):
    convert(sources["video"], "top=half(left)", output="a", size="64x64")
    change = Change(transform="side=from(top),crop(0,16,64,32),rotate(270)", fps=20)
    robodata.convert("a", "b", describe=Describe(orient="flip"), change=change, choose=Choose(rename="side=tall"))
    convert("b", "tall=letterbox(64,64)", choose=Choose(cameras="tall"))
    assert robodata.validate("out", sources["video"], deep=True).ok


def test_resize_joins_episodes_whose_images_differ_in_size():
    h2r.write_episode("raw/episode_0.hdf5", 0, 3)
    h2r.write_episode("raw/episode_1.hdf5", 1, 3, (96, 72))
    out = convert("raw", "robot=letterbox(64,64)", choose=Choose(cameras="robot"), images=True)
    assert [read_stamp(image[8:56]) for image in out.pictures(h2r.ROBOT)] == numbered([3, 3], 1)


def test_depth_is_cropped_and_scaled_without_mixing_values():
    depths = np.random.default_rng(0).integers(300, 3000, (3, 48, 64), np.uint16)
    Path("raw").mkdir()
    np.savez("raw/0.npz", action=np.zeros((3, 2), np.float32), depth=depths)
    change = Change(transform="*depth*=half(right),rotate(180),letterbox(24,24)", depth=True)
    robodata.convert("raw", "out", describe=Describe(src_fps=10), change=change, run=Run(verify=True))
    key = next(key for key in Plain("out").info["features"] if "depth" in key)
    expected = np.pad(depths[:, ::-1, :31:-1][:, 1::2, 1::2], ((0, 0), (0, 0), (4, 4)))
    assert np.array_equal(Plain("out").pictures(key), expected)


@pytest.mark.lerobot
def test_depth_video_keeps_its_codes():
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    key, shape = "observation.images.depth", (96, 128, 1)
    camera = {
        "dtype": "video",
        "shape": shape,
        "names": ["height", "width", "channels"],
        "info": {"is_depth_map": True},
    }
    dataset = LeRobotDataset.create("a/b", 30, {key: camera}, root="set")
    for seed in range(3):
        dataset.add_frame({key: np.random.default_rng(seed).integers(300, 3000, shape, np.uint16), "task": "look"})
    dataset.save_episode()
    dataset.finalize()
    convert("set", "depth=half(left),flip(vertical)")
    before, after = (official.load(root)[2][key][0].numpy() for root in ("set", "out"))
    assert np.array_equal(after, before[::-1, :64])


def test_a_calibration_of_the_changed_images_is_not_carried_over():
    record("set", [2], files={"meta/calibration.json": json.dumps({"fx": 500})})
    convert("set", "top=half(left)")
    convert("set", "action=scale(2)", output="values")
    assert [Path(root, "meta/calibration.json").exists() for root in ("out", "values")] == [False, True]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("top=crop(40,0,32,32)", "do not lie within 64x48"),
        ("top=crop(0,0,32)", "crop(X,Y,WIDTH,HEIGHT)"),
        ("top=resize(0,10)", "from 1 to 8,192"),
        ("top=rotate(45)", "rotate(90|180|270|-90)"),
        ("top=flip", "flip(horizontal|vertical)"),
        ("top=crop(0,0,33,32),half(left)", "no exact left half"),
        ("top=scale(2)", "is a camera, so scale does not apply"),
        ("top[0:2]=flip(vertical)", "has no columns"),
        ("topp=flip(vertical)", "unknown feature or camera 'topp'"),
        ("both=from(top+wrist)", "from one whole camera"),
        ("action=from(top)", "cannot be built from a camera"),
        ("action=delta(top)", "is a camera, but numbers are needed"),
    ],
)
def test_a_wrong_camera_transform_is_refused(sources, text, cause):
    with pytest.raises(UsageError, match=r"^--transform ") as caught:
        convert(sources["video"], text)
    assert cause in str(caught.value)
