"""How labs lay out logs and cameras, where their times lie, and what is refused."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import hdf5, sample
from support.folders import write_episode, write_images, write_table, write_video
from support.inline import inline_workers
from support.plain import Plain
from support.stamps import read_stamp, stamps

import robodata
from robodata import Change, Choose, Describe, RobodataError, Run
from robodata.readers.folders import find_members

STATE, TOP = "observation.state", "observation.images.top"
ROWS = np.arange(6)


def opened(*options, path="raw", **describe):
    return robodata.open(path, Describe(src_option=options, **describe))


def first(source):
    assert [str(fault) for ref in source.episodes for fault in ref.faults] == []
    return source.read(source.episodes[0])


def frames(episode, key=TOP):
    return [read_stamp(image)[1] for image in hdf5.arrays(episode.cameras[key])]


def log(path="raw/ep0/log.csv", rows=ROWS, **columns):
    write_table(path, {**columns, "state_a": rows + 0.5, "state_b": rows * 2.0, "action": rows - 1.0})


def convert(*options, **groups):
    with inline_workers():
        return robodata.convert(
            "raw", "out", describe=Describe(src_option=options, task="t"), change=Change(images=True), **groups
        )


@pytest.mark.parametrize(
    ("table", "video", "timed"),
    [("csv", "mkv", True), ("parquet", "avi", False), ("json", None, True), ("jsonl", "mov", False)],
)
def test_one_row_a_frame_is_unchanged(table, video, timed):
    state = np.random.default_rng(0).normal(size=(9, 2)).astype(np.float32)
    write_episode("raw/ep0", state, -state, {"top": stamps(0, 9)}, 30, "wipe", table, video, timed)
    source = opened()
    episode = first(source)
    assert source.format == "folder" and source.schema.fps == 30 and frames(episode) == list(range(9))
    assert episode.columns[STATE].astype(np.float32).tolist() == state.tolist() and set(episode.tasks) == {"wipe"}
    assert episode.notices == () and not any("left out" in notice for notice in source.notices)


@pytest.mark.parametrize(
    ("table", "camera", "ids"),
    [
        ("a/2025-01-0{}/obs/log.csv", "a/2025-01-0{}/videos/top.mp4", ["a/2025-01-01", "a/2025-01-02"]),
        ("take_{}/log.csv", "take_{}/top/video.mp4", ["take_1", "take_2"]),
        ("take_{0}/take_{0}.csv", "take_{0}/take_{0}_top.mp4", ["take_1", "take_2"]),
        ("episode_{}.csv", "episode_{}_top.mp4", ["episode_1", "episode_2"]),
        ("data/episode_{}.csv", "videos/top/episode_{}.mp4", ["data/episode_1", "data/episode_2"]),
        ("data/00{}.json", "videos/00{}/top.mp4", ["data/001", "data/002"]),
    ],
)
def test_which_files_make_an_episode(table, camera, ids):
    for number in (1, 2):
        log(Path("raw", table.format(number)), ROWS + number)
        write_video(Path("raw", camera.format(number)), stamps(number, 6))
    source = opened()
    assert [ref.id for ref in source.episodes] == ids and list(source.schema.cameras) == [TOP]
    episode = source.read(source.episodes[1])
    assert episode.columns["action"][0] == 1 and read_stamp(hdf5.arrays(episode.cameras[TOP])[0])[0] == 2


def test_two_arms_and_two_cameras_in_one_folder_of_images():
    for side in ("left", "right"):
        write_table(f"raw/{side}/arm.csv", {"q": ROWS + (side == "right")})
        write_images(f"raw/{side}", stamps(0, 12), [f"{n % 6}_cam{n // 6}.png" for n in range(12)])
    source = opened(map=("state=left/arm.csv:q+right/arm:q",))
    episode = first(source)
    assert len(source.episodes) == 1 and source.schema.features[STATE].names == ("left_arm_q", "right_arm_q")
    assert episode.columns[STATE][0].tolist() == [0, 1]
    assert frames(episode, "observation.images.left_cam1") == list(range(6, 12))


@pytest.mark.parametrize("place", ["names", "txt", "inside", "column", "listed", "variable.mp4", "variable.mkv"])
def test_where_a_cameras_times_lie(place):
    times, extra = np.array([0, 90, 250, 260, 390, 500]), {}
    if place == "names":
        write_images("raw/ep0/top", stamps(0, 6), [f"{time / 1000}.png" for time in times])
    elif place.startswith("variable"):
        write_video("raw/ep0/top" + place[-4:], stamps(0, 6), milliseconds=times)
    else:
        write_images("raw/ep0/top", stamps(0, 6))
    if place == "txt":
        np.savetxt("raw/ep0/top_timestamps.txt", times)
    elif place == "inside":
        write_table("raw/ep0/top/data.csv", {"#timestamp [us]": times * 1000})
    elif place == "column":
        write_table("raw/ep0/cameras.csv", {"top_time": times})
    elif place == "listed":
        write_table("raw/ep0/shots.jsonl", {"t": times, "image": [f"top/{n}.png" for n in ROWS]})
    log(rows=np.arange(11), t=np.arange(11) / 20, **extra)
    episode = first(opened("fps=10"))
    assert frames(episode) == [0, 1, 1, 3, 4, 5] and episode.columns["action"].ravel().tolist() == [-1, 1, 3, 5, 7, 9]


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("t", ROWS / 10),
        ("time", ROWS * 100),
        ("stamp", 10**12 + ROWS * 10**8),  # as large as milliseconds since 1970, but counted from a computer's start
        ("timestamp", 1_700_000_000 + ROWS / 10),
        ("timestamp", 1_700_000_000_000_000 + ROWS * 100_000),
        ("Time (ms)", ROWS * 100.0),
        ("datetime", [f"2025-01-31 12:00:00.{n}00" for n in ROWS]),
        ("time", [f"2025-01-31T12:00:00.{n}+01:00" for n in ROWS]),
        ("time", [f"9:00:00,{n}" for n in ROWS]),
    ],
)
def test_units_that_are_certain(name, times):
    log(**{name: times})
    source = opened()
    assert source.schema.fps == 10 and first(source).columns["action"].ravel().tolist() == (ROWS - 1).tolist()


def test_a_unit_that_is_not_certain_is_asked_for():
    log(t=ROWS * 2)
    with pytest.raises(RobodataError, match=r"cannot tell the unit of the times in log.csv:t \(0, 2, 4"):
        convert()
    assert [opened(f"time_unit={unit}").schema.fps for unit in ("ms", "log.csv:t:s")] == [500, 0.5]


def test_columns_are_matched_by_name_in_every_episode_and_all_else_is_named():
    for number, names in enumerate((["q0", "q1", "temp"], ["temp", "q1", "q0"], ["q0", "q2"])):
        write_table(f"raw/ep{number}/log.csv", {name: ROWS + 10 * (name == "q1") for name in names})
    Path("raw/ep0/meta.json").write_text(json.dumps({"fps": 5, "success": "no", "who": {"name": "kim"}, "task": "dry"}))
    Path("raw/ep0/notes.pdf").touch()
    source = opened(map=("state=log.csv:q*",))
    assert source.read(source.episodes[1]).columns[STATE][0].tolist() == [0, 10]
    assert "differ in log.csv:q1, log.csv:q2" in str(source.episodes[2].faults[0])
    assert (source.episodes[0].task, source.episodes[0].fields) == ("dry", {"success": False, "who.name": "kim"})
    assert source.inventory.names() == {"column": ["log.csv:temp"], "file": ["ep0/notes.pdf"]}
    with pytest.raises(RobodataError, match=r"Did you mean log\.csv:temp"):
        opened(map=("state=log.csv:tmp",))


def test_a_log_shared_by_sensors_and_a_task_that_changes():
    Path("raw/ep0").mkdir(parents=True)
    Path("raw/ep0/log.csv").write_text("t,q,grip,task\n0,1,0,reach\n0.1,2,,\n0.15,,1,\n0.2,3,,lift\n0.3,4,1,\n")
    episode = first(opened("fps=10", map=("state=q+grip",)))
    assert episode.columns[STATE].tolist() == [[1, 0], [2, 0], [3, 1], [4, 1]]
    assert episode.tasks.tolist() == ["reach", "reach", "lift", "lift"]


def test_counts_that_differ_name_the_remedy():
    log()
    write_video("raw/ep0/top.mp4", stamps(0, 7))
    with pytest.raises(RobodataError, match=r"(?s)log.csv has 6 rows, but top.mp4 has 7 frames.*pair=trim"):
        convert()
    episode = first(opened("pair=trim"))
    assert frames(episode) == list(ROWS) and episode.notices == ("the last 1 of top.mp4 are left out",)


def test_a_video_without_times_is_not_put_on_another_clock_unasked():
    log(rows=np.arange(11), t=1_700_000_000 + np.arange(11) / 20)
    write_video("raw/ep0/top.mp4", stamps(0, 6))
    with pytest.raises(RobodataError, match="pair=start"):
        convert()
    assert frames(first(opened("pair=start"))) == list(ROWS)


def test_a_gap_is_refused_split_held_or_dropped_with_its_camera():
    log(rows=np.arange(20), t=np.arange(20) / 10)
    kept = [n for n in range(20) if not 5 < n < 14]
    write_images("raw/ep0/top", stamps(0, 20)[kept], [f"{n / 10}.png" for n in kept])
    with pytest.raises(RobodataError, match=r"top .* has no sample for 0.900 s, from 0.500 s"):
        convert()
    assert frames(first(opened("gap=hold"))) == [n if n in kept else 5 for n in range(20)]
    convert("gap=split", run=Run(verify=True))
    assert Plain("out").lengths == [6, 6] and [stamp[1] for stamp in Plain("out").stamps(TOP)] == kept
    assert convert(choose=Choose(drop=("top",)), run=Run(verify=True, overwrite=True)).frames == 20


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("log.csv", "t,state\n0,1\n0.2,1\n0.1,1\n0.3,1\n", r"log.csv .* clock that goes backwards after sample 1"),
        ("log.csv", "t,state_a,state_b\n0,1,2\n0.1,1,2\n0.2,1,\n0.3,1,\n", "line 4 has no number in state_b"),
        ("log.csv", "t,state\n0,1\n0.1,x\n0.2,1\n0.3,1\n", "line 3, column state: 'x' is not a number"),
        ("log.csv", "t,state\n0,1\n,2\n", "line 3 has no time"),
        ("log.csv", "t,state\n0,1,5\n0,1,1,5\n", "line 2 has 3 cells"),
        ("log.csv", 'state\n"1,234"\n"2,345"\n', "may have decimals or thousands"),
        ("log.csv", "sim_time,wall_time,state\n0,0,1\n", "several columns of times"),
        ("log.csv", "a,b\n0,1\n", "cannot tell which columns are the state and the action. It holds log.csv:a"),
        ("log.csv", "t,state\n", "has no rows"),
        ("more.jsonl", '{"a": 1}\n{"a": ', "more.jsonl: line 2 is not valid JSON"),
        ("more.parquet", "PAR1", "more.parquet: cannot be read as Parquet"),
        ("top.mkv", "not a video", "top.mkv: cannot be read as a video"),
        ("top.mp4", "", "top.mp4: the file is empty"),
        ("top/0.png", "x", "0.png: cannot be read as an image"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(file, content, cause):
    log(t=ROWS / 10)
    Path("raw/ep0", file).parent.mkdir(exist_ok=True)
    Path("raw/ep0", file).write_text(content)
    with pytest.raises(RobodataError, match=cause):
        convert()


def test_a_vector_or_an_image_that_changes_size():
    Path("raw/ep0").mkdir(parents=True)
    Path("raw/ep0/log.jsonl").write_text('{"state": [1, 2]}\n{"state": [1]}\n')
    with pytest.raises(RobodataError, match="line 2, column state: has 1 values, but 2"):
        convert()
    write_table("raw/ep0/log.jsonl", {"time_s": [0, 0.1], "state": [1, 2]})
    write_images("raw/ep0/top", [stamps(0, 1)[0], stamps(0, 1, size=(32, 32))[0]])
    with pytest.raises(RobodataError, match="is 32x32, not 64x48"):
        convert()


def test_a_real_dataset_of_json_beside_videos():
    root = sample("more/json_mp4_droid")
    source = opened("pair=trim", path=root)
    assert [(ref.length, ref.split) for ref in source.episodes] == [(41, "val"), (47, "val"), (71, "val")]
    stored, episode = json.loads((root / "annotation/val/0009.json").read_text()), source.read(source.episodes[2])
    assert episode.columns[STATE].tolist() == stored["states"] and episode.tasks[0] == stored["texts"][0]
    assert source.schema.fps == 4 and len(episode.cameras) == 3 and episode.ref.fields["success"] is True


def test_numbered_columns_that_are_not_mapped_go_by_their_numbers():
    write_table("raw/ep0/log.csv", dict.fromkeys(("q10", "q2", "q1", "gripper"), ROWS))
    assert opened().schema.features[STATE].names == ("q1", "q2", "q10", "gripper")


def faults(source):
    return " ".join(f"{fault.cause} {fault.remedy}" for ref in source.episodes for fault in ref.faults)


@pytest.mark.parametrize(("rate", "count"), [(30, 29), (30, 22), (100, 22)])
def test_a_video_that_lost_frames_is_not_timed_by_its_own_clock(rate, count):
    log(rows=np.arange(rate), t=np.arange(rate) / rate)
    write_video("raw/ep0/top.mp4", stamps(0, count), 30)
    assert "cannot be paired" in faults(opened())


def test_trim_does_not_pair_a_fast_log_with_a_slow_video():
    log(rows=np.arange(30), t=np.arange(30) / 90)
    write_video("raw/ep0/top.mp4", stamps(0, 10), 30)
    assert first(opened("pair=trim")).columns["action"].ravel().tolist() == list(range(-1, 29, 3))


@pytest.mark.parametrize("stride", [3, 10, 100])
def test_strided_image_numbers_are_times_only_if_they_last_as_long_as_the_log(stride):
    log(rows=np.arange(30), t=np.arange(30) / 50)
    write_images("raw/ep0/top", stamps(0, 6), [f"frame_{stride * n:04d}.png" for n in ROWS])
    if stride == 100:
        assert first(opened()).columns["action"].ravel().tolist() == [-1, 4, 9, 14, 19, 24]
    else:
        assert "time_unit=top:UNIT" in faults(opened())
        assert frames(first(opened("time_unit=top:ms", f"fps={1000 / stride + 0.01}", "sync=nearest"))) == list(
            range(6)
        )


@pytest.mark.parametrize("mark", "._")
def test_nanoseconds_without_leading_zeros_in_names(mark):
    times = 805_000_000 + ROWS * 100_000_000
    names = [f"{1_700_000_000 + time // 10**9}{mark}{time % 10**9}.png" for time in times]
    write_images("raw/ep0/top", stamps(0, 6), names)
    log(time_ns=1_700_000_000 * 10**9 + times)
    assert frames(first(opened())) == list(range(6))


@pytest.mark.parametrize("form", ["20231114_2213{}_{:03}", "top-2023-11-14T22-13-{}.{:03}000"])
def test_dates_in_names(form):
    milliseconds = 20_800 + ROWS * 100
    write_images("raw/ep0/top", stamps(0, 6), [form.format(*divmod(time, 1000)) + ".png" for time in milliseconds])
    log(time_ms=1_699_999_980_000 + 210 + milliseconds)
    assert frames(first(opened())) == [2, 3, 4]


def test_a_frame_number_after_a_date_is_no_fraction():
    write_images("raw/ep0/top", stamps(0, 6), [f"20231114_221320_{row:03}.png" for row in ROWS])
    log(t=ROWS / 10)
    assert frames(first(opened())) == list(range(6))


def test_the_only_numbers_in_a_cameras_table_of_times_are_its_times():
    log(t=ROWS / 10)
    write_images("raw/ep0/top", stamps(0, 6))
    write_table("raw/ep0/top_timestamps.csv", {"frame": ROWS, "pc_clock": (ROWS + 2) / 10})
    episode = first(opened())
    assert frames(episode) == [0, 1, 2, 3] and episode.columns["action"].ravel().tolist() == [1, 2, 3, 4]


def test_a_first_row_of_nan_is_not_a_row_of_units():
    write_images("raw/ep0/top", stamps(0, 3))
    Path("raw/ep0/log.csv").write_text("state,action\nnan,nan\n1,1\n2,2\n3,3\n")
    assert "has 4 rows" in faults(opened())


def test_json_with_the_keys_of_a_table_need_not_be_one():
    log(t=ROWS / 10)
    write_images("raw/ep0/top", stamps(0, 6))
    Path("raw/ep0/screen.json").write_text('{"columns": 3, "data": 4}')
    assert first(opened()).length == 6


def test_recordings_beside_datasets_and_broken_datasets_are_not_read():
    log(t=ROWS / 10)
    write_images("raw/ep0/top", stamps(0, 6))
    convert()
    Path("all").mkdir()
    Path("out").rename("all/a")
    Path("all/a/meta/robodata.json").unlink()
    Path("raw").rename("all/evaluation")
    assert find_members(Path("all"), None, None) == (
        [Path("all/a")],
        ["left out, as raw recordings are read only when they are named as a source: all/evaluation"],
    )
    Path("all/a/meta/info.json").unlink()
    with pytest.raises(RobodataError, match="no dataset of a known format"):
        opened(path="all")


def test_a_log_that_stops_early_is_not_stretched_to_fit_the_camera():
    log(rows=np.arange(11), t=np.arange(11) * 50)
    write_images("raw/ep0/top", stamps(0, 6))
    write_table("raw/ep0/top_timestamps.csv", {"time_s": ROWS * 4.0})
    assert any("log.csv:t (ms)" in notice for notice in opened().notices)


def test_a_rising_column_with_a_unit_of_time_is_the_clock():
    log(**{"Zeit (ms)": ROWS * 50, "exposure (ms)": ROWS % 2, "speed (m/s)": ROWS * 0.1})
    write_video("raw/ep0/top.mp4", stamps(0, 6), 30)
    assert opened().schema.fps == 20


def test_the_recorded_mapping_refuses_the_same_empty_cell():
    write_table("raw/ep0/log.csv", {"t": ROWS / 10, "state_a": np.where(ROWS == 3, np.nan, ROWS), "state_b": ROWS})
    keys = "+".join(opened().record["mapping"][STATE])
    assert "has no number in state_a" in faults(opened(map=(f"state={keys}",)))


def test_strided_images_with_one_for_each_row_are_paired():
    log(t=ROWS / 30)
    write_images("raw/ep0/top", stamps(0, 6), [f"{30 * n}.png" for n in ROWS])
    assert frames(first(opened())) == list(range(6)) and opened().schema.fps == 30
