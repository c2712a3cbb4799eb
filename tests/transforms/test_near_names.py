"""A new key that is nearly an existing one."""

import pytest
from support.recordings import record

import robodata
from robodata import Change
from robodata.transforms.near_names import near_name

STATE, LEFT = "observation.state", "observation.images.wrist_left"
KNOWN = ("action", STATE, "observation.images.top", LEFT, "observation.images.cam_1")
SLIPS = {
    STATE: ("observation.stat", "observation.staet", "obsevation.state", "observation_state", "state", "obs.state"),
    "action": ("actions", "Action", "acton"),
    "observation.images.top": ("observation.images.tpo", "observation.image.top"),
    "observation.images.cam_1": ("observation.images.cam1",),
}
MEANT = ("observation.speed", "observation.state_raw", "action.delta", "observation.images.wrist_right", "position")


@pytest.mark.parametrize(("name", "key"), [(name, key) for key, names in SLIPS.items() for name in names])
def test_a_slip_finds_its_key(name, key):
    assert near_name(name, KNOWN) == key


@pytest.mark.parametrize("name", [*MEANT, "observation.images.cam_2"])
def test_another_name_finds_none(name):
    assert near_name(name, KNOWN) is None


def test_the_warning_names_the_near_key():
    change = Change(transform=["observation.stat=from(action)", "observation.goal=from(action)"])
    (warning,) = robodata.convert(record("source", [3], cameras={}), "out", change=change).warnings
    assert f"observation.stat becomes a new feature, and {STATE} stays as it is" in warning
