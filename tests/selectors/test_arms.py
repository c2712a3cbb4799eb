from fractions import Fraction

import numpy as np
import pytest

from robodata import UsageError
from robodata.selectors.arms import Arm, parse_arm, unknown_arm
from robodata.selectors.idle import busy_frames, trimmed
from robodata.selectors.uniform import by_arc_length, paced


def test_names():
    assert [parse_arm(name) for name in ("isr_d4", "isr_d0.05", "arc_d1e-3", "isr_keep40", "speed_.5", "idle")] == [
        *(Arm("isr_d", 4), Arm("isr_d", 0.05), Arm("arc_d", 0.001), Arm("isr_keep", 40)),
        *(Arm("speed_", 0.5), Arm("idle", 1)),
    ]
    assert {parse_arm(name) for name in ("isr", "isr_d", "isr_d-1", "isr_dnan", "idle3", "", "../idle")} == {None}


@pytest.mark.parametrize("name", ["isr_d0", "arc_d0", "isr_keep0", "isr_keep101", "stride_0", "stride_1.5", "speed_0"])
def test_a_value_out_of_range_is_refused(name):
    with pytest.raises(UsageError, match=f"--arm {name}: .* takes a"):
        parse_arm(name)


@pytest.mark.parametrize(
    ("typed", "meant"), [("isr_4", "isr_d4"), ("stride2", "stride_2"), ("idel", "idle"), ("min", "mine")]
)
def test_an_unknown_arm_gets_the_nearest_and_the_known(typed, meant):
    text = str(unknown_arm(typed, ["mine"]))
    assert f"Did you mean {meant}?" in text
    assert text.endswith("isr_d<D>, isr_keep<percent>, arc_d<D>, stride_<N>, speed_<factor>, idle, trim, mine")


def test_paced_positions_do_not_drift():
    assert paced(8, Fraction(3)).tolist() == [0, 3, 6]
    assert paced(3, Fraction(1, 2)).tolist() == [0, 0.5, 1, 1.5, 2]
    assert paced(1, Fraction(1, 7)).tolist() == [0]
    assert paced(100_001, Fraction(5, 3))[::3].tolist() == list(range(0, 100_001, 5))


@pytest.mark.parametrize("d", [0.1, 0.3, 1, 7])
def test_arc_length_follows_its_definition(d):
    points = np.cumsum(np.random.default_rng(0).integers(0, 4, (200, 1)) / 10, axis=0)
    travelled = np.concatenate([[0], np.cumsum(np.abs(np.diff(points[:, 0])))])
    firsts = {int(np.argmax(travelled >= m * d)) for m in range(1000) if m * d <= travelled[-1]}
    assert by_arc_length(points, d).tolist() == sorted(firsts | {199})


def test_idle_targets():
    targets = np.array([0, 0, 0, 1, 2, 2, 2.005, 3, 3, 3])[:, None]
    assert busy_frames(targets, 0.01).tolist() == [0, 3, 4, 7]
    assert trimmed(targets, 0.01).tolist() == [2, 3, 4, 5, 6, 7]


def test_a_slow_drift_is_thinned_but_not_lost():
    assert busy_frames(np.arange(10)[:, None] * 0.004, 0.01).tolist() == [0, 3, 6, 9]


def test_idle_deltas():
    actions = np.column_stack([[0, 0, 0.5, 0.5, 0.001, 0, 0, 0.5, 0], [1, 1, 1, 1, 1, -1, -1, -1, -1]])
    assert busy_frames(actions, 0.01, changes=[0]).tolist() == [2, 3, 5, 7]
    assert trimmed(actions, 0.01, changes=[0]).tolist() == [2, 3, 4, 5, 6, 7]
