import json
from dataclasses import replace
from pathlib import Path

import pytest
from support.recordings import record

import robodata
from robodata.episode import Feature, Rotation
from robodata.formats.meanings import MEANINGS, shared_meanings
from robodata.options import Choose

TURN = Rotation(1, "euler_deg")
KNOWN = Feature("float32", (4,), ("pan", "lift", "elbow", "gripper"), True, (TURN,))
ENTRY = {"shape": [4], "names": KNOWN.names, "delta": True, "rotations": [{"start": 1, "form": "euler_deg"}]}


def annotated(folder, text):
    return record(folder, cameras={}, files={MEANINGS: text})


@pytest.mark.parametrize("to", ["lerobot", "lerobot-v2.1"])
def test_deltas_and_rotations_survive_a_merge_and_a_rename_outside_info_json(to):
    sources = [annotated(name, json.dumps({"action": ENTRY})) for name in "ab"]
    result = robodata.merge(sources, "out", to=to, choose=Choose(rename=("action=move",)))
    features = robodata.open("out").schema.features
    assert features["move"] == KNOWN
    assert features["observation.state"] == replace(KNOWN, delta=None, rotations=())
    assert set(json.loads(Path("out/meta/info.json").read_text())["features"]["move"]) == {"dtype", "shape", "names"}
    assert not [notice for notice in result.notices if MEANINGS in notice]


def test_only_what_holds_for_every_source_is_kept():
    assert shared_meanings([{"a": KNOWN}, {"a": replace(KNOWN, delta=False)}])["a"]["delta"] is None
    assert shared_meanings([{"a": KNOWN}, {"a": replace(KNOWN, rotations=())}])["a"]["rotations"] == []
    assert shared_meanings([{"a": KNOWN}, {"a": replace(KNOWN, delta=None, rotations=())}]) == {}


@pytest.mark.parametrize(
    "content",
    [
        [],
        {"action": 3},
        {"action": {**ENTRY, "shape": [7]}},
        {"action": {**ENTRY, "names": KNOWN.names[::-1]}},
        {"action": {**ENTRY, "delta": "no"}},
        {"action": {**ENTRY, "rotations": [{"start": 1, "form": "quat_xyzw"}]}},
        {"action": {**ENTRY, "rotations": [{"start": -1, "form": "euler_deg"}]}},
        {"action": {**ENTRY, "rotations": [{"start": 0.5, "form": "euler_deg"}]}},
        {"action": {**ENTRY, "rotations": [{"start": 0, "form": "matrix"}]}},
        {"action": {**ENTRY, "rotations": ENTRY["rotations"] * 2}},
    ],
)
def test_a_stale_or_damaged_entry_is_ignored_and_that_is_said(content):
    source = robodata.open(annotated("a", json.dumps(content)))
    assert source.schema.features["action"] == replace(KNOWN, delta=None, rotations=())
    assert len([notice for notice in source.notices if MEANINGS in notice]) == 1


@pytest.mark.parametrize(("form", "kept"), [("euler_deg", (TURN,)), ("euler_rad", ())])
def test_a_rotation_moves_with_its_columns_and_keeps_its_form(form, kept):
    names = (*KNOWN.names[1:], KNOWN.names[0])
    entry = {**ENTRY, "names": names, "rotations": [{"start": 0, "form": form}]}
    other = record("b", cameras={}, names=names, files={MEANINGS: json.dumps({"action": entry})})
    robodata.merge([annotated("a", json.dumps({"action": ENTRY})), other], "out")
    assert robodata.open("out").schema.features["action"].rotations == kept
