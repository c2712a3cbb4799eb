"""Every conversion between forms of rotation gives what SciPy gives, in the transform and in its check."""

import itertools

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robodata.checks.compare.operations import Span, follow
from robodata.episode import Episode, Feature, Schema
from robodata.errors import DataError
from robodata.transforms.syntax import parse_expression
from robodata.transforms.values import change_values

AXES = ["".join(axes) for letters in ("xyz", "XYZ") for axes in itertools.permutations(letters)]
PLAIN = ["euler", "euler_deg", "rotvec", "quat_xyzw", "quat_wxyz", "6d_rows", "6d_columns"]
FORMS = [*PLAIN, *(f"euler_{axes}" for axes in AXES), "euler_ZYX_deg"]
QUARTER_TURNS = Rotation.create_group("O")  # half turns and gimbal locks, where a rotation has several spellings


def drawn(seed, count=40):
    return Rotation.from_quat(np.random.default_rng(seed).normal(size=(count, 4)))


def euler_settings(form):
    return next((part for part in form.split("_") if part in AXES), "xyz"), form.endswith("deg")


def spelt(rotations, form):
    if form.startswith("euler"):
        return rotations.as_euler(*euler_settings(form))
    if form.startswith("quat"):
        return np.roll(rotations.as_quat(canonical=True), form == "quat_wxyz", axis=1)
    if form.startswith("6d"):
        matrices = rotations.as_matrix()
        return (matrices if form == "6d_rows" else matrices.swapaxes(1, 2))[:, :2].reshape(-1, 6)
    return rotations.as_rotvec()


def transformed(operations, values, **others):
    """Return the result of a transform, once the rules of `validate` have accepted it."""
    columns = {"turn": values, **others}
    schema = Schema({key: Feature(own.dtype.name, own.shape[1:]) for key, own in columns.items()}, {})
    expression = parse_expression(f"turn={operations}")
    transform = change_values(expression, "turn", schema, lambda key: (key, schema.features[key]), print)
    result = transform(Episode(len(values), columns, {})).columns["turn"]
    span = follow(transform.record(), {key: Span(own, own, np.zeros(own.shape[1])) for key, own in columns.items()})
    assert ((span.low - span.error <= result) & (result <= span.high + span.error)).all()
    return result, span


@pytest.mark.parametrize("old", FORMS)
def test_conversions_equal_scipys(old):
    for new in FORMS:
        result, span = transformed(f"rotation({old},{new})", spelt(drawn(1), old))
        np.testing.assert_allclose(result, spelt(drawn(1), new), atol=1e-9, err_msg=new)
        assert (span.low == span.high).mean() > 0.9 and span.error.max() < 1e-3  # the check can fail


@pytest.mark.filterwarnings("ignore:Gimbal lock")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("form", FORMS)
def test_half_turns_and_gimbal_lock_keep_the_rotation(form, dtype):
    there, _ = transformed(f"rotation(quat_xyzw,{form})", QUARTER_TURNS.as_quat().astype(dtype))
    back, _ = transformed(f"rotation({form},6d_rows)", there)
    np.testing.assert_allclose(back, spelt(QUARTER_TURNS, "6d_rows"), atol=2e-6)
    if form.startswith("euler"):
        axes, degrees = euler_settings(form)
        assert (Rotation.from_euler(axes, there, degrees) * QUARTER_TURNS.inv()).magnitude().max() < 2e-6


def test_6d_rows_are_the_first_two_rows_of_the_matrix():
    result, _ = transformed("rotation(euler_deg,6d_rows)", np.array([[0.0, 0, 90]]))
    np.testing.assert_allclose(result, [[0, -1, 0, 1, 0, 0]], atol=1e-12)


def test_6d_from_a_network_is_made_orthonormal():
    result, _ = transformed("rotation(6d_rows,euler_deg)", np.array([[0, -2, 0, 3, 0.5, 0]]))
    np.testing.assert_allclose(result, [[0, 0, 90]], atol=1e-9)


def test_reordering_a_quaternion_keeps_its_sign():
    result, _ = transformed("rotation(quat_wxyz,quat_xyzw)", np.array([[-0.5, 0.1, 0.5, 0.7]]))
    assert result.tolist() == [[0.1, 0.5, 0.7, -0.5]]


@pytest.mark.parametrize("form", PLAIN)
def test_delta_and_absolute_compose_turns_about_the_fixed_axes(form):
    targets, states = drawn(2), drawn(3)
    state = spelt(states, form)
    deltas, _ = transformed(f"delta(state,{form})", spelt(targets, form), state=state)
    np.testing.assert_allclose(deltas, spelt(targets * states.inv(), form), atol=1e-9)
    np.testing.assert_allclose(transformed(f"absolute(state,{form})", deltas, state=state)[0], spelt(targets, form))

    steps, _ = transformed(f"delta({form})", spelt(targets, form))
    np.testing.assert_allclose(steps[1:], spelt(targets[1:] * targets[:-1].inv(), form), atol=1e-9)
    summed, _ = transformed(f"absolute({form})", steps)
    np.testing.assert_allclose(summed, spelt(targets * targets[0].inv(), form), atol=1e-9)


@pytest.mark.parametrize(
    ("form", "row", "cause"),
    [("quat_xyzw", [3, 0, 4, 0], "frame 0 has the length 5"), ("6d_rows", [1, 0, 0, 2, 0, 0], "zero or parallel")],
)
def test_columns_that_are_no_rotation_are_refused(form, row, cause):
    with pytest.raises(DataError, match=cause):
        transformed(f"rotation({form},euler)", np.array([row], float))
