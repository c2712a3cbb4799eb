"""The LeRobot reader on untidy datasets: repaired where the files leave no doubt, refused where they do."""

import io
import json
import shutil
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import digests, h2r, official, robodata, sample
from support.plain import Plain, numbered
from support.recordings import record
from support.stamps import read_stamp, stamp
from support.untidy import edit_info, edit_tables, with_column

import robodata as api
from robodata.readers.lerobot import thrift
from robodata.video.color import Converter

LENGTHS = [6, 9, 4, 7]
TASKS = ["a"] * 15 + ["b"] * 11
FROM, TO, FILE = (f"videos/{h2r.ROBOT}/{name}" for name in ("from_timestamp", "to_timestamp", "file_index"))
VIDEO, DATA = f"ds/videos/{h2r.ROBOT}/chunk-000/file-000.mp4", "ds/data/chunk-000/file-000.parquet"


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    for number, length in enumerate(LENGTHS):
        h2r.write_episode(folder / f"h2r/{'ab'[number // 2]}/episode_{number}.hdf5", number, length)
    api.convert(folder / "h2r", folder / "v3")
    api.merge(folder / "v3", folder / "v2", to="lerobot-v2.1")
    api.convert(folder / "h2r", folder / "images", change=api.Change(images=True))
    return folder


def read_all(path):
    """The notices, after checking every picture, state and task of the dataset."""
    source = api.open(path)
    assert not source.faults and not [fault for ref in source.episodes for fault in ref.faults]
    episodes = [source.read(ref) for ref in source.episodes]
    pictures = [picture for e in episodes for picture in e.cameras[h2r.ROBOT].read(range(e.length))]
    assert [read_stamp(Converter().array(picture)) for picture in pictures] == numbered(LENGTHS, 1)
    assert all(np.array_equal(e.columns["observation.state"], h2r.state(n, e.length)) for n, e in enumerate(episodes))
    assert [task for episode in episodes for task in episode.tasks] == TASKS
    return "\n".join((*source.notices, *(notice for episode in episodes for notice in episode.notices)))


@pytest.mark.parametrize("version", ["v3", "v2", "images"])
def test_a_clean_dataset_needs_no_repair(clean, version):
    assert read_all(clean / version) == ""


def _info(change):
    return lambda: edit_info("ds", change)


def _rows(change):
    return lambda: edit_tables("ds/data", change)


def _episodes(column, values):
    return lambda: edit_tables("ds/meta/episodes", lambda table: with_column(table, column, values))


def _feature(key, **entries):
    return _info(lambda info: info["features"][key].update(entries))


def _other_templates():
    edit_info(
        "ds", lambda info: info.update(data_path="t/{file_index}.parquet", video_path="v/{video_key}_{file_index}.mp4")
    )
    Path("ds/t").mkdir()
    Path("ds/v").mkdir()
    Path(DATA).rename("ds/t/0.parquet")
    for key in h2r.CAMERAS:
        Path(VIDEO.replace(h2r.ROBOT, key)).rename(f"ds/v/{key}_0.mp4")


def _tasks_in_another_order():
    pq.write_table(pa.table({"task_index": [1, 0], "__index_level_0__": ["b", "a"]}), "ds/meta/tasks.parquet")


def _offsets_not_reset():
    edit_tables(
        "ds/meta/episodes", lambda t: with_column(with_column(t, FROM, pc.add(t[FROM], 7)), TO, pc.add(t[TO], 7))
    )


REPAIRS = {
    "stale total": ("v3", _info(lambda info: info.update(total_frames=999)), "total_frames in info.json is 999"),
    "stale splits": ("v3", _info(lambda info: info.update(splits={"train": "0:50"})), "splits in info.json are stale"),
    "stale length": ("v3", _episodes("length", [6, 9, 5, 7]), "wrong length for episode 2"),
    "wrong dtype": ("v3", _feature("action", dtype="int64"), "action is declared as int64[7] but stored as float32[7]"),
    "wrong width": ("v2", _feature("action", shape=[6]), "declared as float32[6] but stored as float32[7]"),
    "wrong codec": ("v3", _feature(h2r.ROBOT, info={"video.codec": "h264"}), "but is 64x48 colour, av1"),
    "wrong size": ("images", _feature(h2r.ROBOT, shape=[480, 640, 3]), "but is 64x48"),
    "channel first": ("v3", _feature(h2r.ROBOT, shape=[3, 48, 64], names=None), ""),
    "no frame_index": ("v3", _rows(lambda t: t.drop_columns(["frame_index", "index"])), "no frame_index column"),
    "no episode_index": ("v3", _rows(lambda t: t.drop_columns(["episode_index"])), "no episode_index column"),
    "no task_index": ("v2", _rows(lambda t: t.drop_columns(["task_index"])), "no task_index column"),
    "float index": (
        "v3",
        _rows(lambda t: with_column(t, "episode_index", t["episode_index"].cast("double"))),
        "not stored as integers",
    ),
    "undeclared column": (
        "v3",
        _rows(lambda t: with_column(t, "force", [[1.0, 2.0]] * len(t))),
        "force is not declared",
    ),
    "absent column": ("v3", _rows(lambda t: t.drop_columns(["observation.qpos"])), "observation.qpos is declared but"),
    "off the grid": ("v2", _rows(lambda t: with_column(t, "timestamp", pc.multiply(t["timestamp"], 1.1))), "off the"),
    "29.97 cut to 29": ("v3", _info(lambda info: info.update(fps=29)), "plays at 30 fps, not 29"),
    "no statistics": ("v3", lambda: Path("ds/meta/stats.json").unlink(), "no statistics"),
    "no v3 episode table": ("v3", lambda: shutil.rmtree("ds/meta/episodes"), "by counting frames"),
    "no v2 episode table": ("v2", lambda: Path("ds/meta/episodes.jsonl").unlink(), "no episode table"),
    "no task table": ("v3", lambda: Path("ds/meta/tasks.parquet").unlink(), "no task table"),
    "task rows reordered": ("v3", _tasks_in_another_order, ""),
    "other templates": ("v3", _other_templates, ""),
    "wrong template": ("v2", _info(lambda info: info.update(video_path="videos/{episode_index}.mp4")), "found by name"),
    "drifting offsets": ("v3", _episodes(FROM, [0, 0.203, 0.506, 0.642]), ""),
    "offsets not reset": ("v3", _offsets_not_reset, "counted out instead"),
}


@pytest.mark.parametrize("repair", REPAIRS)
def test_repairs(clean, repair):
    version, damage, notice = REPAIRS[repair]
    shutil.copytree(clean / version, "ds")
    damage()
    notices = read_all("ds")
    assert notice in notices if notice else notices == ""


def _overwrite(path, change):
    return lambda: Path(path).write_bytes(change(Path(path).read_bytes()))


_LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
_V2_DATA, _V2_VIDEO = "ds/data/chunk-000/episode_000001.parquet", f"ds/videos/chunk-000/{h2r.ROBOT}/episode_000001.mp4"
DOUBTS = {
    "missing video": ("v2", lambda: Path(_V2_VIDEO).unlink(), "episode_000001.mp4: the video file is missing"),
    "video pointer": ("v2", _overwrite(_V2_VIDEO, lambda _: _LFS), "episode_000001.mp4: is a Git LFS pointer"),
    "truncated video": ("v2", _overwrite(_V2_VIDEO, lambda data: data[:-40]), "episode_000001.mp4: the file is trunc"),
    "missing table": ("v2", lambda: Path(_V2_DATA).unlink(), "episode_000001.parquet: the file is missing"),
    "table pointer": ("v2", _overwrite(_V2_DATA, lambda _: _LFS), "episode_000001.parquet: is a Git LFS pointer"),
    "no footer": (
        "v2",
        _overwrite(_V2_DATA, lambda data: data[:300]),
        "episode_000001.parquet: the parquet file has no",
    ),
    "longer video": (
        "v2",
        lambda: pq.write_table(pq.read_table(_V2_DATA)[:8], _V2_DATA),
        "9 images here, but 8 rows",
    ),
    "short table": ("v3", _rows(lambda t: t.take([n for n in range(26) if n != 14])), "9 images here, but 8 rows"),
    "wrong file": ("v3", _episodes(FILE, [0, 1, 0, 0]), "file-001.mp4: the video file is missing"),
    "split rows": ("v3", _rows(lambda t: t.take([*range(26), 7])), "episode 1 also has rows"),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_doubt_names_the_file_and_costs_only_its_episode(clean, doubt):
    version, damage, message = DOUBTS[doubt]
    shutil.copytree(clean / version, "ds")
    damage()
    with pytest.raises(api.DataError) as error:
        api.merge("ds", "out")
    assert message in str(error.value) and "--on-error skip" in str(error.value)
    assert [ref.number for ref in api.open("ds").episodes if ref.faults] == [1]
    assert [path.name for path in Path().iterdir()] == ["ds"]


def test_a_ragged_column_can_be_dropped_or_its_episode_skipped(clean):
    shutil.copytree(clean / "v3", "ds")
    ragged = [[0.0] * 7] * 7 + [[0.0] * 6, [0.0] * 8] + [[0.0] * 7] * 17
    edit_tables("ds/data", lambda table: with_column(table, "observation.qpos", ragged))
    assert "do not all hold 7 values" in robodata("merge", "ds", "-o", "out", status=1).stderr
    assert api.merge("ds", "dropped", choose=api.Choose(drop=("observation.qpos",))).episodes == 4
    api.merge("ds", "skipped", run=api.Run(on_error="skip"))
    assert Plain("skipped").stamps(h2r.ROBOT) == numbered([6, 4, 7], 1, [0, 2, 3])


@pytest.mark.parametrize("path", ["../{video_key}.mp4", "/etc/{video_key}.mp4", "C:\\{video_key}.mp4", "v\\..\\..\\x"])
def test_a_path_cannot_lead_out_of_the_dataset(clean, path):
    shutil.copytree(clean / "v3", "ds")
    edit_info("ds", lambda info: info.update(video_path=path))
    with pytest.raises(api.DataError, match="leads out of the dataset"):
        api.open("ds")


def test_pictures_of_one_large_row_group_in_any_order(clean):
    source = api.open(clean / "images")
    for number in (2, 3, 0, 0, 1):
        pictures = source.read(source.episodes[number]).cameras[h2r.HUMAN].read([1, 3])
        assert [read_stamp(picture.to_ndarray()) for picture in pictures] == [(number, 1, 0), (number, 3, 0)]


def test_a_folder_of_datasets_leaves_out_what_was_made_from_them(clean):
    shutil.copytree(clean / "v3", "all/day10/arm")
    shutil.copytree(clean / "v2", "all/day2")
    h2r.write_h2r("all/raw", [3], first=9)
    Path("all/photos").mkdir()
    Path("all/labels.csv").touch()
    notes = robodata("merge", "all", "-o", "all/merged").stderr
    assert "part of no dataset: all/labels.csv" in notes
    assert "no dataset was found in it: all/photos" in notes
    assert [source["name"] for source in Plain("all/merged").record["sources"]] == [
        "all/day2",
        "all/day10/arm",
        "all/raw",
    ]
    assert Plain("all/merged").stamps(h2r.HUMAN) == numbered(LENGTHS) * 2 + numbered([3], 0, [9])
    again = api.merge("all", "again", run=api.Run(dry_run=True))
    assert again.episodes == 9 and any("made from other data" in notice for notice in again.notices)


@given(st.binary(max_size=60))
def test_thrift_reads_back_what_it_writes_and_refuses_the_rest(data):
    struct = {
        1: (thrift.BINARY, data),
        300: (thrift.LIST, (thrift.I64, [-(n**7) for n in data])),
        2: (thrift.TRUE, None),
    }
    assert thrift.read(io.BytesIO(thrift.encode(struct))) == struct
    with pytest.raises(ValueError, match="ends early"):
        thrift.read(io.BytesIO(thrift.encode(struct)[:-1]))


@pytest.mark.lerobot
def test_every_saved_episode_of_a_crashed_recording_is_salvaged():
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    camera = {"shape": (64, 64, 3), "names": ["height", "width", "channels"]}
    features = {
        "done": {"dtype": "bool", "shape": (1,), "names": None},
        h2r.HUMAN: {"dtype": "image", **camera},
        "observation.state": {"dtype": "float32", "shape": (2,), "names": None},
        "touch": {"dtype": "bool", "shape": (2,), "names": None},
        "grid": {"dtype": "float32", "shape": (2, 3), "names": None},
        h2r.ROBOT: {"dtype": "video", **camera},
    }
    recorder = LeRobotDataset.create("a/b", 30, features, root="live", streaming_encoding=True)
    for episode, frame, _ in numbered(LENGTHS):
        last = frame + 1 == LENGTHS[episode]
        values = {"done": np.array([last]), "observation.state": np.array([episode, frame], np.float32)}
        values |= {"touch": np.array([True, last]), "grid": np.full((2, 3), frame, np.float32)}
        pictures = {key: stamp(episode, frame, at, (64, 64)) for at, key in enumerate(h2r.CAMERAS)}
        recorder.add_frame({**values, **pictures, "task": "ab"[episode // 2]})
        if last:
            recorder.save_episode()
    shutil.copytree("live", "crashed")  # what a kill at this moment leaves
    shutil.copytree("live", "ds")
    recorder.finalize()
    Path(DATA).write_bytes(Path(DATA).read_bytes()[:-200])  # and one in the middle of a write

    before = digests("crashed")
    error = robodata("merge", "crashed", "-o", "out", status=1).stderr
    assert "file-000.parquet: the parquet file has no footer" in error and "4 whole episodes" in error
    for name, lengths in (("crashed", LENGTHS), ("ds", LENGTHS[:3])):
        robodata("merge", name, "-o", f"{name}_out", "--on-error", "skip")
        items = list(official.load(f"{name}_out"))
        for at, key in enumerate(h2r.CAMERAS):
            assert [read_stamp(official.picture(item, key)) for item in items] == numbered(lengths, at)
        assert [(*item["observation.state"].tolist(), 0) for item in items] == numbered(lengths)
        assert [item["task"] for item in items] == TASKS[: len(items)]
        assert [n for n, item in enumerate(items, 1) if item["done"] and item["touch"][1]] == np.cumsum(
            lengths
        ).tolist()
    assert digests("crashed") == before


SAMPLES = {
    "cr5_v21": ((), 530),
    "g1_v21": ((), 736),
    "g1_v30": ((), 736),
    "gr00t_gr1_v20": (("observation.images.egoview",), 2096),
    "ioai_synthetic": ((), 6),
    "ioai_synthetic_v21_image": ((), 6),
    "koch_v21_novideo": (("observation.images.*",), 1217),
    "reachy2_rerun_novideo": (("observation.image",), 899),
    "so101_rosbag": ((), 1782),
}


@pytest.mark.lerobot
@pytest.mark.parametrize("name", SAMPLES)
def test_real_datasets_load_whole_in_lerobot(name):
    source, (dropped, frames) = sample(f"lerobot/{name}"), SAMPLES[name]
    if dropped:
        with pytest.raises(api.DataError, match="has no video files"):
            api.merge(source, "out")
    api.merge(source, "out", choose=api.Choose(drop=dropped))
    dataset = official.load("out", "torchcodec")
    actions = [row for path in sorted(source.glob("data/*/*")) for row in pq.read_table(path)["action"].to_pylist()]
    videos = {key: _decoded(source, key) for key in dataset.meta.video_keys}
    assert len(dataset) == frames == len(actions)
    for index, action in enumerate(actions):
        item = dataset[index]
        assert np.allclose(item["action"], action, rtol=1e-6)
        for key, pictures in videos.items():
            expected = next(pictures)
            if index % 25 == 0:  # two builds of FFmpeg round their conversions to RGB differently
                assert np.abs(official.picture(item, key).astype(int) - expected.to_ndarray(format="rgb24")).max() <= 3
    if name == "gr00t_gr1_v20":
        assert json.loads(Path("out/meta/modality.json").read_text())["state"]["waist"] == {"start": 41, "end": 44}
        assert dataset.meta.tasks.index[int(dataset[500]["annotation.human.validity"])] == "valid"


def _decoded(root, key):
    for path in sorted(path for path in root.rglob("*.mp4") if key in path.parts):
        with av.open(str(path)) as container:
            yield from container.decode(video=0)


def test_rows_of_one_large_row_group_in_any_order_and_in_bounded_memory():
    lengths = [20_000, 3, 9_000, 31_000, 7, 40_000]
    wide = {"wide": lambda episode, length: np.arange(length * 24.0).reshape(length, 24) + episode}
    source = api.open(record("long", lengths, version="v3.0", cameras={}, extra=wide))
    assert pq.read_metadata("long/data/chunk-000/file-000.parquet").num_row_groups == 1
    before = pa.total_allocated_bytes()
    for number in (5, 0, 3, 1, 4, 2):
        values = source.read(source.episodes[number]).columns["wide"]
        assert np.array_equal(values, wide["wide"](number, lengths[number]))
        assert pa.total_allocated_bytes() - before < sum(lengths) * 24 * 8 / 4


def test_language_columns_whose_inferred_type_differs_from_file_to_file():
    said = {"role": "user", "content": "hello", "tool_calls": None}
    calls = {**said, "content": None, "tool_calls": [{"name": "say"}]}
    events = [[[], []], [[said], []], [[], [calls, said]]]
    for path, rows in zip(sorted(record("ds", [2, 2, 2], cameras={}).glob("data/*/*")), events):
        pq.write_table(pq.read_table(path).append_column("language_events", pa.array(rows)), path)
    api.merge(["ds"], "out")
    assert Plain("out").rows["language_events"].to_pylist() == [row for rows in events for row in rows]


def test_language_rows_that_outnumber_the_frames_and_leave_a_field_empty():
    rows = [[{"content": f"{frame}.{step}", "camera": None} for step in range(3)] for frame in range(5)]
    path = next(record("ds", [2, 3], version="v3.0", cameras={}).glob("data/*/*"))
    pq.write_table(pq.read_table(path).append_column("language_persistent", pa.array(rows)), path)
    api.merge(["ds"], "out")
    assert Plain("out").rows["language_persistent"].to_pylist() == rows


def test_videos_numbered_from_one_are_not_paired_with_the_wrong_tables():
    api.convert(h2r.write_h2r("h2r", [4, 4, 4]), "ds", to="lerobot-v2.1", change=api.Change(codec="h264"))
    for number, video in reversed(list(enumerate(sorted(Path("ds/videos").glob(f"*/{h2r.HUMAN}/*.mp4"))))):
        video.rename(video.with_name(f"episode_{number + 1:06}.mp4"))
    with pytest.raises(api.DataError, match="numbered from 1, and the tables from 0"):
        api.merge("ds", "out", run=api.Run(on_error="skip"))
