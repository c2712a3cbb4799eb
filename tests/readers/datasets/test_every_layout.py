"""What holds for Zarr, Unitree, DROID, AgiBot World, RoboMIND and RoboTwin alike."""

from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
from support import digests, hdf5, official, robodata
from support.plain import numbered
from support.public_datasets import LAYOUTS, converted, motion, refusal, refused_then_skipped, robotwin_older
from support.stamps import read_stamp, stamps

import robodata as api
from robodata.episode import Source
from robodata.errors import DataError
from robodata.readers import find_reader

LENGTHS = [5, 7, 4]
STATE, ACTION = "observation.state", "action"


@pytest.fixture(params=LAYOUTS)
def layout(request):
    write, camera, key = LAYOUTS[request.param]
    write("in", LENGTHS)
    return request.param.removesuffix("-tar"), f"observation.images.{camera}", key


def expected(state_width, action_width):
    states, actions = zip(*(motion(n, length, state_width, action_width) for n, length in enumerate(LENGTHS)))
    return np.vstack(states), np.vstack(actions)


def test_it_is_detected_and_keeps_every_value_and_image(layout):
    form, camera, _ = layout
    source = api.open("in")
    assert source.format == form and [ref.length for ref in source.episodes] == LENGTHS
    assert [notice for notice in source.notices if "left out" in notice] == []
    out, _ = converted()
    state, action = out.column(STATE), out.column(ACTION)
    assert all(map(np.array_equal, (state, action), expected(state.shape[1], action.shape[1])))
    assert out.stamps(camera) == numbered(LENGTHS)


def test_a_map_takes_other_keys_and_names_a_wrong_one(layout):
    _, _, key = layout
    source = api.open("in", api.Describe(map=f"state={key}"))
    columns = source.read(source.episodes[1]).columns
    assert np.array_equal(columns[STATE], columns[ACTION][:, : columns[STATE].shape[1]])
    assert "unknown --map key" in refusal(map=f"state={key}s")


def test_shards_and_a_resumed_run_give_the_bytes_of_one_run(layout):
    def frames(folder):
        return {name: digest for name, digest in digests(folder).items() if name.startswith(("data", "videos"))}

    def run(output, **options):
        return api.convert("in", output, change=api.Change(codec="h264", gop=2), run=api.Run(**options))

    read, loaded = Source.read, []

    def failing_once(source, ref):
        loaded.append(ref.number)
        if len(loaded) == 3:
            raise KeyboardInterrupt
        return read(source, ref)

    with mock.patch("robodata.plan.units._LEAST_SECONDS", 0):
        run("whole")
        for shard in ("1/2", "0/2"):
            run("sharded", shard=shard)
        api.finalize("sharded")
        with mock.patch.object(Source, "read", failing_once):
            with pytest.raises(KeyboardInterrupt):
                run("resumed")
            run("resumed")
    assert sorted(loaded[:3]) == [0, 1, 2] and loaded[3:] == loaded[2:3]
    assert frames("whole") == frames("sharded") == frames("resumed")


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name != "zarr"])
def test_a_remote_listing_opens_only_the_chosen_episodes(name):
    LAYOUTS[name][0]("in", LENGTHS)
    _, reader = find_reader(Path("in").absolute(), None)
    for numbers, lengths in [((), [5, 5, 5]), ((1,), [7, 7, 7])]:
        episodes = reader.scan_some(Path("in").absolute(), api.Describe(), numbers).episodes
        assert [(ref.number, ref.length) for ref in episodes] == list(enumerate(lengths))
        assert [ref.number for ref in episodes if ref.exact] == list(numbers or [0])


def test_each_episode_names_every_file_that_loading_it_opens(layout, tmp_path):
    source = api.open("in")
    names = set(source.load.files_of(source.episodes[1], ()))
    for path in {path for path in (tmp_path / "in").rglob("*") if path.is_file()} - names:
        path.unlink()
    episode = source.read(source.episodes[1])
    assert [read_stamp(image)[:2] for image in hdf5.arrays(episode.cameras[layout[1]])] == [(1, n) for n in range(7)]


def test_a_video_that_is_not_wanted_is_neither_named_nor_opened():
    LAYOUTS["droid"][0]("in", LENGTHS)
    source = api.open("in")
    assert [path.name for path in source.load.files_of(source.episodes[0], source.schema.cameras)] == ["trajectory.h5"]
    next(Path("in").rglob("900.mp4")).unlink()
    assert source.read(source.episodes[0]).length == 5


def _robotwin_older(root, lengths):
    for number, length in enumerate(lengths):
        images = {"head_camera": stamps(number, length)}
        robotwin_older(Path(root, f"lift/clean/data/episode{number}.hdf5"), motion(number, length, 14)[0], images)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("droid", "action/joint_position"),
        ("droid", "observation/robot_state/gripper_position"),
        ("droid", "observation/camera_type/899"),
        ("agibot", "state/joint/position"),
        ("agibot", "action/head/position"),
        ("robomind", "puppet/joint_position"),
        ("robomind", "observations/rgb_images/camera_top"),
        ("robomind", "observations/depth_images/camera_top"),
        ("robotwin", "state/left_arm_joint_states"),
        ("robotwin", "vision/cam_head/colors"),
        ("robotwin-older", "joint_action/left_gripper"),
    ],
)
def test_a_scalar_in_place_of_rows_is_named(name, key):
    (LAYOUTS[name][0] if name in LAYOUTS else _robotwin_older)("in", LENGTHS)
    with h5py.File(sorted(Path("in").rglob("*.h*5"))[1], "r+") as file:
        file.pop(key, None)
        file[key] = 1.5
    faults = [ref.faults for ref in api.open("in").episodes]
    assert f"{key} holds a single value, not a row for each frame" in str(faults[1][0])
    assert all(fault.feature for own in faults[::2] for fault in own)  # the other episodes can be read
    if "depth" not in key:  # which is not written without --depth
        message, out = refused_then_skipped()
        assert key in message and len(out.lengths) == 2


def test_an_empty_folder_of_the_named_format_is_refused(tmp_path):
    (tmp_path / "in").mkdir()
    for form in {name.removesuffix("-tar") for name in LAYOUTS}:
        with pytest.raises(DataError, match=r"holds no|is not AgiBot"):
            api.open("in", api.Describe(src=form))


def test_the_installed_command_inspects_converts_and_validates():
    LAYOUTS["agibot-tar"][0]("in", LENGTHS)
    assert "16 (4 to 7 an episode" in robodata("inspect", "in").stdout
    robodata("convert", "in", "-o", "out", "--codec", "h264", "--workers", 1)
    robodata("validate", "out", "--against", "in")


@pytest.mark.lerobot
def test_lerobot_loads_every_frame(layout):
    _, camera, _ = layout
    converted(change={})
    items = list(official.load("out"))
    assert [read_stamp(official.picture(item, camera)) for item in items] == numbered(LENGTHS)
    state, action = (np.array([item[key].numpy() for item in items], np.float32) for key in (STATE, ACTION))
    assert all(map(np.array_equal, (state, action), expected(state.shape[1], action.shape[1])))
