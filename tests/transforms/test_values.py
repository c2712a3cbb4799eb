"""`--transform` on values: what is written, its names and statistics, and what `validate --against` makes of it."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import damage, h2r, official
from support.plain import Plain, numbered
from support.recordings import JOINTS, TOP, joint_values, record

import robodata
from robodata import Arms, Change, Choose, DataError, Run, UsageError

LENGTHS = (6, 4)
STATE, FORCE, COUNT, GRID = "observation.state", "observation.force", "observation.count", "observation.grid"
EXTRA = {
    FORCE: lambda episode, length: np.arange(2 * length, dtype=np.float32).reshape(-1, 2) ** 2 + episode,
    COUNT: lambda episode, length: np.arange(length) + 2**60,
    "note": lambda episode, length: np.array(["a"] * length),
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return record(tmp_path_factory.mktemp("values") / "set", LENGTHS, cameras={}, extra=EXTRA)


def convert(source, *transforms, output="out", **options):
    options.setdefault("change", Change(transform=transforms))
    options.setdefault("run", Run(verify=True))
    result = robodata.convert(source, output, **options)
    return Plain(output), result


def later(values):
    return np.vstack([values[1:], values[-1:]])


def earlier(values):
    return np.vstack([values[:1], values[:-1]])


# The transform, the action that it makes of an episode's joints `j` and force `f`, and its names.
CASES = [
    ("action[0:3]=deg2rad", lambda j, f: np.c_[j[:, :3] * np.pi / 180, j[:, 3]], JOINTS),
    (" action[ :-1 ] = DEG2RAD , rad2deg ", lambda j, f: j, JOINTS),
    ("action=scale(1/4),offset(1,2,3,-pi)", lambda j, f: j / 4 + [1, 2, 3, -np.pi], JOINTS),
    ("action[gripper,0]=scale(2,-1)", lambda j, f: j * [-1, 1, 1, 2], JOINTS),
    ("action[*i*t]=clip(-10,5)", lambda j, f: np.c_[j[:, 0], j[:, 1].clip(-10, 5), j[:, 2:]], JOINTS),
    ("action[-1]=invert(-20,30)", lambda j, f: np.c_[j[:, :3], 10 - j[:, 3]], JOINTS),
    ("action[gripper]=threshold(5),invert", lambda j, f: np.c_[j[:, :3], j[:, 3] <= 5], JOINTS),
    ("action[gripper]=threshold(0,1,-1)", lambda j, f: np.c_[j[:, :3], np.where(j[:, 3] > 0, -1, 1)], JOINTS),
    ("action=select(gripper,0:2)", lambda j, f: j[:, [3, 0, 1]], ("gripper", "pan", "lift")),
    ("action[elbow,pan]=select", lambda j, f: j[:, [2, 0]], ("elbow", "pan")),
    ("action[0:2]=select(1,0)", lambda j, f: j[:, [1, 0, 2, 3]], ("lift", "pan", "elbow", "gripper")),
    ("action=select(0)", lambda j, f: j[:, 0], ("pan",)),
    ("action=pad(6)", lambda j, f: np.c_[j, 0 * f], (*JOINTS, "pad_4", "pad_5")),
    ("action[0:3]=pad(4)", lambda j, f: np.insert(j, 3, 0, axis=1), (*JOINTS[:3], "pad_3", "gripper")),
    ("action[0:2]=names(a,b)", lambda j, f: j, ("a", "b", "elbow", "gripper")),
    ("action=shift(1)", lambda j, f: later(j), JOINTS),
    ("action[3]=shift(-1)", lambda j, f: np.c_[j[:, :3], earlier(j)[:, 3]], JOINTS),
    # Diffusion Policy's deltas, and OpenVLA's for Bridge.
    ("action[0:3]=delta", lambda j, f: np.c_[(j - earlier(j))[:, :3], j[:, 3]], JOINTS),
    (
        f"action[0:3]=from({STATE}[0:3]),shift(1),delta({STATE})",
        lambda j, f: np.c_[(later(j) - j)[:, :3], j[:, 3]],
        JOINTS,
    ),
    (f"action[1:3]=absolute({FORCE})", lambda j, f: j + np.pad(f, ((0, 0), (1, 1))), JOINTS),
    (f"action=select(3,0),delta({STATE})", lambda j, f: 0 * f, ("gripper", "pan")),
    ("action=absolute", lambda j, f: j.cumsum(axis=0), JOINTS),
    (f"action=from({STATE}[pan]+{FORCE})", lambda j, f: np.c_[j[:, 0], f], ("pan", "force_0", "force_1")),
    (f"action=from(action[0]+{STATE}[0:2])", lambda j, f: j[:, [0, 0, 1]], ("action.pan", "state.pan", "lift")),
    (f"action=from({FORCE})", lambda j, f: f, None),
]


@pytest.mark.parametrize(("text", "rule", "names"), CASES, ids=[case[0] for case in CASES])
def test_values_names_shapes_and_statistics_follow(source, text, rule, names):
    out, _ = convert(source, text)
    episodes = [(joint_values(*episode), EXTRA[FORCE](*episode)) for episode in enumerate(LENGTHS)]
    expected = np.concatenate([rule(*episode) for episode in episodes])
    np.testing.assert_allclose(out.column("action"), expected, rtol=1e-6, atol=1e-5)
    np.testing.assert_allclose(out.stats["action"]["max"], expected.max(axis=0), rtol=1e-6, atol=1e-5)
    feature = out.info["features"]["action"]
    assert (feature["dtype"], feature["shape"]) == ("float32", [expected[0].size])
    assert feature["names"] == (names and list(names))
    assert np.array_equal(out.column(STATE), np.concatenate([joints for joints, _ in episodes]))
    assert [step["text"] for step in out.record["sources"][0]["transforms"]] == [text]


@pytest.mark.parametrize("text", [case[0] for case in CASES[:1] + CASES[5:8] + CASES[15:20:2]])
def test_validate_finds_a_wrong_value_after_a_transform(source, text):
    convert(source, text, run=Run())
    damage.edit_cells(next(Path("out/data").rglob("*.parquet")), "action", [2], lambda row: [v + 0.002 for v in row])
    errors = [error for error in robodata.validate("out", source).errors if error.code == "value-differs"]
    assert len(errors) == 1 and "at frame 2, action[0]" in errors[0].message and "4 values" in errors[0].message


def test_transforms_apply_in_order_and_before_features_are_chosen(source):
    choose = Choose(drop=[FORCE], rename=["observation.both=observation.all", f"{STATE}=observation.joints"])
    texts = [
        "observation.joints=scale(2)",
        f"observation.both=from({STATE}[0]+{FORCE}[1])",
        "observation.all=offset(1)",
    ]
    out, _ = convert(source, *texts, choose=choose)
    assert FORCE not in out.info["features"]
    expected = np.c_[2 * joint_values(0, 6)[:, 0], EXTRA[FORCE](0, 6)[:, 1]] + 1
    np.testing.assert_allclose(out.column("observation.all")[:6], expected)


def test_whole_numbers_stay_whole_unless_they_are_computed_with(source):
    out, _ = convert(source, f"half=from({COUNT}),scale(0.5)", f"{COUNT}=shift(1)")
    assert out.column(COUNT)[:2].tolist() == [2**60 + 1, 2**60 + 2]
    assert [out.info["features"][key]["dtype"] for key in (COUNT, "half")] == ["int64", "float64"]


def test_a_rotation_takes_its_new_place_and_names_and_is_known_as_one():
    h2r.write_h2r("raw", [5])
    text = f"{STATE}[roll,pitch,yaw]=rotation(euler_deg,quat_wxyz)"
    out, _ = convert("raw", text, "observation.transformed_hand_frames=scale(2)", choose=Choose(cameras="none"))
    assert out.info["features"][STATE]["names"] == ["x", "y", "z", "qw", "qx", "qy", "qz", "gripper"]
    assert out.info["features"]["observation.transformed_hand_frames"]["shape"] == [4, 3]
    np.testing.assert_allclose(np.linalg.norm(out.column(STATE)[:, 3:7], axis=1), 1, atol=1e-6)
    meanings = json.loads(Path("out/meta/robodata_features.json").read_text())
    assert meanings[STATE]["rotations"] == [{"start": 3, "form": "quat_wxyz"}]
    with pytest.raises(UsageError, match=r"are a quaternion.*delta\(quat_wxyz\)"):
        convert("out", f"{STATE}=delta", output="deltas")


def test_deltas_are_known_as_such_and_can_be_summed(source):
    convert(source, "action[0:3]=delta", output="deltas")
    out, _ = convert("deltas", arms=Arms(arm="stride_2", actions="sum"))
    joints = joint_values(0, 6)
    np.testing.assert_allclose(out.column("action")[1, :3], (joints[3] - joints[1])[:3], rtol=1e-5)
    assert robodata.validate("out", source).ok


def test_validate_follows_transforms_before_and_after_a_change_of_rate(source):
    convert(source, output="a", change=Change(transform="action[0:3]=deg2rad", fps=20))
    convert("a", "action[0:3]=rotation(rotvec,6d_rows)", "action[gripper]=threshold(3)", f"{STATE}=delta", output="b")
    convert("b", change=Change(fps=25))
    assert robodata.validate("out", [source, "a", "b"]).ok
    damage.edit_cells(next(Path("out/data").rglob("*.parquet")), "action", [0], lambda row: [v + 0.01 for v in row])
    assert "value-differs" in [error.code for error in robodata.validate("out", source).errors]


def test_validate_allows_for_a_run_that_stored_float32():
    Path("set/episode_0").mkdir(parents=True)
    rows = [f"{row / 10},{1000 + row / 7},{1000 - row / 3}" for row in range(6)]
    Path("set/episode_0/action.csv").write_text("\n".join(["timestamp,a,b", *rows]))
    assert convert("set", output="narrow")[0].info["features"]["action"]["dtype"] == "float32"
    convert("narrow", "action=delta")
    assert robodata.validate("out", "set").ok


def test_an_unreadable_source_gives_its_own_error_and_not_that_of_a_missing_key():
    Path("set/episode_0").mkdir(parents=True)
    Path("set/episode_0/action.csv").write_text("timestamp,a\n0,1\n0.1,3\n0.2,5")
    with pytest.raises(DataError, match="cannot tell the unit"):
        convert("set", f"{STATE}=deg2rad")


def test_values_that_trajs_would_replace_cannot_be_transformed(source):
    with pytest.raises(UsageError, match="--trajs replaces the values"):
        convert(source, "action=scale(2)", arms=Arms(trajs="trajs"))


def test_shift_can_drop_the_rows_that_it_leaves_without_values():
    record("set", LENGTHS)
    out, _ = convert("set", f"action=from({STATE}),shift(1,drop)")
    assert np.array_equal(out.column("action"), np.vstack([joint_values(*e)[1:] for e in enumerate(LENGTHS)]))
    assert out.stamps(TOP) == numbered([5, 3])


def test_a_shift_before_a_change_of_rate_gets_a_warning(source):
    _, result = convert(source, change=Change(transform="action=shift(1)", fps=15))
    assert any("shift counts the source's rows" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("action=deg2rad", "it also converts gripper"),
        ("action[0:3]=deg2rad,deg2rad", "they may be radians already"),
        ("action[0:3]=rad2deg", "they may be degrees already"),
        ("action[gripper]=invert", "far outside 0 to 1"),
        ("action[0:3]=deg2rad", None),
    ],
)
def test_likely_mistakes_get_a_warning(source, text, warning):
    warnings = convert(source, text, run=Run())[1].warnings
    assert [warning in own for own in warnings] == [True] if warning else not warnings


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("action", "must be KEY=OPERATION"),
        ("action[0:3=deg2rad", "neither KEY nor"),
        ("action=scale(2", "lacks a closing"),
        ("action=deg2rad,", "nothing on one side"),
        ("action=deg2rad scale(2)", "joined by commas"),
        ("acton=deg2rad", "Did you mean action?"),
        ("action=deg2rads", "Did you mean deg2rad?"),
        ("action=scale(__import__('os'))", "is not a number"),
        ("action=scale(1,5)", "each of the 4 columns"),
        ("action=scale(1e999)", "not a finite number"),
        ("action=scale(2pi)", "is not a number"),
        ("action[0:6]=deg2rad", "there are 4 columns"),
        ("action[4]=invert", "column 4 does not exist"),
        ("action[0-2]=deg2rad", "a range such as 0:3"),
        ("action[elbw]=deg2rad", "Did you mean elbow?"),
        ("action[0,pan]=deg2rad", "names a column twice"),
        ("action=clip(1,0)", "lower limit first"),
        ("action=pad(3)", "from the present 4"),
        ("action=pad(1e9)", "up to 65,536"),
        ("action=shift(0.5)", "whole numbers"),
        ("action=select", "needs the columns"),
        ("action=rotation(quat,euler)", "quat_xyzw or quat_wxyz"),
        ("action=rotation(euler,rotvec)", "is applied to 4 columns"),
        ("action[0:3]=rotation(euler_zyz,rotvec)", "three different axes"),
        (f"action=delta({FORCE})", "has 2 columns, but 4 are needed"),
        (f"action=scale(2),from({STATE})", "must be the first"),
        ("new=from(action+missing)", "unknown feature or camera 'missing'"),
        ("new[0]=from(action[0])", "unknown feature or camera 'new'"),
        ("a/b=from(action)", "cannot be the name"),
        ("note=scale(2)", "holds text"),
        ("action=flip(vertical)", "action is not a camera"),
    ],
)
def test_a_wrong_transform_is_refused_before_any_work(source, text, cause):
    with pytest.raises(UsageError, match=r"^--transform ") as caught:
        convert(source, text)
    assert cause in str(caught.value) and not Path("out").exists()


@pytest.mark.parametrize(("text", "cause"), [("action[0]=threshold(0)", "NaN"), (f"{STATE}=scale(1e38)", "infinity")])
def test_a_transform_neither_hides_nor_writes_a_bad_number(text, cause):
    record("set", [3], cameras={})
    if cause == "NaN":
        damage.edit_cells(next(Path("set/data").rglob("*.parquet")), "action", [1], lambda row: [np.nan, *row[1:]])
    with pytest.raises(DataError, match=f"holds {cause}"):
        convert("set", text)


@pytest.mark.parametrize(("text", "is_kept"), [("action[0:3]=deg2rad", True), ("action=select(3,0:3)", False)])
def test_gr00t_column_groups_are_carried_only_while_they_are_true(text, is_kept):
    groups = {"action": {"arm": {"start": 0, "end": 3}, "gripper": {"start": 3, "end": 4}}}
    record("set", [3], cameras={}, files={"meta/modality.json": json.dumps(groups)})
    _, result = convert("set", text)
    assert Path("out/meta/modality.json").exists() == is_kept != any("modality" in text for text in result.warnings)


def test_other_writers_get_the_transformed_values(source):
    robodata.convert(source, "out", to="npz", change=Change(transform="action=select(1,0),scale(2)"))
    with np.load(min(Path("out").rglob("*.npz"))) as arrays:
        assert np.array_equal(arrays["actions"], 2 * joint_values(0, 6)[:, [1, 0]])


@pytest.mark.lerobot
def test_lerobot_loads_transformed_values_and_cameras():
    record("set", LENGTHS)
    convert("set", "action[0:3]=deg2rad,pad(5)", "wide=from(top),letterbox(96,48)")
    dataset = official.load("out")
    item, joints = dataset[7], joint_values(1, 4)[1]
    np.testing.assert_allclose(item["action"], [*np.deg2rad(joints[:3]), 0, 0, joints[3]], rtol=1e-6)
    wide, top = (official.picture(item, key).astype(int) for key in ("observation.images.wide", TOP))
    assert wide[:, :12].max() < 12 and np.abs(wide[:, 16:80] - top).mean() < 6
    assert dataset.meta.stats["action"]["mean"].shape == (6,)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("action[0:2]=delta", {"fps": 15}, "delta counts the source's rows"),
        ("action=from(observation.state)", {"rename": ["action=command"]}, "--transform 'command=from(action)'"),
    ],
)
def test_a_transform_that_a_later_option_spoils_is_warned_of(text, options, cause):
    change, choose = Change(transform=[text], fps=options.get("fps")), Choose(rename=options.get("rename", ()))
    result = robodata.convert(record("plain", [4], cameras={}), "out", change=change, choose=choose)
    assert any(cause in warning for warning in result.warnings)
