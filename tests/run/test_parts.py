"""Long episodes are shared among workers, and the output does not show it."""

import pickle
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
from support import digests, h2r, robodata
from support.inline import InlineExecutor
from support.plain import Plain, numbered

import robodata as api
from robodata.run import parts
from robodata.run.parts import PartTask
from robodata.writers.lerobot import ranges

ROBOT = "observation.images.robot"
LENGTHS = [41, 7, 30]


class Recording(InlineExecutor):
    """Notes its tasks, and loses the parts that `loses` chooses."""

    def __init__(self, workers, loses=lambda task: False):
        self.workers, self.loses, self.parts = workers, loses, []

    def most_workers(self, sizing):
        return self.workers

    def run(self, tasks, progress):
        for task in tasks:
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


def test_a_damaged_range_is_reported_by_its_unit_and_can_be_skipped(short_ranges):
    h2r.write_h2r(Path("raw"), [32, 32])
    with h2r_file(1) as file:
        images = file.pop("cam_data/robot_camera")[()]
        stored = file.create_dataset("cam_data/robot_camera", data=images, chunks=(1, 48, 64, 3), compression="gzip")
        stored.id.write_direct_chunk((20, 0, 0, 0), b"not gzip")
    with pytest.raises(api.DataError, match=r"episode_1.*cannot be read"):
        convert(Recording(8), "out")
    result = convert(Recording(8), "out", run=api.Run(on_error="skip"))
    assert len(result.skipped) == 1 and Plain("out").stamps(ROBOT) == numbered([32], camera=1)


def h2r_file(episode):
    return h5py.File(next(Path("raw").rglob(f"episode_{episode}.hdf5")), "r+")


def test_real_workers_share_one_long_episode():
    h2r.write_h2r(Path("raw"), [130], size=(640, 480))
    for workers in (1, 2):
        robodata("convert", "raw", "-o", f"by{workers}", "--task", "t", "--codec", "h264", "--workers", workers)
    assert written("by1") == written("by2")
    assert Plain("by2").stamps(ROBOT) == numbered([130], camera=1)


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
