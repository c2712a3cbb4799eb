"""Merging and dropping an episode, against lerobot, Refiner and `cp -r`; and how time grows with the episodes."""

import json
import os
import shutil
import sys

import harness
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import BASELINES, ROBODATA, measure, ratio, show

EPISODES, TABLE_FRAMES = 4, 20
IMPORTS = [sys.executable, "-c", "import av, robodata.cli, robodata.plan.build, robodata.writers.lerobot"]


def linked_copies(dataset, folder, number):
    """Datasets that share their files' storage, so that every tool reads from the page cache."""
    return [shutil.copytree(dataset, folder / f"{at:03d}", copy_function=os.link) for at in range(number)]


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def write_tables(folder, episodes):
    """A v3 dataset of short episodes without cameras."""
    rows = np.arange(episodes * TABLE_FRAMES)
    episode, frame = np.divmod(rows, TABLE_FRAMES)
    joints = np.random.default_rng(0).normal(size=len(rows) * 7).astype(np.float32)
    vectors = dict.fromkeys(("observation.state", "action"), pa.FixedSizeListArray.from_arrays(joints, 7))
    scalars = {"frame_index": frame, "episode_index": episode, "index": rows, "task_index": episode % 10}
    scalars["timestamp"] = (frame / 30).astype(np.float32)
    starts, zeros = rows[::TABLE_FRAMES], np.zeros(episodes, np.int64)
    tables = {
        "data/chunk-000/file-000.parquet": {**vectors, **scalars},
        "meta/tasks.parquet": {"task_index": range(10), "task": [f"task {number}" for number in range(10)]},
        "meta/episodes/chunk-000/file-000.parquet": {
            "episode_index": np.arange(episodes),
            "tasks": [[f"task {number % 10}"] for number in range(episodes)],
            "length": zeros + TABLE_FRAMES,
            "dataset_from_index": starts,
            "dataset_to_index": starts + TABLE_FRAMES,
            **{f"{table}/{part}_index": zeros for table in ("data", "meta/episodes") for part in ("chunk", "file")},
        },
    }
    for name, columns in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), folder / name)
    info = {
        "codebase_version": "v3.0",
        "fps": 30,
        "total_episodes": episodes,
        "total_frames": len(rows),
        "total_tasks": 10,
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "features": {
            **{key: {"dtype": "float32", "shape": [7], "names": None} for key in vectors},
            **{key: {"dtype": values.dtype.name, "shape": [1], "names": None} for key, values in scalars.items()},
        },
    }
    (folder / "meta/info.json").write_text(json.dumps(info))
    return folder


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument(
        "--datasets", type=int, default=24, help="in the merge against lerobot; ten times as many for cp"
    )
    parser.add_argument("--frames", type=int, default=200, help="an episode")
    parser.add_argument("--episodes", type=int, default=100_000, help="in the largest merge without cameras")
    parser.add_argument("--quick", action="store_true", help="leave out the large merges")
    args = parser.parse_args()
    lerobot = [args.lerobot_python, BASELINES / "merge_lerobot.py"]

    with harness.workspace() as work:
        out, one = work / "out", work / "one"

        def run(name, command, episodes=None, repeat=args.repeat):
            shutil.rmtree(out, ignore_errors=True)
            os.sync()  # or this command would wait for the last one's writes
            measured = show(name, measure(command, out, repeat))
            assert episodes is None or json.loads((out / "meta/info.json").read_text())["total_episodes"] == episodes
            return measured.seconds

        def ours(name, *arguments, episodes):
            return run(name, [*ROBODATA, "merge", *arguments, "-o", out], episodes)

        recording = harness.write_h2r(work / "h2r", harness.footage(args.footage), EPISODES, args.frames)
        measure([*ROBODATA, "convert", recording, "-o", one])
        shutil.rmtree(recording)

        print(f"{args.datasets} datasets of {megabytes(one):.1f} MB: {EPISODES} episodes, 2 cameras, AV1")
        sources, episodes = linked_copies(one, work / "few", args.datasets), EPISODES * args.datasets
        merged = ours("robodata merge", *sources, episodes=episodes)
        copied = run("cp -r and sync", ["sh", "-c", 'cp -r "$0" "$1" && sync', work / "few", out])
        ratio("merge, beyond cp -r and sync", merged - copied, at_most=0.4, unit=" s")
        theirs = run("lerobot aggregate_datasets", [*lerobot, "merge", out, *sources], episodes, repeat=1)
        ratio("merge, faster than lerobot", theirs / merged, at_least=15)
        if args.refiner_python:
            theirs = run("Refiner", harness.refiner(args, "merge", out, *sources), episodes, repeat=1)
            ratio("merge, faster than Refiner", theirs / merged, at_least=4)

        print("one such dataset without its second episode")
        dropped = ours("robodata merge --exclude 1", one, "--exclude", 1, episodes=EPISODES - 1)
        ratio("dropping an episode, against the imports", dropped / run("imports", IMPORTS), at_most=2)
        theirs = run("lerobot delete_episodes", [*lerobot, "delete", out, one, 1], EPISODES - 1, repeat=1)
        ratio("dropping an episode, faster than lerobot", theirs / dropped, at_least=15)
        if args.quick:
            return

        sources = linked_copies(one, work / "many", 10 * args.datasets)
        print(f"{len(sources)} such datasets, {megabytes(work / 'many'):,.0f} MB")
        merged = ours("robodata merge", *sources, episodes=10 * episodes)
        copied = run("cp -r", ["cp", "-r", work / "many", out])
        ratio("merge, against 2x cp -r plus a second", merged, at_most=round(2 * copied + 1, 2), unit=" s")

        print(f"two datasets without cameras, {TABLE_FRAMES} frames an episode")
        seconds = {}
        for total in (args.episodes // 20 * 2, args.episodes // 2 * 2):
            halves = [write_tables(work / f"{name}{total}", total // 2) for name in "ab"]
            seconds[total] = run(f"robodata merge, {total:,} episodes", [*ROBODATA, "merge", *halves, "-o", out], total)
        few, many = seconds.values()
        ratio("time for ten times the episodes", many / few, at_most=10)


if __name__ == "__main__":
    main()
