"""`convert(..., transform=function)`."""

import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from support import advice, damage
from support.plain import Plain, numbered
from support.recordings import JOINTS, TOP, WRIST, Cam, all_joint_values, record
from support.stamps import read_stamp

import robodata
from robodata import Change, Choose, DataError, Run, UsageError

LENGTHS, STATE = (4, 3, 5), "observation.state"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return record(tmp_path_factory.mktemp("function") / "set", LENGTHS, cameras={TOP: Cam(), WRIST: Cam()})


@pytest.fixture(autouse=True)
def without_advice():
    """Advice is followed on the command line, which cannot pass a function."""
    with advice.paused():
        yield


def changing(**changes):
    return lambda episode: {**episode, **{key.replace("_", "."): make(episode) for key, make in changes.items()}}


def test_a_function_changes_adds_and_removes_features_cameras_and_tasks(source):
    def change(episode):
        episode["action"][:, 0] *= 2
        episode["speed"] = np.linalg.norm(episode.pop(STATE), axis=1) * episode.fps
        episode["observation.images.tall"] = episode[TOP].map(np.rot90)
        episode[TOP] = (image[:, ::-1] for image in episode[TOP])
        episode["task"] = f"{episode['task'][0]} in {episode.id}"
        return episode

    robodata.convert(source, "out", transform=change, run=Run(verify=True))
    out, joints = Plain("out"), all_joint_values(LENGTHS)
    assert np.array_equal(out.column("action"), joints * np.float32([2, 1, 1, 1]))
    assert out.info["features"]["action"]["names"] == list(JOINTS) and STATE not in out.info["features"]
    np.testing.assert_allclose(out.stats["speed"]["max"], 30 * np.linalg.norm(joints, axis=1).max(), rtol=1e-6)
    assert [read_stamp(image[:, ::-1]) for image in out.pictures(TOP)] == numbered(LENGTHS)
    assert [read_stamp(np.rot90(image, -1)) for image in out.pictures("observation.images.tall")] == numbered(LENGTHS)
    assert out.stamps(WRIST) == numbered(LENGTHS, 1)
    assert out.task_table == [f"pick in episode {number}" for number in range(3)]
    assert out.record["sources"][0]["transforms"] == [{"kind": "function", "name": "change"}]


def test_validate_checks_all_that_the_function_left_alone(source):
    def fix_one(episode):
        if episode.id == "episode 1":
            episode["command"] += 1
        return episode

    robodata.convert(source, "a", transform=fix_one, choose=Choose(rename="action=command", cameras="top"))
    assert [row["changed_by_function"] for row in Plain("a").origins] == [None, ["action"], None]
    robodata.convert("a", "out", change=Change(transform=f"both=from(command+{STATE})"))
    result = robodata.validate("out", source)
    assert result.ok and "Not compared where a Python function changed them: command, both." in result.checked

    damage.edit_cells(next(Path("out/data").rglob("*.parquet")), "both", [0, 5], lambda row: [9, *row[1:]])
    assert [e.episodes for e in robodata.validate("out", source).errors if e.code == "value-differs"] == [(0,)]


def test_a_lambda_in_a_script_reaches_real_workers(source):
    script = (
        "import sys, robodata; factor = 3\n"
        "robodata.convert(sys.argv[1], 'out', transform=lambda episode: {'action': factor * episode['action']})"
    )
    subprocess.run([sys.executable, "-c", script, source], check=True)
    assert np.array_equal(Plain("out").column("action"), 3 * all_joint_values(LENGTHS))


def test_an_exception_names_its_episode_and_line_and_can_be_skipped(source):
    def picky(episode):
        return episode if episode.id != "episode 0" else episode["missing"]

    with pytest.raises(DataError, match=r"episode 0.*picky raised KeyError in line \d+: 'missing'"):
        robodata.convert(source, "out", transform=picky)
    result = robodata.convert(source, "out", transform=picky, run=Run(on_error="skip"))
    assert (result.episodes, len(result.skipped)) == (2, 1)


def test_work_done_with_an_earlier_version_of_the_function_is_not_reused(source, monkeypatch):
    def scaling(factor, fails_at=None):
        def scale(episode):
            assert episode.id != fails_at
            return {"action": factor * episode["action"]}

        return scale

    monkeypatch.setattr("robodata.plan.units._LEAST_SECONDS", 0)
    with pytest.raises(DataError) as caught:
        robodata.convert(source, "out", transform=scaling(2, "episode 1"))
    assert "resumes" not in "".join(caught.value.__notes__)
    robodata.convert(source, "out", transform=scaling(4))
    assert np.array_equal(Plain("out").column("action"), 4 * all_joint_values(LENGTHS))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda episode: None, "must return a dictionary by feature names, not NoneType"),
        (changing(action=lambda e: e["action"][1:]), "3 frames instead of 4; it cannot add or drop frames"),
        (changing(action=lambda e: e["action"] * np.nan), "action that holds NaN"),
        (changing(wide=lambda e: np.eye(len(e["task"]))), "wide that has shape"),
        (changing(mark=lambda e: np.full(len(e["task"]), 1 if e.id == "episode 0" else 0.5)), "another type than"),
        (lambda episode: {episode.id: episode["action"]}, "other keys than for the first episode"),
        (changing(task=lambda e: 7), "task as one text"),
        (changing(observation_images_top=lambda e: np.asarray(e[TOP]) / 255), "as uint8 of shape"),
        (changing(observation_images_top=lambda e: e[TOP].map(lambda image: image / 255)), "map must give uint8"),
    ],
)
def test_a_wrong_result_is_refused(source, function, cause):
    with pytest.raises(DataError, match=cause):
        robodata.convert(source, "out", transform=function)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"transform": "action=deg2rad"}, r"Change\(transform"),
        ({"transform": dict, "run": Run(shard="0/2")}, "cannot be used with shards"),
        ({"transform": lambda episode, lock=threading.Lock(): episode}, "cannot be sent to a worker"),  # noqa: B008
    ],
)
def test_a_function_that_cannot_run_is_refused(source, options, cause):
    with pytest.raises(UsageError, match=cause):
        robodata.convert(source, "out", **options)


def test_columns_that_are_reordered_under_their_old_names_are_warned_of(source):
    reverse = changing(action=lambda episode: episode["action"][:, ::-1])
    result = robodata.convert(source, "out", transform=reverse, choose=Choose(cameras="none"))
    assert any("reorders the columns of action" in warning for warning in result.warnings)
