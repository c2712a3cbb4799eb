"""The ways in which merges go wrong, each checked frame by frame through lerobot's own loader."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import official
from support.plain import Plain, numbered
from support.recordings import AV1, B_FRAMES, PNG, TOP, WRIST, Cam, all_joint_values, decoded, edit_info, record
from support.stamps import COLOURS, cells, read_stamp, stamp

import robodata
from robodata import Change, Choose, Run

pytestmark = pytest.mark.lerobot


def source_pictures(folders, key, backend):
    """Every picture of the sources' videos, decoded from start to end by the same library as `backend`."""
    if backend == "pyav":
        return [picture for folder in folders for picture in decoded(folder, key)]
    from torchcodec.decoders import VideoDecoder

    paths = [path for folder in folders for path in sorted(Path(folder).rglob("*.mp4")) if key in path.parts]
    return [picture for path in paths for picture in VideoDecoder(path)[:].permute(0, 2, 3, 1).numpy()]


def check(
    out, sources, lengths, cameras=(TOP,), kept=None, task=lambda episode, frame: "pick", backends=official.BACKENDS
):
    """The output holds the kept episodes' rows and tasks, and their pictures bit for bit."""
    kept = range(len(lengths)) if kept is None else kept
    rows = [(row, episode, frame) for row, (episode, frame, _) in enumerate(numbered(lengths)) if episode in kept]
    state = all_joint_values(lengths)
    for backend in backends:
        dataset = official.load(out, backend)
        pictures = {key: source_pictures(sources, key, backend) for key in cameras}
        assert len(dataset) == len(rows)
        for index, (row, episode, frame) in enumerate(rows):
            item = dataset[index]
            for camera, key in enumerate(cameras):
                assert read_stamp(official.picture(item, key)) == (episode, frame, camera)
                assert np.array_equal(official.picture(item, key), pictures[key][row])
            assert (item["index"], item["episode_index"], item["frame_index"]) == (index, kept.index(episode), frame)
            assert np.array_equal(item["observation.state"], state[row])
            assert item["task"] == task(episode, frame)


def rollovers(out, prefix):
    """The episodes that begin a new file."""
    return np.flatnonzero(np.diff([episode[f"{prefix}/file_index"] for episode in Plain(out).episodes])).tolist()


def test_cameras_roll_over_at_different_episodes_in_a_merge_and_in_a_merge_of_merges():
    def task(episode, frame):
        return ("wipe", "pick", "place")[(episode + (frame >= 5)) % 3]

    cameras, lengths = {TOP: Cam(noise=9), WRIST: Cam(noise=14)}, [9, 1, 14, 7, 2, 11, 6, 13, 3, 8, 10, 4]
    for at, name in enumerate("abcd"):
        record(name, lengths[3 * at : 3 * at + 3], 3 * at, version=("v2.1", "v3.0")[at % 2], cameras=cameras, task=task)
    small = Run(video_file_mb=0.02, data_file_mb=0.001)
    robodata.merge(["a", "b", "c"], "abc", run=small)
    robodata.merge(["abc", "d"], "abcd", run=Run(video_file_mb=0.028, data_file_mb=0.0022))
    for out, sources in (("abc", "abc"), ("abcd", "abcd")):
        starts = [rollovers(out, prefix) for prefix in ("data", f"videos/{TOP}", f"videos/{WRIST}")]
        assert all(starts) and len(set(map(tuple, starts))) == 3
        check(out, sources, lengths[: 3 * len(sources)], (TOP, WRIST), task=task)


def hevc(open_gop):
    settings = "log-level=none:pools=1:keyint=12:scenecut=0:bframes=3:b-adapt=0"
    return Cam("libx265", {"x265-params": f"{settings}:open-gop={open_gop}"})


@pytest.mark.parametrize("cam", [B_FRAMES, hevc(open_gop=0)])
def test_cuts_through_b_frames(cam):
    lengths = [10, 7, 15, 3, 9, 14, 6]
    record("a", lengths[:5], version="v3.0", cameras={TOP: cam})
    record("b", lengths[5:], 5, version="v3.0", cameras={TOP: cam})
    result = robodata.merge(["a", "b"], "out", choose=Choose(exclude="0,2,5"))
    check("out", "ab", lengths, kept=[1, 3, 4, 6])
    assert not any("re-encode" in notice for notice in result.notices)


def test_open_gops_are_copied_with_a_warning():
    lengths = [14, 7, 19]
    record("a", lengths, version="v3.0", cameras={TOP: hevc(open_gop=1)})
    assert any("open GOPs" in notice for notice in robodata.merge("a", "out", choose=Choose(exclude="0")).notices)
    check("out", "a", lengths, kept=[1, 2], backends=["torchcodec"])


@pytest.mark.parametrize(
    "cams",
    [
        [Cam(), B_FRAMES, Cam(options={"g": "2", "profile": "main", "crf": "35"}), Cam()],
        [AV1, Cam("libsvtav1", {"g": "5", "preset": "8", "crf": "45", "svtav1-params": "lp=1"}), AV1],
    ],
)
def test_sources_from_different_encoders_at_29_97(cams):
    for at, cam in enumerate(cams):
        record(f"s{at}", [7, 5], 2 * at, cameras={TOP: cam}, fps=29.97)
    sources = [f"s{at}" for at in range(len(cams))]
    robodata.merge(sources, "out")
    assert Plain("out").info["fps"] == 29.97
    check("out", sources, [7, 5] * len(cams))


def test_columns_keep_their_types_and_tasks_are_found_by_text():
    extra = {
        "tactile": lambda episode, length: np.arange(length * 6, dtype=np.float32).reshape(length, 2, 3) + episode,
        "contacts": lambda episode, length: np.eye(length, 2, dtype=bool),
        "count": lambda episode, length: np.full(length, episode, np.int16),
        "note": lambda episode, length: np.full(length, f"é{episode}"),
    }

    def task(episode, frame):
        return ("open", "close")[(episode > 0) ^ (frame > 1)]

    record("a", [4], cameras={TOP: PNG}, extra=extra, task=task)
    record("b", [5], 1, version="v3.0", cameras={"observation.images.front": PNG}, extra=extra, task=task, fps=30.0)
    pq.write_table(pq.read_table("b/meta/tasks.parquet").take([1, 0]), "b/meta/tasks.parquet")
    robodata.merge(["a", "b"], "out", choose=Choose(rename=(f"observation.images.front={TOP}",)))
    dataset, declared = official.load("out"), Plain("out").info["features"]
    assert [declared[key]["dtype"] for key in (*extra, TOP)] == ["float32", "bool", "int16", "string", "image"]
    for item, (episode, frame, _) in zip(dataset, numbered([4, 5]), strict=True):
        assert np.array_equal(official.picture(item, TOP), stamp(episode, frame))
        assert item["task"] == task(episode, frame)
        for key, make in extra.items():
            assert np.array_equal(item[key], make(episode, 5)[frame]), key


def test_images_to_video_and_back():
    record("images", [6, 5], cameras={TOP: PNG})
    robodata.convert("images", "video", change=Change(codec="h264"))
    robodata.convert("video", "back", change=Change(images=True))
    video, back = official.load("video"), official.load("back")
    assert (video.meta.video_keys, back.meta.image_keys) == ([TOP], [TOP])
    for index, expected in enumerate(numbered([6, 5])):
        picture = official.picture(back[index], TOP)
        assert read_stamp(picture) == read_stamp(official.picture(video[index], TOP)) == expected
        assert np.abs(cells(picture) - cells(official.picture(video[index], TOP))).max() <= 3


def test_other_colour_matrices_and_ranges_are_warned_of_when_copied_and_put_right_when_encoded():
    for at, cam in enumerate([Cam(), Cam(bt709=True), Cam(full_range=True)]):
        record("abc"[at], [3], at, cameras={TOP: cam})
    warnings = [notice for notice in robodata.merge(list("abc"), "copied").notices if "is copied as" in notice]
    assert len(warnings) == 2
    assert "as BT.709 video" in warnings[0] and "b/data" in warnings[0]
    assert "as full-range video" in warnings[1] and "c/data" in warnings[1]
    check("copied", "abc", [3, 3, 3])

    assert not any("is copied as" in n for n in robodata.merge(list("abc"), "out", change=Change(gop=2)).notices)
    for backend in official.BACKENDS:
        for item in official.load("out", backend):
            assert np.abs(cells(official.picture(item, TOP))[3, ::2] - COLOURS).max() <= 8


def test_language_columns_and_their_tools():
    import pyarrow as pa
    from lerobot.datasets import language

    def said(name, frame):
        calls = [f'{{"name": "{name}"}}'] if frame == 1 else None
        return {"role": "user", "content": f"{name} {frame}", "style": "plan", "camera": None, "tool_calls": calls}

    for at, name in enumerate("ab"):
        path = next(record(name, [3], at, version="v3.0", cameras={}).glob("data/*/*"))
        columns = {
            "language_persistent": pa.array([[{**said(name, 1), "timestamp": 0.5}]] * 3),
            "language_events": pa.array([[], [said(name, 1), said(name, 2)], []]),
        }
        table = pq.read_table(path)
        for key, column in columns.items():
            table = table.append_column(key, column.cast(getattr(language, f"{key}_arrow_type")()))
        pq.write_table(table, path)
        edit_info(name, lambda info: info["features"].update(language.language_feature_info()))
        edit_info(name, lambda info, name=name: info.update(tools=[{"name": "say"}, {"name": name}]))
    robodata.merge(["a", "b"], "out")
    out, dataset = Plain("out"), official.load("out")
    assert out.info["tools"] == [{"name": "say"}, {"name": "a"}, {"name": "b"}]
    sources = pa.concat_tables(pq.read_table(next(Path(name).glob("data/*/*"))) for name in "ab")
    for key in language.LANGUAGE_COLUMNS:
        assert out.rows[key].equals(sources[key])
    assert [event["content"] for event in dataset[4]["language_events"]] == ["b 1", "b 2"]
    assert dataset[0]["language_persistent"][0]["tool_calls"] == [{"name": "a"}]
    with pytest.raises(robodata.DataError, match="pass --drop language_events"):
        robodata.convert("a", "old", to="lerobot-v2.1")
