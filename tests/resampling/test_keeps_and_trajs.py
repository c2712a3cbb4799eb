import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import digests
from support.motions import TOP, arrays_of, blended, kept, planned, reach, write_npz
from support.stamps import stamps

import robodata
from robodata import Arms, Choose, DataError, Describe, Run, UsageError
from robodata.episode import ACTION, STATE


class Bomb:
    """Leaves a file behind if it is ever unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.fixture(autouse=True)
def source(in_own_folder):
    write_npz("in", [reach(20, seed) for seed in range(3)], pictures=True)
    yield
    assert not Path("unpickled").exists()


def write_keeps(arm, plans):
    Path("keeps", arm).mkdir(parents=True)
    for number, plan in plans.items():
        np.save(f"keeps/{arm}/ep{number}.npy", plan)


def plan_only(arm, run=None, **arms):
    return robodata.resample("in", plan_only=True, arms=Arms(arm=arm, keeps="keeps", **arms), run=run or Run())


@pytest.mark.parametrize("arm", ["mine", "stride_2", "stride_0"])
def test_stored_plans_are_used_under_any_name(arm):
    write_keeps(arm, {0: [0, 5, 19], 1: np.array([3], np.uint8), 2: [1.0, 2.0]})
    episodes, notices = planned("in", arm=arm, keeps="keeps")
    assert list(map(kept, episodes)) == [[0, 5, 19], [3], [1, 2]]
    assert f"{arm}: using the plans in {Path('keeps', arm)}" in notices


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        ([], "episode 1 is empty"),
        ([0, 4, 4], "episode 1 is not rising: row 4 is followed by 4"),
        (np.array([5, 2], np.uint64), "episode 1 is not rising"),
        ([0, 20], "episode 1 is out of range: it keeps row 20, and the rows are 0 to 19"),
        ([-1, 3], "episode 1 is out of range"),
        ([0, np.nan], "episode 1 is out of range"),
        ([0, 1.5], "episode 1 must hold whole row numbers"),
        ([True, False], "episode 1 must be a list of row numbers"),
        ([[0, 1]], "episode 1 must be a list of row numbers"),
        (np.array([Bomb()]), "ep1.npy: the file holds pickled"),
        (None, "episode 1 is missing"),
    ],
)
def test_a_bad_plan_is_refused_by_its_episode(plan, cause):
    write_keeps("mine", {0: [0], 2: [0], **({} if plan is None else {1: plan})})
    with pytest.raises(DataError, match=cause):
        robodata.resample("in", "out", arms=Arms(arm="mine", keeps="keeps"))
    assert sorted(path.name for path in Path().iterdir()) == ["in", "keeps"]
    assert len(planned("in", arm="mine", keeps="keeps", choose=Choose(exclude="1"))[0]) == 2


@pytest.mark.parametrize("arm", ["isr_d9", "isr_keep50", "speed_1.5", "idle"])
def test_our_own_plans_come_back_as_computed(arm):
    computed, notices = planned("in", arm=arm, keeps="keeps")
    assert "does not exist, so the plans are computed" in notices
    (result,) = plan_only(arm)
    assert (result.episodes, result.frames) == (3, sum(episode.length for episode in computed))
    assert np.load(f"keeps/{arm}/ep2.npy").tolist() == kept(computed[2])
    assert np.load(f"keeps/{arm}/ep2.npy").dtype == ("float64" if arm == "speed_1.5" else "int64")
    summary = json.loads(Path(f"keeps/{arm}/stats.json").read_text())["summary"]
    assert summary["mean_kept"] == pytest.approx(result.frames / 60)
    assert list(map(kept, planned("in", arm=arm, keeps="keeps")[0])) == list(map(kept, computed))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"lambda_acc": 0.5}, "made with --lambda-acc 0.01, not 0.5"),
        ({"gripper": "none"}, r"made with --gripper observation.state\[3\], not none"),
        ({"describe": Describe(src_fps=15)}, "made with --src-fps 30, not 15"),
    ],
)
def test_other_parameters_are_an_error(options, cause):
    plan_only("isr_d9")
    with pytest.raises(DataError, match=cause):
        planned("in", arm="isr_d9", keeps="keeps", **options)


def test_plans_of_another_arm_or_dataset_are_an_error():
    plan_only("stride_2")
    with pytest.raises(DataError, match="made for 20 frames, but the episode has 30"):
        planned(write_npz("other", [reach(30)]), arm="stride_2", keeps="keeps")
    Path("keeps/stride_2").rename("keeps/stride_3")
    with pytest.raises(DataError, match="made with --arm stride_2, not stride_3"):
        planned("in", arm="stride_3", keeps="keeps")


def test_stored_plans_are_replaced_only_when_asked():
    plan_only("isr_d9", Run(dry_run=True))
    assert not Path("keeps").exists()
    write_keeps("isr_d9", {0: [0], 1: [0], 2: [0]})
    before = digests("keeps")
    assert "Checked" in plan_only("isr_d9")[0].message
    assert digests("keeps") == before
    plan_only("isr_d9", Run(overwrite=True))
    assert np.load("keeps/isr_d9/ep0.npy")[-1] == 19
    Path("keeps/isr_d9/notes.txt").write_text("mine")
    with pytest.raises(DataError, match=r"holds notes\.txt"):
        plan_only("isr_d9", Run(overwrite=True))
    assert [path.name for path in Path("keeps").iterdir()] == ["isr_d9"]


def test_plans_need_a_folder_and_one_dataset():
    with pytest.raises(UsageError, match="--keeps DIR"):
        robodata.resample("in", plan_only=True, arms=Arms(arm="idle"))
    plan_only("idle")
    with pytest.raises(UsageError, match="merge these first"):
        planned("in", "in", arm="idle", keeps="keeps")


POS = np.array([0, 0.01, 2.25, 7.5, 18.75, 19.5])
ROWS = np.random.default_rng(0).normal(size=(6, 5))


def write_trajs(episodes=("ep2", "ep0"), **changes):
    Path("trajs").mkdir()
    Path("trajs/index.json").write_text(json.dumps({"task": "stack", "episodes": episodes}))
    np.savez("trajs/ep0.npz", state=ROWS, actions=ROWS[:, :2], pos=POS)
    arrays = {"positions": ROWS[:, :4], "gripper": ROWS[:, 4], "actions": ROWS[:, :2], "pos": POS, **changes}
    np.savez("trajs/ep2.npz", **{key: values for key, values in arrays.items() if values is not None})


def test_trajectories_supply_the_values_and_the_source_the_pictures():
    write_trajs()
    write_keeps("mine", {0: [0, 1, 2, 3, 4, 5], 2: [2, 4]})
    episodes, _ = planned("in", arm="mine", keeps="keeps", trajs="trajs")
    assert [episode.ref.number for episode in episodes] == [0, 2]
    for episode, rows in zip(episodes, ([0, 1, 2, 3, 4, 5], [2, 4])):
        assert np.array_equal(episode.columns[STATE], ROWS[rows].astype(np.float32))
        assert np.array_equal(episode.columns[ACTION], ROWS[rows, :2].astype(np.float32))
        assert list(episode.tasks) == ["stack"] * len(rows)
        assert kept(episode) == np.minimum(POS[rows], 19).tolist()
        expected = [blended(stamps(episode.ref.number, 20), position) for position in POS[rows]]
        assert np.abs(arrays_of(episode.cameras[TOP]) - expected).max() <= 1


def test_an_arm_and_a_rate_apply_to_the_rows_of_trajectories():
    write_trajs()
    (episode,), _ = planned("in", arm="stride_3", fps=60, trajs="trajs", choose=Choose(episodes="2"))
    assert kept(episode) == pytest.approx([0, 1.13, 7.5])
    assert episode.columns[STATE][1] == pytest.approx(ROWS[1:3].mean(axis=0), abs=1e-6)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"pos": POS + 0.5}, "`pos` is 20 at row 5, past the end of the source episode's video"),
        ({"pos": POS - 1}, "`pos` is -1 at row 0"),
        ({"pos": POS[::-1]}, "`pos` is 18.75 at row 1, below that of the row before"),
        ({"pos": POS[:5]}, "`pos` has 5 rows, but `actions` has 6"),
        ({"pos": None}, "has no `pos`"),
        ({"gripper": None}, "has no `state`"),
        ({"gripper": [0, 0, np.nan, 0, 0, 0]}, "`gripper` holds NaN or infinity at row 2"),
        ({"actions": ROWS}, "its action has 5 columns, and others 2"),
        ({"actions": np.array([Bomb()] * 6)}, "actions holds pickled Python objects"),
    ],
)
def test_a_bad_trajectory_is_refused_by_its_episode(changes, cause):
    write_trajs(**changes)
    with pytest.raises(DataError, match=f"ep2.npz: {cause}"):
        planned("in", arm="stride_1", trajs="trajs")


def test_a_pickle_under_the_name_of_an_npz_is_not_loaded():
    write_trajs()
    Path("trajs/ep2.npz").write_bytes(pickle.dumps(Bomb()))
    with pytest.raises(DataError, match=r"ep2\.npz: is damaged, or is not a NumPy"):
        planned("in", arm="stride_1", trajs="trajs")


@pytest.mark.parametrize(
    ("episodes", "cause"),
    [
        (["ep0", "ep7"], "lists ep7, which in does not have"),
        (["ep1"], "ep1.npz: the file is missing"),
        (["../ep0"], "is not an episode's name"),
        (["ep0", "ep00"], "twice"),
        ([], "lists no episodes"),
    ],
)
def test_a_bad_index_is_refused(episodes, cause):
    write_trajs(episodes)
    with pytest.raises(DataError, match=cause):
        planned("in", arm="stride_1", trajs="trajs")


def test_our_own_trajectories_keep_their_rate_and_the_meaning_of_their_columns():
    turn = [{"start": 0, "form": "axis_angle"}]
    write_npz("deltas", [reach(20)], pictures=True, state={"rotations": turn}, actions={"delta": True})
    options = {"arms": Arms(actions="next-state"), "change": robodata.Change(fps=15), "choose": Choose(cameras="none")}
    robodata.resample("deltas", "trajs", to="npz", **options)
    assert robodata.open("trajs").schema.features[STATE].rotations[0].form == "axis_angle"
    (episode,), notices = planned("deltas", arm="stride_1", trajs="trajs", fps=30)
    assert kept(episode) == list(range(19))
    assert "holds deltas" not in notices
