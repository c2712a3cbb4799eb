"""Streams at their own rates, put on one grid."""

from fractions import Fraction

import numpy as np
import pytest
from support import hdf5
from support.stamps import read_stamp, stamps

from robodata import DataError
from robodata.extend import Stream, array_frames, synchronize

EPOCH = 1_700_000_000 * 10**9  # at this size, float64 seconds no longer hold nanoseconds


def stream(milliseconds, method="hold", values=None):
    """Each value is its own time in milliseconds, unless given."""
    times = np.array(milliseconds, np.int64)
    return Stream(EPOCH + times * 10**6, times[:, None].astype(np.float32) if values is None else values, method)


@pytest.mark.parametrize(
    ("method", "values"),
    [("hold", [-10, 30, 200, 200]), ("nearest", [-10, 110, 200, 320]), ("linear", [0, 100, 200, 300])],
)
def test_each_method_over_the_time_that_all_streams_cover(method, values):
    camera = stream([0, 95, 205, 290, 310], values=array_frames(stamps(0, 5), "camera"))
    episode = synchronize(
        {"state": stream([-50, -10, 30, 110, 200, 320, 900], method), "top": camera}, Fraction(10), None
    )
    assert episode.length == 4
    assert episode.columns["state"][:, 0] == pytest.approx(values, abs=1e-4)
    assert [read_stamp(image)[1] for image in hdf5.arrays(episode.cameras["top"])] == [0, 1, 1, 3]


def test_a_stream_on_the_grid_is_unchanged_at_a_rate_of_no_whole_nanoseconds():
    fps = Fraction(30000, 1001)
    times = np.array([EPOCH + round(frame * 10**9 / fps) for frame in range(5000)])
    episode = synchronize({"frame": Stream(times, np.arange(5000)[:, None])}, fps, 0)
    assert episode.columns["frame"][:, 0].tolist() == list(range(5000))


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (stream([0, 100, 400]), "b has no sample within 0.15 s of the frame at 0.300 s"),
        (stream([0, 100, 400], "linear"), "at 0.200 s"),
        (stream([0, 200, 100, 400]), "b has a clock that goes backwards after sample 1"),
        (stream([1400, 1500]), "a ends 1.000 s before b starts"),
        (stream([]), "b has no samples"),
        (stream([0, 400], values=np.zeros((3, 1))), "3 samples, but 2 times"),
        (stream([0, 400], "linear", np.zeros((2, 1), bool)), "cannot be interpolated"),
    ],
)
def test_what_would_be_made_up_is_refused(bad, cause):
    with pytest.raises(DataError, match=cause):
        synchronize({"a": stream([0, 100, 200, 300, 400]), "b": bad}, Fraction(10), 150 * 10**6)
