"""Long episodes are shared among workers, and the output does not show it."""

import itertools
import pickle
import subprocess
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
from support import COMMAND, digests, h2r, robodata
from support.inline import InlineExecutor
from support.plain import Plain, numbered
from support.runs import until

import robodata as api
from robodata.machine import usable_cores
from robodata.run import parts
from robodata.run.executors.crashes import WorkerCrash, next_try
from robodata.run.parts import PartTask
from robodata.writers.lerobot import ranges

ROBOT = "observation.images.robot"
LENGTHS = [41, 7, 30]


class Recording(InlineExecutor):
    """Notes its tasks, and loses the parts that `loses` chooses."""

    def __init__(self, workers, loses=lambda task: False):
        self.workers, self.loses, self.parts, self.tasks = workers, loses, [], []

    def most_workers(self, sizing):
        return self.workers

    def run(self, tasks, progress):
        for task in tasks:
            self.tasks.append(task)
            if isinstance(task, PartTask):
                self.parts += task.parts
            if not (isinstance(task, PartTask) and self.loses(task)):
                pickle.loads(task.pickled()).run(lambda where, frames: None)
            progress.finish(task.number, task.frames)
        self.counted = progress._frames, progress._units_done
        return 1


@pytest.fixture
def short_ranges():
    with (
        mock.patch.multiple(ranges, _RANGE_SECONDS=0, _LEAST_FRAMES=8),
        mock.patch.multiple(parts, _LEAST_GAIN_SECONDS=0, _LEAST_EPISODE_SECONDS=0),
    ):
        yield


def convert(executor, output, **options):
    with mock.patch("robodata.run.driver.open_executor", lambda run, logs: executor):
        return api.convert("raw", output, describe=api.Describe(task="t"), **options)


def written(folder):
    return {name: digest for name, digest in digests(Path(folder)).items() if "robodata.json" not in str(name)}


@pytest.mark.both_av
@pytest.mark.parametrize("codec, gop", [("av1", None), ("h264", 5), ("hevc", 4)])
def test_the_output_is_the_same_whoever_encodes_a_range(short_ranges, codec, gop):
    h2r.write_h2r(Path("raw"), LENGTHS)
    executors = {"alone": Recording(1), "shared": Recording(8), "lossy": Recording(8, lambda task: task.number % 2)}
    for name, executor in executors.items():
        result = convert(executor, name, change=api.Change(codec=codec, gop=gop))
        assert executor.counted == (sum(LENGTHS), result.units)
    assert executors["alone"].parts == [] and len(executors["shared"].parts) > 2 * len(LENGTHS)
    assert written("alone") == written("shared") == written("lossy")
    assert Plain("shared").stamps(ROBOT) == numbered(LENGTHS, camera=1)


def test_a_unit_does_not_encode_its_parts_again(short_ranges):
    h2r.write_h2r(Path("raw"), [32])
    with mock.patch.object(ranges, "encode", wraps=ranges.encode) as encode:
        convert(executor := Recording(4), "out")
    assert encode.call_count == len(executor.parts) == 2 * 4


def test_a_damaged_range_ends_the_run_at_once_or_is_skipped_by_its_unit(short_ranges):
    h2r.write_h2r(Path("raw"), [32, 32])
    with h2r_file(1) as file:
        images = file.pop("cam_data/robot_camera")[()]
        stored = file.create_dataset("cam_data/robot_camera", data=images, chunks=(1, 48, 64, 3), compression="gzip")
        stored.id.write_direct_chunk((20, 0, 0, 0), b"not gzip")
    with pytest.raises(api.DataError, match=r"episode_1.*cannot be read"):
        convert(executor := Recording(8), "out")
    assert all(isinstance(task, PartTask) for task in executor.tasks)
    result = convert(Recording(8), "out", run=api.Run(on_error="skip"))
    assert len(result.skipped) == 1 and Plain("out").stamps(ROBOT) == numbered([32], camera=1)


def test_a_function_sees_an_episodes_images_in_one_pass(short_ranges):
    def later_ones_dark(episode):
        seen = itertools.count()
        return {**episode, ROBOT: episode[ROBOT].map(lambda image: image * (next(seen) < 10))}

    h2r.write_h2r(Path("raw"), [32])
    convert(Recording(8), "out", transform=later_ones_dark)
    assert [image.max() > 100 for image in Plain("out").pictures(ROBOT)] == [frame < 10 for frame in range(32)]


def test_a_range_whose_second_try_fails_is_not_taken_for_finished():
    file = ranges.RangeFile(Path("range.mp4"), range(8))
    file.hand_over([])
    with mock.patch.object(ranges, "encode", side_effect=MemoryError), pytest.raises(MemoryError):
        file.write([], ranges.Encoding("libx264", 64, 48, 30))
    assert not file.is_handed_over


def test_crashes_on_a_part_do_not_say_that_the_episode_is_skipped(short_ranges, caplog):
    h2r.write_h2r(Path("raw"), [32])
    convert(executor := Recording(8), "out", run=api.Run(on_error="skip"))
    caplog.set_level("INFO", "robodata")
    part, unit = executor.tasks[0], executor.tasks[-1]
    crashes = [WorkerCrash("raw/episode_0.hdf5", "out of memory", Path("log"))] * 2
    assert next_try(part, crashes).parts == () and "skipped" not in caplog.text
    assert next_try(unit, crashes).crashed and "that episode is skipped" in caplog.text


@pytest.mark.parametrize(
    "options, only_copies",
    [({}, True), ({"choose": api.Choose(edits="cut.csv")}, False), ({"transform": lambda episode: episode}, False)],
)
def test_a_copy_that_cuts_or_calls_a_function_is_left_to_workers(options, only_copies):
    h2r.write_h2r(Path("raw"), [12])
    convert(Recording(1), "one")
    Path("cut.csv").write_text("episode,start,end\n0,3,9\n")
    with mock.patch("robodata.run.driver.open_executor", return_value=(executor := Recording(1))):
        api.convert("one", "two", **options)
    assert [task.only_copies for task in executor.tasks] == [only_copies]


def h2r_file(episode):
    return h5py.File(next(Path("raw").rglob(f"episode_{episode}.hdf5")), "r+")


@pytest.mark.skipif(usable_cores() < 2, reason="needs two workers")
def test_real_workers_share_one_long_episode_and_a_kill_among_its_parts_does_no_harm():
    h2r.write_h2r(Path("raw"), [200])
    command = ["convert", "raw", "--task", "t", "--codec", "h264", "--size", "640x480", "--workers"]
    robodata(*command, 1, "-o", "by1")
    with subprocess.Popen([COMMAND, *command, "2", "-o", "by2", "--crf", "40"], stderr=subprocess.DEVNULL) as process:
        until(lambda: process.poll() is not None or list(Path(".by2.robodata").glob("**/parts-0/0/*.npz")))
        process.kill()
    assert not Path("by2").exists()
    robodata(*command, 2, "-o", "by2")
    assert written("by1") == written("by2")
    assert Plain("by2").stamps(ROBOT) == numbered([200], camera=1)


@pytest.mark.parametrize("gop", [1, 2, 7, 500])
def test_ranges_cover_an_episode_and_start_at_due_keyframes(gop):
    encoding = ranges.Encoding("libsvtav1", 640, 480, 30, gop=gop)
    for length in (1, 49, 50, 101, 1234):
        found = ranges.frame_ranges(length, encoding)
        assert np.array_equal(np.concatenate(found), np.arange(length))
        assert all(frames.start % gop == 0 for frames in found)


def test_a_merge_that_only_copies_starts_no_process():
    h2r.write_h2r(Path("raw"), LENGTHS)
    convert(Recording(1), "one")
    with mock.patch("subprocess.Popen", side_effect=AssertionError):
        api.merge(["one"], "two", choose=api.Choose(exclude="1"))
    assert Plain("two").stamps(ROBOT) == numbered([41, 30], camera=1, episodes=[0, 2])
