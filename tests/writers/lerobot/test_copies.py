"""What a copy reuses and what it makes anew: statistics and side files. And what it costs when it fails or grows."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND, digests
from support import robodata as command
from support.plain import Plain
from support.recordings import B_FRAMES, JOINTS, PNG, TOP, WRIST, Cam, record

import robodata
from robodata import Change, Choose, Run

FIGURES = {"min": 0, "q01": 0.01, "q10": 0.1, "q50": 0.4, "q90": 0.9, "q99": 0.99, "max": 1, "mean": 0.45, "std": 0.3}


def stored(**changes):
    return {name: [[[value]]] * 3 for name, value in {**FIGURES, **changes}.items() if value is not None}


def test_statistics_are_those_of_the_frames_written():
    record("a", [40, 9], stats=stored(), joints=lambda v: v + 10_000)
    record("b", [6], 2, stats=stored(std=0.001))  # as lerobot's uint8 overflow leaves it
    record("c", [30], 3, stats=stored(q01=None), version="v3.0", cameras={TOP: B_FRAMES})
    record("d", [7], 4, stats=stored(mean=115, max=255))
    robodata.merge(list("abcd"), "out", choose=Choose(exclude="1"))
    out = Plain("out")
    for key in ("action", "index", "episode_index", "timestamp"):
        values = out.column(key).reshape(83, -1).astype(np.float64)
        expected = {name: getattr(np, name)(values, axis=0) for name in ("min", "max", "mean", "std")}
        expected.update({f"q{level:02d}": np.percentile(values, level, axis=0) for level in (1, 10, 50, 90, 99)})
        for name, figure in expected.items():
            assert np.allclose(out.stats[key][name], figure, rtol=1e-6), (key, name)

    pictures = np.split(np.array(out.pictures(TOP)) / 255, np.cumsum(out.lengths)[:-1])
    assert out.episodes[0][f"stats/{TOP}/mean"] == stored()["mean"]
    for episode, own in list(zip(out.episodes, pictures))[1:]:
        for name in ("mean", "std"):
            true = getattr(np, name)(own, axis=(0, 1, 2))
            assert np.allclose(np.ravel(episode[f"stats/{TOP}/{name}"]), true, atol=0.02)


def test_picture_files_of_the_asked_size_are_copied():
    record("a", [3], cameras={TOP: PNG})
    record("b", [3], 1, cameras={TOP: Cam(None, size=(128, 96))})
    robodata.merge(["a", "b"], "out", change=Change(size="64x48"))
    source = robodata.open("a")
    files = list(source.read(source.episodes[0]).cameras[TOP].files([0, 1, 2]))
    out = Plain("out")
    assert [cell["bytes"] for cell in out.rows[TOP].to_pylist()[:3]] == files
    assert {picture.shape for picture in out.pictures(TOP)} == {(48, 64, 3)}


MODALITY = {
    "state": {"arm": {"start": 0, "end": 3}, "gripper": {"start": 3, "end": 4}},
    "action": {"arm": {"start": 0, "end": 4}},
    "video": {"top": {}, "hand": {"original_key": WRIST}},
}
FILES = {"meta/modality.json": json.dumps(MODALITY), "meta/scores.json": "[1, 0]", "LICENSE": "MIT"}


def left_out(*sources, **options):
    notices = robodata.merge(sources, "out", run=Run(dry_run=True), **options).notices
    return {notice.rpartition(": ")[2]: notice for notice in notices if notice.startswith("not carried over")}


def test_an_unchanged_dataset_keeps_its_side_files():
    record("a", cameras={TOP: Cam(), WRIST: Cam()}, files=FILES)
    robodata.convert("a", "out")
    assert {name: Path("out", name).read_text() for name in FILES} == FILES


def test_side_files_follow_a_merge_only_where_they_stay_true():
    for name in "ab":
        record(name, cameras={TOP: Cam(), WRIST: Cam()}, files=FILES)
    record("bare", cameras={TOP: Cam(), WRIST: Cam()})
    choose = Choose(drop=(WRIST,), rename=(f"{TOP}=observation.images.head", "action=command"))
    notices = robodata.merge(["bare", "a", "b"], "out", choose=choose).notices
    assert json.loads(Path("out/meta/modality.json").read_text()) == {
        "state": MODALITY["state"],
        "action": {"arm": {"start": 0, "end": 4, "original_key": "command"}},
        "video": {"top": {"original_key": "observation.images.head"}},
    }
    assert Path("out/LICENSE").read_text() == "MIT" and not Path("out/meta/scores.json").exists()
    assert any("not carried over" in notice and "meta/scores.json" in notice for notice in notices)


def test_side_files_that_are_no_longer_true_are_named():
    record("a", cameras={}, files=FILES)
    record("other", cameras={}, files={"meta/modality.json": json.dumps({"state": {}}), "LICENSE": "GPL"})
    record("turned", cameras={}, names=JOINTS[::-1], joints=lambda v: v[:, ::-1])
    record("broken", cameras={}, files={"meta/modality.json": "[1"})
    assert list(left_out("a", choose=Choose(exclude="0"))) == ["meta/scores.json"]
    assert any("disagree" in n and "LICENSE" in n and "modality" in n for n in left_out("a", "other").values())
    assert "have moved" in left_out("turned", "a")["meta/modality.json"]
    assert "meta/modality.json" not in left_out("a", "turned")
    assert "can be read" in left_out("broken")["meta/modality.json"]


def test_a_merge_that_fails_leaves_the_sources_and_the_old_output_as_they_were():
    record("a")
    video = next(record("b", first=2).rglob("*1.mp4"))
    record("out")
    data = video.read_bytes()
    start, stop = data.index(b"mdat") + 4, data.index(b"moov") - 4
    video.write_bytes(data[:start] + b"\xff" * (stop - start) + data[stop:])
    before = [digests(name) for name in ("a", "b", "out")]
    assert video.name in command("merge", "a", "b", "-o", "out", "--overwrite", status=1).stderr
    assert "no episode 20" in command("merge", "a", "-o", "out", "--overwrite", "--exclude", 20, status=2).stderr
    assert [digests(name) for name in ("a", "b", "out")] == before


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak in Linux's unit")
def test_memory_does_not_grow_with_the_video_that_is_copied():
    def peak_mb(copies):
        for number in range(copies):
            Path(f"{copies}-{number}").symlink_to("a")
        merge = [COMMAND, "merge", *(f"{copies}-{number}" for number in range(copies)), "-o", f"out{copies}"]
        script = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=2); "
        script += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
        return int(subprocess.check_output([sys.executable, "-c", script, *merge])) / 1024

    noisy = Cam(options={"qp": "0", "preset": "ultrafast"}, size=(640, 480), noise=60)
    record("a", [8, 8], cameras={TOP: noisy}, stats=stored())
    assert peak_mb(24) < peak_mb(2) + 30
    assert sum(path.stat().st_size for path in Path("out24").rglob("*.mp4")) > 120e6


def test_an_episode_given_twice_gets_frames_of_its_own():
    record("a", [5])
    Path("b").symlink_to("a")
    robodata.merge(["a", "b"], "out")
    assert [episode[f"videos/{TOP}/from_timestamp"] for episode in Plain("out").episodes] == [0, 5 / 30]
