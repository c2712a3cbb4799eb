"""ALOHA, robomimic and LIBERO, and what holds for every HDF5 layout."""

import json
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import h2r, hdf5, robodata
from support.hdf5 import LAYOUTS, PICTURES, first_episode, values
from support.plain import Plain, numbered
from support.stamps import read_stamp, stamps

import robodata as api
from robodata.episode import Rotation

STATE = "observation.state"


def shown(source):
    return [hdf5.arrays(frames) for ref in source.episodes for frames in source.read(ref).cameras.values()]


def refusal(path, **describe):
    with pytest.raises(api.RobodataError) as error:
        api.convert(path, "out", describe=api.Describe(**describe), run=api.Run(dry_run=True))
    return str(error.value)


@pytest.mark.both_av
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_detected_and_comes_out_red_and_upright(layout):
    form, write = LAYOUTS[layout]
    pictures = stamps(0, 3)
    pictures[2] = (255, 0, 0)
    write("in/episode_0.hdf5", pictures)
    assert api.open("in").format == form
    api.convert("in", "out")
    out = Plain("out")
    (camera,) = (key for key, feature in out.info["features"].items() if feature["dtype"] == "video")
    *stamped, red = out.pictures(camera)
    assert [read_stamp(picture) for picture in stamped] == numbered([2])
    assert np.abs(red.astype(int) - (255, 0, 0)).max() <= 8


def test_aloha_mixes_raw_and_jpeg_files_in_the_order_of_their_numbers():
    hdf5.aloha("stack cups/episode_10.hdf5", stamps(1, 3), jpeg=True)
    hdf5.aloha("stack cups/episode_2.hdf5", stamps(0, 4))
    notes = robodata("convert", "stack cups", "-o", "out").stderr
    assert "ALOHA's 50 fps" in notes and "--color rgb" in notes and "compress_len" not in notes
    out = Plain("out")
    assert out.stamps("observation.images.cam_high") == numbered([4, 3])
    assert (out.info["fps"], out.info["robot_type"], out.task_table) == (50, "aloha", ["stack cups"])
    for key, seed in {STATE: 0, "observation.velocity": 1, "observation.effort": 2, "action": 3}.items():
        assert np.array_equal(out.column(key)[:4], values(seed, 4, 14))
        assert out.info["features"][key]["names"][6:8] == ["left_gripper", "right_waist"]


@pytest.mark.parametrize(("jpeg", "color", "swapped"), [(1, "rgb", 1), (1, "bgr", 0), (0, "rgb", 0), (0, "bgr", 1)])
def test_color_overrides_the_layout(jpeg, color, swapped):
    hdf5.aloha("episode_0.hdf5", PICTURES, bool(jpeg))
    (pictures,) = shown(api.open("episode_0.hdf5", api.Describe(color=color)))
    assert read_stamp(pictures[1][..., :: -1 if swapped else 1]) == (0, 1, 0)


def test_mobile_aloha_drives_its_base():
    depth = np.full((4, 48, 64), 700, np.uint16)
    changes = {"base_action": values(9, 4, 2), "observations/images/cam_high_depth": depth}
    path = hdf5.aloha("episode_0.hdf5", PICTURES, jpeg=True, changes=changes)
    source = api.open(path)
    assert np.array_equal(first_episode(source).columns["action"], np.hstack([values(3, 4, 14), values(9, 4, 2)]))
    assert source.schema.features["action"].names[-1] == "base_angular_velocity"
    assert source.schema.robot == "mobile_aloha" and "action.base" not in source.schema.features
    assert source.schema.cameras["observation.images.cam_high_depth"].depth_unit == "mm"
    apart = api.open(path, api.Describe(map="action=action")).schema.features
    assert (apart["action"].shape, apart["action.base"].shape) == ((14,), (2,))


@pytest.mark.parametrize("row", [0, 2])
@pytest.mark.parametrize("lost", [slice(None), slice(700, None), slice(3, 400)], ids=["all", "end", "header"])
def test_a_broken_jpeg_names_its_file_and_camera(row, lost):
    with h5py.File(hdf5.aloha("episode_0.hdf5", PICTURES, jpeg=True), "r+") as file:
        file["observations/images/cam_high"][row, lost] = 0
    with pytest.raises(api.DataError, match=rf"episode_0.hdf5.*(cam_high.*(image {row}|not images)|image 0 of)"):
        api.convert("episode_0.hdf5", "out")
    assert not Path("out").exists()


def test_robomimic_values_rate_and_names():
    path = hdf5.robomimic("lift.hdf5", {10: stamps(1, 3), 2: stamps(0, 5)})
    source = api.open(path)
    assert [(ref.number, ref.length, ref.task) for ref in source.episodes] == [(2, 5, "Lift"), (10, 3, "Lift")]
    assert (source.schema.fps, source.schema.robot) == (20, "panda")
    features, columns = source.schema.features, first_episode(source).columns
    kept = {STATE, "action", "observation.sim_state", "observation.object", "next.reward", "next.done"}
    assert set(features) == kept and any("next_obs is left out" in notice for notice in source.notices)
    assert np.array_equal(columns[STATE], np.hstack([values(2 + width, 5, width) for width in (3, 4, 2)]))
    assert features[STATE].rotations == (Rotation(3, "quat_xyzw"),) and features[STATE].names[6] == "robot0_eef_qw"
    assert features["action"].delta is True and features["action"].names[-1] == "gripper"
    mapped = api.open(path, api.Describe(map="next.object=next_obs/object"))
    assert np.array_equal(first_episode(mapped).columns["next.object"], values(12, 5, 10))


def test_robomimic_with_two_arms_targets_and_language():
    second = {f"data/demo_0/obs/robot1_{key}": values(0, 4, n) for key, n in {"eef_pos": 3, "eef_quat": 4}.items()}
    parts = {"right": {"type": "OSC_POSE", "input_type": "absolute"}}
    attributes = {"data": {"env_args": hdf5.env_args(100, body_parts=parts)}}
    attributes["data/demo_0"] = {"ep_meta": json.dumps({"lang": "fermer le tiroir à clé"})}
    source = api.open(hdf5.robomimic("a.hdf5", {0: PICTURES}, second, attributes))
    assert [rotation.start for rotation in source.schema.features[STATE].rotations] == [3, 12]
    action = source.schema.features["action"]
    assert (action.delta, action.rotations) == (False, (Rotation(3, "axis_angle"),))
    assert (source.schema.fps, source.episodes[0].task) == (100, "fermer le tiroir à clé")


@pytest.mark.parametrize(
    ("attributes", "form"),
    [({}, "quat_wxyz"), ({"/": {"format_version": 0}}, "quat_wxyz"), ({"/": {"format_version": 1}}, "quat_xyzw")],
)
def test_isaac_lab(attributes, form):
    source = api.open(hdf5.isaac("a.hdf5", PICTURES, attributes))
    features = source.schema.features
    assert (source.schema.fps, features[STATE].shape, features[STATE].rotations) == (30, (9,), (Rotation(3, form),))
    assert "observation.sim_state.articulation.robot.joint_position" in features
    assert any("left out" in notice and "initial_state" in notice for notice in source.notices)


def test_masks_are_splits_and_may_overlap():
    masks = {"train": (0, 2, 3), "valid": (1, 3), "20_percent": (1, 2, 77)}
    masks = {f"mask/{name}": np.array([f"demo_{n}".encode() for n in demos]) for name, demos in masks.items()}
    path = hdf5.robomimic("a.hdf5", {number: stamps(number, 2) for number in range(5)}, masks)
    notes = robodata("convert", path, "-o", "all").stderr
    assert "written once, as train: demo_3" in notes and "lacks: demo_77" in notes and "masks 20_percent" in notes
    assert Plain("all").info["splits"] == {"train": "0:3", "valid": "3:4", "unsplit": "4:5"}
    for folder, episodes in {"all": (0, 2, 3, 1, 4), "valid": (1, 3), "20_percent": (1, 2)}.items():
        if folder != "all":
            api.convert(path, folder, choose=api.Choose(split=folder))
        assert Plain(folder).stamps("observation.images.agentview") == numbered([2] * 5, episodes=episodes)


def test_files_that_disagree_on_the_rate_or_the_action_are_refused():
    hdf5.robomimic("in/a.hdf5", {0: PICTURES, 1: PICTURES})
    hdf5.robomimic("in/b.hdf5", {0: PICTURES}, attributes={"data": {"env_args": hdf5.env_args(10)}})
    hdf5.robomimic("in/c.hdf5", {0: PICTURES}, attributes={"data": {"env_args": hdf5.env_args(control_delta=False)}})
    hdf5.robomimic("in/d.hdf5", {0: PICTURES}, attributes={"data": {}})
    hdf5.robomimic("in/e.hdf5", {0: PICTURES}, attributes={"data": {"env_args": "{oops"}})
    error = refusal("in")
    assert "b.hdf5 (data/demo_0): is at 10 fps, and other episodes are at 20" in error and "a.hdf5" not in error
    assert "c.hdf5 (data/demo_0): its actions are targets" in error
    assert "d.hdf5 (data/demo_0): does not store its frame rate" in error
    assert "e.hdf5: the attribute env_args of /data is not valid JSON" in error
    assert "fps" not in refusal("in", src_fps=20)


def test_one_bad_demonstration_does_not_cost_the_file():
    changes = {**hdf5.demo(1, stamps(1, 0)), "data/demo_2/obs/object": values(0, 1, 10), "data/demo_3": np.zeros(3)}
    changes["data/demo_4"] = h5py.ExternalLink(str(hdf5.robomimic("b.hdf5", {0: PICTURES})), "data/demo_0")
    path = hdf5.robomimic("a.hdf5", {0: PICTURES, 2: PICTURES, 5: PICTURES}, changes)
    error = refusal(path)
    causes = ("the episode has no frames", "obs/object has 1 frames", "is not a group", "data/demo_4 is stored in")
    assert all(f"(data/demo_{number}): {cause}" in error for number, cause in enumerate(causes, 1)), error
    api.convert(path, "out", run=api.Run(on_error="skip"))
    assert Plain("out").lengths == [4, 4]


def test_a_libero_suite_converts_though_its_simulator_states_differ():
    hdf5.libero("suite/a_demo.hdf5", stamps(0, 4))
    hdf5.libero("suite/KITCHEN_SCENE10_close_the_top_drawer_demo.hdf5", stamps(1, 3), {}, state_width=79)
    notes = robodata("convert", "suite").stderr
    assert "flipped top to bottom" in notes and "may be upright already" in notes and "sim_state is left out" in notes
    out = Plain("suite_lerobot")
    assert out.tasks() == ["close the top drawer"] * 3 + ["open the drawer"] * 4
    assert out.stamps("observation.images.agentview") == numbered([3, 4], episodes=(1, 0))
    assert np.array_equal(out.column(STATE)[3:], np.hstack([values(0, 4, 6), values(1, 4, 2)]))
    assert (out.info["fps"], out.info["robot_type"]) == (20, "panda")


@pytest.mark.parametrize(
    ("orient", "convention", "expected"),
    [
        (None, "opengl", PICTURES),
        ("flip", "opengl", PICTURES),
        ("rotate", "opengl", PICTURES[:, :, ::-1]),
        ("keep", "opengl", PICTURES[:, ::-1]),
        (None, "opencv", PICTURES[:, ::-1]),
    ],
)
def test_libero_orientation(orient, convention, expected):
    source = api.open(
        hdf5.libero("a.h5", PICTURES, {"macros_image_convention": convention}), api.Describe(orient=orient)
    )
    assert np.array_equal(shown(source)[0], expected)
    assert any("flipped" in notice for notice in source.notices) == (orient is None and convention == "opengl")


@pytest.mark.parametrize("words", [["open", "the", "drawer"], list("open the drawer"), ' "open the drawer"'])
def test_libero_instructions(words):
    path = hdf5.libero("a.h5", PICTURES, {"problem_info": json.dumps({"language_instruction": words})})
    assert api.open(path).episodes[0].task == "open the drawer"


def test_one_layout_is_not_read_as_another():
    for name in "ac":
        hdf5.robomimic(f"in/{name}.hdf5", {0: PICTURES})
    hdf5.libero("in/b.hdf5", PICTURES)  # its pictures would stay upside down
    source = api.open("in")
    causes = [[fault.cause for fault in ref.faults] for ref in source.episodes]
    assert causes == [[], ["has the layout of libero, and other files that of robomimic"], []] and not source.faults


def test_half_a_state_is_refused_with_flags_that_work():
    h2r.write_episode("a.hdf5", 0, 4, changes={"gripper_state": None, "action": None})
    (fault,) = api.open("a.hdf5").episodes[0].faults
    assert fault.cause == "has no gripper_state, which is part of observation.state"
    source = api.open("a.hdf5", api.Describe(map=tuple(fault.remedy.split(" --map ")[1:])))
    assert np.array_equal(hdf5.first_episode(source).columns["action"], h2r.state(0, 4)[:, :6])


def test_rows_that_were_never_written_do_not_pass_for_zeros():
    def cut_short(key):
        with h5py.File(hdf5.aloha("a.h5", PICTURES, changes={key: None}), "r+") as file:
            file.create_dataset(key, (4, 14), "f", chunks=(2, 14))[:2] = 1
        return hdf5.first_episode(api.open("a.h5"))

    assert "observations/effort were never written" in cut_short("observations/effort").notices[0]
    with pytest.raises(api.DataError, match=r"a\.h5: some rows of action were never written"):
        cut_short("action")


def test_bad_and_foreign_files_do_not_change_the_detection():
    Path("in").mkdir()
    for number in range(30):
        Path(f"in/a_{number}.hdf5").write_text("junk")
    hdf5.write("in/b_0.hdf5", {"calibration": np.eye(3)})
    hdf5.write("in/b_1.hdf5", {})
    h2r.write_h2r("in", [2])
    assert api.open("in").format == "h2r"
    for number in range(2):
        hdf5.aloha(f"in/f_{number}.hdf5", PICTURES)
    assert api.open("in").format == "aloha"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "the HDF5 file is truncated"),
        (b"", "the file is empty"),
        (b"hello", "is not an HDF5 file"),
        (b"version https://git-lfs.github.com/spec/v1", "is a Git LFS pointer"),
    ],
)
def test_a_lone_bad_file_is_named_with_its_cause(content, cause):
    path = hdf5.aloha("in/episode_0.hdf5", PICTURES)
    path.write_bytes(path.read_bytes()[:4000] if content is None else content)
    assert f"episode_0.hdf5: {cause}" in refusal(path) and f"episode_0.hdf5: {cause}" in refusal("in")


@pytest.mark.parametrize(("src", "lacks"), [("h2r", "cam_data"), ("aloha", "qpos"), ("libero", "data/demo_0")])
def test_the_wrong_src_says_what_is_missing(src, lacks):
    error = refusal(hdf5.lab("a.h5", PICTURES), src=src)
    assert lacks in error and "joint_positions" in error


def _gzipped(path, pictures, written=None, **storage):
    h2r.write_episode(path, 0, len(pictures), changes={"cam_data/robot_camera": None, "cam_data/human_camera": None})
    with h5py.File(path, "r+") as file:
        storage = {"chunks": (1, *pictures.shape[1:]), "compression": "gzip", **storage}
        dataset = file.create_dataset("cam_data/human_camera", pictures.shape, pictures.dtype, **storage)
        dataset[:written] = pictures[:written, ..., ::-1]
    return path


@pytest.mark.parametrize("dtype", ["u1", ">i4"])
@pytest.mark.parametrize(
    "storage", [{}, {"shuffle": True}, {"chunks": (3, 20, 20, 1)}, {"compression": "lzf"}], ids=str
)
def test_compressed_pictures_are_exact(dtype, storage):
    assert np.array_equal(shown(api.open(_gzipped("a.h5", PICTURES.astype(dtype), **storage)))[0], PICTURES)


def test_chunks_that_are_raw_damaged_or_never_written():
    def with_chunk(data, mask=0):
        with h5py.File(_gzipped("a.h5", PICTURES), "r+") as file:
            file["cam_data/human_camera"].id.write_direct_chunk((2, 0, 0, 0), data, mask)
        return api.open("a.h5")

    picture = PICTURES[2, ..., ::-1].tobytes()
    assert np.array_equal(shown(with_chunk(picture, mask=1))[0], PICTURES)
    for data in (zlib.compress(picture)[:-1] + b"x", zlib.compress(picture[:-3]), zlib.compress(picture * 100)):
        with pytest.raises(api.DataError, match=r"a.h5: cam_data/human_camera: image 2 cannot be read.*damaged"):
            shown(with_chunk(data))
    with h5py.File(_gzipped("a.h5", PICTURES, shuffle=True), "r+") as file:  # HDF5 reads these in batches
        file["cam_data/human_camera"].id.write_direct_chunk((2, 0, 0, 0), b"x")
    with pytest.raises(api.DataError, match="one of the images 0 to 3 cannot be read"):
        shown(api.open("a.h5"))
    for written, storage in ((3, {}), (0, {"chunks": None, "compression": None})):
        with pytest.raises(api.DataError, match="never written"):
            shown(api.open(_gzipped("a.h5", PICTURES, written, **storage)))
