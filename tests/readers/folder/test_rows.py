"""Every written row is the right one, judged by plain searches through the recorded times."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from support import official, robodata
from support.folders import write_images, write_table, write_video
from support.inline import inline_workers
from support.plain import Plain
from support.stamps import read_stamp, stamps

import robodata as api
from robodata import Change, Describe, Run

EPOCH = 1_700_000_000 * 10**9
LATE = 60_000_000  # by which the wrist camera's times are late
TOP, WRIST, STATE = "observation.images.top", "observation.images.wrist", "observation.state"
MAP = ("state=arm.csv:q*", "action=leader.parquet:target*")


def jittered(rng, rate, start, seconds=1.5):
    count = int(rate * seconds)
    return [EPOCH + round(1e9 * (start + (n + rng.uniform(-0.3, 0.3)) / rate)) for n in range(count)]


def record(episode, video):
    """Four streams at their own rates. Returns each one's true times and values."""
    rng, folder = np.random.default_rng(episode), Path(f"raw/episode_{episode}")
    arm, leader = jittered(rng, 97, 0), jittered(rng, 41, 0.05)
    top, wrist = jittered(rng, 15, 0.1), jittered(rng, 24, 0.02)
    q, target = rng.normal(size=(len(arm), 2)), rng.normal(size=(len(leader), 2))
    write_table(folder / "arm.csv", {"timestamp": arm, "q0": q[:, 0], "q1": q[:, 1]})
    write_table(folder / "leader.parquet", {"time_ns": leader, "target0": target[:, 0], "target1": target[:, 1]})
    write_video(folder / f"top.{video}", stamps(episode, len(top)), 15)
    write_table(folder / "top_timestamps.jsonl", {"frame": range(len(top)), "t": top})
    write_images(folder / "wrist", stamps(episode, len(wrist), 1), [f"{time + LATE}.jpg" for time in wrist])
    (folder / "task.txt").write_text("stack the cups\n")
    return {STATE: (arm, q), "action": (leader, target), TOP: (top, None), WRIST: (wrist, None)}


def sample_at(times, tick, method):
    if method == "hold":
        return max(n for n, time in enumerate(times) if time <= tick)
    return min(range(len(times)), key=lambda n: abs(times[n] - tick))


def value_at(times, values, tick, method):
    if method != "linear":
        return values[sample_at(times, tick, method)]
    n = min(sample_at(times, tick, "hold"), len(times) - 2)
    return values[n] + (tick - times[n]) / (times[n + 1] - times[n]) * (values[n + 1] - values[n])


def ticks_of(streams, fps):
    start, end = max(t[0] for t, _ in streams.values()), min(t[-1] for t, _ in streams.values())
    return [start + round(n * 1e9 / fps) for n in range(math.floor((end - start) * fps / 1e9) + 1)]


def expected_rows(episodes, fps, method):
    for number, streams in enumerate(episodes):
        for tick in ticks_of(streams, fps):
            row = {key: value_at(*streams[key], tick, method) for key in (STATE, "action")}
            for camera, key in enumerate((TOP, WRIST)):
                row[key] = (number, sample_at(streams[key][0], tick, method), camera)
            yield row


@pytest.mark.parametrize(
    ("method", "video", "fps"),
    [("hold", "mp4", None), ("nearest", "mkv", 20), ("linear", "avi", 12), ("hold", "mov", 7)],
)
def test_each_method_and_container(method, video, fps):
    episodes = [record(number, video) for number in range(2)]
    describe = Describe(map=MAP, src_option=(f"sync={method}", "latency=wrist:0.06"))
    with inline_workers():
        result = api.convert(
            "raw", "out", describe=describe, change=Change(fps=fps, codec="h264"), run=Run(verify=True)
        )
    out, rows = Plain("out"), list(expected_rows(episodes, fps or 15, method))
    assert out.info["fps"] == (fps or 15) and set(out.tasks()) == {"stack the cups"}
    for key in (STATE, "action"):
        np.testing.assert_allclose(out.column(key), [row[key] for row in rows], atol=1e-5)
    for key in (TOP, WRIST):
        assert out.stamps(key) == [row[key] for row in rows]
    assert any("slowest camera" in notice for notice in result.notices) == (fps is None)
    assert not any("resampled" in notice or "left out" in notice for notice in result.notices)

    ages, repeated, unused = [], 0, 0
    for streams in episodes:
        times, ticks = streams[TOP][0], ticks_of(streams, fps or 15)
        used = [sample_at(times, tick, method) for tick in ticks]
        ages.append([abs(tick - times[n]) / 1e9 for tick, n in zip(ticks, used)])
        repeated += len(used) - len(set(used))
        unused += len(set(range(used[0], used[-1])) - set(used))
    said = next(stream for stream in out.record["streams"] if stream["feature"] == TOP)
    assert (said["repeated"], said["unused"]) == (repeated, unused)
    assert said["worst_age"] == pytest.approx(max(map(max, ages)), abs=1e-6)
    assert said["median_age"] == pytest.approx(np.median([np.median(own) for own in ages]), abs=1e-6)


@pytest.mark.lerobot
def test_lerobot_loads_the_right_rows_of_a_sharded_run():
    episodes = [record(number, "mkv") for number in range(2)]
    flags = ["--map", MAP[0], "--map", MAP[1], "--src-option", "latency=wrist:0.06", "--fps", "10"]
    for shard in ("0/2", "1/2"):
        robodata("convert", "raw", "-o", "out", "--shard", shard, *flags)
    assert "worst age" in robodata("finalize", "out").stderr
    dataset, rows = official.load("out"), list(expected_rows(episodes, 10, "hold"))
    assert len(dataset) == len(rows)
    for number, row in enumerate(rows):
        item = dataset[number]
        for key in (STATE, "action"):
            np.testing.assert_allclose(item[key].numpy(), row[key], atol=1e-6)
        assert [read_stamp(official.picture(item, key)) for key in (TOP, WRIST)] == [row[TOP], row[WRIST]]


def test_validate_reopens_the_source_on_the_same_grid_and_sees_a_shift():
    record(0, "mp4")
    with inline_workers():
        api.convert("raw", "out", describe=Describe(map=MAP), change=Change(fps=10, codec="h264"))
    robodata("validate", "out", "--against", "raw", "--deep")
    times = Path("raw/episode_0/top_timestamps.jsonl")
    rows = [json.loads(line) for line in times.read_text().splitlines()]
    write_table(
        times, {"t": [rows[0]["t"], *(row["t"] + 66_000_000 for row in rows[1:-1]), rows[-1]["t"] + 66_000_000]}
    )
    assert "picture" in robodata("validate", "out", "--against", "raw", "--deep", status=1).stdout


def test_a_changed_image_or_table_of_times_makes_a_run_start_again():
    from robodata.options import Job
    from robodata.plan.build import make_plan

    record(0, "mp4")
    job = Job("convert", ("raw",), Path("out"), describe=Describe(map=MAP), change=Change(images=True))
    fingerprints = [make_plan(job).fingerprint, make_plan(job).fingerprint]
    for path in (Path("raw/episode_0/top_timestamps.jsonl"), max(Path("raw/episode_0/wrist").iterdir())):
        path.write_bytes(path.read_bytes() + b"\n")
        fingerprints.append(make_plan(job).fingerprint)
    assert fingerprints[0] == fingerprints[1] and len(set(fingerprints)) == 3
