"""The options that choose episodes and features, seen in the plan."""

import numpy as np
import pytest
from support import h2r

import robodata
from robodata.errors import Report
from robodata.options import Choose, Job
from robodata.plan.build import chosen_sources, make_plan


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("select")
    for number, length in {0: 40, 1: 5, 2: 33, 7: 31}.items():
        h2r.write_episode(root / f"a/episode_{number}.hdf5", number, length)
    return str(root / "a"), str(h2r.write_h2r(root / "b", [2, 35]))


def job(sources, tmp_path, **choose):
    return Job("merge", tuple(sources), tmp_path / "out", choose=Choose(**choose))


@pytest.mark.parametrize(
    ("choose", "lengths"),
    [
        ({"episodes": "7,0-2"}, [40, 5, 33, 31]),
        ({"episodes": "2-8"}, [33, 31, 2]),
        ({"exclude": "[1, 9]"}, [40, 33, 31, 2]),
        ({"exclude": "0 1", "max_episodes": 2}, [33, 31]),
        ({"min_frames": 32}, [40, 33, 35]),
        ({"split": "train", "episodes": "9"}, [35]),
    ],
)
def test_episodes_go_by_their_own_numbers_and_run_on_across_sources(folders, tmp_path, choose, lengths):
    plan = make_plan(job(folders, tmp_path, **choose))
    assert [ref.length for unit in plan.units for _, ref in unit.episodes] == lengths
    assert any("leaves out" in notice for notice in plan.report.notices)


def test_features_are_dropped_and_renamed_in_schema_and_episodes(folders, tmp_path):
    renames = (f"{h2r.ROBOT}=observation.images.top", "observation.qpos=joints")
    choice = job(folders[:1], tmp_path, drop=("observation.t*,observation.step",), rename=renames, cameras="top")
    (source,) = chosen_sources(choice, Report())
    episode = source.read(source.episodes[0])
    assert list(source.schema.entries) == ["observation.state", "action", "joints", "observation.images.top"]
    assert [*episode.columns, *episode.cameras] == list(source.schema.entries)
    assert source.source_keys == {"joints": "observation.qpos", "observation.images.top": h2r.ROBOT}


@pytest.mark.parametrize(
    ("choose", "message"),
    [
        ({"exclude": "70"}, "there is no episode 70"),
        ({"episodes": "3"}, "there is no episode 3"),
        ({"episodes": "2-1"}, "rising ranges"),
        ({"episodes": ""}, "is empty"),
        ({"split": "val"}, "Known: train"),
        ({"drop": ("acton",)}, "Did you mean action?"),
        ({"cameras": "wrist"}, "unknown camera 'wrist'"),
        ({"rename": ("action",)}, "OLD=NEW"),
        ({"rename": ("robot=a", "robot=b")}, "two names"),
        ({"episodes": "9" * 5000}, "rising ranges"),
        ({"rename": ("action=observation.state",)}, "two features called observation.state"),
    ],
)
def test_a_mistyped_choice_is_refused(folders, tmp_path, choose, message):
    with pytest.raises(robodata.UsageError) as error:
        make_plan(job(folders, tmp_path, **choose))
    assert message in str(error.value)


def test_choosing_nothing_is_an_error(folders, tmp_path):
    with pytest.raises(robodata.DataError, match="no episode is left"):
        make_plan(job(folders, tmp_path, min_frames=100))


@pytest.mark.parametrize(
    ("choose", "has"),
    [({"exclude": "3"}, {"qpos"}), ({"episodes": "3"}, {"extra"}), ({"common_features": True}, set())],
)
def test_only_the_chosen_episodes_decide_which_features_exist(tmp_path, choose, has):
    h2r.write_h2r("h2r", [2, 2, 2])
    h2r.write_episode("h2r/episode_3.hdf5", 3, 2, changes={"qpos": None, "extra": [1.0, 2.0]})
    features = make_plan(job(["h2r"], tmp_path, **choose)).writer.schema.features
    assert {name for name in ("qpos", "extra") if f"observation.{name}" in features} == has


def test_a_camera_is_renamed_by_the_last_part_of_its_key(folders, tmp_path):
    plan = make_plan(job(folders, tmp_path, rename=("robot=front", "human=observation.person")))
    assert set(plan.writer.schema.cameras) == {"observation.images.front", "observation.person"}


def test_skipping_is_offered_only_where_it_leaves_an_episode(tmp_path):
    h2r.write_episode("h2r/episode_0.hdf5", 0, 3, changes={"action": np.zeros((2, 7))})
    with pytest.raises(robodata.DataError) as alone:
        make_plan(job(["h2r"], tmp_path))
    h2r.write_episode("h2r/episode_1.hdf5", 1, 3)
    with pytest.raises(robodata.DataError) as beside_a_sound_one:
        make_plan(job(["h2r"], tmp_path))
    assert "--on-error skip" not in str(alone.value) and "--on-error skip" in str(beside_a_sound_one.value)
