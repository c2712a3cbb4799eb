import numpy as np
import pytest

from robodata.episode import Feature, Rotation
from robodata.resampling.values import summed, values_at


def at(values, positions, key="x", dtype="float64", grippers=(), **feature):
    values = np.array(values, dtype if dtype != "string" else object).reshape(len(values), -1)
    result = values_at(key, Feature(dtype, values.shape[1:], **feature), values, np.array(positions, float), grippers)
    assert result.dtype == values.dtype
    return result[:, 0].tolist() if values.shape[1] == 1 else result


def test_only_continuous_values_are_interpolated():
    positions = [0, 0.25, 1.5, 3]
    assert at([0, 4, 6, 1], positions, dtype="float32") == [0, 1, 5, 1]
    assert at([0, 4, 6, 2**62 + 1], positions, dtype="int64") == [0, 0, 6, 2**62 + 1]
    assert at(list("abcd"), positions, dtype="string") == list("aacd")
    assert at([0, 1, 0, 1], positions, dtype="bool") == [False, False, False, True]


def test_two_valued_commands_are_held_and_a_continuous_gripper_is_not():
    rows = [[0, -1, 0], [1, -1, 20], [2, 1, 60], [3, 1, 100]]
    assert at(rows, [1.25, 1.75], grippers=(2,)).tolist() == [[1.25, -1, 30], [1.75, 1, 50]]
    assert at([[0, 0], [1, 1]], [0.25], names=("x", "gripper")).tolist() == [[0.25, 0]]
    assert at([-1, 0, 1, 0], [0.25, 1.75], key="gripper") == [-1, 1]


def test_known_angles_go_the_short_way():
    rows = [[170, 10, 350], [-170, 30, 10]]
    result = at(rows, [0.25, 0.75], rotations=(Rotation(0, "euler_deg"),))
    np.testing.assert_allclose(result, [[175, 15, 355], [-175, 25, 5]])
    result = at([[0, 0, 3.1], [0, 0, -3.1]], [0.25, 0.75], rotations=(Rotation(0, "axis_angle"),))
    np.testing.assert_allclose(result[:, 2], np.array([1, -1]) * (3.1 + (np.pi - 3.1) / 2))


@pytest.mark.parametrize(
    "angles", [[3.0, 3.1, -3.1, -3.0], [170, 179, -178, -170], [350, 358, 3, 9], [6.1, 6.2, 0.1, 0.2]]
)
def test_an_unnamed_angle_is_not_interpolated_across_its_wrap(angles):
    assert at(angles, [0.5, 1.25, 1.75]) == pytest.approx([np.mean(angles[:2]), angles[1], angles[2]])


def test_an_unnamed_rotation_vector_is_not_interpolated_across_its_flip():
    rows = np.array([3.0, 3.1, -3.12, -3.0])[:, None] * [0.6, 0.8, 0]
    assert at(rows, [1.25, 1.75]).tolist() == rows[1:3].tolist()


@pytest.mark.parametrize(
    "known", [{}, {"rotations": (Rotation(1, "quat_xyzw"),)}, {"names": ("x", "qx", "qy", "qz", "qw")}]
)
def test_quaternions_stay_unit_rotations_across_a_change_of_sign(known):
    def pose(frames):
        return np.column_stack([frames + 5, np.outer(np.sin(0.4 * frames), [0.6, 0, 0.8]), np.cos(0.4 * frames)])

    rows, positions = pose(np.arange(5)), np.array([0.3, 1.25, 1.75, 3.5])
    rows[2:, 1:] *= -1
    expected = pose(positions)
    expected[2:, 1:] *= -1
    np.testing.assert_allclose(at(rows, positions, **known), expected, atol=1e-12)


@pytest.mark.parametrize("dtype", ["bool", "int64", "float32"])
@pytest.mark.parametrize("positions", [[0, 2], [1, 2], [0, 0.25, 2.75, 3], [2]])
def test_the_marks_of_first_and_last_frames_survive_once(dtype, positions):
    only_last = [0] * (len(positions) - 1) + [1]
    for key in ("next.done", "is_terminal", "next.reward"):
        assert at([0, 0, 0, 1], positions, key, dtype) == only_last
    assert at([1, 0, 0, 0], positions, "is_first", dtype) == only_last[::-1]
    assert at([0, 0, 0, 0], positions, "next.done", dtype) == [0] * len(positions)


def test_a_run_of_end_flags_survives_and_a_gripper_is_no_flag():
    assert at([0, 0, 0, 1, 1], [0, 2], "next.done", "bool") == [False, True]
    assert at([0, 0, 0, 1], [0, 2], "gripper_closed", "bool") == [False, False]


def test_sums_add_translations_and_take_the_last_gripper_command():
    actions = np.array([[1, 0], [2, 0], [4, 1], [8, 1], [16, 0]], np.float32)

    def total(positions):
        return summed("action", Feature("float32", (2,)), actions, np.array(positions, float), (1,)).tolist()

    assert total([0, 3]) == [[7, 1], [24, 0]]
    assert total([0, 1.5, 2, 4]) == [[2, 0], [1, 0], [12, 1], [16, 0]]


def matrix(values, form):
    def about(vector):
        angle = np.linalg.norm(vector)
        cross = np.cross(np.eye(3), vector / angle)
        return np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross

    if form.startswith("euler"):
        x, y, z = (about(axis * (np.radians(values) if "deg" in form else values)) for axis in np.eye(3))
        return z @ y @ x
    if form.startswith("quat"):
        w, *vector = np.roll(values, 1) if form == "quat_xyzw" else values
        return about(2 * np.arccos(w) * np.array(vector) / np.linalg.norm(vector))
    return about(values)


@pytest.mark.parametrize("form", ["euler_deg", "euler_rad", "axis_angle", "quat_xyzw", "quat_wxyz"])
def test_sums_compose_rotations(form):
    turns = np.random.default_rng(1).normal(0, 25 if "deg" in form else 0.4, (11, 4 if "quat" in form else 3))
    if "quat" in form:
        turns /= np.linalg.norm(turns, axis=1, keepdims=True)
    feature = Feature("float64", turns.shape[1:], rotations=(Rotation(0, form),))
    result = summed("action", feature, turns, np.array([0, 3, 4, 6.5]), ())

    def chain(rows):
        return np.linalg.multi_dot([np.eye(3), *(matrix(row, form) for row in rows[::-1])])

    np.testing.assert_allclose(chain(result[:1]), chain(turns[:3]), atol=1e-9)
    assert result[1].tolist() == turns[3].tolist()
    np.testing.assert_allclose(chain(result[2:]), chain(turns[4:]), atol=1e-9)


@pytest.mark.parametrize("dtype", ["bool", "float32"])
@pytest.mark.parametrize("key", ["next.reward", "success"])
def test_an_event_on_dropped_frames_goes_to_the_step_that_passes_over_it(key, dtype):
    events = [0, 0, 1, 0, 1, 1, 0, 0, 1, 0]
    assert at(events, [0, 3, 5, 6, 7], key, dtype) == [1, 0, 1, 0, 1]
    assert at(events, [3, 6, 9], key, dtype) == [1, 1, 0]
    assert at(events, [0, 3, 6], "contact", dtype) == [0, 0, 0]


@pytest.mark.parametrize("positions", [[0, 2], [0, 2.25, 2.75, 3]])
def test_a_final_discount_of_zero_stays_on_the_last_frame_alone(positions):
    assert at([1, 1, 1, 0], positions, "discount") == [1] * (len(positions) - 1) + [0]
