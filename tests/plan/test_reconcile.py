"""What differences between sources merge, what is said of them, and what is refused."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from support import h2r
from support import robodata as command
from support.plain import Plain, numbered
from support.recordings import AV1, JOINTS, PNG, TOP, WRIST, Cam, all_joint_values, decoded, edit_info, record

import robodata
from robodata import Change, Choose, DataError, Describe, Run

FRONT, STATE = "observation.images.front", "observation.state"


def plan(*sources, **options):
    return robodata.merge(sources or ("a", "b"), "out", run=Run(dry_run=True), **options)


def conflicts(*sources, **options):
    with pytest.raises(DataError) as caught:
        plan(*sources, **options)
    return [(str(problem), problem.remedy) for problem in caught.value.problems]


def about(text, result):
    return [notice for notice in result.notices if text in notice]


def test_all_conflicts_are_listed_at_once_and_their_flags_settle_them():
    def force(width):
        return {"force": lambda _, length: np.ones((length, width), np.float32)}

    reward = {"reward": lambda _, length: np.zeros(length)}
    record("a", [8, 6], cameras={TOP: Cam(), WRIST: Cam()}, extra={**force(3), **reward})
    wrist = Cam(AV1.encoder, AV1.options, (128, 96))
    record("b", [5], 2, fps=15, robot="other arm", cameras={FRONT: Cam(), WRIST: wrist}, extra=force(6))
    errors = command("merge", "a", "b", "-o", "out", status=1).stderr
    for line in (
        "cannot merge 2 datasets",
        "robot type: a has arm, b has other arm",
        "fps: a has 30, b has 15",
        f"{TOP}: only in a; b has {FRONT}, of the same size",
        f"{WRIST}: a has 64x48, b has 128x96",
        f"{WRIST}: a has h264, b has av1",
        "force: a has float32[3], b has float32[6]",
        "reward: only in a, not in b",
    ):
        assert line in errors
    assert sorted(path.name for path in Path().iterdir()) == ["a", "b"]

    flags = shlex.split(" ".join(re.findall(r"pass (--\S+ \S+)", errors)))
    command("merge", "a", "b", "-o", "out", *flags)
    out = Plain("out")
    assert (out.info["fps"], out.info["robot_type"], out.lengths) == (15, "arm", [4, 3, 5])
    assert out.stamps(TOP) == [(0, f, 0) for f in (0, 2, 4, 6)] + [(1, f, 0) for f in (0, 2, 4)] + numbered([5], 0, [2])


def test_harmless_differences_just_merge():
    record("a", [5, 4], cameras={TOP: Cam(), WRIST: Cam()})
    cameras = {TOP: Cam(options={"g": "3", "crf": "30"}), WRIST: Cam()}
    record("b", [6], 2, version="v3.0", fps=30.0, robot=None, cameras=cameras, joints=lambda v: v + np.float64(1e-9))

    def respell(info):
        info["features"][TOP].update(shape=[3, 48, 64], names=["channels", "height", "width"])
        info["features"][STATE]["names"] = {"motors": JOINTS}
        info["features"] = dict(reversed(info["features"].items()))

    edit_info("b", respell)
    result = robodata.merge(["a", "b"], "out")
    out = Plain("out")
    assert (out.info["fps"], out.info["robot_type"]) == (30, "arm")
    assert out.info["features"][STATE]["dtype"] == "float64"
    expected = all_joint_values([5, 4, 6]).astype(np.float64)
    expected[9:] += 1e-9
    assert np.array_equal(out.column(STATE), expected)
    for key in (TOP, WRIST):
        assert np.array_equal(out.pictures(key), decoded("a", key) + decoded("b", key))
    assert [out.info["features"][key]["info"]["video.g"] for key in (TOP, WRIST)] == [None, 2]
    assert about("b has no robot type", result) and not about("re-encoded", result)


def test_joints_are_put_in_one_order():
    order = [2, 0, 3, 1]
    record("a", [5], cameras={}, names=None)
    record("b", [4], 1, cameras={})
    record("c", [6], 2, cameras={}, names=[f"main_{JOINTS[at]}.pos" for at in order], joints=lambda v: v[:, order])
    result = robodata.merge(["a", "b", "c"], "out", choose=Choose(rename=("action=image_action",)))
    out = Plain("out")
    for key in (STATE, "img_action"):
        assert out.info["features"][key]["names"] == list(JOINTS)
        assert np.array_equal(out.column(key), all_joint_values([5, 4, 6]))
    assert about(f"{STATE} of c: the columns are put in the order of b (pan, lift, elbow, gripper)", result)
    assert about(f"{STATE} of a: unnamed columns are taken to be in the order of b", result)
    orders = [source.get("column_order") for source in out.record["sources"]]
    assert orders == [None, None, {STATE: [1, 3, 0, 2], "img_action": [1, 3, 0, 2]}]


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        (JOINTS, ("Pan", "lift.pos", "main_elbow", "gripper"), "the names are spelled as in a"),
        (JOINTS, ("pan", "lift", "elbow", "jaw"), "matched by position: jaw as gripper"),
        (("j0", "j1", "j2", "grip"), ("j1", "j2", "j3", "grip"), "matched by position: j1 as j0"),
        (("j1", "j2", "j3", "j4"), ("j2", "j1", "j3", "j4"), "put in the order of a"),
        (("x", "x", "y", "y"), ("u", "u", "v", "v"), "matched by position"),
        (JOINTS, ("jaw", "pan", "lift", "elbow"), None),
        (("x", "x", "y", "y"), ("y", "y", "x", "x"), None),
    ],
)
def test_names_that_differ(first, second, said):
    record("a", cameras={}, names=first)
    record("b", cameras={}, names=second)
    if said:
        assert len(about(said, plan())) == 2
    else:
        assert conflicts()[0][0] == f"{STATE}: a has the columns {', '.join(first)}; b has {', '.join(second)}"


def unit_gripper(scale):
    return lambda v: np.column_stack([v[:, :3], (v[:, 3] > 0) * np.float32(scale)])


@pytest.mark.parametrize(
    ("first", "second", "suspect"),
    [
        (np.copy, np.radians, "other units than that of a: in a sample of episodes, pan runs from -1.396"),
        (np.radians, np.copy, "other units"),
        (np.copy, lambda v: v * 11.4 + 2048, "other units"),
        (unit_gripper(1), unit_gripper(100), "other units than that of a: in a sample of episodes, gripper"),
        (
            np.copy,
            lambda v: v + np.float32([0, 180, 0, 0]),
            "another calibration than that of a: in a sample of episodes, lift",
        ),
        (np.copy, lambda v: v * 0.4 + 10, None),  # a smaller motion
        (np.copy, lambda v: v * np.float32([1, 0.001, 0.001, 0.001]), None),  # most joints rest
        (np.copy, np.zeros_like, None),
    ],
)
def test_ranges_that_suggest_other_units_or_calibration(first, second, suspect):
    record("a", [30, 40], cameras={}, joints=first)
    record("b", [35, 45], 2, cameras={}, joints=second)
    warnings = about("may have", plan())
    assert [f"of b may have {suspect}" in warning for warning in warnings] == ([True, True] if suspect else [])


def test_each_camera_is_paired_with_its_likeliest_other_name():
    large = Cam(size=(128, 96))
    record("a", cameras={TOP: Cam(), WRIST: large})
    record("b", cameras={"observation.images.hand": large, FRONT: Cam()})
    record("c", cameras={"observation.images.top_cam": Cam()})
    renames = [remedy.split()[2] for _, remedy in conflicts("a", "b", "c") if "--rename" in remedy]
    assert sorted(renames) == [f"{FRONT}={TOP}", f"observation.images.hand={WRIST}", f"{TOP}_cam={TOP}"]
    choose = Choose(rename=tuple(renames))
    assert conflicts("a", "b", "c", choose=choose) == [
        (f"{WRIST}: only in a, b, not in c", f"pass --drop {WRIST} --drop observation.images.hand or --common-features")
    ]
    assert plan("a", "b", "c", choose=Choose(rename=tuple(renames), common_features=True)).episodes == 6


def test_conflicts_behind_a_rename_are_listed_with_it():
    record("a")
    record("b", [3], cameras={FRONT: Cam(size=(128, 96))})
    assert [" ".join(remedy.split()[1:3]) for _, remedy in conflicts()] == [f"--rename {FRONT}={TOP}", "--size 64x48"]


def test_text_and_numbers_or_pictures_do_not_share_a_name():
    record("a", extra={"note": lambda _, length: np.full(length, "ok")})
    record("b", cameras={}, extra={key: lambda _, length: np.zeros(length) for key in ("note", TOP)})
    assert [remedy for _, remedy in conflicts()] == ["pass --drop note", f"pass --drop {TOP}"]


def test_the_suggested_codec_and_size_leave_the_least_to_encode():
    record("a", [3], cameras={TOP: Cam(AV1.encoder, AV1.options, (128, 96))})
    record("b", [4], 1)
    record("c", [4], 2)
    record("d", [5], 3, cameras={TOP: PNG})
    assert conflicts("a", "b", "c", "d") == [
        (f"{TOP}: a has 128x96; b, c, d have 64x48", "pass --size 64x48"),
        (f"{TOP}: a has av1; b, c have h264; d has images", "pass --codec h264 or --images"),
    ]
    result = robodata.merge(list("abcd"), "out", change=Change(size="64x48", codec="h264"))
    out = Plain("out")
    assert out.stamps(TOP) == numbered([3, 4, 4, 5])
    assert np.array_equal(out.pictures(TOP)[3:11], decoded("b", TOP) + decoded("c", TOP))
    assert [notice.split()[2] for notice in about("is re-encoded from", result)] == ["a", "d"]


def test_another_format_is_encoded_to_fit_the_videos_that_are_copied():
    record("a", [5], cameras={h2r.HUMAN: Cam()}, names=None, joints=lambda v: np.tile(v, 2)[:, :7])
    h2r.write_h2r("b", [6], first=1)
    options = {"choose": Choose(common_features=True), "describe": Describe(robot="xarm")}
    robodata.merge(["b", "a"], "out", **options)
    out = Plain("out")
    assert out.info["features"][h2r.HUMAN]["info"]["video.codec"] == "h264"
    assert out.stamps(h2r.HUMAN) == numbered([6, 5], 0, [1, 0])
    assert np.array_equal(out.pictures(h2r.HUMAN)[6:], decoded("a", h2r.HUMAN))
    assert np.array_equal(out.column(STATE)[:6], h2r.state(1, 6))
