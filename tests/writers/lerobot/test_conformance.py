"""What we write, read back through lerobot's own loader with both of its decoders."""

from pathlib import Path

import numpy as np
import pytest
from support import h2r, official, robodata
from support.plain import Plain, numbered
from support.stamps import COLOURS, cells, read_stamp

pytestmark = pytest.mark.lerobot


@pytest.mark.parametrize("codec", ["av1", "h264", "hevc"])
def test_every_frame_is_right_across_rollovers(codec):
    lengths = [23, 1, 40, 7, 2, 31, 12, 19]
    for number, length in enumerate(lengths):
        h2r.write_episode(f"h2r/{'wipe' if number < 3 else 'zip'}/episode_{number}.hdf5", number, length)
    robodata("convert", "h2r", "-o", "out", "--codec", codec, "--video-file-mb", 0.004, "--data-file-mb", 0.006)
    for folder in ("data", "meta/episodes", *(f"videos/{key}" for key in h2r.CAMERAS)):
        assert len(list(Path("out", folder).glob("*/*"))) >= 3, folder

    for backend in official.BACKENDS:
        dataset = official.load("out", backend)
        assert len(dataset) == sum(lengths)
        for index, (episode, frame, _) in enumerate(numbered(lengths)):
            item, source = dataset[index], h2r.arrays(episode, lengths[episode])
            for camera, key in enumerate(h2r.CAMERAS):
                assert read_stamp(official.picture(item, key)) == (episode, frame, camera)
            assert (item["index"], item["episode_index"], item["frame_index"]) == (index, episode, frame)
            assert item["task"] == ("wipe" if episode < 3 else "zip")
            assert np.array_equal(item["observation.state"], h2r.state(episode, lengths[episode])[frame])
            assert np.array_equal(item["action"], source["action"][frame])
            assert np.array_equal(item["observation.transformed_hand_frames"], source["transformed_hand_frames"][frame])
            assert item["observation.timestamp"] == source["timestamp"][frame]


def test_over_an_hour_at_29_97_in_five_minute_episodes():
    from lerobot.datasets.video_utils import decode_video_frames

    lengths = [8991] * 12 + [500]
    for number, length in enumerate(lengths):
        changes = {"cam_data/human_camera": None}
        h2r.write_episode(f"h2r/episode_{number}.hdf5", number, length, (32, 16), changes)
    robodata("convert", "h2r", "-o", "out", "--src-fps", 29.97, "--codec", "h264")
    plain, expected = Plain("out"), numbered(lengths, 1)
    assert len(expected) / plain.info["fps"] > 3600
    assert max(episode[f"videos/{h2r.ROBOT}/to_timestamp"] for episode in plain.episodes) <= 1000

    for backend in official.BACKENDS:
        dataset = official.load("out", backend)
        for index in np.random.default_rng(0).integers(len(expected), size=150).tolist():
            assert read_stamp(official.picture(dataset[index], h2r.ROBOT)) == expected[index]
        # Every frame, by the loader's own lookup and tolerance, but many to a call.
        times, found = plain.column("timestamp"), []
        for number, episode in enumerate(plain.episodes):
            path = dataset.root / dataset.meta.get_video_file_path(number, h2r.ROBOT)
            own = times[episode["dataset_from_index"] : episode["dataset_to_index"]]
            for part in np.array_split(episode[f"videos/{h2r.ROBOT}/from_timestamp"] + own, 12):
                frames = decode_video_frames(path, part.tolist(), dataset.tolerance_s, backend, return_uint8=True)
                found += map(read_stamp, frames.permute(0, 2, 3, 1).numpy())
        assert found == expected


@pytest.mark.parametrize(
    ("size", "flags"),
    [
        ((1280, 720), ()),
        ((1280, 720), ("--codec", "h264")),
        ((1280, 720), ("--codec", "hevc")),
        ((213, 171), ()),
        ((213, 171), ("--codec", "h264")),
        ((213, 171), ("--codec", "hevc")),
        ((426, 240), ("--codec", "libvpx-vp9", "--crf", "20")),
        ((213, 171), ("--images",)),
    ],
)
def test_colours_through_both_decoders(size, flags):
    h2r.write_h2r("h2r", [3], size)
    robodata("convert", "h2r", "-o", "out", *flags)
    for backend in official.BACKENDS:
        picture = official.picture(official.load("out", backend)[1], h2r.ROBOT)
        assert picture.shape == (size[1], size[0], 3)
        assert read_stamp(picture) == (0, 1, 1)
        assert np.abs(cells(picture)[3, ::2] - COLOURS).max() <= 5


@pytest.mark.parametrize("size", [(16, 16), (17, 19), (8, 8), (5, 7), (2, 2), (1, 1)])
def test_tiny_pictures(size):
    red = np.full((4, size[1], size[0], 3), (0, 0, 200), np.uint8)
    h2r.write_episode("h2r/episode_0.hdf5", 0, 4, changes={"cam_data/human_camera": red, "cam_data/robot_camera": red})
    robodata("convert", "h2r", "-o", "out")
    for backend in official.BACKENDS:
        picture = official.picture(official.load("out", backend)[3], h2r.ROBOT)
        assert picture.shape == (size[1], size[0], 3)
        assert np.abs(picture.astype(int) - (200, 0, 0)).max() <= 8


def test_features_of_every_kind():
    extra = {
        "contact": np.array([True, False, True]),
        "flags": np.eye(3, 2, dtype=bool),
        "note": np.array(["é".encode(), b"", b"c"], "S4"),
        "grid": np.arange(72, dtype=np.uint8).reshape(3, 2, 3, 4),
        "half": np.array([0.5, 1.5, 2.5], np.float16),
        "precise": np.array([[1e-3, 2.0]] * 3),
        "has_image": np.array([1, 0, 1], np.int32),
    }
    h2r.write_episode("h2r/episode_0.hdf5", 0, 3, changes=extra)
    assert "observation.has_img" in robodata("convert", "h2r", "-o", "out").stderr
    dataset = official.load("out")
    assert [dataset[row]["observation.note"] for row in range(3)] == ["é", "", "c"]
    for key in extra.keys() - {"note"}:
        name = "observation." + key.replace("image", "img")
        assert np.allclose(np.stack([dataset[row][name] for row in range(3)]), extra[key], rtol=1e-6), key


def test_lerobot_merges_ours_with_its_own():
    from lerobot.datasets.aggregate import aggregate_datasets
    from lerobot.datasets.lerobot_dataset import LeRobotDataset
    from support.stamps import stamp

    h2r.write_h2r("h2r", [6, 9], (64, 64))
    # lerobot's merge fails on any feature of two dimensions that it wrote itself.
    robodata("convert", "h2r", "-o", "ours", "--task", "ours", "--drop", "observation.transformed_hand_frames")
    pose = {"dtype": "float32", "shape": (7,), "names": ["x", "y", "z", "roll", "pitch", "yaw", "gripper"]}
    features = {
        "observation.state": pose,
        "action": pose,
        "observation.qpos": {"dtype": "float32", "shape": (7,), "names": None},
        "observation.step": {"dtype": "int64", "shape": (1,), "names": None},
        "observation.timestamp": {"dtype": "int64", "shape": (1,), "names": None},
    }
    camera = {"dtype": "video", "shape": (64, 64, 3), "names": ["height", "width", "channels"]}
    all_features = {**features, **{key: dict(camera) for key in h2r.CAMERAS}}
    theirs = LeRobotDataset.create("a/b", 30, all_features, root="theirs", robot_type="xarm", streaming_encoding=True)
    for frame in range(5):
        values = {key: np.full(entry["shape"], frame, entry["dtype"]) for key, entry in features.items()}
        pictures = {key: stamp(2, frame, at, (64, 64)) for at, key in enumerate(h2r.CAMERAS)}
        theirs.add_frame({**values, **pictures, "task": "theirs"})
    theirs.save_episode()
    theirs.finalize()

    aggregate_datasets(["a/a", "a/b"], "a/c", [Path("ours"), Path("theirs")], Path("both"))
    both = official.load("both")
    assert [read_stamp(official.picture(item, h2r.ROBOT)) for item in both] == numbered([6, 9, 5], 1)
    assert [item["task"] for item in both] == ["ours"] * 15 + ["theirs"] * 5
