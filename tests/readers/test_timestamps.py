import numpy as np
import pytest

from robodata.readers.timestamps import is_timestamp_name, timing_notices

FRAMES = np.arange(90)
CLOCKS = {
    "seconds": lambda t: t,
    "float32": lambda t: t.astype(np.float32)[:, None],
    "epoch": lambda t: 1.7e9 + t,
    "ms": lambda t: np.rint(1e3 * t).astype(np.uint32),
    "us": lambda t: 1e6 * t,
    "ns": lambda t: 1_700_000_000 * 10**9 + (1e9 * t).astype(np.int64),
    "pairs": lambda t: np.stack(np.divmod((1e9 * t).astype(np.int64), 10**9), axis=1),
}


@pytest.mark.parametrize("clock", CLOCKS.values(), ids=CLOCKS)
def test_gaps_reversals_and_other_rates_are_named_in_any_unit(clock):
    assert timing_notices("t", clock(FRAMES / 30), 30) == []
    (gap,) = timing_notices("t", clock((FRAMES + (FRAMES >= 15)) / 30), 30)
    assert "s before frame 15)" in gap
    (slow,) = timing_notices("t", clock(FRAMES / 26), 30)
    assert "about 26 frames a second" in slow
    (back,) = timing_notices("t", clock(FRAMES % 40 / 30), 30)
    assert "backwards at frame 40, 80" in back


def test_jitter_and_coarse_clocks_give_no_notice():
    random = np.random.default_rng(0)
    for _ in range(50):
        assert timing_notices("t", (FRAMES + random.uniform(-0.3, 0.3, 90)) / 29.97, 30) == []
    one_late_frame = (FRAMES + 0.9 * (FRAMES == 7)) / 30
    for times in (one_late_frame, FRAMES, FRAMES // 30, 0 * FRAMES, np.float32(1.7e9 + FRAMES / 30), FRAMES[:1]):
        assert timing_notices("t", times, 30) == []


def test_names_of_clocks():
    assert all(map(is_timestamp_name, ["timestamp", "obs/time_ns", "timestamps/top", "cam_timestamp", "observation.t"]))
    assert not any(map(is_timestamp_name, ["timeouts", "timestep", "inference_time", "state", "dt"]))
