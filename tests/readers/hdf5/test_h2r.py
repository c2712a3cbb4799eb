"""`robodata convert --src h2r`, from the command line, on good and bad recordings."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import digests, h2r, robodata
from support.plain import Plain, numbered
from support.stamps import stamps

import robodata as api
from robodata.stats import QUANTILES


def test_the_main_job_as_typed():
    lengths = {"v1/grab_cup_v1/episode_2.hdf5": 5, "v1/grab_cup_v1/episode_10.H5": 9, "v1/writing/a/episode_0.HDF5": 4}
    for episode, (name, length) in enumerate(lengths.items()):
        h2r.write_episode(f"h2r/{name}", episode, length)
    Path("h2r/v1/grab_cup_v1/._episode_2.hdf5").write_bytes(b"resource fork")
    before = digests("h2r")

    result = robodata("convert", "--src", "h2r", "--workers", 24)
    assert "Wrote 3 episodes, 18 frames" in result.stdout and result.stdout.rstrip().endswith("h2r_lerobot")
    assert all(line.startswith(("note: ", "warning: ", "next: ")) for line in result.stderr.splitlines())
    assert "take their folder's name: a." in result.stderr
    assert digests("h2r") == before
    assert sorted(path.name for path in Path().iterdir()) == ["h2r", "h2r_lerobot"]

    out = Plain("h2r_lerobot")
    assert out.stamps(h2r.HUMAN) == numbered([5, 9, 4], 0) and out.stamps(h2r.ROBOT) == numbered([5, 9, 4], 1)
    assert out.tasks() == ["move the cup from left to right"] * 14 + ["a"] * 4
    assert np.array_equal(out.column("observation.state")[5:14], h2r.state(1, 9))
    assert [(row["source_file"], row["length"]) for row in out.origins] == list(lengths.items())
    assert (out.info["fps"], out.info["features"][h2r.ROBOT]["info"]["video.codec"]) == (30, "av1")


def test_statistics_are_those_of_all_frames():
    lengths = [50, 3, 120, 1, 17]
    robodata("convert", h2r.write_h2r("h2r", lengths), "-o", "out", "--data-file-mb", 0.01)
    out = Plain("out")
    for key in out.rows.column_names:
        values = out.column(key).reshape(sum(lengths), *out.info["features"][key]["shape"]).astype(np.float64)
        second = {name: out.episodes[2][f"stats/{key}/{name}"] for name in out.stats[key]}
        for stats, rows in ((out.stats[key], values), (second, values[53:173])):
            assert stats["count"] == [len(rows)]
            rows = rows.reshape(-1, rows.shape[-1])  # as in lerobot, a matrix's rows are pooled
            for name in ("min", "max", "mean", "std"):
                assert np.array(stats[name]) == pytest.approx(getattr(rows, name)(axis=0), rel=1e-9, abs=1e-9)
            for name, level in QUANTILES.items():
                assert np.array(stats[name]) == pytest.approx(np.quantile(rows, level, axis=0), rel=1e-9, abs=1e-9)


def test_picture_statistics_pool_episodes_by_their_length():
    random = np.random.default_rng(0)
    episodes = [random.integers(low, high, (n, 16, 16, 3), np.uint8) for n, low, high in ((95, 0, 100), (5, 150, 256))]
    episodes[0][..., 2] //= 2
    for number, pictures in enumerate(episodes):
        h2r.write_episode(f"h2r/{number}.h5", number, len(pictures), changes={"cam_data/robot_camera": pictures})
    robodata("convert", "h2r", "-o", "out")
    stats, pixels = Plain("out").stats[h2r.ROBOT], np.concatenate(episodes)[..., ::-1].reshape(-1, 3) / 255
    expected = {name: getattr(pixels, name)(axis=0) for name in ("min", "max", "mean", "std")}
    for name, figure in {**expected, **{k: np.quantile(pixels, q, axis=0) for k, q in QUANTILES.items()}}.items():
        assert np.array(stats[name]) == pytest.approx(figure.reshape(3, 1, 1), abs=0.015), name


def test_the_number_of_workers_changes_no_byte(monkeypatch):
    h2r.write_h2r("h2r", [2 + 5 * number % 11 for number in range(26)])
    monkeypatch.setattr("robodata.plan.units._LEAST_SECONDS", 0)
    monkeypatch.setattr(
        "robodata.run.executors.local.worker_count", lambda run, *_: run.workers
    )  # on any number of cores
    for workers in (1, 2, 24):
        api.convert("h2r", f"out{workers}", run=api.Run(workers=workers, video_file_mb=0.01))
    assert digests("out1") == digests("out2") == digests("out24")


def test_a_large_jobs_files_are_taken_whole(monkeypatch):
    lengths = [4 + number % 5 for number in range(20)]
    h2r.write_h2r("h2r", lengths)
    monkeypatch.setattr("robodata.plan.units._WANTED_UNITS", 2)
    monkeypatch.setattr("robodata.writers.lerobot.rollover.splice", None)  # only workers may join packets
    monkeypatch.setattr("robodata.formats.lerobot.CHUNK_SIZE", 2)
    api.convert("h2r", "out", run=api.Run(video_file_mb=0.004))
    assert Plain("out").stamps(h2r.ROBOT) == numbered(lengths, 1)
    assert Path("out/videos", h2r.ROBOT, "chunk-001").is_dir()


def test_old_files_cameras_alone_and_skipped_steps():
    wide = stamps(0, 4, 1)[..., ::-1].astype(np.int64)
    changes = {"action": None, "cam_data/robot_camera": wide, "step": np.array([3, 4, 9, 10])}
    h2r.write_episode("old/episode_0.hdf5", 0, 4, changes=changes)
    notes = robodata("convert", "old").stderr
    assert "take observation.state as their action" in notes and "step counter skips" in notes
    out = Plain("old_lerobot")
    assert np.array_equal(out.column("action"), h2r.state(0, 4)) and out.stamps(h2r.ROBOT) == numbered([4], 1)
    assert any("step counter skips" in notice for notice in out.record["notices"])

    h2r.write_episode("bare/episode_0.hdf5", 0, 3, changes=dict.fromkeys(h2r.arrays(0, 3)))
    robodata("convert", "bare/episode_0.hdf5", "-o", "out")
    assert Plain("out").stamps(h2r.HUMAN) == numbered([3])


def test_size_images_and_color():
    h2r.write_h2r("h2r", [3, 4])
    robodata("convert", "h2r", "-o", "small", "--size", "48x32", "--codec", "h264", "--max-episodes", 1)
    assert Plain("small").pictures(h2r.HUMAN)[0].shape == (32, 48, 3)
    assert Plain("small").stamps(h2r.HUMAN) == numbered([3])
    robodata("convert", "h2r", "-o", "exact", "--images", "--color", "rgb")
    assert np.array_equal(Plain("exact").pictures(h2r.ROBOT)[3:], stamps(1, 4, 1)[..., ::-1])


def test_dry_run_prints_the_plan_and_writes_nothing():
    h2r.write_episode("h2r/episode_7.hdf5", 0, 3, changes={"depth_data/robot_camera": np.ones((3, 48, 64), np.uint16)})
    plan = robodata("convert", "h2r", "--dry-run").stdout
    for part in ("1 episode, 3 frames at 30 fps", "observation.qpos", "64x48", "episode_7.hdf5", "depth is left out"):
        assert part in plan
    assert [path.name for path in Path().iterdir()] == ["h2r"]


def _truncate(path):
    path.write_bytes(path.read_bytes()[:5000])


def _with(**changes):
    return lambda path: h2r.write_episode(path, 1, 6, changes={k.replace("__", "/"): v for k, v in changes.items()})


def _late_bad_picture(path):
    pictures = stamps(1, 6, 1).astype(np.int16)
    pictures[5, 0, 0] = 300
    _with(cam_data__robot_camera=pictures)(path)


FAULTS = {
    "truncated": (_truncate, "truncated"),
    "not HDF5": (lambda path: path.write_text("hello"), "not an HDF5 file"),
    "missing camera": (_with(cam_data__human_camera=None), "has no observation.images.human"),
    "short array": (_with(qpos=np.zeros((5, 7), np.float32)), "qpos has 5 frames"),
    "short camera": (_with(cam_data__robot_camera=stamps(1, 4)), "robot_camera has 4 frames"),
    "other width": (_with(qpos=np.zeros((6, 8), np.float32)), "float32[8]"),
    "NaN": (_with(action=np.where(np.eye(6, 7, -4), np.nan, 0).astype("f")), "NaN at frame 4, column 0"),
    "infinity": (_with(gripper_state=np.full(6, np.inf, np.float32)), "infinity at frame 0, column 6"),
    "half a state": (_with(gripper_state=None), "has no gripper_state, which is part of observation.state"),
    "other size": (lambda path: h2r.write_episode(path, 1, 6, (80, 48)), "80x48"),
    "no frames": (lambda path: h2r.write_episode(path, 1, 0), "no frames"),
    "bad image": (_late_bad_picture, "image 5"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_episode_stops_the_run_or_leaves_no_trace(fault):
    damage, cause = FAULTS[fault]
    h2r.write_h2r("h2r", [5, 6, 7])
    damage(Path("h2r/episode_1.hdf5"))
    Path("tasks.json").write_text(json.dumps({"episode_1.hdf5": "only the bad one"}))
    flags = ("--tasks", "tasks.json", "--task", "good", *(["--images"] if fault == "bad image" else []))

    error = robodata("convert", "h2r", "-o", "out", *flags, status=1).stderr
    assert "episode_1.hdf5" in error and cause in error and "--on-error skip" in error
    assert sorted(path.name for path in Path().iterdir()) == ["h2r", "tasks.json"]

    summary = robodata("convert", "h2r", "-o", "out", *flags, "--on-error", "skip").stdout
    assert "Skipped 1 episode" in summary and "episode_1.hdf5" in summary and cause in summary
    Path("h2r/episode_1.hdf5").unlink()
    api.convert("h2r", "clean", describe=api.Describe(task="good"), change=api.Change(images="--images" in flags))
    assert {**digests("out"), "meta/robodata.json": ""} == {**digests("clean"), "meta/robodata.json": ""}


def test_numbers_that_trainers_cannot_hold_are_refused():
    h2r.write_episode("h2r/episode_0.hdf5", 0, 2, changes={"action": np.full((2, 7), 1e300)})
    assert "action holds 1e+300, infinite in float32" in robodata("convert", "h2r", status=1).stderr
    h2r.write_episode("h2r/episode_0.hdf5", 0, 2, changes={"serial": np.full(2, 1 << 63, np.uint64)})
    assert "more than the int64" in robodata("convert", "h2r", status=1).stderr


def test_all_faults_come_at_once_and_their_flags_settle_them():
    h2r.write_h2r("h2r", [3, 3, 3])
    h2r.write_episode("h2r/episode_3.hdf5", 3, 3, (96, 64))
    h2r.write_episode("h2r/episode_4.hdf5", 4, 3, changes={"qpos": None, "extra": np.zeros(3)})
    error = robodata("convert", "h2r", status=1).stderr
    assert "--size 64x48" in error and "has no observation.qpos" in error and "has observation.extra" in error
    robodata("convert", "h2r", "--size", "64x48", "--common-features")
    assert Plain("h2r_lerobot").stamps(h2r.ROBOT) == numbered([3] * 5, 1)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["absent"], 1, "absent: no such file or folder"),
        (["empty"], 1, "empty: the folder is empty"),
        (["empty", "--src", "h2r"], 1, "empty: holds no HDF5 files"),
        (["h2r", "--src", "h2"], 2, "Did you mean h2r?"),
        (["h2r", "--size", "big"], 2, "--size takes"),
        (["h2r", "--codec", "h246"], 2, "Did you mean h264?"),
        (["h2r", "--codec", "h264", "--preset", "warp"], 2, "preset warp"),
        (["h2r", "--crf", "0"], 2, "a whole number from 1 to 63"),
        (["h2r", "--codec", "h265", "--crf", "52"], 2, "--crf for hevc is a number from 0 to 51"),
        (["h2r", "--workers", "0"], 2, "--workers must be at least 1"),
        (["h2r", "--episodes", "0-5"], 2, "there is no episode 5"),
        (["h2r", "-o", "h2r", "--overwrite"], 1, "is or holds the source"),
        (["h2r", "-o", ".", "--overwrite"], 1, "is or holds the source"),
        (["h2r", "-o", "notes", "--overwrite"], 1, "is not a dataset"),
    ],
)
def test_refusals(arguments, status, message):
    h2r.write_h2r("h2r", [2])
    Path("empty").mkdir()
    Path("notes").mkdir()
    Path("notes/keep.txt").write_text("mine")
    before = digests(".")
    assert message in robodata("convert", *arguments, status=status).stderr
    assert digests(".") == before


def test_an_existing_output_is_replaced_only_on_request():
    robodata("convert", h2r.write_h2r("h2r", [2, 3]), "-o", "h2r/out")
    before = digests("h2r/out")
    assert "--overwrite" in robodata("convert", "h2r", "-o", "h2r/out", status=1).stderr
    assert "inside the dataset" in robodata("convert", "h2r", "-o", "h2r/out/inner", status=1).stderr
    assert digests("h2r/out") == before
    robodata("convert", "h2r", "-o", "h2r/out", "--overwrite", "--exclude", 0)
    assert Plain("h2r/out").lengths == [3]
