"""LeRobot datasets as other tools write them: each is read rightly, and whatever is left out is named."""

import datetime
import json
import pickle
import shutil
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.inline import inline_workers
from support.plain import Plain, numbered
from support.recordings import JOINTS, PNG, TOP, WRIST, Cam, all_joint_values, joint_values, record
from support.stamps import read_stamp, stamps
from support.untidy import edit_info, edit_tables, with_column

import robodata as api

LENGTHS = (5, 4)
VALUES = all_joint_values(LENGTHS)
VERSIONS = ["v2.1", "v3.0"]


@pytest.fixture(autouse=True)
def _inline():
    with inline_workers():
        yield


def plain(version="v3.0", **options):
    return record("ds", LENGTHS, version=version, cameras={}, files={"meta/stats.json": "{}"}, **options)


def said(source):
    return "\n".join((*source.notices, *(notice for ref in source.episodes for notice in source.read(ref).notices)))


def column(source, key):
    return np.concatenate([source.read(ref).columns[key] for ref in source.episodes])


def tasks_of(source):
    return [list(dict.fromkeys(source.read(ref).tasks)) for ref in source.episodes]


def frames_of(source, key=TOP):
    episodes = map(source.read, source.episodes)
    return [read_stamp(f.to_ndarray(format="rgb24")) for e in episodes for f in e.cameras[key].read(range(e.length))]


def replace_columns(old, new):
    def change(table):
        table = table.drop_columns(old)
        for name, values in new.items():
            table = with_column(table, name, values)
        return table

    edit_tables("ds/data", change)


def declare(key, **entry):
    edit_info("ds", lambda info: info["features"].setdefault(key, {"dtype": "float32"}).update(entry))


def write_episodes(*rows):
    lines = (json.dumps({"episode_index": n, "length": LENGTHS[n], **row}) for n, row in enumerate(rows))
    Path("ds/meta/episodes.jsonl").write_text("\n".join(lines))


def add_episode_columns(**columns):
    for name, values in columns.items():
        edit_tables("ds/meta/episodes", lambda table, name=name, values=values: with_column(table, name, values))


def test_further_columns_of_the_v3_episode_table_become_fields():
    plain()
    add_episode_columns(
        subtask_names=[["reach", "grasp"], None],
        score=[0.5, float("nan")],
        success=[1.0, 0.0],
        spans=[[{"end": 1.5}], [{"end": float("nan")}]],
        day=[datetime.date(2025, 3, 1), None],
        started=pa.array([1, None], pa.timestamp("ns")),
        blob=[b"\xff", None],
        long=["x" * (1 << 21), "short"],
    )
    source = api.open("ds")
    first, second = (dict(pickle.loads(pickle.dumps(ref)).fields) for ref in source.episodes)
    assert first.pop("success") is True and second.pop("success") is False
    assert first == {
        "subtask_names": ["reach", "grasp"],
        "score": 0.5,
        "spans": [{"end": 1.5}],
        "day": "2025-03-01",
        "started": "1970-01-01 00:00:00.000000001",
    }
    assert second == {"spans": [{"end": None}], "long": "short"}
    assert "or text: blob" in said(source) and "over 1 MiB: long" in said(source)


@pytest.mark.parametrize(
    ("cells", "fields"),
    [
        ({"success": "False"}, {"success": False}),
        ({"is_success": 1}, {"is_success": 1, "success": True}),
        ({"task_success": "failed"}, {"task_success": "failed", "success": False}),
        ({"source.success": 1.0}, {"source.success": 1.0}),
        ({"success": 0.7}, {"source.success": 0.7}),
        ({"trajectory_id": "a\u2028b", "remarks": None}, {"trajectory_id": "a\u2028b"}),
    ],
)
def test_further_keys_of_the_v2_episode_table_become_fields(cells, fields):
    plain("v2.1")
    write_episodes({"tasks": ["pick"], **cells}, {"tasks": ["pick"]})
    assert [dict(ref.fields) for ref in api.open("ds").episodes] == [fields, {}]


@pytest.mark.parametrize("to", ["lerobot", "lerobot-v2.1"])
def test_fields_survive_two_conversions(to):
    plain("v2.1")
    fields = [{"success": True, "names": ["a", "b"], "scene": {"table": 2}}, {"success": False}]
    write_episodes(*({"tasks": ["pick"], **own} for own in fields))
    api.merge("ds", "once", to=to)
    api.merge("once", "twice")
    assert [dict(ref.fields) for ref in api.open("twice").episodes] == fields


@pytest.mark.parametrize("key", ["task", "tasks", "language_instruction", "prompt"])
def test_tasks_under_another_key_of_the_episode_table(key):
    plain("v2.1")
    Path("ds/meta/tasks.jsonl").unlink()
    write_episodes({key: "pick"}, {key: ["place"]})
    assert tasks_of(api.open("ds")) == [["pick"], ["place"]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tasks.jsonl", '{"task_index": "1", "description": "b"}\n{"task_index": "0", "description": "a"}'),
        ("tasks.jsonl", '{"task": "a"}\r\n{"task": "b"}\r\n'),
        ("tasks.json", '{"1": "b", "0": "a"}'),
        ("tasks.json", '{"b": 1, "a": 0}'),
        ("tasks.json", '["a", "b"]'),
        ("tasks.csv", "task_index,task\n1,b\n0,a\n"),
    ],
)
def test_other_task_tables(name, text):
    plain("v2.1", task=lambda episode, frame: "ab"[episode])
    Path("ds/meta/tasks.jsonl").unlink()
    write_episodes({}, {})
    Path("ds/meta", name).write_text(text)
    source = api.open("ds")
    assert tasks_of(source) == [["a"], ["b"]] and not said(source) and not source.side_files


def test_tasks_in_a_column_of_the_frames_or_in_info():
    plain()
    Path("ds/meta/tasks.parquet").unlink()
    edit_tables("ds/meta/episodes", lambda table: table.drop_columns(["tasks"]))
    edit_info("ds", lambda info: info.update(task="stack"))
    assert tasks_of(api.open("ds")) == [["stack"], ["stack"]]
    replace_columns([], {"language_instruction": ["a"] * 3 + ["b"] * 6})
    source = api.open("ds")
    assert tasks_of(source) == [["a", "b"], ["b"]] and "no such entry: task" in said(source)


def test_tasks_that_are_ambiguous_or_disagree():
    plain("v2.1")
    write_episodes({"tasks": ["edited"]}, {"tasks": ["pick", "lift it"]})
    assert said(api.open("ds")).count("gives a task that no frame has") == 2
    Path("ds/meta/tasks.jsonl").write_text('{"task_index": 0, "en": "pick", "de": "nimm"}')
    with pytest.raises(api.DataError, match="any of en, de"):
        api.open("ds")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_task_texts_in_other_encodings(encoding):
    plain("v2.1", task=lambda episode, frame: "PLACE")
    for path in (Path("ds/meta/tasks.jsonl"), Path("ds/meta/episodes.jsonl")):
        path.write_bytes(path.read_text().replace("PLACE", "Stapel die Gläser").encode(encoding))
    source = api.open("ds")
    assert tasks_of(source) == [["Stapel die Gläser"]] * 2
    assert ("tasks.jsonl is not Unicode" in said(source)) == (encoding == "cp1252")


def _split(spelling):
    return {spelling.format(name=JOINTS[n], n=n, next=n + 1): VALUES[:, n] for n in (2, 0, 3, 1)}


def _struct(order):
    return {"action": pa.StructArray.from_arrays([VALUES[:, n] for n in order], [JOINTS[n] for n in order])}


_GROUPS = {"action.gripper": VALUES[:, 3], "action.arm": list(VALUES[:, :3])}
SPLIT_ACTIONS = {
    "dots": (_split("action.{name}"), JOINTS),
    "underscores": (_split("action_{name}"), JOINTS),
    "slashes": (_split("action/{name}"), JOINTS),
    "from 0": (_split("action_{n}"), None),
    "from 1": (_split("action{next}"), JOINTS),
    "brackets": (_split("action[{n}]"), None),
    "bare names": (_split("{name}"), JOINTS),
    "struct": (_struct([2, 0, 3, 1]), JOINTS),
    "struct without names": (_struct([0, 1, 2, 3]), None),
    "groups": (_GROUPS, {"arm": JOINTS[:3], "gripper": JOINTS[3:]}),
    "another case": ({"Action": list(VALUES)}, JOINTS),
}


@pytest.mark.parametrize("form", SPLIT_ACTIONS)
def test_a_vector_stored_as_several_columns_is_put_together(form):
    columns, names = SPLIT_ACTIONS[form]
    plain()
    replace_columns(["action"], columns)
    declare("action", names=names)
    source = api.open("ds")
    assert list(source.schema.features) == ["observation.state", "action"]
    assert np.array_equal(column(source, "action"), VALUES) and "put together" in said(source)


@pytest.mark.parametrize(
    "columns",
    [
        _split("action.other_{name}"),
        {f"action_{n}": VALUES[:, 0] for n in range(5)},
        {f"action.{name}": VALUES[:, 0] for name in JOINTS[:3]},
    ],
)
def test_an_action_whose_columns_are_in_doubt_is_an_error(columns):
    plain()
    replace_columns(["action"], columns)
    with pytest.raises(
        api.DataError, match=f"action is declared but is in no table; it may be in {next(iter(columns))}"
    ):
        api.merge("ds", "out")


def test_the_advice_for_an_action_under_another_name_works():
    plain()
    replace_columns(["action"], {"actions": list(VALUES)})
    with pytest.raises(api.DataError, match="--drop action --rename COLUMN=action"):
        api.merge("ds", "out")
    api.merge("ds", "out", choose=api.Choose(drop=("action",), rename=("actions=action",)))
    assert np.array_equal(Plain("out").rows["action"].to_pylist(), VALUES)


def test_declared_scalars_that_are_stored_as_one_vector_name_it():
    plain()
    edit_info("ds", lambda info: info["features"].pop("action"))
    for name in JOINTS:
        declare(f"action.{name}", shape=[1])
    source = api.open("ds")
    assert source.schema.features["action"].names == JOINTS and "in no table" not in said(source)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (pa.array([[]] * 9, pa.list_(pa.float32())), "no row holds a value"),
        (pa.array([[[], []]] * 9, pa.list_(pa.list_(pa.float32()))), "no row holds a value"),
        (pa.array([None] * 9, pa.list_(pa.float32())), "no row holds a value"),
        (pa.array([None] * 9), "no row holds a value"),
        (pa.array([b"\xff\x00"] * 9), "cannot load the type binary"),
    ],
)
def test_columns_that_cannot_be_written_are_named(values, reason):
    plain()
    replace_columns([], {"target": values})
    declare("target", shape=[0])
    source = api.open("ds")
    assert "target" not in source.schema.features
    assert said(source).startswith("left out, as") and said(source).endswith(f"{reason}: target")


def test_a_column_that_is_empty_only_in_the_first_file_is_not_dropped():
    plain("v2.1")
    for path, width in zip(sorted(Path("ds/data").rglob("*.parquet")), (0, 2)):
        table = pq.read_table(path)
        pq.write_table(with_column(table, "goal", pa.array([[1] * width] * len(table), pa.list_(pa.int8()))), path)
    source = api.open("ds")
    assert [[fault.feature for fault in ref.faults] for ref in source.episodes] == [["goal"], []]


def test_a_short_first_row_does_not_decide_the_width():
    plain()
    replace_columns(["action"], {"action": [VALUES[0, :2], *VALUES[1:]]})
    source = api.open("ds")
    assert np.array_equal(source.read(source.episodes[1]).columns["action"], VALUES[5:]) and not source.notices
    with pytest.raises(api.DataError, match="do not all hold 4 values") as error:
        source.read(source.episodes[0]).columns["action"]
    assert "--drop" not in str(error.value)


@pytest.mark.parametrize("padding", [np.full(4, np.nan, "f4"), None])
def test_a_last_row_without_an_action_is_left_out(padding):
    record("ds", LENGTHS, version="v3.0")
    replace_columns(["action"], {"action": [*VALUES[:4], padding, *VALUES[5:]]})
    result = api.merge("ds", "out")
    assert "last frame of 1 episode is left out" in "\n".join(result.notices)
    assert np.array_equal(Plain("out").rows["action"].to_pylist(), np.delete(VALUES, 4, 0))
    assert Plain("out").stamps(TOP) == numbered([4, 4])


def test_a_last_row_without_an_action_is_found_in_a_late_episode():
    record("ds", [2] * 12, version="v3.0", cameras={})
    replace_columns(["action"], {"action": [*all_joint_values([2] * 12)[:-1], np.full(4, np.nan, "f4")]})
    assert [ref.length for ref in api.open("ds").episodes] == [2] * 11 + [1]


@pytest.mark.parametrize(
    ("dtype", "scale", "black", "channels_first"),
    [("f4", 255, 0, True), ("f4", 127.5, -1, True), ("f4", 1, 0, False), ("u1", 1, 0, False)],
)
def test_images_stored_as_arrays(dtype, scale, black, channels_first):
    images = np.concatenate([stamps(episode, length, 0, (32, 16)) for episode, length in enumerate(LENGTHS)])
    stored = (np.moveaxis(images, -1, 1) if channels_first else images) / scale + black
    plain(extra={TOP: lambda episode, length: stored[5 * episode :][:length].astype(dtype)})
    declare(TOP, dtype="image")
    source = api.open("ds")
    frames = source.read(source.episodes[1]).cameras[TOP].read(range(4))
    assert np.array_equal([frame.to_ndarray(format="rgb24") for frame in frames], images[5:])


def test_images_stored_as_paths():
    record("ds", LENGTHS, version="v3.0", cameras={TOP: PNG}, files={"meta/stats.json": "{}"})
    Path("ds/images").mkdir()
    for n, cell in enumerate(pq.read_table("ds/data/chunk-000/file-000.parquet")[TOP].to_pylist()):
        Path(f"ds/images/{n}.png").write_bytes(cell["bytes"])
    replace_columns([TOP], {TOP: [f"images/{n}.png" for n in range(9)]})
    source = api.open("ds")
    assert frames_of(source) == numbered(LENGTHS) and not said(source)


@pytest.mark.parametrize("version", VERSIONS)
def test_videos_and_tables_in_neighbouring_folders(version):
    record("ds", LENGTHS, version=version, cameras={TOP: Cam(), WRIST: Cam()})
    Path("ds/videos").rename("ds/video")
    Path("ds/data").rename("ds/tables")
    folder = next(Path("ds/video").rglob(WRIST))
    folder.rename(folder.with_name("wrist"))
    source = api.open("ds")
    assert frames_of(source) == numbered(LENGTHS) and frames_of(source, WRIST) == numbered(LENGTHS, 1)
    assert "found by name in video/" in said(source) and "found in tables/" in said(source)
    assert "left out" not in said(source)


@pytest.mark.parametrize("folders", [["left", "right"], ["depth"]])
def test_videos_that_may_be_the_wrong_ones_are_listed_and_not_taken(folders):
    record("ds", LENGTHS)
    for folder in folders:
        shutil.copytree("ds/videos", f"ds/{folder}")
    shutil.rmtree("ds/videos")
    (fault,) = api.open("ds").faults
    assert all(f"{folder}/chunk-000" in fault.cause for folder in folders) and fault.remedy.startswith("move")


@pytest.mark.parametrize("field", ["chunk_index:03d", "unknown"])
def test_a_missing_file_is_named_by_a_filled_path(field):
    record("ds", LENGTHS)
    for key in ("data_path", "video_path"):
        edit_info("ds", lambda info, key=key: info.update({key: info[key].replace("episode_chunk:03d", field)}))
    for path in list(Path("ds").rglob("episode_000001.*")):
        path.unlink()
    assert [fault.where for fault in api.open("ds").episodes[1].faults] == [
        "ds/data/chunk-000/episode_000001.parquet",
        f"ds/videos/chunk-000/{TOP}/episode_000001.mp4",
    ]


def test_a_v2_file_that_holds_several_episodes():
    plain("v2.1")
    first, second = sorted(Path("ds/data").rglob("*.parquet"))
    pq.write_table(pa.concat_tables([pq.read_table(first), pq.read_table(second)]), first)
    second.unlink()
    source = api.open("ds")
    assert np.array_equal(source.read(source.episodes[1]).columns["action"], joint_values(1, 4))


@pytest.mark.parametrize(
    ("times", "notice"),
    [(np.arange(20) / 10, "about 10 frames a second"), (np.arange(20) / 30 + (np.arange(20) > 9), "has gaps")],
)
def test_timestamps_that_do_not_fit_the_rate(times, notice):
    record("ds", [20], cameras={})
    replace_columns(["timestamp"], {"timestamp": times})
    assert notice in said(api.open("ds"))


def test_everything_that_is_not_read_is_named():
    record("ds", [5], version="v3.0", files={"meta/episodes.jsonl": "{}", "audio/0.wav": "", "meta/info.json.bak": ""})
    edit_info("ds", lambda info: info.update(operator="ada"))
    declare(TOP, intrinsics=[1, 2])
    with av.open(str(next(Path("ds").rglob("*.mp4"))), "w") as movie:
        video = movie.add_stream("libx264", rate=30, width=64, height=48)
        audio = movie.add_stream("aac", rate=8000, layout="mono")
        for image in stamps(0, 5, 0, (64, 48)):
            movie.mux(video.encode(av.VideoFrame.from_ndarray(image)))
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 1024), "f4"), format="fltp", layout="mono")
        silence.sample_rate, silence.pts = 8000, 0
        movie.mux([*audio.encode(silence), *audio.encode(), *video.encode()])
    source = api.open("ds")
    for name in ("meta/episodes.jsonl", "audio/", "operator", f"{TOP}/intrinsics", f"the sound in {TOP}"):
        assert name in said(source)
    assert list(source.side_files) == ["meta/info.json.bak"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"fps": 30', f'"fps": {10**400}', "fps is outside the limits"),
        ('"fps": 30', '"fps": 1e-9', "fps is outside the limits"),
        ('"arm"', "[" * 40 + "]" * 40, "limit of 32 levels"),
        ('"arm"', "[" * 5000 + "]" * 5000, "limit of 32 levels"),
        ('"arm"', '"\\ud800"', "is not a character"),
        ('"shape": [4]', f'"shape": [{10**30}]', "size over the limit"),
        ('"shape": [4]', f'"shape": {[1] * 17}', "17 dimensions"),
    ],
    ids=lambda text: text[:20],
)
def test_limits_of_info(old, new, cause):
    path = plain() / "meta/info.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(api.DataError, match=cause):
        api.open("ds")
