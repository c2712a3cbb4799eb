"""The outputs for trainers: GR00T and openpi against `cp -r`, RLDS against a TFDS builder, and memory by episodes."""

import json
import os
import shutil

import harness
from harness import BASELINES, ROBODATA, measure, ratio, show

EPISODES = 4
# openpi's statistics cost the most with delta columns.
COPYING = {"gr00t": [], "openpi": ["--to-option", "delta=0-6"]}
DECODING = {"rlds": [], "robomimic": [], "aloha": [], "zarr": []}


def repeated(dataset, times, work, *flags):
    """A v3 dataset with the episodes of another, that many times over."""
    copies = [shutil.copytree(dataset, work / f"copy-{at}", copy_function=os.link) for at in range(times)]
    measure([*ROBODATA, "merge", *copies, "-o", merged := work / f"{dataset.name}-{times}", *flags])
    for copy in copies:
        shutil.rmtree(copy)
    return merged


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def rlds_episodes(folder):
    (info,) = folder.glob("*/1.0.0/dataset_info.json")
    return sum(int(length) for split in json.loads(info.read_text())["splits"] for length in split["shardLengths"])


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument(
        "--tfds-python", help="a Python with tensorflow, TFDS and lerobot; without it RLDS has no rival"
    )
    parser.add_argument("--frames", type=int, default=300, help="an episode")
    parser.add_argument("--episodes", type=int, default=100, help="in the dataset that is copied")
    parser.add_argument("--all", action="store_true", help="also time the HDF5 and Zarr outputs at full size")
    args = parser.parse_args()

    with harness.workspace() as work:
        out, few = work / "out", work / "few"

        def ours(to, source, flags, name=None):
            return show(
                name or f"robodata --to {to}",
                measure([*ROBODATA, "convert", source, "--to", to, "-o", out, *flags], out, args.repeat),
            )

        recording = harness.write_h2r(work / "h2r", harness.footage(args.footage), EPISODES, args.frames)
        measure([*ROBODATA, "convert", recording, "-o", few, "--codec", "h264", "--task", "pick up the cube"])
        shutil.rmtree(recording)

        many = repeated(few, max(1, args.episodes // EPISODES), work)
        print(
            f"{args.episodes} episodes x {args.frames} frames x 2 cameras of 640x480, H.264, {megabytes(many):,.0f} MB"
        )
        copied = show("cp -r", measure(["cp", "-r", many, out], out, args.repeat)).seconds
        show("cp -r and sync", measure(["sh", "-c", 'cp -r "$0" "$1" && sync', many, out], out, args.repeat))
        for to, flags in COPYING.items():
            seconds = ours(to, many, flags).seconds
            ratio(f"--to {to}, against 1.5x cp -r plus 1.5 s", seconds, at_most=round(1.5 * copied + 1.5, 2), unit=" s")
        shutil.rmtree(many)

        print(f"{EPISODES} such episodes")
        for to in ("robomimic", "aloha", "zarr") if args.all else ():
            ours(to, few, [])
        seconds = ours("rlds", few, []).seconds
        size = megabytes(out)
        assert rlds_episodes(out) == EPISODES
        if args.tfds_python:
            command = [args.tfds_python, BASELINES / "trainers_tfds.py", few, out]
            theirs = show("a TFDS builder over LeRobotDataset", measure(command, out))
            assert rlds_episodes(out) == EPISODES
            imports = "import tensorflow, tensorflow_datasets, lerobot.datasets.lerobot_dataset"
            loading = show("its imports alone", measure([args.tfds_python, "-c", imports])).seconds
            ratio("--to rlds, faster than TFDS", theirs.seconds / seconds, at_least=4)
            ratio("the same, without its imports", (theirs.seconds - loading) / seconds)
            ratio("size of the output, against TFDS's", size / megabytes(out))

        print("10 and 100 short episodes at 64x48")
        measure(
            [
                *ROBODATA,
                "convert",
                few,
                "-o",
                small := work / "small",
                "--size",
                "64x48",
                "--episodes",
                "0",
                "--fps",
                "10",
            ]
        )
        sources = [repeated(small, times, work) for times in (10, 100)]
        for to, flags in {**COPYING, **DECODING}.items():
            runs = [ours(to, source, flags, f"robodata --to {to}, {source.name}") for source in sources]
            first, second = (max(run.main_mb, run.child_mb) for run in runs)
            ratio(f"--to {to}, memory at ten times the episodes", second / first, at_most=1.25)


if __name__ == "__main__":
    main()
