"""Columns are put in one order by their names, modality.json groups and quaternion forms, or the merge is refused."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.inline import inline_workers
from support.plain import Plain
from support.recordings import JOINTS, joint_values, record

import robodata
from robodata import DataError, Run
from robodata.formats.meanings import MEANINGS
from robodata.options import Job
from robodata.plan.build import make_plan

MOTORS = tuple(f"motor_{at}" for at in range(4))
SAME, ROLLED = [0, 1, 2, 3], [3, 0, 1, 2]
ARM_FIRST, GRIPPER_FIRST = {"arm": (0, 3), "gripper": (3, 4)}, {"gripper": (0, 1), "arm": (1, 4)}


@pytest.fixture(autouse=True)
def in_process():
    with inline_workers():
        yield


def sources(*layouts):
    """One dataset for each (names, groups, order of the joints)."""
    for at, (names, groups, order) in enumerate(layouts):
        entries = {name: {"start": start, "end": end} for name, (start, end) in (groups or {}).items()}
        files = {"meta/modality.json": json.dumps({"state": entries, "action": entries})} if groups else None
        record(f"s{at}", [5], at, cameras={}, names=names, joints=lambda v, order=order: v[:, order], files=files)
    return tuple(f"s{at}" for at in range(len(layouts)))


def planned(names):
    return make_plan(Job("merge", names, Path("out"), run=Run(dry_run=True)))


@pytest.mark.parametrize(
    ("layouts", "names", "order"),
    [
        ([(None, ARM_FIRST, SAME), (None, GRIPPER_FIRST, ROLLED)], None, SAME),
        ([(MOTORS, GRIPPER_FIRST, ROLLED), (MOTORS, ARM_FIRST, SAME)], MOTORS, ROLLED),
        ([(None, GRIPPER_FIRST, ROLLED), (JOINTS, ARM_FIRST, SAME)], JOINTS, SAME),
        ([(MOTORS, GRIPPER_FIRST, ROLLED), (JOINTS, None, SAME)], JOINTS, SAME),
        ([(JOINTS, None, SAME), (None, GRIPPER_FIRST, ROLLED), (JOINTS, ARM_FIRST, SAME)], JOINTS, SAME),
        ([(JOINTS, ARM_FIRST, SAME), (JOINTS, {"arm": (0, 4)}, SAME)], JOINTS, SAME),
        ([(MOTORS, None, SAME)] * 2 + [(JOINTS, None, SAME)], JOINTS, SAME),
        ([(MOTORS, None, SAME), (("j1", "j2", "j3", "gripper"), None, SAME)], ("j1", "j2", "j3", "gripper"), SAME),
        ([(("x", "y", "z", "jaw"), None, SAME)] + [(JOINTS, None, SAME)] * 2, JOINTS, SAME),
        ([(JOINTS, None, SAME), (MOTORS, None, SAME), (MOTORS[::-1], None, SAME[::-1])], JOINTS, SAME),
    ],
)
def test_columns_come_out_in_one_order(layouts, names, order):
    for at, source in enumerate(planned(sources(*layouts)).sources):
        episode = source.read(source.episodes[0])
        for key in ("observation.state", "action"):
            assert source.schema.features[key].names == (tuple(names) if names else None)
            assert np.array_equal(episode.columns[key], joint_values(at, 5)[:, order])


@pytest.mark.parametrize(
    "layouts",
    [
        [(None, ARM_FIRST, SAME), (None, {"hand": (0, 1), "arm": (1, 4)}, ROLLED)],
        [(JOINTS, ARM_FIRST, SAME), (JOINTS, GRIPPER_FIRST, ROLLED)],
        [(JOINTS, None, SAME), (None, {"gripper": (0, 1), "base": (1, 2), "arm": (2, 4)}, ROLLED)],
    ],
)
def test_groups_that_cannot_be_matched_are_refused(layouts):
    with pytest.raises(DataError, match=r"action: s0 has the column groups .*; s1 has \w+ 0:1"):
        planned(sources(*layouts))


@pytest.mark.parametrize("names", [None, MOTORS])
@pytest.mark.parametrize("groups", [None, {"left": (0, 2), "right": (2, 4)}])
def test_an_order_that_is_assumed_is_said(names, groups):
    notices = planned(sources((names, ARM_FIRST, SAME), (names, groups, SAME))).report.notices
    assert any(notice.startswith("action of s1") and "taken to be in the order" in notice for notice in notices)


def test_the_modality_file_describes_the_written_order():
    robodata.merge(sources((JOINTS, None, SAME), (MOTORS, GRIPPER_FIRST, ROLLED)), "out", run=Run(verify=True))
    groups = json.loads(Path("out/meta/modality.json").read_text())["action"]
    assert {name: (entry["start"], entry["end"]) for name, entry in groups.items()} == ARM_FIRST


@pytest.mark.parametrize("named", [True, False])
def test_quaternions_of_two_orders_get_one_order_and_one_notice(named):
    for name, form, identity in (("a", "wxyz", [1, 0, 0, 0]), ("b", "xyzw", [0, 0, 0, 1])):
        names = [f"q{axis}" for axis in form] if named else None
        entry = {"shape": [4], "names": names, "delta": None, "rotations": [{"start": 0, "form": f"quat_{form}"}]}
        files = {MEANINGS: json.dumps({"action": entry})}
        record(name, [2], cameras={}, names=names, joints=lambda v, q=identity: v * 0 + np.float32(q), files=files)
    (notice,) = (notice for notice in robodata.merge(["a", "b"], "out").notices if notice.startswith("action"))
    assert "put in the order of a" in notice
    assert Plain("out").column("action").tolist() == [[1, 0, 0, 0]] * 4
    assert robodata.open("out").schema.features["action"].rotations[0].form == "quat_wxyz"
