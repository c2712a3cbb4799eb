"""`robodata.Writer`, judged by a plain reader and by lerobot."""

import errno
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import REPOSITORY, digests, official
from support.inline import inline_workers
from support.plain import Plain, numbered
from support.recordings import JOINTS, TOP, joint_values, record
from support.stamps import read_stamp, stamp, stamps

import robodata
from robodata import DataError, RobodataError, UsageError, Writer
from robodata.run.recording import encoding

WRIST = "observation.images.wrist"
FEATURES = {
    TOP: {"dtype": "video", "shape": (48, 64, 3), "names": ["height", "width", "channels"]},
    "observation.state": {"dtype": "float32", "shape": (4,), "names": list(JOINTS)},
    "action": {"dtype": "float32", "shape": (4,), "names": list(JOINTS)},
}


@pytest.fixture(autouse=True)
def small_chunks_and_no_workers(monkeypatch):
    monkeypatch.setattr(encoding, "_MOST_CHUNK_FRAMES", 4)
    with inline_workers():
        yield


def episode(number, length):
    values = joint_values(number, length)
    return {TOP: stamps(number, length), "observation.state": values, "action": values}


def frames(number, length):
    data = episode(number, length)
    return [{**{key: values[at] for key, values in data.items()}, "task": "pick"} for at in range(length)]


def test_episodes_of_arrays_and_iterables():
    def one_buffer(number, length):
        buffer = np.empty((48, 64, 3), np.uint8)
        for frame in range(length):
            buffer[:] = stamp(number, frame, 1)
            yield buffer

    floats = np.moveaxis(stamps(1, 3), -1, 1) / 255
    with Writer("out", fps=30, robot_type="arm", codec="h264") as writer:
        first = {TOP: stamps(0, 11), WRIST: one_buffer(0, 11), "action": joint_values(0, 11)}
        writer.add_episode({**first, "next.reward": [0] * 10 + [0.5]}, task="pick", success=True, fields={"day": 3})
        second = {TOP: floats, WRIST: map(Image.fromarray, stamps(1, 3, 1)), "action": iter(joint_values(1, 3))}
        writer.add_episode({**second, "next.reward": np.zeros(3)}, task=["a", "a", "b"], split="val")
    out = Plain("out")
    assert (out.stamps(TOP), out.stamps(WRIST)) == (numbered([11, 3]), numbered([11, 3], 1))
    assert np.array_equal(out.column("action"), np.concatenate([joint_values(0, 11), joint_values(1, 3)]))
    assert out.column("next.reward")[10] == 0.5 and out.info["features"]["next.reward"]["dtype"] == "float32"
    assert out.tasks() == ["pick"] * 11 + ["a", "a", "b"] and out.info["splits"] == {"train": "0:1", "val": "1:2"}
    assert [(row["success"], row["day"]) for row in out.episodes] == [(True, 3), (None, None)]
    assert (out.info["robot_type"], out.info["features"][TOP]["info"]["video.codec"]) == ("arm", "h264")
    assert robodata.validate("out", deep=True).findings == ()
    assert writer.close().frames == 14 and [path.name for path in Path().iterdir()] == ["out"]


def test_images_depth_and_text_are_kept_exactly():
    depth = np.arange(5 * 48 * 64, dtype=np.uint16).reshape(5, 48, 64)
    with Writer("out", fps=10, images=True) as writer:
        writer.add_episode({TOP: stamps(0, 5), "observation.images.depth": depth, "note": list("abcdé")}, task="pick")
    out = Plain("out")
    assert np.array_equal(out.pictures(TOP), stamps(0, 5)) and out.column("note").tolist() == list("abcdé")
    assert np.array_equal(out.pictures("observation.images.depth"), depth)
    assert out.info["features"]["observation.images.depth"]["info"]["depth_unit"] == "mm"


@pytest.mark.lerobot
def test_a_script_for_lerobot_gives_what_lerobot_loads():
    import torch
    from lerobot.utils.feature_utils import build_dataset_frame

    dataset = Writer("out", fps=30, features=FEATURES, robot_type="arm")
    built = build_dataset_frame(dataset.features, {**dict.fromkeys(JOINTS, 1.0), "top": stamp(0, 0)}, "observation")
    assert built.keys() == {TOP, "observation.state"} and (dataset.fps, dataset.root) == (30, Path("out").resolve())
    for number, length in enumerate((9, 2, 5)):
        for frame in frames(number, length):
            dataset.add_frame({**frame, TOP: torch.from_numpy(frame[TOP]).permute(2, 0, 1) / 255})
        dataset.clear_episode_buffer() if number == 1 else dataset.save_episode()
    dataset.finalize()
    for backend in official.BACKENDS:
        items = list(official.load("out", backend))
        assert [read_stamp(official.picture(item, TOP)) for item in items] == numbered([9, 5], episodes=[0, 2])
        assert np.array_equal([item["action"] for item in items[9:]], joint_values(2, 5))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"action": np.zeros((6, 3))}, r"action: has the shape \(3,\) in a frame, not \(4,\)"),
        ({"action": np.full((6, 4), np.nan)}, "action: holds nan at frame 0"),
        ({"action": np.zeros((5, 4))}, "the lengths differ: observation.state has 6, action has 5"),
        ({TOP: stamps(1, 5)}, f"the lengths differ: observation.state has 6, and {TOP} has 5"),
        ({TOP: stamps(1, 9)}, f"has 6, and {TOP} has more"),
        ({TOP: [*stamps(1, 5), stamp(1, 5, size=(32, 32))]}, r"shape \(32, 32, 3\), not an image of \(48, 64, 3\)"),
        ({TOP: stamps(1, 6).astype(float)}, "holds float64 values from 0 to 235"),
        ({TOP: "clip.mp4"}, "needs one value a frame"),
        ({"force": np.zeros(6)}, "the data adds force"),
    ],
)
def test_a_refused_episode_leaves_nothing(change, message):
    with Writer("out", fps=30, features=FEATURES, codec="h264") as writer:
        with pytest.raises(DataError, match=message):
            writer.add_episode({**episode(1, 6), **change}, task="pick")
        writer.add_episode(episode(0, 2), task="pick")
    assert Plain("out").stamps(TOP) == numbered([2])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "needs its frame rate"),
        ({"fps": 30, "features": {"action": {"dtype": "float", "shape": (4,)}}}, "must be like"),
        ({"fps": 30, "features": {"a/b": {"dtype": "int64", "shape": (1,)}}}, "cannot load this name\n.*a.b"),
        ({"fps": 30, "features": FEATURES, "codec": "h263x"}, "unknown --codec"),
    ],
)
def test_wrong_settings_are_refused_at_once(settings, message):
    with pytest.raises(RobodataError, match=message):
        Writer("out", **settings)
    assert list(Path().iterdir()) == []


def test_marks_and_splits_are_checked():
    with Writer("out", fps=29.97) as writer:
        assert (writer.fps, writer.features) == (29.97, {})
        for wrong in ({"fields": {"success": "false"}}, {"success": "no"}, {"split": ""}):
            with pytest.raises(UsageError, match=r"success must be|split needs a name"):
                writer.add_episode({"action": [0.5]}, task="pick", **wrong)
        writer.add_episode({"action": [0.5]}, task="pick", fields={"success": 0})
    assert Plain("out").episodes[0]["success"] is False


def test_an_exception_keeps_the_finished_episodes():
    def failing():
        yield from stamps(1, 6)
        raise ConnectionError("the camera is gone")

    with pytest.raises(ConnectionError), Writer("out", fps=30, codec="h264") as writer:
        writer.add_episode(episode(0, 9), task="pick")
        writer.add_episode({**episode(1, 9), TOP: failing()}, task="pick")
    assert Plain("out").stamps(TOP) == numbered([9])


def test_a_refused_frame_or_an_interruption_shifts_nothing(monkeypatch):
    def interrupt(*arguments):
        monkeypatch.setattr(encoding.Encoders, "encode", original)
        original(*arguments)
        raise KeyboardInterrupt

    original = encoding.Encoders.encode
    monkeypatch.setattr(encoding.Encoders, "encode", interrupt)
    with Writer("out", fps=30, codec="h264") as writer:
        for at, frame in enumerate(frames(0, 10)):
            if at:
                with pytest.raises(DataError, match=f"action: holds inf at frame {at}"):
                    writer.add_frame({**frame, "action": np.full(4, np.inf)})
            if at == 3:
                with pytest.raises(KeyboardInterrupt):
                    writer.add_frame(frame)
            else:
                writer.add_frame(frame)
        writer.save_episode()
    out = Plain("out")
    assert out.stamps(TOP) == numbered([10]) and np.array_equal(out.column("action"), joint_values(0, 10))


def test_an_encoder_that_fails_is_reported_and_loses_one_episode(monkeypatch):
    def encode(images, settings, path):
        if path.name == "chunk-0-4.mp4":
            raise OSError(errno.ENOSPC, "No space left on device")
        original(images, settings, path)

    original = encoding.encode
    monkeypatch.setattr(encoding, "encode", encode)
    with pytest.raises(OSError, match="No space left"), Writer("out", fps=30, codec="h264") as writer:
        writer.add_episode(episode(0, 3), task="pick")
        writer.add_episode(episode(1, 6), task="pick")
    assert Plain("out").stamps(TOP) == numbered([3])


def test_one_camera_is_encoded_side_by_side_and_the_caller_is_held_back(monkeypatch):
    both, taken, encoded = threading.Barrier(2, timeout=120), [], []

    def encode(images, settings, path):
        both.wait()
        original(images, settings, path)
        encoded.append(path)

    def camera():
        for frame in range(40):
            taken.append(frame - 4 * len(encoded))
            yield stamp(0, frame)

    original = encoding.encode
    monkeypatch.setattr(encoding, "encode", encode)
    with Writer("out", fps=30, codec="h264", workers=2) as writer:
        writer.add_episode({TOP: camera()}, task="pick")
    assert max(taken) < 3 * 4 and Plain("out").stamps(TOP) == numbered([40])


@pytest.mark.parametrize("version", ["v3.0", "v2.1"])
def test_appending_follows_the_dataset(version):
    record("out", [5], version=version, stats={name: [[[0.5]]] * 3 for name in ("min", "max", "mean", "std")})
    for number in (1, 2):
        with Writer("out", append=True) as writer:
            writer.add_episode(episode(number, 6), task="place")
        assert writer.num_episodes == number + 1
    before = digests("out")
    with pytest.raises(DataError, match="30 fps"):
        Writer("out", fps=10, append=True)
    with pytest.raises(DataError, match="action: the dataset has"):
        Writer("out", features={**FEATURES, "action": {**FEATURES["action"], "names": JOINTS[::-1]}}, append=True)
    with pytest.raises(DataError, match="append=True"):
        Writer("out", fps=30)
    assert digests("out") == before
    robodata.convert("out", "copy")
    assert Plain("copy").stamps(TOP) == numbered([5, 6, 6])


def test_a_second_writer_is_refused_and_a_closed_one_says_so():
    with Writer("out", fps=30) as writer, pytest.raises(RobodataError, match="another run is writing"):
        Writer("out", fps=30)
    with pytest.raises(UsageError, match="closed"):
        writer.add_episode(episode(0, 2), task="pick")
    assert list(Path().iterdir()) == []


SCRIPT = f"""
import os, sys
sys.path.insert(0, {str(REPOSITORY / "tests")!r})
import robodata
from support.stamps import stamps

dataset = robodata.Writer("out", fps=30, codec="h264")
dataset.add_episode({{{TOP!r}: stamps(0, 5)}}, task="pick")
dataset.add_frame({{{TOP!r}: stamps(1, 1)[0], "task": "pick"}})
"""


def test_a_script_that_ends_without_closing_keeps_its_episodes():
    ended = subprocess.run([sys.executable, "-c", SCRIPT + "1 / 0"], capture_output=True, text=True)
    assert ended.returncode == 1 and ended.stderr.count("Traceback") == 1 and "1 frame left out" in ended.stderr
    assert Plain("out").stamps(TOP) == numbered([5])


def test_a_forked_child_that_exits_leaves_the_writer_open():
    script = SCRIPT.replace("dataset.add_episode", "os.waitpid(os.fork() or sys.exit(), 0)\ndataset.add_episode")
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "no episode was saved" not in ended.stderr and Plain("out").stamps(TOP) == numbered([5])


def test_a_killed_script_is_carried_on():
    kill = "dataset._encoders.finish(); os.kill(os.getpid(), 9)"  # once the episode is stored
    assert subprocess.run([sys.executable, "-c", SCRIPT + kill]).returncode == -signal.SIGKILL
    with pytest.raises(DataError, match=r"left 1 finished episode\n.*append=True"):
        Writer("out", fps=30)
    with Writer("out", fps=30, append=True) as writer:
        writer.add_episode({TOP: stamps(1, 3)}, task="pick")
    assert Plain("out").stamps(TOP) == numbered([5, 3]) and [path.name for path in Path().iterdir()] == ["out"]


def test_the_manual_s_examples_run():
    for code in re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/writer.md").read_text("utf-8"), re.DOTALL):
        exec(code, {})
    assert (Plain("reach").lengths, Plain("push").lengths) == ([20] * 3, [10])
