"""Streams at their own rates, put on one grid."""

from fractions import Fraction

import numpy as np
import pytest
from support import hdf5
from support.stamps import read_stamp, stamps

from robodata import DataError, UsageError
from robodata.extend import Stream, array_frames, parse_options, synchronize
from robodata.readers.streams import Grid, SyncOptions, Track, cover, grid_for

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


def track(feature, seconds, values=None, **more):
    seconds = np.array(seconds, float)
    values = np.arange(len(seconds))[:, None] if values is None else np.array(values, float)
    return Track(feature, feature, EPOCH + np.rint(seconds * 1e9).astype(np.int64), values, **more)


def on_grid(tracks, fps, *options):
    return Grid(Fraction(fps), parse_options(options, SyncOptions)).episode(tracks, "take")


def test_linear_never_averages_rotations_wrapping_angles_or_switches():
    half = np.sqrt(0.5)
    quaternions = [[0, 0, 0, 1], [0, 0, -half, -half], [0, 0, 1, 0], [0, 0, 1, 0], [0, 0, 1, 0]]
    rows = np.c_[quaternions, [3.1, -3.1, -3, -2.9, -2.8], [0, 0.8, 0.8, 0, 0], [0, 0, 2, 2, 1]]
    values = on_grid([track("state", np.arange(5) / 10, rows)], 40, "sync=linear").columns["state"]
    turn = np.pi / 16
    assert values[1, :4] == pytest.approx([0, 0, np.sin(turn), np.cos(turn)])
    assert np.linalg.norm(values[:, :4], axis=1) == pytest.approx(1) and (np.abs(values[:5, 4]) >= 3.1).all()
    assert values[:, 5:].tolist() == np.repeat(rows[:, 5:], 4, axis=0)[:17].tolist()


def test_a_command_sent_on_change_is_held_but_a_steady_one_may_not_pause():
    state = track("state", np.arange(41) / 10)
    episode = on_grid([state, track("action", [0, 0.35, 2.5])], 10, "sync=linear")
    assert episode.columns["action"].ravel().tolist() == [0] * 4 + [1] * 21 + [2] * 16
    assert "only when it changes" in episode.notices[0]
    steady = track("action", np.r_[0:20, 30:41] / 10)
    with pytest.raises(DataError, match=r"action has no sample for 1\.100 s, from 1\.900 s"):
        on_grid([state, steady], 10)
    for option in ("on_change=action", "max_age=action:1.5", "gap=hold"):
        assert on_grid([state, steady], 10, option).columns["action"][29] == 19


@pytest.mark.parametrize("method", ["nearest", "linear"])
def test_a_held_gap_takes_nothing_from_the_future(method):
    episode = on_grid(
        [track("state", np.r_[0:5, 15:20] / 10, np.r_[0:5, 15:20][:, None])], 10, f"sync={method}", "gap=hold"
    )
    assert episode.columns["state"].ravel().tolist() == [*range(5), *[4] * 10, *range(15, 20)]


@pytest.mark.parametrize("decimals", [3, 4, 6])
def test_times_that_are_rounded_shift_no_frame(decimals):
    episode = on_grid([track("state", np.round(np.arange(2, 100) / 30, decimals))], 30)
    assert episode.columns["state"].ravel().tolist() == list(range(98))


def test_the_short_form_checks_its_times_and_says_what_it_cuts_off():
    jitter = np.arange(6) * 10**8 + [0, 1000, 0, 1000, 0, 1000]
    short, long = Stream(jitter.astype(np.uint64), np.arange(6)), Stream(np.arange(600) * 10**8, np.arange(600))
    episode = synchronize({"short": short, "long": long}, Fraction(10), None)
    assert episode.columns["short"].tolist() == list(range(6)) and "short ends early" in episode.notices[0]
    with pytest.raises(DataError, match="not whole nanoseconds"):
        synchronize({"a": Stream(np.arange(3) / 10, np.arange(3))}, Fraction(10), None)
    with pytest.raises(DataError, match="backwards"):
        synchronize({"a": Stream(np.array([0, 2, 1], np.uint64), np.arange(3))}, Fraction(10), None)


@pytest.mark.parametrize(
    "option", ["sync=cubic", "latency=0.1", "latency=top:soon", "max_age=-1", "fps=0", "sync=tpo:hold", "on_change=x"]
)
def test_wrong_options_are_refused(option):
    with pytest.raises(UsageError):
        options = parse_options([option], SyncOptions)
        grid_for([cover([track("top", [0, 0.1])], options, "take")], options, "take")
