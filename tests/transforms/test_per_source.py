"""`--per-source`: options for one source of a merge."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import support
from support import damage, h2r
from support.hub import running_hub
from support.plain import Plain, numbered
from support.recordings import JOINTS, TOP, WRIST, Cam, all_joint_values, record

import robodata
from robodata import Change, Choose, DataError, Describe, Run, UsageError

STATE = "observation.state"


def merge(sources, *per_source, transform=(), **options):
    change = Change(per_source=per_source, transform=transform)
    result = robodata.merge(sources, "out", change=change, run=Run(verify=True), **options)
    return Plain("out"), result


def test_degrees_and_radians_are_joined():
    record("degrees", [5], cameras={})
    record("radians", [4], 1, cameras={}, joints=lambda values: values * np.float32([np.pi / 180] * 3 + [1]))
    own = [f"./degrees/:transform={key}[0:3]=deg2rad" for key in ("action", STATE)]
    out, result = merge(["degrees", "radians"], *own, transform="action[0:3]=clip(-1,1)")
    expected = np.deg2rad(all_joint_values([5, 4])[:, :3])
    np.testing.assert_allclose(out.column(STATE)[:, :3], expected, rtol=1e-6)
    np.testing.assert_allclose(out.column("action")[:, :3], expected.clip(-1, 1), rtol=1e-6)
    assert result.warnings == ()


def test_robots_of_different_widths_are_padded_to_one():
    record("small", [3], cameras={}, names=("pan", "lift", "gripper"), joints=lambda values: values[:, [0, 1, 3]])
    record("large", [3], 1, cameras={})
    with pytest.raises(DataError, match="pass --transform action=names"):  # the grippers are in different columns
        merge(["small", "large"], transform=["action=pad(8)", f"{STATE}=pad(8)"])
    out, _ = merge(["small", "large"], transform=["action=pad(8),names", f"{STATE}=pad(8),names"])
    joints = all_joint_values([3, 3])
    expected = np.vstack([np.pad(joints[:3, [0, 1, 3]], ((0, 0), (0, 5))), np.pad(joints[3:], ((0, 0), (0, 4)))])
    assert np.array_equal(out.column("action"), expected)


def test_the_cameras_of_one_source_are_exchanged():
    record("a", [3], cameras={TOP: Cam(), WRIST: Cam()})
    record("b", [2], 1, cameras={WRIST: Cam(), TOP: Cam()})
    out, _ = merge(["a", "b"], "b:rename=top=wrist", "b:rename=wrist=top", choose=Choose(cameras="top"))
    assert out.stamps(TOP) == numbered([3, 2]) and WRIST not in out.info["features"]


def test_a_transform_and_drop_take_the_old_or_the_new_name():
    record("a", [3], cameras={TOP: Cam(), WRIST: Cam()})
    record("b", [2], 1, cameras={"observation.images.front": Cam(), "observation.images.hand": Cam()})
    own = ["b:rename=front=top", "b:rename=hand=wrist"]
    out, _ = merge(["a", "b"], *own, transform="top=resize(32,24)", choose=Choose(drop="observation.images.hand"))
    assert out.stamps(TOP) == numbered([3, 2]) and WRIST not in out.info["features"]
    assert out.info["features"][TOP]["shape"] == [24, 32, 3]


def test_a_table_wins_over_a_sources_task_and_that_over_the_jobs():
    for number, name in enumerate("abc"):
        record(f"all/{name}", [1, 1], 2 * number, cameras={})
    Path("tasks.json").write_text(json.dumps({"3": "from the table"}))
    out, _ = merge(["all"], "all/b:task=note: fold=flat", describe=Describe(task="for all", tasks="tasks.json"))
    assert out.tasks() == ["for all", "for all", "note: fold=flat", "from the table", "for all", "for all"]


def test_each_source_has_its_own_description_and_validate_knows_it():
    h2r.write_h2r("raw", [4])
    Path("other").mkdir()
    images = support.stamps.stamps(1, 4, 1)[:, ::-1]
    np.savez("other/0.npz", moves=h2r.arrays(1, 4)["action"], robot=images)
    Path("map.toml").write_text('action = "moves"\n"observation.images.robot" = "robot"')
    own = ["other:src-fps=30", "other:orient=flip", "other:map=map.toml"]
    change = Change(per_source=own, codec="h264")
    robodata.merge(["raw", "other"], "out", change=change, choose=Choose(common_features=True))
    assert Plain("out").stamps(h2r.ROBOT) == numbered([4, 4], 1)
    assert robodata.validate("out", ["raw", "other"]).ok

    # The command that validate suggests must work from any folder.
    damage.edit_cells(next(Path("out/data").rglob("*.parquet")), "action", [5], lambda row: [9, *row[1:]])
    error = next(error for error in robodata.validate("out", "other").errors if error.code == "value-differs")
    support.robodata(*shlex.split(error.remedy[error.remedy.index("robodata merge") :])[1:], cwd="raw")
    assert robodata.validate("out", ["raw", "other"]).ok


def test_a_transform_or_rename_of_a_timed_stream_that_is_left_out_is_no_error():
    Path("set/episode_0").mkdir(parents=True)
    for name in ("action", "state"):
        Path(f"set/episode_0/{name}.csv").write_text("time_s,a,b\n0,1,2\n0.1,3,4\n0.2,5,6")
    own, choose = f"set:rename={STATE}=push", Choose(drop=STATE)
    out, _ = merge(["set"], own, transform=["*state=scale(2)", "action=scale(2)"], choose=choose)
    assert out.column("action").tolist() == [[2, 4], [6, 8], [10, 12]] and "push" not in out.info["features"]


def test_a_remote_camera_is_fetched_for_the_one_that_is_built_from_it():
    record("set", [3], cameras={TOP: Cam(), WRIST: Cam()})
    with running_hub() as hub:
        hub.add("lab/set", Path("set"))
        own = "hf://datasets/lab/set:transform=copy=from(top)"
        arguments = ["hf://datasets/lab/set", "-o", "out", "--per-source", own, "--cameras", "copy"]
        support.robodata("convert", *arguments, env=hub.environment())
        assert not any(WRIST in path for path in hub.downloads)
    assert Plain("out").stamps("observation.images.copy") == numbered([3])


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ("a", "takes SOURCE:OPTION=VALUE"),
        ("c:task=x", "c is not among the sources, which are a, b"),
        ("a:fps=10", "unknown option for one source 'fps'"),
        ("a:src-fps=fast", "src-fps takes a number"),
        ("a:color=red", "unknown --color value"),
        ("a:src-option=sync=hold", "unknown --src-option 'sync'"),
        ("a:transform=force=scale(2)", "for a: unknown feature or camera 'force'"),
        ("a:rename=force=f", "for a: unknown --rename key 'force'"),
        (f"a:rename=action={STATE}", "two features called"),
    ],
)
def test_a_wrong_option_for_one_source_is_refused(item, cause):
    record("a", [2], cameras={})
    record("b", [2], cameras={}, extra={"force": lambda episode, length: np.ones(length)})
    with pytest.raises(UsageError, match=cause):
        merge(["a", "b"], item)


@pytest.fixture
def two_orders():
    record("first", [3], cameras={})
    record("reversed", [3], 1, cameras={}, names=JOINTS[::-1], joints=lambda values: values[:, ::-1])


@pytest.mark.parametrize(
    "text",
    [
        "action[0:3]=deg2rad",
        "action=scale(1,2,3,4)",
        "action=select(0:2)",
        "action=pad(5),names",
        f"action[pan,lift]=delta({STATE}[0:2])",
        f"arm=from({STATE}[0:3])",
    ],
)
def test_a_transform_that_means_other_columns_in_each_source_is_refused(two_orders, text):
    with pytest.raises(DataError, match="means other columns in reversed than in first") as error:
        merge(["first", "reversed"], transform=[text])
    assert "pass --per-source 'reversed:transform=" in str(error.value)


def test_sources_in_two_orders_are_transformed_by_names_or_once_reordered(two_orders):
    by_name = ["action[pan,lift]=scale(2)", f"action=delta({STATE})", f"copy=from({STATE})", f"{STATE}[:]=clip(-9,9)"]
    out, _ = merge(["first", "reversed"], f"reversed:transform=action=select({','.join(JOINTS)})", transform=by_name)
    assert np.array_equal(out.column("action"), all_joint_values([3, 3]) * np.float32([1, 1, 0, 0]))


def test_a_function_is_warned_of_sources_in_two_orders(two_orders):
    result = robodata.merge(["first", "reversed"], "out", transform=dict)
    assert any("in another order for reversed than for first" in warning for warning in result.warnings)
