"""`--edits`, `--only-success` and `--val`, seen in the datasets that they give."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import support
from support import damage, exports, hdf5, official, rlds
from support.inline import inline_workers
from support.plain import Plain
from support.recordings import B_FRAMES, TOP, decoded, joint_values, record
from support.stamps import read_stamp, stamps

import robodata
from robodata import Arms, Change, Choose, DataError, Describe, Export, Run, UsageError
from robodata.errors import Report
from robodata.options import Job
from robodata.plan.build import chosen_sources, make_plan

LANGUAGE = "language_persistent"


@pytest.fixture(autouse=True)
def without_worker_processes():
    with inline_workers():
        yield


def edits(*lines, **choose):
    Path("edits.csv").write_text("\n".join(lines) + "\n")
    return Choose(edits="edits.csv", **choose)


def written(sources, choose, output="out", **options):
    """Convert, with the result compared with its sources."""
    robodata.convert(sources, output, choose=choose, run=Run(verify=True), **options)
    return Plain(output)


def planned(sources, choose, **options):
    job = Job("merge", tuple(sources), Path("out"), choose=choose, **options)
    return [(s.number_of(ref), ref) for s in chosen_sources(job, Report(quiet=True)) for ref in s.episodes]


def frames(*spans):
    return [(episode, frame, 0) for episode, start, end in spans for frame in range(start, end)]


def subtasks(out):
    """The subtask that holds in each frame, found by comparing times as lerobot does."""
    held = []
    for rows, time in zip(out.rows[LANGUAGE].to_pylist(), out.rows["timestamp"].to_pylist()):
        begun = [row for row in rows if row["timestamp"] <= time]
        held.append(max(begun, key=lambda row: row["timestamp"])["content"] if begun else "")
    return "".join(text or "." for text in held)


def test_cut_split_label_and_drop_through_the_command():
    record("raw", (30, 30, 8, 8, 20), version="v3.0", fps=10, cameras={TOP: B_FRAMES})
    edits(
        "episode,start,end,task,success,split,drop",
        "1,2s,,second,false,test,",
        "0,0.5s,25,,true,,",
        "episode 1,,10,first,true,,",
        "2,,,,,,yes",
        "4,5,15,,,,yes",
        "4,,,wipe,,,",
    )
    said = support.robodata("convert", "raw", "-o", "out", "--edits", "edits.csv").stderr
    assert "drops 1 episode (2); cuts 1 episode (0); splits 2 episodes (1, 4)" in said
    out, kept = Plain("out"), [(0, 5, 25), (1, 0, 10), (3, 0, 8), (4, 0, 5), (4, 15, 20), (1, 20, 30)]
    assert out.stamps(TOP) == frames(*kept)
    lengths = (30, 30, 8, 8, 20)
    assert np.array_equal(out.column("action"), np.concatenate([joint_values(e, lengths[e])[a:b] for e, a, b in kept]))
    labels = [(episode["tasks"], episode["success"]) for episode in out.episodes]
    assert labels[:3] == [(["pick"], True), (["first"], True), (["pick"], None)]
    assert labels[3:] == [(["wipe"], None), (["wipe"], None), (["second"], False)]
    assert out.info["splits"] == {"train": "0:5", "test": "5:6"}
    assert [row["source_id"] for row in out.origins][:3] == ["episode 0", "episode 1@1", "episode 3"]
    originals = {read_stamp(image): image for image in decoded("raw", TOP)}  # equal pixels: nothing was encoded
    assert all(np.array_equal(image, originals[read_stamp(image)]) for image in out.pictures(TOP))
    Path("edits.csv").unlink()  # the provenance holds the edits
    support.robodata("validate", "out", "--against", "raw", "--deep")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["9,,,"], "line 2: there is no episode 9; they run from 0 to 3"),
        (["episod 1,,,"], "line 2: no episode has the id 'episod 1'\n +ids look like 'episode 1'"),
        (["episode 1,,,"], "line 2: episode 1 could be episode 1, 3\n.*a/episode 1, b/episode 1"),
        (["0,0,3,", "b/episode 0,1,2,", "0,2,4,"], "line 4: overlaps line 2, at frame 2"),
        (["0,,,", "a/episode 0,,,"], "line 3: overlaps line 2"),
        (["0,0,3,x", "0,2,4,y"], "line 3: overlaps line 2"),
        (["0,,6,"], r"line 2: end 6 lies past the end: the episode has 5 frames \(0.166667s\)"),
        (["0,1s,,reach"], "line 2: start 1s lies past the end"),
        (["0,3,3,"], "line 2: there is no frame from start 3 to end 3"),
        (["0,5,,", "7,,,"], "line 2: start 5 lies past .*\n.*line 3: there is no episode 7"),
    ],
)
def test_rows_that_do_not_fit(rows, message):
    sources = [str(record(name, cameras={})) for name in "ab"]
    with pytest.raises(DataError, match=message):
        robodata.merge(sources, "out", choose=edits("episode,start,end,subtask", *rows))
    assert not Path("out").exists()


def test_a_number_that_is_also_an_id():
    for name in ("a/007", "b/1", "b/9"):  # numbered 7, 9 and 17
        Path(name).mkdir(parents=True)
        Path(name, "log.csv").write_text("time,action\n0,1\n0.1,2\n0.2,3\n")
    folders = Describe(src="folder", src_option="time_unit=s")
    assert [ref.id for _, ref in planned("ab", edits("episode,drop", "'9,x", "007,x"), describe=folders)] == ["1"]
    with pytest.raises(DataError, match=r"9 could be episode 9, 17\n.*instead: '1, '9"):
        planned("ab", edits("episode,drop", "9,x"), describe=folders)


def test_a_bad_first_second_is_cut_and_a_broken_file_dropped():
    action = hdf5.values(3, 8, 14)
    action[1] = np.nan
    hdf5.aloha("raw/episode_0.hdf5", stamps(0, 8), changes={"action": action})
    Path("raw/episode_1.hdf5").write_text("not HDF5")
    choose = edits("episode,start,drop", "episode_0.hdf5,2,", "episode_1.hdf5,,true")
    out = written("raw", choose, change=Change(codec="h264"))
    assert np.array_equal(out.column("action"), action[2:])
    assert out.stamps("observation.images.cam_high") == frames((0, 2, 8))


def test_flags_of_ends_and_fields_follow_the_cut():
    last = lambda _, length: np.arange(length) == length - 1  # noqa: E731
    extra = {"next.done": last, "next.success": last, "is_first": lambda _, length: np.arange(length) == 0}
    row = {"episode_index": 0, "tasks": ["pick"], "length": 10, "grasp_frame": 7, "grasp_time": 0.7}
    record("raw", [10], fps=10, cameras={}, extra=extra, files={"meta/episodes.jsonl": json.dumps(row)})
    out = written("raw", edits("episode,start,end", "0,1,4", "0,5,9"))
    assert out.column("next.done").nonzero()[0].tolist() == [2, 6] and not out.column("next.success").any()
    assert out.column("is_first").nonzero()[0].tolist() == [0, 3]
    assert (out.episodes[1]["grasp_frame"], out.episodes[1]["grasp_time"]) == (2, pytest.approx(0.2))


def test_summed_actions_end_at_the_cut():
    record("raw", [10], cameras={}, joints=lambda values: np.ones_like(values))
    arms = Arms(arm=("stride_2",), actions="sum", gripper="none")
    out = written("raw", edits("episode,start,end", "0,2,7"), arms=arms)
    assert out.origins[0]["source_frames"] == [2, 4, 6] and out.column("action")[:, 0].tolist() == [2, 2, 1]


def test_subtasks_follow_cuts_and_rates_and_are_checked():
    record("a", (12, 4), cameras={})
    record("b", [2], cameras={})
    choose = edits("episode,start,end,subtask", "0,0,4,r", "0,4,7,g", "0,9,,l", "0,2,,")
    assert subtasks(written(["a", "b"], choose)) == "rrggg..lll" + "." * 6
    assert subtasks(written("out", edits("episode,start,end,subtask", "0,3,4,x"), "more")) == "rrgxg..lll" + "." * 6
    assert subtasks(written("more", Choose(episodes="0"), "slow", change=Change(fps=15))) == "rgg.l"
    assert subtasks(written("more", Choose(episodes="0"), "strided", arms=Arms(arm=("stride_3",)))) == "rx.l"
    assert subtasks(written("strided", Choose(), "restated", describe=Describe(src_fps=7))) == "rx.l"
    assert robodata.validate("restated", against="a").ok

    def late(rows):
        return [{**row, "timestamp": row["timestamp"] + 0.01} for row in rows]

    table = Path("strided/data/chunk-000/file-000.parquet")
    damage.edit_table(table, lambda rows: rows.drop_columns(LANGUAGE).append_column(LANGUAGE, _changed(rows, late)))
    assert [finding.code for finding in robodata.validate("strided", against="a").errors] == ["value-differs"]


def _changed(table, change):
    return pa.array([change(rows) for rows in table[LANGUAGE].to_pylist()])


def test_a_format_without_subtasks_says_how_to_leave_them_out():
    record("raw", cameras={})
    with pytest.raises(DataError, match=f"pass --drop {LANGUAGE}"):
        robodata.convert("raw", "out", to="lerobot-v2.1", choose=edits("episode,subtask", "0,reach"))


@pytest.mark.lerobot
def test_lerobot_finds_each_frame_and_its_subtask():
    from lerobot.datasets.language_render import active_at

    record("raw", (20, 4), version="v3.0", cameras={TOP: B_FRAMES})
    written("raw", edits("episode,start,end,subtask", "0,0,10,reach", "0,10,,lift", "0,3,17,"))
    items = list(official.load("out"))
    assert [read_stamp(official.picture(item, TOP)) for item in items] == frames((0, 3, 17), (1, 0, 4))
    rows = [active_at(item["timestamp"].item(), persistent=item[LANGUAGE], style="subtask") for item in items]
    assert [row and row["content"] for row in rows] == ["reach"] * 7 + ["lift"] * 7 + [None] * 4


def test_validate_finds_a_lost_label():
    record("raw", (5, 4, 3), cameras={})
    written("raw", edits("episode,success", "0,true", val=1))
    damage.edit_json("out/meta/info.json", lambda info: info.update(splits={"train": "0:3"}))
    table = next(Path("out/meta/episodes").rglob("*.parquet"))
    damage.edit_table(table, lambda rows: rows.drop_columns("success"))
    found = robodata.validate("out", against="raw").errors
    assert sorted((finding.code, finding.feature) for finding in found) == [
        ("field-differs", "split"),
        ("field-differs", "success"),
    ]


def test_marks_and_lengths_that_only_loading_shows():
    episodes = [{**rlds.episode(n, 4 + 3 * n), "success": np.bool_(n != 1)} for n in range(4)]
    folder = rlds.write("lab", episodes)
    choose = edits("episode,end,success", "1,,true", "2,,false", "3,12,", only_success=True)
    out = written(folder, choose, describe=Describe(src_fps=10), change=Change(codec="h264"))
    assert out.stamps("observation.images.image") == frames((0, 0, 4), (1, 0, 7), (3, 0, 12))
    assert [episode["success"] for episode in out.episodes] == [True] * 3
    with pytest.raises(DataError, match="line 2: end 5 lies past the end: the episode has 4 frames"):
        robodata.convert(folder, "again", choose=edits("episode,end", "0,5"), describe=Describe(src_fps=10))


def test_only_success_goes_by_edits_then_frames():
    record("raw", (5, 5, 5), cameras={}, extra={"next.success": lambda e, n: (np.arange(n) == 3) & (e > 0)})
    record("plain", cameras={})
    choose = edits("episode,start,end,success", "0,,,yes", "1,0,2,", "1,2,,", "2,,,no", only_success=True)
    assert [ref.id for _, ref in planned(["raw"], choose)] == ["episode 0", "episode 1@2"]
    with pytest.raises(DataError, match="no episode is marked as a success; 1 failed, and 1 have no mark"):
        planned(["plain"], edits("episode,success", "0,false", only_success=True))


def test_parts_in_robometer_and_npz(monkeypatch):
    record("raw", [14])
    choose = edits("episode,start,end,success", "0,0,7,false", "0,7,,true")
    model = exports.stand_in_text_model(Path("model").absolute(), monkeypatch)
    robodata.convert("raw", "clips", to="robometer", choose=choose, export=Export(text_model=str(model)))
    rows = exports.robometer_rows("clips", "raw")
    assert [row["quality_label"] for row in rows] == ["failure", "successful"] and rows[0]["id"] != rows[1]["id"]
    robodata.convert("raw", "arrays", to="npz", choose=choose)
    assert written("arrays", Choose(only_success=True), change=Change(codec="h264")).stamps(TOP) == frames((0, 7, 14))
    assert robodata.validate("out", against="raw").ok


def test_keep_plans_are_refused_for_cut_episodes():
    record("raw", cameras={})
    with pytest.raises(UsageError, match="--keeps and --trajs"):
        robodata.resample("raw", plan_only=True, choose=edits("episode,end", "0,3"), arms=Arms(arm="idle", keeps="k"))


@pytest.fixture
def three_tasks():
    record("raw", [4] * 41, cameras={}, task=lambda episode, _: "aaaabbcc"[episode % 8] if episode < 40 else "rare")


def drawn(**choose):
    return {number: ref.task for number, ref in planned(["raw"], Choose(**choose)) if ref.split == "val"}


def test_val_is_seeded_and_balanced(three_tasks):
    assert Counter(drawn(val=0.2).values()) == {"a": 4, "b": 2, "c": 2}
    assert drawn(val=0.2) == drawn(val=8) != drawn(val=8, val_seed=1)
    assert drawn(val=4).keys() < drawn(val=8).keys() and len(drawn(val=0.001)) == 1
    assert "rare" not in drawn(val=37).values()  # a task's last training episode goes last
    assert written("raw", Choose(val=0.2)).info["splits"] == {"train": "0:33", "val": "33:41"}
    sides = [[number for number, _ in planned(["raw"], Choose(val=0.2, split=side))] for side in ("train", "val")]
    assert sides[1] == list(drawn(val=0.2)) and sorted(sides[0] + sides[1]) == list(range(41))
    robodata.convert("raw", into="side", choose=Choose(val=0.2, split="val"))
    with pytest.raises(UsageError, match="holds one side of --val"):
        robodata.convert(record("more", first=50, cameras={}), into="side", choose=Choose(val=0.2, split="val"))
    with pytest.raises(UsageError, match="no training episode"):
        drawn(val=41)
    with pytest.raises(UsageError, match="share below 1"):
        Choose(val=2.5)


def test_val_keeps_given_splits_and_recordings_whole(three_tasks):
    halves = [f"{number},{span}," for number in range(2, 41) for span in ("0,2", "2,4")]
    chosen = planned(["raw"], edits("episode,start,end,split", "0,,,val", "1,,,train", *halves, val=61))
    counts = Counter(number for number, ref in chosen if ref.split == "val")
    assert counts.pop(0) == 1 and 1 not in counts and list(counts.values()) == [2] * 30


def test_val_keeps_together_the_parts_that_an_earlier_run_cut():
    record("raw", [4] * 8, cameras={})
    halves = [f"{number},{span}" for number in range(8) for span in ("0,2", "2,4")]
    robodata.convert("raw", "parts", choose=edits("episode,start,end", *halves))
    for seed in range(3):
        chosen = planned(["parts"], Choose(val=6, val_seed=seed))
        assert list(Counter(number // 2 for number, ref in chosen if ref.split == "val").values()) == [2] * 3


def test_val_is_topped_up_under_into_and_edits_keep_matching():
    def add_day(first, last, **options):
        for number in range(first, last):
            arrays = {"action": joint_values(number, 6), "task": "ab"[number % 2]}
            np.savez(f"raw/take_{number}.npz", **arrays)
        robodata.convert("raw", into="out", run=Run(verify=True), **options)
        source = robodata.open("out")
        return {row["source_id"]: (ref.split, ref.task) for row, ref in zip(exports.origins("out"), source.episodes)}

    Path("raw").mkdir()
    rows = ["episode,start,end,split", "take_0.npz,0,3,train", "take_0.npz,3,6,train"]
    monday = add_day(0, 7, choose=edits(*rows, val=0.25), describe=Describe(src_fps=10))
    edits(*rows[:2], "take_9.npz,2,,")  # the first episode is in the dataset, however it is cut now
    tuesday = add_day(7, 15)
    assert monday.items() < tuesday.items() and len(tuesday) == 16
    assert Counter(task for split, task in tuesday.values() if split == "val") == {"a": 2, "b": 2}
    assert next(row["length"] for row in exports.origins("out") if row["source_id"] == "take_9.npz") == 4
    assert robodata.validate("out", against="raw").ok


def test_an_episode_that_is_marked_later_is_added_later():
    record("raw", (3, 4, 5), cameras={})
    robodata.convert("raw", into="out", choose=edits("episode,success,subtask", "0,true,reach", only_success=True))
    assert robodata.convert("raw", into="out").frames == 0  # that all new ones await a mark is no error
    edits("episode,success", "0,true", "2,true")
    robodata.convert("raw", into="out")
    with robodata.Writer("out", append=True) as writer:
        writer.add_episode(dict.fromkeys(("observation.state", "action"), joint_values(0, 2)), task="pick")
    assert Plain("out").lengths == [3, 5, 2] and subtasks(Plain("out")) == "reach" * 3 + "." * 7


def test_into_warns_of_edits_that_come_too_late(caplog):
    record("raw", [8] * 7, cameras={})
    heading, same = "episode,start,end,task,drop,subtask", ["0,0,3,a,,", "0,3,,b,,", "0,1,2,,,reach", "1,2,,,,"]
    robodata.convert("raw", into="out", choose=edits(heading, *same, "2,0,4,,,", "2,4,,,,", "3,,,,x,", val=2))
    robodata.convert("raw", into="out")
    assert "new edits" not in caplog.text
    edits(heading, *same, "2,0,4,,,", "3,,,,x,", "4,,,,x,", "5,,,c,,", "6,,,,false,")
    robodata.convert("raw", into="out")
    assert "new edits for 3 episodes that out has already: 2, 4, 5." in caplog.text


def test_work_is_not_reused_after_a_cut_has_moved():
    record("raw", cameras={})
    jobs = (Job("convert", ("raw",), Path("out"), choose=edits("episode,start,end", row)) for row in ("0,0,3", "0,1,4"))
    assert len({make_plan(job).fingerprint for job in jobs}) == 2
