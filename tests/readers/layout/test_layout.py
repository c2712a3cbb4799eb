"""What HDF5 and npz share: finding episodes and roles, fields, float images and checks of the values."""

import io
import json
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import hdf5, robodata
from support.hdf5 import PICTURES, first_episode, values
from support.inline import inline_workers
from support.stamps import stamps

import robodata as api
from robodata.episode import ACTION, STATE, Rotation

LENGTHS, ENDS = [6, 9, 5], [6, 15, 20]
IDS = np.repeat([7, 3, 9], LENGTHS)
STATES, ACTIONS, IMAGES = values(0, 20, 3), values(1, 20, 2), stamps(0, 20)
ROWS = [slice(0, 6), slice(6, 15), slice(15, 20)]


def flags(*rows):
    return np.isin(np.arange(20), rows)


@pytest.fixture(params=["hdf5", "npz", "compressed npz"])
def save(request):
    def save(arrays, name="a"):
        Path("in").mkdir(exist_ok=True)
        if request.param == "hdf5":
            hdf5.write(f"in/{name}.h5", arrays)
        else:
            (np.savez if request.param == "npz" else np.savez_compressed)(f"in/{name}.npz", **arrays)

    return save


@pytest.fixture
def opened(save):
    def opened(arrays, **describe):
        save(arrays)
        return api.open("in", api.Describe(**describe))

    return opened


def said(source):
    faults = [*source.faults, *(fault for ref in source.episodes for fault in ref.faults)]
    return "\n".join([*source.notices, *(f"{fault.cause} {fault.remedy}" for fault in faults)])


def images(episode):
    (frames,) = episode.cameras.values()
    return hdf5.arrays(frames)


def assert_three_episodes(source):
    assert [(ref.number, ref.length, ref.faults) for ref in source.episodes] == [(n, LENGTHS[n], ()) for n in range(3)]
    for at in (1, 2, 0):
        episode = source.read(source.episodes[at])
        assert np.array_equal(episode.columns[STATE], STATES[ROWS[at]])
        assert np.array_equal(episode.columns[ACTION], ACTIONS[ROWS[at]])
        assert np.array_equal(images(episode), IMAGES[ROWS[at]])


@pytest.mark.parametrize(
    "marks",
    [
        {"episode_starts": flags(0, 6, 15)},
        {"episode_starts": [0, 6, 15], "episode_ends": [5, 14, 19]},
        {"episode_ends": flags(5, 14, 19).astype("f4")[:, None]},
        {"meta/episode_ends": ENDS},
        {"indices": [6, 15]},
        {"indices": [[0, 6], [6, 15], [15, 20]]},
        {"traj_lengths": LENGTHS},
        {"episode_id": IDS},
        {"terminals": flags(5), "timeouts": flags(14)},
        {"dones": flags(5, 14, 19)},
        {"dones_float": flags(5, 14, 19).astype("f4")},
        {"episode_ends": [0, *ENDS]},
        {"ep_start_end_ids": [[0, 5], [6, 14], [15, 19]]},
        {"episode_data_index/from": [0, 6, 15], "episode_data_index/to": ENDS},
        {"episode": IDS},
        {"frame_index": np.r_[0:6, 0:9, 0:5]},
        {"timestep": np.r_[1:7, 1:10, 1:6].astype("f4")},
    ],
    ids="+".join,
)
def test_episodes_end_to_end(opened, marks):
    folder = "data/" if "meta/episode_ends" in marks else ""
    arrays = {f"{folder}state": STATES, f"{folder}action": ACTIONS, f"{folder}top": IMAGES}
    source = opened({**arrays, **marks})
    assert_three_episodes(source)
    assert f"cut into episodes by {next(iter(marks))}" in said(source)
    assert list(source.schema.cameras) == ["observation.images.top"]


def test_final_observations_and_values_of_each_episode(opened):
    with_final = np.insert(STATES, ENDS, 99, axis=0)
    arrays = {"obs": with_final, "actions": ACTIONS, "top": IMAGES, "indices": [6, 15], "K": np.eye(4), "fps": 10}
    source = opened({**arrays, "success": [1, 0, 1], "goal": np.eye(3)[:, :2], "task": np.array([b"a", b"b", b"c"])})
    assert_three_episodes(source)
    second = source.episodes[1]
    assert (second.fields, second.task, source.schema.fps) == ({"success": False, "goal": [0, 1]}, "b", 10)
    assert source.inventory.names() == {"array": ["K"]}


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ({"episode_ends": [6, 15]}, "episode_ends covers the rows from 0 up to 15, and action has 20 rows"),
        ({"episode_ends": [5, 14, 19]}, "if it holds each episode's last row, add 1"),
        ({"episode_ends": [6, 25]}, "episode_ends holds 25"),
        ({"episode_ends": [15, 6, 20]}, "run from row 15 to 6"),
        ({"episode_starts": flags(0, 6)[:12]}, "has 12 flags"),
        ({"episode_ends": ENDS, "episode_lengths": [10, 10]}, "disagree"),
        ({"episode_id": np.arange(20) % 2}, "interleaved"),
        ({"episode_ends": ENDS, "state": STATES[:17]}, "covers 20 rows, but state has 17"),
        ({"indices": [3, 400]}, "not cut at indices"),
        ({"terminals": flags(5, 6, 7), "timeouts": flags(19)}, "terminals, timeouts is set before the last row"),
    ],
)
def test_boundaries_that_do_not_fit_are_named(opened, marks, message):
    source = opened({"state": STATES, "action": ACTIONS, **marks})
    assert len(source.episodes) == 1 and message in said(source).replace("timeouts, terminals", "terminals, timeouts")


def test_marks_of_a_single_episode_change_nothing(opened):
    source = opened({"state": STATES, "action": ACTIONS, "dones": flags(18, 19), "is_first": flags(0)})
    assert [(ref.key, ref.length) for ref in source.episodes] == [("", 20)]
    assert "observation.is_first" in source.schema.features and "cut" not in said(source)


@pytest.mark.parametrize(
    "data",
    [
        {"trajectory": np.linspace(0, 1, 20)},
        {"trajectory": ACTIONS},
        {"demo": flags(5, 6, 7)},
        {"trial": np.repeat([0, 1, 0], LENGTHS)},
        {"step": np.arange(20) % 2},
        {"step": np.r_[0:6, 8:22]},
    ],
)
def test_data_named_like_boundaries_stays_a_column(opened, data):
    source = opened({"state": STATES, "action": ACTIONS, "trajectory_start": [0.5, 0.25], **data})
    ((key, stored),) = data.items()
    assert [(ref.length, ref.faults) for ref in source.episodes] == [(20, ())]
    assert np.array_equal(first_episode(source).columns[f"observation.{key}"].ravel(), stored.ravel())


def test_a_matrix_is_not_shared_out_among_as_many_episodes(opened):
    constants = {"camera_matrix": np.eye(3), "joint_names": np.array([b"a", b"b", b"c"])}
    source = opened({"state": STATES, "action": ACTIONS, "episode_ends": ENDS, **constants})
    assert not source.episodes[0].fields and source.inventory.names() == {"array": list(constants)}


def test_aloha_is_cut_at_stated_ends_and_not_at_done_flags():
    arrays = {"observations/qpos": STATES, "action": ACTIONS, "observations/images/top": IMAGES}
    assert_three_episodes(api.open(hdf5.write("a.h5", {**arrays, "episode_ends": ENDS})))
    assert len(api.open(hdf5.write("b.h5", {**arrays, "done": flags(5, 14, 19)})).episodes) == 1


def test_part_of_an_action_is_not_taken_for_all_of_it(opened):
    parts = {f"action_{name}": ACTIONS[:, 0] + at for at, name in enumerate(("x", "y", "theta", "grip"))}
    columns = first_episode(opened({"state": STATES, **parts})).columns
    assert np.array_equal(columns[ACTION], np.stack(list(parts.values()), axis=1))
    source = opened({"state": STATES, **parts, "action_lift": ACTIONS[:, 1]})
    assert ACTION not in source.schema.features and "action_lift" in said(source).partition("candidates are")[2]


def test_an_action_with_a_row_less_than_the_state_is_offered():
    path = hdf5.write("a.h5", {"obs": STATES, "acts": ACTIONS[:19]})
    assert "--map observation.state=obs --map action=acts" in said(api.open(path))
    source = api.open(path, api.Describe(map=("observation.state=obs", "action=acts")))
    assert np.array_equal(first_episode(source).columns[ACTION], ACTIONS[:19])


def test_episodes_stacked_on_the_first_axis_are_said(opened):
    assert "three axes" in said(opened({"states": np.ones((3, 10, 4)), "actions": np.ones((3, 10, 2))}))


def test_time_on_the_last_axis_is_said(opened):
    assert "transpose" in said(opened({"state": np.ones((7, 80)), "action": np.ones((7, 80))}))


def test_a_group_named_for_a_split_is_cut_at_its_done_flags():
    arrays = {"state": STATES, "action": ACTIONS, "dones": flags(5, 14, 19)}
    path = hdf5.write("a.h5", {f"{split}/{key}": held for split in ("test", "train") for key, held in arrays.items()})
    episodes = [(ref.split, ref.length) for ref in api.open(path).episodes]
    assert episodes == [(split, length) for split in ("test", "train") for length in LENGTHS]


def test_floats_named_for_a_view_are_a_camera(opened):
    source = opened({"state": STATES, "action": ACTIONS, "wrist": IMAGES / 255})
    assert np.array_equal(images(first_episode(source)), IMAGES)


@pytest.mark.parametrize("mark", [{"success": np.array(b"failure")}, {"is_episode_successful": 0}])
def test_other_spellings_of_a_success_mark(opened, mark):
    assert opened({"state": STATES, "action": ACTIONS, **mark}).episodes[0].fields == {"success": False}


def test_a_file_of_one_frame_is_refused_without_advice_to_drop(opened):
    text = said(opened({"robot_obs": np.ones(15), "actions": np.ones(7), "rgb_static": IMAGES[0]}))
    assert "a single frame" in text and "--drop" not in text


def test_a_metadata_group_describes_its_episode():
    path = hdf5.write("a.h5", {"state": STATES, "action": ACTIONS, "meta/fps": 15})
    with h5py.File(path, "a") as file:
        file.attrs["operator"] = "Ada"
        file.create_group("metadata").attrs.update(task="wipe", success=False, operator="Bo")
    source = api.open(path)
    assert (source.schema.fps, source.episodes[0].task, source.inventory.names()) == (15, "wipe", {})
    assert source.episodes[0].fields == {"success": False, "operator": "Ada", "metadata/operator": "Bo"}


def test_our_own_npz_output_has_no_unread_files():
    np.savez("in.npz", state=STATES, action=ACTIONS, fps=10)
    robodata("convert", "in.npz", "--to", "npz", "-o", "out")
    assert "file" not in api.open("out").inventory.names()


def test_flags_may_have_a_row_for_the_final_observation(opened):
    source = opened({"state": STATES, "action": ACTIONS[:19], "is_first": flags(0), "is_last": flags(19)})
    assert [(ref.length, ref.faults) for ref in source.episodes] == [(19, ())]


def test_rows_before_the_first_start_are_said(opened):
    source = opened({"state": STATES, "action": ACTIONS, "episode_starts": flags(6, 15)})
    assert [ref.length for ref in source.episodes] == LENGTHS and "before the first mark" in said(source)


@pytest.mark.parametrize(("group", "state"), [("", "observations/qpos"), ("data/demo_0/", "obs/joint_pos")])
def test_grouped_actions_in_files_named_like_a_known_layout(group, state):
    folder = f"{group}actions" if group else "action"
    path = hdf5.write("a.h5", {group + state: STATES, f"{folder}/left": ACTIONS, f"{folder}/right": -ACTIONS})
    assert np.array_equal(first_episode(api.open(path)).columns[ACTION], np.hstack([ACTIONS, -ACTIONS]))


@pytest.mark.parametrize("form", ["{key}_{n}", "{key}/{n}", "{key}/ep{n}", "episode_{n}/{key}", "traj{n}_{key}"])
def test_numbered_arrays_are_episodes(opened, form):
    arrays = {"states": STATES, "actions": ACTIONS, "top": IMAGES}
    assert_three_episodes(opened({form.format(key=k, n=n): v[ROWS[n]] for k, v in arrays.items() for n in range(3)}))


@pytest.mark.parametrize("form", ["{key}_{n}", "{key}/{n}", "{key}.joint{n}"])
def test_one_array_a_joint(opened, form):
    vectors = {"state": values(0, 5, 12), "action": values(1, 5, 12)}
    source = opened({form.format(key=key, n=n): vectors[key][:, n] for key in vectors for n in range(12)})
    columns = first_episode(source).columns
    assert len(source.episodes) == 1 and set(columns) == {STATE, ACTION}
    assert np.array_equal(columns[STATE], vectors["state"]) and np.array_equal(columns[ACTION], vectors["action"])


def test_named_joints_and_grouped_actions(opened):
    names = ("x", "y", "z", "gripper")
    source = opened({"state": STATES, **{f"action/{name}": STATES[:, 0] for name in sorted(names)}})
    assert source.schema.features[ACTION].names == names
    arrays = {f"actions/panda-{n}": ACTIONS[:19] + n for n in range(2)}
    arrays |= {f"obs/panda-{n}/{key}": STATES + n for n in range(2) for key in ("qpos", "qvel")}
    columns = first_episode(opened(arrays)).columns
    assert np.array_equal(columns[ACTION], np.hstack([ACTIONS, ACTIONS + 1])[:19])
    assert np.array_equal(columns[STATE], np.hstack([STATES, STATES + 1])[:19])


def test_numbered_robots_are_not_episodes(opened):
    source = opened({f"robot{n}/{key}": STATES for n in range(2) for key in ("qpos", "action")})
    assert len(source.episodes) == 1 and "--map action=robot0/action+robot1/action" in said(source)


def test_numbered_groups_of_observations_go_with_numbered_actions(opened):
    arrays = {"obs_{}/state": STATES, "actions_{}": ACTIONS, "obs_{}/top": IMAGES}
    assert_three_episodes(opened({key.format(n): v[ROWS[n]] for key, v in arrays.items() for n in range(3)}))


@pytest.mark.parametrize("others", [["qvel"], ["action/joints", "action/cartesian"], ["target"]])
def test_a_guess_is_listed_and_not_suggested(opened, others):
    text = said(opened(dict.fromkeys(["qpos", *others], STATES)))
    assert "--map action=KEY" in text and all(key in text.partition("candidates are")[2] for key in others)


def test_a_last_action_of_nan_loses_its_frame(opened):
    actions = np.where(flags(5, 19)[:, None], np.nan, ACTIONS)
    source = opened({"state": STATES, "action": actions, "rewards": np.arange(20.0), "episode_ends": ENDS})
    assert [ref.length for ref in source.episodes] == [5, 9, 4] and "all NaN" in said(source)
    assert source.read(source.episodes[2]).columns["next.reward"].ravel().tolist() == [15, 16, 17, 18]


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, 255), (-1, 1)])
def test_float_images_have_one_scale(save, low, high):
    dark, bright = np.ones_like(PICTURES), np.full_like(PICTURES, 200)
    episodes = [dark, np.concatenate([dark[:2], PICTURES[2:]]), bright]
    for number, stored in enumerate(episodes):
        floats = (low + stored / 255 * (high - low)).astype("f4").transpose(0, 3, 1, 2)
        save({"action": ACTIONS[:4], "wrist_cam": floats}, number)
    source = api.open("in")
    assert f"read as {low}..{high};" in said(source)
    assert np.array_equal([images(source.read(ref)) for ref in source.episodes], episodes)


def test_float_images_of_another_range_are_refused_until_it_is_given(opened):
    arrays = {"action": ACTIONS[:4], "image": PICTURES / 255 * 6 - 3}
    with pytest.raises(api.DataError, match=r"range = \[LOW, HIGH\]"):
        images(first_episode(opened(arrays)))
    Path("map.toml").write_text('top = { keys = "image", range = [-3, 3] }')
    assert np.array_equal(images(first_episode(opened(arrays, map="map.toml"))), PICTURES)


def test_bgr_by_name_and_timestamps(opened):
    arrays = {"action": ACTIONS[:4], "top_bgr": PICTURES[..., ::-1], "time_ms": [0, 100, 900, 1000]}
    episode = first_episode(opened(arrays, src_fps=10))
    assert np.array_equal(images(episode), PICTURES)
    remedy = "--src-option time=time_ms places the frames by their times"
    assert episode.notices == (
        f"time_ms has gaps (0.8 s before frame 2); the frames are written evenly spaced; {remedy}",
    )
    assert np.array_equal(images(first_episode(opened(arrays, color="rgb"))), PICTURES[..., ::-1])


def test_fields_and_true_colours_survive_npz(opened):
    arrays = {"state": STATES[:4], "action": ACTIONS[:4], "top_bgr": PICTURES[..., ::-1], "fps": 10, "task": b"t"}
    source = opened({**arrays, "is_success": 0, "seed": [7], "operator": "Zoë".encode(), "score": np.nan})
    fields = {"success": False, "seed": 7, "operator": "Zoë"}
    assert source.episodes[0].fields == fields and source.inventory.names() == {"array": ["score"]}
    with inline_workers():
        api.convert("in", "out", to="npz")
    again = api.open("out")
    assert again.episodes[0].fields == fields and np.array_equal(images(first_episode(again)), PICTURES)


def test_an_absurd_rate_is_refused(opened):
    assert "its fps is 1e+30, outside the limits" in said(opened({"action": ACTIONS, "fps": 1e30}))


def test_a_compressed_npz_is_unpacked_once_for_all_its_episodes(monkeypatch):
    np.savez_compressed("a.npz", action=values(0, 20_000, 8), episode_ends=np.arange(200, 20_001, 200))
    source, sizes, read = api.open("a.npz"), [], zipfile.ZipExtFile.read
    monkeypatch.setattr(zipfile.ZipExtFile, "read", lambda file, size=-1: sizes.append(size) or read(file, size))
    actions = [source.read(ref).columns[ACTION] for ref in source.episodes]
    assert np.array_equal(np.concatenate(actions), values(0, 20_000, 8)) and sum(sizes) < 1.1 * 20_000 * 8 * 4


@pytest.mark.parametrize(
    ("key", "shape", "limit"),
    [("action", (10**6, 10**5), "2 GiB"), ("action", (10**8,), "10,000,000"), ("image", (1, 9000, 9, 3), "8192")],
)
def test_sizes_that_an_npz_claims_are_refused_unread(key, shape, limit):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr(f"{key}.npy", header.getvalue())
    assert f"over the limit of {limit}" in said(api.open("a.npz", api.Describe(src="npz")))


def test_npz_keeps_its_own_feature_names():
    arrays = dict.fromkeys(("force", "success", "reward", "action", "qpos"), STATES[:4, 0])
    np.savez("a.npz", **arrays, **{"observation/wrist_image": PICTURES})
    names = [ACTION, STATE, "next.reward", "observation.force", "observation.success", "observation.images.wrist_image"]
    assert list(api.open("a.npz").schema.entries) == names


def test_everything_in_an_hdf5_file_is_used_or_named():
    attributes = {"/": {"date": "May"}, "data/demo_0": {"success": False, "num_samples": 4, "model_file": "x" * 5000}}
    changes = {"calibration": np.eye(3), "data/notes": 1, "data/demo_0/gone": h5py.SoftLink("/nothing")}
    with h5py.File(hdf5.robomimic("a.h5", {0: PICTURES}, changes, attributes), "r+") as file:
        file["data/demo_0/actions"].attrs["unit"] = "m"
    source = api.open("a.h5")
    assert source.episodes[0].fields == {"success": False}
    assert {kind: set(names) for kind, names in source.inventory.names().items()} == {
        "array": {"calibration", "data/notes", "gone"},
        "attribute": {"@date", "actions@unit", "model_file"},
    }


def test_maniskill_marks_come_from_its_json():
    hdf5.maniskill("a.h5", PICTURES)
    episodes = [{"episode_id": 0, "success": False, "elapsed_steps": 4, "reset_kwargs": {"seed": 5}}]
    content = {**json.loads(Path("a.json").read_text()), "episodes": episodes, "source_type": "rl"}
    Path("a.json").write_text(json.dumps(content))
    source = api.open("a.h5")
    assert source.episodes[0].fields == {"episode_id": 0, "success": False, "reset_kwargs": {"seed": 5}}
    assert source.inventory.names()["entry"] == ["source_type"] and [file.name for file in source.files] == ["a.json"]


@pytest.mark.parametrize("absolute", [True, False])
def test_absolute_actions_are_not_declared_deltas(absolute):
    position = 0.05 * values(0, 5, 3) + [0, 0, 0.9]
    actions = np.hstack([position[1:] if absolute else 20 * np.diff(position, axis=0), values(1, 4, 4)])
    changes = {"data/demo_0/actions": actions, "data/demo_0/obs/robot0_eef_pos": position[:4]}
    source = api.open(hdf5.robomimic("a.h5", {0: PICTURES}, changes))
    action = source.schema.features[ACTION]
    assert (action.delta, action.rotations) == ((False, (Rotation(3, "axis_angle"),)) if absolute else (True, ()))
    assert ("absolute targets" in said(source)) == absolute


def test_only_original_libero_files_are_said_to_be_a_step_late():
    assert "from after that row's action" in said(api.open(hdf5.libero("a.h5", PICTURES)))
    assert "from after that row's action" not in said(api.open(hdf5.libero("b.h5", PICTURES, {})))
