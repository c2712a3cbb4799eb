"""How a run scales with workers, episodes and bytes of video; and from that, an estimate for DROID."""

import json
import math
import os
import shutil
import sys

import numpy as np
from harness import HERE, ROBODATA, arguments, footage, measure, played, ratio, show, workspace, write_h2r

from robodata.formats.lerobot import MAX_VIDEO_SECONDS

sys.path.append(str(HERE.parent / "tests"))
from support import rlds

DROID_EPISODES, DROID_BYTES, DROID_FPS = 92_000, 1.7e12, 15
DROID_LENGTH = 300  # assumed: at this length the sample below has about DROID's bytes an episode
DROID_CAMERAS = ("exterior_image_1_left", "exterior_image_2_left", "wrist_image_left")


def run(name, words, output, repeat=1):
    """One command, measured, with its --json summary."""
    measured = measure([*ROBODATA, *words, "-o", output, "--json"], output, repeat)
    return show(name, measured) if name else measured, json.loads(measured.stdout)


def two_workers(folder, options):
    episodes, length = 16, max(1, round(80 * options.scale))
    print(f"H2R to AV1: {episodes} episodes x {length} frames x 2 cameras, 640x480")
    source = write_h2r(folder / "h2r", footage(options.footage), 4, length)
    for number in range(4, episodes):
        os.link(source / f"episode_{number % 4}.hdf5", source / f"episode_{number}.hdf5")
    one, _ = run("1 worker", ["convert", source, "--workers", 1], folder / "one", options.repeat)
    two, summary = run("2 workers", ["convert", source, "--workers", 2], folder / "two", options.repeat)
    if summary["workers"] != 2:
        sys.exit("this needs two cores")
    ratio("speed of two workers against one", one.seconds / two.seconds, at_least=1.8)
    ratio("memory of a worker", max(one.child_mb, two.child_mb), at_most=300, unit=" MB")


def many_episodes(folder, options):
    """Each dataset is ten copies of the one before, merged."""
    print("Merging small episodes: 10 frames x 1 camera, 64x48")
    first = max(1, round(100 * options.scale))
    write_h2r(folder / "h2r", footage(options.footage, (64, 48)), first, 10)
    source = folder / "seed"
    run("", ["convert", folder / "h2r", "--cameras", "human", "--codec", "h264"], source)
    runs = []
    for episodes in (10 * first, 100 * first, 1000 * first):
        output = folder / str(episodes)
        measured, summary = run(f"{episodes:,} episodes", ["merge", *[source] * 10], output, options.repeat)
        assert summary["episodes"] == episodes
        stages = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in summary["stage_seconds"].items())
        print(f"    {1000 * measured.seconds / episodes:.2f} ms an episode; {stages}; driver {measured.main_mb:.0f} MB")
        runs.append(measured)
        source = output
    ratio("time of ten times the episodes, first step", runs[1].seconds / runs[0].seconds, at_most=11)
    ratio("time of ten times the episodes, second step", runs[2].seconds / runs[1].seconds, at_most=11)
    ratio("memory of the driver", max(measured.main_mb for measured in runs), at_most=1000, unit=" MB")


def droid_episode(number, length, pictures):
    random = np.random.default_rng(number)
    widths = {"cartesian": 6, "gripper": 1, "joint": 7}

    def values(*kinds):
        return {f"{name}_{kind}": random.normal(size=(length, n)) for name, n in widths.items() for kind in kinds}

    cameras = {name: rlds.Stored(pictures, "JPEG") for name in DROID_CAMERAS}
    steps = {
        "observation": {**values("position"), **cameras},
        "action_dict": values("position", "velocity"),
        "action": random.normal(size=(length, 7)),
        "language_instruction": np.full(length, f"task {number}"),
    }
    return {"steps": steps}


def write_droid(folder, pictures, episodes):
    """One TFRecord shard of DROID's shape, with JPEG files of the quality that TFDS writes."""
    files, payloads = [rlds.picture_file(picture, "JPEG", quality=95) for picture in pictures], []
    for number in range(episodes):
        lists = rlds.lists(droid_episode(number, DROID_LENGTH, pictures[:1]))
        for camera, name in enumerate(DROID_CAMERAS):
            rows = played(pictures, 47 * number + 150 * camera, DROID_LENGTH)
            lists[f"steps/observation/{name}"] = [files[row] for row in rows]
        payloads.append(rlds.example(lists))
    return rlds.write(folder / "droid", {"train": [payloads]}, like=droid_episode(0, 1, pictures[:1]))


def repeated(source, copy, times):
    """The same dataset with its one shard linked many times."""
    copy.mkdir(parents=True)
    for name in ("features.json", "dataset_info.json"):
        shutil.copy(source / name, copy)
    (shard,) = rlds.shards(source)
    for at in range(times):
        os.link(shard, copy / f"droid-train.tfrecord-{at:05}-of-{times:05}")

    def multiply(info):
        (split,) = info["splits"]
        split.update(shardLengths=split["shardLengths"] * times, numBytes=str(int(split["numBytes"]) * times))

    rlds.edit_json(copy / "dataset_info.json", multiply)
    return copy


def finalize(name, dataset, times, output):
    """Seconds that finalize takes, apart from planning again, for copies of a dataset; and their bytes of video."""
    run("", ["merge", *[dataset] * times, "--shard", "0/1"], output)
    stages = json.loads(measure([*ROBODATA, "finalize", output, "--json"]).stdout)["stage_seconds"]
    seconds, video = stages["finalize"] + stages["publish"], sum(p.stat().st_size for p in output.rglob("*.mp4"))
    print(f"  {f'finalize, {name} ({video / 1e6:,.0f} MB)':<44}{seconds:8.2f} s")
    shutil.rmtree(output)
    return seconds, video


def droid(folder, options):
    episodes, times = max(2, 2 * round(4 * options.scale)), max(2, round(80 * options.scale))
    source = write_droid(folder, footage(options.footage, (320, 180)), episodes)
    megabytes = rlds.shards(source)[0].stat().st_size / episodes / 1e6
    print(
        f"RLDS of DROID's shape to AV1: {episodes} episodes x {DROID_LENGTH} steps x 3 cameras, 320x180, "
        f"{megabytes:.0f} MB an episode (DROID has {DROID_BYTES / DROID_EPISODES / 1e6:.0f})"
    )
    _, sample = run("2 workers", ["convert", source, "--workers", 2], folder / "full", options.repeat)
    work = sample["stage_seconds"]["work"] * sample["workers"] / episodes

    many = repeated(source, folder / "many/droid/1.0.0", 10 * times)
    _, listed = run(f"planning {10 * times * episodes:,} such episodes", ["convert", many, "--dry-run"], folder / "no")
    plan = listed["stage_seconds"]["plan"] / listed["episodes"]

    print(f"Finalizing {times * episodes:,} such episodes")
    run("", ["convert", folder / "full", "--size", "64x36", "--codec", "h264", "--crf", 35], folder / "small")
    light, light_bytes = finalize("little video", folder / "small", times, folder / "out")
    heavy, heavy_bytes = finalize("full video", folder / "full", times, folder / "out")
    ratio("bytes of video", heavy_bytes / light_bytes)
    ratio("time of finalize", heavy / light)
    estimate(plan, work, heavy / (times * episodes))


def estimate(plan, work, finish):
    """From the seconds an episode of each stage. docs/clusters.md explains the method."""
    in_unit = MAX_VIDEO_SECONDS * DROID_FPS // DROID_LENGTH
    units = math.ceil(DROID_EPISODES / in_unit)
    print(f"ESTIMATE, not a measurement: DROID, {DROID_EPISODES:,} episodes in {units:,} units")
    print(f"  an episode: planning {1000 * plan:.2f} ms, work {work:.2f} core-s, finalize {1000 * finish:.2f} ms")
    for cores, plannings in ((24, 1), (1000, 2)):  # after shards, finalize plans again
        parallel = math.ceil(units / cores) * in_unit * work
        serial = DROID_EPISODES * (plannings * plan + finish)
        print(
            f"  {cores:>5,} cores: {(parallel + serial) / 60:5.0f} min ({parallel / 60:.1f} of work, "
            f"{serial / 60:.1f} of planning and finalize), if storage delivers {DROID_BYTES / parallel / 1e9:.1f} GB/s"
        )


def main():
    parts = {"workers": two_workers, "episodes": many_episodes, "droid": droid}
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--scale", type=float, default=1.0, help="size of every job, as a share of the default")
    options = parser.parse_args()
    with workspace() as folder:
        for name in [options.only] if options.only else parts:
            parts[name](folder / name, options)
            shutil.rmtree(folder / name)


if __name__ == "__main__":
    main()
