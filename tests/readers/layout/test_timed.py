"""HDF5 and npz files, synchronised by the clocks that the user names."""

import h5py
import numpy as np
import pytest
from support.inline import inline_workers
from support.plain import Plain
from support.stamps import stamps

import robodata
from robodata import Change, Describe, RobodataError, Run


def save(suffix, arrays):
    if suffix == "npz":
        np.savez("take.npz", **arrays)
    else:
        with h5py.File("take.h5", "w") as file:
            file.update(arrays)
    return f"take.{suffix}"


def convert(path, *options, fps=None, **describe):
    describe, run = Describe(src_option=options, task="t", **describe), Run(verify=True, overwrite=True)
    with inline_workers():
        return robodata.convert(path, "out", describe=describe, change=Change(fps=fps, images=True), run=run)


@pytest.mark.parametrize("suffix", ["h5", "npz"])
def test_arrays_at_their_own_rates(suffix):
    rng = np.random.default_rng(0)
    arm, top = (np.arange(n) / rate + rng.uniform(0, 0.4 / rate, n) for n, rate in ((60, 50), (14, 12)))
    joints = np.column_stack([arm, -arm])
    path = save(
        suffix, {"state": joints, "action": 2 * joints, "t": arm, "top_rgb": stamps(0, 14), "top_ms": top * 1e3}
    )
    with pytest.raises(RobodataError, match=r"top_rgb has 14 rows, but t has 60"):
        convert(path, "time=t")
    convert(path, "time=t", "time=top_ms", "sync=action:linear", fps=10)
    out, ticks = Plain("out"), np.arange(max(arm[0], top[0]), min(arm[-1], top[-1]), 0.1)
    assert out.column("observation.state")[:, 0] == pytest.approx([arm[arm <= tick][-1] for tick in ticks])
    assert out.column("action")[:, 0] == pytest.approx(2 * ticks)
    camera = next(key for key in out.info["features"] if "images" in key)
    assert [stamp[1] for stamp in out.stamps(camera)] == [(top <= tick).sum() - 1 for tick in ticks]


@pytest.mark.parametrize("suffix", ["h5", "npz"])
def test_a_notice_of_gaps_points_to_the_clock_which_can_split_there(suffix):
    times = np.r_[0:8, 20:26] / 10
    path = save(suffix, {"state": np.c_[times, times], "action": np.c_[times, times], "timestamp": times})
    assert any("--src-option time=timestamp places" in notice for notice in convert(path, src_fps=10).notices)
    with pytest.raises(RobodataError, match=r"no sample for 1\.300 s, from 0\.700 s"):
        convert(path, "time=timestamp")
    with pytest.raises(RobodataError, match="Did you mean timestamp"):
        convert(path, "time=timestamps")
    convert(path, "time=timestamp", "gap=split")
    assert Plain("out").lengths == [8, 6] and Plain("out").column("action")[:, 0] == pytest.approx(times)
