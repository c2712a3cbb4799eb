"""Each fault is planted in a copy of one sound conversion, and must be named with its episodes and its file."""
# ruff: noqa: E501 (the table reads best with one fault a line)

import json
import os
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import REPOSITORY, h2r, robodata
from support.damage import (
    EPISODES,
    cut,
    data_file,
    edit_cells,
    edit_json,
    edit_table,
    exchange,
    garble_packet,
    repaint,
    video_file,
)
from support.h2r import HUMAN, ROBOT
from support.inline import inline_workers
from typer.testing import CliRunner

from robodata import Change, DataError, Describe, Run, convert, validate
from robodata.checks.findings import CODES
from robodata.cli import app

INFO, STATS, TASKS = "meta/info.json", "meta/stats.json", "meta/tasks.parquet"
LENGTHS = [12, 20, 9, 15]
VIDEO, WINDOW = video_file(ROBOT), f"videos/{ROBOT}"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """Four episodes with two tasks, in a data file each and one video a camera."""
    folder = tmp_path_factory.mktemp("sound")
    h2r.write_h2r(folder / "raw", LENGTHS)
    (folder / "tasks.json").write_text(json.dumps({"0": "lift", "1": "push", "2": "lift", "3": "push"}))
    options = {"describe": Describe(tasks=folder / "tasks.json"), "change": Change(codec="h264")}
    convert(folder / "raw", folder / "out", run=Run(data_file_mb=0.0001, workers=1), **options)
    parts = sorted(folder.glob("out/meta/episodes/*/*.parquet"))
    pq.write_table(pa.concat_tables(map(pq.read_table, parts)), parts[0])
    for part in parts[1:]:
        part.unlink()
    return folder


@pytest.fixture
def copy(sound, monkeypatch):
    """Makes a copy of the dataset the current folder."""
    shutil.copytree(sound, "copy")
    monkeypatch.chdir("copy/out")


def info(change):
    return lambda: edit_json(INFO, change)


def stats(key, **figures):
    return lambda: edit_json(STATS, lambda data: data[key].update(figures))


def cells(path, key, rows, change):
    return lambda: edit_cells(path, key, rows, change)


def pictures(change, **options):
    return lambda: repaint(VIDEO, change, **options)


def average_the_quantiles():
    episodes = pq.read_table(EPISODES)
    mean = {q: np.average(episodes[f"stats/action/{q}"].to_pylist(), 0, LENGTHS).tolist() for q in ("q01", "q99")}
    stats("action", **mean)()


def move_window(rows, seconds):
    for end in ("from", "to"):
        edit_cells(EPISODES, f"{WINDOW}/{end}_timestamp", rows, lambda time: time + seconds)


def give_another_task():
    """Consistently, so that only the source can tell."""
    edit_cells(data_file(2), "task_index", range(9), lambda _: 1)
    edit_cells(EPISODES, "tasks", [2], lambda _: ["push"])


def halve_the_rate():
    """Consistently too."""
    edit_json(INFO, lambda data: data.update(fps=15))
    for number, length in enumerate(LENGTHS):
        edit_cells(data_file(number), "timestamp", range(length), lambda time: 2 * time)
    for camera in (HUMAN, ROBOT):
        repaint(video_file(camera), list, rate=15)
        for end in ("from", "to"):
            edit_cells(EPISODES, f"videos/{camera}/{end}_timestamp", ALL, lambda time: 2 * time)


def leave_an_old_file():
    shutil.copy(data_file(3), data_file(4))
    edit_cells(data_file(4), "episode_index", range(15), lambda _: 4)


def retype(key, kind):
    return lambda: edit_table(data_file(1), lambda t: t.set_column(t.column_names.index(key), key, t[key].cast(kind)))


class Planted(NamedTuple):
    plant: Callable
    code: str
    file: str
    episodes: tuple = ()
    needs: str = ""  # "deep" or "against", if the plain check cannot see it


ALL = (0, 1, 2, 3)
# fmt: off
PLANTED = {
    "a one-frame shift": Planted(pictures(lambda p: p[:1] + p[:-1]), "picture-shifted", VIDEO, ALL, "against"),
    "a shift in one episode": Planted(pictures(lambda p: p[:12] + p[13:32] + p[31:]), "picture-shifted", VIDEO, (1,), "against"),
    "one repeated image": Planted(pictures(lambda p: p[:14] + p[13:14] + p[15:]), "picture-shifted", VIDEO, (1,), "against deep"),
    "red and blue swapped": Planted(pictures(lambda p: [x[..., ::-1] for x in p]), "picture-colours", VIDEO, ALL, "against"),
    "two cameras exchanged": Planted(lambda: exchange(VIDEO, video_file(HUMAN)), "picture-camera", VIDEO, ALL, "against"),
    "upside down": Planted(pictures(lambda p: [x[::-1] for x in p]), "picture-turned", VIDEO, ALL, "against"),
    "another episode's images": Planted(pictures(lambda p: p[:32] + p[:9] + p[41:]), "picture-differs", VIDEO, (2,), "against"),
    "a changed colour range": Planted(pictures(lambda p: [x // 8 * 6 + 16 for x in p]), "picture-differs", VIDEO, ALL, "against"),
    "limited range taken for full": Planted(pictures(lambda p: [(16.5 + x * 0.859).astype("u1") for x in p]), "picture-range", VIDEO, ALL, "against"),
    "a frozen camera": Planted(pictures(lambda p: p[:13] + p[12:13] * 19 + p[32:]), "picture-frozen", VIDEO, (1,), "against"),
    "names in another order": Planted(info(lambda i: i["features"]["observation.state"]["names"].reverse()), "names-differ", INFO, ALL, "against"),
    "a wrong rate": Planted(halve_the_rate, "rate-differs", INFO, ALL, "against"),
    "a changed value": Planted(cells(data_file(1), "action", [7], lambda v: [v[0] + 1e-5, *v[1:]]), "value-differs", data_file(1), (1,), "against"),
    "a clock off by one in 1.7e9": Planted(cells(data_file(0), "observation.timestamp", [3], lambda v: v + 1), "value-differs", data_file(0), (0,), "against"),
    "a wrong task": Planted(give_another_task, "task-differs", data_file(2), (2,), "against"),
    "a source recorded again": Planted(lambda: h2r.write_episode("../raw/episode_1.hdf5", 1, 19), "source-changed", "", (1,), "against"),
    "a source file gone": Planted(lambda: Path("../raw/episode_3.hdf5").unlink(), "source-changed", "", (3,), "against"),
    "no provenance": Planted(lambda: Path("meta/robodata.json").unlink(), "provenance-invalid", "meta/provenance.parquet", (), "against"),
    "damaged provenance": Planted(lambda: cut("meta/provenance.parquet", 0.5), "provenance-invalid", "meta/provenance.parquet", (), "against"),
    "a garbled packet": Planted(lambda: garble_packet(VIDEO, 34), "picture-undecodable", VIDEO, (2,), "deep"),
    "statistics of other images": Planted(pictures(lambda p: [x // 3 for x in p]), "stats-colour", STATS, (), "deep"),
    "a truncated MP4": Planted(lambda: cut(VIDEO, 0.6), "video-unreadable", VIDEO, ALL),
    "a wrong video file index": Planted(cells(EPISODES, f"{WINDOW}/file_index", [2], lambda _: 1), "video-unreadable", video_file(ROBOT, 1), (2,)),
    "a camera without files": Planted(lambda: Path(VIDEO).unlink(), "camera-missing", VIDEO),
    "a video that ends early": Planted(pictures(lambda p: p[:-2]), "video-short", VIDEO, (3,)),
    "an offset not reset": Planted(lambda: move_window([3], 5.0), "video-short", VIDEO, (3,)),
    "an offset one frame early": Planted(lambda: move_window([2], -1 / 30), "video-overlap", VIDEO, (1, 2)),
    "offsets summed from durations": Planted(lambda: move_window([2, 3], -0.0004), "video-timing", VIDEO, (2, 3)),
    "a video at 29 fps": Planted(pictures(lambda p: p, rate=29), "video-timing", VIDEO, ALL),
    "a window longer than its table": Planted(cells(EPISODES, f"{WINDOW}/to_timestamp", [3], lambda t: t + 0.1), "video-window", VIDEO, (3,)),
    "a wrong image size": Planted(pictures(lambda p: [x[:32] for x in p]), "picture-size", VIDEO),
    "a wrong codec": Planted(info(lambda i: i["features"][ROBOT]["info"].update({"video.codec": "av1"})), "video-codec", VIDEO),
    "parquet without a footer": Planted(lambda: cut(data_file(1), 0.9), "data-unreadable", data_file(1), (1,)),
    "a Git LFS pointer": Planted(lambda: Path(data_file(0)).write_text("version https://git-lfs.github.com/spec/v1\n"), "data-unreadable", data_file(0), (0,)),
    "a wrong data file index": Planted(cells(EPISODES, "data/file_index", [2], lambda _: 1), "data-file-index", data_file(1), (2,)),
    "a file left from a crash": Planted(leave_an_old_file, "data-stray", data_file(4)),
    "a row lost": Planted(lambda: edit_table(data_file(3), lambda t: t[:-1]), "row-range", data_file(3), (3,)),
    "a row range reset at a rollover": Planted(cells(EPISODES, "dataset_from_index", [1], lambda _: 0), "row-range", data_file(1), (1,)),
    "an index that restarts": Planted(cells(data_file(1), "index", range(20), lambda n: n - 12), "index-wrong", data_file(1), (1,)),
    "a skipped frame index": Planted(cells(data_file(2), "frame_index", range(4, 9), lambda n: n + 1), "index-wrong", data_file(2), (2,)),
    "a timestamp off the grid": Planted(cells(data_file(0), "timestamp", [5], lambda t: t + 0.0002), "timestamp-off-grid", data_file(0), (0,)),
    "a NaN": Planted(cells(data_file(3), "action", [2], lambda v: [np.nan, *v[1:]]), "value-not-finite", data_file(3), (3,)),
    "a task number not remapped": Planted(cells(data_file(1), "task_index", range(20), lambda _: 0), "task-mismatch", data_file(1), (1,)),
    "a task number out of range": Planted(cells(data_file(1), "task_index", [19], lambda _: 2), "task-unknown", data_file(1), (1,)),
    "tasks out of order": Planted(lambda: edit_table(TASKS, lambda t: t.take([1, 0])), "task-table", TASKS),
    "tasks without pandas' index": Planted(lambda: edit_table(TASKS, lambda t: t.replace_schema_metadata()), "task-table", TASKS),
    "an undeclared column": Planted(info(lambda i: i["features"].pop("observation.qpos")), "column-undeclared", data_file(0)),
    "a lost column": Planted(lambda: edit_table(data_file(2), lambda t: t.drop_columns("action")), "column-missing", data_file(2)),
    "a wrong width": Planted(info(lambda i: i["features"]["action"].update(shape=[6])), "column-type", data_file(0)),
    "a float index": Planted(retype("index", pa.float64()), "column-type", data_file(1)),
    "float64 for float32": Planted(retype("action", pa.list_(pa.float64())), "column-precision", data_file(1)),
    "a stale total": Planted(info(lambda i: i.update(total_frames=99)), "total-stale", INFO),
    "stale splits": Planted(info(lambda i: i.update(splits={"train": "0:50"})), "splits-stale", INFO),
    "a gap in the episode numbers": Planted(cells(EPISODES, "episode_index", [3], lambda _: 7), "episode-numbers", EPISODES, (7,)),
    "an episode table without a footer": Planted(lambda: cut(EPISODES, 0.9), "meta-unreadable", EPISODES),
    "a truncated info.json": Planted(lambda: cut(INFO, 0.5), "info-invalid", INFO),
    "a path out of the dataset": Planted(info(lambda i: i.update(data_path="../" + i["data_path"])), "info-invalid", INFO),
    "averaged quantiles": Planted(average_the_quantiles, "stats-quantiles", STATS),
    "a NaN quantile": Planted(stats("action", q99=[np.nan] * 7), "stats-wrong", STATS),
    "no std": Planted(lambda: edit_json(STATS, lambda data: data["action"].pop("std")), "stats-wrong", STATS),
    "a stale mean": Planted(stats("action", mean=[0.0] * 7), "stats-wrong", STATS),
    "a stale episode maximum": Planted(cells(EPISODES, "stats/action/max", [2], lambda v: [x + 1 for x in v]), "stats-wrong", EPISODES, (2,)),
    "stale index statistics": Planted(stats("index", max=[11]), "stats-inexact", STATS),
    "an image std that overflowed": Planted(stats(ROBOT, std=[[[0.0]]] * 3), "stats-pictures", STATS),
    "no statistics": Planted(lambda: Path(STATS).unlink(), "stats-missing", STATS),
}
# fmt: on


def test_the_sound_dataset_has_no_finding(sound):
    result = validate(sound / "out", sound / "raw", deep=True)
    assert result.findings == ()
    assert f"Compared 4 of 4 episodes with {sound / 'raw'}: all values and tasks, and 112 images." in result.checked


@pytest.mark.parametrize("name", PLANTED)
def test_planted_fault_is_named(copy, name):
    plant, code, file, episodes, needs = PLANTED[name]
    plant()
    result = validate(".", ["../raw"] * ("against" in needs), deep="deep" in needs)
    assert (code, file, episodes) in [(f.code, f.file, f.episodes) for f in result.findings], str(result)
    assert result.ok == (CODES[code][0] == "warning")
    if needs:
        assert validate(".").ok, "the plain check sees this fault, so it shows nothing about the others"
    else:
        assert code in [finding.code for finding in validate(".", "../raw", deep=True).findings]


@pytest.mark.parametrize(
    ("names", "episodes_left"),
    [
        (["a stale total", "averaged quantiles", "a float index", "tasks out of order", "a wrong codec"], 4),
        (["a timestamp off the grid", "an index that restarts", "an image std that overflowed", "stale splits"], 4),
        (["a NaN", "parquet without a footer", "a camera without files", "an undeclared column"], 2),
        (["a video that ends early", "a task number out of range", "a wrong data file index", "a wrong width"], 2),
        (["offsets summed from durations"], 4),
    ],
)
def test_the_command_that_is_printed_mends_all(copy, names, episodes_left):
    for name in names:
        PLANTED[name].plant()
    (remedy,) = {finding.remedy for finding in validate(".").findings}
    robodata(*shlex.split(remedy)[1:])
    assert validate("../out_mended", deep=True).findings == ()
    assert json.loads(Path("../out_mended", INFO).read_text())["total_episodes"] == episodes_left


NO_COMMAND = {"info-invalid", "provenance-invalid", "source-changed"}
OTHER_IMAGES = {"stats-colour", "picture-size"}  # the planted images are kept, so they stay unlike the source's
# The codes that need a source all get one command.
ONE_FOR_EACH_CODE = {p.code if "against" not in p.needs else p.code in NO_COMMAND: name for name, p in PLANTED.items()}


@pytest.mark.parametrize("name", ONE_FOR_EACH_CODE.values())
def test_every_command_that_is_offered_gives_a_right_result(copy, name, monkeypatch):
    plant, code, _, _, needs = PLANTED[name]
    plant()
    out, against = Path.cwd(), ["../raw"] * ("against" in needs)
    remedy = next(f.remedy for f in validate(".", against, deep="deep" in needs).findings if f.code == code)
    assert remedy.startswith("robodata ") == (code not in NO_COMMAND), remedy
    if code not in NO_COMMAND:
        words = shlex.split(remedy)[1:]
        if "--overwrite" in words:
            monkeypatch.chdir("..")
        with inline_workers():
            result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        fixed = validate(words[words.index("-o") + 1], [out.parent / "raw"] * (code not in OTHER_IMAGES))
        assert fixed.findings == (), str(fixed)


def test_the_command_writes_a_wrong_conversion_again(sound, copy, monkeypatch):
    PLANTED["red and blue swapped"].plant()
    out = Path.cwd()
    (remedy,) = {error.remedy for error in validate(out, "../raw").errors}
    assert "--codec h264" in remedy
    monkeypatch.chdir("..")
    robodata(*shlex.split(remedy)[1:])
    assert validate(out, sound / "raw").ok


def test_command_line(copy):
    assert robodata("validate", ".").stdout.endswith(".: valid, 0 errors, 0 warnings\n")
    PLANTED["a wrong task"].plant()
    text = robodata("validate", ".", "--against", "../raw", status=1).stdout
    assert f"error task-differs\n  {data_file(2)}, episode 2: at frame 0, the task is 'push', but " in text
    report = json.loads(robodata("validate", ".", "--against", "../raw", "--json", status=1).stdout)
    assert not report["ok"]
    assert [(f["code"], f["episodes"]) for f in report["findings"] if f["severity"] == "error"] == [
        ("task-differs", [2])
    ]
    assert "has no meta/info.json" in robodata("validate", "../raw", status=1).stderr
    Path(INFO).unlink()
    edit_json("meta/robodata.json", lambda record: record.update(format="tokens"))
    with pytest.raises(DataError, match="a tokens export, which robodata cannot read back"):
        validate(".")


def test_the_plain_check_needs_neither_a_decoder_nor_pandas(sound):
    for module in ("av", "pandas"):
        Path(f"{module}.py").write_text("raise ImportError")
    hiding = {"PYTHONPATH": os.pathsep.join([str(Path.cwd()), *filter(None, [os.environ.get("PYTHONPATH")])])}
    robodata("validate", sound / "out", env=hiding)


def test_any_damage_to_the_metadata_is_a_finding_and_never_a_crash(copy):
    whole = json.loads(Path(INFO).read_text())
    places = [(key,) for key in whole] + [
        ("features", key, part) for key in ("action", ROBOT) for part in ("dtype", "shape", "info")
    ]
    for *parents, last in places:
        for value in (None, "x", [0]):
            damaged = entry = json.loads(json.dumps(whole))
            for parent in parents:
                entry = entry[parent]
            entry[last] = value
            Path(INFO).write_text(json.dumps(damaged))
            result = validate(".")
            if last in ("fps", "features", "data_path", "video_path", "total_frames", "codebase_version", "shape"):
                assert not result.ok, (parents, last, value)
    Path(INFO).write_text(json.dumps(whole))
    table = pq.read_table(EPISODES)
    for key in [name for name in table.column_names if not name.startswith(("stats/", "meta/", f"videos/{HUMAN}"))]:
        for value in (-1, 2**62):
            column = pa.array([value] * 4, pa.int64())
            pq.write_table(table.set_column(table.column_names.index(key), key, column), EPISODES)
            assert not validate(".", "../raw").ok, (key, value)


def test_the_manual_lists_every_code_with_its_severity():
    manual = (REPOSITORY / "docs/checking.md").read_text(encoding="utf-8")
    assert [code for code, (severity, _) in CODES.items() if f"| `{code}` | {severity} |" not in manual] == []
